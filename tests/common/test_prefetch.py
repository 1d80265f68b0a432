"""Sparing copies and working ahead change no result."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import jax
import numpy as np
import pytest

import jwerm
from jwerm.backends.native import Native
from jwerm.common import buffers
from jwerm.common.prefetch import map_in, on_all_cores, one_ahead


def table(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    y = X.sum(axis=1) + rng.normal(size=rows)
    y[[127, 250, 383 % rows]], X[300 % rows, 1] = [np.nan, 1e7, np.nan], np.inf
    return X, y


def test_the_next_item_is_made_meanwhile_and_its_error_comes_in_turn():
    made = threading.Event()

    def items():
        yield None
        made.set()
        yield 0
        raise jwerm.InputError("third")

    ahead = one_ahead(items())
    assert next(ahead) is None
    assert made.wait(60)
    assert next(ahead) == 0
    with pytest.raises(jwerm.InputError, match="third"):
        next(ahead)


def test_work_in_the_pool_runs_its_own_items_itself():
    def threads(_):
        return {threading.get_ident(), *on_all_cores(lambda _: threading.get_ident(), range(3))}

    assert [len(own) for own in on_all_cores(threads, range(8))] == [1] * 8


def test_a_thread_that_outlives_the_main_one_still_finishes(native, blocks_of, monkeypatch):
    blocks_of(128)
    expected = jwerm.backtest(*table(600), engine=native).forecast
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # Set as the main one ends.
    np.testing.assert_array_equal(jwerm.backtest(*table(600), engine=native).forecast, expected)
    ahead = one_ahead(1 / k for k in (1, 0))
    assert next(ahead) == 1
    with pytest.raises(ZeroDivisionError):
        next(ahead)


def test_rows_are_joined_in_place_only_after_a_copy_of_the_old_ones():
    whole = buffers.roomy((10, 2))
    whole[:] = np.arange(20).reshape(10, 2)
    for old, shared in (whole[1:3].copy(), True), (-whole[1:3], False), (np.ones((4, 2)), False):
        both = buffers.joined(old, whole[3:])
        np.testing.assert_array_equal(both, np.vstack([old, whole[3:]]))
        assert np.shares_memory(both, whole) == shared


@pytest.mark.parametrize("series", [None, np.arange(600) % 3])
def test_a_backtest_that_works_ahead_is_the_same(series, native, blocks_of, monkeypatch):
    blocks_of(128)
    options = {"series": series, "delay": 2, "current": jwerm.Window(5)}
    ahead = jwerm.backtest(*table(600), **options, engine=native)
    monkeypatch.setattr(Native, "overlaps", False)
    in_turn = jwerm.backtest(*table(600), **options, engine=native)
    np.testing.assert_array_equal(ahead.forecast, in_turn.forecast)
    np.testing.assert_array_equal(ahead.loss, in_turn.loss)


def test_a_walk_in_blocks_with_margins_is_the_same(native, blocks_of):
    # A longer series would be cut into blocks of time, which round in their own way.
    grid = jwerm.Window(6) + jwerm.Exponential(9)
    whole = jwerm.walk_forward(*table(256), grid, engine=native).predictions
    blocks_of(64)
    pieces = jwerm.walk_forward(*table(256), grid, engine=native).predictions
    np.testing.assert_array_equal(pieces, whole)


def test_schemes_that_the_cores_copy_and_score_are_the_same(native, blocks_of, monkeypatch):
    (X, y), grid = table(256), jwerm.Exponential([5, 9, 20, 40, 90])
    whole = jwerm.walk_forward(X, y, grid, keep="leverage", engine=native)
    blocks_of(64)
    monkeypatch.setattr(import_module("jwerm.api.walk_forward"), "_CELLS_TO_COPY", 128)
    monkeypatch.setattr(import_module("jwerm.api.walk_forward_risk"), "_CELLS_IN_CACHE", 128)

    pieces = jwerm.walk_forward(X, y, grid, keep="leverage", engine=native)
    risk = jwerm.walk_forward_risk(X, y, grid, engine=native)

    np.testing.assert_array_equal(pieces.predictions, whole.predictions)
    np.testing.assert_array_equal(pieces.leverage, whole.leverage)
    np.testing.assert_allclose(risk, np.nanmean((whole.predictions - y[:, None]) ** 2, axis=0))


def test_results_are_the_users_own_to_write(either_engine):
    first, second = (
        jwerm.walk_forward(*table(400), jwerm.Exponential(9), engine=either_engine) for _ in "ab"
    )
    first.predictions[:], first.shrunk[:] = 0, True
    assert second.predictions[-1] != 0
    assert not second.shrunk[-1]


@pytest.mark.parametrize("native", ["native"], indirect=True)  # CUDA compiles each shape.
def test_a_new_shape_compiles_nothing(native, caplog):
    X, y = table(400)
    jwerm.walk_forward(X, y, jwerm.Exponential(9), engine=native)
    with jax.log_compiles():
        jwerm.backtest(np.c_[X, X**2], y, jwerm.Window(range(20, 57)), engine=native)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(1)
    assert "Compiling" in caplog.text


def test_a_closed_pool_leaves_the_work_to_its_caller():
    with ThreadPoolExecutor(1) as pool:
        assert threading.get_ident() not in map_in(pool, lambda _: threading.get_ident(), "ab")
    assert map_in(pool, lambda _: threading.get_ident(), "ab") == [threading.get_ident()] * 2


def test_the_light_tools_do_not_import_jax():
    script = """
import sys
from jwerm.common import atomic, durations, prefetch, resources, text
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
