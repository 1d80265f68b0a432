"""Rows drawn in proportion to the size of their weights, by stratified sampling.

Each weighting gets a table, in which a row fills slots in proportion to its weight. Rows are
counted from the newest, so old rows without weight change no slot. A minibatch takes one slot from
each of so many equal strata. From step to step it moves through a stratum by the golden ratio,
which visits the rows about as evenly as epochs do.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jwerm.common.arrays import is_traced, namespace
from jwerm.common.branching import weighted_places, without_gradient

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SUBSAMPLE_ROWS = 4096


def table_size(draws: int) -> int:
    """Choose how many slots to have for so many draws. It is a power of two, so few compile."""
    return 1 << min(max((2 * draws - 1).bit_length(), 17), 22)


def table(weights: Float[np.ndarray, " rows"], slots: int) -> Int[np.ndarray, " slots"]:
    """Fill each slot with a row's number, or with ``~number`` if its weight is negative."""
    xp, rows = namespace(weights), np.arange(len(weights), dtype=np.int32)
    counts, _ = _apportioned(without_gradient(weights), slots)
    length = {"total_repeat_length": slots} if is_traced(weights) else {}
    return xp.repeat(xp.where(weights < 0, ~rows, rows), counts, **length)


def draw(
    tables: Int[np.ndarray | Array, "weightings slots"],
    weighting: Int[np.ndarray | Array, ""],
    offsets: Float[np.ndarray | Array, " minibatch"],
    step: Int[np.ndarray | Array, ""],
) -> tuple[Int[Array, " minibatch"], Int[Array, " minibatch"]]:
    """Give the rows of a step's minibatch and their signs. ``offsets`` are uniform on [0, 1)."""
    xp = namespace(tables, offsets, step)
    strata, slots = len(offsets), tables.shape[1]
    moved = offsets + _GOLDEN_RATIO * step
    places = (xp.arange(strata) + moved - xp.floor(moved)) * (slots / strata)
    drawn = tables[weighting, xp.minimum(places.astype(np.int32), slots - 1)]
    return xp.maximum(drawn, ~drawn), xp.where(drawn < 0, -1, 1)


def subsample(
    weights: Float[np.ndarray, " rows"],
) -> tuple[Int[np.ndarray, " chosen"], Float[np.ndarray, " chosen"]]:
    """Choose a bounded number of rows to stand for all, with their signed shares of the weight."""
    xp = namespace(weights)
    counts, exact = _apportioned(weights, _SUBSAMPLE_ROWS)
    shares = xp.sign(weights) * xp.maximum(exact, 1) * (counts > 0) / _SUBSAMPLE_ROWS
    return whole(shares, _SUBSAMPLE_ROWS)


def whole(
    shares: Float[np.ndarray, " rows"], most: int | None = None
) -> tuple[Int[np.ndarray, " chosen"], Float[np.ndarray, " chosen"]]:
    """Give the rows that have a share, of which there are at ``most`` so many, and their shares.

    If they are traced, the first is repeated with no share to make up a fixed number.
    """
    if not is_traced(shares):
        rows = np.flatnonzero(shares)
        return rows, shares[rows]
    rows = (shares == 0).argsort(stable=True)[:most]
    return rows[weighted_places(shares[rows])], shares[rows]


def key_of(seed: int) -> PRNGKeyArray:
    """Make a key that does not depend on the user's choice of generator."""
    return jax.random.key(seed, impl="threefry2x32")


def _apportioned(
    weights: Float[np.ndarray, " rows"], slots: int
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Say how many slots each row gets, and how many it would get without rounding."""
    xp = namespace(weights)
    totals = xp.cumsum(abs(weights) / abs(weights).max())
    if is_traced(weights):  # JAX's sums round apart, which could give a slot to a row of no weight.
        totals = jax.lax.cummax(jnp.where(weights == 0, 0, totals))
    exact = xp.where(totals < totals[-1], totals / totals[-1] * slots, slots)
    floor = exact.astype(int)
    rounded = floor + (xp.asarray(_jitter(slots))[floor] < exact - floor)
    return xp.diff(rounded, prepend=0), xp.diff(exact, prepend=0)


@cache
def _jitter(slots: int) -> Float[np.ndarray, " slots+1"]:
    """Give each slot a random threshold, for even gaps could fall in step with a season."""
    return np.random.default_rng(0).random(slots + 1)
