"""What every engine can do. Both lay their states out alike, so either can go on from the other."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jwerm.common.buffers import power_of_two, round_up
from jwerm.losses import Loss
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.inference import Inference
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConvexProblem,
    FilterProblem,
    LinearProblem,
    LongRun,
    Predictions,
    Rounds,
    SimplexSettings,
    SoftmaxProblem,
    SoftmaxSummary,
    SweepBlock,
)
from jwerm.numerics.relu import ReluFit, ReluRuns

CELLS_IN_CACHE = 1 << 20

Program = Callable[..., PyTree]
"""A function for JAX to compile. Its static arguments come first, and then its arrays."""
Launcher = Callable[[Program, tuple[Hashable, ...], Sequence[PyTree]], PyTree]
"""Runs a program on its static arguments and its arrays, in step with other devices."""


class Engine(Protocol):
    """Pure functions on NumPy arrays. Each takes a state and returns the next one first."""

    @property
    def name(self) -> str:
        """``"native"`` or ``"xla"``."""

    @property
    def detail(self) -> str:
        """The instruction set or the device."""

    @property
    def cells_in_block(self) -> int:
        """About how many numbers the rows and the outputs of one call should hold."""

    @property
    def overlaps(self) -> bool:
        """Whether another thread may call it, to work on one block ahead."""

    def sweep(
        self,
        problem: LinearProblem,
        state: Float[np.ndarray, "series schemes cells"],
        block: SweepBlock,
        long_run: Float[np.ndarray, "queries triangle"] | None,
        profiles: Float[np.ndarray, "schemes ages"] | None,
        keep: Collection[str],
    ) -> tuple[Float[np.ndarray, "series schemes cells"], Predictions]:
        """Answer the block's queries by least squares. The new state holds all its rows.

        Args:
            long_run: The covariance in whose units the penalties are, if there are any.
            profiles: The weight of each age, under `Forgetting.PROFILE`.
            keep: The fields of `Predictions` that are wanted besides the predictions.
        """

    def minimise(
        self,
        problem: ConvexProblem,
        state: Float[np.ndarray, "series schemes cells"],
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Float[np.ndarray, "series schemes cells"], Predictions]:
        """Answer each query from a fit to the rows that it knows. The state holds `Solution`s.

        The coefficients at the block's marked queries come on the side.
        """

    def constrain(
        self,
        problem: ConstrainedProblem,
        state: Float[np.ndarray, "series schemes 2+features"],
        block: SweepBlock,
        factors: Float[np.ndarray, "weightings queries cells"],
        covariance: Float[np.ndarray, "queries triangle"],
        keep: Collection[str],
    ) -> tuple[Float[np.ndarray, "series schemes 2+features"], Predictions]:
        """Answer each query under constraints, from its factors of plain least squares.

        The block's rows are not read. A scheme's state is 0 with no fit, 1 with a unique one and 2
        if other slopes are as good, and then its coefficients. ``shrunk`` flags those last fits.
        """

    def filter(
        self,
        problem: FilterProblem,
        state: Float[np.ndarray, "series cells"],
        block: SweepBlock,
        ahead: Float[np.ndarray, " queries"],
    ) -> tuple[Float[np.ndarray, "series cells"], Predictions]:
        """Answer each query from Kalman filters, so long after the last row that it knows."""

    def classify(
        self, problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
    ) -> tuple[SoftmaxSummary, Float[np.ndarray, "schemes queries classes"]]:
        """Give each query the chances of the classes, after the last step whose rows it knows.

        The targets are the classes' codes, and each series' last row ends a step.
        """

    def long_run(
        self, state: Float[np.ndarray, "series cells"], block: SweepBlock
    ) -> tuple[
        Float[np.ndarray, "series cells"],
        Float[np.ndarray, "queries triangle"],
        Float[np.ndarray, " queries"],
    ]:
        """At each query, give the known rows' centred products over their count, and mean weight.

        The state is their moments, and then that count.
        """

    def infer(
        self,
        factors: Float[np.ndarray, "*fits cells"],
        noise: Float[np.ndarray, "*fits cells"] | None,
        rows: Float[np.ndarray, " *fits"],
        n: int,
        intercept: bool,
    ) -> Inference:
        """Give the statistics of fits whose coefficients have covariance ``s² inv(A) B inv(A)``.

        Args:
            factors: Those of ``A = X'WX``, as a sweep keeps them.
            noise: Those of B, in which each row has its weight squared times its relative
                variance. None if that is A.
            rows: The sum of each weight times that variance. Less ``trace(inv(A) B)``, it is what
                the residual sum of squares must be divided by for ``s²`` to be unbiased.
            n: The number of coefficients.
            intercept: Whether the first is the intercept.
        """

    def relu_products(self, runs: ReluRuns) -> Float[np.ndarray, "runs weightings columns columns"]:
        """Sum the products of the target, ones, the features and the units, in upper triangles."""

    def ridge(
        self,
        products: Float[np.ndarray, "sums 1+columns 1+columns"],
        penalties: Float[np.ndarray, "sums settings columns"],
    ) -> Float[np.ndarray, "sums settings columns"]:
        """Regress the first column on the others, from the upper triangle of their products.

        An infinite penalty leaves its column out. Where there is no minimum, all are NaN.
        """

    def relu_predictions(
        self,
        fits: ReluFit,
        edges: Int[np.ndarray, " fits+1"],
        queries: Float[np.ndarray, "queries features"],
    ) -> Float[np.ndarray, "schemes queries"]:
        """Answer the queries between each two edges from one of several fits.

        No bit of an answer depends on later queries, or on last units whose coefficients are 0.
        """

    def correct(self, before: Corrected, trials: Trials) -> Corrected:
        """Widen each query's half-widths by its series' factors, which learn from the outcomes.

        No level is left narrower than a lower one.
        """

    def fence(
        self, forecasts: Float[np.ndarray, "experts rows"]
    ) -> Float[np.ndarray, "experts rows"]:
        """Clip each row's forecasts to their own Tukey fences."""

    def mix(
        self,
        state: Float[np.ndarray, "series cells"],
        rounds: Rounds[np.ndarray],
        baseline: int,
        loss: Loss,
        marked: Bool[np.ndarray, " rows"] | None = None,
    ) -> tuple[
        Float[np.ndarray, "series cells"],
        Float[np.ndarray, "rows mixers"],
        Float[np.ndarray, "marked experts"],
    ]:
        """Fill in ``issued`` with what each mixer says, the outer one last.

        Last come the experts' shares in each marked row. They mean nothing unless it was forecast.
        """

    def simplex(
        self,
        state: Float[np.ndarray, "series cells"],
        rounds: Rounds[np.ndarray],
        settings: SimplexSettings[np.ndarray],
        marked: Bool[np.ndarray, " rows"] | None = None,
    ) -> tuple[
        Float[np.ndarray, "series cells"],
        Float[np.ndarray, "rows 1"],
        Float[np.ndarray, "marked experts"],
    ]:
        """Do as `mix` does, by least squares on the simplex. See `jwerm.numerics.simplex`."""


def capacity(count: int) -> int:
    """Give the length to which the native engine pads so many rows."""
    # The spare rows leave room for a short delay, and keep the schemes' outputs from all falling
    # into one set of the cache.
    spare = 40
    needed = count + 1 - spare
    size = power_of_two(max(needed, 32))
    if size > 1 << 14:  # From here on, finer steps save more copying than they cost in compiling.
        size = round_up(needed, size // 16)
    return size + spare
