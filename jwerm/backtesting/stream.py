"""The one sweep behind a backtest: rows in, forecasts out, in bounded memory."""

from collections.abc import Collection
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.history import LastValue, WarmUp
from jwerm.backtesting.mixes import DefaultMix, GridMix, Queries
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.timeline import Timeline
from jwerm.engines import Engine
from jwerm.engines.interface import Answers
from jwerm.models import LinearSweep


class Step(NamedTuple):
    """What was predicted for a block of rows; see ``Mixed``."""

    forecast: Reals
    answers: Answers
    clipped: Flags
    last_value: Reals
    set_aside: Integers  # In the whole history so far.


class Stream:
    """Forecasts each row as it arrives, and learns from it once its target is known."""

    def __init__(self, recipe: Recipe, timeline: Timeline, features: int, engine: Engine) -> None:
        self.recipe, self.timeline, self.engine = recipe, timeline, engine
        sweep = LinearSweep(
            recipe.fitted_weights,
            recipe.penalties,
            recipe.intercept,
            features,
            engine,
            recipe.max_rows,
        )
        self.mix = (
            DefaultMix(sweep, recipe.baseline)
            if recipe.is_default
            else GridMix(sweep, recipe.schemes, recipe.baseline)
        )
        self.rows = 0
        self._warm_up, self._last_value = WarmUp(), LastValue()
        self._waiting = np.empty((0, features + 1))  # Rows whose targets are not yet known.

    @property
    def set_aside(self) -> Integers:
        """The rows with an absurd cell, those still within the delay included."""
        return self.mix.set_aside_after(self._waiting)

    def advance(self, rows: Reals, keep: Collection[str] = ()) -> Step:
        """Take the next rows of (features, target)."""
        self._waiting = np.vstack([self._waiting, rows])
        self.rows += len(rows)
        return self._step(rows[:, :-1], np.arange(self.rows - len(rows), self.rows), keep)

    def forecast(self, features: Reals) -> tuple[Reals, Flags]:
        """What would be predicted for these rows if they came next, and which were clipped."""
        forecast, clipped = np.empty(len(features)), np.empty(len(features), bool)
        rows, size = self.rows + np.arange(len(features)), self.mix.sweep.block_size()
        for at in (slice(start, start + size) for start in range(0, len(rows), size)):
            step = deepcopy(self)._step(features[at], rows[at], ())
            forecast[at], clipped[at] = step.forecast, step.clipped
        return forecast, clipped

    def _step(self, features: Reals, rows: Integers, keep: Collection[str]) -> Step:
        known = np.minimum(self.timeline.known(rows), self.rows)
        fitted = np.minimum(self.timeline.fitted(rows), self.rows)
        before = self.rows - len(self._waiting)
        new, self._waiting = np.split(self._waiting, [known[-1] - before])
        self._warm_up.watch(new)
        voided = (fitted < self._warm_up.rows) | ~is_complete(features)
        last_value = self._last_value.after(new[:, -1])[known - before]
        mixed = self.mix.advance(new, Queries(features, known, fitted, voided), keep)
        return Step(*mixed, last_value, self.mix.set_aside)
