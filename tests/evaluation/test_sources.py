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
