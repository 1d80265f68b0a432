"""Calendar time, shared times and the rows' own weights, against dense solves."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from oracles import (
    dated,
    dense_fit,
    drifting,
    every_family,
    experts_of,
    mixed,
    naive,
    skip_the_beginning,
    uneven_hours,
)

import jwerm
from jwerm import Expanding, Exponential, InputError, Linear, Window

X, Y = drifting(0)
HOURS = uneven_hours(0)
STEPS = np.unique(HOURS, return_inverse=True)[1]
OWN = np.random.default_rng(0).choice([0, 0.3, 1, 5], 160)
TIMED = (
    Window(["2d", "150h", "30 days"])
    + Exponential(["12h", "4d"])
    + Window(["8 steps", "20 steps", "21 steps"])
    + Exponential(["5 steps", "50 steps"])
)
BY_TIME = [
    *(lambda hours, _, w=w: 1.0 * (hours < w) for w in (48, 150, 720)),
    *(lambda hours, _, h=h: 0.5 ** (hours / h) for h in (12, 96)),
    *(lambda _, steps, w=w: 1.0 * (steps < w) for w in (8, 20, 21)),
    *(lambda _, steps, h=h: 0.5 ** (steps / h) for h in (5, 50)),
]
SCHEDULES = {
    "next": ({}, lambda t: STEPS[t] > STEPS),
    "steps": ({"delay": 3, "refit_every": 4}, lambda t: STEPS[t] // 4 * 4 - 3 >= STEPS),
    "hours": ({"delay": "7h"}, lambda t: HOURS[t] - 7 >= HOURS),
    "days": (
        {"delay": timedelta(hours=2), "refit_every": "1d"},
        lambda t: HOURS[(HOURS - HOURS[0]) // 24 == (HOURS[t] - HOURS[0]) // 24][0] - 2 >= HOURS,
    ),
}


@cache
def expected(schedule, anchor):
    """Predictions and leverage, with ones where the problem is too ill-posed to judge."""
    by_rows, found = every_family()[1], {}
    for t in range(60, 160, 3):
        k = np.count_nonzero(SCHEDULES[schedule][1](t))
        later = (HOURS[:k, None] < HOURS[:k]).sum(axis=1)
        profiles = [f(HOURS[k - 1] - HOURS[:k], STEPS[k - 1] - STEPS[:k]) for f in BY_TIME]
        for g, v in enumerate([*profiles, *(f(later) / f(np.zeros(1, int)) for f in by_rows)]):
            if (fit := dense_fit(X[:k], Y[:k], v, X[t], anchor=anchor, own=OWN[:k])) is not None:
                found[t, g] = fit[1:]
    return found


@pytest.mark.covering
@pytest.mark.exhaustive(engine="xla", anchor=0)
@pytest.mark.parametrize("anchor", [0, 3])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_family_on_uneven_shared_times(schedule, anchor, engine, blocks_of):
    blocks_of(50)
    shuffled = np.random.default_rng(1).permutation(160)
    walk = jwerm.walk_forward(
        X[shuffled],
        Y[shuffled],
        TIMED + every_family()[0],
        Linear(anchor=anchor),
        time=dated(HOURS)[shuffled],
        sample_weight=OWN[shuffled],
        keep="leverage",
        engine=engine,
        **SCHEDULES[schedule][0],
    )
    found = expected(schedule, anchor)
    assert len(found) > 600
    t, g = np.transpose(list(found))
    at = np.argsort(shuffled)[t], g
    np.testing.assert_allclose(
        np.c_[walk.predictions[at], walk.leverage[at]], list(found.values()), rtol=1e-7, atol=1e-8
    )


@pytest.mark.parametrize("scale", [1e-90, 1e-9, 1e25])
@pytest.mark.exhaustive(either_engine="xla")
def test_the_scale_of_the_weights_changes_nothing(scale, either_engine):
    twice = np.c_[X[:, :2], 2 * X[:, 0]]
    grid, model = TIMED + every_family()[0], Linear(anchor=0)
    options = {"time": dated(HOURS), "keep": "coefficients", "engine": either_engine}
    a, b = (
        jwerm.walk_forward(twice, Y, grid, model, sample_weight=s * OWN, **options)
        for s in (1, scale)
    )
    np.testing.assert_allclose(b.predictions[60:], a.predictions[60:], rtol=1e-6)
    np.testing.assert_array_equal(np.isnan(b.coefficients[60:]), np.isnan(a.coefficients[60:]))
    assert np.isnan(a.coefficients[60:, :, [1, 3]]).all()


def test_weights_that_grow_by_many_orders_are_a_half_life():
    X, y = drifting(0, 600, gaps=False)
    weighted = jwerm.walk_forward(
        X, y, Expanding(), sample_weight=0.5 ** (np.arange(600)[::-1] / 2)
    )
    np.testing.assert_allclose(
        weighted.predictions[9:],
        jwerm.walk_forward(X, y, Exponential(2)).predictions[9:],
        rtol=1e-8,
    )


@pytest.mark.parametrize("width", [0, 1, 4, 9])
def test_a_duration_on_an_even_clock_is_a_number_of_rows(width, native):
    X, y = drifting(1, 700, 9)
    sizes = np.array([12, 16, 17, 64, 100, 129, 400])
    rows, hours = sizes, [f"{size}h" for size in sizes]
    time = dated(np.arange(700)).astype("M8[ns]") - np.timedelta64(20_000, "D")  # Before 1970.
    a = jwerm.walk_forward(
        X[:, :width], y, Window(rows) + Exponential(rows), delay=2, refit_every=3, engine=native
    )
    b = jwerm.walk_forward(
        X[:, :width],
        y,
        Window(hours) + Exponential(hours),
        time=time,
        delay="2h",
        refit_every="3h",
        engine=native,
    )
    np.testing.assert_allclose(b.predictions[30:], a.predictions[30:], rtol=1e-6)
    np.testing.assert_allclose(b.schemes.n_eff, a.schemes.n_eff)


def test_the_mix_learns_from_a_time_at_once_and_by_weight(engine, monkeypatch):
    skip_the_beginning(monkeypatch)
    scoring = OWN[::-1] + (np.arange(160) % 2)
    options = {"time": HOURS, "sample_weight": OWN + 1, "delay": 2, "engine": engine}
    grid = Exponential([30, 60, np.inf])
    result = jwerm.backtest(X, Y, grid, score_weight=scoring, **options)
    walk = jwerm.walk_forward(X, Y, grid, keep="leverage", **options)
    P = walk.predictions
    experts, order = experts_of(P, *naive(Y, 2, STEPS, OWN + 1), walk.leverage)
    experts[STEPS[np.flatnonzero(np.isfinite(X.sum(axis=1) + Y))[30]] + 2 > STEPS] = np.nan
    forecast, shares = mixed(experts, Y, 2, STEPS, scoring)
    warm = ~np.isnan(forecast)
    np.testing.assert_allclose(result.forecast[warm], forecast[warm], rtol=1e-8)
    np.testing.assert_allclose(result.schemes.share, shares[np.argsort(order)][:3], atol=1e-8)
    scored = np.isfinite(forecast - Y) & (scoring > 0)
    np.testing.assert_array_equal(result.scored, scored)
    errors = np.c_[P, forecast][scored] - Y[scored, None]
    losses = np.average(errors**2, axis=0, weights=scoring[scored])
    np.testing.assert_allclose([*result.loss, result.forecast_loss], losses)


def test_a_row_with_no_weight_is_as_good_as_missing():
    a = jwerm.backtest(X, np.where(OWN > 0, Y, 1e9), sample_weight=1.0 * (OWN > 0))
    b = jwerm.backtest(X, np.where(OWN > 0, Y, np.nan))
    np.testing.assert_array_equal(a.forecast, b.forecast)
    np.testing.assert_allclose(a.sample_weight, b.sample_weight)
    assert (a.forecast_loss, a.last_value_loss, a.gain) == (
        b.forecast_loss,
        b.last_value_loss,
        b.gain,
    )


@pytest.mark.parametrize("select", ["mix", "leader", jwerm.Gradient(every=20, history=15)])
def test_the_order_within_a_time_changes_nothing(select):
    order = np.lexsort((-np.arange(160), HOURS))
    a, b = (
        jwerm.backtest(X[at], Y[at], time=HOURS[at], select=select) for at in (slice(None), order)
    )
    np.testing.assert_allclose(b.forecast, a.forecast[order], rtol=1e-9)
    assert b.last_value_loss == pytest.approx(a.last_value_loss)


def test_the_memory_of_a_timed_grid():
    result = jwerm.backtest(
        X, Y, Exponential("3d") + Window("10d"), time=dated(HOURS), select="leader"
    )
    usable = np.isfinite(X.sum(axis=1) + Y)
    age = HOURS[usable][-1] - HOURS
    profiles = np.array([0.5 ** (age / 72), age < 240]) * usable
    chosen = profiles[result.leader[-1]]
    np.testing.assert_allclose(result.sample_weight, chosen / chosen.mean())
    assert result.schemes.label.tolist() == ["half-life 3d", "window 10d"]
    assert result.schemes.n_eff[1] == np.count_nonzero(HOURS[-1] - HOURS < 240)
    alone = jwerm.backtest(X, Y, Exponential("3d"), time=dated(HOURS), select="leader")
    assert alone.half_life_duration == timedelta(days=3)


PARIS = ZoneInfo("Europe/Paris")
AUTUMN = [datetime(2023, 10, 27, tzinfo=UTC) + timedelta(minutes=30 * k) for k in range(160)]


def spellings():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    local = [moment.astimezone(PARIS) for moment in AUTUMN]
    index = pd.DatetimeIndex(AUTUMN).tz_convert("Europe/Paris")
    yield from (
        local,
        [moment.isoformat() for moment in local],
        index,
        pd.Series(index),
        list(index),
    )
    yield from (pl.Series(AUTUMN).dt.convert_time_zone("Europe/Paris"), pa.chunked_array([index]))
    yield from (pd.period_range("2020", periods=160, freq="30min"), index - index[0])


def test_summer_time_keeps_true_order_and_true_lengths():
    rows = jwerm.walk_forward(X, Y, Window(48) + Exponential(12), delay=2).predictions
    for time in spellings():
        timed = jwerm.walk_forward(X, Y, Window("24h") + Exponential("6h"), time=time, delay="1h")
        np.testing.assert_allclose(timed.predictions[9:], rows[9:], rtol=1e-8)


@pytest.mark.parametrize("way", [1, -1])
def test_a_repeated_hour_with_no_zone_is_refused(way):
    wall = [moment.astimezone(PARIS).replace(tzinfo=None) for moment in AUTUMN]
    with pytest.raises(InputError, match=r"2023-10-29T02:30.*summer time"):
        jwerm.backtest(X, Y, time=wall[::way])
    wall[20], wall[21] = wall[21], wall[20]
    with pytest.raises(InputError, match="summer time"):
        jwerm.backtest(X, Y, time=wall[::way])


def test_rows_swapped_on_a_winter_night_are_sorted():
    order = np.r_[0:7, 8, 7, 9:160]
    time = np.datetime64("2024-01-10") + order * np.timedelta64(10, "m")
    np.testing.assert_array_equal(
        jwerm.backtest(X[order], Y[order], time=time).forecast, jwerm.backtest(X, Y).forecast[order]
    )


def test_nanoseconds_are_kept_apart_and_do_not_overflow():
    close = [f"2020-01-01T00:00:00.000000{k}00" for k in (1, 2, 3)]
    for time in close, [timedelta(k) for k in range(3)]:
        assert jwerm.rolling(
            None, [1, 2, 3], Window(1), time=time
        ).coefficients.ravel().tolist() == [1, 2, 3]
    centuries = np.datetime64("1800-01-02") + np.arange(160) * np.timedelta64(750, "D")
    a, b = (
        jwerm.backtest(X, Y, Window("9000d"), time=centuries.astype(unit), refit_every="2000d")
        for unit in ("M8[ns]", "M8[us]")
    )
    np.testing.assert_array_equal(a.forecast, b.forecast)
    assert a.schemes.n_eff == 12


def test_a_walk_that_predicts_nothing_is_refused():
    with pytest.raises(InputError, match="none is predicted with a delay of 999d"):
        jwerm.walk_forward(X, Y, Window(9), time=dated(HOURS), delay="999d")


def test_frames_name_their_time_or_have_it_as_the_index():
    import pandas as pd
    import polars as pl

    columns, time = dict(zip("abc", X.T, strict=True)), dated(HOURS).astype("M8[us]")
    wanted = jwerm.backtest(X, Y, time=time, sample_weight=OWN).forecast
    whole = columns | {"t": time, "w": OWN}
    for frame in (
        whole,
        pd.DataFrame(whole),
        pl.DataFrame(whole),
        pd.DataFrame(whole).set_index("t"),
    ):
        result = jwerm.backtest(frame, Y, time="t", sample_weight="w")
        np.testing.assert_array_equal(result.forecast, wanted)
        assert result.feature_names == ("a", "b", "c")
    indexed = jwerm.backtest(pd.DataFrame(columns, index=time), Y, sample_weight=OWN)
    np.testing.assert_array_equal(indexed.forecast, wanted)


@pytest.mark.parametrize(
    "time", [HOURS / 7 - 40, HOURS + 2**60, dated(HOURS) - np.timedelta64(400 * 8766, "h")]
)
def test_any_kind_of_time_orders_the_rows(time):
    np.testing.assert_allclose(
        jwerm.backtest(X[::-1], Y[::-1], time=time[::-1]).forecast[::-1],
        jwerm.backtest(X, Y, time=HOURS).forecast,
        rtol=1e-9,
    )


def test_predict_takes_times():
    time, options = dated(HOURS), {"weights": TIMED, "delay": "3h"}
    result = jwerm.backtest(X[:-1], Y[:-1], time=time[:-1], **options)
    longer = jwerm.backtest(X, Y, time=time, **options)
    np.testing.assert_allclose(result.predict(X[-1], time=time[-1]), longer.forecast[-1:])
    with pytest.raises(InputError, match="give time for these rows"):
        result.predict(X[-1])
    with pytest.raises(InputError, match="would look ahead"):
        result.predict(X[-1], time=time[100])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "2d"}, "the rows have no times"),
        ({"delay": "2d", "time": HOURS}, "time holds plain numbers"),
        ({"delay": "0h", "time": dated(HOURS)}, "delay is '0h'"),
        ({"delay": "1M", "time": dated(HOURS)}, 'such as "3mo"'),
        ({"refit_every": np.timedelta64(1, "Y")}, "have no times"),
        ({"time": HOURS[1:]}, "159 values but there are 160 rows"),
        ({"time": np.where(np.arange(160) == 7, np.nan, HOURS)}, "time is missing in row 7"),
        ({"time": ["3 March"] * 160}, "'3 March' in row 0"),
        (
            {"time": [*AUTUMN[1:], datetime(2024, 1, 1)]},
            "with a time zone in row 0 and .* in row 159",
        ),
        ({"time": [1, *AUTUMN[1:]]}, "numbers in row 0 and dates"),
        ({"time": np.ma.masked_equal(np.arange(160), 5)}, "time is missing in row 5"),
        ({"time": np.arange(160, dtype=np.uint64) + np.uint64(2**63 - 9)}, "in row 9, which"),
        ({"score_weight": 0 * OWN}, "score_weight is zero in every row"),
        ({"time": "when"}, "X has no such column"),
        ({"sample_weight": -OWN}, "sample_weight is -5 in row 0"),
        ({"score_weight": np.full(160, np.nan)}, "score_weight is nan in row 0"),
        ({"sample_weight": OWN[1:]}, r"shape \(159, 1\)"),
        ({"sample_weight": 0 * OWN}, "zero in every row"),
    ],
)
def test_bad_times_and_weights_are_named(options, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(X, Y, **options)


def test_durations_are_refused_where_there_are_no_times():
    for use in TIMED.matrix, TIMED.n_eff, lambda n: jwerm.weighted_risk(np.ones(n), TIMED):
        with pytest.raises(InputError, match="knows only rows"):
            use(5)
    with pytest.raises(InputError, match="mixes units"):
        Window([5, "5d"])
