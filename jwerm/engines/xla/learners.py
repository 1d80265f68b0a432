"""The three ways to summarise rows behind one interface, and the answers a summary gives."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.arrays import Reals
from jwerm.engines.interface import Memory, Settings, Solver
from jwerm.engines.states import split
from jwerm.engines.xla import equations, factor, moments
from jwerm.engines.xla.programs import Axes, program

Summary = Any
"""A ``Factor``, ``Moments``, or a pair of ``Moments``."""
_SOLVED_AT_ONCE = 16


@dataclass(frozen=True)
class Learner:
    """What is fixed when a batch is compiled. The methods handle one scheme.

    A signed summary is two sets of moments with positive weights. For a profile they hold its
    positive and its negative rows. For Brown's weights they are weighted by ``decay ** age`` and by
    ``age * decay ** age``.
    """

    memory: Memory
    solver: Solver
    intercept: bool
    features: int
    confined: bool = False

    def empty(self) -> Summary:
        if self.solver is Solver.LEAST_SQUARES:
            return factor.empty(self.features + self.intercept)
        nothing = moments.empty(self.features + 1)
        return (nothing, nothing) if self.solver is Solver.SIGNED else nothing

    @property
    def cells(self) -> int:
        """Roughly the size of a summary."""
        return (self.features + 2) ** 2 // (1 + (self.solver is Solver.PENALISED))

    def unpacked(self, cells: Reals) -> Summary:
        if self.solver is Solver.LEAST_SQUARES:
            return factor.Factor.unpacked(cells, self.features + self.intercept)
        columns = self.features + 1
        shapes = [(), (columns,), (columns * (columns + 1) // 2,)]
        halves = np.split(cells, 1 + (self.solver is Solver.SIGNED), axis=-1)
        sets = tuple(moments.Moments._make(split(half, shapes)) for half in halves)
        return sets if self.solver is Solver.SIGNED else sets[0]

    def packed(self, summaries: Summary) -> Reals:
        """Summaries with two leading axes, as the flat rows of a state."""
        if self.solver is Solver.LEAST_SQUARES:
            return summaries.packed()
        return np.dstack(jax.tree.leaves(jax.tree.map(np.asarray, summaries)))

    def add(
        self, summary: Summary, row: Array, weight: Array, decay: Any = 1.0, gap: Any = 0.0
    ) -> Summary:
        if self.solver is Solver.LEAST_SQUARES:
            return factor.add(summary, self.design(row), weight, decay)
        if self.solver is Solver.PENALISED:
            return moments.add(moments.aged(summary, decay), row, weight)
        first, second = summary
        if self.memory is Memory.DECAY:
            second = moments.aged(moments.merge(second, moments.aged(first, gap)), decay)
        else:
            second = moments.add(second, row, jnp.maximum(-weight, 0))
        return moments.add(moments.aged(first, decay), row, jnp.maximum(weight, 0)), second

    def merge(self, summary: Summary, other: Summary) -> Summary:
        return (factor if self.solver is Solver.LEAST_SQUARES else moments).merge(summary, other)

    def solve(self, summary: Summary, settings: Settings, long_run: Array | None) -> factor.Factor:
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
        return jnp.append(1.0, row) if self.intercept else row


@program([Axes(0), Axes(None, 0), Axes(0), Axes(None, 0), Axes(None, 0)], [Axes(0, 1)] * 4)
def answer(
    learner: Learner,
    summaries: Summary,
    origins: Array,
    settings: Settings,
    queries: Array,
    long_run: Array | None,
) -> tuple[Array, Array, Array, factor.Factor]:
    """Answer query q from ``summaries[:, origins[q]]``, which has the schemes first."""
    summaries = jax.tree.map(lambda leaf: leaf[:, origins], summaries)
    solve = jax.vmap(jax.vmap(learner.solve, (0, None, 0)), (0, 0, None))
    factors = solve(summaries, settings, long_run)
    queries = jax.vmap(learner.design)(queries)

    def everywhere(function: Any) -> Any:
        return jax.vmap(jax.vmap(function), (0, None))(factors, queries)

    forecast, leverage = everywhere(factor.predict)
    real = (factors.total > 0) & ~jnp.isnan(queries).any(axis=1)
    outside = real & (leverage == jnp.inf)
    shrunk = lax.cond(
        outside.any(),
        lambda: everywhere(lambda f, x: factor.predict(factor.shrink(f, learner.intercept), x)[0]),
        lambda: forecast,
    )
    forecast = jnp.where(real, jnp.where(outside, shrunk, forecast), jnp.nan)
    return forecast, outside, jnp.where(real, leverage, jnp.nan), factors


@program([Axes(0), Axes(), Axes()], [Axes(0)])
def coefficients(
    intercept: bool, factors: factor.Factor, wanted: Array, count: int
) -> tuple[Array]:
    """Of the queries ``wanted[:count]``, a few at a time, so that one program serves any number."""
    schemes, queries, columns = factors.pivots.shape
    size = min(_SOLVED_AT_ONCE, queries)

    def solve(k: Array, solutions: Array) -> Array:
        at = lax.dynamic_slice_in_dim(wanted, k * size, size)
        some = jax.tree.map(lambda leaf: leaf[:, at], factors)

        def everywhere(function: Any) -> Array:
            return jax.vmap(jax.vmap(function))(some)

        found = everywhere(lambda f: factor.back_substitute(f, f.upper[:, -1]))
        lost = lax.cond(
            (some.pivots == 0).any(),
            lambda: everywhere(lambda f: factor.unidentified(f, intercept)),
            lambda: some.pivots == 0,
        )
        found = jnp.pad(jnp.where(lost, jnp.nan, found), ((0, 0), (0, 0), (1 - intercept, 0)))
        found = jnp.where(some.total[..., None] > 0, found, jnp.nan)
        return lax.dynamic_update_slice_in_dim(solutions, found, k * size, axis=1)

    room = jnp.zeros((schemes, queries, columns + 1 - intercept))
    return (lax.fori_loop(0, (count + size - 1) // size, solve, room),)
