import json
import sys

import numpy as np
import pytest
from oracles import drifting

import jwerm

pd = pytest.importorskip("pandas")
pytest.importorskip("typer")

X, Y = drifting(0, 300)
FRAME = pd.DataFrame(
    {"day": pd.date_range("2020", periods=300), "a": X[:, 0], "b": X[:, 1], "y": Y}
)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs jwerm in a folder with in.csv and in.parquet; gives exit code, output and errors."""
    from jwerm.cli import main

    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("in.csv", index=False)
    FRAME.to_parquet("in.parquet")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jwerm", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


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
    assert out.startswith(str(jwerm.backtest(X[:, 1], Y)))
    assert "Target: y. Features: b." in out


def test_a_newest_first_file_is_forecast_forwards(command):
    FRAME[::-1].to_csv("back.csv", index=False)
    assert command("backtest back.csv --target y --out f.csv")[0] == 0
    expected = jwerm.backtest(X[:, :2], Y).forecast[::-1]
    np.testing.assert_allclose(pd.read_csv("f.csv")["forecast"], expected, rtol=1e-12)


def test_a_column_name_cannot_steer_the_terminal(command):
    FRAME.rename(columns={"a": "\x1b[2Ja"}).to_parquet("odd.parquet")
    assert r"Features: \x1b[2Ja, b" in command("backtest odd.parquet --target y")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("backtest gone.csv --target y", "gone.csv"),
        ("backtest in.csv --target yy", "'y'"),
        ("backtest in.csv --target y --delay 0", "delay is 0"),
        ("backtest in.csv --target y --delay 299", "Too few rows"),
        ("backtest in.csv --target y --out in.csv", "input"),
        ("backtest in.csv --target y --engine fast", "engine is 'fast'"),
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


def test_info_names_the_engine(command):
    assert f"engine      {jwerm.backtest(X, Y).engine}" in command("info")[1]


@pytest.mark.parametrize(
    ("terminal", "show", "shown"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_a_long_run_shows_progress_on_a_terminal(terminal, show, shown, monkeypatch, capsys):
    monkeypatch.setattr("jwerm.backtesting.progress.PATIENCE", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(terminal))
    monkeypatch.setenv("TERM", "xterm")
    jwerm.backtest(X, Y, progress=show)
    out, err = capsys.readouterr()
    assert (out, "Refitting" in err) == ("", shown)
