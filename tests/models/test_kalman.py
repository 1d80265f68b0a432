"""Kalman filters, against statsmodels, direct solves and their own traced form."""

import jax
import numpy as np
import pytest
from oracles import dated, drifting
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from statsmodels.tsa.statespace.initialization import Initialization
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import jwerm
from jwerm import Expanding, InputError, Kalman

X, Y = drifting(0)
OWN = np.random.default_rng(1).uniform(0.5, 2, len(Y))
HOURS = np.random.default_rng(2).integers(1, 6, len(Y)).cumsum()
ALL = Expanding()


def filtered(level, slopes, persistence, error, gaps):
    """statsmodels' states after each row: the level, the error and the slopes."""
    n, k = len(Y), X.shape[1] + 2
    is_complete = np.isfinite(X.sum(axis=1) + Y)
    model = KalmanFilter(k_endog=1, k_states=k, selection=np.eye(k), tolerance=0)
    model.bind(np.where(is_complete, Y, np.nan)[:, None].copy())
    model["design"] = np.c_[np.ones((n, 2)), np.nan_to_num(X)].T[None]
    model["obs_cov"] = 1 / OWN[None, None]
    gaps = np.append(gaps, 1)
    decay, ones = persistence**gaps, np.ones(n)
    model["transition"] = np.eye(k)[..., None] * np.array([ones, decay, *[ones] * (k - 2)])
    noise = [level * gaps, error * (1 - decay**2), *[slopes * gaps] * (k - 2)]
    model["state_cov"] = np.eye(k)[..., None] * np.array(noise)
    start = Initialization(k)
    start.set(0, "diffuse")
    start.set((1, k), "known", stationary_cov=np.diag([error, *[1] * (k - 2)]))
    model.initialize(start)
    return model.filter().filtered_state.T


@pytest.mark.parametrize(("per", "delay"), [(None, 1), ("2h", 3)])
def test_it_is_the_filter_of_statsmodels(per, delay, engine, blocks_of):
    blocks_of(50)
    assert np.isfinite(X[0]).all()
    model = Kalman([0, 0.1], [0, 0.01], [0, 0.8], error=2, per=per, scale=False)
    options = {"time": dated(HOURS), "sample_weight": OWN, "delay": delay, "engine": engine}
    walk = jwerm.walk_forward(X, Y, ALL, model, keep="coefficients", **options)
    steps = HOURS / 2 if per else np.arange(len(Y))
    for g, own in enumerate(walk.schemes):
        states = filtered(own.level, own.slopes, own.persistence, 2, np.diff(steps))[:-delay]
        level = states[:, 0] + states[:, 1] * own.persistence ** (steps[delay:] - steps[:-delay])
        expected = level + (states[:, 2:] * X[delay:]).sum(axis=1)
        np.testing.assert_allclose(walk.predictions[delay:, g], expected, rtol=1e-8, atol=1e-8)
        coefficients = np.c_[level, states[:, 2:]]
        np.testing.assert_allclose(walk.coefficients[delay:, g], coefficients, atol=1e-8)


def test_units_origins_and_the_scale_of_the_weights_change_nothing(either_engine):
    def walk(X, y, own):
        model = Kalman([0, 0.1], [0, 0.01], [0, 0.8])
        return jwerm.walk_forward(X, y, ALL, model, sample_weight=own, engine=either_engine)

    moved = walk((X + np.array([1e5, 0, -7])) * [1e-9, -3, 1e12], 1e6 - 40 * Y, 1e-7 * OWN)
    np.testing.assert_allclose(
        (1e6 - moved.predictions) / 40, walk(X, Y, OWN).predictions, atol=1e-7
    )


def test_a_feature_that_wakes_by_twelve_digits_costs_no_accuracy(either_engine):
    """The static filter is a ridge of about one row, whatever the feature's first spread."""
    X, y = drifting(1, 3000, gaps=False)
    X[:500, 0] *= 1e-12
    X[:, 2] = X[:, 1]
    fitted = jwerm.fit(X, y, ALL, Kalman(0, 0), engine=either_engine)
    design = np.c_[np.ones(3000), X]
    direct = design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(fitted.predict(X)[:, 0], direct, atol=2e-3 * y.std())


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
def test_newton_steps_approach_the_best_fit(loss, either_engine):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    score = 1 + X @ [0.8, -0.5]
    if loss == "huber":
        y = score + rng.standard_t(1.5, 5000)
        best = jwerm.fit(X, y, ALL, loss=loss).coefficients[0]
    else:
        y = rng.poisson(np.exp(score)) if loss == "poisson" else score > rng.logistic(size=5000)
        peer = PoissonRegressor(alpha=0) if loss == "poisson" else LogisticRegression(C=1e9)
        best = np.append(peer.fit(X, y).intercept_, peer.coef_)
    found = jwerm.fit(X, 1.0 * y, ALL, Kalman(0, 0), loss=loss, engine=either_engine)
    np.testing.assert_allclose(found.coefficients[0], best, atol=0.03)


def test_a_fast_filter_of_events_does_not_swing(either_engine):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 12))
    events = 1.0 * (X.sum(axis=1) > rng.logistic(size=1500))
    model, settings = Kalman(0.1, 0.03, 0), {"loss": "logistic", "engine": either_engine}
    found, nudged = (
        jwerm.walk_forward(own, events, ALL, model, **settings).predictions[50:, 0]
        for own in (X, np.nextafter(X, 9))
    )
    assert log_loss(events[50:], found) < log_loss(events, np.full(1500, events.mean()))
    np.testing.assert_allclose(found, nudged, rtol=0, atol=1e-10)


def test_no_row_moves_its_own_log_odds_by_more_than_four(either_engine):
    events = np.r_[np.zeros(40), np.ones(3)]
    settings = {"loss": "logistic", "engine": either_engine}
    walk = jwerm.walk_forward(np.zeros((43, 1)), events, ALL, Kalman(2, 0, 0), **settings)
    assert np.diff(logit(walk.predictions[1:, 0])).max() == pytest.approx(4)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_traced_panel_is_the_eager_one_and_has_gradients(loss):
    y = np.floor(abs(Y)) if loss == "poisson" else Y
    options = {"series": np.arange(160) % 2, "delay": 2, "loss": loss, "sample_weight": OWN}

    def risk(v):
        model = Kalman(v["level"], v["slopes"], v["persistence"])
        return jwerm.walk_forward_risk(v["X"], y, ALL, model, warm_up=20, **options).sum()

    given = {"X": X, "level": np.array([0.01, 0.1]), "slopes": 0.003, "persistence": 0.5}
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        value, gradients = jax.jit(jax.value_and_grad(risk))(given)
    assert float(value) == pytest.approx(risk(given), rel=1e-8)
    for name, own in given.items():
        direction = np.random.default_rng(3).normal(size=np.shape(own)) * np.nan_to_num(own)
        up, down = (risk(given | {name: own + t * direction}) for t in (1e-6, -1e-6))
        found = np.sum(np.asarray(gradients[name]) * direction)
        assert found == pytest.approx((up - down) / 2e-6, rel=1e-4), name


def test_a_traced_fit_predicts_as_the_eager_one():
    def predict(y):
        return jwerm.fit(X, y, ALL, Kalman(0.1, 0.01, [0, 0.7])).predict(np.eye(3))

    np.testing.assert_allclose(jax.jit(predict)(Y), predict(Y), rtol=1e-4)


def test_the_memory_of_a_level_is_that_of_its_settled_gain():
    y = np.zeros(400)
    y[-2] = 1
    walk = jwerm.walk_forward(None, y, ALL, Kalman([0.003, 0.5], 0))
    half_lives = -np.log(2) / np.log(1 - walk.predictions[-1])
    np.testing.assert_allclose(walk.schemes.half_life, half_lives, rtol=1e-6)


def test_a_backtest_adds_a_static_filter_and_a_forecaster_goes_on(tmp_path):
    X, y = drifting(2, 600)
    model = Kalman([0.01, 0.1], 0.01)
    result = jwerm.backtest(X, y, model=model)
    static = jwerm.walk_forward(X, y, ALL, Kalman(0, 0)).predictions[:, 0]
    assert result.baseline_loss == pytest.approx(np.mean((static - y)[result.scored] ** 2))
    assert len(result.schemes) == 2
    assert result.forgetting_helps
    assert result.half_life in result.schemes.memory
    assert result.sample_weight[-50:].sum() > 0.9 * result.sample_weight.sum()
    jwerm.Forecaster(model=model).fit(X[:400], y[:400]).save(tmp_path / "s")
    going_on = jwerm.Forecaster.load(tmp_path / "s").partial_fit(X[400:], y[400:])
    np.testing.assert_array_equal(going_on.forecast_, result.forecast[400:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Kalman(level=-1), "level is -1"),
        (lambda: Kalman(persistence=[0.5, 1]), r"persistence\[1\] is 1"),
        (lambda: Kalman(per=3), "per is 3"),
        (lambda: jwerm.fit(X, Y, jwerm.Window(9), Kalman()), "forgets by itself"),
        (lambda: jwerm.fit(X, Y, ALL, Kalman(), loss="pinball:0.9"), "Newton step"),
        (lambda: jwerm.fit(X, Y, ALL, Kalman(per="1d")), "no times"),
    ],
)
def test_what_it_cannot_take(call, message):
    with pytest.raises(InputError, match=message):
        call()
