"""The default's forecasts that learn at every row: each stream's own, and the pooled models'."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.backends.engine import Engine
from jwerm.data.rows import Rows, Schema
from jwerm.history.advancing import advance
from jwerm.online.default import forecasting_recipe
from jwerm.online.forecasting import ForecastPipeline, ForecastState, with_guarded
from jwerm.online.timeline import Timeline
from jwerm.transfer.pooled import HALF_LIVES, Pooled, PooledState
from jwerm.transfer.streams import Delay, SortedStream


class AdaptiveForecasts(NamedTuple):
    """One stream's forecasts that use no frozen model.

    Attributes:
        alone: The default backtest of the stream by itself.
        columns: That forecast, the last value, and the pooled models' forecasts. The last value
            stands in wherever one of them has no forecast yet.
    """

    alone: Float[np.ndarray, " rows"] = np.empty(0)
    columns: Float[np.ndarray, "rows adaptive"] = np.empty((0, 3 + len(HALF_LIVES)))

    @property
    def pooled(self) -> Float[np.ndarray, "rows pooled"]:
        """The columns of the pooled models."""
        return self.columns[:, 2:]


class AdaptiveState(NamedTuple):
    """The state of the streams' own pipelines, as one panel, and that of the pooled models."""

    own: ForecastState
    pooled: PooledState


class Adaptive:
    """Forecasts each stream by itself, and all of them pooled."""

    def __init__(self, schema: Schema, delay: Delay, engine: Engine) -> None:
        recipe = forecasting_recipe(
            None, None, loss=None, score=None, select="mix", level=None, max_rows=None, seed=0
        )
        timeline = Timeline.checked(1, "auto", pooled=False, memory=None)
        schema = Schema(schema.width, None, delay.clock, missing=schema.missing)
        self._own = ForecastPipeline(recipe, replace(timeline, delay=delay.length), schema, engine)
        self._pooled = Pooled(schema.width, engine)

    def init(self, streams: int) -> AdaptiveState:
        """Give the state before any rows."""
        return AdaptiveState(self._own.init(streams), self._pooled.init(streams))

    def restored(self, state: AdaptiveState) -> AdaptiveState:
        """Fill the caches of a state that was read from a file."""
        return AdaptiveState(self._own.restored(state.own), self._pooled.restored(state.pooled))

    def step(
        self,
        state: AdaptiveState,
        given: Sequence[SortedStream],
        screened: Sequence[SortedStream],
        done: Sequence[int],
    ) -> tuple[AdaptiveState, list[AdaptiveForecasts]]:
        """Forecast the rows after the first ``done`` of each stream.

        The streams' own pipelines have screens of their own, so they take the rows as given.
        """
        new = list(zip(given, done, strict=True))
        counts = [len(stream.y) - first for stream, first in new]
        ones = np.ones(sum(counts))
        rows = Rows(
            np.vstack([np.column_stack([own.X[first:], own.y[first:]]) for own, first in new]),
            np.concatenate([stream.time[first:] for stream, first in new]),
            np.arange(len(given)).repeat(counts),
            ones,
            ones,
        )
        own = self._own.grown(state.own, len(given))
        own = with_guarded(own, screen=own.predictor.screen.trusting(self._own.schema))
        own, results, _ = advance(self._own, own, rows)
        each_alone = np.split(results.forecasts[:, 0], np.cumsum(counts)[:-1])
        pooled, each_pooled = self._pooled.step(state.pooled, screened)
        found = []
        for stream, first, alone, shared in zip(
            screened, done, each_alone, each_pooled, strict=True
        ):
            last_value = stream.last_value[first:, None]
            columns = np.column_stack([alone, last_value, shared])
            found.append(AdaptiveForecasts(alone, np.where(np.isnan(columns), last_value, columns)))
        return AdaptiveState(own, pooled), found
