"""Read a table from a sheet of an Excel or OpenDocument workbook."""

import math
import zipfile
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from jwerm.errors import InputError
from jwerm.tables.arrow import Column, from_numpy, from_strings
from jwerm.tables.formats import margins
from jwerm.tables.formats.date_system import epoch_of
from jwerm.tables.formats.header import (
    HEADER_LINES,
    Record,
    Top,
    find_header,
    given_header,
    no_header,
)
from jwerm.tables.formats.source import unpack_limit
from jwerm.tables.sheet import Sheet, check_width, name_columns
from jwerm.tables.wording import fold, listing, nearest, quote

MAX_CELLS = 50_000_000
_DAY_ONE = date(1900, 1, 1), date(1904, 1, 2)  # In each of Excel's two date systems.


def read_workbook(
    file: IO[bytes],
    name: str,
    wanted: Sequence[str],
    sheet: str | None,
    columns: Sequence[str] | None,
    as_text: Collection[str],
) -> Sheet:
    """Keep a column's type if its cells have one; else spell them. ``name`` is for messages."""
    with _refusing_damage(name):
        _check_archive(file, name)
        epoch = epoch_of(file)
        book = calamine.CalamineWorkbook.from_filelike(file)
    grid = _choose(book, name, wanted, sheet, named=bool(columns))
    if grid.height * grid.width > MAX_CELLS:
        raise InputError(
            f"Sheet {quote(grid.name)} spans {grid.height:,} rows and {grid.width:,} columns, over "
            f"the limit of {MAX_CELLS:,} cells; clear stray cells, or save the table as CSV."
        )
    check_width(grid.width)
    top = _top(grid)
    header, notes = given_header(top, columns) if columns else (find_header(top, wanted), [])
    if header is None:
        raise no_header(top, wanted[0])
    if len(book.sheet_names) > 1 and sheet is None:
        notes.insert(0, f"Sheet {quote(grid.name)} was read; choose another with --sheet.")
    body = margins.find_body(top, header)
    notes += body.notes

    rows = list(islice(_rows(grid), body.start, None))
    while rows and not any(map(_spell, rows[-1])):
        rows.pop()
    last = range(len(rows))[: -margins.FOOTER_LINES - 1 : -1]
    if footer := margins.find_footer((_record(rows[i], body.start + i) for i in last), body):
        notes.append(margins.footer_note(top, footer))
        del rows[footer.start - body.start :]
    if not rows:
        raise margins.no_rows(top, header)

    # A title or a remark may lie to one side of the table.
    cells = [*header.cells, *[""] * (grid.width - len(header.cells))]
    used = [i for i, cell in enumerate(cells) if cell or any(row[i] is not None for row in rows)]
    names, unnamed = name_columns([cells[i] for i in used])
    kept = {fold(name) for name in as_text}
    values, lines, gaps = margins.drop_empty_rows(
        [
            _column([row[i] for row in rows], as_text=fold(name) in kept)
            for i, name in zip(used, names, strict=True)
        ],
        body.start + 1 + np.arange(len(rows)),
        keep_gaps=margins.only_target(names, wanted[0]),
    )
    if not lines.size:
        raise margins.no_rows(top, header)
    named = dict(zip(names, values, strict=True))
    return Sheet(named, unnamed, lines, "", (*notes, *gaps), "row", epoch=epoch)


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
            f"{name} is damaged, has a password, or is an archive and not an Excel workbook; "
            "save it again without a password, or unpack it."
        ) from None


def _check_archive(file: IO[bytes], name: str) -> None:
    limit = unpack_limit(file)
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise InputError(
                    f"{name} unpacks to more than {limit:,} bytes, the limit for a file of its "
                    "size; save the table as CSV."
                )
            # The sizes are only declared. This stops at them, and checks what it has read.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
    file.seek(0)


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
        if not _top(grid).records():
            raise InputError(f"Sheet {quote(grid.name)} is empty; give another with --sheet.")
        return grid

    best, ranks = None, {}
    for metadata in sheets:
        grid = load(metadata.name)
        if (top := _top(grid)).records():
            # A later file may lack the target, and a hidden sheet is seldom the one meant.
            found = (named or bool(find_header(top, names)) for names in (wanted[:1], wanted))
            ranks[grid.name] = (*found, metadata.visible == calamine.SheetVisibleEnum.Visible)
            best = grid if ranks[grid.name] == max(ranks.values()) else best
    if best is None:
        raise InputError(f"{name} is empty; give a workbook with a header and rows.")
    rivals = [title for title, rank in ranks.items() if rank == ranks[best.name]]
    if len(rivals) == 1:
        return best
    if named:
        cause = f"Sheets {listing(rivals)} hold data"
    elif ranks[best.name][1]:
        column = f"a column named {quote(wanted[0])}" if ranks[best.name][0] else "these columns"
        cause = f"Sheets {listing(rivals)} have {column}"
    else:
        cause = f"No column is named {quote(wanted[0])} on the sheets {listing(ranks)}"
        cells = [c for title in ranks for row in _top(load(title)).records() for c in row.cells]
        raise InputError(
            f"{cause}.{nearest(wanted[0], cells)} Correct the name, or give --sheet to see a "
            "sheet's columns."
        )
    raise InputError(f"{cause}; choose one, as in --sheet {quote(rivals[0])}.")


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


def _top(grid: calamine.CalamineSheet) -> Top:
    first = grid.start[0] if grid.start else 0
    rows = islice(enumerate(_rows(grid)), first, first + 2 * HEADER_LINES)
    records = [_record(row, line) for line, row in rows]
    return Top(lambda line, _: records[line - first], range(first, first + len(records)), "row")


def _record(row: list, line: int) -> Record:
    return Record([_spell(cell).strip() for cell in row], "", line, line + 1)


def _column(cells: list, *, as_text: bool) -> Column:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and kinds <= {float, int, bool} and (bool not in kinds or len(kinds) == 1):
        numbers = pa.chunked_array([from_numpy(np.array(cells, float))])
        return numbers.cast(pa.bool_()) if bool in kinds else numbers
    if time in kinds:  # A clock that reaches 24:00 has become the calendar's first day.
        cells = [timedelta(1) if cell in _DAY_ONE else cell for cell in cells]
    text = from_strings(list(map(_spell if as_text else _spell_unmarked, cells)))
    if kinds and kinds <= {date, datetime}:
        return text.cast(pa.timestamp("us") if datetime in kinds else pa.date32())
    return text


def _spell(cell: Any) -> str:
    """Write a cell as a CSV file would have it."""
    if isinstance(cell, calamine.CellError):
        return cell.value
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell < timedelta(0))}{hours:02}{str(rest)[1:]}"
    return "" if cell is None else str(cell)


def _spell_unmarked(cell: Any) -> str:
    """Write 2.5 as 25e-1, which holds under either decimal mark of the text around it."""
    if not isinstance(cell, float) or cell.is_integer() or not math.isfinite(cell):
        return _spell(cell)
    sign, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
