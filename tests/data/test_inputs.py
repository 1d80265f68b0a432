"""What may come through the door, and what is said to the rest."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles import drifting
from scipy import sparse

import jwerm
from jwerm import InputError
from jwerm.transfer.subspaces import components

X, Y = (np.round(8 * values) for values in drifting(0))
NAMED = dict(zip("abc", X.T, strict=True))
GRID = jwerm.Exponential(20)
ENTRIES = [
    jwerm.backtest,
    lambda X, y: jwerm.walk_forward(X, y, GRID),
    lambda X, y: jwerm.fit(X, y, GRID),
]


def nulls(values, convert=float):
    return [None if np.isnan(value) else convert(value) for value in values]


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X.tolist(), Y.tolist()),
        lambda: (np.asfortranarray(X, dtype=np.float32), Y[:, None]),
        lambda: (jnp.asarray(X), jnp.asarray(Y)),
        lambda: (np.ma.array(np.nan_to_num(X, nan=-999), mask=np.isnan(X)), nulls(Y, Decimal)),
        lambda: (np.nan_to_num(X, nan=np.inf), np.nan_to_num(Y, nan=-np.inf)),
        lambda: (NAMED, Y),
        lambda: (pd.DataFrame(NAMED), pd.Series(Y)),
        lambda: (pd.DataFrame(NAMED).astype("Int64"), pd.DataFrame({"y": Y}).astype("Float64")),
        lambda: (pd.DataFrame(X).astype(object), pd.Series(nulls(Y), dtype=object)),
        lambda: (pl.DataFrame({k: nulls(v, int) for k, v in NAMED.items()}), pl.Series(nulls(Y))),
        lambda: (pl.DataFrame(NAMED).lazy(), pl.Series("y", Y)),
        lambda: (pa.table({k: nulls(v) for k, v in NAMED.items()}), pa.chunked_array([nulls(Y)])),
        lambda: (pa.record_batch(NAMED), pa.array(nulls(Y))),
        lambda: (pl.DataFrame(NAMED).cast(pl.Int128, strict=False), Y),
        lambda: (sparse.csr_matrix(X), Y),
        lambda: (sparse.dok_array(X), sparse.csc_array(Y[:, None])),
    ],
)
def test_every_container_gives_the_same_forecast(make):
    forecast = jwerm.backtest(*make()).forecast
    assert (type(forecast), forecast.dtype) == (np.ndarray, np.float64)
    np.testing.assert_array_equal(forecast, jwerm.backtest(X, Y).forecast)


def test_inputs_are_not_changed():
    features, target = np.nan_to_num(X, nan=np.inf), Y.copy()
    target[100] = 1e9
    features.flags.writeable = target.flags.writeable = False
    assert jwerm.backtest(features, target).set_aside.tolist() == [100]


def test_names_and_index_are_kept_and_new_columns_are_matched_by_name():
    frame = pd.DataFrame(NAMED, index=pd.date_range("2020", periods=160)).assign(d=X[:, 1] > 0)
    result = jwerm.backtest(frame, pd.Series(Y, frame.index))
    assert result.feature_names == ("a", "b", "c", "d")
    assert result.index.equals(frame.index)
    with pytest.raises(InputError, match="would look ahead"):
        result.predict(frame[:5])
    frame = frame.reset_index(drop=True)
    shuffled = frame[["d", "c", "a", "b"]].assign(note="text")[:5]
    np.testing.assert_array_equal(
        result.predict(shuffled), result.predict(frame[:5].to_numpy(float))
    )
    np.testing.assert_array_equal(result.predict(shuffled.iloc[0]), result.predict(frame[:1]))
    with pytest.raises(InputError, match="no column 'b'"):
        result.predict(frame.drop(columns="b"))
    with pytest.raises(InputError, match="X has 2 features, but jwerm is expecting 4"):
        result.predict(np.zeros((3, 2)))
    for frames in (pd, pl):
        assert frames.DataFrame(result.schemes)["loss"].to_list() == result.loss.tolist()


DATES = pd.date_range("2020", periods=160)
TEXT = [*map(str, range(77)), "n/a", *map(str, range(82))]


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("features", "target", "message"),
    [
        (X, Y[:-1], "X has 160 rows but y has 159; give one target for each row"),
        (pd.DataFrame({"price": TEXT}), Y, "'price' of X holds the text 'n/a' in row 77; convert"),
        (pl.DataFrame({"price": TEXT}), Y, "'price' of X holds the text 'n/a' in row 77"),
        ([[1, 2], [3, "x"]], [1, 2], "Column 1 of X holds the text 'x' in row 1"),
        (X, pd.Series(TEXT), "y holds the text 'n/a' in row 77"),
        (pd.DataFrame({"day": DATES - DATES[0]}), Y, "'day' of X holds the Timedelta"),
        (DATES.to_numpy(), Y, "X holds the datetime64"),
        (X * 1j, Y, "holds the complex"),
        (X, np.full(160, np.nan), "y has no usable value"),
        (NAMED | {"d": [None] * 160}, Y, "'d' of X has no usable value"),
        (X[:0], Y[:0], "Too few rows: there are 0"),
        (np.r_[[np.nan] * 80, Y[80:]], np.r_[Y[:80], [np.nan] * 80], "0 of 160 have no missing"),
        (X, None, "y is None"),
        (X[:, :, None], Y, r"X has shape \((160, )?3, 1\)"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        ({"a": [1, 2], "b": [1]}, [1, 2], "'b' of X has shape"),
        (np.zeros((160, 1001)), Y, "the limit is 1000"),
        (X, np.r_[Y[:-1], 1e308], r"y holds 1e\+308 in row 159"),
        (X * [1, 1e-200, 1], Y, "Column 1 of X never exceeds"),
        (pd.DataFrame(X), pd.Series(Y)[::-1], "different indexes"),
        ({"a": pd.Series(Y), "b": pd.Series(Y)[::-1]}, Y, "'b' of X has another index"),
        (pd.DataFrame(NAMED | {"y": Y}), pd.Series(Y, name="y"), "'y' of X is the target itself"),
        (pd.DataFrame(X, DATES[::-1].strftime("%d/%m/%Y")), Y, "Row 1 is dated .*to_datetime"),
        (pd.DataFrame(X, columns=["a", "a", "b"]), Y, "two columns of one name"),
    ],
)
def test_bad_data_is_named(entry, features, target, message):
    with pytest.raises(InputError, match=message):
        entry(features, target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": 0}, "delay is 0; give a whole number"),
        ({"delay": 1.5}, "delay is 1.5"),
        ({"delay": 150}, "there are 160, and a backtest with a delay of 150 needs at least 181"),
        ({"refit_every": -1}, "refit_every is -1"),
        ({"keep": ["coefs"]}, "keep names 'coefs'; choose from"),
        ({"engine": "gpu"}, "engine is 'gpu'"),
        ({"weights": [8, 64]}, "give a grid such as"),
        ({"model": jwerm.Linear}, "give an instance"),
        ({"max_rows": 0}, "max_rows is 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(X, Y, **options)


def test_too_few_rows_for_so_many_features():
    with pytest.raises(InputError, match=r"Too few rows.* 61 complete rows"):
        jwerm.backtest(*drifting(0, 50, 30, gaps=False))


@pytest.mark.parametrize("run", [jwerm.walk_forward, jwerm.backtest])
def test_an_output_too_large_for_memory_is_refused_before_a_row_is_read(run, monkeypatch):
    monkeypatch.delattr("jwerm.data.rows.Data.blocks")
    monkeypatch.delattr("jwerm.data.rows.Data.require_rows")
    rows = np.broadcast_to(1.0, (10**9, 50))
    with pytest.raises(InputError, match=r"coefficients.* would need [\d,.]+ GB .*; keep fewer"):
        run(rows, rows[:, 0], jwerm.Window(np.arange(1, 999)), keep="coefficients")


def test_a_backtest_refuses_traced_inputs():
    with pytest.raises(InputError, match="outside jit"):
        jax.jit(lambda X: jwerm.backtest(X, Y, GRID).forecast)(X)


def test_the_sparse_output_of_an_encoder_is_its_dense_one():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    levels = np.arange(len(Y))[:, None] % 3
    coded, dense = OneHotEncoder().fit_transform(levels), 1.0 * (levels == np.arange(3))
    piped = make_pipeline(OneHotEncoder(), jwerm.Forecaster(GRID)).fit(levels, Y)
    plain = jwerm.Forecaster(GRID).fit(dense, Y)
    for rows in slice(1), slice(5):
        np.testing.assert_array_equal(piped.predict(levels[rows]), plain.predict(dense[rows]))
    for call in (
        lambda X: jwerm.fit(X, Y, GRID).predict(X),
        lambda X: jwerm.rolling(X[:, 1:], Y, GRID).coefficients,
        lambda X: components(X, Y),
        lambda X: jwerm.transfer.run([(X, Y)], window=30).predictions[0],
    ):
        np.testing.assert_array_equal(call(coded), call(dense))
    with pytest.raises(InputError, match=r"X is sparse, and its 10,000,000 by 10,000,000 cells"):
        jwerm.fit(sparse.coo_array((10**7, 10**7)), Y, GRID)


@pytest.mark.parametrize(
    "column",
    [
        lambda cells: pa.chunked_array([pa.array(cells, pa.int64())]),
        lambda cells: pa.chunked_array([pa.array(cells, pa.uint64())]),
        lambda cells: pl.Series(cells, dtype=pl.Int128),
    ],
)
def test_large_integers_are_rounded_as_numbers_and_exact_as_labels_and_times(column):
    rows = range(len(Y))
    cells = [None if row == 7 else 2**60 + 2**55 * (row % 5) for row in rows]
    found = jwerm.walk_forward(column(cells), Y, GRID).predictions
    expected = jwerm.walk_forward(np.array(cells, float), Y, GRID).predictions
    np.testing.assert_array_equal(found, expected)

    small = {"series": [row % 2 for row in rows], "time": [-row for row in rows]}
    large = {name: column([2**60 + cell for cell in own]) for name, own in small.items()}
    found, expected = (jwerm.backtest(X, Y, GRID, **given).forecast for given in (large, small))
    np.testing.assert_array_equal(found, expected)
    for name in small:
        with pytest.raises(InputError, match=f"{name} .* in row 7"):
            jwerm.backtest(X, Y, GRID, **{name: column(cells)})


@pytest.mark.parametrize("in_pandas", [False, True])
def test_text_in_arrows_views_is_text(in_pandas):
    def column(cells):
        views = pa.chunked_array([pa.array(cells, pa.string_view())])
        return pd.Series(views, dtype=pd.ArrowDtype(views.type)) if in_pandas else views

    rows = np.arange(len(Y))
    plain = {"series": rows % 3, "time": np.datetime64("2024-01-01") - rows}
    text = {name: column(own.astype(str).tolist()) for name, own in plain.items()}
    found, expected = (jwerm.backtest(X, Y, GRID, **given).forecast for given in (text, plain))
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(InputError, match="series is missing in row 0"):
        jwerm.backtest(X, Y, GRID, series=column([None, *"a" * (len(Y) - 1)]))
