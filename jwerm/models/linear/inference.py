"""Standard errors and R² of weighted least squares, from the factors of a sweep."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.numerics.layouts import Factor


class Inference(NamedTuple):
    standard_errors: Reals
    residual_sd: Reals
    r_squared: Reals


def infer(fit: Factor, noise: Factor | None, rows: Reals, intercept: bool) -> Inference:
    """With ``A = X'WX`` from ``fit``, the slopes have covariance ``s² inv(A) B inv(A)``.

    Args:
        noise: The factor of B, in which each row has its weight squared times its relative
            variance. None if that is A.
        rows: The sum of each weight times that variance. Less ``trace(inv(A) B)``, it is what the
            residual sum of squares must be divided by for ``s²`` to be unbiased.
    """
    n = fit.pivots.shape[-1]
    # An empty pivot is left out, which is right for every coefficient that is identified.
    inverse = np.divide(1, fit.pivots, out=np.zeros_like(fit.pivots), where=fit.pivots > 0)
    solved = np.broadcast_to(np.eye(n), (*inverse.shape, n)).copy()
    for j in range(n - 2, -1, -1):
        row, below = fit.upper[..., j, j + 1 : n], solved[..., j + 1 :, j + 1 :]
        solved[..., j, j + 1 :] = -np.einsum("...k,...kl->...l", row, below)
    if noise is None:
        variances = np.einsum("...jk,...jk,...k->...j", solved, solved, inverse)
        used = np.count_nonzero(inverse, axis=-1)
    else:
        crossed = (noise.upper[..., :n] + np.eye(n)) @ solved
        scaled = crossed * inverse[..., None, :] * np.sqrt(noise.pivots)[..., None]
        variances = ((scaled @ solved.swapaxes(-1, -2)) ** 2).sum(axis=-2)
        used = np.einsum("...ik,...ik,...i->...", scaled, crossed, np.sqrt(noise.pivots))
    spare = rows - used
    variance = fit.residual / np.where(spare > 1e-9 * rows, spare, np.nan)
    explained = (fit.pivots * fit.upper[..., n] ** 2)[..., intercept:].sum(axis=-1)
    spread = explained + fit.residual
    size = spread + fit.pivots[..., 0] * fit.upper[..., 0, n] ** 2
    r_squared = explained / np.where(spread > 1e-26 * size, spread, np.nan)
    return Inference(np.sqrt(variance[..., None] * variances), np.sqrt(variance), r_squared)
