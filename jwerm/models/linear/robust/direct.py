"""A term's variances from every row's score in every fit, as they are defined.

This takes any weights and keeps the most digits, but a fit costs as much as it has rows.
"""

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers
from jwerm.models.linear.robust.memory import Memory, decayed_sums
from jwerm.models.linear.robust.solution import Solution
from jwerm.models.linear.robust.terms import History, Term, layouts


def direct_variances(
    history: History, memory: Memory, term: Term, lags: int, fits: Integers, solution: Solution
) -> Float[np.ndarray, "fits coefficients"]:
    """Give the variances of the fits of some dates, which ascend."""
    size = history.values.shape[1] - 1
    variances = np.zeros((len(fits), size))
    width = size * max(len(history.date) / len(memory.oldest), 1)
    inverses = solution.inverse
    for run, dates in memory.pieces(fits, width):
        weights = memory.weights(fits[run], dates)
        inverse = inverses[run].transpose(2, 1, 0).reshape(size, -1)
        for layout in layouts(history, term, dates, inverse.shape[1]):
            values = history.values[layout.rows]
            errors = values @ solution.residual[run].T
            errors *= weights[history.date[layout.rows] - dates.start]
            errors *= history.weights[layout.rows, None]
            scores = (values[:, :-1] @ inverse).reshape(len(values), size, -1)
            scores *= errors[:, None]
            sums = layout.sums(scores.reshape(len(values), -1))
            if term.kernel == "all":
                sums = sums.sum(axis=0, keepdims=True)
            variances[run] += _bartlett(sums, term.bandwidth(lags)).reshape(size, -1).T
    return variances


def _bartlett(
    scores: Float[np.ndarray, "dates groups columns"], bandwidth: int
) -> Float[np.ndarray, " columns"]:
    """Sum the products under Bartlett's weights, which is to average the squares of moving sums."""
    if bandwidth == 1:
        return _squares(scores)
    sums, span = decayed_sums(scores, np.zeros(len(scores))), min(bandwidth, len(scores))
    beginning, middle, end = sums[:span], sums[span:] - sums[:-span], sums[-1] - sums[-span:]
    whole = (bandwidth - span) * _squares(sums[-1:])
    return (_squares(beginning) + _squares(middle) + _squares(end) + whole) / bandwidth


def _squares(values: Float[np.ndarray, "dates groups columns"]) -> Float[np.ndarray, " columns"]:
    return np.einsum("dgc,dgc->c", values, values)
