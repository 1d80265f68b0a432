"""Finds within a few rows which of many models fits now.

A meta-learner needs most of a window to notice that an old concept is back. Here each model is
weighted by its likelihood on the last few rows, with the noise's size unknown: its recent squared
error to a negative power.
"""

from functools import lru_cache

import numpy as np
from scipy.signal import lfilter

from jwerm.common.arrays import Integers, Reals

HALF_LIVES = np.array([1, 3, 12])
SQUARINGS = (1, 2, 3)  # The powers are 2, 4 and 8.


def recall(
    errors: Reals, known: int, predictions: Reals, arrived: Integers, prior: Reals
) -> tuple[Reals, Reals]:
    """Each half-life's forecasts, and the models' weights under the middle one.

    Args:
        errors: (rows, models), squared. Every query knows the first ``known`` rows.
        predictions: (queries, models).
        arrived: How many of the other rows each query knows.
    """
    recent = np.empty((len(HALF_LIVES), len(errors) - known + 1, errors.shape[1]))
    recent[:, 0], recent[:, 1:] = _fading(known) @ errors[:known], errors[known:]
    for sums, decay in zip(recent, 2 ** (-1 / HALF_LIVES), strict=True):
        sums[:] = lfilter([1.0], [1, -decay], sums, axis=0)
    recent = recent[:, arrived] + 1e-200
    weights = recent.min(axis=2, keepdims=True) / recent
    for one, squarings in zip(weights, SQUARINGS, strict=True):
        for _ in range(squarings):
            one *= one
    weights *= prior
    return (np.einsum("hqk,qk->hq", weights, predictions) / weights.sum(axis=2)).T, weights[1]


@lru_cache(maxsize=1)
def _fading(rows: int) -> Reals:
    return 2 ** (np.arange(1 - rows, 1) / HALF_LIVES[:, None])
