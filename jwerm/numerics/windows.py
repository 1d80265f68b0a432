"""A sweep over windows, in parallel over series and over time. No row ever leaves a summary.

A lane is a run of slots, from one to the next of which each end of a window moves by a row at most.
Their windows share a core, which is merged from a table of summaries that all the schemes use. The
run is then split again and again, and each part adds the rows that its own windows share.

What a part adds may not depend on its later slots, so it leaves every window room to lose one row
a slot.
"""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jwerm.numerics.answering import Reader, SlotQueries
from jwerm.numerics.layouts import A
from jwerm.numerics.problems import LinearSettings
from jwerm.numerics.summaries import Summariser, Summary, where

Span = tuple[Int[Array, "lanes schemes"], Int[Array, "lanes schemes"]]
"""Where some rows start and end. If the first is not below the second, there are none."""


class WindowTile(NamedTuple, Generic[A]):
    """Some lanes of slots.

    Attributes:
        highs: The end of the rows that each slot knows.
        lows: The start of each window, unless that is its size before the end.
        first: The first row of each lane's series,
        first_leaf: and its first place in the table.
    """

    queries: SlotQueries[A]
    highs: Int[A, "steps lanes"]
    lows: Int[A, "steps lanes schemes"] | None
    first: Int[A, " lanes"]
    first_leaf: Int[A, " lanes"]


class _Slots(NamedTuple):
    lows: Int[Array, "steps lanes schemes"]
    highs: Int[Array, "steps lanes 1"]
    queries: SlotQueries


def build_table(
    static: tuple[Summariser, int, int],
    rows: Float[Array, "features+2 rows"],
    starts: Int[Array, " leaves"],
) -> Summary:
    """Summarise ``2 ** k`` leaves from leaf i on, at place (k, i). A summary's cells come last.

    Args:
        static: The summariser, the rows in a leaf, and the number of levels.
        rows: The features, the target and the weight.
        starts: The first row of each leaf.
    """
    summariser, leaf, levels = static
    places = starts + jnp.arange(leaf)[:, None]
    leaves = summariser.add_rows(summariser.empty(len(starts)), rows, places)

    def double(table: Summary, length: Array) -> tuple[Summary, Summary]:
        later = jnp.arange(len(starts)) + length
        later = jax.tree.map(lambda cells: cells.take(later, axis=-1, mode="clip"), table)
        stored = jax.tree.map(lambda cells: jnp.moveaxis(cells, -1, 0), table)
        return summariser.merge(table, later), stored

    _, table = lax.scan(jax.checkpoint(double), leaves, 1 << jnp.arange(levels))
    return table


def sweep(
    static: tuple[Reader, int, tuple[int, ...]],
    shared: tuple[LinearSettings, Float[Array, "features+2 rows"], Summary],
    _: None,
    tile: WindowTile[Array],
) -> tuple[None, PyTree]:
    """Give the outputs of each slot of one tile.

    Args:
        static: What to make of each slot's summary, the rows in a leaf, and the number of parts
            into which a run is split each time.
        shared: The schemes' settings, the rows with their weights, and the table.
    """
    (read, leaf, splits), (settings, rows, table) = static, shared
    summariser, first, highs = read.summariser, tile.first[:, None], tile.highs[..., None]
    steps = len(highs)
    sizes = jnp.minimum(settings.memory, rows.shape[1] + steps).astype(highs.dtype)
    lows = highs - sizes if tile.lows is None else tile.lows
    # A window of time may gain rows without losing any.
    most_a_slot = 1 if tile.lows is None else 2

    def widened(summary: Summary, old: Span, new: Span, most: int) -> Summary:
        """Add the rows of a span that lie before and after an old one: so many at most."""
        low, high = new
        old_low, old_high = (jnp.where(old[0] < old[1], end, high) for end in old)
        k, older = jnp.arange(most)[:, None, None], old_low - low
        places = jnp.where(k < older, low + k, old_high + k - older)
        is_added = (low < high) & (first <= places) & (places < high)
        return summariser.add_rows(summary, rows, places, is_added)

    def descended(summary: Summary, span: Span, slots: _Slots, splits: tuple[int, ...]) -> PyTree:
        """Give the outputs of some slots, from the summary of the span that they share."""
        if not splits:
            outputs = read(summary, settings, jax.tree.map(lambda cells: cells[0], slots.queries))
            return jax.tree.map(lambda cells: cells[None], outputs)
        count = len(slots.highs)
        size = count // splits[0]

        def part(own: _Slots) -> PyTree:
            wider = own.lows[0] + size - 1, own.highs[0]
            added = widened(summary, span, wider, most_a_slot * (count - size))
            return descended(added, wider, own, splits[1:])

        parts = jax.tree.map(lambda cells: cells.reshape(splits[0], size, *cells.shape[1:]), slots)
        return jax.tree.map(lambda cells: lax.collapse(cells, 0, 2), lax.map(part, parts))

    low, high = lows[0] + steps - 1, highs[0]
    within = jnp.maximum(low, first)
    oldest, newest = -((first - within) // leaf), (high - first) // leaf
    leaves = jnp.maximum(newest - oldest, 0)
    core = _merged(summariser, table, tile.first_leaf[:, None] + oldest, leaves)
    core_span = first + leaf * oldest, first + leaf * newest
    core = widened(core, core_span, (within, high), 2 * leaf - 2)
    return None, descended(core, (low, high), _Slots(lows, highs, tile.queries), splits)


def _merged(summariser: Summariser, table: Summary, oldest: Array, counts: Array) -> Summary:
    """Summarise so many leaves from each of the oldest, with one summary for each binary digit.

    The others join that of the highest digit, since a summary with empty pivots is slow to add to.
    """

    def taken(level: Array) -> Summary:
        places = oldest + (counts & ((1 << level) - 1))
        return jax.tree.map(
            lambda cells: jnp.moveaxis(cells.at[level, places].get(mode="clip"), (0, 1), (-2, -1)),
            table,
        )

    def merge(core: Summary, level: Array) -> tuple[Summary, None]:
        is_wanted = (level < highest) & (counts >> level & 1 > 0)
        return where(is_wanted, summariser.merge(core, taken(level)), core), None

    lower = jnp.arange(len(jax.tree.leaves(table)[0]) - 1, dtype=counts.dtype)
    highest = (counts >= 2 << lower[:, None, None]).sum(axis=0, dtype=counts.dtype)
    core = where(counts > 0, taken(highest), summariser.empty(*counts.shape))
    return lax.scan(jax.checkpoint(merge), core, lower)[0]
