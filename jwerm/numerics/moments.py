"""Weighted means and centred cross products of the features and the target.

As in a factor, trailing axes may hold many problems.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jwerm.numerics.factor import divide, sum_of_products


class Moments(NamedTuple):
    total: Float[Array, " *problems"]  # The sum of the weights.
    mean: Float[Array, "columns *problems"]
    scatter: Float[Array, "triangle *problems"]  # The upper triangle, row by row.


def empty(columns: int, problems: tuple[int, ...] = ()) -> Moments:
    shapes = (), (columns,), (columns * (columns + 1) // 2,)
    return Moments._make(jnp.zeros((*own, *problems)) for own in shapes)


def aged(moments: Moments, decay: Float[Array, " *problems"] | float) -> Moments:
    return Moments(decay * moments.total, moments.mean, decay * moments.scatter)


def merge(moments: Moments, other: Moments) -> Moments:
    total = moments.total + other.total
    share = divide(other.total, total)
    gap = other.mean - moments.mean
    # A stale mean must leave no trace, or a constant column would not look constant.
    mean = jnp.where(share < 1, moments.mean + share * gap, other.mean)
    first, second = np.triu_indices(len(gap))
    between = (moments.total * share * gap)[first] * gap[second]
    return Moments(total, mean, moments.scatter + between + other.scatter)


def add(
    moments: Moments, row: Float[Array, "columns *problems"], weight: Float[Array, " *problems"]
) -> Moments:
    return merge(moments, Moments(weight, row, jnp.zeros_like(moments.scatter)))


def of_rows(
    rows: Float[Array, "rows columns *problems"], weights: Float[Array, "rows *problems"]
) -> Moments:
    total = weights.sum(axis=0)
    shares = divide(weights, total)[:, None]
    mean = sum_of_products(shares, rows)
    mean += sum_of_products(shares, rows - mean)  # So that a constant column is exactly its mean.
    centred = rows - mean
    products = sum_of_products((weights[:, None] * centred)[:, :, None], centred[:, None])
    return Moments(total, mean, products[np.triu_indices(len(mean))])


def square(
    triangle: Float[Array, "triangle *problems"], columns: int
) -> Float[Array, "columns columns *problems"]:
    """Build the symmetric matrix with this upper triangle."""
    index = np.zeros((columns, columns), dtype=int)
    index[np.triu_indices(columns)] = np.arange(len(triangle))
    return triangle[np.maximum(index, index.T)]
