"""The xla engine: pads its arguments, and calls the compiled parts."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Reals
from jwerm.engines.interface import (
    Answers,
    Batch,
    Block,
    ConvexBatch,
    LongRun,
    Memory,
    Rounds,
    Screened,
    Solver,
    Turns,
    cells_in_block,
    padded,
)
from jwerm.engines.xla import convex, mixer, screen
from jwerm.engines.xla.learners import Learner, answer, coefficients
from jwerm.engines.xla.pieces import Pieces
from jwerm.engines.xla.programs import Program, compiled
from jwerm.engines.xla.replay import capacity, play
from jwerm.losses import Loss


@dataclass(frozen=True)
class Xla:
    """Runs on JAX's default device, which ``detail`` names."""

    detail: str
    name: str = "xla"
    overlaps = False  # The default device is a thread's own.

    @property
    def cells_in_block(self) -> int:
        return cells_in_block(self.detail)

    def call(self, program: Program, static: Any, *arguments: Any) -> tuple[Any, ...]:
        """Every compiled part of a sweep runs through here, with 64-bit types on."""
        return compiled(program)(static, *arguments)

    def sweep(
        self,
        batch: Batch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Answers]:
        block = block.expanded()
        schemes, (count, features) = len(batch.settings.memory), block.queries.shape
        confined = bool(np.isfinite(batch.settings.radius).any())
        learner = Learner(batch.memory, batch.solver, batch.intercept, features, confined)
        answers = Answers.blank(schemes, count, features, keep, batch.intercept)
        marked = np.zeros(count, bool) if block.marked is None else block.marked
        wanted, places = marked | ("coefficients" in keep), marked.cumsum() - 1
        aside = np.empty((schemes, marked.sum(), 1 + features))
        with jax.enable_x64(True):
            pieces = Pieces(self.call, learner, batch.settings.memory, block, state, profiles)
            for summary, origins, at in pieces:
                *outputs, fits = self.call(
                    answer,
                    learner,
                    summary,
                    padded(origins, pieces.span),
                    batch.settings,
                    padded(block.queries[at], pieces.span),
                    None if long_run is None else padded(long_run[at], pieces.span),
                )
                solved = None
                if (some := np.flatnonzero(wanted[at])).size:
                    asked = padded(some, pieces.span), len(some)
                    solved = np.asarray(self.call(coefficients, batch.intercept, fits, *asked)[0])
                    own = np.flatnonzero(marked[at[some]])
                    aside[:, places[at[some[own]]]] = solved[:, own]
                factors = learner.packed(summary)[:, origins] if "factors" in keep else None
                part = Answers._make((*map(np.asarray, outputs), solved, factors, None, None, None))
                answers.put(part.at(slice(len(at))), queries=at)
        return pieces.state, answers if block.marked is None else answers._replace(marked=aside)

    def minimise(
        self,
        batch: ConvexBatch,
        state: Reals,
        block: Block,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Answers]:
        return convex.minimise(batch, state, block, long_run, keep)

    def long_run(self, state: Reals, block: Block) -> tuple[Reals, Reals, Reals]:
        spans, columns = block.spans, block.rows.shape[1]
        learner = Learner(Memory.DECAY, Solver.PENALISED, True, columns - 1)
        so_far = np.append(0, np.cumsum(block.weights > 0))
        before = state[:, -1] - so_far[spans.row]
        series = np.zeros(len(block.known), np.int64)
        series[ragged.runs(spans.query, spans.queries)] = ragged.owners(spans.queries)
        covariance = np.empty((len(series), columns * (columns + 1) // 2))
        mean_weight = np.empty(len(series))
        with jax.enable_x64(True):
            pieces = Pieces(self.call, learner, np.zeros(1), block, state[:, None, :-1])
            for moments, origins, at in pieces:
                total, _, scatter = (np.asarray(leaf)[0, origins] for leaf in moments)
                rows = before[series[at]] + so_far[spans.row[series[at]] + block.known[at]]
                rows = np.maximum(rows, 1)
                covariance[at], mean_weight[at] = scatter / rows[:, None], total / rows
        counts = before + so_far[spans.row + spans.rows]
        return np.column_stack([pieces.state[:, 0], counts]), covariance, mean_weight

    def screen(self, state: Reals, block: Block) -> tuple[Reals, Screened]:
        spans, count, asked = block.spans, len(block.rows), len(block.known)
        turns = Turns(spans.row, spans.row + spans.rows, spans.query, spans.query + spans.queries)
        known = block.known + spans.row.repeat(spans.queries)
        closes = ragged.closes(np.asarray(block.clock), spans.rows)
        ends = np.where(
            np.roll(closes, 1), ragged.ends_of_ties(np.asarray(block.clock), spans.rows) + 1, 0
        )
        arrays = (padded(a, capacity(len(a))) for a in (block.rows, ends, block.queries, known))
        with jax.enable_x64(True):
            state, found = jax.tree.map(np.asarray, screen.screen(state, turns, *arrays))
        rulings = ragged.select(found.rulings, slice(count))
        return state, Screened(rulings, *(values[:asked] for values in found[1:]))

    def fence(self, forecasts: Reals) -> Reals:
        count = forecasts.shape[1]
        with jax.enable_x64(True):
            return np.asarray(mixer.fence(padded(forecasts, capacity(count), axis=1)))[:, :count]

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        state, issued, shares = play(partial(mixer.mix, loss=loss), state, rounds, baseline)
        return state, issued, shares[:0] if marked is None else shares[marked]
