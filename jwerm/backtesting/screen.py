"""Keeps an absurd cell out of the fits, and lets in whatever recurs.

A cell is an outlier if it lies outside the range of its column's past by over five times that
range. Its row is set aside, like a missing one. The third outlier of a size in a column shows
that they are real: its row is learnt from, for all three, and the range grows to hold it.

Clipping would not do, for a few ranges of a target can be thousands of deviations of its noise.
Rows that share a time are judged together, by the earlier times, and count as one outlier.
A code for a missing value is set aside too, and never proves real: see ``sentinels.py``.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.ranges import Range, extent
from jwerm.backtesting.sentinels import FEW_VALUES, Sentinels
from jwerm.backtesting.timeline import Entries
from jwerm.features.data import Schema
from jwerm.features.missing import looks_like_code
from jwerm.models.sweep import Queries
from jwerm.ragged import Ragged

FENCE = 5
"""An outlier lies so many ranges out. Two are of a size if their distances are within this factor,
and a feature is not even predicted from beyond its square."""
RECURRENCES = 3
"""So many outliers of a size are real."""
FIRST_ROWS, FIRST_TIMES = 31, 7
"""The screen starts from so many complete rows, at so many times. They have no past to go by."""
NEVER = 2**62

_Codes = Callable[[Reals, Range], Flags]
"""Tells which cells of one model's rows are codes, from the ranges before them."""


class Outliers(NamedTuple):
    """Those that have not recurred. A column has at most two of a size, so they stay few."""

    column: Integers
    value: Reals


class Screening(NamedTuple):
    """The screen of each model."""

    ranges: Range
    outliers: Ragged[Outliers]
    judged: Integers  # How many rows it has judged.
    started: Integers  # How many it had when it could start.
    held: Ragged[Entries]  # Its rows until then.
    sentinels: Sentinels

    @classmethod
    def start(cls, like: Entries, models: int) -> "Screening":
        unknown = np.full((models, like.values.shape[1]), np.nan)
        outliers = Ragged.empty(Outliers(np.empty(0, np.int64), np.empty(0)), models)
        judged, started = np.zeros(models, np.int64), np.full(models, NEVER)
        held, sentinels = Ragged.empty(like, models), Sentinels.start(unknown.shape[1], models)
        return cls(Range(unknown, unknown), outliers, judged, started, held, sentinels)

    def trusting(self, schema: Schema) -> "Screening":
        """Follow the user's word on whether the values that look like codes are real."""
        are_real = np.full(len(self.judged), schema.missing.rest_is_real)
        return self._replace(sentinels=self.sentinels._replace(are_real=are_real))


class Rulings(NamedTuple):
    """What the screen made of each row."""

    set_aside: Flags
    recurred: Flags  # It has an outlier that proved real.
    target: Reals  # NaN if that is an outlier, or has no weight.
    copies: Integers  # How many rows it stands for.


class Screened(NamedTuple):
    """The rows that may now be learnt from, and the queries as the screen leaves them."""

    rows: Ragged[Entries]  # Those that are set aside have no target.
    rulings: Rulings
    first: Integers  # Where they begin in each model.
    features: Reals
    clipped: Flags  # The queries with a feature that was pulled in to its range.


def screen(state: Screening, new: Ragged[Entries], queries: Queries) -> tuple[Screening, Screened]:
    """Judge the new rows, holding a model's rows back until there are enough to start."""
    rows, held = state.held.joined(new), state.held
    if (state.started == NEVER).any():
        state = _started(state, rows)
        ready = rows.counts * (state.started < NEVER)
        rows, held = rows.between(0, ready), rows.after(ready)
    (columns, counts), cells = rows, _judged_cells(rows.rows)
    none, ones = np.zeros(len(cells), bool), np.ones(len(cells), np.int64)
    rulings = Rulings(none, none.copy(), cells[:, -1].copy(), ones)

    # Most blocks lie well inside the fences, and then the order of their rows does not matter.
    seen, asked = extent(cells, counts), extent(queries.features, queries.counts)
    sentinels, outliers, of_features = state.sentinels, state.outliers, state.ranges.of_features
    unusual = ~(safe(state.ranges).holds(seen) & safe(of_features).holds(asked))
    unusual |= sentinels.models_with(cells, counts, seen, state.ranges)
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
            path, each[model] = _judge(
                before, each[model], cells[own], time, ragged.select(rulings, own), codes
            )
            ranges.low[model], ranges.high[model] = path.low[-1], path.high[-1]
            earlier = ragged.select(path, time.searchsorted(time))
            if (flags := codes(cells[own], earlier)).any():
                sentinels = sentinels.counting(model, ragged.select(columns, own), flags, earlier)
            at = slice(query_starts[model], query_starts[model] + queries.counts[model])
            known = (queries.known[at] - state.judged[model]).clip(0, counts[model])
            features[at], clipped[at] = _pulled_in(features[at], ragged.select(path, known), codes)
        outliers = Ragged(ragged.concatenate(*each), np.array([len(own.value) for own in each]))

    if rulings.set_aside.any() or rulings.recurred.any():
        values = columns.values.copy()
        values[rulings.set_aside, -1] = np.nan
        rows = Ragged(columns._replace(values=values, weights=columns.weights * ones), counts)
    after = Screening(ranges, outliers, state.judged + counts, state.started, held, sentinels)
    return after, Screened(rows, rulings, state.judged, features, clipped)


def screen_alone(state: Screening, rows: Entries) -> tuple[Screening, Screened]:
    """Do the same for rows in their order of arrival, when none is to be predicted."""
    order, counts = ragged.grouped(rows.series, len(state.judged))
    queries = Queries(rows.values[:0, :-1], rows.series[:0], 0 * counts)
    return screen(state, Ragged(ragged.select(rows, order), counts), queries)


def safe(ranges: Range) -> Range:
    """Give the ranges within which no value is an outlier, in whatever order the values come."""
    margin = np.where(ranges.has_moved, (FENCE - 1e-9) * ranges.width, 0)
    return Range(ranges.low - margin, ranges.high + margin)


def _judged_cells(rows: Entries) -> Reals:
    """A row with no target or no weight teaches nothing, so none of its cells count."""
    idle = np.isnan(rows.values[:, -1]) | (rows.weights == 0)
    return np.where(idle[:, None], np.nan, rows.values) if idle.any() else rows.values


def _judge(
    before: Range, outliers: Outliers, cells: Reals, time: Integers, rulings: Rulings, codes: _Codes
) -> tuple[Range, Outliers]:
    """Fill in one model's rulings. Gives its range before each row and after the last."""
    path = Range(*(np.tile(end, (len(cells) + 1, 1)) for end in before))
    opens, ends = time.searchsorted(time), time.searchsorted(time, side="right")
    start, size = 0, 256
    while start < len(cells):
        # Take a stretch for ordinary, and see how far that holds.
        stop = ends[min(start + size, len(cells)) - 1]
        for end, extreme in zip(path, (np.fmin, np.fmax), strict=True):
            end[start + 1 : stop + 1] = extreme(end[start], extreme.accumulate(cells[start:stop]))
        some, ranges = cells[start:stop], ragged.select(path, opens[start:stop])
        far = np.flatnonzero(((ranges.distance(some) > FENCE) | codes(some, ranges)).any(axis=1))
        if not far.size:
            start, size = stop, 2 * size
            continue
        now = slice(opens[start + far[0]], ends[start + far[0]])
        earlier = Range(path.low[now.start], path.high[now.start])
        grown, outliers = _judge_time(
            earlier, outliers, cells[now], ragged.select(rulings, now), codes(cells[now], earlier)
        )
        path.low[now.start + 1 : now.stop + 1], path.high[now.start + 1 : now.stop + 1] = grown
        start, size = now.stop, 32
    return path, outliers


def _judge_time(
    before: Range, outliers: Outliers, cells: Reals, rulings: Rulings, is_code: Flags
) -> tuple[Range, Outliers]:
    """Fill in the rulings of the rows of one time, some of which have an outlier."""
    cells = np.where(is_code, np.nan, cells)
    distance = before.distance(cells)
    is_far, earlier = distance > FENCE, _distances(outliers, before)
    columns = np.flatnonzero(is_far.any(axis=0))
    nearest = np.where(is_far, distance, np.inf).argmin(axis=0)[columns]
    ratios = earlier / distance[nearest, columns, None]
    alike = (outliers.column == columns[:, None]) & (earlier > FENCE)
    alike &= (ratios <= FENCE) & (ratios >= 1 / FENCE)
    is_real = alike.sum(axis=1) >= RECURRENCES - 1

    grown = before.holding(cells[nearest[is_real]])
    still_far = is_code | (is_far & (grown.distance(cells) > FENCE))
    grown = grown.holding(np.where(still_far, np.nan, cells))
    rulings.set_aside[:] = still_far.any(axis=1)
    rulings.recurred[:] = is_far.any(axis=1) & ~rulings.set_aside
    rulings.target[still_far[:, -1]] = np.nan

    # A mean must add up, so a large target also stands for those that were set aside before it.
    waits = _distances(outliers, grown) > FENCE
    admitted = (outliers.column == cells.shape[1] - 1) & (earlier > FENCE) & ~waits
    rulings.copies[rulings.recurred & is_far[:, -1]] += admitted.sum()
    new = Outliers(columns, cells[nearest, columns])
    new = ragged.select(new, np.flatnonzero(still_far[nearest, columns]))
    return grown, ragged.concatenate(ragged.select(outliers, np.flatnonzero(waits)), new)


def _distances(outliers: Outliers, ranges: Range) -> Reals:
    return ragged.select(ranges, outliers.column).distance(outliers.value)


def _pulled_in(features: Reals, ranges: Range, codes: _Codes) -> tuple[Reals, Flags]:
    """Large values are normal in skewed data, so only the very far ones are not predicted from."""
    ranges = ranges.of_features
    far = (ranges.distance(features) > FENCE**2) | codes(features, ranges)
    return np.where(far, features.clip(*ranges), features), far.sum(axis=1) > 0


def _started(state: Screening, rows: Ragged[Entries]) -> Screening:
    """Start the models that now can, from the range that three of their first times reach."""
    cells, models = _judged_cells(rows.rows), ragged.owners(rows.counts)
    at = np.flatnonzero(is_complete(cells) & (state.started == NEVER)[models])
    counts, time = np.bincount(models[at], minlength=len(rows.counts)), rows.rows.time[at]
    closes = ragged.closes(time, counts)
    times = ragged.tally(np.roll(closes, 1), counts, 0 * counts)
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
    """The third least value of each model, in each column. The values are overwritten."""
    starts, (rows, columns) = ragged.starts(counts), np.indices(values.shape, sparse=True)
    for _ in range(RECURRENCES - 1):
        is_least = values == np.minimum.reduceat(values, starts).repeat(counts, axis=0)
        values[np.minimum.reduceat(np.where(is_least, rows, len(values)), starts), columns] = np.inf
    return np.minimum.reduceat(values, starts)
