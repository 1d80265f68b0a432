"""An interrupted backtest goes on to the result that it would have had."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from api.test_streaming import assert_same, columns, in_memory, spilling, written
from sklearn.linear_model import Ridge

import jwerm
from jwerm.evaluation.evaluation import Evaluation
from jwerm.models.basis.learner import BasisLearner
from jwerm.models.linear.convex import ConvexLearner
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.models.networks.learner import NetworkLearner
from jwerm.persist import checkpoint
from jwerm.persist.checkpoint import Checkpoint

BLOCK = 128
GRID = jwerm.Exponential([20, 200])


@pytest.fixture(autouse=True)
def _often(monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS", 0)
    monkeypatch.setattr("os.fsync", lambda file: None)
    for learner in LeastSquaresLearner, BasisLearner, ConvexLearner, NetworkLearner:
        monkeypatch.setattr(learner, "block_size", lambda *given, **named: BLOCK)


def counting_rows(run, most=np.inf):
    """Give the result and how many rows it was fed. After so many blocks, stop it with None."""
    update, sizes = Evaluation.update, []

    def counted(self, state, output):
        if len(sizes) >= most:
            raise KeyboardInterrupt
        sizes.append(len(output.block.rows.series))
        return update(self, state, output)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Evaluation, "update", counted)
        try:
            return run(), sum(sizes)
        except KeyboardInterrupt:
            return None, sum(sizes)


@pytest.mark.exhaustive(shape="ties")
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ("one", {"sample_weight": "w", "level": [80], "delay": 3, "current": jwerm.Window(50)}),
        ("shuffled", {"select": "gradient", "keep": ["coefficients", "predictions"]}),
        ("by time", {"series": "shop", "select": "leader", "weights": jwerm.Window([30, 99])}),
        ("by series", {"series": "shop", "pooled": True, "refit_every": 7}),
        ("one", {"weights": GRID, "model": "step", "current": jwerm.Window(50)}),
        ("one", {"weights": GRID, "loss": "huber", "refit_every": 20}),
        ("ties", {"weights": GRID, "model": jwerm.MLP(4, 1, steps=4), "refit_every": 100}),
    ],
)
def test_a_run_that_is_stopped_twice_has_the_same_result(tmp_path, shape, settings):
    table, path = columns(shape), tmp_path / "run.ckpt"
    expected = in_memory(table, time="t", **settings)
    runs = [
        counting_rows(lambda: in_memory(table, time="t", checkpoint=path, **settings), most)
        for most in (1, 3, np.inf)
    ]
    assert sum(rows for _, rows in runs) == len(table["y"])
    assert [result is None for result, _ in runs] == [True, True, False]
    assert_same(runs[-1][0], expected)
    np.testing.assert_equal(runs[-1][0].coefficients, expected.coefficients)
    assert not list(tmp_path.iterdir())


def test_a_forecaster_resumes_a_spilled_file(tmp_path, monkeypatch):
    spilling(monkeypatch)
    file, path = written(tmp_path / "big.parquet", columns("by time")), tmp_path / "run.ckpt"
    whole, resumed = (jwerm.Forecaster(time="t", series="shop", reach=10) for _ in range(2))
    expected = whole.backtest(file, "y")
    counting_rows(lambda: resumed.backtest(file, "y", checkpoint=path), 2)
    found, rows = counting_rows(lambda: resumed.backtest(file, "y", checkpoint=path))
    assert 0 < rows < len(found.forecast)
    assert_same(found, expected)
    whole.save(tmp_path / "whole.npz"), resumed.save(tmp_path / "resumed.npz")
    with np.load(tmp_path / "whole.npz") as one, np.load(tmp_path / "resumed.npz") as other:
        np.testing.assert_equal(dict(one), dict(other))


_KILLED = f"""
import os, signal, sys
import jwerm
from jwerm.persist import archive, checkpoint
from jwerm.models.linear.least_squares import LeastSquaresLearner
checkpoint.SECONDS, LeastSquaresLearner.block_size = 0, lambda *given: {BLOCK}
write = archive.Format.write
def until_killed(self, path, header, tree):
    if header["rows"] > 2 * {BLOCK}:  # The forecasts are appended, and the state is not yet saved.
        os.kill(os.getpid(), signal.SIGKILL)
    write(self, path, header, tree)
archive.Format.write = until_killed
jwerm.backtest(sys.argv[1], "y", time="t", checkpoint=sys.argv[2])
"""


def test_a_process_is_killed_in_the_middle_of_a_save(tmp_path):
    file, path = written(tmp_path / "rows.parquet", columns()), tmp_path / "run.ckpt"
    killed = subprocess.run([sys.executable, "-c", _KILLED, file, path], check=False)
    assert killed.returncode == -signal.SIGKILL
    found, rows = counting_rows(lambda: jwerm.backtest(file, "y", time="t", checkpoint=path))
    assert rows == len(found.forecast) - 2 * BLOCK
    assert_same(found, in_memory(columns(), time="t"))


@pytest.fixture
def stopped(tmp_path):
    """The path of a checkpoint, and the call that left it."""
    path = tmp_path / "run.ckpt"

    def run(table=None, **settings):
        settings = {"weights": GRID, "time": "t", "checkpoint": path} | settings
        return in_memory(table or columns(), **settings)

    counting_rows(run, 2)
    return path, run


def test_a_checkpoint_of_another_run_is_refused_and_kept(stopped, monkeypatch):
    path, run = stopped
    saved = {file: file.read_bytes() for file in path.parent.iterdir()}
    for column, row in ("a", 5), ("y", 600):
        table = columns()
        table[column][row] = np.nextafter(table[column][row], 9)
        with pytest.raises(jwerm.InputError, match="with other data"):
            run(table)
    for settings, part in (
        ({"delay": 2}, "delay: 1 then, 2 now"),
        ({"weights": jwerm.Exponential([20, 201])}, "weights"),
        ({"model": jwerm.Linear(ridge=1)}, "model"),
        ({"select": "leader"}, "select"),
        ({"level": [90]}, "level"),
        ({"current": jwerm.Window(9)}, "current"),
    ):
        with pytest.raises(jwerm.InputError, match=f"with other settings .*{part}"):
            run(**settings)
    monkeypatch.setattr(jwerm, "__version__", "9.9")
    with pytest.raises(jwerm.InputError, match=r"another program \(jwerm: .* then, 9.9 now"):
        run()
    assert saved == {file: file.read_bytes() for file in path.parent.iterdir()}


def test_a_checkpoint_is_refused_for_other_code_that_is_described_alike(tmp_path):
    def run(knee):
        def score(prediction, target):
            return abs(prediction - target).clip(max=knee)

        return in_memory(columns(), weights=GRID, time="t", score=score, checkpoint=tmp_path / "c")

    counting_rows(lambda: run(1000), 2)
    with pytest.raises(jwerm.InputError, match=r"other settings \(digest of score"):
        run(2000)
    assert counting_rows(lambda: run(1000))[1] < len(columns()["y"])


@pytest.mark.parametrize("suffix", ["", ".jwerm-rows"])
def test_a_damaged_checkpoint_gets_one_message(stopped, suffix):
    path, run = stopped
    file = path.with_name(path.name + suffix)
    whole = file.read_bytes()
    at = whole.index(b"written_by") if not suffix else 900
    for damaged in b"", whole[:-9], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
        file.write_bytes(damaged)
        with pytest.raises(jwerm.InputError, match=r"run.ckpt is damaged.*delete it"):
            run()
    path.unlink()
    assert counting_rows(run)[1] == len(columns()["y"])


def test_only_the_first_process_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.process_index", lambda: 1)
    counting_rows(
        lambda: in_memory(columns(), time="t", weights=GRID, checkpoint=tmp_path / "run"), 2
    )
    assert not list(tmp_path.iterdir())


def test_a_path_that_cannot_be_a_checkpoint_is_refused(tmp_path):
    file, other = written(tmp_path / "parts" / "0.parquet", columns()), tmp_path / "thesis.txt"
    other.write_text("years of work")
    for X, path, message in (
        (file, file, "written over"),
        (file.parent, file.parent / "run", "written in"),
        (file, tmp_path, "is a folder"),
        (file, tmp_path / "absent" / "run", "cannot be written"),
        (file, other, "is not a saved checkpoint"),
        (file, True, "give the path"),
    ):
        with pytest.raises(jwerm.InputError, match=message):
            jwerm.backtest(X, "y", time="t", checkpoint=path)
    with pytest.raises(jwerm.InputError, match="fitted estimators"):
        jwerm.backtest(file, "y", model=Ridge(), time="t", checkpoint=tmp_path / "run")
    with Checkpoint.kept(tmp_path / "run"), pytest.raises(jwerm.InputError, match="in use"):
        jwerm.backtest(file, "y", time="t", checkpoint=tmp_path / "run")
    assert sorted(tmp_path.iterdir()) == [file.parent, other]
    assert other.read_text() == "years of work"


def test_the_command_keeps_its_checkpoint_until_the_outputs_are_written(command, monkeypatch):
    written(Path("in.parquet"), columns())
    line = "backtest in.parquet --target y --lags 1 --level 90 --json --out f.csv"
    expected, forecasts = command(line), Path("f.csv").read_bytes()
    assert "written over" in command(f"{line} --checkpoint f.csv")[2]
    Path("f.csv").unlink()

    def full(*given):
        raise jwerm.InputError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr("jwerm.io.write_forecasts", full)
        assert command(f"{line} --checkpoint run")[0] == 2
    assert counting_rows(lambda: command(f"{line} --checkpoint run")) == (expected, 0)
    assert Path("f.csv").read_bytes() == forecasts
    assert not list(Path().glob("run*"))
