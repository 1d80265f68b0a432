"""Basis expansions, against cell means and least squares on other libraries' columns."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer

import jwerm
from jwerm.backends.native import Native

GRID = jwerm.Window(300) + jwerm.Exponential(150) + jwerm.Expanding()
KINDS = ["step", "spline", "fourier", "polynomial"]


def wavy(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.uniform(-1, 1, (rows, 2)) * [1, 50] + [0, 1e3], rng.random(rows) < 0.3]
    curve = np.sin(3 * X[:, 0] + np.arange(rows) / 400) + ((X[:, 1] - 1e3) / 50) ** 2
    return X, curve + X[:, 2] + 0.2 * rng.normal(size=rows)


def columns(kind, size, X, first):
    """The same span by another route, with ranges from the first rows."""
    low, high = X[:first, :2].min(axis=0), X[:first, :2].max(axis=0)
    u = (X[:, :2] - low) / (high - low)
    if kind == "spline":
        curves = [SplineTransformer(size - 2, extrapolation="linear").fit(u[:first]).transform(u)]
    elif kind == "step":
        curves = [np.minimum(u * size, size - 1).astype(int) == cell for cell in range(size)]
    elif kind == "fourier":
        curves = [f(2 * np.pi * k * u) for k in range(1, 1 + size // 2) for f in (np.sin, np.cos)]
        curves.append(u)
    else:
        curves = [u**k for k in range(1, size)]
    return np.column_stack([np.ones(len(X)), *curves, X[:, 2]])


def least_squares(Z, y, w):
    return np.linalg.lstsq(Z * w[:, None] ** 0.5, y * w**0.5, rcond=1e-10)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_least_squares_on_the_expansion(kind):
    X, y = wavy()
    fitted = jwerm.fit(X, y, GRID, jwerm.Basis(kind, [5, 7]))
    expected = [
        (Z := columns(kind, size, X, 600)) @ least_squares(Z, y, w)
        for w in GRID.matrix(600)
        for size in (5, 7)
    ]
    np.testing.assert_allclose(fitted.predict(X).T, expected, atol=1e-8)
    assert fitted.schemes.label[1] == "window 300, size 7"
    assert (fitted.engine, fitted.coefficients) == (jwerm.fit(X, y, GRID).engine, None)


def test_a_scheme_that_leaves_a_size_does_not_disturb_the_others(monkeypatch):
    monkeypatch.setattr("jwerm.models.basis.learner._EARLY_ROWS", 64)
    X, y = wavy(400)
    grid = jwerm.Exponential([20, 30, 150, 1000])
    together = jwerm.walk_forward(X, y, grid, "spline").predictions
    for scheme, half_life in (0, 20), (3, 1000):
        alone = jwerm.walk_forward(X, y, jwerm.Exponential(half_life), "spline").predictions
        np.testing.assert_allclose(together[:, scheme], alone[:, 0], atol=1e-7)


def test_limits_give_the_waves_their_period():
    X = np.random.default_rng(0).uniform(0, 30, (200, 3))
    X[:, 1], later = X[:, 1] > 20, np.array([[-7, 0, 5], [100, 1, 9], [1e4, 1, 20]])
    y, expected = (np.cos(np.pi * Z[:, 0] / 6 + 1) + Z[:, 1] + Z[:, 2] for Z in (X, later))
    model = jwerm.Basis("fourier", 5, limits=[(0, 24), (0, 1), None])
    fitted = jwerm.fit(X, y, jwerm.Expanding(), model)
    np.testing.assert_allclose(fitted.predict(later)[:, 0], expected)
    assert not fitted.shrunk(later).any()


def test_a_trend_or_a_long_tail_is_not_taken_for_drift():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    trend = jwerm.backtest(np.arange(2000), np.arange(2000) / 100 + noise, model="spline")
    assert not trend.forgetting_helps
    fitted = jwerm.fit(np.exp(2 * x), np.exp(2 * x) + noise, jwerm.Expanding(), "spline:4")
    np.testing.assert_allclose(fitted.predict([300, 400])[:, 0], [300, 400], atol=3)


def test_nor_is_an_overconfident_curve():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(600, 4))
    y = 2 * X[:, 0] + rng.logistic(size=600) > 0
    result = jwerm.backtest(X, y, jwerm.Exponential([16, 64]), "spline", loss="logistic")
    assert not result.forgetting_helps
    assert result.baseline_loss < np.log(2)


@pytest.mark.filterwarnings("ignore:.C. was deprecated")
def test_a_convex_loss_on_the_expansion():
    X, y = wavy()
    y, Z = y + np.random.default_rng(1).logistic(size=600) > 0.6, columns("spline", 5, X, 600)
    model = LogisticRegression(C=np.inf, tol=1e-10, max_iter=2000)
    expected = model.fit(Z, y, sample_weight=600 * GRID.matrix(600)[1]).predict_proba(Z)[:, 1]
    found = jwerm.fit(X, y, GRID, jwerm.Basis("spline", 5), loss="logistic").predict(X)[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["step", "spline"])
def test_a_walk_takes_its_knots_from_the_warm_up(kind, either_engine):
    X, y = wavy(330)
    walk = jwerm.walk_forward(
        X, y, jwerm.Exponential(150), jwerm.Basis(kind, 5), delay=2, engine=either_engine
    )
    assert np.isnan(walk.predictions[:32]).all()
    assert np.isfinite(walk.predictions[32:]).all()
    Z = columns(kind, 5, X, 31)
    for row in 140, 329:
        b = least_squares(Z[: row - 1], y[: row - 1], 2 ** (np.arange(row - 1) / 150))
        assert walk.predictions[row, 0] == pytest.approx(Z[row] @ b, abs=1e-6)


def test_each_scheme_has_the_papers_number_of_steps():
    x, y = np.random.default_rng(0).random((2, 1100))
    grid = jwerm.Window([8, 27, 28, 1000]) + jwerm.Exponential(50) + jwerm.Expanding()
    model, sizes = jwerm.Basis("step", limits=(0, 1)), [2, 3, 4, 10, 6, 11]
    assert np.ceil(grid.n_eff(1100) ** (1 / 3) - 1e-9).tolist() == sizes
    fitted, walk = jwerm.fit(x, y, grid, model), jwerm.walk_forward(x, y, grid, model)
    assert fitted.schemes["size"].tolist() == walk.schemes["size"].tolist() == sizes

    def cell_mean(w, size, at):
        return np.average(y[: len(w)], weights=w * ((x[: len(w)] * size) // 1 == at * size // 1))

    expected = [cell_mean(*both, 0.3) for both in zip(grid.matrix(1100), sizes, strict=True)]
    np.testing.assert_allclose(fitted.predict([0.3])[0], expected)
    for row, size in (64, 4), (120, 5), (512, 8), (1099, 11):  # Full history has grown on the way.
        assert walk.predictions[row, -1] == pytest.approx(cell_mean(np.ones(row), size, x[row]))


def test_a_backtest_sweeps_the_rows_once_for_each_size(monkeypatch):
    kernels, launch = [], Native.launch

    def counted(self, call, *arguments):
        kernels.append(call)
        return launch(self, call, *arguments)

    monkeypatch.setattr(Native, "launch", counted)
    x, y = np.random.default_rng(0).random((2, 5000))
    result = jwerm.backtest(x, y, model="step", engine="native")
    assert result.schemes["size"].max() == 17
    assert len(kernels) == len(range(2, 18)) + 2  # The fences and the mix take one call each.


@pytest.mark.parametrize("ridge", [0, 1])
def test_leverage_under_row_weights_is_that_of_the_linear_model(ridge):
    x, y, weights = np.random.default_rng(0).uniform(0, 3, (3, 100))
    options = {"weights": GRID, "sample_weight": weights, "keep": "leverage"}
    found = jwerm.walk_forward(
        x, y, model=jwerm.Basis("step", 3, ridge=ridge, limits=(0, 3)), **options
    )
    expected = jwerm.walk_forward(
        1.0 * (x[:, None] >= [1, 2]), y, model=jwerm.Linear(ridge), **options
    )
    np.testing.assert_allclose(found.leverage[31:], expected.leverage[31:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_an_empty_cell_and_a_far_value_are_sensible(kind, loss):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 0.3, 150), rng.uniform(0.7, 1, 150)]
    y = 100 + np.sin(np.pi * x) ** 2 + 0.05 * rng.normal(size=300)
    fitted = jwerm.fit(x, y, jwerm.Expanding(), jwerm.Basis(kind, 15), loss=loss)
    asked = np.array([0.42, 0.5, 0.58, -1e9, 1e9])
    assert fitted.shrunk(asked[1:2]).all()
    assert fitted.shrunk(asked[3:]).all()
    assert not fitted.shrunk(x).any()
    np.testing.assert_allclose(fitted.predict(asked)[:, 0], [100.7] * 3 + [100] * 2, atol=0.7)
    assert np.isnan(fitted.predict([np.nan])).all()


def test_ranges_survive_a_bad_cell_a_late_feature_and_a_trend():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 3))
    X[:, 0] += np.arange(1500) / 500
    X[:100, 1] = 0
    y = np.sin(2 * X).sum(axis=1) + 0.1 * rng.normal(size=1500)
    X[5, 2] = 1e9
    walk = jwerm.walk_forward(X, y, jwerm.Window(400), jwerm.Basis("spline"))
    assert np.mean((walk.predictions[700:, 0] - y[700:]) ** 2) < 3 * 0.1**2


def test_curves_beat_a_line_on_a_drifting_curve():
    X, y = wavy(1500)
    line = jwerm.backtest(X, y).forecast_loss
    for kind in KINDS:
        result = jwerm.backtest(X, y, model=kind)
        assert result.forecast_loss < 0.5 * line
        assert result.forgetting_helps


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"model": jwerm.Basis("wavelet")}, "kind is 'wavelet'"),
        (lambda: {"model": jwerm.Basis("step", [4, 0.5])}, r"size\[1\] is 0.5"),
        (lambda: {"model": jwerm.Basis("step", 900)}, "2,697 columns"),
        (lambda: {"model": jwerm.Basis(limits=(1, 0))}, "low under high"),
        (lambda: {"model": jwerm.Basis(limits=[(0, 1)] * 2)}, "2 pairs but there are 3 features"),
        (lambda: {"model": "spline:many"}, "model is 'spline:many'; choose from"),
        (lambda: {"model": "step", "keep": "coefficients"}, "Basis gives none"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(jwerm.InputError, match=message):
        jwerm.walk_forward(*wavy(50), GRID, **make())
