"""The simple forecasts that a backtest is judged against, and what its verdict says of them."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import drifting, naive, said
from sklearn.linear_model import Ridge

import jwerm
from jwerm.report.phrases import ranged


def seasonal(period, rows, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    pattern = 10 + 3 * rng.normal(size=period)
    return rng.normal(size=rows), pattern[np.arange(rows) % period] + noise * rng.normal(size=rows)


def loss_of(forecast, y, result):
    return np.mean((forecast - y)[result.scored] ** 2)


@pytest.mark.parametrize("delay", [1, 5])
def test_the_baselines_are_the_plain_ones(delay, blocks_of):
    blocks_of(70)
    X, y = drifting(0, 300)
    weights = 1.0 + np.arange(300) % 3
    result = jwerm.backtest(X, y, delay=delay, sample_weight=weights, score_weight=np.ones(300))
    full = jwerm.walk_forward(X, y, jwerm.Expanding(), delay=delay, sample_weight=weights)
    each = full.predictions[:, 0], *naive(y, delay, weights=weights)
    expected = zip(("full history", "last value", "mean"), each, strict=True)
    assert result.baselines == pytest.approx({k: loss_of(v, y, result) for k, v in expected})
    assert result.season is None


@pytest.mark.parametrize(
    ("period", "delay", "frequency"),
    [
        (7, 1, "D"),
        (7, 10, "D"),
        (12, 3, "MS"),
        (52, 13, "W"),
        (24, 1, "h"),
        (5, 1, "B"),
        (4, 2, None),
    ],
)
def test_seasonal_naive_is_found_scored_and_mixed(period, delay, frequency):
    x, y = seasonal(period, 14 * period + 200)
    time = frequency and pd.date_range("1990-01-01", periods=len(y), freq=frequency)
    result = jwerm.backtest(x, y, time=time, delay=delay)
    back = pd.Series(y).shift(period * -(-delay // period)).fillna(pd.Series(y).shift(delay))
    assert result.season == period
    assert result.baselines["seasonal"] == pytest.approx(loss_of(back.to_numpy(), y, result))
    late = slice(len(y) // 2, None)
    assert np.mean((result.forecast - y)[late] ** 2) < 1.25 * np.mean((back - y)[late] ** 2)
    opening = f"the best simple alternative, seasonal naive (repeating the last {period} "
    assert opening in said(result)[:120]


def test_a_gain_from_the_season_is_not_put_down_to_forgetting():
    x, noise = np.random.default_rng(0).normal(size=(2, 700))
    result = jwerm.backtest(x, 10 * (np.arange(700) % 7 == 5) + noise)
    assert result.gain.is_supported
    assert not result.forgetting_helps
    assert "so give your model lags of the target, such as 7" in said(result)


def test_a_hole_or_a_later_date_does_not_shift_the_season():
    x, y = seasonal(7, 400, noise=0.01)
    days, kept = pd.date_range("2024-01-01", periods=400), ~np.isin(np.arange(390), [200, 300, 301])
    result = jwerm.backtest(x[:390][kept], y[:390][kept], time=days[:390][kept])
    after_holes = np.isin(np.flatnonzero(kept), [201, 202, 203, 302, 303, 304])
    np.testing.assert_allclose(result.forecast[after_holes], y[:390][kept][after_holes], atol=0.1)
    np.testing.assert_allclose(result.predict([0.0], time=days[399:]), y[399], atol=0.1)


def test_a_panel_has_one_season():
    rows = [seasonal(12, 80, seed, noise=2) for seed in range(30)]
    (x, y), series = map(np.concatenate, zip(*rows, strict=True)), np.arange(30).repeat(80)
    result = jwerm.backtest(x, y, series=series)
    assert result.baselines["seasonal"] == pytest.approx(loss_of(np.roll(y, 12), y, result))


@pytest.mark.parametrize("rows", [60, 300, 3000])
def test_noise_and_walks_have_no_season(rows):
    draws = np.random.default_rng(0).normal(size=(25, rows))
    found = [
        jwerm.backtest(None, y, jwerm.Expanding()).season for y in (*draws, *draws.cumsum(axis=1))
    ]
    assert found.count(None) >= 48


def test_the_verdict_says_when_the_forecast_loses():
    x, y = seasonal(12, 120, noise=0.1)
    result = jwerm.backtest(x, y, jwerm.Window(10), select="leader")
    ratio = result.forecast_loss / result.baselines["seasonal"]
    assert ratio > 3
    opening = (
        "The forecast loses to the best simple alternative, seasonal naive (repeating the last "
        "12 rows): it had"
    )
    assert said(result).startswith(f"{opening} {ratio:.4g} times as much squared error")
    assert result.trail.losses["seasonal"].sum() == pytest.approx(result.baselines["seasonal"] * 89)
    assert "Over seasonal naive (12 rows back)" in jwerm.report.render(result)


def test_the_baselines_are_not_screened_and_the_headline_is_of_all_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    x[[200, 400]] = 300, 500
    y = 2 * x + noise
    result = jwerm.backtest(x, y)
    assert result.set_aside.tolist() == [200, 400]
    full = jwerm.walk_forward(x, y, jwerm.Expanding()).predictions[:, 0]
    assert result.baseline_loss == pytest.approx(loss_of(full, y, result))
    assert result.baselines["mean"] == pytest.approx(loss_of(naive(y)[1], y, result))
    assert said(result).startswith(
        "The forecast loses to the best simple alternative, full history"
    )


def test_naive_forecasts_are_scored_through_the_link_of_a_loss():
    def poisson(score, count):
        return (
            jnp.exp(score) - count * score - count + count * jnp.log(jnp.maximum(count, 1)) + 1e-9
        )

    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    y = rng.poisson(np.exp(3 + 0.2 * x))
    own, built_in = (
        jwerm.backtest(x, y, jwerm.Expanding(), loss=loss, refit_every=30)
        for loss in (poisson, "poisson")
    )
    assert own.baselines == pytest.approx(built_in.baselines, rel=1e-5)
    assert own.forecast_loss < 1.2 * own.baseline_loss


def test_a_score_stands_for_a_last_value_of_0_or_1():
    def logistic(score, label):
        return jnp.logaddexp(0, score) - label * score

    y = np.random.default_rng(0).random(150) < 0.3
    result = jwerm.backtest(None, y, jwerm.Expanding(), loss=logistic, refit_every=30)
    last, mean = naive(1.0 * y)
    for name, chance in ("mean", mean), ("last value", (last + mean) / 2):
        losses = -np.log(np.where(y, chance, 1 - chance)[result.scored])
        assert result.baselines[name] == pytest.approx(losses.mean())


def test_full_history_counts_in_hindsight_and_in_the_cadence_table():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    result = jwerm.backtest(x, x + noise, jwerm.Window(8), Ridge(), refit_every=20)
    assert result.loss[0] > 1.1 * result.baseline_loss
    assert f"best single model, in hindsight {result.baseline_loss**0.5:.4g}" in said(result)
    assert result.retraining.schemes == ("window 8", "full history")
    assert (result.retraining.loss.argmin(axis=0) == 1).all()


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        ((0.5, 0.2, 1.0), "is at least 20%"),
        ((0.5, -np.inf, 1.0), "rests on too little evidence to be sure of"),
        ((0.9995, 0.95, 0.99999), "is 95% to over 99.9%"),
    ],
)
def test_no_limit_is_printed_as_the_whole(gain, words):
    assert ranged(jwerm.Gain(*gain)) == words


@pytest.mark.parametrize("missing", [[420], [413, 420], [406, 413, 420]])
def test_seasonal_naive_goes_back_past_missing_targets(missing):
    x, y = seasonal(7, 440, noise=0.01)
    given = np.where(np.isin(np.arange(440), missing), np.nan, y)
    result = jwerm.backtest(x, given)
    assert result.forecast[427] == pytest.approx(y[427], abs=0.1)
    assert result.baselines["seasonal"] == pytest.approx(2 * 0.01**2, rel=0.3)
    forecaster = jwerm.Forecaster().fit(x[:400], given[:400])
    live = [forecaster.partial_fit([x[t]], [given[t]]).forecast_[0] for t in range(400, 440)]
    np.testing.assert_allclose(live, result.forecast[400:], rtol=1e-9)


def test_the_running_mean_is_not_sure_that_a_rare_event_never_comes():
    rng = np.random.default_rng(1)
    y = 1.0 * (np.arange(400) % 50 == 49)
    result = jwerm.backtest(rng.normal(size=400), y, loss="logistic")
    chance = (np.r_[0, y.cumsum()[:-1]] + 0.5) / np.arange(1, 401)
    losses = -np.log(np.where(y, chance, 1 - chance))
    assert result.baselines["mean"] == pytest.approx(losses[result.scored].mean(), rel=0.05)


def test_own_forecasts_are_checked_and_may_win():
    x, noise, hidden = np.random.default_rng(0).normal(size=(3, 500))
    y, own = x + hidden + noise / 9, x + hidden
    own[300] = -999
    result = jwerm.backtest(x, y, current=own, missing=-999)
    assert result.current_loss < 0.02
    assert "so keep your own forecasts" in " ".join(str(result).split())
    with pytest.raises(jwerm.InputError, match=r"current\[\d+\] is .* 0 and 1"):
        jwerm.backtest(x, y > 0, loss="logistic", current=x)
    with pytest.raises(jwerm.InputError, match="value of current"):
        jwerm.backtest(x, y, current=np.where(np.arange(500) < 9, 1, np.nan))
