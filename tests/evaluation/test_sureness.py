"""Confidence in a gain."""

import math

import numpy as np
import pytest
from oracles import drifting, said
from scipy import stats
from scipy.signal import lfilter

import jwerm
from jwerm import InputError, Window
from jwerm.evaluation.gain import gain


def test_the_verdict_says_no_more_than_it_knows():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    assert "the same squared error as full" in " ".join(str(jwerm.backtest(x, 2 * x + 1)).split())
    assert "None of the models tried forgets" in said(jwerm.backtest(x, noise, jwerm.Expanding()))
    assert "The data do not show" in said(jwerm.backtest(x[:38], noise[:38]))


@pytest.mark.parametrize("overlap", [0, 21])
def test_a_small_steady_gain_has_the_interval_of_diebold_and_mariano(overlap):
    rng = np.random.default_rng(0)
    other = rng.normal(size=4000) ** 2
    own = 0.8 * other + 0.15 * rng.normal(size=4000) ** 2
    found, lags = gain(own, other, overlap), math.ceil(max(3 * overlap, 4000 ** (1 / 3)))
    assert found.estimate == pytest.approx(1 - own.mean() / other.mean())
    for end, sign in (found.low, -1), (found.high, 1):
        d = own - (1 - end) * other
        c = [(d[k:] - d.mean()) @ (d[: 4000 - k] - d.mean()) / 4000 for k in range(lags + 1)]
        variance = c[0] + 2 * sum((1 - k / (lags + 1)) * c[k] for k in range(1, lags + 1))
        critical = stats.t.ppf(0.975, 1.5 * 4000 / (lags + 1))
        assert d.mean() / np.sqrt(variance / 4000) == pytest.approx(sign * critical, rel=0.05)


@pytest.mark.parametrize("growth", [1.01, 1.05])
def test_the_interval_holds_the_true_gain_while_the_losses_grow(growth):
    rng, size = np.random.default_rng(0), growth ** np.arange(400)
    found = [gain(size * rng.normal(size=400) ** 2, 50 * size, 0) for _ in range(200)]
    assert np.mean([each.low <= 0.98 <= each.high for each in found]) >= 0.85
    assert min(each.low for each in found) > 0.8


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


@pytest.mark.exhaustive(delay=1)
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


def credited(y, delay, x=None):
    """The share of these series in which forgetting is said to help."""
    x = np.random.default_rng(1).normal(size=y.shape) if x is None else x
    series = np.arange(len(y)).repeat(y.shape[1])
    result = jwerm.backtest(x.ravel(), y.ravel(), series=series, delay=delay)
    return result.by_series.forgetting_helps.mean()


@pytest.mark.parametrize(
    ("rows", "growth", "delay"),
    [(120, 1.03, 1), (400, 1.05, 1), (400, 1.01, 12), (1000, 1.005, 28)],
)
def test_steady_growth_is_credited(rows, growth, delay):
    noise = np.random.default_rng(0).normal(size=(10, rows))
    assert credited(100 * growth ** np.arange(rows) * (1 + 0.05 * noise), delay) == 1


@pytest.mark.parametrize(
    ("size", "since", "delay"), [(6, 100, 1), (6, 50, 1), (1000, 100, 1), (6, 100, 7), (6, 500, 22)]
)
def test_one_large_shift_is_credited(size, since, delay):
    noise = np.random.default_rng(0).normal(size=(10, 1000))
    assert credited(100 + size * (np.arange(1000) >= 1000 - since) + noise, delay) >= 0.9


NOISES = {
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "growing": lambda rng, shape: rng.normal(size=shape) * np.exp(np.linspace(0, 4, shape[1])),
    "overlapping": lambda rng, shape: lfilter(np.ones(12), 1, rng.normal(size=shape)),
    "autocorrelated": lambda rng, shape: lfilter([1], [1, -0.8], rng.normal(size=shape)),
}


@pytest.mark.parametrize("noise", NOISES)
def test_no_kind_of_noise_is_taken_for_drift(noise):
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (60, 400))
    assert credited(x + NOISES[noise](rng, x.shape), 12, x) <= 0.05


def test_a_vast_loss_that_both_share_hides_no_gain():
    own = np.random.default_rng(0).normal(size=1000) ** 2
    other = 2 * own
    own[500] = other[500] = 2e4
    assert gain(own, other, 0).is_supported
    assert gain(other, own, 0).high < 0


def test_a_gain_that_rests_on_one_row_is_not_claimed():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    x[-1] = 20  # Only here does it matter much that the slope has risen a little.
    y = np.where(np.arange(500) < 470, 1, 1.1) * x + 0.1 * noise
    result = jwerm.backtest(x, y, Window(30), select="leader")
    assert result.gain.estimate > 0.2
    assert not result.forgetting_helps
    lucky = gain(np.r_[noise**2, 0], np.r_[noise**2, 500], 0)
    assert lucky.estimate > 0.4
    assert not lucky.is_supported
    for size in 1e4, 1e30:
        assert not gain(np.r_[noise**2, 0], np.r_[noise**2, size], 0).is_supported
        assert gain(np.r_[noise**2, size], np.r_[noise**2, 0], 0).high > 0
    assert gain(np.zeros(500), np.r_[np.zeros(499), 1], 0) == (1, -np.inf, 1)


def test_the_gain_over_the_current_setting():
    X, y = drifting(0, 3000, gaps=False)
    result = jwerm.backtest(X, y, delay=2, current=Window(400))
    mine = jwerm.walk_forward(X, y, Window(400), delay=2).predictions[:, 0]
    own, other = ((forecast - y)[result.scored] ** 2 for forecast in (result.forecast, mine))
    assert result.current_loss == pytest.approx(other.mean())
    assert result.gain_over_current == pytest.approx(gain(own, other, 1))
    low, high = (f"{end:.0%}" for end in result.gain_over_current[1:])
    assert f"your window 400. Allowing for chance, that gain is {low} to {high}." in said(result)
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
