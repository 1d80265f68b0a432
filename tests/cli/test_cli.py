import json
import sys

import numpy as np
import pandas as pd
import pytest
from oracles import drifting, panel

import jwerm

X, Y = drifting(0, 300)
FRAME = pd.DataFrame(
    {"day": pd.date_range("2020", periods=300), "a": X[:, 0], "b": X[:, 1], "y": Y}
)


@pytest.fixture
def command(command):
    FRAME.to_csv("in.csv", index=False)
    FRAME.to_parquet("in.parquet")
    return command


@pytest.mark.parametrize("file", ["in.csv", "in.parquet"])
def test_backtest_gives_the_librarys_numbers(file, command):
    code, out, err = command(f"backtest {file} --target y --time day --delay 3 --json --out f.csv")
    expected, found = jwerm.backtest(X[:, :2], Y, delay=3), json.loads(out)
    assert (code, err) == (0, "")
    assert (found["rows"], found["features"], found["engine"]) == (300, ["a", "b"], expected.engine)
    assert (found["loss"], found["baseline_loss"]) == (
        expected.forecast_loss,
        expected.baseline_loss,
    )
    np.testing.assert_allclose(pd.read_csv("f.csv")["forecast"], expected.forecast, rtol=1e-12)


def test_the_verdict_names_the_columns(command):
    code, out, _ = command("backtest in.csv --target y --features b")
    assert code == 0
    assert out.startswith(str(jwerm.backtest(X[:, 1], Y, time=FRAME.day)))
    assert "Used: y (target), day (time), b." in out


def test_a_newest_first_file_is_forecast_forwards(command):
    FRAME[::-1].to_csv("back.csv", index=False)
    assert command("backtest back.csv --target y --out f.csv")[0] == 0
    expected = jwerm.backtest(X[:, :2], Y).forecast[::-1]
    np.testing.assert_allclose(pd.read_csv("f.csv")["forecast"], expected, rtol=1e-12)


def test_a_column_name_cannot_steer_the_terminal(command):
    FRAME.rename(columns={"a": "\x1b[2Ja"}).to_parquet("odd.parquet")
    assert r"(time), \x1b[2Ja, b" in command("backtest odd.parquet --target y")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("backtest gone.csv --target y", "gone.csv"),
        ("backtest in.csv --target yy", "'y'"),
        ("backtest in.csv --target y --delay 0", "delay is 0"),
        ("backtest in.csv --target y --delay 299", "Too few rows"),
        ("backtest in.csv --target y --out in.csv", "input"),
        ("backtest in.csv --target y --engine fast", "engine is 'fast'"),
        ("backtest in.csv --target y --delay 1.5month", "whole months"),
        ("backtest in.csv --target y --level high", "--level is 'high'"),
        ("backtest in.csv --target y --pooled", "--series"),
        ("backtest in.csv --target y --weight a", "empty or negative in data row"),
        ("backtest in.csv --target y --weight c", "--weight is 'c'"),
        ("backtest in.csv --target y --save in.parquet", "end it in .npz"),
        ("update in.csv in.csv", "is not a saved forecaster"),
        ("update gone.npz in.csv", "gone.npz cannot be read"),
    ],
)
def test_bad_input_exits_with_two_and_one_message(line, message, command):
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_demo_finds_that_the_hedge_ratio_drifts(command):
    found = json.loads(command("demo --json")[1])
    assert (found["rows"], found["features"], found["forgetting_helps"]) == (5030, ["sp500"], True)
    assert found["loss"] < 0.85 * found["baseline_loss"]


def test_without_arch_the_demo_says_what_to_install_and_other_commands_run(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "arch", None)
    code, out, err = command("demo")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "pip install arch" in err
    assert command("backtest in.csv --target y")[0] == command("info")[0] == 0


def test_info_names_the_engine(command):
    assert f"engine      {jwerm.backtest(X, Y).engine}" in command("info")[1]


@pytest.mark.parametrize(
    ("terminal", "show", "shown"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_a_long_run_shows_progress_on_a_terminal(terminal, show, shown, monkeypatch, capsys):
    monkeypatch.setattr("jwerm.common.progress.PATIENCE", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(terminal))
    monkeypatch.setenv("TERM", "xterm")
    jwerm.backtest(X, Y, progress=show)
    out, err = capsys.readouterr()
    assert (out, "Refitting" in err) == ("", shown)


def long_table():
    X, y, time, series = panel()
    weight = 1 + np.arange(len(y)) % 3
    return pd.DataFrame(
        {"t": time, "shop": series, "a": X[:, 0], "b": X[:, 1], "w": weight, "y": y}
    )


def test_a_panel_with_every_option(command):
    table = long_table().sort_values("shop")
    table.to_csv("long.csv", index=False)
    line = "--series shop --memory shared --weight W --delay 2h --refit-every 3 --select leader"
    line += " --level 80,95 --current-half-life 1d --out f.csv --json"
    found = json.loads(command(f"backtest long.csv --target y {line}")[1])
    expected = jwerm.backtest(
        table.drop(columns="y"),
        table.y,
        time="t",
        series="shop",
        memory="shared",
        sample_weight="w",
        delay="2h",
        refit_every=3,
        select="leader",
        level=[80, 95],
        current=jwerm.Exponential("1d"),
    )
    written = pd.read_csv("f.csv")
    assert (written.shop.tolist(), found["features"]) == (table.shop.tolist(), ["a", "b"])
    np.testing.assert_allclose(
        written[["forecast", "lower_95", "upper_95"]].T, [expected.forecast, *expected.interval(95)]
    )
    assert found["gain_over_current"] == pytest.approx(expected.gain_over_current._asdict())
    assert found["coverage"]["80"] == pytest.approx(expected.coverage[80])
    assert [row["loss"] is None for row in found["by_series"]] == [False, False, True, False, False]


def test_daily_updates_give_the_backtest(command, tmp_path):
    table = long_table().drop(columns="w")
    whole = jwerm.backtest(table.drop(columns="y"), table.y, time="t", series="shop", level=90)
    table.assign(forecast=whole.forecast, upper=whole.interval(90)[1]).to_parquet("all.parquet")
    times = table.t.unique()
    table[table.t < times[-4]].to_csv("start.csv", index=False)
    assert (
        command("backtest start.csv --target y --series shop --level 90 --save s.npz --reach 0")[0]
        == 0
    )
    for now in times[-4:]:
        so_far = table[table.t <= now]
        so_far.assign(y=so_far.y.where(so_far.t < now)).to_csv("new.csv", index=False, sep=";")
        for new in (table.t == now).sum(), 0:
            code, out, err = command("update s.npz new.csv --out f.csv --json")
            assert (code, err, json.loads(out)["new_rows"]) == (0, "", new)
            expected = pd.read_parquet("all.parquet")[["forecast", "upper"]][: len(so_far)]
            np.testing.assert_allclose(pd.read_csv("f.csv")[["forecast", "upper_90"]], expected)
    assert f"{whole.forecast[-1]:.6g}" in command("update s.npz new.csv")[1]

    before = (tmp_path / "s.npz").read_bytes()
    table.assign(a=table.a.where(table.index != 400, 7)).to_csv("new.csv", index=False)
    code, _, err = command("update s.npz new.csv --dry-run")
    assert (code, (tmp_path / "s.npz").read_bytes()) == (3, before)
    assert f"of series {table.shop[400]!r} was given before with other features" in err


def test_update_asks_for_a_time_column(command):
    FRAME.drop(columns="day").to_csv("bare.csv", index=False)
    assert command("backtest bare.csv --target y --save s.npz")[0] == 0
    code, _, err = command("update s.npz bare.csv")
    assert (code, "without a time column" in err, "--time" in err) == (2, True, True)


def test_update_takes_a_state_from_python(command):
    jwerm.Forecaster(time="day").fit(FRAME.drop(columns="y")[:200], FRAME.y[:200]).save("s.npz")
    FRAME[200:201].assign(y=np.nan).to_csv("next.csv", index=False)
    assert (
        f"{jwerm.backtest(X[:, :2], Y).forecast[200]:.6g}"
        in command("update s.npz next.csv --dry-run")[1]
    )
    assert jwerm.Forecaster.load("s.npz").n_samples_seen_ == 200
    assert "has the column 'y'; leave" in command("update s.npz in.csv --target a")[2]
    assert command("update s.npz in.csv --out f.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("f.csv").forecast, jwerm.backtest(X[:, :2], Y).forecast)
    assert jwerm.Forecaster.load("s.npz").n_samples_seen_ == 300


def test_update_keeps_to_the_weights_and_says_what_it_decided(command):
    table = long_table()
    table.to_csv("long.csv", index=False)
    options = {"time": "t", "series": "shop", "sample_weight": "w"}
    jwerm.Forecaster().fit(table.drop(columns="y")[:300], table.y[:300], **options).save("s.npz")
    assert command("update s.npz long.csv --out f.csv")[0] == 0
    whole = jwerm.backtest(table.drop(columns="y"), table.y, **options)
    np.testing.assert_allclose(pd.read_csv("f.csv").forecast, whole.forecast)
    odd = {"t": ["2025-01-01", "2025-01-02", "2025-01-02"], "shop": ["s0", "s0", "S1"]}
    pd.DataFrame(odd | {"a": [1, 1e9, 1], "b": 1, "w": 1, "y": [1e14, 1, 1]}).to_csv(
        "odd.csv", index=False
    )
    assert json.loads(command("update s.npz odd.csv --allow-gap --json")[1])["notes"][-5:-1] == [
        "New series: 'S1'.",
        "The row at 2025-01-02 of series 'S1' has no forecast: its model is still warming up.",
        "The row at 2025-01-02 of series 's0' was predicted from a clipped feature.",
        "The row at 2025-01-01 of series 's0' has a value far outside the past, and was not "
        "learnt from.",
    ]


def test_dates_with_two_readings_serve_for_order_alone(command):
    # With no month absent, only one reading would be plausible.
    months = pd.date_range("1990", periods=301, freq="MS").delete(20).strftime("%d/%m/%Y")
    FRAME.assign(day=months).to_csv("monthly.csv", index=False)
    assert command("backtest monthly.csv --target y")[0] == 0
    for option in "--delay 45d", "--save s.npz":
        code, _, err = command(f"backtest monthly.csv --target y {option}")
        assert (code, "--date-format '%d/%m/%Y'" in err) == (2, True)


def test_a_model_and_a_loss_are_named_and_saved(command):
    frame = FRAME.assign(y=np.floor(Y) % 2)
    frame[:280].to_csv("old.csv", index=False)
    frame.to_csv("all.csv", index=False)
    options = "--model Spline:4 --loss logistic --score zero-one"
    code, out, _ = command(f"backtest old.csv --target y {options} --save s.npz --json")
    settings = {"model": jwerm.Basis("spline", 4), "loss": "logistic", "score": "zero-one"}
    expected = jwerm.backtest(X[:, :2], frame.y, **settings)
    assert (code, json.loads(out)["score"]) == (0, "zero-one")
    assert command("update s.npz all.csv --out f.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("f.csv")["forecast"], expected.forecast, rtol=1e-7)
    code, _, err = command("backtest in.csv --target y --loss logistic")
    assert (code, err.count("\n")) == (2, 1)
    assert f"'y' holds {Y[0]:g} in data row 1" in err


def test_trees_say_how_often_to_retrain(command):
    FRAME[:100].to_csv("few.csv", index=False)
    code, out, _ = command("backtest few.csv --target y --model trees --refit-every 40 --json")
    assert code == 0
    assert np.shape(json.loads(out)["retraining"]["loss"]) == (15, 1)
