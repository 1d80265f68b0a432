"""A regression in which some coefficients jump at given cuts, and the others stay as they were."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.evaluation.changes.history import History
from jwerm.evaluation.changes.noise import Noise, Whitened, linearised, whitened

_RIDGE = 1e-9
_NEWTON_STEPS = 12
_LONGEST_NEWTON_STEP = 4.0
_CONVERGED = 1e-2


class Jumps(NamedTuple):
    """Some ascending ``cuts``, and at each the columns whose coefficients are free to jump."""

    cuts: Int[np.ndarray, " cuts"]
    is_free: Bool[np.ndarray, "cuts columns"]

    @classmethod
    def none(cls, columns: int) -> "Jumps":
        return cls(np.zeros(0, np.int64), np.zeros((0, columns), bool))

    def edges(self, history: History) -> Int[np.ndarray, " cuts+2"]:
        """Give the steps at which the segments begin, and then the number of steps."""
        return np.concatenate([[0], self.cuts, [history.steps]])


class JumpFit(NamedTuple):
    """The ``coefficients`` in each segment between the cuts, and the whitened rows at that fit."""

    coefficients: Float[np.ndarray, "cuts+1 columns"]
    rows: Float[np.ndarray, "rows columns+1"]
    noise: Noise

    def rows_with_jumps(self, edges: Integers) -> Float[np.ndarray, "rows columns+1"]:
        """Give the rows with the jumps, at these edges, put back into their residuals."""
        rows = self.rows.copy(order="F")
        rows[:, -1] += piecewise(rows[:, :-1], edges, self.coefficients - self.coefficients[0])
        return rows


def regress(history: History, jumps: Jumps) -> JumpFit:
    """Fit by feasible generalised least squares, or under a link by Newton's method."""
    edges = history.starts[jumps.edges(history)]
    is_free = np.vstack([history.is_independent, jumps.is_free])
    coefficients = np.zeros(is_free.shape)

    def newton_step(at: Whitened) -> Reals:
        return solve(grams(at.rows, edges), is_free)

    def scores(of: Reals) -> Reals:
        return piecewise(history.x, edges, of)

    if history.link:
        coefficients[:, 0] = history.link.score(float(history.y.mean()))
        for _ in range(_NEWTON_STEPS):
            move = newton_step(linearised(history, scores(coefficients)))
            length = np.quantile(np.abs(scores(move)), 0.99)
            coefficients += move / max(1, length / _LONGEST_NEWTON_STEP)
            if length < _CONVERGED:
                break
    else:
        for weighted in linearised, whitened:
            coefficients += newton_step(weighted(history, scores(coefficients)))
    return JumpFit(coefficients, *whitened(history, scores(coefficients)))


def piecewise(x: Reals, edges: Integers, coefficients: Reals) -> Float[np.ndarray, " rows"]:
    """Multiply the rows between each two edges by their own coefficients."""
    segments = zip(pairwise(edges.tolist()), coefficients, strict=True)
    return np.concatenate([x[start:stop] @ own for (start, stop), own in segments])


def grams(rows: Reals, edges: Integers) -> Float[np.ndarray, "segments width width"]:
    """Give the cross products of the rows between each two edges."""
    return np.array([rows[a:b].T @ rows[a:b] for a, b in pairwise(edges.tolist())])


def tail_sums(values: Reals) -> Reals:
    return values[::-1].cumsum(axis=0)[::-1]


def ridge(gram: Float[np.ndarray, "columns columns"]) -> Float[np.ndarray, "columns columns"]:
    """Give a slight penalty. Among collinear columns it favours the intercept, then the first."""
    order = np.linspace(1, 2, len(gram))
    order[0] = 0.01
    return np.diag(_RIDGE * order * (gram.diagonal() + 1e-3 * gram.diagonal().max()))


def solve(
    products: Float[np.ndarray, "segments columns+1 columns+1"],
    is_free: Bool[np.ndarray, "segments columns"],
) -> Float[np.ndarray, "segments columns"]:
    """Regress the last column on the others, whose coefficients move only where they are free."""
    tails = tail_sums(products)
    segment, column = np.nonzero(is_free)
    gram = tails[np.maximum.outer(segment, segment), column[:, None], column]
    gram += np.diag(ridge(tails[0, :-1, :-1]).diagonal()[column])
    moves = np.zeros(is_free.shape)
    moves[is_free] = np.linalg.solve(gram, tails[segment, column, -1])
    return moves.cumsum(axis=0)
