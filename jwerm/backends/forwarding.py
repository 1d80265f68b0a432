"""The base of an engine that changes where sweeps run, and leaves the other work to another."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from jwerm.backends.engine import Engine
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.losses import Loss
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.inference import Inference
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConvexProblem,
    FilterProblem,
    LongRun,
    Predictions,
    Rounds,
    SimplexSettings,
    SoftmaxProblem,
    SoftmaxSummary,
    SweepBlock,
)
from jwerm.numerics.relu import ReluFit, ReluRuns


class Forwarding(ABC):
    """Has every method of an `Engine` but ``sweep``, and passes each call on as it is."""

    @property
    @abstractmethod
    def _inner(self) -> Engine:
        """The engine that takes the calls."""

    def minimise(
        self,
        problem: ConvexProblem,
        state: Reals,
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return self._inner.minimise(problem, state, block, long_run, keep)

    def constrain(
        self,
        problem: ConstrainedProblem,
        state: Reals,
        block: SweepBlock,
        factors: Reals,
        covariance: Reals,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        return self._inner.constrain(problem, state, block, factors, covariance, keep)

    def filter(
        self, problem: FilterProblem, state: Reals, block: SweepBlock, ahead: Reals
    ) -> tuple[Reals, Predictions]:
        return self._inner.filter(problem, state, block, ahead)

    def classify(
        self, problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
    ) -> tuple[SoftmaxSummary, Reals]:
        return self._inner.classify(problem, state, block)

    def long_run(self, state: Reals, block: SweepBlock) -> tuple[Reals, Reals, Reals]:
        return self._inner.long_run(state, block)

    def infer(
        self, factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool
    ) -> Inference:
        return self._inner.infer(factors, noise, rows, n, intercept)

    def relu_products(self, runs: ReluRuns) -> Reals:
        return self._inner.relu_products(runs)

    def ridge(self, products: Reals, penalties: Reals) -> Reals:
        return self._inner.ridge(products, penalties)

    def relu_predictions(self, fits: ReluFit, edges: Integers, queries: Reals) -> Reals:
        return self._inner.relu_predictions(fits, edges, queries)

    def correct(self, before: Corrected, trials: Trials) -> Corrected:
        return self._inner.correct(before, trials)

    def fence(self, forecasts: Reals) -> Reals:
        return self._inner.fence(forecasts)

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        return self._inner.mix(state, rounds, baseline, loss, marked)

    def simplex(
        self, state: Reals, rounds: Rounds, settings: SimplexSettings, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        return self._inner.simplex(state, rounds, settings, marked)
