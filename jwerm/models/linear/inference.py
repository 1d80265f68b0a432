"""Standard errors and R² of weighted least squares, from each fit's factor."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.numerics.layouts import Factor

_CELLS_AT_ONCE = 1 << 19


class Inference(NamedTuple):
    """What is reported of some fits, beside their coefficients."""

    standard_errors: Float[np.ndarray, "*fits coefficients"]
    residual_sd: Float[np.ndarray, " *fits"]
    r_squared: Float[np.ndarray, " *fits"]
    rank: Int[np.ndarray, " *fits"]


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
        basis = _matrices(_invert(np.moveaxis(np.triu(triangle, 1), 0, -1).copy()))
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
    fits: Float[np.ndarray, "*fits cells"],
    noise: Float[np.ndarray, "*fits cells"] | None,
    rows: Float[np.ndarray, " *fits"],
    n: int,
    intercept: bool,
) -> Inference:
    """Work out the statistics of fits whose coefficients have covariance ``s² inv(A) B inv(A)``.

    Args:
        fits: The packed factor of ``A = X'WX``.
        noise: That of B, in which each row has its weight squared times its relative variance.
            None if that is A.
        rows: The sum of each weight times that variance. Less ``trace(inv(A) B)``, it is what the
            residual sum of squares must be divided by for ``s²`` to be unbiased.
        n: The number of coefficients.
        intercept: Whether the first is the intercept.
    """
    step = max(_CELLS_AT_ONCE // fits[0].size, 1)
    pieces = (slice(start, start + step) for start in range(0, len(fits), step))
    parts = (
        _infer(fits[at], None if noise is None else noise[at], rows[at], n, intercept)
        for at in pieces
    )
    return Inference._make(map(np.concatenate, zip(*parts, strict=True)))


def _infer(fits: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool) -> Inference:
    fit = Factor.by_cell(fits, n)
    r_squared = _r_squared(fit, intercept)
    inverse_d, inverse_r = _inverse_of_pivots(fit.pivots), _invert(fit.upper[:, :n])
    rank = np.count_nonzero(inverse_d, axis=0)
    if noise is None:
        variances, trace = inverse_d.copy(), rank
        for k in range(1, n):
            variances[:k] += inverse_r[:k, k] ** 2 * inverse_d[k]
        variances = np.moveaxis(variances, 0, -1)
    else:
        middle, inverse_r = Factor.unpacked(noise, n), _matrices(inverse_r)
        crossed = (middle.upper[..., :n] + np.eye(n)) @ inverse_r
        roots = np.sqrt(middle.pivots)
        scaled = crossed * np.moveaxis(inverse_d, 0, -1)[..., None, :] * roots[..., None]
        variances = ((scaled @ inverse_r.swapaxes(-1, -2)) ** 2).sum(axis=-2)
        trace = np.einsum("...ik,...ik,...i->...", scaled, crossed, roots)
    freedom = rows - trace
    noise_variance = fit.residual / np.where(freedom > 1e-9 * rows, freedom, np.nan)
    return Inference(
        standard_errors=np.sqrt(noise_variance[..., None] * variances),
        residual_sd=np.sqrt(noise_variance),
        r_squared=r_squared,
        rank=rank,
    )


def _inverse_of_pivots(pivots: Reals) -> Reals:
    """Invert D. An empty pivot is left out, which is right for every identified coefficient."""
    return 1 / np.where(pivots > 0, pivots, np.inf)


def _invert(upper: Float[np.ndarray, "n n *fits"]) -> Float[np.ndarray, "n n *fits"]:
    """Overwrite the part of R above its unit diagonal with that of its inverse."""
    for k in range(1, len(upper)):
        upper[:k, k] *= -1
        upper[:k, k + 1 :] += upper[:k, k, None] * upper[k, k + 1 :]
    return upper


def _matrices(upper: Float[np.ndarray, "n n *fits"]) -> Float[np.ndarray, "*fits n n"]:
    """Put the fits first, as products of matrices need them, and fill in the unit diagonal."""
    return np.add(np.moveaxis(upper, (0, 1), (-2, -1)), np.eye(len(upper)), order="C")


def _r_squared(fit: Factor, intercept: bool) -> Float[np.ndarray, " *fits"]:
    """Give the explained share of the target's squares, or NaN if it varies only by rounding."""
    squares_by_column = fit.pivots * fit.upper[:, -1] ** 2
    first_slope = 1 if intercept else 0
    explained = squares_by_column[first_slope:].sum(axis=0)
    total = explained + fit.residual
    uncentred = total + squares_by_column[0]
    return explained / np.where(total > 1e-26 * uncentred, total, np.nan)
