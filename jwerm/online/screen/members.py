"""The part of a pooled panel's screen that holds each series to its own past.

A large member widens the panel's ranges so far that a small one's typing error lies within them.
So each cell also has a distance: how many of its own series' ranges it lies outside them. Those
are judged by the same rule as any other, with recurrences counted over the whole panel.
"""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Ragged, Running
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.outliers import FENCE, FIRST_ROWS, OutlierFlags, Outliers, judge, safe
from jwerm.online.screen.ranges import Range, extent


class Members(NamedTuple):
    """It is empty unless the series share a model."""

    ranges: Range  # (series, columns), of the rows that the panel's ranges let in.
    rows: Integers  # How many of those each series has had.
    reach: Range  # (models, columns): the range of the distances.
    outliers: Outliers  # Among the distances.

    @classmethod
    def init(cls, columns: int, series: int, models: int) -> "Members":
        unknown, reach = np.full((series, columns), np.nan), np.zeros((models, columns))
        rows = np.zeros(series, np.int64)
        return cls(Range(unknown, unknown), rows, Range(reach, reach + 1), Outliers.none())

    def judging(self, rows: IndexedRows, cells: Reals, flags: OutlierFlags) -> "Members":
        """Set aside more of the pooled model's rows, in its ``flags``."""
        at = np.flatnonzero(~np.isnan(cells[:, -1]) & ~flags.set_aside)
        order, counts = ragged.grouped(rows.series[at], len(self.rows))
        at = at[order]
        seen = extent(ragged.take(cells, at), counts)
        ranges = Range(np.fmin(self.ranges.low, seen.low), np.fmax(self.ranges.high, seen.high))
        after = self._replace(ranges=ranges, rows=self.rows + counts)

        is_unusual = (self.rows == 0) | ~safe(self.ranges).holds(seen)
        is_unusual &= after.rows > FIRST_ROWS
        at, counts = at[is_unusual.repeat(counts)], counts * is_unusual
        if not at.size:
            return after
        distances = self._distances(Ragged(cells[at], counts), rows.time[at])
        far = np.flatnonzero(distances.any(axis=1) & ~flags.recurred[at])
        if not far.size:
            return after

        far = far[at[far].argsort()]
        far, distances = at[far], distances[far]
        own, reach = (
            OutlierFlags.ordinary(cells[far, -1]),
            Range(self.reach.low[0], self.reach.high[0]),
        )
        path = judge(reach, self.outliers, distances, rows.time[far], own, _no_codes)
        flags.set_aside[far], flags.recurred[far] = own.set_aside, own.recurred
        flags.target[far] = own.target
        reach = Range(path.ranges.low[-1:], path.ranges.high[-1:])
        return after._replace(reach=reach, outliers=path.outliers_after(np.inf))

    def _distances(self, cells: Ragged[Reals], time: Integers) -> Reals:
        """Measure outliers from their series' earlier times, if those are enough. Others get 0."""
        series = ragged.owners(cells.counts)
        earlier = ragged.count_up_to(time, cells.counts, time - 1, series)
        ends = zip((np.fmin, np.fmax), self.ranges, strict=True)
        ranges = Range(*(Running.of(step, end, cells).after(earlier, series) for step, end in ends))
        distances, has_past = ranges.distance(cells.rows), self.rows[series] + earlier >= FIRST_ROWS
        return np.where((distances > FENCE) & has_past[:, None], distances, 0)


def _no_codes(cells: Reals, _: Range) -> Flags:
    return np.zeros(cells.shape, bool)
