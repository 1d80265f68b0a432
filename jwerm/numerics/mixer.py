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

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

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


def fence(forecasts: Float[np.ndarray, "experts rows"]) -> Float[np.ndarray, "experts rows"]:
    """Clip each row's forecasts to their own Tukey fences. NumPy sorts far faster than XLA."""
    ranked = np.sort(np.ascontiguousarray(forecasts.T))
    last = np.maximum(np.count_nonzero(~np.isnan(ranked), axis=1) - 1, 0)[:, None]
    place, quarters = np.divmod(last * [1, 3], 4)
    rows = np.arange(len(ranked))[:, None]
    below, above = ranked[rows, place], ranked[rows, place + (quarters > 0)]
    with np.errstate(invalid="ignore", over="ignore"):
        lower, upper = (below + (above - below) * (quarters / 4)).T
        reach = 1.5 * (upper - lower)
        return np.clip(forecasts, lower - reach, upper + reach)


class _Pool(NamedTuple):
    """Where a set of experts, and the mixers over them, lie in the state."""

    rows: slice
    columns: slice
    mixers: slice
    baseline: Array | int


class _Round(NamedTuple):
    """Sums over the rows of the present time, laid out like the state."""

    regret: Float[Array, "inner columns"]
    errors: Float[Array, " columns"]
    square: Float[Array, ""]  # The mix's own squared error.
    rows: Float[Array, ""]


class _Notes(NamedTuple):
    """What all series write to as they go."""

    issued: Float[Array, "rows inner+1"]
    shares: Float[Array, "rows experts"]
    sums: _Round


# The inner mixers are the experts of the outer one.
_INNER = _Pool(
    rows=slice(1), columns=slice(-INNER_MIXERS, None), mixers=slice(INNER_MIXERS, None), baseline=-1
)


def _confidence(state: MixerState[Array], pool: _Pool) -> Float[Array, " experts"]:
    _, rounds_seen = state.scale
    recent = state.recent[pool.columns]
    earned = 1 / (1 + divide(recent, DOUBT * recent.min()) ** 2)
    judged = (rounds_seen >= FIRST_ROWS) & (recent.min() > 0)
    return jnp.where(judged, earned, jnp.zeros_like(recent).at[pool.baseline].set(1))


def _predict(
    state: MixerState[Array], pool: _Pool, forecasts: Float[Array, " experts"]
) -> tuple[Float[Array, " mixers"], Float[Array, "mixers experts"]]:
    """Return each mixer's forecast, and the experts' shares in it."""
    at = pool.rows, pool.columns
    largest = state.largest[pool.mixers, None]
    confidence = jnp.where(jnp.isnan(forecasts), 0, _confidence(state, pool))
    earned = confidence * jnp.maximum(state.regret[at], 0)
    earned = divide(earned, largest + state.squares[at], largest > 0)
    held = earned.sum(axis=1, keepdims=True)
    weight = jnp.maximum(held, jnp.where(largest > 0, LEAST_WEIGHT / jnp.sqrt(largest), 1))
    shares = (earned + (weight - held) * confidence / confidence.sum()) / weight
    mixes = shares @ jnp.nan_to_num(forecasts)
    return jnp.clip(mixes, jnp.nanmin(forecasts), jnp.nanmax(forecasts)), shares


def _one_row(
    loss: Loss,
    grid: _Pool,
    forecasts: Float[Array, " experts"],
    issued: Float[Array, " inner+1"],
    target: Float[Array, ""],
) -> _Round:
    everyone = jnp.append(forecasts, issued[:-1])
    regret = jnp.zeros((INNER_MIXERS, len(everyone)))
    for pool in grid, _INNER:
        mixes = issued[pool.mixers, None]
        gap = mixes - everyone[pool.columns]
        slope = loss.slope(mixes, target)
        if loss == SQUARED:
            plain = gap * (slope - gap)  # In this form nothing cancels.
        else:
            plain = loss(mixes, target) - loss(everyone[pool.columns], target)
        new = jnp.where(LINEARISED[pool.mixers, None], gap * slope, plain)
        regret = regret.at[pool.rows, pool.columns].set(jnp.where(jnp.isnan(gap), 0, new))
    errors = loss(jnp.where(jnp.isnan(everyone), issued[-1], everyone), target)
    return _Round(regret, errors, loss(issued[-1], target), jnp.ones(()))


def _learn(state: MixerState[Array], grid: _Pool, sums: _Round) -> MixerState[Array]:
    errors, count = state.scale
    errors += jnp.minimum(sums.square, jnp.where(errors > 0, SURPRISE * errors / count, jnp.inf))
    resolution = RESOLUTION * errors / (count + 1)
    floor = jnp.maximum(resolution, RESOLUTION * sums.square) ** 2
    regret, squares, largest = state.regret, state.squares, state.largest
    for pool in grid, _INNER:
        at = pool.rows, pool.columns
        fading = FADING[pool.mixers, None]
        new = sums.regret[at] * _confidence(state, pool)
        regret = regret.at[at].set(fading * regret[at] + new)
        squares = squares.at[at].set(fading * squares[at] + new**2)
        peak = jnp.maximum((new**2).max(axis=1), floor)
        largest = largest.at[pool.mixers].set(
            jnp.maximum(fading[:, 0] * largest[pool.mixers], peak)
        )
    # A mix that is still one expert has no regrets but rounding error.
    is_mixing = count >= FIRST_ROWS
    return state._replace(
        regret=regret * is_mixing,
        squares=squares * is_mixing,
        recent=RECENT_DECAY * state.recent + (sums.errors + resolution),
        largest=largest * is_mixing,
        scale=jnp.stack([errors, count + 1]),
    )


_Loop = tuple[MixerState[Array], _Notes]


def mix(
    loss: Loss,
    states: Float[Array, "series cells"],
    rounds: Rounds[Array],
    baseline: Int[Array, ""],
) -> tuple[
    Float[Array, "series cells"], Float[Array, "rows inner+1"], Float[Array, "rows experts"]
]:
    """Do ``Engine.mix`` on forecasts that have the rows first, and give every row's shares."""
    grid = _Pool(
        rows=slice(INNER_MIXERS),
        columns=slice(-INNER_MIXERS),
        mixers=slice(INNER_MIXERS),
        baseline=baseline,
    )
    count = rounds.forecasts.shape[1]

    def learn(row: Array, loop: _Loop) -> _Loop:
        state, notes = loop
        target, weight = rounds.targets[row], rounds.weights[row]
        error = jnp.abs(notes.issued[row, -1] - target)
        errors_so_far, _ = state.scale
        skip = jnp.isnan(error) | ((errors_so_far == 0) & (error <= ROUNDING * jnp.abs(target)))
        new = _one_row(loss, grid, rounds.forecasts[row], notes.issued[row], target)
        sums = jax.tree.map(lambda a, b: jnp.where(skip, a, a + weight * b), notes.sums, new)
        done = rounds.closes[row] & (sums.rows > 0)
        taught = _learn(state, grid, sums)
        state = jax.tree.map(lambda old, new: jnp.where(done, new, old), state, taught)
        return state, notes._replace(sums=jax.tree.map(lambda a: jnp.where(done, 0, a), sums))

    def forecast(row: Array, loop: _Loop) -> _Loop:
        state, notes = loop
        experts = rounds.forecasts[row]
        inner, inner_shares = _predict(state, grid, experts)
        outer, outer_shares = _predict(state, _INNER, inner)
        silent = jnp.isnan(experts[baseline])
        shares = jnp.where(silent, state.shares, outer_shares[0] @ inner_shares)
        issued = jnp.where(silent, jnp.nan, jnp.append(inner, outer))
        notes = notes._replace(
            issued=notes.issued.at[row].set(issued), shares=notes.shares.at[row].set(shares)
        )
        return state._replace(shares=shares), notes

    def unpack(cells: Array) -> MixerState[Array]:
        return MixerState._make(split(cells, MixerState.shapes(count)))

    columns, zero = count + INNER_MIXERS, jnp.zeros(())
    sums = _Round(jnp.zeros((INNER_MIXERS, columns)), jnp.zeros(columns), zero, zero)
    notes = _Notes(rounds.issued, jnp.zeros_like(rounds.forecasts), sums)
    states, notes = replay(learn, forecast, unpack, states, notes, rounds.turns, rounds.known)
    return states, notes.issued, notes.shares
