"""Looks up the times, names and values of a table's rows, which may lie in temporary files."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jwerm.common.arrays import Integers
from jwerm.data import spill
from jwerm.data.columns import Columns
from jwerm.data.indexes import dates_in
from jwerm.data.rows import Data
from jwerm.data.times import Clock, read_times
from jwerm.evaluation.ages import Ages

if TYPE_CHECKING:
    import pandas as pd


class RowLabels:
    """What the user knows a table's rows by.

    Args:
        data: The table, of which no value is read.
        index: Its pandas index, if it had one.
    """

    def __init__(self, data: Data, index: "pd.Index | None") -> None:
        self._data, self._index = data, index

    def times(self) -> Shaped[np.ndarray, " rows"]:
        """Give each row's time, as `Trail` describes it."""
        return _as_times(*self._ticks())

    def times_at(self, *steps: Integers) -> list[np.ndarray]:
        """Give the times of some arrays of the panel's steps."""
        ticks, clock = self._ticks()
        distinct = _as_times(spill.distinct(ticks), clock)
        return [spill.take(distinct, own) for own in steps]

    def series(self) -> Int[np.ndarray, " rows"] | None:
        """Give a copy of each row's series, or None without a panel."""
        return None if self._data.series is None else spill.mapped(np.copy, self._data.series)

    def names(self, rows: Integers, with_series: bool = True) -> list[str]:
        """Name some rows by their time if they have one, or else by their place in the input."""
        data = self._data
        if not len(rows):
            return []
        if data.time is not None or dates_in(self._index) is not None:
            ticks, clock = self._ticks()
            prefix = "time " if clock.kind == "numbers" else ""
            names = [prefix + clock.show(tick) for tick in ticks[rows]]
        else:
            names = [f"index {row}" for row in rows // data.target.width]
        if data.series is None or data.schema.series is None or not with_series:
            return names
        labels = (data.schema.series[code] for code in data.series[rows])
        return [f"{name} in {label!r}" for name, label in zip(names, labels, strict=True)]

    def _ticks(self) -> tuple[Int[np.ndarray, " rows"], Clock]:
        data = self._data
        if data.time is not None and data.schema.clock:
            return data.time if data.is_spilled else data.time.copy(), data.schema.clock
        if (dates := dates_in(self._index)) is not None:
            ticks, clock = read_times(dates, None)
            return ticks.repeat(data.target.width), clock
        steps = Ages(data, whole=False).steps_of_rows()
        if steps is None:
            steps = spill.arange(len(data), data.is_spilled)
        return steps, Clock("integers")


def _as_times(ticks: Integers, clock: Clock) -> np.ndarray:
    if clock.kind == "elapsed":
        return spill.mapped(lambda piece: piece / clock.per_second, ticks)
    if clock.kind != "numbers":
        return clock.values(ticks)
    dtype = np.result_type(*set(spill.each(lambda piece: clock.values(piece).dtype, ticks)))
    return spill.mapped(lambda piece: clock.values(piece).astype(dtype, copy=False), ticks)


class Neighbourhoods(NamedTuple):
    """The ``rows`` around some sampled ones, whether they are of the same series, and their times.

    Rows without times have their places for those.
    """

    rows: Int[np.ndarray, "samples offsets"]
    in_series: Bool[np.ndarray, "samples offsets"]
    time: Int[np.ndarray, "samples offsets"]


def sample_neighbourhoods(data: Data, samples: int, behind: int, ahead: int) -> Neighbourhoods:
    """Sample some rows of the input, each with so many rows behind it and ahead of it."""
    order, series, time = data.order, data.series, data.time
    if data.schema.many_targets:
        series = None
        time = None if time is None else time[:: data.target.width]
        order = None if time is None else time.argsort(kind="stable")
    elif series is not None:
        fed = spill.take(series, slice(None) if order is None else order)
        if not spill.ascends(fed):
            grouped = spill.by_series(fed)
            order = grouped if order is None else spill.take(order, grouped)

    # Even steps would meet only one phase of a season.
    picks = np.random.default_rng(0).choice(data.target.rows, samples, replace=False)
    wanted = np.sort(picks)[:, None] + np.arange(-behind, ahead + 1)
    places = wanted.clip(0, data.target.rows - 1)
    rows = places if order is None else spill.take(order, places)
    in_series = wanted == places
    if series is not None:
        owners = spill.take(series, rows)
        in_series &= owners == owners[:, [behind]]
    return Neighbourhoods(rows, in_series, rows if time is None else spill.take(time, rows))


def values_at(
    columns: Columns, column: int, rows: Int[np.ndarray, "*shape"]
) -> Float[np.ndarray, "*shape"]:
    """Read some rows of one column, with NaN for whatever is not finite."""
    values = spill.take(columns.column(column), rows).astype(float)
    return np.where(np.isfinite(values), values, np.nan)
