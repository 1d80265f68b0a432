"""Judges the times of single rows, which come one after another."""

import numpy as np

from jwerm.data.columns import Columns
from jwerm.data.design import holes
from jwerm.data.design.frame import Earlier
from jwerm.data.design.revising import is_troubled
from jwerm.data.rows import Data, Schema
from jwerm.data.times import number_of, read_one_time
from jwerm.history.history import History

_PERIODS_AHEAD = 256


class NextTimes:
    """Follows a history of one series that has times.

    Most rows fall in the calendar's next period, where there is nothing to say of them. So those
    periods are listed ahead, and only the other rows meet the checks of the calendar.
    """

    def __init__(self, history: History, newest: int) -> None:
        assert history.schema.clock is not None
        self._schema, self._clock = history.schema, history.schema.clock
        self._design = history.design
        self._position = number_of if self._clock.kind == "numbers" else int
        self._longest_gap = history.gaps.longest_ordinary(self._clock)
        self._newest = newest
        self._due: list[float] = []  # The positions of the next periods, the soonest last.
        calendar = self._design.calendar
        # Two times that are each nearer than this to their periods cannot slip between them.
        self._slack = calendar.step / 3 if calendar and not calendar.in_months else 0

    def tick(self, time: object) -> int | None:
        """Read a time on the history's clock, if it follows the newest by a usual gap."""
        tick = read_one_time(time, self._clock)
        if tick is None:
            return None
        gap = self._position(tick) - self._position(self._newest)
        return tick if 0 < gap <= self._longest_gap else None

    def cautions(self, tick: int) -> list[str] | None:
        """Say what there is to say of a row at a tick, or give None if the calendar may change."""
        design = self._design
        if design.rhythm_since and not design.is_settled:
            return None
        if design.calendar is None or self._is_due(tick):
            return []
        data, newest = only_times(self._schema, np.array([tick])), np.array([self._newest])
        if not design.is_settled or is_troubled(design.calendar, data, Earlier(newest)):
            return None
        return holes.of_later_rows(data, design.calendar, newest)

    def accept(self, tick: int) -> None:
        """Move on past a row."""
        if self._due and abs(self._position(tick) - self._due.pop()) >= self._slack:
            self._due = []
        self._newest = tick

    def _is_due(self, tick: int) -> bool:
        self._due = self._due or self._next_periods()
        return bool(self._due) and abs(self._position(tick) - self._due[-1]) < self._slack

    def _next_periods(self) -> list[float]:
        """List them up to any change of the clocks, if the newest time is near its own period."""
        calendar, newest = self._design.calendar, np.full(_PERIODS_AHEAD, self._newest)
        assert calendar is not None
        ticks = calendar.following(newest, np.arange(_PERIODS_AHEAD))
        # A time anywhere near a period must have the offset that the newest has.
        near = ticks[:, None] + int(self._slack) * np.array([-1, 1])
        offsets = self._clock.local(near.ravel()).reshape(near.shape) - near
        is_steady = np.logical_and.accumulate((offsets == offsets[0, 0]).all(axis=1))
        due = list(map(self._position, ticks[is_steady].tolist()))
        is_near = due and abs(self._position(self._newest) - due[0]) < self._slack
        return due[:0:-1] if is_near else []


def only_times(schema: Schema, ticks: np.ndarray) -> Data:
    """Make rows of one series for the calendar's checks, which read nothing but their times."""
    blank = Columns("y", np.full((len(ticks), 1), np.nan), len(ticks))
    return Data(Columns("X", (), len(ticks)), blank, schema, ticks)
