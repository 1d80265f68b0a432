"""Reads times as integers in true order."""

from datetime import UTC, date, datetime
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers
from jwerm.errors import InputError

# Nanoseconds overflow in 2262, and a window of up to a century must fit on either side.
_NANOSECONDS = np.array(["1800", "2150"], "datetime64[ns]")
_KINDS = {
    "naive": "dates without a time zone",
    "zoned": "dates with a time zone",
    "elapsed": "elapsed times",
    "numbers": "numbers",
    "integers": "whole numbers",
}


class Clock(NamedTuple):
    """What a history's ticks stand for."""

    kind: str
    unit: str = ""  # "us" or "ns"; none for numbers, whose ticks only put them in order.

    @property
    def per_second(self) -> int:
        return {"": 0, "us": 10**6, "ns": 10**9}[self.unit]

    def values(self, ticks: Integers) -> np.ndarray:
        """Back as numbers or as NumPy times, which are in UTC if there was a zone."""
        if self.kind == "numbers":
            numbers = _in_order(ticks).view(np.float64)
            whole = (np.abs(numbers) <= 2**53).all() and not (numbers % 1).any()
            return numbers.astype(np.int64) if whole else numbers
        return (
            ticks.view(f"{'m' if self.kind == 'elapsed' else 'M'}8[{self.unit}]")
            if self.unit
            else ticks
        )

    def show(self, tick: Any) -> str:
        value = self.values(np.array([tick], np.int64))[0]
        if value.dtype.kind != "M":
            return str(value)
        return np.datetime_as_string(value, "auto", "UTC" if self.kind == "zoned" else "naive")


class Instants(NamedTuple):
    """Times in UTC. NumPy cannot say so itself."""

    values: np.ndarray


def is_dated(index: Any) -> bool:
    """Whether this is a pandas index of dates."""
    return getattr(index, "inferred_type", None) in ("datetime64", "datetime", "date", "period")


def read_times(time: Any, like: Clock | None) -> tuple[Integers, Clock]:
    """The ticks of dates, timestamps or numbers, on an earlier clock if one is given."""
    values, zoned = _as_array(time)
    if values.ndim != 1 or values.dtype.kind not in "Mmiuf":
        raise InputError(f"time is {time!r:.60}; give one date, timestamp or number for each row.")
    if (missing := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(f"time is missing in row {missing[0]}; fill it in or drop the row.")
    if not len(values) and like is not None:
        return np.empty(0, np.int64), like
    if values.dtype.kind in "Mm":
        kind = "elapsed" if values.dtype.kind == "m" else "zoned" if zoned else "naive"
        fine = np.datetime_data(values.dtype)[0] == "ns"
        if fine and kind != "elapsed" and len(values):
            fine = _NANOSECONDS[0] <= values.min() and values.max() <= _NANOSECONDS[1]
        clock = Clock(kind, "ns" if fine else "us")
    else:
        large = values.dtype.kind != "f" and np.abs(values).max(initial=0) > 2**53
        large |= like is not None and like.kind == "integers" and values.dtype.kind != "f"
        clock = Clock("integers" if large else "numbers")
    if like is not None and like.kind != clock.kind:
        raise InputError(
            f"time holds {_KINDS[clock.kind]}, but the history has {_KINDS[like.kind]}; "
            "give times of the same kind."
        )
    clock = like or clock
    if clock.kind == "numbers":
        return _in_order((values.astype(np.float64) + 0.0).view(np.int64)), clock
    ticks = values.astype(f"{values.dtype.kind}8[{clock.unit}]" if clock.unit else np.int64)
    if (
        ticks.dtype != values.dtype
        and (lost := np.flatnonzero(ticks.astype(values.dtype) != values)).size
    ):
        raise InputError(
            f"time is {values[lost[0]]} in row {lost[0]}, which the history's clock cannot hold; "
            f"it counts whole {clock.unit or 'numbers'} in 64 bits."
        )
    return ticks.view(np.int64), clock


def require_true_order(ticks: Integers, clock: Clock, series: Integers | None, count: int) -> None:
    """Refuse wall-clock times that repeat an hour: sorting would put later rows first."""
    if clock.kind != "naive" or (ticks[1:] >= ticks[:-1]).all():
        return
    order, counts = ragged.grouped(ticks if series is None else series, count)
    own, hour = ragged.take(ticks, order), 3600 * clock.per_second
    steps = np.diff(own, prepend=own[:1])
    steps[ragged.starts(counts)[counts > 0]] = 0
    back = np.flatnonzero(min(steps < 0, steps > 0, key=np.count_nonzero))
    at_night = (own[back] // hour + 1) % 24 < 5
    if back.size and (at_night & (np.abs(steps[back]) < hour)).all():
        row = np.arange(len(ticks))[order][back[0]]
        raise InputError(
            f"time goes from {clock.show(own[back[0] - 1])} to {clock.show(own[back[0]])} in row "
            f"{row}, as when summer time ends, so its order is unclear; give it a time zone."
        )


def _in_order(bits: Integers) -> Integers:
    """Makes the bits of floats sort like their values, and back again."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def _as_array(time: Any) -> tuple[np.ndarray, bool]:
    """The values, in UTC if they have a zone; and whether they have."""
    if isinstance(time, Instants):
        return time.values, True
    if not isinstance(time, np.ndarray | list | tuple | range | date | np.generic | Real):
        import narwhals.stable.v2 as nw

        time = time.to_series() if hasattr(time, "inferred_type") else time
        column = nw.from_native(time, series_only=True, pass_through=True)
        if getattr(getattr(column, "dtype", None), "time_zone", None) and isinstance(
            column, nw.Series
        ):
            return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(), True
    values = np.atleast_1d(np.asarray(time))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind not in "OU" or values.ndim != 1:
        return values, False
    cells = [_as_moment(cell, row) for row, cell in enumerate(values.tolist())]
    zoned = np.array([getattr(cell, "tzinfo", None) is not None for cell in cells])
    if zoned.any() and not zoned.all():
        raise InputError(
            f"time has a zone in row {zoned.argmax()} and none in row {zoned.argmin()}; "
            "give every row one, or none."
        )
    if all(isinstance(cell, Real) for cell in cells):
        return np.array(cells), False
    if zoned.any():
        cells = [cell.astimezone(UTC).replace(tzinfo=None) for cell in cells]
    return np.array([np.datetime64(getattr(cell, "asm8", cell)) for cell in cells]), bool(
        zoned.any()
    )


def _as_moment(cell: Any, row: int) -> Any:
    cell = cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell
    try:
        moment = datetime.fromisoformat(cell) if isinstance(cell, str) else cell
    except ValueError:
        moment = None
    if not isinstance(moment, date | np.datetime64 | Real) or moment != moment:
        raise InputError(
            f"time holds {cell!r:.60} in row {row}; give dates, timestamps, numbers, or text "
            "like 2024-01-31 14:30."
        )
    return moment
