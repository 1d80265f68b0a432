"""Windows, in parallel over series and over time. No row is ever removed from a summary.

A lane is a run of queries. Their windows share a core, which is merged from a table of summaries
that all schemes use. The run is then halved again and again, and each half adds the rows that its
own windows share, until it is down to one query.

What a half adds may not depend on its later queries. So it leaves every window room to lose one row
a slot, and idle slots are put in wherever windows move faster than that.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jwerm.backends.xla.origins import Origins
from jwerm.backends.xla.tile_runner import SummaryBuffer, TileQueries, TileRunner, record
from jwerm.backends.xla.tiles import VECTOR
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics.factor import at, put
from jwerm.numerics.problems import SweepBlock
from jwerm.numerics.summaries import Summariser, Summary, where

_LENGTHS = np.outer(4 ** np.arange(20), [1, 2, 3]).ravel()
"""Any number of leaves is a sum of these: one for each of its digits in base 4."""
_Half = tuple[Summary, Array]
"""The summary of the rows that some slots share, and where those rows start and end."""


def sweep(runner: TileRunner, sizes: Reals, block: SweepBlock) -> None:
    call, summariser, tile = runner.call, runner.summariser, runner.tile
    origins = Origins(block)
    sizes = sizes.astype(np.int64)
    leaf = tile.leaf
    lane_of, steps = _placed(origins, sizes, tile.steps)
    firsts = np.flatnonzero(np.diff(lane_of, prepend=-1))
    ends = np.append(firsts[1:], len(steps))
    keys = lane_of * tile.steps + steps

    base, high = origins.first[firsts, None], origins.high[firsts, None]
    low = origins.low(firsts, sizes)
    room = tile.steps - 1 - steps[firsts, None]
    oldest = (low + room - base + leaf - 1) // leaf
    newest = (high - base) // leaf
    is_long = high - low.min(axis=1)[:, None] > tile.short
    counts = np.where(is_long, np.maximum(newest - oldest, 0), 0)
    core_rows = base + leaf * np.stack([oldest, oldest + counts])
    if counts.any():
        leaves = origins.held // leaf
        oldest += ragged.starts(leaves)[origins.series[firsts], None]
        starts = block.spans.row.repeat(leaves) + leaf * ragged.counted_from(0, leaves)
        width = power_of_two(max(tile.lanes * len(sizes), VECTOR))
        starts = padded(starts, max(origins.rows.shape[1] // leaf, width)).reshape(-1, width)
        levels = _LENGTHS.searchsorted(counts.max(), side="right")
        table = call(build_table, (summariser, leaf), origins.rows, starts, leaves.sum(), levels)

    shapes = jax.eval_shape(lambda: summariser.empty(1, len(sizes)))
    nothing = jax.tree.map(lambda cells: np.zeros(cells.shape), shapes)
    nothing = runner.in_lanes(nothing, np.zeros(tile.lanes, int))
    for first in range(0, len(firsts), tile.lanes):
        lanes = np.arange(first, first + tile.lanes)
        own = np.minimum(lanes, len(firsts) - 1)
        core = nothing
        if counts[own].any():
            core = call(merge_leaves, summariser, table, oldest[own], counts[own])
        # Each slot is told of the next query in its lane, if there is one.
        slots = np.arange(tile.steps)[:, None]
        places = keys.searchsorted(lanes * tile.steps + slots)
        nexts = np.where(places < ends[own], steps.take(places, mode="clip"), tile.steps)
        places = np.minimum(places, ends[own] - 1)
        bounds = core_rows[:, own], nexts, origins.low(places, sizes), origins.high[places]
        queries = np.where(nexts == slots, origins.queries[places], -1)
        runner.run(queries, scan_windows, origins.rows, core, *bounds)


def _placed(origins: Origins, sizes: Integers, steps: int) -> tuple[Integers, Integers]:
    """Give each query's lane, and its step in that lane."""
    moves = np.diff(origins.high, prepend=0)
    if origins.clock is not None:
        lows = origins.low(np.arange(len(moves)), sizes)
        moves = np.maximum(moves, np.diff(lows, axis=0, prepend=0).max(axis=1))
    counts = np.bincount(origins.series)
    slots = moves.clip(1, steps).cumsum()
    lanes, places = np.divmod(slots - slots[ragged.starts(counts).repeat(counts)], steps)
    closes = ragged.closes(lanes, counts)
    return closes.cumsum() - closes, places


def _added(
    summariser: Summariser,
    summary: Summary,
    rows: Array,
    first: Array,
    old: tuple[Array, Array],
    end: Array,
) -> Summary:
    """Summarise rows [first, end), given the summary of the ``old`` run among them."""
    old_first, old_end = old
    older = old_first - first
    count = older + end - old_end

    def add(i: Array, summary: Summary) -> Summary:
        row = rows.take(jnp.where(i < older, first + i, old_end + i - older), axis=1, mode="clip")
        return summariser.add(summary, row[:-1], jnp.where(i < count, row[-1], 0))

    return lax.fori_loop(0, count.max(), add, summary)


def build_table(
    static: tuple[Summariser, int], rows: Array, starts: Array, leaves: Array, levels: Array
) -> Summary:
    """Place (k, i) sums up ``_LENGTHS[k]`` leaves from leaf i on, and its cells come last.

    ``starts`` holds the leaves' first rows, in runs of one width so that they always round alike.
    """
    summariser, leaf = static
    width = starts.shape[1]
    runs = (leaves + width - 1) // width

    def stored(table: Summary, summary: Summary, level: Array | int, run: Array) -> Summary:
        def store(whole: Array, part: Array) -> Array:
            place = level, run * width, *[0] * (part.ndim - 1)
            return lax.dynamic_update_slice(whole, jnp.moveaxis(part, -1, 0)[None], place)

        return jax.tree.map(store, table, summary)

    def grow(run: Array, table: Summary) -> Summary:
        first = starts[run]
        summary = _added(
            summariser, summariser.empty(width), rows, first, (first, first), first + leaf
        )
        return stored(table, summary, 0, run)

    def lengthen(turn: Array, table: Summary) -> Summary:
        level, run = jnp.divmod(turn, runs)
        first = run * width + jnp.arange(width)
        more = _taken(table, level - level % 3, first + jnp.take(_LENGTHS, level))
        return stored(table, summariser.merge(_taken(table, level, first), more), level + 1, run)

    shape = int(_LENGTHS.searchsorted(starts.size, side="right")), starts.size
    table = jax.tree.map(lambda cells: jnp.zeros((*shape, *cells.shape)), summariser.empty())
    table = lax.fori_loop(0, runs, grow, table)
    return lax.fori_loop(0, runs * (levels - 1), lengthen, table)


def _taken(table: Summary, level: Array, places: Array) -> Summary:
    lanes = range(places.ndim)
    return jax.tree.map(
        lambda cells: jnp.moveaxis(cells[level, places], lanes, [k - len(lanes) for k in lanes]),
        table,
    )


def merge_leaves(summariser: Summariser, table: Summary, firsts: Array, counts: Array) -> Summary:
    """Summarise ``counts`` leaves from each of ``firsts``."""

    def longest(left: Array) -> tuple[Summary, Array]:
        level = jnp.maximum((left[..., None] >= _LENGTHS).sum(axis=-1) - 1, 0)
        return _taken(table, level, firsts + counts - left), left - jnp.take(_LENGTHS, level)

    def step(loop: tuple[Summary, Array]) -> tuple[Summary, Array]:
        core, left = loop
        more, after = longest(left)
        return where(left > 0, summariser.merge(core, more), core), after

    core, _ = lax.while_loop(lambda loop: loop[1].max() > 0, step, longest(counts))
    return where(counts > 0, core, summariser.empty(*counts.shape))


def scan_windows(
    summariser: Summariser,
    buffer: SummaryBuffer,
    asked: TileQueries | None,
    rows: Float[Array, "columns rows"],
    core: Summary,
    core_rows: Int[Array, "2 lanes schemes"],
    nexts: Int[Array, "steps lanes"],
    lows: Int[Array, "steps lanes schemes"],
    highs: Int[Array, "steps lanes"],
) -> tuple[SummaryBuffer, None]:
    """Record each slot's summary of rows [low, high).

    Place k of the stack holds the summary and the rows of the latest half of 2 ** k slots.
    """
    depth = len(lows).bit_length()

    def step(slot: Array, loop: tuple[SummaryBuffer, _Half]) -> tuple[SummaryBuffer, _Half]:
        def halve(turn: Array, loop: tuple[_Half, _Half]) -> tuple[_Half, _Half]:
            (summary, old), stack = loop
            level = top - turn
            room = slot + (1 << level) - 1 - at(nexts, slot)[:, None]
            own = jnp.stack(jnp.broadcast_arrays(at(lows, slot) + room, at(highs, slot)[:, None]))
            # A half with no query, or with windows too short to share a row, adds nothing.
            own = jnp.where((room >= 0) & (own[0] < own[1]), own, 0)
            old = jnp.where((old[0] < old[1]) & (own[0] < own[1]), old, own[0])
            half = _added(summariser, summary, rows, own[0], (old[0], old[1]), own[1]), own
            return half, jax.tree.map(lambda cells, new: put(cells, level, new), stack, half)

        buffer, stack = loop
        # So many halves start at this slot, besides its own: the zeros that its number ends in.
        top = lax.population_count((slot - 1) & ~slot & (len(lows) - 1))
        parent = jax.tree.map(lambda cells: at(cells, top + 1), stack)
        (summary, _), stack = lax.fori_loop(0, top + 1, halve, (parent, stack))
        return record(summariser, buffer, asked, slot, summary), stack

    stack = jax.tree.map(
        lambda cells: jnp.broadcast_to(cells, (depth + 1, *cells.shape)), (core, core_rows)
    )
    buffer, _ = lax.fori_loop(0, len(lows), step, (buffer, stack))
    return buffer, None
