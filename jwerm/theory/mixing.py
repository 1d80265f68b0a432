"""Mixing coefficients by lag, and the two numbers that Theorem 4.2 takes from them."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from typing import TypeAlias, cast

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jwerm.common.arrays import Flags, Reals
from jwerm.common.checks import at_least, count, number, numbers, positive
from jwerm.errors import InputError

_NEGLIGIBLE = 1e-12
_LAGS_TRIED_IN_TURN = 1 << 20


class Mixing(ABC):
    """Upper bounds on the beta- or rho-mixing coefficients of a process, by lag."""

    def __call__(self, lags: ArrayLike) -> Float[np.ndarray, "*lags"]:
        """Give the coefficients, which are 1 at lag 0 and at most 1 elsewhere.

        Args:
            lags: A lag of 0 or more, or an array of them.
        """
        lags = numbers("lags", lags, at_least(0), "lags of 0 or more")
        return np.where(lags == 0, 1.0, np.minimum(self._at(np.maximum(lags, 1e-300)), 1))

    @abstractmethod
    def _at(self, lags: Reals) -> Reals:
        """Give the coefficients at positive lags. They may pass 1."""

    @abstractmethod
    def _sum(self) -> float:
        """Sum the coefficients at lags 1, 2, and so on without end."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"


MixingLike: TypeAlias = Mixing | Callable[[Reals], ArrayLike] | ArrayLike
"""A profile, a function of an array of lags, or a table by lag that starts at lag 0."""


class Independent(Mixing):
    """Rows that do not depend on each other: the coefficient is 0 at every lag but 0."""

    def _at(self, lags: Reals) -> Reals:
        return np.zeros_like(lags)

    def _sum(self) -> float:
        return 0.0


class Geometric(Mixing):
    """Coefficients that fall as ``min(1, constant * ratio**lag)``.

    Args:
        ratio: The factor for each lag, of 0 or more and under 1.
        constant: The positive factor in front.
    """

    def __init__(self, ratio: float, constant: float = 1) -> None:
        remedy = "a number of 0 or more and under 1"
        self.ratio = number("ratio", ratio, lambda r: (r >= 0) & (r < 1), remedy)
        self.constant = positive("constant", constant)

    def _at(self, lags: Reals) -> Reals:
        return self.constant * self.ratio**lags

    def _sum(self) -> float:
        if self.ratio == 0:
            return 0.0
        ones = max(math.floor(math.log(self.constant) / -math.log(self.ratio)), 0)
        return ones + self.constant * self.ratio ** (ones + 1) / (1 - self.ratio)


class Polynomial(Mixing):
    """Coefficients that fall as ``min(1, constant * (1 + lag / span) ** -exponent)``.

    Args:
        exponent: The positive power. Their sum is finite only if it is above 1.
        span: The number of lags over which the decay sets in.
        constant: The positive factor in front.
    """

    def __init__(self, exponent: float, span: float = 1, constant: float = 1) -> None:
        self.exponent = positive("exponent", exponent)
        self.span = positive("span", span)
        self.constant = positive("constant", constant)

    def _at(self, lags: Reals) -> Reals:
        return self.constant * np.exp(-self.exponent * np.log1p(lags / self.span))

    def _sum(self) -> float:
        if (power := self.exponent) <= 1:
            return math.inf
        ones = max(math.floor(self.span * (self.constant ** (1 / power) - 1)), 0)
        # Euler and Maclaurin give the tail. Hurwitz's zeta would, but span**exponent overflows.
        lags = ones + np.arange(1.0, 4097)
        terms = self._at(lags)
        far = self.span + lags[-1]
        return float(ones + terms.sum() + terms[-1] * (far / (power - 1) - 0.5 + power / far / 12))


class _Tabulated(Mixing):
    """Past its end a table holds its last value, which assumes no decay that was not given."""

    def __init__(self, name: str, table: object) -> None:
        remedy = "a profile such as Geometric(0.5), a function, or a list by lag, from 0 to 1"
        self.name = name
        self.table = numbers(name, table, _is_share, remedy, ndim=1)
        if not math.isclose(self.table[0], 1):
            raise InputError(f"{name}[0] is {self.table[0]:g}; start the table with 1, for lag 0.")

    def _at(self, lags: Reals) -> Reals:
        return self.table[np.minimum(lags, len(self.table) - 1).astype(np.int64)]

    def _sum(self) -> float:
        if self.table[-1] * len(self.table) > _NEGLIGIBLE:
            raise InputError(
                f"{self.name} ends at {self.table[-1]:g}, so the rest of its sum is unknown; end "
                "it with 0 if rows further apart are independent, or give a function of lags."
            )
        return float(self.table[1:].sum())


class _UserFunction(Mixing):
    def __init__(self, name: str, function: Callable[[Reals], ArrayLike]) -> None:
        self.name = name
        self.function = function

    def _at(self, lags: Reals) -> Reals:
        try:
            values = np.asarray(self.function(lags), dtype=np.float64)
            values = np.broadcast_to(values, lags.shape)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"{self.name} failed on an array of float lags ({error}); write it with array "
                "operations such as np.where, and return one number for each lag."
            ) from error
        if (bad := np.flatnonzero(~(values >= 0))).size:
            raise InputError(
                f"{self.name} is {values.flat[bad[0]]:g} at lag {lags.flat[bad[0]]:g}; "
                "give coefficients of 0 or more."
            )
        return values

    def _sum(self) -> float:
        # Under polynomial decay, the sums between powers of 2 fall by a steady factor.
        total = float(self(np.arange(1, 1 << 14)).sum())
        before = 0.0
        estimate = math.nan
        for power in range(14, 22):
            part = float(self(np.arange(1 << power, 2 << power)).sum())
            total += part
            if part < _NEGLIGIBLE:
                return total
            last = estimate
            estimate = total + part**2 / (before - part) if part < before else math.nan
            if math.isclose(estimate, last, rel_tol=1e-5):
                return estimate
            before = part
        raise InputError(
            f"The sum of {self.name} has not settled by lag {2 << power:,}, and may diverge; give "
            "a Geometric or Polynomial profile that lies above it."
        )


def as_mixing(name: str, profile: MixingLike) -> Mixing:
    """Turn the user's function or table into a profile, and leave a profile as it is."""
    if isinstance(profile, Mixing):
        return profile
    if isinstance(profile, type):
        raise InputError(f"{name} is a class; give an instance, such as Independent().")
    if callable(profile):
        return _UserFunction(name, cast(Callable[[Reals], ArrayLike], profile))
    return _Tabulated(name, profile)


def k_rho(rho: MixingLike) -> float:
    """Find the most that dependence multiplies a variance by: ``1 + 2 * (rho(1) + rho(2) + ...)``.

    It is ``inf`` for a ``Polynomial`` whose exponent is 1 or less.

    Args:
        rho: The rho-mixing coefficients, as a profile, a function of lags or a table by lag.

    Raises:
        InputError: If a table does not end in 0, or the sum of a function does not settle.
    """
    return 1 + 2 * as_mixing("rho", rho)._sum()


def m_beta(beta: MixingLike, n: int, delta: float) -> int:
    """Find the shortest block length ``m`` with ``n / m * beta(m) <= delta``.

    It is ``n`` at most, since a single block needs no coupling.

    Args:
        beta: The beta-mixing coefficients, as a profile, a function of lags or a table by lag.
        n: The number of rows in the history.
        delta: The chance of failure that is allowed, between 0 and 1.
    """
    profile = as_mixing("beta", beta)
    n = count("n", n)
    delta = number("delta", delta, lambda d: (d > 0) & (d < 1), "a number between 0 and 1")

    def enough(block: int | np.ndarray) -> Flags:
        return coupling_risk(profile, n, np.atleast_1d(block)) <= delta

    found = 1 + bisect_left(range(1, n), True, key=lambda block: enough(block)[0])
    # A profile that rises in places may allow a shorter block than bisection finds.
    shorter = np.flatnonzero(enough(np.arange(1, min(found, _LAGS_TRIED_IN_TURN) + 1)))
    return int(shorter[0]) + 1 if shorter.size else found


def coupling_risk(
    beta: Mixing, n: int, block: Shaped[np.ndarray, " lengths"]
) -> Float[np.ndarray, " lengths"]:
    """Bound the chance that the rows differ from their copy in independent blocks (Lemma A.1)."""
    return np.where(block < n, n / block * beta(block), 0)


def _is_share(values: Reals) -> Flags:
    return (values >= 0) & (values <= 1 + 1e-9)
