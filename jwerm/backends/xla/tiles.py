"""Lays a block's rows and queries out in tiles. It reads only where they stand, and no values.

A *tile* is some steps through some lanes, for all the schemes. On a CPU it is small enough to stay
in the cache. On an accelerator it is as large as memory allows, and usually holds the whole block.

In an eager call, neither a tile's shape nor the place where a series is cut depends on how many
rows or series there are. Another shape or cut may round differently, and a forecast's last bit
would then tell of its future.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.buffers import ceil_div, padded, power_of_two
from jwerm.numerics.problems import SweepBlock

_CELLS_IN_CACHE = 1 << 15
_CELLS_ON_ACCELERATOR = 1 << 26
_MOST_LANES_ON_CPU = 16


class Shape(NamedTuple):
    """The size of a tile.

    Attributes:
        stretch: The steps in a lane under decaying weights.
        splits: Into how many parts a lane of windows is split each time, down to single steps.
        leaf: The rows in the smallest summary that windows share.
        at_once: The rows that a refit adds in one go.
        is_fixed: Whether the lanes and the stretch stay as they are, however small the block.
    """

    lanes: int
    stretch: int
    splits: tuple[int, ...]
    leaf: int
    at_once: int
    is_fixed: bool

    @classmethod
    def of(cls, cells: int, schemes: int, on_cpu: bool, is_fixed: bool) -> "Shape":
        """Choose it for so many schemes, whose summaries have so many cells."""
        leaf = max(power_of_two(int(cells**0.5)), 16)
        room = (_CELLS_IN_CACHE if on_cpu else _CELLS_ON_ACCELERATOR) // (cells * schemes)
        lanes = max(power_of_two(room + 1) // 2, 1)
        if is_fixed:  # Then even a short block pays for every lane.
            lanes = min(lanes, _MOST_LANES_ON_CPU if on_cpu else 4096)
        # Halving adds the fewest rows, but it takes longer to compile, above all for a gradient.
        splits = ((2, 2, 4, 2) if is_fixed else (8, 4)) if on_cpu else (4, 4)
        return cls(lanes, 256 if on_cpu else 32, splits, leaf, 2 * leaf, is_fixed)

    @property
    def steps(self) -> int:
        """The steps in a lane of windows, and the most queries that share a refit."""
        return math.prod(self.splits)

    def lanes_for(self, needed: int) -> int:
        return self.lanes if self.is_fixed else min(self.lanes, max(needed, 1))


class Slots(NamedTuple):
    """Each slot's query, or -1 if it is idle; and each query's tile, step and lane."""

    queries: Int[np.ndarray, "tiles steps lanes"]
    places: Int[np.ndarray, "3 queries"]

    @classmethod
    def of(cls, queries: Integers, count: int) -> "Slots":
        """A query that has no slot gets the first one's place."""
        places, used = np.zeros((3, count), np.int64), np.nonzero(queries >= 0)
        places[:, queries[used]] = used
        return cls(queries, places)


class DecayLayout(NamedTuple):
    """See `DecayTile`. A slot that adds no row has -1, and so has a lane with no series."""

    slots: Slots
    rows: Int[np.ndarray, "tiles steps lanes"]
    series: Int[np.ndarray, "tiles lanes"]
    ranks: Int[np.ndarray, "tiles lanes"]
    continues: Bool[np.ndarray, "tiles lanes"]


class WindowLayout(NamedTuple):
    """See `WindowTile`. ``leaves`` has the first row of each leaf."""

    slots: Slots
    highs: Int[np.ndarray, "tiles steps lanes"]
    lows: Int[np.ndarray, "tiles steps lanes schemes"] | None
    first: Int[np.ndarray, "tiles lanes"]
    first_leaf: Int[np.ndarray, "tiles lanes"]
    leaves: Int[np.ndarray, " leaves"]


class RefitLayout(NamedTuple):
    """See `RefitTile`."""

    slots: Slots
    lows: Int[np.ndarray, "tiles lanes"]
    highs: Int[np.ndarray, "tiles lanes"]
    clock: Int[np.ndarray, " rows"]


def for_decays(block: SweepBlock, shape: Shape) -> DecayLayout:
    counts, rows, queries = _decay_slots(block)
    stretch = shape.stretch if shape.is_fixed else int(counts.max().clip(1, shape.stretch))
    lanes_of_series = -(-counts // stretch)
    lanes = shape.lanes_for(int(lanes_of_series.sum()))

    # A series starts a new tile unless it fits in what is left of one, so its cuts are its own.
    first_lanes, end = [], 0
    for needed in lanes_of_series.tolist():
        first_lanes.append(end if end % lanes + needed <= lanes else ceil_div(end, lanes) * lanes)
        end = first_lanes[-1] + needed
    series, ranks = np.full((2, max(ceil_div(end, lanes), 1) * lanes), [[-1], [0]])
    used = ragged.counted_from(np.array(first_lanes), lanes_of_series)
    series[used] = ragged.owners(lanes_of_series)
    ranks[used] = ragged.counted_from(0, lanes_of_series)
    series, ranks = series.reshape(-1, 1, lanes), ranks.reshape(-1, 1, lanes)

    in_series = ranks * stretch + np.arange(stretch)[:, None]
    is_used = (series >= 0) & (in_series < counts[series])
    slots = np.where(is_used, ragged.starts(counts)[series] + in_series, -1)
    asked = Slots.of(queries[slots], len(block.known))
    return DecayLayout(asked, rows[slots], series[:, 0], ranks[:, 0] % lanes, ranks[:, 0] >= lanes)


def _decay_slots(block: SweepBlock) -> tuple[Integers, Integers, Integers]:
    """Give how many slots each series takes, each slot's row, and each slot's query.

    A slot that has none holds -1, and one more that is idle comes last.
    """
    spans = block.spans
    queries = ragged.counted_from(spans.query, spans.queries)
    known = block.known[queries]
    waits = ~ragged.closes(known, spans.queries)  # The next query knows no more.
    asked = known + ragged.tally(waits, spans.queries, np.zeros_like(spans.rows)) - waits
    counts = ragged.last(
        asked + np.maximum(spans.rows.repeat(spans.queries) - known, 1), spans.queries, spans.rows
    )
    asked += ragged.starts(counts).repeat(spans.queries)
    row_of, query_of = np.full((2, counts.sum() + 1), -1)
    query_of[asked] = queries
    adds = np.ones(counts.sum(), bool)
    adds[asked] = ~waits & (known < spans.rows.repeat(spans.queries))
    row_of[:-1][adds] = ragged.counted_from(spans.row, spans.rows)
    return counts, row_of, query_of


def for_windows(block: SweepBlock, sizes: Integers | None, shape: Shape) -> WindowLayout:
    """The sizes are needed only if the block has a clock."""
    origins, steps = _Origins(block), shape.steps
    ends = origins.high[:, None]
    if sizes is not None and block.clock is not None:
        ends = np.hstack([ends, origins.low(sizes)])

    # Idle slots are put in wherever an end moves by more than a row.
    counts = block.spans.queries
    slots = np.diff(ends, axis=0, prepend=0).max(axis=1).clip(1, steps).cumsum()
    runs, step = np.divmod(slots - slots[ragged.starts(counts).repeat(counts)], steps)
    closes = ragged.closes(runs, counts)
    lane, last = closes.cumsum() - closes, np.flatnonzero(closes)
    lanes = shape.lanes_for(len(last))
    numbers = np.arange(ceil_div(len(last), lanes) * lanes).reshape(-1, 1, lanes)
    own = np.minimum(numbers, len(last) - 1)

    # In an idle slot, each end is as far back as lets it reach its place at the next query.
    keys, wanted = lane * steps + step, own * steps + np.arange(steps)[:, None]
    following = np.minimum(keys.searchsorted(wanted), last[own])
    preceding = keys.searchsorted(wanted, side="right") - 1
    distance = np.maximum(keys[following] - wanted, 0)
    moved = ends[following] - distance[..., None]
    has_preceding = keys[preceding] <= wanted
    has_preceding &= lane[preceding] == own
    moved[has_preceding] = np.maximum(moved, ends[preceding])[has_preceding]
    is_asked = (keys[following] == wanted) & (numbers == own)
    queries = np.where(is_asked, origins.queries[following], -1)

    leaves = origins.held // shape.leaf
    starts = block.spans.row.repeat(leaves) + shape.leaf * ragged.counted_from(0, leaves)
    room = padded_length(len(block.rows)) // shape.leaf if shape.is_fixed else max(len(starts), 1)
    series = origins.series[last[own[:, 0]]]
    return WindowLayout(
        slots=Slots.of(queries, len(block.known)),
        highs=moved[..., 0],
        lows=moved[..., 1:] if ends.shape[1] > 1 else None,
        first=block.spans.row[series],
        first_leaf=ragged.starts(leaves)[series],
        leaves=padded(starts, room),
    )


def for_refits(block: SweepBlock, ages: int, shape: Shape) -> RefitLayout:
    """Queries that know the same rows share a lane, and so a fit."""
    origins = _Origins(block)
    last = np.flatnonzero(ragged.closes(origins.high, block.spans.queries))
    sharing = np.diff(last, prepend=-1)
    steps = min(power_of_two(len(origins.high) // len(last)), shape.steps)
    lanes_of_fit = -(-sharing // steps)
    first = (last + 1 - sharing).repeat(lanes_of_fit) + steps * ragged.counted_from(0, lanes_of_fit)
    last = last.repeat(lanes_of_fit)

    lanes = shape.lanes_for(len(first))
    numbers = np.arange(ceil_div(len(first), lanes) * lanes).reshape(-1, 1, lanes)
    own = np.minimum(numbers, len(first) - 1)
    places = first[own] + np.arange(steps)[:, None]
    is_used = (places <= last[own]) & (numbers == own)
    queries = np.where(is_used, origins.queries.take(places, mode="clip"), -1)
    fits = first[own[:, 0]]
    clock = np.arange(len(block.rows)) if block.clock is None else block.clock
    return RefitLayout(
        Slots.of(queries, len(block.known)),
        origins.low(np.array([ages]))[fits, 0],
        origins.high[fits],
        padded(clock, padded_length(len(clock))) if shape.is_fixed else clock,
    )


def padded_length(rows: int) -> int:
    """Round a number of rows up to one of few lengths, since each is compiled."""
    return power_of_two(max(rows, 1024))


class _Origins:
    """A block's queries in order, each with its series, its first row and its end of known rows."""

    def __init__(self, block: SweepBlock) -> None:
        spans = block.spans
        self.clock = block.clock
        self.queries = ragged.counted_from(spans.query, spans.queries)
        self.series = ragged.owners(spans.queries)
        self.held = np.diff(spans.row, append=len(block.rows))
        self.first = spans.row[self.series]
        self.high = self.first + block.known[self.queries]

    def low(self, ages: Integers) -> Int[np.ndarray, "queries ages"]:
        """Find the first row that is younger than each age."""
        first, high = self.first[:, None], self.high[:, None]
        if self.clock is None or not len(self.clock):
            return np.maximum(high - ages, first)
        limits = self.clock[high - 1] - ages
        found = ragged.count_up_to(self.clock, self.held, limits, self.series[:, None])
        return np.minimum(first + found, high)
