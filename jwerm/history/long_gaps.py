"""Refuses a time far beyond the data's rhythm, such as a mistyped year, before a state moves on.

The rhythm is the median of the latest gaps between times, of whatever series. It sets how long a
pause may be. A longer one passes if the history has had one like it, as with a seasonal closure.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.data import spill
from jwerm.data.rows import Rows, Schema
from jwerm.data.times import Clock, read_times
from jwerm.errors import InputError
from jwerm.online.timeline import BEFORE_ALL

STEP_DAYS, PAUSE_DAYS = (1 / 24, 1, 7, 30), (25, 75, 150, 300)
"""The longest pause for hourly, daily, weekly and monthly rows. Others are interpolated."""
USUAL_STEPS, PAUSE_STEPS = 4.5, 100
"""A gap of so many steps is no pause at all, and plain numbers may pause for so many."""
LIKE_EARLIER, LONGEST_CLOSURE_DAYS = 4 / 3, 364
FIRST_TIMES, RECENT_GAPS, LATER_TIMES = 8, 64, 30


class Timed(NamedTuple):
    """Some columns of rows in any order. They may be spilled."""

    series: Integers
    time: Integers
    target: Reals

    @classmethod
    def of(cls, rows: Rows) -> "Timed":
        return cls(rows.series, rows.time, rows.values[:, -1])

    def last_target_up_to(self, limit: int) -> int:
        def last(time: Integers, target: Reals) -> int:
            return int(time.max(initial=BEFORE_ALL, where=(time <= limit) & ~np.isnan(target)))

        return max(spill.each(last, self.time, self.target), default=BEFORE_ALL)


class Rhythm(NamedTuple):
    """Lengths are in days if the times are dates."""

    step: float
    is_dated: bool

    @classmethod
    def of(cls, clock: Clock, lengths: Reals) -> "Rhythm":
        known = lengths[lengths > 0]
        return cls(float(np.median(known)) if known.size else 0.0, bool(clock.unit))

    @property
    def longest_pause(self) -> float:
        if self.is_dated:
            return float(np.interp(self.step, STEP_DAYS, PAUSE_DAYS))
        return PAUSE_STEPS * self.step

    @property
    def longest_closure(self) -> float:
        """A closure that comes every year is shorter than a year."""
        return LONGEST_CLOSURE_DAYS if self.is_dated else np.inf

    def usual(self, closure: Reals) -> Reals:
        """Give the longest gap that is nothing new, after a closure of some length."""
        like_it = np.minimum(LIKE_EARLIER * closure, self.longest_closure)
        return np.maximum(USUAL_STEPS * self.step, like_it)

    def times_to_confirm(self, times: int) -> float:
        """Say how many of a history's first times must follow a gap to show that it is real."""
        return max(LATER_TIMES, min(self.longest_pause / (self.step or 1), times / 3))


class Gaps(NamedTuple):
    """What is remembered of the gaps between a history's times."""

    times: Integers  # (1,): how many have been later than all before them,
    newest: Integers  # and the last of those.
    answered: Integers  # The last that had a target.
    recent: Reals  # The lengths of the latest gaps, after zeros where there is room.
    closure: Reals  # (1,): the longest gap that may come again.

    @classmethod
    def init(cls) -> "Gaps":
        never = np.full(1, BEFORE_ALL)
        return cls(np.zeros(1, np.int64), never, never, np.zeros(RECENT_GAPS), np.zeros(1))

    def after(self, clock: Clock, time: Integers) -> tuple["Gaps", Rhythm, list[tuple[int, int]]]:
        """Move on past some times.

        It also gives the rhythm that judged them, and the times on both sides of each unusual gap.
        """
        later, found, gaps = spill.distinct(time), [], self
        later = later[later.searchsorted(self.newest[0], side="right") :]
        last = np.append(self.newest[self.times > 0], later[-RECENT_GAPS - 1 :])
        recent = np.append(self.recent, _lengths(clock, last))[-RECENT_GAPS:]
        rhythm = Rhythm.of(clock, self.recent if self.times[0] >= FIRST_TIMES else recent)
        last_real = -1 if self.times[0] else len(later) - rhythm.times_to_confirm(len(later))
        for at in spill.pieces(len(later)):
            times = np.append(gaps.newest if gaps.times[0] else later[0], later[at])
            lengths, place = _lengths(clock, times), np.r_[at]
            # A time that was mistyped into the past comes first, and must not pass for a closure.
            counts = self.times + place >= FIRST_TIMES
            closure = np.where(counts & (lengths <= rhythm.longest_closure), lengths, 0)
            closure = np.maximum.accumulate(np.append(gaps.closure, closure))
            is_long = counts & (place > last_real) & (lengths > rhythm.usual(closure[:-1]))
            found += zip(times[:-1][is_long].tolist(), times[1:][is_long].tolist(), strict=True)
            gaps = Gaps(self.times + at.stop, times[-1:], self.answered, recent, closure[-1:])
        return gaps, rhythm, found

    def checked(self, schema: Schema, rows: Timed, allow_gap: bool) -> "Gaps":
        """Move on past some rows, unless one follows a long gap that the user has not allowed."""
        if (clock := schema.clock) is None:
            return self
        gaps, rhythm, unusual = self.after(clock, rows.time)
        for before, time in () if allow_gap else unusual:
            has_target = rows.last_target_up_to(time) == time
            since = max(rows.last_target_up_to(before), self.answered[0]) if has_target else before
            since = before if since == BEFORE_ALL else int(since)
            days = _lengths(clock, np.array([since, time]))[0]
            if days <= rhythm.longest_pause:
                continue
            series = rows.series[spill.first(partial(np.equal, time), rows.time)]
            raise InputError(
                f"{schema.row(series, time)} comes {f'{days:,.0f} days' if clock.unit else 'long'} "
                f"after the {'one' if since == before else 'last target'} before it, at "
                f"{clock.show(since)}, and would shut out all the rows between; correct its time, "
                "or give allow_gap=True if so long a gap is real."
            )
        answered = np.maximum(self.answered, rows.last_target_up_to(int(gaps.newest[0])))
        return gaps._replace(answered=answered)

    def latest_allowed(self, clock: Clock, newest: int) -> int:
        """Give a time up to which a gap after a newest one is sure to be ordinary."""
        limit = float(Rhythm.of(clock, self.recent).usual(self.closure)[0])
        if clock.kind == "numbers":
            value = clock.values(np.array([newest]))[0]
            return int(read_times(float(value) + limit, clock)[0][0])
        return newest + int(limit * (86_400 * clock.per_second or 1))


def _lengths(clock: Clock, times: Integers) -> Reals:
    """Measure the gaps between some times, in days if they are dates."""
    if clock.kind == "numbers":  # Their ticks only put them in order.
        numbers = clock.values(times).astype(float)
        days = np.diff(_as_days(numbers))
        return np.where(days > 0, days, np.diff(numbers))
    return np.diff(times) / (86_400 * clock.per_second or 1)


def _as_days(numbers: Reals) -> Reals:
    """Count the days up to numbers such as 20241231, which leap at New Year. Others get NaN."""
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    is_date = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    is_date &= (day >= 1) & (day <= 31)
    months = np.where(is_date, 12 * (year - 1970) + month - 1, 0).astype(np.int64)
    return np.where(is_date, months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day, np.nan)
