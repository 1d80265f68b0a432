"""What ticks stand for, and how the calendar measures them.

Hours are measured in elapsed time, days on the wall clock, and months on the wall calendar. On
monthly rows, each row stands for its whole month.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, SupportsInt, TypeVar, cast

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import DAY, LONGEST_MONTH, MONTH, Duration, Scale, read_duration
from jwerm.data import spill, zones
from jwerm.data.zones import Changes, Offsets
from jwerm.errors import InputError

Bits = TypeVar("Bits", int, np.ndarray)

_DAYS_ASTRAY = 6  # Monthly rows keep to one week of the month, as last working days do.


class Clock(NamedTuple):
    """What a history's ticks stand for."""

    kind: str
    unit: str = ""  # "us" or "ns"; none for numbers, whose ticks only put them in order.
    zone: str = ""  # Its IANA name.
    changes: Changes = ()  # Where it has no name, the offsets that the rows have shown.
    monthly: tuple[int, ...] = ()  # All the times so far, for as long as they are monthly.
    is_mixed: bool = False  # The rows showed the offsets of several zones, so its own is UTC.

    @classmethod
    def restored(cls, saved: Sequence) -> "Clock":
        """Read a clock from JSON. Older files have only the kind and the unit."""
        clock = cls(*saved)
        if clock.zone and not zones.is_known(clock.zone):
            raise InputError(
                f"The saved time zone {clock.zone!r:.60} is not known here; install tzdata."
            )
        changes = tuple((int(since), int(offset)) for since, offset in clock.changes)
        return clock._replace(changes=changes, monthly=tuple(map(int, clock.monthly)))

    @property
    def per_second(self) -> int:
        return {"": 0, "us": 10**6, "ns": 10**9}[self.unit]

    @property
    def has_dates(self) -> bool:
        return self.kind in ("naive", "zoned")

    def values(self, ticks: Integers) -> np.ndarray:
        """Turn ticks into numbers or NumPy times, which are in UTC if there was a zone."""
        if self.kind == "numbers":
            numbers = in_order(ticks).view(np.float64)
            whole = (np.abs(numbers) <= 2**53).all() and not (numbers % 1).any()
            return numbers.astype(np.int64) if whole else numbers
        return (
            ticks.view(f"{'m' if self.kind == 'elapsed' else 'M'}8[{self.unit}]")
            if self.unit
            else ticks
        )

    def show(self, tick: SupportsInt) -> str:
        value = self.values(np.array([tick], np.int64))[0]
        if value.dtype.kind == "m":
            return str(value.astype("m8[us]").item())
        if value.dtype.kind != "M":
            return str(value)
        return np.datetime_as_string(value, "auto", "UTC" if self.kind == "zoned" else "naive")

    def local(self, ticks: Integers) -> Integers:
        """Give what the wall clock showed at these ticks."""
        offsets = self._offsets(ticks)
        return ticks if offsets is None else offsets.local(ticks)

    def instants(self, local: Integers) -> Integers:
        """Give the ticks at which the wall clock showed these times.

        A time that came twice is the second, and one that was skipped is the tick before the jump.
        """
        offsets = self._offsets(local)
        return local if offsets is None else offsets.instants(local)

    def before(self, ticks: Integers, length: str | timedelta | np.timedelta64) -> Integers:
        """Give the times that lie a length earlier.

        Days and months keep the time of day, and a day that a month lacks becomes its last. On
        monthly rows, months lead to the row of that month if there is one.
        """
        duration = read_duration("The length", length)
        scale, size = self.scale_of(duration), self.size_of(duration)
        if scale is Scale.ELAPSED:
            return ticks - size
        local, day = self.local(ticks), DAY * self.per_second
        if scale is Scale.DAYS:
            return self.instants(local - size)
        months, within = self._in_months(local)
        months = months - round(duration / MONTH)
        last_day = self._start_of(months + 1) - day + within % day
        earlier = self.instants(np.minimum(self._start_of(months) + within, last_day))
        if not self.monthly:
            return earlier
        rows = np.array(self.monthly)
        own = self._in_months(self.local(rows))[0]
        at = np.minimum(own.searchsorted(months), len(rows) - 1)
        return np.where(own[at] == months, rows[at], earlier)

    def scale_of(self, duration: Duration) -> Scale:
        """Elapsed times have no calendar, so their months are of the mean length."""
        return duration.scale if self.has_dates else Scale.ELAPSED

    def size_of(self, duration: Duration) -> int:
        """Express a duration as a difference of positions on its scale."""
        if self.scale_of(duration) is Scale.MONTHS:
            return round(duration / MONTH) * LONGEST_MONTH * self.per_second
        return max(round(duration * self.per_second), 1)

    def positions(self, ticks: Integers, scale: Scale) -> Integers:
        """Put ticks, in the same order, on a scale whose days or months are all equally long."""
        if scale is Scale.ELAPSED or not self.has_dates:
            return ticks
        offsets = self._offsets(ticks)
        local = ticks if offsets is None else offsets.steady(ticks)
        if scale is Scale.DAYS:
            return local
        months, within = self._in_months(local)
        return months * (LONGEST_MONTH * self.per_second) + (0 if self.monthly else within)

    def seconds(self, distances: Integers, scale: Scale) -> Reals:
        """Turn differences of positions into seconds, where a month has its mean length."""
        seconds = distances / self.per_second
        is_months = scale is Scale.MONTHS and self.has_dates
        return seconds * MONTH / LONGEST_MONTH if is_months else seconds

    def horizon(self, ticks: Integers, duration: Duration) -> Integers:
        """Give the last ticks whose positions are at least a duration before those of these."""
        scale = self.scale_of(duration)
        limit = self.positions(ticks, scale) - self.size_of(duration)
        if scale is Scale.MONTHS:
            months, within = np.divmod(limit, LONGEST_MONTH * self.per_second)
            end = self._start_of(months + 1) - 1
            limit = end if self.monthly else np.minimum(self._start_of(months) + within, end)
        return limit if scale is Scale.ELAPSED else self.instants(limit)

    def in_zone(self, zone: str, ticks: Integers, local: Integers | None) -> "Clock":
        """Add what some rows tell of the zone: its name, or else their wall-clock times."""
        if self.zone or not len(ticks):
            return self
        if zone and zones.agrees(zone, self.changes):
            return self._replace(zone=zone, changes=())
        if local is None:
            return self
        changes = zones.with_written(self.changes, ticks, local, self.per_second)
        return self._replace(changes=changes, zone="" if changes else "UTC", is_mixed=not changes)

    def noting_months(self, ticks: Integers) -> "Clock":
        """Add these times to the monthly ones, or drop all if they are not monthly."""
        times = np.array(self.monthly, np.int64)
        for at in slice(64), *spill.pieces(len(ticks)):  # The first few usually settle it.
            times = np.union1d(times, ticks[at])
            if not self._are_monthly(times):
                return self._replace(monthly=())
        return self._replace(monthly=tuple(times.tolist()))

    def _are_monthly(self, times: Integers) -> bool:
        """Tell whether no two share a month, and all keep to one week from its start or end."""
        local, day = self.local(times), DAY * self.per_second
        months, within = self._in_months(local)
        if not len(times) or (np.diff(months) < 1).any():
            return False
        left = self._start_of(months + 1) - 1 - local
        return bool(min(np.ptp(within // day), np.ptp(left // day)) <= _DAYS_ASTRAY)

    def _in_months(self, local: Integers) -> tuple[Integers, Integers]:
        """Give the months since 1970, and the ticks since each began."""
        months = local.view(f"M8[{self.unit}]").astype("M8[M]").view(np.int64)
        return months, local - self._start_of(months)

    def _start_of(self, months: Integers) -> Integers:
        return months.view("M8[M]").astype(f"M8[{self.unit}]").view(np.int64)

    def _offsets(self, ticks: Integers) -> Offsets | None:
        changes = self.changes
        if self.zone not in ("", "UTC") and ticks.size:
            span = (int(end) // self.per_second for end in (ticks.min(), ticks.max()))
            changes = zones.changes_in(self.zone, *span)
        return Offsets.of(changes, self.per_second) if changes else None


NO_CLOCK = Clock("integers")
"""For rows without times, whose ticks count them."""


def in_order(bits: Bits) -> Bits:
    """Make the bits of floats sort like their values, or undo that."""
    return cast(Bits, bits ^ ((bits >> 63) & (2**63 - 1)))
