"""Finds within a few rows which of many models fits now.

A meta-learner needs most of a window to notice that an old concept is back. Here each model is
weighted by its likelihood on the last few rows, with the noise's size unknown: its recent squared
error to a negative power.
"""

import numpy as np

from jwerm.arrays import Integers, Reals

HALF_LIVES = np.array([1, 3, 12])
SQUARINGS = (1, 2, 3)  # The powers are 2, 4 and 8.


class Recall:
    """For errors of a fixed shape: ``past`` rows that are known, then ``ahead`` that will be."""

    def __init__(self, past: int, ahead: int) -> None:
        age = np.arange(past, past + ahead + 1)[:, None] - 1 - np.arange(past + ahead)
        fading = np.where(age >= 0, 2.0 ** (-np.abs(age) / HALF_LIVES[:, None, None]), 0)
        self._past, self._first, self._later = (
            past,
            fading[:, :1, :past],
            fading[:, :, past:].copy(),
        )
        self._carried = 2.0 ** (-np.arange(ahead + 1) / HALF_LIVES[:, None])[:, :, None]

    def __call__(
        self, errors: Reals, predictions: Reals, arrived: Integers, prior: Reals
    ) -> tuple[Reals, Reals]:
        """Each half-life's forecasts, and the longest one's weights.

        Args:
            errors: (past + ahead, models), squared; 0 for a row that does not exist.
            predictions: (queries, models).
            arrived: How many of the rows ahead each query knows.
        """
        recent = self._carried * (self._first @ errors[: self._past])
        recent = (recent + self._later @ errors[self._past :])[:, arrived] + 1e-200
        weights = recent.min(axis=2, keepdims=True) / recent
        for one, squarings in zip(weights, SQUARINGS, strict=True):
            for _ in range(squarings):
                one *= one
        weights *= prior
        return (np.einsum("hqk,qk->hq", weights, predictions) / weights.sum(axis=2)).T, weights[1]
