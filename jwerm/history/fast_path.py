"""Answers single rows in microseconds.

A small kernel runs ahead on a copy of the state. The rows that it has taken go through the
pipeline later, in a batch, and that gives the same numbers.
"""

from collections.abc import Callable
from threading import Lock

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.data.rows import Rows
from jwerm.data.times import read_times
from jwerm.errors import InputError
from jwerm.history import rewinding
from jwerm.history.adding import Update, add_ordinary
from jwerm.history.history import History
from jwerm.history.single_row import SingleRows
from jwerm.online.timeline import BEFORE_ALL

_MOST_PENDING = 2048


class FastPath:
    """Holds a history, for one caller at a time.

    `forecast` and `add` take a user's arguments unchecked. They return None, and do nothing,
    unless those are one ordinary row.
    """

    def __init__(self, history: History) -> None:
        self._lock = Lock()
        self._start_from(history)

    def __reduce__(self) -> tuple[type["FastPath"], tuple[History]]:
        return FastPath, (self.history,)

    @property
    def history(self) -> History:
        with self._lock:
            self._catch_up()
            return self._history

    def trimmed(self) -> History:
        """Give the history for a file, with few rows beyond its reach. The kernel's copy stays."""
        with self._lock:
            self._catch_up()
            self._history = rewinding.trimmed(self._history, rewinding.SURPLUS_IN_FILE)
            return self._history

    def update(self, change: Callable[[History], Update]) -> Update:
        """Replace the history by what a function makes of it."""
        with self._lock:
            self._catch_up()
            update = change(self._history)
            self._start_from(update.history)
            return update

    def forecast(self, X: object, time: object) -> float | None:
        with self._lock:
            row = self._ordinary_row(X, time)
            if row is None:
                return None
            single_rows, features, tick = row
            return single_rows.forecast(features, tick)

    def add(self, X: object, y: object, time: object) -> float | None:
        """Take a row, and give the forecast that it had."""
        if (type(y) is np.ndarray and y.shape == (1,)) or (type(y) is list and len(y) == 1):
            y = y[0]
        if not isinstance(y, float | int):
            return None
        with self._lock:
            if (time is None) != (self._history.log is None):
                return None
            row = self._ordinary_row(X, time)
            if row is None:
                return None
            single_rows, features, tick = row
            if not single_rows.takes(y) or y in self._codes:
                return None
            forecast = single_rows.forecast(features, tick)
            if forecast is None:
                return None
            single_rows.accept(y, tick)
            self._newest_tick = tick
            self._pending.append((features.tobytes(), y, tick))
            if len(self._pending) == _MOST_PENDING:
                self._catch_up()
            return forecast

    def _start_from(self, history: History) -> None:
        self._history = history
        self._pending: list[tuple[bytes, float, int]] = []
        self._row_shapes = (history.schema.width,), (1, history.schema.width)
        self._is_prepared = False
        self._single_rows: SingleRows | None = None

    def _prepare(self) -> None:
        """Copy the state for the kernel. That waits until a single row first comes."""
        latest = self._history.latest
        self._single_rows = SingleRows.of(latest)
        self._newest_tick = int(latest.state.timeline.cursor.time[0])
        self._last_allowed_tick = BEFORE_ALL
        self._codes = frozenset(latest.schema.missing.spellings.tolist())
        self._is_prepared = True

    def _ordinary_row(self, X: object, time: object) -> tuple[SingleRows, Reals, int] | None:
        """Give what can forecast a row, with the row's features and its tick."""
        schema = self._history.schema
        if self._history.design.makes_features:
            return None
        if type(X) is dict and schema.names and len(X) == schema.width:
            X = [X.get(name) for name in schema.names]
        if type(X) is list and len(X) == schema.width and all(isinstance(v, float) for v in X):
            X = np.array(X)
        if type(X) is not np.ndarray or X.shape not in self._row_shapes or X.dtype.kind != "f":
            return None
        if not self._is_prepared:
            self._prepare()
        single_rows = self._single_rows
        if single_rows is None:
            return None
        if self._codes and not self._codes.isdisjoint(X.ravel().tolist()):
            return None
        if time is None and schema.is_time_optional and single_rows.has_season:
            return None
        tick = self._newest_tick + 1 if time is None else self._ordinary_tick(time)
        if tick is None:
            return None
        return single_rows, X.astype(np.float64, copy=False), tick

    def _ordinary_tick(self, time: object) -> int | None:
        """Read a single time on the history's clock, if it follows the newest by a usual gap."""
        try:
            ticks, clock = read_times(time, self._history.schema.clock)
        except InputError:
            return None
        if len(ticks) != 1 or clock != self._history.schema.clock:
            return None
        tick = int(ticks[0])
        if tick > self._last_allowed_tick:
            self._last_allowed_tick = self._history.gaps.latest_allowed(clock, self._newest_tick)
        return tick if self._newest_tick < tick <= self._last_allowed_tick else None

    def _catch_up(self) -> None:
        """Take the rows that only the kernel has seen through the pipeline."""
        if not self._pending:
            return
        features, targets, ticks = zip(*self._pending, strict=True)
        count = len(ticks)
        features = np.frombuffer(b"".join(features)).reshape(count, self._history.schema.width)
        rows = Rows(
            values=np.column_stack([features, targets]),
            time=np.array(ticks),
            series=np.zeros(count, np.int64),
            weights=np.ones(count),
            score_weights=np.ones(count),
        )
        self._start_from(add_ordinary(self._history, rows))
