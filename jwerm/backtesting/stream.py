"""The one sweep behind a backtest: rows in, forecasts out, in bounded memory."""

from collections.abc import Collection
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.history import LastValue, Screening, WarmUp
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.timeline import Timeline
from jwerm.engines import Engine
from jwerm.engines.interface import Answers
from jwerm.models import LinearSweep
from jwerm.selection import Mix, tamed


class Step(NamedTuple):
    """What was predicted for a block of rows."""

    forecast: Reals
    last_value: Reals
    answers: Answers  # Of every scheme that is fitted, full history included.


class _Queries(NamedTuple):
    features: Reals
    known: Integers
    fitted: Integers
    voided: Flags  # In the warm-up, or short of a feature.


class Stream:
    """Forecasts each row as it arrives, and learns from it once its target is known."""

    def __init__(
        self,
        recipe: Recipe,
        timeline: Timeline,
        features: int,
        engine: Engine,
        max_rows: int | None,
    ) -> None:
        self.recipe, self.timeline, self.engine = recipe, timeline, engine
        self.sweep = LinearSweep(
            recipe.fitted_weights, recipe.penalties, recipe.intercept, features, engine, max_rows
        )
        self.warm_up = WarmUp()
        self.rows = 0
        self._baseline = recipe.baseline
        # The mixer's last expert must always have a forecast. In the default it is the last value;
        # otherwise it is full history, and `_experts` gives the schemes in the mixer's order.
        schemes = np.arange(recipe.schemes)
        self._experts = np.append(schemes[schemes != self._baseline], self._baseline)
        self._screening = Screening(features + 1) if recipe.is_default else None
        self._mix = Mix(recipe.schemes + 1 if recipe.is_default else len(self._experts), engine)
        self._last_value = LastValue()
        self._waiting = np.empty((0, features + 1))  # Rows whose targets are not yet known.

    @property
    def shares(self) -> Reals:
        """Each scheme's part in the latest forecast, then that of the expert beside the grid."""
        if self.recipe.is_default:
            return self._mix.shares
        shares = np.zeros(self.recipe.schemes + 1)
        shares[self._experts] = self._mix.shares
        return shares

    @property
    def set_aside(self) -> Integers:
        """The rows with an absurd cell, those still within the delay included."""
        if (screening := deepcopy(self._screening)) is None:
            return np.empty(0, dtype=np.int64)
        screening.release(self._waiting)
        return screening.set_aside

    def advance(self, rows: Reals, keep: Collection[str] = ()) -> Step:
        """Take the next rows of (features, target)."""
        self._waiting = np.vstack([self._waiting, rows])
        self.rows += len(rows)
        return self._step(rows[:, :-1], np.arange(self.rows - len(rows), self.rows), keep)

    def forecast(self, queries: Reals) -> Reals:
        """What would be predicted for these rows if they came next, with no more targets."""
        forecast, size = np.empty(len(queries)), self.sweep.block_size()
        for start in range(0, len(queries), size):
            block = queries[start : start + size]
            at = self.rows + start + np.arange(len(block))
            forecast[start : start + size] = deepcopy(self)._step(block, at, ()).forecast
        return forecast

    def _step(self, queries: Reals, at: Integers, keep: Collection[str]) -> Step:
        known = np.minimum(self.timeline.known(at), self.rows)
        fitted = np.minimum(self.timeline.fitted(at), self.rows)
        before = self.rows - len(self._waiting)
        new, self._waiting = np.split(self._waiting, [known[-1] - before])
        self.warm_up.watch(new)
        voided = (fitted < self.warm_up.rows) | ~is_complete(queries)
        last_value = self._last_value.after(new[:, -1])[known - before]
        block = _Queries(queries, known, fitted, voided)
        if self._screening is None:
            forecast, answers = self._plain(new, block, keep)
        else:
            forecast, answers = self._screened(self._screening, new, block, keep)
        return Step(forecast, last_value, answers)

    def _plain(self, new: Reals, block: _Queries, keep: Collection[str]) -> tuple[Reals, Answers]:
        self.sweep.append(new)
        answers = self.sweep.advance(block.features, block.fitted, {"leverage", *keep})
        predictions, leverage = answers.predictions, np.asarray(answers.leverage)
        experts = tamed(predictions, leverage, predictions[self._baseline])[self._experts]
        experts[-1, block.voided] = np.nan
        self._mix.reveal(new[:, -1])
        return self._mix.advance(experts, block.known), answers

    def _screened(
        self, screening: Screening, new: Reals, block: _Queries, keep: Collection[str]
    ) -> tuple[Reals, Answers]:
        released = screening.release(new)
        # The first rows are judged together, so none of them may be used before the last is known.
        fitted = np.where(block.known >= screening.started, block.fitted, 0)
        after = np.minimum(block.known - released.start, len(released.rows))
        queries = np.clip(block.features, released.low[after], released.high[after])
        last_value = np.where(block.voided, np.nan, released.last_value[after])
        held_back = len(new) > len(released.rows)
        self._mix.reveal(
            (new if held_back else released.rows[len(released.rows) - len(new) :])[:, -1]
        )

        answers = Answers.blank(self.sweep.schemes, len(queries), self.sweep.features, keep)
        forecast = np.empty(len(queries))

        def run(rows: slice, at: slice) -> None:
            self.sweep.append(released.rows[rows])
            if len(fitted[at]):
                part = self.sweep.advance(queries[at], fitted[at], keep, out=answers.at(at))
                experts = np.vstack([self.engine.fence(part.predictions), last_value[at]])
                forecast[at] = self._mix.advance(experts, block.known[at])

        row = query = 0
        for retracted_at, column, usual in released.retractions:
            unaware = int(np.searchsorted(after, retracted_at, side="right"))
            run(slice(row, retracted_at), slice(query, unaware))
            row, query = retracted_at, unaware
            self.sweep.hold_constant(column, usual)
            if column == self.sweep.features:
                self._mix.forget()
        run(slice(row, None), slice(query, None))
        return forecast, answers
