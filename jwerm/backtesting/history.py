"""Rows on their way from the table to the fits: held for the delay, then screened."""

from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.features.screen import FAR_FENCE, FENCE, FIRST_ROWS, Event, Screen, Screened, Verdict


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
    """Rows that may now be learnt from, and what is known after none, one, ... all of them."""

    start: int  # Where they begin in the history.
    rows: Reals  # Those set aside have no target.
    usual: Reals
    screened: Screened
    last_value: Reals  # Passing over absurd targets.

    @property
    def events(self) -> list[Event]:
        return self.screened.events

    def believable(self, features: Reals, after: Integers) -> tuple[Reals, Flags]:
        """Features to predict from, each row judged after so many rows; and which were clipped.

        Large values are normal in skewed data, and a linear model should extrapolate to them. So
        a value is pulled in to its fence only if it lies far beyond, or if its column has moved
        too seldom for the slope to be known.
        """
        usual, reach = self.usual[:-1], self.screened.reach[after, :-1]
        limit = np.where(self.screened.seasoned[after, :-1], FAR_FENCE / FENCE, 1) * reach
        far = np.abs(features - usual) > limit
        if far.any():
            features = np.where(far, np.clip(features, usual - reach, usual + reach), features)
        return features, np.asarray(far.any(axis=1))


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
                far = np.full((1, rows.shape[1]), np.inf)
                nothing = Screened(np.zeros(0, bool), far, far < 0, [])
                return Released(0, rows[:0], np.zeros(rows.shape[1]), nothing, np.array([np.nan]))
            self._screen, self.started = Screen(rows[first]), first[-1] + 1
            self._held = np.empty((0, rows.shape[1]))
        start, usual, screened = self._passed, self._screen.usual, self._screen.screen(rows)
        self._passed += len(rows)
        aside = [self.set_aside, start + np.flatnonzero(screened.aside)]
        for event in screened.events:
            if event.verdict is Verdict.GLITCH:
                aside.append(start + np.arange(event.row - event.length, event.row))
        self.set_aside = np.unique(np.concatenate(aside))

        targets, accepted = rows[:, -1], is_complete(rows) & ~screened.aside
        believed = accepted | (np.abs(targets - usual[-1]) <= screened.reach[1:, -1])
        last_value = self._last.after(np.where(believed, targets, np.nan))
        rows = rows.copy()
        rows[screened.aside, -1] = np.nan
        return Released(start, rows, usual, screened, last_value)
