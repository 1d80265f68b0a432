"""A class of weight vectors: its constants in Theorem 4.2, and its covering (Appendix D)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import count, positive
from jwerm.errors import InputError
from jwerm.theory.inputs import rows
from jwerm.theory.sums import blocks, name_of, require_total
from jwerm.weights import Brown, Exponential, Grid, Weights, Window

MOST_NORMS = 1 << 16
"""A class with more distinct norms than this is taken to have all those in its range."""
_FAMILY_CONSTANTS = {Window: (1, 1), Exponential: (1, 2), Brown: (3, 18 * math.e**2)}
"""Bounds on C_1 and B_W: Lemmas D.2, D.4 and D.6."""


class WeightClass:
    """The weight vectors over which Theorem 4.2 holds at once.

    Args:
        grid: The schemes.
        n: The length of the history.
        first: Include every history of ``first`` to ``n`` rows, as Theorem 4.5 needs.
        whole_families: Also include the rest of each family of Appendix D that the grid draws on:
            every window, every Brown scheme, and every exponential rate up to the grid's fastest.

    Attributes:
        c_1: The largest ``sum(abs(w))``. For whole families, Appendix D's bound on it.
        c_w: The smallest Euclidean norm.
        b_w: The largest ``max(abs(w)) / sum(w**2)``. For whole families, Appendix D's bound on it.
        norms: The Euclidean norm of each of the grid's schemes over ``n`` rows.
        largest_norm: The largest in the class.
        all_norms: The distinct norms in the class, in order, or None if they are too many.
    """

    def __init__(
        self, grid: Weights, n: int, *, first: int | None = None, whole_families: bool = False
    ) -> None:
        self.grid, self.n = grid, rows(grid, n, "WeightClass")
        self.first = self.n if first is None else count("first", first)
        if self.first > self.n:
            raise InputError(f"first is {self.first}; give n, which is {self.n}, or less.")
        self.c_1, self.c_w, self.b_w, self.largest_norm = 1.0, math.inf, 0.0, 0.0
        self.all_norms: Reals | None = np.empty(0)
        for mass, norm, peak in sizes_by_origin(grid, self.n, self.first):
            self.c_1 = max(self.c_1, float(mass.max()))
            self.c_w = min(self.c_w, float(norm.min()))
            self.b_w = max(self.b_w, float((peak / norm**2).max()))
            self.largest_norm = max(self.largest_norm, float(norm.max()))
            if self.all_norms is not None:
                seen = np.union1d(self.all_norms, norm)
                self.all_norms = seen if len(seen) <= MOST_NORMS else None
        self.norms: Reals = norm[:, -1].copy()
        kinds = [k for k in _FAMILY_CONSTANTS if any(isinstance(f, k) for f in grid.families)]
        self._kinds = tuple(kinds) if whole_families else ()
        if whole_families and not kinds:
            raise InputError(
                f"Appendix D has no family for {grid!r:.60}; leave whole_families out, or add a "
                "Window, Exponential or Brown."
            )
        for kind in self._kinds:
            c_1, b_w = _FAMILY_CONSTANTS[kind]
            self.c_1, self.b_w = max(self.c_1, c_1), max(self.b_w, b_w)
            # Each family nears equal weights at one end. At the other it nears a single row, but
            # for the exponential one, which ends at a scheme of the grid.
            self.c_w, self.all_norms = min(self.c_w, self.n**-0.5), None
            if kind is not Exponential:
                self.largest_norm = max(self.largest_norm, 1.0)

    @property
    def whole_families(self) -> bool:
        return bool(self._kinds)

    def covering(self, epsilon: float) -> float:
        """A bound on N_1: how many balls of this radius, in the 1-norm, cover the class.

        A scheme counts once an origin. A whole family counts as in Lemma D.2, D.3 or D.5.
        """
        epsilon, first, n = positive("epsilon", epsilon), self.first, self.n
        families = self.grid.families
        balls = len(Grid(*(f for f in families if not isinstance(f, self._kinds)))) * (
            n - first + 1
        )
        if Window in self._kinds:
            balls += _sum_of_counts(1, first, n)
        if Exponential in self._kinds:
            fastest = max(float(f.theta.max()) for f in families if isinstance(f, Exponential))
            balls += _sum_of_counts(3 * fastest / epsilon, first - 1, n - 1)
        if Brown in self._kinds:
            balls += _sum_of_counts(60 / epsilon, first, n)
        return float(balls)

    def __repr__(self) -> str:
        return (
            f"WeightClass({len(self.grid)} schemes{' and their families' * self.whole_families}, "
            f"{f'{self.first} to ' * (self.first < self.n)}{self.n} rows: "
            f"C_1={self.c_1:.4g}, C_W={self.c_w:.4g}, B_W={self.b_w:.4g})"
        )


def sizes_by_origin(grid: Weights, n: int, first: int) -> Iterator[tuple[Reals, Reals, Reals]]:
    """The 1-, 2- and maximum norms, (schemes, origins), of histories of ``first`` to ``n`` rows."""
    folds: list[Any] = [np.add, np.add, np.add, np.maximum]
    carried, scheme = [np.zeros((len(grid), 1))] * 4, np.arange(len(grid))[:, None]
    for age, block in blocks(grid, n):
        size, early = np.abs(block), int(np.count_nonzero(age + 1 < first))
        with np.errstate(over="ignore"):
            terms = block, size, block**2, size
        running = []
        for i, (fold, term) in enumerate(zip(folds, terms, strict=True)):
            before = fold(carried[i], fold.reduce(term[:, :early], 1, keepdims=True, initial=0))
            running.append(fold(before, fold.accumulate(term[:, early:], axis=1)))
            carried[i] = before if early == len(age) else running[i][:, -1:]
        if early < len(age):
            total, mass, squares, peak = running
            require_total(grid, total, scheme, age[early:] + 1)
            if (bad := np.flatnonzero(~((squares > 0) & (squares < np.inf)).all(axis=1))).size:
                raise InputError(
                    f"The weights of scheme {bad[0]}, {name_of(grid, bad[0])}, are too large or "
                    "too small to square; multiply them by a constant that brings them near 1."
                )
            yield mass / total, np.sqrt(squares) / total, peak / total


def _sum_of_counts(slope: float, low: int, high: int) -> float:
    """The sum of ``max(1, slope * t)`` from ``low`` to ``high``: no set is covered by under 1."""
    start = high + 1 if slope * high <= 1 else max(low, math.ceil(1 / slope))
    return start - low + (slope * (start + high) * (high - start + 1) / 2 if start <= high else 0)
