"""One step of the timeline: which rows it releases, and which of them each new row may use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.models.learner import Batch, Queries
from jwerm.models.stamps import QueryStamps
from jwerm.numerics.problems import Predictions

T = TypeVar("T")


class IndexedRows(NamedTuple):
    """`Rows` with their places on the timeline.

    Attributes:
        step: How many distinct times its sequence had before it.
        fit_horizon: The horizon of the first row since the last refit.
        number: How many rows came before it, in all series.
    """

    values: Float[np.ndarray, "rows features+1"]
    time: Int[np.ndarray, " rows"]
    series: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    score_weights: Float[np.ndarray, " rows"]
    step: Int[np.ndarray, " rows"]
    fit_horizon: Int[np.ndarray, " rows"]
    number: Int[np.ndarray, " rows"]


class Cursor(NamedTuple):
    """Where each sequence stands, which is at its newest row. ``period`` is of the cadence."""

    step: Int[np.ndarray, " sequences"]
    first_time: Int[np.ndarray, " sequences"]
    time: Int[np.ndarray, " sequences"]
    period: Int[np.ndarray, " sequences"]
    fit_horizon: Int[np.ndarray, " sequences"]


class TimelineState(NamedTuple):
    """How far time has come.

    Attributes:
        waiting: The rows whose targets no forecast may yet use, in order of arrival.
        known: How many rows of each series the horizon has passed.
        fitted: How many of those the latest fit holds.
    """

    waiting: IndexedRows
    cursor: Cursor
    known: Int[np.ndarray, " series"]
    fitted: Int[np.ndarray, " series"]


@dataclass(frozen=True)
class Schedule:
    """What `Timeline.step` makes of some new rows. See there for stamps and horizons.

    Attributes:
        before, after: The timeline's state around the step.
        new: The new rows, in their order.
        table: The rows that were waiting, and then the new ones.
        stamps: Those of the table's rows.
        horizons, periods: Those of the new rows.
        stamps_are_steps: Whether every row's stamp is its step.
        pooled, shared, has_cadence: As the timeline has them.
        per_second: The ticks of the clock in a second, or 0 if times are plain numbers.
    """

    before: TimelineState
    after: TimelineState
    new: IndexedRows
    table: IndexedRows
    stamps: Int[np.ndarray, " table"]
    horizons: Int[np.ndarray, " new"]
    periods: Int[np.ndarray, " new"]
    stamps_are_steps: bool
    pooled: bool
    shared: bool
    has_cadence: bool
    per_second: int

    @cached_property
    def released(self) -> Ragged[IndexedRows]:
        """The rows that become known in this step, model after model."""
        return self.by_model.learnt(self.table)

    @property
    def still_waiting(self) -> Integers:
        """The places in the table of the rows that wait on after this step."""
        return self.table.number.searchsorted(self.after.waiting.number)

    def batch(self, is_asked: bool, marked: Flags | None, with_periods: bool) -> Batch:
        """Give what a learner is to learn from and to answer."""
        groups = self.by_model
        if is_asked:
            queries = groups.queries(with_periods)
            if marked is not None:
                queries = queries._replace(marked=groups.sorted(marked))
        else:
            features = self.new.values[:0, :-1]
            queries = Queries(features, groups.known_in_table[:0], np.zeros_like(groups.new))
        return Batch(self.released, queries, groups.fitted)

    def clock(self, rows: IndexedRows) -> Integers:
        """Give what distances in time are measured on. Plain numbers only give an order."""
        return rows.time if self.per_second else rows.step

    @cached_property
    def by_series(self) -> "Groups":
        return Groups(self, as_one=False)

    @property
    def by_model(self) -> "Groups":
        return self._as_one if self.pooled else self.by_series

    @property
    def by_memory(self) -> "Groups":
        return self._as_one if self.shared else self.by_series

    @cached_property
    def _as_one(self) -> "Groups":
        return self.by_series if len(self.before.known) == 1 else Groups(self, as_one=True)


class Groups:
    """A schedule's rows in groups: series after series, or the whole panel as one.

    Attributes:
        order: The index that puts the table's rows in groups.
        counts: How many of them each group has.
        waiting: How many of those, the first ones, were there before this step.
        released: How many, again the first ones, become known in it.
        passed: How many rows of each group were known before it.
        asked: The index that puts the new rows in groups.
        new: How many of them each group has.
        owners: The group of each, in that order.
        known_in_table: For each, how many of its group's rows in the table it may use.
    """

    def __init__(self, schedule: Schedule, as_one: bool) -> None:
        # The schedule keeps its groups. A copy without them spares the garbage collector a cycle.
        self._schedule, self._as_one = replace(schedule), as_one
        self.passed = self._summed(schedule.before.known)
        self.released = self._summed(schedule.after.known) - self.passed
        self.order, self.counts = ragged.grouped(schedule.table.series, len(self.passed))
        self.asked, self.new = ragged.grouped(schedule.new.series, len(self.passed))
        self.waiting = self.counts - self.new
        self.owners = ragged.owners(self.new)
        self.known_in_table = self._up_to(self.sorted(schedule.horizons))

    @property
    def fitted(self) -> Integers:
        """How many rows each group's fit holds after the step."""
        return self._summed(self._schedule.after.fitted)

    def learnt(self, columns: T) -> Ragged[T]:
        """Take from some columns of the table the rows that become known."""
        at = ragged.runs(ragged.starts(self.counts), self.released)
        at = at if isinstance(self.order, slice) else self.order[at]
        return Ragged(ragged.select(columns, at), self.released)

    def queries(self, with_periods: bool) -> Queries:
        """Give the new rows, each with the number of rows in the fit that predicts it."""
        schedule = self._schedule
        if schedule.has_cadence:
            horizons = self.sorted(schedule.new.fit_horizon)
            old = schedule.before.cursor.fit_horizon
            is_refitted = horizons > (old if len(old) == 1 else old[self.owners])
            fresh = self.passed[self.owners] + self._up_to(horizons)
            known = np.where(is_refitted, fresh, self._summed(schedule.before.fitted)[self.owners])
            is_next_row = False
        else:
            known = self.known_in_table + ragged.spread(self.passed, self.new)
            is_next_row = np.array_equal(
                self.known_in_table, ragged.counted_from(self.waiting, self.new)
            )
        features = self.sorted(schedule.new.values)[:, :-1]
        periods = self.sorted(schedule.periods) if with_periods else None
        stamps = QueryStamps(self.sorted(schedule.new.time), self.sorted(schedule.new.step))
        return Queries(features, known, self.new, is_next_row, periods, stamps=stamps)

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """Put values of the new rows from their order of arrival into groups."""
        return ragged.take(values, self.asked)

    def unsorted(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Put them back."""
        return ragged.unsorted(values, self.asked, axis)

    def unsorted_marks(self, values: np.ndarray, marked: Flags, axis: int = 0) -> np.ndarray:
        """Put back values of the marked rows alone. The flags lie in groups."""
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

    def _up_to(self, horizons: Integers) -> Integers:
        """Count for each new row how many of its group's rows in the table a horizon reaches."""
        schedule, rows = self._schedule, self.passed + self.counts
        last_steps = schedule.after.cursor.step
        groups_are_sequences = len(last_steps) == len(rows)
        if schedule.stamps_are_steps and groups_are_sequences and (last_steps + 1 == rows).all():
            # No two rows share a time, so the stamps count the rows and nothing need be searched.
            passed = self.passed if len(rows) == 1 else self.passed.take(self.owners)
            return np.maximum(horizons - (passed - 1), 0)
        stamps = ragged.take(schedule.stamps, self.order)
        return ragged.count_up_to(stamps, self.counts, horizons, self.owners)

    def _summed(self, counts: Integers) -> Integers:
        return counts.sum(keepdims=True) if self._as_one else counts
