"""Answers single rows in microseconds.

A small kernel runs ahead on a copy of the state. The rows that it has taken go through the
pipeline later, in a batch, and that gives the same numbers.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from threading import Lock

import numpy as np

from jwerm.data.design.revising import revised
from jwerm.data.rows import Rows
from jwerm.history import rewinding
from jwerm.history.adding import Update, add_ordinary
from jwerm.history.history import History
from jwerm.history.next_times import NextTimes, only_times
from jwerm.history.row_reader import RowReader
from jwerm.history.single_row import ForecastRow, SingleRows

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

    @property
    def levels(self) -> tuple[float, ...]:
        """Those of the intervals. Asking does not make the pipeline catch up."""
        return self._history.pipeline.recipe.levels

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

    def forecast(self, X: object, time: object) -> ForecastRow | None:
        with self._lock:
            row = self._reader.read(X, math.nan, time)
            if row is None or (single_rows := self._prepared()) is None:
                return None
            is_undated = row.time is None and self._history.schema.is_time_optional
            if is_undated and single_rows.has_season:
                return None
            tick = self._tick(row.time)
            return None if tick is None else single_rows.forecast(row.features, tick)

    def add(self, X: object, y: object, time: object) -> tuple[ForecastRow, list[str]] | None:
        """Take a row, and give what was issued for it and the cautions about it."""
        with self._lock:
            row = self._reader.read(X, y, time)
            if row is None or (single_rows := self._prepared()) is None:
                return None
            times, tick = self._times, self._tick(row.time)
            if tick is None or (times and row.time is None) or not single_rows.takes(row.target):
                return None
            cautions = times.cautions(tick) if times else []
            if cautions is None or (issued := single_rows.forecast(row.features, tick)) is None:
                return None
            single_rows.accept(row.target, tick)
            if times:
                times.accept(tick)
            self._newest_tick = tick
            self._pending.append((row.features.tobytes(), row.target, tick))
            if len(self._pending) == _MOST_PENDING:
                self._catch_up()
            return issued, cautions

    def _start_from(self, history: History) -> None:
        self._history = history
        self._pending: list[tuple[bytes, float, int]] = []
        self._reader = RowReader(history.schema)
        self._is_prepared = history.design.makes_features
        self._single_rows: SingleRows | None = None

    def _prepared(self) -> SingleRows | None:
        """Give what forecasts single rows. The state is copied only when the first one comes."""
        if not self._is_prepared:
            latest = self._history.latest
            self._single_rows = SingleRows.of(latest)
            self._newest_tick = int(latest.state.timeline.cursor.time[0])
            self._times = NextTimes(latest, self._newest_tick) if latest.schema.clock else None
            self._is_prepared = True
        return self._single_rows

    def _tick(self, time: object) -> int | None:
        if time is None:
            return self._newest_tick + 1
        return self._times.tick(time) if self._times else None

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
        history = self._history
        if history.schema.clock and not history.design.is_settled:
            times = only_times(history.schema, rows.time)
            history = replace(history, design=revised(history.design, times, history.earlier)[0])
        self._start_from(add_ordinary(history, rows))
