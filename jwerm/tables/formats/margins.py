"""Tell a table's data from its margins: titles, units, empty rows and text below it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, from_numpy, from_strings, is_text, pc, to_mask
from jwerm.tables.formats.header import Record, Top, is_value
from jwerm.tables.numbers import tidy
from jwerm.tables.wording import fold, quote

FOOTER_LINES = 100

_CREDIT = re.compile(r"(data )?sources?\s*:|notes?\s*:|copyright\b|©|\(c\) |# |```", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d]{2}[:,]? +[^\W\d]{2}")
# $5 and #DIV/0! are faults in the data, to be refused as such.
_NEAR_VALUE = re.compile(r"\W{0,3}\d|#[A-Z]|[-+]?inf(inity)?$|(?i:true|false)$")


@dataclass(frozen=True)
class Body:
    """The start of the data.

    Attributes:
        start: Its first line, counted from 0.
        rows: Its first few rows that are not empty.
        notes: What was skipped above it.
    """

    start: int
    rows: list[Record]
    notes: list[str]


def find_body(top: Top, header: Record) -> Body:
    """Step over the header and a row of units."""
    start, rows, notes = header.end, list(islice(top.below(header), 20)), []
    if any(any(top.record(line, None).cells) for line in range(top.lines.start, header.start)):
        what = "The header is on" if header.end > header.start else "The data starts on"
        notes.append(f"{what} {top.place(header)}; the text above it was skipped.")
    if rows and _is_units(rows[0], rows[1:]):
        units = rows.pop(0)
        start = units.end
        notes.append(
            f"{top.place(units).capitalize()} has words where the rows below have values, so it "
            f"was skipped as a row of units: {_show(units)}."
        )
    return Body(start, rows, notes)


def find_footer(upwards: Iterable[Record], body: Body) -> Record | None:
    """Go up from the last row to the start of text that cannot be data, if the file ends in any."""
    footer, apart = None, None  # `apart` counts only if an empty row turns up above it.
    for record in upwards:
        if not any(record.cells):
            footer, apart = apart or footer, None
            continue
        rows = [row for row in body.rows if row.start < record.start]
        if rows and apart is None and _is_remark(record, rows, apart=False):
            footer = record
        elif rows and _is_remark(record, rows, apart=True):
            apart = record
        else:
            break
    return footer


def footer_note(top: Top, footer: Record) -> str:
    """Say what was skipped below the table."""
    return f"The text below the table, from {top.place(footer)}, was skipped: {_show(footer)}."


def only_target(names: Sequence[str], target: str) -> bool:
    """Tell whether empty rows are missing values, as they are saved in a file of one column."""
    return [fold(name) for name in names] == [fold(target)]


def drop_empty_rows(
    columns: list[Column], lines: np.ndarray, *, keep_gaps: bool = False
) -> tuple[list[Column], np.ndarray, list[str]]:
    """Drop the empty rows, or only those at either end. Also return notes."""
    rows, notes = filled_rows(columns), []
    if keep_gaps and rows.size and rows[-1] - rows[0] >= rows.size:
        rows = np.arange(rows[0], rows[-1] + 1)
        notes.append("The table has one column, so its empty cells were read as missing values.")
    if rows.size < lines.size:
        columns = [column.take(from_numpy(rows)) for column in columns]
    return columns, lines[rows], notes


def filled_rows(columns: Sequence[Column]) -> np.ndarray:
    """Return the rows in which some cell holds more than white space."""
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        flags = pc.invert(pc.utf8_is_space(column)) if is_text(column) else column.is_valid()
        filled |= to_mask(flags)
        if filled.all():
            break
    return np.flatnonzero(filled)


def no_rows(top: Top, header: Record) -> InputError:
    """Build the error for a header that stands alone."""
    return InputError(f"No rows follow the header on {top.place(header)}; add the data.")


def _words(record: Record) -> list[int]:
    """Return the places of the cells that are neither empty nor a way to say so."""
    return np.flatnonzero(to_mask(tidy(from_strings(record.cells)).is_valid())).tolist()


def _has_values(record: Record) -> bool:
    return any(is_value(cell) or _NEAR_VALUE.match(cell) for cell in record.cells)


def _holds_values(place: int, rows: Sequence[Record]) -> bool:
    cells = [row.cells[place] for row in rows if place < len(row.cells) and row.cells[place]]
    return sum(map(is_value, cells)) > len(cells) / 2


def _is_units(record: Record, rows: Sequence[Record]) -> bool:
    if len(record.cells) < 2 or _has_values(record) or not rows:
        return False
    words = _words(record)
    recurs = any(row.cells[i : i + 1] == [record.cells[i]] for row in rows for i in words)
    return not recurs and any(_holds_values(i, rows) for i in words)


def _is_remark(record: Record, rows: Sequence[Record], *, apart: bool) -> bool:
    """Tell whether a row cannot be data. One that is ``apart`` from the table needs less proof."""
    place, text = next((i, cell) for i, cell in enumerate(record.cells) if cell)
    width = len(rows[0].cells)
    misfit = len(record.cells) != width or _holds_values(place, rows)
    alone = sum(map(bool, record.cells)) == 1
    if _CREDIT.match(text) and ((misfit and record.values < 2) or (alone and width > 1)):
        return True
    if _has_values(record) or width == 1 or not _words(record):
        return False
    return (misfit or alone) if apart else (misfit and bool(_PROSE.search(text)))


def _show(record: Record) -> str:
    return quote(", ".join(filter(None, record.cells)))
