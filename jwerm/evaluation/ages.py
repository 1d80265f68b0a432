"""How old the rows of a finished history are, in each unit."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.data.clock import NO_CLOCK
from jwerm.data.rows import Data


class _Extent(NamedTuple):
    """Of each group: how many distinct times it has, its first and its last."""

    steps: Integers
    first: Integers
    last: Integers


class Dates(NamedTuple):
    """Places among the distinct times of a whole panel."""

    of_rows: Integers
    spans: Integers  # How many of them each group runs through.
    total: int


class Ages:
    """The rows of arranged data, series after series, or if ``whole`` all in order of time.

    Attributes:
        counts: How many rows each group has.
        rows: How many the longest has. It speaks for a panel wherever one figure is given.
    """

    def __init__(self, data: Data, whole: bool) -> None:
        self._time, self._spilled = data.time, data.is_spilled
        self._series = None if whole else data.series
        self._order = data.order
        self._clock, self._per_second = data.schema.clock or NO_CLOCK, data.schema.per_second
        if data.time is None and whole and data.schema.many_targets:
            self._time = np.arange(data.target.rows).repeat(data.target.width)
        self.counts = np.array([len(data)]) if whole else data.counts
        self.rows = int(self.counts.max(initial=0))

    @cached_property
    def order(self) -> Index:
        """Where those rows lie in the input."""
        swept = slice(None) if self._order is None else self._order
        if self._series is None:
            return swept
        grouped = ragged.grouped(self._series[swept], len(self.counts))[0]
        return grouped if isinstance(swept, slice) else swept[grouped]

    @property
    def steps(self) -> Integers:
        """How many distinct times each group has."""
        return self._extent.steps

    @property
    def tied(self) -> bool:
        return bool(self.steps[self.counts.argmax()] < self.rows)

    def steps_of_rows(self) -> Integers | None:
        """Each row's place among its group's distinct times; None if that is its own number."""
        if len(self.counts) == 1 and self._order is None and not self.tied:
            return None
        steps = spill.joined((steps for steps, _ in self._walk()), self._spilled)
        return _fixed(steps if self._order is None else spill.unsorted(steps, self._order))

    def dates(self, steps: Integers) -> Dates:
        """``steps`` are those of the rows, which stand in for times."""
        if self._time is None:
            return Dates(steps, self.counts, self.rows)
        times, (_, first, last) = spill.distinct(self._time), self._extent
        spans = times.searchsorted(last) - times.searchsorted(first) + 1
        return Dates(_fixed(spill.mapped(times.searchsorted, self._time)), spans, len(times))

    def clock(self, unit: Unit, scale: Scale = Scale.ELAPSED) -> Integers:
        ticks = (
            ragged.counted_from(0, self.counts) if self._time is None else self._time[self.order]
        )
        return _clock(self._clock.positions(ticks, scale), self.counts, unit)

    def in_unit(self, ticks: Integers, unit: Unit, scale: Scale = Scale.ELAPSED) -> Reals:
        return self._clock.seconds(ticks, scale) if unit is Unit.TIME else ticks.astype(float)

    def of_longest(
        self, unit: Unit, scale: Scale, width: int
    ) -> Iterator[tuple[Reals, Integers, Integers]]:
        """Pieces of the longest group's distinct times: the age, the rows, and the later rows."""
        longest, passed = self.counts.argmax(), 0
        times = spill.joined(
            (
                ticks if len(self.counts) == 1 else ticks[own == longest]
                for own, ticks in self._fed()
            ),
            self._spilled,
        )
        for at in spill.pieces(self.rows, times, width):
            ends = np.flatnonzero(ragged.closes(times[at], np.array([at.stop - at.start]))) + 1
            later, steps = self.rows - at.start - ends, passed + 1 + np.arange(len(ends))
            ages = {Unit.ROWS: later, Unit.STEPS: self.steps[longest] - steps}
            placed = self._clock.positions(np.append(times[at][ends - 1], times[-1]), scale)
            age, passed = ages.get(unit, placed[-1] - placed[:-1]), steps[-1]
            yield self.in_unit(age, unit, scale), np.diff(ends, prepend=0), later

    def per_step(self, unit: Unit) -> Reals:
        """Each group's mean number of rows, or of seconds, from one distinct time to the next."""
        if unit is not Unit.TIME:
            return np.where(unit is Unit.ROWS, self.counts / np.maximum(self.steps, 1), 1.0)
        span = (self._extent.last - self._extent.first) / self._per_second
        return np.where(span > 0, span / np.maximum(self.steps - 1, 1), 1.0)

    @cached_property
    def _extent(self) -> _Extent:
        found = _Extent(self.counts, 0 * self.counts, self.counts - 1)
        for _, found in () if self._time is None else self._walk():  # noqa: B007
            pass
        return found

    def _fed(self) -> Iterator[tuple[Integers, Integers]]:
        """Pieces of the rows' groups and times, in the order of the sweep."""
        for run in spill.pieces(int(self.counts.sum())):
            at = run if self._order is None else self._order[run]
            ticks = np.r_[run] if self._time is None else self._time[at]
            yield (
                np.zeros(len(ticks), np.int64) if self._series is None else self._series[at],
                ticks,
            )

    def _walk(self) -> Iterator[tuple[Integers, _Extent]]:
        """The steps of each of those pieces, and the extent so far."""
        steps, first, last = np.zeros((3, len(self.counts)), np.int64)
        for groups, ticks in self._fed():
            order, counts = ragged.grouped(groups, len(steps))
            ticks, begun = ragged.take(ticks, order), (steps == 0) & (counts > 0)
            opens, starts = ticks != ragged.previous(ticks, counts, last), ragged.starts(counts)
            opens[starts[begun]], first[begun] = True, ticks[starts[begun]]
            own = ragged.tally(opens, counts, steps - 1)
            steps, last = ragged.last(own, counts, steps - 1) + 1, ragged.last(ticks, counts, last)
            yield ragged.unsorted(own, order), _Extent(steps, first, last)


def _fixed(values: Integers) -> Integers:
    """A checkpoint does not save what is read-only."""
    values.flags.writeable = False
    return values


def _clock(ticks: Integers, counts: Integers, unit: Unit) -> Integers:
    if unit is Unit.TIME:
        return ticks
    if unit is Unit.ROWS:
        return ragged.ends_of_ties(ticks, counts)
    closes = ragged.closes(ticks, counts)
    return ragged.tally(closes, counts, 0 * counts) - closes
