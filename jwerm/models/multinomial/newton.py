"""One weighted multinomial logistic regression, solved by Newton's method."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals
from jwerm.common.buffers import runs_of
from jwerm.numerics.problems import FitStatus

_MOST_STEPS = 100
_STAND_IN_RIDGE = 0.01
"""The penalty, in rows, of the fit that stands in where the loss has no minimum."""
_NEGLIGIBLE_LOSS = 1e-8
"""A step that promises less, in rows, and still moves the scores, is on its way to infinity."""


class Solution(NamedTuple):
    """Each class's intercept and slopes. A class with no rows has an intercept of -inf."""

    coefficients: Float[np.ndarray, "classes 1+features"]
    status: FitStatus


def solve(
    features: Float[np.ndarray, "rows features"],
    codes: Int[np.ndarray, " rows"],
    weights: Float[np.ndarray, " rows"],
    spread: Float[np.ndarray, " features"],
    ridge: float,
    intercept: bool,
) -> Solution:
    """Minimise ``sum(weights * loss) + ridge * sum((spread * slopes) ** 2)``.

    The coefficients of the classes sum to zero, which is what any ridge makes of them.
    """
    present, places = np.unique(codes, return_inverse=True)
    centre = intercept * np.average(features, axis=0, weights=weights)
    scale = np.where(spread > 0, spread, np.inf if intercept else 1)
    # Rows are the last axis, for NumPy is slow along one as short as the classes or the columns.
    design = np.full((1 + len(spread), len(codes)), float(intercept))
    design[1:] = ((features - centre) / scale).T
    is_slope = np.sign(np.arange(len(design), dtype=float))
    is_class = np.arange(len(present))[:, None] == places

    found, status = _search(design, is_class, weights, ridge * is_slope)
    if status is FitStatus.SEPARABLE:
        found, _ = _search(design, is_class, weights, max(ridge, _STAND_IN_RIDGE) * is_slope)
    found = found - found.mean(axis=0)
    slopes = found[:, 1:] / scale
    coefficients = np.zeros((present[-1] + 1, len(design)))
    coefficients[:, 0] = -np.inf
    coefficients[present] = np.column_stack([found[:, 0] - slopes @ centre, slopes])
    return Solution(coefficients, status if len(present) > 1 else FitStatus.SEPARABLE)


def _search(
    design: Float[np.ndarray, "columns rows"],
    is_class: Bool[np.ndarray, "classes rows"],
    weights: Float[np.ndarray, " rows"],
    ridge: Float[np.ndarray, " columns"],
) -> Solution:
    def evaluated(coefficients: Reals) -> tuple[float, Float[np.ndarray, "classes rows"]]:
        """Give the objective, and the chances of the classes."""
        scores = coefficients @ design
        scores -= scores.max(axis=0)
        odds = np.exp(scores)
        totals = odds.sum(axis=0)
        losses = np.log(totals) - (scores * is_class).sum(axis=0)
        return weights @ losses + (ridge * coefficients**2).sum(), odds / totals

    found, rooted = np.zeros((len(is_class), len(design))), np.sqrt(weights) * design
    value, chances = evaluated(found)
    for _ in range(_MOST_STEPS):
        gradient = (weights * (chances - is_class)) @ design.T + 2 * ridge * found
        hessian = _hessian(rooted, chances, weights.sum(), ridge)
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(found.shape)
        step -= step.mean(axis=0)
        promised, moved = float((gradient * step).sum()), np.abs(step @ design).max()
        if moved < 1e-6:
            return Solution(found - step, FitStatus.NONE)
        if promised < _NEGLIGIBLE_LOSS and moved > 0.1 and not ridge.any():
            return Solution(found, FitStatus.SEPARABLE)
        length, highest = 1.0, value + 1e-13 * value
        value, chances = evaluated(found - step)
        while value > highest and length > 1e-9:
            length /= 2
            value, chances = evaluated(found - length * step)
        found = found - length * step
    return Solution(found, FitStatus.UNCONVERGED if ridge.any() else FitStatus.SEPARABLE)


def _hessian(rooted: Reals, chances: Reals, total_weight: float, ridge: Reals) -> Reals:
    """Take the design times the roots of the weights.

    A trace of each diagonal entry is added, for collinear columns leave it singular.
    """
    (columns, rows), classes = rooted.shape, len(chances)
    hessian, each = np.zeros((classes * columns, classes * columns)), np.arange(classes)
    for at in runs_of(rows, len(hessian), 1 << 21):
        spread = (chances[:, None, at] * rooted[:, at]).reshape(len(hessian), -1)
        hessian -= spread @ spread.T
        own = (spread @ rooted[:, at].T).reshape(classes, columns, columns)
        hessian.reshape(classes, columns, classes, columns)[each, :, each] += own
    diagonal = hessian.diagonal().reshape(classes, columns) + 2 * ridge
    np.fill_diagonal(hessian, diagonal * (1 + 1e-11) + 1e-14 * total_weight)
    return hessian
