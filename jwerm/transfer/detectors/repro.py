"""RePro: drift is a window on which the model's R² falls below the threshold."""

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.transfer.detectors.state import DetectorState

_TOLERANCE = 0.1
"""The default tolerance, in standard deviations of the training targets."""
_CHUNK = 256


def repro(state: DetectorState, tolerance: float | None) -> None:
    """Answer each drift at once with the best model to be had."""
    while (end := _alarm(state, state.watched_from, tolerance)) is not None:
        state.choose(end)
        state.watched_from = end - state.window + 1


def _alarm(state: DetectorState, first: int, tolerance: float | None) -> int | None:
    """Find the end of the first window to fail, of those that start at row ``first`` or later.

    A buffer that drops its leading rows with small errors, and its oldest row after each test,
    tests exactly the windows that start with a large error.
    """
    window = state.window
    rows = len(state.y)
    tolerance = _TOLERANCE * state.spread if tolerance is None else tolerance
    stride = window * max(2, _CHUNK // window)
    first += max(state.seen - window - first, 0) // stride * stride  # These have passed before.
    for start in range(first, rows - window + 1, stride):
        errors, y = (values.reshape(-1, window) for values in state.errors(start, stride + window))
        # A block's last row is in every window that starts in the block, so it is a safe origin.
        origins = y[:-1, -1:]
        early = y[:-1] - origins
        late = y[1:] - origins
        scatter = _sums(early**2, late**2) - _sums(early, late) ** 2 / window
        fails = _sums(errors[:-1] ** 2, errors[1:] ** 2) > (1 - state.threshold) * scatter
        if (found := np.flatnonzero(fails & (errors[:-1] > tolerance))).size:
            end = start + int(found[0]) + window
            return end if end <= rows else None
    return None


def _sums(early: Reals, late: Reals) -> Reals:
    """Sum ``early[i, j:]`` and ``late[i, :j]``. Nothing is subtracted, so no outlier lingers."""
    sums = early[:, ::-1].cumsum(axis=1)[:, ::-1]
    sums[:, 1:] += late[:, :-1].cumsum(axis=1)
    return sums
