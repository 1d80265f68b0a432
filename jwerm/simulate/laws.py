"""The law of the inputs at each row, the one to be predicted included."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from jwerm.common.arrays import Reals

Points: TypeAlias = Float[np.ndarray, "points features"]


class Law(ABC):
    """The distribution of the features, which may differ from row to row."""

    @property
    @abstractmethod
    def moves(self) -> bool:
        """Whether it differs between rows."""

    @abstractmethod
    def from_normal(self, normal: Points, row: int) -> Points:
        """Turn standard normal points into points of one row's law."""

    @abstractmethod
    def log_density(
        self, X: Points, rows: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "points rows"]:
        """Give each row's log density, up to a term that depends on the point alone."""


@dataclass(frozen=True)
class Tilted(Law):
    """Independent features whose base density is multiplied by ``exp(shift * standard score)``."""

    shift: Float[np.ndarray, " rows+1"]
    centre: ClassVar[float]
    spread: ClassVar[float]

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.shift))

    def from_normal(self, normal: Points, row: int | slice) -> Points:
        """Turn standard normal points into those of one row, or of a slice with a row for each."""
        return self._quantile(normal, self.shift[row, None] / self.spread)

    def log_density(
        self, X: Points, rows: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "points rows"]:
        rate = self.shift[rows] / self.spread
        return np.outer(X.sum(axis=1), rate) - X.shape[1] * self._log_mass(rate)

    @staticmethod
    @abstractmethod
    def to_cube(X: Points) -> Points:
        """Map the points so that the base law becomes uniform on the unit cube."""

    @staticmethod
    @abstractmethod
    def _quantile(normal: Reals, rate: Reals) -> Reals: ...

    @staticmethod
    @abstractmethod
    def _log_mass(rate: Reals) -> Reals: ...


class Uniform(Tilted):
    """Features whose base law is uniform from 0 to 1."""

    centre = 0.5
    spread = 12**-0.5

    @staticmethod
    def to_cube(X: Points) -> Points:
        return X

    @staticmethod
    def _quantile(normal: Reals, rate: Reals) -> Reals:
        share = special.ndtr(normal)
        if not rate.any():
            return share
        rate = np.where(np.abs(rate) < 1e-100, 1e-100, rate)
        with np.errstate(divide="ignore"):
            return (np.log1p(share * np.expm1(rate)) / rate).clip(0, 1)

    @staticmethod
    def _log_mass(rate: Reals) -> Reals:
        return np.log(special.exprel(rate))


class Normal(Tilted):
    """Features whose base law is standard normal."""

    centre = 0.0
    spread = 1.0

    @staticmethod
    def to_cube(X: Points) -> Points:
        return special.ndtr(X)

    @staticmethod
    def _quantile(normal: Reals, rate: Reals) -> Reals:
        return normal + rate

    @staticmethod
    def _log_mass(rate: Reals) -> Reals:
        return rate**2 / 2


@dataclass(frozen=True)
class CentredGaussian(Law):
    """Centred Gaussian inputs with a covariance for each row."""

    covariance: Float[np.ndarray, "rows+1 features features"]

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.covariance, axis=0).max() > 1e-12 * self.covariance.max())

    def from_normal(self, normal: Points, row: int) -> Points:
        return normal @ np.linalg.cholesky(self.covariance[row]).T

    def log_density(
        self, X: Points, rows: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "points rows"]:
        covariance = self.covariance[rows]
        squares = np.einsum("mi,mj,tij->mt", X, X, np.linalg.inv(covariance), optimize=True)
        return -(squares + np.linalg.slogdet(covariance)[1]) / 2
