"""How wide a prediction interval should be, from a window of a series' latest targets.

Each error is measured against the size that was expected of it. A half-width is a quantile of those
ratios, times the size that is expected for its own row. That size follows the recent errors, the
size of the forecast, and how far ahead the row lies.
"""

from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.branching import quotient
from jwerm.common.ragged import Index
from jwerm.online.intervals.averages import count, mean
from jwerm.online.intervals.first_targets import FirstTargets
from jwerm.online.intervals.movement import Movement

WINDOW = 256
HALF_LIFE = 32
"""Of the errors that give their present size, and of the steps that give the present trend."""
FIRST_ERRORS = 10
"""Until there are so many, and one more for each step ahead, the targets' movement has a say."""
NORMAL_RATIOS = 32
"""The normal distribution counts as so many ratios in their quantile."""
LARGEST_RATIO = 100
"""After a run of exact forecasts any error is vast by comparison, but the next need not be."""


class Outcomes(NamedTuple):
    """Rows whose targets are known. All but the target are NaN for a row with no fit."""

    target: Reals
    size: Reals  # The forecast's absolute value,
    error: Reals  # and the error's.
    ratio: Reals  # Of that to the size that was expected.
    steps_ahead: Reals
    level: Reals  # The target, less what the features explain of it.


class IntervalQueries(NamedTuple):
    """Rows that are to have an interval."""

    forecast: Reals
    last_value: Reals
    steps_ahead: Reals  # Of that value.
    by_season: Reals  # The mean squared error that seasonal naive's record suggests, or infinity.
    season: Reals  # Its length in steps, or 0.


class Windows:
    """Windows of outcomes, all of one length.

    Its methods take rows, with the place of the window that each may use.

    Args:
        runs: A view of every run of that length, as (runs, rows).
        starts: The run that each window is.
        counts: How many outcomes its series has by then. Older ones in the run are not its own.
    """

    def __init__(self, runs: Outcomes, starts: Integers, counts: Integers) -> None:
        self._runs, self._starts, self._counts = runs, starts, counts
        self._ages = np.arange(runs.target.shape[1])[::-1]
        self._recency = 0.5 ** (self._ages / HALF_LIFE)

    def usual_error(self, rows: IntervalQueries, window: Integers) -> Reals:
        """Give the size of error to expect of a forecast of the recent size, or NaN before any."""
        return self._recent_error[window] * self._widening(rows, window)

    def excess(self, rows: IntervalQueries, window: Integers) -> Reals:
        """Say by what share each forecast is larger than the recent ones.

        Forecasts that were next to nothing count as a third of their own errors.
        """
        size = mean(self._read(self._runs.size), self._recency)
        unit, own = np.maximum(size, self._recent_error / 3)[window], np.abs(rows.forecast)
        return quotient(own - size[window], np.maximum(unit, 1e-9 * own))

    def half_widths(
        self, rows: IntervalQueries, window: Integers, expected: Reals, misses: Reals
    ) -> Reals:
        """Give (rows, levels), for the shares of targets that may be missed."""
        normal = np.array([NormalDist().inv_cdf(1 - share / 2) for share in misses])
        widths = self._quantiles(misses, normal).take(window, 0) * np.nan_to_num(expected)[:, None]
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
        return count(self._error)

    def _read(self, runs: Reals, windows: Index = slice(None)) -> Reals:
        """Read a column as (windows, rows), oldest first and with NaN before a series' first."""
        starts, counts = self._starts[windows], self._counts[windows]
        even = slice(starts[0], starts[-1] + 1, np.diff(starts).max(initial=1))
        # Windows that are evenly spaced need no copy.
        values = runs[even] if np.array_equal(starts, np.r_[even]) else runs[starts]
        if counts.min() < len(self._ages):
            return np.where(self._ages < counts[:, None], values, np.nan)
        return values

    @cached_property
    def _error(self) -> Reals:
        return self._read(self._runs.error)

    @cached_property
    def _recent_error(self) -> Reals:
        return mean(self._error, self._recency)

    def _usual_steps(self, steps_ahead: Reals, window: Integers) -> Reals:
        """Say how far ahead the known errors lay, or where there are none, the rows themselves."""
        usual = self._mean_steps[window]
        return np.where(np.isnan(usual), steps_ahead, usual)

    @cached_property
    def _mean_steps(self) -> Reals:
        return mean(self._read(self._runs.steps_ahead))

    def _quantiles(self, misses: Reals, normal: Reals) -> Reals:
        ratios = np.sort(self._read(self._runs.ratio), axis=1)
        known = count(ratios)[:, None]
        rank = np.ceil((1 - misses) * (known + 1) - 1e-9).astype(np.int64)
        found = np.take_along_axis(ratios, np.minimum(rank, known) - 1, axis=1)
        found = np.minimum(found, LARGEST_RATIO)
        # A quantile of few ratios is one or two of them, so it is drawn towards the normal one.
        usual = np.sqrt(np.pi / 2) * normal
        found = np.where(known > 0, found, usual)
        found = np.where(rank > known, np.maximum(found, usual), found)
        worth = known / np.sqrt(np.fmax(self._mean_steps, 1))[:, None]  # Delayed errors overlap.
        return found + (usual - found) * NORMAL_RATIOS / (NORMAL_RATIOS + worth)

    def _widening(self, rows: IntervalQueries, window: Integers) -> Reals:
        """Past the usual horizon, movement that the forecast does not follow adds to the error."""
        usual, widening = self._usual_steps(rows.steps_ahead, window), np.ones(len(window))
        if not (far := np.flatnonzero(rows.steps_ahead > usual + 0.5)).size:
            return widening
        rows, usual = ragged.select(rows, far), usual[far]
        used, which = np.unique_inverse(window[far])
        squared = mean(self._error[used] ** 2)[which]
        level = Movement.of(self._read(self._runs.level, used), 1, which)
        further = np.maximum(level.variance(rows.steps_ahead) - level.variance(usual), 0)
        # With too few targets to tell, it is taken to wander as a random walk does.
        growth = np.where(level.is_known, 1 + quotient(further, squared), rows.steps_ahead / usual)
        # That counts a season's swing, which a forecast that keeps near seasonal naive follows.
        limit = self._by_season(rows, window[far]) / np.where(squared > 0, squared, np.nan)
        widening[far] = np.sqrt(np.fmin(growth, np.maximum(limit, 1)))
        return widening

    def _by_season(self, rows: IntervalQueries, window: Integers) -> Reals:
        """Grow ``by_season`` as the targets have been seen to move over whole seasons."""
        seasons = np.ceil(quotient(rows.steps_ahead, rows.season) - 1e-9)
        growth, lengths = np.maximum(seasons, 1), np.round(rows.season).clip(1, WINDOW).astype(int)
        for length in np.unique(lengths[seasons > 1]).tolist():
            own = np.flatnonzero((lengths == length) & (seasons > 1))
            used, which = np.unique_inverse(window[own])
            moved = Movement.of(self._read(self._runs.target, used), length, which)
            measured = quotient(moved.variance(seasons[own]), moved.variance(np.ones(len(own))))
            growth[own] = np.where(moved.is_known, np.maximum(measured, 1), seasons[own])
        return rows.by_season * growth

    def _first_spread(self, rows: IntervalQueries, window: Integers) -> Reals:
        used, which = np.unique_inverse(window)
        targets = FirstTargets.of(self._read(self._runs.target, used), self._recency**2)
        variance = ragged.select(targets, which).error_variance(
            rows.forecast, rows.last_value, rows.steps_ahead
        )
        return np.sqrt(np.minimum(variance, rows.by_season))
