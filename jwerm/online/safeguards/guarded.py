"""A learner with its safeguards: the screen before it, and simple forecasts beside it."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jwerm.common.arrays import Flags, Reals, is_complete
from jwerm.common.prefetch import beside
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Schema
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.numerics.problems import Predictions
from jwerm.online.aggregators.tuning import Tuner, TuningState
from jwerm.online.classes.tallies import Tallies
from jwerm.online.families.learners import FamiliesState, FamilyLearners
from jwerm.online.naive.naive import Naive, NaiveForecasts, Targets
from jwerm.online.recipe import KEPT, Recipe
from jwerm.online.safeguards import interim
from jwerm.online.safeguards.admission import Admission
from jwerm.online.safeguards.beginning import Beginning, Caution
from jwerm.online.safeguards.interim import Interim
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.safeguards.warm_up import Extremes, WarmUp
from jwerm.online.schedule import IndexedRows, Schedule
from jwerm.online.screen.screen import ScreenState
from jwerm.online.timeline import Timeline

_ROWS_WORTH_A_THREAD = 512


class GuardedState(NamedTuple):
    """In the order in which a row meets them.

    Attributes:
        warm_up: When each model has rows enough to be scored.
        screen: The ranges of the columns, and the outliers that have been seen.
        tuning: The half-life, if gradient descent tunes one.
        fits: The learner's own.
        families: Those of the experts beside the grid, if there are any.
        extremes: The least and the largest target so far.
        naive: The last value, the running mean and the season.
        beginning: The shrunk fit that a young model falls back on.
        interim: The sums behind the forecasts of the warm-up.
        tallies: The counts of the classes, which stand in for the last three if there are any.
    """

    warm_up: WarmUp
    screen: ScreenState
    tuning: TuningState | None
    fits: LearnerState
    families: FamiliesState | None
    extremes: Extremes
    naive: Naive
    beginning: Beginning
    interim: Reals
    tallies: Tallies | None = None


class Guarded:
    """The predictor of a backtest and of a forecaster.

    Args:
        needs: The optional fields of the learner's predictions that the aggregator uses.
    """

    def __init__(
        self,
        learner: Learner,
        families: FamilyLearners | None,
        recipe: Recipe,
        timeline: Timeline,
        schema: Schema,
        tuner: Tuner | None,
        needs: Collection[str],
    ) -> None:
        self.learner, self._recipe, self._tuner = learner, recipe, tuner
        self.families = families
        self._timeline, self._schema = timeline, schema
        self._needs = {*needs, "status"} if recipe.is_searched else set(needs)

    def init(self, like: IndexedRows, series: int, shared: int) -> GuardedState:
        timeline, features = self._timeline, self._schema.width
        has_classes = self._recipe.loss.predicts_classes
        models = shared if timeline.pooled else series
        memories = shared if timeline.shared else series
        return GuardedState(
            warm_up=WarmUp.init(features, models),
            screen=ScreenState.init(like, models, timeline.members(self._schema, series)),
            tuning=self._tuner.init(like, models, memories) if self._tuner else None,
            fits=self.learner.init(models),
            families=self.families.init(models, memories) if self.families else None,
            extremes=Extremes.init(models),
            naive=Naive.init(series),
            beginning=Beginning.init(features, models),
            interim=interim.init(series),
            tallies=Tallies.init(series, self.learner.outputs) if has_classes else None,
        )

    def step(
        self, state: GuardedState, schedule: Schedule, batch: Batch, want: Collection[str]
    ) -> tuple[GuardedState, GuardedPredictions]:
        groups, loss, new = schedule.by_model, self._recipe.loss, schedule.new

        # Screen the rows that have become known, and fit those that pass.
        admitted = Admission(
            state.warm_up, state.screen, schedule, batch.queries, loss.predicts_classes
        )
        tuning, pace, half_lives = state.tuning, None, None
        if self._tuner is not None and tuning is not None:
            tuning, pace, half_lives = self._tuner.step(tuning, admitted, groups)
        fit_families = None
        if self.families and state.families:
            work = partial(self.families.step, state.families, schedule, admitted)
            is_large = len(batch.queries.known) >= _ROWS_WORTH_A_THREAD
            fit_families = beside(work, is_large and self.learner.overlaps)
        needs, keeps_all = {*want, *self._needs}, any(name in want for name in KEPT)
        fits, predictions = self.learner.step(state.fits, admitted.batch(pace, keeps_all), needs)
        if keeps_all:
            predictions = admitted.with_early(predictions, self.learner, needs)

        # Put the predictions in the rows' order, and hold them to what the loss allows.
        targets = Ragged(admitted.screened.flags.target, admitted.screened.rows.counts)
        extremes, bounds = state.extremes.step(targets, admitted.newly_known, groups.owners)
        bounds = jax.tree.map(groups.unsorted, bounds)
        predictions = groups.unsorted_predictions(predictions, batch.queries.marked)
        self._recipe.score.require_sound(predictions.only, new.values[:, -1])
        if not self._recipe.score.has_slope:  # The mix then goes by the training loss.
            loss.require_sound(predictions.only, new.values[:, -1])
        if loss.has_log_link:
            capped = np.minimum(predictions.values, bounds.ceiling[:, None])
            predictions = predictions._replace(values=capped)

        # Make the simple forecasts that stand beside the fits.
        is_forecast = groups.unsorted(admitted.is_forecast)
        if state.tallies:
            tallies, classes = state.tallies.step(schedule)
            state = state._replace(tallies=tallies)
            simple, caution, in_warm_up = NaiveForecasts.none(), Caution.none(), None
        else:
            state, simple, caution, in_warm_up = self._of_numbers(state, schedule, admitted)
            classes = None

        families, others = fit_families() if fit_families else (None, None)
        after = state._replace(
            warm_up=admitted.warm_up,
            screen=admitted.screen,
            tuning=tuning,
            fits=fits,
            families=families,
            extremes=extremes,
        )
        return after, GuardedPredictions(
            schemes=predictions,
            baseline=self._baseline(predictions, is_forecast),
            naive=simple,
            caution=caution,
            interim=in_warm_up,
            extremes=bounds,
            known=groups.unsorted(batch.queries.known),
            clipped=is_forecast & groups.unsorted(admitted.screened.clipped),
            half_lives=half_lives,
            screened=admitted.screened,
            targets=admitted.targets,
            families=others,
            classes=classes,
        )

    def _of_numbers(
        self, state: GuardedState, schedule: Schedule, admitted: Admission
    ) -> tuple[GuardedState, NaiveForecasts, Caution, Interim | None]:
        """Step the naive forecasts, the beginning and the interim, which classes do not have."""
        groups, loss, learnt = schedule.by_model, self._recipe.loss, admitted.screened.rows.rows
        is_forecast = groups.unsorted(admitted.is_forecast)
        released = Targets(schedule.clock(learnt), admitted.screened.flags.target, learnt.weights)
        naive, simple = state.naive.step(schedule, released, learnt.series, loss)
        beginning, caution = state.beginning.step(
            admitted, groups.sorted(simple.steps_ahead), groups.sorted(simple.times)
        )
        arrival = np.arange(len(is_forecast))[groups.asked]
        caution = caution._replace(at=arrival[caution.at])
        sums, in_warm_up = state.interim, None
        rows_to_start = np.maximum(state.warm_up.rows, state.screen.started)
        if (state.fits.used < rows_to_start).any():
            warming = ~is_forecast & is_complete(schedule.new.values[:, :-1])
            sums, in_warm_up = interim.step(sums, schedule, warming, loss)
        after = state._replace(naive=naive, beginning=beginning, interim=sums)
        return after, simple, caution, in_warm_up

    def _baseline(self, predictions: Predictions, is_forecast: Flags) -> Reals:
        """Give full history's predictions of the rows that are forecast, and NaN for the others."""
        recipe = self._recipe
        baseline = np.where(is_forecast, predictions.only[recipe.baseline], np.nan)
        lacking = np.flatnonzero(np.isnan(baseline) & is_forecast)
        if lacking.size and recipe.model.is_costly:
            others = predictions.only[[*recipe.remembering, *recipe.longest_first]][:, lacking]
            baseline[lacking] = others[np.isnan(others).argmin(axis=0), np.arange(lacking.size)]
        return baseline
