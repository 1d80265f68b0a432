"""The default for one series, a row at a time, by plain calls to ``kernels/ffi/live.cc``."""

import ctypes
from ctypes import c_char_p, c_int64, c_void_p
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jwerm.backends import library
from jwerm.common.arrays import Reals
from jwerm.common.buffers import padded
from jwerm.numerics.layouts import INNER_MIXERS
from jwerm.numerics.problems import FilterSettings, LinearSettings
from jwerm.numerics.relu import ReluFit


class LiveState(NamedTuple):
    long_run: Reals
    fits: Reals
    mixer: Reals
    across: Reals
    final: Reals
    banks: tuple[tuple[Reals, Reals], ...]  # Each one's filters, and its mixer.


class LiveFamilies(NamedTuple):
    """The filters of a bank, and the settings of each simplex, end to end."""

    bank: FilterSettings[np.ndarray]
    within: Reals
    across: Reals


class _Job(ctypes.Structure):
    _fields_ = (
        ("level", c_char_p),
        *((name, c_int64) for name in ("features", "schemes", "experts", "baseline")),
        *((f"{name}_size", c_int64) for name in ("long_run", "mixer", "final")),
        *((name, c_int64) for name in ("filters", "banks", "delay")),
        *((name, c_void_p) for name in ("settings", "bank", "within", "across")),
        *((name, c_void_p) for name in ("lowest", "highest", "scratch")),
    )


class Live:
    """Works in place on copies of the state. The delay is the number of rows that are waiting.

    Args:
        limits: The lowest and the highest value of each feature that gets a forecast.
        waiting: For each such row: its features, target, experts' forecasts and mixers' forecasts.
            Then come the layer's forecast, two spare cells, the forecasts of each bank's filters,
            those of the families, and what the final mix took and issued.
    """

    def __init__(
        self,
        level: str,
        settings: LinearSettings[np.ndarray],
        families: LiveFamilies,
        baseline: int,
        experts: int,
        limits: Float[np.ndarray, "2 features"],
        state: LiveState,
        waiting: Float[np.ndarray, "delay cells"],
    ) -> None:
        self._call = getattr(library.load("cpu"), "jwerm_live")  # noqa: B009
        self._call.argtypes = [c_void_p] * 5
        self._call.restype = c_int64
        grid = np.column_stack(settings)
        bank = np.column_stack(families.bank)
        lowest, highest = np.array(limits, order="C")
        self._features = features = len(lowest)
        self._naive = slice(features + 1 + len(grid), features + 1 + experts)
        self._layer = slice(
            self._naive.stop + INNER_MIXERS + 1, self._naive.stop + INNER_MIXERS + 4
        )

        # The rows form a ring, with one slot for the row that is being forecast.
        self._rows = np.vstack([waiting, waiting[:1]])
        self._first = self._rows.ctypes.data
        self._stride = self._rows.strides[0]
        self._oldest = 0

        # The kernel reads one copy of the state and writes the other.
        states = [[np.array(part, order="C") for part in jax.tree.leaves(state)] for _ in range(2)]
        tables = np.array([[part.ctypes.data for part in parts] for parts in states], np.uintp)
        self._before, self._after = (table.ctypes.data for table in tables)

        job = _Job(
            level=level.encode(),
            features=features,
            schemes=len(grid),
            experts=experts,
            baseline=baseline,
            long_run_size=state.long_run.size,
            mixer_size=state.mixer.size,
            final_size=state.final.size,
            filters=len(bank),
            banks=len(state.banks),
            delay=len(waiting),
            settings=grid.ctypes.data,
            bank=bank.ctypes.data,
            within=families.within.ctypes.data,
            across=families.across.ctypes.data,
            lowest=lowest.ctypes.data,
            highest=highest.ctypes.data,
        )
        self._job = ctypes.addressof(job)
        # A job that has no scratch yet is told how many bytes it needs.
        size = self._call(self._job, self._before, self._after, self._first, self._first)
        scratch = padded(np.empty(0, np.uint8), size)
        job.scratch = scratch.ctypes.data
        # The kernel is handed addresses, so everything behind them is kept alive here.
        self._kept = states, tables, grid, bank, families, lowest, highest, job, scratch

    def forecast(
        self, features: Reals, naive: tuple[float, ...], layer: tuple[float, float, float]
    ) -> float | None:
        """Forecast the next row without moving on. None means that it needs the whole pipeline.

        ``layer`` is the layer's forecast, and the least and the largest of the known targets.
        """
        slot = (self._oldest - 1) % len(self._rows)
        self._rows[slot, : self._features] = features
        self._rows[slot, self._naive] = naive
        self._rows[slot, self._layer] = layer
        known = self._first + self._stride * self._oldest
        new = self._first + self._stride * slot
        if self._call(self._job, self._before, self._after, known, new):
            return None
        return self._rows.item(slot, -1)

    def accept(self, target: float) -> None:
        """Move on past the row that was last forecast."""
        self._rows[self._oldest - 1, self._features] = target
        self._oldest = (self._oldest + 1) % len(self._rows)
        self._before, self._after = self._after, self._before


class _ReluJob(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("features", "units", "schemes", "rows", "capacity")),
        *((name, c_void_p) for name in (*ReluFit._fields, "queries", "predictions")),
    )


class LiveRelu:
    """The first scheme of a fit on a ReLU layer, with the bits that a backtest's kernel gives."""

    def __init__(self, level: str, fit: ReluFit) -> None:
        call = getattr(library.load("cpu"), "jwerm_live_relu")  # noqa: B009
        call.argtypes, call.restype = [c_char_p, c_void_p, c_void_p], c_int64
        self._row, self._prediction = np.zeros(len(fit.mean)), np.zeros(1)
        arrays = [*map(np.ascontiguousarray, fit), self._row, self._prediction]
        sizes = len(fit.mean), len(fit.weights), 1, 1, 1
        job = _ReluJob(*sizes, *(own.ctypes.data for own in arrays))
        call = partial(call, level.encode(), ctypes.addressof(job))
        scratch = padded(np.empty(0, np.uint8), call(None))
        self._call = partial(call, scratch.ctypes.data)
        self._kept = arrays, job, scratch

    def predict(self, row: Float[np.ndarray, " features"]) -> float:
        """Predict from one row's features. A missing one gives NaN."""
        self._row[:] = row
        self._call()
        return self._prediction.item()
