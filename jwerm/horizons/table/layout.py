"""Puts a table's rows on one calendar, as a panel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.resources import require_room
from jwerm.common.text import listing
from jwerm.data.design.calendar import Calendar, spacing
from jwerm.data.design.calendar_terms import HOLIDAYS, holiday_columns
from jwerm.data.design.frame import Earlier
from jwerm.data.design.sampling import Use, calendar_of
from jwerm.data.refusals import SeriesError
from jwerm.errors import InputError
from jwerm.horizons.panel import Panel
from jwerm.horizons.table.keys import Keys
from jwerm.horizons.table.table import Table

SPARSEST = 20
"""A panel may have so many periods for each one in which some series has a target."""
_MATRICES_BESIDE = 3


class Layout(NamedTuple):
    """A table, and the panel that it makes.

    Attributes:
        times: The ticks of the panel's periods, and of a horizon more.
    """

    table: Table
    keys: Keys
    panel: Panel
    calendar: Calendar
    times: Int[np.ndarray, " periods+horizon"]

    @classmethod
    def of(cls, table: Table, horizon: int) -> "Layout":
        has_target = ~np.isnan(table.target)
        if not has_target.any():
            raise InputError("No row has a target; give some history.")
        keys, calendar = Keys.of(table), calendar_for(table)
        first, last = table.time[has_target].min(), table.time[has_target].max()
        start, stop = calendar.periods(np.array([first, last]))
        periods, series = int(stop - start) + 1, len(keys.order)
        _require_dense(table, periods)
        require_room(
            8 * series * (periods + horizon) * (len(table.features) + _MATRICES_BESIDE),
            f"{series:,} series over {periods:,} periods",
            "forecast fewer series at a time, or give a shorter history",
        )
        times = calendar.times_of(
            start + np.arange(periods + horizon), np.full(periods + horizon, last)
        )
        clock = table.clock
        dates = clock.local(times).view(f"M8[{clock.unit}]") if clock.has_dates else None
        layout = cls(table, keys, Panel(np.empty((series, periods))), calendar, times)

        cells = layout.cells()
        ahead = {name: layout.spread(table.features[name], cells) for name in sorted(table.ahead)}
        for name, values in _holidays(table, calendar, dates).items():
            ahead[name] = np.broadcast_to(values, (series, len(times)))
        past = sorted(table.features.keys() - ahead.keys())
        panel = Panel(
            layout.spread(table.target, cells)[:, :periods],
            ahead,
            {name: layout.spread(table.features[name], cells)[:, :periods] for name in past},
            keys.totals,
            calendar,
            dates,
        )
        return layout._replace(panel=panel)

    def periods_of(self, time: Integers) -> Integers:
        """Number some times from the panel's first period."""
        return self.calendar.periods(time) - self.calendar.periods(self.times[:1])

    def cells(self) -> Int[np.ndarray, " rows"]:
        """Give each row's place among the series by `times`, or -1 if it lies outside."""
        periods = self.periods_of(self.table.time)
        places = ragged.unsorted(np.arange(len(self.keys.order)), self.keys.order)
        is_inside = (periods >= 0) & (periods < len(self.times))
        periods += places[self.table.series] * len(self.times)
        return np.where(is_inside, periods, -1)

    def spread(self, values: Reals, cells: Integers) -> Float[np.ndarray, "series periods+horizon"]:
        """Lay a column out. Two rows of one cell must agree, unless one of them is blank."""
        found = np.full(len(self.keys.order) * len(self.times) + 1, np.nan)
        cells = np.where(np.isnan(values), -1, cells)
        found[cells] = values
        if (clashing := np.flatnonzero((found[cells] != values) & (cells >= 0))).size:
            raise two_rows(self.table, clashing)
        return found[:-1].reshape(len(self.keys.order), -1)

    def show(self, period: int) -> str:
        return self.table.clock.show(self.times[period])


def two_rows(table: Table, rows: Integers) -> SeriesError:
    _, first = np.unique(table.series[rows], return_index=True)
    messages = {
        int(table.series[row]): f"{table.schema.row(table.series[row], table.time[row])} shares "
        "its period with another that has other values; add such rows up, give the times their "
        "zone if the clocks went back, or name the columns that tell their series apart with "
        "series."
        for row in rows[first]
    }
    return SeriesError.of(table.schema, messages)


def calendar_for(table: Table) -> Calendar:
    if table.schema.clock is None:
        return Calendar(table.clock)
    calendar, _ = calendar_of(table.data, Earlier(), Use(makes_features=True), {})
    if calendar is None:
        raise InputError(
            "The times are uneven or too few, so those to come cannot be named; give a row for "
            "each period, such as each day or week, with a 0 where nothing happened."
        )
    if others := [own for own in calendar.others if own.calendar is not None]:
        labels = table.schema.series or ()
        messages = {
            labels.index(label): f"The rows of {listing(own.labels)} come {spacing(own.calendar)}, "
            f"and the others {calendar}; forecast each rhythm by itself."
            for own in others
            for label in own.labels
        }
        raise SeriesError.of(table.schema, messages)
    if calendar.closed and calendar.is_open.sum() == 1:  # A stray date has hidden the weeks.
        origin = calendar.origin + int(calendar.is_open.argmax()) * calendar.step
        return replace(
            calendar, step=calendar.step * len(calendar.is_open), origin=origin, closed=()
        )
    return calendar


def _require_dense(table: Table, periods: int) -> None:
    """Refuse a time so far from the others that it must be a slip."""
    if periods <= SPARSEST * max(table.data.counts.max(), 50):
        return
    times = np.unique(table.time[~np.isnan(table.target)])
    if periods > SPARSEST * len(times):
        before = np.diff(table.clock.values(times)).argmax()
        since, until = map(table.clock.show, times[before : before + 2])
        raise InputError(
            f"Only {len(times):,} of {periods:,} periods have a target, and none between {since} "
            f"and {until}; correct a mistyped time, or leave out the rows before that gap."
        )


def _holidays(table: Table, calendar: Calendar, dates: np.ndarray | None) -> dict[str, Reals]:
    if table.holidays and dates is None:
        raise InputError("calendar needs dates; give time as dates or timestamps.")
    return {
        f"{name} {term.removeprefix(HOLIDAYS)}": values
        for term in table.holidays
        for name, values in holiday_columns(term, np.asarray(dates), calendar).items()
    }
