"""Multinomial logistic regression by online Newton steps.

At each step, the loss of the new rows is replaced by a quadratic around the present coefficients,
and added to the fading sum of the earlier ones. The new coefficients minimise that sum and a ridge.
The classes are treated one at a time, as in LogitBoost (Friedman, Hastie and Tibshirani, 2000), so
the cost grows with their number and not with its cube.

The steps differ in length and the classes grow in number, so this is in NumPy.
``kernels/classes/softmax.h`` does the same.
"""

import numpy as np
from jaxtyping import Float

from jwerm.common import progress
from jwerm.common.arrays import Integers, Reals
from jwerm.losses.multinomial import softmax
from jwerm.numerics.problems import SoftmaxProblem, SoftmaxSummary, SweepBlock

_RIDGE, _RIDGE_OF_INTERCEPT = 1.0, 0.1
_LARGEST_PULL = 4.0
"""A row that was wrong and sure has next to no curvature. It asks for no larger change of score."""


def run(
    problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
) -> tuple[SoftmaxSummary, Float[np.ndarray, "schemes queries classes"]]:
    """Do what `Engine.classify` says."""
    assert block.clock is not None
    state, spans = SoftmaxSummary._make(own.copy() for own in state), block.spans
    chances = np.full((len(problem.rates), len(block.known), state.is_known.shape[1]), np.nan)
    for group in np.flatnonzero(spans.rows + spans.queries):
        own = SoftmaxSummary._make(each[group, ...] for each in state)
        first, rows, query, queries, _ = (column[group] for column in spans)
        ends = np.append(0, np.flatnonzero(problem.passes[first : first + rows]) + 1)
        asked = query + block.known[query : query + queries].searchsorted(np.append(ends, np.inf))
        for step, end in enumerate(first + ends):
            if step:
                at = slice(first + ends[step - 1], end)
                new = block.rows[at], block.weights[at], block.clock[at]
                _learn(own, problem.rates, *new, problem.passes[end - 1])
            if own.rows and asked[step] < asked[step + 1]:
                progress.report(asked[step] / len(block.known))
                at = slice(asked[step], asked[step + 1])
                scores = _columns(own, block.queries[at]) @ own.coefficients.swapaxes(1, 2)
                chances[:, at] = softmax(scores, own.is_known)
    return state, chances


def _learn(
    own: SoftmaxSummary, rates: Reals, values: Reals, weights: Reals, clock: Integers, passes: int
) -> None:
    """Take one step, in place. Each further pass makes its quadratic anew at the last minimum."""
    if not (usable := weights > 0).any():
        return
    values, weights, clock = values[usable], weights[usable], clock[usable]
    if not own.rows:
        own.origin[:] = values[0, :-1]
    columns, codes = _columns(own, values[:, :-1]), values[:, -1].astype(np.int64)
    own.is_known[codes] = True
    own.sums[:] += weights @ columns, weights @ columns**2
    own.rows[...] += len(weights)
    aged = (weights * np.exp(-rates[:, None] * (clock[-1] - clock)))[:, None]
    kept = np.exp(-rates * (clock[-1] - own.step))[:, None, None]
    own.step[...] = clock[-1]

    # The known classes alone are worked on, so that later ones change no rounding.
    known = np.flatnonzero(own.is_known)
    at = slice(len(known)) if known[-1] < len(known) else known
    past = kept[..., None] * own.curvature[:, at], kept * own.pull[:, at]
    products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    for _ in range(passes):
        scores = own.coefficients[:, at] @ columns.T
        chances = softmax(scores.swapaxes(1, 2)).swapaxes(1, 2)
        errors = (known[:, None] == codes) - chances
        bends = chances * (1 - chances) * (len(known) / max(len(known) - 1, 1))
        bends = np.maximum(bends, np.abs(errors) / _LARGEST_PULL)
        curvature = past[0] + ((aged * bends) @ products).reshape(past[0].shape)
        pull = past[1] + (aged * (bends * scores + errors)) @ columns
        own.curvature[:, at], own.pull[:, at] = curvature, pull
        solved = np.linalg.solve(curvature + _penalty(own), pull[..., None])
        own.coefficients[:, at] = solved[..., 0]


def _columns(own: SoftmaxSummary, features: Reals) -> Float[np.ndarray, "rows columns"]:
    return np.column_stack([np.ones(len(features)), features - own.origin])


def _penalty(own: SoftmaxSummary) -> Float[np.ndarray, "columns columns"]:
    """Hold back the standardised slopes, and the score of the mean row. Both count in rows."""
    mean, square = own.sums / own.sums[0, 0]
    variance = np.where(square > 0, np.maximum(square - mean**2, 1e-10 * square), 1)
    variance[0] = 0
    penalty = np.diag(_RIDGE * variance) + _RIDGE_OF_INTERCEPT * np.outer(mean, mean)
    return penalty * (own.sums[0, 0] / own.rows)
