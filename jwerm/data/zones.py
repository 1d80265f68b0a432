"""How far a wall clock is from UTC: by a zone's name, or by the offsets written in the rows."""

from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.durations import DAY, MONTH
from jwerm.data import spill

Changes = tuple[tuple[int, int], ...]
"""From which second since 1970 each offset holds, in seconds. The first also holds before that."""

_YEARS = 1850, 2300  # Outside them, clocks are taken not to change.
_LARGEST_CHANGE, _CLOSEST_CHANGES = 2 * 3600, 7 * DAY


class Offsets(NamedTuple):
    """`Changes`, in ticks."""

    since: Integers
    offset: Integers

    @classmethod
    def of(cls, changes: Changes, per_second: int) -> "Offsets":
        return cls(*np.array(changes, np.int64).T * per_second)

    def local(self, ticks: Integers) -> Integers:
        return ticks + self.offset[self._holding(ticks)]

    def steady(self, ticks: Integers) -> Integers:
        """Give wall-clock times that never go back, but wait out the first pass of an hour."""
        own = self._holding(ticks)
        resumes = np.append((self.since + self.offset)[1:], np.iinfo(np.int64).max)
        return np.minimum(ticks + self.offset[own], resumes[own])

    def instants(self, local: Integers) -> Integers:
        """Give the last instant at which the wall clock has not passed each of these for good."""
        own = (self.since + self.offset)[1:].searchsorted(local, side="right")
        ends = np.append(self.since[1:] - 1, np.iinfo(np.int64).max)
        return np.minimum(local - self.offset[own], ends[own])

    def _holding(self, ticks: Integers) -> Integers:
        return self.since[1:].searchsorted(ticks, side="right")


def is_known(zone: str) -> bool:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        return False
    return True


def changes_in(zone: str, first: int, last: int) -> Changes:
    """List the changes of a named zone around a span of seconds."""
    years = (1970 + (first - 3 * DAY) // (12 * MONTH), 1970 + (last + 3 * DAY) // (12 * MONTH))
    return _changes_between(zone, *np.clip(years, *_YEARS).tolist())


def agrees(zone: str, changes: Changes) -> bool:
    return all(_offset(zone, since) == offset for since, offset in changes)


def with_written(changes: Changes, ticks: Integers, local: Integers, per_second: int) -> Changes:
    """Add the changes that later rows show, each at the first row that has the new offset.

    Nothing is added if no one clock could have shown them, as when the rows are from many zones.
    """
    seconds = spill.mapped(lambda own: own // per_second, ticks)
    offsets = spill.mapped(lambda own, shown: (shown - own) // per_second, ticks, local)
    if not spill.ascends(seconds):
        order = spill.argsort(seconds)
        seconds, offsets = spill.take(seconds, order), spill.take(offsets, order)
    found = list(changes or [(int(seconds[0]), int(offsets[0]))])
    for at in spill.pieces(len(seconds)):
        is_later = seconds[at] >= found[-1][0]
        since, offset = seconds[at][is_later], offsets[at][is_later]
        for row in np.flatnonzero(np.diff(offset, prepend=found[-1][1])):
            is_soon = len(found) > 1 and since[row] - found[-1][0] < _CLOSEST_CHANGES
            if is_soon or abs(offset[row] - found[-1][1]) > _LARGEST_CHANGE:
                return changes
            found.append((int(since[row]), int(offset[row])))
    return tuple(found)


@lru_cache(64)
def _changes_between(zone: str, first_year: int, last_year: int) -> Changes:
    start, years = _new_year(first_year), range(first_year, last_year + 1)
    return (start, _offset(zone, start)), *(c for year in years for c in _changes_of(zone, year))


@cache
def _changes_of(zone: str, year: int) -> Changes:
    """``zoneinfo`` does not list them, so each is found by halving the day in which it falls."""
    found = []
    days = range(_new_year(year), _new_year(year + 1) + 1, DAY)
    for (low, before), (high, after) in pairwise((day, _offset(zone, day)) for day in days):
        while before != after and high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if _offset(zone, middle) == before else (low, middle)
        if before != after:
            found.append((high, after))
    return tuple(found)


def _new_year(year: int) -> int:
    return int(datetime(year, 1, 1, tzinfo=UTC).timestamp())


def _offset(zone: str, second: int) -> int:
    offset = datetime.fromtimestamp(second, ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0
