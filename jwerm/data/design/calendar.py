"""A table's rhythm: which period each time falls in, and which times come next."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import DAY, MONTH
from jwerm.common.text import counted
from jwerm.data.clock import Clock, in_order
from jwerm.data.design.months import Dating, weekday_of

UNIT_NAMES = {7 * DAY: "week", DAY: "day", 3600: "hour", 60: "minute", 1: "second"}
"""The round lengths of time in seconds, longest first."""
_MONTH_NAMES = {12: "year", 3: "quarter", 1: "month"}
_TIMES_A_MONTH = {2: "twice a month", 3: "three times a month"}
_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


class OwnCalendar(NamedTuple):
    """Some series of a panel that do not have its rhythm, and the one that they have, if any."""

    labels: tuple[str, ...]
    calendar: "Calendar | None"


class GapFit(NamedTuple):
    """How the gaps between some times sit on a calendar."""

    is_whole: Flags  # The gap is about as long as the periods that it passes.
    slips: Flags  # It is about a whole number of periods long, but passes another number of them.


@dataclass(frozen=True)
class Calendar:
    """Periods of so many months, ticks or whole numbers. It prints as, say, "every 2 weeks".

    Attributes:
        clock: That of the times which the methods take and give.
        origin: The month, the tick or the number of period 0.
        is_local: Whether the ticks are counted on the wall clock.
        closed: Runs of the steps of each week, counted from the origin, that are not periods.
        dating: On which days of their months the rows fall, if the steps are months.
        delay_counts_rows: Whether a counted delay is at least as many rows too. It is where the
            holes are market holidays, for those bring no target nearer to being known.
        others: The series that have another rhythm.
    """

    clock: Clock
    step: int = 1
    in_months: bool = False
    origin: int = 0
    is_local: bool = False
    closed: tuple[tuple[int, int], ...] = ()
    dating: Dating = field(default_factory=Dating)
    delay_counts_rows: bool = False
    others: tuple[OwnCalendar, ...] = ()

    @property
    def seconds(self) -> float:
        """The length of a period, or 0 if the times are plain numbers."""
        if self.in_months:
            return self.step * MONTH / self.dating.per_month
        return self.step / self.clock.per_second if self.clock.per_second else 0

    @property
    def cycles(self) -> list[int]:
        """The years, weeks and days that are a whole number of periods, longest first."""
        if self.in_months:
            in_year, rest = divmod(12 * self.dating.per_month, self.step)
            return [in_year] if in_year > 1 and not rest else []
        if not self.seconds or (7 * DAY) % self.seconds:
            return []
        week, days = self._open_in_week, len(self.open_days)
        cycles = [52 * week, week]
        if week == 7 and self.seconds == DAY:
            cycles.insert(0, 365)
        if self.seconds < DAY and not week % days:
            cycles.append(week // days)
        return [cycle for cycle in cycles if cycle > 1]

    @cached_property
    def is_open(self) -> Flags:
        """Which steps of a week are periods."""
        flags = np.ones(7 * DAY * self.clock.per_second // self.step, bool)
        for start, stop in self.closed:
            flags[start:stop] = False
        return flags

    @property
    def open_days(self) -> list[int]:
        """The days of the week that have periods. Monday is 0."""
        if not self.closed:
            return list(range(7))
        places = self.origin + np.flatnonzero(self.is_open) * self.step
        return np.unique(weekday_of(self.dates(places))).tolist()

    def on(self, clock: Clock) -> "Calendar":
        """Give the same calendar on a clock that has learnt more of its zone."""
        others = (OwnCalendar(labels, own and own.on(clock)) for labels, own in self.others)
        return replace(self, clock=clock, others=tuple(others))

    def periods(self, time: Integers, closed_to_next: bool = True) -> Integers:
        """Give the nearest period to each time. A closed time goes with the next, or the last."""
        steps = self.steps(time)
        if not self.closed:
            return steps
        weeks, slots = np.divmod(steps, len(self.is_open))
        before = self.is_open.cumsum() - (self.is_open if closed_to_next else 1)
        return weeks * self._open_in_week + before[slots]

    def following(self, time: Integers, periods: Integers) -> Integers:
        """Name the times that come so many periods after some others."""
        return self.times_of(self.periods(time, closed_to_next=False) + periods, like=time)

    def times_of(self, periods: Integers, like: Integers) -> Integers:
        """Name the times of some periods. Months take their time of day from ``like``."""
        steps = periods
        if self.closed:
            weeks, slots = np.divmod(periods, self._open_in_week)
            steps = weeks * len(self.is_open) + np.flatnonzero(self.is_open)[slots]
        places = self.origin + steps * self.step
        if self.in_months:
            local, day = self._places(like), DAY * self.clock.per_second
            dates = self.dating.dated(places, self.dates(local))
            places = dates.view(np.int64) * day + local % day
        if self.clock.kind == "numbers":
            return in_order(places.astype(float).view(np.int64))
        return self.clock.instants(places) if self.is_local else places

    def steps(self, time: Integers) -> Integers:
        """Count the steps from the origin, open or closed.

        A time halfway between two goes with the earlier, as one does that a clock change put off.
        """
        places = self._places(time)
        if self.in_months:
            places = self.dating.numbered(self.dates(places))
        return (places - self.origin + (self.step - 1) // 2) // self.step

    def dates(self, local: Integers) -> np.ndarray:
        """Give the days of some wall-clock times."""
        return (local // (DAY * self.clock.per_second)).view("M8[D]")

    def fit_of(self, time: Integers, later: Integers) -> GapFit:
        """Judge the gaps that end at the places ``later`` among some times."""
        steps, places = self.steps(time), self._places(time)
        moves, gaps = steps[later] - steps[later - 1], places[later] - places[later - 1]
        length, slack = float(self.step), self.step / 7  # A week may be a day early.
        if self.in_months:  # And a month may be a week early.
            length = self.seconds * self.clock.per_second
            slack = min(7 * DAY * self.clock.per_second, length / 3)
        whole = np.round(gaps / length)
        return GapFit(
            is_whole=(moves > 0) & (np.abs(gaps - moves * length) <= slack),
            slips=(whole > 0) & (np.abs(gaps - whole * length) <= length / 3) & (moves != whole),
        )

    def __str__(self) -> str:
        if self.dating.per_month > 1:
            return _TIMES_A_MONTH[self.dating.per_month]
        names, size = (_MONTH_NAMES, self.step) if self.in_months else (UNIT_NAMES, self.seconds)
        if not size:
            return f"in steps of {self.step:,}"
        unit = next((unit for unit in names if not size % unit), 1)
        count, name = size / unit, names[unit]
        every = f"every {name if count == 1 else counted(f'{count:g}', name)}"
        if not self.closed:
            return every
        days = self.open_days
        if self.seconds != DAY:
            return f"{every}, for {counted(f'{self._open_in_week * size / 3600:g}', 'hour')} a week"
        if days == [0, 1, 2, 3, 4]:
            return "every business day"
        return f"every day but {', '.join(n for k, n in enumerate(_WEEKDAYS) if k not in days)}"

    @property
    def _open_in_week(self) -> int:
        steps = 7 * DAY * self.clock.per_second // self.step
        return steps - sum(stop - start for start, stop in self.closed)

    def _places(self, time: Integers) -> Integers:
        """Put times on the scale that the steps are counted on, which for months is the ticks'."""
        if self.clock.kind == "numbers":
            return np.round(self.clock.values(time)).astype(np.int64)
        return self.clock.local(time) if self.is_local else time


def by_series(
    calendar: Calendar | None, labels: Sequence[str]
) -> list[tuple[Calendar | None, Flags]]:
    """List the calendars of a table, each with which of the series are on it."""
    is_left, found = np.ones(len(labels), bool), []
    for other in calendar.others if calendar else ():
        own = set(other.labels)
        is_own = np.array([label in own for label in labels])
        found.append((other.calendar, is_own))
        is_left &= ~is_own
    return [(calendar, is_left), *found]


def rhythm_of(calendar: Calendar | None) -> Hashable:
    """Give a value that is equal for calendars which count lags alike, whatever their origins."""
    if calendar is None:
        return None
    opening: list[int] = []
    if calendar.closed:
        slots = np.flatnonzero(calendar.is_open) + round(calendar.origin / calendar.step)
        opening = sorted((slots % len(calendar.is_open)).tolist())
    others = tuple((labels, rhythm_of(own)) for labels, own in calendar.others)
    counting = calendar.is_local, calendar.dating.shift, calendar.delay_counts_rows
    return str(calendar), counting, tuple(opening), others


def spacing(calendar: Calendar | None) -> str:
    """Complete the sentence "The rows come ..."."""
    return "at uneven times" if calendar is None else str(calendar)
