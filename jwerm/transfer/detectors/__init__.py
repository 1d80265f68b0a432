"""RePro, ADWIN and AWPro: when a stream changes its model, and for which.

They follow McKay, Griffiths, Taylor, Damoulas and Xu, "Bi-directional online transfer learning: a
framework" (2020). Each watches the errors of one stream's own model, and nothing else.
"""

import numpy as np
from jaxtyping import Float

from jwerm.transfer.base_models import FitFunction
from jwerm.transfer.detectors.adwin import adwin, awpro
from jwerm.transfer.detectors.repro import repro
from jwerm.transfer.detectors.state import DetectorState
from jwerm.transfer.history import DetectorRecord, ModelHistory

DETECTORS = "repro", "adwin", "awpro"


def detect(
    X: Float[np.ndarray, "rows features"],
    y: Float[np.ndarray, " rows"],
    detector: str,
    learn: FitFunction,
    *,
    window: int,
    threshold: float,
    tolerance: float | None = None,
    delta: float = 0.02,
    scale_free: bool = True,
    original: bool = False,
    earlier: DetectorRecord | None = None,
) -> ModelHistory:
    """Run a detector along one stream. What it says of the first k rows rests on them alone.

    Args:
        X: The features, which must be finite.
        y: The targets, which must be finite.
        detector: One of `DETECTORS`.
        learn: The function that fits a base model, from `learner`.
        window: How many rows a model is fitted to.
        threshold: The R² below which RePro signals drift, and from which a past model is reused.
        tolerance: RePro opens no window at a row whose error is this small. By default, a tenth
            of the standard deviation of the model's training targets.
        delta: ADWIN's confidence; smaller gives fewer alarms.
        scale_free: Whether ADWIN ignores the target's units, and dates a change to the row.
            Otherwise it is as published.
        original: Copy two slips of the authors' code, on which their figures rest. The first
            prediction goes unwatched, and AWPro has a temporary model only if half a window of
            rows has followed the change by the time of the alarm.
        earlier: The record of a run on the first of these rows, to go on from.
    """
    X = np.ascontiguousarray(X)
    state = DetectorState(X, y, learn, window, threshold, earlier or DetectorRecord())
    if state.is_new(window):
        state.fit(0, window)
        state.watched_from = window + 1 if original else window
    if len(y) > max(window, state.seen):
        if detector == "repro":
            repro(state, tolerance)
        elif detector == "adwin":
            adwin(state, delta, scale_free)
        else:
            awpro(state, delta, scale_free, waits=not original)
    return state.history()
