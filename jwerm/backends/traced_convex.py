"""Convex fits under ``jit``, ``vmap`` and ``grad``.

On a CPU, values come from the native kernel if it has the loss. On other devices, and for all
derivatives, the xla engine's own functions run, with the schemes side by side.
"""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jwerm.backends import ffi
from jwerm.backends.folding import folded
from jwerm.backends.traced import with_kernel
from jwerm.common.arrays import standard_promotion
from jwerm.losses import Loss
from jwerm.numerics import convex, implicit
from jwerm.numerics.layouts import Solution
from jwerm.numerics.problems import ConvexProblem, ConvexSettings, LongRun, SweepBlock


class _Job(NamedTuple):
    """What is fixed about some fits."""

    level: str | None
    loss: Loss
    intercept: bool
    blanks: bool
    length: int
    want: frozenset[str] | None


class _Arrays(NamedTuple):
    settings: ConvexSettings
    profiles: PyTree
    block: PyTree  # The arrays of a `SweepBlock`.
    oldest: PyTree
    long_run: LongRun
    closed_over: tuple[Array, ...]
    runs: convex.Runs


def minimise(
    level: str | None,
    problem: ConvexProblem,
    block: SweepBlock,
    long_run: LongRun,
    length: int,
    want: Collection[str] | None,
) -> PyTree:
    """Answer the block's queries as `Engine.minimise` does, starting from no rows.

    A traced setting cannot be refused, so a scheme that has a negative one gets no fit.

    Args:
        level: The instruction set of the native kernels, or None to do without them.
        length: No fit holds more rows.
        want: The optional fields of the `Answers`. If it is None, each series has one query, and
            their `Solution` is given instead. Either has the schemes first.
    """
    loss, closed_over = problem.loss.parted()
    wanted = None if want is None else frozenset(want) & {"leverage", "coefficients"}
    job = _Job(level, loss, problem.intercept, problem.blanks, length, wanted)
    given = problem.settings, problem.profiles
    settings, profiles = jax.tree.map(lambda cells: jnp.asarray(cells, float), given)
    runs = convex.Runs.of(block)
    arrays = _Arrays(settings, profiles, block[:7], problem.oldest, long_run, closed_over, runs)
    return _in_jax(job, arrays) if level is None or loss.form is None else _anywhere(job, arrays)


def _problem(job: _Job, arrays: _Arrays) -> ConvexProblem:
    """Put the problem together. A scheme that is not valid reaches no row."""
    settings, profiles = arrays.settings, arrays.profiles
    is_signed = jnp.append((profiles < 0).any(axis=1), False)[settings.profile.astype(int)]
    is_valid = (settings.rate >= 0) & (settings.ridge >= 0) & (settings.anchor >= 0) & ~is_signed
    settings = ConvexSettings._make(jnp.where(is_valid, own, 0) for own in settings)
    settings = settings._replace(profile=arrays.settings.profile)
    loss = job.loss.closing_over(arrays.closed_over)
    return ConvexProblem(loss, job.intercept, settings, profiles, arrays.oldest, job.blanks)


@partial(jax.jit, static_argnums=0)
def _in_jax(job: _Job, arrays: _Arrays) -> PyTree:
    with standard_promotion(), jax.default_matmul_precision("highest"):
        problem, block = _problem(job, arrays), SweepBlock(*arrays.block)
        history, origins = convex.laid_out(problem, block, arrays.long_run, arrays.runs)
        form = convex.Form(problem.loss, job.intercept, job.length)
        fits = jax.vmap(lambda own: implicit.fits(form, history, own, origins))(problem.settings)
        if job.want is None:
            return fits
        fits = jax.tree.map(lambda cells: cells[:, arrays.runs.owners], fits)
        return convex.answer(job.loss, job.intercept, fits, block.queries, job.want)


def _native(job: _Job, arrays: _Arrays) -> PyTree:
    problem, by_query = _problem(job, arrays), (arrays.oldest, arrays.long_run)
    block = SweepBlock(*arrays.block)
    return folded(_kernel, (job,), block, by_query, problem.settings, problem.profiles)


def _kernel(
    job: _Job, block: SweepBlock, by_query: PyTree, settings: ConvexSettings, profiles: PyTree
) -> PyTree:
    assert job.level is not None
    (oldest, long_run), n = by_query, block.features + 1
    problem = ConvexProblem(job.loss, job.intercept, settings, profiles, oldest, job.blanks)
    state: PyTree = jnp.zeros((len(block.spans.row), len(settings.rate), Solution.size(n)))
    engine = ffi.TracedNative(job.level, dtype=block.rows.dtype)
    state, predictions = engine.minimise(problem, state, block, long_run, job.want or ())
    if job.want is None:
        return convex.for_any_precision(Solution.of(state.swapaxes(0, 1), n))
    return ffi.flagged(predictions)


_anywhere = with_kernel(lambda job, device, arrays: _in_jax(job, arrays), _native)
