"""Prediction intervals, against what the truth of simulated series calls for."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import drifting
from scipy.signal import lfilter

import jwerm

Z = 1.6449  # Of a 90% interval.
DAYS = pd.DataFrame({"day": pd.date_range("2022-01-03", periods=630)})


def half_width(result, level=90):
    lower, upper = result.interval(level)
    return (upper - lower) / 2


@pytest.mark.parametrize("delay", [1, 20])
def test_coverage_is_counted_on_the_scored_rows_however_they_are_fed(delay, blocks_of):
    X, y = drifting(0, 900)
    y[600:] += np.random.default_rng(0).normal(size=300) * 15
    result = jwerm.backtest(X, y, level=80, delay=delay)
    lower, upper = result.interval(80)
    assert result.coverage == {
        80: pytest.approx(np.mean(((lower <= y) & (y <= upper))[result.scored]))
    }
    assert f"The 80% intervals held {result.coverage[80]:.1%}" in str(result)
    assert (np.isnan(lower) == np.isnan(result.forecast)).all()
    for size in 7, 250:
        blocks_of(size)
        np.testing.assert_array_equal(
            jwerm.backtest(X, y, level=80, delay=delay).interval(80), (lower, upper)
        )


@pytest.mark.parametrize("delay", [1, 9])
def test_the_future_changes_no_interval(delay):
    X, y = drifting(1, 500)
    whole = np.array(jwerm.backtest(X, y, level=90, delay=delay).interval(90))
    for row in 33, 45, 130, 300:
        changed = np.where(np.arange(500) > row - delay, 1e3 * np.cos(np.arange(500)), y)
        other = np.array(jwerm.backtest(X, changed, level=90, delay=delay).interval(90))
        np.testing.assert_array_equal(other[:, : row + 1], whole[:, : row + 1])


def test_steady_noise_gets_a_steady_and_true_width():
    x, noise = np.random.default_rng(0).normal(size=(2, 6000))
    widths = half_width(jwerm.backtest(x, x + 2 * noise, level=90))[500:] / (2 * Z)
    assert np.median(widths) == pytest.approx(1, abs=0.05)
    assert 0.7 < widths.min() < widths.max() < 1.6


def test_intervals_stay_finite_and_nested_while_the_errors_explode():
    y = np.random.default_rng(0).normal(size=1500) * np.exp(np.minimum(np.arange(1500), 900) / 40)
    result = jwerm.backtest(None, y, level=[99, 50, 90])
    widths = np.array([half_width(result, level) for level in (50, 90, 99)])[:, 31:]
    assert np.isfinite(widths).all()
    assert (np.diff(widths, axis=0) >= 0).all()
    assert result.coverage[90] == pytest.approx(0.9, abs=0.02)


def test_coverage_counts_rows_whatever_their_weights():
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    heavy = np.arange(5000) % 10 == 0
    result = jwerm.backtest(x, x + (1 + 3 * heavy) * noise, score_weight=1 + 99 * heavy, level=90)
    assert result.coverage[90] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("persistence", [0, 0.9, 1])
def test_past_the_delay_they_widen_as_the_error_does(persistence):
    widths = []
    for rng in map(np.random.default_rng, range(12)):
        y = lfilter([1], [1, -persistence], rng.normal(size=600))
        forecaster = jwerm.Forecaster(time="day", level=90).fit(DAYS[:600], y)
        lower, upper = forecaster.predict_interval(DAYS[600:], 90)
        widths.append((upper - lower) / 2)
        # The date tells how far ahead a row is. The leader's forecast does not depend on that.
        led = jwerm.Forecaster(time="day", level=90, select="leader").fit(DAYS[:600], y)
        alone, last = (
            np.diff(led.predict_interval(DAYS[k:], 90), axis=0)[0, -1] for k in (629, 600)
        )
        np.testing.assert_allclose(alone, last, rtol=1e-3)
    steps = np.array([1, 7, 30])
    # The variance of a change, as the forecast is about the last value; or of white noise.
    variance = {0: 1 + 0 * steps, 1: steps}.get(persistence, 2 * (1 - 0.9**steps) / (1 - 0.81))
    np.testing.assert_allclose(
        np.median(widths, axis=0)[steps - 1], Z * np.sqrt(variance), rtol=0.2
    )


def ahead(y, known):
    """The half-widths and errors of the days after the known ones."""
    days = DAYS[: len(y)]
    forecaster = jwerm.Forecaster(time="day", level=90).fit(days[:known], y[:known])
    lower, upper = forecaster.predict_interval(days[known:], 90)
    return (upper - lower) / 2, np.abs((upper + lower) / 2 - y[known:])


@pytest.mark.parametrize("period", [7, 12])
def test_a_season_that_is_followed_does_not_widen_them(period):
    y = 100 + 30 * np.sin(np.arange(460) * 2 * np.pi / period)
    widths, _ = ahead(y + np.random.default_rng(0).normal(size=460), 400)
    # Seasonal naive's error has twice the variance of the noise.
    np.testing.assert_allclose(widths, Z * np.sqrt(2), rtol=0.35)


def test_a_walk_beneath_a_season_widens_them():
    season = 500 + 30 * np.sin(np.arange(456) * 2 * np.pi / 7)
    steps = np.random.default_rng(0).normal(size=(12, 456))
    widths = np.median([ahead(season + own.cumsum(), 400)[0] for own in steps], axis=0)
    days = np.array([7, 28, 56])
    np.testing.assert_allclose(widths[days - 1], Z * np.sqrt(days), rtol=0.25)


def test_they_widen_through_blank_targets_and_close_again():
    y = np.random.default_rng(0).normal(size=700).cumsum()
    y[500:525] = np.nan
    widths = half_width(jwerm.backtest(None, y, level=90))
    assert widths[525] > 3 * widths[500]
    assert widths[526] < 1.3 * widths[500]


SHAPES = {
    "growth": (50, 1, lambda t, e: 100 * 1.04**t * (1 + 0.05 * e)),
    "late growth": (60, 12, lambda t, e: 100 * 1.03**t * (1 + 0.05 * e)),
    "fast growth": (80, 12, lambda t, e: 100 * 1.05**t * (1 + 0.05 * e)),
    "long growth": (200, 28, lambda t, e: 100 * 1.03**t * (1 + 0.05 * e)),
    "noisy growth": (80, 12, lambda t, e: 100 * 1.03**t * (1 + 0.2 * e)),
    "trend": (120, 20, lambda t, e: 200 - t + 2 * e),
    "walk": (150, 14, lambda t, e: e.cumsum()),
    "noise": (60, 7, lambda t, e: e),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_they_hold_on_short_trending_and_delayed_series(shape):
    rows, delay, make = SHAPES[shape]
    x, noise = np.random.default_rng(0).normal(size=(2, 60, rows))
    y = np.concatenate([make(np.arange(rows), own) for own in noise])
    result = jwerm.backtest(x.ravel(), y, series=np.arange(60).repeat(rows), delay=delay, level=90)
    assert result.coverage[90] > 0.83


def test_they_follow_the_size_of_the_forecast():
    rng, weekend = np.random.default_rng(0), np.arange(3000) % 7 > 4
    y = np.where(weekend, 1000, 100) * (1 + 0.1 * rng.normal(size=3000))
    lower, upper = jwerm.backtest(weekend, y, level=90).interval(90)
    held = ((lower <= y) & (y <= upper))[200:]
    assert [held[kind].mean() for kind in (weekend[200:], ~weekend[200:])] == pytest.approx(
        [0.9, 0.9], abs=0.05
    )


def peaks(period, noise_at_peak):
    """For six series with 40 flagged peaks each: whether those were held, and the half-widths."""
    is_peak = np.arange(40 * period) % period == 3
    noise = np.random.default_rng(0).normal(size=(6, len(is_peak)))
    y = np.where(is_peak, 1000 + noise_at_peak * noise, 100 + 5 * noise).ravel()
    flag, series = np.tile(is_peak, 6), np.arange(6).repeat(len(is_peak))
    result = jwerm.backtest(flag, y, series=series, level=90)
    widths = half_width(result)[flag].reshape(6, 40)
    return np.abs(result.forecast - y)[flag].reshape(6, 40) <= widths, widths


@pytest.mark.parametrize("period", [24, 168, 365])
def test_they_follow_a_rare_peak(period):
    held, widths = peaks(period, 50)
    assert held[:, 5:].mean() == pytest.approx(0.9, abs=0.06)
    assert np.median(widths[:, 5:]) == pytest.approx(50 * Z, rel=0.3)


@pytest.mark.parametrize("period", [24, 365])
def test_a_rare_peak_with_no_more_noise_is_not_wide_for_long(period):
    held, widths = peaks(period, 5)
    assert held[:, 5:].mean() > 0.85
    assert np.median(widths[:, 20:]) < 2 * 5 * Z


@pytest.mark.parametrize("row", [0, 10, 30])
@pytest.mark.parametrize("typo", [2e3, 2e7, -2e7])
@pytest.mark.parametrize("persistence", [0, 1])
def test_one_absurd_early_target_does_not_widen_them(row, typo, persistence):
    y = 200 + lfilter([1], [1, -persistence], np.random.default_rng(0).normal(size=60))
    clean = half_width(jwerm.backtest(None, y, level=90))
    y[row] = typo
    assert np.nanmax(half_width(jwerm.backtest(None, y, level=90))) < 2 * np.nanmax(clean)


def test_a_run_of_exact_forecasts_does_not_blow_them_up():
    y = np.random.default_rng(0).gamma(4, 0.1, size=120)
    y[:44] *= 1e-15
    assert np.nanmax(half_width(jwerm.backtest(None, y, level=90))) < 100 * y.std()


def test_they_do_not_swing_on_steady_weekly_sales():
    rng = np.random.default_rng(0)
    week, store = np.tile(np.arange(143), 20), np.arange(20).repeat(143)
    y = 2e6 * (1 + 0.04 * rng.normal(size=len(week)))
    widths = half_width(jwerm.backtest(None, y, time=week, series=store, delay=13, level=90))
    assert 0.4 < np.nanmin(widths) / (8e4 * Z) < np.nanmax(widths) / (8e4 * Z) < 2


@pytest.mark.parametrize("settings", [{}, {"weights": jwerm.Window(20)}, {"select": "leader"}])
def test_nothing_is_negative_until_a_target_has_been(settings):
    rng, day = np.random.default_rng(0), np.arange(700)
    y = 1.0 * rng.poisson(np.where(day % 7 == 6, 0, 30 * (1.05 + np.sin(day / 58))))
    y[600] = -5
    result = jwerm.backtest(np.eye(7)[day % 7][:, 1:], y, level=90, **settings)
    lower = result.interval(90)[0]
    assert np.nanmin([result.forecast[:601], lower[:601]]) == 0
    assert lower[601:].min() < 0


def test_they_work_under_strict_settings_of_jax():
    X, y = drifting(0)
    expected = jwerm.backtest(X, y, level=90).interval(90)
    with jax.debug_nans(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        np.testing.assert_array_equal(jwerm.backtest(X, y, level=90).interval(90), expected)


def test_coverage_on_public_data(reference_data):
    from pyarrow import parquet

    files = [f for f in reference_data("drift").glob("*.parquet") if "binary" not in f.name]
    assert files
    for file in files:
        table = parquet.read_table(file)
        series = "series" if "series" in table.column_names else None
        result = jwerm.backtest(table.drop(["y"]), table["y"], time="time", series=series, level=90)
        assert 0.88 <= result.coverage[90] <= 0.92, file.name
