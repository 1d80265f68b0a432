"""Prediction intervals by adaptive conformal inference (Gibbs and Candès).

A half-width is the ``1 - a`` quantile of the recent absolute errors. After each row, ``a`` rises if
the interval held the target and falls if it did not, so that the share of misses tends to the one
asked for, whatever the data do.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jwerm.arrays import Reals
from jwerm.engines.interface import Rounds
from jwerm.engines.states import split, zeros
from jwerm.engines.xla.replay import replay
from jwerm.selection.rule import on_cpu

RECENT = 256
FIRST_ERRORS = 10
STEP = 0.15
"""A miss lowers ``a`` by about this share of its target,"""
EARLY_STEP = 4
"""or by this over the root of the errors so far, for a short series cannot settle slowly;"""
IN_FLIGHT = 2
"""but all the rows that await their targets together by no more than this, or ``a`` would swing."""
LOWEST, HIGHEST = -10, 4
"""The range of ``a``, in multiples of its target."""


class _State(NamedTuple):
    ascending: Array  # The recent errors, then infinities.
    ring: Array  # The same in order of arrival.
    count: Array
    miss_rate: Array  # The `a` of each level.

    @staticmethod
    def shapes(levels: int) -> list[tuple[int, ...]]:
        return [(RECENT,), (RECENT,), (), (levels,)]


@dataclass(frozen=True)
class Intervals:
    """Its outputs are half-widths. Its two inputs are the forecast and the rows in flight."""

    levels: tuple[float, ...]  # Per cent, ascending.
    experts: int = 2

    @property
    def outputs(self) -> int:
        return len(self.levels)

    def start(self, series: int) -> Reals:
        cells = zeros(series, _State.shapes(self.outputs))
        cells[:, : 2 * RECENT], cells[:, -self.outputs :] = np.inf, self._wanted
        return cells

    def run(self, state: Reals, rounds: Rounds) -> tuple[Reals, Reals]:
        return on_cpu(_conform, state, rounds, self._wanted)

    @property
    def _wanted(self) -> Reals:
        return 1 - np.array(self.levels) / 100


def _replaced(ascending: Array, old: Array, new: Array) -> Array:
    rest = jnp.where(ascending < old, ascending, jnp.append(ascending[1:], jnp.inf))
    return jnp.minimum(rest, jnp.maximum(new, jnp.append(0, rest[:-1])))


@jax.jit
def _conform(states: Array, rounds: Rounds, wanted: Array) -> tuple[Array, Array]:
    def learn(row: Array, loop: tuple[_State, Array]) -> tuple[_State, Array]:
        (state, issued), (forecast, in_flight) = loop, rounds.forecasts[row]
        error, slot = jnp.abs(forecast - rounds.targets[row]), state.count.astype(int) % RECENT
        step = jnp.maximum(STEP, EARLY_STEP / jnp.sqrt(state.count + 1))
        step = wanted * jnp.minimum(step, IN_FLIGHT / in_flight)
        moved = state.miss_rate + step * (wanted - (error > issued[row]))
        moved = jnp.clip(moved, LOWEST * wanted, jnp.minimum(HIGHEST * wanted, 1))
        taught = _State(
            _replaced(state.ascending, state.ring[slot], error),
            state.ring.at[slot].set(error),
            state.count + 1,
            jnp.where(jnp.isnan(issued[row]), state.miss_rate, moved),
        )
        scored = ~jnp.isnan(error) & (rounds.weights[row] > 0)
        return jax.tree.map(lambda new, old: jnp.where(scored, new, old), taught, state), issued

    def forecast(row: Array, loop: tuple[_State, Array]) -> tuple[_State, Array]:
        state, issued = loop
        count = jnp.minimum(state.count, RECENT)
        rank = (1 - state.miss_rate) * (count + 1)
        # The plain rule gives an infinite interval past the largest error. This one widens it.
        beyond = jnp.maximum(rank - count, 0) / (count + 1) / wanted
        at = jnp.clip(jnp.ceil(rank - 1e-9), 1, count).astype(int) - 1
        widths = jax.lax.cummax(state.ascending[at] * (1 + beyond))
        ready = (count >= FIRST_ERRORS) & ~jnp.isnan(rounds.forecasts[row, 0])
        return state, issued.at[row].set(jnp.where(ready, widths, jnp.nan))

    def unpack(cells: Array) -> _State:
        return _State._make(split(cells, _State.shapes(len(wanted))))

    return replay(learn, forecast, unpack, states, rounds.issued, rounds.turns, rounds.known)
