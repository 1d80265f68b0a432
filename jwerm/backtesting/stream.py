"""The one sweep behind a backtest and a forecaster: rows in, forecasts out, in bounded memory."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jwerm import engines, ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting import online
from jwerm.backtesting.history import WarmUp, ceiling, last_value, newest
from jwerm.backtesting.online import Online
from jwerm.backtesting.options import feed_of, require_clock
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.screen import Screening
from jwerm.backtesting.screened import Guard, Judged, without_weightless
from jwerm.backtesting.timeline import Entries, Moment, Timeline
from jwerm.backtesting.tuning import Tuner, Tuning
from jwerm.backtesting.turn import Turn, View
from jwerm.engines import Engine
from jwerm.engines.interface import Answers
from jwerm.errors import InputError
from jwerm.features.data import Arrivals, Schema
from jwerm.losses import Custom, Poisson
from jwerm.models.sweep import SweepState
from jwerm.overlap import one_ahead
from jwerm.ragged import Ragged
from jwerm.selection.gradient import Gradient
from jwerm.selection.intervals import Intervals
from jwerm.selection.leader import Leader
from jwerm.selection.mix import Mix, hedged, tamed

T = TypeVar("T")


class State(NamedTuple):
    """All that a stream has learnt. Saved files name its arrays by these fields."""

    moment: Moment
    warm_up: WarmUp
    last_value: Reals  # Each series' newest known target, and its step.
    fits: SweepState
    guard: Guard | None
    tuning: Tuning | None
    choice: Online | None
    intervals: Online | None
    largest: Reals | None  # Each model's largest target, under the Poisson loss.


class Step(NamedTuple):
    """What was predicted for a block of rows, in their order."""

    forecast: Reals
    baseline: Reals  # Full history's, or where that has no fit, the longest memory's that has.
    rows: Integers  # How many the fits hold.
    ceiling: Reals | None  # No forecast is higher.
    half_widths: Reals  # (rows, levels)
    chosen: Reals | None  # The leader's place, or the tuned half-life.
    answers: Answers  # Of every scheme that is fitted, full history included.
    clipped: Flags  # Predicted from a feature that was pulled in to its fence.
    last_value: Reals  # (rows, 2), as in the state.
    step: Integers  # On the timeline.
    set_aside: Entries | None  # Earlier rows that the screen has just passed over.
    shares: Reals | None  # (marked rows, experts) of the mix.


class _Fitted(NamedTuple):
    """What the fits hand on about the new rows."""

    answers: Answers
    voided: Flags  # In the warm-up, or short of a feature.
    half_lives: Reals | None
    rows: Integers
    judged: Judged | None = None
    ceiling: Reals | None = None


class _Begun(NamedTuple):
    """A block that is fitted, and is still to be mixed."""

    turn: Turn
    marked: Flags | None
    fitted: _Fitted
    last_value: Reals
    baseline: Reals
    experts: Reals | list[Reals]  # Where there is no rule, the forecast alone.


class Stream:
    """Forecasts each row as it arrives, and learns from it once its target is known.

    It holds only the settings. Its methods take a state and return the next, changing nothing.
    """

    def __init__(self, recipe: Recipe, timeline: Timeline, schema: Schema, engine: Engine) -> None:
        require_clock(schema, recipe.counts_time or timeline.counts_time)
        self.recipe, self.timeline, self.engine, self._schema = recipe, timeline, engine, schema
        feed = feed_of(schema, recipe.max_rows)
        self.sweep = recipe.method.sweep(recipe.fitted_weights, feed, engine, recipe.tuned)
        self._baseline = recipe.baseline
        experts = max(recipe.schemes, self._baseline + 1)
        self.rule: Mix | Leader | None = None
        self._tuner: Tuner | None = None
        if isinstance(recipe.select, Gradient) and recipe.tuned:
            self._tuner = Tuner(recipe.select, recipe.tuned[1], recipe, timeline, schema)
        elif recipe.select == "leader":
            self.rule = Leader(experts, self._baseline, recipe.preference, recipe.score)
        else:
            self.rule = Mix(experts + recipe.is_default, self._baseline, engine, recipe.mixed_by)
        self._intervals = Intervals(recipe.levels) if recipe.levels else None

    def __reduce__(self) -> tuple[Any, ...]:
        # Another processor may lack this one's instruction set.
        engine = self.engine.name, len(engines.devices_of(self.engine))
        return _rebuilt, (self.recipe, self.timeline, self._schema, *engine)

    def start(self, series: int, whole: int = 1) -> State:
        """Before any rows. With ``whole`` at 0, only the parts that each series has to itself."""
        moment = self.timeline.start(self._schema.width, series, whole)
        models, memories = (
            whole if one else series for one in (self.timeline.pooled, self.timeline.shared)
        )
        fits, nothing = self.sweep.start(models), np.full((series, 2), np.nan)
        guard = Guard(Screening.start(moment.waiting, models), fits, nothing)
        return State(
            moment,
            WarmUp.start(self._schema.width, models),
            nothing,
            fits,
            guard if self.recipe.is_default else None,
            self._tuner.start(moment.waiting, models, memories) if self._tuner else None,
            Online.start(self.rule, memories) if self.rule else None,
            Online.start(self._intervals, series) if self._intervals else None,
            np.zeros(models) if isinstance(self.recipe.method.loss, Poisson) else None,
        )

    def grown(self, state: State, series: int) -> State:
        """With room for so many series."""
        more = series - len(state.last_value)
        return ragged.concatenate(state, self.start(more, whole=0)) if more else state

    def advance(
        self,
        state: State,
        rows: Arrivals,
        keep: Collection[str] = (),
        entering: bool = True,
        marked: Flags | None = None,
    ) -> tuple[State, Step]:
        """Take the next rows. Those that are not ``entering`` are only predicted.

        Of those that are ``marked``, it also gives the mix's shares and a linear model's
        coefficients.
        """
        return self._finish(*self._begin(state, rows, keep, entering, marked))

    def steps(
        self,
        state: State,
        blocks: Iterable[tuple[Arrivals, Flags, T]],
        keep: Collection[str],
        overlapped: bool,
    ) -> Iterator[tuple[State, Step, T]]:
        """``advance`` through blocks of rows and their marks, and hand back what came with each.

        If ``overlapped``, the next block is fitted while this one is mixed and the caller has it.
        """

        def begun(state: State) -> Iterator[tuple[State, _Begun, T]]:
            for rows, marked, rest in blocks:
                state, block = self._begin(state, rows, keep, True, marked)
                yield state, block, rest

        wanted = overlapped and self.sweep.overlaps
        for fits, block, rest in one_ahead(begun(state), wanted):
            state = fits._replace(choice=state.choice, intervals=state.intervals)
            state, step = self._finish(state, block)
            yield state, step, rest

    def _begin(
        self,
        state: State,
        rows: Arrivals,
        keep: Collection[str],
        entering: bool,
        marked: Flags | None,
    ) -> tuple[State, _Begun]:
        """All but the choice and the intervals, on which nothing else depends."""
        turn = Turn.taken(self.timeline, state.moment, rows, self._schema.per_second, entering)
        last_values, latest = last_value(state.last_value, turn, turn.table.values[:, -1])
        state, fitted = self._fit(
            state._replace(moment=turn.after, last_value=last_values), turn, keep, marked
        )
        if state.largest is not None:
            largest, highest = ceiling(state.largest, turn)
            state, fitted = state._replace(largest=largest), fitted._replace(ceiling=highest)
            if self.recipe.is_default:
                capped = np.minimum(fitted.answers.predictions, highest)
                fitted = fitted._replace(answers=fitted.answers._replace(predictions=capped))
        baseline = self._longest(fitted)
        self._require_scores(fitted.answers.predictions, rows.values[:, -1])
        experts = self._experts(fitted, baseline)
        return state, _Begun(turn, marked, fitted, latest, baseline, experts)

    def _finish(self, state: State, block: _Begun) -> tuple[State, Step]:
        turn, _, fitted, latest, baseline, _ = block
        state, forecast, chosen, shares = self._choose(state, block)
        state, half_widths = self._bound(state, turn, forecast)
        clipped = ~fitted.voided & (fitted.judged is not None and fitted.judged.clipped)
        return state, Step(
            forecast,
            baseline,
            fitted.rows,
            fitted.ceiling,
            half_widths,
            chosen,
            fitted.answers,
            clipped,
            latest,
            turn.new.step,
            fitted.judged.set_aside if fitted.judged else None,
            shares,
        )

    def _fit(
        self, state: State, turn: Turn, keep: Collection[str], marked: Flags | None
    ) -> tuple[State, _Fitted]:
        view, method = turn.by_model, self.recipe.method
        keep = {*keep, *["trouble"] * method.is_searched}
        lessons, queries = (
            without_weightless(view.learnt(turn.table)),
            view.queries("stale" in keep),
        )
        if marked is not None and method.is_linear:
            queries = queries._replace(marked=view.sorted(marked))
        warm_up = state.warm_up.after(Ragged(lessons.rows.values, lessons.counts), view.passed)
        voided = (queries.known < warm_up.rows[view.owners]) | ~is_complete(queries.features)
        state, voided = state._replace(warm_up=warm_up), view.unsorted(voided)
        held = view.unsorted(queries.known)

        if state.guard is None:
            state, pace, half_lives = self._tune(state, view, lessons, view.known)
            rows, counts = lessons
            fits = self.sweep.append(state.fits, rows.values, rows.weights, rows.time, counts, pace)
            wanted = (
                {*keep, "leverage"} if isinstance(self.rule, Mix) and method.has_leverage else keep
            )
            fits, answers = self.sweep.advance(fits, queries, view.fitted, wanted)
            fitted = _Fitted(view.unsorted_answers(answers, marked), voided, half_lives, held)
            return state._replace(fits=fits), fitted

        judged = Judged(self.engine, state.guard, turn, lessons, queries)
        state, pace, half_lives = self._tune(state, view, judged.lessons, judged.after)
        fits, guard, answers = judged.fit(self.sweep, state.fits, pace, keep)
        fitted = _Fitted(view.unsorted_answers(answers, marked), voided, half_lives, held, judged)
        return state._replace(fits=fits, guard=guard), fitted

    def _tune(
        self, state: State, view: View, lessons: Ragged[Entries], known: Integers
    ) -> tuple[State, Reals, Reals | None]:
        """The rate of decay that each lesson applies, and the half-life behind each forecast."""
        if self._tuner is None or state.tuning is None:
            return state, np.zeros(lessons.counts.sum()), None
        tuning, applied = self._tuner.advance(state.tuning, lessons)
        before = np.broadcast_to(np.exp(state.tuning.log_half_life), lessons.counts.shape)
        latest = newest(before, Ragged(applied, lessons.counts), applied > 0, known, view.owners)[1]
        return state._replace(tuning=tuning), np.log(2) / applied, view.unsorted(latest)

    def _longest(self, fitted: _Fitted) -> Reals:
        predictions = fitted.answers.predictions
        baseline = np.where(fitted.voided, np.nan, predictions[self._baseline])
        lacking = np.flatnonzero(np.isnan(baseline) & ~fitted.voided)
        if lacking.size and self.recipe.method.is_costly:
            others = predictions[[*self.recipe.remembering, *self.recipe.preference]][:, lacking]
            baseline[lacking] = others[np.isnan(others).argmin(axis=0), np.arange(lacking.size)]
        return baseline

    def _require_scores(self, predictions: Reals, targets: Reals) -> None:
        """Gains are ratios of losses, and the mix doubts an expert by such a ratio too."""
        for loss in {self.recipe.score, self.recipe.mixed_by}:
            if isinstance(loss, Custom):
                values = loss(predictions, targets)
                bad = ~((values >= 0) & (values < np.inf)) & ~np.isnan(predictions - targets)
                for scheme, row in np.argwhere(bad)[:1]:
                    raise InputError(
                        f"The function {loss.name} is {values[scheme, row]:g} for the prediction "
                        f"{predictions[scheme, row]:g} of the target {targets[row]:g}. A score "
                        "must be finite and 0 or more; make it so, or name another as score."
                    )

    def _experts(self, fitted: _Fitted, baseline: Reals) -> Reals | list[Reals]:
        predictions, judged, rule = fitted.answers.predictions, fitted.judged, self.rule
        if fitted.ceiling is not None:
            predictions, baseline = (np.minimum(v, fitted.ceiling) for v in (predictions, baseline))
        if rule is None:
            return [np.where(fitted.voided | np.isnan(predictions[-1]), baseline, predictions[-1])]

        if isinstance(rule, Leader) or not self.recipe.method.has_leverage:
            experts = predictions[: rule.experts].copy()
        elif judged is None:
            leverage = np.asarray(fitted.answers.leverage)[: rule.experts]
            experts = tamed(
                predictions[: rule.experts], leverage, baseline, self.recipe.method.loss
            )
        else:
            experts = [*self.engine.fence(predictions), judged.last_value]
        own = experts[self._baseline]
        experts[self._baseline] = np.where(fitted.voided | np.isnan(own), baseline, own)
        if isinstance(rule, Mix) and rule.loss.domain:
            experts = hedged(rule.loss, np.asarray(experts), baseline, fitted.rows)
        return experts

    def _choose(
        self, state: State, block: _Begun
    ) -> tuple[State, Reals, Reals | None, Reals | None]:
        turn, marked, fitted, _, _, experts = block
        judged, rule = fitted.judged, self.rule
        if rule is None or state.choice is None:
            return state, experts[0], fitted.half_lives, None
        targets = turn.table.values[:, -1] if judged is None else judged.targets
        screen = (online.NO_SETBACKS, False) if judged is None else (judged.setbacks, judged.mute)
        choice, issued, shares = online.advance(
            rule, state.choice, turn, turn.by_memory, experts, targets, *screen, marked
        )
        chosen = issued[:, 0] if isinstance(rule, Leader) else None
        return state._replace(choice=choice), issued[:, -1], chosen, shares

    def _bound(self, state: State, turn: Turn, forecast: Reals) -> tuple[State, Reals]:
        if self._intervals is None or state.intervals is None:
            return state, np.empty((len(forecast), 0))
        # How many of its series' rows, itself included, await their targets as a row is forecast.
        view = turn.by_series
        in_flight = view.unsorted(ragged.counted_from(view.waiting + 1, view.new) - view.known)
        inputs, targets = np.stack([forecast, in_flight]), turn.table.values[:, -1]
        intervals, widths, _ = online.advance(
            self._intervals, state.intervals, turn, view, inputs, targets
        )
        return state._replace(intervals=intervals), widths


def _rebuilt(
    recipe: Recipe, timeline: Timeline, schema: Schema, engine: str, devices: int
) -> Stream:
    return Stream(recipe, timeline, schema, engines.revived(engine, devices))
