"""Decide which columns hold the time, and which part of it each one holds."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from itertools import permutations

import numpy as np
import pyarrow as pa

from jwerm.common.text import fold, listing, nearest, printable, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, all_match, encode, is_text, matches, to_floats, try_cast, unique
from jwerm.io.labels import series_codes
from jwerm.io.names import find_all, has
from jwerm.io.numbers import is_numeric, sample, tidy
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import is_monotonic, neighbours
from jwerm.io.timing.dates import YEAR_AND_MONTH_NAME, compact_dates, holds_dates, typed_times
from jwerm.io.timing.numbered import holds_unix, holds_year_months, is_named_unix
from jwerm.io.timing.parts import (
    HOUR_NAMES,
    NOUNS,
    PART_NAMES,
    SCHEMES,
    TIME_OF_DAY,
    bare_name,
    fills_range,
    part_values,
    values_if_fitting,
)
from jwerm.io.timing.period_labels import find_label_columns
from jwerm.io.timing.periods import has_week_53
from jwerm.io.timing.serials import could_be_serials, is_named_date

# Each column's name and its part. A time in one column is `WHOLE`.
TimeParts = dict[str, str]
WHOLE = "whole"

_DATE_NAMES = {"date", "datetime", "date time", "timestamp", "yyyymmdd", "yyyymm"}
# These may also name a measurement, so they count only if the values keep rising or falling.
_PERIOD_NAMES = {"time", "year", "quarter", "month", "week", "day", "period", "yyyy", "yyyyq"}
_PERIOD_NAMES |= {"time period"}
TIME_NAMES = {*_DATE_NAMES, *_PERIOD_NAMES, *PART_NAMES}
_CLOCK = r"\s*\d\d?(:\d\d.*|\.\d\d\.\d\d\s*)"


class SeveralTimesError(InputError):
    """Any of the columns in ``names`` could be the time."""

    names: Sequence[str] = ()


def holds_clock_times(column: Column) -> bool:
    """Tell whether a column is typed as clock times, or its first cells are written as such."""
    if not is_text(column):
        return pa.types.is_time(column.type)
    cells = column.drop_null()[:200]
    return len(cells) > 0 and bool(matches(cells, _CLOCK).mean() > 0.75)


def holds_numbered_dates(sheet: RawSheet, name: str) -> bool:
    """Tell whether a column is named as dates and has them as numbers, like 45322 or 20240131."""
    if is_named_date(name) and _is_date(sheet, name):
        return True
    numbers = _filled_numbers(sheet.columns[name]) if is_named_unix(name) else None
    return numbers is not None and holds_unix(name, numbers)


def given_time(sheet: RawSheet, option: str) -> TimeParts:
    """Read ``--time``: one name, or several parted by commas, each perhaps as ``part=name``."""
    items, stated = option.split(","), {}
    if not has(sheet, option):
        for at, item in enumerate(items):
            part, equals, name = item.partition("=")
            if equals and not has(sheet, item):
                items[at], stated[sheet.find(name)] = name, _known_part(part)
    names = find_all(sheet, items)
    if not names:
        raise InputError("--time is empty; give the name of the column that orders the rows.")
    if len(set(names)) < len(names):
        raise InputError(f"--time is {quote(option)}, which names a column twice; give it once.")
    if len(names) == 1:
        return {names[0]: WHOLE}
    return _choose_calendar(sheet, _assign(sheet, names, stated), stated.values())


def find_time(sheet: RawSheet, free: list[str], series: Sequence[str]) -> TimeParts:
    """Pick the one column of dates, the parts of a date, or the one column named like a time."""
    found = [name for name in free if holds_dates(sheet.columns[name])]
    # 18.15.00 is spelt like a date.
    found = [name for name in found if not _is_named_clock(sheet, name)] or found
    if any(fold(name) in _DATE_NAMES for name in found):  # Then 2024Jan is only its caption.
        found = [name for name in found if not _is_month_label(sheet, name)]
    constants = [name for name in found if _is_constant_date(sheet, name, free, series)]
    if constants and (others := find_time(sheet, [n for n in free if n not in constants], series)):
        return others
    if not found:
        parts = _find_calendar(sheet, free, series)
        found = [name for name in free if name not in parts and _is_named_time(sheet, name, series)]
        dated = [name for name in found if fold(name) in _DATE_NAMES or name in sheet.unnamed]
        if parts and not dated and not (found and _repeats(sheet, parts, series)):
            return parts
        found = dated or found or _find_by_cells(sheet, free, series)
    if len(found) > 1:
        error = SeveralTimesError(
            f"Several columns could be the time: {listing(found)}; choose one with --time."
        )
        error.names = found
        raise error
    if not found:
        return {}
    return with_clock(sheet, found[0], free, series) or {found[0]: WHOLE}


def _find_by_cells(sheet: RawSheet, free: list[str], series: Sequence[str]) -> list[str]:
    """Find times under any name: a run of periods in the first column, or labels like FY2020."""
    first = next(iter(sheet.columns))
    if first in free and _holds_periods(sheet, first, series):
        return [first]
    return find_label_columns(sheet, free, series)


def with_clock(sheet: RawSheet, name: str, free: Sequence[str], series: Sequence[str]) -> TimeParts:
    """Return a column of bare dates with the columns of their time of day, if there are any."""
    others = [other for other in free if other != name]
    clock = _find_clock(sheet, {name: "date"}, others, series)
    if not clock or not _is_date(sheet, name) or _has_clock(sheet.columns[name]):
        return {}
    return {name: "date"} | clock


def as_option(parts: TimeParts, *, stated: bool = False) -> str:
    """Spell the ``--time`` that names these columns."""
    items = (f"{part}={name}" if stated else name for name, part in parts.items())
    return f"--time {printable(shlex.quote(','.join(items)))}"


def _is_month_label(sheet: RawSheet, name: str) -> bool:
    """Tell whether a column spells months like 2024Jan, under a name other than "date"."""
    column = sheet.columns[name]
    spelt = is_text(column) and all_match(sample(column), YEAR_AND_MONTH_NAME)
    return spelt and fold(name) not in _DATE_NAMES


def _is_constant_date(
    sheet: RawSheet, name: str, free: Sequence[str], series: Sequence[str]
) -> bool:
    """Tell whether a column gives every row one date, as that of the last update does."""
    column = sheet.columns[name]
    if fold(name) in _DATE_NAMES or any(
        len(cells.unique()) > 1 for cells in (column[:200], column)
    ):
        return False
    return _repeats(sheet, {name: WHOLE}, series) and not with_clock(sheet, name, free, series)


def _holds_periods(sheet: RawSheet, name: str, series: Sequence[str]) -> bool:
    """Tell whether numbers are a run of years, or days or months, with none twice in a series."""
    for cells in (sheet.columns[name][:200], sheet.columns[name]):  # The first few seldom pass.
        if (numbers := _numbers(cells)) is None or not np.isfinite(numbers).all():
            return False
        dated = bool(compact_dates(numbers)) or holds_year_months(numbers)
        if not (dated or 1600 <= numbers.min() <= numbers.max() < 2200):
            return False
    steps = np.diff(np.unique(numbers))
    is_run = steps.size >= 12 if dated else steps.size >= 4 and bool((steps == 1).all())
    return is_run and not _repeats(sheet, {name: WHOLE}, series)


def _known_part(part: str) -> str:
    if (known := fold(part)) in NOUNS:
        return known
    raise InputError(
        f"--time names the part {quote(part)}.{nearest(part, NOUNS)} "
        f"The parts are {', '.join(NOUNS)}."
    )


def _assign(sheet: RawSheet, names: list[str], stated: TimeParts) -> TimeParts:
    """Find the one way in which these columns make a time."""
    options = {name: [stated[name]] if name in stated else _could_be(sheet, name) for name in names}
    readings = [
        dict(zip(names, order, strict=True))
        for scheme in SCHEMES
        if len(scheme) == len(names)
        for order in permutations(scheme)
        if all(part in options[name] for name, part in zip(names, order, strict=True))
    ]
    if not readings:
        raise InputError(
            f"The columns {listing(names)} do not make a time. Give --time a date with a clock "
            "time or an hour; a year with a quarter, a month or a week; or a year, month and day. "
            "To say which part a column holds, write as in --time Jahr,month=Monat."
        )
    if len(readings) == 1:
        return readings[0]
    open_names = [name for name in names if len({parts[name] for parts in readings}) > 1]
    full = [
        parts
        for parts in readings
        if all(fills_range(part_values(sheet.columns[n], parts[n]), parts[n]) for n in open_names)
    ]
    if len(full) == 1:
        return full[0]
    one, other, *_ = full or readings
    name = next(name for name in names if one[name] != other[name])
    raise InputError(
        f"{sheet.cell(name, 0)}, which may be {NOUNS[one[name]]} or {NOUNS[other[name]]}; give "
        f"{as_option(one, stated=True)} or {as_option(other, stated=True)}."
    )


def _could_be(sheet: RawSheet, name: str) -> list[str]:
    """List the parts that a column's name and cells allow."""
    column, named = sheet.columns[name], PART_NAMES.get(bare_name(name))
    if _is_date(sheet, name) and not _is_named_clock(sheet, name):
        return ["date"]
    parts = named or [part for part in NOUNS if part not in ("date", "epiweek")]
    share = 0.75 if named else 1
    fit = [
        part
        for part in parts
        if part != "date" and values_if_fitting(column, part, share) is not None
    ]
    if named == TIME_OF_DAY:
        return [next(iter(fit), "clock" if holds_clock_times(column) else "hour")]
    return fit or [named[0] if named else "date"]  # Reading it will name the cell that is wrong.


def _find_calendar(sheet: RawSheet, free: list[str], series: Sequence[str]) -> TimeParts:
    """Find a year and the finest division of it that the file names."""
    if not (year := _named(sheet, free, "year")):
        return {}
    month, day = _named(sheet, free, "month"), _named(sheet, free, "day")
    if month and day and not _is_weekday(sheet, year | month, *day):
        date = year | month | day
    elif day := _named(sheet, free, "dayofyear"):
        date = year | day
    else:
        week = _named(sheet, free, "epiweek") or _named(sheet, free, "week")
        if week and month and np.nanmax(_values(sheet, week)) <= 6:  # A week of the month.
            week = {}
        period = week or month or _named(sheet, free, "quarter")
        return _choose_calendar(sheet, year | period, ()) if period else {}
    return date | _find_clock(sheet, date, [name for name in free if name not in date], series)


def _named(sheet: RawSheet, free: Sequence[str], part: str) -> TimeParts:
    """Find the column that has a part's name and values, if there is one."""
    names = [name for name in free if part in PART_NAMES.get(bare_name(name), ())]
    if not names and part in ("month", "quarter"):  # A period says which it is: M01 or Q01.
        periods = [n for n in free if fold(n) == "period" and is_text(sheet.columns[n])]
        names = [n for n in periods if all_match(sample(sheet.columns[n]), rf"{part[0]}\d\d?")]
    return _first_if_equal(
        sheet, {n: part for n in names if values_if_fitting(sheet.columns[n], part) is not None}
    )


def _first_if_equal(sheet: RawSheet, rivals: TimeParts) -> TimeParts:
    """Keep the first of columns that say the same, and refuse those that do not."""
    if not rivals:
        return {}
    first, *others = ({name: part} for name, part in rivals.items())
    for other in others:
        if not np.array_equal(_values(sheet, first), _values(sheet, other), equal_nan=True):
            raise InputError(
                f"Several columns could be part of the time: {listing(rivals)}; "
                "list those that are with --time, parted by commas."
            )
    return first


def _find_clock(
    sheet: RawSheet, date: TimeParts, free: list[str], series: Sequence[str]
) -> TimeParts:
    """Find the time of day: by its name and spelling, or because it parts the rows of a date."""
    named = [name for name in free if PART_NAMES.get(bare_name(name)) == TIME_OF_DAY]
    spelt = [name for name in free if holds_clock_times(sheet.columns[name])]
    if not (named or spelt) or any(_has_clock(sheet.columns[name]) for name in date):
        return {}
    for names in ([name for name in named if name in spelt], named, spelt):
        rivals = {}
        for name in names:
            column = sheet.columns[name]
            part = next(
                (part for part in TIME_OF_DAY if values_if_fitting(column, part) is not None), None
            )
            if part and (
                (name in named and name in spelt) or _divides(sheet, date, {name: part}, series)
            ):
                rivals[name] = part
        if clock := _first_if_equal(sheet, rivals):
            break
    for coarser, part in (("hour", "minute"), ("minute", "second")):
        finer = _named(sheet, free, part) if coarser in clock.values() else {}
        if finer and _divides(sheet, date | clock, finer, series):
            clock |= finer
    return clock


def _divides(sheet: RawSheet, coarse: TimeParts, fine: TimeParts, series: Sequence[str]) -> bool:
    """Tell whether a column varies among the rows that share the coarser parts.

    Under a vague name such as "time", it must also mostly rise or mostly fall.
    """
    before, after = neighbours(row_keys(sheet, coarse, series))
    values = _values(sheet, fine)
    steps = values[after] - values[before]
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    ((name, part),) = fine.items()
    plain = bare_name(name) in HOUR_NAMES or part not in TIME_OF_DAY
    return bool(rises + falls) and (plain or min(rises, falls) <= 0.2 * (rises + falls))


def _is_weekday(sheet: RawSheet, months: TimeParts, name: str) -> bool:
    """Tell whether a column called "day" counts the days of the week."""
    days = _values(sheet, {name: "day"})
    return np.nanmin(days) < np.nanmax(days) <= 7 and row_keys(sheet, months).max() > 0


def _choose_calendar(sheet: RawSheet, parts: TimeParts, stated: Collection[str]) -> TimeParts:
    """Take weeks as epidemiological if only that calendar has their 53rds."""
    if "week" not in parts.values() or "week" in stated:
        return parts
    names = {part: name for name, part in parts.items()}
    year, week = (_values(sheet, {names[part]: part}) for part in ("year", "week"))
    long = year[(week == 53) & ~np.isnan(year)].astype(np.int64)
    iso, us = (has_week_53(long, epidemiological=kind).all() for kind in (False, True))
    return parts | {names["week"]: "epiweek"} if us and not iso and week.all() else parts


def _values(sheet: RawSheet, one: TimeParts) -> np.ndarray:
    ((name, part),) = one.items()
    return part_values(sheet.columns[name], part)


def row_keys(sheet: RawSheet, names: Iterable[str], series: Sequence[str] = ()) -> np.ndarray:
    """Number the rows so that those of one series that agree in these columns share a number."""
    keys = series_codes(sheet, series).astype(np.int64)
    for name in names:
        distinct, codes = encode(sheet.columns[name])
        keys = keys * len(distinct) + codes
    return keys


def _repeats(sheet: RawSheet, parts: TimeParts, series: Sequence[str]) -> bool:
    """Tell whether two rows of one series agree in these columns."""
    before, _ = neighbours(row_keys(sheet, parts, series))
    return before.size > 0


def _is_named_clock(sheet: RawSheet, name: str) -> bool:
    return PART_NAMES.get(bare_name(name)) == TIME_OF_DAY and holds_clock_times(sheet.columns[name])


def _numbers(column: Column) -> np.ndarray | None:
    """Return each cell's number, with NaN where it is missing, if there is no other text."""
    if is_text(column):
        column = try_cast(column, pa.float64()) or try_cast(tidy(column), pa.float64())
    return to_floats(column) if column is not None and is_numeric(column) else None


def _filled_numbers(column: Column) -> np.ndarray | None:
    numbers = _numbers(column)
    return None if numbers is None or np.isnan(numbers).all() else numbers[~np.isnan(numbers)]


def _is_date(sheet: RawSheet, name: str) -> bool:
    if holds_dates(sheet.columns[name]):
        return True
    if (numbers := _filled_numbers(sheet.columns[name])) is None:
        return False
    return could_be_serials(name, numbers) or (numbers.min() > 1e7 and bool(compact_dates(numbers)))


def _has_clock(column: Column) -> bool:
    """Tell whether any date has a time of day other than midnight."""
    if pa.types.is_timestamp(column.type):
        local = typed_times(column.drop_null()).wall_clock
        return bool((local != local.astype("M8[D]")).any())
    if not is_text(column):
        return is_numeric(column) and bool((np.modf(to_floats(column))[0] > 0).any())
    midnight = r".*[ T](0?0:00(:00(\.0+)?)? ?(z|utc|[-+][\d:]+)?|12:00(:00)? ?am)\s*"
    return any(
        (matches(cells, r".*(\d:\d\d|\d \d\d?\.\d\d\.\d\d).*") & ~matches(cells, midnight)).any()
        for cells in (column[:200], unique(column))
    )


def _is_named_time(sheet: RawSheet, name: str, series: Sequence[str]) -> bool:
    """Tell whether a column is named like a time, and its cells bear that out."""
    column = sheet.columns[name]
    if holds_numbered_dates(sheet, name):
        return True
    if name not in sheet.unnamed and fold(name) not in _DATE_NAMES | _PERIOD_NAMES:
        return False
    if not (is_text(column) or is_numeric(column) or pa.types.is_temporal(column.type)):
        return False
    text = tidy(column.cast(pa.large_string())).drop_null()
    if not len(text):
        return False
    if name not in sheet.unnamed and (
        fold(name) in _DATE_NAMES or all_match(text, r"\d\d?:\d\d.*")
    ):
        return True
    if (numbers := _numbers(column)) is None:
        return False
    filled = ~np.isnan(numbers)
    times = numbers[filled]
    if (compact := compact_dates(times) is not None) or name in sheet.unnamed:
        return compact
    codes = series_codes(sheet, series)[filled]
    if is_monotonic(times, codes) or _holds_periods(sheet, name, series):
        return True
    # Years that repeat cannot order the rows, but falling ones must not be run backwards.
    before, after = (times[rows] for rows in neighbours(codes))
    return fold(name) == "year" and bool((after <= before).all() and (after < before).any())
