"""``jwerm transfer --save``, and ``jwerm update`` on its state."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jwerm import transfer
from jwerm.simulate import hyperplanes

PAIRS = hyperplanes(3, 150, features=3, segment=50, concepts=2, shared=1)
STARTS = "2020-02-01", "2020-01-01", "2020-05-12"
TABLES = {
    name: pd.DataFrame(X, columns=["u", "v", "w"]).assign(
        y=np.append(y[:-1], np.nan), day=pd.date_range(day, periods=150)
    )
    for name, (X, y), day in zip("abc", PAIRS, STARTS, strict=True)
}
SAVE = "transfer a.csv b.csv --target y --window 10 --delay 2d --save s.npz"


@pytest.fixture
def command(command):
    """Runs jwerm in a folder with early rows, and with later ones in new/."""
    Path("new").mkdir()
    for name, table in TABLES.items():
        table[table.day < "2020-05-10"].to_csv(f"{name}.csv", index=False)
        table[table.day >= "2020-05-08"].to_csv(f"new/{name}.csv", index=False)
    return command


def expected():
    streams = {name: (table.drop(columns="y"), table.y) for name, table in TABLES.items()}
    return transfer.run(streams, window=10, time="day", delay="2d").predictions


def test_updates_give_the_forecasts_of_one_run(command):
    assert command(SAVE)[0] == 0
    line = "update s.npz new/c.csv new/a.csv new/b.csv --join c --json --out f.csv"
    code, out, err = command(line)
    found, written = json.loads(out), pd.read_csv("f.csv")
    assert (code, err, found["rows"] - found["new_rows"]) == (0, "", 4)
    assert "New series: 'c'." in found["notes"]
    assert [row["stream"] for row in found["forecasts"]] == ["c", "a", "b"]
    for name, forecasts in zip(TABLES, expected(), strict=True):
        own = written.forecast[written.stream == name]
        np.testing.assert_allclose(own, forecasts[-len(own) :], rtol=0, atol=1e-8)
    assert "new: 0; known already: 53" in command("update s.npz new/a.csv")[1]


def test_one_row_asks_for_a_forecast_and_brings_its_target_later(command):
    command(SAVE)
    row = TABLES["a"][TABLES["a"].day == "2020-05-10"]
    for target, added in (np.nan, 1), (row.y, 0):
        row.assign(y=target).to_csv("new/a.csv", index=False)
        code, out, _ = command("update s.npz new/a.csv --out f.csv")
        assert (code, f"new: {added};" in out) == (0, True)
        assert pd.read_csv("f.csv").forecast.item() == pytest.approx(expected()[0][99], abs=1e-8)


@pytest.mark.parametrize("option", ["", "--series home"], ids=["from Python", "from files"])
def test_a_state_takes_a_long_table(command, option):
    table = pd.concat(TABLES, names=["home"]).reset_index(level=0)
    is_early = table.day < "2020-05-10"
    if option:
        command(SAVE)
    else:
        live = transfer.Forecaster(window=10, delay="2d")
        live.partial_fit(table[is_early], "y", time="day", series="home").save("s.npz")
    table[~is_early].to_csv("long.csv", index=False)
    assert command(f"update s.npz long.csv --join c --out f.csv {option}")[::2] == (0, "")
    np.testing.assert_allclose(
        pd.read_csv("f.csv").forecast, np.concatenate(expected())[~is_early], rtol=0, atol=1e-8
    )


def test_refusals_name_their_cause_and_leave_the_state(command):
    assert "--save needs the calendar clock" in command(f"{SAVE} --clock rows")[2]
    command(SAVE)
    saved = Path("s.npz").read_bytes()
    TABLES["c"].drop(columns="v").to_csv("c.csv", index=False)
    Path("aa.csv").write_bytes(Path("new/a.csv").read_bytes())
    TABLES["a"][:0].to_csv("new/b.csv", index=False)
    for line, message in {
        "aa.csv": "aa.csv: The state has no stream 'aa'. Did you mean 'a'?",
        "aa.csv new/c.csv --join c": "or give --join 'aa' to start",
        "new/a.csv --join d": "--join names 'd', but no row",
        "--remove bb": "--remove: There is no stream 'bb'",
        "--remove a --remove b": "No stream would be left",
        "new/b.csv": "No file has a row",
        "": "There is no file of new rows",
        "new/a.csv c.csv": "c.csv",
        "new/a.csv a.csv": "are both the stream 'a'",
        "new/c.csv new/c.csv": "are the same file",
        "new/a.csv --reach 9": "--reach is for other states",
        "new/a.csv --target u": "has the column 'y'",
    }.items():
        code, _, err = command(f"update s.npz {line}")
        assert code
        assert message in " ".join(err.split())
    assert command("update s.npz new/a.csv --dry-run")[0] == 0
    assert Path("s.npz").read_bytes() == saved


@pytest.mark.parametrize("empty", ["b.csv", "b.parquet"])
def test_a_file_with_no_rows_is_passed_over(command, empty):
    command(SAVE)
    TABLES["b"][:0].to_csv("new/b.csv", index=False)
    TABLES["b"][:0].to_parquet("new/b.parquet")
    found = json.loads(command(f"update s.npz new/{empty} new/a.csv --json")[1])
    assert (found["new_rows"], found["notes"]) == (51, ["b: The file has no rows."])


def test_a_stream_is_removed(command):
    command(SAVE)
    assert "Removed series: 'b'." in command("update s.npz --remove b")[1]
    assert "has no stream 'b'" in command("update s.npz new/b.csv")[2]
    command("update s.npz new/a.csv --out f.csv")
    table = TABLES["a"]
    alone = transfer.run([(table.drop(columns="y"), table.y)], window=10, time="day", delay="2d")
    np.testing.assert_allclose(pd.read_csv("f.csv").forecast, alone.predictions[0][97:], atol=1e-8)


def test_a_mistyped_year_and_a_code_are_met_with_the_options(command):
    command(SAVE)
    row = TABLES["a"][99:100]
    row.assign(y=-999).to_csv("new/a.csv", index=False)
    notes = json.loads(command("update s.npz new/a.csv --json")[1])["notes"]
    assert "Column 'y' holds -999" in notes[-1]
    assert "taken for a missing-value code" in notes[-1]
    row.assign(day="2200-05-11").to_csv("new/a.csv", index=False)
    assert "give --allow-gap" in command("update s.npz new/a.csv")[2]
    out = command("update s.npz new/a.csv --allow-gap --missing -999 --json")[1]
    assert "holds -999" not in "".join(json.loads(out)["notes"])
    pd.concat([TABLES["a"], row.assign(day=pd.Timestamp("2200-05-11"))]).to_csv(
        "a.csv", index=False
    )
    assert "give --allow-gap" in command(SAVE)[2]


def test_a_bad_model_is_refused_before_any_file_is_read(command):
    assert "--model is 'liner'" in command("transfer absent.csv --target y --model liner")[2]


def test_streams_that_are_named_by_folder_stay_apart(command):
    for folder, name in zip("pqrs", "abab", strict=True):
        Path(folder).mkdir()
        Path(folder, "log.csv").write_bytes(Path(f"{name}.csv").read_bytes())
    command("transfer p/log.csv q/log.csv --target y --window 10 --save s.npz")
    for folder in "rsp":
        assert command(f"update s.npz {folder}/log.csv --join {Path(folder, 'log')}")[0] == 0
    names = transfer.Forecaster.load("s.npz").schema_.series or ()
    assert list(map(Path, names)) == [Path(folder, "log") for folder in "pqrs"]
