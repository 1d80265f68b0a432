"""Open a file and hand it to the reader for its format."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from jwerm.errors import InputError
from jwerm.io.formats.source import describe, open_source
from jwerm.io.sheet import RawSheet


def read_sheet(
    path: Path,
    wanted: Sequence[str],
    *,
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    as_text: Collection[str] = (),
    decimal: str | None = None,
    time: str | None = None,
) -> RawSheet:
    """Read delimited text, a workbook or Parquet, whichever the file holds.

    Args:
        path: A file, a pipe, or a folder of Parquet files.
        wanted: Names by which to know the header, the target's first.
        sheet: The sheet of a workbook.
        columns: The names of the columns, for a file with no header.
        as_text: Columns whose text must keep its spelling.
        decimal: The decimal mark, if the user gave it.
        time: The column of times, if it is known.
    """
    name = describe(path)
    opened = nullcontext((None, "parquet", [])) if os.path.isdir(path) else open_source(path)
    with opened as (file, kind, notes):
        if sheet is not None and kind != "workbook":
            raise InputError(f"{name} is not a workbook, so it has no sheets; leave out --sheet.")
        if file and kind == "workbook":
            from jwerm.io.formats.workbook import read_workbook

            cells = read_workbook(file, name, wanted, sheet, columns, as_text)
        elif file and kind == "text" and path.suffix.lower() != ".parquet":
            from jwerm.io.formats.delimited import read_delimited

            cells = read_delimited(file, wanted, columns, as_text, decimal)
        elif columns:
            raise InputError(f"{name} is Parquet, which has names; leave out --columns.")
        else:
            from jwerm.io.formats.parquet import read_parquet

            cells = read_parquet(file or path, name, time)
    for column in wanted:
        cells.refuse_repeated(column)
    return replace(cells, notes=(*notes, *cells.notes))
