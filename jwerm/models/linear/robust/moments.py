"""A term's variances from running fourth moments, at a cost that does not grow with the memory.

A row's score for a coefficient is ``(a'x)(b'z)``, where z is x with the target, a is a row of
``inv(X'WX)``, and b makes the residual. That is ``c'u``, where u holds the products of the row's
values and c depends only on the fit. So a variance is ``c'Mc``, and M is a running sum.

Fourth moments lose digits quickly. The rows are therefore first made orthogonal by the factor of
the first fit, and each variance comes with the size of what cancelled in it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.models.linear.robust.memory import CELLS, Memory, decayed_sums
from jwerm.models.linear.robust.solution import Solution
from jwerm.models.linear.robust.terms import History, Term, layouts


class Variances(NamedTuple):
    """Some variances, whose rounding errors are about those of numbers as large as ``scale``."""

    values: Float[np.ndarray, "fits coefficients"]
    scale: Float[np.ndarray, "fits coefficients"]


def product_count(coefficients: int) -> int:
    return coefficients * (coefficients + 3) // 2


class Moments:
    """The fits of some dates, which ascend, under a window or a decay.

    A window that has lost any date must hold at least as many as there are lags.
    """

    def __init__(
        self, history: History, memory: Memory, fits: Integers, solution: Solution
    ) -> None:
        self._history, size = history, history.values.shape[1] - 1
        self._dates = slice(memory.oldest[fits[0]], fits[-1] + 1)
        self._decay, self._newest = memory.decay(self._dates), fits - self._dates.start
        # The last date that each fit has lost, or -1. Under a decay, none is ever lost.
        self._lost = memory.oldest[fits] - self._dates.start - 1
        self._has_lost = np.flatnonzero((self._lost >= 0) & (not memory.scheme.rate))
        self._pairs = left, right = np.triu_indices(size, 0, size + 1)
        self._basis = solution.basis[0]
        changed = solution.triangle[0] @ solution.basis
        a = solution.scaled @ changed[:, :size, :size].swapaxes(1, 2).copy()
        b, products = changed[..., size], np.arange(len(left))
        # Each product's coefficient is a[left] b[right], plus a[right] b[left] if that differs.
        spread = np.zeros((len(fits), size + 1, len(left)))
        spread[:, left, products], spread[:, right, products] = b[:, right], b[:, left]
        self._c = a @ spread[:, :size]

    def variances(self, term: Term, lags: int) -> Variances:
        c, decay, (left, right) = self._c, self._decay, self._pairs
        newest, has_lost, lost = self._newest, self._has_lost, self._lost[self._has_lost]
        bandwidth = term.bandwidth(lags)
        variances, squares = np.zeros(c.shape[:2]), np.zeros((len(decay), len(left)))
        for layout in layouts(self._history, term, self._dates, len(left)):
            values = self._history.values[layout.rows] @ self._basis
            values *= np.sqrt(self._history.weights[layout.rows, None])
            u = layout.sums(values.take(left, 1) * values.take(right, 1))
            squares += np.einsum("dgm,dgm->dm", u, u)
            if term.kernel == "all":
                sums = decayed_sums(u, decay)
                totals = sums[newest]
                totals[has_lost] -= sums[lost]
                scores = totals @ c.swapaxes(1, 2)
                variances += np.einsum("fgk,fgk->fk", scores, scores)
                continue
            neighbours = _Neighbours(u, decay, bandwidth)
            variances += _forms(c, u, neighbours.earlier(), 2 * decay, newest)
            if len(lost):
                later = neighbours.later(lost[-1] + 1)
                variances[has_lost] -= _forms(c[has_lost], u, later, decay, lost)
        sizes = np.sqrt(decayed_sums(squares, 2 * decay)[newest])
        return Variances(variances, bandwidth * np.einsum("fkm,fm->fk", np.abs(c), sizes) ** 2)


class _Neighbours:
    """Each date's products, plus twice those on one side of it under Bartlett's weights.

    A triangular kernel is a difference of running sums of running sums, whatever its bandwidth.
    """

    def __init__(self, u: Reals, decay: Reals, bandwidth: int) -> None:
        self._u, self._decay, self._bandwidth = u, decay, bandwidth
        self._once = self._twice = u
        if bandwidth > 1:
            self._once = decayed_sums(u, decay)
            self._twice = decayed_sums(self._once, decay)

    def earlier(self) -> Reals:
        if (width := self._bandwidth) == 1:
            return self._u
        sums = (width + 1) * self._once - self._twice
        kept = np.exp(self._decay[:-width] - self._decay[width:])[:, None, None]
        sums[width:] += kept * (self._twice[:-width] - self._once[:-width])
        return sums * (2 / width) - self._u

    def later(self, dates: int) -> Reals:
        """Give those of the first dates, where nothing decays."""
        if (width := self._bandwidth) == 1:
            return self._u
        sums = self._twice[width - 1 : width - 1 + dates].copy()
        sums[1:] -= self._twice[: dates - 1] + width * self._once[: dates - 1]
        return sums * (2 / width) - self._u[:dates]


def _forms(
    c: Float[np.ndarray, "fits coefficients products"],
    u: Float[np.ndarray, "dates groups products"],
    v: Float[np.ndarray, "dates groups products"],
    decay: Reals,
    ends: Integers,
) -> Float[np.ndarray, "fits coefficients"]:
    """Give each fit's ``c'Mc``, where M is the decayed sum of ``u v'`` up to its end."""
    forms, products, first = np.empty(c.shape[:2]), u.shape[2], int(ends[0])
    older = u[:first] * np.exp(decay[:first] - decay[first])[:, None, None]
    carried = older.reshape(-1, products).T @ v[:first].reshape(-1, products)
    step, stop = max(CELLS // products**2, 1), int(ends[-1]) + 1
    for start in range(first, stop, step):
        dates = slice(start, min(start + step, stop))
        left, right = u[dates].swapaxes(1, 2), v[dates]
        added = left * right if u.shape[1] == 1 else left @ right
        added[0] += carried
        moments = decayed_sums(added, decay[dates])
        fits = slice(*ends.searchsorted([start, dates.stop]))
        forms[fits] = np.einsum("fkm,fkm->fk", c[fits] @ moments[ends[fits] - start], c[fits])
        carried = moments[-1] * np.exp(decay[dates.stop - 1] - decay[min(dates.stop, stop - 1)])
    return forms
