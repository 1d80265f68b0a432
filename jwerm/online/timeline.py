"""What is known when. Every use of a delay or a refit cadence goes through here.

A *sequence* is what moves through time as one: each series by itself, or the whole panel if its
series share a model or a memory. A row's *stamp* is its step in its sequence, or its time if the
delay is a duration. A row is predicted from those whose stamps do not pass its *horizon*.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.checks import choice, count, flag, is_auto
from jwerm.common.durations import HOUR, Duration, Unit, read_length, require_not_too_short, spelt
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.data.rows import Data, Rows, Schema
from jwerm.errors import InputError

BEFORE_ALL = np.iinfo(np.int64).min + 1


class Length(NamedTuple):
    value: float  # Distinct times, or a `Duration`.
    unit: Unit = Unit.STEPS

    @classmethod
    def checked(cls, name: str, given: Any, remedy: str) -> "Length":
        value, unit = read_length(name, given)
        return cls(value, unit) if unit is Unit.TIME else cls(count(name, value, remedy))

    @property
    def is_time(self) -> bool:
        return self.unit is Unit.TIME

    def back_from(self, stamps: Integers, clock: Clock) -> Integers:
        """The last stamps that are at least so much earlier."""
        if isinstance(self.value, Duration):
            return clock.horizon(stamps, self.value)
        return stamps - int(self.value)

    def __str__(self) -> str:
        return spelt(*self) if self.is_time else f"{self.value:,}"


GROWING = Length(0)
"""The cadence of a costly model: eight refits each time that the history doubles."""


def growing_gap(step: Integers) -> Integers:
    """The steps from one of its refits to the next."""
    return np.maximum(1 << np.frexp(step)[1].astype(np.int64) >> 4, 8)


class IndexedRows(NamedTuple):
    """``Rows``, with their places on the timeline."""

    values: Reals
    time: Integers
    series: Integers
    weights: Reals
    score_weights: Reals
    step: Integers
    fit_horizon: Integers  # The horizon of the first row since the last refit.
    number: Integers  # How many rows came before it, in all series.


class Cursor(NamedTuple):
    """Where each sequence stands: at its newest row."""

    step: Integers
    first_time: Integers
    time: Integers
    period: Integers  # Of the refit cadence.
    fit_horizon: Integers


class Places(NamedTuple):
    step: Integers
    horizon: Integers
    fit_horizon: Integers
    period: Integers
    reached: Integers  # The horizon of each sequence that has new rows.


class TimelineState(NamedTuple):
    waiting: IndexedRows  # The rows whose targets no forecast may yet use, in order of arrival.
    cursor: Cursor
    known: Integers  # How many rows of each series have passed the horizon,
    fitted: Integers  # and how many of those the latest fit holds.


@dataclass(frozen=True)
class Timeline:
    delay: Length
    refit_every: Length
    pooled: bool  # One model for all series.
    shared: bool  # One memory for all series.
    clock: Clock = field(default=NO_CLOCK, compare=False)

    @classmethod
    def checked(
        cls, delay: Any, refit_every: Any, pooled: Any, memory: Any = "series", costly: bool = False
    ) -> "Timeline":
        pooled = flag("pooled", pooled)
        memory = None if memory is None else choice("memory", memory, ("series", "shared"))
        whole = "a whole number of rows, 1 or more"
        auto = refit_every is None or is_auto(refit_every)
        return cls(
            Length.checked("delay", delay, f"{whole} (1 uses targets through the previous row)"),
            GROWING
            if auto and costly
            else Length.checked("refit_every", 1 if auto else refit_every, whole),
            pooled,
            pooled if memory is None else memory == "shared",
        )

    @classmethod
    def at_once(cls, pooled: Any) -> "Timeline":
        """For fits that hold the row itself. No block may then part the rows of one time."""
        return replace(cls.checked(1, 1, pooled), delay=Length(0))

    def on(self, schema: Schema) -> "Timeline":
        """For the rows of a history, on whose clock its durations are measured."""
        for name, (length, _) in ("delay", self.delay), ("refit_every", self.refit_every):
            # Hours may well be how long a target takes to come, however rare the rows are.
            require_not_too_short(name, length, schema.spacing, 100 if length < HOUR else np.inf)
        return replace(self, clock=schema.clock or NO_CLOCK)

    def __str__(self) -> str:
        every = self.refit_every
        cadence = f" and a refit every {every}{' steps' * (not every.is_time)}"
        cadence = " and eight refits each time the history doubles" if every == GROWING else cadence
        return f"with a delay of {self.delay}{cadence * self.has_cadence}"

    @property
    def has_cadence(self) -> bool:
        return self.refit_every != Length(1)

    @property
    def coupled(self) -> bool:
        return self.pooled or self.shared

    @property
    def counts_time(self) -> bool:
        return self.delay.is_time or self.refit_every.is_time

    def models(self, series: int) -> int:
        return 1 if self.pooled else series

    def members(self, schema: Schema, series: int) -> int:
        """How many of so many series are members of a pooled panel."""
        return series if self.pooled and schema.series else 0

    def rows_needed(self, fitted: int) -> int:
        """The fewest rows in which one is predicted from so many. A duration may be one row."""
        delay, every = (1 if v.is_time else int(v.value) for v in (self.delay, self.refit_every))
        every = every or int(growing_gap(np.array(fitted + delay - 1)))
        return -(-(fitted + delay - 1) // every) * every + 1

    def arrange(self, data: Data) -> Data:
        """The data in an order in which they may be fed."""
        long_table = data.series is not None and not data.schema.many_targets
        if self.coupled and long_table and data.time is None:
            raise InputError(
                "Series that share a model or a memory need time, to say which of their rows came "
                "first; give it."
            )
        return data.arranged(by_time=self.coupled)

    def init(self, features: int, series: int, shared: int = 1) -> TimelineState:
        """Before any rows. With ``shared`` at 0, only the parts that each series has to itself."""
        reals, integers = np.empty(0), np.empty(0, np.int64)
        values = np.empty((0, features + 1))
        waiting = IndexedRows(values, integers, integers, reals, reals, *[integers] * 3)
        sequences = shared if self.coupled else series
        cursor = (np.full(sequences, v) for v in (-1, 0, BEFORE_ALL, -1, BEFORE_ALL))
        return TimelineState(waiting, Cursor._make(cursor), *np.zeros((2, series), np.int64))

    def sequence(self, series: Integers) -> Integers:
        return np.zeros_like(series) if self.coupled else series

    def next_times(self, position: TimelineState, series: Integers) -> Integers:
        """Times for rows that come without: each follows the last of its series."""
        order, counts = ragged.grouped(series, len(position.known))
        cursor = position.cursor
        first = np.broadcast_to(np.where(cursor.step < 0, 0, cursor.time + 1), counts.shape)
        return ragged.unsorted(ragged.counted_from(first, counts), order)

    def stamps(self, rows: IndexedRows) -> Integers:
        return rows.time if self.delay.is_time else rows.step

    def horizons(self, stamps: Integers) -> Integers:
        """A sequence that has no rows yet stays before all."""
        has_begun = stamps > BEFORE_ALL
        if has_begun.all():
            return self.delay.back_from(stamps, self.clock)
        return np.where(has_begun, self.delay.back_from(stamps * has_begun, self.clock), BEFORE_ALL)

    def place(self, cursor: Cursor, new: Rows) -> tuple[Cursor, Places]:
        """Where the next rows stand, and where the sequences stand after them."""
        order, counts = ragged.grouped(self.sequence(new.series), len(cursor.step))
        time = ragged.take(new.time, order)
        step = ragged.tally(time != ragged.previous(time, counts, cursor.time), counts, cursor.step)
        horizon = self.delay.back_from(time if self.delay.is_time else step, self.clock)
        first, begun = cursor.first_time.copy(), (cursor.step < 0) & (counts > 0)
        first[begun] = time[ragged.starts(counts)[begun]]
        period, fit_horizon = step, horizon
        if self.has_cadence:
            if self.refit_every == GROWING:
                gap = growing_gap(step)
                period = step // gap + 8 * (np.frexp(gap)[1] - 4)
            elif isinstance(every := self.refit_every.value, Duration):
                now, start = (self.clock.positions(own, every.scale) for own in (time, first))
                period = (now - start.repeat(counts)) // self.clock.size_of(every)
            else:
                period = step // int(every)
            refit = ragged.latest(period != ragged.previous(period, counts, cursor.period), counts)
            fit_horizon = np.where(refit < 0, cursor.fit_horizon.repeat(counts), horizon[refit])
        after = Cursor(
            ragged.last(step, counts, cursor.step),
            first,
            ragged.last(time, counts, cursor.time),
            ragged.last(period, counts, cursor.period),
            ragged.last(fit_horizon, counts, cursor.fit_horizon),
        )
        each = (ragged.unsorted(values, order) for values in (step, horizon, fit_horizon, period))
        return after, Places._make((*each, ragged.last(horizon, counts, 0 * counts + BEFORE_ALL)))
