"""The law of the inputs at each row, the one to be predicted included."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from jwerm.common.arrays import Reals


class Law(ABC):
    @property
    @abstractmethod
    def moves(self) -> bool:
        """Whether it differs between rows."""

    @abstractmethod
    def from_normal(self, normal: Reals, row: int) -> Reals:
        """Turn standard normal points, (m, d), into points of one row's law."""

    @abstractmethod
    def log_density(self, X: Reals, rows: Any) -> Reals:
        """Shape (m, rows), up to a term that depends on the point alone."""


@dataclass(frozen=True)
class Tilted(Law):
    """Independent features whose base density is multiplied by ``exp(shift * standard score)``."""

    shift: Reals
    centre: ClassVar[float]
    spread: ClassVar[float]

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.shift))

    def from_normal(self, normal: Reals, row: Any) -> Reals:
        """``row`` may also be a slice, with a row for each point."""
        return self._quantile(normal, self.shift[row, None] / self.spread)

    def log_density(self, X: Reals, rows: Any) -> Reals:
        rate = self.shift[rows] / self.spread
        return np.outer(X.sum(axis=1), rate) - X.shape[1] * self._log_mass(rate)

    @staticmethod
    @abstractmethod
    def to_cube(X: Reals) -> Reals:
        """The map under which the base law is uniform on the unit cube."""

    @staticmethod
    @abstractmethod
    def _quantile(normal: Reals, rate: Reals) -> Reals: ...

    @staticmethod
    @abstractmethod
    def _log_mass(rate: Reals) -> Reals: ...


class Uniform(Tilted):
    centre, spread = 0.5, 12**-0.5

    @staticmethod
    def to_cube(X: Reals) -> Reals:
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
    centre, spread = 0.0, 1.0

    @staticmethod
    def to_cube(X: Reals) -> Reals:
        return special.ndtr(X)

    @staticmethod
    def _quantile(normal: Reals, rate: Reals) -> Reals:
        return normal + rate

    @staticmethod
    def _log_mass(rate: Reals) -> Reals:
        return rate**2 / 2


@dataclass(frozen=True)
class Lags(Law):
    """Centred Gaussian inputs with a covariance for each row."""

    covariance: Reals

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.covariance, axis=0).max() > 1e-12 * self.covariance.max())

    def from_normal(self, normal: Reals, row: int) -> Reals:
        return normal @ np.linalg.cholesky(self.covariance[row]).T

    def log_density(self, X: Reals, rows: Any) -> Reals:
        covariance = self.covariance[rows]
        squares = np.einsum("mi,mj,tij->mt", X, X, np.linalg.inv(covariance), optimize=True)
        return -(squares + np.linalg.slogdet(covariance)[1]) / 2
