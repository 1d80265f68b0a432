"""Tunes half-lives by gradient descent through a backtest of past rows."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jwerm.backends import Engine, derivatives
from jwerm.common import ragged
from jwerm.numerics.layouts import moments_size
from jwerm.numerics.problems import LinearProblem, SweepBlock, empty_summaries

BySeries = Float[np.ndarray, " series"]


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
        self._engines = engine, derivatives.by_rate(engine)
        self._problem, self._block = problem, block
        self._series = ragged.owners(block.spans.rows)
        nothing = np.zeros((len(block.spans.rows), moments_size(block.features + 1) + 1))
        _, self._covariance, _ = engine.long_run(nothing, block)

        used, first = np.append(0, np.cumsum(block.weights > 0)), block.spans.row[self._series]
        is_warm = used[first + block.known] - used[first] > max(30, 2 * block.features)
        self._scored = np.flatnonzero(is_warm & (score_weights > 0))
        self._score_weights = score_weights[self._scored]

    def __call__(self, log_half_lives: BySeries) -> tuple[BySeries, BySeries]:
        """Give the losses and their derivatives."""
        problem, block, count = self._problem, self._block, len(log_half_lives)
        # With its gaps counted in its own half-lives, every series has the same rate of decay.
        block = block._replace(gaps=block.gaps / np.exp(log_half_lives)[self._series])
        empty = empty_summaries(problem, block.features, count)
        predictions, by_rate = (
            engine.sweep(problem, empty, block, self._covariance, None, ())[1].only[0, self._scored]
            for engine in self._engines
        )
        errors = predictions - block.rows[self._scored, -1]
        weighted, series = self._score_weights * errors, self._series[self._scored]
        losses = np.bincount(series, weighted * errors, count)
        return losses, -2 * np.log(2) * np.bincount(series, weighted * by_rate, count)


def descend(
    loss: Callable[[BySeries], tuple[BySeries, BySeries]],
    start: BySeries,
    bounds: tuple[float, float],
    learning_rate: float,
    steps: int,
) -> BySeries:
    """Take Adam's steps on the logarithm of each loss, and give the best point that was visited."""
    points, values = [start], []
    momentum, size = np.zeros((2, len(start)))
    for step in range(1, steps + 2):
        value, slope = loss(points[-1])
        values.append(np.nan_to_num(value, nan=np.inf))
        slope = np.nan_to_num(slope / np.where(value > 0, value, np.inf))  # It now has no units.
        momentum, size = (momentum + slope) / 2, 0.999 * size + 0.001 * slope**2
        direction = momentum / (1 - 0.5**step) / (np.sqrt(size / (1 - 0.999**step)) + 1e-8)
        points.append(np.clip(points[-1] - learning_rate * 0.7 ** (step - 1) * direction, *bounds))
    best = np.argmax(values <= np.min(values, axis=0) * (1 + 1e-9), axis=0)
    return np.array(points)[best, np.arange(len(start))]
