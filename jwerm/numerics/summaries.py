"""The three ways to summarise rows behind one interface."""

from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.numerics import equations, factor, moments
from jwerm.numerics.layouts import Factor, split
from jwerm.numerics.moments import Moments
from jwerm.numerics.problems import LinearSettings, Solver

Summary = Factor[Array] | Moments | tuple[Moments, Moments]
"""A summary of rows, for the least-squares, the penalised or the signed solver."""
T = TypeVar("T")


@dataclass(frozen=True)
class Summariser:
    """What is fixed when a batch is compiled. Trailing axes of a summary hold many problems.

    A signed summary is two sets of moments with positive weights. For a profile they hold its
    positive and its negative rows. For Brown's weights they are weighted by ``decay ** age`` and by
    ``age * decay ** age``.
    """

    solver: Solver
    intercept: bool
    features: int
    confined: bool = False  # Some scheme bounds the length of its slopes.

    def empty(self, *problems: int) -> Summary:
        if self.solver is Solver.LEAST_SQUARES:
            return factor.empty(self.features + self.intercept, problems)
        nothing = moments.empty(self.features + 1, problems)
        return (nothing, nothing) if self.solver is Solver.SIGNED else nothing

    @property
    def cells(self) -> int:
        """Roughly the size of a summary."""
        square = (self.features + 2) ** 2
        return square // 2 if self.solver is Solver.PENALISED else square

    def unpacked(self, cells: Float[np.ndarray, "*problems cells"]) -> PyTree:
        """View flat states as a summary whose problems come first. `packed` undoes it."""
        if self.solver is Solver.LEAST_SQUARES:
            return Factor.unpacked(cells, self.features + self.intercept)
        columns = self.features + 1
        shapes = [(), (columns,), (columns * (columns + 1) // 2,)]
        if self.solver is Solver.PENALISED:
            return Moments._make(split(cells, shapes))
        return tuple(Moments._make(split(own, shapes)) for own in np.split(cells, 2, axis=-1))

    def aged(
        self,
        summary: Summary,
        decay: Float[Array, " *problems"],
        gap: Float[Array, " *problems"] | float,
    ) -> Summary:
        """Make every row older by ``gap``, over which weights fall by the factor ``decay``."""
        if isinstance(summary, Factor):
            return factor.aged(summary, decay)
        if isinstance(summary, Moments):
            return moments.aged(summary, decay)
        first, second = summary
        second = moments.merge(second, moments.aged(first, gap))
        return moments.aged(first, decay), moments.aged(second, decay)

    def add(
        self,
        summary: Summary,
        row: Float[Array, "features+1 *problems"],
        weight: Float[Array, " *problems"],
        decay: Float[Array, " *problems"] | None = None,
        gap: Float[Array, " *problems"] | float = 0.0,
    ) -> Summary:
        """Add a row whose last cell is the target. Given a ``decay``, the others first age."""
        if decay is not None:
            summary = self.aged(summary, decay, gap)
        if isinstance(summary, Factor):
            return factor.add(summary, self.design(row), weight)
        if isinstance(summary, Moments):
            return moments.add(summary, row, weight)
        first, second = summary
        return moments.add(first, row, weight), second

    def add_rows(
        self,
        summary: Summary,
        table: Float[Array, "features+2 all"],
        places: Int[Array, "rows *problems"],
        scale: Float[Array, "rows *problems"] | Bool[Array, "rows *problems"] | float = 1.0,
    ) -> Summary:
        """Add some rows of a table at once. A signed summary takes them as those of a profile.

        Args:
            table: The features, the target and the weight.
            scale: What the weights are multiplied by.
        """
        taken = table.take(places, axis=1, mode="clip")
        if jnp.result_type(scale).kind == "b":  # A row that is left out may lie in the future.
            taken, scale = jnp.where(scale, taken, 0), 1.0
        rows, weights = taken[:-1].swapaxes(0, 1), scale * taken[-1]
        if len(rows) == 1 and self.solver is not Solver.SIGNED:
            return self.add(summary, rows[0], weights[0])
        if isinstance(summary, Factor):
            return factor.add_many(summary, jax.vmap(self.design)(rows), weights)
        if isinstance(summary, Moments):
            return moments.merge(summary, moments.of_rows(rows, weights))
        positive = jnp.where(weights >= 0, weights, 0)
        parts = moments.of_rows(rows, positive), moments.of_rows(rows, positive - weights)
        return self.merge(summary, parts)

    def merge(self, summary: Summary, other: Summary) -> Summary:
        """Summarise the rows behind two summaries of one kind."""
        merge = factor.merge if self.solver is Solver.LEAST_SQUARES else moments.merge
        return jax.tree.map(
            merge, summary, other, is_leaf=lambda part: isinstance(part, Factor | Moments)
        )

    def solve(
        self,
        summary: Summary,
        settings: LinearSettings[Array],
        long_run: Float[Array, "triangle *problems"] | None,
    ) -> Factor[Array]:
        """Factor the fit to a summary's rows. Penalties need the ``long_run`` covariance."""
        if isinstance(summary, Factor):
            return summary
        first, second = (summary, None) if isinstance(summary, Moments) else summary
        if long_run is not None:
            first = equations.penalise(first, long_run, settings.ridge, settings.anchor)
        problem = equations.from_moments(first, self.intercept)
        if second is not None:
            problem = equations.subtract(problem, second, settings.tilt, self.intercept)
        radius = settings.radius if self.confined else None
        return equations.solve(problem, radius, self.intercept, self.solver is Solver.SIGNED)

    def design(self, row: Float[Array, "columns *problems"]) -> Float[Array, "_ *problems"]:
        """Put the intercept's cell of 1 before a row, if there is an intercept."""
        return jnp.concatenate([jnp.ones((1, *row.shape[1:])), row]) if self.intercept else row


def packed(summary: PyTree) -> Float[np.ndarray, "series schemes cells"]:
    return summary.packed() if isinstance(summary, Factor) else np.dstack(jax.tree.leaves(summary))


def where(chosen: Bool[Array, " *problems"], tree: T, other: T) -> T:
    """Take the chosen problems from one summary, or tree of them, and the rest from the other."""
    return jax.tree.map(lambda a, b: jnp.where(chosen, a, b), tree, other)
