"""Keeps an absurd cell out of the fits, and lets in whatever recurs.

A cell is an outlier if it lies outside the range of its column's past by over five times that
range. Its row is set aside, like a missing one. The third outlier of a size in a column shows
that they are real: its row is learnt from, for all three, and the range grows to hold it.

Clipping would not do, for a few ranges of a target can be thousands of deviations of its noise.
Rows that share a time are judged together, by the earlier times, and count as one outlier.
"""

from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.timeline import Entries
from jwerm.models.sweep import Queries
from jwerm.ragged import Ragged

FENCE = 5
"""An outlier lies so many ranges out. Two are of a size if their distances are within this factor,
and a feature is not even predicted from beyond its square."""
RECURRENCES = 3
"""So many outliers of a size are real."""
UNMOVED_RANGE = 200
"""A column that has never moved counts as having so many times its value, or 1, as its range."""
FIRST_ROWS, FIRST_TIMES = 31, 7
"""The screen starts from so many complete rows, at so many times. They have no past to go by."""
NEVER = 2**62


class Range(NamedTuple):
    """Each column's least and largest ordinary value. The target is the last column."""

    low: Reals
    high: Reals

    @property
    def has_moved(self) -> Flags:
        return self.high - self.low > 1e-14 * np.abs(self.high)  # More than the last bits.

    @property
    def width(self) -> Reals:
        unmoved = UNMOVED_RANGE * np.maximum(np.abs(self.high), 1)
        return np.where(self.has_moved, self.high - self.low, unmoved)

    def distance(self, values: Reals) -> Reals:
        """How many widths outside it the values lie."""
        return np.maximum(self.low - values, values - self.high) / self.width

    def holding(self, values: Reals) -> "Range":
        """Grown to hold some rows, whose NaN are passed over."""
        low, high = (end.reduce(values, initial=np.nan) for end in (np.fmin, np.fmax))
        return Range(np.fmin(self.low, low), np.fmax(self.high, high))

    def safe(self) -> "Range":
        """Values within this are ordinary, in whatever order they come."""
        margin = np.where(self.has_moved, (FENCE - 1e-9) * self.width, 0)
        return Range(self.low - margin, self.high + margin)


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

    @classmethod
    def start(cls, like: Entries, models: int) -> "Screening":
        unknown = np.full((models, like.values.shape[1]), np.nan)
        outliers = Ragged.empty(Outliers(np.empty(0, np.int64), np.empty(0)), models)
        judged, started = np.zeros(models, np.int64), np.full(models, NEVER)
        return cls(Range(unknown, unknown), outliers, judged, started, Ragged.empty(like, models))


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
    safe, seen = state.ranges.safe(), extent(cells, counts)
    asked = extent(queries.features, queries.counts)
    unusual = ((seen.low < safe.low) | (seen.high > safe.high)).any(axis=1)
    unusual |= ((asked.low < safe.low[:, :-1]) | (asked.high > safe.high[:, :-1])).any(axis=1)
    ranges = Range(np.fmin(state.ranges.low, seen.low), np.fmax(state.ranges.high, seen.high))
    features, clipped, outliers = (
        queries.features,
        np.zeros(len(queries.known), bool),
        state.outliers,
    )
    if unusual.any():
        features, each = features.copy(), outliers.each()
        row_starts, query_starts = ragged.starts(counts), ragged.starts(queries.counts)
        for model in np.flatnonzero(unusual):
            own = slice(row_starts[model], row_starts[model] + counts[model])
            before = Range(state.ranges.low[model], state.ranges.high[model])
            path, each[model] = _judge(
                before, each[model], cells[own], columns.time[own], ragged.select(rulings, own)
            )
            ranges.low[model], ranges.high[model] = path.low[-1], path.high[-1]
            at = slice(query_starts[model], query_starts[model] + queries.counts[model])
            known = (queries.known[at] - state.judged[model]).clip(0, counts[model])
            features[at], clipped[at] = _pulled_in(features[at], ragged.select(path, known))
        outliers = Ragged(ragged.concatenate(*each), np.array([len(own.value) for own in each]))

    if rulings.set_aside.any() or rulings.recurred.any():
        values = columns.values.copy()
        values[rulings.set_aside, -1] = np.nan
        rows = Ragged(columns._replace(values=values, weights=columns.weights * ones), counts)
    after = Screening(ranges, outliers, state.judged + counts, state.started, held)
    return after, Screened(rows, rulings, state.judged, features, clipped)


def _judged_cells(rows: Entries) -> Reals:
    """A row with no target or no weight teaches nothing, so none of its cells count."""
    idle = np.isnan(rows.values[:, -1]) | (rows.weights == 0)
    return np.where(idle[:, None], np.nan, rows.values) if idle.any() else rows.values


def extent(values: Reals, counts: Integers) -> Range:
    """The range of each model's rows, or NaN."""
    low, high = np.full((2, len(counts), values.shape[1]), np.nan)
    if (used := counts > 0).any():
        by_column, starts = np.ascontiguousarray(values.T), ragged.starts(counts)[used]
        low[used] = np.fmin.reduceat(by_column, starts, axis=1).T
        high[used] = np.fmax.reduceat(by_column, starts, axis=1).T
    return Range(low, high)


def _judge(
    before: Range, outliers: Outliers, cells: Reals, time: Integers, rulings: Rulings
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
        distance = ragged.select(path, opens[start:stop]).distance(cells[start:stop])
        far = np.flatnonzero((distance > FENCE).any(axis=1))
        if not far.size:
            start, size = stop, 2 * size
            continue
        now = slice(opens[start + far[0]], ends[start + far[0]])
        earlier = Range(path.low[now.start], path.high[now.start])
        grown, outliers = _judge_time(earlier, outliers, cells[now], ragged.select(rulings, now))
        path.low[now.start + 1 : now.stop + 1], path.high[now.start + 1 : now.stop + 1] = grown
        start, size = now.stop, 32
    return path, outliers


def _judge_time(
    before: Range, outliers: Outliers, cells: Reals, rulings: Rulings
) -> tuple[Range, Outliers]:
    """Fill in the rulings of the rows of one time, some of which have an outlier."""
    distance = before.distance(cells)
    is_far, earlier = distance > FENCE, _distances(outliers, before)
    columns = np.flatnonzero(is_far.any(axis=0))
    nearest = np.where(is_far, distance, np.inf).argmin(axis=0)[columns]
    ratios = earlier / distance[nearest, columns, None]
    alike = (outliers.column == columns[:, None]) & (earlier > FENCE)
    alike &= (ratios <= FENCE) & (ratios >= 1 / FENCE)
    is_real = alike.sum(axis=1) >= RECURRENCES - 1

    grown = before.holding(cells[nearest[is_real]])
    still_far = is_far & (grown.distance(cells) > FENCE)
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


def _pulled_in(features: Reals, ranges: Range) -> tuple[Reals, Flags]:
    """Large values are normal in skewed data, so only the very far ones are not predicted from."""
    ranges = Range(ranges.low[:, :-1], ranges.high[:, :-1])
    far = ranges.distance(features) > FENCE**2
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
    opens = np.flatnonzero(np.roll(ragged.closes(rows.rows.time[first], started[ready]), 1))
    counts = ragged.sizes(ragged.owners(started[ready])[opens], len(ready))
    low, high = (end.copy() for end in state.ranges)
    for end, sign in (low, 1), (high, -1):
        by_time = np.fmin.reduceat(sign * cells[first], opens)
        end[ready] = sign * _least_that_recurs(np.nan_to_num(by_time, nan=np.inf), counts)
    return state._replace(ranges=Range(low, high), started=started)


def _least_that_recurs(values: Reals, counts: Integers) -> Reals:
    """The third least value of each model, in each column. The values are overwritten."""
    starts, (rows, columns) = ragged.starts(counts), np.indices(values.shape, sparse=True)
    for _ in range(RECURRENCES - 1):
        is_least = values == np.minimum.reduceat(values, starts).repeat(counts, axis=0)
        values[np.minimum.reduceat(np.where(is_least, rows, len(values)), starts), columns] = np.inf
    return np.minimum.reduceat(values, starts)
