"""Prediction intervals, and confidence in a gain."""

import math

import numpy as np
import pytest
from oracles import drifting
from scipy import stats

import jwerm
from jwerm import InputError, Window
from jwerm.selection.gain import gain


def conformal(y, errors, level, delay):
    """The rule of docs/sureness.md, a row at a time."""
    wanted = rate = 1 - level / 100
    widths, seen = np.full(len(errors), np.nan), []
    for t in range(len(errors)):
        if (u := t - delay) >= 0 and not np.isnan(errors[u]):
            seen.append(errors[u])
            if len(seen) > 10:
                rate += (
                    wanted
                    * min(max(0.15, 4 / len(seen) ** 0.5), 2 / delay)
                    * (wanted - (errors[u] > widths[u]))
                )
                rate = min(max(rate, -10 * wanted), 4 * wanted, 1)
        if len(recent := sorted(seen[-256:])) >= 10:
            rank = (1 - rate) * (len(recent) + 1)
            widths[t] = recent[min(max(math.ceil(rank - 1e-9), 1), len(recent)) - 1]
            widths[t] *= 1 + max(rank - len(recent), 0) / (len(recent) + 1) / wanted
        elif u > 5:
            widths[t] = stats.norm.ppf(1 - wanted / 2) * np.nanstd(y[: u + 1], ddof=1)
    return widths


@pytest.mark.parametrize("delay", [1, 20])
def test_the_intervals_are_what_the_manual_says(delay, blocks_of):
    X, y = drifting(0, 900)
    y[600:] += np.random.default_rng(0).normal(size=300) * 15
    blocks_of(250)
    result = jwerm.backtest(X, y, level=80, delay=delay)
    lower, upper = result.interval(80)
    widths = conformal(y, np.abs(result.forecast - y), 80, delay) + 0 * result.forecast
    np.testing.assert_allclose([lower, upper], [result.forecast - widths, result.forecast + widths])
    judged = np.isfinite(lower + y)
    assert result.coverage == {80: pytest.approx(np.mean(((lower <= y) & (y <= upper))[judged]))}
    assert f"{result.coverage[80]:.1%} at level 80" in str(result)


def test_intervals_stay_finite_and_nested_while_the_errors_explode():
    y = np.random.default_rng(0).normal(size=1500) * np.exp(np.minimum(np.arange(1500), 900) / 40)
    result = jwerm.backtest(None, y, level=[99, 50, 90])
    widths = np.array([np.subtract(*result.interval(level)[::-1]) for level in (50, 90, 99)])[
        :, 31:
    ]
    assert np.isfinite(widths).all()
    assert (np.diff(widths, axis=0) >= 0).all()
    assert result.coverage[90] == pytest.approx(0.9, abs=0.02)


def test_coverage_counts_rows_whatever_their_weights():
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    heavy = np.arange(5000) % 10 == 0
    result = jwerm.backtest(x, x + (1 + 3 * heavy) * noise, score_weight=1 + 99 * heavy, level=90)
    assert result.coverage[90] == pytest.approx(0.9, abs=0.01)


def test_the_verdict_says_no_more_than_it_knows():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    assert "the same squared error as full" in " ".join(str(jwerm.backtest(x, 2 * x + 1)).split())
    assert str(jwerm.backtest(x, noise, jwerm.Expanding())).startswith(
        "No scheme of this grid forgets"
    )
    assert str(jwerm.backtest(x[:38], noise[:38])).startswith("The data do not show")


def test_coverage_on_public_data(reference_data):
    parquet = pytest.importorskip("pyarrow.parquet")
    files = [f for f in reference_data("drift").glob("*.parquet") if "binary" not in f.name]
    assert files
    for file in files:
        table = parquet.read_table(file)
        series = "series" if "series" in table.column_names else None
        result = jwerm.backtest(table.drop(["y"]), table["y"], time="time", series=series, level=90)
        assert 0.88 <= result.coverage[90] <= 0.92, file.name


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
