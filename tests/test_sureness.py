"""Confidence in a gain."""

import math

import numpy as np
import pytest
from oracles import drifting, said
from scipy import stats

import jwerm
from jwerm import InputError, Window
from jwerm.selection.gain import gain


def test_the_verdict_says_no_more_than_it_knows():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    assert "the same squared error as full" in " ".join(str(jwerm.backtest(x, 2 * x + 1)).split())
    assert "No scheme of this grid forgets" in said(jwerm.backtest(x, noise, jwerm.Expanding()))
    assert "The data do not show" in said(jwerm.backtest(x[:38], noise[:38]))


@pytest.mark.parametrize("overlap", [0, 21])
def test_the_ends_of_the_interval_are_where_diebold_mariano_rejects(overlap):
    rng = np.random.default_rng(0)
    other = rng.normal(size=1500) ** 2
    own = 0.5 * other + 0.3 * rng.normal(size=1500) ** 2
    found, lags, h = gain(own, other, overlap), max(3 * overlap, 1500 ** (1 / 3)), overlap + 1
    assert found.estimate == pytest.approx(1 - own.mean() / other.mean())
    for end, sign in (found.low, -1), (found.high, 1):
        d, whole = own - (1 - end) * other, math.ceil(lags)
        c = [(d[k:] - d.mean()) @ (d[: 1500 - k] - d.mean()) / 1500 for k in range(whole + 1)]
        variance = c[0] + 2 * sum((1 - k / (whole + 1)) * c[k] for k in range(1, whole + 1))
        statistic = (
            d.mean()
            / np.sqrt(variance / 1500)
            * np.sqrt((1501 - 2 * h + h * (h - 1) / 1500) / 1500)
        )
        assert statistic == pytest.approx(sign * stats.t.ppf(0.975, 1.5 * 1500 / (lags + 1)))


@pytest.mark.parametrize(("span", "overlap"), [(1, 0), (22, 21), (22, 0)])
def test_the_interval_holds_the_true_gain(span, overlap):
    """Errors are sums over a span, which the delay may or may not give away."""
    rng, held = np.random.default_rng(0), 0
    for _ in range(400):
        shared, extra = (
            np.convolve(rng.normal(size=3000), np.ones(span), "valid") for _ in range(2)
        )
        found = gain(shared**2, (shared + 0.5 * extra) ** 2, overlap)
        held += found.low <= 0.2 <= found.high
    assert 0.9 <= held / 400 <= 0.98


def steady(seeds):
    rngs = [np.random.default_rng(seed) for seed in range(seeds)]
    X = np.array([rng.normal(size=(2000, 3)) for rng in rngs])
    y = np.array(
        [x @ rng.normal(size=3) + rng.normal(size=2000) for x, rng in zip(X, rngs, strict=True)]
    )
    return X, y


@pytest.mark.parametrize("delay", [1, 22])
def test_the_verdict_is_seldom_fooled_and_seldom_blind(delay):
    (X, y), series = steady(200), np.arange(200).repeat(2000)
    broken = y + X[..., 0] * (np.arange(2000) >= 1000)
    fooled, found = (
        jwerm.backtest(
            X.reshape(-1, 3), target.ravel(), series=series, delay=delay
        ).by_series.forgetting_helps
        for target in (y, broken)
    )
    assert fooled.mean() <= 0.07
    assert found.mean() >= 0.9


def test_a_gain_that_rests_on_one_row_is_not_claimed():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    y = x + 0.1 * noise
    y[-2:] += 5
    result = jwerm.backtest(x, y, Window(3), select="leader")
    assert result.gain.estimate < 0 or not result.forgetting_helps
    lucky = gain(np.r_[noise**2, 0], np.r_[noise**2, 500], 0)
    assert lucky.estimate > 0.4
    assert not lucky.is_supported


def test_the_gain_over_the_current_setting():
    X, y = drifting(0, 3000, gaps=False)
    result = jwerm.backtest(X, y, delay=2, current=Window(400))
    mine = jwerm.walk_forward(X, y, Window(400), delay=2).predictions[:, 0]
    own, other = ((forecast - y)[result.scored] ** 2 for forecast in (result.forecast, mine))
    assert result.current_loss == pytest.approx(other.mean())
    assert result.gain_over_current == pytest.approx(gain(own, other, 1))
    low, high = (f"{end:.0%}" for end in result.gain_over_current[1:])
    assert f"than your window 400; that gain is {low} to {high}." in " ".join(str(result).split())
    np.testing.assert_array_equal(result.forecast, jwerm.backtest(X, y, delay=2).forecast)
    same = jwerm.backtest(X, y, Window(30), select="leader", current=Window(30))
    assert "do not show that a switch pays" in " ".join(str(same).split())


def test_copies_of_a_series_add_no_confidence():
    X, y = drifting(0, 500, gaps=False)
    np.testing.assert_allclose(
        jwerm.backtest(X, np.tile(y, (9, 1)).T).gain, jwerm.backtest(X, y).gain
    )


def test_a_long_history_is_binned_with_little_change():
    X, y = drifting(0, 30_000, gaps=False)
    result = jwerm.backtest(X, y, jwerm.Exponential(9), current=Window(20), select="leader")
    mine = jwerm.walk_forward(X, y, Window(20)).predictions[:, 0]
    exact = gain(*((forecast - y)[result.scored] ** 2 for forecast in (result.forecast, mine)), 0)
    assert np.ptp(result.gain_over_current) == pytest.approx(np.ptp(exact), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 0.9}, "level is 0.9; give a percentage"),
        ({"level": [90, 100]}, r"level\[1\] is 100"),
        ({"level": 80}, "no interval at level 90: the run was asked for only 80"),
        ({}, "asked for none"),
        ({"current": Window([5, 9])}, "give the one scheme"),
        ({"current": 250}, "current is 250"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(*drifting(0), **options).interval(90)
