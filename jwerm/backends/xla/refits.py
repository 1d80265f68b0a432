"""Profiles of age, refitted from the rows at every origin."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jwerm.backends.xla.origins import Origins
from jwerm.backends.xla.tile_runner import SummaryBuffer, TileRunner
from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.buffers import padded
from jwerm.numerics.problems import Block
from jwerm.numerics.replay import capacity
from jwerm.numerics.summaries import Summariser, Summary


def sweep(desk: TileRunner, profiles: Reals, block: Block) -> None:
    tile = desk.tile
    origins, ages, size = Origins(block), profiles.shape[1], tile.steps * tile.lanes
    closes = ragged.closes(origins.high, block.spans.queries)
    fit_of, distinct = closes.cumsum() - closes, np.flatnonzero(closes)
    lows, highs = origins.low(distinct, np.array([ages]))[:, 0], origins.high[distinct]
    clock = np.arange(len(block.rows)) if block.clock is None else block.clock
    tables = padded(profiles.T, capacity(ages)), padded(clock, origins.rows.shape[1])
    tables, at_once, first = jax.device_put(tables), max(size // 8, tile.steps), 0
    while first < len(fit_of):
        fits = np.arange(at_once) + fit_of[first]
        end = min(first + size, fit_of.searchsorted(fits[-1], side="right"))
        places = np.arange(first, first + size).reshape(tile.steps, tile.lanes)
        bounds = (bound.take(fits, mode="clip") for bound in (lows, highs))
        chosen = fit_of[np.minimum(places, end - 1)] - fits[0]
        slots = origins.queries[np.where(places < end, places, -1)]
        desk.serve(slots, profiled, *tables, origins.rows, *bounds, chosen)
        first = end


def profiled(
    learner: Summariser,
    page: SummaryBuffer,
    asked: None,
    profiles: Array,
    clock: Array,
    rows: Array,
    lows: Array,
    highs: Array,
    chosen: Array,
) -> tuple[SummaryBuffer, None]:
    """Summaries of rows [low, high), from the newest row back; each slot gets its chosen one."""

    def add(back: Array, summary: Summary) -> Summary:
        at = highs - 1 - back
        row = rows[:, at, None]
        weight = profiles[clock[highs - 1] - clock[at]] * row[-1]
        return learner.add(summary, row[:-1], jnp.where((at >= lows)[:, None], weight, 0))

    nothing = learner.empty(len(lows), profiles.shape[1])
    fits = lax.fori_loop(0, (highs - lows).max(), add, nothing)
    summaries = jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., chosen, :], -3, 0), fits)
    return page._replace(summaries=summaries), None
