"""Separate a table's data from what lies around it: empty rows, and text and tables below."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile

import numpy as np

from jwerm.common.text import fold
from jwerm.errors import InputError
from jwerm.io.arrow import Column, from_numpy, is_text, pc, to_mask
from jwerm.io.formats.header import Header
from jwerm.io.formats.records import TextRecord, holds_values, is_heading, is_value, is_word
from jwerm.io.numbers import spells_missing
from jwerm.io.sheet import RawSheet, name_columns

_MOST_GAPS = 1000
_CREDIT = re.compile(
    r"(data )?sources?\s*:|notes?\s*:|copyright\b|©|\(c\) |# |\*+ |```", re.IGNORECASE
)
_FIELD = re.compile(r"\d\d?|\D+")
_FOOTNOTE = re.compile(r"\s[^\W\d]{2}")
_PROSE = re.compile(r"[^\W\d]{2}[:,]? +[^\W\d]{2}")


@dataclass(frozen=True)
class Footer:
    """What lies below a table.

    Attributes:
        notes: What was skipped.
        next_table: The place at which another table starts, if one does.
    """

    notes: tuple[str, ...] = ()
    next_table: str | None = None


def find_end(
    header: Header, gaps: Iterable[int], upwards: Callable[[int], Iterable[TextRecord]]
) -> tuple[int, Footer]:
    """Return the line at which the table ends, and what lies below it.

    ``gaps`` are the first lines of the runs of empty rows, and ``upwards`` goes up from a line.
    """
    grid, end, notes, next_table = header.grid, header.grid.lines.stop, [], None
    for gap in islice(gaps, _MOST_GAPS):
        if header.rows and gap > header.rows[0].start and (title := _next_table(header, gap)):
            end, next_table = gap, grid.place(title)
            notes.append(
                f"Only the first table was read. Another starts on {next_table}: "
                f"{title.show()}; to read that one, save it as a file of its own."
            )
            break

    footer, doubtful = None, None  # A doubtful row needs an empty row or a remark above it.
    for record in upwards(end):
        rows = [row for row in header.rows if row.start < record.start]
        if not record.filled:
            footer = doubtful or footer
        elif rows and is_remark(record, rows, apart=False):
            footer, doubtful = record, None
        elif rows and header.is_wide and not re.search(r"\d", "".join(record.cells[1:])):
            doubtful = record  # It may be part of a key to the flags.
        elif rows and is_remark(record, rows, apart=True):
            doubtful = record
        else:
            break
    if footer is None:
        return end, Footer(tuple(notes), next_table)
    note = f"The text below the table, from {grid.place(footer)}, was skipped: {footer.show()}."
    return footer.start, Footer((note, *notes), next_table)


def is_remark(record: TextRecord, rows: Sequence[TextRecord], *, apart: bool) -> bool:
    """Tell whether a row cannot be data. One that is ``apart`` from the table needs less proof."""
    text, width, alone = record[record.filled[0]], len(rows[0].cells), len(record.filled) == 1
    ragged, misplaced = len(record.cells) != width, holds_values(record.filled[0], rows)
    misfit = ragged or misplaced
    if _CREDIT.match(text) and ((misfit and record.values < 2) or (alone and width > 1)):
        return True
    if width == 1:
        return False
    spaced = _FOOTNOTE if alone else _PROSE
    prose = [i for i in record.filled if spaced.search(record[i]) and not is_value(record[i])]
    others = (record[i] for i in record.filled if i not in prose)
    if not all(is_word(cell) or spells_missing(cell) for cell in others):
        if apart and misplaced and text.endswith(":") and record.values < 2:
            return True
        # A sentence that its commas have split, or a numbered footnote.
        return ragged and any(holds_values(i, rows) for i in prose if apart or i == 0)
    if all(map(spells_missing, record.cells)):
        return False
    if apart:
        worded = {i for i in prose for row in rows if row.values and is_word(row[i])}
        return misfit or alone or not worded.issuperset(prose)
    return misfit and record.filled[0] in prose


def to_sheet(
    header: Header, columns: list[Column], lines: np.ndarray, footer: Footer, target: str
) -> RawSheet:
    """Name the columns and drop the empty rows, unless they are the gaps in a lone target."""
    names, unnamed, repeated = name_columns(header.names)
    rows, notes = filled_rows(columns), [*header.notes, *footer.notes]
    if not rows.size:
        raise header.no_rows()
    if list(map(fold, names)) == [fold(target)] and rows[-1] - rows[0] >= rows.size:
        rows = np.arange(rows[0], rows[-1] + 1)
        notes.append("The table has one column, so its empty cells were read as missing values.")
    if rows[-1] < rows.size:
        columns, lines = [column[: rows.size] for column in columns], lines[: rows.size]
    else:
        columns, lines = [column.take(from_numpy(rows)) for column in columns], lines[rows]
    return RawSheet(
        dict(zip(names, columns, strict=True)),
        unnamed,
        lines,
        header.separator,
        tuple(notes),
        header.grid.unit,
        repeated=repeated,
        next_table=footer.next_table,
    )


def filled_rows(columns: Sequence[Column]) -> np.ndarray:
    """Return the rows in which some cell holds more than white space."""
    filled = np.zeros(len(columns[0]), bool)
    for column in sorted(columns, key=is_text):
        flags = pc.invert(pc.utf8_is_space(column)) if is_text(column) else column.is_valid()
        filled |= to_mask(flags)
        if filled.all():
            break
    return np.flatnonzero(filled)


def _next_table(header: Header, gap: int) -> TextRecord | None:
    """Return the first row below a gap, if a header and rows of its own follow."""
    grid, remark = header.grid, partial(is_remark, rows=header.rows, apart=True)
    empty = grid.record(gap, header.separator)
    names = header.record.cells
    above = list(
        takewhile(lambda r: not r.values or r.cells == names or remark(r), grid.below(empty))
    )
    if not above or not (data := list(grid.below(above[-1], 10))):
        return None
    key, again = header.rows[0].filled[0], any(row.cells == names for row in above)
    if not (again or any(any(row.cells[1:]) and is_heading(row, data) for row in above)):
        return None
    time, last = data[0][key], grid.record(gap - 1, header.separator)[key]
    # Another table starts from the same time, or has coarser or finer ones.
    rescaled = len(_FIELD.findall(time)) != len(_FIELD.findall(last))
    anew = is_value(time) and (time == header.rows[0][key] or rescaled)
    alike = len(data[0].filled) == len(header.rows[0].filled)
    has_title = len(above) > 1
    continues = (again and not anew) if has_title else (again or (alike and not anew))
    if continues:
        raise InputError(
            f"A header comes again below {grid.place(empty)}, over rows that may go on with the "
            "same table; delete what lies between the parts, or save each as a file."
        )
    return above[0]
