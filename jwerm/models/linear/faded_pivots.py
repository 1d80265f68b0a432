"""Finds the standard errors that rounding would spoil.

Every kind of error squares the weights. A feature that has stopped moving therefore fades from the
errors twice as fast as from the fit, until what is left of it there is rounding error.
"""

import numpy as np
from jaxtyping import Bool

from jwerm.backends import Engine
from jwerm.common.arrays import Reals
from jwerm.numerics.inference import Inference, inverse_of_triangle
from jwerm.numerics.layouts import Factor

_ROUNDING = 1e-21
"""A pivot is not trusted below this share of its column's squares, each over its total weight."""
_NEGLIGIBLE = 1e-6
"""A column that makes up a smaller share of another one's length has no part in it."""


def inferred(
    engine: Engine, factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool
) -> tuple[Inference, Bool[np.ndarray, "*fits n"]]:
    """Do `Engine.infer`, and flag the coefficients whose standard errors cannot be had."""
    is_spoilt = np.zeros((*rows.shape, n), bool)
    if noise is None or not (is_faded := _faded(factors, noise, n)).any():
        return engine.infer(factors, noise, rows, n, intercept), is_spoilt
    # Those pivots are emptied, or their rounding error would reach the degrees of freedom.
    trusted = factors.copy()
    _, inverse_pivots = Factor.diagonals(trusted, n)
    inverse_pivots[is_faded] = np.inf
    found = engine.infer(trusted, noise, rows, n, intercept)

    at = is_faded.any(axis=-1)
    is_spoilt[at] = _resting_on(Factor.unpacked(factors[at], n), is_faded[at])
    return found._replace(rank=found.rank + is_faded.sum(axis=-1)), is_spoilt


def _faded(factors: Reals, noise: Reals, n: int) -> Bool[np.ndarray, "*fits n"]:
    """Flag the pivots that the fit has, but of which the other factor has only rounding error."""
    (squares, of_fit), (_, of_noise) = Factor.diagonals(factors, n), Factor.diagonals(noise, n)
    fit_total, noise_total = factors[..., :1], noise[..., :1]
    return (of_fit < np.inf) & (fit_total / of_noise <= _ROUNDING * squares * noise_total)


def _resting_on(fit: Factor, pivots: Bool[np.ndarray, "fits n"]) -> Bool[np.ndarray, "fits n"]:
    """Flag the columns of some pivots, and those of which they are all but a combination."""
    lengths = np.sqrt(fit.squares)
    parts = np.abs(inverse_of_triangle(fit.upper)) * lengths[:, :, None]
    return ((parts >= _NEGLIGIBLE * lengths[:, None]) & pivots[:, None]).any(axis=2)
