"""The functions of which a truth is a linear combination."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals

OCTAVES = 12


class Shapes(Protocol):
    """A set of functions of the features."""

    def __call__(
        self, X: Float[np.ndarray, "points features"]
    ) -> Float[np.ndarray, "points shapes"]:
        """Evaluate the functions."""

    def orthonormal(self) -> Float[np.ndarray, "shapes shapes"]:
        """Give the coefficients of as many orthonormal combinations of them, one a row."""


@dataclass(frozen=True)
class Plane:
    """The constant and each feature, which has this mean and standard deviation."""

    features: int
    centre: float = 0
    spread: float = 1

    def __call__(
        self, X: Float[np.ndarray, "points features"]
    ) -> Float[np.ndarray, "points shapes"]:
        return np.column_stack([np.ones(len(X)), X])

    def orthonormal(self) -> Float[np.ndarray, "shapes shapes"]:
        basis = np.eye(1 + self.features) / self.spread
        basis[:, 0] = np.r_[1, np.full(self.features, -self.centre / self.spread)]
        return basis


class Waves:
    """Two sums ``sum_j 2 ** (-j * s) * prod_k cos(2 ** j * pi * x_k + phase_jk)`` on the unit cube.

    The phases of the first are random. The second has those of one feature a quarter turn on.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        features: int,
        smoothness: float,
        to_cube: Callable[[Reals], Reals],
    ) -> None:
        self._to_cube = to_cube
        self._height = 2.0 ** (-smoothness * np.arange(OCTAVES))
        self._frequency = np.pi * 2.0 ** np.arange(OCTAVES)
        self._phase = rng.uniform(0, 2 * np.pi, (features, OCTAVES))

    def __call__(
        self, X: Float[np.ndarray, "points features"]
    ) -> Float[np.ndarray, "points shapes"]:
        # Squaring doubles a wave's frequency, and costs far less than a cosine.
        wave = np.exp(1j * np.pi * self._to_cube(X).T)
        sums = np.zeros(len(X), complex)
        for height, turn in zip(self._height, np.exp(1j * self._phase).T, strict=True):
            first, *others = wave * turn[:, None]
            sums += first * (height * np.prod(np.real(others), axis=0))
            wave *= wave
        return np.column_stack([sums.real, sums.imag])

    def orthonormal(self) -> Float[np.ndarray, "shapes shapes"]:
        phase = np.stack([self._phase, self._phase])
        phase[1, 0] -= np.pi / 2
        # The axes are two for the shapes, one for the features and two for the octaves.
        products = sum(
            _mean_cosine(
                self._frequency[:, None] + sign * self._frequency,
                phase[:, None, :, :, None] + sign * phase[None, :, :, None, :],
            )
            for sign in (1, -1)
        )
        gram = np.prod(products / 2, axis=2) @ self._height @ self._height
        return np.linalg.inv(np.linalg.cholesky(gram))


def _mean_cosine(frequency: Reals, phase: Reals) -> Reals:
    """Integrate ``cos(frequency * x + phase)`` from 0 to 1."""
    return np.cos(phase + frequency / 2) * np.sinc(frequency / (2 * np.pi))
