"""A table that lies in temporary files gives what the same table gives in memory."""

import errno
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import jwerm
from jwerm.data import datasets, spill
from jwerm.report.charts import forecasts
from jwerm.report.charts.view import ResultView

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
    monkeypatch.setattr("jwerm.history.row_log.ENTRIES_IN_PANEL", 16)
    forecaster = jwerm.Forecaster(**settings)
    forecaster.backtest(written(tmp_path / "first.parquet", first), "y")
    forecaster.partial_fit(written(tmp_path / "later.parquet", later), "y")
    np.testing.assert_allclose(forecaster.forecast_, expected, rtol=1e-9)
    assert forecaster.n_samples_seen_ == ROWS


@pytest.mark.parametrize(
    ("column", "value"), [("a", 1e60), ("w", -1), ("t", np.datetime64("NaT", "ms")), ("shop", "")]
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


@pytest.mark.parametrize("large", [False, True])
def test_parts_may_differ_in_a_types_width_or_unit(tmp_path, monkeypatch, large):
    table, grid = columns(), jwerm.Exponential([20, 200])
    kinds = [("ns", "i8", "f4"), ("s", "f8", "f8"), ("us", "i2", "f4")]
    for name, start, (unit, w, b) in zip("cab", range(0, ROWS, 250), kinds, strict=True):
        own, types = part(table, slice(start, start + 250)), {"t": f"M8[{unit}]", "w": w, "b": b}
        written(tmp_path / f"{name}.parquet", own | {k: own[k].astype(v) for k, v in types.items()})
    expected = in_memory(table, time="t", weights=grid).forecast
    if large:
        spilling(monkeypatch)
    np.testing.assert_array_equal(jwerm.backtest(tmp_path, "y", grid, time="t").forecast, expected)


@pytest.mark.parametrize(
    ("name", "second", "message"),
    [
        ("2.parquet", {"y": [1.0], "x": [2**53 + 1]}, r"2.parquet has int64 .* 'x' that do not"),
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


@pytest.mark.parametrize("target", ["2024", "."])
def test_a_link_does_not_make_rows_count_twice(tmp_path, target):
    written(tmp_path / "2024" / "1.parquet", {"y": [1.0]})
    (link := tmp_path / "latest").symlink_to(target)
    with pytest.raises(jwerm.InputError, match=r"latest.* one folder"):
        jwerm.backtest(tmp_path, "y")
    link.rename(tmp_path / "_latest")
    assert len(datasets.read_folder(tmp_path, None)) == 1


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


def awkward(shape):
    """With columns that are left out, coded, or categories; some show that only late."""
    table, rows, rng = columns(shape), np.arange(ROWS), np.random.default_rng(1)
    return table | {
        "count": rows * 2,
        "id": rng.integers(0, 10**6, ROWS),
        "sparse": np.where(rows < 300, rng.normal(size=ROWS), np.nan),
        "coded": np.where(rows % 100 == 99, -999, rng.normal(size=ROWS)),
        "flag": rows % 5 == 0,
        "sky": np.where(rows < 500, rng.choice(["sun", "Sun ", "rain", None], ROWS), "snow"),
        "kind": pa.array(rng.choice(["=x", "y"], ROWS)).dictionary_encode(),
        "same": ["here"] * ROWS,
        "half": (rows % 3).astype(np.float16),
    }


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("one", "--lags 1,30h,a:120 --calendar auto --timezone UTC --weight w --level 90"),
        ("ties", "--time t --lags 2 --categories w,half --delay 2 --out f.csv"),
        ("shuffled", "--time t --weights-out w.parquet"),
        ("by series", "--series shop --lags 1,40 --save state.npz"),
        ("by time", "--series shop --pooled --features a,sky"),
    ],
)
def test_the_command_says_the_same_of_a_spilled_file(
    command, tmp_path, monkeypatch, shape, options
):
    def run():
        line = f"backtest in.parquet --target y --missing -999 --json {options}"
        line += " --out f.parquet" * ("--out" not in options.split())
        code, out, err = command(line)
        assert (code, err) == (0, "")
        readers = {".csv": Path.read_text, ".parquet": lambda f: pq.read_table(f).to_pydict()}
        readers[".npz"] = lambda file: jwerm.Forecaster.load(file).file_layout_
        return json.loads(out), {f: readers[f.suffix](f) for f in Path().glob("[fws]*")}

    written(Path("in.parquet"), awkward(shape))
    expected = run()
    spilling(monkeypatch)
    np.testing.assert_equal(run(), expected)
    if "--features" not in options:
        assert {"id", "sparse", "same"} <= expected[0]["left_out"].keys()


@pytest.mark.parametrize(
    ("column", "value", "options"),
    [
        ("coded", -999, ""),
        ("t", np.datetime64("NaT", "ms"), "--missing -999"),
        ("shop", " ", "--missing -999"),
        ("w", -1, "--missing -999 --weight w"),
    ],
)
def test_the_command_refuses_the_same_cells(command, monkeypatch, column, value, options):
    table = awkward("by time")
    table[column][555] = value
    line = f"backtest {written(Path('in.parquet'), table)} --target y --series shop {options}"
    expected = command(line)
    spilling(monkeypatch)
    assert command(line) == expected
    assert expected[0] == 2
    assert f"'{column}'" in expected[2]


def test_the_command_reads_a_small_folder(command):
    table = columns("by series")
    for shop in np.unique(labels := table.pop("shop")):
        written(Path(f"shops/shop={shop}/0.parquet"), part(table, labels == shop))
    line = "backtest shops --target y --series shop --features a,b --json"
    found = json.loads(command(line)[1])
    del table["w"]
    expected = in_memory(table, time="t", series=labels)
    assert found["loss"] == pytest.approx(expected.forecast_loss, rel=1e-12)
    assert "is in the input folder" in command(f"{line} --out shops/f.parquet")[2]


def test_a_long_series_is_drawn_with_its_extremes(tmp_path, monkeypatch):
    table = columns()
    table["y"][123] = 9
    spilling(monkeypatch)
    result = jwerm.backtest(written(tmp_path / "big.parquet", table), "y", time="t", level=90)
    expected = forecasts.chart(ResultView(result))
    monkeypatch.setattr(forecasts, "MOST_ROWS", 50)
    monkeypatch.setattr(forecasts, "_STRETCHES", 5)
    found = forecasts.chart(ResultView(result))
    drawn = found.panels[0].draw.keywords["shown"]
    assert found.finding == expected.finding
    assert len(drawn.time) < 100
    assert (np.nanmax(drawn.actual), drawn.awaited.sum()) == (9, 2)
    assert np.nanmin(drawn.forecast) == np.nanmin(result.forecast)


@pytest.mark.parametrize("large", [False, True])
def test_a_file_from_pandas_gives_the_result_of_its_frame(tmp_path, monkeypatch, large):
    table, grid = columns("shuffled"), jwerm.Exponential(["9h", "90h"])
    frame = pd.DataFrame(table).set_index("t").tz_localize("Asia/Tokyo")
    frame["w"] = frame.w.astype("Int8").mask(frame.a > 2)
    frame["flag"], frame["half"] = frame.b > 0, frame.b.clip(-9, 9).astype(np.float16) ** 2
    frame.to_parquet(path := tmp_path / "frame.parquet")
    expected = jwerm.backtest(frame.drop(columns="y"), frame.y, grid)
    if large:
        spilling(monkeypatch)
    np.testing.assert_array_equal(jwerm.backtest(path, "y", grid).forecast, expected.forecast)
    scanner = ds.dataset(path).scanner(["t", "b", "y"], filter=ds.field("b") < 1)
    rows = frame[frame.b < 1]
    np.testing.assert_array_equal(
        jwerm.backtest(scanner, "y", grid, time="t").forecast,
        jwerm.backtest(rows[["b"]], rows.y, grid).forecast,
    )
