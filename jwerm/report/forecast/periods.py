"""What a sentence calls a forecast's periods, and how many of them make a year."""

import re
from functools import cached_property

import numpy as np

from jwerm.common.durations import DAY
from jwerm.common.text import counted
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.seasons import YEAR_IN_DAYS

_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"


class Periods:
    """The periods of the history and of the horizon.

    Attributes:
        noun: Such as "week". It is "step" without dates.
        times: Those of the wall clock, or else numbers. Elapsed times are counted in periods.
    """

    def __init__(self, outlook: Outlook) -> None:
        self._layout, self._plan = outlook.layout, outlook.plan
        calendar, dates = self._layout.calendar, self._plan.panel.dates
        single = re.fullmatch(r"every ([a-z]+|business day)(, .*)?", str(calendar))
        self.noun = single[1] if single else "period" if calendar.seconds else "step"
        self.times = self._layout.table.clock.values(self._layout.times) if dates is None else dates
        if self.times.dtype.kind == "m":
            self.times = self.times / np.timedelta64(1, "s") / calendar.seconds

    def count(self, periods: int) -> str:
        return counted(periods, self.noun)

    @property
    def horizon(self) -> str:
        """Word what follows "the next", such as "13 weeks" or "week"."""
        return self.count(self._plan.horizon) if self._plan.horizon > 1 else self.noun

    @cached_property
    def in_year(self) -> int | None:
        """How far back the same period of last year lies. Days keep their day of the week."""
        layout, calendar = self._layout, self._layout.calendar
        if self._plan.panel.dates is None:
            return None
        if calendar.in_months:
            return round(YEAR_IN_DAYS * DAY / calendar.seconds) or None
        share_open = calendar.is_open.mean() if layout.calendar.closed else 1
        return round(364 * DAY / calendar.seconds * share_open) or None

    @property
    def naive(self) -> str:
        """Say what seasonal naive does."""
        season, calendar = self._plan.scored_season, self._layout.calendar
        if season == 1:
            return "repeating the last value"
        if season == self.in_year:
            return f"repeating last year's {self.noun}"
        if calendar.seconds == DAY and season == len(calendar.open_days):
            return "repeating the same day of last week"
        if season * calendar.seconds == DAY:
            return f"repeating the same {self.noun} of the last day"
        return f"repeating the last {self.count(season)}"

    def name(self, period: int) -> str:
        """Write a time as in "2 Nov 2012", with no more detail than the periods have."""
        layout, calendar = self._layout, self._layout.calendar
        if self._plan.panel.dates is None:
            return f"{'time' if layout.table.schema.clock else 'row'} {layout.show(period)}"
        unit = "m" if calendar.seconds >= 60 else "auto"
        date, _, time = str(np.datetime_as_string(self.times[period], unit)).partition("T")
        year, month, day = date.rsplit("-", 2)
        text = f"{_MONTHS[int(month) - 1]} {year}"
        if calendar.in_months and calendar.dating.per_month == 1:
            return text
        return f"{int(day)} {text}" + (f" {time or '00:00'}" if calendar.seconds < DAY else "")

    def span(self, first: int, last: int) -> str:
        return self.name(first) if first == last else f"{self.name(first)} to {self.name(last)}"
