"""Python does what the command does: categories, lags and calendar terms, fitted and saved."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jwerm


def sales(seed=0, days=150):
    """A panel with holes, a late level, a late shop, and columns that nobody wants."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([pd.date_range("2023-01-02", periods=days), [*"abc"]])
    table = index.to_frame(index=False, name=["day", "shop"])
    rows = len(table)
    table = table.assign(
        line=np.arange(rows),
        price=rng.normal(size=rows).round(3),
        sky=rng.choice(["sun", "rain", "Cloud", "cloud "], rows),
        deal=rng.choice([10, 20, 30], rows),
        country="UK",
        remark=[f"note {k}" for k in range(rows)],
    )
    table.loc[rows - 30 :: 4, "sky"] = "sleet"
    y = 9 + table.day.dt.day_of_week + 3 * (table.sky == "sun") - table.price
    table["y"] = (y + rng.normal(size=rows)).round(3).mask(rng.random(rows) < 0.03)
    is_open = (table.shop != "c") | (table.day > "2023-02-01")
    return table[is_open & (rng.random(rows) > 0.05)].reset_index(drop=True)


SALES = sales()
JOBS = {
    "": {},
    "--lags 1,7,price:2 --calendar auto": {"lags": [1, 7, "price:2"], "calendar": "auto"},
    "--lags 1-3,2w --delay 2 --pooled": {"lags": ["1-3", "2w"], "delay": 2, "pooled": True},
    "--features sky --categories deal --calendar weekend,holidays:GB": {
        "features": "sky",
        "categories": ["deal"],
        "calendar": ["weekend", "holidays:GB"],
    },
    "--features none --lags 7 --delay 3d": {"features": [], "lags": 7, "delay": "3d"},
}


@pytest.mark.parametrize("options", JOBS)
def test_the_command_and_python_agree(options, command):
    table = SALES.sample(frac=1, random_state=0)
    table.to_csv("t.csv", index=False)
    code, out, err = command(
        f"backtest t.csv --target y --series shop --json --out f.csv {options}"
    )
    assert (code, err) == (0, "")
    expected, found = pd.read_csv("f.csv").forecast, json.loads(out)
    assert expected.notna().sum() > 200
    table.to_parquet("t.parquet", index=False)
    as_polars = pl.from_pandas(table)
    for X in table, pd.read_csv("t.csv"), table.astype({"sky": "category"}), as_polars, "t.parquet":
        result = jwerm.backtest(X, "y", series="shop", **JOBS[options])
        np.testing.assert_allclose(result.forecast, expected, rtol=1e-9)
        assert list(result.feature_names) == found["features"]
    assert result.left_out.keys() <= found["left_out"].keys()


@pytest.mark.parametrize("options", JOBS)
def test_updates_from_either_side_give_the_forecasts_of_one_run(options, command):
    whole = jwerm.backtest(SALES, "y", series="shop", **JOBS[options]).forecast
    cuts = [
        SALES.day.searchsorted(day) for day in pd.date_range("2023-05-12", periods=5, freq="5D")
    ]
    jwerm.Forecaster(series="shop", **JOBS[options]).fit(SALES[: cuts[0]], "y").save("python.npz")
    SALES[: cuts[0]].to_csv("t.csv", index=False)
    assert command(f"backtest t.csv --target y --series shop --save cli.npz {options}")[0] == 0
    for state in "python.npz", "cli.npz":
        for turn, (start, stop) in enumerate(pairwise(cuts)):
            rows = SALES[cuts[0] * (turn == 1) or start * (turn != 2) : stop]
            if turn % 2:
                with jwerm.Forecaster.updating(state) as forecaster:
                    found = forecaster.partial_fit(rows, "y").forecast_
            else:
                rows.to_csv("new.csv", index=False)
                assert command(f"update {state} new.csv --out f.csv")[::2] == (0, "")
                found = pd.read_csv("f.csv").forecast
            np.testing.assert_allclose(found[start - stop :], whole[start:stop], rtol=1e-7)


def test_a_result_and_a_forecaster_make_the_features_of_the_next_rows():
    table = SALES[SALES.shop == "a"].drop(columns="shop")[:-1]
    table = table[: np.flatnonzero(table.day.diff().dt.days == 1)[-1] + 1]
    options = {"lags": [1, 7], "calendar": "weekday"}
    expected = jwerm.backtest(table, "y", **options).forecast[-1]
    forecaster = jwerm.Forecaster(**options).fit(table[:-1], "y")
    last = table[-1:].drop(columns="y")
    for fitted in (
        jwerm.backtest(table[:-1], "y", **options),
        pickle.loads(pickle.dumps(forecaster)),
    ):
        for row in last, last.drop(columns="day"), last.iloc[0].to_dict():
            assert fitted.predict(row) == pytest.approx([expected], rel=1e-9)
        assert np.isfinite(fitted.predict(last.assign(sky="hail"))).all()
        with pytest.raises(jwerm.InputError, match="no column 'sky'"):
            fitted.predict(last.drop(columns="sky"))


def test_arrays_with_no_times_take_lags():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    y = x + noise.cumsum()
    expected = jwerm.backtest(np.column_stack([x, *(pd.Series(y).shift(k) for k in (1, 3))]), y)
    np.testing.assert_array_equal(jwerm.backtest(x, y, lags=[1, 3]).forecast, expected.forecast)
    forecaster = jwerm.Forecaster(lags=[1, 3]).fit(x[:290], y[:290])
    for t in range(290, 300):
        assert forecaster.predict([x[t]]) == pytest.approx([expected.forecast[t]], rel=1e-9)
        forecaster.partial_fit([x[t]], [y[t]])
    alone = jwerm.backtest(None, y, lags=1)
    assert alone.predict(None) == pytest.approx([y[-1]], abs=1)


def test_columns_that_are_given_apart_from_the_target_are_all_used():
    table = SALES[SALES.shop == "a"]
    result = jwerm.backtest(table[["line", "sky"]], table.y)
    assert (result.feature_names[0], len(result.feature_names), result.left_out) == ("line", 4, {})
    named = jwerm.backtest(table[["line", "sky", "y"]], "y")
    assert "Left out: 'line', which counts the rows." in str(named)


def test_a_declared_code_of_zero_does_not_blank_the_flags():
    table = SALES[SALES.shop == "a"][["day", "sky", "y"]]
    forecaster = jwerm.Forecaster(missing=[0]).fit(table[:100], "y")
    found = [forecaster.partial_fit(table[k : k + 1], "y").forecast_[0] for k in range(100, 120)]
    np.testing.assert_allclose(found, jwerm.backtest(table[:120], "y").forecast[100:], rtol=1e-7)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ("sales", {}, "y is 'sales', but X has no such column"),
        ("y", {"lags": 0}, "lags has '0'"),
        ("y", {"lags": [1.5]}, "lags has '1.5'"),
        ("y", {"lags": "prise:1"}, "Did you mean 'price'?"),
        ("y", {"lags": range(1, 10**9)}, "over 1,000 features"),
        ("y", {"features": ["prise"]}, "Did you mean 'price'?"),
        ("y", {"categories": 3}, "categories is 3"),
        ("y", {"calendar": "moon"}, "calendar has 'moon'"),
    ],
)
def test_a_bad_argument_is_named(y, options, message):
    with pytest.raises(jwerm.InputError, match=message.replace("?", r"\?")):
        jwerm.backtest(SALES, y, series="shop", **options)


def test_dates_that_cannot_be_read_are_not_passed_over():
    table = SALES.assign(day=SALES.day.dt.strftime("%d/%m/%Y"))[::-1]
    with pytest.raises(jwerm.InputError, match="time holds '31/05/2023'"):
        jwerm.backtest(table, "y", series="shop")
    with pytest.raises(jwerm.InputError, match="dates in 'day', 'paid'"):
        jwerm.backtest(SALES.assign(paid=SALES.day), "y", series="shop")


def test_a_key_of_two_columns_is_the_same_on_both_sides(command):
    towns = SALES.shop.map({"a": 'a / "b"', "b": "x\\y", "c": "x\\y"})
    table, key = SALES.assign(town=towns), ["town", "shop"]
    whole = jwerm.backtest(table, "y", series=key, lags=1).forecast
    first, second = (
        table.day.searchsorted(day) for day in pd.to_datetime(["2023-05-10", "2023-05-20"])
    )
    table[:first].to_csv("t.csv", index=False)
    table[second:].to_csv("new.csv", index=False)
    assert command("backtest t.csv --target y --series town,shop --lags 1 --save cli.npz")[0] == 0
    jwerm.Forecaster(series=key, lags=1).fit(table[:first], "y").save("python.npz")
    for state in "cli.npz", "python.npz":
        with jwerm.Forecaster.updating(state) as forecaster:
            found = forecaster.partial_fit(table[first:second], "y").forecast_
        assert command(f"update {state} new.csv --out f.csv")[::2] == (0, "")
        np.testing.assert_allclose(
            [*found, *pd.read_csv("f.csv").forecast], whole[first:], rtol=1e-7
        )
