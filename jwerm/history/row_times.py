"""The series, times and targets of some rows, which tell the long gaps and the open rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers
from jwerm.data.rows import Rows
from jwerm.online.timeline import BEFORE_ALL


@dataclass(frozen=True)
class RowTimes:
    """The rows may be in any order.

    They are only read through `pieces` and `distinct`, so that a subclass can stand for more rows
    than fit in memory.
    """

    series: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    target: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, rows: Rows) -> "RowTimes":
        return cls(rows.series, rows.time, rows.values[:, -1])

    def slices(self, count: int) -> Iterator[slice]:
        """Cover so many places with runs that are short enough to work on at once."""
        if count:
            yield slice(0, count)

    def distinct(self) -> Integers:
        """Give the distinct times, ascending."""
        return np.unique(self.time)

    def pieces(self) -> Iterator["RowTimes"]:
        for at in self.slices(len(self.time)):
            yield RowTimes(self.series[at], self.time[at], self.target[at])

    def last_target_up_to(self, limit: int) -> int:
        """Give the last time that has a target and is no later than a limit, or ``BEFORE_ALL``."""
        last = BEFORE_ALL
        for piece in self.pieces():
            is_eligible = (piece.time <= limit) & ~np.isnan(piece.target)
            last = int(piece.time.max(initial=last, where=is_eligible))
        return last

    def series_at(self, time: int) -> list[int]:
        """List the series that have a row at a time, in the order of those rows."""
        found = (piece.series[piece.time == time].tolist() for piece in self.pieces())
        return list(dict.fromkeys(chain.from_iterable(found)))
