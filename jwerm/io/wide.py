"""Make a wide table long: one with times across its header, or with a series in each column."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jwerm.common.text import fold, listing, nearest, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, all_match, from_strings, is_text, matches
from jwerm.io.labels import as_text
from jwerm.io.layout import Layout
from jwerm.io.names import find_all, has
from jwerm.io.numbers import NUMBER, is_numeric, sample
from jwerm.io.reshaped import stack, take_rows
from jwerm.io.sheet import RawSheet, no_such_column
from jwerm.io.steps import neighbours
from jwerm.io.timing.dates import DATE_LIKE, holds_dates
from jwerm.io.timing.parts import PART_NAMES, part_values, values_if_fitting
from jwerm.io.timing.periods import FULL_YEAR
from jwerm.io.timing.time_columns import find_time, given_time, row_keys

# 1990 as the World Bank, FAO, the IMF and R write it, or with a footnote's mark.
_YEAR = rf"(?:yr|fy ?|[xyf])?({FULL_YEAR}(?:\d\d){{0,2}})(?:\.0| ?\[.*\]| ?\(\w+\)| ?[*ep]+)?"
# The parts of a time that may run across a header, beside a year or a date, and how many it takes.
_CYCLES = {"month": 12, "quarter": 4, "hour": 23, "clock": 23}
# A header that counts this far lists something else, as a day's hours are not a year's months.
_BEYOND = {"month": "13", "quarter": "5", "hour": "26"}
# Periods that are only counted, as in d_1 to d_1941.
_COUNTED = r"(?:d|day|t|time|period|w|wk|week|month)[ _.]?(\d+)"
_TYPO_SIMILARITY = 0.8  # Names that are this alike differ by a typing error.


class WideTableError(InputError):
    """A table was found to be wide, and cannot be made long."""


@dataclass(frozen=True)
class LongTable:
    """A table with one row for each time and series, and the options that name its columns.

    Attributes:
        sheet: The cells.
        target: ``--target``.
        time: ``--time``.
        series: ``--series``.
        stacked: The columns that each held a series.
        others_too: Whether any further column of numbers is a series as well.
        indicator: The column that named the target, in the rows that were its.
    """

    sheet: RawSheet
    target: str
    time: str | None
    series: str | None
    stacked: Sequence[str] = ()
    others_too: bool = False
    indicator: str | None = None


def make_long(given: LongTable, named: Sequence[str]) -> LongTable:
    """Stack a first file, if it is wide. ``named`` lists the features that were asked for."""
    sheet, target, items = given.sheet, given.target, (given.series or "").split(",")
    if has(sheet, target):
        return given
    listed = target.split(",")
    if len(listed) > 1 and any(has(sheet, name) for name in listed):
        return _by_columns(replace(given, target="value"), find_all(sheet, listed))
    part, spread = _header_times(sheet, target, fewest=2)
    if given.series and not any(has(sheet, name) for name in (given.series, *items)):
        if spread and part not in _CYCLES and not find_time(sheet, list(sheet.columns), ()):
            raise WideTableError(str(no_such_column(given.series, list(sheet.columns))))
        names = _all_series(given, find_all(sheet, named))
        return replace(_by_columns(given, names), others_too=True) if names else given

    if not spread:
        return given
    key, kept = find_all(sheet, items), find_all(sheet, named)
    others = [name for name in sheet.columns if name not in (*spread, *key, *kept)]
    if part in _CYCLES:
        stated = [item for item in (given.time or "").split(",") if has(sheet, item)]
        coarse = find_all(sheet, stated) or list(find_time(sheet, others, key))
        coarse = coarse or [name for name in others if fold(name) == "year"]
        if not coarse or all(_holds_flags(sheet.columns[name]) for name in spread):
            return given
        heads, time = part, ",".join([*coarse, f"{part}={part}"])
    elif (given.time and has(sheet, given.time)) or (part == "period" and not key):
        return given
    else:
        coarse, heads, time = [], given.time or part, given.time or part
    if _is_typo(target, [name for name in others if name not in coarse]):
        return given
    indicator = next((name for name in others if _rows_naming(sheet, name, target).any()), None)
    long = _by_times(sheet, spread, [*coarse, *key], kept, heads, target, indicator)
    return replace(given, sheet=long, time=time, indicator=indicator)


def make_later_long(sheet: RawSheet, earlier: Layout) -> RawSheet:
    """Stack a later file, if it is wide. One time or one series is enough."""
    absent = [name for name in earlier.inputs if not has(sheet, name)]
    if len(absent) != 1 or has(sheet, earlier.target):
        return sheet
    (lacking,) = absent
    present = [sheet.find(name) for name in [*earlier.inputs, *earlier.idle] if has(sheet, name)]
    if absent == earlier.series_columns:
        known = {fold(name): name for name in earlier.stacked}
        names = {
            name: known.get(fold(name), name)
            for name in sheet.columns
            if name not in (*present, *sheet.unnamed)
            and (fold(name) in known or (earlier.others_too and _holds_values(sheet, name)))
        }
        return _stack_series(sheet, names, lacking, earlier.target) if names else sheet
    _, spread = _header_times(sheet, earlier.target, fewest=1)
    if lacking not in earlier.time_columns or not spread:
        return sheet
    roles = [*earlier.time_columns, *earlier.series_columns]
    key = [sheet.find(name) for name in roles if name != lacking]
    kept = [name for name in present if name not in key]
    indicator = earlier.indicator
    indicator = sheet.find(indicator) if indicator and has(sheet, indicator) else None
    return _by_times(sheet, spread, key, kept, lacking, earlier.target, indicator)


def _header_times(sheet: RawSheet, target: str, fewest: int) -> tuple[str, dict[str, str]]:
    """Say what part of a time the header holds, and give the time of each column that has one."""
    stub = re.compile(rf"^{re.escape(target)}[ _.]?(?=\d)", re.IGNORECASE)  # As in sales_2020.
    spread = {}
    for name in sheet.columns:
        bare = stub.sub("", name)
        if year := re.fullmatch(_YEAR, bare, re.IGNORECASE):
            spread[name] = year[1]
        elif DATE_LIKE.fullmatch(bare := re.sub(r" ?\[YR.*\]$", "", bare)):
            spread[name] = bare
    # Years beside dates, or times beside other numbers, are a row of data and no header.
    years = {len(time) == 4 for time in spread.values()}
    numbers = any(re.fullmatch(NUMBER, name) for name in sheet.columns if name not in spread)
    if len(spread) >= fewest and len(years) == 1 and not numbers:
        return "year" if years.pop() else "date", spread
    names = [name for name in sheet.columns if name not in sheet.unnamed]
    for part, count in _CYCLES.items():
        values = part_values(from_strings(names), part)
        spread = {name: name for name, v in zip(names, values, strict=True) if not np.isnan(v)}
        if len(spread) >= count and not (part in _BEYOND and _BEYOND[part] in names):
            return part, spread
    counted = (re.fullmatch(_COUNTED, name, re.IGNORECASE) for name in names)
    spread = {found[0]: found[1] for found in counted if found}
    steps = np.diff([int(count) for count in spread.values()])
    return ("period", spread) if len(spread) >= fewest and (steps == 1).all() else ("", {})


def _by_times(
    sheet: RawSheet,
    spread: dict[str, str],
    key: list[str],
    kept: list[str],
    heads: str,
    target: str,
    indicator: str | None,
) -> RawSheet:
    """Stack the columns of times. ``key`` must tell the rows apart."""
    notes, rest = [], [name for name in sheet.columns if name not in (*spread, *key, *kept)]
    if indicator is not None and not (is_target := _rows_naming(sheet, indicator, target)).all():
        if not is_target.any():
            raise WideTableError(
                f"No row has {quote(target)} in column {quote(indicator)}, unlike the first file; "
                "give a file with the same measure."
            )
        notes.append(
            f"Only the rows with {quote(target)} in {quote(indicator)} were read, "
            f"{is_target.sum():,} of {is_target.size:,}; "
            f"{sheet.place(is_target.argmin())} is the first left out."
        )
        sheet = take_rows(sheet, np.flatnonzero(is_target))
    _refuse_repeats(sheet, key, rest, target)
    sheet = _without_blank_labels(sheet, key)
    if len({fold(name) for name in (*key, *kept, heads, target)}) < len({*key, *kept}) + 2:
        raise WideTableError(
            f"The wide table's times would be called {quote(heads)}, and that name is taken; "
            "give them another with --time."
        )
    first, last = next(iter(spread)), next(reversed(spread))
    notes.append(
        f"The header has times, {quote(first)} to {quote(last)}, so each cell under them was read "
        f"as a row: its time as {quote(heads)} and its value as {quote(target)}."
    )
    # A row's total or average would give its later values away.
    if rest := [name for name in rest if name not in sheet.unnamed and name != indicator]:
        notes.append(f"Not read, as they have one value for all of a row's times: {listing(rest)}.")
    long = stack(sheet, spread, [*key, *kept], heads, target)
    return replace(long, notes=(*sheet.notes, *notes))


def _without_blank_labels(sheet: RawSheet, key: list[str]) -> RawSheet:
    """Write a dash in the empty cells of a key's columns, if another of them is always filled."""
    gapped = [
        name for name in key if is_text(sheet.columns[name]) and sheet.columns[name].null_count
    ]
    if len(gapped) == len(key):
        return sheet
    dash = from_strings(["-"])[0]
    return replace(
        sheet, columns=sheet.columns | {n: sheet.columns[n].fill_null(dash) for n in gapped}
    )


def _refuse_repeats(sheet: RawSheet, key: list[str], rest: list[str], target: str) -> None:
    """Refuse two rows with the same key, and name a column that tells them apart."""
    before, after = neighbours(row_keys(sheet, key))
    if not before.size:
        return
    one, other = int(before[0]), int(after[0])
    labels = (name for name in rest if is_text(sheet.columns[name]))
    apart = next((n for n in labels if sheet.columns[n][one] != sheet.columns[n][other]), None)
    remedy = "delete one of them"
    if apart is not None:
        remedy = f"they differ in {quote(apart)}, so add it to --series"
        if key and (cell := sheet.columns[apart][one].as_py()):
            remedy += f", or give --target one of its values, such as {quote(cell)}"
    same = f"have the same {listing(key)}" if key else "may be different series"
    raise WideTableError(
        f"No column is named {quote(target)}.{nearest(target, rest)} If the table is wide, with "
        f"times across its header, {sheet.place(one)} and {sheet.place(other)} {same}; {remedy}."
    )


def _all_series(given: LongTable, named: list[str]) -> list[str]:
    """List the columns of numbers beside the time, if no time comes twice."""
    sheet = given.sheet
    free = [name for name in sheet.columns if name not in named]
    time = given_time(sheet, given.time) if given.time else find_time(sheet, free, ())
    free = [name for name in free if name not in (*time, *sheet.unnamed)]
    names = [name for name in free if _holds_values(sheet, name) and not _is_calendar(sheet, name)]
    if not time or len(names) < 2 or _is_typo(given.target, free):
        return []
    # The hour that comes twice a year may repeat.
    repeats, _ = neighbours(row_keys(sheet, list(time)))
    return [] if repeats.size > sheet.rows / 10 else names


def _by_columns(given: LongTable, names: list[str]) -> LongTable:
    """Stack the columns that each hold a series."""
    sheet, series = given.sheet, given.series or "series"
    if len(set(names)) < len(names):
        raise WideTableError("--target names a column twice; give it once.")
    rest = replace(sheet, columns={n: c for n, c in sheet.columns.items() if n not in names})
    if given.series and all(has(rest, name) for name in given.series.split(",")):
        heads, series = "series", f"{given.series},series"
    else:
        heads = series
    if taken := [name for name in (heads, given.target) if has(rest, name)]:
        raise WideTableError(
            f"Stacking the targets makes a column {quote(taken[0])}, which the file has already; "
            "rename it."
        )
    long = _stack_series(sheet, {name: name for name in names}, heads, given.target)
    return replace(given, sheet=long, series=series, stacked=names)


def _stack_series(sheet: RawSheet, labels: dict[str, str], heads: str, target: str) -> RawSheet:
    note = (
        f"Each of the columns {listing(labels)} was read as a series: its name as {quote(heads)} "
        f"and its values as {quote(target)}."
    )
    long = stack(sheet, labels, [n for n in sheet.columns if n not in labels], heads, target)
    return replace(long, notes=(*sheet.notes, note))


def _is_typo(target: str, names: list[str]) -> bool:
    """Tell whether the target is one column's name, mistyped. Several such names are series."""
    close = difflib.get_close_matches(
        fold(target), [fold(name) for name in names], 2, _TYPO_SIMILARITY
    )
    return len(close) == 1


def _rows_naming(sheet: RawSheet, name: str, target: str) -> np.ndarray:
    """Mark the rows in which a column holds the target's name."""
    column = sheet.columns[name]
    cells = column.to_pylist() if is_text(column) else [""] * sheet.rows
    return np.array([fold(cell or "") == fold(target) for cell in cells])


def _holds_values(sheet: RawSheet, name: str) -> bool:
    """Tell whether a column holds numbers, with or without units, that are not dates."""
    if not is_text(column := sheet.columns[name]):
        return is_numeric(column)
    cells = sample(column)
    numbers = matches(cells, r"\PL{0,3}\d[^:/]*").sum()
    return (
        bool(numbers >= len(cells) / 2)
        and column.null_count < sheet.rows
        and not holds_dates(column)
    )


def _is_calendar(sheet: RawSheet, name: str) -> bool:
    parts = PART_NAMES.get(fold(name), ())
    return any(values_if_fitting(sheet.columns[name], part, 1) is not None for part in parts)


def _holds_flags(column: Column) -> bool:
    text = as_text(column)
    return text is not None and all_match(text, r"[01](\.0)?|true|false")
