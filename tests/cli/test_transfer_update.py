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
    line = "update s.npz new/c.csv new/a.csv new/b.csv --json --out f.csv"
    code, out, err = command(line)
    found, written = json.loads(out), pd.read_csv("f.csv")
    assert (code, err, found["rows"] - found["new_rows"]) == (0, "", 4)
    assert "New stream: 'c'." in found["notes"]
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
    assert command(f"update s.npz long.csv --out f.csv {option}")[::2] == (0, "")
    np.testing.assert_allclose(
        pd.read_csv("f.csv").forecast, np.concatenate(expected())[~is_early], rtol=0, atol=1e-8
    )


def test_refusals_name_their_cause_and_leave_the_state(command):
    assert "--save needs the calendar clock" in command(f"{SAVE} --clock rows")[2]
    command(SAVE)
    saved = Path("s.npz").read_bytes()
    TABLES["c"].drop(columns="v").to_csv("c.csv", index=False)
    for line, message in {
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


def test_streams_that_are_named_by_folder_stay_apart(command):
    for folder, name in zip("pqrs", "abab", strict=True):
        Path(folder).mkdir()
        Path(folder, "log.csv").write_bytes(Path(f"{name}.csv").read_bytes())
    command("transfer p/log.csv q/log.csv --target y --window 10 --save s.npz")
    for folder in "rsp":
        assert command(f"update s.npz {folder}/log.csv")[0] == 0
    names = transfer.Forecaster.load("s.npz").schema_.series or ()
    assert list(map(Path, names)) == [Path(folder, "log") for folder in "pqrs"]
