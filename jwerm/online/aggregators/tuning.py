"""Keeps the latest rows, and tunes a half-life on them at a cadence."""

from typing import NamedTuple, Protocol

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_complete, jax_settings
from jwerm.common.buffers import power_of_two
from jwerm.common.durations import Unit
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.models.linear.model import Linear
from jwerm.numerics.descent import TuningRows, descend
from jwerm.numerics.problems import LinearSettings, Solver
from jwerm.numerics.summaries import Summariser
from jwerm.online.safeguards.admission import Admission
from jwerm.online.safeguards.warm_up import newest, rows_to_warm_up
from jwerm.online.schedule import Groups, IndexedRows
from jwerm.online.timeline import Timeline

RANGE = 256
"""The half-life stays within this factor of its start."""
FIRST_TUNING = 64
_LEAST_ROWS = 1100  # One compiled shape serves the default from its first tuning on.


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

    def __init__(self, rule: Descent, model: Linear, timeline: Timeline, schema: Schema) -> None:
        if timeline.pooled and not timeline.shared:
            raise InputError(
                'Gradient tuning gives a pooled model one half-life; leave out memory="series", '
                "or select the mix or the leader."
            )
        self._rule, self._timeline, self._per_second = rule, timeline, schema.per_second
        self._learner = Summariser(Solver.PENALISED, model.intercept, schema.width)
        self._settings = LinearSettings(
            0.0, 0.0, *(float(values[0]) for values in model.tuned_setting)
        )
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
        first = np.maximum(known - rows_to_warm_up(self._learner.features), 0)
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
        columns = (
            np.where(complete[:, None], rows.values, 0),
            rows.weights * complete,
            elapsed / self._per_second if timed else 1.0 * (elapsed != 0),
            ragged.count_up_to(self._timeline.stamps(rows), counts, rows.fit_horizon, series),
            rows.score_weights * complete * (rows.step >= now - self._rule.history),
        )
        shape = (
            power_of_two(len(counts)),
            _LEAST_ROWS * power_of_two(-(-counts.max() // _LEAST_ROWS)),
        )

        def dense(column: np.ndarray) -> np.ndarray:
            table = np.zeros((*shape, *column.shape[1:]), column.dtype)
            table[series, ragged.counted_from(0, counts)] = column
            return table

        with jax_settings():
            found = descend(
                self._learner,
                self._settings,
                np.resize(logs[memories], shape[0]),
                TuningRows._make(map(dense, columns)),
                (self._first - np.log(RANGE), self._first + np.log(RANGE)),
                float(self._rule.learning_rate),
                self._rule.steps,
                shared,
            )
        return np.asarray(found)[: len(memories)]
