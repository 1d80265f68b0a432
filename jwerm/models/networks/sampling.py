"""Rows drawn in proportion to the size of their weights.

Rows are counted from the newest, so that old rows without weight change no draw. The total weight
is cut into as many equal strata as a batch has rows, and each gives one. From step to step a draw
moves through its stratum by the golden ratio, which visits the rows about as evenly as epochs do.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jwerm.arrays import Array, Integers, Reals, namespace

GOLDEN = (5**0.5 - 1) / 2
SURVEY = 4096
_JITTER = np.random.default_rng(0).random(SURVEY)


def ladder(weights: Reals) -> Reals:
    """The share of the absolute weight that each row holds together with those before it."""
    totals = np.cumsum(np.abs(weights) / np.abs(weights).max())
    return totals / totals[-1]


def draw(rungs: Array, offsets: Array, step: Array) -> Array:
    """The rows of one minibatch. ``offsets`` are uniform on [0, 1), one for each row drawn."""
    xp, size = namespace(rungs, offsets, step), len(offsets)
    moved = offsets + GOLDEN * step
    shares = xp.minimum((xp.arange(size) + (moved - xp.floor(moved))) / size, 1 - 2**-53)
    if xp is np:
        return np.searchsorted(rungs, shares, side="right")
    return jnp.searchsorted(rungs, shares, side="right", method="scan_unrolled")


def survey(weights: Reals, rungs: Reals) -> tuple[Integers, Reals]:
    """A bounded number of rows that stand for all, and their signed shares of the weight."""
    rows, counts = np.unique(draw(rungs, _JITTER, 0), return_counts=True)
    exact = np.diff(rungs, prepend=0)[rows]
    return rows, np.sign(weights[rows]) * np.where(exact * SURVEY >= 1, exact, counts / SURVEY)


def key_of(seed: Array) -> Array:
    """A key that does not depend on the user's choice of generator."""
    return jax.random.key(seed, impl="threefry2x32")
