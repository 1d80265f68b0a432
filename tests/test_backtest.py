"""The mix, the scores and the result, against direct calculation."""

import numpy as np
import pytest
from oracles import dense_fit, drifting, mixed

import jwerm
from jwerm import Brown, Expanding, Exponential, Linear, Window

HALF_LIVES = [*2.0 ** np.arange(14), np.inf]
SETTINGS = [(0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2)]


def last_known(y, delay):
    values = [np.nan]
    for target in y:
        values.append(values[-1] if np.isnan(target) else target)
    return np.r_[[np.nan] * (delay - 1), values][: len(y)]


def warm_up(X, y, delay):
    """The first row that has more than 30 complete rows behind it."""
    return np.flatnonzero(np.isfinite(X.sum(axis=1) + y))[30] + delay


@pytest.mark.parametrize("delay", [1, 6])
def test_the_default_is_what_the_manual_says(delay, engine, blocks_of):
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

    low, high = np.quantile(P, [0.25, 0.75], axis=1, keepdims=True)
    fenced = np.clip(P, low - 1.5 * (high - low), high + 1.5 * (high - low))
    experts = np.column_stack([fenced, last_known(y, delay)])
    experts[(np.arange(400) < start) | np.isnan(X).any(axis=1)] = np.nan
    order = [*range(84), *range(85, 91), 84]  # Full history last.
    forecast, shares = mixed(experts[:, order], y, delay)
    shares = shares[np.argsort(order)]
    np.testing.assert_allclose(result.forecast, forecast, rtol=1e-8)
    np.testing.assert_allclose([*result.schemes.share, result.last_value_share], shares, atol=1e-8)

    scored = np.isfinite(forecast - y)
    full = jwerm.walk_forward(X, y, Expanding(), delay=delay, engine=engine).predictions[:, 0]
    np.testing.assert_array_equal(result.scored, scored)
    np.testing.assert_allclose(result.loss, ((P - y[:, None])[scored] ** 2).mean(axis=0))
    assert result.forecast_loss == pytest.approx(np.mean((forecast - y)[scored] ** 2))
    assert result.baseline_loss == pytest.approx(np.mean((full - y)[scored] ** 2))
    assert result.last_value_loss == pytest.approx(np.mean((experts[:, -1] - y)[scored] ** 2))
    assert result.engine == engine


def test_a_users_grid_is_mixed_with_full_history(engine):
    X, y = drifting(1, 400)
    X[200:, 1] *= 0.05
    grid = Window([3, 40]) + Brown(0.05) + Exponential(2)
    result = jwerm.backtest(X, y, grid, delay=2, keep="predictions", engine=engine)
    walk = jwerm.walk_forward(X, y, grid + Expanding(), delay=2, keep="leverage", engine=engine)
    P, full = walk.predictions, walk.predictions[:, -1:]
    np.testing.assert_allclose(result.predictions, P[:, :4], rtol=1e-9)

    experts = full + (P - full) * np.minimum(1, 2 / walk.leverage)
    experts[: warm_up(X, y, 2)] = np.nan
    forecast, shares = mixed(experts, y, 2)
    np.testing.assert_allclose(result.forecast, forecast, rtol=1e-8)
    np.testing.assert_allclose([*result.schemes.share, result.baseline_share], shares, atol=1e-8)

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
    assert result.schemes.share.sum() == pytest.approx(1)
    assert result.predictions is None


def test_the_warm_up_grows_with_the_features_that_have_varied():
    X, y = drifting(3, 200, 25, gaps=False)
    assert np.isnan(jwerm.backtest(X, y, delay=3).forecast).sum() == 2 * 25 + 3
    X[:100, 18:] = 0
    assert np.isnan(jwerm.backtest(X, y, delay=3).forecast).sum() == 2 * 18 + 3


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
    same = result.predict(np.tile(X[120], (40, 1)))
    assert np.ptp(same[delay + every :]) < 1e-12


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
    expected = 600 * shares @ (profiles / profiles.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(result.sample_weight, expected)
    assert result.sample_weight.mean() == pytest.approx(1)

    default = jwerm.backtest(X, y)
    share, half_life = default.schemes.share, default.schemes.half_life
    assert share[half_life < default.half_life].sum() < share.sum() / 2
    assert share[half_life <= default.half_life].sum() >= share.sum() / 2


def test_the_verdict_on_drift():
    result = jwerm.backtest(*drifting(7, 3000, gaps=False))
    text = " ".join(str(result).split())
    assert f"Forgetting helps: the mix has a half-life of about {result.half_life:.0f} rows" in text
    assert (
        f"{1 - result.forecast_loss / result.baseline_loss:.0%} less squared error than full"
        in text
    )
    assert f"{1 - result.forecast_loss / result.last_value_loss:.1%} less than repeating" in text
    assert f"best in hindsight was {result.schemes.label[result.loss.argmin()]}" in text


def test_the_verdict_without_drift():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    assert str(jwerm.backtest(x, x + noise)).startswith("Forgetting does not help")


def test_a_gain_from_a_better_penalty_is_not_put_down_to_forgetting():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    result = jwerm.backtest(x, 2 * x + noise, Exponential(1000), Linear(ridge=[1e4, 0]))
    assert result.forecast_loss < result.baseline_loss / 2
    assert not result.forgetting_helps
    assert "came from the choice of penalty" in " ".join(str(result).split())


def test_sample_weight_stops_where_the_fit_did():
    result = jwerm.backtest(*drifting(9, 900, gaps=False), jwerm.PowerLaw(0.1), max_rows=50)
    np.testing.assert_allclose(result.sample_weight[:-50], result.baseline_share)


def test_a_level_alone_predicts_the_next_row():
    y = drifting(9, gaps=False)[1]
    assert jwerm.backtest(None, y[:-1]).predict(None) == jwerm.backtest(None, y).forecast[-1]


def test_a_constant_target_is_forecast_exactly(either_engine):
    result = jwerm.backtest(drifting(8, gaps=False)[0], np.full(160, 0.3), engine=either_engine)
    assert (result.forecast[31:] == 0.3).all()
    assert str(result).startswith("Forgetting does not help")
    assert result.sample_weight.mean() == pytest.approx(1)
