"""A table that lies in temporary files gives what the same table gives in memory."""

import errno
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import jwerm
from jwerm import datasets, spill

ROWS, SHOPS = 700, 4
HOUR = np.timedelta64(1, "h")


def spilling(patch):
    for module, name, value in (
        (datasets, "MOST_CELLS", 0),
        (datasets, "MOST_ROWS", 0),
        (spill, "PIECE", 97),
        (spill, "_SCATTERED", 97),
        (spill, "_SLACK", -1),
    ):
        patch.setattr(module, name, value)


def columns(shape="one"):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, ROWS))
    y = np.linspace(-2, 2, ROWS) * a + b + noise
    a[[50, 96, 97]], b[400], y[[300, -2, -1]] = np.nan, 1e6, np.nan
    rows = np.arange(ROWS)
    found = {"a": a, "b": b.astype(np.float32), "y": y, "w": rng.integers(0, 4, ROWS)}
    step = {"one": rows, "shuffled": rows, "ties": rows // 3}.get(shape, rows // SHOPS)
    found["t"] = np.datetime64("2024-01-01", "ms") + step * HOUR
    if shape.startswith("by"):
        found["shop"] = np.array(["north", "east", "south", "west"])[rows % SHOPS]
    order = {"shuffled": rng.permutation(ROWS), "by series": (rows % SHOPS).argsort(kind="stable")}
    return {name: values[order.get(shape, rows)] for name, values in found.items()}


def written(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = {name: pa.array(values, from_pandas=True) for name, values in table.items()}
    pq.write_table(pa.table(table), path, row_group_size=151)
    return path


def part(table, rows):
    return {name: values[rows] for name, values in table.items()}


def in_memory(table, **settings):
    X = {name: values for name, values in table.items() if name != "y"}
    return jwerm.backtest(X, {"y": table["y"]}, **settings)


def assert_same(found, expected):
    assert str(found) == str(expected)
    names = "forecast", "loss", "scored", "set_aside", "clipped", "half_lives", "leader"
    for name in *names, "predictions", "near_best", "sample_weight", "gain", "coverage":
        np.testing.assert_equal(getattr(found, name), getattr(expected, name), name)
    for level in expected.coverage:
        np.testing.assert_array_equal(found.interval(level), expected.interval(level))
    for name in [f.name for f in fields(expected.trail) if f.name[0] != "_"] + ["time", "series"]:
        np.testing.assert_equal(getattr(found.trail, name), getattr(expected.trail, name), name)
    for name in expected.schemes.dtype.names:
        own, other = found.schemes[name], expected.schemes[name]
        if name in ("n_eff", "weight_lost"):  # Summed in other pieces.
            np.testing.assert_allclose(own, other, rtol=1e-12)
        else:
            np.testing.assert_array_equal(own, other, name)
    assert str(found.by_series) == str(expected.by_series)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ("one", {"sample_weight": "w", "level": [80], "delay": "3h"}),
        ("ties", {"select": "leader", "weights": jwerm.Exponential(["9h", "90h"])}),
        ("shuffled", {"select": "gradient", "current": jwerm.Window(50), "keep": "predictions"}),
        ("by time", {"series": "shop", "level": [90], "delay": 2}),
        ("by series", {"series": "shop", "pooled": True}),
    ],
)
def test_a_spilled_file_gives_the_result_of_its_arrays(tmp_path, monkeypatch, shape, settings):
    table = columns(shape)
    expected = in_memory(table, time="t", **settings)
    spilling(monkeypatch)
    found = jwerm.backtest(written(tmp_path / "big.parquet", table), "y", time="t", **settings)
    assert spill.holds(found.forecast)
    assert not spill.holds(expected.forecast)
    assert_same(found, expected)


def test_a_forecaster_goes_on_from_a_spilled_history(tmp_path, monkeypatch):
    table, settings = columns("by time"), {"time": "t", "series": "shop"}
    first, later = part(table, slice(600)), part(table, slice(560, None))
    expected = in_memory(table, **settings).forecast[560:]
    spilling(monkeypatch)
    monkeypatch.setattr("jwerm.production.history.LINES_IN_PANEL", 16)
    forecaster = jwerm.Forecaster(**settings)
    forecaster.backtest(written(tmp_path / "first.parquet", first), "y")
    forecaster.partial_fit(written(tmp_path / "later.parquet", later), "y")
    np.testing.assert_allclose(forecaster.forecast_, expected, rtol=1e-9)
    assert forecaster.n_samples_seen_ == ROWS


@pytest.mark.parametrize(
    ("column", "value"), [("a", 1e60), ("w", -1), ("t", np.datetime64("NaT")), ("shop", "")]
)
def test_a_bad_cell_is_refused_as_in_memory(tmp_path, monkeypatch, column, value):
    table, settings = columns("by time"), {"time": "t", "series": "shop", "sample_weight": "w"}
    table[column][555] = value
    with pytest.raises(jwerm.InputError, match="row 555") as expected:
        in_memory(table, **settings)
    spilling(monkeypatch)
    with pytest.raises(jwerm.InputError) as found:
        jwerm.backtest(written(tmp_path / "big.parquet", table), "y", **settings)
    assert str(found.value) == str(expected.value)


def test_parts_are_read_in_natural_order_without_their_litter(tmp_path):
    for k in range(12):
        written(tmp_path / f"year={2020 + k // 6}" / f"part-{k}.parquet", {"y": [k], "s": [None]})
    written(tmp_path / "year=2021" / "part-12.parquet", {"s": ["late"], "y": [12]})
    written(tmp_path / "year=2021" / "part-13.parquet", {"other": []})
    for litter in "_SUCCESS", ".part-0.parquet.crc", "_temporary/part-0.parquet":
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_text("litter")
    assert datasets.read_folder(tmp_path, None).to_pydict() == {
        "y": list(range(13)),
        "s": [None] * 12 + ["late"],
        "year": [2020] * 6 + [2021] * 7,
    }


@pytest.mark.parametrize("large", [False, True])
def test_a_folder_and_a_dataset_give_the_result_of_one_table(tmp_path, monkeypatch, large):
    table, grid = columns(), jwerm.Exponential([20, 200])
    for name, start in zip("cab", range(0, ROWS, 250), strict=True):
        written(tmp_path / f"{name}.parquet", part(table, slice(start, start + 250)))
    expected = in_memory(table, time="t", weights=grid).forecast
    if large:
        spilling(monkeypatch)
    found = jwerm.backtest(str(tmp_path), "y", grid, time="t").forecast
    np.testing.assert_array_equal(found, expected)
    found = jwerm.backtest(ds.dataset(tmp_path), "y", grid, time="t").forecast
    np.testing.assert_array_equal(found, np.roll(expected, -250))


@pytest.mark.parametrize(
    ("name", "second", "message"),
    [
        ("2.parquet", {"y": [1.0], "x": [1.0], "z": [1.0]}, r"2.parquet has a column 'z' and .*1"),
        ("2.parquet", {"y": [1.0], "x": ["1"]}, r"'x' holds string values in .*2.parquet, but"),
        ("k=1/2.parquet", {"y": [1.0], "x": [1.0]}, "partition by 'k'"),
        ("_delta_log/0.parquet", {"y": [1.0]}, "versioned table"),
        ("notes.txt", None, "notes.txt is damaged or is not Parquet"),
    ],
)
def test_parts_that_differ_are_refused_by_name(tmp_path, name, second, message):
    written(tmp_path / "1.parquet", {"y": [1.0], "x": [1.0]})
    written(tmp_path / name, second) if second else (tmp_path / name).write_text("some notes")
    with pytest.raises(jwerm.InputError, match=message):
        jwerm.backtest(tmp_path, "y")


def test_other_refusals_name_their_cause(tmp_path, monkeypatch):
    for k in 2, 10:
        path = written(tmp_path / f"part-{k}.parquet", columns("by time"))
    spilling(monkeypatch)
    for X, y, message in (
        (ds.dataset(tmp_path), "y", "part 10 comes before part 2"),
        (tmp_path / "absent.parquet", "y", "cannot be read"),
        (path, "z", "y is 'z', but X has no such column"),
        (path, "y", "Column 't' of X holds the datetime"),
    ):
        with pytest.raises(jwerm.InputError, match=message):
            jwerm.backtest(X, y)

    def full(file, values):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "write", full)
    with pytest.raises(jwerm.InputError, match=r"No space left.*TMPDIR"):
        jwerm.backtest(path, "y")
