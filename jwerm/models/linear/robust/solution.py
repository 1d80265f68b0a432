"""Fits as the matrices that robust standard errors are made of."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers
from jwerm.numerics.inference import inverse_of_pivots, inverse_of_triangle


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
        basis = inverse_of_triangle(triangle)
        return cls(triangle, basis, basis[:, :n, :n] * inverse_of_pivots(pivots)[:, None])

    def at(self, fits: Integers) -> "Solution":
        return Solution(*(part.take(fits, axis=0) for part in self))

    @property
    def inverse(self) -> Float[np.ndarray, "fits n n"]:
        """The inverse of ``X'WX``."""
        return self.scaled @ self.basis[:, :-1, :-1].swapaxes(1, 2)

    @property
    def residual(self) -> Float[np.ndarray, "fits n+1"]:
        return self.basis[..., -1]
