"""Takes the summaries that a scan through a tile reaches, and keeps those that are needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, PyTree

from jwerm.backends.engine import Program
from jwerm.backends.xla.programs import Call
from jwerm.backends.xla.tiles import Tile
from jwerm.common.arrays import Flags, Integers
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics import factor
from jwerm.numerics.factor import at, put
from jwerm.numerics.layouts import A, Factor
from jwerm.numerics.problems import Forgetting
from jwerm.numerics.summaries import Summariser, Summary

T = TypeVar("T")


class SummaryBuffer(NamedTuple):
    """What is recorded at each slot. It stays on the device, and each tile writes over the last."""

    summaries: Summary
    forecasts: Float[Array, "steps lanes schemes"]
    leverage: Float[Array, "steps lanes schemes"]


class TileQueries(NamedTuple, Generic[A]):
    """A tile's queries under plain least squares, whose summaries can answer during the scan."""

    queries: Float[A, "steps features lanes"]  # An idle slot has NaN.
    wanted: Bool[A, " steps"]  # The summaries are needed anyway.


class TileRunner:
    """Runs the tiles of one group of schemes. A subclass says what becomes of each buffer."""

    def __init__(self, call: Call, summariser: Summariser, tile: Tile) -> None:
        self.call, self.summariser, self.tile = call, summariser, tile
        self.solver = replace(
            summariser, memory=Forgetting.DECAY
        )  # Its programs serve every memory.
        self.buffer = _blank(self.solver, tile)

    def run(self, slots: Integers, scan: Program, *arguments: PyTree) -> PyTree:
        """Call ``scan(summariser, buffer, asked, *arguments)``, and return its second result.

        ``slots`` (steps, lanes) holds each one's query, or -1.
        """
        self.buffer, rest = self.call(
            scan, self.summariser, self.buffer, self.queries_of(slots), *arguments
        )
        if slots.max() >= 0:
            self.read(slots)
        return rest

    def queries_of(self, slots: Integers) -> TileQueries | None:
        return None

    def read(self, slots: Integers) -> None:
        raise NotImplementedError

    def in_lanes(self, arrays: T, lanes: Integers) -> T:
        """Take some lanes of arrays (..., lanes, schemes), and leave them on the device."""
        return self._take(_in_lanes, arrays, lanes)

    def in_slots(self, arrays: PyTree, chosen: Flags) -> PyTree:
        """Bring some slots of a tile's arrays to the host, as (slots, ..., schemes)."""
        places = np.array(np.nonzero(chosen))
        count = places.shape[1]
        if self.tile.remote:
            places = padded(places, power_of_two(count), axis=1)
        return jax.tree.map(lambda a: np.asarray(a)[:count], self._take(_in_slots, arrays, places))

    def _take(self, take: Callable[[T, Integers], T], arrays: T, places: Integers) -> T:
        if self.tile.remote:
            return jax.jit(take)(arrays, places)
        return take(jax.tree.map(np.asarray, arrays), places)


def _in_lanes(arrays: T, lanes: Integers) -> T:
    return jax.tree.map(lambda cells: cells.take(lanes, axis=-2), arrays)


def _in_slots(arrays: T, places: Integers) -> T:
    steps, lanes = places
    return jax.tree.map(lambda cells: cells[steps, ..., lanes, :], arrays)


@partial(jax.jit, static_argnums=(0, 1))
def _blank(summariser: Summariser, tile: Tile) -> SummaryBuffer:
    lanes = tile.lanes, tile.schemes
    step = SummaryBuffer(summariser.empty(*lanes), jnp.zeros(lanes), jnp.zeros(lanes))
    return jax.tree.map(lambda cells: jnp.zeros((tile.steps, *cells.shape)), step)


def record(
    summariser: Summariser,
    buffer: SummaryBuffer,
    asked: TileQueries | None,
    step: Array,
    summary: Summary,
) -> SummaryBuffer:
    """Storing a summary costs more than making it, so that is avoided where it can be."""

    def store(_: Array | int, summaries: Summary) -> Summary:
        return jax.tree.map(lambda cells, new: put(cells, step, new), summaries, summary)

    if asked is None:
        return buffer._replace(summaries=store(0, buffer.summaries))
    assert isinstance(summary, Factor)
    query = summariser.design(at(asked.queries, step)[..., None])
    forecast, leverage = factor.predict_full_rank(summary, query)
    real = (summary.total > 0) & ~jnp.isnan(query).any(axis=0)
    leverage = jnp.where(real, jnp.where(leverage < jnp.inf, leverage, jnp.inf), jnp.nan)
    needed = at(asked.wanted, step) | (leverage == jnp.inf).any()
    return SummaryBuffer(
        lax.fori_loop(0, needed.astype(int), store, buffer.summaries),  # A `cond` would copy them.
        put(buffer.forecasts, step, jnp.where(real, forecast, jnp.nan)),
        put(buffer.leverage, step, leverage),
    )
