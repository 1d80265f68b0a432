"""Merges a call's rows into the streams. A row is identified by its stream and its time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common import ragged
from jwerm.data.rows import Rows, Schema
from jwerm.errors import InputError
from jwerm.transfer.streams import NEVER, SortedStream


class Merged(NamedTuple):
    """The streams with a call's rows in them.

    Attributes:
        places: Each given row's place in its stream.
        changed_from: The first time at which a row is new or different, or `NEVER`.
        revised: How many rows had a value replaced, other than a missing one.
    """

    streams: list[SortedStream]
    places: Int[np.ndarray, " rows"]
    changed_from: int
    revised: int


def merged(held: Sequence[SortedStream], rows: Rows, schema: Schema) -> Merged:
    """Add the rows that are new, and put the others in place of those that are held."""
    order = np.lexsort((rows.time, rows.series))
    by_stream = np.split(order, ragged.sizes(rows.series, schema.count).cumsum()[:-1])
    streams, places, changed_from, revised = [], np.empty_like(order), NEVER, 0
    for code, (name, at) in enumerate(zip(schema.series or ["0"], by_stream, strict=True)):
        none = at[:0]
        empty = SortedStream(name, rows.values[none, :-1], rows.values[none, -1], none, none)
        old = held[code] if code < len(held) else empty
        one = (
            _into_one(old, ragged.select(rows, at), schema)
            if len(at)
            else Merged([old], at, NEVER, 0)
        )
        streams += one.streams
        places[at] = one.places
        changed_from, revised = min(changed_from, one.changed_from), revised + one.revised
    return Merged(streams, places, changed_from, revised)


def _into_one(old: SortedStream, rows: Rows, schema: Schema) -> Merged:
    """Merge sorted rows of one stream. Rows that share a time are matched in their order."""
    time, values = rows.time, rows.values.copy()
    first, end = (old.time.searchsorted(time, side) for side in ("left", "right"))
    first_given = time.searchsorted(time)
    if (fewer := np.flatnonzero(time.searchsorted(time, "right") - first_given < end - first)).size:
        at = fewer[0]
        raise InputError(
            f"{schema.row(rows.series[at], time[at])} shares its time with rows that are held, so "
            f"it cannot be told from them; give all {end[at] - first[at]:,} again, in their order, "
            "before any that is new."
        )
    match = first + np.arange(len(time)) - first_given
    is_held = match < end
    match = match[is_held]
    was, now = np.column_stack([old.X[match], old.y[match]]), values[is_held]
    now[:, -1] = np.where(np.isnan(now[:, -1]), was[:, -1], now[:, -1])  # A blank only asks.
    differs = (now != was) & ~(np.isnan(now) & np.isnan(was))
    is_changed = ~is_held
    is_changed[is_held] = differs.any(axis=1)

    is_new, before = ~is_held, end[~is_held]
    places = np.empty(len(time), np.int64)
    places[is_new] = before + np.arange(len(before))
    places[is_held] = match + before.searchsorted(match, side="right")
    X = np.insert(old.X, before, values[is_new, :-1], axis=0)
    y = np.insert(old.y, before, values[is_new, -1])
    X[places[is_held]], y[places[is_held]] = now[:, :-1], now[:, -1]
    times = np.insert(old.time, before, time[is_new])
    stream = SortedStream(old.name, X, y, times, np.arange(len(y)))
    revised = np.count_nonzero((differs & ~np.isnan(was)).any(axis=1))
    return Merged([stream], places, int(time[is_changed].min(initial=NEVER)), int(revised))
