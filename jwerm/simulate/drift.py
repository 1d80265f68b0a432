"""How the truth moves. Every size is a distance in L2, under the unshifted inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, count, integer, not_negative, number, parameter, whole
from jwerm.errors import InputError
from jwerm.simulate import gaussian

DrawPath: TypeAlias = Callable[[np.random.Generator], Float[np.ndarray, "rows+1 dimension"]]


class Drift(ABC):
    """A random path of the truth's coordinates in an orthonormal set of functions."""

    @abstractmethod
    def path(self, rows: int, dimension: int) -> DrawPath:
        """Make a function that draws one path from a random generator.

        Args:
            rows: The number of rows. The path has one more, for the row to be predicted.
            dimension: The number of coordinates.
        """

    def __repr__(self) -> str:
        settings = (f"{k}={np.asarray(v).tolist()}" for k, v in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


class Smooth(Drift):
    """Truths ``k`` rows apart differ by ``kappa * k ** exponent``, in root mean square over paths.

    This is fractional Brownian motion, so the rate holds at every row and on every scale. An
    exponent of 1 is a straight line, and 0.5 a random walk.

    Args:
        kappa: The distance between the truths of neighbouring rows.
        exponent: The power of the lag by which that distance grows, above 0 and at most 1.
    """

    def __init__(self, kappa: float, exponent: float = 1) -> None:
        self.kappa = not_negative("kappa", kappa)
        remedy = "a number above 0 and at most 1"
        self.exponent = number("exponent", exponent, lambda v: (v > 0) & (v <= 1), remedy)

    def path(self, rows: int, dimension: int) -> DrawPath:
        steps = gaussian.correlated(rows, self._step_correlation)
        scale = self.kappa / np.sqrt(dimension)

        def draw(rng: np.random.Generator) -> Reals:
            walk = steps(rng, dimension).cumsum(axis=1)
            return scale * np.pad(walk, [(0, 0), (1, 0)]).T

        return draw

    def _step_correlation(self, lag: Reals) -> Reals:
        if self.exponent in (0.5, 1):
            return np.full_like(lag, 2 * self.exponent - 1)
        # Half the second difference of lag ** power, in a form that keeps its digits at long lags.
        power = 2 * self.exponent
        with np.errstate(divide="ignore"):
            sides = np.expm1(power * np.log1p(1 / lag)) + np.expm1(power * np.log1p(-1 / lag))
        return lag**power * sides / 2


class RandomWalk(Drift):
    """A truth that takes an independent Gaussian step at every row.

    Args:
        step: The root mean square size of a step.
    """

    def __init__(self, step: float) -> None:
        self.step = not_negative("step", step)

    def path(self, rows: int, dimension: int) -> DrawPath:
        return Smooth(self.step, 0.5).path(rows, dimension)


class Breaks(Drift):
    """Jumps of exactly ``size``, each in a random direction.

    Args:
        at: The first row of each new regime, counted from 0.
        size: One size for all the breaks, or one for each.
    """

    def __init__(self, at: ArrayLike, size: Numbers = 1) -> None:
        self.at = parameter("at", at, whole(1, 2**53), "a row number, 1 or more").astype(np.int64)
        self.size = parameter("size", size, at_least(0), "a finite size of 0 or more")
        if len(self.size) not in (1, len(self.at)):
            raise InputError(
                f"size has {len(self.size)} values for {len(self.at)} breaks; give one or one each."
            )

    def path(self, rows: int, dimension: int) -> DrawPath:
        if self.at.max() > rows:
            raise InputError(f"A break is at row {self.at.max():,}; give rows up to {rows:,}.")

        def draw(rng: np.random.Generator) -> Reals:
            jumps = np.zeros((rows + 1, dimension))
            np.add.at(jumps, self.at, self.size[:, None] * directions(rng, len(self.at), dimension))
            return jumps.cumsum(axis=0)

        return draw


class Regimes(Drift):
    """Truths that take turns, and so recur.

    They are the corners of a regular polygon. A level alone climbs by ``size`` and then falls back.

    Args:
        length: The number of rows that each turn lasts.
        regimes: The number of truths, 2 or more.
        size: The distance from each truth to the next.
    """

    def __init__(self, length: int, regimes: int = 2, size: float = 1) -> None:
        self.length = count("length", length)
        self.regimes = integer("regimes", regimes, 2, 10**6)
        self.size = not_negative("size", size)

    def path(self, rows: int, dimension: int) -> DrawPath:
        turn = np.arange(rows + 1) // self.length % self.regimes
        if dimension == 1:
            return lambda rng: self.size * turn[:, None] * directions(rng, 1, 1)
        angle = 2 * np.pi / self.regimes
        corners = np.column_stack([np.cos(turn * angle) - 1, np.sin(turn * angle)])
        corners *= self.size / (2 * np.sin(angle / 2))
        return lambda rng: corners @ _orthonormal_pair(rng, dimension)


def directions(
    rng: np.random.Generator, vectors: int, dimension: int
) -> Float[np.ndarray, "vectors dimension"]:
    """Draw random unit vectors."""
    drawn = rng.standard_normal((vectors, dimension))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def _orthonormal_pair(rng: np.random.Generator, dimension: int) -> Float[np.ndarray, "2 dimension"]:
    """Draw two random orthonormal vectors."""
    q, r = np.linalg.qr(rng.standard_normal((dimension, 2)))
    return (q * np.sign(np.diag(r))).T
