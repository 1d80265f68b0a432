"""Small facts about each series' past: whether it has warmed up, and its extremes."""

from typing import NamedTuple, TypeVar, cast

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.ragged import Ragged, Running
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.screen.screen import NEVER

T = TypeVar("T")
Count = TypeVar("Count", int, Integers)


def rows_to_warm_up(features: Count) -> Count:
    """Give the complete rows that a fit must hold before it is scored."""
    return cast(Count, np.maximum(FIRST_ROWS, 2 * features + 1))


class WarmUp(NamedTuple):
    """Finds when scoring starts: once more than ``max(30, 2p)`` complete rows are in the fit.

    ``p`` counts the features that have varied so far.
    """

    rows: Integers  # How many rows the fit must hold.
    complete: Integers
    first: Reals  # The features of the first complete row,
    varied: Flags  # and which of them have been different since.

    @classmethod
    def init(cls, features: int, series: int) -> "WarmUp":
        first = np.zeros((series, features))
        return cls(np.full(series, NEVER), np.zeros(series, np.int64), first, first != 0)

    def after(self, new: Ragged[Reals], passed: Integers) -> "WarmUp":
        """Take these rows, which follow ``passed`` others."""
        cold = self.rows == NEVER
        if not new.counts[cold].any():
            return self
        series = ragged.owners(new.counts)
        complete = is_complete(new.rows) & cold[series]
        rank = ragged.tally(complete, new.counts, self.complete)
        at = np.flatnonzero(complete & (rank <= rows_to_warm_up(self.first.shape[1])))
        series, rank, features = series[at], rank[at], new.rows[at, :-1]
        counts, first = np.bincount(series, minlength=len(cold)), self.first.copy()
        first[series[rank == 1]] = features[rank == 1]
        varied = ragged.tally(features != first[series], counts, self.varied) > 0
        enough = rank >= rows_to_warm_up(varied.sum(axis=1))
        rows, place = self.rows.copy(), at + (passed - ragged.starts(new.counts))[series]
        np.minimum.at(rows, series[enough], place[enough] + 1)
        return WarmUp(rows, self.complete + counts, first, ragged.last(varied, counts, self.varied))


def newest(
    before: T, new: Ragged[T], valid: Flags, known: Integers, series: Integers
) -> tuple[T, T]:
    """Find each series' newest valid row, and the newest that each query knows."""
    rows = ragged.concatenate(new.rows, before)
    latest, starts = np.append(ragged.latest(valid, new.counts), -1), ragged.starts(new.counts)

    def after(count: Integers, series: Integers) -> T:
        at = np.where(count > 0, latest[starts[series] + count - 1], -1)
        return ragged.select(rows, np.where(at < 0, len(valid) + series, at))

    return after(new.counts, np.arange(len(new.counts))), after(known, series)


class Extremes(NamedTuple):
    """The least and the largest target that each model knows, or that each row's did."""

    least: Reals
    largest: Reals

    @classmethod
    def init(cls, models: int) -> "Extremes":
        return cls._make(np.full((2, models), np.nan))

    def step(
        self, targets: Ragged[Reals], known: Integers, models: Integers
    ) -> tuple["Extremes", "Extremes"]:
        """Take the new targets. Also give the extremes of those that each query knows."""
        least, largest = (
            Running.of(extreme, before, targets)
            for extreme, before in zip((np.fmin, np.fmax), self, strict=True)
        )
        each = Extremes(least.after(known, models), largest.after(known, models))
        return Extremes(least.last, largest.last), each

    @property
    def floor(self) -> Reals:
        """No forecast is negative while no target has been."""
        return np.where(self.least >= 0, 0, -np.inf)

    @property
    def ceiling(self) -> Reals:
        """On an unfamiliar row, a log link can predict any multiple of what has ever been seen."""
        return np.where(self.largest > 0, 10 * self.largest, np.inf)
