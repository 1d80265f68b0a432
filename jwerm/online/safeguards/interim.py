"""Forecasts for the rows that only a delay keeps in the warm-up.

A shop with 40 days of history, whose next 28 are wanted at a delay of 28, has 13 known targets for
the first of them. That is too few for a fit, but not for a mean. Such rows are not scored.
"""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals, is_complete
from jwerm.common.ragged import Ragged, Running
from jwerm.losses import Loss
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.schedule import Schedule
from jwerm.online.screen.outliers import FENCE
from jwerm.online.screen.ranges import Range


class Interim(NamedTuple):
    forecast: Reals  # NaN for the other rows.
    steps_ahead: Reals
    floor: Reals


def init(series: int) -> Reals:
    """Start each series' count of complete rows, their weight and sum, and its negative targets.

    Then come the largest of its targets and of their negatives, and the second largest of each.
    """
    return np.hstack([np.zeros((series, 4)), np.full((series, 4), np.nan)])


def step(
    sums: Reals, schedule: Schedule, warming: Flags, loss: Loss
) -> tuple[Reals, Interim | None]:
    """Give the next sums, and forecasts for those of the new rows that are ``warming`` up."""
    if not loss.mean_stands_in:
        return sums, None
    groups, table = schedule.by_series, schedule.table
    (values, weights), counts = groups.learnt((table.values, table.weights))
    usable, target = is_complete(values) & (weights > 0), values[:, -1]
    terms = np.column_stack([usable, weights, weights * target, target < 0])
    running = Running.of(np.add, sums[:, :4], Ragged(np.where(usable[:, None], terms, 0), counts))
    rows, weight, total, negatives = running.after(groups.known_in_table, groups.owners).T

    time = ragged.take(table.time, groups.order)
    earlier = ragged.count_up_to(
        time, groups.counts, groups.sorted(schedule.new.time) - 1, groups.owners
    )
    awaited = earlier - groups.known_in_table
    is_due = (awaited > 0) & (rows + awaited >= rows_to_warm_up(values.shape[1] - 1))
    mean = total / np.where(is_due & (weight > 0) & groups.sorted(warming), weight, np.nan)
    signed = np.where(usable[:, None], np.column_stack([target, -target]), np.nan)
    first, second = _two_largest(sums[:, 4:], Ragged(signed, counts))
    mean = _without_outlier(
        mean, *(own.after(groups.known_in_table, groups.owners) for own in (first, second))
    )
    found = loss.clip_to_domain(mean, mean, rows), awaited + 1.0, np.where(negatives, -np.inf, 0)
    after = np.hstack([running.last, first.last, second.last])
    return after, Interim._make(map(groups.unsorted, found))


def _two_largest(before: Reals, new: Ragged[Reals]) -> tuple[Running, Running]:
    first = Running.of(np.fmax, before[:, :2], new)
    earlier = first.after(ragged.counted_from(0, new.counts), ragged.owners(new.counts))
    beaten = Ragged(np.minimum(earlier, new.rows), new.counts)
    return first, Running.of(np.fmax, before[:, 2:], beaten)


def _without_outlier(mean: Reals, first: Reals, second: Reals) -> Reals:
    """No screen has started yet. If one target is far from the rest, their middle is used."""
    (high, low), (next_high, next_low) = first.T * [[1], [-1]], second.T * [[1], [-1]]
    for value, rest in (high, Range(low, next_high)), (low, Range(next_low, high)):
        is_absurd = (rest.distance(value) > FENCE) & ~np.isnan(mean)
        mean = np.where(is_absurd, (rest.low + rest.high) / 2, mean)
    return mean
