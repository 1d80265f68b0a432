"""``forecast`` on processes whose best forecast is known, and its backtest against a recount."""

import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm import InputError, forecast


def long(Y, times=None, **columns):
    """Stack matrices of (periods, series)."""
    periods, count = Y.shape
    times = np.arange(periods) if times is None else times
    rows = {"series": np.tile(np.arange(count), periods), "time": times.repeat(count)}
    return pd.DataFrame(rows | {name: own.ravel() for name, own in {"y": Y, **columns}.items()})


def run(table, horizon, **options):
    return forecast(table, "y", horizon, time="time", series="series", **options)


def seasonal(periods=120, count=12, season=12, noise=0.03, seed=0):
    rng = np.random.default_rng(seed)
    wave = 1 + 0.3 * np.sin(2 * np.pi * np.arange(periods) / season)
    truth = wave[:, None] * rng.uniform(50, 500, count)
    return truth * (1 + noise * rng.normal(size=truth.shape)), truth


def test_a_season_and_a_trend_are_carried_on():
    Y, truth = seasonal(138)
    growth = 1 + 0.005 * np.arange(138)[:, None]
    result = forecast(None, (Y * growth)[:120], 18)
    assert result.seasons == (12,)
    assert np.mean(abs(result.values / (truth * growth)[120:].T - 1)) < 0.015


@pytest.mark.parametrize(
    ("season", "periods", "found"),
    [(4, 40, (4,)), (7, 100, (7,)), (12, 60, (12,)), (52, 200, (52,)), (24, 300, (24, 168))],
)
def test_the_season_of_plain_numbers_is_found(season, periods, found):
    Y, _ = seasonal(periods, 5, season)
    assert forecast(None, Y, 3).seasons == found


def test_noise_and_walks_have_no_season():
    noise = np.random.default_rng(0).normal(size=(300, 6))
    assert forecast(None, noise, 3).seasons == forecast(None, noise.cumsum(axis=0), 3).seasons == ()


@pytest.mark.parametrize(
    ("frequency", "zone", "seasons"),
    [
        ("h", "Europe/Berlin", (24, 168)),
        ("30min", None, (48, 336)),
        ("D", None, (7,)),
        ("D", "America/New_York", (7,)),
        ("B", None, (5,)),
        ("W-FRI", None, (365.2425 / 7,)),
        ("MS", None, (12,)),
        ("ME", None, (12,)),
        ("QS", None, (4,)),
        ("YS", None, ()),
    ],
)
def test_the_times_to_come_are_those_of_pandas(frequency, zone, seasons):
    start = "2024-03-27 20:00" if frequency == "h" else "2023-12-20"
    times = pd.date_range(start, periods=86, freq=frequency, tz=zone)
    result = forecast(None, pd.Series(np.arange(70.0) % 5, times[:70]), 16)
    assert result.to_pandas().time.tolist() == times[70:].tolist()
    assert result.seasons == pytest.approx(seasons)


def test_the_backtest_is_a_recount_of_the_kept_forecasts():
    Y, _ = seasonal(90, 4)
    Y[70, 1] = np.nan
    own = Y * 1.1
    result = forecast(None, Y, 5, season=12, keep=["forecasts"], score_from=60, current=own)
    origins = np.arange(59, 89)
    actual = np.vstack([Y, np.full((5, 4), np.nan)])[origins[:, None] + np.arange(1, 6)].mT
    actual[np.isnan(Y[origins])] = np.nan
    error = result.forecasts[origins] - actual
    size = np.nansum(actual, axis=(0, 1))
    np.testing.assert_allclose(result.by_step.mae, np.nanmean(abs(error), axis=(0, 1)))
    np.testing.assert_allclose(result.by_step.wape, np.nansum(abs(error), axis=(0, 1)) / size)
    np.testing.assert_allclose(result.by_step.bias, np.nansum(error, axis=(0, 1)) / size)
    np.testing.assert_allclose(result.by_series.mae, np.nanmean(abs(error), axis=(0, 2)))
    np.testing.assert_allclose(result.by_step.current_wape, 0.1)

    naive = Y[origins[:, None] + np.arange(1, 6) - 12, 0] - actual[:, 0]
    scale = np.array([abs(Y[12 : t + 1, 0] - Y[: t - 11, 0]).mean() for t in origins])[:, None]
    assert result.by_series.naive_mae[0] == pytest.approx(np.nanmean(abs(naive)))
    assert result.by_series.mase[0] == pytest.approx(np.nanmean(abs(error[:, 0]) / scale))
    np.testing.assert_allclose(result.forecasts[-1], result.values)


def test_the_first_step_is_forecast_from_the_newest_value():
    walk = np.random.default_rng(0).normal(size=(400, 8)).cumsum(axis=0)
    errors = forecast(None, walk, 9, score_from=100).by_step
    assert errors.mae[0] == pytest.approx(np.sqrt(2 / np.pi), rel=0.05)
    np.testing.assert_allclose(errors.mae, errors.naive_mae, rtol=0.03)  # Here that is the best.


@pytest.mark.parametrize("memory", [0, 0.8, 1])
def test_the_intervals_hold_at_each_step(memory):
    from scipy.signal import lfilter

    rng = np.random.default_rng(1)
    Y = lfilter([1], [1, -memory], rng.standard_t(5, (160, 600)), axis=0) * rng.uniform(1, 50, 600)
    result = forecast(None, Y[:150], 10)
    for level in 80, 95:
        low, high = result.interval(level)
        held = ((low <= Y[150:].T) & (high >= Y[150:].T)).mean(axis=0)
        np.testing.assert_allclose(held[[0, 5, 9]], level / 100, atol=0.05)


def test_totals_add_up_and_have_narrower_intervals_than_their_parts():
    Y, _ = seasonal(count=12, noise=0.1)
    table = long(Y).assign(
        store=lambda d: d.series // 4 * 5, item=lambda d: "i" + (d.series % 4).astype(str)
    )
    result = forecast(table.drop(columns="series"), "y", 6, time="time", series=["store", "item"])
    each = result.to_pandas()
    assert each.store.unique().tolist() == [0, 5, 10]
    for by in "store", "item":
        parts, total = each.groupby([by, "step"]).sum(numeric_only=True), result.to_pandas(by)
        np.testing.assert_allclose(total.forecast, parts.forecast)
        assert total.series.tolist() == parts.index.get_level_values(0).tolist()
        assert (total.upper_80.to_numpy() < parts.upper_80).all()
    whole = result.to_pandas("total", summed=True)
    assert whole.forecast.item() == pytest.approx(result.values.sum())
    np.testing.assert_allclose(result.by_total.coverage_80, 0.83, atol=0.11)


@pytest.mark.parametrize("how", ["future", "blank rows"])
def test_plans_are_used(how):
    rng = np.random.default_rng(0)
    promo, price = rng.random((110, 20)) < 0.15, rng.uniform(0.8, 1.2, (110, 20))
    truth = rng.uniform(50, 500, 20) * np.where(promo, 2, 1) * price**-1.5
    Y = truth * (1 + 0.05 * rng.normal(size=truth.shape))
    table = long(Y, promo=np.where(promo, "leaflet", "none"), price=price * rng.uniform(1, 99, 20))
    past, plans = table[table.time < 100], table[table.time >= 100].drop(columns="y")
    result = run(past, 10, future=plans) if how == "future" else run(pd.concat([past, plans]), 10)
    assert np.mean(abs(result.values / truth[100:].T - 1)) < 0.03


def test_another_feature_is_used_through_its_past_alone():
    lead, same, noise = np.random.default_rng(0).normal(size=(3, 1500))
    y = np.roll(lead, 3) + same + 0.1 * noise
    errors = forecast({"lead": lead, "same": same}, y, 5, score_from=900).by_step.mae
    np.testing.assert_allclose(errors, np.sqrt(2 / np.pi * np.array([1, 1, 1, 2, 2])), rtol=0.13)


def test_holidays_are_made_for_the_days_to_come():
    days = pd.date_range("2021-01-01", "2023-07-10")
    from holidays import country_holidays

    y = np.where([day in country_holidays("US") for day in days[-800:].date], 40.0, 100)
    y = pd.Series(y + np.random.default_rng(0).normal(size=800), days[-800:])
    result = forecast(None, y[:-10], 10, calendar="holidays:US")
    np.testing.assert_allclose(result.values[0], y[-10:], atol=9)


def test_each_series_may_have_its_own_dynamics():
    from scipy.signal import lfilter

    noise = np.random.default_rng(0).normal(size=(1200, 6))
    Y = np.column_stack([lfilter([1], [1, (-1) ** k * 0.8], own) for k, own in enumerate(noise.T)])
    assert forecast(None, Y, 2, score_from=700).by_step.mae[0] < 1.07 * np.sqrt(2 / np.pi)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_new_series_borrows_the_season_and_the_widths(rows):
    Y, truth = seasonal(112, 30)
    Y[: 100 - rows, 0] = np.nan
    result = forecast(None, Y[:100], 12, season=12)
    np.testing.assert_allclose(result.values[0], truth[100:, 0], rtol=0.12)
    low, high = result.interval(80)
    assert 0.03 < np.mean((high - low)[0] / truth[100:, 0]) < 0.4


@pytest.mark.parametrize("rate", [0.05, 0.3, 2])
def test_intermittent_counts_are_forecast_by_their_mean(rate):
    rng = np.random.default_rng(0)
    rates = rate * rng.uniform(0.5, 1.5, 100)
    result = forecast(None, rng.poisson(rates, (300, 100)), 14)
    assert result.values.sum() == pytest.approx(14 * rates.sum(), rel=0.08)
    assert result.interval(95)[0].min() == 0


@pytest.mark.parametrize("row", [3, 60, 110, 119])
@pytest.mark.parametrize("typed", [1e9, -1e9])
def test_an_absurd_target_is_set_aside(row, typed):
    Y, truth = seasonal(126)
    Y[row, 2] = typed
    result = forecast(None, Y[:120], 6, season=12)
    np.testing.assert_allclose(result.values, truth[120:].T, rtol=0.06)
    assert any("Set aside" in note for note in result.notes)
    assert result.overall["wape"] < 0.06


def test_a_true_jump_is_followed():
    y = 100 + np.random.default_rng(0).normal(size=400) + 500 * (np.arange(400) >= 396)
    np.testing.assert_allclose(forecast(None, y, 12).values, 600, atol=10)


def test_ragged_series_are_forecast_from_their_own_ends():
    Y, truth = seasonal(count=4)
    table = long(Y).query("not (series == 1 and time > 117) and not (series == 2 and time > 80)")
    result = run(table, 6, season=12)
    assert result.times[:, 0].tolist() == [120, 118, 81, 120]
    assert result.live.tolist() == [True, True, False, True]
    np.testing.assert_allclose(result.values[2], truth[81:87, 2], rtol=0.06)
    np.testing.assert_allclose(
        result.to_pandas("total").forecast, result.values[[0, 3]].sum(axis=0)
    )
    assert [note.split()[0] for note in result.notes] == ["Late", "Ended,"]


@pytest.mark.parametrize("y", [[5.0], [5.0, 5.0, 5.0], [0.0] * 50, [-3.0] * 200])
def test_a_constant_goes_on(y):
    result = forecast(None, y, 4)
    np.testing.assert_allclose(result.values, y[0])
    assert np.isfinite(result.interval(95)).all()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_units_do_not_matter(scale):
    Y, _ = seasonal()
    found, plain = forecast(None, Y * scale, 6), forecast(None, Y, 6)
    np.testing.assert_allclose(found.values / scale, plain.values, rtol=1e-7)


def test_the_usual_names_and_any_order_of_the_rows_give_the_same():
    Y, _ = seasonal(60, 3)
    table = long(Y, pd.date_range("2020-01-01", periods=60, freq="MS"))
    usual = table.rename(columns={"series": "unique_id", "time": "ds"}).sample(
        frac=1, random_state=0
    )
    np.testing.assert_array_equal(forecast(usual, horizon=4).values, run(table, 4).values)


def _with(change):
    table = long(seasonal(60, 2)[0], pd.date_range("2020-01-01", periods=60), x=np.ones((60, 2)))
    return change(table) if change else table


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"horizon": 0}, "horizon is 0"),
        (None, {"horizon": None}, "horizon is None"),
        (None, {"horizon": 10**9}, "horizon is"),
        (None, {"season": "weekly"}, "season is"),
        (None, {"season": -7}, "season is"),
        (None, {"keep": ["predictions"]}, "keep is"),
        (None, {"current": "plan"}, "no such column"),
        (None, {"score_from": "2031-01-01"}, "after the last target"),
        (None, {"score_from": "soon"}, "give a time such as"),
        (None, {"lags": "z:1"}, "neither the target"),
        (None, {"future": _with(None).tail(2).drop(columns="y")}, "no row for 2020-03-01"),
        (None, {"future": _with(None)[["series", "time"]]}, "none of the features"),
        (lambda d: pd.concat([d, d.tail(1).assign(y=1)]), {}, "shares its period"),
        (lambda d: d.assign(y=d.y.mask(d.index % 9 == 4, -999)), {}, "missing="),
        (
            lambda d: d.assign(time=d.time.mask(d.index == 7, pd.Timestamp("2202-01-04"))),
            {},
            "2202",
        ),
        (
            lambda d: d.assign(time=d.time.mask(d.index == 7, pd.Timestamp("1920-01-04"))),
            {},
            "1920",
        ),
        (lambda d: d.assign(y=np.nan), {}, "no usable value"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        run(_with(change), **{"horizon": 3} | options)


def test_settings_of_one_step_are_refused_beside_a_horizon():
    with pytest.raises(InputError, match="delay is for forecasts of one step"):
        jwerm.Forecaster(horizon=3, delay=2)


def dated(y, frequency="D"):
    return pd.DataFrame(y, pd.date_range("2021-01-04", periods=len(y), freq=frequency))


def test_a_stray_date_leaves_weeks_as_weeks():
    weeks = pd.date_range("2021-01-04", periods=150, freq="W-MON")
    table = long(seasonal(150, 3, 52)[0], weeks)
    table.loc[180, "time"] -= pd.Timedelta("2D")
    np.testing.assert_array_equal(
        run(table, 4).values, run(table.assign(time=weeks.repeat(3)), 4).values
    )


@pytest.mark.parametrize("series", [1, 5])
@pytest.mark.parametrize("days", [400, 765])
def test_one_odd_day_a_year_ago_does_not_come_again(series, days):
    Y = np.random.default_rng(0).poisson(100, (days, series)).astype(float)
    Y[days - 363] = 0
    np.testing.assert_allclose(forecast(None, dated(Y), 7).values, 100, atol=12)


def test_a_day_that_is_closed_every_year_is_closed_alone():
    y = dated(np.random.default_rng(0).poisson(100, 1447).astype(float))
    y[(y.index.month == 12) & (y.index.day == 25)] = 0
    result = forecast(None, y, 7).to_pandas()
    np.testing.assert_allclose(result.forecast, 100 * (result.time.dt.day != 25), atol=22)


def test_a_long_history_soon_learns_a_new_habit():
    y = dated(np.random.default_rng(0).poisson(100, 1173).astype(float))
    y[(y.index.day_of_week == 6) & (np.arange(1173) > 1069)] = 0
    result = forecast(None, y, 7).to_pandas()
    np.testing.assert_allclose(result.forecast, 100 * (result.time.dt.day_of_week != 6), atol=20)


def test_a_lone_intermittent_series_does_not_chase_its_noise():
    found = [forecast(None, np.random.default_rng(k).poisson(0.2, 400), 7).values for k in range(8)]
    assert np.sqrt(np.mean(np.square(np.array(found) - 0.2))) < 0.07


def test_a_smooth_trend_gets_narrow_intervals():
    y = 100 + 5 * np.arange(48) + np.random.default_rng(0).normal(size=48)
    low, high = forecast(None, dated(y, "MS"), 12).interval(80)
    assert low[0, -1] < 395 < high[0, -1] < low[0, -1] + 90


def test_zeros_before_a_launch_are_not_history():
    y = np.append(np.zeros(400), np.random.default_rng(0).poisson(100, 350))
    np.testing.assert_allclose(forecast(None, dated(y), 28).values, 100, atol=10)


def test_plans_beyond_the_history_are_named():
    rng = np.random.default_rng(0)
    X = {"promo": np.arange(63) > 60, "price": np.append(rng.uniform(9, 10, 60), [5] * 3)}
    notes = " ".join(forecast(X, np.append(rng.poisson(50, 60), [np.nan] * 3), 3).notes)
    assert "'promo' move what never moved" in notes
    assert "'price' go far beyond" in notes
