"""Spell times that a file does not have, in the way that it spells its own."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa

from jwerm.common.arrays import Integers
from jwerm.data.clock import Clock
from jwerm.io.arrow import Column, from_numpy, from_strings, try_cast
from jwerm.io.labels import as_text
from jwerm.io.table import Table
from jwerm.io.timing.dates import DAY_FORMATS

# These are strftime's formats, with %q for the quarter and %-d for a day with no leading zero.
_PERIODS = ["%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "%G-W%V", "%GW%V", "%Y%m", "%Y%m%d%H", "%Y"]
_CLOCKS = [
    clock + zone
    for zone in ("", "%:z", "%z", "Z")
    for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.000", "%I:%M %p", "%I:%M:%S %p")
]
_PARTS = {
    "year": ["%Y"],
    "quarter": ["%q", "Q%q"],
    "month": ["%m", "%b", "%B"],
    "day": ["%d"],
    "dayofyear": ["%j"],
    "hour": ["%H"],
    "minute": ["%M"],
    "second": ["%S"],
    "clock": _CLOCKS,
}
_SAMPLE = 50


def spelt_like(table: Table, clock: Clock, ticks: Integers) -> dict[str, Column]:
    """Give the table's columns of time, filled with other times.

    A format is used only if it writes the table's own cells as they are, and tells the times apart.
    If a column has no such format, there is one column of ISO times.
    """
    names = table.layout.time_columns
    name = table.time_name or ""
    if not clock.unit:
        return {name: from_numpy(clock.values(ticks))}
    if len(names) == 1 and pa.types.is_timestamp(kind := table.cells[name].type):
        typed = from_numpy(ticks).cast(pa.timestamp(clock.unit, kind.tz))
        return {name: try_cast(typed, kind) or typed}
    # The hours of a file that gives their ends are numbered otherwise on the days of clock changes.
    if clock.has_dates and not table.layout.hours and (found := _in_formats(table, clock, ticks)):
        return found
    return {name: from_strings([clock.show(tick) for tick in ticks])}


def like_column(cells: Sequence[str], column: Column) -> Column:
    """Give some text a column's type, if all of it fits."""
    text = from_strings(cells)
    return try_cast(text, column.type) or text


def _in_formats(table: Table, clock: Clock, ticks: Integers) -> dict[str, Column] | None:
    rows = np.unique(np.linspace(0, len(table.order) - 1, _SAMPLE).astype(int))
    own_ticks = np.asarray(table.time)[rows].astype(f"M8[{clock.unit}]").view(np.int64)
    own, wanted, found = _moments(clock, own_ticks), _moments(clock, ticks), {}
    for name in table.layout.time_columns:
        text = as_text(table.cells[name].take(from_numpy(table.order[rows])))
        pairs = list(zip(own, text.to_pylist(), strict=True)) if text else []
        fitting = (
            pattern
            for pattern in _formats(table, name)
            if pairs and all(_written(moment, pattern) == cell for moment, cell in pairs)
        )
        if (pattern := next(fitting, None)) is None:
            return None
        found[name] = [_written(moment, pattern) for moment in own + wanted]
    on_the_wall = {moment.replace(tzinfo=None) for moment in own + wanted}
    if len(set(zip(*found.values(), strict=True))) < len(on_the_wall):
        return None
    return {name: like_column(text[len(own) :], table.cells[name]) for name, text in found.items()}


def _formats(table: Table, name: str) -> Iterator[str]:
    """List those that a column may have, with the ones that its files are known to have first."""
    parts = table.layout.time_parts
    if "week" in parts.values():
        patterns = ["%V" if parts[name] == "week" else "%G"]
    elif parts.get(name, "date") != "date":
        patterns = _PARTS.get(parts[name], [])
    else:
        known = [pattern for pattern in table.layout.date_formats if "%" in pattern]
        days = [*known, *filter(None, DAY_FORMATS)]
        timed = (day + gap + clock for day in days for gap in " T" for clock in _CLOCKS)
        patterns = [*days, *_PERIODS, *timed]
    for pattern in patterns:
        for unpadded in "", "HI", "d", "dm", "dmjVHI":
            yield re.sub(f"%(?=[{unpadded}])", "%-", pattern) if unpadded else pattern


def _moments(clock: Clock, ticks: Integers) -> list[datetime]:
    """Give what the wall clock showed, with its offset from UTC."""
    times = (own.view(f"M8[{clock.unit}]").astype("M8[us]") for own in (clock.local(ticks), ticks))
    return [
        local.replace(tzinfo=timezone(local - utc))
        for local, utc in zip(*(own.tolist() for own in times), strict=True)
    ]


def _written(moment: datetime, pattern: str) -> str:
    def field(found: re.Match[str]) -> str:
        if found[0] == "%q":
            return str((moment.month + 2) // 3)
        if found[0] == "%:z":
            return moment.isoformat()[-6:]
        text = moment.strftime(f"%{found[2]}")
        return str(int(text)) if found[1] == "-" else text

    return re.sub(r"%([-:]?)(.)", field, pattern)
