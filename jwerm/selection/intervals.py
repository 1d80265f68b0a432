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
from jax.scipy.special import ndtri

from jwerm.arrays import Reals
from jwerm.engines.interface import Rounds
from jwerm.engines.states import split, zeros
from jwerm.engines.xla.replay import replay
from jwerm.selection.rule import on_cpu

RECENT = 256
FIRST_ERRORS = 10
"""Until there are so many, the targets' own spread stands in for that of the errors."""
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
    spread: Array  # The targets' count, mean and sum of squared deviations, until then.

    @staticmethod
    def shapes(levels: int) -> list[tuple[int, ...]]:
        return [(RECENT,), (RECENT,), (), (levels,), (3,)]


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
        state = _State._make(split(cells, _State.shapes(self.outputs)))
        state.ascending[:], state.ring[:], state.miss_rate[:] = np.inf, np.inf, self._wanted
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
            jnp.where(
                jnp.isnan(issued[row]) | (state.count < FIRST_ERRORS), state.miss_rate, moved
            ),
            state.spread,
        )
        (count, mean, squares), target = state.spread, rounds.targets[row]
        gap, counts = target - mean, ~jnp.isnan(target) & (rounds.weights[row] > 0)
        spread = jnp.stack(
            [count + 1, mean + gap / (count + 1), squares + gap**2 * count / (count + 1)]
        )
        spread = jnp.where(counts & (state.count < FIRST_ERRORS), spread, state.spread)
        state = jax.tree.map(
            lambda a, b: jnp.where(counts & ~jnp.isnan(error), a, b), taught, state
        )
        return state._replace(spread=spread), issued

    def forecast(row: Array, loop: tuple[_State, Array]) -> tuple[_State, Array]:
        state, issued = loop
        count = jnp.minimum(state.count, RECENT)
        rank = (1 - state.miss_rate) * (count + 1)
        # The plain rule gives an infinite interval past the largest error. This one widens it.
        beyond = jnp.maximum(rank - count, 0) / (count + 1) / wanted
        at = jnp.clip(jnp.ceil(rank - 1e-9), 1, count).astype(int) - 1
        widths = jax.lax.cummax(state.ascending[at] * (1 + beyond))
        targets, _, squares = state.spread
        stand_in = ndtri(1 - wanted / 2) * jnp.sqrt(squares / jnp.maximum(targets - 1, 0))
        widths = jnp.where(count >= FIRST_ERRORS, widths, stand_in)
        return state, issued.at[row].set(widths + 0 * rounds.forecasts[row, 0])

    def unpack(cells: Array) -> _State:
        return _State._make(split(cells, _State.shapes(len(wanted))))

    return replay(learn, forecast, unpack, states, rounds.issued, rounds.turns, rounds.known)
