"""The native engine's quick ways through windows, at the edges where it changes way."""

import numpy as np
import pytest
from oracles import drifting

import jwerm
from jwerm import Linear, Window


def direct(X, y, size, row, delay=1, intercept=True, own=None):
    """The forecast and the leverage of a row, by the SVD of its window alone."""
    own = np.ones(len(y)) if own is None else own
    rows = np.arange(max(row - delay + 1 - size, 0), row - delay + 1)
    rows = rows[np.isfinite(X[rows]).all(axis=1) & np.isfinite(y[rows])]
    centre = intercept * np.median(X[rows], axis=0)
    Z = np.c_[np.ones((len(y), int(intercept))), X - centre]
    roots = np.sqrt(own[rows])
    shares = Z[row] @ np.linalg.pinv(Z[rows] * roots[:, None], rcond=1e-12)
    return shares @ (y[rows] * roots), shares @ shares


def check(X, y, sizes, rows, engine, atol=1e-9, intercept=True, **options):
    result = jwerm.walk_forward(
        X, y, Window(sizes), Linear(intercept=intercept), keep="leverage", engine=engine, **options
    )
    given = options.get("delay", 1), intercept, options.get("sample_weight")
    expected = np.array([[direct(X, y, size, row, *given) for size in sizes] for row in rows])
    np.testing.assert_allclose(result.predictions[rows], expected[..., 0], rtol=0, atol=atol)
    if "sample_weight" not in options:
        np.testing.assert_allclose(result.leverage[rows], expected[..., 1], rtol=1e3 * atol)
    assert not result.shrunk[rows].any()


@pytest.mark.covering
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("features", [1, 2, 3, 6, 7, 15, 21])
def test_every_width_around_a_vector_or_a_panel(features, intercept, native):
    X, y = drifting(features, 200, features, gaps=intercept)
    sizes = features + np.array([16, 17, 19, 23, 24, 30])
    check(X, y, sizes, np.arange(61, 200, 9), native, intercept=intercept, delay=2 - features % 2)


def test_rows_with_weights_of_their_own(native):
    X, y = drifting(0, 200)
    own = np.random.default_rng(0).lognormal(size=200)
    check(X, y, [19, 24, 33], np.arange(30, 200, 3), native, sample_weight=own)


def trying(rows=420):
    """Each lane leaves the quick way and comes back, at times of its own."""
    X, y = drifting(1, rows)
    X[60:130, 2] = X[60:130, 0] + 1e-6 * X[60:130, 2]
    X[150:230, 1] = 3.7
    X[260:330, 0] += 1e7
    X[360, 1] = 1e4
    return X, y


def test_rows_that_products_would_get_wrong_take_the_careful_way(native):
    X, y = trying()
    check(X, y, [20, 31, 40], np.r_[40:130:2, 132:230:2, 232:260, 302:330, 372:420], native, 1e-6)


def test_a_column_that_starts_to_move_is_flagged_once(native):
    X, y = drifting(2, 200, gaps=False)
    X[50:133, 1] = 3.7
    shrunk = jwerm.walk_forward(X, y, Window([20, 40]), engine=native).shrunk
    np.testing.assert_array_equal(np.argwhere(shrunk[10:]), [[123, 0], [123, 1]])


def test_a_faint_noise_is_not_lost_in_the_products(native):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 0.03 * rng.normal(size=(200, 3))
    noise = rng.normal(size=200)
    loud, quiet = (
        jwerm.walk_forward(X, noise + size * X[:, 0], Window(40), engine=native).predictions[40:, 0]
        for size in (2.0**30, 0)
    )
    np.testing.assert_allclose(loud - 2.0**30 * X[40:, 0], quiet, rtol=0, atol=1e-5)


@pytest.mark.covering
@pytest.mark.exhaustive(native="baseline")
@pytest.mark.exhaustive(native="scalar")
@pytest.mark.parametrize("model", [Linear(), Linear(ridge=2)], ids=["plain", "ridge"])
@pytest.mark.parametrize("sizes", [[3], [19], [24, 45]], ids=str)
@pytest.mark.parametrize("delay", [1, 4])
def test_stretches_of_time_in_the_lanes_keep_every_bit(sizes, model, delay, native, blocks_of):
    """Blocks shorter than two periods leave no room for them."""
    X, y = trying()
    options = {"delay": delay, "keep": "leverage", "engine": native}
    whole = jwerm.walk_forward(X, y, Window(sizes), model, **options)
    blocks_of(sizes[0] if sizes[0] > 3 else 5)
    pieces = jwerm.walk_forward(X, y, Window(sizes), model, **options)
    for name in ("predictions", "shrunk", "leverage"):
        np.testing.assert_array_equal(getattr(whole, name), getattr(pieces, name), name)


@pytest.mark.exhaustive(native="baseline")
@pytest.mark.exhaustive(native="scalar")
def test_marks_are_recorded_in_every_stretch(native):
    X, y = drifting(3, 600, gaps=False)
    result = jwerm.backtest(X, y, Window(30), select="leader", engine=native)
    rows = result.trail.mark_time
    forecasts = np.einsum("mj,mj->m", result.trail.coefficients, np.c_[np.ones(600), X][rows])
    np.testing.assert_allclose(forecasts, result.forecast[rows], rtol=1e-9)


def test_a_row_that_has_left_the_window_changes_no_bit(native):
    X, y = drifting(4, 200)
    sizes, other_X, other_y = np.array([19, 24, 32, 39]), X.copy(), y.copy()
    other_X[95], other_y[95] = 1e9, -1e9
    before, after = (
        jwerm.walk_forward(*rows, Window(sizes), engine=native).predictions
        for rows in ((X, y), (other_X, other_y))
    )
    left = np.arange(200)[:, None] > 95 + sizes
    np.testing.assert_array_equal(before[left], after[left])


def test_series_that_take_different_ways_keep_every_bit(native):
    (X, y), lengths = trying(), [420, 300, 419, 7, 250]
    parts = [(X[-n:], y[-n:]) for n in lengths]
    options = {"weights": Window([20, 27]), "engine": native}
    series = np.repeat(np.arange(5), lengths)
    whole = jwerm.walk_forward(
        *map(np.concatenate, zip(*parts, strict=True)), series=series, **options
    )
    alone = [jwerm.walk_forward(*part, **options).predictions for part in parts]
    np.testing.assert_array_equal(whole.predictions, np.concatenate(alone))


@pytest.mark.exhaustive(native="baseline")
@pytest.mark.exhaustive(native="avx2")
@pytest.mark.parametrize("collinear", [False, True])
def test_windows_with_more_tails_than_fit(collinear, native):
    """Wide sums leave room for few tails, so the others are rebuilt."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3600, 48))
    X[:, -1] = X[:, 0] if collinear else X[:, -1]
    y = X.sum(axis=1) + rng.normal(size=3600)
    sizes, rows = 1700 + np.arange(8), [1698, 2401, 3391, 3599]
    result = jwerm.walk_forward(X, y, Window(sizes), refit_every=50, engine=native)
    for row in rows:
        age = next(a for a in range(50) if (row - a) % 50 == 0)
        expected = [direct(X, y, size, row, 1 + age)[0] for size in sizes]
        np.testing.assert_allclose(result.predictions[row], expected, rtol=0, atol=1e-9)


def test_wide_windows_on_either_side_of_full_rank(native):
    X, y = drifting(5, 330, 46, gaps=False)
    sizes = [46, 47, 55, 61, 62]
    result = jwerm.walk_forward(X, y, Window(sizes), engine=native)
    assert result.shrunk[1:, 0].all()
    assert np.isfinite(result.predictions[1:]).all()
    check(X, y, sizes[1:], np.arange(70, 330, 37), native, atol=1e-6)
