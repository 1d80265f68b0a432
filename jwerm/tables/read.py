"""Check the options, open the file and name its columns."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jwerm.errors import InputError
from jwerm.tables.layout import Layout
from jwerm.tables.table import Table
from jwerm.tables.wording import fold

if TYPE_CHECKING:
    from jwerm.tables.sheet import Sheet


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    features: Sequence[str] | None = None,
    time: str | None = None,
    series: str | None = None,
    categories: Sequence[str] = (),
    missing: Sequence[str] = (),
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
    like: Mapping[str, Any] | None = None,
) -> Table:
    """Read a delimited text file, a workbook, or a Parquet file or folder.

    Args:
        path: The file.
        target: The column to forecast. Names match in any letter case.
        features: The columns to forecast from. By default, all the others that can be.
        time: The column that orders the rows, or several parted by commas. By default, those
            that hold dates, if any.
        series: The column that says which series of a panel each row belongs to.
        categories: Columns to read as categories even if they hold numbers.
        missing: Words and numbers that mark a missing value. An item may list several.
        sheet: The sheet of a workbook.
        columns: The names of the columns, for a file with no header.
        date_format: A ``strptime`` format for the column of dates, ``"excel"`` or ``"number"``.
        decimal: The decimal mark, ``"."`` or ``","``. By default, the one that fits.
        timezone: The IANA zone of dates that are written without one.
        like: An earlier table's ``layout``, in place of the five column arguments. It also
            settles what this file and the other arguments leave open. The target may then be
            absent, and any column of numbers or categories empty.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    from jwerm.tables.assemble import Options, assemble
    from jwerm.tables.formats.files import read_sheet
    from jwerm.tables.names import spellings
    from jwerm.tables.roles import choose_roles, match_roles
    from jwerm.tables.timing.time_columns import TIME_NAMES
    from jwerm.tables.timing.zones import check_timezone

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}; give a point (.) or a comma (,).")
    if timezone is not None:
        check_timezone(timezone)

    path = Path(path)
    if like is None:
        if target is None or not target.strip():
            raise InputError("--target is empty; give the name of the column to forecast.")
        items = [item.rpartition("=")[2] for item in (time or "").split(",")]
        as_text = spellings(items) | spellings(categories) | TIME_NAMES | {time or "", series or ""}
        cells = read_sheet(
            path,
            [target],
            sheet=sheet,
            columns=columns,
            as_text=as_text,
            decimal=decimal,
            time=time,
        )
        earlier, roles = None, choose_roles(cells, target, features, time, series, categories)
    elif categories or any(name is not None for name in (target, features, time, series)):
        raise TypeError(
            "like names the columns; leave out target, features, time, series and categories."
        )
    else:
        earlier = Layout(**like)
        cells = _read_later(path, earlier, sheet, columns, decimal)
        present = [name for name in earlier.idle if fold(name) in map(fold, cells.columns)]
        earlier = replace(earlier, categories=[*earlier.categories, *present])
        roles = match_roles(cells, earlier)
    options = Options(missing, sheet, columns, date_format, decimal, timezone)
    return assemble(path.absolute(), cells, roles, earlier, options)


def _read_later(
    path: Path,
    earlier: Layout,
    sheet: str | None,
    columns: Sequence[str] | None,
    decimal: str | None,
) -> "Sheet":
    """Use the remembered sheet only in a workbook, and the names only if there is no header."""
    from jwerm.tables.formats.files import read_sheet
    from jwerm.tables.formats.source import STDIN, open_source

    kind = None  # A pipe can be read only once.
    if (earlier.sheet or earlier.columns) and path != STDIN and path.is_file():
        with open_source(path) as (_, kind, _):
            sheet = earlier.sheet if sheet is None and kind == "workbook" else sheet

    def read(names: Sequence[str] | None) -> "Sheet":
        wanted, as_text = (
            [earlier.target, *earlier.inputs],
            {*earlier.inputs, *earlier.idle} - {*earlier.features},
        )
        return read_sheet(
            path,
            wanted,
            sheet=sheet,
            columns=names,
            as_text=as_text,
            decimal=decimal,
            time=earlier.time,
        )

    if columns or not earlier.columns or kind == "parquet":
        return read(columns)
    if kind is not None:
        with suppress(InputError):
            return read(None)
    return read(earlier.columns)
