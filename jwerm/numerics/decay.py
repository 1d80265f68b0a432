"""A sweep under decaying weights, in parallel over series and over time.

A series is cut into stretches, one a lane. Each stretch is summarised alone, a scan merges those
summaries into the one at each stretch's start, and then all the stretches run side by side.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.numerics.answering import Reader, SlotQueries
from jwerm.numerics.factor import at, put
from jwerm.numerics.layouts import A
from jwerm.numerics.problems import LinearSettings
from jwerm.numerics.summaries import Summariser, Summary, where


class DecayTile(NamedTuple, Generic[A]):
    """Some lanes of slots. A slot answers its query, and then adds its row.

    Attributes:
        moves: Each slot's row, its weight, and how much older it makes the past.
        ranks: How many earlier lanes of this tile belong to each lane's series.
        continues: Whether a lane's series goes on from the last lane of the tile before.
        states: The summary of each lane's series before the sweep, if it had any rows.
        steps: How many of the steps are in use, if the others are to be passed over.
    """

    moves: Float[A, "steps features+3 lanes"]
    queries: SlotQueries[A]
    ranks: Int[A, " lanes"]
    continues: Bool[A, " lanes"]
    states: PyTree | None = None
    steps: Int[A, ""] | None = None


def sweep(
    static: tuple[Reader, bool], settings: LinearSettings, carried: Summary, tile: DecayTile[Array]
) -> tuple[Summary, tuple[PyTree, Summary]]:
    """Sweep one tile.

    Args:
        static: What to make of each slot's summary, and whether any series has several lanes.
        carried: The summary at the end of the tile before, as one lane.

    Returns:
        The summary to carry on, each slot's outputs, and the summary at the end of each lane.
    """
    read, is_cut = static
    summariser, rates = read.summariser, settings.memory
    states = tile.states or summariser.empty(len(tile.ranks), len(rates))
    starts = where(tile.continues[:, None], carried, states)
    if is_cut:
        starts = _before_each_lane(summariser, rates, starts, tile)

    def step(summary: Summary, slot: tuple[Array, SlotQueries]) -> tuple[Summary, PyTree]:
        move, queries = slot
        return _moved(summariser, rates, summary, move), read(summary, settings, queries)

    ends, outputs = _scan(step, starts, (tile.moves, tile.queries), tile.steps)
    return jax.tree.map(lambda cells: cells[..., -1:, :], ends), (outputs, ends)


def _moved(summariser: Summariser, rates: Array, summary: Summary, move: Array) -> Summary:
    row, weight, gap = move[:-2, :, None], move[-2, :, None], move[-1, :, None]
    return summariser.add(summary, row, weight, jnp.exp(-rates * gap), gap)


def _before_each_lane(
    summariser: Summariser, rates: Array, states: Summary, tile: DecayTile[Array]
) -> Summary:
    """Merge each series' state with its lanes of lower rank, in a scan of logarithmic depth."""
    lanes, ranks = len(tile.ranks), tile.ranks[:, None]

    def add(summary: Summary, move: Array) -> tuple[Summary, None]:
        return _moved(summariser, rates, summary, move), None

    def earlier(tree: PyTree, by: Array | int) -> PyTree:
        places = jnp.maximum(jnp.arange(lanes) - by, 0)
        return jax.tree.map(lambda cells: cells.take(places, axis=-2, mode="clip"), tree)

    def double(loop: tuple[Summary, Array], reach: Array) -> tuple[tuple[Summary, Array], None]:
        newer, gap = loop
        older, older_gap = earlier(loop, reach)
        merged = summariser.merge(summariser.aged(older, jnp.exp(-rates * gap), gap), newer)
        return where(ranks >= reach, (merged, gap + older_gap), loop), None

    sums, _ = _scan(add, summariser.empty(lanes, len(rates)), tile.moves)
    sums, gaps = earlier((sums, tile.moves[:, -1].sum(axis=0)[:, None]), 1)
    reaches = 1 << jnp.arange((lanes - 1).bit_length())
    (starts, _), _ = _scan(double, (where(ranks > 0, sums, states), gaps), reaches)
    return starts


def _scan(
    step: Callable[..., tuple[PyTree, PyTree]],
    start: PyTree,
    inputs: PyTree,
    count: Array | None = None,
) -> tuple[PyTree, PyTree]:
    """Scan all the inputs, and recompute each step for a gradient; or scan only the first few."""
    if count is None:
        return lax.scan(jax.checkpoint(step, prevent_cse=False), start, inputs)
    step = jax.jit(step)  # So that it is traced only once.

    def stored(k: Array, loop: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        carry, outputs = loop
        carry, new = step(carry, jax.tree.map(lambda cells: at(cells, k), inputs))
        return carry, jax.tree.map(lambda cells, own: put(cells, k, own), outputs, new)

    _, shapes = jax.eval_shape(lambda: lax.scan(step, start, inputs))
    return lax.fori_loop(0, count, stored, (start, jax.tree.map(jnp.zeros_like, shapes)))
