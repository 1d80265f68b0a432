"""Real events are learnt and one absurd cell is not, whatever is fitted."""

import numpy as np
import pandas as pd
import pytest
from oracles import said
from sklearn.linear_model import Ridge

import jwerm


def line(rows=1500, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    return x, 20 + 3 * x + noise


def screened(table):
    """The rule of docs/backtest.md, a cell at a time. Gives the rows set aside, and recurred."""
    ordered = np.sort(table[:31], axis=0)
    low, high, waiting = ordered[2], ordered[-3], [[] for _ in table.T]
    set_aside, recurred = [], []
    for t, row in enumerate(table):

        def out(value, j):
            return max(low[j] - value, value - high[j]) / (high[j] - low[j])

        far = [j for j, value in enumerate(row) if out(value, j) > 5]
        is_real = any(
            sum(out(v, j) > 5 and 1 / 5 <= out(v, j) / out(row[j], j) <= 5 for v in waiting[j]) >= 2
            for j in far
        )
        if far:
            (recurred if is_real else set_aside).append(t)
        for j, value in enumerate(row):
            if j in far and not is_real:
                waiting[j].append(value)
            else:
                low[j], high[j] = min(low[j], value), max(high[j], value)
    return set_aside, recurred


@pytest.mark.parametrize("seed", range(6))
def test_the_screen_is_what_the_manual_says(seed, blocks_of):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(1200, 3))
    spikes = rng.choice(1200, 40, replace=False), rng.integers(3, size=40)
    table[spikes] = rng.choice([-1, 1], 40) * 10 ** rng.uniform(1, 5, 40)
    blocks_of(170)
    result = jwerm.backtest(table[:, :2], table[:, 2], jwerm.Expanding())
    set_aside, recurred = screened(table)
    assert len(set_aside) > 5
    assert recurred
    assert (result.set_aside.tolist(), result.recurred.tolist()) == (set_aside, recurred)


@pytest.mark.parametrize("by_flag", [False, True])
@pytest.mark.parametrize(("period", "size"), [(7, 900), (52, 1e6), (96, -5000), (400, 2e4)])
def test_a_recurring_peak_is_forecast(period, size, by_flag):
    peak = np.arange(period * max(12, 300 // period)) % period == period // 3
    y = 100 + 5 * np.random.default_rng(period).normal(size=len(peak)) + size * peak
    x = 1.0 * peak if by_flag else pd.Series(y).shift(period).to_numpy()
    np.testing.assert_allclose(
        jwerm.backtest(x, y).forecast[peak][max(4, 45 // period) :], 100 + size, rtol=0.1
    )


@pytest.mark.parametrize(("every", "size"), [(7, 500), (30, 1e4)])
def test_a_large_member_of_a_pooled_panel_is_learnt(every, size):
    rng, visits = np.random.default_rng(1), np.arange(70, 400, every)
    shop = np.r_[np.repeat(np.arange(12), 400), np.full(len(visits), 12)]
    day = np.r_[np.tile(np.arange(400), 12), visits]
    booked = np.where(shop == 12, 10 * size, 10) * (1 + 0.05 * rng.normal(size=len(day)))
    y = 2 * booked * (1 + 0.05 * rng.normal(size=len(day)))
    result = jwerm.backtest(booked, y, time=day, series=shop, pooled=True)
    assert day[result.set_aside].tolist() == visits[:2].tolist()
    assert result.forecast[-5:].mean() == pytest.approx(20 * size, rel=0.1)


TAILS = {
    "claims": lambda rng, n: rng.gamma(4, 250, n) + (rng.random(n) < 0.005) * rng.gamma(4, 1e5, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "pareto": lambda rng, n: rng.pareto(1.5, n),
}


@pytest.mark.parametrize("tail", TAILS)
def test_forecasts_of_a_heavy_tail_add_up_as_its_running_mean_does(tail):
    shares = []
    for rng in map(np.random.default_rng, range(20)):
        y = TAILS[tail](rng, 1500)
        forecast = jwerm.backtest(rng.normal(size=1500), y).forecast
        shares.append(forecast[500:].sum() / pd.Series(y).expanding().mean().shift()[500:].sum())
    assert np.median(shares) == pytest.approx(1, abs=0.15)


SETTINGS = {
    "linear": {"model": jwerm.Linear()},
    "windows": {"weights": jwerm.Window([100, 1000])},
    "spline": {"model": jwerm.Basis("spline"), "weights": jwerm.Exponential(300)},
    "estimator": {"model": Ridge(), "weights": jwerm.Exponential(300)},
    "leader": {"weights": jwerm.Exponential([10, 1000]), "select": "leader"},
    "huber": {"weights": jwerm.Exponential(300), "loss": "huber:2", "refit_every": 10},
}


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("name", SETTINGS)
def test_naming_a_grid_or_a_model_keeps_the_screen(name, column):
    x, y = line(900)
    typed = [x.copy(), y.copy()]
    typed[column][300] = 2e6
    result = jwerm.backtest(*typed, **SETTINGS[name])
    assert result.set_aside.tolist() == [300]
    clean = jwerm.backtest(x, y, **SETTINGS[name]).forecast
    assert np.mean((result.forecast - y)[301:] ** 2) < 1.05 * np.mean((clean - y)[301:] ** 2)
    live = jwerm.Forecaster(**SETTINGS[name]).fit(*(values[:200] for values in typed))
    live.partial_fit(*(values[200:] for values in typed))
    np.testing.assert_allclose(live.forecast_, result.forecast[200:], rtol=1e-9)


def test_fit_and_walk_forward_take_the_rows_as_they_are():
    x, y = line(400)
    y[300] = 2e6
    slope, intercept = np.polyfit(x, y, 1)
    np.testing.assert_allclose(
        jwerm.fit(x, y, jwerm.Expanding()).coefficients[0], [intercept, slope]
    )
    last = jwerm.walk_forward(np.append(x, 0), np.append(y, np.nan), jwerm.Expanding()).predictions[
        -1
    ]
    np.testing.assert_allclose(last, intercept)


def test_linear_by_name_is_the_default_without_its_layer():
    x, y = line(300)
    linear, default = jwerm.backtest(x, y, model="linear"), jwerm.backtest(x, y)
    np.testing.assert_array_equal(linear.loss, default.loss)
    np.testing.assert_array_equal(linear.experts.loss, default.experts.loss[:2])


def test_clean_flags_and_steps_set_nothing_aside():
    x, y = line(800)
    months = np.eye(12)[np.arange(800) // 30 % 12][:, 1:]
    X = np.column_stack(
        [x, months, np.arange(800) == 500, np.where(np.arange(800) < 600, 9.99, 12.49)]
    )
    result = jwerm.backtest(X, y, jwerm.Window(200), keep="predictions")
    assert not result.set_aside.size + result.clipped.size
    walk = jwerm.walk_forward(X, y, jwerm.Window(200))
    np.testing.assert_allclose(result.predictions, walk.predictions, rtol=1e-9)


def test_rows_with_no_weight_cannot_confirm_an_outlier():
    x, y = line(600)
    x[[100, 200, 300]] = y[[100, 200, 300]] = 1e6
    weights = 1.0 - np.isin(np.arange(600), [100, 200])
    result = jwerm.backtest(x, y, sample_weight=weights)
    assert (result.set_aside.tolist(), result.recurred.tolist()) == ([300], [])


def test_whatever_is_set_aside_is_named_by_date():
    x, y = line(600)
    days, shop = np.tile(pd.date_range("2024-01-01", periods=300), 2), np.repeat(["a", "b"], 300)
    y[[60, 360, 400, 450]] = 1e6
    text = said(jwerm.backtest(x, y, time=days, series=shop))
    assert (
        "not learnt from: 3 rows, at 2024-03-01 in 'a', 2024-03-01 in 'b', 2024-04-10 in 'b'."
        in text
    )
    assert "such values recurred: 1 row, at 2024-05-30 in 'b'." in text
    indexed = jwerm.backtest(pd.Series(x[:300], days[:300]), pd.Series(y[:300], days[:300]))
    assert "1 row, at 2024-03-01." in said(indexed)
    cautions = jwerm.Forecaster().fit(x, y, time=days, series=shop).cautions_
    named = [sentence.split()[3] for sentence in cautions if "was not learnt from" in sentence]
    assert named == ["2024-03-01", "2024-03-01", "2024-04-10"]


def mixed_panel(days=300, shops=8):
    """Small shops, and one that is 500 times as large. The rows come day after day."""
    rng = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(days * shops), shops)
    x = np.where(shop == 0, 5000, 10) * (1 + 0.01 * rng.normal(size=len(day)))
    return pd.DataFrame({"day": day, "shop": shop, "x": x}), 2 * x + rng.normal(size=len(day))


POOLED = {"time": "day", "series": "shop", "pooled": True}


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_typing_error_cannot_hide_behind_a_large_member(column):
    X, y = mixed_panel()
    clean, wrong = jwerm.backtest(X, y, **POOLED), 8 * 100 + 3
    X.loc[wrong, "x"] *= 1000 if column == "x" else 1
    typed = np.where((np.arange(len(y)) == wrong) & (column == "y"), 1000 * y, y)
    result = jwerm.backtest(X, typed, **POOLED)
    assert (clean.set_aside.tolist(), result.set_aside.tolist()) == ([], [wrong])
    before, after = (np.mean((own.forecast - y)[wrong + 1 :] ** 2) for own in (clean, result))
    assert after < 1.05 * before

    forecaster = jwerm.Forecaster(**POOLED).fit(X[:160], typed[:160])
    for start in range(160, len(y), 8 * 35):
        at = slice(start, start + 8 * 35)
        forecaster.partial_fit(X[at], typed[at])
        np.testing.assert_allclose(forecaster.forecast_, result.forecast[at], rtol=1e-9)


def test_what_is_rare_in_each_member_but_recurs_in_the_panel_is_learnt():
    X, y = mixed_panel()
    events = [8 * day + shop for day, shop in [(50, 1), (90, 2), (130, 3), (170, 4), (210, 5)]]
    y[events] += 500
    result = jwerm.backtest(X, y, **POOLED)
    assert (result.set_aside.tolist(), result.recurred.tolist()) == (events[:2], events[2:3])


@pytest.mark.parametrize("factor", [5, 10, 100])
def test_a_typing_error_does_not_come_back_as_a_lag(factor, blocks_of):
    noise = np.random.default_rng(1).normal(size=1000)
    y = 200 + 30 * np.sin(np.arange(1000) * 2 * np.pi / 7) + 10 * noise

    def run(values):
        lags = np.column_stack([pd.Series(values).shift(lag) for lag in (1, 7)])
        return jwerm.backtest(lags, values)

    typed = np.where(np.arange(1000) == 300, factor * y, y)
    clean, result = run(y), run(typed)
    assert result.clipped.tolist() == [301, 307]
    before, after = (np.mean((own.forecast - y)[301:] ** 2) for own in (clean, result))
    assert after < 1.05 * before
    blocks_of(64)
    np.testing.assert_allclose(run(typed).forecast, result.forecast, rtol=1e-9)
