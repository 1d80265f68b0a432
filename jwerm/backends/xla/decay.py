"""Decaying weights, in parallel over series and over time.

A series is cut into stretches, one a lane. Each stretch is summed up on its own, a scan merges
those sums into the summary at each stretch's start, and then all stretches run side by side.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

from jwerm.backends.xla.tile_runner import SummaryBuffer, TileQueries, TileRunner, record
from jwerm.backends.xla.tiles import Tile
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics.factor import at
from jwerm.numerics.layouts import Factor, split
from jwerm.numerics.moments import Moments
from jwerm.numerics.problems import Solver, SweepBlock
from jwerm.numerics.summaries import Summariser, Summary, where


def sweep(runner: TileRunner, rates: Reals, block: SweepBlock, state: Reals) -> Reals:
    """Answer the block's queries, and return the state after its rows."""
    call, summariser, tile = runner.call, runner.summariser, runner.tile
    counts, rows, queries = _slots(block)
    gaps = np.ones(len(block.rows)) if block.gaps is None else block.gaps
    # An idle slot reads the extra row, which has no weight and takes no time.
    moves = padded(np.column_stack([block.rows, block.weights, gaps]), len(gaps) + 1)
    state = state.copy()
    starts = ragged.starts(counts)
    for series, done, ranks in _tiles(counts, tile):
        places = np.full((tile.stretch, tile.lanes), -1)
        ahead = done + ranks * tile.stretch + np.arange(tile.stretch)[:, None]
        places[:, : len(series)] = np.where(ahead < counts[series], starts[series] + ahead, -1)
        own = np.ascontiguousarray(moves[rows[places]].swapaxes(1, 2))
        last = np.flatnonzero(np.diff(series, append=-1))
        ends = np.resize(last, power_of_two(len(last)))
        owners = padded(last.searchsorted(np.arange(len(series))), tile.lanes)
        summary = runner.in_lanes(_unpack(summariser, state[series[ends]]), owners)
        if ranks.any():
            sums = call(sum_lanes, summariser, rates, own)
            summary = call(
                merge_lanes, summariser, rates, summary, *sums, padded(ranks, tile.lanes)
            )
        for first in range(0, np.count_nonzero(places.max(axis=1) >= 0), tile.steps):
            steps = slice(first, first + tile.steps)
            summary = runner.run(queries[places[steps]], scan_decay, rates, summary, own[steps])
        state[series[ends]] = _pack(runner.in_lanes(summary, ends))
    return state


def _unpack(summariser: Summariser, cells: Float[np.ndarray, "series schemes cells"]) -> Summary:
    """Turn flat states into a summary, whose last axes are the series and the schemes."""
    columns = summariser.features + 1

    def moments(cells: Reals) -> Moments:
        return Moments._make(split(cells, [(), (columns,), (columns * (columns + 1) // 2,)]))

    if summariser.solver is Solver.LEAST_SQUARES:
        summary = Factor.unpacked(cells, summariser.features + summariser.intercept)
    elif summariser.solver is Solver.PENALISED:
        summary = moments(cells)
    else:
        summary = tuple(map(moments, np.split(cells, 2, axis=-1)))
    return jax.tree.map(lambda leaf: np.moveaxis(leaf, (0, 1), (-2, -1)), summary)


def _pack(summary: Summary) -> Float[np.ndarray, "series schemes cells"]:
    """Undo `_unpack`."""
    summary = jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), (-2, -1), (0, 1)), summary)
    return summary.packed() if isinstance(summary, Factor) else np.dstack(jax.tree.leaves(summary))


def _slots(block: SweepBlock) -> tuple[Integers, Integers, Integers]:
    """Lay the rows and queries out in slots. A slot answers its query and then adds its row.

    Returns:
        How many slots each series takes, each slot's row, and each slot's query. A slot that has
        none holds -1, and an idle slot comes last.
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


def _tiles(counts: Integers, tile: Tile) -> Iterator[tuple[Integers, int, Integers]]:
    """Yield each tile's series by lane, the slots that they have behind them, and lanes' ranks.

    A series brings a tile's worth of slots at a time, and these are never split between tiles.
    """
    for done in range(0, counts.max(initial=0), tile.lanes * tile.stretch):
        series = np.flatnonzero(counts > done)
        lanes = np.minimum((counts[series] - done + tile.stretch - 1) // tile.stretch, tile.lanes)
        ends, first = lanes.cumsum(), 0
        while first < len(series):
            end = ends.searchsorted(ends[first] - lanes[first] + tile.lanes, side="right")
            some = lanes[first:end]
            yield series[first:end].repeat(some), done, ragged.counted_from(0, some)
            first = end


def _step(summariser: Summariser, rates: Array, summary: Summary, move: Array) -> Summary:
    row, weight, gap = move[:-2, :, None], move[-2, :, None], move[-1, :, None]
    return summariser.add(summary, row, weight, jnp.exp(-rates * gap), gap)


def scan_decay(
    summariser: Summariser,
    buffer: SummaryBuffer,
    asked: TileQueries | None,
    rates: Float[Array, " schemes"],
    start: Summary,
    moves: Float[Array, "steps cells lanes"],
) -> tuple[SummaryBuffer, Summary]:
    """Record the summary before each move, and return the last. A move is a row, weight and gap."""

    def step(k: Array, loop: tuple[SummaryBuffer, Summary]) -> tuple[SummaryBuffer, Summary]:
        buffer, summary = loop
        return record(summariser, buffer, asked, k, summary), _step(
            summariser, rates, summary, at(moves, k)
        )

    return lax.fori_loop(0, len(moves), step, (buffer, start))


def sum_lanes(summariser: Summariser, rates: Array, moves: Array) -> tuple[Summary, Array]:
    """Return the summary of each lane's own rows, and how much older they make the past."""
    start = summariser.empty(moves.shape[-1], len(rates))
    sums, _ = lax.scan(lambda now, move: (_step(summariser, rates, now, move), None), start, moves)
    return sums, moves[:, -1].sum(axis=0)


def merge_lanes(
    summariser: Summariser, rates: Array, states: Summary, sums: Summary, gaps: Array, ranks: Array
) -> Summary:
    """Give the summary before each lane: its series' state, then the lanes of lower rank."""

    def back(tree: PyTree, lanes: Array | int) -> PyTree:
        earlier = jnp.maximum(jnp.arange(len(ranks)) - lanes, 0)
        return jax.tree.map(lambda leaf: leaf.take(earlier, axis=-2, mode="clip"), tree)

    def double(level: Array, loop: tuple[Summary, Array]) -> tuple[Summary, Array]:
        newer, gap = loop
        older, older_gap = back(loop, 1 << level)
        merged = summariser.merge(summariser.aged(older, jnp.exp(-rates * gap), gap), newer)
        return where(ranks[:, None] >= 1 << level, (merged, gap + older_gap), loop)

    sums, gaps = back((sums, gaps[:, None]), 1)
    loop = where(ranks[:, None] > 0, sums, states), gaps
    before, _ = lax.fori_loop(0, (len(ranks) - 1).bit_length(), double, loop)
    return before
