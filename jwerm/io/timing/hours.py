"""Place hours that are numbered from 1, including those of the days of 23 and 25 hours."""

import re

import numpy as np

from jwerm.common.text import fold
from jwerm.errors import InputError
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.zones import TICK, earliest, wall_clock

# An hour's number is the clock at its end, or it counts the hours since midnight.
ENDING, COUNTED = "ending", "counted"

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")


def is_named_ending(name: str) -> bool:
    """Tell whether a name says that its times are the ends of their hours."""
    return bool(re.search(r"ending|\b(he|end)\b", fold(name)))


def on_the_clock(
    sheet: RawSheet,
    name: str,
    days: np.ndarray,
    hours: np.ndarray,
    timezone: str | None,
    known: str | None,
) -> tuple[np.ndarray, str | None]:
    """Renumber counted hours by the clock at their ends, and say how the file numbers them.

    Args:
        sheet: The file.
        name: The column of hours.
        days: Each row's midnight, in local time.
        hours: Each row's hour.
        timezone: The zone, if it is known.
        known: How earlier files numbered their hours.
    """
    extra = hours == 25
    numbering = known or (ENDING if hours.min() > 0 and hours.max() >= 24 else None)
    if timezone is None:
        if extra.any():
            raise InputError(
                f"{sheet.cell(name, extra.argmax())}, an hour that only the day when clocks go "
                "back has; give the zone, as in --timezone Europe/Paris."
            )
        return hours, numbering
    midnight = earliest(days, timezone)
    lengths = (earliest(days + _DAY, timezone) - midnight) // _HOUR
    if (wrong := extra & (lengths < 25)).any():
        raise InputError(
            f"{sheet.cell(name, wrong.argmax())}, but that day has no 25th hour in {timezone}; "
            "correct the cell or --timezone."
        )
    if not hours.min():
        return hours, numbering

    counted = (wall_clock(midnight + hours * _HOUR - TICK, timezone) + TICK - days) // _HOUR
    short = set(hours[lengths == 23].tolist())
    if extra.any() and (24 in short or (np.abs(np.diff(hours))[extra[1:]] == 23).any()):
        raise InputError(
            f"{sheet.cell(name, extra.argmax())}, which may be the day's last hour or the one "
            "that came twice; give a repeated hour the same number twice, in order."
        )
    if extra.any() or known == COUNTED or short == set(range(1, 24)):
        return counted, COUNTED
    return hours, numbering
