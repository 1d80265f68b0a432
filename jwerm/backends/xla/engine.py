"""The xla engine: pads its arguments, and calls the compiled parts."""

import os
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import jax
import numpy as np
from jaxtyping import PyTree

from jwerm.backends.engine import CELLS_IN_CACHE, Launcher, Program
from jwerm.backends.xla import convex, decay, refits, windows
from jwerm.backends.xla.outputs import AnswerRunner, LongRunRunner, OutputBuffer
from jwerm.backends.xla.programs import compiled
from jwerm.backends.xla.tiles import fitted, padded_length
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals, cpu_device, jax_settings
from jwerm.common.buffers import padded
from jwerm.common.prefetch import map_in
from jwerm.common.resources import cores
from jwerm.losses import Loss
from jwerm.numerics import mixer
from jwerm.numerics.problems import (
    ConvexProblem,
    Forgetting,
    LinearProblem,
    LongRun,
    Predictions,
    Rounds,
    Solver,
    SweepBlock,
)
from jwerm.numerics.replay import play
from jwerm.numerics.summaries import Summariser


@dataclass(frozen=True)
class Xla:
    """Sweeps on ``device``, which by default is the CPU. All else runs on the CPU."""

    device: jax.Device | None = None
    launcher: Launcher | None = None
    name: str = "xla"
    cells_in_block = CELLS_IN_CACHE
    overlaps = False

    @property
    def detail(self) -> str:
        return self.device.platform if self.device else "cpu"

    def call(self, program: Program, static: Hashable, *arguments: PyTree) -> PyTree:
        """Run a compiled part of a sweep. The caller has turned 64-bit types on."""
        if self.launcher is not None:
            return self.launcher(program, (static,), arguments)
        return compiled(program)(static, *arguments)

    def each(self, work: Callable[[slice], None], groups: list[slice]) -> None:
        """Work through groups of schemes on all cores. A launcher serves one thread only."""
        if len(groups) > 1 and self.launcher is None:
            map_in(_threads(os.getpid()), work, groups)
        else:
            for group in groups:
                work(group)

    def sweep(
        self,
        problem: LinearProblem,
        state: Reals,
        block: SweepBlock,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        block = block.expanded()
        schemes = len(problem.settings.memory)
        confined = bool(np.isfinite(problem.settings.radius).any())
        summariser = Summariser(
            problem.forgetting, problem.solver, problem.intercept, block.features, confined
        )
        outputs = OutputBuffer.blank(problem, block, long_run, keep)
        after = state.copy()
        tile = fitted(self.device or cpu_device(), summariser.cells, schemes)

        def run(group: slice) -> None:
            # A short group repeats some schemes, so that all have one shape.
            own = np.resize(np.arange(schemes)[group], tile.schemes)
            settings = ragged.select(problem.settings, own)
            with jax_settings(self.device):
                runner = AnswerRunner(self.call, summariser, tile, outputs, settings, group)
                if problem.forgetting is Forgetting.DECAY:
                    found = decay.sweep(runner, settings.memory, block, state[:, own])
                    after[:, group] = found[:, : group.stop - group.start]
                elif profiles is None:
                    windows.sweep(runner, settings.memory, block)
                else:
                    refits.sweep(runner, profiles[own], block)

        firsts = range(0, schemes, tile.schemes)
        self.each(run, [slice(first, min(first + tile.schemes, schemes)) for first in firsts])
        # The buffer has the queries before the schemes.
        return after, jax.tree.map(lambda field: field.swapaxes(0, 1), outputs.predicted)

    def minimise(
        self,
        problem: ConvexProblem,
        state: Reals,
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return convex.minimise(self.call, problem, state, block, long_run, keep)

    def long_run(self, state: Reals, block: SweepBlock) -> tuple[Reals, Reals, Reals]:
        spans, columns = block.spans, block.rows.shape[1]
        summariser = Summariser(Forgetting.DECAY, Solver.PENALISED, True, columns - 1)
        so_far = np.append(0, np.cumsum(block.weights > 0))
        before = state[:, -1] - so_far[spans.row]
        series = np.zeros(len(block.known), np.int64)
        series[ragged.runs(spans.query, spans.queries)] = ragged.owners(spans.queries)
        tile = fitted(cpu_device(), summariser.cells, 1)
        with jax_settings():
            runner = LongRunRunner(self.call, summariser, tile, len(series))
            moments = decay.sweep(runner, np.zeros(1), block, state[:, None, :-1])
        rows = np.maximum(before[series] + so_far[spans.row[series] + block.known], 1)
        counts = before + so_far[spans.row + spans.rows]
        return (
            np.column_stack([moments[:, 0], counts]),
            runner.scatter / rows[:, None],
            runner.total / rows,
        )

    def fence(self, forecasts: Reals) -> Reals:
        count = forecasts.shape[1]
        with jax_settings():
            return np.asarray(mixer.fence(padded(forecasts, padded_length(count), axis=1)))[
                :, :count
            ]

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        state, issued, shares = play(partial(mixer.mix, loss=loss), state, rounds, baseline)
        return state, issued, shares[:0] if marked is None else shares[marked]


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Keep one pool a process, because a new thread would have to fault its memory in afresh."""
    return ThreadPoolExecutor(cores())
