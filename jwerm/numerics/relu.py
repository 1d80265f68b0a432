"""A ReLU layer's products and predictions by BLAS, on tiles of rows that stay in the cache.

BLAS rounds according to the shapes that it is given, so none of those depends on a later row.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.scratch import scratch

CLIP = 5.0
"""The units see a feature up to so many standard deviations from its mean."""
_ROWS_A_CALL = 512
_QUERY_TILE = 8


class ReluFit(NamedTuple):
    """Coefficients on ones, the centred features, and the units ``max(0, w.z + b)``.

    Attributes:
        mean, inverse_scale: They standardise the features, which are then clipped to give z.
        weights: Each unit's w, and then its b.
    """

    mean: Float[np.ndarray, " features"]
    inverse_scale: Float[np.ndarray, " features"]
    weights: Float[np.ndarray, "units features+1"]
    coefficients: Float[np.ndarray, "schemes 1+features+units"]


def products(
    weights: Float[np.ndarray, "units inputs"],
    inputs: Float[np.ndarray, "inputs rows"],
    linear: Float[np.ndarray, "linear rows"],
) -> Float[np.ndarray, "linear+units linear+units"]:
    """Give ``A @ A.T``, where A is ``linear`` above ``max(weights @ inputs, 0)``."""
    columns, rows = len(linear) + len(weights), linear.shape[1]
    sums, part = np.zeros((columns, columns)), scratch("square", columns, columns)
    for start in range(0, rows, _ROWS_A_CALL):
        at = slice(start, min(start + _ROWS_A_CALL, rows))
        tile = scratch("tile", columns, at.stop - start)
        tile[: len(linear)] = linear[:, at]
        units = np.matmul(weights, inputs[:, at], out=tile[len(linear) :])
        np.maximum(units, np.zeros(units.shape[1]), out=units)  # A scalar 0 is twice as slow.
        sums += np.matmul(tile, tile.T, out=part)  # NumPy calls syrk, without the GIL.
    return sums


def predictions(
    fit: ReluFit, queries: Float[np.ndarray, "queries features"]
) -> Float[np.ndarray, "schemes queries"]:
    """Give each scheme's predictions. Every tile is whole, with zeros after the last query."""
    (schemes, columns), linear = fit.coefficients.shape, 1 + len(fit.mean)
    count, at_once = -(-len(queries) // _QUERY_TILE), _ROWS_A_CALL // _QUERY_TILE
    deviations = np.zeros((len(fit.mean), count * _QUERY_TILE))
    np.subtract(queries.T, fit.mean[:, None], out=deviations[:, : len(queries)])
    deviations = deviations.reshape(len(fit.mean), count, _QUERY_TILE).swapaxes(0, 1)
    inputs, zeros = np.ones((count, linear, _QUERY_TILE)), np.zeros((columns - linear, _QUERY_TILE))
    np.clip(deviations * fit.inverse_scale[:, None], -CLIP, CLIP, out=inputs[:, :-1])
    values = np.empty((count, schemes, _QUERY_TILE))
    tiles = scratch("tile", min(count, at_once), columns, _QUERY_TILE)
    tiles[:, 0] = 1
    for first in range(0, count, at_once):
        some, own = slice(first, first + at_once), tiles[: count - first]
        own[:, 1:linear] = deviations[some]
        units = np.matmul(fit.weights, inputs[some], out=own[:, linear:])
        np.maximum(units, zeros, out=units)
        np.matmul(fit.coefficients, own, out=values[some])
    return values.swapaxes(0, 1).reshape(schemes, -1)[:, : len(queries)]
