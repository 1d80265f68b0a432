"""Decaying weights, in parallel over series and over time.

A series is cut into stretches, one a lane. Each stretch is summed up on its own, a scan merges
those sums into the summary at each stretch's start, and then all stretches run side by side.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.backends.xla.tile_runner import Asked, SummaryBuffer, TileRunner, noted
from jwerm.backends.xla.tiles import Tile
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics.factor import at
from jwerm.numerics.problems import Block
from jwerm.numerics.summaries import Summariser, Summary, where


def sweep(desk: TileRunner, rates: Reals, block: Block, state: Reals) -> Reals:
    """Serves the block's queries, and gives the state after its rows."""
    call, learner, tile = desk.call, desk.learner, desk.tile
    counts, rows, queries = _tape(block)
    gaps = np.ones(len(block.rows)) if block.gaps is None else block.gaps
    # An idle slot reads the extra row, which has no weight and takes no time.
    moves = padded(np.column_stack([block.rows, block.weights, gaps]), len(gaps) + 1)
    state, starts = state.copy(), ragged.starts(counts)
    for series, done, ranks in _packed(counts, tile):
        places = np.full((tile.stretch, tile.lanes), -1)
        ahead = done + ranks * tile.stretch + np.arange(tile.stretch)[:, None]
        places[:, : len(series)] = np.where(ahead < counts[series], starts[series] + ahead, -1)
        own = np.ascontiguousarray(moves[rows[places]].swapaxes(1, 2))
        last = np.flatnonzero(np.diff(series, append=-1))
        ends = np.resize(last, power_of_two(len(last)))
        owners = padded(last.searchsorted(np.arange(len(series))), tile.lanes)
        summary = desk.in_lanes(learner.unpacked(state[series[ends]]), owners)
        if ranks.any():
            sums = call(summed, learner, rates, own)
            summary = call(chained, learner, rates, summary, *sums, padded(ranks, tile.lanes))
        for first in range(0, np.count_nonzero(places.max(axis=1) >= 0), tile.steps):
            steps = slice(first, first + tile.steps)
            summary = desk.serve(queries[places[steps]], decayed, rates, summary, own[steps])
        state[series[ends]] = learner.packed(desk.in_lanes(summary, ends))
    return state


def _tape(block: Block) -> tuple[Integers, Integers, Integers]:
    """How many slots each series takes; then each slot's row and query, or -1, and an idle slot.

    A slot answers its query and then adds its row.
    """
    spans = block.spans
    queries = ragged.counted_from(spans.query, spans.queries)
    known, none = block.known[queries], np.zeros_like(spans.rows)
    waits = ~ragged.closes(known, spans.queries)  # The next query knows no more.
    asked = known + ragged.tally(waits, spans.queries, none) - waits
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


def _packed(counts: Integers, tile: Tile) -> Iterator[tuple[Integers, int, Integers]]:
    """For each tile: its lanes' series, the slots that those have behind them, and lanes' ranks.

    A series brings a tile's worth of slots at a time, and these are never split between tiles.
    """
    for done in range(0, counts.max(initial=0), tile.lanes * tile.stretch):
        series = np.flatnonzero(counts > done)
        lanes = np.minimum(-((done - counts[series]) // tile.stretch), tile.lanes)
        ends, first = lanes.cumsum(), 0
        while first < len(series):
            end = ends.searchsorted(ends[first] - lanes[first] + tile.lanes, side="right")
            some = lanes[first:end]
            yield series[first:end].repeat(some), done, ragged.counted_from(0, some)
            first = end


def _step(learner: Summariser, rates: Array, summary: Summary, move: Array) -> Summary:
    row, weight, gap = move[:-2, :, None], move[-2, :, None], move[-1, :, None]
    return learner.add(summary, row, weight, jnp.exp(-rates * gap), gap)


def decayed(
    learner: Summariser,
    page: SummaryBuffer,
    asked: Asked | None,
    rates: Array,
    start: Summary,
    moves: Array,
) -> tuple[SummaryBuffer, Summary]:
    """Notes the summary before each move, and gives the last. A move is a row, weight and gap."""

    def step(k: Array, loop: tuple[SummaryBuffer, Summary]) -> tuple[SummaryBuffer, Summary]:
        page, summary = loop
        return noted(learner, page, asked, k, summary), _step(learner, rates, summary, at(moves, k))

    return lax.fori_loop(0, len(moves), step, (page, start))


def summed(learner: Summariser, rates: Array, moves: Array) -> tuple[Summary, Array]:
    """The summary of each lane's own rows, and how much older they make the past."""
    start = learner.empty(moves.shape[-1], len(rates))
    sums, _ = lax.scan(lambda now, move: (_step(learner, rates, now, move), None), start, moves)
    return sums, moves[:, -1].sum(axis=0)


def chained(
    learner: Summariser, rates: Array, states: Summary, sums: Summary, gaps: Array, ranks: Array
) -> Summary:
    """The summary before each lane: its series' state, then the sums of the lanes of lower rank."""

    def back(tree: Summary, lanes: Array | int) -> Summary:
        earlier = jnp.maximum(jnp.arange(len(ranks)) - lanes, 0)
        return jax.tree.map(lambda leaf: leaf.take(earlier, axis=-2, mode="clip"), tree)

    def double(level: Array, loop: tuple[Summary, Array]) -> tuple[Summary, Array]:
        (newer, gap), (older, older_gap) = loop, back(loop, 1 << level)
        merged = learner.merge(learner.aged(older, jnp.exp(-rates * gap), gap), newer)
        return where(ranks[:, None] >= 1 << level, (merged, gap + older_gap), loop)

    sums, gaps = back((sums, gaps[:, None]), 1)
    loop = where(ranks[:, None] > 0, sums, states), gaps
    return lax.fori_loop(0, (len(ranks) - 1).bit_length(), double, loop)[0]
