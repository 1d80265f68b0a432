"""What a history keeps so that it can run its latest rows again: an earlier state, and the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.rows import Rows
from jwerm.history.reach import Reach
from jwerm.history.row_log import RowLog
from jwerm.online.forecasting import ForecastState


class Snapshot(NamedTuple):
    """A history's state and log at one moment."""

    state: ForecastState
    log: RowLog


class KeptRows(NamedTuple):
    """Closed rows in the order in which they closed. See `IndexedRows` for the other fields."""

    rows: Rows
    step: Int[np.ndarray, " rows"]
    number: Int[np.ndarray, " rows"]


class NextStart(NamedTuple):
    """A later snapshot, and how many of the kept rows it has taken."""

    snapshot: Snapshot
    taken: int


@dataclass(frozen=True)
class Kept:
    """It holds all the closed rows within reach, and may hold some older ones.

    Attributes:
        start: The history before the rows.
        next_start: It takes the place of ``start`` once its rows are all beyond the reach, which
            saves running them again. A file does not hold it.
        has_caches: Whether the start's state has its caches. After loading, it gets them only
            when it is needed, for that may mean refitting.
    """

    reach: Reach
    start: Snapshot
    since: KeptRows
    next_start: NextStart | None = None
    has_caches: bool = True

    @classmethod
    def starting_at(cls, reach: Reach, start: Snapshot, like: Rows) -> "Kept":
        none = np.empty(0, np.int64)
        return cls(reach, start, KeptRows(ragged.select(like, slice(0)), none, none))

    @property
    def count(self) -> int:
        return len(self.since.step)

    def joined(self, rows: Rows, step: Integers, first_number: int) -> "Kept":
        """Add rows that have closed."""
        new = KeptRows(rows, step, np.arange(first_number, first_number + len(step)))
        return replace(self, since=ragged.concatenate(self.since, new))

    def with_rows(self, numbers: Integers, rows: Rows) -> "Kept":
        """Put rows in the place of those with these numbers, where it has them."""
        _, at, which = np.intersect1d(self.since.number, numbers, return_indices=True)
        own = Rows._make(column.copy() for column in self.since.rows)
        for column, new in zip(own, rows, strict=True):
            column[at] = new[which]
        return replace(self, since=self.since._replace(rows=own), next_start=None)
