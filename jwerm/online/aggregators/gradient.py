"""Tunes one half-life by gradient descent through a backtest of past rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.common.arrays import Array as AnyArray
from jwerm.common.checks import count, number
from jwerm.common.durations import Unit, read_length
from jwerm.numerics import factor, moments
from jwerm.numerics.problems import LinearSettings
from jwerm.numerics.summaries import Summariser

RANGE = 256
"""The half-life stays within this factor of its start."""


@dataclass(frozen=True)
class Gradient:
    """For ``select=``: one exponential fit whose half-life is tuned as the rows arrive.

    Each tuning backtests the latest rows, differentiates that backtest's loss in the logarithm of
    the half-life, takes Adam steps, and keeps the best point that it visited.

    Args:
        start: The first half-life: a number of distinct times, or a duration.
        every: Tune after every so many distinct times, and at first after 64, 128, ...
        history: How many of the latest distinct times each tuning scores. The rows that the first
            of them needs for its fit come on top.
        steps: Adam's steps in a tuning.
        learning_rate: The size of the first of them. Each is 0.7 of the one before.
    """

    start: Any = 128
    every: int = 250
    history: int = 1000
    steps: int = 6
    learning_rate: float = 0.7

    def __post_init__(self) -> None:
        for name, value in ("start", self.first[0]), ("learning_rate", self.learning_rate):
            number(name, value, lambda v: (v > 0) & (v < 1e15), "one positive number")
        for name in "every", "history", "steps":
            object.__setattr__(
                self, name, count(name, getattr(self, name), "a whole number, 1 or more")
            )

    @property
    def first(self) -> tuple[float, Unit]:
        value, unit = read_length("start", self.start)
        return value, unit if unit is Unit.TIME else Unit.STEPS


class Past(NamedTuple):
    """One series' latest rows, padded with rows that have no weight."""

    values: AnyArray
    weights: AnyArray
    gaps: AnyArray
    known: AnyArray  # How many of the rows predict each.
    score_weights: AnyArray


def loss(learner: Summariser, settings: LinearSettings, log_half_life: Array, past: Past) -> Array:
    """The weighted sum of squared errors of a walk-forward over these rows."""

    def step(both: Any, row: tuple[Array, ...]) -> tuple[Any, Any]:
        (recent, whole), (values, weight, decay) = both, row
        return (
            learner.add(recent, values, weight, decay),
            moments.add(whole, values, weight),
        ), both

    def predict(recent: Any, whole: moments.Moments, rows: Array, values: Array) -> Array:
        fit = learner.solve(recent, settings, whole.scatter / jnp.maximum(rows, 1))
        return learner.design(values[:-1]) @ factor.back_substitute(fit.upper, fit.upper[:, -1])

    decays = jnp.exp(-np.log(2) * past.gaps / jnp.exp(log_half_life))
    _, sums = lax.scan(step, (learner.empty(),) * 2, (past.values, past.weights, decays))
    rows = jnp.cumsum(past.weights > 0) - (past.weights > 0)
    known = jax.tree.map(lambda leaf: leaf[past.known], (*sums, rows))
    errors = jax.vmap(predict)(*known, past.values) - past.values[:, -1]
    scored = known[-1] > max(30, 2 * learner.features)
    return jnp.where(scored, past.score_weights * errors**2, 0).sum()


@partial(jax.jit, static_argnames=("learner", "steps", "shared"))
def descend(
    learner: Summariser,
    settings: LinearSettings,
    start: Array,
    pasts: Past,
    bounds: tuple[float, float],
    learning_rate: float,
    steps: int,
    shared: bool,
) -> Array:
    """Each series' tuned log half-life. If it is ``shared``, their losses are summed."""
    import optax

    optimiser = optax.adam(optax.exponential_decay(learning_rate, 1, 0.7), b1=0.5)

    def value_and_slope(point_and_past: tuple[Array, Past]) -> tuple[Array, Array]:
        point, past = point_and_past
        return jax.jvp(lambda at: loss(learner, settings, at, past), (point,), (jnp.ones(()),))

    def step(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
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
