"""Earlier values of some columns, and which of them a lag takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.durations import read_duration
from jwerm.data.clock import Clock
from jwerm.data.design.calendar import Calendar

Back = int | str
"""A way back: so many periods, or a length of time."""
CYCLES_BACK = 3
"""A lag that falls in a hole tries so many cycles before it."""


class PastValues(NamedTuple):
    """Some columns at each distinct time, series after series."""

    counts: Integers  # The times of each series.
    time: Integers
    values: Reals  # (times, columns)

    @classmethod
    def of(cls, series: Integers, time: Integers, values: Reals) -> tuple["PastValues", Integers]:
        """Gather rows in any order, and give each row's place. Those of one time are averaged."""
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

    @property
    def rows(self) -> tuple[Integers, Integers, Reals]:
        return ragged.owners(self.counts), self.time, self.values

    def since(self, first: Integers) -> "PastValues":
        """Keep each series' times from a place on."""
        owners = ragged.owners(self.counts)
        kept = np.arange(len(owners)) >= first[owners]
        counts = np.bincount(owners[kept], minlength=len(self.counts))
        return PastValues(counts, self.time[kept], self.values[kept])


class LagRule(NamedTuple):
    """How lags are counted."""

    clock: Clock | None
    calendar: Calendar | None  # Without one, each distinct time of a series is a period.
    delay: Back


class LagSource(NamedTuple):
    """What a lag takes for each row. Places are those of the `PastValues`, and -1 is none."""

    source: Integers
    newest: Integers  # The last place that it could have taken, were that not blank.
    in_hole: Flags  # An earlier value stands in.
    too_new: Flags  # It falls within the delay.


class Lookup:
    """Finds the lags of some of a past's times, which are given by their places."""

    def __init__(self, past: PastValues, rule: LagRule, places: Integers) -> None:
        self._past, self._rule, self._places = past, rule, places
        self._series = ragged.owners(past.counts)[places]
        self._first = ragged.starts(past.counts)[self._series]
        calendar, self._known = rule.calendar, {}
        self._periods = calendar.periods(past.time) if calendar else np.arange(len(past.time))
        if isinstance(rule.delay, str):
            self._allowed = self._up_to(past.time, self._before(rule.delay))
        else:
            self._allowed = self._up_to(self._periods, self._periods[places] - rule.delay)
            if calendar and calendar.delay_counts_rows:
                self._allowed = np.minimum(self._allowed, places - rule.delay)

    def find(self, column: int, lag: Back) -> LagSource:
        """Find what a lag takes. A blank or a hole gives way to that point of an earlier cycle.

        If the lag is no whole number of cycles, or those are holes too, it takes the newest before.
        """
        wanted = self._wanted(lag)
        own = self._up_to(self._periods, wanted)
        newest = np.minimum(own, self._allowed)
        source = self._newest_known(column, newest)
        too_new = (own > self._allowed) | self._is_absent_and_too_new(wanted, own)
        in_hole = (source >= 0) & (self._periods[source] != wanted) & ~too_new
        steps, calendar = self._periods[self._places] - wanted, self._rule.calendar
        cycles = [lag] if isinstance(lag, int) else []  # Without dates, nothing tells of others.
        if calendar and calendar.seconds:
            cycles = calendar.cycles
        is_open = in_hole.copy()
        for cycle in cycles:
            at = np.flatnonzero(is_open & (steps % cycle == 0))
            for back in range(1, CYCLES_BACK + 1):
                earlier = wanted[at] - back * cycle
                found = self._newest_known(column, self._up_to(self._periods, earlier, at), at)
                hits = (found >= 0) & (self._periods[found] == earlier)
                source[at[hits]], is_open[at[hits]], at = found[hits], False, at[~hits]
        return LagSource(source, np.where(newest < self._first, -1, newest), in_hole, too_new)

    def shares_period(self) -> Flags:
        """Tell which times fall in the same period as the one before them."""
        places = self._places
        return (places > self._first) & (self._periods[places] == self._periods[places - 1])

    def earliest(self, lags: Sequence[tuple[int, Back]]) -> Integers:
        """Give the oldest place that any lag of these times, or of later ones, could take."""
        own, places = self._periods[self._places], []
        for column, lag in lags:
            # A length of time may be a few periods more for a later row.
            depth = (CYCLES_BACK + 2) * (own - self._wanted(lag)) + 7
            limit = np.minimum(self._up_to(self._periods, own - depth), self._allowed)
            places.append(self._newest_known(column, limit))
        return np.min(places, axis=0)

    def _is_absent_and_too_new(self, wanted: Integers, own: Integers) -> Flags:
        """Tell which wanted periods have no row, and would be within the delay if they had one."""
        calendar, delay = self._rule.calendar, self._rule.delay
        flags = (own >= self._first) & (self._periods[own] != wanted)
        if calendar is None or not flags.any():
            return np.zeros(len(wanted), bool)
        places = self._places[flags]
        if isinstance(delay, str):
            time = self._past.time[places]
            known = calendar.clock.horizon(time, read_duration("delay", delay))
            flags[flags] = calendar.times_of(wanted[flags], like=time) > known
        else:
            flags[flags] = wanted[flags] > self._periods[places] - delay
        return flags

    def _wanted(self, lag: Back) -> Integers:
        """Give the periods that a lag names."""
        own, calendar = self._periods[self._places], self._rule.calendar
        if isinstance(lag, int):
            return own - lag
        if calendar is None:
            return self._up_to(self._past.time, self._before(lag))
        return np.minimum(calendar.periods(self._before(lag), closed_to_next=False), own - 1)

    def _before(self, length: str) -> Integers:
        assert self._rule.clock is not None
        return self._rule.clock.before(self._past.time[self._places], length)

    def _up_to(self, keys: Integers, limits: Integers, at: ragged.Index = slice(None)) -> Integers:
        """Give the last place of each row's series whose key is within a limit, or one before."""
        counts = ragged.count_up_to(keys, self._past.counts, limits, self._series[at])
        return self._first[at] + counts - 1

    def _newest_known(
        self, column: int, places: Integers, at: ragged.Index = slice(None)
    ) -> Integers:
        if column not in self._known:
            is_known = ~np.isnan(self._past.values[:, column])
            self._known[column] = ragged.latest(is_known, self._past.counts)
        return np.where(places < self._first[at], -1, self._known[column][places.clip(0)])
