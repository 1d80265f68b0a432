"""Keeps absurd cells out of the default fits, and lets real changes in.

The long-run covariance never fades, so one bad cell would spoil every scheme for good. Clipping it
is not enough: 20 deviations of a target can be thousands of deviations of its noise. A row with
such a cell is therefore set aside, like a missing one.

A column's scale is the root mean square of its *departures* from its usual value, so a rare 0/1
flag has scale 1 however rare it is. Nothing here depends on a column's units or origin.
"""

from typing import NamedTuple

import numpy as np

from jwerm.arrays import Flags, Reals, is_complete

FIRST_ROWS = 31
"""This many complete rows are judged together, since the first of them have no past."""
FENCE = 20
"""A cell is absurd beyond this many of its column's scales."""
RARE = 0.1
"""A feature is rare if it has departed in no more than this share of the rows."""
RARE_FENCE = 2000
"""The target's fence in a row where a rare feature departs: a holiday may explain anything."""
CONFIRMATIONS = 3
"""So many absurd departures in a row are a real change, and the fence moves out to hold them."""
RETRACTION = 100
"""A column's first departure cannot be judged. It is taken back if so many times the second."""

_ROWS_AT_ONCE = 1024


class Screened(NamedTuple):
    aside: Flags  # (rows,)
    reach: Reals  # (rows + 1, columns): how far from usual a value may lie after so many rows.
    retractions: list[tuple[int, int]]  # (row, column): the column was constant before that row.


class Screen(NamedTuple):
    """What is known of each column."""

    usual: Reals
    squares: Reals  # Sum of the squared departures, each clipped to the fence.
    departures: Reals
    run: Reals  # Absurd departures since the last ordinary one.
    rows: float = 0

    @classmethod
    def start(cls, first_rows: Reals) -> "Screen":
        """Judge by medians, which no one cell can move."""
        usual = np.median(first_rows, axis=0)
        squares = _squared_departures(first_rows, usual)
        departures = np.count_nonzero(squares, axis=0)
        middle = len(squares) - 1 - departures // 2
        typical = np.take_along_axis(np.sort(squares, axis=0), middle[None], axis=0)[0]
        departures = np.where(departures > 1, departures, 0.0)
        # For a normal column the median square is 0.455 of the mean square.
        return cls(usual, typical / 0.455 * departures, departures, np.zeros_like(usual))

    def screen(self, rows: Reals) -> tuple["Screen", Screened]:
        """Judge each row by those before it. Incomplete rows are passed over."""
        complete = is_complete(rows)
        new = _squared_departures(np.where(complete[:, None], rows, self.usual), self.usual)
        counts = self.rows + np.append(0, np.cumsum(complete))
        result = Screened(np.zeros(len(rows), bool), np.empty((len(rows) + 1, len(self.usual))), [])
        state, done = self, 0
        while True:
            # Assume that the next rows are ordinary, and keep the sums up to the first that is not.
            ahead = new[done : done + _ROWS_AT_ONCE]
            squares = np.cumsum(np.vstack([state.squares, ahead]), axis=0)
            departures = np.cumsum(np.vstack([state.departures, ahead > 0]), axis=0)
            run = np.where(departures > state.departures, 0, state.run)
            with np.errstate(divide="ignore", invalid="ignore"):
                fence = np.where(departures > 0, FENCE**2 * squares / departures, np.inf)
            absurd = ahead > fence[:-1]
            for row in np.flatnonzero(absurd[:, -1]):
                rare = (ahead[row] > 0) & (departures[row] <= RARE * counts[done + row])
                if rare[:-1].any() and ahead[row, -1] * (FENCE / RARE_FENCE) ** 2 <= fence[row, -1]:
                    absurd[row, -1] = False
                else:
                    break
            retracts = (departures[:-1] == 1) & (ahead > 0) & (RETRACTION**2 * ahead < squares[:-1])
            events = np.flatnonzero(absurd | retracts)
            row = events[0] // len(self.usual) if events.size else len(ahead)
            open_ = run[: row + 1] >= CONFIRMATIONS - 1
            result.reach[done : done + row + 1] = np.where(open_, np.inf, np.sqrt(fence[: row + 1]))
            state = Screen(self.usual, squares[row], departures[row], run[row], counts[done + row])
            done += row
            if done == len(rows):
                return state, result
            if events.size:
                state = state._after(ahead[row], fence[row], absurd[row], retracts[row])
                result.aside[done] = (absurd[row] & (state.run > 0)).any()
                result.retractions.extend((done, j) for j in np.flatnonzero(retracts[row]))
                done += 1

    def _after(self, new: Reals, fence: Reals, absurd: Flags, retracts: Flags) -> "Screen":
        run = np.where(absurd, self.run + 1, np.where(new > 0, 0, self.run))
        departures = np.where(retracts, 1, self.departures + (new > 0))
        squares = np.where(retracts, 0, self.squares) + np.where(absurd, fence, new)
        confirmed = run >= CONFIRMATIONS
        squares = np.where(confirmed, departures * new * (2 / FENCE) ** 2, squares)
        return Screen(self.usual, squares, departures, np.where(confirmed, 0, run), self.rows + 1)


def _squared_departures(rows: Reals, usual: Reals) -> Reals:
    squares = (rows - usual) ** 2
    return np.where(squares > (1e-15 * usual) ** 2, squares, 0)  # The last bit is no departure.
