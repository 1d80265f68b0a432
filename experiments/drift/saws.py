"""Stability-based adaptive window selection (Huang and Wang), for least squares.

A window passes if its fit does nearly as well on every shorter window as that window's own fit. The
rule takes the last candidate before the first failure, and drops all older rows for good.
"""

import math

import numpy as np

from experiments.drift.window_fits import WindowFits, predict
from jwerm.common.arrays import Reals

ALPHA = 0.1


def forecast(
    X: Reals, y: Reals, delay: int, *, constant: float, relative: bool, shortest: int
) -> Reals:
    """SAWS's forecast of each row, with one row a period. NaN until a target is known.

    With d coefficients, in period n, half the mean squared error on a window of i rows may exceed
    its minimum by ``C * d * ln(1 / ALPHA + 1 + n) / i``.

    Args:
        X: Features, shape (n, p). An intercept is added.
        y: Target, shape (n,).
        delay: Row t is predicted by the window chosen when row ``t - delay`` was the newest.
        constant: C, which has the units of the target squared.
        relative: Multiply C by the residual variance of full history, as known at the time.
        shortest: The first candidate; the others double it. The authors start at 1.
    """
    rows, width = len(y), X.shape[1] + 1
    doubling = [shortest << power for power in range((rows // shortest).bit_length())]
    fits = WindowFits(X, y, [*(size for size in doubling if size < rows), rows])
    chosen, window = np.full((rows, width), np.nan), 0
    for end in range(1, rows):
        sizes = [*(size for size in doubling if size <= window), window + 1]
        candidates = np.array([fits.coefficients(end, size) for size in sizes])
        allowance = constant * width * math.log(1 / ALPHA + 1 + (end + 1))
        if relative:
            errors = fits.mean_squared_errors(end, [end], fits.coefficients(end, rows)[None])
            allowance *= errors.item() * end / max(end - width, 1)
        losses = fits.mean_squared_errors(end, sizes, candidates) / 2
        best = _last_stable(losses, allowance / np.array(sizes))
        chosen[end], window = candidates[best], sizes[best]
    return predict(X, chosen, delay)


def _last_stable(losses: Reals, thresholds: Reals) -> int:
    """The candidate before the first that fails; ``losses[i, k]`` is of fit k on window i."""
    too_far = losses > (losses.diagonal() + thresholds)[:, None]
    for candidate in range(1, len(losses)):
        if too_far[:candidate, candidate].any():
            return candidate - 1
    return len(losses) - 1
