"""Coefficient paths and their standard errors."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import PROFILE, dated, drifting, panel, uneven_hours

import jwerm
from jwerm import Expanding, Exponential, InputError, Window

X, Y = drifting(0)
OWN = np.random.default_rng(0).choice([0, 0.3, 1, 5], 160)


@pytest.mark.parametrize("noise", ["equal", "inverse"])
def test_the_sandwich_on_shared_uneven_times(noise, engine, blocks_of):
    blocks_of(50)
    hours = uneven_hours(0)
    grid = (
        Window("150h")
        + Exponential("2d")
        + Exponential(theta=0.1)
        + jwerm.PowerLaw(0.8)
        + jwerm.Profile(np.tile(PROFILE, 4))
    )
    fits = jwerm.rolling(
        X, Y, grid, time=dated(hours), sample_weight=OWN, noise=noise, engine=engine
    )
    for t in range(60, 160, 9):
        later = ((hours[:, None] < hours) & (hours <= hours[t])).sum(axis=1)
        use = (hours <= hours[t]) & np.isfinite(X.sum(axis=1) + Y) & (OWN > 0)
        Z, y, age, rows = np.c_[np.ones(160), X][use], Y[use], (hours[t] - hours)[use], later[use]
        table = np.r_[np.tile(PROFILE, 4), np.zeros(160)]
        variance = 1 / OWN[use] if noise == "inverse" else np.ones(len(y))
        for g, v in enumerate(
            [age < 150, 0.5 ** (age / 48), np.exp(-0.1 * rows), (1.0 + rows) ** -0.8, table[rows]]
        ):
            w = v * OWN[use]
            solver = np.linalg.solve(Z.T * w @ Z, Z.T * w)
            leftover = np.eye(len(y)) - Z @ solver
            squares = w @ (leftover @ y) ** 2
            s2 = squares / (w @ leftover**2 @ variance)  # The expected sum of squares, over s2.
            np.testing.assert_allclose(fits.coefficients[t, g], solver @ y, rtol=1e-7)
            np.testing.assert_allclose(
                fits.standard_errors[t, g], np.sqrt(s2 * solver**2 @ variance), rtol=1e-7
            )
            np.testing.assert_allclose(
                [fits.residual_sd[t, g] ** 2, fits.r_squared[t, g], fits.n_eff[t, g]],
                [
                    s2,
                    1 - squares / (w @ (y - np.average(y, weights=w)) ** 2),
                    w.sum() ** 2 / (w @ w),
                ],
                rtol=1e-7,
            )


def test_the_errors_match_the_spread_of_the_estimates():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    fits = jwerm.rolling(X, X.sum(axis=1)[:, None] + rng.normal(size=(80, 3000)), Exponential(5))
    claimed = np.sqrt(np.mean(fits.standard_errors[-1, :, 0] ** 2, axis=0))
    np.testing.assert_allclose(claimed, fits.coefficients[-1, :, 0].std(axis=0), rtol=0.04)


@pytest.mark.parametrize("intercept", [True, False])
def test_windows_give_the_numbers_of_statsmodels(intercept, native):
    import statsmodels.regression.rolling as peers

    X, y = drifting(1, 300, gaps=False)
    design, own = np.c_[np.ones((300, int(intercept))), X], 1 + np.arange(300) % 4
    for peer, options in [
        (peers.RollingOLS(y, design, 60), {"min_rows": 60}),
        (peers.RollingWLS(y, design, 60, weights=own), {"sample_weight": own, "noise": "inverse"}),
    ]:
        fits = jwerm.rolling(X, y, Window(60), intercept=intercept, engine=native, **options)
        wanted, rows, at = (
            peer.fit(),
            slice(59 * ("noise" in options), None),
            slice(not intercept, None),
        )
        np.testing.assert_allclose(fits.coefficients[rows, 0, at], wanted.params[rows], rtol=1e-8)
        np.testing.assert_allclose(fits.standard_errors[rows, 0, at], wanted.bse[rows], rtol=1e-8)
        np.testing.assert_allclose(fits.r_squared[rows, 0], wanted.rsquared[rows], rtol=1e-8)


def test_a_large_offset_costs_no_digits():
    a, b = (
        jwerm.rolling(X + offset, Y + offset, Window(40) + Exponential(9)) for offset in (0, 1e8)
    )
    np.testing.assert_allclose(
        b.standard_errors[9:, :, 1:], a.standard_errors[9:, :, 1:], rtol=1e-5
    )
    np.testing.assert_allclose(b.r_squared[9:], a.r_squared[9:], atol=1e-6)


def test_what_is_not_identified_is_nan_and_the_rest_is_right():
    grid = Window(40) + Exponential(9)
    whole, fewer = jwerm.rolling(np.c_[X, 2 * X[:, 0]], Y, grid), jwerm.rolling(X, Y, grid)
    assert np.isnan(whole.standard_errors[:, :, [1, 4]]).all()
    np.testing.assert_allclose(
        whole.standard_errors[9:, :, [0, 2, 3]], fewer.standard_errors[9:, :, [0, 2, 3]]
    )
    exact = jwerm.rolling(*drifting(0, gaps=False), Window(4))
    assert np.isfinite(exact.coefficients[3:]).all()
    assert np.isnan(exact.standard_errors).all()


def test_a_panel_as_a_labelled_table():
    import pandas as pd

    X, y, time, series = panel()
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(len(y)) * 2).assign(
        t=time, s=series
    )
    fits = jwerm.rolling(frame, y, Window(30) + Expanding(), time="t", series="s")
    table, own = fits.to_pandas(), series == "s1"
    rows = table[(table.series == "s1") & (table.scheme == "full history")]
    alone = jwerm.rolling(X[own], y[own], Expanding())
    assert rows.index.equals(frame.index[own])
    np.testing.assert_array_equal(rows.time, time[own])
    np.testing.assert_allclose(
        rows[["coef_intercept", "coef_a", "coef_b", "coef_c"]], alone.coefficients[:, 0]
    )
    np.testing.assert_allclose(
        rows[["se_c", "r_squared"]], np.c_[alone.standard_errors[:, 0, 3], alone.r_squared]
    )
    assert fits.to_polars().columns == list(table)


@pytest.mark.parametrize("grid", [jwerm.Brown(0.1), jwerm.Profile(lambda age: 100 - age)])
def test_signed_weights_are_refused(grid):
    with pytest.raises(InputError, match="negative weights"):
        jwerm.rolling(X, Y, grid)


def is_shown(fits):
    """Where there is a fit. All of its figures must come and go together."""
    shown = fits.n_eff > 0
    for values in fits.coefficients, fits.standard_errors, fits.r_squared, fits.residual_sd:
        assert np.isnan(values[~shown]).all()
    return shown


@pytest.mark.exhaustive(either_engine="xla")
def test_a_fit_goes_when_its_rows_have_faded_and_comes_back(either_engine, blocks_of):
    blocks_of(64)
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    y = x + noise
    y[100:300] = np.nan
    hump = np.r_[np.zeros(5), np.full(25, 800), np.ones(300)]
    grid = Window(30) + Exponential([3, 20]) + Exponential(theta=0.1) + jwerm.PowerLaw(1.5)
    grid += jwerm.Profile(hump) + jwerm.Profile(lambda age: 7 * 0.9**age) + Expanding()
    fits = jwerm.rolling(x, y, grid, engine=either_engine)
    # The first age at which each weight is under a hundredth of its greatest, solved by hand.
    gone = 99 + np.array([30, 20, 133, 47, 21, 30, 44, 999])
    row = np.arange(10, 400)[:, None]
    np.testing.assert_array_equal(is_shown(fits)[10:], (row < gone) | (row >= 300))
    assert np.isfinite(fits.standard_errors[10:110]).all()
    exact = jwerm.fit(x, y, grid, engine=either_engine).coefficients
    np.testing.assert_allclose(fits.coefficients[-1], exact)
    assert np.isfinite(jwerm.fit(x[:299], y[:299], Exponential(20)).coefficients).all()


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("many_targets", [False, True])
def test_rows_fade_by_each_clock_in_a_shuffled_panel(pooled, many_targets):
    rng = np.random.default_rng(0)
    hours = rng.choice([0, 1, 5], 200).cumsum()
    x, y, own = rng.normal(size=200), rng.normal(size=(200, 3)), np.ones(200)
    y[40:120, 0], y[60:, 1], x[70:90], own[90:110] = np.nan, np.nan, np.nan, 0
    order = rng.permutation(200)
    hours, x, y, own = hours[order], x[order], y[order], own[order]
    time, series = hours.repeat(3), np.tile(np.arange(3), 200)
    grid = Exponential(3) + Exponential("2 steps") + Exponential("7h")
    if many_targets:
        options = {"time": dated(hours), "sample_weight": own}
        fits = jwerm.rolling(x, y, grid, pooled=pooled, **options)
    else:
        options = {"time": dated(time), "sample_weight": own.repeat(3), "series": series}
        fits = jwerm.rolling(x.repeat(3), y.ravel(), grid, pooled=pooled, **options)
    usable, expected = (np.isfinite(x[:, None] + y) & (own[:, None] > 0)).ravel(), []
    for now, name in zip(time, series, strict=True):
        past = (time <= now) & (pooled | (series == name))
        newest = time[past & usable].max()
        since = time[past & (time > newest)]
        halvings = np.array([len(since) / 3, len(set(since)) / 2, (now - newest) / 7])
        expected.append(0.5**halvings >= 0.01)
    assert not np.all(expected, axis=0).any()
    np.testing.assert_array_equal(is_shown(fits).reshape(600, 3), expected)


@pytest.mark.parametrize(
    ("half_life", "min_rows", "missing"), [(0.1, 1, 0), (20, 50, 0), (2, 1, 0.3)]
)
def test_ordinary_rows_lose_no_fit(half_life, min_rows, missing):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(500) < missing, np.nan, rng.normal(size=500))
    fits = jwerm.rolling(None, y, Exponential(half_life), min_rows=min_rows)
    for t in range(100, 500):
        rows = np.flatnonzero(~np.isnan(y[: t + 1]))
        mean = np.average(y[rows], weights=0.5 ** ((t - rows) / half_life))
        assert fits.coefficients[t, 0, 0] == pytest.approx(mean)


def exact_classic_errors(X, y):
    """Give the last row's errors and noise level under a half-life of 1, in rational numbers."""
    Z = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), X, y]))
    w, n = np.array([Fraction(1, 2**age) for age in range(len(y))][::-1]), X.shape[1] + 1
    A, B = Z.T * w @ Z, (Z.T * w**2 @ Z)[:n, :n]
    table = np.hstack([A[:n, :n], np.eye(n, dtype=int).astype(object)])
    for j in range(n):
        row = table[j] / table[j, j]
        table -= np.outer(table[:, j], row)
        table[j] = row
    inverse = table[:, n:]
    variance = (A[n, n] - A[n, :n] @ inverse @ A[n, :n]) / (w.sum() - np.trace(inverse @ B))
    return np.sqrt(np.append(variance * (inverse @ B @ inverse).diagonal(), variance).astype(float))


@pytest.mark.parametrize(("kind", "lost"), [("level", [0, 2]), ("zero", [2]), ("twin", [2, 3])])
def test_a_feature_that_stopped_moving_long_ago_gives_no_wrong_error(kind, lost):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(160, 3))
    X[30:, 1] = {"level": 3.7, "zero": 0, "twin": X[30:, 2]}[kind]
    y = X.sum(axis=1) + rng.normal(size=160)
    fits = jwerm.rolling(X, y, Exponential(1))
    found = np.column_stack([fits.standard_errors[:, 0], fits.residual_sd])
    for row, blank in (55, []), (114, lost), (159, lost):
        expected = exact_classic_errors(X[: row + 1], y[: row + 1])
        expected[blank] = np.nan
        np.testing.assert_allclose(found[row], expected, rtol=1e-6)
    assert np.isfinite(fits.coefficients[30:]).all()


def test_robust_errors_are_blank_too_for_a_feature_that_stopped_moving_long_ago():
    X = np.random.default_rng(2).normal(size=(160, 3))
    X[30:, 1] = 3.7
    errors = jwerm.rolling(X[:, :2], X.sum(axis=1), Exponential(2), errors="white").standard_errors
    assert np.isfinite(errors[20:90]).all()
    assert np.isnan(errors[110:, 0]).tolist() == [[True, False, True]] * 50
