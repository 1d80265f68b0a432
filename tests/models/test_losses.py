"""Linear fits under each convex loss, against scikit-learn, statsmodels and SciPy."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import PROFILE, dated, row_weights, uneven_hours
from scipy import optimize, special
from sklearn import linear_model, metrics

import jwerm
from jwerm.models.linear.convex_schemes import Refits

GRID = (
    jwerm.Window(60)
    + jwerm.Exponential([25, 90])
    + jwerm.Expanding()
    + jwerm.PowerLaw(0.5)
    + jwerm.Profile(np.tile(PROFILE, 9))
)
BY_AGE = [
    lambda k: 1.0 * (k < 60),
    *(lambda k, h=h: 0.5 ** (k / h) for h in (25, 90)),
    lambda k: np.ones(len(k)),
    lambda k: (1 + k) ** -0.5,
    lambda k: np.r_[np.tile(PROFILE, 9), np.zeros(len(k))][k],
]
OF_SCORE = {
    "logistic": lambda s, y: np.logaddexp(0, s) - y * s,
    "poisson": lambda s, y: np.exp(s) - y * s,
    "huber:0.5": lambda s, y: special.huber(0.5, s - y),
    "pinball:0.9": lambda s, y: np.maximum(0.9 * (y - s), 0.1 * (s - y)),
    "absolute": lambda s, y: np.abs(s - y),
}
SCORE_OF = {"logistic": special.logit, "poisson": np.log}


def sample(loss, rows=230, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3)) @ (np.eye(3) + 0.4)
    signal = X @ [0.6, -0.4, 0] + np.linspace(-0.5, 0.5, rows) * X[:, 2]
    if loss == "logistic":
        return X, 1.0 * (signal + rng.logistic(size=rows) > 0)
    if loss == "poisson":
        return X, 1.0 * rng.poisson(np.exp(1 + signal))
    return X, signal + rng.standard_t(2, rows)


def theirs(loss, X, y, w):
    """Intercept and slopes by another library."""
    if loss.startswith("huber"):
        Z = np.c_[np.ones(len(y)), X]
        found = optimize.least_squares(
            lambda b: Z @ b - y,
            np.zeros(Z.shape[1]),
            loss=lambda z: (
                w * np.where(z > 1, [2 * z**0.5 - 1, z**-0.5, -0.5 * z**-1.5], [z, z**0, 0 * z])
            ),
            f_scale=0.5,
            ftol=1e-14,
            xtol=1e-14,
        )
        return found.x
    newton = {"solver": "newton-cholesky", "tol": 1e-10}
    model = {
        "logistic": linear_model.LogisticRegression(C=np.inf, **newton),
        "poisson": linear_model.PoissonRegressor(alpha=0, **newton),
        "pinball:0.9": linear_model.QuantileRegressor(quantile=0.9, alpha=0),
        "absolute": linear_model.QuantileRegressor(alpha=0),
    }[loss]
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y, sample_weight=w)
    return np.r_[model.intercept_, model.coef_.ravel()]


def risk(loss, b, X, y, w):
    return w @ OF_SCORE[loss](b[0] + X @ b[1:], y) / w.sum()


def assert_optimal(loss, b, X, y, w):
    best = risk(loss, theirs(loss, X, y, w), X, y, w)
    assert best - 1e-6 < risk(loss, b, X, y, w) < best + 1e-8


@pytest.mark.parametrize("loss", OF_SCORE)
def test_a_fit_is_the_minimum(loss, engine):
    (X, y), own = sample(loss), np.random.default_rng(1).choice([0, 0.5, 1, 3], 230)
    fitted = jwerm.fit(X, y, GRID, loss=loss, sample_weight=own, engine=engine)
    assert fitted.converged.all()
    for b, by_age in zip(fitted.coefficients, BY_AGE, strict=True):
        assert_optimal(loss, b, X, y, own * row_weights(by_age, 230))
    scores = SCORE_OF.get(loss, np.asarray)(fitted.predict(X))
    np.testing.assert_allclose(scores, np.c_[np.ones(230), X] @ fitted.coefficients.T, atol=1e-9)


@pytest.mark.parametrize("loss", OF_SCORE)
def test_a_warm_start_reaches_the_same_minimum(loss):
    X, y = sample(loss, 1100)
    y[[100, 701, 1096]] = np.nan
    walk = jwerm.walk_forward(X, y, GRID, loss=loss, delay=3, keep="coefficients")
    assert walk.converged[100:].all()
    for row, scheme in (151, 0), (704, 1), (1099, 3), (1099, 5):
        known = np.flatnonzero(np.isfinite(y[: row - 2]))
        w = row_weights(BY_AGE[scheme], row - 2)[known]
        assert_optimal(loss, walk.coefficients[row, scheme], X[known], y[known], w)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber:0.5", "pinball:0.9"])
def test_the_penalties_are_those_of_the_manual(loss, either_engine):
    X, y = sample(loss)
    model = jwerm.Linear(ridge=3, anchor=5)
    (b,) = jwerm.fit(X, y, jwerm.Window(60), model, loss=loss, engine=either_engine).coefficients
    S, whole = np.cov(X.T, bias=True), theirs(loss, X, y, np.ones(230))[1:]
    unit = {"logistic": 1, "poisson": y.std(), "huber:0.5": 0.5 / y.std()}.get(loss, 1 / y.std())

    def objective(b):
        penalty = 3 * np.diag(S) @ b[1:] ** 2 + 5 * (b[1:] - whole) @ S @ (b[1:] - whole)
        return 60 * risk(loss, b, X[-60:], y[-60:], np.ones(60)) + unit * penalty

    steps = np.random.default_rng(0).normal(size=(300, 4)) * np.logspace(-5, 0, 300)[:, None]
    assert min(map(objective, b + steps)) > objective(b) - 1e-7


@pytest.mark.parametrize("rows", [*range(20, 29), 1023, 1024, 1025, 1033, 2051])
def test_every_length_at_every_vector_width(rows, native):
    X, y = sample("poisson", rows)
    grid, w = jwerm.Exponential(900), 2 ** (np.arange(rows) / 900)
    (b,) = jwerm.fit(X, y, grid, loss="poisson", engine=native).coefficients
    Z = np.c_[np.ones(rows), X]
    np.testing.assert_allclose(w * (np.exp(Z @ b) - y) @ Z / rows, 0, atol=1e-7)


@pytest.mark.parametrize("features", [7, 8, 18])
@pytest.mark.parametrize("ridge", [0, 2])
def test_every_number_of_columns_at_every_vector_width(features, ridge, native):
    rng = np.random.default_rng(features)
    X = rng.normal(size=(300, features)) @ (np.eye(features) + 0.2)
    X[:, 4] = X[:, 1] - X[:, 2]
    y = 1.0 * (X[:, 0] + 2 * rng.logistic(size=300) > 0)
    fitted = jwerm.fit(X, y, jwerm.Expanding(), jwerm.Linear(ridge), loss="logistic", engine=native)
    errors = fitted.predict(X)[:, 0] - y
    pull = 2 * ridge * X.var(axis=0) * fitted.coefficients[0, 1:] if ridge else 0
    np.testing.assert_allclose(np.r_[errors.sum(), errors @ X + pull], 0, atol=1e-5)


def test_the_default_refits_eight_half_lives_twice_in_each():
    X, y = sample("logistic", 400)
    result = jwerm.backtest(X, y, loss="logistic", keep="coefficients")
    (scheme,) = np.flatnonzero((result.schemes.half_life == 16) & (result.schemes.ridge > 0))
    path = result.coefficients[:, scheme]
    refits = 201 + np.flatnonzero(np.diff(path[200:, 1]))
    assert set(np.diff(refits)) == {8}
    known, b = refits[-1], path[refits[-1]]
    Z, w = np.c_[np.ones(400), X][known - 128 : known], 2 ** (np.arange(-127, 1) / 16)
    pull = 2 / 8 * np.r_[0, X[:known].var(axis=0)] * b
    slope = w * (special.expit(Z @ b) - y[known - 128 : known]) @ Z
    np.testing.assert_allclose(slope + pull, 0, atol=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "huber:0.5"])
@pytest.mark.parametrize("count", [3, 5])
def test_penalties_that_are_searched_together_each_reach_their_minimum(loss, count, native):
    X, y = sample(loss, 45)
    X, ridges = np.c_[X, np.ones(45)], 0.05 * 4.0 ** np.arange(count)
    fitted = jwerm.fit(X, y, jwerm.Exponential(9), jwerm.Linear(ridges), loss=loss, engine=native)
    found = fitted.predict(X)
    errors = found - y[:, None] if loss == "logistic" else np.clip(found - y[:, None], -0.5, 0.5)
    slope = errors.T * 2 ** (np.arange(-44, 1) / 9) @ np.c_[np.ones(45), X[:, :3]]
    unit = 1 if loss == "logistic" else 0.5 / y.std()
    slope[:, 1:] += 2 * unit * ridges[:, None] * X[:, :3].var(axis=0) * fitted.coefficients[:, 1:4]
    np.testing.assert_allclose(slope, 0, atol=1e-5)
    assert np.isnan(fitted.coefficients[:, 4]).all()


def test_a_nearly_kinked_fit_does_not_depend_on_the_other_penalties(native):
    """The median of 30 rows is not unique, so the width of the rounded kink decides it."""
    X, y = sample("huber:0.5", 80)

    def walk(ridge):
        model, settings = jwerm.Linear(ridge), {"loss": "huber:1e-9", "engine": native}
        return jwerm.walk_forward(X, y, jwerm.Window(30), model, **settings).predictions

    np.testing.assert_allclose(walk([0.1, 100]), np.hstack([walk(0.1), walk(100)]), atol=1e-6)


class Stepping(jwerm.Linear):
    """Its steps may be so long that a short history takes them."""

    refits = Refits(patience=16, baseline_patience=2048, baseline_longest_step=0.2, half_lives=8)


@pytest.mark.parametrize("loss", ["logistic", "huber:0.5"])
def test_full_history_is_a_minimum_or_one_short_step_from_the_last(loss, either_engine):
    X, y = sample(loss)
    X[:, 2] = np.arange(230) >= 200  # The rank changes late.
    settings = {"loss": loss, "engine": either_engine, "keep": "coefficients"}
    path = jwerm.walk_forward(X, y, jwerm.Expanding(), Stepping(1), **settings).coefficients[:, 0]
    path, Z = np.nan_to_num(path), np.c_[np.ones(230), X]

    def newton_step(b, known):
        score, unit = Z[:known] @ b, 1 if loss == "logistic" else 0.5 / y[:known].std()
        errors, chance = score - y[:known], special.expit(score)
        slope = chance - y[:known] if loss == "logistic" else errors.clip(-0.5, 0.5)
        curvature = chance * (1 - chance) if loss == "logistic" else abs(errors) < 0.5
        P = 2 * unit * np.diag(Z[:known].var(axis=0))
        hessian = Z[:known].T * curvature @ Z[:known] + P
        return -np.linalg.pinv(hessian) @ (slope @ Z[:known] + P @ b)

    searches = [16]  # No fit to so few rows is a step.
    for known in range(17, 230):
        last = path[searches[-1]]
        step = newton_step(last, known)
        is_short = abs(Z[max(known - 33, 0) : known] @ step).max() <= (
            0.2 if loss == "logistic" else 0.1
        )
        if is_short and 16 * known < 17 * searches[-1] and known != 201:
            np.testing.assert_allclose(path[known], last + step, atol=1e-9)
        else:
            np.testing.assert_allclose(newton_step(path[known], known), 0, atol=1e-5)
            searches.append(known)
    assert len(searches) < 170


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber:0.5"])
def test_the_default_baseline_stays_by_the_minimum_in_any_blocks(loss, blocks_of):
    X, y = sample(loss, 900)
    y[7::50] = np.nan
    found = []
    for rows in 900, 211:
        blocks_of(rows)
        result = jwerm.backtest(X, y, loss=loss, keep="predictions")
        found.append(result.predictions)
    np.testing.assert_array_equal(*found)
    own = jwerm.Linear(anchor=result.schemes.anchor[-4])
    exact = jwerm.walk_forward(X, y, jwerm.Expanding(), own, loss=loss).predictions[:, 0]
    np.testing.assert_allclose(found[0][100:, -4], exact[100:], rtol=2e-3, atol=2e-3)


def test_durations_and_max_rows(either_engine):
    (X, y), hours = sample("logistic"), uneven_hours(0, 230, ties=False)
    grid, age = jwerm.Exponential("4d") + jwerm.Window("9d"), hours[-2] - hours[:-1]
    options = {"time": dated(hours), "max_rows": 150, "refit_every": 229, "keep": "coefficients"}
    walk = jwerm.walk_forward(X, y, grid, loss="logistic", **options, engine=either_engine)
    for b, w in zip(walk.coefficients[-1], (0.5 ** (age / 96), 1.0 * (age < 216)), strict=True):
        assert_optimal("logistic", b, X[79:-1], y[79:-1], w[79:])
    assert walk.schemes.weight_lost[0] > 0


@pytest.mark.parametrize("loss", ["logistic", "poisson", "pinball:0.9"])
def test_units_offsets_and_repeated_columns_change_nothing(loss, engine):
    X, y = sample(loss)
    X = X.round(3) * 1000
    plain = jwerm.fit(X, y, GRID, loss=loss, engine=engine).predict(X)
    moved = X * [2.0**-60, 1, 2.0**40] + [0, 1e9, 0]
    np.testing.assert_allclose(
        jwerm.fit(moved, y, GRID, loss=loss, engine=engine).predict(moved), plain, atol=1e-6
    )
    if engine != "xla":  # Another width would compile again.
        wide = np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(230, 7.0)]
        fitted = jwerm.fit(wide, y, GRID, loss=loss, engine=engine)
        np.testing.assert_allclose(fitted.predict(wide), plain, atol=1e-6)
        assert np.isnan(fitted.coefficients[0]).tolist() == [True, True, True, False, True, True]
        assert not fitted.shrunk(wide).any()
        assert fitted.shrunk(wide[:1] + np.eye(5)[[0, 4]]).all()


def test_the_engines_agree_where_rank_is_lost():
    X, y = sample("huber:0.5", 40)
    X[:20, 2] = 1
    keep, grid = ["coefficients", "leverage"], jwerm.Window([3, 12])
    a, b = (
        jwerm.walk_forward(X, y, grid, loss="huber:0.5", keep=keep, engine=name)
        for name in ("auto", "xla")
    )
    squares = jwerm.walk_forward(X, y, grid, keep=keep)
    np.testing.assert_allclose(a.predictions[:, 0], squares.predictions[:, 0], atol=1e-6)
    for name in "predictions", "shrunk", *keep:
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), atol=1e-6, rtol=1e-6)
    np.testing.assert_allclose(a.leverage, squares.leverage, rtol=1e-6)
    np.testing.assert_array_equal(np.isnan(a.coefficients), np.isnan(squares.coefficients))


@pytest.mark.parametrize("loss", ["huber:0.5", "pinball:0.9"])
def test_the_size_of_an_outlier_is_of_no_account(loss, either_engine):
    X, y = sample(loss)
    fits = []
    for y[[200, 222]] in 1e3, 1e14:
        fits.append(
            jwerm.fit(X, y, GRID + jwerm.Window(25), loss=loss, engine=either_engine).coefficients
        )
    np.testing.assert_allclose(*fits, atol=1e-6)


@pytest.mark.parametrize(
    "case", ["complete", "one flag", "one class", "no counts", "flag, no counts"]
)
def test_a_separable_fit_says_so_and_stays_sane(case, engine):
    loss = "poisson" if "counts" in case else "logistic"
    X, y = sample(loss)
    X[:, 2] = np.arange(230) % 9 == 0
    y = 1.0 * (X[:, 0] > 0) if case == "complete" else y * (X[:, 2] == 0) * ("flag" in case)
    with pytest.warns(jwerm.FitWarning, match="Window 60 and 5 more had rows that are separable"):
        fitted = jwerm.fit(X, y, GRID, loss=loss, engine=engine)
    assert fitted.separable.all()
    assert not fitted.converged.any()
    assert "separable" in repr(fitted)
    assert np.abs(fitted.coefficients).max() < 15
    if "flag" not in case and case != "complete":
        np.testing.assert_allclose(fitted.predict(X[-60:].mean(axis=0))[0, 0], 0.5 / 61)


def test_a_fit_that_does_not_converge_says_so():
    X, y = sample("absolute")
    with pytest.warns(jwerm.FitWarning, match="did not converge"):
        fitted = jwerm.fit(X, y, jwerm.Expanding(), loss=lambda p, y: y - p)
    assert (fitted.converged.tolist(), fitted.schemes.unconverged.tolist()) == ([False], [1])


def test_a_function_serves_as_the_loss_and_as_the_score():
    def pinball(prediction, target):
        return jnp.maximum(0.9 * (target - prediction), 0.1 * (prediction - target))

    X, y = sample("pinball:0.9", 120)
    own, named = (
        jwerm.backtest(X, y, jwerm.Exponential([9, 40]), loss=f) for f in (pinball, "pinball:0.9")
    )
    assert (own.engine, own.score, own.schemes.unconverged.sum()) == ("xla", "pinball", 0)
    np.testing.assert_allclose(own.loss, named.loss, rtol=1e-4)
    np.testing.assert_allclose(own.forecast_loss, named.forecast_loss, rtol=1e-3)
    fitted = jwerm.fit(X, y, GRID, loss=pinball)
    assert risk("pinball:0.9", fitted.coefficients[3], X, y, y**0) < 1e-6 + risk(
        "pinball:0.9", theirs("pinball:0.9", X, y, y**0), X, y, y**0
    )


@pytest.mark.parametrize("mean", [100, 1e7])
def test_a_function_may_have_a_link_of_its_own(mean):
    X, y = sample("poisson")
    y = mean * np.exp(0.3 * X[:, 0]) * np.random.default_rng(0).gamma(3, 1 / 3, 230)
    fitted = jwerm.fit(X, y, jwerm.Expanding(), loss=gamma)
    model = linear_model.GammaRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(fitted.coefficients[0], [model.intercept_, *model.coef_], atol=1e-6)


def gamma(score, target):
    return target * jnp.exp(-score) + score


def test_a_function_with_no_slope_can_score():
    X, y = sample("logistic")
    scores = "zero-one", lambda p, y: (p > 0.5) != (y > 0.5)
    a, b = (jwerm.backtest(X, y, GRID, loss="logistic", score=score) for score in scores)
    assert a.forecast_loss == b.forecast_loss
    with pytest.raises(jwerm.InputError, match="no slope"):
        jwerm.fit(X, y, GRID, loss=scores[1])


def test_a_wild_poisson_mean_does_not_carry_the_mix_away():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(1500, 3))
    y = rng.poisson(np.exp(0.5 * X[:, 0] + 1))
    result = jwerm.backtest(np.exp(X), y, model=jwerm.Linear(), loss="poisson", level=90)
    assert result.forecast_loss < 1.1 * result.baseline_loss
    assert np.nanmin(result.interval(90)[0]) == 0


@pytest.mark.parametrize("model", [None, jwerm.Linear()])
def test_nor_does_an_unfamiliar_row_on_which_all_are_wild(model):
    X, y = sample("poisson")
    X[[100, 200], 0] = 25, 27
    y[100] = np.nan
    result = jwerm.backtest(X, y, model=model, loss="poisson", delay=2)
    assert jwerm.walk_forward(X, y, jwerm.Expanding(), loss="poisson").predictions[100] > 1e5
    assert result.forecast[100] < 10.001 * y[:99].max()
    assert result.baseline_loss < 10


@pytest.mark.parametrize(("loss", "value"), [("pinball", 1), ("poisson", 0), ("logistic", 1)])
def test_a_constant_target_gains_nothing(loss, value):
    result = jwerm.backtest(sample(loss)[0], np.full(230, value), loss=loss)
    assert (result.forgetting_helps, result.gain) == (False, (0, 0, 0))


METRICS = {
    ("logistic", None): metrics.log_loss,
    ("logistic", "zero-one"): lambda y, p: metrics.zero_one_loss(y, p > 0.5),
    ("logistic", "squared"): metrics.brier_score_loss,
    ("poisson", None): lambda y, p: metrics.mean_poisson_deviance(y, p) / 2,
    ("pinball:0.9", None): lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.9),
    ("huber:0.5", None): lambda y, p: special.huber(0.5, y - p).mean(),
    ("squared", "absolute"): metrics.mean_absolute_error,
}


@pytest.mark.parametrize(("loss", "score"), METRICS)
def test_a_backtest_reports_its_score(loss, score):
    X, y = sample(loss, 600)
    result = jwerm.backtest(
        X, y, GRID, loss=loss, score=score, keep="predictions", current=jwerm.Window(60)
    )
    rows, metric = result.scored, METRICS[loss, score]
    assert result.forecast_loss == pytest.approx(metric(y[rows], result.forecast[rows]))
    np.testing.assert_allclose(
        result.loss, [metric(y[rows], p) for p in result.predictions[rows].T]
    )
    unscreened = jwerm.walk_forward(X, y, GRID, loss=loss).predictions[rows].T
    expected = [metric(y[rows], p) for p in unscreened[[3, 0]]]
    assert (result.baseline_loss, result.current_loss) == pytest.approx(expected)
    assert result.forecast_loss < min(1.1 * result.loss.min(), result.last_value_loss)
    assert ("squared error" in str(result)) == (score == "squared")


@pytest.mark.parametrize("loss", ["logistic", "poisson", "pinball:0.9"])
def test_the_engines_mix_alike(loss):
    X, y = sample(loss, 90)
    grid = jwerm.Exponential([9, 40])
    a, b = (jwerm.backtest(X, y, grid, loss=loss, engine=name) for name in ("auto", "xla"))
    np.testing.assert_allclose(a.forecast, b.forecast, atol=1e-5)


def test_the_leader_follows_the_score():
    X, y = sample("absolute", 400)
    y[40::37] *= 30
    result = jwerm.backtest(X, y, GRID, loss="absolute", select="leader", keep="predictions")
    totals = np.abs(result.predictions - y[:, None])[result.scored].cumsum(axis=0)
    np.testing.assert_array_equal(result.leader[result.scored][50:], totals.argmin(axis=1)[49:-1])


@pytest.mark.parametrize("loss", ["logistic", "poisson", "pinball:0.9"])
def test_the_default_follows_a_break_and_shrugs_off_a_bad_cell(loss):
    X, y = sample(loss, 1500)
    X[750:] *= -1
    clean = jwerm.backtest(X, y, loss=loss)
    assert clean.forgetting_helps
    X[300, 0] = 1e9
    spoilt = jwerm.backtest(X, y, loss=loss)
    assert set(spoilt.set_aside) - set(clean.set_aside) == {300}
    late = [METRICS[loss, None](y[900:], result.forecast[900:]) for result in (spoilt, clean)]
    assert late[0] == pytest.approx(late[1], rel=0.02)
    if loss == "pinball:0.9":
        assert np.mean(y[100:] < clean.forecast[100:]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "loss is 'hinge'; choose from"),
        ({"loss": "pinball:90"}, "quantile is 90; give a share"),
        ({"loss": "huber:x"}, "delta is 'x'"),
        ({"loss": "zero-one"}, "no slope"),
        ({"loss": "logistic"}, r"y holds -?\d.* in row \d+, but the log loss takes 0 and 1"),
        ({"loss": "poisson"}, "Poisson loss takes counts"),
        ({"score": "zero-one"}, "zero-one loss takes 0 and 1"),
        ({"loss": lambda p, y: np.abs(np.asarray(p))}, "write it as f"),
        ({"score": lambda p, y: p - y}, "must be finite and 0 or more"),
        ({"loss": "huber", "weights": jwerm.Brown(0.1)}, "Brown.* has negative weights"),
        ({"loss": "huber", "model": jwerm.Linear(radius=1)}, "radius is for the squared loss"),
        ({"loss": "huber", "select": "gradient"}, "Gradient tuning is for Linear"),
        ({"loss": "logistic", "level": 90}, "itself a probability"),
        ({"seed": [1, 2]}, "only networks cross seeds"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(jwerm.InputError, match=message):
        jwerm.backtest(*sample("absolute", 60), **options)
