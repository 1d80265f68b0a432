"""A table's calendar: its rhythm, its holes, the times that come next, and the lags that it counts.

The oracle is pandas: its frequencies name the times, and `shift` on a whole grid gives the lags.
"""

import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm.data.design.choosing import Request
from jwerm.data.design.reading import Given, read_first
from jwerm.data.missing import NOTHING_DECLARED

TRADING = pd.offsets.CustomBusinessHour(start="09:00", end="16:00")
RHYTHMS = {
    "every 15 minutes": {"freq": "15min"},
    "every hour": {"freq": "h", "tz": "Europe/Paris", "start": "2023-03-20"},
    "every hour, for 35 hours a week": {"freq": TRADING, "tz": "America/New_York"},
    "every day": {"freq": "D", "tz": "America/New_York"},
    "every business day": {"freq": "B"},
    "every day but Friday, Saturday": {
        "freq": pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")
    },
    "every week": {"freq": "W-FRI"},
    "every 4 weeks": {"freq": "28D"},
    "every month": {"freq": "ME", "start": "1980"},
    "every month ": {"freq": "BME", "start": "1980"},
    "every month  ": {"freq": "MS", "tz": "Europe/Berlin", "start": "1990"},
    "every quarter": {"freq": "QS", "start": "1900"},
    "every year": {"freq": "YE", "start": "1700"},
}


def grid(rhythm, periods=400):
    return pd.date_range(**{"start": "2023-01-02", "periods": periods} | RHYTHMS[rhythm])


def built(table, lags=None, delay=1, **columns):
    request = Request.checked([], None, lags, None, delay, pooled=False)
    return read_first(Given(table, "y", "time", **columns), request, NOTHING_DECLARED, False)


def lags_of(table, lags, delay=1, **columns):
    return np.column_stack(built(table, lags, delay, **columns).data.features.values)


def counting(times):
    return pd.DataFrame({"time": times, "y": np.arange(len(times), dtype=float)})


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_the_rhythm_is_found_and_names_the_next_times(rhythm, share):
    times = grid(rhythm, 430)
    kept = np.r_[True, np.random.default_rng(0).random(398) >= share, True]
    data, design, *_ = built(counting(times[:400])[kept])
    assert str(design.calendar) == rhythm.strip()
    following = design.calendar.following(data.time[-1:].repeat(30), np.arange(1, 31))
    expected = times[400:].tz_convert(None) if times.tz else times[400:]
    np.testing.assert_array_equal(data.schema.clock.values(following), expected)


@pytest.mark.parametrize("delay", [1, 3])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rhythm", [*RHYTHMS, "numbers"])
def test_deleting_rows_gives_the_lags_of_blanking_them(rhythm, seed, delay):
    rng = np.random.default_rng(seed)
    times = np.arange(0, 2000, 5) if rhythm == "numbers" else grid(rhythm)
    starts = {"a": 0, "b": 37, "c": 150} if seed else {"a": 0}
    table = pd.concat(pd.DataFrame({"time": times[k:], "shop": n}) for n, k in starts.items())
    table = table.assign(y=rng.normal(size=len(table))).reset_index(drop=True)
    gone = rng.random(len(table)) < rng.uniform(0.05, 0.3)
    gone[200 : 200 + rng.integers(3, 40)] = True
    lags = [3, 4, 5, 7, 12, 24, 52] if delay > 1 else [1, 2, 5, 7, 12, 24, 52]

    blanked = table.assign(y=table.y.mask(gone))
    deleted = table[~gone].sample(frac=1, random_state=seed)
    found = lags_of(deleted, lags, delay, series="shop")
    np.testing.assert_array_equal(
        found, lags_of(blanked, lags, delay, series="shop")[deleted.index]
    )

    by_shop = blanked.groupby("shop").y
    exact = np.column_stack([by_shop.shift(k) for k in lags])[deleted.index]
    np.testing.assert_array_equal(found[~np.isnan(exact)], exact[~np.isnan(exact)])
    any_earlier = np.column_stack([by_shop.ffill().groupby(table.shop).shift(k) for k in lags])
    np.testing.assert_array_equal(np.isnan(found), np.isnan(any_earlier[deleted.index]))


@pytest.mark.parametrize(
    ("rhythm", "lag", "holes", "expected"),
    [
        ("every day", 1, [299], 298),
        ("every day", 3, [297], 296),
        ("every day", 7, [293], 286),
        ("every day", 14, [286, 279], 272),
        ("every day", 7, [293, 286, 279, 272], 292),
        ("every business day", 1, [299], 298),
        ("every business day", 5, [295], 290),
        ("every business day", 252, [48], 47),
        ("every hour", 24, [276], 252),
        ("every week", 52, [248], 196),
        ("every month", 12, [288], 276),
        ("every quarter", 4, [296], 292),
    ],
)
def test_a_hole_gives_way_to_an_earlier_cycle_or_else_the_newest_value(
    rhythm, lag, holes, expected
):
    table = counting(grid(rhythm, 301)).drop(index=holes)
    assert lags_of(table, lag)[-1, 0] == expected


@pytest.mark.parametrize(
    ("rhythm", "length", "periods"),
    [
        ("every day", "7d", 7),
        ("every day", "24h", 1),
        ("every hour", "24h", 24),
        ("every business day", "1w", 5),
        ("every business day", "1d", 1),
        ("every week", "1y", 52),
        ("every month", "3mo", 3),
        ("every month ", "1y", 12),
        ("every quarter", "1y", 4),
    ],
)
def test_a_length_is_so_many_periods(rhythm, length, periods):
    table = counting(grid(rhythm))
    np.testing.assert_array_equal(lags_of(table, length)[:, 0], table.y.shift(periods))


def test_times_that_waver_keep_their_rhythm():
    rng = np.random.default_rng(0)
    times = grid("every 15 minutes") + pd.to_timedelta(rng.integers(-20, 20, 400), "s")
    table = counting(times).drop(index=[100, 200])
    assert str(built(table).design.calendar) == "every 15 minutes"
    assert lags_of(table, 3)[table.index == 202].item() == 199


@pytest.mark.parametrize(
    "times",
    [
        pd.Timestamp("2024")
        + pd.to_timedelta(np.random.default_rng(0).exponential(size=300).cumsum(), "D"),
        [100 * year + week for year in range(2019, 2025) for week in range(1, 53)],
        np.arange(300) / 7,
    ],
    ids=["events", "years and weeks", "fractions"],
)
def test_uneven_times_count_rows(times):
    table = counting(times)
    assert built(table).design.calendar is None
    np.testing.assert_array_equal(lags_of(table, 12)[:, 0], table.y.shift(12))


def test_one_missing_week_does_not_move_a_yearly_peak():
    noise = np.random.default_rng(0).normal(size=260)
    table = pd.DataFrame({"time": grid("every week", 260), "y": 100 + noise})
    table.loc[30::52, "y"] += 20
    result = jwerm.backtest(table.drop(index=[210, 211]), "y", lags=52)
    assert np.flatnonzero(result.forecast[200:] > 110).tolist() == [238 - 2 - 200]
    assert "The rows come every week; 2 periods have no row, the first being 2027-01-15." in (
        " ".join(str(result).split())
    )


def test_a_forecaster_saves_its_calendar_and_names_new_holes(tmp_path):
    table = counting(grid("every business day", 120))
    jwerm.Forecaster(lags=1).fit(table[:100], "y").save(tmp_path / "s.npz")
    forecaster = jwerm.Forecaster.load(tmp_path / "s.npz").partial_fit(table[101:], "y")
    assert str(forecaster.calendar_) == "every business day"
    assert "The rows come every business day, but 2023-05-22 has no row." in forecaster.cautions_


def test_a_calendar_that_is_found_late_leaves_the_learnt_rows_as_they_were():
    table = counting(grid("every business day", 120))
    forecaster = jwerm.Forecaster(lags=[1, 2]).fit(table[:7], "y")
    assert str(forecaster.calendar_) == "every day"
    for stop in range(10, 121, 10):
        forecaster.partial_fit(table[:stop], "y")
    assert (str(forecaster.calendar_), forecaster.n_samples_seen_) == ("every business day", 120)


def test_a_lag_far_below_the_spacing_is_refused():
    with pytest.raises(jwerm.InputError, match='write "3mo"'):
        lags_of(counting(grid("every month")), "3m")


def test_holidays_are_counted_in_and_around_each_row():
    days = pd.date_range("2023-12-20", "2024-01-05")

    def made(times, term):
        request = Request.checked([], None, None, term, 1, pooled=False)
        data = read_first(Given(counting(times), "y"), request, NOTHING_DECLARED, False).data
        return pd.DataFrame(dict(zip(data.schema.names, data.features.values, strict=True)), times)

    found = made(days, "holidays:us")
    assert found.index[found.holiday > 0].strftime("%m-%d").tolist() == ["12-25", "01-01"]
    assert found.index[found["before holiday"] > 0].day.tolist() == [24, 31]
    assert found.index[found["after holiday"] > 0].day.tolist() == [26, 2]
    weeks = made(pd.date_range("2023-12-04", periods=6, freq="7D"), "holidays:DE-BY")
    assert weeks.holiday.tolist() == [0, 0, 0, 2, 2, 0]
    for term in "holidays", "holidays:Atlantis", "holidays:US-ZZ":
        with pytest.raises(jwerm.InputError, match="no place with known holidays"):
            made(days, term)
