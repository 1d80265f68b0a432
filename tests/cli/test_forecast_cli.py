"""``jwerm forecast``, and ``jwerm update`` of its state."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jwerm

WEEKS, KNOWN = pd.date_range("2021-01-01", periods=66, freq="7D"), 60
ENDS = ["forecast", "lower_80", "upper_80", "lower_95", "upper_95"]
FORECAST = "forecast in.csv --target sales --series store --horizon 3"


def stores():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([[1, 2, 10], WEEKS], names=["store", "week"])
    rows = rows.to_frame(index=False)
    rows["promo"], rows["heat"] = rng.integers(2, size=len(rows)), rng.normal(size=len(rows))
    rows["sales"] = (1e5 * (9 + rows.store + 3 * rows.promo + rng.normal(size=len(rows)))).round(2)
    return rows


ALL = stores()
HISTORY = ALL[ALL.week < WEEKS[KNOWN]]
PLANS = ALL.loc[ALL.week >= WEEKS[KNOWN], ["store", "week", "promo"]]


def put(frame, name):
    frame.to_csv(name, index=False, date_format="%d/%m/%Y")


def library(history=HISTORY, **options):
    return jwerm.forecast(history, "sales", 3, time="week", series="store", **options)


@pytest.fixture
def command(command):
    put(HISTORY, "in.csv")
    put(PLANS, "plans.csv")
    return command


@pytest.fixture
def saved(command):
    assert command(f"{FORECAST} --future plans.csv --save s.npz")[0] == 0
    return command


def test_the_outputs_are_the_librarys(command):
    options = "--future plans.csv --season 4 --score-from 03/12/2021 --out f.csv --json"
    code, out, err = command(f"{FORECAST} {options}")
    assert (code, err) == (0, "")
    expected = library(future=PLANS, season=4, score_from="2021-12-03")
    table, written, found = expected.to_pandas(), pd.read_csv("f.csv"), json.loads(out)
    assert list(written) == ["week", "store", "step", *ENDS]
    assert list(written.week) == list(WEEKS[KNOWN : KNOWN + 3].strftime("%d/%m/%Y")) * 3
    assert list(written.store) == [1, 1, 1, 2, 2, 2, 10, 10, 10]
    np.testing.assert_allclose(written[["step", *ENDS]], table[["step", *ENDS]])
    np.testing.assert_allclose(pd.DataFrame(found["forecasts"])[ENDS], table[ENDS])
    np.testing.assert_allclose(
        pd.DataFrame(found["totals"])[ENDS], expected.to_pandas("total")[ENDS]
    )
    assert found["overall"] == pytest.approx(expected.overall)
    assert [own["forecasts"] for own in found["by_step"]] == [36, 33, 30]
    assert [own["series"] for own in found["by_series"]] == ["1", "2", "10"]
    assert (found["seasons"], found["forecasts"][0]["time"]) == ([4], "2022-02-25")
    assert (found["columns"]["promo"], found["columns"]["heat"]) == ("known ahead", "its past")


def test_the_text_is_short(command):
    put(PLANS.assign(Heet=1), "plans.csv")
    code, out, _ = command(f"{FORECAST} --future plans.csv --out f.csv")
    assert code == 0
    assert f"{library(future=PLANS).values[0, 0]:,.0f}" in out
    assert "In --future: Not used, as they are not among the features: 'Heet'." in out
    assert out.endswith("first of 9 forecasts; --out has all.\n\nThe forecasts are in f.csv.\n")


@pytest.mark.parametrize("times", [WEEKS, np.arange(66)])
def test_the_usual_names_need_no_options(times, command):
    rows = pd.DataFrame({"unique_id": "007", "ds": times, "y": np.tile([1.0, 5, 3], 22)})
    pd.concat([rows, rows.assign(unique_id="=1+1")]).to_csv("in.csv", index=False)
    assert command("forecast in.csv --horizon 2 --season 3 --out f.csv")[0] == 0
    written = pd.read_csv("f.csv")
    assert list(written)[:3] == ["ds", "unique_id", "step"]
    assert list(written.unique_id) == ["007", "007", "'=1+1", "'=1+1"]
    np.testing.assert_allclose(written.forecast, [1, 5, 1, 5], atol=0.1)


def test_totals_add_up_over_each_column_of_the_key(command):
    rows = HISTORY[["week", "store", "sales"]]
    other = rows.assign(item="b", sales=rows.sales / 7)
    pd.concat([rows.assign(item="a"), other]).to_parquet("in.parquet")
    line = "forecast in.parquet --target sales --series store,item --horizon 2"
    assert command(f"{line} --out f.parquet --totals-out t.parquet")[0] == 0
    each, totals = pd.read_parquet("f.parquet"), pd.read_parquet("t.parquet")
    assert (each.store.dtype, each.week.dtype) == (rows.store.dtype, rows.week.dtype)
    assert len(totals) == 2 * (1 + 3 + 2)
    for row in totals.itertuples():
        own = each if row.over == "total" else each[each[row.over].astype(str) == row.total]
        assert row.forecast == pytest.approx(own.forecast[own.week == row.week].sum())


@pytest.mark.parametrize(
    ("step", "spell"),
    [
        ("D", lambda t: {"day": f"{t.month}/{t.day}/{t.year}"}),
        ("D", lambda t: {"date": f"{t:%Y%m%d}"}),
        ("h", lambda t: {"time": f"{t:%Y-%m-%dT%H:%M:%S}+02:00"}),
        ("h", lambda t: {"date": f"{t:%d.%m.%Y}", "hour": str(t.hour)}),
        ("MS", lambda t: {"month": f"{t:%b %Y}"}),
        ("MS", lambda t: {"year": str(t.year), "month": f"{t:%B}"}),
        ("QS", lambda t: {"quarter": f"{t.year}Q{t.quarter}"}),
        ("W-MON", lambda t: {"week": f"{t:%G-W%V}"}),
    ],
)
def test_times_are_spelt_as_the_file_spells_them(step, spell, command):
    times = pd.DataFrame(map(spell, pd.date_range("2001-01-13", periods=60, freq=step)))
    times[:46].assign(y=np.arange(46) % 5).to_csv("in.csv", index=False)
    assert command("forecast in.csv --horizon 14 --out f.csv")[0] == 0
    assert pd.read_csv("f.csv", dtype=str)[list(times)].equals(times[46:].reset_index(drop=True))


def test_local_times_take_plans_and_a_start_on_their_own_clock(command):
    hours = pd.date_range("2024-06-01", periods=100, freq="h")
    rows = pd.DataFrame({"time": hours, "x": np.arange(100) % 7, "y": np.arange(100.0) % 24})
    rows[:96].to_csv("in.csv", index=False)
    rows[96:].drop(columns="y").to_csv("plans.csv", index=False)
    line = "forecast in.csv --horizon 1 --timezone Asia/Tokyo --future plans.csv --out f.csv"
    out = command(f"{line} --score-from 2024-06-04T12:00 --json")[1]
    assert json.loads(out)["overall"]["forecasts"] == 12
    assert list(pd.read_csv("f.csv").time) == ["2024-06-05 00:00:00"]


def test_rows_without_times_are_counted_from_one(command):
    pd.DataFrame({"y": np.arange(40.0) % 4}).to_csv("in.csv", index=False)
    assert command("forecast in.csv --horizon 2 --out f.csv --totals-out t.csv")[0] == 0
    assert list(pd.read_csv("f.csv").row) == [41, 42]
    assert pd.read_csv("t.csv").forecast.equals(pd.read_csv("f.csv").forecast)


def test_your_own_forecast_is_compared_and_is_no_feature(command):
    put(HISTORY.assign(Plan=HISTORY.sales + 5), "in.csv")
    out = command(f"{FORECAST} --features heat --current plan --save s.npz --json")[1]
    assert json.loads(out)["overall"]["current_mae"] == pytest.approx(5)
    put(ALL.loc[ALL.week == WEEKS[KNOWN], ["store", "week", "heat", "sales"]], "new.csv")
    assert command("update s.npz new.csv")[0] == 0


def test_the_report_gets_the_result_and_no_folders(saved, monkeypatch):
    calls = []
    monkeypatch.setattr(jwerm.report, "write", lambda *given: calls.append(given), raising=False)
    plans = Path("plans.csv").absolute()
    assert saved(f"{FORECAST} --future {plans} --report r.html --about Hello")[0] == 0
    assert saved(f"update {Path('s.npz').absolute()} {plans} --report r.html")[0] == 0
    (result, path, first), (later, _, second) = calls
    np.testing.assert_allclose(result.values, later.values)
    assert (path, first.intro, first.source) == (Path("r.html"), "Hello", "in.csv")
    assert first.command == (
        "jwerm forecast in.csv --horizon 3 --target sales --series store --future plans.csv"
    )
    assert second.command == "jwerm update s.npz plans.csv"


def test_updates_give_a_fresh_runs_forecasts(saved):
    rows = ALL[(ALL.store != 2) | (ALL.week < WEEKS[KNOWN])].copy()
    rows.loc[(rows.store == 1) & (rows.week == WEEKS[55]), "sales"] += 12.5
    rows = pd.concat([rows, rows[(rows.store == 1) & (rows.week > WEEKS[KNOWN])].assign(store=3)])
    for week in WEEKS[KNOWN : KNOWN + 3]:
        put(rows[rows.week.isin([week, WEEKS[55]])], "new.csv")
        assert saved("update s.npz new.csv --out u.csv --totals-out t.csv")[0] == 0
    fresh = library(rows[rows.week <= week], future=PLANS[PLANS.week > week])
    expected, written = fresh.to_pandas().query("series != 2"), pd.read_csv("u.csv")
    assert list(written.store) == [1, 1, 1, 3, 3, 3, 10, 10, 10]
    np.testing.assert_allclose(written[ENDS], expected[ENDS], rtol=1e-9)
    np.testing.assert_allclose(pd.read_csv("t.csv")[ENDS], fresh.to_pandas("total")[ENDS])


@pytest.mark.parametrize("files", ["other.csv", "in.csv --future other.csv"])
def test_changed_plans_are_taken_and_a_dry_run_saves_nothing(files, saved):
    put(other := PLANS.assign(promo=1 - PLANS.promo), "other.csv")
    before = Path("s.npz").read_bytes()
    assert saved(f"update s.npz {files} --out u.csv --dry-run")[0] == 0
    np.testing.assert_allclose(pd.read_csv("u.csv").forecast, library(future=other).values.ravel())
    assert Path("s.npz").read_bytes() == before


def test_one_bad_series_is_named_and_the_others_go_on(saved):
    old = HISTORY[(HISTORY.store == 2) & (HISTORY.week == WEEKS[20])].assign(sales=1e6)
    put(pd.concat([old, ALL[ALL.week == WEEKS[KNOWN]]]), "new.csv")
    code, out, err = saved("update s.npz new.csv --json")
    found = json.loads(out)
    assert (code, list(found["refused"])) == (3, ["2"])
    assert err.startswith("jwerm: Series '2' was refused.")
    assert "give a longer --reach, or run jwerm forecast --save again" in err
    firsts = [own["time"] for own in found["forecasts"] if own["step"] == 1]
    assert firsts == ["2022-03-04", "2022-02-25", "2022-03-04"]
    assert saved("update s.npz new.csv --reach 52")[0] == 0
    with jwerm.Forecaster.updating("s.npz") as forecaster:
        assert (forecaster.horizon, forecaster.reach) == (3, 52)
    assert saved("update s.npz new.csv")[0] == 0


def test_a_state_from_python_is_updated(command):
    jwerm.Forecaster(horizon=3, time="week", series="store").fit(HISTORY, "sales").save("s.npz")
    ALL[ALL.week >= WEEKS[KNOWN]].to_csv("new.csv", index=False)
    assert command("update s.npz new.csv --out u.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("u.csv").forecast, library(ALL).values.ravel())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast in.csv --horizon 3", "give --target one of these names"),
        ("forecast in.csv --target sales --horizon 0", "--horizon is 0"),
        ("forecast in.csv --target sales --horizon 3", "series apart with --series"),
        (f"{FORECAST} --season yearly", "--season is 'yearly'"),
        (f"{FORECAST} --season 0", "--season is 0"),
        (f"{FORECAST} --score-from soon", "--score-from is 'soon'; give a time such as 2021"),
        (f"{FORECAST} --score-from 2030-01-01", "--score-from is 2030-01-01"),
        (f"{FORECAST} --current plan", "--current is 'plan'"),
        (f"{FORECAST} --reach 5", "give --save too"),
        (f"{FORECAST} --future plans.csv --totals-out plans.csv", "is the input file"),
        (f"{FORECAST} --future short.csv", "--future has no row for 2022-03-04"),
        (f"{FORECAST} --future keyless.csv", "In --future: The file lacks 'store'"),
        ("update s.npz renamed.csv", "No column is named 'sales'. Did you mean 'net_sales'?"),
        ("update s.npz bare.csv", "has targets but lacks 'heat'"),
        ("update s.npz in.csv --engine xla", "--engine is for forecasts of one step"),
        ("update s.npz in.csv --reach soon", "--reach is"),
    ],
)
def test_bad_input_gets_one_message(line, message, command, request):
    if line.startswith("update"):
        request.getfixturevalue("saved")
    put(PLANS[PLANS.week == WEEKS[KNOWN]], "short.csv")
    put(PLANS.drop(columns="store"), "keyless.csv")
    put(ALL.rename(columns={"sales": "net_sales"}), "renamed.csv")
    put(ALL.drop(columns="heat"), "bare.csv")
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_backtest_prints_a_few_awaited_rows_and_points_to_forecast(command):
    put(ALL.assign(sales=ALL.sales.where(ALL.week < WEEKS[KNOWN])), "in.csv")
    line = "backtest in.csv --target sales --series store --model linear --out f.csv"
    out = command(f"{line} --delay 6 --save s.npz")[1]
    assert f"{pd.read_csv('f.csv').forecast[KNOWN]:,.0f}" in out
    assert "first of 18 forecasts" in out
    assert "jwerm forecast --horizon" in " ".join(out.split())
    for delay, points in ("42d", True), ("7d", False), ("1", False):
        assert ("--horizon" in command(f"{line} --delay {delay}")[1]) == points
    for option in "--future plans.csv", "--reach 5", "--totals-out t.csv", "--report r.html":
        code, _, err = command(f"update s.npz in.csv {option}")
        assert (code, "is for a state from jwerm forecast" in err) == (2, True)
