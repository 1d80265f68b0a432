"""Read columns of categories."""

from functools import partial

import numpy as np

from jwerm.data import spill, spill_arrow
from jwerm.data.design.categories import MOST_SPELLINGS, TOO_MANY, Categories
from jwerm.io.arrow import Column
from jwerm.io.labels import distinct_text
from jwerm.io.missing import MissingValues


def read_categories(
    name: str, column: Column, order: np.ndarray | slice, missing: MissingValues
) -> Categories | str:
    """Return a column's categories in time order, or the reason that it has none.

    Args:
        name: The column's name.
        column: Its cells, in the file's order.
        order: The row numbers from oldest to newest.
        missing: The values that are not levels.
    """
    if (found := distinct_text(column, MOST_SPELLINGS)) is None:
        return f"holds {column.type} values, not numbers or categories"
    distinct, cells = found
    if len(cells) > MOST_SPELLINGS:
        return TOO_MANY
    codes = spill.take(spill_arrow.places(column, distinct), order)
    return Categories.of(codes, cells, partial(missing.holds, name))
