"""Tunes half-lives by gradient descent through a backtest of past rows."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jwerm.backends import Engine, derivatives
from jwerm.common import ragged
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import LinearProblem, SweepBlock

BySeries = Float[np.ndarray, " series"]
Evaluation = tuple[BySeries, BySeries]
"""Losses, and their derivatives."""


class PastLoss:
    """Each series' weighted sum of squared errors in a walk-forward, by its log half-life.

    Args:
        problem: One scheme, whose weights halve over a gap of 1.
        block: Each row is also a query. Its gaps are in the unit of the half-lives.
        score_weights: Each row's weight in the loss.
    """

    def __init__(
        self,
        engine: Engine,
        problem: LinearProblem,
        block: SweepBlock,
        score_weights: Float[np.ndarray, " rows"],
    ) -> None:
        self._engine, self._problem, self._block = engine, problem, block
        self._series = ragged.owners(block.spans.rows)
        nothing = np.zeros((len(block.spans.rows), moments_size(block.features + 1) + 1))
        _, self._covariance, _ = engine.long_run(nothing, block)

        used, first = np.append(0, np.cumsum(block.weights > 0)), block.spans.row[self._series]
        is_warm = used[first + block.known] - used[first] > max(30, 2 * block.features)
        self._scored = np.flatnonzero(is_warm & (score_weights > 0))
        self._score_weights = score_weights[self._scored]

    def __call__(self, log_half_lives: BySeries) -> Evaluation:
        problem, block, count = self._problem, self._block, len(log_half_lives)
        # With its gaps counted in its own half-lives, every series has the same rate of decay.
        block = block._replace(gaps=block.gaps / np.exp(log_half_lives)[self._series])
        predictions, by_rate = derivatives.by_rate(self._engine, problem, block, self._covariance)
        errors = predictions[self._scored] - block.rows[self._scored, -1]
        weighted, series = self._score_weights * errors, self._series[self._scored]
        slopes = -2 * np.log(2) * np.bincount(series, weighted * by_rate[self._scored], count)
        return np.bincount(series, weighted * errors, count), slopes


def descend(
    loss: Callable[[BySeries], Evaluation],
    start: BySeries,
    bounds: tuple[float, float],
    learning_rate: float,
    steps: int,
) -> BySeries:
    """Take Adam's steps on the logarithm of each loss, and give the best point that was visited."""
    value, slopes = loss(start)
    points, values = [start], [value]
    momentum, size = np.zeros((2, len(start)))
    for step in range(1, steps + 1):
        slope = np.nan_to_num(slopes / np.where(value > 0, value, np.inf))  # It now has no units.
        momentum, size = (momentum + slope) / 2, 0.999 * size + 0.001 * slope**2
        direction = momentum / (1 - 0.5**step) / (np.sqrt(size / (1 - 0.999**step)) + 1e-8)
        points.append(np.clip(points[-1] - learning_rate * 0.7 ** (step - 1) * direction, *bounds))
        value, slopes = loss(points[-1])
        values.append(value)
    visited = np.nan_to_num(values, nan=np.inf)
    best = np.argmax(visited <= visited.min(axis=0) * (1 + 1e-9), axis=0)
    return np.array(points)[best, np.arange(len(start))]
