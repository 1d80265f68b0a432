"""Refuses a time far beyond all the others, such as a mistyped year, before a state moves on to it.

The gap after the newest time, of whatever series, must be over three times the second longest so
far, and the row must lie over 300 days after that time or, if it has a target, after the last
target. Plain numbers have no days, so there the gap must be over 200 times the second longest. In a
history's first rows, a gap that 30 times follow is taken as real.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm import spill
from jwerm.arrays import Integers, Reals
from jwerm.backtesting.timeline import BEFORE_ALL
from jwerm.errors import InputError
from jwerm.features.data import Arrivals, Schema
from jwerm.features.times import Clock, read_times

DAYS, FACTOR_FOR_DATES, FACTOR_FOR_NUMBERS = 300, 3, 200
FIRST_TIMES, LATER_TIMES = 8, 30
"""So many times show a rhythm, and so many show that a history has gone on after a gap."""


class Timed(NamedTuple):
    """Some columns of rows in any order. They may be spilled."""

    series: Integers
    time: Integers
    target: Reals

    @classmethod
    def of(cls, rows: Arrivals) -> "Timed":
        return cls(rows.series, rows.time, rows.values[:, -1])

    def last_target_up_to(self, limit: int) -> int:
        def last(time: Integers, target: Reals) -> int:
            return int(time.max(initial=BEFORE_ALL, where=(time <= limit) & ~np.isnan(target)))

        return max(spill.each(last, self.time, self.target), default=BEFORE_ALL)


class Gaps(NamedTuple):
    """What is remembered of the gaps between a history's times."""

    times: Integers  # (1,): how many have been later than all before them,
    newest: Integers  # and the last of those.
    answered: Integers  # The last that had a target.
    longest: Reals  # The longest gap and the second longest, in days if the times are dates.

    @classmethod
    def start(cls) -> "Gaps":
        never = np.full(1, BEFORE_ALL)
        return cls(np.zeros(1, np.int64), never, never, np.zeros(2))

    def after(self, clock: Clock, time: Integers) -> tuple["Gaps", list[tuple[int, int]]]:
        """Move on past some times. It also gives the times on both sides of each unusual gap."""
        later, found, gaps = spill.distinct(time), [], self
        later = later[later.searchsorted(self.newest[0], side="right") :]
        last_real = -1 if self.times[0] else len(later) - 1 - LATER_TIMES
        for at in spill.pieces(len(later)):
            times = np.append(gaps.newest if gaps.times[0] else later[0], later[at])
            lengths, place = _lengths(clock, times), np.r_[at]
            longest = np.maximum.accumulate(np.append(gaps.longest[0], lengths))
            second = np.append(gaps.longest[1], np.minimum(lengths, longest[:-1]))
            second = np.maximum.accumulate(second)
            is_judged = (self.times + place >= FIRST_TIMES) & (place > last_real)
            long = np.flatnonzero(is_judged & (lengths > _factor(clock) * second[:-1]))
            found += zip(times[long].tolist(), times[long + 1].tolist(), strict=True)
            two_longest = np.array([longest[-1], second[-1]])
            gaps = Gaps(self.times + at.stop, times[-1:], self.answered, two_longest)
        return gaps, found

    def checked(self, schema: Schema, rows: Timed, allow_gap: bool) -> "Gaps":
        """Move on past some rows, unless one follows a long gap that the user has not allowed."""
        if (clock := schema.clock) is None:
            return self
        gaps, unusual = self.after(clock, rows.time)
        for before, time in () if allow_gap else unusual:
            has_target = rows.last_target_up_to(time) == time
            since = max(rows.last_target_up_to(before), self.answered[0]) if has_target else before
            since = before if since == BEFORE_ALL else int(since)
            days = _lengths(clock, np.array([since, time]))[0]
            if clock.unit and days <= DAYS:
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
        limit = _factor(clock) * float(self.longest[1])
        if clock.kind == "numbers":
            value = clock.values(np.array([newest]))[0]
            return int(read_times(float(value) + limit, clock)[0][0])
        return newest + int(limit * (86_400 * clock.per_second or 1))


def _lengths(clock: Clock, times: Integers) -> Reals:
    """Measure the gaps between some times, in days if they are dates."""
    if clock.kind == "numbers":  # Their ticks only put them in order.
        return np.diff(clock.values(times).astype(float))
    return np.diff(times) / (86_400 * clock.per_second or 1)


def _factor(clock: Clock) -> int:
    return FACTOR_FOR_DATES if clock.unit else FACTOR_FOR_NUMBERS
