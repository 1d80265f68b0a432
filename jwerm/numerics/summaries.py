"""The three ways to summarise rows behind one interface."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jwerm.common.arrays import Reals
from jwerm.numerics import equations, factor, moments
from jwerm.numerics.layouts import split
from jwerm.numerics.problems import Forgetting, LinearSettings, Solver

Summary = Any
"""A ``Factor``, ``Moments``, or a pair of ``Moments``."""


@dataclass(frozen=True)
class Summariser:
    """What is fixed when a batch is compiled. Trailing axes of a summary hold many problems.

    A signed summary is two sets of moments with positive weights. For a profile they hold its
    positive and its negative rows. For Brown's weights they are weighted by ``decay ** age`` and by
    ``age * decay ** age``.
    """

    memory: Forgetting
    solver: Solver
    intercept: bool
    features: int
    confined: bool = False

    def empty(self, *lanes: int) -> Summary:
        if self.solver is Solver.LEAST_SQUARES:
            return factor.empty(self.features + self.intercept, lanes)
        nothing = moments.empty(self.features + 1, lanes)
        return (nothing, nothing) if self.solver is Solver.SIGNED else nothing

    @property
    def cells(self) -> int:
        """Roughly the size of a summary."""
        return (self.features + 2) ** 2 // (1 + (self.solver is Solver.PENALISED))

    def unpacked(self, cells: Reals) -> Summary:
        """From flat rows with two leading axes, which become the last."""
        if self.solver is Solver.LEAST_SQUARES:
            summary = factor.Factor.unpacked(cells, self.features + self.intercept)
        else:
            columns = self.features + 1
            shapes = [(), (columns,), (columns * (columns + 1) // 2,)]
            halves = np.split(cells, 1 + (self.solver is Solver.SIGNED), axis=-1)
            sets = tuple(moments.Moments._make(split(half, shapes)) for half in halves)
            summary = sets if self.solver is Solver.SIGNED else sets[0]
        return jax.tree.map(lambda leaf: np.moveaxis(leaf, (0, 1), (-2, -1)), summary)

    def packed(self, summary: Summary) -> Reals:
        """The reverse of ``unpacked``."""
        summary = jax.tree.map(lambda a: np.moveaxis(np.asarray(a), (-2, -1), (0, 1)), summary)
        if self.solver is Solver.LEAST_SQUARES:
            return summary.packed()
        return np.dstack(jax.tree.leaves(summary))

    def aged(self, summary: Summary, decay: Any, gap: Any) -> Summary:
        if self.solver is not Solver.SIGNED:
            return (factor if self.solver is Solver.LEAST_SQUARES else moments).aged(summary, decay)
        first, second = summary
        second = moments.merge(second, moments.aged(first, gap))
        return moments.aged(first, decay), moments.aged(second, decay)

    def add(
        self, summary: Summary, row: Array, weight: Array, decay: Any = None, gap: Any = 0.0
    ) -> Summary:
        summary = summary if decay is None else self.aged(summary, decay, gap)
        if self.solver is Solver.LEAST_SQUARES:
            return factor.add(summary, self.design(row), weight)
        if self.solver is Solver.PENALISED:
            return moments.add(summary, row, weight)
        first, second = summary
        if self.memory is not Forgetting.DECAY:
            second = moments.add(second, row, jnp.maximum(-weight, 0))
        return moments.add(first, row, jnp.maximum(weight, 0)), second

    def merge(self, summary: Summary, other: Summary) -> Summary:
        if self.solver is Solver.SIGNED:
            return tuple(map(moments.merge, summary, other))
        return (factor if self.solver is Solver.LEAST_SQUARES else moments).merge(summary, other)

    def solve(
        self, summary: Summary, settings: LinearSettings, long_run: Array | None
    ) -> factor.Factor:
        if self.solver is Solver.LEAST_SQUARES:
            return summary
        if self.solver is Solver.SIGNED:
            problem = equations.from_moments(summary[0], self.intercept)
            problem = equations.subtract(problem, summary[1], settings.tilt, self.intercept)
        else:
            problem = equations.from_moments(summary, self.intercept)
        if long_run is not None:
            problem = equations.penalise(problem, long_run, settings.ridge, settings.anchor)
        radius = settings.radius if self.confined else None
        return equations.solve(problem, radius, self.intercept, self.solver is Solver.SIGNED)

    def design(self, row: Array) -> Array:
        return jnp.concatenate([jnp.ones((1, *row.shape[1:])), row]) if self.intercept else row


def where(chosen: Array, summary: Summary, other: Summary) -> Summary:
    return jax.tree.map(lambda a, b: jnp.where(chosen, a, b), summary, other)
