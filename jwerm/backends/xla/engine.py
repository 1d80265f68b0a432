"""The xla engine: pads its arguments, and calls the compiled parts."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import PyTree

from jwerm.backends.engine import CELLS_IN_CACHE, Launcher, Program
from jwerm.backends.xla import constrained, convex, filters, sweeps
from jwerm.backends.xla.programs import compiled
from jwerm.backends.xla.sweeps import Values
from jwerm.backends.xla.tiles import DecayLayout, Shape
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, fetched, is_complete, jax_settings
from jwerm.common.blas import one_blas_thread
from jwerm.common.buffers import ceil_div
from jwerm.common.prefetch import on_all_cores
from jwerm.losses import Loss
from jwerm.numerics import correction, inference, mixer, relu, simplex, softmax
from jwerm.numerics.answering import Answering, Copying, Reader
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.inference import Inference
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConvexProblem,
    FilterProblem,
    Forgetting,
    LinearProblem,
    LinearSettings,
    LongRun,
    Predictions,
    Rounds,
    SimplexSettings,
    SoftmaxProblem,
    SoftmaxSummary,
    Solver,
    SweepBlock,
)
from jwerm.numerics.relu import ReluFit, ReluRuns
from jwerm.numerics.replay import play
from jwerm.numerics.summaries import Summariser, packed

_SCHEMES_A_CORE = 32


@dataclass(frozen=True)
class Xla:
    """Sweeps on ``device``, which by default is the CPU. All else runs on the CPU."""

    device: jax.Device | None = None
    launcher: Launcher | None = None
    name: str = "xla"
    cells_in_block = CELLS_IN_CACHE

    @property
    def overlaps(self) -> bool:
        return self.launcher is None  # A launcher serves one thread only.

    @property
    def detail(self) -> str:
        return self.device.platform if self.device else "cpu"

    def call(self, program: Program, static: Hashable, *arguments: PyTree) -> PyTree:
        """Run a compiled part of a sweep. The caller has turned 64-bit types on."""
        if self.launcher is not None:
            return self.launcher(program, (static,), arguments)
        return compiled(program)(static, *arguments)

    def scan(
        self, program: Program, static: Hashable, shared: PyTree, carry: PyTree, inputs: PyTree
    ) -> PyTree:
        """Call one compiled program for each tile, so that a new length compiles nothing."""
        shared = jax.device_put(shared) if self.launcher is None else shared
        outputs = []
        for tile in range(len(jax.tree.leaves(inputs)[0])):
            own = jax.tree.map(itemgetter(tile), inputs)
            carry, output = self.call(program, static, shared, carry, own)
            outputs.append(output)
        return jax.tree.map(lambda *each: np.stack([*map(fetched, each)]), *outputs)

    def sweep(
        self,
        problem: LinearProblem,
        state: Reals,
        block: SweepBlock,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        block, settings = block.expanded(), problem.settings
        confined = bool(np.isfinite(settings.radius).any())
        summariser = Summariser(problem.solver, problem.intercept, block.features, confined)
        want = {"leverage", "coefficients", "factors"} & set(keep)
        if block.marked is not None:
            want.add("coefficients")
        read = Answering(summariser, frozenset(want))
        has_features = is_complete(block.queries)
        queries = np.where(has_features[:, None], block.queries, 0)
        values = Values(block.rows, block.weights, block.gaps, queries, long_run)
        marked = None if "coefficients" in keep else block.marked

        def run(own: Integers) -> tuple[Reals, PyTree]:
            part = problem._replace(settings=ragged.select(settings, own))
            given = values._replace(profiles=ragged.select(profiles, own))
            return self._swept(part, read, state[:, own], block, given, marked)

        groups = self._groups(len(settings.memory))
        states, outputs = zip(*on_all_cores(run, groups, self.overlaps), strict=True)
        schemes = slice(len(settings.memory))
        answers, factors = ragged.select(ragged.concatenate(*outputs), schemes)
        predictions = answers.only_where(has_features).with_nan()
        if block.marked is not None and predictions.coefficients is not None:
            at = block.marked if marked is None else slice(None)
            predictions = predictions._replace(marked=predictions.coefficients[:, at])
        return np.hstack(states)[:, schemes], predictions._replace(
            coefficients=predictions.coefficients if "coefficients" in keep else None,
            factors=factors and factors.packed(),
        )

    def _groups(self, schemes: int) -> list[Integers]:
        """Share the schemes among a CPU's cores. The last group repeats some, to have one shape."""
        count = 1
        if self.detail == "cpu" and schemes > _SCHEMES_A_CORE:
            count = 2 * ceil_div(schemes, 2 * _SCHEMES_A_CORE)
        return list(np.resize(np.arange(schemes), (count, ceil_div(schemes, count))))

    def _swept(
        self,
        problem: LinearProblem,
        read: Reader,
        state: Reals,
        block: SweepBlock,
        values: Values,
        marked: Flags | None = None,
    ) -> tuple[Reals, PyTree]:
        """Give the state after the block, and the reader's outputs."""
        summariser, settings = read.summariser, problem.settings
        shape = Shape.of(summariser.cells, len(settings.memory), self.detail == "cpu", True)
        ages = 0 if values.profiles is None else values.profiles.shape[1]
        plan, layout = sweeps.laid_out(
            problem.forgetting, settings.memory, block, ages, read, shape
        )
        with jax_settings(self.device):
            if not isinstance(layout, DecayLayout):
                return state, sweeps.sweep(self, plan, layout, settings, values, None, marked)[0]
            # Many lanes may hold one series, so each is unpacked before it is repeated.
            present, places = np.unique_inverse(layout.series)
            starts = summariser.unpacked(state[present])
            starts = jax.tree.map(lambda own: np.moveaxis(own[places], (1, 2), (-2, -1)), starts)
            outputs, ends = sweeps.sweep(self, plan, layout, settings, values, starts, marked)
        series = layout.series.ravel()
        last = np.flatnonzero((series >= 0) & (series != np.append(series[1:], -1)))
        tile, lane = np.divmod(last, shape.lanes)
        ends = jax.tree.map(lambda cells: np.moveaxis(cells[tile, ..., lane, :], -1, 1), ends)
        state = state.copy()
        state[series[last]] = packed(ends)
        return state, outputs

    def minimise(
        self,
        problem: ConvexProblem,
        state: Reals,
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return convex.minimise(self.call, problem, state, block, long_run, keep)

    def constrain(
        self,
        problem: ConstrainedProblem,
        state: Reals,
        block: SweepBlock,
        factors: Reals,
        covariance: Reals,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return constrained.run(problem, state, block, factors, covariance)

    def filter(
        self, problem: FilterProblem, state: Reals, block: SweepBlock, ahead: Reals
    ) -> tuple[Reals, Predictions]:
        return filters.run(problem, state, block, ahead)

    def classify(
        self, problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
    ) -> tuple[SoftmaxSummary, Reals]:
        with one_blas_thread():
            return softmax.run(problem, state, block)

    def long_run(self, state: Reals, block: SweepBlock) -> tuple[Reals, Reals, Reals]:
        spans, columns = block.spans, block.rows.shape[1]
        read = Copying(Summariser(Solver.PENALISED, True, columns - 1))
        settings = LinearSettings._make(np.zeros((5, 1)))
        problem = LinearProblem(Forgetting.DECAY, Solver.PENALISED, True, settings)
        values = Values(block.rows, block.weights, None, block.queries[:, :0])
        on_cpu = replace(self, device=None)
        after, moments = on_cpu._swept(problem, read, state[:, None, :-1], block, values)

        so_far = np.append(0, np.cumsum(block.weights > 0))
        before = state[:, -1] - so_far[spans.row]
        series = np.zeros(len(block.known), np.int64)
        series[ragged.runs(spans.query, spans.queries)] = ragged.owners(spans.queries)
        rows = np.maximum(before[series] + so_far[spans.row[series] + block.known], 1)
        after = np.column_stack([after[:, 0], before + so_far[spans.row + spans.rows]])
        return after, moments.scatter[0] / rows[:, None], moments.total[0] / rows

    def infer(
        self, factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool
    ) -> Inference:
        return inference.infer(factors, noise, rows, n, intercept)

    def relu_products(self, runs: ReluRuns) -> Reals:
        return relu.products(runs)

    def ridge(self, products: Reals, penalties: Reals) -> Reals:
        return relu.ridge(products, penalties)

    def relu_predictions(self, fits: ReluFit, edges: Integers, queries: Reals) -> Reals:
        return relu.predictions(fits, edges, queries)

    def correct(self, before: Corrected, trials: Trials) -> Corrected:
        return correction.correct(before, trials)

    def fence(self, forecasts: Reals) -> Reals:
        return mixer.fence(forecasts)

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        state, issued, shares = play(partial(compiled(mixer.mix), loss), state, rounds, baseline)
        return state, issued, shares[:0] if marked is None else shares[marked]

    def simplex(
        self, state: Reals, rounds: Rounds, settings: SimplexSettings, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        state, issued, shares = play(partial(compiled(_simplex), None), state, rounds, *settings)
        return state, issued, shares[:0] if marked is None else shares[marked]


def _simplex(_: None, *arguments: PyTree) -> PyTree:
    return simplex.mix(*arguments)
