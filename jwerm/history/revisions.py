"""Puts the revised and the late rows of a call among those that a history has kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.data.design.revisable import Changes, Revisable, are_meant_as_given
from jwerm.data.rows import Rows, Schema
from jwerm.history import row_hashes, ties
from jwerm.history.history import History


class Corrected(NamedTuple):
    """Some rows with the call's in their places, in no order. Their lags are not yet renewed."""

    rows: Rows
    changes: Changes


def corrected(
    history: History, call: Rows, revisable: Revisable, shared_times: bool | None
) -> Corrected:
    """Correct the kept and the open rows that are within reach. No row is ever taken out.

    New rows that are in order, and all the rows that may share a time, are not used.
    """
    assert history.kept is not None
    kept, log = history.kept.since.rows, history.log_with_open_rows()
    kept = ragged.select(kept, np.flatnonzero(revisable.covers(kept.series, kept.time)))
    own = ragged.concatenate(kept, history.open_rows)
    answered, _ = log.last_target()
    is_meant = are_meant_as_given(
        call.series, call.time, call.values[:, -1], answered, log.newest_time
    )
    sequence = history.pipeline.timeline.sequence(call.series)
    reached = np.maximum(answered[call.series], history.state.timeline.cursor.time[sequence])
    may_share_time = ties.have_been_common(log) if shared_times is None else shared_times
    is_used = revisable.covers(call.series, call.time) & (call.time <= reached)
    is_used &= ~np.broadcast_to(may_share_time, log.series_count)[call.series]
    best_copy = ties.one_with_target(ties.first_of_each(call), row_hashes.of_outcomes(call))
    at = np.flatnonzero(is_used & (best_copy == np.arange(len(best_copy))))
    call, is_meant, reached = ragged.select((call, is_meant, reached), at)

    place, matches = _places(own, call)
    late = ragged.select(call, np.flatnonzero((matches == 0) & (call.time < reached)))
    at = np.flatnonzero((matches == 1) & is_meant)
    place, given = place[at], ragged.select(call, at)
    lags = history.design.places_of_lags(history.schema)
    changes, is_changed = changed_cells(history.schema, ragged.select(own, place), given, lags)
    for column, new in zip(own, given, strict=True):
        column[place[is_changed]] = new[is_changed]
    changes = ragged.concatenate(changes, Changes.late(late.series, late.time))
    return Corrected(ragged.concatenate(own, late), changes)


def _places(own: Rows, call: Rows) -> tuple[Integers, Integers]:
    """For each row of a call, find one with its series and its time, and count all such."""
    keys = row_hashes.of_places(own.series, own.time)
    wanted = row_hashes.of_places(call.series, call.time)
    order = keys.argsort()
    first, end = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
    return np.append(order, -1)[first], end - first


def changed_cells(
    schema: Schema, old: Rows, new: Rows, lags: Sequence[int] = ()
) -> tuple[Changes, Flags]:
    """Give the first cell that differs in each row, and flag those rows. Lags do not count."""
    before, after = _cells(old), _cells(new)
    names = [schema.target_name or "y", *schema.labels, "sample_weight", "score_weight"]
    differs: Bool[np.ndarray, "rows cells"] = before != after
    differs &= ~(np.isnan(before) & np.isnan(after))
    differs[:, 1 + np.array(lags, int)] = False
    is_changed = differs.any(axis=1) & ~(np.isnan(before[:, 0]) & np.isnan(after[:, 0]))
    at = np.flatnonzero(is_changed)
    cell = differs[at].argmax(axis=1)
    found = np.array(names)[cell], before[at, cell], after[at, cell]
    return Changes(new.series[at], new.time[at], *found), is_changed


def _cells(rows: Rows) -> Float[np.ndarray, "rows cells"]:
    """List each row's target, its features and its weights."""
    values = rows.values
    return np.column_stack([values[:, -1], values[:, :-1], rows.weights, rows.score_weights])
