"""The adaptive rolling window (Han, Huang and Wang), with the loss range 0 of their experiments.

Candidates meet in a knockout tournament. Each match estimates the present gap between two losses
from the look-back that best balances a bound on its noise against the evidence of drift.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

import jwerm
from jwerm.common.arrays import Reals

DELTA = 0.1
LONGEST = 8192


@dataclass(frozen=True, eq=False)
class Gaps:
    """Differences between K candidates' losses, summed within periods, oldest first.

    Attributes:
        sums: (K, K, periods), where ``[a, b]`` is of a's loss less b's.
        squares: The same for the squared differences.
        counts: (periods,) rows, at least 2 in each: with one, the shortest look-back always wins.
    """

    sums: Reals
    squares: Reals
    counts: NDArray[np.int64]

    @classmethod
    def between(cls, losses: Reals, counts: NDArray[np.int64]) -> "Gaps":
        """From losses of shape (K, rows), cut into periods of ``counts`` rows."""
        gaps = losses[:, None, : counts.sum()] - losses[None, :, : counts.sum()]
        starts = np.cumsum(counts) - counts
        sums, squares = (np.add.reduceat(part, starts, axis=-1) for part in (gaps, gaps**2))
        return cls(sums, squares, counts)

    def first(self, periods: int) -> "Gaps":
        return Gaps(self.sums[..., :periods], self.squares[..., :periods], self.counts[:periods])


def present_mean(sums: Reals, squares: Reals, counts: NDArray[np.int64]) -> float:
    """The mean over the look-back with the least sum of noise bound and bias proxy."""
    rows = counts[::-1].cumsum()
    mean = sums[::-1].cumsum() / rows
    spread = np.maximum(squares[::-1].cumsum() / rows - mean**2, 0)
    noise = np.sqrt(2 * math.log(2 / DELTA) * spread / (rows - 1))
    # The bias proxy is the distance from this look-back's band to the farthest shorter one's.
    low, high = mean - noise, mean + noise
    apart = np.maximum(low - np.minimum.accumulate(high), np.maximum.accumulate(low) - high)
    return mean[np.argmin(np.maximum(apart, 0) + noise)]


def winner(gaps: Gaps, seed: int) -> int:
    """The candidate that wins the tournament. A tie goes to the second of a pair."""
    field = list(range(len(gaps.sums)))
    for order in _draw(len(field), seed):
        field = [field[place] for place in order]
        bye = [field.pop()] if len(field) % 2 else []
        field = bye + [
            a if present_mean(gaps.sums[a, b], gaps.squares[a, b], gaps.counts) < 0 else b
            for a, b in zip(field[::2], field[1::2], strict=True)
        ]
    return field[0]


@cache
def _draw(entrants: int, seed: int) -> list[list[int]]:
    """Each round's shuffle, from NumPy's legacy generator, which the published figures used."""
    rng, rounds = np.random.RandomState(seed), []
    while entrants > 1:
        rounds.append(rng.permutation(entrants).tolist())
        entrants = (entrants + 1) // 2
    return rounds


def forecast(X: Reals, y: Reals, delay: int, *, shortest: int, period: int) -> Reals:
    """ARW's forecast of each row, choosing among rolling windows by their out-of-sample errors.

    Args:
        X: Features, shape (n, p).
        y: Target, shape (n,).
        delay: Binds the fits, and the losses that a tournament sees.
        shortest: The first window; the others double it up to ``LONGEST``. Full history is a
            candidate too, and forecasts until the first tournament.
        period: Rows pooled into one period. A tournament is held as each one's last target arrives.
    """
    sizes = shortest * 2 ** np.arange(max((LONGEST // shortest).bit_length(), 1))
    grid = jwerm.Expanding() + jwerm.Window(sizes)
    predictions = jwerm.walk_forward(X, y, grid, delay=delay, progress=False).predictions
    losses = (predictions - y[:, None])[delay:].T ** 2
    periods = losses.shape[1] // period
    gaps, choice = Gaps.between(losses, np.full(periods, period)), np.zeros(len(y), dtype=int)
    for complete in range(1, periods + 1):
        newest = delay + complete * period - 1
        choice[newest + delay :][:period] = winner(gaps.first(complete), seed=0)
    return predictions[np.arange(len(y)), choice]
