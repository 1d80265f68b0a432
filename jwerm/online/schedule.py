"""One advance along the timeline: which rows it releases, and which each new row may use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from jwerm.common import buffers, ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows
from jwerm.models.learner import Batch, Queries
from jwerm.numerics.problems import Predictions
from jwerm.online.timeline import IndexedRows, Timeline, TimelineState

T = TypeVar("T")


@dataclass(frozen=True)
class Schedule:
    """Its table holds the rows that were waiting, then the new ones."""

    timeline: Timeline
    before: TimelineState
    after: TimelineState
    table: IndexedRows
    new: IndexedRows
    stamp: Integers
    horizon: Integers  # Of the new rows.
    period: Integers
    entering: bool

    @classmethod
    def step(
        cls,
        timeline: Timeline,
        position: TimelineState,
        new: Rows,
        entering: bool = True,
    ) -> "Schedule":
        """Take the next rows. Those that are not ``entering`` are predicted, and never known."""
        if new.time is None:
            new = new._replace(time=timeline.next_times(position, new.series))
        cursor, places = timeline.place(position.cursor, new)
        series, waiting = len(position.known), len(position.waiting.time)
        first = position.known.sum() + waiting
        number = np.arange(first, first + len(new.time))
        entries = IndexedRows(*new, places.step, places.fit_horizon, number)
        table = (
            IndexedRows._make(map(buffers.joined, position.waiting, entries))
            if waiting
            else entries
        )
        stamp = timeline.stamps(table)
        if not entering:
            stamp = np.where(np.arange(len(stamp)) < waiting, stamp, stamp.max() + 1)
        in_all = position.known + ragged.sizes(table.series, series)

        def passed(horizons: Integers) -> tuple[Integers, Integers]:
            """The rows of the table that are still beyond the horizons, and how many are not."""
            own = horizons if len(horizons) == 1 else horizons.take(table.series)
            beyond = np.flatnonzero(stamp > own)
            return beyond, in_all - ragged.sizes(table.series[beyond], series)

        rest, known = passed(places.reached)
        fitted = known
        if timeline.has_cadence:
            refitted = cursor.fit_horizon > position.cursor.fit_horizon
            fitted = np.where(refitted, passed(cursor.fit_horizon)[1], position.fitted)
        rest = rest if entering else rest[rest < waiting]
        after = TimelineState(ragged.select(table, rest), cursor, known, fitted)
        placed = stamp, places.horizon, places.period
        return cls(timeline, position, after, table, entries, *placed, entering)

    @property
    def per_second(self) -> int:
        return self.timeline.clock.per_second

    @cached_property
    def released(self) -> Ragged[IndexedRows]:
        """The rows that become known in this step, model after model."""
        return self.by_model.learnt(self.table)

    def batch(self, is_asked: bool, marked: Flags | None, with_periods: bool) -> Batch:
        """Give what a learner is to learn from and to answer."""
        groups = self.by_model
        if is_asked:
            queries = groups.queries(with_periods)
            if marked is not None:
                queries = queries._replace(marked=groups.sorted(marked))
        else:
            features = self.new.values[:0, :-1]
            queries = Queries(features, groups.known[:0], np.zeros_like(groups.new))
        return Batch(self.released, queries, groups.fitted)

    def clock(self, rows: IndexedRows) -> Integers:
        """What distances in time are measured on. Plain numbers only give an order."""
        return rows.time if self.per_second else rows.step

    @cached_property
    def by_series(self) -> "Groups":
        return Groups(self, whole=False)

    @cached_property
    def _whole(self) -> "Groups":
        return self.by_series if len(self.before.known) == 1 else Groups(self, whole=True)

    @property
    def by_model(self) -> "Groups":
        return self._whole if self.timeline.pooled else self.by_series

    @property
    def by_memory(self) -> "Groups":
        return self._whole if self.timeline.shared else self.by_series


class Groups:
    """A turn's rows in groups: series after series, or all as one.

    Attributes:
        order, counts: The table's rows, and how many each group has. Of those, the first
            ``waiting`` were there before, and the first ``released`` become known in this turn.
        asked, new: The same for the new rows alone.
        known: For each of the new rows, how many of its group's rows in the table it may use.
        passed: How many rows of each group were known before.
    """

    def __init__(self, schedule: Schedule, whole: bool) -> None:
        # A turn keeps its views. Keeping it in return would leave both to the garbage collector.
        self._schedule, self._whole = replace(schedule), whole
        self.passed = self._summed(schedule.before.known)
        self.released = self._summed(schedule.after.known) - self.passed
        self.order, self.counts = ragged.grouped(schedule.table.series, len(self.passed))
        self.asked, self.new = ragged.grouped(schedule.new.series, len(self.passed))
        self.waiting, self.owners = self.counts - self.new, ragged.owners(self.new)
        self.known = self.up_to(self.sorted(schedule.horizon), self.owners)

    def up_to(self, stamps: Integers, groups: Integers) -> Integers:
        """How many of a group's rows in the table do not pass a stamp."""
        schedule, rows = self._schedule, self.passed + self.counts
        own = self._whole == schedule.timeline.coupled or len(schedule.before.known) == 1
        in_steps = own and schedule.entering and not schedule.timeline.delay.is_time
        if in_steps and (schedule.after.cursor.step + 1 == rows).all():
            passed = self.passed if len(rows) == 1 else self.passed.take(groups)
            return np.maximum(stamps - (passed - 1), 0)  # Stamps count the rows.
        return ragged.count_up_to(
            ragged.take(schedule.stamp, self.order), self.counts, stamps, groups
        )

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """Values of the new rows, from their order of arrival into groups."""
        return ragged.take(values, self.asked)

    def unsorted(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        return ragged.unsorted(values, self.asked, axis)

    def unsorted_marks(self, values: np.ndarray, marked: Flags, axis: int = 0) -> np.ndarray:
        """Do the same for values of some marked rows alone. Their flags lie in groups."""
        if isinstance(self.asked, slice):
            return values
        return values.take(self.asked[marked].argsort(), axis)

    def unsorted_predictions(
        self, predictions: Predictions, marked: Flags | None = None
    ) -> Predictions:
        aside, rest = predictions.marked, predictions._replace(marked=None)
        if aside is not None and marked is not None:
            aside = self.unsorted_marks(aside, marked, axis=1)
        fields = (None if field is None else self.unsorted(field, 1) for field in rest)
        return Predictions._make(fields)._replace(marked=aside)

    def learnt(self, columns: T) -> Ragged[T]:
        """Of some columns of the table, the rows that become known."""
        at = ragged.runs(ragged.starts(self.counts), self.released)
        at = at if isinstance(self.order, slice) else self.order[at]
        return Ragged(ragged.select(columns, at), self.released)

    @property
    def fitted(self) -> Integers:
        """How many rows each group's fit holds after the turn."""
        return self._summed(self._schedule.after.fitted)

    def queries(self, periods: bool = False) -> Queries:
        """The new rows, with the number of rows in the fit that predicts each."""
        schedule, fitted = self._schedule, self.known + ragged.spread(self.passed, self.new)
        next_row = np.array_equal(self.known, ragged.counted_from(self.waiting, self.new))
        if schedule.timeline.has_cadence:
            horizon, next_row = self.sorted(schedule.new.fit_horizon), False
            old = schedule.before.cursor.fit_horizon[schedule.timeline.sequence(self.owners)]
            fresh = self.passed[self.owners] + self.up_to(horizon, self.owners)
            fitted = np.where(
                horizon > old, fresh, self._summed(schedule.before.fitted)[self.owners]
            )
        features = self.sorted(schedule.new.values)[:, :-1]
        return Queries(
            features, fitted, self.new, next_row, self.sorted(schedule.period) if periods else None
        )

    def _summed(self, counts: Integers) -> Integers:
        return counts.sum(keepdims=True) if self._whole else counts
