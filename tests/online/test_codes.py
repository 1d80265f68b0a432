"""A code for a missing value is never learnt, and is refused by name once it recurs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm import InputError

GRID = jwerm.Exponential([30, np.inf])


def steady(rows=400):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, rows))
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=rows), "x": x})
    return table.assign(flag=1.0 * (rng.random(rows) < 0.3), y=20 + 3 * x + noise)


def coded(column, rows, code=-999):
    table = steady()
    table.loc[list(rows), column] = code
    return table


def apart(table):
    return table.drop(columns="y"), table.y


def backtest(table, **options):
    return jwerm.backtest(*apart(table), GRID, time="day", keep="predictions", **options)


PLACES = {
    "scattered": range(100, 400, 15),
    "a run": range(200, 260),
    "from the first row": range(40),
    "among the first rows": range(1, 400, 6),
}


@pytest.mark.parametrize("rows", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("column", ["y", "x", "flag"])
def test_a_recurring_code_is_refused_by_name(column, rows):
    table = coded(column, rows)
    message = rf"'{column}' holds -999 again.*row at 2024-.*missing=\[-999\].*missing=\"none\""
    for run in backtest, lambda table: jwerm.Forecaster(time="day").fit(*apart(table)):
        with pytest.raises(InputError, match=message):
            run(table)


@pytest.mark.parametrize(
    ("column", "code", "cells"),
    [
        *(("y", code, 4) for code in (-999, -9, -99.99, 999, -200, -32768, np.float32(-99.9))),
        *(("y", code, 29) for code in (99, 99.9)),
        ("x", -9999, 4),
        ("flag", -9, 4),
        ("flag", 999, 4),
    ],
)
def test_until_it_is_refused_a_code_teaches_what_a_blank_does(column, code, cells):
    rows = 60 + 10 * np.arange(cells + 1)
    found, blank = (backtest(coded(column, rows[:-1], v)) for v in (float(code), np.nan))
    assert (found.set_aside.tolist(), found.recurred.size) == (rows[:-1].tolist(), 0)
    others = np.setdiff1d(np.arange(400), rows)
    np.testing.assert_array_equal(found.predictions[others], blank.predictions[others])
    assert np.nanmax(np.abs(found.forecast - steady().y)) < 20
    with pytest.raises(InputError, match=f"holds {code!s} again"):
        backtest(coded(column, rows, float(code)))


def test_a_code_is_noticed_where_it_is_no_outlier():
    table = steady().assign(y=lambda table: 400 * table.y.round(1))
    table.loc[[100, 150, 200], "y"] = -999
    assert backtest(table).set_aside.tolist() == [100, 150, 200]


@pytest.mark.parametrize("delay", [1, 7])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_row_a_night_is_refused_on_the_night_and_goes_on_once_declared(delay, as_array):
    table, refused = coded("y", range(370, 390, 3)), []
    forecaster = jwerm.Forecaster(time="day", delay=delay).fit(*apart(table[:368]))
    for t in range(368, 400):
        X = table.loc[t, ["x", "flag"]].to_numpy(float) if as_array else table[t : t + 1]
        try:
            forecaster.partial_fit(X, table.y[t], time=table.day[t].to_datetime64())
        except InputError:
            refused.append(t)
            forecaster.set_params(missing=-999).partial_fit(X, table.y[t], time=table.day[t])
    assert refused == [382]
    blank = jwerm.backtest(*apart(table.replace(-999, np.nan)), time="day", delay=delay)
    np.testing.assert_allclose(forecaster.predict([1.0, 0.0]), blank.predict([1, 0]), rtol=1e-12)


def test_codes_among_the_very_first_rows_can_be_declared_once_they_are_judged():
    table = coded("y", range(0, 20, 3))
    forecaster = jwerm.Forecaster(GRID, time="day").fit(*apart(table[:25]))
    with pytest.raises(InputError, match="holds -999 again"):
        forecaster.partial_fit(*apart(table))
    forecaster.set_params(missing=-999).partial_fit(*apart(table))
    np.testing.assert_allclose(forecaster.predict([1, 0]), 23, atol=0.5)


def pooled(dates, shops=3):
    table = pd.concat([steady()[:200].assign(shop=shop) for shop in range(shops)])
    table.loc[dates, "y"] = -999
    return table.assign(y=table.y.mask(table.y > 0, table.y + table.shop)).reset_index(drop=True)


@pytest.mark.parametrize("options", [{"pooled": True}, {}])
def test_whole_dates_of_a_panel(options):
    assert backtest(pooled([90]), series="shop", **options).set_aside.tolist() == [90, 290, 490]
    with pytest.raises(InputError, match=r"holds -999 again.* of series '\d'"):
        backtest(pooled([90, 120]), series="shop", **options)


def test_declared_codes_are_blanks_and_are_saved(tmp_path):
    table = coded("y", range(0, 400, 9), -99.9)
    table.loc[5::20, "x"], table["y"] = -1, table.y.astype(np.float32)
    blank = table.assign(x=table.x.mask(table.x == -1), y=table.y.mask(table.y < 0))
    expected = backtest(blank)
    assert str(backtest(table, missing=[-1, -99.9])) == str(expected)
    forecaster = jwerm.Forecaster(GRID, time="day", missing=[-1, -99.9]).fit(*apart(table[:300]))
    forecaster.save(tmp_path / "s")
    loaded = jwerm.Forecaster.load(tmp_path / "s").partial_fit(*apart(table[250:]))
    assert loaded.missing == [-99.9, -1]
    np.testing.assert_array_equal(loaded.forecast_, expected.forecast[250:])


def test_the_shortcut_blanks_declared_codes_that_look_ordinary():
    table = coded("y", [380, 390], 20)
    table.loc[385, "x"] = 0.5
    X, y = table[["x", "flag"]].to_numpy(), table.y.to_numpy()
    forecaster = jwerm.Forecaster(missing=[20, 0.5]).fit(X[:375], y[:375])
    found = [forecaster.partial_fit(X[t], y[t]).forecast_[0] for t in range(375, 400)]
    blank = jwerm.backtest(np.where(X == 0.5, np.nan, X), np.where(y == 20, np.nan, y))
    np.testing.assert_array_equal(found, blank.forecast[375:])


@pytest.mark.parametrize(("peak", "missing"), [(1000, None), (50000, None), (9999, "none")])
def test_a_real_peak_is_learnt_from_its_third_time(peak, missing):
    table = steady().assign(flag=np.arange(400) % 25 == 20)
    table.loc[table.flag, "y"] = peak
    result = backtest(table, missing=missing)
    assert (result.set_aside.tolist(), result.recurred.tolist()) == ([20, 45], [70])
    np.testing.assert_allclose(result.forecast[table.flag][5:], peak, rtol=0.05)
    forecaster = jwerm.Forecaster(GRID, time="day", missing=missing).fit(*apart(table))
    np.testing.assert_array_equal(forecaster.forecast_, result.forecast)


REAL = {
    "zero-inflated": lambda rng, n: rng.lognormal(size=n) * (rng.random(n) < 0.1),
    "capped": lambda rng, n: np.minimum(rng.normal(80, 15, n).round(), 99),
    "floored": lambda rng, n: np.maximum(rng.normal(0, 60, n), -100),
    "capped power law": lambda rng, n: np.minimum(9999 * (rng.random(n) * n / 8) ** -1.5, 9999),
    "floored heavy tail": lambda rng, n: np.maximum(rng.standard_cauchy(n) * 5e3 / n, -200),
    "capped lognormal": lambda rng, n: np.minimum(rng.lognormal(2, 2.2, n).round(), 999),
    "flag": lambda rng, n: rng.choice([0, 1, -1, 99], n),
    "total loss": lambda rng, n: np.where(rng.random(n) < 0.1, -1, rng.normal(0, 0.05, n)),
    "top price": lambda rng, n: rng.choice([*range(500, 900), *[999] * 40], n),
    "price list": lambda rng, n: rng.choice([4.99, 9.99, 49, 99, 999], n),
    "standing order": lambda rng, n: rng.choice([0, 0, -500], n),
    "fixed price": lambda rng, n: np.full(n, 999),
}


@pytest.mark.parametrize("draw", REAL.values(), ids=REAL)
def test_real_extremes_are_not_refused(draw):
    from jwerm.data.validation import read_data
    from jwerm.evaluation.survey import survey
    from jwerm.online.timeline import Timeline

    rng = np.random.default_rng(1)
    for rows in [40, 300, 2000] * 40:
        survey(read_data(None, draw(rng, rows)), Timeline.checked(1, 1, pooled=False))


def test_exact_fits_take_the_rows_as_they_are():
    y = coded("y", range(0, 400, 9)).y
    assert jwerm.fit(None, y, jwerm.Expanding()).coefficients[0, 0] == pytest.approx(y.mean())
    found = jwerm.walk_forward(None, y, jwerm.Expanding()).predictions[-1, 0]
    assert found == pytest.approx(y[:-1].mean())


@pytest.mark.parametrize("missing", ["NA", [np.nan], {}, [[1]]])
def test_missing_is_checked(missing):
    with pytest.raises(InputError, match=r"missing.* is .*; give a finite number"):
        backtest(steady(), missing=missing)


@pytest.mark.parametrize("column", ["y", "x"])
def test_the_commands_have_the_same_rule(column, command):
    table = coded(column, range(310, 400, 12))
    table.to_csv("all.csv", index=False)
    table[:340].to_csv("first.csv", index=False)
    assert command("backtest first.csv --target y --save s.npz")[0] == 0
    before = Path("s.npz").read_bytes()
    for line in (
        "backtest all.csv --target y",
        "update s.npz all.csv",
        "transfer all.csv --target y",
    ):
        code, _, err = command(line)
        assert (code, Path("s.npz").read_bytes()) == (2, before)
        assert f"Column '{column}' holds -999 again and again, as in the row at 2024-1" in err
        assert "give --missing -999 if that marks missing values, or --missing none if" in err
    assert json.loads(command("backtest all.csv --target y --missing none --json")[1])["set_aside"]
    assert command("update s.npz all.csv --missing none --dry-run")[0] == 0


@pytest.mark.parametrize("rows", [20, 100])
@pytest.mark.parametrize(("column", "code"), [("y", -200), ("x", -200), ("x", 99)])
def test_an_everyday_code_that_fills_the_first_rows_is_refused(column, code, rows):
    table = coded(column, range(rows), code)
    with pytest.raises(InputError, match=rf"'{column}' holds {code} again.*missing=\[{code}\]"):
        backtest(table)
    forecaster = jwerm.Forecaster(time="day").fit(*apart(table[: rows - 1]))
    forecaster.partial_fit(*apart(table[rows - 1 : rows + 5]))
    with pytest.raises(InputError, match=rf"'{column}' holds {code} again"):
        forecaster.partial_fit(*apart(table[rows + 5 : rows + 15]))
    assert backtest(table, missing="none").scored.any()


def test_a_steady_price_that_starts_to_move_is_no_code():
    table = steady()
    table["x"] = np.where(np.arange(400) < 100, 9.99, 9 + 0.5 * table.x)
    assert not backtest(table).set_aside.size


def test_codes_count_in_rows_that_only_ask_for_a_forecast():
    table = coded("x", range(393, 400))
    table.loc[393:, "y"] = np.nan
    forecaster = jwerm.Forecaster(time="day").fit(*apart(table[:393]))
    for run in backtest, lambda table: forecaster.partial_fit(*apart(table)):
        with pytest.raises(InputError, match="'x' holds -999 again"):
            run(table)


def test_a_value_that_is_taken_for_a_code_is_named_at_once():
    table, words = coded("x", [380, 390], 99), "'x' holds 99, which was taken for a missing-value"
    assert words in " ".join(str(backtest(table)).split())
    forecaster = jwerm.Forecaster(time="day").fit(*apart(table[:370]))
    assert words in " ".join(forecaster.partial_fit(*apart(table[370:])).cautions_)
