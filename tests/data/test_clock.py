"""Zones and calendar arithmetic, against pandas."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jwerm import InputError
from jwerm.common.durations import read_length, require_not_too_short, spelt
from jwerm.data.clock import Clock
from jwerm.data.times import read_times

ZONES = "America/New_York", "Europe/London", "Australia/Lord_Howe", "Asia/Kolkata"
FORMS = {
    "pandas": lambda times: times,
    "dateutil": lambda times: times.tz_convert(f"dateutil/{times.tz}"),
    "polars": lambda times: pl.Series(pa.array(times)),
    "arrow": lambda times: pa.chunked_array([pa.array(times)]),
    "objects": lambda times: list(times.to_pydatetime()),
    "text": lambda times: [time.isoformat() for time in times],
}


def ticks_of(times):
    return times.as_unit("us").asi8


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("form", FORMS)
def test_a_clock_knows_its_zone(zone, form):
    times = pd.date_range("2023-01-01", "2024-01-01", freq="7h", tz=zone, unit="us")
    ticks, clock = read_times(FORMS[form](times), None)
    assert Clock.restored(json.loads(json.dumps(clock))) == clock
    np.testing.assert_array_equal(clock.local(ticks), ticks_of(times.tz_localize(None)))
    np.testing.assert_array_equal(
        clock.local(clock.instants(clock.local(ticks))), clock.local(ticks)
    )


@pytest.mark.parametrize("form", ["pandas", "text"])
@pytest.mark.parametrize(
    ("length", "offset"),
    [
        ("1d", {"days": 1}),
        (timedelta(7), {"days": 7}),
        ("1mo", {"months": 1}),
        ("1y", {"years": 1}),
    ],
)
def test_before_keeps_the_time_of_day(form, length, offset):
    times = pd.date_range("2022-01-01", "2025-01-01", tz="Europe/Paris", unit="us")
    ticks, clock = read_times(FORMS[form](times), None)
    expected = ticks_of(times - pd.DateOffset(**offset))
    np.testing.assert_array_equal(clock.before(ticks, length)[366:], expected[366:])
    np.testing.assert_array_equal(clock.before(ticks, "24h"), ticks - 86_400 * 10**6)


@pytest.mark.parametrize("freq", ["ME", "MS", "BME", "BMS", "WOM-3FRI"])
def test_months_lead_from_row_to_row(freq):
    ticks, clock = read_times(pd.date_range("2001-01-01", periods=90, freq=freq), None)
    np.testing.assert_array_equal(clock.before(ticks, "3mo")[3:], ticks[:-3])


def test_a_clock_learns_the_same_row_by_row():
    text = FORMS["text"](pd.date_range("2023-01-01", periods=400, tz="Europe/London", unit="us"))
    clock = None
    for cell in text:
        clock = read_times([cell], clock)[1]
    assert clock == read_times(text[::-1], None)[1]


def test_offsets_of_many_zones_are_no_wall_clock():
    text = [f"2023-01-{day:02}T12:00+0{day % 2}:00" for day in range(1, 20)]
    ticks, clock = read_times(text, None)
    np.testing.assert_array_equal(clock.local(ticks), ticks)


def test_an_older_clock_learns_its_zone():
    times = pd.date_range("2023-01-01", periods=3, tz="Asia/Tokyo")
    assert read_times(times, Clock.restored(["zoned", "us"]))[1].zone == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("given", "again"),
    [
        ("1y6mo", "18mo"),
        ("4q", "1y"),
        ("0.5y", "6mo"),
        ("24h", "24h"),
        ("2w", "14d"),
        ("1d12h", "36h"),
        (np.timedelta64(2, "Y"), "2y"),
    ],
)
def test_a_length_is_spelt_with_its_meaning(given, again):
    assert spelt(*read_length("delay", given)) == again


@pytest.mark.parametrize("given", ["1.5mo", "1mo2d", "3M", "101y", "0mo"])
def test_unclear_months_are_refused(given):
    with pytest.raises(InputError, match="delay is"):
        read_length("delay", given)


def test_minutes_on_daily_rows_are_refused():
    with pytest.raises(InputError, match='"3mo"'):
        require_not_too_short("delay", "3m", 86_400)
    for length in "1h", 3, "3 steps":
        require_not_too_short("delay", length, 86_400)
