"""The mix, the scores and the result, against direct calculation."""

import numpy as np
import pytest
from oracles import dense_fit, drifting, experts_of, mixed, naive, skip_the_beginning

import jwerm
from jwerm import Brown, Expanding, Exponential, Linear, Window

HALF_LIVES = [*2.0 ** np.arange(14), np.inf]
SETTINGS = [(0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2)]


def warm_up(X, y, delay):
    """The first row that has more than 30 complete rows behind it."""
    return np.flatnonzero(np.isfinite(X.sum(axis=1) + y))[30] + delay


@pytest.mark.parametrize("delay", [1, 6])
def test_the_defaults_grid_is_what_the_manual_says(delay, engine, blocks_of, monkeypatch):
    skip_the_beginning(monkeypatch)
    monkeypatch.setattr("jwerm.online.default.can_filter", lambda _: False)  # The grid alone.
    X, y = drifting(0, 400)
    y[250:] += 30
    blocks_of(150)
    result = jwerm.backtest(X, y, delay=delay, keep="predictions", engine=engine)
    start, P = warm_up(X, y, delay), result.predictions

    t = np.flatnonzero(np.isfinite(X).all(axis=1))[200]
    k = t - delay + 1
    for g, (h, (anchor, ridge)) in enumerate((h, s) for h in HALF_LIVES for s in SETTINGS):
        v = 0.5 ** (np.arange(k)[::-1] / h)
        assert P[t, g] == pytest.approx(
            dense_fit(X[:k], y[:k], v, X[t], ridge=ridge, anchor=anchor)[1]
        )

    last, mean = naive(y, delay)
    experts, order = experts_of(P, last, mean, start=84)
    experts[(np.arange(400) < start) | np.isnan(X).any(axis=1)] = np.nan
    forecast, shares = mixed(experts, y, delay)
    shares = shares[np.argsort(order)]
    np.testing.assert_allclose(result.forecast[start:], forecast[start:], rtol=1e-8)
    np.testing.assert_allclose(
        [*result.schemes.share, result.last_value_share, result.baseline_share],
        [*shares[:90], shares[90] + shares[92], shares[91]],
        atol=1e-8,
    )

    scored = np.isfinite(forecast - y)
    full = jwerm.walk_forward(X, y, Expanding(), delay=delay, engine=engine).predictions[:, 0]
    np.testing.assert_array_equal(result.scored, scored)
    np.testing.assert_allclose(result.loss, ((P - y[:, None])[scored] ** 2).mean(axis=0))
    assert result.forecast_loss == pytest.approx(np.mean((forecast - y)[scored] ** 2))
    assert result.baseline_loss == pytest.approx(np.mean((full - y)[scored] ** 2))
    assert result.last_value_loss == pytest.approx(np.mean((last - y)[scored] ** 2))
    assert result.engine == engine


@pytest.mark.exhaustive(engine="xla")
def test_a_users_grid_is_mixed_with_full_history(engine, monkeypatch):
    skip_the_beginning(monkeypatch)
    X, y = drifting(1, 400)
    X[200:, 1] *= 0.05
    grid = Window([3, 40]) + Brown(0.05) + Exponential(2)
    result = jwerm.backtest(X, y, grid, delay=2, keep="predictions", engine=engine)
    walk = jwerm.walk_forward(X, y, grid + Expanding(), delay=2, keep="leverage", engine=engine)
    P, full = walk.predictions, walk.predictions[:, -1:]
    np.testing.assert_allclose(result.predictions, P[:, :4], rtol=1e-9)

    experts, order = experts_of(P, *naive(y, 2), walk.leverage)
    experts[: (start := warm_up(X, y, 2))] = np.nan
    forecast, shares = mixed(experts, y, 2)
    shares = shares[np.argsort(order)]
    np.testing.assert_allclose(result.forecast[start:], forecast[start:], rtol=1e-8)
    np.testing.assert_allclose(
        [*result.schemes.share, result.baseline_share],
        [*shares[:4], shares[4] + shares[6]],
        atol=1e-8,
    )

    scored = result.scored
    errors = (np.where(np.isnan(P), full, P) - y[:, None])[scored]
    np.testing.assert_allclose([*result.loss, result.baseline_loss], (errors**2).mean(axis=0))
    assert result.schemes.no_fit.tolist() == np.isnan(P[scored, :4]).sum(axis=0).tolist()
    assert result.schemes.no_fit[2] > 0
    assert result.schemes.shrunk.tolist() == [scored.sum(), 0, 0, 0]
    assert "1 scheme had no fit" in str(result)
    np.testing.assert_array_equal(scored, jwerm.backtest(X, y, delay=2, engine=engine).scored)


def test_a_model_alone_gets_the_default_half_lives():
    X, y = drifting(2)
    result = jwerm.backtest(X, y, model=Linear(ridge=[4, 1]))
    assert result.schemes.half_life.tolist() == np.repeat(HALF_LIVES, 2).tolist()
    assert result.baseline_loss == result.loss[-2]
    beside = result.last_value_share + result.baseline_share
    assert result.schemes.share.sum() + beside == pytest.approx(1)
    assert result.predictions is None


def test_the_warm_up_grows_with_the_features_that_have_varied():
    X, y = drifting(3, 200, 25, gaps=False)
    assert (~jwerm.backtest(X, y, delay=3).scored).sum() == 2 * 25 + 3
    X[:100, 18:] = 0
    assert (~jwerm.backtest(X, y, delay=3).scored).sum() == 2 * 18 + 3


@pytest.mark.parametrize("weights", [None, Window(30) + Exponential(9) + jwerm.PowerLaw(1)])
@pytest.mark.parametrize(("delay", "every"), [(1, 1), (4, 1), (4, 7)])
def test_predict_continues_the_backtest(weights, delay, every, blocks_of):
    X, y = drifting(4, gaps=False)
    options = {"weights": weights, "delay": delay, "refit_every": every}
    result, longer = jwerm.backtest(X[:120], y[:120], **options), jwerm.backtest(X, y, **options)
    forecast = result.predict(X[120:])
    np.testing.assert_allclose(forecast[:delay], longer.forecast[120 : 120 + delay], rtol=1e-12)
    blocks_of(3)
    np.testing.assert_allclose(result.predict(X[120:]), forecast, rtol=1e-12)
    same = result.predict(np.tile(X[120], (440, 1)))
    faded = (
        400 if weights is None else delay + every
    )  # The default's filters have an error that fades.
    assert np.ptp(same[faded:]) < 1e-12


def test_rows_without_a_target_get_a_forecast_and_leave_the_scores_alone():
    X, y = drifting(5, gaps=False)
    asked = jwerm.backtest(X, np.r_[y[:150], [np.nan] * 10])
    known = jwerm.backtest(X[:150], y[:150])
    assert np.isfinite(asked.forecast[150:]).all()
    assert asked.forecast[150] == known.predict(X[150])[0]
    np.testing.assert_allclose(asked.loss, known.loss)


def test_sample_weight_and_memory_follow_the_shares():
    X, y = drifting(6, 600)
    y[-1], X[-1] = 0, 0
    grid = Window(25) + Brown(0.03) + Exponential([4, 64])
    result = jwerm.backtest(X, y, grid, Linear(ridge=[0, 1]))
    shares = np.r_[result.schemes.share.reshape(4, 2).sum(axis=1), result.baseline_share]
    profiles = np.maximum((grid + Expanding()).matrix(600), 0) * np.isfinite(X.sum(axis=1) + y)
    expected = 600 * (shares / shares.sum()) @ (profiles / profiles.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(result.sample_weight, expected)
    assert result.sample_weight.mean() == pytest.approx(1)

    default = jwerm.backtest(X, y)
    share, half_life = default.schemes.share, default.schemes.half_life
    assert share[half_life < default.half_life].sum() < share.sum() / 2
    assert share[half_life <= default.half_life].sum() >= share.sum() / 2


def test_the_verdict_on_drift():
    result = jwerm.backtest(*drifting(7, 3000, gaps=False))
    text = " ".join(str(result).split())
    assert "Forgetting helps: the forecast now remembers about as much as the last" in text
    assert f"which is a half-life of {result.half_life:.0f} rows" in text
    saved = 1 - result.forecast_loss / result.baseline_loss
    assert f"{saved:.0%} less squared error than the best simple alternative, full history" in text
    best = result.schemes.half_life[result.loss.argmin()]
    assert f"the best single model had a half-life of {best:.0f} rows" in text


def test_the_verdict_without_drift():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    assert "Forgetting does not help" in " ".join(str(jwerm.backtest(x, x + noise)).split())


def test_a_gain_from_a_better_penalty_is_not_put_down_to_forgetting():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    result = jwerm.backtest(x, 2 * x + noise, Exponential(1000), Linear(ridge=[1e4, 0]))
    assert result.forecast_loss < result.baseline_loss / 2
    assert not result.forgetting_helps
    assert "came from the choice of penalty" in " ".join(str(result).split())


def test_sample_weight_stops_where_the_fit_did():
    result = jwerm.backtest(*drifting(9, 900, gaps=False), jwerm.PowerLaw(0.1), max_rows=50)
    remembering = result.baseline_share / (1 - result.last_value_share)
    np.testing.assert_allclose(result.sample_weight[:-50], remembering)


def test_a_level_alone_predicts_the_next_row():
    y = drifting(9, gaps=False)[1]
    assert jwerm.backtest(None, y[:-1]).predict(None) == jwerm.backtest(None, y).forecast[-1]


@pytest.mark.optimised
def test_a_constant_target_is_forecast_exactly(either_engine):
    result = jwerm.backtest(drifting(8, gaps=False)[0], np.full(160, 0.3), engine=either_engine)
    assert (result.forecast[31:] == 0.3).all()
    assert "Forgetting does not help" in " ".join(str(result).split())
    assert result.sample_weight.mean() == pytest.approx(1)
