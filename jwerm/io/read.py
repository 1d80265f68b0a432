"""Check the options, open the file and name its columns."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jwerm.common.text import fold
from jwerm.errors import InputError
from jwerm.io.layout import Layout
from jwerm.io.table import Table

if TYPE_CHECKING:
    from jwerm.io.sheet import Sheet

T = TypeVar("T")

_BESIDE_WIDE = "year", "date", "time", "datetime", "timestamp", "month", "day", "week"
_YEARS = [str(year) for year in range(1950, 2050)]
_REREAD_BYTES = 50_000_000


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
        target: The column to forecast. Names match in any letter case. For a wide table, a new
            name for its values, or its columns of series parted by commas.
        features: The columns to forecast from. By default, all the others that can be.
        time: The column that orders the rows, or several parted by commas. By default, those
            that hold dates, if any.
        series: The column that says which series of a panel each row belongs to, or several
            parted by commas.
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
    from jwerm.io.assemble import Options, assemble
    from jwerm.io.formats.files import read_sheet
    from jwerm.io.names import has, spellings
    from jwerm.io.roles import choose_roles, match_roles
    from jwerm.io.timing.time_columns import TIME_NAMES
    from jwerm.io.timing.zones import check_timezone
    from jwerm.io.wide import Long, lengthen

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}; give a point (.) or a comma (,).")
    if timezone is not None:
        check_timezone(timezone)

    path = Path(path)
    if like is None:
        if target is None or not target.strip():
            raise InputError("--target is empty; give the name of the column to forecast.")
        items = [item.rpartition("=")[2] for item in (time or "").split(",")]
        as_text = spellings(items) | spellings(categories) | TIME_NAMES | {time or ""}
        as_text |= spellings((series or "").split(","))
        named = [*(features or ()), *categories]

        def read(wanted: Sequence[str]) -> Long:
            cells = read_sheet(
                path,
                wanted,
                sheet=sheet,
                columns=columns,
                as_text=as_text,
                decimal=decimal,
                time=time,
            )
            return lengthen(Long(cells, target, time, series), named)

        def is_whole(long: Long) -> bool:
            return (
                has(long.sheet, long.target)
                and (not time or any(has(long.sheet, name) for name in (time, *items)))
                and not _is_data(long.sheet, long.target)
                and (not long.series or any(has(long.sheet, name) for name in _listed(long.series)))
            )

        # A wide table's header lacks the target's name, which its rows may hold.
        searches = [[target, *_listed(target), *_listed(series)], _listed(series), [target]]
        searches += [[target, *_listed(time)]]
        searches += [_listed(time) or [*_BESIDE_WIDE], [""] if series else [], _YEARS]
        long = _first_whole(path, read, is_whole, searches)
        cells, earlier = long.sheet, None
        roles = choose_roles(cells, long.target, features, long.time, long.series, categories)
        shape = {
            "stacked": list(long.stacked),
            "others_too": long.others_too,
            "indicator": long.indicator,
        }
    elif categories or any(name is not None for name in (target, features, time, series)):
        raise TypeError(
            "like names the columns; leave out target, features, time, series and categories."
        )
    else:
        earlier, shape = Layout(**like), {}
        cells = _read_later(path, earlier, sheet, columns, decimal)
        present = [name for name in earlier.idle if has(cells, name)]
        earlier = replace(earlier, categories=[*earlier.categories, *present])
        roles = match_roles(cells, earlier)
    options = Options(missing, sheet, columns, date_format, decimal, timezone)
    table = assemble(path.absolute(), cells, roles, earlier, options)
    return replace(table, layout=table.layout | shape)


def _listed(option: str | None) -> list[str]:
    """List the names that an option may mean: itself, or its items."""
    return [name for name in dict.fromkeys([option, *(option or "").split(",")]) if name]


def _is_data(sheet: "Sheet", target: str) -> bool:
    """Tell whether the supposed header is a row that names its measure, as the next one does."""
    cells = (
        column[0].as_py() for name, column in sheet.columns.items() if fold(name) == fold(target)
    )
    return any(isinstance(cell, str) and fold(cell) == fold(target) for cell in cells)


def _first_whole(
    path: Path,
    read: Callable[[Sequence[str]], T],
    is_whole: Callable[[T], bool],
    searches: Sequence[Sequence[str]],
) -> T:
    """Look for the header by each list of names in turn. If none will do, the first stands."""
    from jwerm.io.sheet import SharedName
    from jwerm.io.wide import WideError

    again = path.is_file() and path.stat().st_size < _REREAD_BYTES
    outcomes: list[T | InputError] = []
    for wanted in dict.fromkeys(tuple(dict.fromkeys(names)) for names in searches if names):
        try:
            outcomes.append(found := read(wanted))
        except InputError as error:
            if isinstance(error, SharedName) and not outcomes:  # Other names would only hide it.
                raise
            outcomes.append(error)
        else:
            if is_whole(found):
                return found
        if not again:
            break
    first = next((one for one in outcomes if isinstance(one, WideError)), outcomes[0])
    if isinstance(first, InputError):
        raise first
    return first


def _read_later(
    path: Path,
    earlier: Layout,
    sheet: str | None,
    columns: Sequence[str] | None,
    decimal: str | None,
) -> "Sheet":
    """Use the remembered sheet only in a workbook, and the names only if there is no header."""
    from jwerm.io.formats.files import read_sheet
    from jwerm.io.formats.source import STDIN, open_source
    from jwerm.io.names import has
    from jwerm.io.wide import lengthen_later

    kind = None  # A pipe can be read only once.
    if (earlier.sheet or earlier.columns) and path != STDIN and path.is_file():
        with open_source(path) as (_, kind, _):
            sheet = earlier.sheet if sheet is None and kind == "workbook" else sheet

    as_text = {*earlier.inputs, *earlier.idle} - {*earlier.features}

    def read(names: Sequence[str] | None) -> "Sheet":
        def search(wanted: Sequence[str]) -> "Sheet":
            cells = read_sheet(
                path,
                wanted,
                sheet=sheet,
                columns=names,
                as_text=as_text,
                decimal=decimal,
                time=earlier.time,
            )
            return lengthen_later(cells, earlier)

        def is_whole(cells: "Sheet") -> bool:
            return all(has(cells, name) for name in earlier.inputs)

        searches = [[earlier.target, *earlier.inputs, *earlier.stacked], earlier.inputs]
        return _first_whole(path, search, is_whole, searches)

    if columns or not earlier.columns or kind == "parquet":
        return read(columns)
    if kind is not None:
        with suppress(InputError):
            return read(None)
    return read(earlier.columns)
