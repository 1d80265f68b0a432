"""A sweep over windows, in parallel over series and over time. No row ever leaves a summary.

A lane is a run of slots, from one to the next of which each end of a window moves by a row at most.
Their windows share a core, which is merged from a table of summaries that all the schemes use. The
run is then halved again and again, and each half adds the rows that its own windows share.

What a half adds may not depend on its later slots, so it leaves every window room to lose one row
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
    """Some lanes of slots, whose number of steps is a power of two.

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
    static: tuple[Reader, int],
    shared: tuple[LinearSettings, Float[Array, "features+2 rows"], Summary],
    _: None,
    tile: WindowTile[Array],
) -> tuple[None, PyTree]:
    """Give the outputs of each slot of one tile.

    Args:
        static: What to make of each slot's summary, and the rows in a leaf.
        shared: The schemes' settings, the rows with their weights, and the table.
    """
    (read, leaf), (settings, rows, table) = static, shared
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

    def halved(summary: Summary, span: Span, slots: tuple[Array, Array, SlotQueries]) -> PyTree:
        """Give the outputs of some slots, from the summary of the span that they share."""
        count = len(slots[0])
        if count == 1:
            outputs = read(summary, settings, jax.tree.map(lambda cells: cells[0], slots[2]))
            return jax.tree.map(lambda cells: cells[None], outputs)

        def half(slots: tuple[Array, Array, SlotQueries]) -> PyTree:
            own = slots[0][0] + count // 2 - 1, slots[1][0]
            return halved(widened(summary, span, own, most_a_slot * count // 2), own, slots)

        halves = jax.tree.map(lambda cells: cells.reshape(2, count // 2, *cells.shape[1:]), slots)
        outputs = lax.map(half, halves)
        return jax.tree.map(lambda cells: cells.reshape(count, *cells.shape[2:]), outputs)

    low, high = lows[0] + steps - 1, highs[0]
    within = jnp.maximum(low, first)
    oldest, newest = -((first - within) // leaf), (high - first) // leaf
    leaves = jnp.maximum(newest - oldest, 0)
    core = _merged(summariser, table, tile.first_leaf[:, None] + oldest, leaves)
    core_span = first + leaf * oldest, first + leaf * newest
    core = widened(core, core_span, (within, high), 2 * leaf - 2)
    return None, halved(core, (low, high), (lows, highs, tile.queries))


def _merged(summariser: Summariser, table: Summary, oldest: Array, counts: Array) -> Summary:
    """Summarise so many leaves from each of the oldest, with one merge for each binary digit."""

    def merge(core: Summary, level: tuple[Summary, Array]) -> tuple[Summary, None]:
        summaries, length = level
        places = oldest + (counts & (length - 1))
        taken = jax.tree.map(lambda cells: cells.take(places, axis=0, mode="clip"), summaries)
        taken = jax.tree.map(lambda cells: jnp.moveaxis(cells, (0, 1), (-2, -1)), taken)
        return where(counts & length > 0, summariser.merge(core, taken), core), None

    lengths = 1 << jnp.arange(len(jax.tree.leaves(table)[0]))
    core, _ = lax.scan(jax.checkpoint(merge), summariser.empty(*counts.shape), (table, lengths))
    return core
