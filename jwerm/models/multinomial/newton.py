"""One weighted multinomial logistic regression, solved by Newton's method."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals
from jwerm.losses.multinomial import softmax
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
    design = np.column_stack([np.full(len(codes), float(intercept)), (features - centre) / scale])
    is_slope = np.sign(np.arange(design.shape[1], dtype=float))
    is_class = places[:, None] == np.arange(len(present))

    found, status = _search(design, is_class, weights, ridge * is_slope)
    if status is FitStatus.SEPARABLE:
        found, _ = _search(design, is_class, weights, max(ridge, _STAND_IN_RIDGE) * is_slope)
    found = found - found.mean(axis=0)
    slopes = found[:, 1:] / scale
    coefficients = np.zeros((present[-1] + 1, design.shape[1]))
    coefficients[:, 0] = -np.inf
    coefficients[present] = np.column_stack([found[:, 0] - slopes @ centre, slopes])
    return Solution(coefficients, status if len(present) > 1 else FitStatus.SEPARABLE)


def _search(design: Reals, is_class: np.ndarray, weights: Reals, ridge: Reals) -> Solution:
    def objective(coefficients: Reals) -> float:
        scores = design @ coefficients.T
        losses = np.logaddexp.reduce(scores, axis=1) - scores[is_class]
        return weights @ losses + (ridge * coefficients**2).sum()

    found = np.zeros((is_class.shape[1], design.shape[1]))
    value = objective(found)
    for _ in range(_MOST_STEPS):
        chances = softmax(design @ found.T)
        gradient = (weights[:, None] * (chances - is_class)).T @ design + 2 * ridge * found
        hessian = _hessian(design, chances, weights, ridge)
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(found.shape)
        step -= step.mean(axis=0)
        promised, moved = float((gradient * step).sum()), np.abs(design @ step.T).max()
        if moved < 1e-6:
            return Solution(found - step, FitStatus.NONE)
        if promised < _NEGLIGIBLE_LOSS and moved > 0.1 and not ridge.any():
            return Solution(found, FitStatus.SEPARABLE)
        length, rounding = 1.0, 1e-13 * value
        while (lower := objective(found - length * step)) > value + rounding and length > 1e-9:
            length /= 2
        found, value = found - length * step, lower
    return Solution(found, FitStatus.UNCONVERGED if ridge.any() else FitStatus.SEPARABLE)


def _hessian(design: Reals, chances: Reals, weights: Reals, ridge: Reals) -> Reals:
    """A trace of each diagonal entry is added, for collinear columns leave it singular."""
    (rows, columns), classes = design.shape, chances.shape[1]
    hessian = np.zeros((classes * columns, classes * columns))
    size = max((1 << 21) // len(hessian), 1)
    for at in (slice(start, start + size) for start in range(0, rows, size)):
        rooted = np.sqrt(weights[at, None]) * design[at]
        spread = (chances[at, :, None] * rooted[:, None]).reshape(len(rooted), -1)
        hessian -= spread.T @ spread
        own = (spread.T @ rooted).reshape(classes, columns, columns)
        each = np.arange(classes)
        hessian.reshape(classes, columns, classes, columns)[each, :, each] += own
    diagonal = hessian.diagonal() + np.tile(2 * ridge, classes)
    np.fill_diagonal(hessian, diagonal * (1 + 1e-11) + 1e-14 * weights.sum())
    return hessian
