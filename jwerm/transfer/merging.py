"""Merges a call's rows into the streams. A row is identified by its stream and its time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.design.revisable import Changes
from jwerm.data.missing import Missing
from jwerm.data.rows import Rows, Schema
from jwerm.errors import InputError
from jwerm.history import revisions
from jwerm.online.timeline import BEFORE_ALL
from jwerm.transfer.streams import NEVER, SortedStream, names_of


class Placed(NamedTuple):
    """What became of each row of a call.

    Attributes:
        place: Where it stands in its stream.
        is_changed: Whether it is new, or differs from the row that was held.
        keeps_value: Whether it is blank where the row that was held has a value.
    """

    place: Int[np.ndarray, " rows"]
    is_changed: Bool[np.ndarray, " rows"]
    keeps_value: Bool[np.ndarray, " rows"]


class Merged(NamedTuple):
    """The streams with a call's rows in them.

    Attributes:
        changed_from: The first time at which a row is new or different, or `NEVER`.
        changes: The revisions of rows that had a target, and the rows that came late.
    """

    streams: list[SortedStream]
    rows: Placed
    changed_from: int
    changes: Changes


def merged(held: Sequence[SortedStream], rows: Rows, schema: Schema) -> Merged:
    """Add the rows that are new, and put the others' values in place of those that are held."""
    joining = names_of(schema)[len(held) :]
    streams = [*held, *(SortedStream.empty(name, schema.width) for name in joining)]
    order = np.lexsort((rows.time, rows.series))
    codes, starts = np.unique(rows.series[order], return_index=True)
    placed = Placed(np.empty_like(order), np.empty(len(order), bool), np.empty(len(order), bool))
    changes = [Changes.none()]
    for code, at in zip(codes, np.split(order, starts[1:]), strict=False):
        streams[code], own, revised = _into_one(streams[code], ragged.select(rows, at), schema)
        placed.place[at], placed.is_changed[at], placed.keeps_value[at] = own
        changes.append(revised)
    changed_from = int(rows.time[placed.is_changed].min(initial=NEVER))
    return Merged(streams, placed, changed_from, ragged.concatenate(*changes))


def blanked(held: Sequence[SortedStream], missing: Missing) -> tuple[list[SortedStream], int]:
    """Put NaN in place of codes. Also give the first time that had one, or `NEVER`."""
    streams, changed_from = [], NEVER
    for own in held:
        has_code = np.isin(np.column_stack([own.X, own.y]), missing.spellings).any(axis=1)
        changed_from = int(own.time[has_code].min(initial=changed_from))
        streams.append(replace(own, X=missing.blanked(own.X), y=missing.blanked(own.y)))
    return streams, changed_from


def _into_one(
    old: SortedStream, rows: Rows, schema: Schema
) -> tuple[SortedStream, Placed, Changes]:
    """Merge sorted rows of one stream. A blank never erases a value."""
    match, end = _matches(old, rows, schema)
    is_held, is_new = match < end, match >= end
    was = np.full_like(rows.values, np.nan)
    was[is_held] = np.column_stack([old.X[match[is_held]], old.y[match[is_held]]])
    is_blank = np.isnan(rows.values)
    now = np.where(is_blank, was, rows.values)

    inserted = end[is_new]
    place = match + inserted.searchsorted(match, side="right")
    place[is_new] = inserted + np.arange(len(inserted))
    X, y = np.insert(old.X, inserted, np.nan, axis=0), np.insert(old.y, inserted, np.nan)
    X[place], y[place] = now[:, :-1], now[:, -1]
    time = np.insert(old.time, inserted, rows.time[is_new])
    stream = SortedStream(old.name, X, y, time, np.arange(len(y)))

    is_changed = is_new | (~is_blank & (now != was)).any(axis=1)
    keeps_value = (is_blank & ~np.isnan(was)).any(axis=1)
    had_target = np.flatnonzero(~np.isnan(was[:, -1]))
    before, after = (ragged.select(rows._replace(values=own), had_target) for own in (was, now))
    revised, _ = revisions.changed_cells(schema, before, after)
    last_target = old.time.max(initial=BEFORE_ALL, where=~np.isnan(old.y))
    is_late = is_new & (rows.time < last_target)
    changes = ragged.concatenate(revised, Changes.late(rows.series[is_late], rows.time[is_late]))
    return stream, Placed(place, is_changed, keeps_value), changes


def _matches(old: SortedStream, rows: Rows, schema: Schema) -> tuple[Integers, Integers]:
    """Give each row's place among those held, and the end of the held rows of its time.

    Rows that share a time are matched in their order. A row is new unless it is before the end.
    """
    time = rows.time
    first, end = (old.time.searchsorted(time, side) for side in ("left", "right"))
    first_given, end_given = (time.searchsorted(time, side) for side in ("left", "right"))
    if (fewer := np.flatnonzero(end_given - first_given < end - first)).size:
        at = fewer[0]
        raise InputError(
            f"{schema.row(rows.series[at], time[at])} shares its time with rows that are held, so "
            f"it cannot be told from them; give all {end[at] - first[at]:,} again, in their order, "
            "before any that is new."
        )
    return first + np.arange(len(time)) - first_given, end
