"""Put the rows in time order, and say what that took."""

import numpy as np

from jwerm.tables.dates import Times
from jwerm.tables.labels import Labels, likely_series
from jwerm.tables.sheet import Sheet
from jwerm.tables.steps import neighbours
from jwerm.tables.zones import at_night


def order_rows(
    sheet: Sheet, name: str, times: Times, labels: Labels | None, candidates: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return the row numbers from oldest to newest, and notes. Ties keep the file's order.

    Args:
        sheet: The file.
        name: The name of its time.
        times: Each row's time.
        labels: Each row's series, if a series column was given.
        candidates: Columns that could be suggested as the series.
    """
    values = times.values
    order = values.argsort(kind="stable")
    codes = np.zeros_like(order) if labels is None else labels.codes
    before, after = (order[rows] for rows in neighbours(codes[order]))
    notes = []
    if (tied := values[before] == values[after]).any():
        note = (
            f"Rows {'of one series ' if labels else ''}share a time, as "
            f"{sheet.place(before[tied][0])} and {sheet.place(after[tied][0])} do (repeats in "
            f"all: {tied.sum():,}), so they enter together and never inform each other."
        )
        if labels is None:
            option = "--series"
            if likely := likely_series(sheet, candidates, order, tied):
                option, codes = f"--series {likely[0]!r}", likely[1]
            note += f" If they are separate series, {option} makes the file a panel."
        if _could_be_clock_change(times, after[tied]):
            note += " If clocks went back then, give the zone, as in --timezone Europe/Paris."
        notes.append(note)

    before, after = (values[rows] for rows in neighbours(codes))
    if (after < before).any():
        notes.append(
            f"The rows were out of order, so they were sorted by {name!r}."
            if (after > before).any()
            else "The file lists the newest row first, so it was read in reverse."
        )
    return order, notes


def _could_be_clock_change(times: Times, repeats: np.ndarray) -> bool:
    """In hourly local times, the hour that comes twice shows as a repeat and not as a step back."""
    if times.kind != "dates" or times.zoned:
        return False
    midnights = times.values[repeats] == times.values[repeats].astype("M8[D]")
    return bool(at_night(times.values[repeats]).all() and not midnights.all())
