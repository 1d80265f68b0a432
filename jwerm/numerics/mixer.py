"""Tukey fences, and the online mix of experts.

Four ML-Poly mixers weight expert j by ``max(R_j, 0) / (b + S_j)``, where R and S sum its regrets
and their squares and b is the largest squared regret. Three use the linearised loss and fade at
different rates; one uses the plain loss. A fifth mixes those four. Three guards are added:

- An expert whose recent error is many times the best one's loses confidence, which scales both its
  weight and its regret. Without this, schemes that still remember a large jump keep leaking in.
  For the first few rows only the baseline, full history, has any: where noise is small,
  a few rows of an even mix would cost more than all the rest.
- Weight that nobody has earned is spread evenly, a little at a time. ML-Poly jumps to uniform when
  no regret is positive, and rounding error can decide on which side of that jump a forecast falls.
- Errors far below the usual ones count as equal, or a quiet stretch would magnify rounding error.

Under a loss other than the squared one, "error" and "squared error" mean that loss.
Rows that share a time make one round, with the weighted sums of their regrets and errors.
kernels/online/mixer.h has the same constants.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jwerm.losses import SQUARED, Loss
from jwerm.numerics.factor import divide
from jwerm.numerics.layouts import INNER_MIXERS, MixerState, split
from jwerm.numerics.problems import Rounds
from jwerm.numerics.replay import replay

FADING = 2 ** (-1 / np.array([np.inf, 1000, 100, np.inf, np.inf]))
LINEARISED = np.array([True, True, True, False, True])
RECENT_DECAY = 2 ** (-1 / 20)
DOUBT = 10  # Confidence is a half at this many times the best recent error.
FIRST_ROWS = 8  # Too many for a poor expert to be lucky in all.
LEAST_WEIGHT = 0.1  # Times 1 / sqrt(b).
RESOLUTION = 1e-4  # As a share of the mix's mean squared error,
SURPRISE = 1e3  # in which no row counts for more than this many.
ROUNDING = 1e-12  # Nothing is learnt until an error is above this share of its target.


@jax.jit
def fence(forecasts: Array) -> Array:
    lower, upper = jnp.nanquantile(forecasts, jnp.array([0.25, 0.75]), axis=0)
    reach = 1.5 * (upper - lower)
    return jnp.clip(forecasts, lower - reach, upper + reach)


class _Pool(NamedTuple):
    """Where a set of experts, and the mixers over them, lie in the state."""

    rows: slice
    columns: slice
    mixers: slice
    baseline: Array | int


class _Round(NamedTuple):
    """Sums over the rows of the present time, laid out like the state."""

    regret: Array
    errors: Array
    square: Array  # The mix's own squared error.
    rows: Array


_INNER = _Pool(slice(1), slice(-INNER_MIXERS, None), slice(INNER_MIXERS, None), -1)


def _confidence(state: MixerState, pool: _Pool) -> Array:
    recent = state.recent[pool.columns]
    earned = 1 / (1 + divide(recent, DOUBT * recent.min()) ** 2)
    judged = (state.scale[1] >= FIRST_ROWS) & (recent.min() > 0)
    return jnp.where(judged, earned, jnp.zeros_like(recent).at[pool.baseline].set(1))


def _predict(state: MixerState, pool: _Pool, forecasts: Array) -> tuple[Array, Array]:
    """Each mixer's forecast, and its shares."""
    at, largest = (pool.rows, pool.columns), state.largest[pool.mixers, None]
    confidence = jnp.where(jnp.isnan(forecasts), 0, _confidence(state, pool))
    earned = confidence * jnp.maximum(state.regret[at], 0)
    earned = divide(earned, largest + state.squares[at], largest > 0)
    held = earned.sum(axis=1, keepdims=True)
    weight = jnp.maximum(held, jnp.where(largest > 0, LEAST_WEIGHT / jnp.sqrt(largest), 1))
    shares = (earned + (weight - held) * confidence / confidence.sum()) / weight
    mixes = shares @ jnp.nan_to_num(forecasts)
    return jnp.clip(mixes, jnp.nanmin(forecasts), jnp.nanmax(forecasts)), shares


def _one_row(loss: Loss, grid: _Pool, forecasts: Array, issued: Array, target: Array) -> _Round:
    everyone = jnp.append(forecasts, issued[:-1])
    regret = jnp.zeros((INNER_MIXERS, len(everyone)))
    for pool in grid, _INNER:
        mixes = issued[pool.mixers, None]
        gap, slope = mixes - everyone[pool.columns], loss.slope(mixes, target)
        plain = loss(mixes, target) - loss(everyone[pool.columns], target)
        plain = gap * (slope - gap) if loss == SQUARED else plain  # Nothing cancels.
        new = jnp.where(
            jnp.isnan(gap), 0, jnp.where(LINEARISED[pool.mixers, None], gap * slope, plain)
        )
        regret = regret.at[pool.rows, pool.columns].set(new)
    errors = loss(jnp.where(jnp.isnan(everyone), issued[-1], everyone), target)
    return _Round(regret, errors, loss(issued[-1], target), jnp.ones(()))


def _learn(state: MixerState, grid: _Pool, sums: _Round) -> MixerState:
    errors, count = state.scale
    errors += jnp.minimum(sums.square, jnp.where(errors > 0, SURPRISE * errors / count, jnp.inf))
    resolution = RESOLUTION * errors / (count + 1)
    floor = jnp.maximum(resolution, RESOLUTION * sums.square) ** 2
    regret, squares, recent, largest = state[:4]
    for pool in grid, _INNER:
        at, fading = (pool.rows, pool.columns), FADING[pool.mixers, None]
        new = sums.regret[at] * _confidence(state, pool)
        regret = regret.at[at].set(fading * regret[at] + new)
        squares = squares.at[at].set(fading * squares[at] + new**2)
        peak = jnp.maximum((new**2).max(axis=1), floor)
        largest = largest.at[pool.mixers].set(
            jnp.maximum(fading[:, 0] * largest[pool.mixers], peak)
        )
    # A mix that is still one expert has no regrets but rounding error.
    regret, squares, largest = (
        table * (count >= FIRST_ROWS) for table in (regret, squares, largest)
    )
    recent = RECENT_DECAY * recent + (sums.errors + resolution)
    scale = jnp.stack([errors, count + 1])
    return MixerState._make((regret, squares, recent, largest, scale, state.shares))


_Loop = tuple[MixerState, tuple[Array, Array, _Round]]


@partial(jax.jit, static_argnames="loss")
def mix(states: Array, rounds: Rounds, baseline: Array, loss: Loss) -> tuple[Array, Array, Array]:
    """``Engine.mix`` on padded arrays with the rows first, and with the shares of every row."""
    grid = _Pool(slice(INNER_MIXERS), slice(-INNER_MIXERS), slice(INNER_MIXERS), baseline)
    shapes = MixerState.shapes(rounds.forecasts.shape[1])

    def learn(row: Array, loop: _Loop) -> _Loop:
        state, (issued, trail, sums) = loop
        target, weight = rounds.targets[row], rounds.weights[row]
        error = jnp.abs(issued[row, -1] - target)
        skip = jnp.isnan(error) | ((state.scale[0] == 0) & (error <= ROUNDING * jnp.abs(target)))
        new = _one_row(loss, grid, rounds.forecasts[row], issued[row], target)
        sums = jax.tree.map(lambda a, b: jnp.where(skip, a, a + weight * b), sums, new)
        done = rounds.closes[row] & (sums.rows > 0)
        taught = _learn(state, grid, sums)
        state = jax.tree.map(lambda old, new: jnp.where(done, new, old), state, taught)
        return state, (issued, trail, jax.tree.map(lambda a: jnp.where(done, 0, a), sums))

    def forecast(row: Array, loop: _Loop) -> _Loop:
        state, (issued, trail, sums) = loop
        experts = rounds.forecasts[row]
        inner, inner_shares = _predict(state, grid, experts)
        outer, outer_shares = _predict(state, _INNER, inner)
        silent = jnp.isnan(experts[baseline])
        shares = jnp.where(silent, state.shares, outer_shares[0] @ inner_shares)
        issued = issued.at[row].set(jnp.where(silent, jnp.nan, jnp.append(inner, outer)))
        return state._replace(shares=shares), (issued, trail.at[row].set(shares), sums)

    def unpack(cells: Array) -> MixerState:
        return MixerState._make(split(cells, shapes))

    sums = _Round._make(map(jnp.zeros, (shapes[0], shapes[2], (), ())))
    notes = rounds.issued, jnp.zeros_like(rounds.forecasts), sums
    states, notes = replay(learn, forecast, unpack, states, notes, rounds.turns, rounds.known)
    return states, *notes[:2]
