"""Some series as one refit sees them: adjusted, smoothed, and ready to be read at any origin."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from jwerm.common.arrays import Integers, Reals, ratio
from jwerm.horizons.arithmetic import carried_forward, smoothed
from jwerm.horizons.experts.decomposition import Pattern, decomposed
from jwerm.horizons.experts.profiles import periods_read
from jwerm.horizons.experts.smoothers import Smoothers
from jwerm.horizons.experts.window import Window, padded
from jwerm.horizons.plan import Plan

FEWEST_READ, MOST_READ = 512, 1 << 15
LEEWAY, FEWEST_FOR_LEEWAY = 4, 30
"""A forecast stays within so many usual moves of the last two values, once so many are known."""
_FILLING_RATE = 0.15
_BORROWED_STEPS, _USUAL_MOVE = 4, 0.25  # A share of the level, where no series has shown any.


class Origins(NamedTuple):
    """Some series of a chunk, by their places in it, and the periods to forecast each from."""

    series: Int[np.ndarray, "series 1"]
    periods: Int[np.ndarray, "#series origins"]


def periods_smoothed(plan: Plan) -> int:
    return max(FEWEST_READ, plan.depth + plan.longest_season + plan.horizon)


def span_of(plan: Plan, block: int) -> slice:
    """Give the periods that a block reads."""
    read = max(
        [periods_smoothed(plan), *(min(periods_read(own), MOST_READ) for own in plan.cycles)]
    )
    stop = min(int(plan.refits[block + 1]), plan.panel.periods) + plan.horizon
    return slice(max(int(plan.refits[block]) + 1 - read, 0), stop)


class Refitted:
    """Each array has the latest periods of the window. Its value at a period uses no later target.

    Attributes:
        age: How many periods a series has had.
        adjusted: The targets without their pattern. A missing one is the recent level.
        filled: The targets, with a missing one made from that level.
        changes: Those without the features' effects, less their values one season before.
        move, change, naive_error: The mean size so far of a step of ``adjusted``, of ``changes``
            and of the error of seasonal naive.
        presence: The share of the targets so far that are not 0.
        floor: 0 until a target has been negative.
    """

    def __init__(self, plan: Plan, series: Integers, block: int) -> None:
        self.plan, span = plan, span_of(plan, block)
        window = Window.of(plan, series, span, int(plan.refits[block]) + 1 - span.start)
        cut = max(window.known - periods_smoothed(plan), 0)
        self._start, known, season = span.start + cut, window.known - cut, plan.season
        self.of_features, self.pattern = (
            Pattern._make(part[:, cut:] for part in own) for own in decomposed(plan, series, window)
        )
        self.actual = np.where(window.is_present, window.values, np.nan)[:, cut:]

        so_far = np.s_[:, : -plan.horizon]
        values, is_present = window.values[:, cut:][so_far], window.is_present[:, cut:][so_far]
        self.is_present, self.age = (
            is_present,
            np.maximum.accumulate(is_present, axis=1).cumsum(axis=1),
        )
        pattern = Pattern._make(part[so_far] for part in self.pattern)
        self.adjusted = _adjusted(pattern, values, is_present)
        self.filled = np.where(is_present, values, pattern.applied(self.adjusted) * (self.age > 0))
        self.without_effects = (
            self.filled - self.of_features.offset[so_far]
        ) / self.of_features.factor[so_far]
        self.changes = self._differences(self.without_effects, season)
        self.presence = ratio((values != 0).cumsum(axis=1), is_present.cumsum(axis=1))
        is_sparse = self.presence[:, known - 1] < 0.5
        self.smoothers = Smoothers.of(
            plan, self.adjusted, self.age, is_present[:, :known], is_sparse
        )

        self.move = self._with_borrowed(
            self._mean_size(self._differences(self.adjusted, 1), 1), known
        )
        self.change = self._mean_size(self.changes, season)
        scored = plan.scored_season
        self.naive_error = self._mean_size(self._differences(self.filled, scored), scored)
        is_signed = np.maximum.accumulate(values < 0, axis=1) | ~window.is_relative
        self.floor = np.where(is_signed, -np.inf, 0)
        self.longest_step = self._longest_step(known)
        periods = slice(self._start, span.stop - plan.horizon)
        self.past = {
            name: _standardised(padded(own, series, periods), known)
            for name, own in plan.panel.past.items()
        }

    def at(self, values: np.ndarray, origins: Origins) -> np.ndarray:
        return values[origins.series, origins.periods - self._start]

    def ahead(self, values: Reals, origins: Origins) -> Float[np.ndarray, "series origins horizon"]:
        return self.at(sliding_window_view(values[:, 1:], self.plan.horizon, axis=1), origins)

    def pattern_ahead(self, pattern: Pattern, origins: Origins) -> Pattern:
        return Pattern._make(self.ahead(part, origins) for part in pattern)

    def behind(
        self, values: Reals, origins: Origins, lags: Integers
    ) -> Float[np.ndarray, "series origins lags"]:
        """Read one of this object's arrays so many periods before each origin, or 0 before all."""
        first = int(origins.periods.min()) - self._start
        depth, series = int(lags.max()), origins.series[:, 0]
        read = values[series, max(first - depth, 0) : origins.periods.max() - self._start + 1]
        shifted = np.pad(read, ((0, 0), (max(depth - first, 0), 0)))
        at = np.arange(len(series))[:, None], origins.periods - self._start - first
        runs = np.split(lags, np.flatnonzero(np.diff(lags) != -1) + 1)
        parts = [
            sliding_window_view(shifted[:, depth - run[0] :], len(run), axis=1)[at] for run in runs
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def _differences(self, values: Reals, lag: int) -> Reals:
        found = np.zeros(values.shape)
        found[:, lag:] = (values[:, lag:] - values[:, :-lag]) * (self.age[:, :-lag] > 0)
        return found

    def _mean_size(self, differences: Reals, lag: int) -> Reals:
        return ratio(abs(differences).cumsum(axis=1), self.age - lag)

    def _with_borrowed(self, move: Reals, known: int) -> Reals:
        """A new series is taken to move by the share of its level that is usual in the others."""
        level = abs(self.smoothers.far)
        has_shown = (self.age[:, known - 1] > _BORROWED_STEPS) & (level[:, known - 1] > 0)
        shares = move[has_shown, known - 1] / level[has_shown, known - 1]
        usual = np.median(shares) if shares.size else _USUAL_MOVE
        borrowed = (1 - (self.age - 1) / _BORROWED_STEPS).clip(0, 1)
        # Where the only moves are rounding errors, they must not set the scale.
        return np.maximum(move + borrowed * (usual * level - move), 1e-9 * level)

    def _longest_step(self, known: int) -> Float[np.ndarray, " series"]:
        """Measure a usual move over a horizon, or over half of one with the seasons left in."""
        lag, age = max(self.plan.horizon, self.plan.season), self.age[:, known - 1]
        squares = (
            ratio(np.square(self._differences(values, own)[:, :known]).sum(axis=1), age - own)
            for values, own in ((self.adjusted, lag), (self.filled, lag // 2 + 1))
        )
        found = LEEWAY * np.sqrt(np.maximum(*squares))
        return np.where(age - lag > FEWEST_FOR_LEEWAY, found, np.inf)


def _adjusted(pattern: Pattern, values: Reals, is_present: np.ndarray) -> Reals:
    total = smoothed((values - pattern.offset) * is_present, _FILLING_RATE)
    weight = smoothed(np.maximum(pattern.factor, 1e-6) * is_present, _FILLING_RATE)
    # Through a long gap both would underflow.
    recent = np.nan_to_num(carried_forward(np.where(is_present, ratio(total, weight), np.nan)))
    return recent + is_present * pattern.in_level(values - pattern.applied(recent))


def _standardised(values: Reals, known: int) -> Reals:
    values = carried_forward(values)
    past = np.ma.masked_invalid(values[:, :known])
    mean, spread = (own(axis=1).filled(0)[:, None] for own in (past.mean, past.std))
    return np.nan_to_num(ratio(values - mean, spread * (spread > 1e-12 * abs(mean))))
