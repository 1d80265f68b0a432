"""From a file's columns to a model: categories, lags, calendar terms, gaps and outputs.

The oracle builds the same features with pandas, and hands them to the library.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jwerm


def shops(days=120, names=("north", "south", "west")):
    """A panel in order of time, in which one shop opens late and sleet first falls late."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([pd.date_range("2023-01-01", periods=days), names])
    table = index.to_frame(index=False, name=["day", "shop"])
    table["price"] = rng.normal(size=len(table)).round(3)
    table["sky"] = rng.choice(["sun", "rain", "cloud"], len(table))
    table.loc[0, "sky"] = "sun"
    table.loc[(table.index > 0.8 * len(table)) & (table.index % 5 == 0), "sky"] = "sleet"
    table["y"] = (3 * (table.sky == "sun") - table.price + rng.normal(size=len(table))).round(3)
    return table[(table.shop != "west") | (table.day > "2023-01-20")].reset_index(drop=True)


PANEL, ONE = shops(), shops(names=["north"]).drop(columns="shop")


@pytest.fixture
def run(command):
    """Backtests a frame; gives the JSON and the forecasts."""

    def backtest(table, options=""):
        table.to_csv("t.csv", index=False)
        code, out, err = command(f"backtest t.csv --target y --json --out f.csv {options}")
        assert (code, err) == (0, "")
        return json.loads(out), pd.read_csv("f.csv").forecast.to_numpy()

    return backtest


def dummies(column):
    return pd.get_dummies(column)[column.unique()[1:]]


def agrees(found, X, table, **options):
    expected = jwerm.backtest(X, table.y, time=table.day, series=table.get("shop"), **options)
    assert np.isfinite(expected.forecast).sum() > 30
    np.testing.assert_allclose(found, expected.forecast, rtol=1e-7, atol=1e-9)


def test_categories_lags_and_calendar_in_a_panel_that_is_sorted_newest_first(run):
    options = "--series shop --lags 1-2,7,PRICE:1 --calendar weekday"
    found, forecast = run(PANEL[::-1].sort_values("shop", kind="stable"), options)
    by_shop = PANEL.groupby("shop")
    lags = {f"y{k}": by_shop.y.shift(k) for k in (1, 2, 7)} | {"p1": by_shop.price.shift()}
    days = pd.get_dummies(PANEL.day.dt.day_of_week, prefix="d", drop_first=True)
    X = pd.concat([PANEL.price, dummies(PANEL.sky), pd.DataFrame(lags), days], axis=1)
    order = PANEL[::-1].sort_values("shop", kind="stable").index
    agrees(forecast[order.argsort()], X, PANEL)
    assert found["columns"] == {
        "y": "target, lag 1, lag 2, lag 7",
        "day": "time, weekday",
        "shop": "series",
        "price": "feature, lag 1",
        "sky": "4 categories",
    }
    assert (found["gap_rows"], "sky=sleet" in found["features"]) == (21, True)


@pytest.mark.parametrize(
    ("lags", "delay", "days"),
    [("1,2,5", "3", [3, 5]), ("1d,5d", "3d", [3, 5]), ("1,5", "3d", [3, 5]), ("1d", "3", [3])],
)
def test_a_lag_is_never_newer_than_the_delay(lags, delay, days, run):
    found, forecast = run(ONE, f"--features none --lags {lags} --delay {delay}")
    agrees(forecast, pd.DataFrame({k: ONE.y.shift(k) for k in days}), ONE, delay=3)
    assert any("stands in" in note for note in found["notes"])


def test_a_lag_in_time_takes_the_newest_row_that_is_old_enough(run):
    table = ONE[ONE.day.dt.day_of_week < 5].reset_index(drop=True)
    earlier = table.set_index("day").y.asof(table.day - pd.Timedelta(days=2)).to_numpy()
    agrees(run(table, "--features none --lags 48h")[1], earlier, table)


def test_rows_that_share_a_time_are_not_each_others_lags(run):
    table = PANEL.drop(columns="shop")
    earlier = table.groupby("day").y.mean().shift()[table.day].to_numpy()
    agrees(run(table, "--features none --lags 1")[1], earlier, table)


@pytest.mark.parametrize("options", ["--delay 2", "--delay 2d --pooled"])
def test_changing_a_row_changes_nothing_before_it_is_known(options, run):
    options += " --series shop --lags 1,3,price:1 --calendar auto"
    day = PANEL.day == "2023-04-01"
    changed = PANEL.assign(y=PANEL.y + 5 * day, sky=PANEL.sky.mask(PANEL.day > "2023-04-02", "sun"))
    changed.loc[len(changed) - 1, "sky"] = "sleet"
    before, after = (run(table, options)[1] for table in (PANEL, changed))
    unknown = (PANEL.day <= "2023-04-02").to_numpy()
    np.testing.assert_array_equal(before[unknown], after[unknown])
    assert (before != after)[~unknown].all()


def test_calendar_terms_follow_the_local_clock():
    from jwerm.data.design.calendar_terms import calendar_columns, suitable_terms

    dates = pd.date_range("1968-12-30", periods=3000, freq="7h")
    found = {}
    for term in "hour", "weekday", "weekend", "month", "season":
        found |= calendar_columns(term, dates.to_numpy())
    year = (dates.day_of_year - 1 + dates.hour / 24) / (365 + dates.is_leap_year)
    for name, expected in {
        "hour sin 3": np.sin(6 * np.pi * dates.hour / 24),
        "season cos 2": np.cos(4 * np.pi * year),
        "weekday=Sun": dates.day_name() == "Sunday",
        "weekend": dates.day_of_week >= 5,
        "month=Feb": dates.month == 2,
    }.items():
        np.testing.assert_allclose(found[name], expected, atol=1e-12)
    assert [
        suitable_terms(pd.date_range("2020", periods=800, freq=step).to_numpy())
        for step in ("min", "h", "B", "W", "MS")
    ] == [[], ["hour", "weekday"], ["weekday", "season"], ["season"], ["season"]]


def test_counters_identifiers_and_idle_columns_are_left_out_unless_named(run):
    rng, rows = np.random.default_rng(1), len(PANEL)
    unfit = {
        "n": (np.arange(rows) + 1, "counts the rows"),
        "line": (np.cumsum(rng.choice([1, 1, 3], rows)), "counts the rows"),
        "age": (PANEL.groupby("shop").cumcount() * 7, "counts the rows"),
        "shuffled": (rng.permutation(rows), "counts the rows"),
        "CustomerID": (rng.integers(1, 50, rows), "identifier"),
        "invoice_no": (rng.choice(10**6, rows, replace=False), "identifier"),
        "comment": ([f"note {k}" for k in rng.permutation(rows)], "free text"),
        "country": ("UK", "never changes"),
        "manager": (PANEL.shop + " boss", "within a series"),
        "town": ([f"t{k % 40}" for k in range(rows)], "has 40 categories"),
        "new": (PANEL.price.where(PANEL.day > "2023-04-01") ** 2, "is missing in 7"),
    }
    fit = {"visitors": rng.choice(10**6, rows, replace=False), "index": rng.integers(5, 99, rows)}
    table = PANEL.assign(**{name: values for name, (values, _) in unfit.items()}, **fit)
    found = run(table, "--series shop")[0]
    assert list(found["left_out"]) == list(unfit)
    assert [n for n, (_, why) in unfit.items() if why not in found["left_out"][n]] == []
    assert list(found["columns"])[3:] == ["price", "visitors", "index", "sky"]
    assert run(table, "--series shop --features n")[0]["features"] == ["n"]


def test_codes_and_blanks_can_be_levels(run):
    table = ONE.assign(code=ONE.sky.map({"sun": 30, "rain": 10, "cloud": 20}).astype("Int64"))
    found, forecast = run(table, "--features price --categories code")
    agrees(forecast, pd.concat([ONE.price, dummies(ONE.sky)], axis=1), ONE)
    assert found["features"][-1] == "code=(blank)"


def test_a_series_with_no_target_is_gaps_until_the_file_ends(run):
    known = ONE.assign(shop="a", y=ONE.y.mask(ONE.index >= 118))
    found, _ = run(pd.concat([known, ONE.assign(shop="b", y=np.nan)]), "--series shop")
    assert [row["series"] for row in found["forecasts"]] == ["a", "b", "a", "b"]
    assert found["gap_rows"] == 118


def test_empty_targets_at_the_end_are_forecast(run, command):
    table = ONE.assign(y=ONE.y.mask((ONE.index >= 117) | (ONE.index == 50)))
    found, forecast = run(table, "--lags 3 --delay 3")
    assert [row["time"] for row in found["forecasts"]] == ["2023-04-28", "2023-04-29", "2023-04-30"]
    np.testing.assert_allclose([row["forecast"] for row in found["forecasts"]], forecast[-3:])
    assert "Rows with gaps: 4 of 117 (3 in 'y lag 3', 1 in 'y')." in found["notes"]
    assert f"{forecast[-1]:.6g}" in command("backtest t.csv --target y --lags 3 --delay 3")[1]

    found, forecast = run(table, "--lags 1")
    assert np.isfinite(forecast[-3:]).all()
    assert any("to forecast 3 rows ahead" in note for note in found["notes"])
    table.loc[119, "sky"] = None
    assert "without a forecast: 1. They lack 'sky'" in run(table)[0]["notes"][-1]


@pytest.mark.parametrize("again", [0, 5, 1000])
def test_updates_continue_the_lags_and_levels(again, run, command, monkeypatch):
    monkeypatch.setattr("jwerm.history.row_log.ENTRIES_IN_PANEL", 10)
    options = "--series shop --lags 2,14d,price:3 --calendar weekend --delay 2"
    table = PANEL.assign(n=PANEL.index)
    whole = pd.Series(run(table, options)[1])
    run(table[table.day < "2023-04-27"], f"{options} --save s.npz")
    for today in pd.date_range("2023-04-27", "2023-04-30"):
        rows = PANEL[PANEL.day.between(today - pd.Timedelta(days=1 + again), today)]
        rows.assign(y=rows.y.mask(rows.day == today), sky=rows.sky.str.upper()).to_csv("new.csv")
        code, out, err = command("update s.npz new.csv --json")
        assert (code, err) == (0, "")
        found = [row["forecast"] for row in json.loads(out)["forecasts"]]
        np.testing.assert_allclose(found, whole[PANEL.day == today], rtol=1e-7)


def test_a_revised_value_of_a_lagged_column_is_taken_until_a_target_has_been_learnt_with_it(
    run, command
):
    options = "--features sky --lags price:1"
    whole = run(ONE, options)[1]
    first = ONE[:-1].copy()
    first.loc[len(first) - 1, ["price", "y"]] = 9, np.nan
    run(first, f"{options} --save s.npz --reach 0")
    ONE[-4:-3].assign(price=9).to_csv("new.csv")
    code, _, err = command("update s.npz new.csv")
    assert code == 2
    assert "2023-04-27 was given before with another 'price'" in err
    ONE[-2:].to_csv("new.csv")
    assert command("update s.npz new.csv --out f.csv")[0] == 0
    assert pd.read_csv("f.csv").forecast[1] == pytest.approx(whole[-1], rel=1e-7)


def test_parts_that_sum_to_the_target_are_named(command):
    ONE.assign(rest=ONE.y - ONE.price).to_csv("t.csv", index=False)
    out = command("backtest t.csv --target y")[1]
    assert out.startswith("The features 'price' and 'rest' sum to the target.")


@pytest.mark.parametrize("name", ["w.csv", "w.parquet"])
def test_sample_weights_come_in_the_files_order(name, run):
    table = PANEL.sample(frac=1, random_state=0)
    run(table, f"--series shop --features price --weights-out {name}")
    written = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(name)
    expected = jwerm.backtest(table.price, table.y, time=table.day, series=table.shop)
    assert list(written) == ["day", "shop", "y", "sample_weight"]
    assert written.shop.tolist() == table.shop.tolist()
    np.testing.assert_allclose(written.sample_weight, expected.sample_weight)


def test_a_failed_run_leaves_all_earlier_outputs(run, command, monkeypatch):
    line = "--weights-out w.csv --save s.npz"
    run(ONE[:100], line)
    ONE.to_csv("t.csv", index=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def full(*_, **__):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(np, "savez", full)
    code, out, err = command(f"backtest t.csv --target y --out f.csv {line}")
    assert (code, out, "s.npz cannot be written (No space" in err) == (2, "", True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lags 0", "--lags has '0'"),
        ("--lags -1", "--lags has '-1'"),
        ("--lags 1.5", "--lags has '1.5'"),
        ("--lags 1moon", "--lags is '1moon'"),
        ("--lags 1m", 'write "1mo"'),
        ("--lags 1.5month", "whole months"),
        ("--lags 1-999999999", "over 1,000 features"),
        ("--lags prise:1", "Did you mean 'price'?"),
        ("--lags sky:1", "column of numbers"),
        ("--lags 500", "'y lag 500'"),
        ("--lags 1 --save s.npz", "share a time"),
        ("--weight prise", "Did you mean 'price'?"),
        ("--calendar moon", "--calendar has 'moon'"),
        ("--out a.csv --weights-out ./a.csv", "both name"),
        ("--weights-out t.csv", "is the input file"),
        ("--report r.pdf", "end it in .html"),
    ],
)
def test_a_bad_option_gets_one_message(options, message, command):
    PANEL.to_csv("t.csv", index=False)
    code, out, err = command(f"backtest t.csv --target y {options}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
