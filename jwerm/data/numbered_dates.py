"""Dates that are written as one number, such as 20240131, 202401 or Unix time."""

import re

import numpy as np

from jwerm.data import spill

_DATE_WORDS = {"date", "datetime", "timestamp"}
_UNIX_WORDS = {*_DATE_WORDS, "unix", "unixtime", "epoch", "posix", "ts", "utc"}
_TIME_WORDS = {*_UNIX_WORDS, "time", "t", "dt", "at", "created"}
_OTHER_WORDS = {"id", "key", "no", "count", "index", "to"}
# Unix times must start after 1979, and end between 1990 and 2039.
_UNIX_FIRST, _UNIX_LAST = 3.15e8, (6.3e8, 2.2e9)
# By the number of digits, the most that may follow a year: a quarter, a week, a day, and so on.
_MOST_AFTER_YEAR = {5: 4, 6: 53, 7: 366, 8: 1231, 10: 123124, 12: 12312400, 14: 1231240000}


def compact_dates(numbers: np.ndarray) -> np.ndarray | None:
    """Read numbers like 202401, 20240131 or 202401311430, if every one is a date."""
    if not len(numbers) or not np.isfinite(numbers[0]):
        return None
    if (digits := len(f"{numbers[0]:.0f}")) not in range(6, 15, 2):
        return None
    # Today's Unix seconds have ten digits too, and start with 17 or 18.
    low, high = (year * 10 ** (digits - 4) for year in (1900 if digits == 10 else 1800, 2200))
    if not low < numbers[0] < high or not low < numbers.min() <= numbers.max() < high:
        return None
    if spill.first(lambda own: np.isnat(_from_digits(own, digits)), numbers) is not None:
        return None
    return spill.mapped(lambda own: _from_digits(own, digits), numbers)


def unix_times(numbers: np.ndarray) -> np.ndarray | None:
    """Read seconds since 1970, or whichever finer unit their size shows, if they are of our age."""
    if not len(numbers) or not float(numbers[0]) >= _UNIX_FIRST:
        return None
    low, high = float(numbers.min()), float(numbers.max())
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        scale = 1000**power
        if low / scale >= _UNIX_FIRST and _UNIX_LAST[0] <= high / scale <= _UNIX_LAST[1]:
            return spill.mapped(lambda own: _from_unix(own, unit, scale), numbers)  # noqa: B023
    return None


def count_within_years(numbers: np.ndarray) -> bool:
    """Tell whether numbers are a year and a count within it, as 202452 is and 19723 is not."""
    digits = len(str(numbers[0]))
    if digits not in _MOST_AFTER_YEAR:
        return False
    years, rest = numbers // 10 ** (digits - 4), numbers % 10 ** (digits - 4)
    is_year = (years >= 1900) & (years < 2200)
    least = 0 if digits == 6 else 1  # Some number their weeks from 0.
    return bool((is_year & (rest >= least) & (rest <= _MOST_AFTER_YEAR[digits])).all())


def is_named_date(name: str) -> bool:
    """Tell whether a name says that its column holds dates, as "sales to date" does not."""
    return _has_word(name, _DATE_WORDS)


def is_named_unix(name: str) -> bool:
    """Tell whether a name says that large numbers under it are Unix times."""
    return _has_word(name, _UNIX_WORDS)


def is_named_time(name: str) -> bool:
    """Tell whether a name suits Unix times, as those of identifiers do not."""
    return _has_word(name, _TIME_WORDS)


def _has_word(name: str, wanted: set[str]) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    return not wanted.isdisjoint(words) and _OTHER_WORDS.isdisjoint(words)


def _from_digits(numbers: np.ndarray, digits: int) -> np.ndarray:
    """Read a year of four digits and the fields of two that follow it. What is no date is NaT."""
    whole = numbers.astype(np.int64) * 10 ** (14 - digits)
    if digits == 6:
        whole += 10**6  # A month stands for its first day.
    month, day, hour, minute, second = (whole // 100**at % 100 for at in range(4, -1, -1))
    months = ((whole // 10**10 - 1970) * 12 + month - 1).view("M8[M]")
    days = months.astype("M8[D]") + (day - 1).view("m8[D]")
    seconds = (hour * 60 + minute) * 60 + second
    is_date = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (numbers % 1 == 0)
    is_date &= (np.maximum(minute, second) < 60) & (seconds <= 86_400)
    dates = (days + seconds.view("m8[s]")).astype("M8[us]")
    return np.where(is_date, dates, np.datetime64("NaT", "us"))


def _from_unix(numbers: np.ndarray, unit: str, scale: int) -> np.ndarray:
    if numbers.dtype.kind == "f":
        return np.rint(numbers.astype(float) * (1e6 / scale)).astype(np.int64).view("M8[us]")
    return numbers.astype(np.int64).view(f"M8[{unit}]")
