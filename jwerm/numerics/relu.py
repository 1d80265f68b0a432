"""A ReLU layer's products, fits and predictions by BLAS, on tiles of rows that stay in the cache.

BLAS rounds according to the shapes that it is given, so none of those depends on a later row.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_solve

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

    mean: Float[np.ndarray, "*fits features"]
    inverse_scale: Float[np.ndarray, "*fits features"]
    weights: Float[np.ndarray, "*fits units features+1"]
    coefficients: Float[np.ndarray, "*fits schemes 1+features+units"]


class ReluRuns(NamedTuple):
    """Some runs of rows, each with its own standardisation and its own layer.

    Attributes:
        edges: Where each run begins among the rows, and then where the last one ends.
        units: How many of its layer's first units a run takes under each weighting.
        deviations: The features and then the target, less their means.
        roots: The square roots of the rows' weights.
    """

    edges: Int[np.ndarray, " runs+1"]
    units: Int[np.ndarray, "runs weightings"]
    inverse_scale: Float[np.ndarray, "runs features"]
    layers: Float[np.ndarray, "runs units features+1"]
    deviations: Float[np.ndarray, "rows features+1"]
    roots: Float[np.ndarray, "weightings rows"]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of their products."""
        _, units, inputs = self.layers.shape
        return *self.units.shape, *(1 + inputs + units,) * 2


def products(runs: ReluRuns) -> Float[np.ndarray, "runs weightings columns columns"]:
    """See `Engine.relu_products`."""
    sums, linear = np.zeros(runs.shape), 1 + runs.deviations.shape[1]
    for (run, weighting), units in np.ndenumerate(runs.units):
        begin, end = runs.edges[run : run + 2]
        rows, columns = begin + np.flatnonzero(runs.roots[weighting, begin:end]), linear + units
        own, part = sums[run, weighting, :columns, :columns], scratch("square", columns, columns)
        for start in range(0, len(rows), _ROWS_A_CALL):
            at = rows[start : start + _ROWS_A_CALL]
            deviations, roots = runs.deviations.take(at, axis=0).T, runs.roots[weighting, at]
            tile = scratch("tile", columns, len(at))
            tile[0], tile[1], tile[2:linear] = (
                deviations[-1] * roots,
                roots,
                deviations[:-1] * roots,
            )
            # A unit is proportional to its inputs, so those take the weights, being far fewer.
            z = (deviations[:-1] * runs.inverse_scale[run, :, None]).clip(-CLIP, CLIP)
            np.matmul(runs.layers[run, :units], np.vstack([z * roots, roots]), out=tile[linear:])
            np.maximum(tile[linear:], np.zeros(len(at)), out=tile[linear:])  # Faster than a scalar.
            own += np.matmul(tile, tile.T, out=part)  # NumPy calls syrk, without the GIL.
    return sums


def ridge(
    products: Float[np.ndarray, "sums 1+columns 1+columns"],
    penalties: Float[np.ndarray, "sums settings columns"],
) -> Float[np.ndarray, "sums settings columns"]:
    """See `Engine.ridge`."""
    coefficients = np.zeros(penalties.shape)
    for at in np.ndindex(penalties.shape[:2]):
        sums, used = products[at[0]], np.flatnonzero(penalties[at] < np.inf)
        matrix = sums.take(1 + used, axis=0).take(1 + used, axis=1)
        matrix[np.diag_indices(len(used))] += penalties[at][used]
        try:
            lower = np.linalg.cholesky(matrix.T)  # Unlike SciPy's, it releases the GIL.
        except np.linalg.LinAlgError:
            coefficients[at] = np.nan
        else:
            moments = sums[0, 1 + used]
            coefficients[at][used] = cho_solve((lower.T, False), moments, check_finite=False)
    return coefficients


def predictions(
    fits: ReluFit, edges: Int[np.ndarray, " fits+1"], queries: Float[np.ndarray, "queries features"]
) -> Float[np.ndarray, "schemes queries"]:
    """See `Engine.relu_predictions`."""
    parts, linear = [], 1 + queries.shape[1]
    for mean, scale, weights, own, rows in zip(*fits, np.split(queries, edges[1:-1]), strict=True):
        units = np.flatnonzero(own[:, linear:].any(axis=0)).max(initial=-1) + 1
        fit = ReluFit(mean, scale, weights[:units], own[:, : linear + units].copy())
        parts.append(_predicted(fit, rows))
    return np.hstack(parts)


def _predicted(
    fit: ReluFit, queries: Float[np.ndarray, "queries features"]
) -> Float[np.ndarray, "schemes queries"]:
    """Give one fit's predictions. Every tile is whole, with zeros after the last query."""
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
    return values.swapaxes(0, 1).reshape(schemes, count * _QUERY_TILE)[:, : len(queries)]
