"""Tunes one half-life by gradient descent through a backtest of past rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jwerm.numerics import factor, moments
from jwerm.numerics.problems import LinearSettings
from jwerm.numerics.summaries import Summariser, Summary

Sums = tuple[Summary, moments.Moments]
"""The summary of the recent rows, and the moments of all rows."""


class TuningRows(NamedTuple):
    """One series' latest rows, padded with rows that have no weight."""

    values: Float[Array, "rows features+1"]
    weights: Float[Array, " rows"]
    gaps: Float[Array, " rows"]
    known: Int[Array, " rows"]  # How many of the rows predict each.
    score_weights: Float[Array, " rows"]


def loss(
    summariser: Summariser,
    settings: LinearSettings,
    log_half_life: Float[Array, ""],
    past: TuningRows,
) -> Float[Array, ""]:
    """Give the weighted sum of squared errors of a walk-forward over these rows."""

    def step(both: Sums, row: tuple[Array, ...]) -> tuple[Sums, Sums]:
        recent, whole = both
        values, weight, decay = row
        after = summariser.add(recent, values, weight, decay), moments.add(whole, values, weight)
        return after, both

    def predict(
        recent: moments.Moments, whole: moments.Moments, rows: Array, values: Array
    ) -> Array:
        fit = summariser.solve(recent, settings, whole.scatter / jnp.maximum(rows, 1))
        return summariser.design(values[:-1]) @ factor.back_substitute(fit.upper, fit.upper[:, -1])

    decays = jnp.exp(-np.log(2) * past.gaps / jnp.exp(log_half_life))
    _, sums = lax.scan(
        step,
        (summariser.empty(), moments.empty(summariser.features + 1)),
        (past.values, past.weights, decays),
    )
    rows = jnp.cumsum(past.weights > 0) - (past.weights > 0)
    recent, whole, rows = jax.tree.map(lambda leaf: leaf[past.known], (*sums, rows))
    errors = jax.vmap(predict)(recent, whole, rows, past.values) - past.values[:, -1]
    scored = rows > max(30, 2 * summariser.features)
    return jnp.where(scored, past.score_weights * errors**2, 0).sum()


@partial(jax.jit, static_argnames=("summariser", "steps", "shared"))
def descend(
    summariser: Summariser,
    settings: LinearSettings,
    start: Float[Array, " series"],
    pasts: TuningRows,
    bounds: tuple[float, float],
    learning_rate: float,
    steps: int,
    shared: bool,
) -> Float[Array, " series"]:
    """Tune each series' log half-life. If it is ``shared``, their losses are summed."""
    import optax

    optimiser = optax.adam(optax.exponential_decay(learning_rate, 1, 0.7), b1=0.5)

    def value_and_slope(point_and_past: tuple[Array, TuningRows]) -> tuple[Array, Array]:
        point, past = point_and_past
        return jax.jvp(lambda at: loss(summariser, settings, at, past), (point,), (jnp.ones(()),))

    def step(
        carry: tuple[Array, optax.OptState], _: None
    ) -> tuple[tuple[Array, optax.OptState], tuple[Array, Array]]:
        point, state = carry
        found = lax.map(value_and_slope, (point, pasts))
        value, slope = (jnp.full_like(v, v.sum()) if shared else v for v in found)
        # The slope of the loss's logarithm has no units.
        update, state = optimiser.update(jnp.nan_to_num(factor.divide(slope, value)), state)
        return (jnp.clip(point + jnp.asarray(update), *bounds), state), (point, value)

    _, (points, values) = lax.scan(step, (start, optimiser.init(start)), length=steps + 1)
    values = jnp.nan_to_num(values, nan=jnp.inf)
    best = jnp.argmax(values <= values.min(axis=0) * (1 + 1e-9), axis=0)
    return jnp.take_along_axis(points, best[None], axis=0)[0]
