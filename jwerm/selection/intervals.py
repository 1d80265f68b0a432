"""How wide a prediction interval should be, from a window of a series' latest targets.

Each error is measured against the size that was expected of it. A half-width is a quantile of those
ratios, times the size that is expected for its own row. That size follows the recent errors, the
size of the forecast, and how far ahead the row lies.
"""

from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals

WINDOW = 256
HALF_LIFE = 32
"""Of the errors that give their present size, and of the steps that give the present trend."""
FIRST_ERRORS = 10
"""Until there are so many, and one more for each step ahead, the targets' movement has a say."""
NORMAL_RATIOS = 32
"""The normal distribution counts as so many ratios in their quantile."""
_LAGS = 2 ** np.arange(8)


class Outcomes(NamedTuple):
    """Rows whose targets are known. All but the target are NaN for a row with no fit."""

    target: Reals
    size: Reals  # The forecast's absolute value,
    error: Reals  # and the error's.
    ratio: Reals  # Of that to the size that was expected.
    steps_ahead: Reals
    level: Reals  # The target, less what the features explain of it.


class Asked(NamedTuple):
    """Rows that are to have an interval."""

    forecast: Reals
    last_value: Reals
    steps_ahead: Reals  # Of that value.
    by_season: Reals  # The mean squared error that seasonal naive's record suggests, or infinity.


class Windows:
    """Outcomes as (windows, rows), oldest first and with NaN before a series' first.

    Its methods take rows, with the place of the window that each may use.
    """

    def __init__(self, outcomes: Outcomes, at: Integers) -> None:
        self._outcomes, self._at = outcomes, at
        self._recency = 0.5 ** (np.arange(at.shape[1])[::-1] / HALF_LIFE)

    def expected(self, rows: Asked, window: Integers) -> Reals:
        """The size of error to expect, or NaN before any is known."""
        error, size = self._error, self._outcomes.size[self._at]
        mean_error, mean_size = _mean(error), _mean(size)
        centred = size - mean_size[:, None]
        count = np.count_nonzero(~np.isnan(size), axis=1)
        spread = np.nansum(centred**2, axis=1) + mean_size**2
        # In these units the slope is 0 for errors of one size, and 1 for those in proportion.
        slope = _ratio(np.nansum(centred * error, axis=1) * mean_size, spread * mean_error)
        slope = np.where(count > 1, slope, 0).clip(0, 0.97)

        def on_the_line(size: Reals, at: Integers | slice) -> Reals:
            return 1 + slope[at] * (_ratio(size, mean_size[at]) - 1)

        lately = _mean(error, self._recency) / on_the_line(_mean(size, self._recency), slice(None))
        return (
            lately[window]
            * on_the_line(np.abs(rows.forecast), window)
            * self._widening(rows.steps_ahead, window)
        )

    def half_widths(self, rows: Asked, window: Integers, expected: Reals, misses: Reals) -> Reals:
        """Shape (rows, levels), for the shares of targets that may be missed."""
        normal = np.array([NormalDist().inv_cdf(1 - share / 2) for share in misses])
        widths = self._quantiles(misses, normal)[window] * np.nan_to_num(expected)[:, None]
        # Errors within a horizon of each other are much the same error.
        errors = self.errors
        enough = np.minimum(FIRST_ERRORS + self._usual_steps(rows.steps_ahead, window), WINDOW / 2)
        if (early := np.flatnonzero(errors[window] < enough)).size:
            first = self._first_spread(ragged.select(rows, early), window[early])[:, None] * normal
            widths[early] = first + (errors[window] / enough)[early, None] * (widths[early] - first)
        return widths

    @cached_property
    def errors(self) -> Integers:
        """How many each window has."""
        return np.count_nonzero(~np.isnan(self._error), axis=1)

    @cached_property
    def _error(self) -> Reals:
        return self._outcomes.error[self._at]

    def _usual_steps(self, steps_ahead: Reals, window: Integers) -> Reals:
        """How far ahead the known errors lay; or where there are none, the rows themselves."""
        usual = self._mean_steps[window]
        return np.where(np.isnan(usual), steps_ahead, usual)

    @cached_property
    def _mean_steps(self) -> Reals:
        return _mean(self._outcomes.steps_ahead[self._at])

    def _quantiles(self, misses: Reals, normal: Reals) -> Reals:
        ratios = np.sort(self._outcomes.ratio[self._at], axis=1)
        count = np.count_nonzero(~np.isnan(ratios), axis=1)[:, None]
        rank = np.ceil((1 - misses) * (count + 1) - 1e-9).astype(np.int64)
        found = np.take_along_axis(ratios, np.minimum(rank, count) - 1, axis=1)
        # A quantile of few ratios is one or two of them, so it is drawn towards the normal one.
        usual = np.sqrt(np.pi / 2) * normal
        found = np.where(count > 0, found, usual)
        found = np.where(rank > count, np.maximum(found, usual), found)
        return found + (usual - found) * NORMAL_RATIOS / (NORMAL_RATIOS + count)

    def _widening(self, steps_ahead: Reals, window: Integers) -> Reals:
        """Past the usual horizon, the level's movement in the further steps adds to the error."""
        usual, widening = self._usual_steps(steps_ahead, window), np.ones(len(window))
        if not (far := np.flatnonzero(steps_ahead > usual + 0.5)).size:
            return widening
        used, which = np.unique_inverse(window[far])
        level = self._outcomes.level[self._at[used]]
        lags = _LAGS[level.shape[1] > _LAGS]
        changes = [(level[:, lag:] - level[:, :-lag]) ** 2 for lag in lags]
        pairs = np.column_stack([np.count_nonzero(~np.isnan(own), axis=1) for own in changes])
        variances = np.fmax.accumulate(np.column_stack([_mean(own) for own in changes]), axis=1)
        top = np.count_nonzero(pairs >= np.maximum(lags, FIRST_ERRORS), axis=1)[which] - 1

        def variance(steps: Reals) -> Reals:
            """By the power law through the nearest lags. It grows at most as a trend does."""
            above = np.minimum(np.ceil(np.log2(steps)).astype(np.int64), top).clip(1)
            high, low = variances[which, above], variances[which, above - 1]
            return high * (steps / lags[above]) ** np.log2(_ratio(high, low).clip(1, 4))

        excess = np.maximum(variance(steps_ahead[far]) - variance(usual[far]), 0)
        measured = 1 + _ratio(excess, _mean(self._error[used] ** 2)[which])
        # With too few targets to tell, it is taken to wander as a random walk does.
        widening[far] = np.sqrt(np.where(top > 0, measured, steps_ahead[far] / usual[far]))
        return widening

    def _first_spread(self, rows: Asked, window: Integers) -> Reals:
        """The targets' deviation, and as far as they persist, their movement in the delay."""
        used, which = np.unique_inverse(window)
        target = self._outcomes.target[self._at[used]]
        count, changes = np.count_nonzero(~np.isnan(target), axis=1), np.diff(target)
        squares = np.nansum((target - _mean(target)[:, None]) ** 2, axis=1)
        variance = (squares / np.where(count > 1, count - 1, np.nan))[which]
        step, trend = _mean(changes**2)[which], _mean(changes, self._recency[1:] ** 2)[which]
        # It is 0 where successive targets have a correlation of 0.5 or less, and 1 from 0.75.
        persistence = (2 - _ratio(2 * step, variance)).clip(0, 1)
        movement = (rows.forecast - rows.last_value) ** 2 + rows.steps_ahead * step
        movement += (rows.steps_ahead * trend) ** 2
        return np.sqrt(np.minimum(variance + persistence * movement, rows.by_season))


def _mean(values: Reals, weights: Reals | float = 1.0) -> Reals:
    """Of each window, without its NaN."""
    sums, total = (values * weights).sum(axis=1), np.broadcast_to(weights, values.shape[1]).sum()
    means = sums / total
    if (gaps := np.flatnonzero(np.isnan(sums))).size:
        total = np.where(np.isnan(values[gaps]), 0, weights).sum(axis=1)
        means[gaps] = np.nansum(values[gaps] * weights, axis=1) / np.where(total > 0, total, np.nan)
    return means


def _ratio(above: Reals, below: Reals) -> Reals:
    """It is 0 where there is nothing to divide by."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), 0)
