"""Finds the wild values among forecasts of one target, before their errors are known.

A row's *middle* is its median input. Of two middle inputs, it is the one nearer the latest known
target, which is how two inputs alone can be told apart. A value is wild if it lies far from the
middle, beside the errors that the middle has lately made in its series. So the middle itself is
never wild, and once it has missed by some amount a few times, an input may differ by as much.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.online.schedule import Schedule

REACH = 3
"""A wild value lies further from the middle than so many times a large error."""
RANK, RECENT = 3, 251
"""A large error is the third largest of so many, so two absurd targets do not move it."""
FEWEST = 20
"""Fewer errors may all be small by luck. The size of the values then counts as a large error."""


class Wild(NamedTuple):
    """What the screen made of each row.

    Attributes:
        inputs: The values to leave out of their row.
        teaches: The rows that the mixer may learn from. Each is judged as its target becomes known.
        target: The targets that are wild beside every input. No forecast depends on this.
    """

    inputs: Bool[np.ndarray, "rows inputs"]
    teaches: Bool[np.ndarray, " rows"]
    target: Bool[np.ndarray, " rows"]


class _Recorded(NamedTuple):
    """The values of some of the rows, series after series.

    Attributes:
        values: A NaN, and then those values.
        before: How many of them come before each row, and before the end.
    """

    values: Reals
    before: Integers

    @classmethod
    def of(cls, flags: Flags, values: Reals) -> "_Recorded":
        return cls(np.append(np.nan, values), np.append(0, flags.cumsum()))

    def latest(self, start: Integers, stop: Integers, fewest: int = 1) -> Reals:
        """Give the last value in each run of rows, or NaN if the run has too few."""
        end = self.before[stop]
        return self.values[np.where(end - self.before[start] >= fewest, end, 0)]


def screen(schedule: Schedule) -> Wild:
    """Judge a whole history, whose features are the inputs. Each series is judged by itself."""
    groups = schedule.by_series
    values, weights = groups.sorted(schedule.new.values), groups.sorted(schedule.new.score_weights)
    inputs, target = values[:, :-1].T.copy(), np.where(weights > 0, values[:, -1], np.nan)
    start = ragged.starts(groups.counts)[groups.owners]
    known, has_target = start + groups.known_in_table, ~np.isnan(target)
    latest_target = _Recorded.of(has_target, target[has_target]).latest(start, known)
    middle = _middle(values[:, :-1], latest_target)
    distance, error = np.abs(inputs - middle), np.abs(target - middle)
    errs = error > 0  # Exact forecasts, as of a shop that is shut, say nothing of the scale.
    large = _Recorded.of(errs, _large_errors(error[errs], groups.owners[errs], len(groups.counts)))
    size = np.maximum(np.abs(middle), np.abs(latest_target))

    def limit(stop: Integers) -> Reals:
        """Give each row's limit, from the rows of its series before ``stop``. NaN is no limit."""
        settled = large.latest(start, stop, FEWEST)
        early = np.fmax(large.latest(start, stop, RANK), np.where(size > 0, size, np.nan))
        return REACH * np.where(np.isnan(settled), early, settled)

    is_wild = distance > limit(known)
    # Once a target is known, so are all before it. Rows with too few before them teach nothing.
    row = np.arange(len(target))
    furthest = np.fmax(error, np.fmax.reduce(np.where(is_wild, 0, distance)))
    # A distance that recurs is no slip, but an input's habit, which the mixer must learn.
    far = _Recorded.of(errs, _large_errors(furthest[errs], groups.owners[errs], len(groups.counts)))
    teaches = furthest <= REACH * far.latest(start, row, RANK)
    teaches |= (error == 0) & (large.before[row] - large.before[start] < RANK)  # It may never err.
    # The first targets are judged in hindsight, by the errors that follow them.
    enough = np.minimum(start + 2 * FEWEST, start + groups.counts[groups.owners])
    is_absurd = np.fmin.reduce(np.abs(inputs - target)) > limit(np.maximum(row, enough))
    return Wild._make(map(groups.unsorted, (is_wild.T, teaches, is_absurd)))


def _middle(inputs: Float[np.ndarray, "rows inputs"], latest_target: Reals) -> Reals:
    ordered, rows = np.sort(inputs), np.arange(len(inputs))  # NaN comes last.
    count = np.count_nonzero(~np.isnan(ordered), axis=1)
    low, high = ordered[rows, (count - 1) // 2], ordered[rows, count // 2]
    return np.where(high - latest_target < latest_target - low, high, low)


def _large_errors(errors: Reals, series: Integers, count: int) -> Reals:
    """Give the large error after each of these, wherever its series has had `RANK` of them."""
    from scipy.ndimage import rank_filter

    # Each series' ranks lie above those of the series before it, so one filter serves them all.
    order = errors.argsort()
    order = order[ragged.grouped(series[order], count)[0]]
    ranks = np.pad(ragged.unsorted(np.arange(len(order)), order), (RECENT - 1, 1))
    return errors[order[rank_filter(ranks, -RANK, RECENT)[RECENT // 2 :][: len(errors)]]]
