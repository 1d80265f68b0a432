"""The one sweep behind a backtest and a forecaster: rows in, forecasts out, in bounded memory."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jwerm import backends
from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.prefetch import one_ahead
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows, Schema
from jwerm.models.learner import LearnerState
from jwerm.numerics.problems import Answers
from jwerm.online.aggregators import rounds
from jwerm.online.aggregators.fallback import Fallback, blended, with_parts
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.aggregators.leader import Leader
from jwerm.online.aggregators.mix import Mix
from jwerm.online.aggregators.rounds import Online
from jwerm.online.aggregators.tuning import Tuner, Tuning
from jwerm.online.intervals.calibration import Intervals
from jwerm.online.intervals.widths import IntervalQueries
from jwerm.online.naive import naive
from jwerm.online.naive.naive import Naive, NaiveForecasts
from jwerm.online.options import OUTPUTS, feed_of, require_clock
from jwerm.online.recipe import Recipe
from jwerm.online.safeguards import interim
from jwerm.online.safeguards.admission import Admission
from jwerm.online.safeguards.beginning import Beginning, Lean
from jwerm.online.safeguards.experts import Experts
from jwerm.online.safeguards.interim import Interim
from jwerm.online.safeguards.warm_up import Extremes, WarmUp, newest
from jwerm.online.schedule import Groups, Schedule
from jwerm.online.screen.screen import ScreenedRows, ScreenState
from jwerm.online.timeline import Timeline, TimelineState
from jwerm.weights.grid import require_long_enough

T = TypeVar("T")


class State(NamedTuple):
    """All that a stream has learnt. Saved files name its arrays by these fields."""

    moment: TimelineState
    warm_up: WarmUp
    interim: Reals
    screening: ScreenState
    extremes: Extremes
    naive: Naive
    beginning: Beginning
    fits: LearnerState
    tuning: Tuning | None
    choice: Online | None
    fallback: Fallback | None
    intervals: Intervals | None


class Fitted(NamedTuple):
    """A block's rows, in their order, once they are fitted and before they are mixed."""

    schedule: Schedule
    screened: ScreenedRows  # Of the rows that have just become known.
    targets: Reals  # Those of the turn's table that may teach a rule.
    answers: Answers  # Of every scheme that is fitted, full history included.
    baseline: Reals  # Full history's, or where that has no fit, the longest memory's that has.
    naive: NaiveForecasts
    lean: Lean
    interim: Interim | None
    extremes: Extremes
    rows: Integers  # How many the fits hold.
    clipped: Flags  # Predicted from a feature that was pulled in to its range.
    half_lives: Reals | None  # The tuned ones.
    experts: Reals | list[Reals]  # Where there is no rule, the forecast alone.


class Step(NamedTuple):
    """What was predicted for a block of rows, in their order."""

    fitted: Fitted
    forecast: Reals
    ends: Reals  # (rows, 2 * levels): each interval's lower end, then its upper end.
    chosen: Reals | None  # The leader's place, or the tuned half-life.
    shares: Reals | None  # (marked rows, experts) of the mix.

    @property
    def is_warm(self) -> Flags:
        """Which rows were forecast from a fit."""
        return ~np.isnan(self.fitted.baseline)

    def scored(self, rows: Rows) -> Flags:
        return self.is_warm & ~np.isnan(rows.values[:, -1]) & (rows.score_weights > 0)


class Pipeline:
    """Forecasts each row as it arrives, and learns from it once its target is known.

    It holds only the settings. Its methods take a state and return the next, changing nothing.
    """

    def __init__(self, recipe: Recipe, timeline: Timeline, schema: Schema, engine: Engine) -> None:
        require_clock(schema, recipe.counts_time or timeline.counts_time)
        require_long_enough(recipe.weights, schema.spacing)
        timeline = timeline.on(schema)
        self.recipe, self.timeline, self.engine, self.schema = recipe, timeline, engine, schema
        feed = feed_of(schema, recipe.max_rows)
        self.sweep = recipe.method.sweep(recipe.fitted_weights, feed, engine, recipe.tuned)
        self._experts = Experts(recipe, engine)
        self.rule: Mix | Leader | None = None
        self._tuner: Tuner | None = None
        if isinstance(recipe.select, Gradient) and recipe.tuned:
            self._tuner = Tuner(recipe.select, recipe.tuned[1], recipe, timeline, schema)
        elif recipe.select == "leader":
            self.rule = Leader(recipe.candidates, recipe.baseline, recipe.preference, recipe.score)
        else:
            experts = recipe.candidates + len(naive.NAMES)
            self.rule = Mix(experts, recipe.baseline, engine, recipe.mixed_by)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another processor may lack this one's instruction set.
        engine = self.engine.name, len(backends.devices_of(self.engine))
        return _rebuilt, (self.recipe, self.timeline, self.schema, *engine)

    def on(self, schema: Schema) -> "Pipeline":
        """For later rows, from which the clock may have learnt more, or which have none."""
        counts_time = self.recipe.counts_time or self.timeline.counts_time
        if schema.clock == self.schema.clock or (schema.clock and not counts_time):
            return self
        return Pipeline(self.recipe, self.timeline, schema, self.engine)

    def start(self, series: int, whole: int = 1) -> State:
        """Before any rows. With ``whole`` at 0, only the parts that each series has to itself."""
        width = self.schema.width
        moment = self.timeline.start(width, series, whole)
        models, memories = (
            whole if one else series for one in (self.timeline.pooled, self.timeline.shared)
        )
        return State(
            moment,
            WarmUp.start(width, models),
            interim.start(series),
            ScreenState.start(moment.waiting, models, self.timeline.members(self.schema, series)),
            Extremes._make(np.full((2, models), np.nan)),
            Naive.start(series),
            Beginning.start(width, models),
            self.sweep.start(models),
            self._tuner.start(moment.waiting, models, memories) if self._tuner else None,
            Online.start(self.rule, memories) if self.rule else None,
            Fallback.start(memories) if isinstance(self.rule, Mix) else None,
            Intervals.start(len(self.recipe.levels), series) if self.recipe.levels else None,
        )

    def grown(self, state: State, series: int) -> State:
        """With room for so many series."""
        more = series - len(state.moment.known)
        return ragged.concatenate(state, self.start(more, whole=0)) if more else state

    def advance(self, state: State, rows: Rows, entering: bool = True) -> tuple[State, Step]:
        """Take the next rows. Those that are not ``entering`` are only predicted."""
        return self._finish(*self._fit(state, rows, (), entering, None), None)

    def steps(
        self,
        state: State,
        blocks: Iterable[tuple[Rows, Flags, T]],
        keep: Collection[str],
        overlapped: bool,
    ) -> Iterator[tuple[State, Step, T]]:
        """``advance`` through blocks of rows and their marks, and hand back what came with each.

        Of the rows that are marked, it also gives the mix's shares and a linear model's
        coefficients. If ``overlapped``, the next block is fitted while this one is mixed and the
        caller has it.
        """

        def fitted(state: State) -> Iterator[tuple[State, Fitted, Flags, T]]:
            for rows, marked, rest in blocks:
                state, block = self._fit(state, rows, keep, True, marked)
                yield state, block, marked, rest

        for fits, block, marked, rest in one_ahead(
            fitted(state), overlapped and self.sweep.overlaps
        ):
            state = fits._replace(
                choice=state.choice, fallback=state.fallback, intervals=state.intervals
            )
            state, step = self._finish(state, block, marked)
            yield state, step, rest

    def _fit(
        self,
        state: State,
        rows: Rows,
        keep: Collection[str],
        entering: bool,
        marked: Flags | None,
    ) -> tuple[State, Fitted]:
        """All but the choice and the intervals, on which nothing else depends."""
        schedule = Schedule.taken(
            self.timeline, state.moment, rows, self.schema.per_second, entering
        )
        view, loss = schedule.by_model, self.recipe.method.loss
        queries = view.queries("stale" in keep)
        if marked is not None and self.recipe.method.is_linear:
            queries = queries._replace(marked=view.sorted(marked))
        is_warming = (
            state.fits.used < np.maximum(state.warm_up.rows, state.screening.started)
        ).any()
        admitted = Admission(state.warm_up, state.screening, schedule, queries)
        (learnt, counts), targets = admitted.screened.rows, admitted.screened.rulings.target
        wanted, held = view.unsorted(admitted.wanted), view.unsorted(queries.known)

        state, half_lives, answers = self._sweep(state, admitted, view, keep)
        extremes, bounds = state.extremes.advance(
            Ragged(targets, counts), admitted.newly_known, view.owners
        )
        bounds = jax.tree.map(view.unsorted, bounds)
        answers = self._experts.checked(
            view.unsorted_answers(answers, marked), bounds, rows.values[:, -1]
        )
        baseline = self._experts.baseline(answers, wanted)

        known = naive.Targets(schedule.clock(learnt), targets, learnt.weights)
        remembered, simple = state.naive.follow(schedule, known, learnt.series, loss)
        beginning, caution = state.beginning.advance(admitted)
        caution = caution._replace(at=np.arange(len(wanted))[view.asked][caution.at])
        experts = self._experts.of(answers, baseline, simple.values, caution, bounds, held)

        sums, in_warm_up = state.interim, None
        if is_warming:
            warming = ~wanted & is_complete(rows.values[:, :-1])
            sums, in_warm_up = interim.advance(sums, schedule, warming, loss)
        state = state._replace(
            moment=schedule.after,
            warm_up=admitted.warm_up,
            interim=sums,
            screening=admitted.screening,
            extremes=extremes,
            naive=remembered,
            beginning=beginning,
        )
        return state, Fitted(
            schedule=schedule,
            screened=admitted.screened,
            targets=admitted.targets,
            answers=answers,
            baseline=baseline,
            naive=simple,
            lean=caution.lean(simple),
            interim=in_warm_up,
            extremes=bounds,
            rows=held,
            clipped=wanted & view.unsorted(admitted.screened.clipped),
            half_lives=half_lives,
            experts=experts,
        )

    def _sweep(
        self, state: State, admitted: Admission, view: Groups, keep: Collection[str]
    ) -> tuple[State, Reals | None, Answers]:
        """Move the fits on. Under gradient tuning, also gives each new row's half-life."""
        (rows, counts), pace, half_lives = admitted.screened.rows, None, None
        if self._tuner is not None and state.tuning is not None:
            before = np.broadcast_to(np.exp(state.tuning.log_half_life), counts.shape)
            tuning, applied = self._tuner.advance(state.tuning, admitted.rows_by_release)
            latest = newest(
                before, Ragged(applied, counts), applied > 0, admitted.newly_known, view.owners
            )[1]
            state, pace, half_lives = (
                state._replace(tuning=tuning),
                np.log(2) / applied,
                view.unsorted(latest),
            )
        outputs = {*keep, *self._experts.needs}
        fits = self.sweep.append(state.fits, rows.values, rows.weights, rows.time, counts, pace)
        fits, answers = self.sweep.advance(fits, admitted.queries, admitted.fitted, outputs)
        if any(name in keep for name in OUTPUTS):
            answers = admitted.with_early(answers, self.sweep, outputs)
        return state._replace(fits=fits), half_lives, answers

    def _choose(
        self, state: State, block: Fitted, marked: Flags | None
    ) -> tuple[State, Reals, Reals | None, Reals | None]:
        """The forecasts, the leader's places or tuned half-lives, and the marked rows' shares."""
        schedule, before, loss = block.schedule, state.choice, self.recipe.mixed_by
        if self.rule is None or before is None:
            return state, block.experts[0], block.half_lives, None
        choice, issued, shares = rounds.advance(
            self.rule, before, schedule, schedule.by_memory, block.experts, block.targets, marked
        )
        state, forecast = state._replace(choice=choice), issued[:, -1]
        if state.fallback is None:
            return state, forecast, issued[:, 0], None
        if loss.predicts_scores:  # A score cannot stand in for a target.
            return state, forecast, None, shares
        simple = np.transpose(block.experts[-len(naive.NAMES) :])
        fallback, parts = state.fallback.advance(
            schedule, forecast, simple, block.lean, block.targets, loss
        )
        shares = None if shares is None else with_parts(shares, parts[marked])
        return state._replace(fallback=fallback), blended(forecast, simple, parts), None, shares

    def _finish(self, state: State, block: Fitted, marked: Flags | None) -> tuple[State, Step]:
        schedule, targets = block.schedule, block.targets
        state, forecast, chosen, shares = self._choose(state, block, marked)
        floor = -np.inf if self.recipe.method.loss.predicts_scores else block.extremes.floor
        last_value, steps_ahead = block.naive.values[0], block.naive.steps_ahead
        if block.interim is not None:
            is_interim = ~np.isnan(block.interim.forecast)
            forecast, last_value = np.where(
                is_interim, block.interim.forecast, [forecast, last_value]
            )
            steps_ahead = np.where(is_interim, block.interim.steps_ahead, steps_ahead)
            floor = np.where(is_interim, block.interim.floor, floor)
        forecast, ends = np.maximum(forecast, floor), np.empty((len(forecast), 0))
        if state.intervals is not None:
            by_season = block.naive.errors[2] + (forecast - block.naive.values[2]) ** 2
            by_season[np.isnan(by_season + block.baseline)] = np.inf
            asked = IntervalQueries(
                forecast, last_value, steps_ahead, by_season, block.naive.season
            )
            intervals, widths = state.intervals.advance(
                self.recipe.levels, schedule, asked, block.baseline, targets
            )
            state = state._replace(intervals=intervals)
            ends = interval_ends(forecast, widths, floor)
        return state, Step(block, forecast, ends, chosen, shares)


def interval_ends(forecast: Reals, half_widths: Reals, floor: Reals | float) -> Reals:
    """As in a `Step`."""
    lower, upper = np.maximum(forecast - half_widths.T, floor), forecast + half_widths.T
    return np.stack([lower.T, upper.T], axis=2).reshape(len(forecast), 2 * len(lower))


def _rebuilt(
    recipe: Recipe, timeline: Timeline, schema: Schema, engine: str, devices: int
) -> Pipeline:
    return Pipeline(recipe, timeline, schema, backends.revived(engine, devices))
