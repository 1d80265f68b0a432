"""Feeds the screen for absurd cells, whose rule is in ``engines/xla/screen.py``."""

from typing import Any, NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.engines import Engine
from jwerm.engines.interface import Block, Rulings, Spans
from jwerm.engines.states import ScreenState, split, zeros
from jwerm.engines.xla.screen import squared_departures
from jwerm.models.sweep import Queries
from jwerm.ragged import Ragged

FIRST_ROWS = 31
"""So many complete rows, and the rest of their last time, start the screen: they have no past."""
FIRST_TIMES = 7
"""They must span so many times, or one bad time would set the medians."""
NEVER = 2**62


class Screening(NamedTuple):
    cells: Reals  # A `ScreenState` for each series.
    started: Integers  # How many rows it had when the screen could start.
    held: Ragged[Any]  # Its rows until then: any named tuple with `values` and `time`.

    @classmethod
    def start(cls, like: Any, series: int) -> "Screening":
        cells = zeros(series, ScreenState.shapes(like.values.shape[1]))
        return cls(cells, np.full(series, NEVER), Ragged.empty(like, series))

    @property
    def state(self) -> ScreenState:
        return _unpacked(self.cells, self.held.rows.values.shape[1])


class Released(NamedTuple):
    """Rows that may now be learnt from, and the queries as those leave them."""

    rows: Ragged[Any]  # Those set aside have no target.
    first: Integers  # Where they begin in each series.
    rulings: Rulings
    after: Integers  # How many of them each query knows.
    features: Reals
    clipped: Flags
    unproven: Flags


def release(
    engine: Engine, screening: Screening, new: Ragged[Any], queries: Queries
) -> tuple[Screening, Released]:
    """Judge the new rows, holding a series' rows back until there are enough to start."""
    first, rows = screening.state.rows.astype(np.int64), screening.held.joined(new)
    cells, started, held = screening
    if (started == NEVER).any():
        cells, started = _started(cells, started, rows)
        ready = rows.counts * (started < NEVER)
        rows, held = rows.between(0, ready), rows.after(ready)
    after = queries.known - first.repeat(queries.counts)
    after = np.minimum(after, rows.counts.repeat(queries.counts))
    values, starts = rows.rows.values, ragged.starts(rows.counts)
    spans = Spans(starts, rows.counts, ragged.starts(queries.counts), queries.counts, first)
    block = Block(spans, values, np.empty(0), queries.features, after, clock=rows.rows.time)
    cells, found = engine.screen(cells, block)
    if found.rulings.aside.any():
        values = values.copy()
        values[found.rulings.aside, -1] = np.nan
        rows = Ragged(rows.rows._replace(values=values), rows.counts)
    released = Released(rows, first, found.rulings, after, *found[1:])
    return Screening(cells, started, held), released


def _unpacked(cells: Reals, columns: int) -> ScreenState:
    return ScreenState._make(split(cells, ScreenState.shapes(columns)))


def _started(cells: Reals, started: Integers, rows: Ragged[Any]) -> tuple[Reals, Integers]:
    """Start the series that now can from medians, which no one cell can move."""
    values, series = rows.rows.values, ragged.owners(rows.counts)
    complete = is_complete(values) & (started == NEVER)[series]
    rank = ragged.tally(complete, rows.counts, np.zeros_like(started))
    ends = ragged.ends_of_ties(rows.rows.time, rows.counts)
    opens = np.zeros_like(complete)
    opens[complete] = np.diff(ends[complete], prepend=-1) > 0
    times = ragged.tally(opens, rows.counts, np.zeros_like(started))
    enough = complete & (rank >= FIRST_ROWS) & (times >= FIRST_TIMES)
    last = np.flatnonzero(enough)[np.unique_all(series[enough]).indices]
    if not last.size:
        return cells, started
    ready, cells, started = series[last], cells.copy(), started.copy()
    ends = ends[last]
    started[ready] = ends - ragged.starts(rows.counts)[ready] + 1
    at = np.flatnonzero(complete & (started < NEVER)[series])
    at = at[ragged.counted_from(0, rows.counts)[at] < started[series[at]]]
    first = np.full((len(ready), rank[ends].max(), values.shape[1]), np.nan)
    first[ready.searchsorted(series[at]), rank[at] - 1] = values[at]
    ascending, middle = np.sort(first, axis=1), (rank[ends] - 1)[:, None, None] / 2
    usual = (
        sum(np.take_along_axis(ascending, f(middle).astype(int), 1) for f in (np.floor, np.ceil))
        / 2
    )
    squares = squared_departures(first, usual)
    departures = np.count_nonzero(squares, axis=1, keepdims=True)
    typical = np.take_along_axis(
        np.sort(squares, axis=1), first.shape[1] - 1 - departures // 2, axis=1
    )
    columns = _unpacked(cells, values.shape[1]).columns
    columns.usual[ready] = np.squeeze(usual, axis=1)
    columns.departures[ready] = np.where(departures > 1, departures, 0)[:, 0]
    columns.moves[ready] = np.ceil(columns.departures[ready] * times[last, None] / rank[ends, None])
    # A normal median square is 0.455 of the mean.
    columns.squares[ready] = typical[:, 0] / 0.455 * columns.departures[ready]
    return cells, started
