"""How old the rows of a finished history are, in each unit."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Data


class _Extent(NamedTuple):
    """How many distinct times each group has, and its first and last."""

    steps: Int[np.ndarray, " groups"]
    first: Int[np.ndarray, " groups"]
    last: Int[np.ndarray, " groups"]


class PanelSteps(NamedTuple):
    """Places among the distinct times of a whole panel.

    Attributes:
        of_rows: Each row's place.
        spans: How many of the times lie between each group's first and last, both included.
        total: How many there are.
    """

    of_rows: Int[np.ndarray, " rows"]
    spans: Int[np.ndarray, " groups"]
    total: int


class AgedTimes(NamedTuple):
    """The ``age`` of some distinct times, how many ``rows`` each has, and how many come later."""

    age: Float[np.ndarray, " times"]
    rows: Int[np.ndarray, " times"]
    later_rows: Int[np.ndarray, " times"]


class Ages:
    """The rows of arranged data in groups: series after series, or if ``whole``, all as one.

    Attributes:
        counts: How many rows each group has.
        rows: How many the longest has. It stands for a panel wherever one figure is given.
    """

    def __init__(self, data: Data, whole: bool) -> None:
        self._time, self._order = data.time, data.order
        self.features = data.schema.width
        self._series = None if whole else data.series
        self._on_disk = data.is_spilled
        self._clock = data.schema.clock or NO_CLOCK
        self._per_second = data.schema.per_second
        if data.time is None and whole and data.schema.many_targets:
            self._time = np.arange(data.target.rows).repeat(data.target.width)
        self.counts = np.array([len(data)]) if whole else data.counts
        self.rows = int(self.counts.max(initial=0))

    @cached_property
    def order(self) -> Index:
        """Where the groups' rows lie in the input."""
        fed = slice(None) if self._order is None else self._order
        if self._series is None:
            return fed
        grouped, _ = ragged.grouped(self._series[fed], len(self.counts))
        return grouped if isinstance(fed, slice) else fed[grouped]

    @property
    def steps(self) -> Int[np.ndarray, " groups"]:
        """How many distinct times each group has."""
        return self._extent.steps

    @property
    def tied(self) -> bool:
        """Whether some rows of the longest group share a time."""
        return bool(self.steps[self.counts.argmax()] < self.rows)

    def steps_of_rows(self) -> Int[np.ndarray, " rows"] | None:
        """Give each row's place among its group's distinct times, or None if that is its index."""
        if len(self.counts) == 1 and self._order is None and not self.tied:
            return None
        steps = spill.joined((steps for steps, _ in self._steps_in_pieces()), self._on_disk)
        return steps if self._order is None else spill.unsorted(steps, self._order)

    def panel_steps(self, steps_of_rows: Int[np.ndarray, " rows"]) -> PanelSteps:
        """Place the rows in the whole panel. Without times, their own steps stand for those."""
        if self._time is None:
            return PanelSteps(steps_of_rows, self.counts, self.rows)
        times = spill.distinct(self._time)
        spans = times.searchsorted(self._extent.last) - times.searchsorted(self._extent.first) + 1
        return PanelSteps(spill.mapped(times.searchsorted, self._time), spans, len(times))

    def clock(self, unit: Unit, scale: Scale = Scale.ELAPSED) -> Int[np.ndarray, " rows"]:
        """Give the groups' rows their positions, whose differences `in_unit` turns into ages."""
        if self._time is None:
            ticks = ragged.counted_from(0, self.counts)
        else:
            ticks = self._time[self.order]
        ticks = self._clock.positions(ticks, scale)
        if unit is Unit.TIME:
            return ticks
        if unit is Unit.ROWS:
            return ragged.ends_of_ties(ticks, self.counts)
        closes = ragged.closes(ticks, self.counts)
        return ragged.tally(closes, self.counts, np.zeros_like(self.counts)) - closes

    def in_unit(self, ticks: Integers, unit: Unit, scale: Scale = Scale.ELAPSED) -> Reals:
        return self._clock.seconds(ticks, scale) if unit is Unit.TIME else ticks.astype(float)

    def of_longest(self, unit: Unit, scale: Scale, width: int) -> Iterator[AgedTimes]:
        """Go through the longest group's distinct times, in pieces that shrink with ``width``."""
        longest = self.counts.argmax()
        own_times = (
            ticks if len(self.counts) == 1 else ticks[groups == longest]
            for groups, ticks in self._pieces()
        )
        times, later_steps = spill.joined(own_times, self._on_disk), self.steps[longest]
        for at in spill.pieces(self.rows, times, width):
            ends = np.flatnonzero(ragged.closes(times[at], np.array([at.stop - at.start]))) + 1
            later_rows = self.rows - at.start - ends
            if unit is Unit.ROWS:
                age = later_rows
            elif unit is Unit.STEPS:
                age = later_steps - 1 - np.arange(len(ends))
            else:
                placed = self._clock.positions(np.append(times[at][ends - 1], times[-1]), scale)
                age = placed[-1] - placed[:-1]
            later_steps -= len(ends)
            yield AgedTimes(self.in_unit(age, unit, scale), np.diff(ends, prepend=0), later_rows)

    def per_step(self, unit: Unit) -> Float[np.ndarray, " groups"]:
        """Give the mean number of rows, or of seconds, from one distinct time to the next."""
        if unit is Unit.STEPS:
            return np.ones(len(self.counts))
        if unit is Unit.ROWS:
            return self.counts / np.maximum(self.steps, 1)
        span = (self._extent.last - self._extent.first) / self._per_second
        return np.where(span > 0, span / np.maximum(self.steps - 1, 1), 1.0)

    @cached_property
    def _extent(self) -> _Extent:
        if self._time is None or not self.rows:
            return _Extent(self.counts, np.zeros_like(self.counts), self.counts - 1)
        _, extent = deque(self._steps_in_pieces(), maxlen=1).pop()
        return extent

    def _pieces(self) -> Iterator[tuple[Integers, Integers]]:
        """Give the rows' groups and times, piece by piece, in the order in which they are fed."""
        for piece in spill.pieces(int(self.counts.sum())):
            at = piece if self._order is None else self._order[piece]
            ticks = np.r_[piece] if self._time is None else self._time[at]
            groups = np.zeros(len(ticks), np.int64) if self._series is None else self._series[at]
            yield groups, ticks

    def _steps_in_pieces(self) -> Iterator[tuple[Integers, _Extent]]:
        """Give the steps of the rows of each piece, and the extent so far."""
        steps, first, last = np.zeros((3, len(self.counts)), np.int64)
        for groups, ticks in self._pieces():
            order, counts = ragged.grouped(groups, len(steps))
            ticks = ragged.take(ticks, order)
            is_new_time = ticks != ragged.previous(ticks, counts, last)
            begins = (steps == 0) & (counts > 0)
            first_rows = ragged.starts(counts)[begins]
            is_new_time[first_rows] = True
            first[begins] = ticks[first_rows]
            own = ragged.tally(is_new_time, counts, steps - 1)
            steps = ragged.last(own, counts, steps - 1) + 1
            last = ragged.last(ticks, counts, last)
            yield ragged.unsorted(own, order), _Extent(steps, first, last)
