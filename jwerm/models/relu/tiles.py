"""The calls to BLAS, on tiles of rows that stay in the cache.

BLAS rounds according to the shapes that it is given, so none of those depends on a later row.
"""

import numpy as np
from jaxtyping import Float

from jwerm.models.relu.layer import Layer
from jwerm.models.relu.ridge import BEFORE_FEATURES
from jwerm.models.relu.scratch import scratch

TILE = 256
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
    for start in range(0, len(roots), TILE):
        at = slice(start, min(start + TILE, len(roots)))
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
    for first in range(0, len(features), TILE):
        some = features[first : first + TILE]
        count = -(-len(some) // QUERY_TILE)
        deviations = np.zeros((len(mean), count * QUERY_TILE))
        np.subtract(some.T, mean[:, None], out=deviations[:, : len(some)])
        inputs = layer.inputs(deviations).reshape(linear, count, QUERY_TILE).swapaxes(0, 1)
        tiles = scratch("tile", count * columns, QUERY_TILE).reshape(count, columns, QUERY_TILE)
        np.matmul(layer.weights, np.ascontiguousarray(inputs), out=tiles[:, linear:])
        np.maximum(tiles, 0, out=tiles)
        tiles[:, 0] = 1
        tiles[:, 1:linear] = deviations.reshape(len(mean), count, QUERY_TILE).swapaxes(0, 1)
        values = (coefficients @ tiles).swapaxes(0, 1).reshape(len(coefficients), -1)
        out[:, first : first + len(some)] = values[:, : len(some)]
