"""Follows the scheme with the least loss so far."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jwerm.common.arrays import Reals
from jwerm.losses import Loss
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import play, replay

_TIE = 1e-12  # Losses this close are equal, or rounding would choose between them.


@dataclass(frozen=True)
class Leader:
    """Gives the leader's place and its forecast. The state is the losses, then that place.

    Ties go to the expert that comes first in ``preference``. An expert that is not listed there
    leads only where no other has a forecast. One with none is charged the baseline's loss.
    """

    experts: int
    baseline: int
    preference: tuple[int, ...]
    loss: Loss
    outputs: int = 2

    def start(self, series: int) -> Reals:
        return np.tile([*[0.0] * self.experts, self.preference[0]], (series, 1))

    def run(self, state: Reals, rounds: Rounds) -> tuple[Reals, Reals]:
        follow = partial(_follow, loss=self.loss)
        state, issued = play(follow, state, rounds, self.baseline, np.array(self.preference))
        return state, issued

    def shares(self, state: Reals) -> Reals:
        return 1.0 * (np.arange(self.experts) == state[:, -1:])


@partial(jax.jit, static_argnames="loss")
def _follow(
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
