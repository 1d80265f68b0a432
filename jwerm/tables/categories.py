"""Read columns of categories."""

import numpy as np
import pyarrow as pa

from jwerm.tables.arrow import Column, encode, pc, to_mask
from jwerm.tables.labels import MAX_LABEL_LENGTH, as_text, spell
from jwerm.tables.missing import Missing
from jwerm.tables.table import Categories

MAX_LEVELS = 500
# Letter case and spacing may multiply the spellings, but not by more than this.
_MOST_SPELLINGS = 10 * MAX_LEVELS
_TOO_MANY = f"has over {MAX_LEVELS} different values, like free text or an identifier"


def read_categories(
    name: str, column: Column, order: np.ndarray, missing: Missing
) -> Categories | str:
    """Return a column's categories in time order, or the reason that it has none.

    Args:
        name: The column's name.
        column: Its cells, in the file's order.
        order: The row numbers from oldest to newest.
        missing: The values that are not levels.
    """
    for cells in (column[: 4 * _MOST_SPELLINGS], column):
        if (text := as_text(cells)) is None:
            return f"holds {column.type} values, not numbers or categories"
        if len(text.unique()) > _MOST_SPELLINGS:
            return _TOO_MANY
        if (pc.max(pc.utf8_length(text)).as_py() or 0) > MAX_LABEL_LENGTH:
            return f"has text of over {MAX_LABEL_LENGTH} characters, like free text"
    cells, codes = encode(text)
    if pa.types.is_floating(column.type):
        codes[to_mask(pc.is_nan(column))] = len(cells)
        cells.append(None)
    codes = codes[order]

    first = np.full(len(cells), codes.size)
    first[codes[::-1]] = np.arange(codes.size)[::-1]
    counts = np.bincount(codes, minlength=len(cells))
    places: dict[str, int] = {}
    levels, merged = [], np.full(len(cells), -1)
    for code in first.argsort()[: np.count_nonzero(counts)]:
        label = spell(cells[code] or "")
        if label and not missing.holds(name, label, int(counts[code])):
            merged[code] = places.setdefault(" ".join(label.casefold().split()), len(places))
            if len(places) > len(levels):
                levels.append(label)
    return _TOO_MANY if len(levels) > MAX_LEVELS else Categories(tuple(levels), merged[codes])
