"""What is known when. Every use of a delay or a refit cadence goes through here.

A *sequence* is what moves through time as one: each series by itself, or the whole panel if its
series share a model or a memory. A row's *stamp* is its step in its sequence, or its time if the
delay is a duration. A row is predicted from those whose stamps do not pass its *horizon*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals
from jwerm.checks import count
from jwerm.durations import Unit, read_length, spelt
from jwerm.engines.interface import Answers
from jwerm.errors import InputError
from jwerm.features.data import Arrivals, Data, Schema
from jwerm.models.linear_sweep import Queries
from jwerm.ragged import Index, Ragged

BEFORE_ALL = np.iinfo(np.int64).min + 1


class Length(NamedTuple):
    value: float  # Distinct times, or seconds.
    unit: Unit = Unit.STEPS

    @classmethod
    def checked(cls, name: str, given: Any, remedy: str) -> "Length":
        value, unit = read_length(name, given)
        return cls(value, unit) if unit is Unit.TIME else cls(count(name, value, remedy))

    @property
    def is_time(self) -> bool:
        return self.unit is Unit.TIME

    def ticks(self, per_second: int) -> int:
        return max(round(self.value * per_second), 1) if self.is_time else int(self.value)

    def __str__(self) -> str:
        return spelt(*self) if self.is_time else f"{self.value:,}"


class Entries(NamedTuple):
    """``Arrivals``, with their places on the timeline."""

    values: Reals
    time: Integers
    series: Integers
    weights: Reals
    score_weights: Reals
    step: Integers
    fit_horizon: Integers  # The horizon of the first row since the last refit.
    number: Integers  # How many rows came before it, in all series.


class Hands(NamedTuple):
    """Where each sequence stands: at its newest row."""

    step: Integers
    first_time: Integers
    time: Integers
    period: Integers  # Of the refit cadence.
    fit_horizon: Integers


class Moment(NamedTuple):
    waiting: Entries  # The rows whose targets no forecast may yet use, in order of arrival.
    hands: Hands
    known: Integers  # How many rows of each series have passed the horizon,
    fitted: Integers  # and how many of those the latest fit holds.


@dataclass(frozen=True)
class Timeline:
    delay: Length
    refit_every: Length = Length(1)  # noqa: RUF009
    pooled: bool = False  # One model for all series.
    shared: bool = False  # One memory for all series.

    @classmethod
    def checked(
        cls, delay: Any, refit_every: Any, pooled: Any, memory: Any = "series"
    ) -> "Timeline":
        if not isinstance(pooled, bool | np.bool_):
            raise InputError(f"pooled is {pooled!r:.60}; give True or False.")
        if not (memory is None or (isinstance(memory, str) and memory in ("series", "shared"))):
            raise InputError(f'memory is {memory!r:.60}; choose "series" or "shared".')
        whole = "a whole number of rows, 1 or more"
        return cls(
            Length.checked("delay", delay, f"{whole} (1 uses targets through the previous row)"),
            Length.checked("refit_every", refit_every, whole),
            bool(pooled),
            bool(pooled) if memory is None else memory == "shared",
        )

    @classmethod
    def at_once(cls, pooled: Any) -> "Timeline":
        """For fits that hold the row itself. No block may then part the rows of one time."""
        return replace(cls.checked(1, 1, pooled), delay=Length(0))

    def __str__(self) -> str:
        every = self.refit_every
        cadence = f" and a refit every {every}{' rows' * (not every.is_time)}"
        return f"with a delay of {self.delay}{cadence * (every != Length(1))}"

    @property
    def coupled(self) -> bool:
        return self.pooled or self.shared

    @property
    def counts_time(self) -> bool:
        return self.delay.is_time or self.refit_every.is_time

    def rows_needed(self, fitted: int) -> int:
        """The fewest rows in which one is predicted from so many. A duration may be one row."""
        delay, every = (1 if v.is_time else int(v.value) for v in (self.delay, self.refit_every))
        return -(-(fitted + delay - 1) // every) * every + 1

    def arrange(self, data: Data) -> Data:
        """The data in an order in which they may be fed."""
        if (
            self.coupled
            and data.series is not None
            and data.time is None
            and not data.schema.many_targets
        ):
            raise InputError(
                "Series that share a model or a memory need time, to say which of their rows came "
                "first; give it."
            )
        return data.arranged(by_time=self.coupled)

    def start(self, features: int, series: int, whole: int = 1) -> Moment:
        """Before any rows. With ``whole`` at 0, only the parts that each series has to itself."""
        reals, integers = np.empty(0), np.empty(0, np.int64)
        values = np.empty((0, features + 1))
        waiting = Entries(values, integers, integers, reals, reals, *[integers] * 3)
        sequences = whole if self.coupled else series
        hands = (np.full(sequences, v) for v in (-1, 0, BEFORE_ALL, -1, BEFORE_ALL))
        return Moment(waiting, Hands._make(hands), *np.zeros((2, series), np.int64))

    def sequence(self, series: Integers) -> Integers:
        return np.zeros_like(series) if self.coupled else series

    def next_times(self, moment: Moment, series: Integers) -> Integers:
        """Times for rows that come without: each follows the last of its series."""
        order, counts = ragged.grouped(series, len(moment.known))
        hands = moment.hands
        first = np.broadcast_to(np.where(hands.step < 0, 0, hands.time + 1), counts.shape)
        return unsorted(ragged.counted_from(first, counts), order)

    def advance(
        self, moment: Moment, new: Arrivals, schema: Schema, entering: bool = True
    ) -> tuple[Moment, "Turn"]:
        """Take the next rows. Those that are not ``entering`` are predicted, and never known."""
        hands, series = moment.hands, len(moment.known)
        if new.time is None:
            new = new._replace(time=self.next_times(moment, new.series))
        order, counts = ragged.grouped(self.sequence(new.series), len(hands.step))
        time = ragged.take(new.time, order)
        step = ragged.tally(time != ragged.previous(time, counts, hands.time), counts, hands.step)
        horizon = (time if self.delay.is_time else step) - self.delay.ticks(schema.per_second)
        first, begun = hands.first_time.copy(), (hands.step < 0) & (counts > 0)
        first[begun] = time[ragged.starts(counts)[begun]]
        period, fit_horizon = step, horizon
        if self.refit_every != Length(1):
            elapsed = time - first.repeat(counts) if self.refit_every.is_time else step
            period = elapsed // self.refit_every.ticks(schema.per_second)
            refit = ragged.latest(period != ragged.previous(period, counts, hands.period), counts)
            fit_horizon = np.where(refit < 0, hands.fit_horizon.repeat(counts), horizon[refit])
        after = Hands(
            ragged.last(step, counts, hands.step),
            first,
            ragged.last(time, counts, hands.time),
            ragged.last(period, counts, hands.period),
            ragged.last(fit_horizon, counts, hands.fit_horizon),
        )

        waiting = len(moment.waiting.time)
        number = moment.known.sum() + waiting + np.arange(len(time))
        places = unsorted(step, order), unsorted(fit_horizon, order), number
        table = ragged.concatenate(moment.waiting, Entries(*new, *places))
        stamp, sequence = self.stamps(table), self.sequence(table.series)
        if not entering:
            stamp = np.where(np.arange(len(stamp)) < waiting, stamp, stamp.max() + 1)

        in_all = moment.known + np.bincount(table.series, minlength=series)

        def passed(horizons: Integers) -> tuple[Integers, Integers]:
            """The rows of the table that are still beyond the horizons, and how many are not."""
            beyond = np.flatnonzero(stamp > horizons.take(sequence))
            return beyond, in_all - np.bincount(table.series[beyond], minlength=series)

        rest, known = passed(ragged.last(horizon, counts, np.full(len(counts), BEFORE_ALL)))
        fitted = known
        if self.refit_every != Length(1):
            refitted = after.fit_horizon > hands.fit_horizon
            fitted = np.where(refitted, passed(after.fit_horizon)[1], moment.fitted)
        rest = rest if entering else rest[rest < waiting]
        following = Moment(ragged.select(table, rest), after, known, fitted)
        return following, Turn(
            self, moment, following, table, stamp, unsorted(horizon, order), entering
        )

    def stamps(self, rows: Entries) -> Integers:
        return rows.time if self.delay.is_time else rows.step


@dataclass(frozen=True)
class Turn:
    """One advance. Its table holds the rows that were waiting, then the new ones."""

    timeline: Timeline
    before: Moment
    after: Moment
    table: Entries
    stamp: Integers
    horizon: Integers  # Of the new rows.
    entering: bool

    @cached_property
    def new(self) -> Entries:
        return ragged.select(self.table, slice(len(self.before.waiting.time), None))

    @cached_property
    def by_series(self) -> "View":
        return View(self, whole=False)

    @cached_property
    def _whole(self) -> "View":
        return self.by_series if len(self.before.known) == 1 else View(self, whole=True)

    @property
    def by_model(self) -> "View":
        return self._whole if self.timeline.pooled else self.by_series

    @property
    def by_memory(self) -> "View":
        return self._whole if self.timeline.shared else self.by_series


class View:
    """A turn's rows in groups: series after series, or all as one.

    Attributes:
        order, counts: The table's rows, and how many each group has. Of those, the first
            ``waiting`` were there before, and the first ``released`` become known in this turn.
        asked, new: The same for the new rows alone.
        known: For each of the new rows, how many of its group's rows in the table it may use.
        passed: How many rows of each group were known before.
    """

    def __init__(self, turn: Turn, whole: bool) -> None:
        self._turn, self._whole = turn, whole
        self.passed = self._summed(turn.before.known)
        self.released = self._summed(turn.after.known) - self.passed
        self.order, self.counts = ragged.grouped(turn.table.series, len(self.passed))
        self.asked, self.new = ragged.grouped(turn.new.series, len(self.passed))
        self.waiting, self.owners = self.counts - self.new, ragged.owners(self.new)
        self.known = self.up_to(self.sorted(turn.horizon), self.owners)

    def up_to(self, stamps: Integers, groups: Integers) -> Integers:
        """How many of a group's rows in the table do not pass a stamp."""
        turn, rows = self._turn, self.passed + self.counts
        own = self._whole == turn.timeline.coupled or len(turn.before.known) == 1
        if (
            own
            and turn.entering
            and not turn.timeline.delay.is_time
            and (turn.after.hands.step + 1 == rows).all()
        ):
            return np.maximum(stamps + 1 - self.passed.take(groups), 0)  # Stamps count the rows.
        return ragged.count_up_to(ragged.take(turn.stamp, self.order), self.counts, stamps, groups)

    def sorted(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Values of the new rows, from their order of arrival into groups."""
        return ragged.take(values, self.asked, axis)

    def unsorted(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        return unsorted(values, self.asked, axis)

    def unsorted_answers(self, answers: Answers) -> Answers:
        return Answers._make(None if a is None else self.unsorted(a, axis=1) for a in answers)

    def learnt(self, columns: Any) -> Ragged[Any]:
        """Of some columns of the table, the rows that become known."""
        at = ragged.runs(ragged.starts(self.counts), self.released)
        at = at if isinstance(self.order, slice) else self.order[at]
        return Ragged(ragged.select(columns, at), self.released)

    @property
    def fitted(self) -> Integers:
        """How many rows each group's fit holds after the turn."""
        return self._summed(self._turn.after.fitted)

    def queries(self) -> Queries:
        """The new rows, with the number of rows in the fit that predicts each."""
        turn, fitted = self._turn, self.known + self.passed.repeat(self.new)
        next_row = np.array_equal(self.known, ragged.counted_from(self.waiting, self.new))
        if turn.timeline.refit_every != Length(1):
            horizon, next_row = self.sorted(turn.new.fit_horizon), False
            old = turn.before.hands.fit_horizon[turn.timeline.sequence(self.owners)]
            fresh = self.passed[self.owners] + self.up_to(horizon, self.owners)
            fitted = np.where(horizon > old, fresh, self._summed(turn.before.fitted)[self.owners])
        return Queries(self.sorted(turn.new.values)[:, :-1], fitted, self.new, next_row)

    def _summed(self, counts: Integers) -> Integers:
        return counts.sum(keepdims=True) if self._whole else counts


def unsorted(values: np.ndarray, order: Index, axis: int = 0) -> np.ndarray:
    """Undo ``take``."""
    if isinstance(order, slice):
        return values
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return values.take(inverse, axis)
