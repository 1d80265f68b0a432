"""Long tables and many targets."""

import numpy as np
import pytest
from oracles import (
    dense_fit,
    drifting,
    every_family,
    experts_of,
    mixed,
    naive,
    panel,
    skip_the_beginning,
)
from test_look_ahead import PENALTIES, awkward

import jwerm
from jwerm import Expanding, Exponential, InputError, Linear, Window

X, Y, TIME, SERIES = panel()
LABELS, STEPS = np.unique(SERIES), np.unique(TIME, return_inverse=True)[1]
KEEP = ["coefficients", "leverage"]


def outputs(walk):
    return walk.predictions, walk.shrunk, walk.coefficients, walk.leverage


@pytest.mark.parametrize("delay", [1, "3h"])
def test_every_family_in_a_panel_is_its_series_alone(delay, engine, blocks_of):
    options = {
        "weights": every_family()[0],
        "model": PENALTIES,
        "delay": delay,
        "keep": KEEP,
        "engine": engine,
    }
    blocks_of(100)
    whole = jwerm.walk_forward(X, Y, time=TIME, series=SERIES, **options)
    for own in LABELS[:, None] == SERIES:
        alone = jwerm.walk_forward(X[own], Y[own], time=TIME[own], **options)
        for a, b in zip(outputs(whole), outputs(alone), strict=True):
            np.testing.assert_allclose(a[own][9:], b[9:], rtol=1e-6 * (engine == "xla"))


@pytest.mark.parametrize("anchor", [0, 2])
@pytest.mark.parametrize(
    "grid",
    [Window(40), Window([7, 9]), Exponential(9), Exponential(["9h", "2d"]), jwerm.PowerLaw(1)],
    ids=repr,
)
def test_series_that_share_a_vector_keep_every_bit(grid, anchor, native):
    X, y, time, series = panel((150, 90, 1, 120, 150, 33, 149, 80, 150, 150, 64))
    X[series == "s3", 2] = 1
    options = {"weights": grid, "model": Linear(anchor=anchor), "engine": native}
    whole = jwerm.walk_forward(X, y, time=time, series=series, **options)
    for own in series == np.setdiff1d(series, "s2")[:, None]:
        alone = jwerm.walk_forward(X[own], y[own], time=time[own], **options)
        np.testing.assert_array_equal(whole.predictions[own], alone.predictions)
        np.testing.assert_array_equal(whole.shrunk[own], alone.shrunk)


@pytest.mark.parametrize("select", ["mix", "leader", "gradient"])
def test_a_backtest_of_awkward_series_is_each_alone(select, either_engine, blocks_of):
    parts = [awkward(0), drifting(1, 100), tuple(a[9:] for a in awkward(2)), drifting(3, 20)]
    X, y = map(np.concatenate, zip(*parts, strict=True))
    series = np.repeat(np.arange(4), [160, 100, 151, 20])
    options = {
        "select": select,
        "level": 80,
        "delay": 2,
        "current": Window(20),
        "engine": either_engine,
    }
    blocks_of(130)
    whole = jwerm.backtest(X, y, series=series, **options)
    for s, part in enumerate(parts[:3]):
        alone, own, row = jwerm.backtest(*part, **options), series == s, whole.by_series[s]
        np.testing.assert_allclose(whole.forecast[own], alone.forecast, rtol=1e-9)
        np.testing.assert_allclose(whole.interval(80)[1][own], alone.interval(80)[1], rtol=1e-9)
        np.testing.assert_allclose(whole.sample_weight[own], alone.sample_weight, rtol=1e-6)
        np.testing.assert_allclose(whole.loss_by_series[s], alone.loss)
        np.testing.assert_allclose(
            [
                row.loss,
                row.baseline_loss,
                row.current_loss,
                row.gain,
                row.gain_low,
                row.half_life,
                row.coverage_80,
            ],
            [
                alone.forecast_loss,
                alone.baseline_loss,
                alone.current_loss,
                *alone.gain[:2],
                alone.half_life,
                alone.coverage[80],
            ],
        )
        aside = whole.set_aside[own[whole.set_aside]] - own.argmax()
        np.testing.assert_array_equal(aside, alone.set_aside)
    assert np.isnan(whole.forecast[series == 3]).all()
    assert whole.forecast_loss == pytest.approx(np.mean((whole.forecast - y)[whole.scored] ** 2))
    assert "4 series, with a model each and a memory each" in str(whole)
    assert "too few complete rows to be scored: 1." in " ".join(str(whole).split())


def test_a_pooled_model_is_one_fit_to_all_earlier_rows(either_engine):
    grid = Exponential(["1d", "9h"])
    walk = jwerm.walk_forward(
        X, Y, grid, time=TIME, series=SERIES, pooled=True, delay=2, engine=either_engine
    )
    for t in range(100, len(Y), 37):
        k = np.count_nonzero(STEPS[t] - 2 >= STEPS)
        v = 0.5 ** ((TIME[k - 1] - TIME[:k]) / np.timedelta64(24, "h"))
        np.testing.assert_allclose(walk.predictions[t, 0], dense_fit(X[:k], Y[:k], v, X[t])[1])


@pytest.mark.parametrize(
    ("pooled", "memory"), [(False, "shared"), (True, "shared"), (True, "series")]
)
def test_memories_are_mixed_over_the_right_rows(
    pooled, memory, either_engine, blocks_of, monkeypatch
):
    skip_the_beginning(monkeypatch)
    monkeypatch.setattr("jwerm.online.naive.seasons.BY_CHANCE", 100)  # None is found by chance.
    blocks_of(97)
    by_series = np.argsort(SERIES, kind="stable")
    grid, options = Exponential([30, 60, np.inf]), {"pooled": pooled, "engine": either_engine}
    result = jwerm.backtest(
        X[by_series],
        Y[by_series],
        grid,
        time=TIME[by_series],
        series=SERIES[by_series],
        memory=memory,
        **options,
    )
    walk = jwerm.walk_forward(X, Y, grid, time=TIME, series=SERIES, keep="leverage", **options)
    experts, _ = experts_of(walk.predictions, *naive(Y, 1, STEPS, series=SERIES), walk.leverage)
    earlier = (TIME[:, None] > TIME) & (pooled | (SERIES[:, None] == SERIES))
    experts[(earlier & np.isfinite(X.sum(axis=1) + Y)).sum(axis=1) <= 30] = np.nan
    forecast = np.empty(len(Y))
    for own in [slice(None)] if memory == "shared" else LABELS[:, None] == SERIES:
        forecast[own] = mixed(experts[own], Y[own], 1, STEPS[own])[0]
    np.testing.assert_allclose(result.forecast, forecast[by_series], rtol=1e-8)


def test_a_pooled_default_repeats_each_series_own_last_value():
    rng = np.random.default_rng(0)
    y = (100 * np.arange(8) + rng.normal(size=(200, 8)).cumsum(axis=0)).ravel()
    time, series = np.divmod(np.arange(1600), 8)
    result = jwerm.backtest(None, y, time=time, series=series, pooled=True)
    assert result.last_value_loss == pytest.approx(
        np.mean((y[8:] - y[:-8])[result.scored[8:]] ** 2)
    )
    assert result.last_value_share > 0.99


@pytest.mark.parametrize(
    ("pooled", "memory"), [(False, "shared"), (True, "shared"), (True, "series")]
)
def test_absurd_cells_in_one_series_do_not_spoil_what_is_shared(pooled, memory):
    X, y, time, series = panel((900, 900, 900))
    options = {"time": time, "series": series, "pooled": pooled, "memory": memory}
    spoilt = y.copy()
    spoilt[np.flatnonzero(series == "s1")[[200, 201, 320]]] = 1e7, 1e7, -1e11
    a, b = (jwerm.backtest(X, target, **options).forecast - y for target in (y, spoilt))
    assert np.nanmean(b[1500:] ** 2) < 1.1 * np.nanmean(a[1500:] ** 2)


def targets():
    """Many with the same gaps, and some with their own."""
    X, y = drifting(0)
    Y = y[:, None] + np.random.default_rng(0).normal(size=(160, 75))
    Y[:40, 3], Y[100:, 9:12], Y[77, 20], Y[50, 4] = np.nan, np.nan, np.nan, 1e9
    return X, Y


@pytest.mark.covering
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "grid",
    [Window(70), Window("20 steps"), Exponential([3, 9]), every_family()[0]],
    ids=lambda g: repr(g)[:20],
)
def test_many_targets_are_each_alone(grid, intercept, native, blocks_of, monkeypatch):
    monkeypatch.setattr("jwerm.data.rows._ROWS_IN_TILE", 61)
    (X, Y), time = targets(), np.arange(160) // (1 + ("steps" in repr(grid)))
    X[:, 2] *= np.arange(160) > 90
    options = {
        "weights": grid,
        "model": Linear(anchor=[0, 2], intercept=intercept),
        "time": time,
        "keep": KEEP,
        "engine": native,
    }
    blocks_of(75 * 50)
    whole = jwerm.walk_forward(X, Y, **options)
    for k in 0, 3, 4, 10, 20, 37, 74:
        for a, b in zip(
            outputs(whole), outputs(jwerm.walk_forward(X, Y[:, k], **options)), strict=True
        ):
            np.testing.assert_array_equal(a[:, k], b)


def test_a_backtest_of_many_targets(either_engine):
    X, Y = targets()
    Y = Y[:, :6]
    result = jwerm.backtest(
        X[:-1], dict(zip("uvwxyz", Y[:-1].T, strict=True)), engine=either_engine
    )
    assert result.by_series.series.tolist() == list("uvwxyz")
    forecast = np.vstack([result.forecast, result.predict(X[-1])])
    for k in 0, 3, 4:
        np.testing.assert_allclose(
            forecast[:, k], jwerm.backtest(X, Y[:, k], engine=either_engine).forecast, rtol=1e-9
        )
    long = {"time": np.arange(160).repeat(6), "series": np.tile(np.arange(6), 160)}
    np.testing.assert_allclose(
        jwerm.backtest(X, Y, memory="shared").forecast.ravel(),
        jwerm.backtest(X.repeat(6, axis=0), Y.ravel(), memory="shared", **long).forecast,
    )


def test_fit_gives_each_series_its_model():
    grid, new = Window("2d") + Expanding(), np.ones((2, 3))
    fitted = jwerm.fit(X, Y, grid, time=TIME, series=SERIES)
    alone = [jwerm.fit(X[own], Y[own], grid, time=TIME[own]) for own in LABELS[:, None] == SERIES]
    assert fitted.series == LABELS.tolist()
    np.testing.assert_allclose(fitted.coefficients, [fit.coefficients for fit in alone])
    np.testing.assert_allclose(
        fitted.predict(new, series=["s3", "s0"]), [alone[s].predict(new)[0] for s in (3, 0)]
    )
    with pytest.raises(InputError, match="'other' has no fit"):
        fitted.predict(new, series="other")
    pooled = jwerm.fit(X, Y, grid, time=TIME, series=SERIES, pooled=True)
    np.testing.assert_allclose(pooled.predict(new), jwerm.fit(X, Y, grid, time=TIME).predict(new))
    assert jwerm.fit(*targets(), Expanding()).predict(new).shape == (2, 75, 1)


def test_labels_of_any_kind():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    codes = np.searchsorted(LABELS, SERIES)
    unused = pd.Series(pd.Categorical(SERIES, ["none", *LABELS[::-1]]))
    frames = (
        pd.Series(SERIES),
        unused,
        pl.Series(SERIES).cast(pl.Categorical),
        pa.chunked_array([SERIES]),
    )
    wanted = jwerm.walk_forward(X, Y, Window(9), series=SERIES).predictions
    for series in codes - 2, codes * 1.0, SERIES.tolist(), SERIES.astype(object), *frames:
        np.testing.assert_array_equal(
            jwerm.walk_forward(X, Y, Window(9), series=series).predictions, wanted
        )
    assert jwerm.fit(X, Y, Window(9), series=unused).series == LABELS.tolist()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"series": SERIES, "pooled": True}, "need time"),
        (Y, {"series": SERIES, "memory": "shared"}, "need time"),
        (Y, {"series": SERIES, "memory": "all"}, "memory is 'all'"),
        (Y, {"series": [None, *SERIES[1:]]}, "series is missing in row 0"),
        (Y, {"series": np.where(SERIES == "s0", 1, np.nan)}, "series is missing in row"),
        (Y, {"series": np.arange(len(Y)) % 50}, "of each series.*or pool"),
        (Y, {"series": [*SERIES[1:], np.nan]}, "series is missing in row 521"),
        (Y, {"series": [[1]] + [[1, 2]] * 521}, "unhashable"),
        (X, {"series": SERIES}, "several columns and series"),
        (
            Y,
            {
                "series": SERIES,
                "time": TIME,
                "pooled": True,
                "memory": "series",
                "select": "gradient",
            },
            "one half-life",
        ),
    ],
)
def test_bad_panels_are_named(y, options, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(X, y, **options)


def test_a_shared_memory_does_not_depend_on_the_names_of_the_series():
    """One series comes back from a jump at the time that another jumps."""
    x, noise, time, series = stacked(3, 200)
    y = np.sin(time / 9) * x + noise + 1e6 * ((series == 0) & (time >= 90) & (time < 100))
    y += 1e3 * ((series == 2) & (time >= 99))
    a, b = (jwerm.backtest(x, y, time=time, series=s, memory="shared") for s in (series, -series))
    np.testing.assert_allclose(a.forecast, b.forecast, rtol=1e-7)


def stacked(count, times):
    time, series = np.divmod(np.arange(count * times), count)
    x, noise = np.random.default_rng(0).normal(size=(2, count * times))
    return x, 0.3 * noise, time, series


@pytest.fixture
def one_shape(either_engine, blocks_of):
    """XLA compiles again for each length of block above 1,024 rows."""
    if either_engine == "xla":
        blocks_of(600)


@pytest.mark.usefixtures("one_shape")
@pytest.mark.parametrize("dates", [1, 2])
def test_bad_dates_do_not_spoil_a_pooled_model(dates, either_engine):
    x, noise, time, series = stacked(100, 70)
    bad = (time >= 40) & (time < 40 + dates)
    y = np.where(bad, -1234, x + noise)
    result = jwerm.backtest(x, y, time=time, series=series, pooled=True, engine=either_engine)
    np.testing.assert_array_equal(result.set_aside, np.flatnonzero(bad))
    assert np.mean((result.forecast - y)[time > 40 + dates] ** 2) < 0.1


@pytest.mark.parametrize("date", [0, 1, 6])
def test_a_bad_early_date_is_set_aside_too(date):
    x, noise, time, series = stacked(20, 100)
    y = np.where(time == date, 1e6, x + noise)
    result = jwerm.backtest(x, y, time=time, series=series, pooled=True)
    assert set(time[result.set_aside]) == {date}
    assert np.mean((result.forecast - y)[time > 50] ** 2) < 0.1


def test_a_feature_that_all_series_share_is_not_taken_for_a_glitch():
    x, noise, time, series = stacked(20, 100)
    rate = np.r_[1, 1.0001, 1 + noise[:98].cumsum()][time]
    result = jwerm.backtest(np.c_[x, rate], x + rate + noise, time=time, series=series, pooled=True)
    assert not result.set_aside.size


@pytest.mark.exhaustive(either_engine="xla")  # The screen is the same under both engines.
@pytest.mark.usefixtures("one_shape")
def test_a_large_series_gets_in(either_engine):
    x, noise, time, series = stacked(200, 100)
    odd, options = (series == 0) & (time >= 50), {"time": time, "series": series, "pooled": True}
    large = np.where(odd, 1000, 1) * (10 + x)
    result = jwerm.backtest(large, 2 * large + noise, engine=either_engine, **options)
    assert time[result.set_aside].tolist() == [50, 51]
    assert np.abs(result.forecast / large - 2)[odd & (time > 60)].max() < 0.01


def test_a_jump_in_all_series_is_followed_by_a_pooled_model():
    x, noise, time, series = stacked(100, 70)
    y = x + noise + 1000 * (time >= 40)
    result = jwerm.backtest(x, y, time=time, series=series, pooled=True)
    assert set(time[result.set_aside]) == {40, 41}
    assert np.mean((result.forecast - y)[time > 60] ** 2) < 3  # The last value has 2.2.


def test_the_screen_does_not_depend_on_the_order_within_a_time(either_engine):
    X, y = map(np.concatenate, zip(awkward(0), awkward(1), drifting(2), strict=True))
    series, time = np.divmod(np.arange(480), 160)
    a, b = (
        jwerm.backtest(
            X[at], y[at], time=time[at], series=series[at], pooled=True, engine=either_engine
        )
        for at in (slice(None), slice(None, None, -1))
    )
    np.testing.assert_allclose(b.forecast[::-1], a.forecast, rtol=1e-6)


def test_an_absurd_first_move_leaves_a_shared_memory_alone():
    x, noise, time, series = stacked(6, 300)
    quiet = (np.sin(time / 20) * x + noise) * (series > 0)
    sparse = quiet.copy()
    quiet[6 * 280], sparse[6 * 280] = np.nan, 1e9
    a, b = (
        jwerm.backtest(x, y, time=time, series=series, memory="shared", delay=2)
        for y in (quiet, sparse)
    )
    np.testing.assert_allclose(b.forecast, a.forecast, atol=1e-9)


@pytest.mark.parametrize(
    "grid", [Exponential(["14d", "56d"]), Window(["70d", "999d"]), jwerm.PowerLaw([0.1, 1])]
)
def test_each_series_measures_its_memory_in_its_own_steps(grid):
    (X, y), series = drifting(0, 300), np.arange(300) // 200
    time = np.r_[0:200, 0:700:7].astype("M8[D]")
    whole = jwerm.backtest(X, y, grid, time=time, series=series, select="leader")
    alone = jwerm.backtest(X[200:], y[200:], grid, time=time[200:], select="leader")
    np.testing.assert_allclose(whole.half_lives[200:], alone.half_lives)
    assert whole.by_series.half_life[1] == pytest.approx(alone.half_life)


def test_staggered_times_leave_the_confidence_as_it_was():
    x, noise, time, series = stacked(10, 1500)
    overlapping = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(210), noise], 211)[
        :, ::10
    ].sum(axis=1)
    a, b = (
        jwerm.backtest(
            x, x + overlapping, Window(200), time=t, series=series, delay=22, select="leader"
        ).gain
        for t in (time, time * 10 + series)
    )
    assert np.ptp(b) == pytest.approx(np.ptp(a), rel=0.1)


def test_dates_in_a_multi_index_are_the_time():
    import pandas as pd

    index = pd.MultiIndex.from_arrays([TIME, SERIES], names=["date", "shop"])
    x, y = pd.Series(X[:, 0], index)[::-1], pd.Series(Y, index)[::-1]
    for named, given in ({}, {}), ({"series": "shop"}, {"series": SERIES}):
        wanted = jwerm.backtest(X[:, 0], Y, time=TIME, **given).forecast[::-1]
        np.testing.assert_allclose(jwerm.backtest(x, y, **named).forecast, wanted, rtol=1e-9)


def test_dates_and_pairs_as_labels():
    import pandas as pd

    codes = np.searchsorted(LABELS, SERIES)
    result = jwerm.backtest(X, Y, series=codes.astype("M8[D]").astype("M8[ns]"))
    wanted = jwerm.backtest(X, Y, series=codes).predict(X[0], series=1)
    assert result.predict(X[0], series=[pd.Timestamp("1970-01-02")]) == wanted
    assert "5 series" in str(
        jwerm.backtest(X, Y, series=pd.MultiIndex.from_arrays([codes, SERIES]))
    )
