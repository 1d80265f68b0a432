"""Lengths of history: so many rows, so many distinct times, or so much elapsed time."""

import re
from datetime import timedelta
from enum import StrEnum
from typing import Any

import numpy as np

from jwerm.errors import InputError
from jwerm.text import about

DAY = 86_400
LONGEST = 36_525 * DAY

_SECONDS = {
    name: seconds
    for seconds, names in {
        7 * DAY: "w wk week weeks",
        DAY: "d day days",
        3600: "h hr hour hours",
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


def read_length(name: str, value: Any) -> tuple[Any, Unit]:
    """A duration in seconds, a number of steps, or anything else as it is."""
    if isinstance(value, str):
        parts = _PART.findall(value) if not _PART.sub("", value) else []
        if len(parts) == 1 and parts[0][1].lower() in ("step", "steps"):
            return float(parts[0][0]), Unit.STEPS
        # To pandas, M and MS are months.
        known = all(unit.lower() in _SECONDS and unit not in ("M", "MS") for _, unit in parts)
        seconds = sum(float(n) * _SECONDS[unit.lower()] for n, unit in parts) if known else 0
    elif isinstance(value, timedelta):
        seconds = value / timedelta(seconds=1)
    elif isinstance(value, np.timedelta64):
        fixed = np.datetime_data(value.dtype)[0] not in ("Y", "M", "generic")
        seconds = float(value / np.timedelta64(1, "s")) if fixed else 0
    else:
        return value, Unit.ROWS
    if not 0 < seconds <= LONGEST:
        raise InputError(
            f'{name} is {value!r:.60}; give a number, or a duration such as "30d", "12h" or '
            '"90min", above zero and up to 100 years. Months and years have no fixed length.'
        )
    return seconds, Unit.TIME


def read_lengths(name: str, values: Any) -> tuple[Any, Unit]:
    """The same for one value or a list in one unit."""
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    if not (isinstance(values, list | tuple) or (kind in tuple("mUO") and np.ndim(values))):
        return read_length(name, values)
    read = [read_length(name, value) for value in values]
    units = {unit for value, unit in read if not (isinstance(value, float) and value == np.inf)}
    if len(units) > 1:
        raise InputError(
            f"{name} is {values!r:.60}, which mixes units; join a grid for each with +."
        )
    return [value for value, _ in read], units.pop() if units else Unit.ROWS


def spelt(value: float, unit: Unit) -> str:
    """A length as it can be given again."""
    if unit is not Unit.TIME:
        return f"{value:.10g}" + " steps" * (unit is Unit.STEPS)
    whole = int(value)
    nanoseconds = whole * 10**9 + round(round(value - whole, 9 if value < 1e6 else 6) * 1e9)
    for name in ("d", "h", "min", "s", "ms", "us"):
        if nanoseconds % (size := round(_SECONDS[name] * 1e9)) == 0:
            return f"{nanoseconds // size}{name}"
    return f"{nanoseconds}ns"


def roughly(seconds: float) -> str:
    """A duration in words, to two or three digits."""
    name = next((n for n in ("day", "hour", "minute") if seconds >= 2 * _SECONDS[n]), "second")
    return about(seconds / _SECONDS[name], name)
