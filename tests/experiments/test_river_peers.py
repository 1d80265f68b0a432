"""river's Bayesian regression is a fair rival only while its prior is weak."""

import numpy as np
import pytest
from oracles import dense_fit, drifting

from experiments.drift import river_peers


@pytest.mark.parametrize("smoothing", [None, 0.999, 0.99])
def test_it_is_weighted_least_squares(smoothing):
    X, y = drifting(0, gaps=False)
    name = f"river Bayes {smoothing or ''}".strip()
    weights = (smoothing or 1.0) ** np.arange(len(y) - 1)[::-1]
    _, expected, _ = dense_fit(X[:-1], y[:-1], weights, X[-1], True)
    assert river_peers.forecast(name, X, y, 1)[-1] == pytest.approx(expected, rel=1e-3)
