"""Single rows, answered in microseconds.

A small kernel runs ahead on a copy of the state. The rows that it has taken go through the one
real sweep later, in a batch, and that gives the same numbers.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.data.rows import Rows
from jwerm.data.times import read_times
from jwerm.errors import InputError
from jwerm.history.history import Fed, History
from jwerm.history.single_row import SingleRows
from jwerm.online.timeline import BEFORE_ALL

_MOST_PENDING = 2048


class FastPath:
    """Holds a history. Its quick methods return None, and do nothing, unless all is ordinary."""

    def __init__(self, history: History) -> None:
        self._history, self._lock = history, Lock()
        self._pending: list[tuple[bytes, float, int]] = []
        self._live: SingleRows | None = None
        self._tried, self._time, self._last_allowed = False, 0, BEFORE_ALL
        self._shapes = (history.schema.width,), (1, history.schema.width)
        self._codes: frozenset[float] = frozenset()  # Rows that hold one take the long way.

    def __reduce__(self) -> tuple[Any, ...]:
        return FastPath, (self.history,)

    @property
    def history(self) -> History:
        with self._lock:
            self._catch_up()
            return self._history

    def feed(self, change: Callable[[History], Fed]) -> Fed:
        """Replace the history, one caller at a time."""
        with self._lock:
            self._catch_up()
            fed = change(self._history)
            self._history, self._live, self._tried = fed.history, None, False
            self._shapes = (fed.history.schema.width,), (1, fed.history.schema.width)
            return fed

    def forecast(self, X: Any, time: Any) -> float | None:
        with self._lock:
            row = self._row(X, time)
            return None if row is None else row[0].forecast(*row[1:])

    def add(self, X: Any, y: Any, time: Any) -> float | None:
        """Take a row, and give the forecast that it had."""
        if (type(y) is np.ndarray and y.shape == (1,)) or (type(y) is list and len(y) == 1):
            y = y[0]
        if not isinstance(y, float | int):
            return None
        with self._lock:
            row = self._row(X, time) if (time is None) == (self._history.ledger is None) else None
            if (
                row is None
                or not row[0].takes(y)
                or y in self._codes
                or (forecast := row[0].forecast(*row[1:])) is None
            ):
                return None
            live, features, self._time = row
            live.accept(y, self._time)
            self._pending.append((features.tobytes(), y, self._time))
            if len(self._pending) == _MOST_PENDING:
                self._catch_up()
            return forecast

    def _row(self, X: Any, time: Any) -> tuple[SingleRows, Reals, int] | None:
        schema = self._history.schema
        if self._history.design.makes_features:
            return None
        if type(X) is dict and schema.names and len(X) == schema.width:
            X = [X.get(name) for name in schema.names]
        if type(X) is list and len(X) == schema.width and all(isinstance(v, float) for v in X):
            X = np.array(X)
        if type(X) is not np.ndarray or X.shape not in self._shapes or X.dtype.kind != "f":
            return None
        if not self._tried:
            latest = self._history.latest
            self._live, self._tried = SingleRows.of(latest), True
            self._time, self._last_allowed = int(latest.state.timeline.cursor.time[0]), BEFORE_ALL
            self._codes = frozenset(schema.missing.spellings.tolist())
        if self._codes and not self._codes.isdisjoint(X.ravel().tolist()):
            return None
        if time is None and schema.is_time_optional and self._live and self._live.has_season:
            return None
        tick = self._time + 1
        if self._live is None or (time is not None and (tick := self._tick(time)) <= self._time):
            return None
        return self._live, X.astype(np.float64, copy=False), tick

    def _tick(self, time: Any) -> int:
        """No later than the newest if it is not a single, ordinary time on the history's clock."""
        try:
            ticks, clock = read_times(time, self._history.schema.clock)
        except InputError:
            return self._time
        if len(ticks) != 1 or clock != self._history.schema.clock:
            return self._time
        if (tick := int(ticks[0])) > self._last_allowed:
            self._last_allowed = self._history.gaps.latest_allowed(clock, self._time)
        return tick if tick <= self._last_allowed else self._time

    def _catch_up(self) -> None:
        if self._pending:
            features, targets, times = zip(*self._pending, strict=True)
            features = np.frombuffer(b"".join(features)).reshape(
                len(times), self._history.schema.width
            )
            ones, series = np.ones(len(times)), np.zeros(len(times), np.int64)
            rows = Rows(np.column_stack([features, targets]), np.array(times), series, ones, ones)
            self._history, self._pending = self._history.followed_by(rows), []
            self._live, self._tried = None, False
