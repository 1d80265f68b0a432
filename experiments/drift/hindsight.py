"""The yardstick: the plain scheme that turns out best on a run."""

import numpy as np

import jwerm
from experiments.drift.runs import Run
from jwerm.common.arrays import Reals

PLAIN = (
    jwerm.Exponential(2 ** np.arange(14)) + jwerm.Window(2 ** np.arange(3, 14)) + jwerm.Expanding()
)


def best_plain_loss(run: Run) -> float:
    """The least loss of one scheme, the same for every series of a panel."""
    return min(map(run.loss, run.per_series(_predictions).T))


def _predictions(X: Reals, y: Reals, delay: int) -> Reals:
    return jwerm.walk_forward(X, y, PLAIN, delay=delay, progress=False).predictions
