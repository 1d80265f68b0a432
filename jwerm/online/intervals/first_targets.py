"""The error to expect from a series' targets alone, before its forecasts have a record."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.branching import quotient
from jwerm.online.intervals.averages import count, mean

MOST_GROWTH = 5
"""A rate of growth is trusted for no more than this factor."""


class FirstTargets(NamedTuple):
    """What each window's targets show."""

    variance: Reals
    centre: Reals
    reach: Reals  # A target further than this from the centre is absurd.
    step: Reals  # The mean squared change,
    trend: Reals  # and the recent mean change.
    rate: Reals  # Of compound growth, or 0.
    persistence: Reals  # From 0 for targets that scatter to 1 for those that move on.

    @classmethod
    def of(cls, targets: Reals, recency: Reals) -> "FirstTargets":
        """Measure (windows, rows). The screen cannot yet judge these, so one may be an outlier."""
        centre, reach = _bounds(targets)
        targets = np.where(np.abs(targets - centre[:, None]) > reach[:, None], np.nan, targets)
        variance, changes = _variance(targets), np.diff(targets)
        step, trend = np.nan_to_num([mean(changes**2), mean(changes, recency[1:])])
        rate, statistic = _growth(targets)
        # It is 0 where successive targets have a correlation of 0.5 or less, and 1 from 0.75.
        persistence = (2 - quotient(2 * step, variance)).clip(0, 1)
        is_growing = statistic > 2 * _student(100, count(targets) - 2)
        rate = np.where(is_growing, rate, persistence * np.maximum(rate, 0))
        return cls(variance, centre, reach, step, trend, rate, persistence)

    def error_variance(self, forecast: Reals, last: Reals, steps: Reals) -> Reals:
        """Add to the targets' variance their movement in so many steps, as far as they persist."""
        last = np.where(np.abs(last - self.centre) > self.reach, self.centre, last)
        compounded = last * np.expm1(np.minimum(self.rate * steps, np.log(MOST_GROWTH)))
        rise = np.maximum(self.persistence * (steps * self.trend) ** 2, compounded**2)
        return (
            self.variance + self.persistence * ((forecast - last) ** 2 + steps * self.step) + rise
        )


def _bounds(targets: Reals) -> tuple[Reals, Reals]:
    """Give each window's mean without its farthest target, and how far from it one may lie."""
    farthest = np.nan_to_num(np.abs(targets - mean(targets)[:, None])).argmax(axis=1)
    others = np.where(np.arange(targets.shape[1]) == farthest[:, None], np.nan, targets)
    centre, deviation = mean(others), np.sqrt(_variance(others))
    # Equal targets have no deviation to judge by, only their size.
    deviation = np.where(deviation <= 1e-12 * np.abs(centre), np.abs(centre), deviation)
    known = count(others)
    # However many they are, no one of the others is further out than the root of their number.
    reach = deviation * np.maximum(5 * _student(1000, known - 1), np.sqrt(known))
    return centre, np.where(reach > 0, reach, np.inf)


def _growth(targets: Reals) -> tuple[Reals, Reals]:
    """Give the slope of their logarithms and its t statistic, or 0 unless all are positive."""
    logs = np.log(np.where(targets > 0, targets, np.nan))
    time = np.where(np.isnan(logs), np.nan, np.arange(targets.shape[1]))
    time, logs = time - mean(time)[:, None], logs - mean(logs)[:, None]
    spread = mean(time**2)
    slope = np.where((targets <= 0).any(axis=1), 0, quotient(mean(time * logs), spread))
    noise = mean((logs - slope[:, None] * time) ** 2)
    return slope, slope * np.sqrt(quotient(spread * np.maximum(count(targets) - 2, 0), noise))


def _student(odds: float, freedom: Integers) -> Reals:
    """Give a factor that widens a bound as Student's tails widen when targets are few."""
    return odds ** (1 / np.maximum(freedom, 1))


def _variance(values: Reals) -> Reals:
    known = count(values)
    squares = np.nansum((values - mean(values)[:, None]) ** 2, axis=1)
    return squares / np.where(known > 1, known - 1, np.nan)
