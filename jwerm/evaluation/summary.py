"""Reads the final states of a backtest, and works out the figures and tables of its result."""

from datetime import timedelta

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals
from jwerm.common.durations import Unit
from jwerm.data.rows import Data
from jwerm.evaluation import sources
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.changes.sample import Sample
from jwerm.evaluation.changes.table import Changes, find_changes
from jwerm.evaluation.evaluation import BacktestState, Evaluation
from jwerm.evaluation.latest_memory import LatestMemory
from jwerm.evaluation.lookup import RowLabels
from jwerm.evaluation.outputs import RowOutputs
from jwerm.evaluation.retraining import Retraining
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.evaluation.scores import ScoreSummary
from jwerm.evaluation.shares import Shares
from jwerm.evaluation.trail import Trail
from jwerm.online.chunks import ChunkedState
from jwerm.online.families.families import GRID
from jwerm.online.forecasting import ForecastPipeline

_LONGEST_SECONDS = 1e13  # A timedelta cannot hold much more.


class BacktestSummary:
    """It keeps neither the user's table nor the fitted baselines, so that a result stays small.

    It does keep a `Sample` of the rows, of bounded size, in which to look for changes.

    Args:
        data: The arranged input.
        fed: What the pipeline read; see `RowOutputs`.

    Attributes:
        losses: The mean losses on all the scored rows.
        ordinary_losses: Those on the rows that are not set aside.
        shares: The shares in the latest forecast; in a panel, their means.
        half_life: The memory of that forecast in steps; in a panel, the median.
        steps: How many distinct times the longest history has.
    """

    def __init__(
        self,
        pipeline: ForecastPipeline,
        evaluation: Evaluation,
        state: BacktestState,
        data: Data,
        fed: Data,
    ) -> None:
        self._pipeline, self._state = pipeline, state.pipeline
        self._recorder, self._half_lives = evaluation.recorder, evaluation.half_lives
        self._totals = totals = state.evaluation._replace(current=None, unscreened=None)
        self.data = data.without_values()
        self.labels = RowLabels(self.data, data.index)
        self.ages = evaluation.ages
        self.steps = int(self.ages.steps.max())
        self.current_label = evaluation.current_label
        self.rows = RowOutputs(totals.outputs, evaluation.first_pass, data, fed)
        self._sample = Sample(data, fed, evaluation.first_pass.set_aside, pipeline.timeline.pooled)

        self.scores = ScoreSummary(evaluation.scores, totals.scores)
        self.losses = self.scores.losses()
        self.ordinary_losses = self.scores.losses(ordinary=True)
        self.gains = self.scores.gains()

        self._memory = LatestMemory(pipeline, state.pipeline, self.scores, self._half_lives)
        # A series that was never forecast has no say.
        has_many = len(self._memory.half_life) > 1
        self._active = self.scores.scored_rows > 0 if has_many else slice(None)
        self.shares = Shares._make(part[self._active].mean(axis=0) for part in self._memory.shares)
        self.half_life = _lower_median(self._memory.half_life[self._active])
        self.experts, self.sources = self._experts(state.pipeline), self._sources()
        if sources.is_mostly_nonlinear(self.sources):
            self.gains = self.gains._replace(is_memory=False)

    def _experts(self, state: ChunkedState) -> Records:
        names, losses, shares = (GRID,), np.array([self.losses.forecast]), np.ones(1)
        families, aggregator = self._pipeline.experts, self._pipeline.aggregator
        if families and self._totals.experts and aggregator:
            names, (losses, _) = families.names, self._totals.experts.means()
            each = state.gathered(lambda own: aggregator.family_shares(own.aggregator))
            shares = np.asarray(each)[self._active].mean(axis=0)
        return tabulate({"family": np.array(names), "loss": losses, "share": shares})

    def _sources(self) -> dict[str, float]:
        recipe, families = self._pipeline.recipe, self._pipeline.experts
        losses, causes = sources.of_grid(recipe, self.ordinary_losses, self._half_lives.of_longest)
        if families and self._totals.experts:
            _, members = self._totals.experts.means()
            losses, causes = np.append(losses, members), np.append(causes, families.causes)
        repeats = self.shares.last_value + self.shares.seasonal >= sources.NOTABLE_SHARE
        gain, has_trend = self.gains.baseline.estimate, self._sample.has_trend()
        return sources.split(gain, losses, causes, bool(repeats), has_trend)

    def coverage(self) -> dict[float, float]:
        shares = self._totals.coverage.overall().tolist()
        return dict(zip(self._pipeline.recipe.levels, shares, strict=True))

    def half_life_duration(self) -> timedelta | None:
        if not self.data.schema.per_second:
            return None
        each = self._memory.half_life * self._half_lives.per_step(Unit.TIME)
        seconds = _lower_median(each[self._active])
        return timedelta(seconds=seconds) if seconds < _LONGEST_SECONDS else None

    def row_half_lives(self) -> Float[np.ndarray, " rows"]:
        """Give the half-life behind each forecast, for a rule that picks one fit."""
        unit = self._pipeline.recipe.tuned
        model = self._series_unless(self._pipeline.timeline.coupled)
        if unit is None:
            return self.rows.leaders_half_lives(self._half_lives.with_full_history, model)
        return self.rows.tuned_half_lives(self._half_lives.per_step(unit), model)

    def sample_weight(self) -> Float[np.ndarray, " rows"]:
        timeline, weightings = self._pipeline.timeline, len(self._pipeline.recipe.memories)
        usable = self.rows.learnt_from(120 + 16 * weightings, "Sample weights")
        ages, memory = Ages(self.data, timeline.pooled), self._series_unless(timeline.shared)
        return self._memory.weights(ages, usable, self.data.weights, memory)

    def scheme_table(self) -> Records:
        recipe = self._pipeline.recipe
        chunk, longest = self._state.holding(int(self.ages.counts.argmax()))
        columns = self._pipeline.learner.sizes(chunk.predictor.fits, longest) | {
            "memory": self._half_lives.of_longest,
            "loss": self.losses.schemes,
            "ordinary_loss": self.ordinary_losses.schemes,
            "share": self.shares.schemes,
            "no_fit": self._totals.scores.no_fit,
            **self._totals.fit_counts.columns(),
        }
        of_grid = {name: values[: recipe.schemes] for name, values in columns.items()}
        return tabulate(describe(recipe, self.ages) | of_grid)

    def retraining(self, schemes: Records) -> Retraining | None:
        if self._totals.cadences is None:
            return None
        labels = [*schemes.label.tolist(), "full history"][: self._pipeline.recipe.candidates]
        return self._totals.cadences.table(labels, self._pipeline.timeline.refit_every, self.steps)

    def series_table(self) -> Records:
        scores, every_series = self.scores, range(self.data.schema.count)
        losses = [scores.losses(series) for series in every_series]
        gains = [scores.gains(series) for series in every_series]
        columns = {
            "series": self.data.series_labels,
            "rows": self.data.counts,
            "scored_rows": scores.scored_rows,
            "loss": [own.forecast for own in losses],
            "baseline_loss": [own.baselines["full history"] for own in losses],
            "last_value_loss": [own.baselines["last value"] for own in losses],
            "gain": [own.baseline.estimate for own in gains],
            "gain_low": [own.baseline.low for own in gains],
            "gain_high": [own.baseline.high for own in gains],
            "forgetting_helps": [own.forgetting_helps for own in gains],
            "half_life": np.where(scores.scored_rows, self._memory.half_life, np.nan),
        }
        if self.current_label:
            columns["current_loss"] = [own.current for own in losses]
        coverage = self._totals.coverage.by_series()
        for level, shares in zip(self._pipeline.recipe.levels, coverage, strict=True):
            columns[f"coverage_{level:g}"] = shares
        return tabulate({name: np.asarray(values) for name, values in columns.items()})

    def changes(self) -> Changes:
        return find_changes(self._sample, self._pipeline.recipe.loss, self.data, self.labels)

    def trail(self) -> Trail:
        loss_steps, losses = self.scores.through_time()
        if not self.current_label:
            del losses["current"]
        marks = self._recorder.summary(self._totals.recorder)
        loss_time, mark_time = self.labels.times_at(loss_steps, marks.step)
        return Trail(
            target=self.rows.columns["target"],
            loss_time=loss_time,
            losses=losses,
            mark_time=mark_time,
            half_life=marks.half_life,
            last_value_share=marks.last_value_share,
            coefficients=marks.coefficients,
            baseline_coefficients=marks.baseline_coefficients,
            feature_scale=self._totals.feature_scale.deviations,
            _labels=self.labels,
        )

    def _series_unless(self, are_joined: bool) -> Int[np.ndarray, " rows"]:
        """Give each row's series, or 0 for all if the series are joined."""
        if self.data.series is None or are_joined:
            return np.broadcast_to(0, len(self.data))
        return self.data.series


def _lower_median(values: Reals) -> float:
    """Give one of the values, so that infinities do no harm."""
    return float(np.quantile(values, 0.5, method="lower"))
