"""How states are laid out as flat rows of numbers: in both engines, and in saved files."""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar, overload

import jax
import numpy as np
from jaxtyping import Float

A = TypeVar("A")
"""The arrays of a record: NumPy's on the host, and JAX's inside a compiled program."""

INNER_MIXERS = 4


class Factor(NamedTuple, Generic[A]):
    """Least-squares problems in ``n`` columns, each as ``R' D R``.

    The functions of `jwerm.numerics.factor` keep the problems in the last axes, as shown here.
    `unpacked` and `packed` keep them in the first. A flat row holds the inverse of D.
    """

    total: Float[A, " *problems"]  # The sum of the weights. Zero means no fit.
    heaviest: Float[A, " *problems"]  # The largest weight, which counts as one row.
    squares: Float[A, "n *problems"]  # The weighted sum of squares of each raw column.
    pivots: Float[A, "n *problems"]  # D, which is zero where the rows leave a pivot empty.
    upper: Float[A, "n n+1 *problems"]  # R above its unit diagonal, with the target last.
    residual: Float[A, " *problems"]  # The weighted sum of squares, if a sweep keeps factors.

    @staticmethod
    def size(n: int) -> int:
        return 3 + 2 * n + n * (n + 1) // 2

    @classmethod
    def empty(cls, shape: tuple[int, ...], n: int) -> Float[np.ndarray, "*problems cells"]:
        cells = np.zeros((*shape, cls.size(n)))
        _, inverse_pivots = cls.diagonals(cells, n)
        inverse_pivots[:] = np.inf
        return cells

    @staticmethod
    def diagonals(
        cells: Float[np.ndarray, "*problems cells"], n: int
    ) -> tuple[Float[np.ndarray, "*problems n"], Float[np.ndarray, "*problems n"]]:
        """Give views of the columns' squares and of the inverse of D, in flat rows."""
        return cells[..., 2 : 2 + n], cells[..., 2 + n : 2 + 2 * n]

    @staticmethod
    def unpacked(cells: Float[np.ndarray, "*problems cells"], n: int) -> "Factor[np.ndarray]":
        shapes = [(), (), (n,), (n,), (n * (n + 1) // 2,), ()]
        total, heaviest, squares, inverse, triangle, residual = split(cells, shapes)
        upper = np.zeros((*cells.shape[:-1], n, n + 1))
        upper[..., *np.triu_indices(n, 1, n + 1)] = triangle
        return Factor(total, heaviest, squares, 1 / inverse, upper, residual)

    def packed(self) -> Float[np.ndarray, "*problems cells"]:
        total, heaviest, squares, pivots, upper, residual = map(np.asarray, self)
        n = pivots.shape[-1]
        with np.errstate(divide="ignore", over="ignore"):
            inverse = 1 / pivots
        triangle = upper[..., *np.triu_indices(n, 1, n + 1)]
        return np.concatenate(
            [
                total[..., None],
                heaviest[..., None],
                squares,
                inverse,
                triangle,
                residual[..., None],
            ],
            axis=-1,
        )


class Solution(NamedTuple, Generic[A]):
    """Linear fits under a convex loss. The first column is the intercept's, or else all zero.

    A row's squares along the kept axes sum to its leverage. A row that is over 1 along another
    axis lies outside the span.
    """

    known: Float[A, " *fits"]  # How many rows its series had.
    rows: Float[A, " *fits"]  # How many of them it holds. Zero means no fit.
    trouble: Float[A, " *fits"]  # Its `FitStatus`.
    searched_rows: Float[A, " *fits"]  # How many rows it held at its last search.
    centre: Float[A, "*fits n"]
    b: Float[A, "*fits n"]  # The coefficients of the centred columns.
    searched_b: Float[A, "*fits n"]  # Those at its last search, from which a step may have led.
    kept: Float[A, "*fits n"]  # Which axes the rows fill.
    blank: Float[A, "*fits n"]  # Which coefficients are not identified.
    axes: Float[A, "*fits n n"]

    @staticmethod
    def size(n: int) -> int:
        return 4 + n * (5 + n)

    @staticmethod
    def shapes(n: int) -> list[tuple[int, ...]]:
        return [(), (), (), (), (n,), (n,), (n,), (n,), (n,), (n, n)]

    @staticmethod
    def of(cells: Float[np.ndarray, "*fits cells"], n: int) -> "Solution[np.ndarray]":
        """View flat rows as fits. Writing to a field writes to the rows."""
        return Solution._make(split(cells, Solution.shapes(n)))


def moments_size(columns: int) -> int:
    """Moments are stored as total weight, means, then the upper triangle of centred products."""
    return 1 + columns + columns * (columns + 1) // 2


class MixerState(NamedTuple, Generic[A]):
    """What the mixers have learnt.

    The columns are the experts, and then the inner mixers as experts of the outer one. The outer
    mixer's regrets are in row 0 of those last columns.
    """

    regret: Float[A, "inner columns"]
    squares: Float[A, "inner columns"]  # Sums of squared regrets.
    recent: Float[A, " columns"]  # Recent squared errors.
    largest: Float[A, " inner+1"]  # Each mixer's largest squared regret.
    scale: Float[A, " 2"]  # The sum of the mix's squared errors, each clipped, and their count.
    shares: Float[A, " experts"]  # Each expert's part in the latest forecast.

    @staticmethod
    def shapes(experts: int) -> list[tuple[int, ...]]:
        columns = experts + INNER_MIXERS
        table = INNER_MIXERS, columns
        return [table, table, (columns,), (INNER_MIXERS + 1,), (2,), (experts,)]


def zeros(series: int, shapes: list[tuple[int, ...]]) -> Float[np.ndarray, "series cells"]:
    return np.zeros((series, sum(map(math.prod, shapes))))


@overload
def split(cells: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]: ...
@overload
def split(cells: jax.Array, shapes: Sequence[tuple[int, ...]]) -> list[jax.Array]: ...
def split(
    cells: Float[np.ndarray | jax.Array, "*rows cells"], shapes: Sequence[tuple[int, ...]]
) -> Sequence[np.ndarray | jax.Array]:
    """Return views of the parts that lie side by side in each row."""
    parts, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(cells[..., start:end].reshape((*cells.shape[:-1], *shape)))
        start = end
    return parts
