"""The native kernels as functions that JAX can compile and batch.

They start from no rows, compute in float64 whatever JAX's precision is, and give results in the
precision of the rows. They have no rule for derivatives, but `tangents` serves to write one.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from jwerm.backends.folding import folded
from jwerm.backends.library import CUDA
from jwerm.backends.native import Native
from jwerm.backends.relay import Call, Result
from jwerm.common.arrays import is_traced
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import (
    Answers,
    Forgetting,
    LinearProblem,
    LinearSettings,
    Predictions,
    Solver,
    SweepBlock,
    empty_summaries,
)


@dataclass(frozen=True)
class TracedNative(Native):
    """The native engine, for a function that `folded` calls.

    Attributes:
        dtype: The type of its real results.
    """

    dtype: DTypeLike = float

    def call(
        self,
        kernel: str,
        arguments: Sequence[np.ndarray | jax.Array],
        results: Sequence[Result],
        platform: str = "cpu",
        **attributes: int | str,
    ) -> list[PyTree]:
        call = Call(kernel, tuple(results), tuple(attributes.items()))
        with jax.enable_x64(True):
            found = call(*map(_widened, arguments))
            return [out.astype(self.dtype) if out.dtype == np.float64 else out for out in found]


def sweep(
    level: str,
    problem: LinearProblem,
    block: SweepBlock,
    long_run: Float[Array, "queries triangle"] | None,
    profiles: Float[Array, "schemes ages"] | None,
    want: Collection[str] = (),
) -> Answers:
    """Answer the block's queries by least squares, as `Engine.sweep` does.

    Args:
        level: The instruction set, which may be `library.CUDA`.
        block: Its spans must cover all the queries.
        want: It may name "leverage" and "coefficients".
    """
    options = level, problem.forgetting, problem.solver, problem.intercept, frozenset(want)
    schemes = problem.settings, profiles, None
    if problem.forgetting is Forgetting.WINDOW:  # A batch of windows would not ascend.
        return folded(_sweep, options, block, long_run, shared=schemes)
    return folded(_sweep, options, block, long_run, by_scheme=schemes)


def has_tangents(problem: LinearProblem) -> bool:
    """Tell whether `tangents` covers a problem: the weights decay, and there is no radius.

    A radius that is traced may be finite. Plain least squares never has one.
    """
    if problem.forgetting is not Forgetting.DECAY:
        return False
    radius = problem.settings.radius
    is_free = not is_traced(radius) and bool(np.isinf(np.asarray(radius)).all())
    return is_free or problem.solver is Solver.LEAST_SQUARES


def tangents(
    level: str,
    problem: LinearProblem,
    block: SweepBlock,
    long_run: Float[Array, "queries triangle"] | None,
    direction: LinearSettings,
) -> Float[Array, "schemes queries"]:
    """Differentiate what `sweep` predicts, as each scheme's settings move along ``direction``.

    The sweep is run on dual numbers, so this is the derivative of the very steps that it takes.
    It is 0 where there is no prediction. The problem must be one that `has_tangents`. Plain least
    squares does not read a tilt or a penalty, so only its rate of decay has any effect.
    """
    options = level, problem.forgetting, problem.solver, problem.intercept, frozenset()
    return folded(_sweep, options, block, long_run, (problem.settings, None, direction))


def long_run(
    block: SweepBlock,
) -> tuple[Float[Array, "queries triangle"], Float[Array, " queries"]]:
    """Give the covariance and the mean weight at each query, as `Engine.long_run` does."""
    covariance, mean_weight = folded(_long_run, (), block)
    return covariance[0], mean_weight[0]


def flagged(predictions: Predictions) -> Answers:
    """Put flags and zeros in place of a kernel's NaN and infinity."""
    finite = jax.tree.map(jnp.isfinite, predictions)
    found = jax.tree.map(
        lambda flags, field: jnp.where(flags, field, jnp.zeros_like(field)), finite, predictions
    )
    optional = found.leverage, found.coefficients, finite.coefficients, found.status
    return Answers(found.values, finite.only, found.shrunk, *optional)


def _sweep(
    level: str,
    forgetting: Forgetting,
    solver: Solver,
    intercept: bool,
    want: frozenset[str],
    block: SweepBlock,
    long_run: PyTree,
    by_scheme: PyTree,
    shared: PyTree,
) -> PyTree:
    settings, profiles, direction = by_scheme or shared
    problem = LinearProblem(forgetting, solver, intercept, settings)
    empty = empty_summaries(problem, block.features, 1)[0, 0]
    state: PyTree = jax.lax.broadcast(empty, (len(block.spans.row), len(settings.memory)))
    platform = CUDA if level == CUDA else "cpu"
    engine = TracedNative(level, platform, dtype=block.rows.dtype, direction=direction)
    _, predictions = engine.sweep(problem, state, block, long_run, profiles, want)
    return flagged(predictions) if direction is None else predictions.only


def _long_run(block: SweepBlock, *unused: None) -> PyTree:
    state: PyTree = jnp.zeros((len(block.spans.row), moments_size(block.rows.shape[1]) + 1))
    # This kernel has no lanes, so it needs no instruction set.
    _, covariance, mean_weight = TracedNative("", dtype=block.rows.dtype).long_run(state, block)
    return covariance[None], mean_weight[None]


def _widened(array: np.ndarray | jax.Array) -> jax.Array:
    is_whole = jnp.issubdtype(array.dtype, jnp.integer)
    return jnp.asarray(array, np.int64 if is_whole else np.float64)
