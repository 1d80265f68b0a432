"""What a model forecasts while it has few rows."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jwerm


def demand(seed, rows=420):
    """Weekday flags and yearly terms, and a target with both cycles and errors that persist."""
    rng, day = np.random.default_rng(seed), 50 * seed + np.arange(rows)
    phase = 2 * np.pi * day[:, None] * [1, 2] / 365
    X = np.column_stack([np.eye(7)[day % 7][:, 1:], np.sin(phase), np.cos(phase)])
    weather = lfilter([1], [1, -0.7], rng.normal(size=rows))
    return X, 120 - 15 * (day % 7 > 4) + 10 * np.sin(phase[:, 0]) + 6 * weather


SETTINGS = {
    "default": {},
    "linear": {"model": jwerm.Linear()},
    "windows": {"weights": jwerm.Window([30, 90])},
    "leader": {"select": "leader"},
    "poisson": {"loss": "poisson", "weights": jwerm.Exponential(100), "refit_every": 5},
}


@pytest.mark.parametrize("delay", [7, 28, 90])
@pytest.mark.parametrize("name", SETTINGS)
def test_yearly_terms_on_a_few_weeks_stay_near_the_data(name, delay):
    for X, y in map(demand, range(3)):
        plain = jwerm.walk_forward(X, y, jwerm.Expanding(), delay=delay).predictions[31 + delay :]
        assert np.abs(plain - 120).max() > 2 * np.ptp(y) or delay == 7
        forecast = jwerm.backtest(X, y, delay=delay, **SETTINGS[name]).forecast
        assert (
            y.min() - np.ptp(y) / 2
            <= np.nanmin(forecast)
            < np.nanmax(forecast)
            <= y.max() + np.ptp(y) / 2
        )


@pytest.mark.parametrize("rows", [35, 60, 120])
def test_a_young_forecaster_is_safe_far_ahead(rows):
    for X, y in map(demand, range(4)):
        forecast = jwerm.Forecaster().fit(X[:rows], y[:rows]).predict(X[rows : rows + 90])
        assert y.min() < forecast.min() <= forecast.max() < y.max()


@pytest.mark.parametrize(("history", "delay"), [(40, 28), (31, 14), (50, 45)])
def test_a_young_series_gets_every_forecast_that_is_asked(history, delay):
    (X, y), young = demand(1), slice(420 - history - delay, None)
    asked = np.where(np.arange(history + delay) < history, y[young], np.nan)
    options = {"series": np.repeat([0, 1], [420, len(asked)]), "delay": delay, "level": 90}
    result = jwerm.backtest(np.vstack([X, X[young]]), np.append(y, asked), **options)
    forecast, (lower, upper) = result.forecast[-delay:], result.interval(90)
    assert y.min() < forecast.min() <= forecast.max() < y.max()
    assert (lower[-delay:] < upper[-delay:]).all()
    # Too few of its targets are known for a fit, so it is their mean, and is not scored.
    assert forecast[0] == pytest.approx(asked[: history - delay + 1].mean())
    assert not result.scored[420 : 420 + 30 + delay].any()


@pytest.mark.parametrize("signal", [0, 0.4, 3])
def test_the_first_forecast_is_the_ridge_of_the_manual(signal):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40, 3))
    X[31] *= 0.3
    y = X @ [signal, -signal, signal] + rng.normal(size=40)
    Z, centred = (X - X[:31].mean(axis=0)) / X[:31].std(axis=0), y[:31] - y[:31].mean()
    left = np.linalg.lstsq(Z[:31], centred)[1][0] / (centred @ centred)
    noise = min(left * 30 / 27 * (1 + 2 * np.sqrt(2 / 27)), 1)
    ridge = 3 * noise / max(1 - noise, 1e-9)
    slopes = np.linalg.solve(Z[:31].T @ Z[:31] + ridge * np.eye(3), Z[:31].T @ centred)
    expected = y[:31].mean() + Z[31] @ slopes
    for model in None, jwerm.Linear():
        forecast = jwerm.backtest(X, y, model=model).forecast[31]
        assert forecast == pytest.approx(expected, abs=1e-6 if signal > 1 else 0.05)


def test_many_useless_features_cost_little_beside_the_mean():
    ratios = []
    for rng in map(np.random.default_rng, range(12)):
        X, y = lfilter([1], [1, -0.97], rng.normal(size=(900, 12)), axis=0), rng.standard_t(4, 900)
        result = jwerm.backtest(X, y)
        assert result.baseline_loss > 1.03 * result.baselines["mean"]
        ratios.append(result.forecast_loss / result.baselines["mean"])
    assert np.mean(ratios) < 1.02


@pytest.mark.parametrize("delay", [1, 12])
def test_nothing_is_lost_where_a_model_stops_being_young(delay):
    errors = []
    for x, noise in (np.random.default_rng(seed).normal(size=(2, 500)) for seed in range(6)):
        y = np.arange(500) / 2 + noise
        errors.append([jwerm.backtest(x, y, delay=delay).forecast - y, np.roll(y, delay) - y])
    own, last_value = np.square(errors).mean(axis=0)[:, 100:].reshape(2, -1, 40).mean(axis=2)
    assert (own < 1.3 * last_value).all()


def test_a_pooled_model_starts_from_each_series_own_level():
    rng = np.random.default_rng(0)
    y = (100 * np.arange(8) + rng.normal(size=(120, 8)).cumsum(axis=0)).ravel()
    time, series = np.divmod(np.arange(960), 8)
    result = jwerm.backtest(None, y, time=time, series=series, pooled=True)
    assert result.forecast_loss < 1.1 * result.last_value_loss


@pytest.mark.parametrize("typed", [2e4, -2e4, 2e30])
@pytest.mark.parametrize("row", [0, 1, 9])
def test_an_early_typing_error_does_not_reach_the_first_forecasts(row, typed):
    x, noise = np.random.default_rng(0).normal(size=(2, 68))
    y = np.where(np.arange(68) < 40, 200 + 10 * noise, np.nan)
    y[row] = typed
    forecast = jwerm.Forecaster(delay=28).fit(x, y).forecast_[40:]
    np.testing.assert_allclose(forecast, 200, atol=25)


def test_overlapping_labels_do_not_make_a_young_pooled_fit_sure():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1, 40, 30)) + 0.1 * rng.normal(size=(70, 40, 30)).cumsum(axis=0)
    walk = rng.normal(size=(91, 40)).cumsum(axis=0)
    y = (walk[21:] - walk[:-21]).ravel()
    time, series = np.divmod(np.arange(len(y)), 40)
    result = jwerm.backtest(X.reshape(-1, 30), y, time=time, series=series, pooled=True, delay=21)
    assert result.forecast_loss < 1.25 * np.mean(y[result.scored] ** 2)
