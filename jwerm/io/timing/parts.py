"""Recognise and read the columns that each hold one part of a time."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from jwerm.common.text import fold
from jwerm.io.arrow import Column, encode, is_text, to_mask, try_cast
from jwerm.io.timing.clocks import HOUR, MINUTE, since_midnight
from jwerm.io.timing.dates import MONTH, typed_times
from jwerm.io.timing.ranges import range_starts

TIME_OF_DAY = ("hour", "clock", "hhmm", "hhmmss")
_DAYS_IN_PARTS = [("year", "month", "day"), ("year", "dayofyear")]
_DAYS = [("date",), *_DAYS_IN_PARTS]
_CLOCKS = [*((part,) for part in TIME_OF_DAY), ("hour", "minute"), ("hour", "minute", "second")]
# The sets of parts that make a time.
SCHEMES = [
    *(("year", period) for period in ("month", "quarter", "week", "epiweek")),
    *_DAYS_IN_PARTS,
    *(day + clock for day in _DAYS for clock in _CLOCKS),
]
NOUNS = {
    "date": "a date",
    "year": "a year of four digits",
    "quarter": "a quarter",
    "month": "a month",
    "week": "a week of the year",
    "epiweek": "an epidemiological week",
    "day": "a day of the month",
    "dayofyear": "a day of the year",
    "hour": "an hour from 0 to 24",
    "minute": "a minute",
    "second": "a second",
    "clock": "a clock time",
    "hhmm": "a clock time like 1830",
    "hhmmss": "a clock time like 183000",
}
HOUR_NAMES = ("hour", "hr", "hh", "hour of day", "hour beginning", "delivery hour", "opr hr")
HOUR_NAMES += ("hour ending", "hourending", "hour end", "hr end", "he")
_NAMES = {
    ("year",): ("year", "yr", "yyyy", "iso year", "mmwr year", "epi year", "epiyear"),
    ("quarter",): ("quarter", "qtr"),
    ("month",): ("month", "mo", "mon", "mnth", "mm", "month name", "month number", "month num"),
    ("week",): ("week", "wk", "iso week", "week of year", "weekofyear", "week number", "week no"),
    ("epiweek",): ("epiweek", "epi week", "mmwr week"),
    ("day", "dayofyear"): ("day", "dy", "dd", "day of month", "dayofmonth"),
    ("dayofyear",): ("day of year", "dayofyear", "doy"),
    ("date", "day"): ("date",),
    TIME_OF_DAY: (*HOUR_NAMES, "time", "time of day", "clock", "local time", "hhmm"),
    ("minute",): ("minute", "min", "mi"),
    ("second",): ("second", "sec", "ss"),
}
PART_NAMES = {name: parts for parts, names in _NAMES.items() for name in names}

_RANGES = {
    "year": (1600, 2199),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (0, 53),
    "epiweek": (1, 53),
    "day": (1, 31),
    "dayofyear": (1, 366),
    "hour": (0, 25),
    "minute": (0, 59),
    "second": (0, 59),
}
_PREFIXES = {
    "quarter": "q",
    "month": "m",
    "week": "w|wk|week",
    "epiweek": "w",
    "hour": "h|he|hr|hour",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def bare_name(name: str) -> str:
    """Fold a name, less its unit, zone or brackets: ``Time (UTC)``, ``Hour CST``, ``<TIME>``."""
    bare = fold(re.sub(r"\(.*\)|\[.*\]|[<>]", "", name).replace("-", " "))
    return re.sub(r" (utc|gmt|[cew]et|[ecmp][sp]t)$", "", bare)


def part_values(column: Column, part: str) -> np.ndarray:
    """Read a column as one part: a count, or microseconds for a clock. NaN marks a misfit."""
    if pa.types.is_time(column.type) or pa.types.is_duration(column.type):
        ticks = typed_times(column).values.astype("m8[us]").view(np.int64)
        return np.where(to_mask(column.is_valid()) & (part == "clock"), ticks, np.nan)
    if (text := column if is_text(column) else try_cast(column, pa.large_string())) is None:
        return np.full(len(column), np.nan)
    if part == "clock":
        text = range_starts(text) or text
    distinct, codes = encode(text)
    return np.array([_value(part, (cell or "").strip()[:40]) for cell in distinct], float)[codes]


def values_if_fitting(column: Column, part: str, share: float = 0.75) -> np.ndarray | None:
    """Return the values if at least this share of the cells fit the part, and else None."""
    if np.isnan(part_values(column.drop_null()[:50], part)).all():
        return None
    values = part_values(column, part)
    known = values[~np.isnan(values)]
    if known.size < share * values.size:
        return None
    if part == "hhmm":  # 1 to 48 count half-hours, not minutes past midnight.
        shown = known.max() >= HOUR or len(str(column[0].as_py()).strip()) == 4
    elif part == "hhmmss":
        shown = known.max() >= HOUR or len(str(column[0].as_py()).strip()) == 6
    elif part == "clock":  # 18.50 after 18.00 is half past six.
        shown = ":" in str(column[0]) or set(np.unique(known % HOUR)) != {0, 50 * MINUTE}
    else:
        shown = part != "dayofyear" or known.max() > 31
    return values if shown else None


def fills_range(values: np.ndarray, part: str) -> bool:
    """Tell whether the values run to the top of the part's range, as over a whole cycle."""
    tops = {"quarter": 4, "month": 12, "week": 52, "day": 28, "dayofyear": 54, "hour": 23}
    return np.nanmax(values) >= (tops | {"minute": 30, "second": 30}).get(part, 0)


def _value(part: str, cell: str) -> float:
    if part not in _RANGES:
        return _clock(part, cell)
    if part == "month" and re.fullmatch(rf"{MONTH}\.?", cell.lower()):
        return _MONTHS.index(cell[:3].lower()) + 1
    if part == "hour":  # 02X is the hour that comes twice, and 00 - 01 starts at 0.
        cell = re.sub(r"(?<=\d) ?([abx*]|dst|(?<=\d\d)\s?-\s?\d\d)$", "", cell.lower())
    low, high = _RANGES[part]
    digits = max(len(str(high)), 2)  # A quarter may be written Q01.
    prefix = _PREFIXES.get(part, "")
    found = re.fullmatch(rf"(?:(?:{prefix}) ?)?(\d{{1,{digits}}})([.,]0+)?", cell.lower())
    return int(found[1]) if found and low <= int(found[1]) <= high else np.nan


def _clock(part: str, cell: str) -> float:
    if part == "clock":
        cell = re.sub(r"^(\d\d?)[.h](\d\d)$", r"\1:\2", cell)
        cell = re.sub(r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3", cell)
    elif found := re.fullmatch(rf"(\d{{1,{len(part)}}})(\.0)?", cell):
        cell = ":".join(re.findall("..", found[1].zfill(len(part))))
    else:
        return np.nan
    if re.match(r"\d\d?(:| ?[ap]m)", cell, re.IGNORECASE):
        with suppress(ValueError):
            return since_midnight(cell)
    return np.nan
