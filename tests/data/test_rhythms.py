"""Rhythms that drift, change, close, or differ between series.

The oracle is `shift` on the rows of each series, which have no holes unless a test makes some.
"""

import holidays
import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm.data.clock import Clock
from jwerm.data.design.choosing import Request
from jwerm.data.design.design import Design
from jwerm.data.design.reading import Given, read_first
from jwerm.data.missing import NOTHING_DECLARED
from jwerm.data.times import read_ticks

days = pd.date_range
HOURS = days("2023-01-02 09:00", periods=600, freq="bh")
NYSE = holidays.financial_holidays("NYSE", years=range(2015, 2025))
TRADING_DAYS = pd.DatetimeIndex([d for d in pd.bdate_range("2015", "2024") if d not in NYSE])


def counting(times, **columns):
    return pd.DataFrame({"time": times, "y": np.arange(len(times), dtype=float), **columns})


def built(table, lags=None, terms=None, delay=1, time="time", **columns):
    request = Request.checked([], None, lags, terms, delay, pooled=False)
    return read_first(Given(table, "y", time, **columns), request, NOTHING_DECLARED, False)


def features(table, *arguments, **options):
    data = built(table, *arguments, **options).data
    return pd.DataFrame(dict(zip(data.schema.names, data.features.values, strict=True)))


@pytest.fixture
def made(monkeypatch):
    """Holds the features of the latest call."""
    latest, applied = {}, Design.applied

    def recording(*arguments):
        found = applied(*arguments)
        latest.update(found.features)
        return found

    monkeypatch.setattr(Design, "applied", recording)
    return latest


def on_wall_clock(freq, start, end):
    return days(start, end, freq=freq).tz_localize("Europe/Paris", True, "shift_forward")


def on_days_of_month(*numbers):
    months = days("2012", periods=96, freq="MS")
    return pd.DatetimeIndex([month + pd.DateOffset(day=n) for month in months for n in numbers])


EVEN = {
    "twice a month": days("2012", periods=240, freq="SMS"),
    "twice a month ": days("2012", periods=240, freq="SME"),
    "three times a month": on_days_of_month(1, 11, 21),
    "three times a month ": on_days_of_month(10, 20, 31),
    "every month": on_days_of_month(30)[:78],
    "every month ": days("2012", periods=100, freq="WOM-3FRI"),
    "every month  ": days("2012", periods=100, freq="LWOM-THU"),
    "every 13 weeks": days("2005", periods=70, freq="91D"),
    "every 6 hours": on_wall_clock("6h", "2023-02-01", "2023-04-20"),
    "every 6 hours ": days("2023-02-01", "2023-04-20", freq="6h", tz="Europe/Paris"),
    "every 2 hours": on_wall_clock("2h", "2023-09-01", "2023-12-20"),
    "every 2 hours ": on_wall_clock("2h", "2023-02-01", "2023-05-20"),
    "every 12 hours": on_wall_clock("12h", "2023-09-01", "2023-12-20"),
}
DRIFTING = {
    "every month": days("2012", periods=120, freq="MS", tz="Europe/London").tz_convert("UTC"),
    "every month ": days("2012", periods=120, freq="MS")
    + pd.to_timedelta(np.random.default_rng(0).integers(-1, 1, 120), "D"),
    "None": pd.DatetimeIndex(
        np.concatenate([days(str(year), periods=52, freq="7D") for year in range(2012, 2022)])
    ),
    "None ": days("2023", periods=2000, freq="bh").tz_localize("US/Eastern").tz_convert("UTC"),
}


@pytest.mark.parametrize("rhythm", EVEN)
def test_a_rhythm_counts_lags_and_names_the_next_times(rhythm):
    times = EVEN[rhythm]
    table = counting(times[:-4])
    data, design, *_ = built(table, 12)
    assert str(design.calendar) == rhythm.strip()
    np.testing.assert_array_equal(data.features.column(0), table.y.shift(12))
    following = design.calendar.following(data.time[-1:].repeat(4), np.arange(1, 5))
    expected = times[-4:].tz_convert(None) if times.tz else times[-4:]
    np.testing.assert_array_equal(data.schema.clock.values(following), expected)


@pytest.mark.parametrize("rhythm", DRIFTING)
def test_rows_that_drift_are_months_or_else_uneven(rhythm):
    table = counting(DRIFTING[rhythm])
    data, design, *_ = built(table, 8)
    assert str(design.calendar) == rhythm.strip()
    np.testing.assert_array_equal(data.features.column(0), table.y.shift(8))


@pytest.mark.parametrize("start", ["2015-01-31", "2016-01-02", "2017-01-29", "2018-02-04"])
def test_months_of_four_five_and_four_weeks_keep_their_lags(start):
    table = counting(pd.Timestamp(start) + pd.to_timedelta(np.cumsum([28, 35, 28] * 36), "D"))
    np.testing.assert_array_equal(features(table, 12)["y lag 12"], table.y.shift(12))


@pytest.mark.parametrize("rows", [40, 120, 161, 170, 245])
def test_an_unfinished_week_is_not_absent(rows):
    table = counting(HOURS[:rows])
    data, design, *_ = built(table, 8)
    np.testing.assert_array_equal(data.features.column(0), table.y.shift(8))
    assert not design.is_settled or str(design.calendar) == "every hour, for 40 hours a week"


def test_opening_hours_are_found_a_day_at_a_time(made):
    table, forecaster = counting(HOURS[:240]), jwerm.Forecaster(lags=8)
    for start in range(0, 240, 8):
        forecaster.partial_fit(table[start : start + 8], "y")
        if start >= 32:
            np.testing.assert_array_equal(made["y lag 8"], np.arange(start - 8, start))
    assert str(forecaster.calendar_) == "every hour, for 40 hours a week"


@pytest.mark.parametrize("rows", [8, 30, 80, 1500])
def test_market_holidays_do_not_shorten_a_counted_delay(rows, made):
    table = counting(TRADING_DAYS[:1600])
    forecaster = jwerm.Forecaster(lags=5, delay=5).fit(table[:rows], "y")
    assert not (made["y lag 5"] > table.y[:rows] - 5).any()
    forecaster.partial_fit(table[rows:], "y")
    assert (made["y lag 5"] <= table.y[rows:] - 5).all()


@pytest.mark.parametrize(
    ("times", "lag", "delay"),
    [
        (days("2023", periods=300), 7, "10d"),
        (days("2023", periods=300), "7d", 10),
        (days("2023-10-24", periods=300, freq="h", tz="Europe/Paris"), 24, "1d"),
        (days("1990", periods=300, freq="ME"), 12, "12mo"),
        (days("1990", periods=300, freq="ME"), 12, "14mo"),
    ],
)
def test_deleting_is_blanking_whatever_the_units(times, lag, delay):
    table = counting(times)
    is_gone = (np.random.default_rng(0).random(300) < 0.3) & (table.index > 0)
    deleted = features(table[~is_gone], lag, delay=delay)
    blanked = features(table.assign(y=table.y.mask(is_gone)), lag, delay=delay)
    np.testing.assert_array_equal(deleted, blanked[~is_gone])


CHANGES = {
    "every 15 minutes": (days("2025-09", periods=720, freq="h"), "15min"),
    "every day": (pd.bdate_range("2023-01-02", periods=200), "D"),
}


@pytest.mark.parametrize("size", [3, 120])
@pytest.mark.parametrize("rhythm", CHANGES)
def test_a_finer_rhythm_starts_an_era(rhythm, size, made, tmp_path):
    old, freq = CHANGES[rhythm]
    table = counting(old.append(days(old[-1], periods=121, freq=freq)[1:]))
    forecaster, cautions = jwerm.Forecaster(lags=3).fit(table[: len(old)], "y"), []
    for start in range(len(old), len(table), size):
        cautions += forecaster.partial_fit(table[start : start + size], "y").cautions_
    np.testing.assert_array_equal(made["y lag 3"][-3:], table.y[-6:-3])
    assert sum(f"The rows now come {rhythm}, and no longer" in own for own in cautions) == 1
    forecaster.save(path := tmp_path / "state.npz")
    forecaster = jwerm.Forecaster.load(path).partial_fit(table, "y")
    assert (str(forecaster.calendar_), forecaster.n_samples_seen_) == (rhythm, len(table))


PANELS = {
    "crypto and stock": (days("2023-01-02", periods=400), pd.bdate_range("2023", periods=280)),
    "days and weeks": (days("2021-01-04", periods=1000), days("2021", periods=140, freq="W")),
    "months and quarters": (days("2001", "2020", freq="MS"), days("2001", "2020", freq="QS")),
    "long and short": (pd.bdate_range("2010", periods=3600), days("2023", periods=150)),
}


@pytest.mark.parametrize("panel", PANELS)
def test_each_series_is_lagged_as_it_would_be_alone(panel):
    tables = [
        counting(times, shop=name).drop(index=[40, 55])
        for name, times in zip("ab", PANELS[panel], strict=True)
    ]
    alone = pd.concat(features(own, [1, 4, 7], "holidays:US") for own in tables)
    together = features(pd.concat(tables), [1, 4, 7], "holidays:US", series="shop")
    np.testing.assert_array_equal(together, alone)


def test_the_rhythm_of_each_series_is_told_and_saved(made, tmp_path):
    crypto, stock = (
        counting(t, shop=n) for n, t in zip("ab", PANELS["crypto and stock"], strict=True)
    )
    first = pd.concat([crypto[:-9], stock[:-7]])
    forecaster = jwerm.Forecaster(lags=5, series="shop").fit(first, "y")
    said = " ".join(forecaster.cautions_)
    assert ("'b' come every business day" in said, "no row" in said) == (True, False)
    forecaster.save(path := tmp_path / "state.npz")
    jwerm.Forecaster.load(path).partial_fit(stock[-7:], "y")
    np.testing.assert_array_equal(made["y lag 5"], stock.y[-12:-5])


def test_holidays_lie_between_open_days_and_within_months():
    found = features(counting(TRADING_DAYS), terms="holidays:NYSE").set_index(TRADING_DAYS)
    spring = found["2023-04":"2023-05"]
    assert spring.index[spring["before holiday"] > 0].day.tolist() == [6, 26]
    assert spring.index[spring["after holiday"] > 0].day.tolist() == [10, 30]
    for freq in "ME", "MS", "BME":
        found = features(counting(days("2019", periods=24, freq=freq)), terms="holidays:DE")
        assert found.holiday[:12].tolist() == [1, 0, 0, 2, 2, 1, 0, 0, 0, 1, 0, 2]
    names = features(counting(TRADING_DAYS), terms="holidays:US,holidays:CA").columns
    assert {"holiday US", "before holiday CA"} <= {*names}


def test_calendar_terms_follow_the_clock_that_each_row_shows():
    zones = [days("2023-01-02", periods=99, freq="h", tz=z) for z in ("CET", "America/New_York")]
    table = pd.concat(counting([t.isoformat() for t in own], shop=str(own.tz)) for own in zones)
    hours = np.concatenate([own.hour for own in zones])
    found = features(table, terms="hour", series="shop")["hour sin 1"]
    np.testing.assert_allclose(found, np.sin(2 * np.pi * hours / 24), atol=1e-12)


def test_a_clock_that_lacks_an_old_offset_takes_it_from_the_rows():
    times = days("2023-10-27", periods=120, freq="h", tz="Europe/Paris", unit="us")
    text = [time.isoformat() for time in times]
    clock = read_ticks(text[100:], Clock.restored(["zoned", "us"])).clock
    local = read_ticks(text, clock).local.view("M8[us]")
    np.testing.assert_array_equal(local, times.tz_localize(None))


@pytest.mark.parametrize("lags", [None, 4])
@pytest.mark.parametrize("rhythm", ["every 6 hours", "every 6 hours "])
def test_a_clock_change_after_the_fit_makes_no_holes(rhythm, lags):
    table = counting(EVEN[rhythm])
    forecaster = jwerm.Forecaster(lags=lags).fit(table[:200], "y")
    for start in range(200, 240, 4):
        assert forecaster.partial_fit(table[start : start + 4], "y").cautions_ == []
    assert forecaster.calendar_.is_local == (rhythm == "every 6 hours")
