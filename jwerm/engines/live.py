"""The default for one series, a row at a time, by plain calls to ``kernels/live.cc``."""

import ctypes
from ctypes import c_char_p, c_double, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Reals
from jwerm.buffers import padded
from jwerm.engines import library
from jwerm.engines.interface import Settings


class LiveState(NamedTuple):
    screen: Reals
    long_run: Reals
    fits: Reals
    mixer: Reals
    last_value: Reals


class _Job(ctypes.Structure):
    _fields_ = (
        ("level", c_char_p),
        *((name, c_int64) for name in ("features", "schemes", "baseline")),
        *((f"{name}_size", c_int64) for name in ("screen", "long_run", "mixer")),
        ("settings", c_void_p),
        ("largest", c_double),
        ("scratch", c_void_p),
    )


class Live:
    """Works in place on copies of the state. The delay is the number of rows that are waiting.

    Args:
        waiting: For each such row: its features, target, experts' forecasts and mixers' forecasts.
        largest: A feature beyond this gets no forecast.
    """

    def __init__(
        self,
        level: str,
        settings: Settings,
        baseline: int,
        features: int,
        largest: float,
        state: LiveState,
        waiting: Reals,
    ) -> None:
        self._call = getattr(library.load("cpu"), "jwerm_live")  # noqa: B009
        self._call.argtypes, self._call.restype = [c_void_p] * 5, c_int64
        self._features, self._rows = features, np.vstack([waiting, waiting[:1]])
        self._first, self._stride = self._rows.ctypes.data, self._rows.strides[0]
        self._oldest, self._asked = 0, None

        # The kernel is handed addresses, so everything behind them is kept here.
        states = [[np.array(part, order="C") for part in state] for _ in range(2)]
        tables = np.array([[part.ctypes.data for part in parts] for parts in states], np.uintp)
        grid = np.column_stack(settings)
        sizes = state.screen.size, state.long_run.size, state.mixer.size
        job = _Job(level.encode(), features, len(grid), baseline, *sizes)
        job.settings, job.largest = grid.ctypes.data, largest
        self._job = ctypes.addressof(job)
        self._before, self._after = (table.ctypes.data for table in tables)
        size = self._call(self._job, self._before, self._after, self._first, self._first)
        scratch = padded(np.empty(0, np.uint8), size)
        job.scratch = scratch.ctypes.data
        self._kept = states, tables, grid, job, scratch

    def forecast(self, features: Reals) -> float | None:
        """The next row's forecast, or None if it needs the whole machinery. Nothing moves on."""
        slot = (self._oldest - 1) % len(self._rows)
        if (asked := features.tobytes()) != self._asked:
            self._rows[slot, : self._features], self._asked = features, None
            known, new = (self._first + self._stride * row for row in (self._oldest, slot))
            if self._call(self._job, self._before, self._after, known, new):
                return None
            self._asked = asked
        return self._rows[slot, -1]

    def accept(self, target: float) -> None:
        """Move on past the row that was last forecast."""
        self._rows[self._oldest - 1, self._features] = target
        self._oldest, self._asked = (self._oldest + 1) % len(self._rows), None
        self._before, self._after = self._after, self._before
