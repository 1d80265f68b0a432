"""Read dates that are written as one number: Unix time, and a year with its month as decimals."""

import re

import numpy as np

from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.dates import Times, digit_dates
from jwerm.io.timing.periods import month_starts
from jwerm.io.timing.serials import PLAIN, is_named_date

# Values of --date-format that are not strptime formats.
UNIX, YEAR_MONTH = "unix", "year.month"

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIX_WORDS = {"unix", "unixtime", "epoch", "posix", "ts", "utc"}
_TIME_WORDS = {"time", "t", "dt", "at", "created"}
# Unasked, Unix times must start after 1979 and end between 1990 and 2039.
_EARLIEST_START, _EARLIEST_END, _LATEST_END = 3.15e8, 6.3e8, 2.2e9
_LATEST = 9.2e9  # Nanoseconds overflow in 2262.


def is_named_unix(name: str) -> bool:
    """Tell whether a name suits a column of Unix times, as those of identifiers do not."""
    words = _words(name)
    named = is_named_date(" ".join(words)) or not (_UNIX_WORDS | _TIME_WORDS).isdisjoint(words)
    return named and {"id", "key", "no", "count", "index"}.isdisjoint(words)


def holds_unix(name: str, numbers: np.ndarray) -> bool:
    """Tell whether a column is Unix times by its name and size. A mere "time" must be in order."""
    unit, words = _unit(numbers), _words(name)
    low, high = numbers.min() / _per_second(unit), numbers.max() / _per_second(unit)
    if not (
        is_named_unix(name) and low >= _EARLIEST_START and _EARLIEST_END <= high <= _LATEST_END
    ):
        return False
    if any(other in words or _UNITS[other] in words for other in _UNITS.keys() - {unit}):
        return False
    if is_named_date(" ".join(words)) or not _UNIX_WORDS.isdisjoint(words):
        return True
    steps = np.diff(numbers[:10_000])
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= 0.2 * steps.size)


def guess_unix(sheet: RawSheet, name: str, numbers: np.ndarray) -> Times:
    """Read Unix times if the column shows that it has them, and else keep the numbers."""
    if holds_unix(name, numbers):
        if numbers.size > 1 and _unit(numbers) == "s" and _could_be_digits(numbers):
            raise InputError(
                f"{sheet.cell(name, 0)}, which may be Unix time or a date's digits; give "
                f"--date-format {UNIX} or --date-format '%y%m%d%H%M'."
            )
        return read_unix(sheet, name, numbers)
    if not _EARLIEST_END <= numbers.max() / _per_second(_unit(numbers)) <= _LATEST_END:
        return Times(numbers)
    note = f"Column {quote(name)} was read as plain numbers; --date-format {UNIX} reads Unix times."
    return Times(numbers, notes=(note,))


def read_unix(sheet: RawSheet, name: str, numbers: np.ndarray) -> Times:
    """Read seconds since 1970 in UTC, or whichever finer unit their size shows."""
    unit = _unit(numbers)
    scale = _per_second(unit)
    wrong = spill.first(lambda piece: np.abs(piece) > _LATEST * scale, numbers)
    if wrong is None and unit != "s":  # One in seconds would fall in January 1970.
        wrong = spill.first(
            lambda piece: (piece >= _EARLIEST_START) & (piece < scale * _LATEST_END / 1000), numbers
        )
    if wrong is not None:
        raise InputError(
            f"{sheet.cell(name, wrong)}, which is not a Unix time in {_UNITS[unit]}; correct the "
            f"cell, or give --date-format {PLAIN}."
        )
    fine = unit == "ns" and spill.count(lambda piece: piece.astype(np.int64) % 1000, numbers)

    def instants(piece: np.ndarray) -> np.ndarray:
        if piece.dtype.kind == "f":
            return np.rint(piece * (1e6 / scale)).astype(np.int64).view("M8[us]")
        return piece.view(f"M8[{unit}]").astype("M8[ns]" if fine else "M8[us]")

    values = spill.mapped(instants, numbers)
    note = (
        f"Column {quote(name)} was read as Unix time in {_UNITS[unit]}, starting at "
        f"{values.min().astype('M8[s]')} UTC; --date-format {PLAIN} keeps the numbers."
    )
    return Times(values, zoned=True, date_format=UNIX, notes=(note,))


def holds_year_months(numbers: np.ndarray) -> bool:
    """Tell whether decimals are months, and not fractions of a year or quarters up to 4."""
    if numbers.dtype.kind != "f" or np.isnan(_months(numbers[:100])).any():
        return False
    months = np.unique(_months(numbers))
    return bool(months.size > 1 and (months[-1] > 4 or np.ptp(numbers) < 0.5) and months[-1] <= 12)


def read_year_months(sheet: RawSheet, name: str, numbers: np.ndarray) -> Times:
    """Read 1871.01 as January, and so 1871.1 as October."""
    if (wrong := np.isnan(months := _months(numbers))).any():
        raise InputError(
            f"{sheet.cell(name, wrong.argmax())}, which is not a year with a month from .01 to "
            ".12; correct the cell or --date-format."
        )
    note = (
        f"Column {quote(name)} was read as year.month, so .01 is January and .1 is October; "
        f"--date-format {PLAIN} keeps the numbers."
    )
    days = month_starts(numbers.astype(np.int64), months.astype(np.int64))
    return Times(days.astype("M8[us]"), date_format=YEAR_MONTH, notes=(note,))


def _months(numbers: np.ndarray) -> np.ndarray:
    """Return the first two decimals, or NaN where the number is no year and month."""
    months = np.rint(hundredths := numbers % 1 * 100)
    fits = (np.abs(hundredths - months) < 0.02) & (months >= 1) & (months <= 12)
    return np.where(fits & (numbers > 1600) & (numbers < 2200), months, np.nan)


def _could_be_digits(numbers: np.ndarray) -> bool:
    return all(
        digit_dates(piece + 2 * 10**11, 12) is not None for piece in (numbers[:100], numbers)
    )


def _unit(numbers: np.ndarray) -> str:
    size = max(abs(float(numbers.min())), abs(float(numbers.max())))
    return next((unit for unit in _UNITS if size < 1e11 * _per_second(unit)), "ns")


def _per_second(unit: str) -> int:
    return 1000 ** list(_UNITS).index(unit)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
