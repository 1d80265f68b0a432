"""Dates in an index or in Parquet's metadata, files in no order, and keys of several columns."""

import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import jwerm
from jwerm import Forecaster, InputError
from jwerm.data import datasets
from jwerm.data.file_order import require_known_order
from jwerm.io import read_table

DAYS = pd.date_range("2020-01-01", periods=200, name="day")
INDEXES = {
    "datetimes": DAYS,
    "dates": pd.Index(DAYS.date),
    "periods": DAYS.to_period("D"),
    "text": DAYS.strftime("%Y-%m-%d"),
    "months": pd.period_range("2000-01", periods=200, freq="M").astype(str),
    "offsets": DAYS.tz_localize("Europe/Paris").astype(str),
    "categories": pd.CategoricalIndex(DAYS.strftime("%Y-%m-%d")),
    "level": pd.MultiIndex.from_arrays([["a"] * 200, DAYS.strftime("%Y-%m-%d")]),
}


def turning(index=DAYS):
    x, noise = np.random.default_rng(0).normal(size=(2, len(index)))
    return pd.DataFrame({"x": x, "y": np.linspace(-2, 2, len(x)) * x + 0.2 * noise}, index)


def forecasts(frame, **options):
    return jwerm.backtest(frame.drop(columns="y"), frame.y, **options).forecast


@pytest.mark.parametrize("kind", INDEXES)
def test_dates_in_an_index_are_the_time(tmp_path, kind):
    frame = turning(INDEXES[kind])
    expected = forecasts(frame.reset_index(drop=True))[::-1]
    np.testing.assert_allclose(forecasts(frame[::-1]), expected)
    frame[::-1].to_parquet(path := tmp_path / "rows.parquet")
    for stored in path, tmp_path, ds.dataset(path):
        np.testing.assert_allclose(jwerm.backtest(stored, "y").forecast, expected)
    np.testing.assert_array_equal(read_table(path, target="y").target, frame.y)

    forecaster = Forecaster().fit(frame[["x"]][:150], frame.y[:150])
    forecaster.partial_fit(frame[["x"]][:50], frame.y[:50]).partial_fit(path, "y")
    assert forecaster.n_samples_seen_ == 200
    np.testing.assert_allclose(forecaster.forecast_, expected)


def test_a_long_index_of_text_is_read_alike():
    times = pd.date_range("2020-01-01", periods=5000, freq="h")
    np.testing.assert_allclose(forecasts(turning(times.astype(str))), forecasts(turning(times)))


@pytest.mark.parametrize(
    "freq", ["Y", "Y-JUN", "Q", "Q-NOV", "M", "2M", "W", "W-WED", "W-SAT", "D", "h", "min", "ns"]
)
def test_periods_in_parquet_are_their_first_moments(tmp_path, freq):
    index = pd.period_range("1969-06-01", periods=40, freq=freq).insert(3, pd.NaT)
    turning(index.rename("p")).to_parquet(path := tmp_path / "rows.parquet")
    found = datasets.read_file(path, "rows")["p"].to_numpy()
    np.testing.assert_array_equal(found, index.to_timestamp().to_numpy())


def test_periods_are_read_without_pandas(tmp_path):
    turning(DAYS.to_period("W")).to_parquet(path := tmp_path / "rows.parquet")
    code = (
        "import pathlib, sys; from jwerm.data import datasets; "
        "print(datasets.read_file(pathlib.Path(sys.argv[1]), '')['day'][0])"
    )
    assert "2019-12-30" in subprocess.check_output([sys.executable, "-c", code, path], text=True)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y", "%b %d, %Y", "%d-%b-%y", "%Y%m%d"])
def test_other_text_dates_must_run_forwards(tmp_path, spelling):
    frame = turning(DAYS.strftime(spelling))
    np.testing.assert_allclose(forecasts(frame), forecasts(frame.reset_index(drop=True)))
    frame[::-1].to_parquet(path := tmp_path / "rows.parquet")
    for run in lambda: forecasts(frame[::-1]), lambda: jwerm.backtest(path, "y"):
        with pytest.raises(InputError, match="oldest row first"):
            run()


def test_an_index_of_other_text_is_left_alone():
    frame = turning(pd.Index([f"order {k}" for k in range(200, 0, -1)]))
    np.testing.assert_allclose(forecasts(frame), forecasts(frame.reset_index(drop=True)))


@pytest.mark.parametrize(("freq", "season"), [("D", 7), ("B", 5), ("MS", 12)])
@pytest.mark.parametrize("delay", [1, 3])
def test_plain_arrays_may_follow_a_dated_frame(tmp_path, freq, season, delay):
    frame = turning(pd.date_range("2001-01-01", periods=200, freq=freq))
    frame["y"] += 20 * np.resize(np.random.default_rng(1).normal(size=season), 200)
    x, y = frame[["x"]].to_numpy(), frame.y.to_numpy()
    expected = Forecaster(delay=delay).fit(x, y).forecast_
    first = frame[["x"]][:150], frame.y[:150]
    forecaster = Forecaster(delay=delay).fit(*first)
    for model in forecaster, jwerm.backtest(*first, delay=delay):
        np.testing.assert_allclose(model.predict(x[150]), expected[150], rtol=0.01)
    forecaster.save(path := tmp_path / "state.npz")
    forecaster = Forecaster.load(path).partial_fit(x[150:170], y[150:170])
    assert "no dates" in forecaster.cautions_[0]
    forecaster.save(path)
    forecaster = Forecaster.load(path).partial_fit(frame[["x"]][170:], frame.y[170:])
    np.testing.assert_allclose(forecaster.forecast_, expected[170:], atol=0.05)


def test_dated_rows_may_follow_a_history_without_times():
    frame = turning()
    x, y = frame[["x"]], frame.y
    forecaster = Forecaster().fit(x[:150].reset_index(drop=True), y[:150].to_numpy())
    for rows, said in ([151, 150], "sort_index"), ([150, 150], "inform each other"):
        with pytest.raises(InputError, match=said):
            forecaster.partial_fit(x.iloc[rows], y.iloc[rows])
    forecaster.partial_fit(x[150:], y[150:])
    np.testing.assert_allclose(forecaster.forecast_, forecasts(frame)[150:])


def test_dates_that_a_duration_needs_stay_needed():
    frame = turning()
    forecaster = Forecaster(delay="2d").fit(frame[["x"]], frame.y)
    with pytest.raises(InputError, match="give time"):
        forecaster.partial_fit([[1.0]], [1.0])


def test_files_in_no_order_are_refused(tmp_path):
    frame = turning().reset_index()
    for start in range(0, 200, 50):
        name = uuid.UUID(bytes=np.random.default_rng(start).bytes(16)).hex
        frame[["x", "y"]][start : start + 50].to_parquet(tmp_path / f"{name}-0.parquet")
    for stored in tmp_path, ds.dataset(tmp_path), ds.dataset(tmp_path).scanner():
        with pytest.raises(InputError, match="which file is older"):
            jwerm.backtest(stored, "y")
    with pytest.raises(InputError, match="--time"):
        read_table(tmp_path, target="y")


A, B = "3f2a9c1e-77b0-4c5d-9e21-0a1b2c3d4e5f", "81d4e6aa-0b3c-4f7e-a2d9-5e6f7a8b9c0d"


@pytest.mark.parametrize(
    ("names", "is_known"),
    [
        (["part-2", "part-10"], True),
        (["2023-12-31", "2024-01-01"], True),
        ([f"part-0-{A}", f"part-1-{A}"], True),
        ([f"year=2023/{B}", f"year=2024/{A}"], True),
        ([f"shop=north/{B}", f"shop=south/{A}"], True),
        ([f"part-0-{A}", f"part-0-{B}"], False),
        ([f"shop=north/{B}", f"shop=north/{A}"], False),
        (["rows-0", "rows-50000", "rows-100000"], True),
        (["20231130", "20240101"], True),
        (["1700000000", "1700086413"], True),
        (["part-1-2023", "part-2-2023"], True),
        (["sales_11_2023", "sales_12_2023", "sales_01_2024"], False),
        (["sales_12_23", "sales_01_24"], False),
        (["15-11-2023", "14-12-2023"], False),
        (["83749201", "12093847", "55501234"], False),
        (["jan", "feb"], False),
        (["3fa9c1", "7b22d0"], False),
    ],
)
def test_which_names_give_an_order(names, is_known):
    if is_known:
        require_known_order(names, ["shop"], "give time")
    else:
        with pytest.raises(InputError):
            require_known_order(names, ["shop"], "give time")


def stores():
    keys = [["north", "south"], [1, 12], DAYS[:60]]
    frame = turning(pd.MultiIndex.from_product(keys, names=["store", "item", "day"]))
    return frame, [f"{store} / {item}" for store, item, _ in frame.index]


@pytest.mark.parametrize("form", ["levels", "pandas", "polars", "arrow", "parquet"])
def test_a_key_may_have_several_columns(tmp_path, form):
    frame, labels = stores()
    flat, y = frame.drop(columns="y").reset_index(), frame.y.to_numpy()
    flat.to_parquet(path := tmp_path / "rows.parquet")
    table = pa.Table.from_pandas(flat)
    forms = {"levels": frame[["x"]], "pandas": flat, "polars": pl.DataFrame(table), "arrow": table}
    found = jwerm.backtest(forms.get(form, path), y, time="day", series=["store", "item"])
    expected = jwerm.backtest(flat.x, y, time=flat.day, series=labels)
    np.testing.assert_array_equal(found.forecast, expected.forecast)
    assert found.by_series.series.tolist() == sorted(set(labels))


def test_a_key_is_remembered_and_saved(tmp_path):
    frame, labels = stores()
    flat, early = frame.reset_index(), frame.index.get_level_values("day") < DAYS[50]
    X, key = flat.drop(columns="y"), ["store", "item"]
    expected = Forecaster().fit(flat[["x"]], flat.y, time=flat.day, series=labels).forecast_
    Forecaster().fit(X[early], flat.y[early], time="day", series=key).save(tmp_path / "state.npz")
    for given in None, key[::-1]:
        forecaster = Forecaster.load(tmp_path / "state.npz")
        forecaster.partial_fit(X[~early], flat.y[~early], series=given)
        np.testing.assert_allclose(forecaster.forecast_, expected[~early])
    one = forecaster.predict({"store": "south", "item": 12, "x": 1.0})
    np.testing.assert_array_equal(one, forecaster.predict([1.0], series=["south / 12"]))
    with pytest.raises(InputError, match="no column 'itme'"):
        jwerm.backtest(X, flat.y, time="day", series=["store", "itme"])
