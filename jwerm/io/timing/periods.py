"""The day on which a numbered month, quarter or week starts, for whole arrays of them."""

import re

import numpy as np

_QUARTER = re.compile(
    r"(?P<year>\d{4})[-/ :]?q(?P<n>[1-4])|(?:q(?P<m>[1-4])|(?P<k>[1-4])q)[-/ ]?(?P<last>\d{4})"
)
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
    """Return microseconds since 1970 for a cell such as ``2024Q1`` or ``2024-W05``."""
    if found := _QUARTER.fullmatch(text.lower()):
        quarter = int(found["n"] or found["m"] or found["k"])
        day = month_starts(np.array(int(found["year"] or found["last"])), 3 * quarter - 2)
    elif found := _WEEK.fullmatch(text.lower()):
        year, week, weekday = (np.array(int(number or 1)) for number in found.groups())
        day = week_starts(year, week, epidemiological=False) + (weekday - 1).astype("m8[D]")
    else:
        raise ValueError(text)
    return int(day.astype("M8[us]").astype(np.int64))


def _week_one(year: np.ndarray, epidemiological: bool) -> np.ndarray:
    """In both calendars, week 1 holds 4 January. The result counts days from a Thursday."""
    fourth = month_starts(year, 1).astype(np.int64) + 3
    return fourth - (fourth + 3 + epidemiological) % 7
