"""Fits the linear model under a whole grid, as rows arrive."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Integers, Reals, is_complete
from jwerm.engines import Engine
from jwerm.engines.interface import (
    Answers,
    Batch,
    Block,
    Memory,
    Settings,
    Solver,
    moments_size,
    with_constant_column,
)
from jwerm.models.linear import Penalties
from jwerm.weights import Brown, Expanding, Exponential, Family, Grid, Weights, Window

_CELLS_IN_BLOCK = 1 << 20


class _Group(NamedTuple):
    batch: Batch
    schemes: Integers  # Their places in the grid.

    @property
    def penalised(self) -> bool:
        return bool(self.batch.settings.ridge.any() or self.batch.settings.anchor.any())


class LinearSweep:
    """Every scheme's fit, moved forward through time.

    Decaying weights learn from summaries of fixed size. Windows and profiles learn from rows,
    which are kept for as long as they carry weight. Arrays are replaced and never changed in
    place, so a shallow copy of a sweep goes its own way.

    Args:
        max_rows: Profiles and power laws see no more than this many of the newest rows.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        features: int,
        engine: Engine,
        max_rows: int | None = None,
    ) -> None:
        self.engine, self.features = engine, features
        self.schemes = len(weights) * len(penalties.ridge)
        self._groups = _plan(weights, penalties, intercept)
        self._profiles = Grid(*(f for f in weights.families if is_refitted(f)))
        self._ages = min(
            max((f.reach for f in self._profiles.families), default=0), max_rows or np.inf
        )
        self._window = max((f.reach for f in weights.families if isinstance(f, Window)), default=0)
        self._states: tuple[Reals | None, ...] = (None,) * len(self._groups)
        self._long_run: Reals | None = None
        self._rows, self._weights = np.empty((0, features + 1)), np.empty(0)
        self._first = 0  # Where the rows that are held begin.
        self._used = 0  # How many rows the summaries hold.

    def block_size(self, keep: Collection[str] = ()) -> int:
        """How many rows to advance by at once. It must not depend on the length of the history."""
        cells = self.schemes * (1 + ("coefficients" in keep) * self.features) + 4 * self.features
        if any(group.penalised for group in self._groups):
            cells += moments_size(self.features + 1)
        if self._ages > 256:
            return int(np.clip(_CELLS_IN_BLOCK // cells, 16, 512))
        # Each block rereads a window's rows, so long windows get long blocks.
        room = np.clip(8 * self._window * cells, _CELLS_IN_BLOCK, 16 * _CELLS_IN_BLOCK)
        return 1 << int(np.log2(max(room / cells, 16)))

    def append(self, rows: Reals) -> None:
        """Hold rows of (features, target) until a query may use them. NaN marks a missing row."""
        complete = is_complete(rows)
        start = len(self._rows)
        self._rows = np.concatenate([self._rows, rows])
        self._rows[start + np.flatnonzero(~complete)] = 0
        self._weights = np.concatenate([self._weights, complete])

    def advance(
        self,
        queries: Reals,
        known: Integers,
        keep: Collection[str] = (),
        *,
        query_is_next_row: bool = False,
        out: Answers | None = None,
    ) -> Answers:
        """Predict each query from the first ``known`` rows, a number that never decreases."""
        answers = out or Answers.blank(self.schemes, len(known), self.features, keep)
        self._move(int(known[-1]), queries, known, keep, query_is_next_row, answers)
        return answers

    def learn(self, known: int) -> None:
        """Move on to ``known`` rows without predicting anything."""
        self._move(
            known, np.empty((0, self.features)), np.empty(0, dtype=np.int64), (), False, None
        )

    def _move(
        self,
        end: int,
        queries: Reals,
        known: Integers,
        keep: Collection[str],
        query_is_next_row: bool,
        answers: Answers | None,
    ) -> None:
        def block(start: int) -> Block:
            held = slice(start - self._first, end - self._first)
            rows, weights = self._rows[held], self._weights[held]
            return Block(rows, weights, queries, known - start, start, query_is_next_row)

        long_run = None
        if any(group.penalised for group in self._groups):
            self._long_run, long_run = self.engine.long_run(self._long_run, block(self._used))
        states = list(self._states)
        for i, group in enumerate(self._groups):
            covariance, memory = long_run if group.penalised else None, group.batch.memory
            if memory is Memory.DECAY:
                states[i], part = self.engine.sweep(
                    group.batch, states[i], block(self._used), covariance, None, keep
                )
            elif answers is None:
                continue
            elif memory is Memory.WINDOW:
                _, part = self.engine.sweep(
                    group.batch, None, block(self._first), covariance, None, keep
                )
            else:
                part = self._refit(group.batch, block(self._first), covariance, keep)
            if answers is not None:
                _place(answers, part, group.schemes)
        self._states = tuple(states)

        first = int(max(end - max(self._window, self._ages), self._first))
        self._rows, self._weights = (a[first - self._first :] for a in (self._rows, self._weights))
        self._first, self._used = first, end

    def hold_constant(self, column: int, value: float) -> None:
        """Make it as if a column had had one value in every row so far. Needs penalised fits."""
        columns = self.features + 1
        self._rows = np.where(np.arange(columns) == column, value, self._rows)
        self._long_run, *states = (
            None if state is None else with_constant_column(state, columns, column, value)
            for state in (self._long_run, *self._states)
        )
        self._states = tuple(states)

    def _refit(
        self, batch: Batch, block: Block, long_run: Reals | None, keep: Collection[str]
    ) -> Answers:
        ages = np.arange(max(min(self._ages, block.known[-1]), 1), dtype=float)
        profiles = self._profiles(ages)[batch.settings.memory.astype(int)]
        unit = np.abs(profiles[np.arange(len(profiles)), (profiles != 0).argmax(axis=1)])
        profiles = profiles / np.where(unit > 0, unit, 1)[:, None]
        # A function's sign is not known in advance, so each scheme changes solver at the origin
        # that first reaches one of its negative weights.
        negative = profiles < 0
        signed = negative.any(axis=1)[:, None] & (block.known > negative.argmax(axis=1)[:, None])

        def sweep(batch: Batch, profiles: Reals) -> Answers:
            return self.engine.sweep(batch, None, block, long_run, profiles, keep)[1]

        if not signed.any():
            return sweep(batch, profiles.clip(0))
        answers = sweep(batch._replace(solver=Solver.SIGNED), profiles)
        if signed.all():
            return answers
        pairs = zip(answers, sweep(batch, profiles.clip(0)), strict=True)
        return answers._make(
            None if a is None or b is None else np.where(signed.T, a.T, b.T).T for a, b in pairs
        )


def is_refitted(family: Family) -> bool:
    """Whether a family has no summary that merges, and is refitted from rows at every origin."""
    return not isinstance(family, Window | Exponential | Expanding | Brown)


def _place(out: Answers, part: Answers, schemes: Integers) -> None:
    for whole, values in zip(out, part, strict=True):
        if whole is not None:
            whole[schemes] = values


def _plan(weights: Weights, penalties: Penalties, intercept: bool) -> list[_Group]:
    """Sort the schemes into batches that one kernel can run."""
    described, profiles = [], 0
    for family in weights.families:
        match family:
            case Window():
                fields = Memory.WINDOW, family.size, 0, False
            case Exponential():
                fields = Memory.DECAY, np.exp(-family.theta), 0, False
            case Expanding():
                fields = Memory.DECAY, np.ones(1), 0, False
            case Brown():
                fields = Memory.DECAY, 1 - family.theta, family.tilt, True
            case _:  # Its `memory` is its place among the profiles.
                fields = Memory.PROFILE, profiles + np.arange(len(family)), 1, False
                profiles += len(family)
        described.append(np.broadcast_arrays(*fields))
    kind, memory, tilt, signed = np.repeat(np.hstack(described), len(penalties.ridge), axis=1)
    ridge, anchor, radius = np.tile(penalties, len(weights))
    plain = (ridge == 0) & (anchor == 0) & (radius == np.inf)
    solver = np.where(
        signed, Solver.SIGNED, np.where(plain, Solver.LEAST_SQUARES, Solver.PENALISED)
    )

    groups = []
    for key in sorted(set(zip(kind.astype(int), solver, strict=True))):
        schemes = np.flatnonzero((kind == key[0]) & (solver == key[1]))
        schemes = schemes[np.argsort(memory[schemes], kind="stable")]
        settings = Settings._make(v[schemes] for v in (memory, tilt, ridge, anchor, radius))
        groups.append(_Group(Batch(Memory(key[0]), Solver(key[1]), intercept, settings), schemes))
    return groups
