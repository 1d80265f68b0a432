"""Decide which of the first rows of a text file or a sheet name the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from jwerm.common.text import counted, fold, listing, quote
from jwerm.errors import InputError, TooFewRowsError
from jwerm.io.formats.records import (
    HEADER_LINES,
    RowGrid,
    TextRecord,
    holds_values,
    is_heading,
    is_value,
    is_word,
)
from jwerm.io.formats.stacked import stacked_names
from jwerm.io.sheet import no_such_column
from jwerm.io.timing.dates import DATE_LIKE
from jwerm.io.timing.periods import FULL_YEAR
from jwerm.io.timing.time_columns import TIME_NAMES

_MOST_ROWS = 12
_YEAR = re.compile(rf"{FULL_YEAR}(\d\d){{0,2}}( \[\w+\])?")


@dataclass(frozen=True)
class Header:
    """The top of a table.

    Attributes:
        grid: The file or the sheet.
        record: The row that has the names, or most of them.
        names: One for each column.
        start: The first line of the data, counted from 0.
        rows: The first few rows of the data that are not empty.
        notes: What was skipped or joined.
        separator: What parts the cells.
        is_wide: Whether the names are times.
    """

    grid: RowGrid
    record: TextRecord
    names: list[str]
    start: int
    rows: list[TextRecord]
    notes: list[str]
    separator: str
    is_wide: bool

    def no_rows(self) -> InputError:
        """Build the error for a header that stands alone."""
        place = self.grid.place(self.record)
        return TooFewRowsError(f"No rows follow the header on {place}; add the data.")


def read_header(grid: RowGrid, wanted: Sequence[str], columns: Sequence[str] | None) -> Header:
    """Find the header by the names that are wanted of it, unless the user gave ``columns``."""
    if next(grid.top(), None) is None:
        raise InputError(
            f"The file is empty, or its first {HEADER_LINES} lines are; "
            "give one that starts with a header and rows."
        )
    if columns:
        record, notes = _given_names(grid, columns)
        return _build_header(grid, record, notes, [])
    if record := _find_header(grid, wanted):
        return _build_header(grid, record, [], wanted)
    record, first = _guess_header(grid)
    if record is None:
        raise _no_header(grid, first, wanted[0])
    header = _build_header(grid, record, [], wanted)
    if set(map(fold, header.names)).isdisjoint(map(fold, wanted)):
        raise no_such_column(wanted[0], list(filter(None, header.names)))
    return header


def _find_header(grid: RowGrid, wanted: Sequence[str]) -> TextRecord | None:
    """Pick, of the rows that have a wanted name or list times, the one that best fits the data."""
    seen: list[TextRecord] = []
    header, rank, end, names = None, (False, -1), grid.lines.stop, set(map(fold, wanted))
    for record in grid.top():
        if record.start >= end:
            break
        wide = _lists_times(record) and all(o.words < len(record.filled) - 1 for o in seen)
        wide = wide or _label_row(grid, record) is not None
        if found := [i for i in record.filled if wide or fold(record[i]) in names]:
            data = [row for row in grid.below(record) if row.values]
            over_values = not record.values and any(holds_values(i, data) for i in found)
            # A "Y" among the data must not pass for a column called y.
            rivals = (other.words for other in seen if len(other.cells) == len(record.cells))
            fits = [row for row in data if len(row.cells) == len(record.cells)]
            score = (len(fits) > len(data) / 2, len(record.filled) if wide else record.words)
            is_header = wide or over_values or record.words >= max(rivals, default=0)
            if score > rank and is_header and not _is_preamble(grid, record, names):
                starts = (row.start for row in fits if any(is_value(row[i]) for i in found))
                header, rank, end = record, score, next(starts, grid.lines.stop)
        seen.append(record)
    return header


def _is_preamble(grid: RowGrid, record: TextRecord, names: set[str]) -> bool:
    """Tell whether an empty row, and then a better header, lie between a row and the data."""
    rows = list(grid.below(record))
    gaps = [row.start > above.end for above, row in pairwise([record, *rows])]
    found = names.intersection(map(fold, record.cells))
    for i, row in enumerate(rows[:_MOST_ROWS]):
        if row.values and not row[0].endswith(":"):
            break
        better = row.words > record.words or not found.isdisjoint(map(fold, row.cells))
        if better and any(gaps[: i + 1]) and is_heading(row, rows[i + 1 :]):
            return not all(gaps)  # A file may have an empty line after every row.
    return False


def _lists_times(record: TextRecord) -> bool:
    """Tell whether a row is the header of a wide table, with a column for each time."""
    times = [cell for cell in record.cells if is_value(cell) or _YEAR.fullmatch(cell)]
    years = all(map(_YEAR.fullmatch, times)) and sorted(times) in (times, times[::-1])
    return len(set(times)) == len(times) > 2 and (years or all(map(DATE_LIKE.fullmatch, times)))


def _build_header(
    grid: RowGrid, main: TextRecord, notes: list[str], wanted: Sequence[str]
) -> Header:
    """Extend a header over the rows next to ``main``. If no name is wanted, keep its names."""
    labels = _label_row(grid, main) if wanted else None
    if labels is not None:
        notes.append(
            f"{grid.place(labels).capitalize()} names the columns of labels, so it was read as "
            f"part of the header: {labels.show()}."
        )
        main = _with_label_names(main, labels, wanted)
    rows, count = list(grid.below(main)), 0
    for i, row in enumerate(rows[:_MOST_ROWS]):
        labelled = is_word(row[0]) and holds_values(0, rows[i + 1 :])  # As in "Multiplier,1".
        if is_heading(row, rows[i + 1 :]) or (labelled and row[0].endswith(":")):
            count = i + 1
        elif not labelled:
            break
    stack, rows = [main, *rows[:count]], rows[count:]
    start, names = stack[-1].end, [*main.cells]
    while wanted and len(stack) < _MOST_ROWS and stack[0].start > grid.lines.start:
        row = grid.record(stack[0].start - 1, main.separator)
        # A row with values is a preamble, unless it is needed to tell the columns apart.
        preamble = row.values and len(set(names)) == len(names)
        if preamble or len(row.cells) != len(main.cells) or not any(row.cells[1:]):
            break
        stack.insert(0, row)
    if wanted and len(stack) > 1:
        has_wanted = not set(map(fold, wanted)).isdisjoint(map(fold, main.cells))
        if (main.filled == [0] or not has_wanted) and not _lists_times(main):
            main = max(reversed(stack), key=lambda row: row.words)
        names = stacked_names(stack, main, wanted)

    if joined := [name for i, name in enumerate(names) if name != main[i]]:
        span = f"{grid.unit}s {stack[0].start + 1} to {stack[-1].end}"
        notes.append(f"The header is on {span}, which together give the names {listing(joined)}.")
    first = stack[0] if joined else main
    if any(grid.record(line, None).filled for line in range(grid.lines.start, first.start)):
        what = "The header is on" if main.end > main.start else "The data starts on"
        what = "The header starts on" if joined else what
        notes.append(f"{what} {grid.place(first)}; the text above it was skipped.")
    if not joined:
        notes += [
            f"{grid.place(row).capitalize()} has words where the rows below have values, so it was "
            f"skipped as a row of units or labels: {row.show()}."
            for row in stack[stack.index(main) + 1 :]
        ]
    is_wide = labels is not None or _lists_times(main)
    return Header(grid, main, names, start, rows, notes, main.separator, is_wide)


def _label_row(grid: RowGrid, header: TextRecord) -> TextRecord | None:
    """Return the row under a header of times, if it only names the columns of labels.

    Eurostat writes TIME before the years, and GEO (Labels) below it. pandas does the like.
    """
    corner = [i for i in header.filled if fold(header[i]) in TIME_NAMES]
    times = [i for i in header.filled if i not in corner]
    if not (corner and times and all(_is_time(header[i]) for i in times)):
        return None
    if len(rows := list(grid.below(header, 2))) < 2:
        return None
    labels, data = rows
    names_labels = labels.filled == corner and all(is_word(labels[i]) for i in corner)
    return labels if names_labels and not any(is_word(data[i]) for i in times) else None


def _is_time(cell: str) -> bool:
    return bool(_YEAR.fullmatch(cell) or DATE_LIKE.fullmatch(cell))


def _with_label_names(header: TextRecord, labels: TextRecord, wanted: Sequence[str]) -> TextRecord:
    """Join the two rows. A lone column of labels keeps its upper name if only that is wanted."""
    asked, first = set(map(fold, wanted)), labels.filled[0]
    if (
        len(labels.filled) == 1
        and fold(header[first]) in asked
        and fold(labels[first]) not in asked
    ):
        return replace(header, end=labels.end)
    cells = [labels[i] or cell for i, cell in enumerate(header.cells)]
    return replace(header, cells=cells, end=labels.end)


def _no_header(grid: RowGrid, first: TextRecord, target: str) -> InputError:
    width = _width(first, grid)
    example = ",".join(f"NAME{i}" for i in range(1, width + 1))
    example = example if width < 4 else f"NAME1,NAME2,...,NAME{width}"
    return InputError(
        f"No column is named {quote(target)}, and there seems to be no header: "
        f"{grid.place(first)} holds {listing(first.cells[: min(width, 4)])}. Give the "
        f"{counted(width, 'name')} in order, the target among them, as in "
        f"--columns {example}; or add a header row."
    )


def _given_names(grid: RowGrid, columns: Sequence[str]) -> tuple[TextRecord, list[str]]:
    """Return the user's names as a row above the data or in place of the header, and notes."""
    given = [name.strip() for name in columns]
    names, first = _guess_header(grid)
    folded = list(map(fold, given))
    if names is not None and list(map(fold, names.cells[: _width(names, grid)])) == folded:
        return replace(names, cells=given), []
    if not (width := _width(first, grid)) <= len(given) <= len(first.cells):
        raise InputError(
            f"--columns has {counted(len(given), 'name')}, and {grid.place(first)} "
            f"has {counted(width, 'cell')}: {listing(first.cells[:width])}. "
            "Give one name for each, in order."
        )
    if names is None or names is first:
        return TextRecord(given, first.separator, first.start, first.start), []
    for name, given_name in zip(names.cells, folded, strict=False):
        if name and fold(name) != given_name and fold(name) in folded:
            raise InputError(
                f"{grid.place(names).capitalize()} is a header, and has {quote(name)} in another "
                "place than --columns does; leave out --columns, or correct its order."
            )
    note = f"--columns replaced the names on {grid.place(names)}: {listing(names.cells)}."
    return TextRecord(given, first.separator, names.start, names.end), [note]


def _width(record: TextRecord, grid: RowGrid) -> int:
    """Count the columns, but not those at the right that are empty from this row down."""
    rows = (record, *grid.below(record, HEADER_LINES))
    return max(i + 1 for row in rows for i in row.filled if i < len(record.cells))


def _guess_header(grid: RowGrid) -> tuple[TextRecord | None, TextRecord]:
    """Find, with no name to go by, the likeliest header if there is one, and the first data row."""
    records = list(grid.top())
    data = [record for record in records if record.values]
    if len(data) > 1:
        top, *rest = data
        if not top[0] and is_heading(next(grid.below(top), top), rest):
            data = rest  # The top row has years, say, over the names.
    if not data:
        names = max(records, key=lambda record: record.words)
        return names, next(grid.below(names), names)
    separator, width = Counter((r.separator, len(r.cells)) for r in data).most_common(1)[0][0]
    rows = [r for r in data if (r.separator, len(r.cells)) == (separator, width)]
    first = next(record for record in data if record is rows[0] or not record.words)
    filled = max(len(row.filled) for row in rows)
    # A title fills few cells, and a header may lack the name of an index.
    above = [r for r in records if r.start < first.start and r.words >= max(filled - 1, 1)]
    # Under merged cells, no row need be full.
    above = above or [r for r in records if r.end == first.start and r.words > max(filled / 2, 1)]
    if above:
        gaps = {r.start: r.start - i for i, r in enumerate(records)}  # They set a title apart.
        return max(above, key=lambda r: (gaps[r.start] == gaps[first.start], r.words)), first
    if len(rows) > 1 and first.words > max(row.words for row in rows[1:]):
        return first, first  # Names and numbers: a header to list, but perhaps data to keep.
    return None, first
