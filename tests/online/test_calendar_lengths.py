"""Days and months as delays, cadences and windows, against rows that are counted and pandas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import jwerm
from jwerm import Expanding, Exponential, Forecaster, InputError, Window

MONTHLY = "ME", "MS", "BME", "BMS"
MIDNIGHTS = pd.date_range("2023-01-20", periods=330, tz="America/New_York", unit="us")


def rows(count):
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    return x, np.linspace(-2, 2, count) * x + 0.3 * noise


def walked(time, weights, **options):
    found = jwerm.walk_forward(*rows(len(time)), weights, time=time, progress=False, **options)
    return found.predictions


def assert_same(one, other):
    np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("freq", MONTHLY)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_months_are_rows_of_monthly_data(freq, zone):
    time = pd.date_range("2001-01-01", periods=150, freq=freq, tz=zone)
    assert_same(
        walked(time, Window(["1y", "1y6mo"]), delay="3mo", refit_every="2mo"),
        walked(time, Window([12, 18]), delay=3, refit_every=2),
    )
    by_months, by_rows = (
        jwerm.backtest(*rows(150), time=time, delay=delay, current=Window(size), level=90)
        for delay, size in (("1q", "1y"), (3, 12))
    )
    assert_same(by_months.forecast, by_rows.forecast)


@pytest.mark.parametrize("options", [{}, {"loss": "absolute"}, {"model": LinearRegression()}])
@pytest.mark.parametrize("as_text", [False, True])
def test_days_are_rows_at_local_midnight(options, as_text):
    time = [day.isoformat() for day in MIDNIGHTS] if as_text else MIDNIGHTS
    assert_same(
        walked(time, Window("7d"), delay="1d", refit_every="2d", **options),
        walked(time, Window(7), delay=1, refit_every=2, **options),
    )


def test_a_window_of_each_scale_holds_what_pandas_says():
    time, y = MIDNIGHTS, rows(len(MIDNIGHTS))[1]
    backs = {"1mo": pd.DateOffset(months=1), "48h": pd.Timedelta("48h"), "2d": pd.DateOffset(2)}
    held = np.array(
        [[(time > now - back) & (time <= now) for back in backs.values()] for now in time]
    )
    found = jwerm.rolling(None, y, Window(list(backs)), time=time, min_rows=1)
    assert_same(found.coefficients[..., 0], held @ y / held.sum(axis=2))
    assert_same(found.schemes.n_eff, held[-1].sum(axis=1))
    assert list(found.schemes.label) == ["window 1mo", "window 48h", "window 2d"]


def newest_used(time, **options):
    """A window of one row forecasts with the place of the newest row that it may use."""
    places = np.arange(len(time), dtype=float)
    found = jwerm.walk_forward(None, places, Window(1), time=time, **options).predictions[:, 0]
    return np.nan_to_num(found, nan=-1).round().astype(int)


def test_a_month_of_daily_rows_is_not_cut_short():
    time = pd.date_range("2023-12-20", periods=500)
    expected = time.searchsorted(time - pd.DateOffset(months=1), side="right") - 1
    np.testing.assert_array_equal(newest_used(time, delay="1mo"), expected)


def test_a_monthly_cadence_refits_on_the_first():
    time = pd.date_range("2023-01-01", periods=500)
    refits = np.flatnonzero(np.diff(newest_used(time, refit_every="1mo"))) + 1
    np.testing.assert_array_equal(refits, np.flatnonzero(time.day == 1)[1:])


@pytest.mark.parametrize(("start", "least"), [("2023-10-27", "24h"), ("2023-03-24", "23h")])
def test_no_look_ahead_around_a_change_of_the_clocks(start, least):
    time = pd.date_range(start, periods=500, freq="15min", tz="Europe/Paris")
    used, wall = newest_used(time, delay="1d")[96:], time.tz_localize(None)
    assert (np.diff(used) >= 0).all()
    assert (time[96:] - time[used] >= pd.Timedelta(least)).all()
    ordinary = wall[96:].hour != 2
    assert ((wall[96:] - wall[used])[ordinary] == pd.Timedelta("24h")).all()
    np.testing.assert_array_equal(newest_used(time, delay="24h")[96:], np.arange(404))


@pytest.mark.parametrize(
    ("time", "size", "delay"),
    [
        (list(pd.date_range("2001-01-01", periods=70, freq="BME")), "1y", "2mo"),
        (list(MIDNIGHTS[:70]), "1mo", "2d"),
        ([day.isoformat() for day in MIDNIGHTS[240:310]], "7d", "1d"),
        ([day.isoformat() for day in MIDNIGHTS[:70]], "7d", "1d"),
    ],
)
def test_updates_give_the_forecasts_of_one_run(tmp_path, time, size, delay):
    (x, y), path = rows(len(time)), tmp_path / "state.npz"
    weights = Window([size, "9000h"]) + Exponential(["3mo", np.inf])
    whole = Forecaster(weights, delay=delay).fit(x, y, time=time).forecast_
    stepped = Forecaster(weights, delay=delay).fit(x[:1], y[:1], time=time[:1])
    for row in range(1, len(time)):
        at = slice(row, row + 1)
        assert_same(stepped.predict(x[at], time=time[at]), whole[at])
        assert_same(stepped.partial_fit(x[at], y[at], time=time[at]).forecast_, whole[at])
        if row % 20 == 0:
            stepped.save(path)
            stepped = pickle.loads(pickle.dumps(Forecaster.load(path)))
    assert repr(stepped.weights) == repr(weights)


@pytest.mark.parametrize(
    ("freq", "weights", "options", "said"),
    [
        ("ME", Expanding(), {"delay": "3m"}, '"3mo"'),
        ("D", Expanding(), {"delay": "18m"}, '"18mo"'),
        ("D", Expanding(), {"refit_every": "1m"}, '"1mo"'),
        ("D", Window("30s"), {}, "longer"),
        ("B", Window("60m"), {}, '"60mo"'),
        ("D", Exponential(["6m", "1y"]), {}, '"6mo"'),
    ],
)
def test_a_length_far_below_the_spacing_is_refused(freq, weights, options, said):
    time = pd.date_range("2001-01-01", periods=60, freq=freq)
    for run in jwerm.backtest, jwerm.walk_forward:
        with pytest.raises(InputError, match=said):
            run(*rows(60), weights, time=time, **options)


@pytest.mark.parametrize(
    ("freq", "delay"), [("D", "6h"), ("D", "30min"), ("W", "1h"), ("YS", "1d"), ("h", "5m")]
)
def test_a_short_delay_that_makes_sense_is_one_row(freq, delay):
    time = pd.date_range("1960-01-01", periods=60, freq=freq)
    assert_same(walked(time, Expanding(), delay=delay), walked(time, Expanding()))


def test_warnings_count_months_as_the_delay_does():
    time = pd.date_range("1950-01-01", periods=800, freq="BME")
    y = pd.Series(rows(800)[0], time).rolling(4, min_periods=1).sum()
    short, right = (jwerm.backtest({"old": y.shift(4)}, y, delay=n) for n in ("2mo", "4mo"))
    assert short.overlap.delay == "4mo"
    assert (right.overlap, right.giveaways) == (None, ())


def test_a_grid_may_reach_below_the_spacing():
    assert np.isfinite(walked(MIDNIGHTS, Exponential(["1h", "12h", "30d"]))[-1]).all()
