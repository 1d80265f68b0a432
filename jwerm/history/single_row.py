"""Runs the default on one series a row at a time, for as long as nothing unusual happens."""

import math
from bisect import bisect_right
from collections import deque
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from jwerm import backends
from jwerm.backends.live import Live, LiveFamilies, LiveRelu, LiveState
from jwerm.backends.native import Native
from jwerm.common.arrays import Reals
from jwerm.data.rows import LARGEST
from jwerm.history.history import History
from jwerm.history.single_intervals import IssuedRow, SingleIntervals
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.online.aggregators.mix import MixAggregator
from jwerm.online.aggregators.mixers import Simplex
from jwerm.online.families.learners import CATCHING_UP
from jwerm.online.forecasting import ForecastState
from jwerm.online.naive.naive import NAMES, REVIEWS, SEASONS_BACK
from jwerm.online.naive.seasons import WINDOW
from jwerm.online.screen.outliers import safe
from jwerm.online.screen.sentinels import free_of_codes

ForecastRow: TypeAlias = list[float]
"""One row of a `ForecastTable`."""


class _Families(NamedTuple):
    """The families beside the grid, as the kernel takes them, and the layer's present fit."""

    settings: LiveFamilies
    state: tuple[Reals, Reals, tuple[tuple[Reals, Reals], ...]]
    waiting: Reals
    layer: LiveRelu | None
    rows_to_refit: float


class SingleRows:
    """Runs ahead of a history, on a copy of its state. It declines what it could get wrong.

    That is any value that the screen might have to judge, a first negative target, a review and a
    refit of the layer. The kernel fits and mixes. The layer and the naive forecasts are here, and
    `SingleIntervals` adds any intervals.
    """

    @classmethod
    def of(cls, history: History) -> "SingleRows | None":
        """Make one if this is the default's mix on one series that is no longer young."""
        pipeline, state = history.pipeline, history.state
        engine = backends.alone(pipeline.engine)
        learner = pipeline.learner
        mix = state.aggregator
        has_kernel = isinstance(engine, Native) and isinstance(learner, LeastSquaresLearner)
        if not (has_kernel and mix and mix.fallback and mix.fallback.has_ended):
            return None
        if not (learner.renews_at_every_time and _is_plain(history)):
            return None
        limits = _ordinary_limits(history)
        waiting = state.timeline.waiting.values
        if ((waiting < limits[0]) | (waiting > limits[1])).any():
            return None
        levels = pipeline.recipe.levels
        intervals = SingleIntervals.of(state.intervals, levels) if state.intervals else None
        if levels and intervals is None:
            return None
        fits, families = state.predictor.fits, _families(history, engine.level)
        if families is None:
            return None
        kernel = Live(
            engine.level,
            learner.scheme_sets[0].problem.settings,
            families.settings,
            pipeline.recipe.baseline,
            pipeline.recipe.candidates + len(NAMES),
            limits[:, :-1],
            LiveState(
                fits.long_run, learner.of_schemes(fits, 0), mix.record.cells, *families.state
            ),
            np.hstack([waiting, mix.record.forecasts, mix.record.issued, families.waiting]),
        )
        is_dated = history.schema.per_second > 0
        return cls(state, kernel, families, intervals, limits[:, -1].tolist(), is_dated)

    def __init__(
        self,
        state: ForecastState,
        kernel: Live,
        families: _Families,
        intervals: SingleIntervals | None,
        target_limits: list[float],
        is_dated: bool,
    ) -> None:
        self._kernel, self._intervals = kernel, intervals
        self._with_intervals: IssuedRow | None = None
        self._asked: tuple[bytes, int] | None = None
        self._issued: ForecastRow | None = None
        self._lowest, self._highest = target_limits
        self._floor = float(state.predictor.extremes.floor[0])
        self._least, self._largest = (float(own[0]) for own in state.predictor.extremes)
        self._is_dated = is_dated
        self._layer, self._rows_to_refit = families.layer, families.rows_to_refit

        waiting = state.timeline.waiting
        times = waiting.time if is_dated else waiting.step
        self._waiting = deque(zip(times.tolist(), waiting.values[:, -1].tolist(), strict=True))
        self._step = int(waiting.step[-1]) + 1

        naive = state.predictor.naive
        self._total, self._count = naive.sums[0].tolist()
        self._last_time = int(naive.last.time[0])
        self._last = float(naive.last.value[0])
        self._times = naive.recent.rows.time.tolist()
        self._values = naive.recent.rows.value.tolist()
        self._season = int(naive.review.rhythm.season[0])
        self._spacing = int(naive.review.rhythm.spacing[0])
        self._long_gap = int(naive.review.rhythm.long_gap[0])
        self._slack = self._spacing // 2
        next_review = REVIEWS[REVIEWS.searchsorted(naive.times[0], side="right")]
        self._times_to_review = int(next_review - naive.times[0])
        self._learn_oldest()

    @property
    def has_season(self) -> bool:
        return self._season > 0

    def takes(self, target: float) -> bool:
        """Tell whether a target is ordinary. NaN is."""
        return not (target < self._lowest or target > self._highest)

    def forecast(self, features: Reals, time: int) -> ForecastRow | None:
        """Forecast the next row, or give None if it needs the pipeline. Nothing moves on."""
        asked = features.tobytes(), time if self._is_dated else self._step
        if asked != self._asked:  # A row is usually forecast, and then added.
            self._asked, self._issued = asked, self._forecast(features, asked[1])
        return self._issued

    def _forecast(self, features: Reals, time: int) -> ForecastRow | None:
        if self._times_to_review <= 0 or self._rows_to_refit <= 0:
            return None
        naive = self._last, self._total / self._count, self._seasonal(time)
        slow = self._layer.predict(features.ravel()) if self._layer else 0.0
        forecast = self._kernel.forecast(features, naive, (slow, self._least, self._largest))
        if forecast is None:
            return None
        forecast = max(forecast, self._floor)
        if self._intervals is None:
            return [forecast]
        further = max(time - self._last_time - self._long_gap, 0)
        steps_ahead = 1 + (further / self._spacing if self._spacing > 0 else 0.0)
        self._with_intervals = self._intervals.around(forecast, steps_ahead)
        return [forecast, *self._with_intervals.ends(self._floor)] if self._with_intervals else None

    def accept(self, target: float, time: int) -> None:
        """Move on past the row that was last forecast."""
        self._kernel.accept(target)
        self._asked = None
        if self._intervals and self._with_intervals:
            self._intervals.accept(self._with_intervals)
        self._waiting.append((time if self._is_dated else self._step, target))
        self._step += 1
        self._learn_oldest()

    def _learn_oldest(self) -> None:
        """Learn the oldest waiting target, which the next row's arrival will make known."""
        time, target = self._waiting.popleft()
        if self._intervals:
            self._intervals.learn(target)
        self._times.append(time)
        self._values.append(target)
        self._times_to_review -= 1
        self._rows_to_refit -= 1
        if not math.isnan(target):
            self._last_time = time
            self._last = target
            self._least, self._largest = min(self._least, target), max(self._largest, target)
            self._total += target
            self._count += 1

    def _seasonal(self, time: int) -> float:
        """Give the latest known target that lies a whole number of seasons back."""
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


def _families(history: History, level: str) -> _Families | None:
    """Give None unless all of the default's families are under way."""
    pipeline, state = history.pipeline, history.state
    learners, own = pipeline.families, state.predictor.families
    mixers = (
        pipeline.aggregator.families if isinstance(pipeline.aggregator, MixAggregator) else None
    )
    records = state.aggregator.families if state.aggregator else None
    if (
        not (learners and own and mixers and records)
        or own.filters.used[0] < CATCHING_UP * own.missed.any()
    ):
        return None
    banks, slow = [(own.filters, records.filters)], np.zeros(len(records.across.issued))
    layer, rows_to_refit = None, math.inf
    if own.layer and records.adapted:
        banks, slow = [*banks, (own.layer.adapted, records.adapted)], own.layer.waiting
        fit = learners.layer.latest_fit(own.layer.fit)
        layer = None if fit is None else LiveRelu(level, fit)
        rows_to_refit = int((learners.layer.next_refit(own.layer.fit) - own.layer.fit.used)[0])
    cells = tuple((filters.summaries[0].rows, record.cells) for filters, record in banks)
    within, across = mixers.within, mixers.across
    if not (isinstance(within, Simplex) and isinstance(across, Simplex)):
        return None
    if not all(len(filters) for filters, _ in cells):
        return None
    shares = (np.hstack(mixer.settings) for mixer in (within, across))
    members = [record.forecasts for _, record in banks]
    waiting = slow, slow, slow, *members, records.across.forecasts, *records.final[1:]
    return _Families(
        LiveFamilies(learners.filters.problem.settings, *shares),
        (records.across.cells, records.final.cells, cells),
        np.column_stack(waiting),
        layer,
        rows_to_refit,
    )


def _is_plain(history: History) -> bool:
    """Tell whether it is one settled series of unweighted rows, with no cadence."""
    recipe, timeline = history.pipeline.recipe, history.pipeline.timeline
    waiting = history.state.timeline.waiting
    return bool(
        recipe.score.is_squared
        and not history.schema.series
        and not history.schema.weighted
        and not timeline.counts_time
        and not timeline.has_cadence
        and not history.state.predictor.beginning.is_young[0]
        and len(waiting.time) == timeline.delay.value
        and (waiting.weights == 1).all()
        and (waiting.score_weights == 1).all()
    )


def _ordinary_limits(history: History) -> Float[np.ndarray, "2 features+1"]:
    """Give each column's lowest and highest value that the safeguards would take no note of."""
    predictor = history.state.predictor
    ranges = predictor.screen.ranges
    limits = np.vstack(safe(ranges)).clip(-LARGEST, LARGEST)
    if not history.schema.missing.rest_is_real:
        limits = limits.clip(*free_of_codes(ranges))
        doubted = predictor.screen.sentinels.doubted
        limits[:, doubted.column] = doubted.value
    if predictor.extremes.floor[0] == 0:
        limits[0, -1] = max(limits[0, -1], 0)
    return limits
