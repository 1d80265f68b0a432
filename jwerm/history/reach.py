"""The reach: how far back the rows of a history may still be revised."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common.arguments import Length
from jwerm.common.arrays import Integers
from jwerm.common.checks import count, is_auto
from jwerm.common.durations import (
    DAY,
    Duration,
    Scale,
    Unit,
    read_length,
    require_not_too_short,
    spelt,
)
from jwerm.common.text import counted
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.online.schedule import Cursor
from jwerm.online.timeline import BEFORE_ALL, Timeline

AUTO_DAYS = 120
"""A quarter, and a month in which to close its books."""
AUTO_STEPS = 120
FEWEST_AUTO_STEPS, MOST_AUTO_STEPS = 2, 3000
_ANY_NUMBER = 2**62


class PlacedRows(NamedTuple):
    """Where some rows stand on a timeline."""

    sequence: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    step: Int[np.ndarray, " rows"]


class Reach(NamedTuple):
    """The latest rows of a sequence: those within a duration, but no fewer or more steps than so.

    A reach in steps has no duration, and its two bounds are equal. It is false if it is 0.
    """

    duration: Duration | None
    fewest_steps: int
    most_steps: int

    @classmethod
    def checked(cls, given: Length, schema: Schema) -> "Reach":
        """Read a user's argument. Rows without times cannot be revised, and so get a reach of 0."""
        if is_auto(given) and schema.per_second:
            days = Duration(AUTO_DAYS * DAY, Scale.DAYS)
            return cls(days, FEWEST_AUTO_STEPS, MOST_AUTO_STEPS)
        value, unit = read_length("reach", AUTO_STEPS if is_auto(given) else given)
        if isinstance(value, Duration):
            if not schema.per_second:
                raise InputError(
                    f"reach is {spelt(value, unit)}, but the rows have no dates; give time as "
                    "dates or timestamps, or give a number of steps."
                )
            require_not_too_short("reach", given, schema.spacing)
            return cls(value, 1, _ANY_NUMBER)
        is_zero = np.isscalar(value) and not isinstance(value, bool) and value == 0
        remedy = '"auto", a whole number of steps, or a duration such as "120d"'
        steps = 0 if is_zero else count("reach", value, remedy)
        return cls(None, steps, steps) if schema.clock else cls(None, 0, 0)

    def __bool__(self) -> bool:
        return self.most_steps > 0

    def __str__(self) -> str:
        if self.duration is None:
            return counted(self.most_steps, "step")
        if self.most_steps == _ANY_NUMBER:
            return spelt(self.duration, Unit.TIME)
        return f"{AUTO_DAYS} days or {self.most_steps:,} steps, whichever is less"

    def final_until(
        self, timeline: Timeline, end: Cursor, rows: Iterable[PlacedRows], limit: int = _ANY_NUMBER
    ) -> Int[np.ndarray, " sequences"]:
        """Give the last time of each sequence that is beyond the reach, or ``BEFORE_ALL``.

        A row whose target the delay still hides is never beyond it.

        Args:
            end: Where the sequences stand.
            rows: Their latest rows, in pieces.
            limit: The reach is cut to so many steps.
        """
        delay = timeline.delay
        delay_steps = 0 if delay.is_time else int(delay.value)
        bounds = [
            max(min(steps, limit), delay_steps) for steps in (self.fewest_steps, self.most_steps)
        ]
        latest, earliest = (np.full(len(end.step), BEFORE_ALL) for _ in bounds)
        for piece in rows:
            age = end.step[piece.sequence] - piece.step
            for until, steps in zip((latest, earliest), bounds, strict=True):
                at = np.flatnonzero(age >= steps)
                np.maximum.at(until, piece.sequence[at], piece.time[at])
        if self.duration is not None:
            latest = np.clip(_before(timeline, end.time, self.duration), earliest, latest)
        return np.minimum(latest, timeline.horizons(end.time)) if delay.is_time else latest


def _before(timeline: Timeline, times: Integers, duration: Duration) -> Integers:
    """Give the last ticks that lie more than a duration before some times."""
    has_begun = times > BEFORE_ALL
    earlier = timeline.clock.horizon(np.where(has_begun, times, 0), duration) - 1
    return np.where(has_begun, earlier, BEFORE_ALL)
