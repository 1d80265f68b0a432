"""Finds the calendar that some times fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import DAY, MONTH
from jwerm.data.clock import Clock
from jwerm.data.design.calendar import UNIT_NAMES, Calendar
from jwerm.data.design.months import Dating, dating_of
from jwerm.data.numbered_dates import count_within_years

FITTING, ADJACENT = 0.9, 1 / 3
"""On a calendar, these shares of the gaps are a whole number of periods, and one period."""
BY_CHANCE = 0.01
"""A time of the week is closed if chance would leave any one as empty less often than this."""
_HOUR = 3600
_HALF_A_MONTH = 15
_FEWEST_SESSIONS = 8


class SeriesTimes(NamedTuple):
    """The distinct times of some series, series after series and oldest first."""

    counts: Integers
    time: Integers

    @classmethod
    def of(cls, series: Integers, time: Integers, count: int) -> "SeriesTimes":
        """Sort the times of rows of ``count`` series."""
        order = np.lexsort((time, series))
        series, time = series[order], time[order]
        is_new = np.ones(len(time), bool)
        is_new[1:] = (series[1:] != series[:-1]) | (time[1:] != time[:-1])
        return cls(np.bincount(series[is_new], minlength=count), time[is_new])

    @property
    def series(self) -> Integers:
        return ragged.owners(self.counts)

    @property
    def later(self) -> Integers:
        """The places of all times but the first of each series."""
        return np.flatnonzero(np.diff(self.series) == 0) + 1

    def where(self, is_kept: Flags) -> "SeriesTimes":
        counts = np.bincount(self.series[is_kept], minlength=len(self.counts))
        return SeriesTimes(counts, self.time[is_kept])

    def moves(self, calendar: Calendar) -> Integers:
        """Count the periods from the time before to each of the `later` ones."""
        periods, later = calendar.periods(self.time), self.later
        return periods[later] - periods[later - 1]


class Inferred(NamedTuple):
    """What some times tell of their rhythm.

    Attributes:
        is_in_doubt: Some times of the week have had no row, and may yet prove to be closed.
        has_unknown_hours: There is no calendar because the rows keep opening hours that are not
            known yet, or that move.
    """

    calendar: Calendar | None = None
    is_in_doubt: bool = False
    has_unknown_hours: bool = False


def infer(times: SeriesTimes, clock: Clock) -> Inferred:
    """Find the calendar that some times fit best. Of those that fit alike, the coarsest wins."""
    best, best_share, later = Inferred(), FITTING - 1e-9, times.later
    if not later.size:
        return best
    for calendar in _candidates(times.time, later, clock):
        fit = calendar.fit_of(times.time, later)
        # Rows that drift against the periods would get holes that are none, and shifted lags.
        if (share := fit.is_whole.mean()) <= best_share or fit.slips.any():
            continue
        found = _with_closures(calendar, times.time)
        if np.mean(times.moves(found.calendar or calendar) == 1) >= ADJACENT:
            best, best_share = found, share
        if best_share == 1:
            break
    return best


def _candidates(time: Integers, later: Integers, clock: Clock) -> Iterator[Calendar]:
    """Propose calendars, coarsest first. The usual gap may be two periods if rows are absent."""
    values = clock.values(time)
    if values.dtype.kind == "f":
        return
    places = values.view(np.int64)
    gaps = places[later] - places[later - 1]
    usual = np.quantile(gaps, [0.5, 0.1], method="lower").tolist()
    if values.dtype.kind != "M":
        # In numbers such as 202452, the step to the next year is no hole.
        if clock.unit or not count_within_years(places):
            for step in dict.fromkeys(usual):
                yield Calendar(clock, step, origin=int(places[0]))
        return

    day, local = DAY * clock.per_second, clock.local(time)
    monthly = list(_in_months((local // day).view("M8[D]"), usual, clock))
    steps = {_rounded(gap, gaps, clock.per_second) for gap in usual}
    steps = sorted(steps | {min(*steps, day)}, reverse=True)
    fixed = (_in_steps(step, time, local, clock) for step in steps)
    # Quarters of 13 weeks pass for months too, but only their weeks name the next times.
    days = np.round(gaps / day)
    is_in_weeks = not steps[0] % (7 * day) and np.mean(days % (steps[0] // day) == 0) >= FITTING
    if is_in_weeks and all(calendar.dating.kind == "same" for calendar in monthly):
        yield from fixed
    yield from monthly
    yield from fixed


def _in_months(dates: np.ndarray, usual: list[int], clock: Clock) -> Iterator[Calendar]:
    def calendar(step: int, dating: Dating) -> Calendar:
        origin = int(dating.numbered(dates[:1])[0])
        return Calendar(clock, step, True, origin, is_local=True, dating=dating)

    months = [gap / (MONTH * clock.per_second) for gap in usual]
    for step in dict.fromkeys(round(gap) for gap in months if gap > 0.5):
        yield calendar(step, dating_of(dates, 1) or Dating())
        yield calendar(step, Dating(shift=_HALF_A_MONTH))
    for per_month in (2, 3) if 0.25 < months[-1] < 0.6 else ():
        if len(dates) >= 3 * per_month and (dating := dating_of(dates, per_month)):
            yield calendar(1, dating)


def _in_steps(step: int, time: Integers, local: Integers, clock: Clock) -> Calendar:
    """Days are on the wall clock, and so are several hours if the rows keep to it better."""
    day = DAY * clock.per_second
    is_local = not step % day
    if step > _HOUR * clock.per_second and step < day and not day % step:
        is_local = _regularity(local, step) > _regularity(time, step)
    return Calendar(clock, step, False, _origin(local if is_local else time, step), is_local)


def _regularity(places: Integers, step: int) -> tuple[int, bool]:
    """Count the times that lie on one grid. As a tie-break, tell whether midnight does too."""
    origin = _origin(places, step)
    is_near = (places - origin + step // 48) % step <= step // 24
    return int(is_near.sum()), origin % step == 0


def _rounded(gap: int, gaps: Integers, per_second: int) -> int:
    """Keep a gap that most of its neighbours share, and round one that wavers."""
    near = gaps[np.abs(gaps - gap) <= gap / 7]
    if 2 * np.count_nonzero(near == gap) > len(near):
        return gap
    middle = float(np.median(near))
    unit = next((own * per_second for own in UNIT_NAMES if 1.1 * middle >= own * per_second), 1)
    return max(round(middle / unit), 1) * unit


def _origin(places: Integers, step: int) -> int:
    """Give a time near the first that lies on the step of most of them."""
    offsets = (places - places[0] + step // 2) % step - step // 2
    return int(places[0] + np.quantile(offsets, 0.5, method="lower"))


def _with_closures(calendar: Calendar, time: Integers) -> Inferred:
    """Close the times of the week that all but never have a row."""
    clock, step = calendar.clock, calendar.step
    day = DAY * clock.per_second
    is_dated = clock.has_dates and not calendar.in_months
    if not is_dated or (7 * day) % step or not clock.per_second <= step < 7 * day:
        return Inferred(calendar)
    local = replace(calendar, origin=_origin(clock.local(time), step), is_local=True)
    steps = np.unique(local.steps(time))
    is_empty, is_sure = _empty_slots(steps, 7 * day // step)
    if not is_empty.any():
        return Inferred(calendar)
    if not is_sure:
        closes_daily = step < day and not day % step and _empty_slots(steps, day // step)[1]
        return Inferred(None if closes_daily else calendar, True, closes_daily)
    if _hours_move(steps, ~is_empty, _HOUR * clock.per_second // step):
        return Inferred(has_unknown_hours=True)
    edges = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).tolist()
    return Inferred(replace(local, closed=tuple(zip(edges[::2], edges[1::2], strict=True))))


def _empty_slots(steps: Integers, size: int) -> tuple[Flags, bool]:
    """Find the steps of a cycle that all but never have a row, and tell if that is beyond chance.

    Only the steps between the first row and the last count, in the cycles that have any row.
    """
    used = np.bincount(steps % size, minlength=size)
    passed = np.full(size, len(np.unique(steps // size)))
    passed[: steps[0] % size] -= 1
    passed[steps[-1] % size + 1 :] -= 1
    is_empty = used <= used.max() // 20
    if not (is_empty & (passed > 0)).any():
        return np.zeros(size, bool), False
    expected = passed[~is_empty].sum()
    absent = (expected - used[~is_empty].sum() + 1) / (expected + 2)
    return is_empty, bool(size * absent ** passed[is_empty].min() <= BY_CHANCE)


def _hours_move(steps: Integers, is_open: Flags, in_hour: int) -> bool:
    """Tell whether nearly every session is an hour shorter than the times that seem open.

    That is how opening hours look in another zone than their own, across a change of the clocks.
    """
    size, opens = len(is_open), is_open & ~np.roll(is_open, 1)
    steps, in_week = steps[is_open[steps % size]], int(opens.sum())
    sessions, first = np.unique(
        steps // size * in_week + opens.cumsum()[steps % size], return_index=True
    )
    if not in_hour or len(sessions) < _FEWEST_SESSIONS:
        return False
    spans = np.maximum.reduceat(steps, first) - steps[first] + 1
    lengths = np.bincount(opens.cumsum()[is_open] % in_week)[sessions % in_week]
    return bool(np.mean(spans <= lengths - in_hour) >= 0.95)
