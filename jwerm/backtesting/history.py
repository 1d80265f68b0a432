"""Rows on their way from the table to the fits: held for the delay, then screened."""

from typing import NamedTuple

import numpy as np

from jwerm.arrays import Integers, Reals, is_complete
from jwerm.features.screen import FIRST_ROWS, Screen


class WarmUp:
    """Finds when scoring starts: once more than ``max(30, 2p)`` complete rows are in the fit.

    ``p`` counts the features that have varied so far.
    """

    def __init__(self) -> None:
        self.rows: float = np.inf  # How many rows the fit must hold.
        self._seen = self._complete = 0
        self._first: Reals | None = None
        self._varied: np.ndarray | bool = False

    def watch(self, rows: Reals) -> None:
        if self.rows < np.inf:
            return
        at = np.flatnonzero(is_complete(rows))
        if at.size:
            features = rows[at, :-1]
            self._first = features[0] if self._first is None else self._first
            varied = np.logical_or.accumulate(features != self._first) | self._varied
            needed = np.maximum(FIRST_ROWS, 2 * varied.sum(axis=1) + 1)
            enough = at[self._complete + 1 + np.arange(at.size) >= needed]
            self.rows = self._seen + enough[0] + 1 if enough.size else np.inf
            self._varied = varied[-1]
        self._seen, self._complete = self._seen + len(rows), self._complete + at.size


class LastValue:
    """The newest target that is known."""

    def __init__(self) -> None:
        self._value = np.nan

    def after(self, targets: Reals) -> Reals:
        """Its value after none, one, ... all of these targets."""
        values = np.append(self._value, targets)
        values = values[np.maximum.accumulate(np.arange(len(values)) * ~np.isnan(values))]
        self._value = values[-1]
        return values


class Released(NamedTuple):
    """Rows that may now be learnt from."""

    start: int  # Where they begin in the history.
    rows: Reals  # Those set aside have no target.
    low: Reals  # (rows + 1, features): the fences after none, one, ... all of them.
    high: Reals
    last_value: Reals  # (rows + 1,), passing over absurd targets.
    retractions: list[tuple[int, int, float]]  # (row, column, the column's usual value).


class Screening:
    """Feeds the screen, holding rows back until there are enough to start it."""

    def __init__(self, columns: int) -> None:
        self.started: float = np.inf  # How many rows were known when it could start.
        self.set_aside: Integers = np.empty(0, dtype=np.int64)
        self._screen: Screen | None = None
        self._held, self._passed = np.empty((0, columns)), 0
        self._last = LastValue()

    def release(self, rows: Reals) -> Released:
        if self._screen is None:
            rows = self._held = np.vstack([self._held, rows])
            first = np.flatnonzero(is_complete(rows))[:FIRST_ROWS]
            if len(first) < FIRST_ROWS:
                far = np.full((1, rows.shape[1] - 1), np.inf)
                return Released(0, rows[:0], -far, far, np.array([np.nan]), [])
            self._screen, self.started = Screen.start(rows[first]), first[-1] + 1
            self._held = np.empty((0, rows.shape[1]))
        start, usual = self._passed, self._screen.usual
        self._screen, (aside, reach, retractions) = self._screen.screen(rows)
        self._passed += len(rows)
        self.set_aside = np.append(self.set_aside, start + np.flatnonzero(aside))

        targets = rows[:, -1]
        believed = (np.abs(targets - usual[-1]) <= reach[1:, -1]) | (is_complete(rows) & ~aside)
        last_value = self._last.after(np.where(believed, targets, np.nan))
        rows = rows.copy()
        rows[aside, -1] = np.nan
        retractions = [(row, column, usual[column]) for row, column in retractions]
        low, high = usual[:-1] - reach[:, :-1], usual[:-1] + reach[:, :-1]
        return Released(start, rows, low, high, last_value, retractions)
