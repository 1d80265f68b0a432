"""How old the rows of a finished history are, in each unit."""

from functools import cached_property

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals
from jwerm.durations import Unit
from jwerm.features.data import Data
from jwerm.ragged import Index


class Ages:
    """The rows of arranged data, series after series, or if ``whole`` all in order of time.

    Attributes:
        counts: How many rows each group has.
        rows: How many the longest has. It speaks for a panel wherever one figure is given.
    """

    def __init__(self, data: Data, whole: bool) -> None:
        self._time = data.time
        self._series = None if whole else data.series
        self._order = data.order
        self._per_second = data.schema.per_second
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

    @cached_property
    def _ticks(self) -> Integers:
        return ragged.counted_from(0, self.counts) if self._time is None else self._time[self.order]

    @cached_property
    def steps(self) -> Integers:
        """How many distinct times each group has."""
        if self._time is None:
            return self.counts
        return ragged.last(self.clock(Unit.STEPS) + 1, self.counts, 0 * self.counts)

    @cached_property
    def _longest(self) -> Integers:
        """The longest group's times."""
        if self._time is None:
            return np.arange(self.rows)
        own = slice(None) if self._series is None else self._series == self.counts.argmax()
        return np.sort(self._time[own], kind="stable")

    @cached_property
    def _longest_steps(self) -> int:
        return (
            self.rows if self._time is None else 1 + int(np.count_nonzero(np.diff(self._longest)))
        )

    @property
    def tied(self) -> bool:
        return self._longest_steps < self.rows

    def clock(self, unit: Unit) -> Integers:
        return _clock(self._ticks, self.counts, unit)

    def in_unit(self, ticks: Integers, unit: Unit) -> Reals:
        return ticks / (self._per_second if unit is Unit.TIME else 1)

    def of_longest(self, unit: Unit) -> Reals:
        clock = _clock(self._longest, np.array([self.rows]), unit)
        return self.in_unit(clock[-1] - clock, unit)

    def per_step(self, unit: Unit) -> Reals:
        """Each group's mean number of rows, or of seconds, from one distinct time to the next."""
        if unit is not Unit.TIME:
            return np.where(unit is Unit.ROWS, self.counts / np.maximum(self.steps, 1), 1.0)
        first, end = ragged.starts(self.counts), self.counts.cumsum()
        span = (self._ticks[end - 1] - self._ticks[first]) / self._per_second
        return np.where(span > 0, span / np.maximum(self.steps - 1, 1), 1.0)


def _clock(ticks: Integers, counts: Integers, unit: Unit) -> Integers:
    if unit is Unit.TIME:
        return ticks
    if unit is Unit.ROWS:
        return ragged.ends_of_ties(ticks, counts)
    closes = ragged.closes(ticks, counts)
    return ragged.tally(closes, counts, 0 * counts) - closes
