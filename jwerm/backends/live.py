"""The default for one series, a row at a time, by plain calls to ``kernels/ffi/live.cc``."""

import ctypes
from ctypes import c_char_p, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from jwerm.backends import library
from jwerm.common.arrays import Reals
from jwerm.common.buffers import padded
from jwerm.numerics.problems import LinearSettings


class LiveState(NamedTuple):
    long_run: Reals
    fits: Reals
    mixer: Reals


class _Job(ctypes.Structure):
    _fields_ = (
        ("level", c_char_p),
        *((name, c_int64) for name in ("features", "schemes", "experts", "baseline")),
        *((f"{name}_size", c_int64) for name in ("long_run", "mixer")),
        *((name, c_void_p) for name in ("settings", "lowest", "highest", "scratch")),
    )


class Live:
    """Works in place on copies of the state. The delay is the number of rows that are waiting.

    Args:
        limits: Shape (2, features). A feature outside these gets no forecast.
        waiting: For each such row: its features, target, experts' forecasts and mixers' forecasts.
    """

    def __init__(
        self,
        level: str,
        settings: LinearSettings,
        baseline: int,
        experts: int,
        limits: Reals,
        state: LiveState,
        waiting: Reals,
    ) -> None:
        self._call = getattr(library.load("cpu"), "jwerm_live")  # noqa: B009
        self._call.argtypes, self._call.restype = [c_void_p] * 5, c_int64
        features, limits = limits.shape[1], np.array(limits, order="C")
        self._features, self._rows = features, np.vstack([waiting, waiting[:1]])
        self._first, self._stride = self._rows.ctypes.data, self._rows.strides[0]
        self._oldest, self._asked = 0, None

        # The kernel is handed addresses, so everything behind them is kept here.
        states = [[np.array(part, order="C") for part in state] for _ in range(2)]
        tables = np.array([[part.ctypes.data for part in parts] for parts in states], np.uintp)
        grid = np.column_stack(settings)
        sizes = state.long_run.size, state.mixer.size
        job = _Job(level.encode(), features, len(grid), experts, baseline, *sizes)
        job.settings, job.lowest, job.highest = (part.ctypes.data for part in (grid, *limits))
        self._naive = slice(features + 1 + len(grid), features + 1 + experts)
        self._job = ctypes.addressof(job)
        self._before, self._after = (table.ctypes.data for table in tables)
        size = self._call(self._job, self._before, self._after, self._first, self._first)
        scratch = padded(np.empty(0, np.uint8), size)
        job.scratch = scratch.ctypes.data
        self._kept = states, tables, grid, limits, job, scratch

    def forecast(self, features: Reals, naive: tuple[float, ...]) -> float | None:
        """The next row's forecast, or None if it needs the whole machinery. Nothing moves on."""
        slot = (self._oldest - 1) % len(self._rows)
        if (asked := (features.tobytes(), naive)) != self._asked:
            self._rows[slot, : self._features], self._asked = features, None
            self._rows[slot, self._naive] = naive
            known, new = (self._first + self._stride * row for row in (self._oldest, slot))
            if self._call(self._job, self._before, self._after, known, new):
                return None
            self._asked = asked
        return self._rows.item(slot, -1)

    def accept(self, target: float) -> None:
        """Move on past the row that was last forecast."""
        self._rows[self._oldest - 1, self._features] = target
        self._oldest, self._asked = (self._oldest + 1) % len(self._rows), None
        self._before, self._after = self._after, self._before
