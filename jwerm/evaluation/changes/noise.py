"""Whitens a regression's rows, so that its errors are about independent and of unit variance."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.evaluation.changes.history import History

OUTLYING = 3.0
"""An error of more deviations than this counts as only so many."""
_MOST_PERSISTENT = 0.95
_WINDOW = 50
_LEAST_LOCAL_SCALE = 0.25
_ROUNDING = 1e-6
_LEAST_VARIANCE = 1e-2


class Noise(NamedTuple):
    """First-order autoregressive errors, whose scale changes with time.

    Attributes:
        persistence: Their autocorrelation.
        inverse_scale: What each row's innovation is multiplied by to standardise it.
    """

    persistence: float
    inverse_scale: Float[np.ndarray, " rows"]


class Whitened(NamedTuple):
    """The columns and then the residuals of a regression, and the noise that was taken out."""

    rows: Float[np.ndarray, "rows columns+1"]
    noise: Noise


def linearised(history: History, score: Reals) -> Whitened:
    """Give the rows of a Newton step from some fitted scores, scaled only by their dispersion."""
    root, residuals = np.sqrt(history.weights), history.y - score
    if link := history.link:
        variance = link.variance(score)
        variance += _LEAST_VARIANCE * variance.mean() + 1e-12
        root, residuals = root * np.sqrt(variance), (history.y - link.mean(score)) / variance
    dispersion = _root_mean_square(root * residuals) or 1.0
    rows = _beside(history.x, residuals)
    rows *= root[:, None] / dispersion
    return Whitened(rows, Noise(0.0, np.sqrt(history.weights) / dispersion))


def whitened(history: History, score: Reals) -> Whitened:
    """Estimate the noise around some fitted scores, and take it out of the rows."""
    if history.link:
        return linearised(history, score)
    rows, root = _beside(history.x, history.y - score), np.sqrt(history.weights)
    persistence = _persistence(rows[:, -1], history.previous)
    for column in rows.T:
        column -= persistence * column[history.previous]

    sizes = np.abs(root * rows[:, -1])
    scale = _local_scale(sizes + _ROUNDING * _root_mean_square(history.y))
    rows *= (root / np.maximum(scale, sizes / OUTLYING))[:, None]
    return Whitened(rows, Noise(persistence, root / scale))


def _beside(x: Reals, residuals: Reals) -> Reals:
    rows = np.empty((len(x), x.shape[1] + 1), order="F")
    rows[:, :-1], rows[:, -1] = x, residuals
    return rows


def _persistence(residuals: Reals, previous: Integers) -> float:
    """Estimate the autocorrelation from the variogram, which a shift in level hardly moves.

    Differences over two rows have 1 + rho times the variance of those over one.
    """
    earlier = previous[previous]
    has_both = earlier != previous
    one, two = (np.abs(residuals - residuals[at]) @ has_both for at in (previous, earlier))
    return float(np.clip((two / one) ** 2 - 1, 0, _MOST_PERSISTENT)) if one else 0.0


def _local_scale(sizes: Reals) -> Reals:
    """Give each row the deviation of the rows before it or after it, whichever is greater."""
    window = min(_WINDOW, len(sizes))
    sums = np.append(0, sizes.cumsum())
    means = (sums[window:] - sums[:-window]) / window
    padded = np.concatenate([np.full(window - 1, means[0]), means, np.full(window - 1, means[-1])])
    local = np.maximum(padded[: len(sizes)], padded[window - 1 :])
    local = np.maximum(local, _LEAST_LOCAL_SCALE * sizes.mean())
    return local * _root_mean_square(np.minimum(sizes / local, 2 * OUTLYING))


def _root_mean_square(values: Reals) -> float:
    return float(np.sqrt(values @ values / len(values)))
