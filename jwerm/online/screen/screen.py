"""Keeps an absurd cell out of the fits, and lets in whatever recurs.

A cell is an outlier if it lies outside the range of its column's past by over five times that
range. Its row is set aside, like a missing one. The third outlier of a size in a column shows
that they are real: its row is learnt from, for all three, and the range grows to hold it.

Clipping would not do, for a few ranges of a target can be thousands of deviations of its noise.
Rows that share a time are judged together, by the earlier times, and count as one outlier.
A code for a missing value is set aside too, and never proves real: see ``sentinels.py``.
The rule itself is in ``outliers.py``, and what a pooled panel adds to it in ``members.py``.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.data.missing import looks_like_code
from jwerm.data.rows import Schema
from jwerm.models.learner import Queries
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.members import Members
from jwerm.online.screen.outliers import (
    FIRST_ROWS,
    FIRST_TIMES,
    RECURRENCES,
    OutlierFlags,
    Outliers,
    judge,
    pulled_in,
    safe,
)
from jwerm.online.screen.ranges import Range, extent
from jwerm.online.screen.sentinels import FEW_VALUES, Sentinels

NEVER = 2**62


class ScreenState(NamedTuple):
    """The screen of each model."""

    ranges: Range
    outliers: Ragged[Outliers]
    judged: Integers  # How many rows it has judged.
    started: Integers  # How many it had when it could start.
    held: Ragged[IndexedRows]  # Its rows until then.
    sentinels: Sentinels
    members: Members

    @classmethod
    def init(cls, like: IndexedRows, models: int, members: int) -> "ScreenState":
        """``members`` counts the series of a pooled panel, and is otherwise 0."""
        unknown = np.full((models, like.values.shape[1]), np.nan)
        outliers = Ragged.empty(Outliers.none(), models)
        judged, started = np.zeros(models, np.int64), np.full(models, NEVER)
        held, sentinels = Ragged.empty(like, models), Sentinels.init(unknown.shape[1], models)
        panel = Members.init(unknown.shape[1], members, models if members else 0)
        return cls(Range(unknown, unknown), outliers, judged, started, held, sentinels, panel)

    def trusting(self, schema: Schema) -> "ScreenState":
        """Follow the user's word on whether the values that look like codes are real."""
        are_real = np.full(len(self.judged), schema.missing.rest_is_real)
        return self._replace(sentinels=self.sentinels._replace(are_real=are_real))


class ScreenedRows(NamedTuple):
    """The rows that may now be learnt from, and the queries as the screen leaves them."""

    rows: Ragged[IndexedRows]  # Those that are set aside have no target.
    flags: OutlierFlags
    first: Integers  # Where they begin in each model.
    features: Reals
    clipped: Flags  # The queries with a feature that was pulled in to its range.


def screen(
    state: ScreenState, new: Ragged[IndexedRows], queries: Queries, has_labels: bool = False
) -> tuple[ScreenState, ScreenedRows]:
    """Judge the new rows, holding a model's rows back until there are enough to start.

    If the targets are the codes of labels, their size means nothing, and they are judged as 0.
    """
    rows, held = state.held.joined(new), state.held
    if (state.started == NEVER).any():
        state = _started(state, _unlabelled(rows) if has_labels else rows)
        ready = rows.counts * (state.started < NEVER)
        rows, held = rows.between(0, ready), rows.after(ready)
    columns, counts = _unlabelled(rows) if has_labels else rows
    cells = _judged_cells(columns)
    flags = OutlierFlags.ordinary(cells[:, -1])
    # Codes count in rows with no target too, for those are forecast from them.
    weighted = columns.weights > 0
    given = (
        columns.values if weighted.all() else np.where(weighted[:, None], columns.values, np.nan)
    )

    # Most blocks lie well inside the fences, and then the order of their rows does not matter.
    seen, asked = extent(cells, counts), extent(queries.features, queries.counts)
    sentinels, outliers, of_features = state.sentinels, state.outliers, state.ranges.of_features
    unusual = ~(safe(state.ranges).holds(seen) & safe(of_features).holds(asked))
    all_seen = seen if given is cells else extent(given, counts)
    unusual |= sentinels.models_with(given, counts, all_seen, state.ranges)
    unusual |= sentinels.models_with(queries.features, queries.counts, asked, of_features)
    ranges = Range(np.fmin(state.ranges.low, seen.low), np.fmax(state.ranges.high, seen.high))
    features, clipped = queries.features, np.zeros(len(queries.known), bool)
    if unusual.any():
        features, each = features.copy(), outliers.each()
        row_starts, query_starts = ragged.starts(counts), ragged.starts(queries.counts)
        for model in np.flatnonzero(unusual).tolist():
            own = slice(row_starts[model], row_starts[model] + counts[model])
            before = Range(state.ranges.low[model], state.ranges.high[model])
            codes, time = partial(sentinels.among, models=model), columns.time[own]
            path = judge(before, each[model], cells[own], time, ragged.select(flags, own), codes)
            ranges.low[model], ranges.high[model] = path.ranges.low[-1], path.ranges.high[-1]
            each[model] = path.outliers_after(np.inf)
            earlier = ragged.select(path.ranges, time.searchsorted(time))
            if (is_code := codes(given[own], earlier)).any():
                sentinels = sentinels.counting(model, ragged.select(columns, own), is_code, earlier)
            at = slice(query_starts[model], query_starts[model] + queries.counts[model])
            known = (queries.known[at] - state.judged[model]).clip(0, counts[model])
            features[at], clipped[at] = pulled_in(features[at], known, path, codes)
        outliers = Ragged(ragged.concatenate(*each), np.array([len(own.value) for own in each]))
    sentinels, members = (
        sentinels.watching(Ragged(columns._replace(values=cells), counts)),
        state.members,
    )
    if len(members.rows) and len(cells):
        members = members.judging(columns, cells, flags)

    if flags.set_aside.any() or flags.recurred.any():
        values = rows.rows.values.copy()
        values[flags.set_aside, -1] = np.nan
        weights = columns.weights * flags.copies
        rows = Ragged(columns._replace(values=values, weights=weights), counts)
    judged = state.judged + counts
    after = ScreenState(ranges, outliers, judged, state.started, held, sentinels, members)
    return after, ScreenedRows(rows, flags, state.judged, features, clipped)


def screen_alone(
    state: ScreenState, rows: IndexedRows, has_labels: bool = False
) -> tuple[ScreenState, ScreenedRows]:
    """Do the same for rows in their order of arrival, when none is to be predicted."""
    order, counts = ragged.grouped(rows.series, len(state.judged))
    queries = Queries(rows.values[:0, :-1], rows.series[:0], np.zeros_like(counts))
    return screen(state, Ragged(ragged.select(rows, order), counts), queries, has_labels)


def _unlabelled(rows: Ragged[IndexedRows]) -> Ragged[IndexedRows]:
    values = rows.rows.values.copy()
    values[:, -1] *= 0
    return Ragged(rows.rows._replace(values=values), rows.counts)


def _judged_cells(rows: IndexedRows) -> Reals:
    """A row with no target or no weight teaches nothing, so none of its cells count."""
    idle = np.isnan(rows.values[:, -1]) | (rows.weights == 0)
    return np.where(idle[:, None], np.nan, rows.values) if idle.any() else rows.values


def _started(state: ScreenState, rows: Ragged[IndexedRows]) -> ScreenState:
    """Start the models that now can, from the range that three of their first times reach."""
    cells, models = _judged_cells(rows.rows), ragged.owners(rows.counts)
    at = np.flatnonzero(is_complete(cells) & (state.started == NEVER)[models])
    counts, time = np.bincount(models[at], minlength=len(rows.counts)), rows.rows.time[at]
    closes = ragged.closes(time, counts)
    times = ragged.tally(np.roll(closes, 1), counts, np.zeros_like(counts))
    enough = closes & (ragged.counted_from(1, counts) >= FIRST_ROWS) & (times >= FIRST_TIMES)
    last = np.flatnonzero(enough)[np.unique_all(models[at[enough]]).indices]
    if not last.size:
        return state
    ready, started = models[at[last]], state.started.copy()
    ends = ragged.ends_of_ties(rows.rows.time, rows.counts)[at[last]]
    started[ready] = ends + 1 - ragged.starts(rows.counts)[ready]

    first = ragged.counted_from(ragged.starts(rows.counts)[ready], started[ready])
    cells, time, counts = cells[first], rows.rows.time[first], started[ready]
    has_few_values = state.sentinels.has_few_values.copy()
    has_few_values[ready] = _count_values(cells, counts) < FEW_VALUES
    sentinels = state.sentinels._replace(has_few_values=has_few_values)
    if (suspects := looks_like_code(cells)).any():
        others = _first_range(np.where(suspects, np.nan, cells), time, counts)
        others = ragged.select(others, ragged.owners(counts))
        cells = np.where(sentinels.among(cells, others, ready.repeat(counts)), np.nan, cells)
        sentinels = sentinels.doubting(ready, Ragged(cells, counts))
    low, high = (end.copy() for end in state.ranges)
    low[ready], high[ready] = _first_range(cells, time, counts)
    return state._replace(ranges=Range(low, high), started=started, sentinels=sentinels)


def _count_values(cells: Reals, counts: Integers) -> Integers:
    """Count each column's different values in an even sample of each model's first rows."""
    places = ragged.starts(counts)[:, None] + counts[:, None] * np.arange(FIRST_ROWS) // FIRST_ROWS
    return 1 + np.count_nonzero(np.diff(np.sort(cells[places], axis=1), axis=1) > 0, axis=1)


def _first_range(cells: Reals, time: Integers, counts: Integers) -> Range:
    """Give the range that three of each model's times reach. With too few values, that is 0."""
    opens = np.flatnonzero(np.roll(ragged.closes(time, counts), 1))
    times, ends = ragged.sizes(ragged.owners(counts)[opens], len(counts)), []
    for sign in 1, -1:
        by_time = np.nan_to_num(np.fmin.reduceat(sign * cells, opens), nan=np.inf)
        ends.append(sign * np.nan_to_num(_least_that_recurs(by_time, times), posinf=0))
    return Range(*ends)


def _least_that_recurs(values: Reals, counts: Integers) -> Reals:
    """Give the third least value of each model, in each column. The values are overwritten."""
    starts, (rows, columns) = ragged.starts(counts), np.indices(values.shape, sparse=True)
    for _ in range(RECURRENCES - 1):
        is_least = values == np.minimum.reduceat(values, starts).repeat(counts, axis=0)
        values[np.minimum.reduceat(np.where(is_least, rows, len(values)), starts), columns] = np.inf
    return np.minimum.reduceat(values, starts)
