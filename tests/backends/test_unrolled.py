"""The unrolled kernels for each width, against the careful ones and against a dense solve."""

import numpy as np
import pytest
from oracles import dense_fit

import jwerm

ROWS, HALF_LIVES = 150, np.geomspace(1, 4096, 9)


def awkward(features):
    """Ordinary rows, and a few of each kind that ends the fast path."""
    rng = np.random.default_rng(features)
    X = rng.normal(size=(ROWS, features))
    y = X.sum(axis=1) + rng.normal(size=ROWS)
    X[:12, -1], X[45, 0], y[52] = 1, 300, np.nan
    return X, y


@pytest.mark.parametrize("native", ["avx512", "avx2", "baseline"], indirect=True)
@pytest.mark.parametrize("penalties", [{}, {"ridge": 0.5, "anchor": 2}])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_forecast_has_the_same_bits_whichever_way_it_went(penalties, intercept, native):
    grid, model = jwerm.Exponential(HALF_LIVES), jwerm.Linear(intercept=intercept, **penalties)
    for features in [*range(1, 13), 16, 17, 25]:
        X, y = awkward(features)
        quick = jwerm.walk_forward(X, y, grid, model, engine="native")
        careful = jwerm.walk_forward(X, y, grid, model, engine="native", keep=["leverage"])
        np.testing.assert_array_equal(quick.predictions, careful.predictions, f"{features} wide")
        weights = 2 ** (-np.arange(ROWS - 1)[::-1] / HALF_LIVES[-1])
        _, expected, _ = dense_fit(X[:-1], y[:-1], weights, X[-1], intercept, **penalties)
        np.testing.assert_allclose(quick.predictions[-1, -1], expected, rtol=1e-8)
