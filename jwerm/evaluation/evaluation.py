"""The accumulators of a backtest, joined into one."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Data
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.baselines import FittedBaseline, FittedBaselineState
from jwerm.evaluation.counts import Coverage, CoverageState, FitCounts, FitCountsState
from jwerm.evaluation.experts import ExpertLosses, ExpertSums
from jwerm.evaluation.feature_scale import FeatureScale, FeatureScaleState
from jwerm.evaluation.half_lives import SchemeHalfLives
from jwerm.evaluation.outputs import Outputs, OutputsState
from jwerm.evaluation.recorder import Recorder, RecorderState
from jwerm.evaluation.retraining import CadenceScores, CadenceScoresState
from jwerm.evaluation.schemes import describe
from jwerm.evaluation.scores import Scores, ScoresState
from jwerm.evaluation.survey import survey
from jwerm.evaluation.time_index import TimeIndex
from jwerm.online.chunks import ChunkedState
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, are_scored
from jwerm.online.pipeline import Block
from jwerm.online.recipe import MIXED
from jwerm.weights import Expanding, Weights


class EvaluationState(NamedTuple):
    """One field for each accumulator, which is None if the backtest has no use for it."""

    current: FittedBaselineState | None
    unscreened: FittedBaselineState | None
    scores: ScoresState
    experts: ExpertSums | None
    cadences: CadenceScoresState | None
    fit_counts: FitCountsState
    coverage: CoverageState
    recorder: RecorderState
    feature_scale: FeatureScaleState
    outputs: OutputsState


class BacktestState(NamedTuple):
    """All that changes as a backtest runs, after so many of its rows."""

    rows: int
    pipeline: ChunkedState
    evaluation: EvaluationState


class Evaluation(Accumulator[EvaluationState, ForecastOutput]):
    """Steps the fitted baselines, and then hands each block to the other accumulators.

    Attributes:
        want: The optional fields of the predictions that the accumulators need.
        current_label: The name of the user's present scheme or forecasts, if they were given.
    """

    def __init__(
        self,
        pipeline: ForecastPipeline,
        data: Data,
        keep: Collection[str],
        current: Weights | Reals | None,
    ) -> None:
        recipe, schemes = pipeline.recipe, pipeline.learner.schemes
        self.ages = Ages(data, pipeline.timeline.pooled)
        self.current = self.current_label = None
        self._outside = None
        if isinstance(current, np.ndarray):
            self._outside, self.current_label = current, "own forecasts"
        elif current is not None:
            self.current = FittedBaseline(current, pipeline, data)
            self.current_label = str(describe(self.current.pipeline.recipe, self.ages)["label"][0])

        self.first_pass = survey(data, pipeline.timeline)
        has_outliers = self.first_pass.set_aside.size or self.first_pass.recurred.size
        self.unscreened = FittedBaseline(Expanding(), pipeline, data) if has_outliers else None

        self.times = TimeIndex(data, pipeline.timeline)
        self.half_lives = SchemeHalfLives(pipeline, self.ages)
        self.scores = Scores(pipeline, self.first_pass, self.times, self.ages)
        self.experts = ExpertLosses(pipeline.experts, recipe.score) if pipeline.experts else None
        self.cadences = CadenceScores(recipe, schemes) if recipe.model.judges_cadences else None
        self.fit_counts = FitCounts(schemes)
        self.coverage = Coverage(data.schema.count, len(recipe.levels))
        self.recorder = Recorder(pipeline, self.half_lives, len(data), self.times.panel_length)
        self.feature_scale = FeatureScale(data.schema.width)
        self.outputs = Outputs(data, recipe, keep)
        self.want = {*keep, "stale"} if self.cadences else set(keep)
        self._marks_all = MIXED in keep

    def init(self) -> EvaluationState:
        return EvaluationState(
            current=self.current.init() if self.current else None,
            unscreened=self.unscreened.init() if self.unscreened else None,
            scores=self.scores.init(),
            experts=self.experts.init() if self.experts else None,
            cadences=self.cadences.init() if self.cadences else None,
            fit_counts=self.fit_counts.init(),
            coverage=self.coverage.init(),
            recorder=self.recorder.init(),
            feature_scale=self.feature_scale.init(),
            outputs=self.outputs.init(),
        )

    def update(self, state: EvaluationState, output: ForecastOutput) -> EvaluationState:
        current = unscreened = cadences = None
        if self.current and state.current:
            current = self.current.update(state.current, output)
        if self.unscreened and state.unscreened:
            unscreened = self.unscreened.update(state.unscreened, output)

        is_scored, said = are_scored(output), current.predictions if current else None
        if self._outside is not None:
            said = self._outside[output.schedule.new.number]
            is_scored &= ~np.isnan(said)
        scored = ScoredOutput(
            *output,
            target=np.ascontiguousarray(output.block.rows.values[:, -1]),
            is_scored=is_scored,
            is_set_aside=self._are_set_aside(output.schedule.new.number),
            series_steps=self.times.series_steps(output.block.at),
            panel_steps=self.times.panel_steps(output.block.at),
            current=said,
            unscreened=unscreened.predictions if unscreened else None,
        )
        if self.cadences and state.cadences:
            cadences = self.cadences.update(state.cadences, scored)
        return EvaluationState(
            current=current,
            unscreened=unscreened,
            scores=self.scores.update(state.scores, scored),
            experts=self.experts.update(state.experts, scored)
            if self.experts and state.experts
            else None,
            cadences=cadences,
            fit_counts=self.fit_counts.update(state.fit_counts, scored),
            coverage=self.coverage.update(state.coverage, scored),
            recorder=self.recorder.update(state.recorder, scored),
            feature_scale=self.feature_scale.update(state.feature_scale, scored),
            outputs=self.outputs.update(state.outputs, scored),
        )

    def marked(self, block: Block) -> Block:
        """Mark the rows of a block whose coefficients and shares the plots will need."""
        if self._marks_all:
            return block._replace(marked=np.ones(len(block.rows.series), bool))
        steps = self.times.panel_steps(block.at)
        return block._replace(marked=self.recorder.rows_to_mark(block.rows, steps))

    def restored(self, state: EvaluationState) -> EvaluationState:
        """Fill the caches of a state that was read from a file."""
        if self.current and state.current:
            state = state._replace(current=self.current.restored(state.current))
        if self.unscreened and state.unscreened:
            state = state._replace(unscreened=self.unscreened.restored(state.unscreened))
        return state

    def _are_set_aside(self, numbers: Integers) -> Flags:
        """Flag the outliers among some rows, whose numbers are consecutive."""
        set_aside, first = self.first_pass.set_aside, numbers[0]
        start, stop = set_aside.searchsorted([first, first + len(numbers)])
        flags = np.zeros(len(numbers), bool)
        flags[set_aside[start:stop] - first] = True
        return flags
