"""Follows the expert with the least loss so far."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jwerm.losses import Loss
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import replay

_TIE = 1e-12  # Losses this close are equal, or rounding would choose between them.


@partial(jax.jit, static_argnames="loss")
def follow(
    states: Float[Array, "series experts+1"],
    rounds: Rounds[Array],
    baseline: Int[Array, ""],
    preference: Int[Array, " listed"],
    loss: Loss,
) -> tuple[Float[Array, "series experts+1"], Float[Array, "rows 2"]]:
    """Issue each row's leader and its forecast. A state is the losses, and then the leader."""

    def learn(row: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        state, issued = loop
        experts = rounds.forecasts[row]
        losses = loss(
            jnp.where(jnp.isnan(experts), experts[baseline], experts), rounds.targets[row]
        )
        scored = ~jnp.isnan(issued[row, -1] - rounds.targets[row])
        return state.at[:-1].add(jnp.where(scored, rounds.weights[row] * losses, 0)), issued

    def forecast(row: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        state, issued = loop
        experts = rounds.forecasts[row]
        losses = jnp.where(jnp.isnan(experts), jnp.inf, state[:-1])[preference]
        leader = preference[jnp.argmax(losses <= losses.min() * (1 + _TIE))]
        leader = jnp.where(losses.min() < jnp.inf, leader, baseline)
        silent = jnp.isnan(experts[baseline])
        said = jnp.where(silent, jnp.nan, jnp.stack([leader, experts[leader]]))
        return state.at[-1].set(jnp.where(silent, state[-1], leader)), issued.at[row].set(said)

    return replay(learn, forecast, lambda s: s, states, rounds.issued, rounds.turns, rounds.known)
