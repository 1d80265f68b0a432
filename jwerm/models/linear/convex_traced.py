"""The linear model under a convex loss, under ``jit``, ``vmap`` and ``grad``."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jwerm import backends
from jwerm.backends import traced, traced_convex
from jwerm.common import ragged
from jwerm.common.arrays import Integers, standard_promotion
from jwerm.common.buffers import ceil_div
from jwerm.common.durations import Scale, Unit
from jwerm.losses import Loss
from jwerm.models import row_buffer
from jwerm.models.linear.convex_schemes import AT_EVERY_ROW, ConvexSchemes, Refits
from jwerm.models.linear.penalties import Penalties
from jwerm.models.model import Setup
from jwerm.models.traced import Fits, TracedLearner, TracedQueries, TracedRows
from jwerm.numerics import convex
from jwerm.numerics.layouts import Solution
from jwerm.numerics.problems import Answers, ConvexProblem, LongRun, Spans, SweepBlock
from jwerm.weights import Weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ConvexFits(Fits):
    """Each fit's solution. Where slopes are not identified, they are the shortest."""

    solutions: Solution
    loss: Loss = field(metadata={"static": True})
    intercept: bool = field(metadata={"static": True})

    @property
    def parameters(self) -> dict[str, Array]:
        coefficients = convex.coefficients(self.solutions)
        return {"intercept": coefficients[..., 0], "slopes": coefficients[..., 1:]}

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        return _answers(self, features, groups, frozenset(want))


@partial(jax.jit, static_argnums=3)
def _answers(fits: ConvexFits, features: Array, groups: Array, want: frozenset[str]) -> Answers:
    with standard_promotion():
        solutions = jax.tree.map(lambda cells: cells.swapaxes(0, 1)[:, groups], fits.solutions)
        return convex.answer(fits.loss, fits.intercept, solutions, features, want)


class TracedConvex(TracedLearner):
    """It takes the arguments of `ConvexLearner`, and any of their numbers may be traced."""

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        refits: Refits = AT_EVERY_ROW,
        only: Integers | None = None,
    ) -> None:
        self._schemes = ConvexSchemes(weights, penalties, setup, refits, only)
        self._intercept, self._setup = intercept, setup
        self._level = backends.level_of(setup.engine)

    def fit(self, rows: TracedRows) -> tuple[ConvexFits, Answers]:
        groups = len(rows.counts)
        features = jnp.zeros((groups, self._setup.features))
        last = TracedQueries(features, rows.counts, np.ones_like(rows.counts))
        solutions = jax.tree.map(lambda cells: cells.swapaxes(0, 1), self._run(rows, last, None))
        loss, _ = self._setup.loss.parted()
        fits = ConvexFits(solutions, loss, self._intercept)
        return fits, fits.predict(features, np.arange(groups), ["coefficients"])

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        return self._run(rows, queries, want)

    def _run(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] | None
    ) -> PyTree:
        """Give every scheme's answers, or if ``want`` is None, its solutions."""
        schemes, known, clock = self._schemes, queries.known, self._setup.clock
        starts = ragged.starts(rows.counts), ragged.starts(queries.counts)
        spans = Spans(starts[0], rows.counts, starts[1], queries.counts, 0 * rows.counts)
        values, weights, features = cast(PyTree, (rows.values, rows.weights, queries.features))
        block = SweepBlock(spans, values, weights, features, known)
        oldest = np.zeros_like(known)
        if (max_rows := self._setup.max_rows) is not None:
            ticks, groups = (
                rows.ticks(Unit.ROWS, Scale.ELAPSED, clock),
                ragged.owners(queries.counts),
            )
            oldest = row_buffer.outlived(rows.stamps, known, ticks, max_rows, groups)
        most_rows = int((known - oldest).max())
        profiles = schemes.profiles(most_rows)
        problem = ConvexProblem(self._setup.loss, True, schemes.full_history, profiles, oldest)
        minimise = partial(traced_convex.minimise, self._level)

        long_run = LongRun._make((*traced.long_run(self._level, block), None))
        if schemes.is_anchored:
            whole = problem._replace(profiles=np.zeros((0, 1)), blanks=False)
            found = minimise(whole, block, long_run, most_rows, ["coefficients"])
            long_run = long_run._replace(anchors=found.coefficients[0] * found.is_fitted.T)

        parts = []
        for (unit, scale), own in schemes.by_measure.items():
            ticks = rows.ticks(unit, scale, clock)
            length = min(most_rows, _most_in_reach(rows, ticks, schemes.longest_reach(own)))
            ticks, tick = _coarsened(ticks, rows.counts) if unit is Unit.TIME else (ticks, 1)
            some = problem._replace(intercept=self._intercept, settings=schemes.settings(own, tick))
            parts.append(minimise(some, block._replace(clock=ticks), long_run, length, want))
        order = np.concatenate(list(schemes.by_measure.values())).argsort()
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *fields: jnp.concatenate(fields)[order], *parts)


def _most_in_reach(rows: TracedRows, ticks: Integers | None, reach: int) -> int:
    """Count the most rows that are ever younger than an age."""
    known, groups = ragged.counted_from(1, rows.counts), ragged.owners(rows.counts)
    return int((known - row_buffer.outlived(rows.stamps, known, ticks, reach, groups)).max())


def _coarsened(ticks: Integers | None, counts: Integers) -> tuple[Integers | None, float]:
    """Count times in a unit that lets JAX's integers hold them, and give that unit in ticks.

    Nothing is lost unless a group spans over 2**31 of the longest unit that divides all its gaps.
    """
    if ticks is None or jax.enable_x64.value:
        return ticks, 1
    ticks = ticks - ticks[ragged.starts(counts).repeat(counts)]
    unit = max(int(np.gcd.reduce(ticks)), 1)
    unit *= ceil_div(int(ticks.max()) // unit + 1, 2**31)
    return ticks // unit, float(unit)
