"""How the truth moves. Every size is a distance in L2, under the unshifted inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, count, integer, not_negative, number, parameter, whole
from jwerm.errors import InputError
from jwerm.simulate import gaussian

Path = Callable[[np.random.Generator], Reals]


class Drift(ABC):
    """A random path of the truth's coordinates in an orthonormal set of functions."""

    @abstractmethod
    def path(self, rows: int, dimension: int) -> Path:
        """A function that draws one path, of shape (rows + 1, dimension)."""

    def __repr__(self) -> str:
        settings = (f"{k}={np.asarray(v).tolist()}" for k, v in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


class Smooth(Drift):
    """Truths ``k`` rows apart differ by ``kappa * k ** exponent``, in root mean square over paths.

    This is fractional Brownian motion, so the rate holds at every row and on every scale. An
    exponent of 1 is a straight line, and 0.5 a random walk.
    """

    def __init__(self, kappa: float, exponent: float = 1) -> None:
        self.kappa = not_negative("kappa", kappa)
        remedy = "a number above 0 and at most 1"
        self.exponent = number("exponent", exponent, lambda v: (v > 0) & (v <= 1), remedy)

    def path(self, rows: int, dimension: int) -> Path:
        steps = gaussian.correlated(rows, self._step_correlation)
        scale = self.kappa / np.sqrt(dimension)
        return lambda rng: scale * np.pad(steps(rng, dimension).cumsum(axis=1), [(0, 0), (1, 0)]).T

    def _step_correlation(self, lag: Reals) -> Reals:
        if self.exponent in (0.5, 1):
            return np.full_like(lag, 2 * self.exponent - 1)
        # Half the second difference of lag ** power, in a form that keeps its digits at long lags.
        power = 2 * self.exponent
        with np.errstate(divide="ignore"):
            sides = np.expm1(power * np.log1p(1 / lag)) + np.expm1(power * np.log1p(-1 / lag))
        return lag**power * sides / 2


class RandomWalk(Drift):
    """Independent Gaussian steps, of root mean square size ``step``."""

    def __init__(self, step: float) -> None:
        self.step = not_negative("step", step)

    def path(self, rows: int, dimension: int) -> Path:
        return Smooth(self.step, 0.5).path(rows, dimension)


class Breaks(Drift):
    """Jumps of exactly ``size``, each in a random direction.

    Args:
        at: The first row of each new regime, counted from 0.
        size: One for all the breaks, or one for each.
    """

    def __init__(self, at: Any, size: Any = 1) -> None:
        self.at = parameter("at", at, whole(1, 2**53), "a row number, 1 or more").astype(np.int64)
        self.size = parameter("size", size, at_least(0), "a finite size of 0 or more")
        if len(self.size) not in (1, len(self.at)):
            raise InputError(
                f"size has {len(self.size)} values for {len(self.at)} breaks; give one or one each."
            )

    def path(self, rows: int, dimension: int) -> Path:
        if self.at.max() > rows:
            raise InputError(f"A break is at row {self.at.max():,}; give rows up to {rows:,}.")

        def draw(rng: np.random.Generator) -> Reals:
            jumps = np.zeros((rows + 1, dimension))
            np.add.at(jumps, self.at, self.size[:, None] * directions(rng, len(self.at), dimension))
            return jumps.cumsum(axis=0)

        return draw


class Regimes(Drift):
    """``regimes`` truths that take turns for ``length`` rows each, and lie ``size`` from the next.

    They are the corners of a regular polygon. A level alone climbs by ``size`` and then falls back.
    """

    def __init__(self, length: int, regimes: int = 2, size: float = 1) -> None:
        self.length = count("length", length)
        self.regimes = integer("regimes", regimes, 2, 10**6)
        self.size = not_negative("size", size)

    def path(self, rows: int, dimension: int) -> Path:
        turn = np.arange(rows + 1) // self.length % self.regimes
        if dimension == 1:
            return lambda rng: self.size * turn[:, None] * directions(rng, 1, 1)
        angle = 2 * np.pi / self.regimes
        corners = np.column_stack([np.cos(turn * angle) - 1, np.sin(turn * angle)])
        corners *= self.size / (2 * np.sin(angle / 2))
        return lambda rng: corners @ _frame(rng, dimension)


def directions(rng: np.random.Generator, vectors: int, dimension: int) -> Reals:
    """Random unit vectors, one a row."""
    drawn = rng.standard_normal((vectors, dimension))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def _frame(rng: np.random.Generator, dimension: int) -> Reals:
    """Two random orthonormal rows."""
    q, r = np.linalg.qr(rng.standard_normal((dimension, 2)))
    return (q * np.sign(np.diag(r))).T
