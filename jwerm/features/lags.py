"""Earlier values of a column as features, within each series and never newer than the delay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals


class Back(NamedTuple):
    """A way back: so many distinct times, or so many ticks."""

    ticks: int
    is_time: bool


class Past(NamedTuple):
    """Some columns at each distinct time, series after series."""

    counts: Integers  # The times of each series.
    time: Integers
    values: Reals  # (times, columns)

    @classmethod
    def of(cls, series: Integers, time: Integers, values: Reals) -> tuple["Past", Integers]:
        """From rows in any order, with each row's place. Rows that share a time are averaged."""
        order = np.lexsort((time, series))
        series, time, values = series[order], time[order], values[order]
        opens = np.append(True, (series[1:] != series[:-1]) | (time[1:] != time[:-1]))
        first, known = np.flatnonzero(opens), np.isfinite(values)
        values = np.where(known, values, np.nan)
        if len(first) < len(values):
            # Taken from the least, so that a repeated row changes nothing by rounding.
            least = np.fmin.reduceat(values, first)
            excess = np.add.reduceat(np.nan_to_num(values - least[opens.cumsum() - 1]), first)
            values = least + excess / np.maximum(np.add.reduceat(known, first, dtype=int), 1)
        past = cls(np.bincount(series[first]), time[first], values)
        return past, ragged.unsorted(opens.cumsum() - 1, order)

    def source(self, back: Back) -> Integers:
        """For each time, the place of its series' newest one that is so far back, or -1."""
        first = ragged.starts(self.counts).repeat(self.counts)
        found = np.arange(len(first)) - back.ticks
        if back.is_time:
            limits, series = self.time - back.ticks, ragged.owners(self.counts)
            found = first + ragged.count_up_to(self.time, self.counts, limits, series) - 1
        return np.where(found >= first, found, -1)

    def at(self, column: int, places: Integers) -> Reals:
        """NaN where there is no such place or the value is missing."""
        return np.where(places < 0, np.nan, self.values[places, column])

    def recent(self, times: int, backs: Sequence[Back]) -> "Past":
        """All that is needed to go back so far from each series' newest ``times``."""
        first, owners = ragged.starts(self.counts), ragged.owners(self.counts)
        oldest = first + np.maximum(self.counts - times, 0)
        needed = np.min([self.source(back)[oldest] for back in backs], axis=0)
        kept = np.arange(len(owners)) >= needed[owners]
        return Past(np.bincount(owners[kept]), self.time[kept], self.values[kept])
