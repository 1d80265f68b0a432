"""Minimum-norm least squares on trailing windows, which is what SAWS's authors fit.

jwerm's coefficients serve wherever it has them, and there are two cases where it has not. If a
window loses rank, jwerm gives NaN and predicts from the slopes that are shortest in standardised
units, not in the features' own. And a walk-forward needs its windows beforehand, while SAWS also
tries one whose length depends on its last choice. Both are solved here from running sums of
products.
"""

from collections.abc import Sequence

import numpy as np

import jwerm
from jwerm.common.arrays import Reals

# Differences of running sums carry rounding of about this size, relative to the sums themselves.
_NEGLIGIBLE = 1e-13


class WindowFits:
    """Fits to the last ``size`` rows before row ``end``, intercept first.

    Args:
        X: Features, shape (n, p).
        y: Target, shape (n,).
        sizes: The windows known beforehand, which jwerm fits in one sweep.
    """

    def __init__(self, X: Reals, y: Reals, sizes: Sequence[int]) -> None:
        walk = jwerm.walk_forward(X, y, jwerm.Window(sizes), keep="coefficients", progress=False)
        self._swept = dict(zip(sizes, walk.coefficients.swapaxes(0, 1), strict=True))
        rows = np.pad(np.column_stack([np.ones(len(y)), X, y]), [(1, 0), (0, 0)])
        self._sums = rows[:, :, None] * rows[:, None, :]
        np.cumsum(self._sums, axis=0, out=self._sums)

    def coefficients(self, end: int, size: int) -> Reals:
        if size in self._swept and np.isfinite(swept := self._swept[size][end]).all():
            return swept
        return self._minimum_norm(end, min(size, end))

    def mean_squared_errors(self, end: int, sizes: Sequence[int], fits: Reals) -> Reals:
        """Each fit's error on each window, shape (sizes, fits)."""
        counts = np.asarray(sizes)
        products = self._sums[end] - self._sums[end - counts]
        residual = np.vstack([fits.T, np.full(len(fits), -1.0)])
        return (products @ residual * residual).sum(axis=1) / counts[:, None]

    def _minimum_norm(self, end: int, size: int) -> Reals:
        products = self._sums[end] - self._sums[end - size]
        # A column of zeros gets 0. Rank is judged on the rest, in units free of the features' own.
        used = np.flatnonzero(products.diagonal()[:-1])
        unit = self._sums[end].diagonal()[used, None] ** -0.5
        values, vectors = np.linalg.eigh(unit * products[used][:, used] * unit.T)
        lost, vectors = np.searchsorted(values, _NEGLIGIBLE), unit * vectors
        null, span = vectors[:, :lost], vectors[:, lost:]
        solution = span @ (products[-1, used] @ span / values[lost:])
        if lost:
            solution -= null @ np.linalg.lstsq(null, solution)[0]
        coefficients = np.zeros(len(products) - 1)
        coefficients[used] = solution
        return coefficients


def predict(X: Reals, coefficients: Reals, delay: int) -> Reals:
    """Forecasts under a delay, where ``coefficients[t]`` was fitted to the rows before t."""
    forecast = np.full(len(X), np.nan)
    known = coefficients[1 : max(len(X) - delay + 1, 1)]
    forecast[delay:] = known[:, 0] + np.sum(known[:, 1:] * X[delay:], axis=1)
    return forecast
