"""Keeps absurd cells out of the default fits, and lets real changes in.

The long-run covariance never fades, so one bad cell would spoil every scheme for good. Clipping it
is not enough: 20 deviations of a target can be thousands of deviations of its noise. A row with
such a cell is therefore set aside, like a missing one.

A column's scale is the root mean square of its *departures* from its usual value, so a rare 0/1
flag has scale 1 however rare it is. Nothing here depends on a column's units or origin.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Reals, is_complete

FIRST_ROWS = 31
"""This many complete rows are judged together, since the first of them have no past."""
FENCE = 20
"""A cell is absurd beyond this many of its column's scales."""
FAR_FENCE = 1000
"""Up to this many, a value is still predicted from, and a rare feature may explain a target."""
RARE = 0.1
"""A feature is rare if it has departed in no more than this share of the rows."""
CONFIRMATIONS = 3
"""So many absurd departures in succession are a change, and the fence moves out to hold them."""
TRIAL = 250
"""A change that goes back within this many rows was a glitch after all."""
RETRACTION = 100
"""A column's first departure cannot be judged. It is taken back if so many times the second."""

_ROWS_AT_ONCE = 1024


class Verdict(Enum):
    """What the fits must do before they learn from a row."""

    CHANGE = auto()  # Remember how things stand, in case this is a glitch.
    GLITCH = auto()  # Go back to how they stood then.
    RETRACT = auto()  # Make it as if the column had been constant until now.


class Event(NamedTuple):
    row: int
    verdict: Verdict
    column: int = -1  # The one to retract.
    length: int = 0  # Of a glitch, which ends just before the row.


class Screened(NamedTuple):
    """Rows as judged. The arrays by column hold what is known after none, one, ... all of them."""

    aside: Flags  # (rows,)
    reach: Reals  # How far from its usual value a cell may lie without being absurd.
    seasoned: Flags  # Whether the column has departed often enough to extrapolate from.
    events: list[Event]


class Screen:
    """Judges each row by those before it. Incomplete rows are passed over."""

    def __init__(self, first_rows: Reals) -> None:
        # Start from medians, which no one cell can move.
        self.usual: Reals = np.median(first_rows, axis=0)
        squares = self._squared_departures(first_rows)
        departures = np.count_nonzero(squares, axis=0)
        middle = len(squares) - 1 - departures // 2
        typical = np.take_along_axis(np.sort(squares, axis=0), middle[None], axis=0)[0]
        self._departures = np.where(departures > 1, departures, 0.0)
        # Squared departures, clipped to the fence. A normal median square is 0.455 of the mean.
        self._squares = typical / 0.455 * self._departures
        self._run = np.zeros_like(self.usual)  # Absurd departures since the last ordinary one.
        self._blamed = np.zeros(len(self.usual), bool)  # Has departed beside an absurd target.
        self._rows = self._complete = 0
        # The change on trial: where it began, and its columns' fences and sums before it.
        self._trial_from, self._trial_fence = -TRIAL, np.zeros_like(self.usual)
        self._trial_squares, self._trial_departures = self._squares, self._departures

    def screen(self, rows: Reals) -> Screened:
        complete = is_complete(rows)
        new = self._squared_departures(np.where(complete[:, None], rows, self.usual))
        shape = len(rows) + 1, len(self.usual)
        result = Screened(np.zeros(len(rows), bool), np.empty(shape), np.empty(shape, bool), [])
        done = 0
        while True:
            # Assume that the next rows are ordinary, and keep the sums up to the first that is not.
            ahead = new[done : done + _ROWS_AT_ONCE]
            squares = np.cumsum(np.vstack([self._squares, ahead]), axis=0)
            departures = np.cumsum(np.vstack([self._departures, ahead > 0]), axis=0)
            run = np.where(departures > self._departures, 0, self._run)
            with np.errstate(divide="ignore", invalid="ignore"):
                fence = np.where(departures > 0, FENCE**2 * squares / departures, np.inf)
            retracts = (departures[:-1] == 1) & (ahead > 0) & (RETRACTION**2 * ahead < squares[:-1])
            returns = self._returns(ahead, complete[done:])
            odd = np.flatnonzero((ahead > fence[:-1]) | retracts)[:1] // len(self.usual)
            row = int(np.append(odd, returns).min())

            at, known = slice(done, done + row + 1), slice(row + 1)
            expectant = run[known] >= CONFIRMATIONS - 1
            result.reach[at] = np.where(expectant, np.inf, np.sqrt(fence[known]))
            result.seasoned[at] = departures[known] >= FIRST_ROWS
            self._squares, self._departures, self._run = squares[row], departures[row], run[row]
            self._rows += row
            self._complete += np.count_nonzero(complete[done : done + row])
            done += row
            if done == len(rows):
                return result
            if row == len(ahead):
                continue
            if row == returns:
                length = self._rows - self._trial_from
                result.events.append(Event(done, Verdict.GLITCH, length=length))
                self._end_trial()
                continue  # The row is judged afresh, by the old fences.
            result.aside[done], changed = self._judge(ahead[row], fence[row], retracts[row])
            columns = np.flatnonzero(retracts[row]).tolist()
            result.events.extend(Event(done, Verdict.RETRACT, column) for column in columns)
            if changed:
                result.events.append(Event(done, Verdict.CHANGE))
            done += 1

    def _squared_departures(self, rows: Reals) -> Reals:
        squares = (rows - self.usual) ** 2
        return np.where(squares > (1e-15 * self.usual) ** 2, squares, 0)  # Not the last bit.

    def _returns(self, ahead: Reals, complete: Flags) -> int:
        """The first row in which the columns on trial are all back, or else the number of rows."""
        ahead_in_time = ahead[: max(self._trial_from + TRIAL - self._rows, 0)]
        on_trial = self._trial_fence > 0
        back = (ahead_in_time[:, on_trial] <= self._trial_fence[on_trial]).all(axis=1)
        return int(np.append(np.flatnonzero(back & complete[: len(ahead_in_time)]), len(ahead))[0])

    def _end_trial(self) -> None:
        # Each value of the glitch counts as one on the fence, so that what keeps recurring gets in.
        clipped = self._trial_fence * (self._departures - self._trial_departures)
        self._squares = np.where(clipped > 0, self._trial_squares + clipped, self._squares)
        self._trial_from = -TRIAL

    def _judge(self, new: Reals, fence: Reals, retracts: Flags) -> tuple[bool, bool]:
        """Take in an unusual row. Returns whether it is set aside, and whether a trial begins."""
        absurd = new > fence
        if absurd[-1]:
            # A holiday may explain a large target, and any target at all the second time.
            rare = ((new > 0) & (self._departures <= RARE * self._complete))[:-1]
            near = new[-1] <= (FAR_FENCE / FENCE) ** 2 * fence[-1]
            absurd[-1] = not (rare & (near | self._blamed[:-1])).any()
            self._blamed = self._blamed | np.append(rare, False)
        run = np.where(absurd, self._run + 1, np.where(new > 0, 0, self._run))
        confirmed = run >= CONFIRMATIONS
        aside = bool((absurd & ~confirmed).any())
        # A trial begins one row early, when forecasts start to believe the change. A scale that
        # rests on one or two departures is no ground for calling anything a glitch.
        tried = (
            absurd & (run >= CONFIRMATIONS - 1) & (self._departures - self._run >= CONFIRMATIONS)
        )
        begins = bool(tried.any()) and self._rows >= self._trial_from + TRIAL
        if begins:
            self._trial_from, self._trial_fence = self._rows, np.where(tried, fence, 0)
            self._trial_squares, self._trial_departures = self._squares, self._departures

        self._departures = np.where(retracts, 1, self._departures + (new > 0))
        squares = np.where(retracts, 0, self._squares) + np.where(absurd, fence, new)
        self._squares = np.where(confirmed, self._departures * new * (2 / FENCE) ** 2, squares)
        self._run = np.where(confirmed, 0, run)
        self._rows, self._complete = self._rows + 1, self._complete + 1
        return aside, begins
