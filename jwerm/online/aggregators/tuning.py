"""Keeps the latest rows, and tunes a half-life on them at a cadence."""

from typing import NamedTuple, Protocol

import numpy as np

from jwerm import backends
from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.durations import Unit
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.models.linear.model import Linear
from jwerm.numerics.problems import (
    Forgetting,
    LinearProblem,
    LinearSettings,
    Solver,
    Spans,
    SweepBlock,
)
from jwerm.online.aggregators.descent import Evaluation, PastLoss, descend
from jwerm.online.safeguards.admission import Admission
from jwerm.online.safeguards.warm_up import newest, rows_to_warm_up
from jwerm.online.schedule import Groups, IndexedRows
from jwerm.online.timeline import Timeline

RANGE = 256
"""The half-life stays within this factor of its start."""
FIRST_TUNING = 64


class Descent(Protocol):
    """The settings of `jwerm.Gradient`."""

    @property
    def first(self) -> tuple[float, Unit]: ...
    @property
    def every(self) -> int: ...
    @property
    def history(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...


class TuningState(NamedTuple):
    log_half_life: Reals  # For each memory,
    step: Integers  # and the step at which it was last tuned.
    past: Ragged[IndexedRows]  # For each model.


class Tuner:
    """A row ages those before it by the half-life that was tuned on still earlier rows.

    So a new half-life applies from then on, and the fit never has to be rebuilt.
    """

    def __init__(
        self, rule: Descent, model: Linear, timeline: Timeline, schema: Schema, engine: Engine
    ) -> None:
        if timeline.pooled and not timeline.shared:
            raise InputError(
                'Gradient tuning gives a pooled model one half-life; leave out memory="series", '
                "or select the mix or the leader."
            )
        self._rule, self._timeline, self._per_second = rule, timeline, schema.per_second
        self._engine, self._features = backends.alone(engine), schema.width
        ridge, anchor, _ = model.tuned_setting
        settings = LinearSettings(np.log([2]), np.zeros(1), ridge, anchor, np.full(1, np.inf))
        self._problem = LinearProblem(Forgetting.DECAY, Solver.PENALISED, model.intercept, settings)
        self._first, self._unit = np.log(float(rule.first[0])), rule.first[1]

    def init(self, like: IndexedRows, models: int, memories: int) -> TuningState:
        steps = np.zeros(memories, np.int64)
        return TuningState(np.full(memories, self._first), steps, Ragged.empty(like, models))

    def step(
        self, state: TuningState, admitted: Admission, groups: Groups
    ) -> tuple[TuningState, Reals, Reals]:
        """Give the rate of decay at each admitted row, and the half-life behind each new row."""
        rows = admitted.rows_by_release
        before = np.broadcast_to(np.exp(state.log_half_life), rows.counts.shape)
        state, applied = self._applied(state, rows)
        each = Ragged(applied, rows.counts)
        _, latest = newest(before, each, applied > 0, admitted.newly_known, groups.owners)
        return state, np.log(2) / applied, groups.unsorted(latest)

    def _applied(self, state: TuningState, new: Ragged[IndexedRows]) -> tuple[TuningState, Reals]:
        """Give the half-life that each of the new rows applies."""
        rule, (step, counts) = self._rule, (new.rows.step, new.counts)
        early = np.where(step < FIRST_TUNING, 0, 1 << np.log2(np.maximum(step, 1)).astype(int))
        due = np.where(step < rule.every, early, step // rule.every * rule.every)
        memory = self._timeline.sequence(ragged.owners(counts))
        past, logs, done = state.past.joined(new), state.log_half_life.copy(), state.step.copy()
        half_lives = np.empty(len(step))
        for now in np.unique(due):
            rows = np.flatnonzero(due == now)
            behind = np.unique(memory[rows][done[memory[rows]] < now])
            if behind.size:
                logs[behind], done[behind] = self._tuned(past, logs, behind, now), now
            half_lives[rows] = np.exp(logs[memory[rows]])
        since = done[self._timeline.sequence(np.arange(len(counts)))] - rule.history
        return TuningState(logs, done, past.after(self._first_needed(past, since))), half_lives

    def _first_needed(self, past: Ragged[IndexedRows], since: Integers) -> Integers:
        """Give the first row of each model's warm-up, for a backtest that scores from a step on."""
        (rows, counts), models = past, np.arange(len(since))
        scored = np.minimum(ragged.count_up_to(rows.step, counts, since - 1, models), counts - 1)
        horizon = np.append(rows.fit_horizon, 0)[ragged.starts(counts) + scored]
        known = ragged.count_up_to(self._timeline.stamps(rows), counts, horizon, models)
        first = np.maximum(known - rows_to_warm_up(self._features), 0)
        step = np.append(rows.step, 0)[ragged.starts(counts) + first]  # No time is cut in two.
        return ragged.count_up_to(rows.step, counts, step - 1, models)

    def _tuned(self, past: Ragged[IndexedRows], logs: Reals, memories: Integers, now: int) -> Reals:
        models, shared = np.arange(len(past.counts)), self._timeline.shared
        limit = np.full(len(models), now)
        end = ragged.count_up_to(past.rows.step, past.counts, limit - 1, models)
        first = np.minimum(self._first_needed(past, limit - self._rule.history), end)
        chosen = np.isin(self._timeline.sequence(models), memories)
        rows, counts = past.between(first, np.where(chosen, end, first))
        counts, timed = counts[chosen], self._unit is Unit.TIME
        series, complete = ragged.owners(counts), is_complete(rows.values)
        elapsed = ragged.gaps(rows.time, counts)
        values, starts = np.where(complete[:, None], rows.values, 0), ragged.starts(counts)
        block = SweepBlock(
            Spans(starts, counts, starts, counts, 0 * counts),
            values,
            weights=rows.weights * complete,
            queries=values[:, :-1],
            known=ragged.count_up_to(self._timeline.stamps(rows), counts, rows.fit_horizon, series),
            gaps=elapsed / self._per_second if timed else 1.0 * (elapsed != 0),
        )
        is_scored = complete & (rows.step >= now - self._rule.history)
        by_series = PastLoss(self._engine, self._problem, block, rows.score_weights * is_scored)

        def summed(point: Reals) -> Evaluation:
            losses, slopes = by_series(point.repeat(len(counts)))
            return losses.sum(keepdims=True), slopes.sum(keepdims=True)

        bounds = self._first - np.log(RANGE), self._first + np.log(RANGE)
        loss = summed if shared else by_series
        return descend(loss, logs[memories], bounds, self._rule.learning_rate, self._rule.steps)
