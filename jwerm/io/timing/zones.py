"""Place local clock times in their zone, or notice that they need one."""

import zoneinfo
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from jwerm.common.text import fold, nearest, quote
from jwerm.data import spill
from jwerm.errors import InputError
from jwerm.io.arrow import Column, from_numpy, pc, to_numpy
from jwerm.io.sheet import RawSheet
from jwerm.io.steps import as_recorded

TICK = np.timedelta64(1, "us")
_HOUR = np.timedelta64(1, "h")
# An ordered series may still start over now and then, as a panel does when read as one series.
_RESTARTS = 0.05


def check_timezone(timezone: str) -> None:
    """Refuse a name that the time zone database lacks."""
    try:
        earliest(np.zeros(1, "M8[us]"), timezone)
    except pa.ArrowInvalid:
        zones = sorted(zoneinfo.available_timezones())
        cities = [zone for zone in zones if fold(zone.rpartition("/")[2]) == fold(timezone)]
        hint = nearest(cities[0] if cities else timezone, zones)
        raise InputError(
            f"--timezone is {quote(timezone)}, which is not a known time zone.{hint} Give an IANA "
            "name such as Europe/Paris, America/New_York or UTC."
        ) from None


def wall_clock(instants: np.ndarray, timezone: str) -> np.ndarray:
    """Return what clocks in the zone showed at these UTC instants."""
    try:
        return _apply_kernel(pc.local_timestamp, instants, timezone)
    except pa.ArrowInvalid:
        raise InputError(
            f"The file's times are in the zone {quote(timezone)}, which is not a known one; "
            "export them again in UTC."
        ) from None


def at_night(local: np.ndarray) -> np.ndarray:
    """Mark the times from 23:00 to before 04:00, the hours that some country repeats."""
    return (local.astype("M8[h]").view(np.int64) + 1) % 24 < 5


def refuse_clock_change(sheet: RawSheet, name: str, local: np.ndarray, codes: np.ndarray) -> None:
    """Refuse an ordered series that steps back at night: sorting would shuffle two hours."""
    if spill.ascends(local) or spill.ascends(local, codes):
        return
    spill.require_room(local, 64, "Sorting by time", "write the file in order of time")
    rows = as_recorded(local, codes)
    steps = np.diff(local[rows])
    back = np.flatnonzero((steps < np.timedelta64(0)) & (np.diff(codes[rows]) == 0))
    before, after, short = rows[back], rows[back + 1], steps[back] >= -_HOUR
    change = short & at_night(local[before]) & at_night(local[after])

    series, sizes = codes[after], np.bincount(codes)
    jitters = np.bincount(series[short & ~change], minlength=sizes.size)
    restarts = np.bincount(series[~short], minlength=sizes.size)
    change &= ((jitters == 0) & (restarts <= _RESTARTS * sizes))[series]
    if change.any():
        first, second = sorted((before[change][0], after[change][0]))
        raise InputError(
            f"{sheet.cell(name, second)}, which is out of step with {sheet.place(first)}, as when "
            "clocks go back at the end of summer time; give the zone, as in --timezone "
            "Europe/Paris, or --timezone UTC if the rows are merely out of order."
        )


def earliest(local: np.ndarray, timezone: str) -> np.ndarray:
    """Return the first UTC instant at which clocks in the zone had reached each time."""
    return _to_utc(local, timezone, "earliest", "latest")


def skipped_rows(local: np.ndarray, timezone: str) -> np.ndarray:
    """List the rows whose time clocks never showed."""
    second = _to_utc(local, timezone, "latest", "earliest")
    return spill.where(np.greater, earliest(local, timezone), second)


def localise(
    sheet: RawSheet, name: str, local: np.ndarray, codes: np.ndarray, timezone: str, *, ending: bool
) -> tuple[np.ndarray, list[str]]:
    """Return UTC instants, and notes. Each series' order settles an hour that comes twice.

    The end of an hour may be written as the clock showed it just before it changed: 02:00 and
    then 04:00 in an American spring, and 02:00 twice in autumn. The rows show this, or else
    ``ending`` says to expect it.
    """
    # These agree but for a repeated time, where `first` is earlier, and a skipped one.
    first, second = earliest(local, timezone), _to_utc(local, timezone, "latest", "earliest")
    skipped = spill.where(np.greater, first, second)
    if (wrong := _first_misfit(local, first, codes, skipped, timezone, ending)) is not None:
        raise InputError(
            f"{sheet.cell(name, wrong)}, which clocks skipped in {timezone}; correct "
            "the cell, or give --timezone UTC if these times ignore summer time."
        )
    notes = []
    if skipped.size:
        notes.append(
            f"{sheet.cell(name, skipped[0])}, the moment when clocks went forward in {timezone}; "
            "it was read as the end of the hour before."
        )
    if _repeats_ends(local, first, second, codes, timezone, ending):
        spill.require_room(local, 64, "Settling the ends of hours", "store the times in UTC")
        first = _to_utc(local - TICK, timezone, "earliest", "earliest") + TICK
        second = _to_utc(local - TICK, timezone, "latest", "latest") + TICK
        # A tick before the end of the skipped hour was itself skipped.
        gap = skipped_rows(local - TICK, timezone)
        first[gap] = second[gap] = earliest(local[gap], timezone)
        notes.append(f"Where clocks went back, {quote(name)} was read as the ends of hours.")
    if spill.first(np.less, first, second) is None:
        return first, notes

    spill.require_room(local, 64, "Settling the hours that come twice", "store the times in UTC")
    rows, repeated = as_recorded(local, codes), first < second
    places = np.flatnonzero(repeated[rows])
    nights = (local[rows[places]] + 12 * _HOUR).astype("M8[D]").view(np.int64)
    keys = (nights - nights.min()) * codes.size + codes[rows[places]]
    grouped = keys.argsort(kind="stable")
    guessed = []
    for run in np.split(places[grouped], np.flatnonzero(np.diff(keys[grouped])) + 1):
        turn = _rows_before_change(local, codes, rows, run)
        if turn is None:
            raise InputError(
                f"{sheet.cell(name, rows[run].min())}, which came twice in {timezone}, and the "
                "order of the rows does not say which is meant; write the times with their UTC "
                "offsets, or keep each series in order and name a panel's labels with --series."
            )
        first[rows[run[turn:]]] = second[rows[run[turn:]]]
        if turn in (0, run.size):
            guessed.append((rows[run].min(), "first" if turn else "second"))
    if guessed:
        row, which = min(guessed)
        notes.append(
            f"{sheet.cell(name, row)}, which came twice in {timezone} but once in the file; "
            f"it was taken as the {which}."
        )
    return first, notes


def _first_misfit(
    local: np.ndarray,
    instants: np.ndarray,
    codes: np.ndarray,
    skipped: np.ndarray,
    timezone: str,
    ending: bool,
) -> int | None:
    """Find a skipped time that cannot be the end of the hour before the change."""
    if not skipped.size:
        return None
    hours = np.unique(instants[skipped].astype("M8[h]"))
    near = spill.where(lambda piece: np.isin(piece.astype("M8[h]"), [hours, hours + 1]), instants)
    others = np.setdiff1d(near, skipped)

    def keys(rows: np.ndarray) -> np.ndarray:
        """Count seconds, with each series far from the next."""
        return codes[rows].astype(np.int64) * 10**11 + instants[rows].astype("M8[s]").view(np.int64)

    later = np.append(np.sort(keys(others)), np.iinfo(np.int64).max // 2)
    wait = later[later.searchsorted(keys(skipped))] - keys(skipped)
    wrong = (wait == 0) | ((wait > 3600) & (not ending))
    wrong[skipped_rows(local[skipped] - TICK, timezone)] = True
    return int(skipped[wrong.argmax()]) if wrong.any() else None


def _repeats_ends(
    local: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    codes: np.ndarray,
    timezone: str,
    ending: bool,
) -> bool:
    """Tell whether the time that comes twice in autumn is the hour's end and not its start."""

    def repeat(rows: np.ndarray) -> bool:
        return len(set(zip(codes[rows].tolist(), local[rows].tolist(), strict=True))) < rows.size

    if not (twice := spill.where(np.less, first, second)).size and not ending:
        return False
    nights = spill.where(at_night, local)
    before = local[nights] - TICK
    was_twice = nights[earliest(before, timezone) < _to_utc(before, timezone, "latest", "earliest")]
    starts, ends = np.setdiff1d(twice, was_twice), np.setdiff1d(was_twice, twice)
    return not repeat(starts) and (repeat(ends) or (ending and ends.size > 0))


def _rows_before_change(
    local: np.ndarray, codes: np.ndarray, rows: np.ndarray, run: np.ndarray
) -> int | None:
    """Count the rows before clocks went back, among a series' rows in one repeated hour.

    ``run`` gives their places in ``rows``. The result is None if their order does not tell.
    """
    if (np.diff(run) > 1).any():
        return None
    hour = local[rows[run]]
    turns = np.flatnonzero(hour[1:] < hour[:-1])
    if not turns.size:
        turns = np.flatnonzero(hour[1:] == hour[:-1])
    if turns.size:
        return int(turns[0]) + 1 if turns.size == 1 else None

    # One pass through the hour: it continues the row before, or else leads to the row after.
    before, after = rows[max(run[0] - 1, 0)], rows[min(run[-1] + 1, rows.size - 1)]
    series = codes[rows[run[0]]]
    if codes[before] == series and local[before] < hour[0]:
        return run.size
    return 0 if codes[after] == series and local[after] > hour[-1] else None


def _to_utc(local: np.ndarray, timezone: str, repeated: str, skipped: str) -> np.ndarray:
    """Return UTC instants, taking the "earliest" or "latest" for a repeated or a skipped time."""
    kernel = partial(pc.assume_timezone, timezone=timezone, ambiguous=repeated, nonexistent=skipped)
    return _apply_kernel(kernel, local, None)


def _apply_kernel(
    kernel: Callable[[Column], Column], times: np.ndarray, timezone: str | None
) -> np.ndarray:
    """Pass times to one of Arrow's kernels, as timestamps of a zone or of none."""
    kind = pa.timestamp(np.datetime_data(times.dtype)[0], timezone)

    def apply(piece: np.ndarray) -> np.ndarray:
        column = from_numpy(piece.view(np.int64)).cast(kind)
        return to_numpy(kernel(column), np.int64).view(piece.dtype)

    return spill.mapped(apply, times)
