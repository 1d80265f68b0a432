"""What every model's fits have in common as they move forward through time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.errors import InputError
from jwerm.models import row_buffer, widening
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.problems import Answers, Block, Spans


class LearnerState(NamedTuple):
    """Arrays have the series first. One of objects is a cache, which is rebuilt and never saved."""

    summaries: tuple[Any, ...]  # The model's own. A linear one has (series, schemes, cells) each.
    long_run: Reals
    held: Ragged[
        BufferedRows
    ]  # Rows that still carry weight or are not yet used; and always the newest.
    first: Integers  # Where those begin in each series.
    used: Integers  # How many rows the latest fit holds.

    def without_oldest(self, outlived: Integers | int, finished: Flags | bool) -> "LearnerState":
        """Without so many of each series' rows, or without all those of a finished one."""
        dropped = np.where(finished, self.held.counts, outlived)
        return self._replace(held=self.held.after(dropped), first=self.first + dropped)

    def with_zeros(self, added: int) -> "LearnerState":
        """Give the rows that it holds so many more features."""
        rows, counts = self.held
        rows = rows._replace(values=widening.rows(rows.values, added))
        return self._replace(held=Ragged(rows, counts))

    def block(self, queries: "Queries", start: Integers, end: Integers) -> Block:
        """Each series' rows from ``start`` to ``end``, with the queries."""
        rows, first = self.held.rows, ragged.starts(self.held.counts) + start - self.first
        spans = Spans(first, end - start, ragged.starts(queries.counts), queries.counts, start)
        known = queries.known - ragged.spread(start, queries.counts)
        arrays = rows.values, rows.weights, queries.features, known
        return Block(spans, *arrays, query_is_next_row=queries.is_next_row, marked=queries.marked)

    def rows_of(self, series: int, known: int) -> BufferedRows:
        """Those that it holds of a series' first so many."""
        start = int(self.held.counts[:series].sum())
        return ragged.select(self.held.rows, slice(start, start + known - self.first[series]))


class Queries(NamedTuple):
    """Rows to predict, series after series."""

    features: Reals
    known: Integers  # How many rows of its series each may use. That never decreases.
    counts: Integers
    is_next_row: bool = False  # Each has the features of the first row that it may not use.
    periods: Integers | None = None  # Of the refit cadence, counted from 0.
    marked: Flags | None = None  # Those whose coefficients a linear model is to give on the side.

    def origins(self) -> Iterator[tuple[int, int, slice]]:
        """Each run of queries that one fit answers, after its series and the rows that it knows."""
        keys = self.known + (0 if self.periods is None else self.periods)
        return ((s, int(self.known[at.start]), at) for s, at in ragged.ties(keys, self.counts))


class Learner(ABC):
    """Every scheme's fit, for every series of a panel. States are never changed in place."""

    schemes: int
    features: int
    width: int  # How many columns stand for the features in a row.
    failure: str | None = None  # The latest reason why a fit could not be made.
    overlaps = False  # Whether a thread may run it one block ahead.

    @abstractmethod
    def start(self, series: int) -> LearnerState: ...

    def block_size(self, keep: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        """How many rows to advance by at once. It must not depend on the length of the history.

        ``abreast`` of the ``series`` move forward side by side.
        """
        return max(8192, 256 * (abreast - 1))

    @abstractmethod
    def advance(
        self,
        state: LearnerState,
        queries: Queries,
        end: Integers,
        keep: Collection[str] = (),
        finished: Flags | bool = False,
    ) -> tuple[LearnerState, Answers]:
        """Answer the queries, and move each series on to ``end`` rows. Finished ones keep none."""

    def append(
        self,
        state: LearnerState,
        values: Reals,
        weights: Reals,
        time: Integers,
        counts: Integers,
        pace: Reals | None = None,
    ) -> LearnerState:
        """Hold rows of (features, target) until a query may use them. NaN marks a missing row."""
        pace = np.zeros(len(time)) if pace is None else pace
        return state._replace(
            held=row_buffer.appended(state.held, values, weights, time, pace, counts)
        )

    def require_a_fit(self, found: bool) -> None:
        """Say why, if a whole run has made no prediction."""
        if self.failure and not found:
            raise InputError(f"No fit could be made. {self.failure}")

    def sizes(self, state: LearnerState, series: int) -> dict[str, np.ndarray]:
        """For each scheme, what the latest fit of a series made of its ``"auto"`` sizes."""
        return {}

    def restored(self, state: LearnerState) -> LearnerState:
        """A state that was read from a file, with its caches filled."""
        return state

    @abstractmethod
    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """Take over the state of a sweep that lacked the last so many features, as if all 0."""

    def _empty(self, series: int, *summaries: Any, long_run: int = 0) -> LearnerState:
        none, rows = np.zeros(series, np.int64), row_buffer.nothing(self.width, series)
        return LearnerState(summaries, np.zeros((series, long_run)), rows, none, none)
