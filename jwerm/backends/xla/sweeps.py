"""Puts a block's values in their tiles, sweeps those, and puts the outputs in the queries' order.

The same code serves eager calls, on NumPy's arrays, and traced ones. They differ only in the
`Runner`.
"""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.backends.engine import Program
from jwerm.backends.xla import tiles
from jwerm.backends.xla.tiles import DecayLayout, RefitLayout, Shape, Slots, WindowLayout
from jwerm.common.arrays import is_traced, namespace
from jwerm.numerics import decay, refits, windows
from jwerm.numerics.answering import Reader, SlotQueries
from jwerm.numerics.problems import Forgetting, LinearSettings, SweepBlock
from jwerm.numerics.summaries import Summary

Layout = DecayLayout | WindowLayout | RefitLayout


class Runner(Protocol):
    def call(self, program: Program, static: Hashable, *arguments: PyTree) -> PyTree: ...

    def scan(
        self, program: Program, static: Hashable, shared: PyTree, carry: PyTree, inputs: PyTree
    ) -> PyTree:
        """Stack the outputs of ``program(static, shared, carry, tile)`` for each tile in turn."""


class Values(NamedTuple):
    """The numbers of a `SweepBlock`, all finite, with the further arguments of `Engine.sweep`."""

    rows: Float[np.ndarray | Array, "rows features+1"]
    weights: Float[np.ndarray | Array, " rows"]
    gaps: Float[np.ndarray | Array, " rows"] | None
    queries: Float[np.ndarray | Array, "queries features"]
    long_run: Float[np.ndarray | Array, "queries triangle"] | None = None
    profiles: Float[np.ndarray | Array, "schemes ages"] | None = None


class Plan(NamedTuple):
    """What is fixed when a sweep is compiled.

    Attributes:
        longest: Under decays, the most lanes of one series in a tile. Under windows, the number of
            binary digits in the most leaves of one. Under profiles, the most rows of one fit.
    """

    read: Reader
    shape: Shape
    longest: int


def laid_out(
    forgetting: Forgetting,
    memory: Float[np.ndarray | Array, " schemes"],
    block: SweepBlock,
    ages: int,
    read: Reader,
    shape: Shape,
) -> tuple[Plan, Layout]:
    """Plan the sweep of a block. ``ages`` is the length of the profiles, if there are any."""
    if forgetting is Forgetting.DECAY:
        layout = tiles.for_decays(block, shape)
        return Plan(read, shape, int(layout.ranks.max()) + 1), layout
    if forgetting is Forgetting.PROFILE:
        layout = tiles.for_refits(block, ages, shape)
        return Plan(read, shape, int((layout.highs - layout.lows).max())), layout
    sizes = None if is_traced(memory) else np.asarray(memory, np.int64)
    layout = tiles.for_windows(block, sizes, shape)
    rows = block.known.max()
    if layout.lows is not None:
        rows = (layout.highs[..., None] - layout.lows).max()
    elif sizes is not None:
        shared = max(sizes.max() - shape.steps + 1, 0)  # By all the windows of a lane.
        rows = shared if shape.is_fixed else min(rows, shared)
    leaves = min(int(rows) // shape.leaf, len(layout.leaves))
    return Plan(read, shape, max(leaves.bit_length(), 2)), layout


def sweep(
    runner: Runner,
    plan: Plan,
    layout: Layout,
    settings: LinearSettings,
    values: Values,
    states: Summary | None = None,
    marked: Bool[np.ndarray, " queries"] | None = None,
) -> tuple[PyTree, Summary | None]:
    """Give the reader's outputs, each as (schemes, queries, ...).

    Args:
        states: Under decays, each lane's summary before the sweep, if there were earlier rows.
        marked: The queries whose coefficients are wanted, if not all. Only theirs are given.

    Returns:
        The outputs, and under decays the summary at the end of each lane.
    """
    read, shape, xp, ends = plan.read, plan.shape, namespace(values), None
    queries = _in_slots(layout.slots, values, marked)
    if isinstance(layout, DecayLayout):
        gaps = xp.ones_like(values.weights) if values.gaps is None else values.gaps
        moves = _taken(xp.column_stack([values.rows, values.weights, gaps]), layout.rows)
        steps = None
        if shape.is_fixed:
            steps = ((layout.rows >= 0) | queries.is_asked).any(axis=2).sum(axis=1)
        tile = decay.DecayTile(moves, queries, layout.ranks, layout.continues, states, steps)
        nothing = jax.eval_shape(lambda: read.summariser.empty(1, len(settings.memory)))
        nothing = jax.tree.map(lambda cells: xp.zeros(cells.shape), nothing)
        outputs, ends = runner.scan(decay.sweep, (read, plan.longest > 1), settings, nothing, tile)
    else:
        rows = xp.vstack([values.rows.T, values.weights])
        if shape.is_fixed:
            rows = _lengthened(rows)
        if isinstance(layout, WindowLayout):
            static = read.summariser, shape.leaf, plan.longest
            table = runner.call(windows.build_table, static, rows, layout.leaves)
            tile = windows.WindowTile(queries, *layout[1:-1])
            shared = settings, rows, table
            outputs = runner.scan(
                windows.sweep, (read, shape.leaf, shape.splits), shared, None, tile
            )
        else:
            assert values.profiles is not None
            profiles = _lengthened(values.profiles) if shape.is_fixed else values.profiles
            static = read, shape.at_once, None if shape.is_fixed else plan.longest
            tile = refits.RefitTile(queries, layout.lows, layout.highs)
            shared = settings, rows, profiles.T, layout.clock
            outputs = runner.scan(refits.sweep, static, shared, None, tile)
    places = layout.slots.places
    if marked is None:
        return _by_query(outputs, places), ends
    # The other queries' coefficients would be most of the copying.
    answers, factors = outputs
    b, is_identified = _by_query((answers.coefficients, answers.is_identified), places[:, marked])
    rest = answers._replace(coefficients=None, is_identified=None), factors
    answers, factors = _by_query(rest, places)
    return (answers._replace(coefficients=b, is_identified=is_identified), factors), ends


def _by_query(outputs: PyTree, places: Int[np.ndarray, "3 queries"]) -> PyTree:
    (tile, step, lane), xp = places, namespace(outputs)
    return jax.tree.map(lambda cells: xp.moveaxis(cells[tile, step, ..., lane, :], -1, 0), outputs)


def _in_slots(slots: Slots, values: Values, marked: np.ndarray | None) -> SlotQueries:
    is_asked = slots.queries >= 0
    return SlotQueries(
        is_asked,
        is_asked if marked is None else np.append(marked, False)[slots.queries],
        _taken(values.queries, slots.queries),
        None if values.long_run is None else _taken(values.long_run, slots.queries),
    )


def _taken(table: np.ndarray | Array, places: np.ndarray) -> np.ndarray | Array:
    """Read rows into (tiles, steps, cells, lanes). The place -1 reads zeros."""
    return namespace(table).pad(table, ((0, 1), (0, 0)))[places].swapaxes(2, 3)


def _lengthened(table: np.ndarray | Array) -> np.ndarray:
    return np.pad(table, ((0, 0), (0, tiles.padded_length(table.shape[1]) - table.shape[1])))
