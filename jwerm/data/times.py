"""Reads times as integers in true order."""

import re
import struct
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, values_of
from jwerm.data import spill, zones
from jwerm.data.clock import Clock, in_order
from jwerm.data.numbered_dates import compact_dates, is_named_time, unix_times
from jwerm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Differences of nanoseconds overflow at 292 years, and a window of a century must fit beside them.
_MOST_NANOSECONDS = 130 * 365 * 86_400 * 10**9
_MIDDLE = int(np.datetime64("2025", "ns").astype(np.int64))
_SAMPLE, _FEWEST_TIMES = 4096, 5
_DATES = {unit: np.dtype(f"M8[{unit}]") for unit in ("us", "ns")}
_PLAIN_NUMBERS = int, float, np.int64, np.float64
_KINDS = {
    "naive": "dates without a time zone",
    "zoned": "dates with a time zone",
    "elapsed": "elapsed times",
    "numbers": "numbers",
    "integers": "whole numbers",
}


class Instants(NamedTuple):
    """Times in UTC, which NumPy cannot say itself, with what is known of their zone."""

    values: np.ndarray
    zone: str = ""
    local: np.ndarray | None = None  # What the wall clock showed, for a zone with no known name.


class PlainNumbers(NamedTuple):
    """Times that are known to be numbers, even if they look like dates."""

    values: np.ndarray


class Ticks(NamedTuple):
    """Some times on a clock, which has learnt what they tell of its zone and of its months."""

    ticks: Integers
    clock: Clock
    local: Integers | None = None  # What their wall clocks showed, if its zone does not tell that.


def read_times(time: object, like: Clock | None) -> tuple[Integers, Clock]:
    """Give the ticks and the clock that `read_ticks` finds."""
    read = read_ticks(time, like)
    return read.ticks, read.clock


def read_one_time(time: object, clock: Clock) -> int | None:
    """Give the tick of a single time, unless it is refused or tells the clock something new."""
    cell = time[0] if type(time) is np.ndarray and time.shape == (1,) else time
    try:
        if (tick := _tick_of_cell(cell, clock)) is not None:
            return tick
        ticks, after = read_times(time, clock)
    except InputError:
        return None
    return int(ticks[0]) if len(ticks) == 1 and after == clock else None


def _tick_of_cell(cell: object, clock: Clock) -> int | None:
    """Read the usual kinds of time without arrays, which would take many times as long."""
    if clock.kind == "numbers":
        if not (type(cell) in _PLAIN_NUMBERS and abs(number := cast(float, cell)) < 2**53):
            return None
        return in_order(struct.unpack("q", struct.pack("d", number + 0.0))[0])
    if clock.monthly or not isinstance(cell, date | np.datetime64 | str):
        return None
    value, kind, zone, offset = _as_moment(cell, 0)
    if kind != clock.kind or not isinstance(value, np.datetime64):
        return None
    if offset is not None and not clock.zone:
        is_same_offset = clock.changes and offset.total_seconds() == clock.changes[-1][1]
        if zone or not is_same_offset:
            return None
    dtype = _DATES[clock.unit]
    own = value if value.dtype == dtype else value.astype(dtype)
    if own is not value and own.astype(value.dtype) != value:
        return None
    (tick,) = struct.unpack("q", own.data)
    return tick if clock.unit == "us" or abs(tick - _MIDDLE) <= _MOST_NANOSECONDS else None


def number_of(tick: int) -> float:
    """Give the number that a tick stands for, on a clock of numbers."""
    return struct.unpack("d", struct.pack("q", in_order(tick)))[0]


def read_ticks(time: object, like: Clock | None, name: str = "") -> Ticks:
    """Read dates, timestamps or numbers, on an earlier clock if one is given.

    The ``name`` of their column may show that large numbers are Unix times.
    """
    if isinstance(time, PlainNumbers):
        read = time.values
    else:
        read = _with_numbered_dates(_as_array(time), like, name)
    values, zoned = (read.values, True) if isinstance(read, Instants) else (read, False)
    if values.ndim != 1 or values.dtype.kind not in "Mmiuf":
        raise InputError(f"time is {time!r:.60}; give one date, timestamp or number for each row.")
    if (missing := spill.first(lambda own: ~np.isfinite(own), values)) is not None:
        raise InputError(f"time is missing in row {missing}; fill it in or drop the row.")
    if not len(values) and like is not None:
        return Ticks(np.empty(0, np.int64), like)
    if values.dtype.kind in "Mm":
        kind = "elapsed" if values.dtype.kind == "m" else "zoned" if zoned else "naive"
        fine = np.datetime_data(values.dtype)[0] == "ns" and all(
            spill.each(lambda own: _in_range(own.view(np.int64), kind).all(), values)
        )
        clock = Clock(kind, "ns" if fine else "us")
    else:
        large = values.dtype.kind != "f" and any(
            spill.each(lambda own: np.abs(own).max() > 2**53, values)
        )
        large |= like is not None and like.kind == "integers" and values.dtype.kind != "f"
        clock = Clock("integers" if large else "numbers")
    if like is not None and like.kind != clock.kind:
        raise InputError(
            f"time holds {_KINDS[clock.kind]}, but the history has {_KINDS[like.kind]}; "
            "give times of the same kind."
        )
    clock = like or clock
    if clock.kind == "numbers":
        return Ticks(spill.mapped(_number_ticks, values), clock)
    dtype = np.dtype(f"{values.dtype.kind}8[{clock.unit}]" if clock.unit else np.int64)
    is_ready = values.dtype == dtype and spill.holds(values)  # No user can change those.
    ticks = (values if is_ready else spill.mapped(lambda own: own.astype(dtype), values)).view(
        np.int64
    )

    def is_lost(ticks: Integers, values: np.ndarray) -> Flags:
        kept = ticks.view(dtype).astype(values.dtype) == values
        kept &= (values.dtype.kind != "u") | (ticks >= 0)
        return ~(kept & _in_range(ticks, clock.kind) if clock.unit == "ns" else kept)

    if (lost := spill.first(is_lost, ticks, values)) is not None:
        raise InputError(
            f"time is {values[lost]} in row {lost}, which the history's clock cannot hold; "
            f"it counts whole {clock.unit or 'numbers'} in 64 bits."
        )
    local = None
    if isinstance(read, Instants):
        zone = read.zone if zones.is_known(read.zone) else ""
        if zone and clock.is_mixed:
            local = spill.mapped(Clock(clock.kind, clock.unit, zone).local, ticks)
        elif read.local is not None and not zone and (clock.is_mixed or not clock.zone):
            local = spill.mapped(lambda own: own.astype(dtype).view(np.int64), read.local)
        clock = clock.in_zone(zone, ticks, local)
    if clock.has_dates and (like is None or like.monthly):
        clock = clock.noting_months(ticks)
    return Ticks(ticks, clock, local)


def _with_numbered_dates(
    read: np.ndarray | Instants, like: Clock | None, name: str
) -> np.ndarray | Instants:
    """Read numbers that spell dates as a file's reader does, unless the history has numbers."""
    if isinstance(read, Instants) or read.ndim != 1 or read.dtype.kind not in "iuf":
        return read
    if (like is None or like.kind == "naive") and (dates := compact_dates(read)) is not None:
        return dates
    may_be_unix = is_named_time(name) if like is None else like.kind == "zoned"
    if may_be_unix and (instants := unix_times(read)) is not None:
        return Instants(instants, "UTC")
    return read


def _number_ticks(numbers: np.ndarray) -> Integers:
    """Give ticks that sort as the numbers do. Adding zero makes one value of the two zeros."""
    return in_order((numbers.astype(np.float64) + 0.0).view(np.int64))


def spacing_of(ticks: Integers, clock: Clock) -> float:
    """Give the fewest seconds between two sampled times, or 0 if there are too few to tell."""
    times = np.union1d(ticks[:_SAMPLE], ticks[:: len(ticks) // 64 + 1])
    is_telling = clock.per_second and len(times) >= _FEWEST_TIMES
    return float(np.diff(times).min() / clock.per_second) if is_telling else 0.0


def require_true_order(ticks: Integers, clock: Clock, series: Integers | None, count: int) -> None:
    """Refuse wall-clock times that repeat an hour: sorting would put later rows first."""
    if clock.kind != "naive" or spill.ascends(ticks) or spill.ascends(ticks, series):
        return
    spill.require_room(ticks, 64, "Sorting by time", "write the file in order of time")
    order, counts = ragged.grouped(ticks if series is None else series, count)
    own, hour = ragged.take(ticks, order), 3600 * clock.per_second
    steps = ragged.gaps(own, counts)
    back = np.flatnonzero(min(steps < 0, steps > 0, key=np.count_nonzero))
    # Clocks go back in spring or autumn, between 23:00 and 04:00, towards the end of a week.
    hours = own[back] // hour + 1
    months = hours.view("M8[h]").astype("M8[M]").astype(int) % 12 + 1
    likely = (
        (hours % 24 < 5)
        & np.isin(hours // 24 % 7, (1, 2, 3))
        & np.isin(months, (2, 3, 4, 9, 10, 11))
    )
    shuffled = len(back) > max(len(ticks) // 10, count)
    if not shuffled and (back := back[likely & (np.abs(steps[back]) < hour)]).size:
        row = np.arange(len(ticks))[order][back[0]]
        raise InputError(
            f"time goes from {clock.show(own[back[0] - 1])} to {clock.show(own[back[0]])} in row "
            f"{row}, as when summer time ends, so its order is unclear; give it a time zone."
        )


def _in_range(nanoseconds: Integers, kind: str) -> Flags:
    middle = 0 if kind == "elapsed" else _MIDDLE
    return (nanoseconds >= middle - _MOST_NANOSECONDS) & (nanoseconds <= middle + _MOST_NANOSECONDS)


def _as_array(time: object) -> np.ndarray | Instants:
    if isinstance(time, Instants):
        return time
    if not isinstance(time, np.ndarray | list | tuple | range | date | np.generic | Real):
        import narwhals.stable.v2 as nw

        if hasattr(time, "inferred_type"):
            index = cast("pd.Index", time)
            time = (
                cast("pd.PeriodIndex", index).to_timestamp()
                if index.inferred_type == "period"
                else index
            ).to_series()
        column = nw.from_native(time, series_only=True, pass_through=True)
        zone = getattr(getattr(column, "dtype", None), "time_zone", None)
        if zone and isinstance(column, nw.Series):
            values = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
            if zones.is_known(zone):
                return Instants(values, zone)
            return Instants(values, local=column.dt.replace_time_zone(None).to_numpy())
        if isinstance(column, nw.Series) and column.dtype in (nw.String, nw.Int128, nw.UInt128):
            return _as_array(values_of(column))
    if isinstance(time, np.ma.MaskedArray) and np.ma.is_masked(time):
        raise InputError(
            f"time is missing in row {time.mask.argmax()}; fill it in or drop the row."
        )
    values = np.atleast_1d(np.asarray(time))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind not in "OU" or values.ndim != 1:
        return values
    if (dates := _plain_dates(values)) is not None:
        return dates
    read = [_as_moment(cell, row) for row, cell in enumerate(values.tolist())]
    kinds = [moment.kind for moment in read]
    if odd := next((row for row, kind in enumerate(kinds) if kind != kinds[0]), 0):
        raise InputError(
            f"time holds {_KINDS[kinds[0]]} in row 0 and {_KINDS[kinds[odd]]} in row {odd}; "
            "give times of one kind."
        )
    values = np.array([moment.value for moment in read])
    if "zoned" not in kinds:
        return values
    names, offsets = {moment.zone for moment in read}, [moment.offset for moment in read]
    local = values + np.array(offsets, "m8[s]")
    return Instants(values, names.pop() if len(names) == 1 else "", local)


def _plain_dates(cells: np.ndarray) -> np.ndarray | None:
    """Read many cells of ISO text at once, if they have no offset."""
    if len(cells) < _SAMPLE or not isinstance(cells[0], str):
        return None
    import pyarrow as pa

    with suppress(pa.ArrowException):
        return np.asarray(pa.array(cells, pa.large_string()).cast(pa.timestamp("us")))
    return None


class _Moment(NamedTuple):
    value: np.datetime64 | np.timedelta64 | Real
    kind: str
    zone: str = ""
    offset: timedelta | None = None


def _as_moment(cell: object, row: int) -> _Moment:
    moment = cast("pd.Period", cell).to_timestamp() if hasattr(cell, "to_timestamp") else cell
    finer = None
    if isinstance(cell, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(re.sub(r"^(\d{4}-\d\d)$", r"\1-01", cell))
        if digits := re.search(r"[.,]\d{6}(\d{1,3})", cell):  # Python drops these.
            finer = np.timedelta64(int(digits[1].ljust(3, "0")), "ns")
    if not isinstance(moment, date | timedelta | np.datetime64 | Real) or moment != moment:
        raise InputError(
            f"time holds {cell!r:.60} in row {row}; give dates, timestamps, numbers, or text "
            "like 2024-01-31 14:30."
        )
    if isinstance(moment, timedelta | np.timedelta64):
        return _Moment(np.timedelta64(getattr(moment, "asm8", moment)), "elapsed")
    if isinstance(moment, Real):
        return _Moment(moment, "numbers")
    kind, zone, offset = "naive", "", None
    if isinstance(moment, datetime) and moment.tzinfo is not None:
        # zoneinfo and pytz each have their own word for the name.
        zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None) or ""
        offset = moment.utcoffset()
        moment, kind = moment.astimezone(UTC).replace(tzinfo=None), "zoned"
    value = np.datetime64(getattr(moment, "asm8", moment))
    return _Moment(value if finer is None else value + finer, kind, zone, offset)
