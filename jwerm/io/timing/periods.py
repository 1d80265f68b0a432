"""Find the day on which a numbered month, quarter, half-year or week starts."""

import re

import numpy as np

FULL_YEAR = r"(?:1[6-9]|2[01])\d\d"

# Q124 and 1h30 are more likely a code and a duration, so few spellings allow a year of two digits.
_QUARTERS_AND_HALVES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4}|\d\d)[-/ :]?(?P<unit>q)(?P<count>[1-4])",
        r"(?P<unit>q)(?P<count>[1-4])[-/ ]?(?P<year>\d{4})",
        r"(?P<unit>q)(?P<count>[1-4])(?:[-/ ]| ?')(?P<year>\d\d)",
        r"(?P<count>[1-4])(?P<unit>q)[-/ ']?(?P<year>\d{4}|\d\d)",
        rf"(?P<year>{FULL_YEAR})[-/ :]?(?P<unit>[hs])(?P<count>[12])",
        rf"(?P<unit>[hs])(?P<count>[12])[-/ ](?P<year>{FULL_YEAR})",
        rf"(?P<count>[12])(?P<unit>[hs])[-/ ]?(?P<year>{FULL_YEAR})",
    )
]
_FISCAL_YEAR = re.compile(rf"fy[- ]?'?({FULL_YEAR}|\d\d)")
_TWO_YEARS = re.compile(rf"(?:fy ?)?({FULL_YEAR}|(?<=[y ])\d\d)[-/\N{{EN DASH}}](\d{{4}}|\d\d)")
_WEEK = re.compile(r"(\d{4})[-/ ]?w([0-4]?\d|5[0-3])(?:-([1-7]))?")


def month_starts(year: np.ndarray, month: np.ndarray | int) -> np.ndarray:
    """Return the first of each month. Month 13 is the next year's first."""
    return np.asarray((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]")


def week_starts(year: np.ndarray, week: np.ndarray, *, epidemiological: bool) -> np.ndarray:
    """Return the Monday of each ISO week, or the Sunday of each US epidemiological week.

    A week 0, or a week 53 that the calendar lacks, gets a day of its own between the weeks on
    either side. So weeks keep their order and never share a date, however they were counted.
    """
    first, following = (_week_one(y, epidemiological) for y in (year, year + 1))
    days = first + 7 * (week - 1)
    return np.where(week == 0, first - 3, np.minimum(days, following - 4)).astype("M8[D]")


def has_week_53(year: np.ndarray, *, epidemiological: bool) -> np.ndarray:
    """Mark the years of 53 weeks."""
    return _week_one(year + 1, epidemiological) - _week_one(year, epidemiological) > 52 * 7


def period_start(text: str) -> int:
    """Return microseconds since 1970 for a cell such as ``Q1 24``, ``2024H1`` or ``2024-W05``."""
    readings = (pattern.fullmatch(text.lower()) for pattern in _QUARTERS_AND_HALVES)
    if found := next(filter(None, readings), None):
        months = 3 if found["unit"] == "q" else 6
        month = months * (int(found["count"]) - 1) + 1
        day = month_starts(np.array(full_year(found["year"])), month)
    elif found := _WEEK.fullmatch(text.lower()):
        year, week, weekday = (np.array(int(number or 1)) for number in found.groups())
        day = week_starts(year, week, epidemiological=False) + (weekday - 1).astype("m8[D]")
    else:
        raise ValueError(text)
    return int(day.astype("M8[us]").astype(np.int64))


def labelled_year(text: str) -> int:
    """Return the year of a cell such as ``FY2020``, or the first of the two in ``2019/20``."""
    if found := _FISCAL_YEAR.fullmatch(text.lower()):
        return full_year(found[1])
    if found := _TWO_YEARS.fullmatch(text.lower()):
        year = full_year(found[1])
        if str(year + 1).endswith(found[2]):
            return year
    raise ValueError(text)


def full_year(digits: str) -> int:
    """Read a year. One of two digits falls from 1969 to 2068, as it does for ``strptime``."""
    if len(digits) > 2:
        return int(digits)
    return int(digits) + (1900 if int(digits) >= 69 else 2000)


def _week_one(year: np.ndarray, epidemiological: bool) -> np.ndarray:
    """Return the start of the week that holds 4 January, in days since Thursday 1 January 1970."""
    fourth = month_starts(year, 1).astype(np.int64) + 3
    days_to_thursday = 4 if epidemiological else 3  # From Sunday, or from Monday.
    return fourth - (fourth + days_to_thursday) % 7
