"""Rows that only ask for a forecast do not move time on. The oracle is a backtest of all rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import drifting

import jwerm
from jwerm import InputError

PANEL = {"series": "shop"}
SETTINGS = {
    "one": {},
    "delay": {"delay": 3, "level": 90},
    "durations": {"weights": jwerm.Window(["9d", "40d"]), "delay": "2d", "refit_every": "5d"},
    "gradient": {"select": "gradient"},
    "spline": {"weights": jwerm.Exponential([20, 200]), "model": "spline"},
    "each": PANEL,
    "pooled": PANEL | {"pooled": True, "level": 90},
    "shared": PANEL | {"memory": "shared", "delay": 2},
}


def shops(names="abc", days=130):
    X, y = drifting(0, days * len(names), 1, gaps=False)
    step = np.arange(len(y)) // len(names)
    table = pd.DataFrame({"x": X[:, 0], "y": y, "shop": [*names] * days}, step)
    table["day"] = np.datetime64("2024-01-01") + step
    return table.rename_axis("step").reset_index()


def arguments(table, settings):
    return table[["day", "x", *({"shop"} & {settings.get("series")})]], table.y


def until(table, last):
    """With targets up to a step, which may be another for each shop."""
    last = table.shop.map(last) if isinstance(last, dict) else last
    return table.assign(y=table.y.where(table.step <= last))


def said(made, forecast, settings):
    return np.column_stack([forecast, *(made.interval(90) if "level" in settings else ())])


def assert_is_the_backtest(forecaster, rows, known, settings):
    """The forecaster's last call gave ``rows``, and all it knows is ``known``."""
    whole = jwerm.backtest(*arguments(known, settings), time="day", **settings)
    expected = said(whole, whole.forecast, settings)[known.index.get_indexer(rows.index)]
    assert np.isfinite(expected[-1]).all()
    np.testing.assert_allclose(
        said(forecaster, forecaster.forecast_, settings), expected, rtol=1e-9
    )


def reloaded(forecaster, folder):
    forecaster.save(folder / "s.npz")
    return jwerm.Forecaster.load(folder / "s.npz")


@pytest.mark.parametrize("start", ["fit", "backtest", "partial_fit"])
@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_targets_and_revised_features_are_taken_whenever_they_come(settings, start, tmp_path):
    table = shops("abc" if "series" in settings else "a")
    first = until(table, 99).assign(x=table.x + (table.step > 99))
    forecaster = jwerm.Forecaster(time="day", **settings)
    getattr(forecaster, start)(*arguments(first, settings))
    assert_is_the_backtest(forecaster, first, first, settings)

    known = until(table, 102).assign(x=table.x + (table.step > 105))
    rows = known[known.step.between(98, 105)]
    forecaster = reloaded(forecaster, tmp_path).partial_fit(*arguments(rows, settings))
    assert_is_the_backtest(forecaster, rows, known, settings)
    assert forecaster.n_samples_seen_ == len(table)

    # Some are never answered. Later rows follow them, so they age the past.
    known = table.assign(y=table.y.mask(table.step.between(103, 119)))
    rows = known[known.step >= 120]
    forecaster = reloaded(forecaster, tmp_path).partial_fit(*arguments(rows, settings))
    assert_is_the_backtest(forecaster, rows, known, settings)

    known = known.fillna(table[table.step == 110])
    forecaster.partial_fit(*arguments(table[table.step == 110], settings))
    assert_is_the_backtest(
        forecaster.partial_fit(*arguments(rows, settings)), rows, known, settings
    )


@pytest.mark.parametrize("start", ["fit", "backtest"])
@pytest.mark.parametrize("name", ["each", "pooled", "shared"])
def test_one_series_may_lag_behind_the_others(name, start, tmp_path):
    settings, table, last = SETTINGS[name], shops(), {"a": 99, "b": 80, "c": 97}
    forecaster = jwerm.Forecaster(time="day", **settings)
    getattr(forecaster, start)(*arguments(until(table, last), settings))
    for shop, step in ("a", 110), ("b", 90), ("c", 120), ("b", 128):
        last[shop] = step
        rows = until(table, last)[table.shop == shop]
        forecaster = reloaded(forecaster, tmp_path).partial_fit(*arguments(rows, settings))
        assert_is_the_backtest(forecaster, rows, until(table, last), settings)
    known = until(table, last)
    known.loc[359, "y"] = 0
    forecaster.partial_fit(*arguments(known[359:360], settings))
    assert_is_the_backtest(
        forecaster.partial_fit(*arguments(known, settings)), known, known, settings
    )


def test_a_panel_does_not_wait_for_ever():
    settings, table = SETTINGS["pooled"], shops(days=200)
    first = until(table, {"a": 199, "b": 199, "c": 50})
    forecaster = jwerm.Forecaster(time="day", reach=0, **settings).fit(*arguments(first, settings))
    late = table[(table.shop == "c") & (table.step >= 199 - 64)]
    assert len(forecaster.history_.open_rows.time) == 3 * len(late)
    with pytest.raises(InputError, match="of series 'c' has its target too late"):
        forecaster.partial_fit(*arguments(table[table.step == 100], settings))
    forecaster.partial_fit(*arguments(late, settings))
    assert_is_the_backtest(forecaster, late, first.fillna(late), settings)


def test_a_late_target_is_late_whatever_another_series_holds_open():
    settings, table = SETTINGS["pooled"], shops()
    first = until(table, {"a": 129, "b": 129, "c": 100})
    first.loc[3 * 110, "y"] = np.nan
    forecaster = jwerm.Forecaster(time="day", reach=0, **settings).fit(*arguments(first, settings))
    with pytest.raises(InputError, match=r"series 'a' has its target too late.* delay of 20,"):
        forecaster.partial_fit(*arguments(table[330:331], settings))


def test_rows_may_come_between_those_that_were_asked_about():
    table = shops("a")
    forecaster = jwerm.Forecaster(time="day").fit(*arguments(table[:100], {}))
    forecaster.partial_fit(arguments(table[109::10], {})[0], None)
    forecaster.partial_fit(*arguments(table[100:125], {}))
    assert_is_the_backtest(forecaster, table[100:125], table[:125], {})


@pytest.mark.parametrize("pooled", [False, True])
def test_many_targets(pooled):
    X, y = drifting(0, gaps=False)
    Y, time = np.column_stack([y, -y]), np.arange(160)
    first = np.where(time[:, None] < [100, 120], Y, np.nan)
    forecaster = jwerm.Forecaster(pooled=pooled)
    found = forecaster.backtest(X, first, time=time).forecast
    np.testing.assert_array_equal(
        found, jwerm.backtest(X, first, time=time, pooled=pooled).forecast
    )
    forecaster.partial_fit(X[100:], Y[100:], time=time[100:])
    whole = jwerm.backtest(X, Y, time=time, pooled=pooled)
    np.testing.assert_allclose(forecaster.forecast_, whole.forecast[100:], rtol=1e-9)


def test_predict_answers_for_open_rows_with_any_features():
    settings, first = SETTINGS["delay"], until(shops("a"), 99)
    forecaster = jwerm.Forecaster(time="day", **settings).fit(*arguments(first, {}))
    other = first.assign(x=first.x + first.step.isin([101, 115]))
    whole = jwerm.backtest(*arguments(other, {}), time="day", **settings)
    rows = arguments(other, {})[0].iloc[[115, 100, 101]]
    np.testing.assert_array_equal(forecaster.predict(rows), whole.forecast[rows.index])
    np.testing.assert_array_equal(
        forecaster.predict_interval(rows, 90), np.array(whole.interval(90))[:, rows.index]
    )
    assert forecaster.predict([0.5]) == whole.predict([0.5])


def test_single_rows_that_ask_are_answered_later(monkeypatch):
    from jwerm.backends.live import Live

    quick, accept = [], Live.accept
    monkeypatch.setattr(Live, "accept", lambda live, y: quick.append(accept(live, y)))
    X, y = drifting(0, 500, gaps=False)
    forecaster, found = jwerm.Forecaster().fit(X[:400], y[:400], time=np.arange(400)), []
    for t in range(400, 500, 10):
        for ahead in range(t, t + 10):
            forecaster.partial_fit(X[ahead] + 1, np.nan, time=ahead)
        found += [forecaster.partial_fit(X[u], y[u], time=u).forecast_[0] for u in range(t, t + 10)]
    np.testing.assert_array_equal(found, jwerm.backtest(X, y).forecast[400:])
    # The layer is refitted three times, by the pipeline.
    assert len(quick) == (97 if jwerm.backtest(X, y).engine == "native" else 0)


def test_an_outlier_is_named_once():
    table = shops("a")
    table.loc[99, "y"] = 1e6
    forecaster = jwerm.Forecaster(time="day").fit(*arguments(until(table, 99), {}))
    assert forecaster.cautions_[-1].startswith("The row at 2024-04-09 has a value far outside")
    assert forecaster.partial_fit(*arguments(table[100:103], {})).cautions_ == []


@pytest.mark.parametrize("name", ["one", "each"])
@pytest.mark.parametrize("reach", [0, 10])
def test_saving_sweeps_only_the_reach_twice_and_changes_no_result(name, reach, monkeypatch):
    from jwerm.online.timeline import Timeline

    settings = SETTINGS[name]
    rows = arguments(until(shops("abc" if settings else "a"), 99), settings)
    expected, swept, taken = jwerm.backtest(*rows, time="day", **settings), [], Timeline.step
    monkeypatch.setattr(Timeline, "step", lambda *a: swept.append(len(a[2].series)) or taken(*a))
    found = jwerm.Forecaster(time="day", reach=reach, **settings).backtest(*rows)
    twice = reach * (3 if settings else 1)
    assert (sum(swept), str(found)) == (len(rows[1]) + twice, str(expected))
    np.testing.assert_array_equal(found.sample_weight, expected.sample_weight)
    np.testing.assert_allclose(found.trail.half_life, expected.trail.half_life)


@pytest.mark.parametrize(
    "options",
    [
        "--lags 1,7,x:1",
        "--features none --lags 3,x:4 --delay 3 --level 90",
        "--series shop --lags 1,2d",
        "--series shop --lags 2 --delay 2 --pooled",
    ],
)
def test_the_commands_take_the_targets_and_carry_the_lags(options, command):
    def forecasts(line, table):
        table.drop(columns=["step", *(() if "shop" in options else ["shop"])]).to_csv("in.csv")
        code, out, err = command(f"{line} --out out.csv --json")
        assert (code, err) == (0, "")
        return pd.read_csv("out.csv").filter(regex="forecast|upper").set_index(table.index), out

    table = shops("abc" if "shop" in options else "a")
    backtest, last = f"backtest in.csv --target y {options}", {"a": 99, "b": 95, "c": 99}
    forecasts(f"{backtest} --save s.npz", until(table, last).assign(x=table.x + (table.step > 99)))
    for step in 102, 103, 128:
        known = until(table, step)
        rows = known[known.step.between(min(last.values()) + 1, step + 1)]
        found, out = forecasts("update s.npz in.csv", rows)
        assert (json.loads(out)["new_rows"], np.isfinite(found.forecast).all()) == (0, True)
        np.testing.assert_allclose(found, forecasts(backtest, known)[0].loc[rows.index], rtol=1e-9)
        last = {"a": step}
    before = Path("s.npz").read_bytes()
    forecasts("update s.npz in.csv", known)
    assert Path("s.npz").read_bytes() == before
