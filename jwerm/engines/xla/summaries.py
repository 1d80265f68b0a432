"""Each scheme's summary at a run of origins. An origin is the number of rows known."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jwerm.engines.xla.learners import Learner, Summary


@partial(jax.jit, static_argnames="learner")
def decayed(
    learner: Learner, states: Array, decays: Array, rows: Array, weights: Array, count: Array
) -> tuple[Array, Summary]:
    """The flat states after ``count`` rows, and the summaries at origins 0 to ``len(rows) - 1``."""
    unravel = ravel_pytree(learner.empty())[1]

    def one(state: Array, decay: Array) -> tuple[Array, Summary]:
        def step(summary: Summary, row: tuple[Array, Array]) -> tuple[Summary, Summary]:
            return learner.add(summary, *row, decay), summary

        _, summaries = lax.scan(step, unravel(state), (rows, weights))
        return ravel_pytree(jax.tree.map(lambda leaf: leaf[count], summaries))[0], summaries

    return jax.vmap(one)(states, decays)


@partial(jax.jit, static_argnames=("learner", "span"))
def windowed(
    learner: Learner,
    sizes: Array,
    rows: Array,
    weights: Array,
    first_row: Array,
    start: Array,
    span: int,
) -> Summary:
    """Summaries at ``span`` origins from ``start``, which counts from row 0 of the history.

    Cut the history into blocks as long as the window. Every window is then a tail of one block and
    a head of the next, so no row is ever removed.
    """

    def add(summary: Summary, at: Array) -> Summary:
        at = at - first_row
        weight = jnp.where((at >= 0) & (at < len(rows)), weights[at], 0)
        return learner.add(summary, rows[at], weight)

    def run(low: Array, high: Array, backwards: Array, added: Array, restart: Array) -> Summary:
        """Start from rows [low, high); then at each step add a row, or restart, and report."""

        def step(summary: Summary, move: tuple[Array, Array]) -> tuple[Summary, Summary]:
            summary = jax.tree.map(lambda leaf: jnp.where(move[1], 0, leaf), add(summary, move[0]))
            return summary, summary

        low, high = jnp.maximum(low, first_row), jnp.minimum(high, first_row + len(rows))
        summary = lax.fori_loop(
            0,
            high - low,
            lambda i, summary: add(summary, jnp.where(backwards, high - 1 - i, low + i)),
            learner.empty(),
        )
        return lax.scan(step, summary, (added, restart))[1]

    def one(size: Array) -> Summary:
        origins = start + jnp.arange(span)
        back = origins[::-1]
        # The head at origin t holds rows [t // size * size, t). With row t - size set apart, the
        # tail at t holds rows (t - size, t // size * size), and is built from the last origin back.
        heads, tails = _pair(
            jax.vmap(run)(
                jnp.stack([start // size * size, back[0] - size + 2]),
                jnp.stack([start - 1, back[0] // size * size]),
                jnp.array([False, True]),
                jnp.stack([origins - 1, back - size + 1]),
                jnp.stack([origins % size == 0, (back + 1) % size == 0]),
            )
        )
        tails = jax.vmap(add)(jax.tree.map(lambda leaf: leaf[::-1], tails), origins - size)
        return jax.vmap(learner.merge)(tails, heads)

    return jax.vmap(one)(sizes.astype(int))


def _pair(stacked: Summary) -> tuple[Summary, Summary]:
    return jax.tree.map(lambda leaf: leaf[0], stacked), jax.tree.map(lambda leaf: leaf[1], stacked)


@partial(jax.jit, static_argnames="learner")
def profiled(
    learner: Learner, profiles: Array, rows: Array, weights: Array, origins: Array, ages: Array
) -> Summary:
    """Summaries at the given origins, each refitted from the newest ``ages`` rows before it."""

    def one(profile: Array, origin: Array) -> Summary:
        def add(age: Array, summary: Summary) -> Summary:
            at = origin - 1 - age
            return learner.add(summary, rows[at], jnp.where(at >= 0, profile[age] * weights[at], 0))

        return lax.fori_loop(0, ages, add, learner.empty())

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(profiles, origins)
