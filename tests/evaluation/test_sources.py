"""Where a backtest says that its gain comes from."""

import numpy as np
import pytest

import jwerm
from experiments.drift import causes

ADVICE = {
    "shrinkage": "penalise your model",
    "persistence": "give your model a lag",
    "drift": "forget faster",
    "nonlinearity": "use a richer model",
}


@pytest.mark.parametrize("case", causes.CASES)
def test_the_one_cause_is_named(case):
    make, cause = causes.CASES[case]
    found, results = zip(*causes.named(make, 10), strict=True)
    assert found.count(cause) >= 9
    for result in results:
        assert sum(result.sources.values()) == pytest.approx(result.gain.estimate)
        assert min(result.sources.values()) >= 0
    clearest = max(results, key=lambda result: result.gain.low)
    assert ADVICE[cause] in " ".join(str(clearest).split())


def test_a_curve_is_not_credited_to_forgetting():
    X, y = causes.slow_curve(np.random.default_rng(0))
    assert jwerm.backtest(X, y, model="linear").forgetting_helps
    result = jwerm.backtest(X, y)
    assert not result.forgetting_helps
    assert "a richer model gains without forgetting" in " ".join(str(result).split())


def test_a_grid_of_ones_own_is_one_family():
    X, y = causes.wandering_slopes(np.random.default_rng(0))
    result = jwerm.backtest(X, y, jwerm.Window([50, 500]))
    assert result.experts.tolist() == [("memory grid", result.forecast_loss, 1)]
    assert result.sources["drift"] == pytest.approx(result.gain.estimate)


def _main_source(result):
    return max(result.sources, key=result.sources.get)


@pytest.mark.parametrize("seed", range(3))
def test_a_break_beside_a_trending_feature_is_drift(seed):
    x, noise, wobble = np.random.default_rng(seed).normal(size=(3, 1500))
    t = np.arange(1500)
    X = {"x": x, "cpi": 100 + 0.02 * t + 0.1 * wobble}
    result = jwerm.backtest(X, np.where(t < 800, 1, 3) * x + noise)
    assert _main_source(result) == "drift"
    assert result.forgetting_helps


@pytest.mark.parametrize("seed", range(3))
def test_a_season_that_only_helps_in_a_blend_is_persistence(seed):
    *X, noise = np.random.default_rng(seed).normal(size=(4, 1500))
    result = jwerm.backtest(np.transpose(X), X[0] + 3 * (np.arange(1500) % 7 > 4) + noise)
    assert _main_source(result) == "persistence"


def test_a_silent_layer_gains_nothing():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(1500, 3))
    result = jwerm.backtest(X, X[:, 0] + rng.normal(size=1500).cumsum())
    assert result.sources["nonlinearity"] < 0.1 * result.gain.estimate


@pytest.mark.parametrize("loss", ["poisson", "logistic", "huber:2"])
def test_a_curve_is_found_under_other_losses(loss):
    rng = np.random.default_rng(0)
    heat = 10 + 10 * np.sin(np.arange(3000) * 2 * np.pi / 365) + 2 * rng.normal(size=3000)
    y = rng.poisson(5 + 3 * abs(heat - 12))
    result = jwerm.backtest(heat, y > 20 if loss == "logistic" else y, loss=loss)
    assert _main_source(result) == "nonlinearity"


def test_pooled_series_that_differ_in_level_are_told_so():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    time, series = np.divmod(np.arange(2000), 5)
    result = jwerm.backtest(x, x + 2 * series + noise, time=time, series=series, pooled=True)
    assert "a level of its own" in " ".join(str(result).split())
