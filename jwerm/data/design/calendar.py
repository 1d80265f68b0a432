"""A table's rhythm: which period each time falls in, and which times come next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import DAY, MONTH
from jwerm.common.text import counted
from jwerm.data.clock import Clock, in_order

FITTING, ADJACENT = 0.9, 1 / 3
"""On a calendar, these shares of the gaps are a whole number of periods, and one period."""
BY_CHANCE = 0.01
"""A time of the week is closed if chance would leave any one as empty less often than this."""
_NAMES = {7 * DAY: "week", DAY: "day", 3600: "hour", 60: "minute", 1: "second"}
_MONTH_NAMES = {12: "year", 3: "quarter", 1: "month"}
_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


@dataclass(frozen=True)
class Calendar:
    """Periods of so many months, ticks or whole numbers. It prints as, say, "every 2 weeks".

    Attributes:
        clock: That of the times which the methods take and give.
        origin: The month, the tick or the number of period 0.
        is_local: Whether the ticks are counted on the wall clock.
        closed: Runs of the steps of each week, counted from the origin, that are not periods.
        day: Which day of its month a period is dated by: "end", "business end", "business start",
            or "same" as the last.
    """

    clock: Clock
    step: int = 1
    in_months: bool = False
    origin: int = 0
    is_local: bool = False
    closed: tuple[tuple[int, int], ...] = ()
    day: str = "same"

    @property
    def seconds(self) -> float:
        """The length of a period, or 0 if the times are plain numbers."""
        if self.in_months:
            return self.step * MONTH
        return self.step / self.clock.per_second if self.clock.per_second else 0

    @property
    def cycles(self) -> list[int]:
        """The years, weeks and days that are a whole number of periods, longest first."""
        if self.in_months:
            return [12 // self.step] * (self.step in (1, 2, 3, 4, 6))
        if not self.seconds or (7 * DAY) % self.seconds:
            return []
        week, days = self._open_in_week, len(self._open_days)
        year = [365] * (week == 7 and self.seconds == DAY) + [52 * week]
        day = [week // days] * (self.seconds < DAY and not week % days)
        return [cycle for cycle in (*year, week, *day) if cycle > 1]

    def periods(self, time: Integers, closed_to_next: bool = True) -> Integers:
        """Give the nearest period to each time. A closed time goes with the next, or the last."""
        steps = self._steps(time)
        if not self.closed:
            return steps
        weeks, slots = np.divmod(steps, len(self._is_open))
        before = self._is_open.cumsum() - (self._is_open if closed_to_next else 1)
        return weeks * self._open_in_week + before[slots]

    def following(self, time: Integers, periods: Integers) -> Integers:
        """Name the times that come so many periods after some others."""
        wanted = self.periods(time, closed_to_next=False) + periods
        if self.closed:
            weeks, places = np.divmod(wanted, self._open_in_week)
            wanted = weeks * len(self._is_open) + np.flatnonzero(self._is_open)[places]
        if self.in_months:
            found = self._dated(self._places(time), self.origin + wanted * self.step)
        else:
            found = self.origin + wanted * self.step
        if self.clock.kind == "numbers":
            return in_order(found.astype(float).view(np.int64))
        return self.clock.instants(found) if self.is_local else found

    def __str__(self) -> str:
        names, size = (_MONTH_NAMES, self.step) if self.in_months else (_NAMES, self.seconds)
        if not size:
            return f"in steps of {self.step:,}"
        unit = next((unit for unit in names if not size % unit), 1)
        count, name = size / unit, names[unit]
        every = f"every {name if count == 1 else counted(f'{count:g}', name)}"
        if not self.closed:
            return every
        days = self._open_days
        if self.seconds != DAY:
            return f"{every}, for {counted(f'{self._open_in_week * size / 3600:g}', 'hour')} a week"
        if days == [0, 1, 2, 3, 4]:
            return "every business day"
        return f"every day but {', '.join(n for k, n in enumerate(_WEEKDAYS) if k not in days)}"

    @cached_property
    def _is_open(self) -> Flags:
        flags = np.ones(7 * DAY * self.clock.per_second // self.step, bool)
        for start, stop in self.closed:
            flags[start:stop] = False
        return flags

    @property
    def _open_in_week(self) -> int:
        steps = 7 * DAY * self.clock.per_second // self.step
        return steps - sum(stop - start for start, stop in self.closed)

    @property
    def _open_days(self) -> list[int]:
        """Monday is 0."""
        if not self.closed:
            return list(range(7))
        ticks = self.origin + np.flatnonzero(self._is_open) * self.step
        return np.unique((ticks // (DAY * self.clock.per_second) + 3) % 7).tolist()

    def _places(self, time: Integers) -> Integers:
        """Put times on the scale that the steps are counted on, which for months is the ticks'."""
        if self.clock.kind == "numbers":
            return np.round(self.clock.values(time)).astype(np.int64)
        return self.clock.local(time) if self.is_local else time

    def _steps(self, time: Integers) -> Integers:
        places = self._places(time)
        if self.in_months:
            places = places.view(f"M8[{self.clock.unit}]").astype("M8[M]").view(np.int64)
        return (places - self.origin + self.step // 2) // self.step

    def _dated(self, like: Integers, months: Integers) -> Integers:
        """Date some months as this calendar does, at the time of day of some other dates."""
        dates = like.view(f"M8[{self.clock.unit}]")
        days = dates.astype("M8[D]")
        first, last = _ends(months.view("M8[M]"))
        same = np.minimum(first + (days - days.astype("M8[M]")), last)
        return (_days_by_rule(first, last).get(self.day, same) + (dates - days)).view(np.int64)


def infer(time: Integers, counts: Integers, clock: Clock) -> Calendar | None:
    """Find the calendar that some series' distinct times fit best, if they fit one.

    The times lie series after series, oldest first. Of calendars that fit alike, the coarsest wins.
    """
    later = np.flatnonzero(ragged.gaps(time, counts))
    best, best_share = None, FITTING - 1e-9
    for calendar in _candidates(time, later, clock) if later.size else ():
        steps, places = calendar._steps(time), calendar._places(time)
        moves, gaps = steps[later] - steps[later - 1], places[later] - places[later - 1]
        length = calendar.seconds * clock.per_second if calendar.in_months else calendar.step
        # A week may be a day early, and a month a week.
        slack = 7 * DAY * clock.per_second if calendar.in_months else length / 7
        share = np.mean((moves > 0) & (np.abs(gaps - moves * length) <= slack))
        if share > best_share:
            calendar = _with_closures(calendar, time)
            periods = calendar.periods(time)
            if np.mean(periods[later] - periods[later - 1] == 1) >= ADJACENT:
                best, best_share = calendar, share
        if best_share == 1:
            break
    return best


def _candidates(time: Integers, later: Integers, clock: Clock) -> Iterator[Calendar]:
    """Coarsest first. The usual gap may be two periods if many rows are absent."""
    values = clock.values(time)
    if values.dtype.kind == "f":
        return
    places = values.view(np.int64)
    gaps = places[later] - places[later - 1]
    usual = np.quantile(gaps, [0.5, 0.1], method="lower").tolist()
    if values.dtype.kind != "M":
        # In numbers such as 202452, the step to the next year is no hole.
        spells_dates = not clock.unit and all(map(_starts_with_a_year, places[[0, -1]].tolist()))
        for step in () if spells_dates else dict.fromkeys(usual):
            yield Calendar(clock, step, origin=int(places[0]))
        return

    day, local = DAY * clock.per_second, clock.local(time)
    dates = local.view(values.dtype).astype("M8[D]")
    for months in dict.fromkeys(round(gap / (MONTH * clock.per_second)) for gap in usual):
        if months:
            rules = _days_by_rule(*_ends(dates.astype("M8[M]")))
            rule = next((k for k, v in rules.items() if np.mean(v == dates) >= FITTING), "same")
            origin = int(dates[0].astype("M8[M]").view(np.int64))
            yield Calendar(clock, months, True, origin, True, day=rule)
    steps = {_rounded(gap, gaps, clock.per_second) for gap in usual}
    for step in sorted(steps | {min(*steps, day)}, reverse=True):
        is_local = not step % day
        yield Calendar(clock, step, False, _origin(local if is_local else time, step), is_local)


def _starts_with_a_year(number: int) -> bool:
    return len(str(number)) > 4 and "1900" <= str(number)[:4] < "2200"


def _rounded(gap: int, gaps: Integers, per_second: int) -> int:
    """A gap that most of its neighbours share stays. One that wavers goes to a round length."""
    near = gaps[np.abs(gaps - gap) <= gap / 7]
    if 2 * np.count_nonzero(near == gap) > len(near):
        return gap
    middle = float(np.median(near))
    unit = next((own * per_second for own in _NAMES if 1.1 * middle >= own * per_second), 1)
    return max(round(middle / unit), 1) * unit


def _origin(places: Integers, step: int) -> int:
    """Give a time near the first that lies on the step of most of them."""
    offsets = (places - places[0] + step // 2) % step - step // 2
    return int(places[0] + np.quantile(offsets, 0.5, method="lower"))


def _with_closures(calendar: Calendar, time: Integers) -> Calendar:
    """Close the times of the week that all but never have a row."""
    clock, step = calendar.clock, calendar.step
    week = 7 * DAY * clock.per_second
    is_dated = clock.has_dates and not calendar.in_months
    if not is_dated or week % step or not clock.per_second <= step < week:
        return calendar
    local = replace(calendar, origin=_origin(clock.local(time), step), is_local=True)
    steps, size = np.unique(local._steps(time)), week // step
    used = np.bincount(steps % size, minlength=size)
    is_closed, weeks = used <= used.max() // 20, len(np.unique(steps // size))
    expected = np.count_nonzero(~is_closed) * weeks
    absent = (expected - used[~is_closed].sum() + 1) / (expected + 2)
    if not is_closed.any() or size * absent ** (weeks - 1) > BY_CHANCE:
        return calendar
    edges = np.flatnonzero(np.diff(is_closed, prepend=False, append=False)).tolist()
    return replace(local, closed=tuple(zip(edges[::2], edges[1::2], strict=True)))


def _ends(months: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the first and the last day of some months."""
    one = np.timedelta64(1, "M")
    return months.astype("M8[D]"), (months + one).astype("M8[D]") - np.timedelta64(1, "D")


def _days_by_rule(first: np.ndarray, last: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "end": last,
        "business end": np.busday_offset(last, 0, "backward"),
        "business start": np.busday_offset(first, 0, "forward"),
    }
