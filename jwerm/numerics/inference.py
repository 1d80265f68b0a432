"""Standard errors and R² of weighted least squares, from each fit's factor."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals, ratio
from jwerm.common.buffers import runs_of
from jwerm.numerics.layouts import Factor

_CELLS_AT_ONCE = 1 << 19


class Inference(NamedTuple):
    """What is reported of some fits, beside their coefficients."""

    standard_errors: Float[np.ndarray, "*fits coefficients"]
    residual_sd: Float[np.ndarray, " *fits"]
    r_squared: Float[np.ndarray, " *fits"]
    rank: Float[np.ndarray, " *fits"]


def infer(factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool) -> Inference:
    """Do what `Engine.infer` says, for a piece of the fits at a time."""

    def of_piece(at: slice) -> Inference:
        middle = None if noise is None else Factor.unpacked(noise[at], n)
        return _infer(Factor.unpacked(factors[at], n), middle, rows[at], intercept)

    parts = map(of_piece, runs_of(len(factors), factors[0].size, _CELLS_AT_ONCE))
    return Inference._make(map(np.concatenate, zip(*parts, strict=True)))


def _infer(fit: Factor, noise: Factor | None, rows: Reals, intercept: bool) -> Inference:
    n = fit.pivots.shape[-1]
    inverse_d, inverse_r = inverse_of_pivots(fit.pivots), inverse_of_triangle(fit.upper)
    rank = np.count_nonzero(inverse_d, axis=-1).astype(float)
    if noise is None:
        variances = np.einsum("...jk,...jk,...k->...j", inverse_r, inverse_r, inverse_d)
        trace = rank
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
        rank=rank,
    )


def inverse_of_pivots(pivots: Float[np.ndarray, "*fits n"]) -> Float[np.ndarray, "*fits n"]:
    """Invert D. An empty pivot is left out, which is right for every identified coefficient."""
    return ratio(1, pivots)


def inverse_of_triangle(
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
