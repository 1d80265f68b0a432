"""Refuses a time far beyond the others, such as a mistyped year, before a state moves on.

The *usual gap* is the median of the latest gaps between times, of whatever series. It sets how long
a pause may be. A longer one passes if the history has had one like it, as with a seasonal closure.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.data.refusals import SeriesError
from jwerm.data.rows import Schema
from jwerm.data.times import Clock
from jwerm.history.row_times import RowTimes
from jwerm.online.timeline import BEFORE_ALL

PAUSE_DAYS = {1 / 24: 25, 1: 75, 7: 150, 30: 300}
"""The longest pause for hourly, daily, weekly and monthly rows. Others are interpolated."""
PAUSE_GAPS = 100
"""Times that are plain numbers may pause for so many usual gaps."""
ORDINARY_GAPS = 4.5
"""A gap of up to so many usual ones is no pause at all."""
LIKE_EARLIER = 4 / 3
"""A closure may be longer than an earlier one by this factor."""
LONGEST_CLOSURE_DAYS = 364
FIRST_TIMES = 8
"""The gaps among a history's first so many times are not judged."""
RECENT_GAPS = 64
LATER_TIMES = 30
"""At least so many times must follow a gap in a history's first rows to show that it is real."""
_SECONDS_A_DAY = 86_400


class GapLimits(NamedTuple):
    """How long gaps may be. Lengths are in days if the times are dates."""

    usual_gap: float
    is_dated: bool

    @classmethod
    def of(cls, clock: Clock, recent_gaps: Reals) -> "GapLimits":
        known = recent_gaps[recent_gaps > 0]
        return cls(float(np.median(known)) if known.size else 0.0, bool(clock.unit))

    @property
    def longest_pause(self) -> float:
        if self.is_dated:
            return float(np.interp(self.usual_gap, list(PAUSE_DAYS), list(PAUSE_DAYS.values())))
        return PAUSE_GAPS * self.usual_gap

    @property
    def longest_closure(self) -> float:
        """A closure that comes every year is shorter than a year."""
        return LONGEST_CLOSURE_DAYS if self.is_dated else np.inf

    def longest_ordinary(self, closure: Reals) -> Reals:
        """Give the longest gap that is nothing new, after a closure of some length."""
        like_it = np.minimum(LIKE_EARLIER * closure, self.longest_closure)
        return np.maximum(ORDINARY_GAPS * self.usual_gap, like_it)

    def times_to_confirm(self, times: int) -> float:
        """Say how many of a history's first times must follow a gap to show that it is real."""
        return max(LATER_TIMES, min(self.longest_pause / (self.usual_gap or 1), times / 3))


class Gaps(NamedTuple):
    """What is remembered of the gaps between a history's times.

    Attributes:
        times: How many times have been later than all before them.
        newest: The last of those.
        last_target: The last time that had a target.
        recent: The lengths of the latest gaps, after zeros where there is room.
        closure: The length of the longest gap that may come again.
    """

    times: Int[np.ndarray, "1"]
    newest: Int[np.ndarray, "1"]
    last_target: Int[np.ndarray, "1"]
    recent: Float[np.ndarray, " recent"]
    closure: Float[np.ndarray, "1"]

    @classmethod
    def init(cls) -> "Gaps":
        never = np.full(1, BEFORE_ALL)
        return cls(np.zeros(1, np.int64), never, never, np.zeros(RECENT_GAPS), np.zeros(1))

    def checked(self, schema: Schema, rows: RowTimes, allow_gap: bool) -> "Gaps":
        """Move on past some rows, unless one follows a long gap that the user has not allowed."""
        clock = schema.clock
        if clock is None:
            return self
        gaps, limits, unusual = self._after(clock, rows)
        if not allow_gap:
            for before, time in unusual:
                since = self._pause_start(rows, before, time)
                length = _lengths(clock, np.array([since, time]))[0]
                if length > limits.longest_pause:
                    how_long = f"{length:,.0f} days" if clock.unit else "long"
                    earlier_row = "one" if since == before else "last target"
                    problem = (
                        f"comes {how_long} after the {earlier_row} before it, at "
                        f"{clock.show(since)}, and would shut out all the rows between; correct "
                        "its time, or give allow_gap=True if so long a gap is real."
                    )
                    messages = {
                        series: f"{schema.row(series, time)} {problem}"
                        for series in rows.series_at(time)
                    }
                    raise SeriesError.of(schema, messages)
        last_target = rows.last_target_up_to(int(gaps.newest[0]))
        return gaps._replace(last_target=np.maximum(self.last_target, last_target))

    def longest_ordinary(self, clock: Clock) -> float:
        """Give a gap that is sure to be ordinary: in ticks, or in numbers if the times are such."""
        limit = GapLimits.of(clock, self.recent).longest_ordinary(self.closure)[0]
        return float(limit) * _ticks_in_a_length(clock)

    def _after(
        self, clock: Clock, rows: RowTimes
    ) -> tuple["Gaps", GapLimits, list[tuple[int, int]]]:
        """Move on past the times of some rows.

        It also gives the limits that judged them, and the times on both sides of each unusual gap.
        """
        has_begun = self.times[0] > 0
        later = rows.distinct()
        later = later[later.searchsorted(self.newest[0], side="right") :]
        latest = later[-RECENT_GAPS - 1 :]
        if has_begun:
            latest = np.append(self.newest, latest)
        recent = np.append(self.recent, _lengths(clock, latest))[-RECENT_GAPS:]
        limits = GapLimits.of(clock, self.recent if self.times[0] >= FIRST_TIMES else recent)
        last_confirmed = -1 if has_begun else len(later) - limits.times_to_confirm(len(later))

        gaps = self
        unusual: list[tuple[int, int]] = []
        for at in rows.slices(len(later)):
            times = np.append(gaps.newest if gaps.times[0] else later[0], later[at])
            lengths = _lengths(clock, times)
            place = np.arange(at.start, at.stop)
            # A time that was mistyped into the past comes first, and must not pass for a closure.
            is_judged = self.times + place >= FIRST_TIMES
            closures = np.where(is_judged & (lengths <= limits.longest_closure), lengths, 0)
            longest = np.maximum.accumulate(np.append(gaps.closure, closures))
            is_long = lengths > limits.longest_ordinary(longest[:-1])
            for gap in np.flatnonzero(is_judged & (place > last_confirmed) & is_long):
                unusual.append((int(times[gap]), int(times[gap + 1])))
            gaps = Gaps(self.times + at.stop, times[-1:], self.last_target, recent, longest[-1:])
        return gaps, limits, unusual

    def _pause_start(self, rows: RowTimes, before: int, time: int) -> int:
        """A row with a target counts from the last target, and any other from the time before."""
        if rows.last_target_up_to(time) != time:
            return before
        last_target = max(rows.last_target_up_to(before), int(self.last_target[0]))
        return before if last_target == BEFORE_ALL else last_target


def _ticks_in_a_length(clock: Clock) -> int:
    return _SECONDS_A_DAY * clock.per_second if clock.unit else 1


def _lengths(clock: Clock, times: Integers) -> Reals:
    """Measure the gaps between some times, in days if they are dates."""
    if clock.kind == "numbers":  # Their ticks only put them in order.
        numbers = clock.values(times).astype(float)
        days = np.diff(_as_days(numbers))
        return np.where(days > 0, days, np.diff(numbers))
    return np.diff(times) / _ticks_in_a_length(clock)


def _as_days(numbers: Reals) -> Reals:
    """Count the days up to numbers such as 20241231, which leap at New Year. Others get NaN."""
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    is_date = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    is_date &= (day >= 1) & (day <= 31)
    months = np.where(is_date, 12 * (year - 1970) + month - 1, 0).astype(np.int64)
    return np.where(is_date, months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day, np.nan)
