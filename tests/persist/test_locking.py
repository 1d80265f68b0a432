"""No update is lost to another, and no state moves on without its outputs."""

import errno
import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import dated, drifting

import jwerm
from jwerm import InputError
from jwerm.common import atomic

X, Y = drifting(0, 200, 1, gaps=False)
ROWS = pd.DataFrame({"t": dated(np.arange(200) // 2), "shop": ["a", "b"] * 100, "x": X[:, 0]})
FIRST, LATER = ROWS[:160], {shop: rows for shop, rows in ROWS[160:].groupby("shop")}
SAVE = "backtest all.csv --target y --series shop --save s.npz"


@pytest.fixture(autouse=True)
def saved(command):
    jwerm.Forecaster(time="t", series="shop").fit(FIRST, pd.Series(Y[:160], name="y")).save("s.npz")
    for name, rows in [*LATER.items(), ("all", ROWS)]:
        rows.assign(y=Y[rows.index]).to_csv(f"{name}.csv", index=False)


def add(forecaster, shop):
    return forecaster.partial_fit(LATER[shop], Y[LATER[shop].index])


def assert_has_both_shops():
    asked = {"X": [1.0, 1.0], "series": ["a", "b"]}
    whole = jwerm.backtest(X, Y, time=ROWS.t, series=ROWS.shop)
    np.testing.assert_allclose(
        jwerm.Forecaster.load("s.npz").predict(**asked), whole.predict(**asked), rtol=1e-9
    )


def test_two_updates_at_once_are_both_kept():
    lines = ([sys.executable, "-m", "jwerm", "update", "s.npz", f"{shop}.csv"] for shop in LATER)
    runs = [subprocess.Popen(line, stdout=subprocess.DEVNULL) for line in lines]
    assert [run.wait() for run in runs] == [0, 0]
    assert_has_both_shops()


@pytest.mark.parametrize("line", ["update s.npz a.csv", SAVE])
def test_a_command_holds_the_lock_from_its_reading_to_its_saving(line, command, monkeypatch):
    from jwerm import io

    held = []

    def noting(function):
        def noted(*arguments, **options):
            with pytest.raises(InputError, match="in use"):
                atomic.locked("s.npz", wait=False).__enter__()
            held.append(function.__name__)
            return function(*arguments, **options)

        return noted

    monkeypatch.setattr(io, "read_table", noting(io.read_table))
    monkeypatch.setattr(Path, "replace", noting(Path.replace))
    assert (command(line)[0], held) == (0, ["read_table", "replace"])


def test_a_save_that_would_undo_another_is_refused():
    one, other = (add(jwerm.Forecaster.load("s.npz"), shop) for shop in LATER)
    Path("link.npz").symlink_to("s.npz")
    one.save("s.npz"), one.save("s.npz"), other.save("copy.npz")
    for path in "s.npz", "link.npz":
        with pytest.raises(InputError, match=r"has changed since.*Forecaster\.updating"):
            other.save(path)
    with jwerm.Forecaster.updating("s.npz") as forecaster:
        add(forecaster, "b")
    assert_has_both_shops()
    with pytest.raises(InputError, match="has changed since"):
        one.save("s.npz")
    one.save("s.npz", overwrite=True)
    assert jwerm.Forecaster.load("s.npz").n_samples_seen_ == 180
    other.fit(FIRST, Y[:160]).save("s.npz")  # A fresh start replaces whatever is there.


def test_updating_takes_turns_and_saves_nothing_after_an_error():
    together = threading.Barrier(2)

    def update(shop):
        together.wait()
        with jwerm.Forecaster.updating("s.npz") as forecaster:
            add(forecaster, shop)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(update, LATER))
    with pytest.raises(ZeroDivisionError), jwerm.Forecaster.updating("s.npz") as forecaster:
        forecaster.fit(FIRST, Y[:160]).notes_["mine"] = 1 / 0
    assert_has_both_shops()


@pytest.mark.parametrize("line", ["update s.npz a.csv", SAVE])
@pytest.mark.parametrize("broken", ["f.csv", "full", "closed"])
def test_the_state_stays_if_an_output_fails(line, broken, command, monkeypatch):
    class Failing(io.StringIO):
        def write(self, text):
            number = errno.ENOSPC if broken == "full" else errno.EPIPE
            raise OSError(number, os.strerror(number))

    def replace(draft, path):
        if path.name == broken:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        os.replace(draft, path)

    before = Path("s.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        if broken != "f.csv":
            patch.setattr(sys, "stdout", Failing())
        code, _, err = command(f"{line} --out f.csv")
    assert (code, err.count("\n"), Path("s.npz").read_bytes()) == (2, 1, before)
    assert ("f.csv" if broken == "f.csv" else "Standard output") in err
    assert not list(Path().glob("*jwerm*"))


@pytest.mark.parametrize("line", ["update s.npz a.csv", f"{SAVE} --weights-out w.csv"])
def test_the_state_is_the_last_thing_to_move(line, command, monkeypatch, capsys):
    moved = []

    def replace(draft, path):
        moved.append((path.name, bool(capsys.readouterr().out)))
        os.replace(draft, path)

    monkeypatch.setattr(Path, "replace", replace)
    assert command(f"{line} --out f.csv")[0] == 0
    assert moved[-2:] == [("f.csv", False), ("s.npz", True)]
