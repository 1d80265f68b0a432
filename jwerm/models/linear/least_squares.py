"""Fits the linear model under a whole grid, for every series of a panel, as rows arrive."""

from collections.abc import Collection
from functools import cache, partial

import numpy as np

from jwerm.backends.engine import CELLS_IN_CACHE
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import power_of_two
from jwerm.common.durations import Unit
from jwerm.common.ragged import Ragged
from jwerm.models import row_buffer, widening
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.linear import batches
from jwerm.models.linear.batches import Group, is_refitted
from jwerm.models.linear.penalties import Penalties
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import (
    Block,
    Forgetting,
    LinearBatch,
    Predictions,
    Solver,
    empty_summaries,
)
from jwerm.weights import Grid, Weights


class LeastSquaresLearner(Learner):
    """Least squares, penalised or not.

    Decaying weights learn from summaries of fixed size. Windows and profiles learn from rows,
    which are kept for as long as they carry weight.

    Args:
        tuned: The setting of the further scheme that ``setup.tuned`` asks for.
        only: The places of the schemes to fit, if not all.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        tuned: Penalties | None = None,
        only: Integers | None = None,
    ) -> None:
        engine, features, clock, design = setup.engine, setup.features, setup.clock, setup.design
        self.engine, self.features, self.intercept = engine, features, intercept
        self._clock, self._one_design, self._design = clock, setup.one_design, design
        self.overlaps = engine.overlaps
        self.width = features if design is None else 1
        self.schemes = len(weights) * len(penalties.ridge) if only is None else len(only)
        self.groups = batches.plan(weights, penalties, intercept, clock, only)
        if setup.tuned is not None and tuned is not None:
            self.groups.append(batches.paced(setup.tuned, tuned, intercept, self.schemes))
            self.schemes += 1
        self._profiles = Grid(*(f for f in weights.families if is_refitted(f)))
        reach = max((f.reach for f in self._profiles.families), default=0)
        self._ages = int(min(reach, setup.max_rows or np.inf, 2**60))
        # The long run is of all columns for a penalty. For the mean weight, the target will do.
        penalised = any(group.penalised for group in self.groups)
        self._long_run_columns = features + 1 if penalised else int(setup.weighted)

    def init(self, groups: int) -> LearnerState:
        summaries = (empty_summaries(group.batch, self.features, groups) for group in self.groups)
        return self.empty(groups, *summaries, long_run=moments_size(self._long_run_columns) + 1)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        columns, long_run = self.features + 1 - added, state.long_run

        def wider(batch: LinearBatch, cells: Reals) -> Reals:
            if batch.memory is not Forgetting.DECAY:
                return cells
            if batch.solver is Solver.LEAST_SQUARES:
                return widening.factors(cells, columns - 1 + self.intercept, added)
            parts = np.split(cells, 2 if batch.solver is Solver.SIGNED else 1, axis=-1)
            return np.dstack([widening.moments(part, columns, added) for part in parts])

        if self._long_run_columns > 1:
            long_run = widening.moments(long_run, columns, added)
        summaries = map(wider, (group.batch for group in self.groups), state.summaries)
        return state.with_zeros(added)._replace(summaries=tuple(summaries), long_run=long_run)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        extra = sum(sum(Predictions.cells(name, self.features)) for name in want)
        cells = self.schemes * (1 + extra) + 4 * self.width + 4
        cells, usual = cells + moments_size(self._long_run_columns), self.engine.cells_in_block
        if self._ages > 256:
            return max(int(np.clip(usual // cells, 16, 512)), 32 * (series - 1))
        # Each block rereads a window's rows, so long windows get long blocks.
        window = max(self._reach(g) if g.unit is not Unit.TIME else 256 for g in self.groups)
        room = max(min(8 * window * abreast * cells, 16 * CELLS_IN_CACHE), usual)
        rows = power_of_two(max(3 * room // (4 * cells), 16))  # The nearest.
        if "predictions" in want:  # Memory goes to those anyway, and a lone block is not copied.
            rows = max(rows, min(8 * rows, 1 << 15))
        if series == 1 and self.schemes <= 8 and not extra:  # Stretches of time fill the lanes.
            rows = max(rows, 1 << 14, min(8 * rows, 1 << 16))
        # Each block also copies every series' state.
        return max(rows, 32 * (series - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries, end = state.receiving(batch), batch.queries, batch.fitted
        clock = cache(partial(row_buffer.clock, state.buffer, state.first, times=self._clock))

        def block(start: Integers) -> Block:
            own = state.block(queries, start, end)
            return own._replace(one_design=self._one_design, design=self._design)

        new, covariance, mean_weight = block(state.used), None, None
        long_run, summaries = state.long_run, list(state.summaries)
        if self._long_run_columns:
            columns = new.expanded() if self._long_run_columns > 1 else new
            columns = columns._replace(rows=columns.rows[:, -self._long_run_columns :])
            long_run, covariance, mean_weight = self.engine.long_run(long_run, columns)
        parts = []
        for i, group in enumerate(self.groups):
            penalty, ticks = covariance if group.penalised else None, clock(group.unit, group.scale)
            if group.batch.memory is Forgetting.DECAY:
                aged = new._replace(gaps=self._gaps(group, state.buffer, ticks))
                summaries[i], part = self.engine.sweep(
                    group.batch, summaries[i], aged, penalty, None, want
                )
            elif len(new.known):
                reread = block(state.first)._replace(clock=ticks)
                part = self._reread(group.batch, summaries[i], reread, penalty, want)
            if len(new.known):
                parts.append((part, group.schemes))
        predictions = self._assembled(parts, queries, want)
        if predictions.leverage is not None and mean_weight is not None:
            predictions = predictions._replace(leverage=predictions.leverage * mean_weight)

        dropped = np.maximum(end - state.first - 1, 0)
        for group in self.groups:
            if reach := self._reach(group):
                ticks = clock(group.unit, group.scale)
                aged = row_buffer.outlived(state.buffer, end - state.first, ticks, reach)
                dropped = np.minimum(dropped, aged)
        state = state._replace(summaries=tuple(summaries), long_run=long_run, used=end)
        return state.without_oldest(dropped, batch.finished), predictions

    def _assembled(
        self, parts: list[tuple[Predictions, Integers]], queries: Queries, want: Collection[str]
    ) -> Predictions:
        """From the predictions of each group, and the places of its schemes."""
        if len(parts) == 1 and np.array_equal(parts[0][1], np.arange(self.schemes)):
            return parts[0][0]
        count = len(queries.known)
        predictions = Predictions.blank(self.schemes, count, self.features, want, self.intercept)
        if queries.marked is not None:
            shape = self.schemes, queries.marked.sum(), 1 + self.features
            predictions = predictions._replace(marked=np.empty(shape))
        for part, schemes in parts:
            predictions.put(part, schemes)
        return predictions

    def _reach(self, group: Group) -> int:
        """The age, in its ticks, from which a group does not reread rows."""
        if group.batch.memory is Forgetting.WINDOW:
            return int(group.batch.settings.memory[-1])
        return self._ages if group.batch.memory is Forgetting.PROFILE else 0

    def _gaps(
        self, group: Group, rows: Ragged[BufferedRows], clock: Integers | None
    ) -> Reals | None:
        gaps = None if clock is None else ragged.gaps(clock, rows.counts).astype(float)
        if gaps is not None and group.unit is Unit.TIME:
            gaps /= self._clock.per_second
        if group.paced:
            return rows.rows.pace if gaps is None else rows.rows.pace * gaps
        return gaps

    def _reread(
        self,
        batch: LinearBatch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        want: Collection[str],
    ) -> Predictions:
        def learner(batch: LinearBatch, profiles: Reals | None) -> Predictions:
            return self.engine.sweep(batch, state, block, long_run, profiles, want)[1]

        if batch.memory is Forgetting.WINDOW:
            return learner(batch, None)
        spans = block.spans
        oldest = block.known - 1 + spans.first_row.repeat(spans.queries)
        ages = np.arange(max(min(self._ages, oldest.max() + 1), 1), dtype=float)
        profiles = batches.scaled(self._profiles(ages)[batch.settings.memory.astype(int)])
        # A function's sign is not known in advance, so each scheme changes solver at the origin
        # that first reaches one of its negative weights.
        negative = profiles < 0
        signed = negative.any(axis=1, keepdims=True) & (oldest >= negative.argmax(axis=1)[:, None])
        if not signed.any():
            return learner(batch, profiles.clip(0))
        predictions = learner(batch._replace(solver=Solver.SIGNED), profiles)
        if signed.all():
            return predictions
        where = [
            signed[:, block.marked] if name == "marked" else signed for name in Predictions._fields
        ]
        both = zip(where, predictions, learner(batch, profiles.clip(0)), strict=True)
        return predictions._make(
            None if a is None or b is None else np.where(at.T, a.T, b.T).T for at, a, b in both
        )
