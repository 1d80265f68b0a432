"""Read a table from a sheet of an Excel or OpenDocument workbook."""

import math
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from jwerm.common.text import fold, listing, nearest, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, from_numpy, from_strings
from jwerm.io.formats import margins
from jwerm.io.formats.date_system import epoch_of
from jwerm.io.formats.header import read_header
from jwerm.io.formats.records import HEADER_LINES, RowGrid, TextRecord, is_value, is_word
from jwerm.io.sheet import RawSheet, SharedNameError, check_width

MAX_CELLS = 50_000_000
_DAY_ONE = date(1900, 1, 1), date(1904, 1, 2)  # In each of Excel's two date systems.


class _SheetRank(NamedTuple):
    """How well a sheet fits what is wanted. The earlier fields count for more."""

    is_table: bool
    has_target: bool
    has_any_name: bool
    is_visible: bool


def read_workbook(
    file: IO[bytes],
    name: str,
    wanted: Sequence[str],
    sheet: str | None,
    columns: Sequence[str] | None,
    as_text: Collection[str],
) -> RawSheet:
    """Read one sheet. A column whose cells differ in type becomes text.

    ``name`` is for messages, and the other arguments are those of `read_sheet`.
    """
    with _refusing_damage(name):
        epoch = epoch_of(file)
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    chosen = _choose(book, name, wanted, sheet, named=bool(columns))
    if chosen.height * chosen.width > MAX_CELLS:
        raise InputError(
            f"Sheet {quote(chosen.name)} has {chosen.height:,} rows and {chosen.width:,} columns, "
            f"over the limit of {MAX_CELLS:,} cells; clear stray cells, or save the table as CSV."
        )
    check_width(chosen.width)
    rows = list(_rows(chosen))
    header = read_header(grid := _grid(chosen, rows), wanted, columns)
    if len(book.sheet_names) > 1 and sheet is None:
        header.notes.insert(0, f"Sheet {quote(chosen.name)} was read; choose another with --sheet.")

    empty = [not any(map(_spell, row)) for row in rows]
    gaps = (i for i in range(header.start + 1, len(rows)) if empty[i] and not empty[i - 1])
    end, footer = margins.find_end(
        header, gaps, lambda end: (grid.record(i, "") for i in reversed(range(header.start, end)))
    )
    if not (rows := rows[header.start : end]):
        raise header.no_rows()

    # A title or a remark may lie to one side of the table.
    names = [*header.names, *[""] * (chosen.width - len(header.names))]
    used = [i for i, name in enumerate(names) if name or any(row[i] is not None for row in rows)]
    kept = {fold(name) for name in as_text}
    values = [_column([row[i] for row in rows], as_text=fold(names[i]) in kept) for i in used]
    header, lines = replace(header, names=[names[i] for i in used]), np.arange(header.start, end)
    return replace(margins.to_sheet(header, values, lines + 1, footer, wanted[0]), epoch=epoch)


@contextmanager
def _refusing_damage(name: str) -> Generator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in the reader is not an Exception.
        if "limit exceeded" in str(error):
            raise InputError(
                f"A sheet of {name} spans more than the limit of {MAX_CELLS:,} cells; "
                "clear stray cells far from the table, or name another sheet with --sheet."
            ) from None
        raise InputError(
            f"{name} is damaged, has a password, or is not an Excel workbook; "
            "save it again without a password."
        ) from None


def _choose(
    book: calamine.CalamineWorkbook,
    name: str,
    wanted: Sequence[str],
    sheet: str | None,
    *,
    named: bool,
) -> calamine.CalamineSheet:
    """Load the sheet that was asked for, or else the only one that has the table."""

    def load(title: str) -> calamine.CalamineSheet:
        with _refusing_damage(name):
            return book.get_sheet_by_name(title, load_merged_cells=False)

    sheets = [m for m in book.sheets_metadata if m.typ == calamine.SheetTypeEnum.WorkSheet]
    if sheet is not None:
        grid = load(_find_sheet(sheet, [m.name for m in sheets]))
        if not list(_grid(grid).top()):
            raise InputError(f"Sheet {quote(grid.name)} is empty; give another with --sheet.")
        return grid

    best, ranks = None, {}
    for metadata in sheets:
        grid = load(metadata.name)
        if list(_grid(grid).top()):
            visible = metadata.visible == calamine.SheetVisibleEnum.Visible
            rank = _SheetRank(True, True, True, visible) if named else _rank(grid, wanted, visible)
            ranks[grid.name] = rank
            if rank == max(ranks.values()):
                best = grid
    if best is None:
        raise InputError(f"{name} is empty; give a workbook with a header and rows.")
    top = ranks[best.name]
    rivals = [title for title, rank in ranks.items() if rank == top]
    if len(rivals) == 1:
        return best
    if named:
        cause = f"Sheets {listing(rivals)} hold data"
    elif top.is_table or top.has_any_name:
        column = f"a column named {quote(wanted[0])}" if top.has_target else "these columns"
        cause = f"Sheets {listing(rivals)} have {column}"
    else:
        cause = f"No column is named {quote(wanted[0])} on the sheets {listing(ranks)}"
        cells = [c for title in ranks for row in _grid(load(title)).top() for c in row.cells]
        hint = nearest(wanted[0], [cell for cell in cells if fold(cell) != fold(wanted[0])])
        raise InputError(
            f"{cause}.{hint} Correct the name, or give --sheet to see a sheet's columns."
        )
    raise InputError(f"{cause}; choose one, as in --sheet {quote(rivals[0])}.")


def _rank(sheet: calamine.CalamineSheet, wanted: Sequence[str], visible: bool) -> _SheetRank:
    """Rank a sheet by its header. A later file may lack the target, so other names count too."""
    try:
        header = read_header(_grid(sheet), wanted, None)
    except SharedNameError:
        return _SheetRank(True, True, True, visible)
    except InputError:
        return _SheetRank(False, False, False, visible)
    names = list(map(fold, header.names))
    places = [names.index(fold(name)) for name in wanted if fold(name) in names]
    # A list of contents has few values, or other titles under the target's name.
    cells = [row[places[0]] for row in header.rows] if places else []
    titles = sum(is_word(cell) and cells.count(cell) == 1 for cell in cells)
    data = sum(bool(row.values) for row in header.rows)
    is_table = data > len(cells) / 2 and titles <= sum(map(is_value, cells))
    return _SheetRank(is_table, fold(wanted[0]) in names, bool(places), visible)


def _find_sheet(sheet: str, titles: list[str]) -> str:
    found = [sheet] if sheet in titles else [t for t in titles if fold(t) == fold(sheet)]
    if len(found) != 1:
        raise InputError(
            f"No sheet is named {quote(sheet)}.{nearest(sheet, titles)} The workbook has "
            f"{listing(titles)}; give one of these to --sheet."
        )
    return found[0]


def _rows(grid: calamine.CalamineSheet) -> Iterator[list]:
    """Go through the rows from the sheet's first, and the columns from the first in use."""
    return grid.iter_rows(preserve_errors=True, empty_as_none=True) if grid.start else iter(())


def _grid(sheet: calamine.CalamineSheet, rows: list[list] | None = None) -> RowGrid:
    """Spell the given rows of a sheet, or else its first few."""
    first = sheet.start[0] if sheet.start else 0
    rows = rows or list(islice(_rows(sheet), first + 2 * HEADER_LINES))

    def record(line: int, separator: str | None) -> TextRecord:
        return TextRecord([_spell(cell).strip() for cell in rows[line]], "", line, line + 1)

    return RowGrid(record, range(first, len(rows)), "row")


def _column(cells: list, *, as_text: bool) -> Column:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and kinds <= {float, int, bool} and (bool not in kinds or len(kinds) == 1):
        numbers = from_numpy(np.array(cells, float))
        return numbers.cast(pa.bool_()) if bool in kinds else numbers
    if time in kinds:  # A clock that reaches 24:00 has become the calendar's first day.
        cells = [timedelta(1) if cell in _DAY_ONE else cell for cell in cells]
    text = from_strings(list(map(_spell if as_text else _spell_unmarked, cells)))
    if kinds and kinds <= {date, datetime}:
        return text.cast(pa.timestamp("us") if datetime in kinds else pa.date32())
    return text


def _spell(cell: object) -> str:
    """Write a cell as a CSV file would have it."""
    if isinstance(cell, calamine.CellError):
        return cell.value
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        _, minutes_and_seconds = str(rest).split(":", 1)
        return f"{'-' if cell < timedelta(0) else ''}{hours:02}:{minutes_and_seconds}"
    return "" if cell is None else str(cell)


def _spell_unmarked(cell: object) -> str:
    """Write 2.5 as 25e-1, which holds under either decimal mark of the text around it."""
    if not isinstance(cell, float) or cell.is_integer() or not math.isfinite(cell):
        return _spell(cell)
    sign, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"
