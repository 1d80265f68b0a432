"""Tukey fences, and the online mix of experts.

Four ML-Poly mixers weight expert j by ``max(R_j, 0) / (b + S_j)``, where R and S sum its regrets
and their squares and b is the largest squared regret. Three use the linearised loss and fade at
different rates; one uses the plain loss. A fifth mixes those four. Three guards are added:

- An expert whose recent error is many times the best one's loses confidence, which scales both its
  weight and its regret. Without this, schemes that still remember a large jump keep leaking in.
  For the first few rows only the last expert, full history, has any: where noise is small,
  a few rows of an even mix would cost more than all the rest.
- Weight that nobody has earned is spread evenly, a little at a time. ML-Poly jumps to uniform when
  no regret is positive, and rounding error can decide on which side of that jump a forecast falls.
- Errors far below the usual ones count as equal, or a quiet stretch would magnify rounding error.

kernels/mixer.h has the same constants.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.engines.interface import INNER_MIXERS, MixerState
from jwerm.engines.xla.factor import divide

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


_EXPERTS = _Pool(slice(INNER_MIXERS), slice(-INNER_MIXERS), slice(INNER_MIXERS))
_INNER = _Pool(slice(1), slice(-INNER_MIXERS, None), slice(INNER_MIXERS, None))


def _confidence(state: MixerState, pool: _Pool, forecasts: Array) -> Array:
    recent = state.recent[pool.columns]
    earned = 1 / (1 + divide(recent, DOUBT * recent.min()) ** 2)
    judged = (state.scale[1] >= FIRST_ROWS) & (recent.min() > 0)
    confidence = jnp.where(judged, earned, jnp.zeros_like(recent).at[-1].set(1))
    return jnp.where(jnp.isnan(forecasts), 0, confidence)


def _predict(state: MixerState, pool: _Pool, forecasts: Array) -> tuple[Array, Array]:
    """Each mixer's forecast, and its shares."""
    at, largest = (pool.rows, pool.columns), state.largest[pool.mixers, None]
    confidence = _confidence(state, pool, forecasts)
    earned = confidence * jnp.maximum(state.regret[at], 0)
    earned = divide(earned, largest + state.squares[at], largest > 0)
    held = earned.sum(axis=1, keepdims=True)
    weight = jnp.maximum(held, jnp.where(largest > 0, LEAST_WEIGHT / jnp.sqrt(largest), 1))
    shares = (earned + (weight - held) * confidence / confidence.sum()) / weight
    mixes = shares @ jnp.nan_to_num(forecasts)
    return jnp.clip(mixes, jnp.nanmin(forecasts), jnp.nanmax(forecasts)), shares


def _learn(state: MixerState, forecasts: Array, issued: Array, target: Array) -> MixerState:
    errors, count = state.scale
    surprise = jnp.where(errors > 0, SURPRISE * errors / count, jnp.inf)
    square = (issued[-1] - target) ** 2
    errors += jnp.minimum(square, surprise)
    resolution = RESOLUTION * errors / (count + 1)
    regret, squares, recent, largest = state[:4]
    for pool, experts in (_EXPERTS, forecasts), (_INNER, issued[:-1]):
        at, fading = (pool.rows, pool.columns), FADING[pool.mixers, None]
        mixes = issued[pool.mixers, None]
        gap = jnp.nan_to_num(mixes - experts)
        new = gap * (2 * (mixes - target) - jnp.where(LINEARISED[pool.mixers, None], 0, gap))
        new *= _confidence(state, pool, experts)
        regret = regret.at[at].set(fading * regret[at] + new)
        squares = squares.at[at].set(fading * squares[at] + new**2)
        peak = jnp.maximum((new**2).max(axis=1), jnp.maximum(resolution, RESOLUTION * square) ** 2)
        largest = largest.at[pool.mixers].set(
            jnp.maximum(fading[:, 0] * largest[pool.mixers], peak)
        )
    # A mix that is still one expert has no regrets but rounding error.
    regret, squares, largest = (
        table * (count >= FIRST_ROWS) for table in (regret, squares, largest)
    )
    everyone = jnp.append(forecasts, issued[:-1])
    error = jnp.where(jnp.isnan(everyone), issued[-1], everyone) - target
    recent = RECENT_DECAY * recent + (error**2 + resolution)
    scale = jnp.stack([errors, count + 1])
    return MixerState._make((regret, squares, recent, largest, scale, state.shares))


@jax.jit
def mix(
    state: MixerState,
    forecasts: Array,
    issued: Array,
    targets: Array,
    known: Array,
    waiting: Array,
    count: Array,
) -> tuple[MixerState, Array]:
    """``Engine.mix`` on padded arrays with the rows first."""

    def step(q: Array, carry: tuple[MixerState, Array, Array]) -> tuple[MixerState, Array, Array]:
        state, issued, learned = carry

        def learn(row: Array, state: MixerState) -> MixerState:
            taught = _learn(state, forecasts[row], issued[row], targets[row])
            error = jnp.abs(issued[row, -1] - targets[row])
            flawless = (state.scale[0] == 0) & (error <= ROUNDING * jnp.abs(targets[row]))
            skip = jnp.isnan(error) | flawless
            return jax.tree.map(lambda old, new: jnp.where(skip, old, new), state, taught)

        state = lax.fori_loop(learned, known[q], learn, state)
        experts = forecasts[waiting + q]
        inner, inner_shares = _predict(state, _EXPERTS, experts)
        outer, outer_shares = _predict(state, _INNER, inner)
        silent = jnp.isnan(experts[-1])
        shares = jnp.where(silent, state.shares, outer_shares[0] @ inner_shares)
        issued = issued.at[waiting + q].set(jnp.where(silent, jnp.nan, jnp.append(inner, outer)))
        return state._replace(shares=shares), issued, known[q]

    state, issued, _ = lax.fori_loop(0, count, step, (state, issued, jnp.zeros_like(known[0])))
    return state, issued
