"""Refuses a time far beyond all the others, such as a mistyped year, before a state moves on to it.

A gap after the newest time, of whatever series, is too long if it is over 300 days and over three
times the second longest gap so far. Plain numbers have no days, so there it must be over 200 times
that gap. In a history's first rows, a gap that 30 times follow is taken as real.
"""

from typing import NamedTuple

import numpy as np

from jwerm import spill
from jwerm.arrays import Integers, Reals
from jwerm.backtesting.timeline import BEFORE_ALL
from jwerm.errors import InputError
from jwerm.features.data import Schema
from jwerm.features.times import Clock, read_times

DAYS, FACTOR_FOR_DATES, FACTOR_FOR_NUMBERS = 300, 3, 200
FIRST_TIMES, LATER_TIMES = 8, 30
"""So many times show a rhythm, and so many show that a history has gone on after a gap."""


class Gaps(NamedTuple):
    """What is remembered of the gaps between a history's times."""

    times: Integers  # (1,): how many have been later than all before them,
    newest: Integers  # and the last of those.
    longest: Reals  # The longest gap and the second longest, in days if the times are dates.

    @classmethod
    def start(cls) -> "Gaps":
        return cls(np.zeros(1, np.int64), np.full(1, BEFORE_ALL), np.zeros(2))

    def after(self, clock: Clock, time: Integers) -> tuple["Gaps", list[tuple[int, int]]]:
        """Move on past some times. It also gives the times on both sides of each long gap."""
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
            long = np.flatnonzero(is_judged & (lengths > _limit(clock, second[:-1])))
            found += zip(times[long].tolist(), times[long + 1].tolist(), strict=True)
            gaps = Gaps(self.times + at.stop, times[-1:], np.array([longest[-1], second[-1]]))
        return gaps, found

    def checked(self, schema: Schema, series: Integers, time: Integers, allow_gap: bool) -> "Gaps":
        """Move on past some rows, unless one follows a long gap that the user has not allowed."""
        if (clock := schema.clock) is None:
            return self
        gaps, found = self.after(clock, time)
        if allow_gap or not found:
            return gaps
        before, after = found[0]
        own = series[spill.first(lambda time: time == after, time)]
        length = _lengths(clock, np.array(found[0]))[0]
        raise InputError(
            f"{schema.row(own, after)} comes {f'{length:,.0f} days' if clock.unit else 'long'} "
            f"after the one before it, at {clock.show(before)}, and would shut out all the rows "
            "between; correct its time, or give allow_gap=True if so long a gap is real."
        )

    def latest_allowed(self, clock: Clock, newest: int) -> int:
        """Give the last time that may follow a newest one, if no longer gap has come meanwhile."""
        limit = float(_limit(clock, self.longest[1]))
        if clock.kind == "numbers":
            value = clock.values(np.array([newest]))[0]
            return int(read_times(float(value) + limit, clock)[0][0])
        return newest + int(limit * (86_400 * clock.per_second or 1))


def _lengths(clock: Clock, times: Integers) -> Reals:
    """Measure the gaps between some times, in days if they are dates."""
    if clock.kind == "numbers":  # Their ticks only put them in order.
        return np.diff(clock.values(times).astype(float))
    return np.diff(times) / (86_400 * clock.per_second or 1)


def _limit(clock: Clock, second_longest: Reals) -> Reals:
    if clock.unit:
        return np.maximum(FACTOR_FOR_DATES * second_longest, DAYS)
    return FACTOR_FOR_NUMBERS * second_longest
