"""Find the table in a file, by looking for its header under one list of names after another."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from jwerm.common.text import fold, quote
from jwerm.errors import InputError
from jwerm.io.formats.files import read_sheet
from jwerm.io.formats.source import STDIN, open_source
from jwerm.io.layout import Layout
from jwerm.io.names import has, spellings
from jwerm.io.options import ReadOptions
from jwerm.io.sheet import RawSheet, SharedNameError
from jwerm.io.timing.time_columns import TIME_NAMES
from jwerm.io.wide import LongTable, WideTableError, make_later_long, make_long

T = TypeVar("T")

# These are found in the header of a wide table, which lacks the target's name.
_WIDE_NAMES = ["year", "date", "time", "datetime", "timestamp", "month", "day", "week"]
_USUAL_NAMES = {"time": "ds", "series": "unique_id"}
_YEARS = [str(year) for year in range(1950, 2050)]
# A larger file is read only once.
_REREAD_BYTES = 50_000_000


def find_first_table(
    path: Path,
    target: str,
    time: str | None,
    series: str | None,
    features: Sequence[str],
    categories: Sequence[str],
    options: ReadOptions,
    usual_names: bool,
) -> LongTable:
    """Read the table that has the columns which the user named, and make it long if it is wide."""
    time_names = [item.rpartition("=")[2] for item in (time or "").split(",")]
    as_text = spellings(time_names) | spellings(categories) | TIME_NAMES | {time or ""}
    as_text |= spellings((series or "").split(","))
    usual = {role: name for role, name in _USUAL_NAMES.items() if usual_names}
    as_text |= set(usual.values())

    def read(wanted: Sequence[str]) -> LongTable:
        sheet = _read(path, wanted, options, as_text, time)
        found = {role: name for role, name in usual.items() if has(sheet, name)}
        own_time = found.get("time") if time is None else time
        own_series = found.get("series") if series is None else series
        return make_long(LongTable(sheet, target, own_time, own_series), [*features, *categories])

    def is_complete(long: LongTable) -> bool:
        is_column = partial(has, long.sheet)
        return (
            is_column(long.target)
            and not _header_is_data(long.sheet, long.target)
            and (not time or any(map(is_column, (time, *time_names))))
            and (not long.series or any(map(is_column, _meanings(long.series))))
        )

    searches = [
        [target, *_meanings(target), *_meanings(series)],
        _meanings(series),
        [target],
        [target, *_meanings(time)],
        _meanings(time) or _WIDE_NAMES,
        [""] if series else [],  # No cell has this name, so the likeliest header is taken.
        _YEARS,
    ]
    return _first_complete(path, read, is_complete, searches)


def find_later_table(path: Path, earlier: Layout, options: ReadOptions) -> RawSheet:
    """Read the table that has an earlier file's columns, and make it long if it is wide.

    A remembered sheet applies only to a workbook, and remembered names only if there is no header.
    """
    kind = None  # It stays unknown for a pipe, which can be read only once.
    if (earlier.sheet or earlier.columns) and path != STDIN and path.is_file():
        with open_source(path) as (_, kind, _):
            if options.sheet is None and kind == "workbook":
                options = replace(options, sheet=earlier.sheet)

    if options.columns or not earlier.columns or kind == "parquet":
        return _search_later(path, earlier, options)
    if kind is not None:
        with suppress(InputError):
            return _search_later(path, earlier, options)
    return _search_later(path, earlier, replace(options, columns=earlier.columns))


def _search_later(path: Path, earlier: Layout, options: ReadOptions) -> RawSheet:
    as_text = {*earlier.inputs, *earlier.idle} - {*earlier.features}

    def read(wanted: Sequence[str]) -> RawSheet:
        return make_later_long(_read(path, wanted, options, as_text, earlier.time), earlier)

    def target_may_lie_below(sheet: RawSheet) -> bool:
        return sheet.next_table is not None and not has(sheet, earlier.target)

    def is_complete(sheet: RawSheet) -> bool:
        return all(has(sheet, name) for name in earlier.inputs) and not target_may_lie_below(sheet)

    every_name = [earlier.target, *earlier.inputs, *earlier.stacked]
    sheet = _first_complete(path, read, is_complete, [every_name, earlier.inputs, [earlier.target]])
    if target_may_lie_below(sheet):
        raise InputError(
            f"The first table has no column named {quote(earlier.target)}, and another table "
            f"starts on {sheet.next_table}; save the one to read as a file of its own."
        )
    return sheet


def _read(
    path: Path,
    wanted: Sequence[str],
    options: ReadOptions,
    as_text: Collection[str],
    time: str | None,
) -> RawSheet:
    return read_sheet(
        path,
        wanted,
        sheet=options.sheet,
        columns=options.columns,
        as_text=as_text,
        decimal=options.decimal,
        time=time,
    )


def _first_complete(
    path: Path,
    read: Callable[[Sequence[str]], T],
    is_complete: Callable[[T], bool],
    searches: Sequence[Sequence[str]],
) -> T:
    """Try each list of names in turn. If none finds a complete table, keep the first outcome."""
    can_reread = path.is_file() and path.stat().st_size < _REREAD_BYTES
    outcomes: list[T | InputError] = []
    for wanted in dict.fromkeys(tuple(dict.fromkeys(names)) for names in searches if names):
        try:
            outcomes.append(found := read(wanted))
        except InputError as error:
            if (
                isinstance(error, SharedNameError) and not outcomes
            ):  # Other names would only hide it.
                raise
            outcomes.append(error)
        else:
            if is_complete(found):
                return found
        if not can_reread:
            break
    first = next((one for one in outcomes if isinstance(one, WideTableError)), outcomes[0])
    if isinstance(first, InputError):
        raise first
    return first


def _meanings(option: str | None) -> list[str]:
    """List the names that an option may mean: itself, or the items between its commas."""
    return [name for name in dict.fromkeys([option, *(option or "").split(",")]) if name]


def _header_is_data(sheet: RawSheet, target: str) -> bool:
    """Tell whether the target's name comes again below itself, as the name of a measure does."""
    cells = (
        column[0].as_py() for name, column in sheet.columns.items() if fold(name) == fold(target)
    )
    return any(isinstance(cell, str) and fold(cell) == fold(target) for cell in cells)
