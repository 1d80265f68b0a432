"""How far a linear fit's slopes move from each row to the next."""

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.buffers import runs_of
from jwerm.data.rows import Data

_CELLS_IN_CACHE = 1 << 15


def rows_before(data: Data) -> Int[np.ndarray, " rows"]:
    """For each row of the input, find the one before it in its series, or -1."""
    order = np.arange(len(data))[data.arranged(by_time=False).at(slice(None))]
    if data.series is not None:  # Many targets are swept a stretch of time at a time.
        order = order[np.argsort(data.series[order], kind="stable")]
    before = np.empty(len(data), np.int64)
    before[order] = ragged.previous(order, data.counts, np.full(len(data.counts), -1))
    return before


def turnover(
    coefficients: Float[np.ndarray, "*rows_and_schemes 1+features"],
    before: Int[np.ndarray, " rows"],
) -> Reals:
    """Add up the sizes of the changes in the slopes. A series' first row gets NaN."""
    slopes = coefficients[..., 1:]
    slopes = slopes.reshape(len(before), np.prod(slopes.shape[:-1]) // len(before), -1)
    moved = np.empty(slopes.shape[:2])
    for run in runs_of(len(slopes), slopes[0].size, _CELLS_IN_CACHE):
        changes = slopes[before[run]]
        changes -= slopes[run]
        moved[run] = np.einsum("rsf->rs", np.abs(changes, out=changes))
    moved[before < 0] = np.nan
    return moved.reshape(coefficients.shape[:-1])
