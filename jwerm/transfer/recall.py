"""Recall, which finds within a few rows which of many models fits now.

A meta-learner needs most of a window to notice that an old concept is back. Here each model is
weighted by its likelihood on the last few rows, with the noise's size unknown: its recent squared
error to a negative power.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int
from scipy.signal import lfilter

HALF_LIVES = np.array([1, 3, 12])
SQUARINGS = (1, 2, 3)  # The powers are 2, 4 and 8.


def recall(
    errors: Float[np.ndarray, "rows models"],
    known: int,
    predictions: Float[np.ndarray, "queries models"],
    arrived: Int[np.ndarray, " queries"],
    prior: Float[np.ndarray, " models"],
) -> tuple[Float[np.ndarray, "queries half_lives"], Float[np.ndarray, "queries models"]]:
    """Give each half-life's forecasts, and the models' weights under the middle half-life.

    Args:
        errors: The models' squared errors.
        known: How many of the first rows every query knows.
        predictions: What the models predict for the queries.
        arrived: How many of the other rows each query knows.
        prior: Each model's weight before any error is seen.
    """
    recent = np.empty((len(HALF_LIVES), len(errors) - known + 1, errors.shape[1]))
    recent[:, 0] = _decay_weights(known) @ errors[:known]
    recent[:, 1:] = errors[known:]
    for sums, decay in zip(recent, 2 ** (-1 / HALF_LIVES), strict=True):
        sums[:] = lfilter([1.0], [1, -decay], sums, axis=0)
    recent = recent[:, arrived] + 1e-200
    weights = recent.min(axis=2, keepdims=True) / recent
    for one, squarings in zip(weights, SQUARINGS, strict=True):
        for _ in range(squarings):
            one *= one
    weights *= prior
    forecasts = np.einsum("hqk,qk->hq", weights, predictions) / weights.sum(axis=2)
    return forecasts.T, weights[len(HALF_LIVES) // 2]


@lru_cache(maxsize=1)
def _decay_weights(rows: int) -> Float[np.ndarray, "half_lives rows"]:
    return 2 ** (np.arange(1 - rows, 1) / HALF_LIVES[:, None])
