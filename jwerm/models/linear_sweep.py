"""Fits the linear model under a whole grid, for every series of a panel, as rows arrive."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals
from jwerm.durations import Unit
from jwerm.engines import Engine
from jwerm.engines.interface import Answers, Batch, Block, Memory, Solver, Spans, empty_summaries
from jwerm.engines.states import make_constant, moments_size
from jwerm.errors import InputError
from jwerm.models import batches, held
from jwerm.models.batches import Group, is_refitted
from jwerm.models.held import Held
from jwerm.models.linear import Penalties
from jwerm.ragged import Ragged
from jwerm.weights import Grid, Weights

_CELLS_IN_BLOCK = 1 << 20


class SweepState(NamedTuple):
    summaries: tuple[Reals, ...]  # For each batch, (series, schemes, cells).
    long_run: Reals
    held: Ragged[Held]  # Rows that still carry weight or are not yet used; and always the newest.
    first: Integers  # Where those begin in each series.
    used: Integers  # How many rows its summaries hold.


class Queries(NamedTuple):
    """Rows to predict, series after series."""

    features: Reals
    known: Integers  # How many rows of its series each may use. That never decreases.
    counts: Integers
    is_next_row: bool = False  # Each has the features of the first row that it may not use.


class LinearSweep:
    """Every scheme's fit, moved forward through time. States are never changed in place.

    Decaying weights learn from summaries of fixed size. Windows and profiles learn from rows,
    which are kept for as long as they carry weight.

    Args:
        per_second: How many ticks of the rows' times make a second.
        max_rows: Profiles and power laws see no more than this many of the newest rows.
        weighted: Whether rows may have weights other than 0 and 1.
        one_design: Whether the series are targets on the same features.
        design: Their features, if rows and queries hold only a place in this. Place 0 is all zero.
        paced: The unit and setting of one more scheme, whose rate of decay comes with the rows.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        features: int,
        engine: Engine,
        *,
        per_second: int = 0,
        max_rows: int | None = None,
        weighted: bool = False,
        one_design: bool = False,
        design: Reals | None = None,
        paced: tuple[Unit, Penalties] | None = None,
    ) -> None:
        if not features and not intercept:
            raise InputError("There are no features and no intercept, so nothing to fit; give one.")
        self.engine, self.features, self.intercept = engine, features, intercept
        self._per_second, self._one_design, self._design = per_second, one_design, design
        self.width = features if design is None else 1
        self.schemes = len(weights) * len(penalties.ridge)
        self.groups = batches.plan(weights, penalties, intercept, per_second)
        if paced is not None:
            self.groups.append(batches.paced(*paced, intercept, self.schemes))
            self.schemes += 1
        self._profiles = Grid(*(f for f in weights.families if is_refitted(f)))
        reach = max((f.reach for f in self._profiles.families), default=0)
        self._ages = int(min(reach, max_rows or np.inf, 2**60))
        # The long run is of all columns for a penalty. For the mean weight, the target will do.
        penalised = any(group.penalised for group in self.groups)
        self._long_run_columns = features + 1 if penalised else int(weighted)

    def start(self, series: int) -> SweepState:
        summaries = (empty_summaries(group.batch, self.features, series) for group in self.groups)
        long_run = np.zeros((series, moments_size(self._long_run_columns) + 1))
        none = np.zeros(series, np.int64)
        return SweepState(tuple(summaries), long_run, held.nothing(self.width, series), none, none)

    def block_size(self, keep: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        """How many rows to advance by at once. It must not depend on the length of the history.

        ``abreast`` of the ``series`` move forward side by side.
        """
        extra = sum(sum(Answers.cells(name, self.features)) for name in keep)
        cells = self.schemes * (1 + extra) + 4 * self.width + 4
        cells += moments_size(self._long_run_columns)
        if self._ages > 256:
            return max(int(np.clip(_CELLS_IN_BLOCK // cells, 16, 512)), 32 * (series - 1))
        # Each block rereads a window's rows, so long windows get long blocks.
        window = max(self._reach(g) if g.unit is not Unit.TIME else 256 for g in self.groups)
        room = np.clip(8.0 * window * abreast * cells, _CELLS_IN_BLOCK, 16 * _CELLS_IN_BLOCK)
        rows = 1 << int(np.log2(max(room / cells, 16)))
        if "predictions" in keep:  # Memory goes to those anyway, and each block has a fixed cost.
            rows = max(rows, min(4 * rows, 1 << 15))
        # Each block also copies every series' state.
        return max(rows, 32 * (series - 1))

    def append(
        self,
        state: SweepState,
        values: Reals,
        weights: Reals,
        time: Integers,
        counts: Integers,
        pace: Reals | None = None,
    ) -> SweepState:
        """Hold rows of (features, target) until a query may use them. NaN marks a missing row."""
        pace = np.zeros(len(time)) if pace is None else pace
        return state._replace(held=held.appended(state.held, values, weights, time, pace, counts))

    def advance(
        self,
        state: SweepState,
        queries: Queries,
        end: Integers,
        keep: Collection[str] = (),
        finished: Flags | bool = False,
    ) -> tuple[SweepState, Answers]:
        """Answer the queries, and move each series on to ``end`` rows. Finished ones keep none."""
        rows, counts = state.held
        clock = cache(lambda unit: held.clock(state.held, state.first, unit))

        def block(start: Integers) -> Block:
            first = ragged.starts(counts) + start - state.first
            spans = Spans(first, end - start, ragged.starts(queries.counts), queries.counts, start)
            known = queries.known - start.repeat(queries.counts)
            arrays = rows.values, rows.weights, queries.features, known
            return Block(
                spans, *arrays, None, None, queries.is_next_row, self._one_design, self._design
            )

        new, covariance, mean_weight = block(state.used), None, None
        long_run, summaries = state.long_run, list(state.summaries)
        if self._long_run_columns:
            columns = new.expanded() if self._long_run_columns > 1 else new
            columns = columns._replace(rows=columns.rows[:, -self._long_run_columns :])
            long_run, covariance, mean_weight = self.engine.long_run(long_run, columns)
        answers = Answers.blank(self.schemes, len(new.known), self.features, keep, self.intercept)
        for i, group in enumerate(self.groups):
            penalty, ticks = covariance if group.penalised else None, clock(group.unit)
            if group.batch.memory is Memory.DECAY:
                aged = new._replace(gaps=self._gaps(group, state.held, ticks))
                summaries[i], part = self.engine.sweep(
                    group.batch, summaries[i], aged, penalty, None, keep
                )
            elif len(new.known):
                reread = block(state.first)._replace(clock=ticks)
                part = self._reread(group.batch, summaries[i], reread, penalty, keep)
            if len(new.known) and np.array_equal(group.schemes, np.arange(self.schemes)):
                answers = part
            elif len(new.known):
                answers.put(part, group.schemes)
        if answers.leverage is not None and mean_weight is not None:
            answers = answers._replace(leverage=answers.leverage * mean_weight)

        dropped = np.maximum(end - state.first - 1, 0)
        for group in self.groups:
            if reach := self._reach(group):
                dropped = np.minimum(dropped, _outlived(state, end, clock(group.unit), reach))
        dropped = np.where(finished, counts, dropped)
        rest = state.held.after(dropped)
        return SweepState(tuple(summaries), long_run, rest, state.first + dropped, end), answers

    def gone_back(self, state: SweepState, earlier: SweepState, chosen: Flags) -> SweepState:
        """Return some series to an earlier state, with all their rows since then missing."""
        since = chosen * (state.first + state.held.counts - earlier.first - earlier.held.counts)
        _, _, *columns = state.held.rows
        newest = (held.newest_of(state.held, column).repeat(since) for column in columns)
        blanks = Held(np.zeros((since.sum(), self.features + 1)), np.zeros(since.sum()), *newest)
        return ragged.where(
            chosen, earlier._replace(held=earlier.held.joined(Ragged(blanks, since))), state
        )

    def held_constant(self, state: SweepState, chosen: Flags, values: Reals) -> SweepState:
        """As if some (series, columns) had had one value in every row. Needs penalised fits."""
        long_run, *summaries = (cells.copy() for cells in (state.long_run, *state.summaries))
        for series, column in np.argwhere(chosen):
            for moments in long_run, *summaries:
                make_constant(moments[series], self.features + 1, column, values[series, column])
        rows, counts = state.held
        owners = ragged.owners(counts)
        rows = rows._replace(values=np.where(chosen[owners], values[owners], rows.values))
        return SweepState(tuple(summaries), long_run, Ragged(rows, counts), *state[3:])

    def _reach(self, group: Group) -> int:
        """The age, in its ticks, from which a group does not reread rows."""
        if group.batch.memory is Memory.WINDOW:
            return int(group.batch.settings.memory[-1])
        return self._ages if group.batch.memory is Memory.PROFILE else 0

    def _gaps(self, group: Group, rows: Ragged[Held], clock: Integers | None) -> Reals | None:
        gaps = None if clock is None else ragged.gaps(clock, rows.counts).astype(float)
        if gaps is not None and group.unit is Unit.TIME:
            gaps /= self._per_second
        if group.paced:
            return rows.rows.pace if gaps is None else rows.rows.pace * gaps
        return gaps

    def _reread(
        self,
        batch: Batch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        keep: Collection[str],
    ) -> Answers:
        def sweep(batch: Batch, profiles: Reals | None) -> Answers:
            return self.engine.sweep(batch, state, block, long_run, profiles, keep)[1]

        if batch.memory is Memory.WINDOW:
            return sweep(batch, None)
        spans = block.spans
        oldest = block.known - 1 + spans.first_row.repeat(spans.queries)
        ages = np.arange(max(min(self._ages, oldest.max() + 1), 1), dtype=float)
        profiles = self._profiles(ages)[batch.settings.memory.astype(int)]
        unit = np.abs(profiles[np.arange(len(profiles)), (profiles != 0).argmax(axis=1)])
        profiles = profiles / np.where(unit > 0, unit, 1)[:, None]
        # A function's sign is not known in advance, so each scheme changes solver at the origin
        # that first reaches one of its negative weights.
        negative = profiles < 0
        signed = negative.any(axis=1)[:, None] & (oldest >= negative.argmax(axis=1)[:, None])
        if not signed.any():
            return sweep(batch, profiles.clip(0))
        answers = sweep(batch._replace(solver=Solver.SIGNED), profiles)
        if signed.all():
            return answers
        pairs = zip(answers, sweep(batch, profiles.clip(0)), strict=True)
        return answers._make(
            None if a is None or b is None else np.where(signed.T, a.T, b.T).T for a, b in pairs
        )


def _outlived(state: SweepState, end: Integers, clock: Integers | None, reach: int) -> Integers:
    """How many of each series' held rows have reached an age, once it has ``end`` rows."""
    used, counts = end - state.first, state.held.counts
    if clock is None or not len(clock):
        return np.maximum(used - reach, 0)
    now = clock[np.maximum(ragged.starts(counts) + used - 1, 0)]
    return ragged.count_up_to(clock, counts, now - reach, np.arange(len(counts)))
