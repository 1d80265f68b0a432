"""Put the rows in time order, and note any ties or sorting."""

from dataclasses import replace

import numpy as np

from jwerm.data import spill
from jwerm.io.labels import Labels, likely_series
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.dates import Times
from jwerm.io.timing.zones import at_night

_SAMPLE_ROWS = 1 << 18  # If the rows are in order, this many are searched for a column of series.
_CLOCK_ADVICE = " If clocks went back then, give the zone, as in --timezone Europe/Paris."


class SharedTimes(str):
    """The note on rows that share a time, for a command that treats them otherwise to reword."""

    clock_advice: str = ""


def order_rows(
    sheet: RawSheet, name: str, times: Times, labels: Labels | None, candidates: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return the row numbers from oldest to newest, and notes. Ties keep the file's order.

    Args:
        sheet: The file.
        name: The name of its time.
        times: Each row's time.
        labels: Each row's series, if a series column was given.
        candidates: Columns that could be suggested as the series.
    """
    values, codes = times.values, None if labels is None else labels.codes
    in_order, order = spill.ascends(values), spill.argsort(values)
    notes = []
    repeats, pair, nightly = _ties(times, codes, None if in_order else order)
    if repeats:
        note = (
            f"Rows {'of one series ' if labels else ''}share a time, as "
            f"{sheet.place(pair[0])} and {sheet.place(pair[1])} do (repeats in "
            f"all: {repeats:,}), so they enter together and never inform each other."
        )
        if labels is None:
            option, rows = "--series", order[: _SAMPLE_ROWS if in_order else None]
            spill.require_room(rows, 64, "Sorting by time", "write the file in order of time")
            head = replace(sheet, columns={n: sheet.columns[n][: len(rows)] for n in candidates})
            ordered = values[rows]
            if likely := likely_series(head, candidates, rows, ordered[1:] == ordered[:-1]):
                series, codes = likely
                option = f"--series {series!r}"
            note += f" If they are separate series, {option} makes the file a panel."
        advice = _CLOCK_ADVICE if nightly else ""
        shared = SharedTimes(note + advice)
        shared.clock_advice = advice
        notes.append(shared)

    if not (in_order or spill.ascends(values, codes)):
        pairs = spill.neighbours(codes, len(values))
        notes.append(
            f"The rows were out of order, so they were sorted by {name!r}."
            if any((values[after] > values[before]).any() for before, after in pairs)
            else "The file lists the newest row first, so it was read in reverse."
        )
    return order, notes


def _ties(
    times: Times, codes: np.ndarray | None, order: np.ndarray | None
) -> tuple[int, tuple[int, ...], bool]:
    """Count the repeats, find the first pair, and tell whether they could be a clock change.

    In hourly local times, the hour that comes twice shows as a repeat and not as a step back.
    """
    values, is_local = times.values, times.kind == "dates" and not times.zoned
    if order is not None:
        values = spill.take(values, order)
        codes = None if codes is None else spill.take(codes, order)
    repeats, pairs, nightly, midnights = 0, [], is_local, True
    for before, after in spill.neighbours(codes, len(values)):
        if (tied := np.flatnonzero(values[before] == values[after])).size:
            pair = np.r_[before][tied[0]], np.r_[after][tied[0]]  # These may be slices.
            pairs.append((0 if codes is None else codes[pair[0]], pair))
            repeats, shared = repeats + tied.size, values[after][tied]
            nightly = nightly and bool(at_night(shared).all())
            midnights = midnights and is_local and bool((shared == shared.astype("M8[D]")).all())
    _, pair = min(pairs, default=(0, ()))
    return repeats, pair if order is None else tuple(order[[*pair]]), nightly and not midnights
