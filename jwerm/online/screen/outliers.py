"""The screen's rule for the rows of one model: which cells are outliers, and which prove real."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.online.screen.ranges import Range

FENCE = 5
"""An outlier lies so many ranges out. Two are of a size if their distances are within this factor,
and a feature is not even predicted from beyond its square."""
RECURRENCES = 3
"""So many outliers of a size are real."""
FIRST_ROWS, FIRST_TIMES = 31, 7
"""The screen starts from so many complete rows, at so many times. They have no past to go by."""

Codes = Callable[[Reals, Range], Flags]
"""Tells which cells of one model's rows are codes, from the ranges before them."""


class Outliers(NamedTuple):
    """Those that have not recurred. A column has at most two of a size, so they stay few."""

    column: Integers
    value: Reals

    @classmethod
    def none(cls) -> "Outliers":
        return cls(np.empty(0, np.int64), np.empty(0))


class OutlierFlags(NamedTuple):
    """What the screen made of each row."""

    set_aside: Flags
    recurred: Flags  # It has an outlier that proved real.
    target: Reals  # NaN if that is an outlier, or has no weight.
    copies: Integers  # How many rows it stands for.

    @classmethod
    def ordinary(cls, target: Reals) -> "OutlierFlags":
        none = np.zeros(len(target), bool)
        return cls(none, none.copy(), target.copy(), np.ones(len(target), np.int64))


class Path(NamedTuple):
    """How a model's screen stood as some rows came."""

    ranges: Range  # Before each row, and after the last.
    outliers: dict[int, Outliers]  # By the number of rows after which they changed, from 0.

    def outliers_after(self, rows: float) -> Outliers:
        return self.outliers[max(count for count in self.outliers if count <= rows)]


def safe(ranges: Range) -> Range:
    """Give the ranges within which no value is an outlier, in whatever order the values come."""
    margin = np.where(ranges.has_moved, (FENCE - 1e-9) * ranges.width, 0)
    return Range(ranges.low - margin, ranges.high + margin)


def judge(
    before: Range,
    outliers: Outliers,
    cells: Reals,
    time: Integers,
    flags: OutlierFlags,
    codes: Codes,
) -> Path:
    """Fill in one model's flags."""
    path = Range(*(np.tile(end, (len(cells) + 1, 1)) for end in before))
    opens, ends = time.searchsorted(time), time.searchsorted(time, side="right")
    start, size, waiting = 0, 256, {0: outliers}
    while start < len(cells):
        # Take a stretch for ordinary, and see how far that holds.
        stop = ends[min(start + size, len(cells)) - 1]
        for end, extreme in zip(path, (np.fmin, np.fmax), strict=True):
            end[start + 1 : stop + 1] = extreme(end[start], extreme.accumulate(cells[start:stop]))
        some, ranges = cells[start:stop], ragged.select(path, opens[start:stop])
        far = np.flatnonzero(((ranges.distance(some) > FENCE) | codes(some, ranges)).any(axis=1))
        if not far.size:
            start, size = stop, 2 * size
            continue
        now = slice(opens[start + far[0]], ends[start + far[0]])
        earlier = Range(path.low[now.start], path.high[now.start])
        grown, outliers = _judge_time(
            earlier, outliers, cells[now], ragged.select(flags, now), codes(cells[now], earlier)
        )
        path.low[now.start + 1 : now.stop + 1], path.high[now.start + 1 : now.stop + 1] = grown
        start, size, waiting[now.stop] = now.stop, 32, outliers
    return Path(path, waiting)


def pulled_in(features: Reals, known: Integers, path: Path, codes: Codes) -> tuple[Reals, Flags]:
    """Put the nearest ordinary value in place of the features that are not to be predicted from.

    Large values are normal in skewed data, so those are only the very far ones, the codes, and
    the outliers that repeat one of another column, as the lag of a typing error does.
    """
    ranges = ragged.select(path.ranges, known).of_features
    distance = ranges.distance(features)
    far = (distance > FENCE**2) | codes(features, ranges)
    for row, column in np.argwhere((distance > FENCE) & ~far):
        others = path.outliers_after(known[row])
        far[row, column] = features[row, column] in others.value[others.column != column]
    return np.where(far, features.clip(*ranges), features), far.sum(axis=1) > 0


def _judge_time(
    before: Range, outliers: Outliers, cells: Reals, flags: OutlierFlags, is_code: Flags
) -> tuple[Range, Outliers]:
    """Fill in the flags of the rows of one time, some of which have an outlier."""
    cells = np.where(is_code, np.nan, cells)
    distance = before.distance(cells)
    is_far, earlier = distance > FENCE, _distances(outliers, before)
    columns = np.flatnonzero(is_far.any(axis=0))
    nearest = np.where(is_far, distance, np.inf).argmin(axis=0)[columns]
    ratios = earlier / distance[nearest, columns, None]
    alike = (outliers.column == columns[:, None]) & (earlier > FENCE)
    alike &= (ratios <= FENCE) & (ratios >= 1 / FENCE)
    is_real = alike.sum(axis=1) >= RECURRENCES - 1

    grown = before.holding(cells[nearest[is_real]])
    still_far = is_code | (is_far & (grown.distance(cells) > FENCE))
    grown = grown.holding(np.where(still_far, np.nan, cells))
    flags.set_aside[:] = still_far.any(axis=1)
    flags.recurred[:] = is_far.any(axis=1) & ~flags.set_aside
    flags.target[still_far[:, -1]] = np.nan

    # A mean must add up, so a large target also stands for those that were set aside before it.
    waits = _distances(outliers, grown) > FENCE
    admitted = (outliers.column == cells.shape[1] - 1) & (earlier > FENCE) & ~waits
    flags.copies[flags.recurred & is_far[:, -1]] += admitted.sum()
    new = Outliers(columns, cells[nearest, columns])
    new = ragged.select(new, np.flatnonzero(still_far[nearest, columns]))
    return grown, ragged.concatenate(ragged.select(outliers, np.flatnonzero(waits)), new)


def _distances(outliers: Outliers, ranges: Range) -> Reals:
    return ragged.select(ranges, outliers.column).distance(outliers.value)
