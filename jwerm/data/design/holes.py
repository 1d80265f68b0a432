"""The periods of a calendar for which a series has no row."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.text import counted
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar, by_series
from jwerm.data.rows import Data, Schema

NO_TIME = np.iinfo(np.int64).min + 1


class Holes(NamedTuple):
    """The periods with no row between the first and the last row of each series."""

    periods: int = 0
    first: str = ""  # The earliest, as a message names it.

    @classmethod
    def among(
        cls,
        blocks: Iterable[tuple[Integers, Integers]],
        newest: Integers,
        calendar: Calendar,
        schema: Schema,
    ) -> "Holes":
        """Count them from blocks of rows' series and times, in which each series is in order.

        ``newest`` has each series' time before those, or `NO_TIME`. Older rows are passed over.
        """
        total, earliest = 0, []
        groups = by_series(calendar, schema.series or ("",))
        for series, time in blocks:
            order, counts = ragged.grouped(series, len(newest))
            owners = ragged.owners(counts)
            time = np.maximum(ragged.take(time, order), newest[owners])
            before = ragged.previous(time, counts, newest)
            before = np.where(before == NO_TIME, time, before)
            for own, is_on in groups:
                if own is None:
                    continue
                absent = own.periods(time) - own.periods(before, closed_to_next=False) - 1
                if (at := np.flatnonzero((absent > 0) & is_on[owners])).size:
                    first = at[before[at].argmin()]
                    hole = own.following(before[[first]], np.array([1]))[0]
                    earliest.append((int(hole), int(owners[first])))
                    total += int(absent[at].sum())
            newest = ragged.last(time, counts, newest)
        if not total:
            return cls()
        total //= schema.count if schema.many_targets else 1
        hole, code = min(earliest)
        when = calendar.clock.show(hole)
        if schema.series and not schema.many_targets:
            when += f" of {schema.series[code]!r}"
        return cls(total, when)

    def __str__(self) -> str:
        if self.periods == 1:
            return f"{self.first} has no row"
        return f"{counted(self.periods, 'period')} have no row, the first being {self.first}"


def of_table(data: Data, calendar: Calendar | None) -> list[str]:
    """Say how the times of some arranged rows are spaced, if they have any."""
    if (time := data.time) is None or data.schema.clock is None:
        return []
    if calendar is None:
        return ["The rows come at uneven times."]
    series = np.broadcast_to(0, len(data)) if data.series is None else data.series
    blocks = ((series[at], time[at]) for at in map(data.at, spill.pieces(len(data))))
    holes = Holes.among(blocks, np.full(data.schema.count, NO_TIME), calendar, data.schema)
    return [f"The rows come {calendar}{f'; {holes}' if holes.periods else ''}."]


def of_later_rows(data: Data, calendar: Calendar | None, newest: Integers) -> list[str]:
    """Name the holes among some rows, and between them and each series' ``newest`` time."""
    if calendar is None or data.time is None:
        return []
    order = data.time.argsort(kind="stable")
    series = np.zeros(len(data), np.int64) if data.series is None else data.series
    newest = np.pad(newest, (0, data.schema.count - len(newest)), constant_values=NO_TIME)
    holes = Holes.among([(series[order], data.time[order])], newest, calendar, data.schema)
    return [f"The rows come {calendar}, but {holes}."] if holes.periods else []
