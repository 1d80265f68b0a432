"""Rows drawn in proportion to the size of their weights, by stratified sampling.

Each weighting gets a table, in which a row fills slots in proportion to its weight. Rows are
counted from the newest, so old rows without weight change no slot. A minibatch takes one slot from
each of so many equal strata. From step to step it moves through a stratum by the golden ratio,
which visits the rows about as evenly as epochs do.
"""

from functools import cache

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jwerm.common.arrays import namespace

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SUBSAMPLE_ROWS = 4096


def table_size(draws: int) -> int:
    """Choose how many slots to have for so many draws. It is a power of two, so few compile."""
    return 1 << min(max((2 * draws - 1).bit_length(), 17), 22)


def table(weights: Float[np.ndarray, " rows"], slots: int) -> Int[np.ndarray, " slots"]:
    """Fill each slot with a row's number, or with ``~number`` if its weight is negative."""
    rows = np.arange(len(weights), dtype=np.int32)
    counts, _ = _apportioned(weights, slots)
    return np.where(weights < 0, ~rows, rows).repeat(counts)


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
    counts, exact = _apportioned(weights, _SUBSAMPLE_ROWS)
    rows = np.flatnonzero(counts)
    return rows, np.sign(weights[rows]) * np.maximum(exact[rows], 1) / _SUBSAMPLE_ROWS


def key_of(seed: int | Int[np.ndarray | Array, ""]) -> PRNGKeyArray:
    """Make a key that does not depend on the user's choice of generator."""
    return jax.random.key(seed, impl="threefry2x32")


def _apportioned(
    weights: Float[np.ndarray, " rows"], slots: int
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Say how many slots each row gets, and how many it would get without rounding."""
    totals = np.cumsum(np.abs(weights) / np.abs(weights).max())
    exact = totals / totals[-1] * slots
    whole = exact.astype(np.int64)
    rounded = whole + (_jitter(slots)[whole] < exact - whole)
    return np.diff(rounded, prepend=0), np.diff(exact, prepend=0)


@cache
def _jitter(slots: int) -> Float[np.ndarray, " slots+1"]:
    """Give each slot a random threshold, for even gaps could fall in step with a season."""
    return np.random.default_rng(0).random(slots + 1)
