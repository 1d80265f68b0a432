"""Read columns of categories."""

import numpy as np

from jwerm import spill, spill_arrow
from jwerm.tables.arrow import Column
from jwerm.tables.labels import MAX_LABEL_LENGTH, distinct_text, spell
from jwerm.tables.missing import Missing
from jwerm.tables.table import Categories

MAX_LEVELS = 500
# Letter case and spacing may multiply the spellings, but not by more than this.
_MOST_SPELLINGS = 10 * MAX_LEVELS
_TOO_MANY = f"has over {MAX_LEVELS} different values, like free text or an identifier"


def read_categories(
    name: str, column: Column, order: np.ndarray | slice, missing: Missing
) -> Categories | str:
    """Return a column's categories in time order, or the reason that it has none.

    Args:
        name: The column's name.
        column: Its cells, in the file's order.
        order: The row numbers from oldest to newest.
        missing: The values that are not levels.
    """
    if (found := distinct_text(column, _MOST_SPELLINGS)) is None:
        return f"holds {column.type} values, not numbers or categories"
    distinct, cells = found
    if len(cells) > _MOST_SPELLINGS:
        return _TOO_MANY
    if max(len(cell or "") for cell in cells) > MAX_LABEL_LENGTH:
        return f"has text of over {MAX_LABEL_LENGTH} characters, like free text"
    codes = spill.take(spill_arrow.places(column, distinct), order)

    first, counts = np.full(len(cells), codes.size), np.zeros(len(cells), np.int64)
    for at in spill.pieces(codes.size):
        np.minimum.at(first, codes[at], np.r_[at])
        counts += np.bincount(codes[at], minlength=len(cells))
    places: dict[str, int] = {}
    levels, merged = [], np.full(len(cells), -1)
    for code in first.argsort():
        label = spell(cells[code] or "")
        if label and not missing.holds(name, label, int(counts[code])):
            merged[code] = places.setdefault(" ".join(label.casefold().split()), len(places))
            if len(places) > len(levels):
                levels.append(label)
    if len(levels) > MAX_LEVELS:
        return _TOO_MANY
    return Categories(tuple(levels), spill.mapped(merged.take, codes))
