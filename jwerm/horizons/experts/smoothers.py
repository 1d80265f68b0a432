"""A bank of exponential smoothers, and weighted fits of a trend, for each adjusted series."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.arithmetic import recency, smoothed
from jwerm.horizons.plan import Plan

RATES = np.array([0.97, 0.65, 0.4, 0.24, 0.13, 0.06, 0.02, 0.002])
"""The weight that each smoother gives the newest value."""
SLOW = slice(3, 7)
HALF_LIFE, MOST_EVIDENCE = 200, 100
"""Of the errors by which a series weights its smoothers, and the most that they count as."""
_TREND_RIDGE = 10


class Smoothers(NamedTuple):
    """What each period knew of its series' level. The weights and the slopes are the refit's.

    Attributes:
        near, far: The level as the smoothers have it that are best one step ahead, and half a
            horizon ahead.
        slow: The slowest smoothers' own levels.
        lateness: The mean age of the values in ``near``.
        long_slope, recent_slope: The trend over many horizons, and over about one.
    """

    near: Float[np.ndarray, "series periods"]
    far: Float[np.ndarray, "series periods"]
    slow: Float[np.ndarray, "series periods slow"]
    lateness: Float[np.ndarray, " series"]
    long_slope: Float[np.ndarray, " series"]
    recent_slope: Float[np.ndarray, " series"]

    @classmethod
    def of(
        cls,
        plan: Plan,
        values: Float[np.ndarray, "series periods"],
        age: Int[np.ndarray, "series periods"],
        is_present: Bool[np.ndarray, "series known"],
        is_sparse: Bool[np.ndarray, " series"],
    ) -> "Smoothers":
        """Smooth values that are 0 until their series begins, where the ``age`` becomes 1."""
        known, counts = is_present.shape[1], np.arange(values.shape[1] + 1).clip(1)
        levels = np.stack(
            [smoothed(values, rate) / (1 - (1 - rate) ** counts)[age] for rate in RATES]
        )
        past, has_begun = values[:, :known], age[:, :known] > 0
        near, far = (
            _weights(past, levels[..., :known], has_begun, is_present, is_sparse, steps)
            for steps in (1, max(plan.horizon // 2, 2))
        )
        return cls(
            np.einsum("ks,kst->st", near, levels),
            np.einsum("ks,kst->st", far, levels),
            levels[SLOW].transpose(1, 2, 0),
            (1 / RATES - 1) @ near,
            _slope(past, has_begun, 8 * max(plan.horizon, plan.season)),
            _slope(past, has_begun, max(plan.horizon, 4)),
        )


def _weights(
    values: Reals,
    levels: Reals,
    has_begun: np.ndarray,
    is_present: np.ndarray,
    is_sparse: np.ndarray,
    steps: int,
) -> Float[np.ndarray, "smoothers series"]:
    """Weight each smoother by the likelihood of its errors so many steps ahead."""
    counted = has_begun[:, :-steps] & is_present[:, steps:]
    weights = counted * recency(counted.shape[1], HALF_LIFE)
    sizes = abs(values[:, steps:] - levels[..., :-steps])
    errors = np.einsum("kst,st->ks", sizes, weights)
    # Where most targets are 0, absolute errors would favour whichever smoother falls fastest.
    squares = np.einsum("kst,kst,st->ks", *[sizes[:, is_sparse]] * 2, weights[is_sparse])
    errors[:, is_sparse] = np.sqrt(squares * weights[is_sparse].sum(axis=1))
    errors += 1e-9 * np.einsum("st,st->s", abs(values[:, steps:]), weights) + 1e-300
    evidence = np.minimum(weights.sum(axis=1) / np.sqrt(steps), MOST_EVIDENCE)
    likelihood = (errors.min(axis=0) / errors) ** evidence
    return likelihood / likelihood.sum(axis=0)


def _slope(values: Reals, has_begun: np.ndarray, half_life: float) -> Reals:
    steps = np.arange(values.shape[1])
    weights = has_begun * recency(len(steps), half_life)
    centred = steps - ratio(weights @ steps, weights.sum(axis=1))[:, None]
    weighted = weights * centred
    spread = np.einsum("st,st->s", weighted, centred)
    return np.einsum("st,st->s", weighted, values - values[:, -1:]) / (spread + _TREND_RIDGE)
