"""Read the labels that tell a panel's series apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jwerm.common.text import fold, quote
from jwerm.data import spill, spill_arrow
from jwerm.data.design.categories import MAX_LABEL_LENGTH, spell
from jwerm.errors import InputError
from jwerm.io.arrow import Column, encode, from_numpy, pc, to_mask, try_cast
from jwerm.io.sheet import RawSheet


@dataclass(frozen=True)
class Labels:
    """The series' key, of one column or several, in the file's row order.

    Attributes:
        names: The distinct labels.
        codes: For each row, its label's position in ``names``.
        cells: The columns as they are to be written.
    """

    names: np.ndarray
    codes: np.ndarray
    cells: list[Column]


def read_labels(sheet: RawSheet, key: Sequence[str]) -> Labels:
    """Give each combination of the key's cells a label."""
    first, *others = columns = [_read_column(sheet, name) for name in key]
    if not others:
        return first
    from jwerm.data.labels import key_label

    codes, parts = first.codes, [[name] for name in first.names.tolist()]
    for other in others:
        count, names = len(other.names), other.names.tolist()
        pairs = spill.mapped(lambda a, b, count=count: a * count + b, codes, other.codes)
        used = spill.distinct(pairs)
        codes = spill.mapped(used.searchsorted, pairs)
        parts = [[*parts[pair // count], names[pair % count]] for pair in used.tolist()]
    labels, merged = np.unique([key_label(part) for part in parts], return_inverse=True)
    cells = [cells for column in columns for cells in column.cells]
    return Labels(labels, spill.mapped(merged.take, codes), cells)


def _read_column(sheet: RawSheet, name: str) -> Labels:
    """Read a column as text, spelt alike in every file format. Only a blank is missing."""
    column = sheet.columns[name]
    if (found := distinct_text(column)) is None:
        raise InputError(
            f"Column {quote(name)} holds {column.type} values, not labels; "
            "give --series a column of names or codes."
        )
    cells, text = found
    labels, codes = [spell(cell or "") for cell in text], spill_arrow.places(column, cells)
    lengths = np.array([len(label) for label in labels])
    if not lengths.all():
        raise sheet.blank(name, spill.mapped((lengths == 0).take, codes), "label")
    if (long := lengths > MAX_LABEL_LENGTH).any():
        raise InputError(
            f"{sheet.cell(name, spill.first(long.take, codes) or 0)}, a label over the limit of "
            f"{MAX_LABEL_LENGTH} characters; shorten it, or give --series another column."
        )
    names, merged = np.unique(np.array(labels, str), return_inverse=True)
    typed = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
    written = column if typed else spill_arrow.mapped(as_text, column)
    return Labels(names, spill.mapped(merged.take, codes), [written])


def similar_label_notes(labels: Labels) -> list[str]:
    """Point out the first two labels that a person would take for one."""
    seen: dict[str, str] = {}
    for label in labels.names.tolist():
        if (other := seen.setdefault(fold(label), label)) != label:
            return [
                f"{quote(other)} and {quote(label)} are spelt differently, so they are two series."
            ]
    return []


def distinct_text(column: Column, most: float = np.inf) -> tuple[Column, list[str | None]] | None:
    """Return the different cells and their text, or None if their type has no text.

    The search may stop once it has over ``most``. NaN has no text.
    """
    if as_text(column[:1]) is None:
        return None
    if (text := as_text(cells := spill_arrow.distinct(column, most))) is None:
        return None
    missing = to_mask(cells.is_null(nan_is_null=True))
    return cells, [None if m else cell for m, cell in zip(missing, text.to_pylist(), strict=True)]


def series_codes(sheet: RawSheet, key: Sequence[str]) -> np.ndarray:
    """Number each row's series. Without a series column, all rows are one series."""
    return read_labels(sheet, key).codes if key else np.zeros(sheet.rows, np.intp)


def likely_series(
    sheet: RawSheet, candidates: list[str], order: np.ndarray, tied: np.ndarray
) -> tuple[str, np.ndarray] | None:
    """Find the column with the fewest labels that tells apart the rows of each time.

    Args:
        sheet: The file.
        candidates: The columns to try.
        order: The row numbers in time order.
        tied: Which rows in that order, after the first, have the time of the one before.

    Returns:
        The column's name and each row's series, or None if no column looks like a series.
    """
    if tied.mean() <= 0.25:  # These are stray repeats, which almost any column tells apart.
        return None
    moments = np.empty_like(order)
    moments[order] = np.append(0, (~tied).cumsum())
    busiest = np.flatnonzero(moments == np.bincount(moments).argmax())
    best, fewest = None, 3 * busiest.size + 1  # Many more labels than that are measurements.
    for name in candidates:
        sample = as_text(sheet.columns[name].take(from_numpy(busiest)))
        if sample is None or len(sample.drop_null().unique()) < busiest.size:
            continue
        if (text := as_text(sheet.columns[name])) is None or text.null_count:
            continue
        distinct, codes = encode(text)
        if len(distinct) < fewest and np.diff(np.sort(moments * len(distinct) + codes)).all():
            best, fewest = (name, codes), len(distinct)
    return best


def as_text(column: Column) -> Column | None:
    """Write cells as trimmed text, or return None if their type has no text."""
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        column = try_cast(column, pa.int64()) or column  # Arrow would print 1e+10 or 1.00.
    text = try_cast(column, pa.large_string())
    return None if text is None else pc.utf8_trim_whitespace(text)
