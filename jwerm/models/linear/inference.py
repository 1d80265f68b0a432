"""Standard errors and R² of weighted least squares, from each fit's factor."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers
from jwerm.numerics.layouts import Factor


class Inference(NamedTuple):
    """What is reported of some fits, beside their coefficients."""

    standard_errors: Float[np.ndarray, "*fits coefficients"]
    residual_sd: Float[np.ndarray, " *fits"]
    r_squared: Float[np.ndarray, " *fits"]


class Solution(NamedTuple):
    """Some fits as matrices that act on a row of the design followed by its target.

    Attributes:
        triangle: The factor's R, with a last row that leaves the target as it is.
        basis: Its inverse, which makes the columns orthogonal and the target a residual.
        scaled: ``inv(R) inv(D)`` for the design alone.
    """

    triangle: Float[np.ndarray, "fits n+1 n+1"]
    basis: Float[np.ndarray, "fits n+1 n+1"]
    scaled: Float[np.ndarray, "fits n n"]

    @classmethod
    def of(
        cls, pivots: Float[np.ndarray, "fits n"], upper: Float[np.ndarray, "fits n n+1"]
    ) -> "Solution":
        n = pivots.shape[-1]
        triangle = np.zeros((len(upper), n + 1, n + 1)) + np.eye(n + 1)
        triangle[:, :n] += upper
        basis = _inverse_of_triangle(triangle)
        return cls(triangle, basis, basis[:, :n, :n] * _inverse_of_pivots(pivots)[:, None])

    def at(self, fits: Integers) -> "Solution":
        return Solution(*(part.take(fits, axis=0) for part in self))

    @property
    def inverse(self) -> Float[np.ndarray, "fits n n"]:
        """The inverse of ``X'WX``."""
        return self.scaled @ self.basis[:, :-1, :-1].swapaxes(1, 2)

    @property
    def residual(self) -> Float[np.ndarray, "fits n+1"]:
        return self.basis[..., -1]


def infer(
    fit: Factor, noise: Factor | None, rows: Float[np.ndarray, " *fits"], intercept: bool
) -> Inference:
    """Work out the statistics of fits whose coefficients have covariance ``s² inv(A) B inv(A)``.

    Args:
        fit: The factor of ``A = X'WX``.
        noise: The factor of B, in which each row has its weight squared times its relative
            variance. None if that is A.
        rows: The sum of each weight times that variance. Less ``trace(inv(A) B)``, it is what the
            residual sum of squares must be divided by for ``s²`` to be unbiased.
        intercept: Whether the first column is the intercept's.
    """
    n = fit.pivots.shape[-1]
    inverse_d, inverse_r = _inverse_of_pivots(fit.pivots), _inverse_of_triangle(fit.upper)
    if noise is None:
        variances = np.einsum("...jk,...jk,...k->...j", inverse_r, inverse_r, inverse_d)
        trace = np.count_nonzero(inverse_d, axis=-1)
    else:
        crossed = (noise.upper[..., :n] + np.eye(n)) @ inverse_r
        scaled = crossed * inverse_d[..., None, :] * np.sqrt(noise.pivots)[..., None]
        variances = ((scaled @ inverse_r.swapaxes(-1, -2)) ** 2).sum(axis=-2)
        trace = np.einsum("...ik,...ik,...i->...", scaled, crossed, np.sqrt(noise.pivots))
    freedom = rows - trace
    noise_variance = fit.residual / np.where(freedom > 1e-9 * rows, freedom, np.nan)
    return Inference(
        standard_errors=np.sqrt(noise_variance[..., None] * variances),
        residual_sd=np.sqrt(noise_variance),
        r_squared=_r_squared(fit, intercept),
    )


def _inverse_of_pivots(pivots: Float[np.ndarray, "*fits n"]) -> Float[np.ndarray, "*fits n"]:
    """Invert D. An empty pivot is left out, which is right for every identified coefficient."""
    return np.divide(1, pivots, out=np.zeros_like(pivots), where=pivots > 0)


def _inverse_of_triangle(
    upper: Float[np.ndarray, "*fits n columns"],
) -> Float[np.ndarray, "*fits n n"]:
    """Invert a factor's R, which has a unit diagonal, by back-substitution."""
    n = upper.shape[-2]
    inverse = np.broadcast_to(np.eye(n), (*upper.shape[:-1], n)).copy()
    for j in range(n - 2, -1, -1):
        row, below = upper[..., j, j + 1 : n], inverse[..., j + 1 :, j + 1 :]
        inverse[..., j, j + 1 :] = -np.einsum("...k,...kl->...l", row, below)
    return inverse


def _r_squared(fit: Factor, intercept: bool) -> Float[np.ndarray, " *fits"]:
    """Give the explained share of the target's squares, or NaN if it varies only by rounding."""
    squares_by_column = fit.pivots * fit.upper[..., -1] ** 2
    first_slope = 1 if intercept else 0
    explained = squares_by_column[..., first_slope:].sum(axis=-1)
    total = explained + fit.residual
    uncentred = total + squares_by_column[..., 0]
    return explained / np.where(total > 1e-26 * uncentred, total, np.nan)
