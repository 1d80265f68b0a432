"""What is known when. Every use of a delay or a refit cadence goes through here.

A *sequence* is what moves through time as one: each series by itself, or the whole panel if its
series share a model or a memory. A row's *stamp* is its step in its sequence, or its time if the
delay is a duration. Its *horizon* is its stamp less the delay, and it is predicted from the rows
whose stamps do not pass that.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jwerm.common import arguments, buffers, ragged
from jwerm.common.arrays import Integers
from jwerm.common.checks import choice, count, flag, is_auto, require_concrete
from jwerm.common.durations import HOUR, Duration, Unit, read_length, require_not_too_short, spelt
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.data.rows import Data, Rows, Schema
from jwerm.errors import InputError
from jwerm.online.schedule import Cursor, IndexedRows, Schedule, TimelineState

BEFORE_ALL = np.iinfo(np.int64).min + 1


class Offset(NamedTuple):
    """A delay or a cadence: so many distinct times, or a `Duration`."""

    value: float
    unit: Unit = Unit.STEPS

    @classmethod
    def checked(cls, name: str, given: arguments.Length, remedy: str) -> "Offset":
        value, unit = read_length(name, given)
        return cls(value, unit) if unit is Unit.TIME else cls(count(name, value, remedy))

    @property
    def is_time(self) -> bool:
        return self.unit is Unit.TIME

    def back_from(self, stamps: Integers, clock: Clock) -> Integers:
        """Give the last stamps that are at least so much earlier."""
        if isinstance(self.value, Duration):
            return clock.horizon(stamps, self.value)
        return stamps - int(self.value)

    def __str__(self) -> str:
        return spelt(self.value, self.unit) if self.is_time else f"{self.value:,}"


GROWING = Offset(0)
"""The cadence of a costly model: eight refits each time that the history doubles."""


def growing_gap(step: Integers) -> Integers:
    """Count the steps from one refit of that cadence to the next."""
    next_power_of_two = 1 << np.frexp(step)[1].astype(np.int64)
    return np.maximum(next_power_of_two // 16, 8)


class Places(NamedTuple):
    """Of some new rows. ``reached`` is the last horizon of each sequence that has any."""

    step: Integers
    horizon: Integers
    fit_horizon: Integers
    period: Integers
    reached: Integers


@dataclass(frozen=True)
class Timeline:
    """The first part of a pipeline.

    Attributes:
        delay: How long a target takes to become known.
        refit_every: The cadence at which the fits take in the rows that have.
        pooled: Whether all series have one model.
        shared: Whether all series have one memory.
        clock: What durations are measured on.
    """

    delay: Offset
    refit_every: Offset
    pooled: bool
    shared: bool
    clock: Clock = field(default=NO_CLOCK, compare=False)

    @classmethod
    def checked(
        cls,
        delay: arguments.Length,
        refit_every: arguments.Length | None,
        pooled: bool,
        memory: str | None = "series",
        costly: bool = False,
    ) -> "Timeline":
        """Make one from a user's arguments."""
        require_concrete(delay=delay, refit_every=refit_every)
        pooled = flag("pooled", pooled)
        memory = None if memory is None else choice("memory", memory, ("series", "shared"))
        remedy = "a whole number of rows, 1 or more"
        wait = Offset.checked("delay", delay, f"{remedy} (1 uses targets through the previous row)")
        if refit_every is None or is_auto(refit_every):
            cadence = GROWING if costly else Offset(1)
        else:
            cadence = Offset.checked("refit_every", refit_every, remedy)
        return cls(wait, cadence, pooled, pooled if memory is None else memory == "shared")

    @classmethod
    def at_once(cls, pooled: bool) -> "Timeline":
        """Make one whose fits hold the row itself. No block may then part the rows of one time."""
        return replace(cls.checked(1, 1, pooled), delay=Offset(0))

    def on(self, schema: Schema) -> "Timeline":
        """Measure its durations on the clock of a history."""
        for name, length in ("delay", self.delay.value), ("refit_every", self.refit_every.value):
            # Hours may well be how long a target takes to come, however rare the rows are.
            require_not_too_short(name, length, schema.spacing, 100 if length < HOUR else np.inf)
        return replace(self, clock=schema.clock or NO_CLOCK)

    def init(self, features: int, series: int, shared: int = 1) -> TimelineState:
        """Give the state before any rows. See `Pipeline.init`."""
        reals, integers = np.empty(0), np.empty(0, np.int64)
        values = np.empty((0, features + 1))
        waiting = IndexedRows(
            values, integers, integers, reals, reals, integers, integers, integers
        )
        sequences = shared if self.coupled else series
        cursor = Cursor(
            step=np.full(sequences, -1),
            first_time=np.full(sequences, 0),
            time=np.full(sequences, BEFORE_ALL),
            period=np.full(sequences, -1),
            fit_horizon=np.full(sequences, BEFORE_ALL),
        )
        return TimelineState(
            waiting, cursor, np.zeros(series, np.int64), np.zeros(series, np.int64)
        )

    def step(self, state: TimelineState, rows: Rows, is_entering: bool = True) -> Schedule:
        """Take the next rows. Those that are not entering are predicted, and never become known."""
        if rows.time is None:
            rows = rows._replace(time=self.next_times(state, rows.series))
        cursor, places = self.place(state.cursor, rows)
        series, waiting = len(state.known), len(state.waiting.time)
        first = state.known.sum() + waiting
        numbers = np.arange(first, first + len(rows.time))
        new = IndexedRows(*rows, places.step, places.fit_horizon, numbers)
        table = IndexedRows._make(map(buffers.joined, state.waiting, new)) if waiting else new
        stamps = self.stamps(table)
        if not is_entering:
            stamps = np.where(np.arange(len(stamps)) < waiting, stamps, stamps.max() + 1)
        in_all = state.known + ragged.sizes(table.series, series)

        def split(horizons: Integers) -> tuple[Integers, Integers]:
            """Find the table's rows beyond the horizons, and count each series' other rows."""
            own = horizons if len(horizons) == 1 else horizons.take(table.series)
            beyond = np.flatnonzero(stamps > own)
            return beyond, in_all - ragged.sizes(table.series[beyond], series)

        rest, known = split(places.reached)
        fitted = known
        if self.has_cadence:
            _, at_refit = split(cursor.fit_horizon)
            fitted = np.where(cursor.fit_horizon > state.cursor.fit_horizon, at_refit, state.fitted)
        if not is_entering:
            rest = rest[rest < waiting]
        return Schedule(
            before=state,
            after=TimelineState(ragged.select(table, rest), cursor, known, fitted),
            new=new,
            table=table,
            stamps=stamps,
            horizons=places.horizon,
            periods=places.period,
            stamps_are_steps=is_entering and not self.delay.is_time,
            pooled=self.pooled,
            shared=self.shared,
            has_cadence=self.has_cadence,
            per_second=self.clock.per_second,
        )

    def place(self, cursor: Cursor, new: Rows) -> tuple[Cursor, Places]:
        """Say where the sequences stand after some new rows, and where each of those stands."""
        order, counts = ragged.grouped(self.sequence(new.series), len(cursor.step))
        time = ragged.take(new.time, order)
        step = ragged.tally(time != ragged.previous(time, counts, cursor.time), counts, cursor.step)
        horizon = self.delay.back_from(time if self.delay.is_time else step, self.clock)
        first_time, has_begun = cursor.first_time.copy(), (cursor.step < 0) & (counts > 0)
        first_time[has_begun] = time[ragged.starts(counts)[has_begun]]
        period, fit_horizon = step, horizon
        if self.has_cadence:
            period = self._periods(step, time, first_time.repeat(counts))
            refit = ragged.latest(period != ragged.previous(period, counts, cursor.period), counts)
            fit_horizon = np.where(refit < 0, cursor.fit_horizon.repeat(counts), horizon[refit])
        after = Cursor(
            step=ragged.last(step, counts, cursor.step),
            first_time=first_time,
            time=ragged.last(time, counts, cursor.time),
            period=ragged.last(period, counts, cursor.period),
            fit_horizon=ragged.last(fit_horizon, counts, cursor.fit_horizon),
        )
        return after, Places(
            step=ragged.unsorted(step, order),
            horizon=ragged.unsorted(horizon, order),
            fit_horizon=ragged.unsorted(fit_horizon, order),
            period=ragged.unsorted(period, order),
            reached=ragged.last(horizon, counts, np.full(len(counts), BEFORE_ALL)),
        )

    def _periods(self, step: Integers, time: Integers, first_time: Integers) -> Integers:
        """Number the periods of the cadence. The fits are renewed as each one begins."""
        every = self.refit_every.value
        if self.refit_every == GROWING:
            gap = growing_gap(step)
            doublings = np.frexp(gap)[1] - 4
            return step // gap + 8 * doublings
        if isinstance(every, Duration):
            now, start = (self.clock.positions(own, every.scale) for own in (time, first_time))
            return (now - start) // self.clock.size_of(every)
        return step // int(every)

    def arrange(self, data: Data) -> Data:
        """Put the data in an order in which they may be fed."""
        is_long_table = data.series is not None and not data.schema.many_targets
        if self.coupled and is_long_table and data.time is None:
            raise InputError(
                "Series that share a model or a memory need time, to say which of their rows came "
                "first; give it."
            )
        return data.arranged(by_time=self.coupled)

    @property
    def has_cadence(self) -> bool:
        return self.refit_every != Offset(1)

    @property
    def coupled(self) -> bool:
        """Whether the whole panel is one sequence."""
        return self.pooled or self.shared

    @property
    def counts_time(self) -> bool:
        return self.delay.is_time or self.refit_every.is_time

    def models(self, series: int) -> int:
        return 1 if self.pooled else series

    def members(self, schema: Schema, series: int) -> int:
        """Say how many of so many series are members of a pooled panel."""
        return series if self.pooled and schema.series else 0

    def sequence(self, series: Integers) -> Integers:
        return np.zeros_like(series) if self.coupled else series

    def stamps(self, rows: IndexedRows) -> Integers:
        return rows.time if self.delay.is_time else rows.step

    def horizons(self, stamps: Integers) -> Integers:
        """Give the horizons of some stamps. A sequence that has no rows yet stays before all."""
        has_begun = stamps > BEFORE_ALL
        horizons = self.delay.back_from(np.where(has_begun, stamps, 0), self.clock)
        return np.where(has_begun, horizons, BEFORE_ALL)

    def next_times(self, state: TimelineState, series: Integers) -> Integers:
        """Give times to rows that come without them: each follows the last of its series."""
        order, counts = ragged.grouped(series, len(state.known))
        first = np.where(state.cursor.step < 0, 0, state.cursor.time + 1)
        times = ragged.counted_from(np.broadcast_to(first, counts.shape), counts)
        return ragged.unsorted(times, order)

    def rows_needed(self, fitted: int) -> int:
        """Count the fewest rows in which one is predicted from so many. A duration may be 1 row."""
        delay, every = (1 if v.is_time else int(v.value) for v in (self.delay, self.refit_every))
        before = fitted + delay - 1
        every = every or int(growing_gap(np.array(before)))
        return math.ceil(before / every) * every + 1

    def __str__(self) -> str:
        delay = f"with a delay of {self.delay}"
        if not self.has_cadence:
            return delay
        if self.refit_every == GROWING:
            return f"{delay} and eight refits each time the history doubles"
        unit = "" if self.refit_every.is_time else " steps"
        return f"{delay} and a refit every {self.refit_every}{unit}"
