"""How states are laid out as flat rows of numbers: in both engines, and in saved files."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Array, Reals

INNER_MIXERS = 4


class Factor(NamedTuple):
    """Least-squares problems as ``R' D R``, with any leading axes. In a row, D is inverted."""

    total: Array  # Sum of the weights. Zero means no fit.
    heaviest: Array  # The largest weight, against which the others are counted as rows.
    squares: Array  # (n,) weighted sum of squares of each raw column.
    pivots: Array  # (n,) D; zero where the rows leave a pivot empty.
    upper: Array  # (n, n + 1) R above its unit diagonal, with the target last.
    residual: Array  # Weighted sum of squared residuals; valid only in a sweep that keeps factors.

    @staticmethod
    def size(n: int) -> int:
        return 3 + 2 * n + n * (n + 1) // 2

    @classmethod
    def empty(cls, shape: tuple[int, ...], n: int) -> Reals:
        cells = np.zeros((*shape, cls.size(n)))
        cells[..., 2 + n : 2 + 2 * n] = np.inf
        return cells

    @classmethod
    def unpacked(cls, cells: Reals, n: int) -> "Factor":
        upper = np.zeros((*cells.shape[:-1], n, n + 1))
        upper[..., *np.triu_indices(n, 1, n + 1)] = cells[..., 2 + 2 * n : -1]
        squares, inverse = cells[..., 2 : 2 + n], cells[..., 2 + n : 2 + 2 * n]
        return cls(cells[..., 0], cells[..., 1], squares, 1 / inverse, upper, cells[..., -1])

    def packed(self) -> Reals:
        total, heaviest, squares, pivots, upper, residual = map(np.asarray, self)
        n = pivots.shape[-1]
        with np.errstate(divide="ignore", over="ignore"):
            middle = squares, 1 / pivots, upper[..., *np.triu_indices(n, 1, n + 1)]
        return np.concatenate(
            [total[..., None], heaviest[..., None], *middle, residual[..., None]], axis=-1
        )


class Solution(NamedTuple):
    """A linear fit under a convex loss. Its first column is the intercept's, or else all zero."""

    known: Array  # How many rows its series had.
    rows: Array  # How many of them it holds. Zero means no fit.
    trouble: Array
    centre: Array  # (n,)
    b: Array  # (n,) coefficients of the centred columns.
    kept: Array  # (n,) which axes the rows fill.
    blank: Array  # (n,) which coefficients are not identified.
    axes: Array  # (n, n). Squares along the kept ones sum to a row's leverage. A row that is over 1
    # along another lies outside the span.

    @staticmethod
    def size(n: int) -> int:
        return 3 + n * (4 + n)

    @classmethod
    def of(cls, cells: Reals, n: int) -> "Solution":
        return cls._make(split(cells, [()] * 3 + [(n,)] * 4 + [(n, n)]))


def moments_size(columns: int) -> int:
    """Moments are stored as total weight, means, then the upper triangle of centred products."""
    return 1 + columns + columns * (columns + 1) // 2


class MixerState(NamedTuple):
    """What the mixers have learnt. The last four columns stand for the inner mixers as experts of
    the outer one, whose regrets are in row 0."""

    regret: Array
    squares: Array  # Sums of squared regrets.
    recent: Array  # Recent squared errors.
    largest: Array  # Each mixer's largest squared regret.
    scale: Array  # The sum of the mix's squared errors, surprises clipped, and their count.
    shares: Array  # Each expert's part in the latest forecast.

    @staticmethod
    def shapes(experts: int) -> list[tuple[int, ...]]:
        table = INNER_MIXERS, experts + INNER_MIXERS
        return [table, table, table[1:], (INNER_MIXERS + 1,), (2,), (experts,)]


def zeros(series: int, shapes: list[tuple[int, ...]]) -> Reals:
    return np.zeros((series, sum(map(math.prod, shapes))))


def split(cells: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Views of the parts that lie side by side in each row."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return [
        cells[..., end - math.prod(shape) : end].reshape((*cells.shape[:-1], *shape))
        for end, shape in zip(ends, shapes, strict=True)
    ]
