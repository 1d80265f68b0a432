"""The default on one series, a row at a time, for as long as nothing unusual happens."""

import math
from bisect import bisect_right
from collections import deque

import numpy as np

from jwerm import backends
from jwerm.backends.live import Live, LiveState
from jwerm.backends.native import Native
from jwerm.common.arrays import Reals
from jwerm.data.rows import LARGEST
from jwerm.history.history import History
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.online.forecasting import ForecastState
from jwerm.online.naive.naive import NAMES, REVIEWS, SEASONS_BACK
from jwerm.online.naive.seasons import WINDOW
from jwerm.online.screen.outliers import safe
from jwerm.online.screen.sentinels import free_of_codes


class SingleRows:
    """Runs ahead of a history, on a copy of its state. It declines what it could get wrong.

    That is any value that the screen might have to judge, a first negative target, and a review.
    The kernel fits and mixes. The naive forecasts are followed here.
    """

    @classmethod
    def of(cls, history: History) -> "SingleRows | None":
        """If this is the default's mix on one series that is no longer young."""
        pipeline, state = history.pipeline, history.state
        recipe, timeline, waiting = pipeline.recipe, pipeline.timeline, state.timeline.waiting
        engine, learner = backends.alone(pipeline.engine), pipeline.learner
        chosen = state.aggregator
        if (
            not (isinstance(engine, Native) and isinstance(learner, LeastSquaresLearner))
            or not (chosen and chosen.fallback and chosen.fallback.has_ended)
            or not (recipe.model.bounds_leverage and recipe.score.is_squared)
            or recipe.levels
            or history.schema.series
            or history.schema.weighted
            or timeline.counts_time
            or timeline.has_cadence
            or state.predictor.beginning.is_young[0]
            or len(waiting.time) != timeline.delay.value
            or ((waiting.weights != 1) | (waiting.score_weights != 1)).any()
        ):
            return None
        ranges = state.predictor.screen.ranges
        limits = np.vstack(safe(ranges)).clip(-LARGEST, LARGEST)
        if not history.schema.missing.rest_is_real:
            limits = limits.clip(*free_of_codes(ranges))
            doubted = state.predictor.screen.sentinels.doubted
            limits[:, doubted.column] = doubted.value
        if state.predictor.extremes.floor[0] == 0:
            limits[0, -1] = max(limits[0, -1], 0)
        if ((waiting.values < limits[0]) | (waiting.values > limits[1])).any():
            return None
        kernel = Live(
            engine.level,
            learner.groups[0].batch.settings,
            recipe.baseline,
            recipe.candidates + len(NAMES),
            limits[:, :-1],
            LiveState(
                state.predictor.fits.long_run,
                state.predictor.fits.summaries[0],
                chosen.record.cells,
            ),
            np.hstack([waiting.values, chosen.record.forecasts, chosen.record.issued]),
        )
        return cls(state, kernel, limits[:, -1].tolist(), history.schema.per_second > 0)

    def __init__(
        self, state: ForecastState, kernel: Live, limits: list[float], is_dated: bool
    ) -> None:
        waiting, (lowest, highest) = state.timeline.waiting, limits
        self._kernel, self._lowest, self._highest = kernel, lowest, highest
        self._floor, naive = float(state.predictor.extremes.floor[0]), state.predictor.naive
        self._is_dated, clock = is_dated, waiting.time if is_dated else waiting.step
        self._waiting = deque(zip(clock.tolist(), waiting.values[:, -1].tolist(), strict=True))
        self._step = int(waiting.step[-1]) + 1
        self._total, self._count = naive.sums[0].tolist()
        self._last_time, self._last = int(naive.last.time[0]), float(naive.last.value[0])
        self._times, self._values = (column.tolist() for column in naive.recent.rows)
        rhythm = naive.review.rhythm
        self._season, self._slack = int(rhythm.season[0]), int(rhythm.spacing[0]) // 2
        times = naive.times[0]
        self._to_review = int(REVIEWS[REVIEWS.searchsorted(times, side="right")] - times)
        self._learn_oldest()

    @property
    def has_season(self) -> bool:
        return self._season > 0

    def takes(self, target: float) -> bool:
        return not (target < self._lowest or target > self._highest)

    def forecast(self, features: Reals, time: int) -> float | None:
        """The next row's, or None if it needs the whole stream. Nothing moves on."""
        if self._to_review <= 0:
            return None
        naive = (
            self._last,
            self._total / self._count,
            self._seasonal(time if self._is_dated else self._step),
        )
        forecast = self._kernel.forecast(features, naive)
        return None if forecast is None else max(forecast, self._floor)

    def accept(self, target: float, time: int) -> None:
        """Move on past the row that was last forecast."""
        self._kernel.accept(target)
        self._waiting.append((time if self._is_dated else self._step, target))
        self._step += 1
        self._learn_oldest()

    def _learn_oldest(self) -> None:
        """The next row's arrival will make its target known."""
        time, target = self._waiting.popleft()
        self._times.append(time)
        self._values.append(target)
        self._to_review -= 1
        if not math.isnan(target):
            self._last_time, self._last = time, target
            self._total += target
            self._count += 1

    def _seasonal(self, time: int) -> float:
        if not self._season:
            return self._last
        wanted = time + (self._last_time + self._slack - time) // self._season * self._season
        for _ in range(SEASONS_BACK):
            at = bisect_right(self._times, min(wanted + self._slack, self._last_time)) - 1
            if at < max(len(self._times) - WINDOW, 0):
                break
            if self._times[at] >= wanted - self._slack and not math.isnan(self._values[at]):
                return self._values[at]
            wanted -= self._season
        return self._last
