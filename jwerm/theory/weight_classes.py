"""A class of weight vectors: its constants in Theorem 4.2, and its covering (Appendix D)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.checks import count, positive
from jwerm.errors import InputError
from jwerm.theory.inputs import history_length
from jwerm.theory.sums import Block, blocks, name_of, require_total
from jwerm.weights import Brown, Exponential, Weights, Window

MOST_NORMS = 1 << 16
"""A class with more distinct norms than this is taken to have all those in its range."""


class _WholeFamily(NamedTuple):
    """What Appendix D says of a whole family. Each nears equal weights at one of its ends.

    Attributes:
        c_1: The bound on C_1 (Lemmas D.2, D.4 and D.6).
        b_w: The bound on B_W, from the same lemmas.
        nears_one_row: Whether it nears a single row at its other end. If not, it ends at a scheme
            of the grid.
        balls: Its covering number (Lemmas D.2, D.3 and D.5), from the radius, the grid's fastest
            rate in the family, and the shortest and longest history.
    """

    c_1: float
    b_w: float
    nears_one_row: bool
    balls: Callable[[float, float, int, int], float]


def _window_balls(epsilon: float, fastest: float, first: int, n: int) -> float:
    return _sum_of_counts(1, first, n)


def _exponential_balls(epsilon: float, fastest: float, first: int, n: int) -> float:
    return _sum_of_counts(3 * fastest / epsilon, first - 1, n - 1)


def _brown_balls(epsilon: float, fastest: float, first: int, n: int) -> float:
    return _sum_of_counts(60 / epsilon, first, n)


_WHOLE_FAMILIES = {
    Window.name: _WholeFamily(c_1=1, b_w=1, nears_one_row=True, balls=_window_balls),
    Exponential.name: _WholeFamily(c_1=1, b_w=2, nears_one_row=False, balls=_exponential_balls),
    Brown.name: _WholeFamily(c_1=3, b_w=18 * math.e**2, nears_one_row=True, balls=_brown_balls),
}


class WeightClass:
    """The weight vectors over which Theorem 4.2 holds at once.

    Args:
        grid: The schemes.
        n: The number of rows in the history.
        first: Include every history of ``first`` to ``n`` rows, as Theorem 4.5 needs.
        whole_families: Also include the rest of each family of Appendix D that the grid draws on:
            every window, every Brown scheme, and every exponential rate up to the grid's fastest.

    Attributes:
        c_1: The largest ``sum(abs(w))``. For whole families it is Appendix D's bound on that.
        c_w: The smallest Euclidean norm.
        b_w: The largest ``max(abs(w)) / sum(w**2)``, or for whole families Appendix D's bound.
        norms: The Euclidean norm of each of the grid's schemes over ``n`` rows.
        largest_norm: The largest Euclidean norm in the class.
        all_norms: The distinct norms in the class, in order, or None if they are too many.
    """

    def __init__(
        self, grid: Weights, n: int, *, first: int | None = None, whole_families: bool = False
    ) -> None:
        self.grid = grid
        self.n = history_length(grid, n, "WeightClass")
        self.first = self.n if first is None else count("first", first)
        if self.first > self.n:
            raise InputError(f"first is {self.first}; give n, which is {self.n}, or less.")
        self.c_1 = 1.0
        self.c_w = math.inf
        self.b_w = 0.0
        self.largest_norm = 0.0
        self.all_norms: Float[np.ndarray, " norms"] | None = np.empty(0)
        self._whole: dict[str, _WholeFamily] = {}
        for norms in norms_by_origin(grid, self.n, self.first):
            self._include(norms)
        self.norms: Float[np.ndarray, " schemes"] = norms.euclidean[:, -1].copy()
        if whole_families:
            self._include_whole_families()

    def _include(self, norms: "Norms") -> None:
        self.c_1 = max(self.c_1, float(norms.absolute.max()))
        self.c_w = min(self.c_w, float(norms.euclidean.min()))
        self.b_w = max(self.b_w, float((norms.maximum / norms.euclidean**2).max()))
        self.largest_norm = max(self.largest_norm, float(norms.euclidean.max()))
        if self.all_norms is not None:
            seen = np.union1d(self.all_norms, norms.euclidean)
            self.all_norms = seen if len(seen) <= MOST_NORMS else None

    def _include_whole_families(self) -> None:
        names = {family.name for family in self.grid.families}
        self._whole = {name: whole for name, whole in _WHOLE_FAMILIES.items() if name in names}
        if not self._whole:
            raise InputError(
                f"Appendix D has no family for {self.grid!r:.60}; leave whole_families out, or "
                "add a Window, Exponential or Brown."
            )
        self.c_w = min(self.c_w, self.n**-0.5)
        self.all_norms = None
        for whole in self._whole.values():
            self.c_1 = max(self.c_1, whole.c_1)
            self.b_w = max(self.b_w, whole.b_w)
            if whole.nears_one_row:
                self.largest_norm = max(self.largest_norm, 1.0)

    @property
    def whole_families(self) -> bool:
        """Whether the class holds the whole families that its grid draws on."""
        return bool(self._whole)

    def covering(self, epsilon: float) -> float:
        """Bound N_1: how many balls in the 1-norm cover the class.

        A scheme counts once an origin. A whole family counts as in Lemma D.2, D.3 or D.5.

        Args:
            epsilon: The radius of the balls.
        """
        epsilon = positive("epsilon", epsilon)
        families = self.grid.families
        single_schemes = sum(len(family) for family in families if family.name not in self._whole)
        balls = single_schemes * (self.n - self.first + 1)
        for name, whole in self._whole.items():
            fastest = max(float(family.rate.max()) for family in families if family.name == name)
            balls += whole.balls(epsilon, fastest, self.first, self.n)
        return float(balls)

    def __repr__(self) -> str:
        families = " and their families" if self.whole_families else ""
        rows = f"{self.first} to {self.n}" if self.first < self.n else f"{self.n}"
        return (
            f"WeightClass({len(self.grid)} schemes{families}, {rows} rows: "
            f"C_1={self.c_1:.4g}, C_W={self.c_w:.4g}, B_W={self.b_w:.4g})"
        )


class Norms(NamedTuple):
    """The 1-, 2- and maximum norms of weights that sum to 1."""

    absolute: Float[np.ndarray, "schemes origins"]
    euclidean: Float[np.ndarray, "schemes origins"]
    maximum: Float[np.ndarray, "schemes origins"]


class _Cumulative:
    """A sum or a maximum over ages, which is carried from one block of them to the next."""

    def __init__(self, combine: np.ufunc, schemes: int) -> None:
        self._combine = combine
        self._carried = np.zeros((schemes, 1))

    def extend(self, terms: Block, skipped: int) -> Block:
        """Take in a block, and give the value at each of its ages but the first ``skipped``."""
        combine = self._combine
        early = combine.reduce(terms[:, :skipped], axis=1, keepdims=True, initial=0)
        before = combine(self._carried, early)
        values = combine(before, combine.accumulate(terms[:, skipped:], axis=1))
        self._carried = values[:, -1:] if values.size else before
        return values


def norms_by_origin(grid: Weights, n: int, first: int) -> Iterator[Norms]:
    """Yield the norms of the histories of ``first`` to ``n`` rows, some origins at a time."""
    totals, sizes, squares = (_Cumulative(np.add, len(grid)) for _ in range(3))
    peaks = _Cumulative(np.maximum, len(grid))
    for age, block in blocks(grid, n):
        too_short = int(np.count_nonzero(age + 1 < first))
        absolute = np.abs(block)
        with np.errstate(over="ignore"):
            squared = block**2
        total = totals.extend(block, too_short)
        size = sizes.extend(absolute, too_short)
        square = squares.extend(squared, too_short)
        peak = peaks.extend(absolute, too_short)
        if too_short == len(age):
            continue
        require_total(grid, total, np.arange(len(grid))[:, None], age[too_short:] + 1)
        if (bad := np.flatnonzero(~((square > 0) & (square < np.inf)).all(axis=1))).size:
            raise InputError(
                f"The weights of scheme {bad[0]}, {name_of(grid, bad[0])}, are too large or "
                "too small to square; multiply them by a constant that brings them near 1."
            )
        yield Norms(size / total, np.sqrt(square) / total, peak / total)


def _sum_of_counts(slope: float, low: int, high: int) -> float:
    """Sum ``max(1, slope * t)`` from ``low`` to ``high``. No set is covered by under one ball."""
    start = high + 1 if slope * high <= 1 else max(low, math.ceil(1 / slope))
    ones = start - low
    if start > high:
        return ones
    return ones + slope * (start + high) * (high - start + 1) / 2
