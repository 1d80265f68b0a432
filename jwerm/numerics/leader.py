"""Follows the expert with the least loss so far."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jwerm.losses import Loss
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import replay

_TIE = 1e-12  # Losses this close are equal, or rounding would choose between them.


@partial(jax.jit, static_argnames="loss")
def follow(
    states: Array, rounds: Rounds, baseline: Array, preference: Array, loss: Loss
) -> tuple[Array, Array]:
    def learn(row: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        (state, issued), experts = loop, rounds.forecasts[row]
        losses = loss(
            jnp.where(jnp.isnan(experts), experts[baseline], experts), rounds.targets[row]
        )
        scored = ~jnp.isnan(issued[row, -1] - rounds.targets[row])
        return state.at[:-1].add(jnp.where(scored, rounds.weights[row] * losses, 0)), issued

    def forecast(row: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        (state, issued), experts = loop, rounds.forecasts[row]
        losses = jnp.where(jnp.isnan(experts), jnp.inf, state[:-1])[preference]
        leader = preference[jnp.argmax(losses <= losses.min() * (1 + _TIE))]
        leader = jnp.where(losses.min() < jnp.inf, leader, baseline)
        silent = jnp.isnan(experts[baseline])
        said = jnp.where(silent, jnp.nan, jnp.stack([leader, experts[leader]]))
        return state.at[-1].set(jnp.where(silent, state[-1], leader)), issued.at[row].set(said)

    return replay(learn, forecast, lambda s: s, states, rounds.issued, rounds.turns, rounds.known)
