"""Lengths of history: so many rows, so many distinct times, or so much elapsed time."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum
from typing import Self, overload

import numpy as np

from jwerm.common.arguments import Length
from jwerm.common.text import about
from jwerm.errors import InputError

HOUR = 3600
DAY = 86_400
MONTH = 2_629_746  # The mean of the Gregorian calendar.
LONGEST_MONTH = 31 * DAY
LONGEST = 36_525 * DAY

_SECONDS: dict[str, float] = {
    name: seconds
    for seconds, names in {
        12 * MONTH: "y yr year years",
        3 * MONTH: "q quarter quarters",
        MONTH: "mo month months",
        7 * DAY: "w wk week weeks",
        DAY: "d day days",
        HOUR: "h hr hour hours",
        60: "m min minute minutes",
        1: "s sec second seconds",
        1e-3: "ms",
        1e-6: "us",
        1e-9: "ns",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]+)\s*")


class Unit(StrEnum):
    """What an age counts. A duration's value is in seconds."""

    ROWS = "rows"
    STEPS = "steps"  # Distinct times.
    TIME = "time"


class Scale(StrEnum):
    """What a duration is measured on."""

    ELAPSED = "elapsed"
    DAYS = "days"  # The wall clock, whose days may have 23 or 25 hours.
    MONTHS = "months"


class Duration(float):
    """A number of seconds that remembers its scale. A month has its mean length."""

    scale: Scale
    may_mean_months = False  # It was written like "3m".

    def __new__(cls, seconds: float, scale: Scale = Scale.ELAPSED) -> Self:
        duration = super().__new__(cls, seconds)
        duration.scale = scale
        return duration


@overload
def read_length(name: str, value: Length) -> tuple[float, Unit]: ...
@overload
def read_length(name: str, value: object) -> tuple[object, Unit]: ...
def read_length(name: str, value: object) -> tuple[object, Unit]:
    """Read a `Duration` or a number of steps. Anything else is returned as it is, as rows."""
    if not isinstance(value, str | timedelta | np.timedelta64):
        return value, Unit.ROWS
    parts = _parts(value) if isinstance(value, str) else []
    if len(parts) == 1 and parts[0][1].lower() in ("step", "steps"):
        return float(parts[0][0]), Unit.STEPS
    return read_duration(name, value), Unit.TIME


def read_duration(name: str, value: str | timedelta | np.timedelta64) -> Duration:
    """Read a duration. Whole months and days follow the calendar, unless given in smaller units."""
    parts = _counted(value)
    seconds = sum(count * size for count, size in parts)
    sizes = [size for _, size in parts]
    if not 0 < seconds <= LONGEST:
        raise InputError(
            f'{name} is {value!r:.60}; give a number, or a duration such as "3mo", "30d", "12h" or '
            '"90min", above zero and up to 100 years.'
        )
    if max(sizes) < MONTH:
        is_days = min(sizes) >= DAY and seconds % DAY == 0
        duration = Duration(seconds, Scale.DAYS if is_days else Scale.ELAPSED)
        duration.may_mean_months = bool(re.fullmatch(r"\s*\d+\s*m\s*", str(value)))
        return duration
    months = round(seconds / MONTH)
    if min(sizes) < MONTH or not math.isclose(seconds, months * MONTH):
        raise InputError(
            f'{name} is {value!r:.60}, but months differ in length; give whole months, as in "18mo"'
            ', or days, as in "45d".'
        )
    return Duration(months * MONTH, Scale.MONTHS)


def require_not_too_short(
    name: str, length: object, spacing_seconds: float, factor: float = 100
) -> None:
    """Refuse a duration so far below the time between rows that another must have been meant.

    That is one over ``factor`` times shorter, or one like "18m" on rows that are days apart.
    """
    seconds, _ = read_length(name, length)
    if not isinstance(seconds, Duration):
        return
    is_unclear = seconds.may_mean_months and max(seconds, 23 * HOUR) <= spacing_seconds
    if seconds * factor >= spacing_seconds and not is_unclear:
        return
    minutes = seconds / 60
    if seconds.may_mean_months or (minutes % 1 == 0 and minutes <= 120):
        written, remedy = f"{minutes:.0f}min", f'for months write "{minutes:.0f}mo"'
    else:
        written, remedy = spelt(seconds, Unit.TIME), "give a longer one"
    raise InputError(
        f"{name} is {written}, but the rows are at least {roughly(spacing_seconds)} apart; "
        f"{remedy}, or count rows with a plain number."
    )


def _parts(text: str) -> list[tuple[str, str]]:
    """Split text such as "1h30min" into counts and units. There are none if anything is left."""
    return [] if _PART.sub("", text) else _PART.findall(text)


def _counted(value: str | timedelta | np.timedelta64) -> list[tuple[float, float]]:
    """List each unit's count and its seconds. The list is empty if the value cannot be read."""
    if isinstance(value, str):
        parts = _parts(value)
        # To pandas, M and MS are months.
        known = all(unit.lower() in _SECONDS and unit not in ("M", "MS") for _, unit in parts)
        return [(float(count), _SECONDS[unit.lower()]) for count, unit in parts] if known else []
    if isinstance(value, timedelta):
        seconds = value / timedelta(seconds=1)
    elif (unit := np.datetime_data(value.dtype)[0]) in ("Y", "M"):
        return [(float(value / np.timedelta64(1, "M")), MONTH)]
    else:
        seconds = 0 if unit == "generic" else float(value / np.timedelta64(1, "s"))
    return [(seconds / DAY, DAY) if seconds % DAY == 0 else (seconds, 1)]


def read_lengths(name: str, values: object) -> tuple[object, Unit]:
    """Read one length, or a list of lengths in one unit."""
    # Only an array of durations, text or objects can hold anything but rows.
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    is_array = kind in ("m", "U", "O") and getattr(values, "ndim", 0) > 0
    if not (isinstance(values, Iterable) and (is_array or isinstance(values, list | tuple))):
        return read_length(name, values)
    read = [read_length(name, value) for value in values]
    units = {unit for value, unit in read if not (isinstance(value, float) and value == np.inf)}
    if len(units) > 1:
        raise InputError(
            f"{name} is {values!r:.60}, which mixes units; join a grid for each with +."
        )
    return [value for value, _ in read], units.pop() if units else Unit.ROWS


def scale_of(length: object) -> Scale:
    return length.scale if isinstance(length, Duration) else Scale.ELAPSED


def scales_of(lengths: object, unit: Unit) -> tuple[Scale, ...]:
    """Give the scale of each length that `read_lengths` returned. Rows and steps have none."""
    if unit is not Unit.TIME:
        return ()
    return tuple(map(scale_of, lengths if isinstance(lengths, list) else [lengths]))


def spelt(value: float, unit: Unit) -> str:
    """Write a length in a form that can be given again."""
    if unit is Unit.ROWS:
        return f"{value:.10g}"
    if unit is Unit.STEPS:
        return f"{value:.10g} steps"
    scale = value.scale if isinstance(value, Duration) else Scale.DAYS
    if scale is Scale.MONTHS:
        months = round(value / MONTH)
        return f"{months}mo" if months % 12 else f"{months // 12}y"
    whole = int(value)
    nanoseconds = whole * 10**9 + round(round(value - whole, 9 if value < 1e6 else 6) * 1e9)
    names = ["d", "h", "min", "s", "ms", "us"]
    if scale is Scale.ELAPSED:  # "1d" would be read as a day of the calendar.
        names.remove("d")
    for name in names:
        if nanoseconds % (size := round(_SECONDS[name] * 1e9)) == 0:
            return f"{nanoseconds // size}{name}"
    return f"{nanoseconds}ns"


def roughly(seconds: float) -> str:
    """Put a duration into words, to two or three digits."""
    name = next((n for n in ("day", "hour", "minute") if seconds >= 2 * _SECONDS[n]), "second")
    return about(seconds / _SECONDS[name], name)
