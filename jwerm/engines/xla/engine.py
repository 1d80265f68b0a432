"""Cuts a block into pieces of one compiled shape, summarises each and answers its queries."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jwerm.arrays import Integers, Reals
from jwerm.engines.interface import (
    Answers,
    Batch,
    Block,
    Memory,
    MixerState,
    Solver,
    padded,
    power_of_two,
)
from jwerm.engines.xla import mixer, summaries
from jwerm.engines.xla.learners import Learner, Summary, answer

_CELLS_IN_PIECE = 1 << 20
_REFITS_AT_ONCE = 32


@dataclass(frozen=True)
class Xla:
    """Runs on JAX's default device, which ``detail`` names."""

    detail: str
    name: str = "xla"

    def sweep(
        self,
        batch: Batch,
        state: Reals | None,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals | None, Answers]:
        schemes, (count, features) = len(batch.settings.memory), block.queries.shape
        confined = bool(np.isfinite(batch.settings.radius).any())
        learner = Learner(batch.memory, batch.solver, batch.intercept, features, confined)
        answers = Answers.blank(schemes, count, features, keep)
        with jax.enable_x64(True):
            pieces = _Pieces(learner, batch.settings.memory, block, state, profiles)
            for summary, origins, at in pieces:
                outputs = answer(
                    learner,
                    summary,
                    padded(origins, pieces.span),
                    batch.settings,
                    padded(block.queries[at], pieces.span),
                    None if long_run is None else padded(long_run[at], pieces.span),
                    coefficients="coefficients" in keep,
                )
                for whole, part in zip(answers, outputs, strict=True):
                    if whole is not None:
                        whole[:, at] = np.asarray(part)[:, : len(origins)]
        return pieces.state, answers

    def long_run(self, state: Reals | None, block: Block) -> tuple[Reals, Reals]:
        columns = block.rows.shape[1]
        learner = Learner(Memory.DECAY, Solver.PENALISED, True, columns - 1)
        covariance = np.empty((len(block.known), columns * (columns + 1) // 2))
        with jax.enable_x64(True):
            pieces = _Pieces(learner, np.ones(1), block, None if state is None else state[None])
            for moments, origins, at in pieces:
                total, _, scatter = (np.asarray(leaf)[0, origins] for leaf in moments)
                covariance[at] = scatter / np.where(total > 0, total, 1)[:, None]
        return pieces.state[0], covariance

    def fence(self, forecasts: Reals) -> Reals:
        count = forecasts.shape[1]
        with jax.enable_x64(True):
            fenced = mixer.fence(padded(forecasts, power_of_two(max(count, 1024)), axis=1))
            return np.asarray(fenced)[:, :count]

    def mix(
        self, state: MixerState, forecasts: Reals, issued: Reals, targets: Reals, known: Integers
    ) -> tuple[MixerState, Reals]:
        count, capacity = forecasts.shape[1], power_of_two(max(forecasts.shape[1], 1024))
        arrays = (padded(array, capacity) for array in (forecasts.T, issued, targets, known))
        with jax.enable_x64(True):
            state, issued = mixer.mix(state, *arrays, len(issued), len(known))
            return jax.tree.map(np.asarray, state), np.asarray(issued)[:count]


@cache
def _cells(learner: Learner) -> int:
    return jax.eval_shape(lambda: ravel_pytree(learner.empty())[0]).size


class _Pieces:
    """Yields summaries, which of them each query of the piece uses, and where those queries are."""

    def __init__(
        self,
        learner: Learner,
        memory: Reals,
        block: Block,
        state: Reals | None,
        profiles: Reals | None = None,
    ) -> None:
        self.learner, self.memory, self.block, self.profiles = learner, memory, block, profiles
        self.state = np.zeros((len(memory), _cells(learner))) if state is None else state
        fits = power_of_two(_CELLS_IN_PIECE // self.state.size + 1) // 2
        # Not fitted to the block: another shape may round differently, and a forecast's last bit
        # would then depend on how many rows come after it.
        self.span = max(min(fits, 512), 8)

    def __iter__(self) -> Iterator[tuple[Summary, Integers, slice]]:
        if self.learner.memory is Memory.DECAY:
            return self._decayed()
        capacity = power_of_two(max(len(self.block.rows), 1024))
        rows = jax.device_put(
            (padded(self.block.rows, capacity), padded(self.block.weights, capacity))
        )
        return (
            self._windowed(rows) if self.profiles is None else self._profiled(rows, self.profiles)
        )

    def _queries(self, low: int, high: int) -> Iterator[slice]:
        """Runs of at most ``span`` queries whose origins lie in [low, high)."""
        first, end = np.searchsorted(self.block.known, [low, high])
        return (slice(at, min(at + self.span, end)) for at in range(first, end, self.span))

    def _decayed(self) -> Iterator[tuple[Summary, Integers, slice]]:
        block, step = self.block, self.span - 1
        for start in range(0, len(block.rows) + 1, step):
            rows, weights = block.rows[start : start + step], block.weights[start : start + step]
            data = padded(rows, self.span), padded(weights, self.span), len(rows)
            state, summary = summaries.decayed(self.learner, self.state, self.memory, *data)
            self.state = np.asarray(state)
            for at in self._queries(start, start + step):
                yield summary, block.known[at] - start, at

    def _windowed(
        self, rows: tuple[jax.Array, jax.Array]
    ) -> Iterator[tuple[Summary, Integers, slice]]:
        known, first_row, done = self.block.known, self.block.first_row, 0
        while done < len(known):
            start = int(known[done])
            summary = summaries.windowed(
                self.learner, self.memory, *rows, first_row, first_row + start, self.span
            )
            for at in self._queries(start, start + self.span):
                yield summary, known[at] - start, at
                done = at.stop

    def _profiled(
        self, rows: tuple[jax.Array, jax.Array], profiles: Reals
    ) -> Iterator[tuple[Summary, Integers, slice]]:
        table = padded(profiles, power_of_two(max(profiles.shape[1], 1024)), axis=1)
        known, distinct = self.block.known, np.unique(self.block.known)
        for first in range(0, len(distinct), _REFITS_AT_ONCE):
            origins = distinct[first : first + _REFITS_AT_ONCE]
            ages = min(profiles.shape[1], int(origins[-1]))
            summary = summaries.profiled(
                self.learner, table, *rows, padded(origins, _REFITS_AT_ONCE), ages
            )
            for at in self._queries(origins[0], origins[-1] + 1):
                yield summary, np.searchsorted(origins, known[at]), at
