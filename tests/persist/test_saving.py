"""The saved state."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from oracles import dated, drifting, panel

import jwerm
from jwerm import InputError
from jwerm.persist.archive import Archive, Format

X, Y = drifting(0, 300)
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "forecaster-v1.npz"


@pytest.fixture
def path(tmp_path):
    jwerm.Forecaster().fit(X, Y).save(tmp_path / "state.npz")
    return tmp_path / "state.npz"


def sample():
    """The rows behind the file of version 1, which holds the first 200. They need no generator."""
    t = np.arange(260)
    x = np.sin(t**2 / 7)
    y = x * (1 + t / 100) + np.cos(t**2 / 3) / 3 + t % 2
    return {"X": {"x": x}, "y": y, "time": dated(t // 2 * 3), "series": np.array(["a", "b"])[t % 2]}


def rows_of(rows, at):
    return {k: {"x": v["x"][at]} if k == "X" else v[at] for k, v in rows.items()}


def test_a_file_of_version_1_opens_and_goes_on(either_engine, monkeypatch):
    forecaster, rows = jwerm.Forecaster.load(VERSION_1, engine=either_engine), sample()
    assert (forecaster.delay, forecaster.level, forecaster.n_samples_seen_) == ("6h", [90], 200)
    with monkeypatch.context() as patch:  # So few rows follow that the grid is still alone.
        patch.setattr("jwerm.online.default.can_filter", lambda _: False)
        whole, y = jwerm.backtest(**rows, delay="6h", level=90), rows["y"][200:]
    forecaster.partial_fit(**rows_of(rows, slice(150, None)))  # Repeats, and new rows.
    said = np.array([forecaster.forecast_, *forecaster.interval(90)])
    with np.load(VERSION_1) as old:  # It has 512 lines for each series, with half-widths.
        lines = old["ledger.lines.rows.said"].reshape(2, 512, 2)[:, -25:]
    forecast, half_width = lines.transpose(2, 1, 0).reshape(2, 50)
    np.testing.assert_array_equal(said[:, :50], forecast + half_width * [[0], [-1], [1]])
    assert np.mean((said[0, 50:] - y) ** 2) < 1.02 * np.mean((whole.forecast[200:] - y) ** 2)
    assert 0.8 < np.mean((said[1, 50:] < y) & (y < said[2, 50:])) < 1


@pytest.mark.parametrize(("first", "second"), [("xla", "auto"), ("auto", "xla")])
def test_either_engine_goes_on_from_the_other(first, second, tmp_path):
    grid = jwerm.Exponential([30, 60, np.inf])
    jwerm.Forecaster(grid, engine=first).fit(X[:200], Y[:200]).save(tmp_path / "s")
    forecaster = jwerm.Forecaster.load(tmp_path / "s", engine=second).partial_fit(X[200:], Y[200:])
    np.testing.assert_allclose(
        forecaster.forecast_, jwerm.backtest(X, Y, grid).forecast[200:], rtol=1e-9
    )


def test_every_setting_comes_back(tmp_path):
    X, y, time, series = panel()
    grid = (
        jwerm.Window("90min") + jwerm.Exponential(["900.1s", np.inf]) + jwerm.Exponential(theta=0.1)
    )
    grid += jwerm.Window("5 steps") + jwerm.Brown(0.1) + jwerm.Profile([1, 2]) + jwerm.PowerLaw(1)
    settings = {"delay": timedelta(1, 0, 1), "refit_every": np.int64(3), "level": np.array([80.5])}
    settings |= {
        "select": jwerm.Gradient(np.timedelta64(9, "D"), 500),
        "max_rows": 9,
        "pooled": True,
    }
    forecaster = jwerm.Forecaster(grid, jwerm.Linear(2, 3, False), **settings)
    forecaster.fit(X[:99], y[:99], time=time[:99], series=series[:99]).notes_["mine"] = {
        "kind": "Window"
    }
    forecaster.level[0] = 99
    forecaster.save(tmp_path / "s")
    loaded = jwerm.Forecaster.load(tmp_path / "s")
    assert (repr(loaded.weights), repr(loaded.model)) == (repr(grid), repr(forecaster.model))
    assert (loaded.delay, loaded.refit_every, loaded.level, loaded.max_rows) == (
        "86400000001us",
        3,
        [80.5],
        9,
    )
    assert (loaded.select, loaded.pooled) == (jwerm.Gradient("9d", 500), True)
    assert loaded.interval(80.5)[0].size == 0
    assert loaded.notes_ == {"mine": {"kind": "Window"}}


def test_what_cannot_be_saved_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="holds no code"):
        jwerm.Forecaster(jwerm.Profile(lambda age: 1 / (1 + age))).fit(X, Y).save(path)
    with pytest.raises(InputError, match="cannot be written"):
        jwerm.Forecaster.load(path).save(path / "inside")
    assert path.read_bytes() == before


def test_the_default_does_not_grow_and_holds_plain_arrays(tmp_path):
    X, y = drifting(0, 30_000)
    X[::50, 0] = 1e9
    sizes = []
    for rows in 100, 1000, 5000, 30_000:
        forecaster = jwerm.Forecaster(level=90).fit(X[:rows], y[:rows], time=np.arange(rows))
        forecaster.partial_fit(X[1:3], [1, 2], time=[rows, rows + 1]).save(tmp_path / "s")
        sizes.append((tmp_path / "s").stat().st_size)
    # The layer keeps its first 4,096 rows, and later only those since its last refit.
    assert sizes[0] < sizes[1] < sizes[2]
    assert abs(sizes[3] - sizes[2]) < 2048 * 8 * 8
    with np.load(tmp_path / "s", allow_pickle=False) as archive:
        assert {array.dtype.kind for array in archive.values()} == set("fiub")


def test_a_kill_during_a_save_leaves_the_old_state_whole(path):
    script = f"""
import os, signal, numpy, jwerm
write, calls = numpy.lib.format.write_array, []
def dying(file, *arguments, **options):
    calls.append(write(file, *arguments, **options))
    if len(calls) == 25:
        os.kill(os.getpid(), signal.SIGKILL)
numpy.lib.format.write_array = dying
jwerm.Forecaster.load({str(path)!r}).partial_fit([1, 2, 3], 4).save({str(path)!r})
"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert path.read_bytes() == before


def test_damage_is_refused_or_harmless(path):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    wanted = jwerm.Forecaster.load(path).predict(X[0])
    places = [
        *rng.integers(0, len(whole), 40),
        *range(len(whole) - 200, len(whole), 3),
        *range(0, 60, 2),
    ]
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in places]
    for damaged in b"", b"PK", whole[: len(whole) // 2], whole[:-1], *flipped:
        path.write_bytes(damaged)
        try:
            found = jwerm.Forecaster.load(path).predict(X[0])
        except InputError as error:
            refused += "damaged" in str(error)
        else:
            assert found == wanted
    assert refused > 60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, header: header.update(version=3), "format version 3, from a newer jwerm"),
        (lambda arrays, header: header.update(format="other"), "not a saved forecaster"),
        (lambda arrays, header: header["schema"].update(width=2), "wrong shape"),
        (
            lambda arrays, header: arrays.pop("state.predictor.fits.used"),
            "state.predictor.fits.used",
        ),
        (
            lambda arrays, header: arrays["state.predictor.fits.buffer.counts"].fill(9),
            "wrong length",
        ),
        (lambda arrays, header: arrays["state.predictor.fits.used"].fill(10**6), "do not agree"),
        (
            lambda arrays, header: arrays["state.predictor.naive.rows"].fill(7),
            "of naive forecasts do not",
        ),
        (
            lambda arrays, header: arrays["state.predictor.naive.times"].fill(7),
            "of naive forecasts do not",
        ),
        (
            lambda arrays, header: arrays["state.predictor.screen.started"].fill(999),
            "of outliers do not",
        ),
        (
            lambda arrays, header: arrays["state.predictor.beginning.rows"].fill(999),
            "of first rows do not",
        ),
        (
            lambda arrays, header: arrays["state.aggregator.fallback.times"].fill(-1),
            "of errors do not",
        ),
        (lambda arrays, header: arrays.update({"open_rows.weights": np.ones(1)}), "of open rows"),
        (lambda arrays, header: header["schema"].update(added=4), "damaged"),
        (lambda arrays, header: header["schema"].update(missing=[["x"], 0]), "damaged"),
        (lambda arrays, header: arrays.update(extra=np.array([print])), "damaged"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(change, message, path):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    change(arrays, header)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(InputError, match=message):
        jwerm.Forecaster.load(path)


def test_a_header_that_is_cut_short_is_refused(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"header": arrays["header"][:-1]})
    with pytest.raises(InputError, match="damaged"):
        jwerm.Forecaster.load(path)


def assert_damage_is_refused_or_harmless(path):
    """Cut each array short and put wild counts in each. Whatever then loads must also go on.

    The damage is done to what has been read, since a file for each would take five times as long.
    """
    with np.load(path) as archive:
        arrays = dict(archive)
    header = arrays.pop("header").tobytes()
    sound, refused = jwerm.Forecaster.load(path), 0
    schema = sound.schema_
    asked = {"series": schema.series[0]} if schema.series else {}
    if schema.clock:
        newest = schema.clock.values(sound.history_.gaps.newest)
        asked["time"] = newest + np.arange(1, 10) * (86_400 * schema.per_second or 1)
    for name, values in arrays.items():
        is_count = values.dtype == np.int64 and "time" not in name.removesuffix("times")
        changes = [values[:-1], *([values + 10**6, -1 - values] if is_count else [])]
        for changed in changes if len(values) else [np.ones((1, *values.shape[1:]), values.dtype)]:
            damaged = {key: own.copy() for key, own in (arrays | {name: changed}).items()}
            read = Archive(json.loads(header), damaged, ())
            try:
                with mock.patch.object(Format, "_read", return_value=read):
                    forecaster = jwerm.Forecaster.load(path)
                forecaster.partial_fit(np.ones((9, schema.width)), np.ones(9), **asked)
            except InputError as error:
                refused += "is damaged" in str(error)
    assert refused > len(arrays)


def test_wrong_counts_in_any_part_of_the_state_are_refused_or_harmless(tmp_path):
    X, y, time, series = panel()
    y[[200, 300]], y[-9:] = [1e6, -999], np.nan
    forecaster = jwerm.Forecaster(delay=2, level=90).fit(X, y, time=time, series=series)
    forecaster.save(tmp_path / "s.npz")
    assert_damage_is_refused_or_harmless(tmp_path / "s.npz")
