"""The calls to BLAS, on tiles of rows that stay in the cache.

BLAS rounds according to the shapes that it is given, so none of those depends on a later row.
"""

import numpy as np
from jaxtyping import Float

from jwerm.models.relu.layer import Layer
from jwerm.models.relu.ridge import BEFORE_FEATURES
from jwerm.models.relu.scratch import scratch

TILE = 256
"""Rows are folded into the moments in runs of so many, unless the layer has its own cadence."""
_ROWS_A_CALL = 512
QUERY_TILE = 8
"""So few queries share a call, so that a single one can afford the same arithmetic."""


def add_products(
    products: Float[np.ndarray, "columns columns"],
    layer: Layer,
    deviations: Float[np.ndarray, "features+1 rows"],
    weights: Float[np.ndarray, " rows"],
) -> None:
    """Add, in place, the weighted products of some rows' columns. The target comes last."""
    if (weights < 0).any():
        negative = np.zeros_like(products)
        add_products(negative, layer, deviations, np.maximum(-weights, 0))
        products -= negative
    if not (has_weight := weights > 0).all():
        deviations, weights = deviations[:, has_weight], weights[has_weight]
    # A unit is proportional to its inputs, so those take the weights, being far fewer.
    roots = np.sqrt(weights)
    inputs = layer.inputs(deviations[:-1])
    inputs *= roots
    linear = np.empty((len(deviations) + 1, len(roots)))
    np.multiply(deviations[-1], roots, out=linear[0])
    linear[1] = roots
    np.multiply(deviations[:-1], roots, out=linear[BEFORE_FEATURES:])

    part = scratch("square", *products.shape)
    for start in range(0, len(roots), _ROWS_A_CALL):
        at = slice(start, min(start + _ROWS_A_CALL, len(roots)))
        tile = scratch("tile", len(products), at.stop - start)
        tile[: len(linear)] = linear[:, at]
        layer.write_units(inputs[:, at], out=tile[len(linear) :])
        products += np.matmul(tile, tile.T, out=part)  # NumPy calls syrk, without the GIL.


def predict(
    layer: Layer,
    mean: Float[np.ndarray, " features"],
    coefficients: Float[np.ndarray, "schemes 1+features+units"],
    features: Float[np.ndarray, "queries features"],
    out: Float[np.ndarray, "schemes queries"],
) -> None:
    """Write each scheme's predictions. Every tile is whole, with zeros after the last query."""
    columns, linear = coefficients.shape[1], 1 + len(mean)
    count, at_once = -(-len(features) // QUERY_TILE), _ROWS_A_CALL // QUERY_TILE
    deviations = np.zeros((len(mean), count * QUERY_TILE))
    np.subtract(features.T, mean[:, None], out=deviations[:, : len(features)])
    inputs = np.ascontiguousarray(_in_tiles(layer.inputs(deviations), count))
    deviations, zeros = _in_tiles(deviations, count), np.zeros((columns - linear, QUERY_TILE))
    values = np.empty((count, len(coefficients), QUERY_TILE))
    tiles = scratch("tile", min(count, at_once), columns, QUERY_TILE)
    tiles[:, 0] = 1
    for first in range(0, count, at_once):
        some, own = slice(first, first + at_once), tiles[: count - first]
        own[:, 1:linear] = deviations[some]
        units = np.matmul(layer.weights, inputs[some], out=own[:, linear:])
        np.maximum(units, zeros, out=units)  # A scalar 0 is twice as slow.
        np.matmul(coefficients, own, out=values[some])
    out[:] = values.swapaxes(0, 1).reshape(len(coefficients), -1)[:, : len(features)]


def _in_tiles(
    columns: Float[np.ndarray, "columns queries"], count: int
) -> Float[np.ndarray, "count columns tile"]:
    return columns.reshape(len(columns), count, QUERY_TILE).swapaxes(0, 1)
