"""The unrolled kernels for each width, against the careful ones and against a dense solve."""

from functools import partial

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
        careful = jwerm.walk_forward(X, y, grid, model, engine="native", keep=["coefficients"])
        np.testing.assert_array_equal(quick.predictions, careful.predictions, f"{features} wide")
        weights = 2 ** (-np.arange(ROWS - 1)[::-1] / HALF_LIVES[-1])
        _, expected, _ = dense_fit(X[:-1], y[:-1], weights, X[-1], intercept, **penalties)
        np.testing.assert_allclose(quick.predictions[-1, -1], expected, rtol=1e-8)


@pytest.mark.parametrize("native", ["avx512", "avx2"], indirect=True)
@pytest.mark.parametrize("delay", [1, 4, "3h"])
def test_so_it_has_with_a_delay_row_weights_and_uneven_times(delay, native):
    rng = np.random.default_rng(0)
    hours = np.where(rng.random(ROWS) < 0.1, rng.integers(0, 4, ROWS), 1).cumsum()
    hours[-5:] = hours[-6] + np.arange(1, 6)
    row_weights = 1e-6 * rng.lognormal(size=ROWS) * (np.arange(ROWS) != 90)
    grid = jwerm.Exponential([f"{half_life:.2f}h" for half_life in 2 * HALF_LIVES])
    given = {"time": hours.astype("M8[h]"), "sample_weight": row_weights, "engine": "native"}
    for features in [1, 7, 8, 9, 18]:
        X, y = awkward(features)
        X[120, 0] = np.nan
        quick = jwerm.walk_forward(X, y, grid, delay=delay, **given)
        careful = jwerm.walk_forward(X, y, grid, delay=delay, keep=["coefficients"], **given)
        np.testing.assert_array_equal(quick.predictions, careful.predictions, f"{features} wide")
        known = np.flatnonzero(np.isfinite(X[:, 0]))[: -(3 if delay == "3h" else delay)]
        weights = (row_weights * 2 ** (hours / (2 * HALF_LIVES[-1])))[known]
        _, expected, _ = dense_fit(X[known], y[known], weights, X[-1], True)
        np.testing.assert_allclose(quick.predictions[-1, -1], expected, rtol=1e-8)


@pytest.mark.parametrize("native", ["avx512", "avx2"], indirect=True)
@pytest.mark.parametrize("delay", [1, 3])
@pytest.mark.parametrize("lengths", [[ROWS], [ROWS, 70, 101, 33, 149]])
def test_so_has_its_leverage_and_so_it_has_where_each_lane_has_its_own_rows(lengths, delay, native):
    series = np.arange(len(lengths)).repeat(lengths)
    for features in [1, 7, 9, 18]:
        X, y = (np.concatenate([own[-rows:] for rows in lengths]) for own in awkward(features))
        walk = partial(jwerm.walk_forward, X, y, jwerm.Exponential(40), series=series, delay=delay)
        quick = walk(keep=["leverage"], engine="native")
        careful = walk(keep=["leverage", "coefficients"], engine="native")
        np.testing.assert_array_equal(quick.predictions, careful.predictions, f"{features} wide")
        np.testing.assert_array_equal(quick.leverage, careful.leverage, f"{features} wide")
        known = np.flatnonzero((series == series[-1]) & np.isfinite(y))[:-delay]
        _, expected, _ = dense_fit(X[known], y[known], 2 ** (known / 40), X[-1], True)
        np.testing.assert_allclose(quick.predictions[-1, 0], expected, rtol=1e-8)
