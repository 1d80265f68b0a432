"""The standardisation of the features, and the random units on them, in NumPy or in JAX."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jwerm.common.arrays import Reals, namespace
from jwerm.common.branching import quotient, root
from jwerm.models.basis.expansion import MOST_COLUMNS
from jwerm.numerics.relu import CLIP

SCALING_ROWS = 4096
"""A group is standardised by its first so many usable rows."""
_FAN_IN = 3
_LARGEST_BIAS = 1.5

Summation = Callable[[Float[np.ndarray, "columns rows"]], Float[np.ndarray, "*fits columns"]]
"""Adds up each column over the rows of a fit, or over those of each of several."""


def over_all_rows(terms: Float[np.ndarray, "columns rows"]) -> Float[np.ndarray, " columns"]:
    return terms.sum(axis=1)


class Scaling(NamedTuple):
    """What a group's first usable rows say of the size of its values.

    Attributes:
        mean: Of the features, and then of the target.
        scale: Each feature's standard deviation, or 0 if it has not moved. It has the sign of the
            feature's first move, so that negating a feature changes nothing.
        rank: Each feature's turn among those that have moved, by its first move and then by its
            place. The units are drawn by it, so it is no matter where a late category's column is.
        weight: The mean of the rows' own weights.
    """

    mean: Float[np.ndarray, "*groups features+1"]
    scale: Float[np.ndarray, "*groups features"]
    rank: Float[np.ndarray, "*groups features"]
    weight: Float[np.ndarray, " *groups"]

    @classmethod
    def of(
        cls,
        values: Float[np.ndarray, "features+1 rows"],
        weights: Float[np.ndarray, " rows"],
        summed: Summation = over_all_rows,
    ) -> "Scaling":
        """Measure the first `SCALING_ROWS` rows that have weight. Every fit has the very first."""
        xp = namespace(values, weights)
        is_in = (weights > 0) & ((weights > 0).cumsum() <= SCALING_ROWS)
        count, weight = summed(xp.stack([is_in, xp.where(is_in, weights, 0)])).T
        count = xp.maximum(count, 1)
        # Measured from one of the rows, a constant has no rounding error, and the variance is at
        # least the squared shift over the count.
        first = values[:, is_in.argmax()]
        moves = xp.where(is_in, values - first[:, None], 0)
        shift, squares = (summed(terms) / count[..., None] for terms in (moves, xp.square(moves)))
        mean, variance = first + shift, squares - xp.square(shift)
        moved_at = (moves[:-1] != 0).argmax(axis=1)
        first_move = moves[np.arange(len(moved_at)), moved_at]
        scale = xp.sign(first_move) * spread(variance, mean)[..., :-1]
        order = xp.argsort(xp.where(scale != 0, moved_at, len(weights)), stable=True)
        rank = xp.where(scale != 0, order.argsort(), 0)
        return cls(mean, scale, rank.astype(scale.dtype), weight / count)


def spread(
    variance: Float[np.ndarray, " features"], mean: Float[np.ndarray, " features"]
) -> Float[np.ndarray, " features"]:
    """Give standard deviations, with 0 for one that is only the rounding error of its mean."""
    deviation = root(variance)
    has_moved = deviation > 4 * np.finfo(mean.dtype).eps * abs(mean)
    return namespace(variance, mean).where(has_moved, deviation, 0)


class Layer(NamedTuple):
    """The units ``max(0, w.z + b)``, where z is the standardised features, clipped.

    Attributes:
        inverse_scale: One over each feature's `Scaling.scale`, or 0 if it has not moved.
        weights: Each unit's w, and then its b.
    """

    inverse_scale: Float[np.ndarray, "*fits features"]
    weights: Float[np.ndarray, "*fits units features+1"]

    @classmethod
    def of(
        cls,
        seed: int,
        units: int,
        scale: Float[np.ndarray, "*fits features"],
        rank: Float[np.ndarray, "*fits features"],
    ) -> "Layer":
        """Draw the first so many units on the features that have moved. If traced, for one fit."""
        xp = namespace(scale)
        turns = xp.where(scale != 0, rank, -1).astype(np.int32)
        if xp is np:
            each = [_cached_weights(seed, own.tobytes())[:units] for own in np.atleast_2d(turns)]
            weights = np.stack(each) if turns.ndim > 1 else each[0]
        else:
            weights = _weights(seed, units, turns)
        return cls(quotient(xp.sign(scale), abs(scale)), weights)

    def columns(
        self, deviations: Float[np.ndarray, "features rows"]
    ) -> Float[Array, "1+features+units rows"]:
        """Give ones, the centred features and the units, in JAX."""
        clipped = (deviations * self.inverse_scale[:, None]).clip(-CLIP, CLIP)
        inputs = jnp.vstack([clipped, jnp.ones(clipped.shape[1], clipped.dtype)])
        units = jax.nn.relu(jnp.matmul(self.weights, inputs, precision="highest"))
        return jnp.vstack([inputs[-1], deviations, units])


def _weights(
    seed: int, units: int, rank: Int[np.ndarray, " features"]
) -> Float[np.ndarray, "units features+1"]:
    """Give each unit's w and b. A feature of rank -1 has stood still, and changes nothing."""
    xp, has_moved = namespace(rank), rank >= 0
    normal, uniform, biases = (xp.asarray(own[..., :units]) for own in _draws(seed, len(has_moved)))
    keys = xp.where(has_moved[:, None], uniform[rank], 1)
    # A unit takes each feature by chance, and always at least one.
    chance = xp.maximum(_FAN_IN / xp.maximum(has_moved.sum(), 1), keys.min(axis=0, initial=1))
    taken = xp.where(has_moved[:, None] & (keys <= chance), normal[rank], 0)
    return xp.column_stack([quotient(taken, root(xp.square(taken).sum(axis=0))).T, biases])


@lru_cache(maxsize=16)
def _cached_weights(seed: int, rank: bytes) -> Float[np.ndarray, "units features+1"]:
    return np.ascontiguousarray(_weights(seed, MOST_COLUMNS, np.frombuffer(rank, np.int32)))


@lru_cache(maxsize=4)
def _draws(seed: int, features: int) -> tuple[Reals, Reals, Reals]:
    """Draw numbers that more features only add to.

    Saved moments depend on them, and only ``RandomState`` gives the same in every NumPy release.
    """
    normal, uniform, biases = (np.random.RandomState([seed, stream]) for stream in range(3))
    return (
        normal.standard_normal((features, MOST_COLUMNS)),
        uniform.random_sample((features, MOST_COLUMNS)),
        biases.uniform(-_LARGEST_BIAS, _LARGEST_BIAS, MOST_COLUMNS),
    )
