"""The simple forecasts that a backtest is judged against.

They take the rows as they are. A baseline that shared the screen would also share its mistakes, and
so hide them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.data.rows import Data
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.evaluation.survey import FirstPass
from jwerm.losses import Loss
from jwerm.models.learner import LearnerState
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline
from jwerm.online.naive import naive
from jwerm.online.naive.naive import Naive, NaiveForecasts, Review, Targets
from jwerm.online.pipeline import State
from jwerm.online.plain import PlainPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.schedule import Schedule
from jwerm.weights import Weights

NAMES = "full history", *naive.NAMES


class FittedBaselineState(NamedTuple):
    """The state of the baseline's own pipeline, and its predictions of the latest block."""

    pipeline: State[LearnerState]
    predictions: Float[np.ndarray, " rows"]


class FittedBaseline(Accumulator[FittedBaselineState, ForecastOutput]):
    """One scheme that is fitted beside a backtest's pipeline, to the same blocks."""

    def __init__(self, scheme: Weights, beside: ForecastPipeline, data: Data) -> None:
        recipe = beside.recipe.alone(scheme)
        self.pipeline = PlainPipeline(recipe, beside.timeline, data, beside.engine)

    def init(self) -> FittedBaselineState:
        return FittedBaselineState(self.pipeline.init(self.pipeline.schema.count), np.empty(0))

    def update(self, state: FittedBaselineState, output: ForecastOutput) -> FittedBaselineState:
        after, own = self.pipeline.step(state.pipeline, output.block._replace(marked=None))
        return FittedBaselineState(after, own.predicted.only[0])

    def restored(self, state: FittedBaselineState) -> FittedBaselineState:
        """Fill the caches of a state that was read from a file."""
        fits = self.pipeline.learner.restored(state.pipeline.predictor)
        return state._replace(pipeline=state.pipeline._replace(predictor=fits))


class BaselinesState(NamedTuple):
    """What the baselines have learnt, and their totals on the scored rows.

    Attributes:
        naive: What the naive forecasts keep of the targets.
        losses: The weighted sums of the losses, in the order of `NAMES`.
        weights: The sums of the rows' weights.
        seasonal_losses: The losses of the latest block under seasonal naive.
    """

    naive: Naive
    losses: Float[np.ndarray, "baselines series"]
    weights: Float[np.ndarray, " series"]
    seasonal_losses: Float[np.ndarray, " rows"]


class Baselines(Accumulator[BaselinesState, ScoredOutput]):
    """Scores full history and the naive forecasts, with the season that the first pass found."""

    def __init__(self, recipe: Recipe, first_pass: FirstPass) -> None:
        self._loss, self._score = recipe.loss, recipe.score
        self.season, self._rhythm = first_pass.season, first_pass.rhythm
        self._series = len(first_pass.rhythm.season)

    def init(self) -> BaselinesState:
        review = Review.none(self._series)._replace(rhythm=self._rhythm)
        return BaselinesState(
            naive=Naive.init(self._series)._replace(review=review),
            losses=np.zeros((len(NAMES), self._series)),
            weights=np.zeros(self._series),
            seasonal_losses=np.empty(0),
        )

    def update(self, state: BaselinesState, output: ScoredOutput) -> BaselinesState:
        learnt, forecasts = self._naive_step(state.naive, output.schedule)
        full = output.predicted.baseline
        if output.unscreened is not None:
            full = np.where(np.isnan(output.unscreened), full, output.unscreened)
        last, mean, seasonal = naive_losses(self._score, forecasts.values, full, output.target)
        losses = self._score(full, output.target), last, mean, seasonal

        weights = output.block.rows.score_weights * output.is_scored
        sums = [self._sum_scored(weights * own, output) for own in losses]
        total_weights = state.weights + self._sum_scored(weights, output)
        return BaselinesState(learnt, state.losses + sums, total_weights, seasonal)

    def losses(self, state: BaselinesState, series: int | None = None) -> dict[str, float]:
        """Give the mean losses of one series, or of all."""
        which = slice(None) if series is None else [series]
        weight = state.weights[which].sum()
        return self.named(state.losses[:, which].sum(axis=1) / (weight or np.nan))

    def named(self, means: Float[np.ndarray, " baselines"]) -> dict[str, float]:
        """Name the mean losses, which come in the order of `NAMES`."""
        losses = dict(zip(NAMES, means.tolist(), strict=True))
        if self._score.predicts_probability:  # They are repeated with the best fixed confidence.
            for name in "last value", "seasonal":
                losses[name] = float(self._score(losses[name], losses[name]))
        if self.season is None:
            del losses["seasonal"]
        return losses

    def _naive_step(self, state: Naive, schedule: Schedule) -> tuple[Naive, NaiveForecasts]:
        table = schedule.table
        targets = Targets(schedule.clock(table), table.values[:, -1], table.weights)
        known, series = schedule.by_series.learnt((targets, table.series)).rows
        return state.step(schedule, known, series, self._loss, reviews=np.empty(0, np.int64))

    def _sum_scored(
        self, values: Float[np.ndarray, " rows"], output: ScoredOutput
    ) -> Float[np.ndarray, " series"]:
        terms = np.where(output.is_scored, values, 0)
        if self._series == 1:
            return terms.sum(keepdims=True)
        return np.bincount(output.block.rows.series, terms, self._series)


def naive_losses(
    score: Loss,
    forecasts: Float[np.ndarray, "3 rows"],
    full_history: Float[np.ndarray, " rows"],
    target: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, "3 rows"]:
    """Give the losses of the last value, the running mean and seasonal naive.

    Seasonal naive falls back on the last value, and the other two on full history.

    A repeated target would often have an infinite loss if it is a count or a class. A count of 0 is
    therefore raised to a half. For a class, the chance of a change is given in place of the loss,
    and `Baselines.named` makes a loss of its mean.
    """
    last, mean, seasonal = forecasts
    last = np.where(np.isnan(last), full_history, last)
    mean = np.where(np.isnan(mean), full_history, mean)
    seasonal = np.where(np.isnan(seasonal), last, seasonal)
    if score.predicts_probability:
        mean = np.where(np.isin(mean, (0, 1)), full_history, mean)
        last, seasonal = (own + target - 2 * own * target for own in (last, seasonal))
        return np.stack([last, score(mean, target), seasonal])
    values = np.stack([last, mean, seasonal])
    if score.predicts_counts:
        values[values == 0] = 0.5
    return score(values, target)
