"""Takes the summaries that a walk through a tile reaches, and keeps those that are needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.backends.xla.programs import Call, Program
from jwerm.backends.xla.tiles import Tile
from jwerm.common.arrays import Flags, Integers
from jwerm.common.buffers import padded, power_of_two
from jwerm.numerics import factor
from jwerm.numerics.factor import at, put
from jwerm.numerics.problems import Forgetting
from jwerm.numerics.summaries import Summariser, Summary


class SummaryBuffer(NamedTuple):
    """What is noted at each slot. It stays on the device, and each tile writes over the last."""

    summaries: Summary
    forecasts: Array
    leverage: Array


class Asked(NamedTuple):
    """Of plain least squares, whose summaries can answer on the spot."""

    queries: Any  # (steps, features, lanes), NaN in an idle slot.
    wanted: Any  # (steps,): the summaries are needed anyway.


class TileRunner:
    """Runs one group of schemes. A kind of desk says what becomes of each page."""

    def __init__(self, call: Call, learner: Summariser, tile: Tile) -> None:
        self.call, self.learner, self.tile = call, learner, tile
        self.solver = replace(learner, memory=Forgetting.DECAY)  # Its programs serve every memory.
        self.page = _blank(self.solver, tile)

    def serve(self, slots: Integers, walk: Program, *arguments: Any) -> Any:
        """Calls ``walk(learner, page, asked, *arguments)``, and gives what it has besides a page.

        ``slots`` (steps, lanes) holds each one's query, or -1.
        """
        self.page, rest = self.call(walk, self.learner, self.page, self.ask(slots), *arguments)
        if slots.max() >= 0:
            self.read(slots)
        return rest

    def ask(self, slots: Integers) -> Asked | None:
        return None

    def read(self, slots: Integers) -> None:
        raise NotImplementedError

    def in_lanes(self, arrays: Any, lanes: Integers) -> Any:
        """Arrays (..., lanes, schemes) in these lanes, left on the device."""
        return self._take(_in_lanes, arrays, lanes)

    def in_slots(self, arrays: Any, chosen: Flags) -> Any:
        """A tile's arrays in these slots, on the host, as (slots, ..., schemes)."""
        places = np.array(np.nonzero(chosen))
        count = places.shape[1]
        places = padded(places, power_of_two(count), axis=1) if self.tile.remote else places
        return jax.tree.map(lambda a: np.asarray(a)[:count], self._take(_in_slots, arrays, places))

    def _take(self, take: Callable[..., Any], arrays: Any, places: Integers) -> Any:
        if self.tile.remote:
            return jax.jit(take)(arrays, places)
        return take(jax.tree.map(np.asarray, arrays), places)


def _in_lanes(arrays: Any, lanes: Integers) -> Any:
    return jax.tree.map(lambda cells: cells.take(lanes, axis=-2), arrays)


def _in_slots(arrays: Any, places: Integers) -> Any:
    return jax.tree.map(lambda cells: cells[places[0], ..., places[1], :], arrays)


@partial(jax.jit, static_argnums=(0, 1))
def _blank(learner: Summariser, tile: Tile) -> SummaryBuffer:
    lanes = tile.lanes, tile.schemes
    step = SummaryBuffer(learner.empty(*lanes), jnp.zeros(lanes), jnp.zeros(lanes))
    return jax.tree.map(lambda cells: jnp.zeros((tile.steps, *cells.shape)), step)


def noted(
    learner: Summariser, page: SummaryBuffer, asked: Asked | None, step: Array, summary: Summary
) -> SummaryBuffer:
    """Storing a summary costs more than making it, so that is avoided where it can be."""

    def store(_: Any, summaries: Summary) -> Summary:
        return jax.tree.map(lambda cells, new: put(cells, step, new), summaries, summary)

    if asked is None:
        return page._replace(summaries=store(0, page.summaries))
    query = learner.design(at(asked.queries, step)[..., None])
    forecast, leverage = factor.predict_full_rank(summary, query)
    real = (summary.total > 0) & ~jnp.isnan(query).any(axis=0)
    leverage = jnp.where(real, jnp.where(leverage < jnp.inf, leverage, jnp.inf), jnp.nan)
    needed = at(asked.wanted, step) | (leverage == jnp.inf).any()
    return SummaryBuffer(
        lax.fori_loop(0, needed.astype(int), store, page.summaries),  # A `cond` would copy them.
        put(page.forecasts, step, jnp.where(real, forecast, jnp.nan)),
        put(page.leverage, step, leverage),
    )
