"""Every family and penalty against a dense solve of the documented objective."""

import itertools
from functools import cache

import numpy as np
import pytest
from oracles import dense_fit, drifting, every_family, objective, row_weights

import jwerm
from jwerm import Linear

ALL = ["coefficients", "leverage"]


def dense_fits(X, y, by_age, settings, origins, known, intercept=True):
    """The oracle's answers by origin and scheme, wherever the problem is well posed."""
    compared = {}
    for t, (g, (f, penalties)) in itertools.product(
        origins, enumerate(itertools.product(by_age, settings))
    ):
        k = known(t)
        expected = dense_fit(X[:k], y[:k], row_weights(f, k), X[t], intercept, **penalties)
        if expected is not None:
            compared[t, g] = expected
    assert len(compared) > 0.8 * len(origins) * len(by_age) * len(settings)
    return compared


def check(result, compared):
    """Returns the oracle's predictions."""
    at, columns = tuple(np.transpose(list(compared))), list(zip(*compared.values(), strict=True))
    for name, values in zip(("coefficients", "predictions", "leverage"), columns, strict=True):
        if (actual := getattr(result, name)) is not None:
            np.testing.assert_allclose(actual[at], values, rtol=1e-8, atol=1e-8, err_msg=name)
    return np.array(columns[1])


@pytest.mark.exhaustive(engine="xla", intercept=False)
@pytest.mark.parametrize("intercept", [True, False])
def test_every_family_with_every_penalty(intercept, engine):
    (X, y), (grid, by_age) = drifting(0), every_family()
    X[100:, 1] *= 0.02  # Brown's negative weights on the older rows will now outweigh the newer.
    model = Linear(ridge=[0, 3], anchor=[0, 5], intercept=intercept)
    settings = [{"ridge": r, "anchor": a} for r in (0, 3) for a in (0, 5)]
    result = jwerm.walk_forward(X, y, grid, model, keep=ALL, engine=engine)
    origins = [t for t in range(8, 160, 7) if np.isfinite(X[t]).all()]
    expected = check(result, dense_fits(X, y, by_age, settings, origins, lambda t: t, intercept))
    assert np.isnan(expected).any(), "no signed fit was indefinite, so that was not tested"
    assert result.schemes.ridge[:4].tolist() == [0, 0, 3, 3]
    assert result.schemes.anchor[:4].tolist() == [0, 5, 0, 5]


def test_every_solver_without_an_intercept(either_engine):
    (X, y), grid = drifting(0), jwerm.Exponential(6) + jwerm.Brown(0.08)
    X[100:, 1] *= 0.02
    by_age = [lambda k: 0.5 ** (k / 6), lambda k: (2 - 0.08 * (k + 1)) * 0.92**k]
    model = Linear(ridge=[0, 3], anchor=[0, 5], intercept=False)
    settings = [{"ridge": r, "anchor": a} for r in (0, 3) for a in (0, 5)]
    result = jwerm.walk_forward(X, y, grid, model, keep=ALL, engine=either_engine)
    origins = [t for t in range(8, 160, 7) if np.isfinite(X[t]).all()]
    expected = check(result, dense_fits(X, y, by_age, settings, origins, lambda t: t, False))
    assert np.isnan(expected).any()


@cache
def late_fits(delay, every):
    (X, y), (grid, by_age) = drifting(1), every_family()
    settings = [{"ridge": r, "anchor": a} for r in (0, 3) for a in (0, 5)]
    origins = range(20, 160, 9)
    fits = dense_fits(X, y, by_age, settings, origins, lambda t: t - t % every - delay + 1)
    return X, y, grid, fits


@pytest.mark.exhaustive(engine="xla", every=10)
@pytest.mark.parametrize(("delay", "every"), [(1, 1), (4, 1), (1, 10), (7, 3)])
def test_delay_and_cadence_across_blocks(delay, every, engine, blocks_of):
    X, y, grid, fits = late_fits(delay, every)
    blocks_of(37)
    options = {"delay": delay, "refit_every": every, "engine": engine, "keep": ALL}
    result = jwerm.walk_forward(X, y, grid, Linear(ridge=[0, 3], anchor=[0, 5]), **options)
    check(result, fits)
    assert np.isnan(result.predictions[:delay]).all()


@cache
def boundary_fits(features, delay, every):
    X, y = drifting(features, 700, features)
    sizes = [s + 2 * features for s in (6, 15, 16, 17, 31, 32, 33, 63, 64, 65, 200, 333, 10**9)]
    halves = [10, 20, 30, 40, 50, 60, 70, 80, 90]
    by_age = [lambda k, s=s: 1.0 * (k < s) for s in sizes]
    by_age += [lambda k, h=h: 0.5 ** (k / h) for h in halves]
    origins = [*range(90, 700, 101), *range(511, 521)]
    fits = dense_fits(X, y, by_age, [{}], origins, lambda t: t - t % every - delay + 1)
    return X, y, jwerm.Window(sizes) + jwerm.Exponential(halves), fits


@pytest.mark.parametrize("keep", [(), ["leverage"], ALL])
@pytest.mark.parametrize("features", [1, 2, 5, 8, 23])
@pytest.mark.parametrize(("delay", "every"), [(1, 1), (3, 1), (2, 5)])
def test_widths_and_window_sizes_around_every_boundary(features, keep, delay, every, native):
    X, y, grid, fits = boundary_fits(features, delay, every)
    options = {"delay": delay, "refit_every": every, "keep": keep, "engine": native}
    check(jwerm.walk_forward(X, y, grid, **options), fits)


def test_a_window_too_long_for_one_tail_a_chunk(native):
    X, y = drifting(2, 40_000, 2)
    result = jwerm.walk_forward(X, y, jwerm.Window([9_001, 17_000]), Linear([0, 1]), engine=native)
    by_age = [lambda k, s=s: 1.0 * (k < s) for s in (9_001, 17_000)]
    origins = range(500, 40_000, 2_777)
    check(result, dense_fits(X, y, by_age, [{}, {"ridge": 1}], origins, lambda t: t))


@pytest.mark.exhaustive(engine="xla")
def test_fit_predicts_new_rows_and_stays_unchanged(engine):
    (X, y), (grid, by_age) = drifting(3), every_family()
    fitted = jwerm.fit(X, y, grid, Linear(ridge=[0, 3], anchor=[0, 5]), engine=engine)
    new = np.random.default_rng(0).normal(size=(5, 3))
    predictions, leverage = fitted.predict(new), fitted.leverage(new)
    for g, (f, ridge, anchor) in enumerate(itertools.product(by_age, (0, 3), (0, 5))):
        b, *expected = dense_fit(X, y, row_weights(f, 160), new[4], ridge=ridge, anchor=anchor)
        np.testing.assert_allclose(fitted.coefficients[g], b, rtol=1e-8)
        np.testing.assert_allclose([predictions[4, g], leverage[4, g]], expected, rtol=1e-8)
    np.testing.assert_array_equal(fitted.predict(new[4]), predictions[4:])
    assert fitted.engine == engine


@pytest.mark.exhaustive(engine="xla", intercept=False)  # The saddle point below has no intercept.
@pytest.mark.parametrize("intercept", [True, False])
def test_the_norm_ball_gives_the_global_minimum(intercept, engine):
    """The conditions that Moré and Sorensen show to be necessary and sufficient."""
    X, y = drifting(4)
    X[100:, 1] *= 0.02  # The negative weights on old rows now make the risk indefinite.
    X[:, 2] *= 1e4
    radii = [0.3, 2, 50]
    grid, model = jwerm.Brown(0.08) + jwerm.Window(40), Linear(0, 0, intercept, radius=radii)
    by_age = [lambda k: (2 - 0.08 * (k + 1)) * 0.92**k, lambda k: 1.0 * (k < 40)]
    result = jwerm.walk_forward(X, y, grid, model, keep="coefficients", engine=engine)
    seen, scale = set(), np.array([1, 1, 1, 1e4])[1 - intercept :]
    schemes = enumerate(itertools.product(by_age, radii))
    for t, (g, (f, radius)) in itertools.product(range(20, 160, 6), list(schemes)):
        H, c = objective(X[:t], y[:t], row_weights(f, t), intercept=intercept)
        b = result.coefficients[t, g, 1 - intercept :]
        slopes = np.r_[[0] * intercept, b[intercept:]]
        inside = np.linalg.norm(slopes) < radius * (1 - 1e-9)
        residual = (c - H @ b) / scale
        multiplier = 0 if inside else residual @ (slopes / scale) / np.sum((slopes / scale) ** 2)
        shifted = H + multiplier * np.diag(np.r_[[0] * intercept, 1, 1, 1])
        assert np.linalg.norm(slopes) <= radius * (1 + 1e-9)
        np.testing.assert_allclose(residual, multiplier * slopes / scale, atol=1e-6)
        assert multiplier >= 0
        assert np.linalg.eigvalsh(shifted / np.outer(scale, scale))[0] > -1e-8
        np.testing.assert_allclose(result.predictions[t, g], np.r_[[1] * intercept, X[t]] @ b)
        seen.add((inside, np.linalg.eigvalsh(H / np.outer(scale, scale))[0] > 0))
    assert seen == {(True, True), (False, True), (False, False)}


def test_the_norm_ball_leaves_a_saddle_point(engine):
    # The risk is 2 (b0 - 1)^2 - b1^2, flat in b1 at the saddle. On |b| = 2 it is least at b0 = 2/3.
    X, y = np.array([[0.0, 1], [1, 0], [1, 0]]), np.array([0.0, 1, 1])
    model = Linear(intercept=False, radius=[2, np.inf])
    ball, free = jwerm.fit(X, y, jwerm.Profile([1, 1, -1]), model, engine=engine).coefficients
    np.testing.assert_allclose(np.abs(ball), [0, 2 / 3, np.sqrt(4 - 4 / 9)])
    assert np.isnan(free).all()


@pytest.mark.parametrize("model", [Linear(), Linear(anchor=2)], ids=["plain", "anchored"])
def test_rank_loss(model, engine):
    rng = np.random.default_rng(5)
    x, noise = rng.normal(size=(2, 60))
    X = np.column_stack([x, np.full(60, 3.7), 2 * noise, noise + 1, np.zeros(60)])
    y = 3 * x + noise + rng.normal(size=60)
    fitted = jwerm.fit(X, y, jwerm.Expanding() + jwerm.Window(100), model, engine=engine)
    a, slope, shared = np.linalg.lstsq(np.column_stack([np.ones(60), x, noise]), y)[0]
    np.testing.assert_allclose(fitted.coefficients, [[np.nan, slope, *[np.nan] * 4]] * 2)

    new = [[1, 3.7, 4, 3, 0], [1, 9.9, 4, 3, 5], [1, 3.7, 4, 1, 0]]
    # A constant column has no effect, and two copies of one column share its effect evenly.
    expected = a + slope + shared * np.array([2, 2, 1])
    np.testing.assert_allclose(fitted.predict(new).T, [expected] * 2, rtol=1e-8)
    assert fitted.shrunk(new).T.tolist() == [[False, True, True]] * 2
    assert np.isinf(fitted.leverage(new)).T.tolist() == [[False, True, True]] * 2


def test_no_features_gives_the_weighted_mean(engine):
    y, grid = drifting(6, gaps=False)[1], jwerm.Window(50) + jwerm.Exponential(9) + jwerm.Brown(0.1)
    result = jwerm.walk_forward(None, y, grid, Linear(ridge=[0, 1], radius=1), engine=engine)
    np.testing.assert_allclose(result.predictions[-1], np.repeat(grid.matrix(159) @ y[:-1], 2))


def test_max_rows_cuts_a_power_law_and_says_how_much(either_engine):
    X, y = drifting(7)
    grid = jwerm.PowerLaw(0.5) + jwerm.Expanding()
    result = jwerm.walk_forward(X, y, grid, max_rows=30, engine=either_engine)
    by_age = [lambda k: (k < 30) / np.sqrt(1 + k), lambda k: np.ones(len(k))]
    check(result, dense_fits(X, y, by_age, [{}], range(20, 160, 13), lambda t: t))
    weights = 1 / np.sqrt(np.arange(1, 161))
    np.testing.assert_allclose(result.schemes.weight_lost, [weights[30:].sum() / weights.sum(), 0])
