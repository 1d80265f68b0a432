"""Profiles of age, refitted from the rows at every origin."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jwerm.backends.xla.origins import Origins
from jwerm.backends.xla.tile_runner import SummaryBuffer, TileRunner
from jwerm.backends.xla.tiles import padded_length
from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.buffers import padded
from jwerm.numerics.problems import SweepBlock
from jwerm.numerics.summaries import Summariser, Summary


def sweep(runner: TileRunner, profiles: Reals, block: SweepBlock) -> None:
    tile = runner.tile
    origins = Origins(block)
    ages = profiles.shape[1]
    slots_in_tile = tile.steps * tile.lanes
    fits_in_tile = max(slots_in_tile // 8, tile.steps)

    # Queries that know the same rows share a fit.
    closes = ragged.closes(origins.high, block.spans.queries)
    fit_of = closes.cumsum() - closes
    distinct = np.flatnonzero(closes)
    lows = origins.low(distinct, np.array([ages]))[:, 0]
    highs = origins.high[distinct]

    clock = np.arange(len(block.rows)) if block.clock is None else block.clock
    tables = padded(profiles.T, padded_length(ages)), padded(clock, origins.rows.shape[1])
    tables = jax.device_put(tables)
    first = 0
    while first < len(fit_of):
        fits = np.arange(fits_in_tile) + fit_of[first]
        end = min(first + slots_in_tile, fit_of.searchsorted(fits[-1], side="right"))
        places = np.arange(first, first + slots_in_tile).reshape(tile.steps, tile.lanes)
        bounds = (bound.take(fits, mode="clip") for bound in (lows, highs))
        chosen = fit_of[np.minimum(places, end - 1)] - fits[0]
        slots = origins.queries[np.where(places < end, places, -1)]
        runner.run(slots, scan_profiles, *tables, origins.rows, *bounds, chosen)
        first = end


def scan_profiles(
    summariser: Summariser,
    buffer: SummaryBuffer,
    asked: None,
    profiles: Float[Array, "ages schemes"],
    clock: Int[Array, " rows"],
    rows: Float[Array, "columns rows"],
    lows: Int[Array, " fits"],
    highs: Int[Array, " fits"],
    chosen: Int[Array, "steps lanes"],
) -> tuple[SummaryBuffer, None]:
    """Summarise rows [low, high) from the newest back, and give each slot its chosen summary."""

    def add(back: Array, summary: Summary) -> Summary:
        at = highs - 1 - back
        row = rows[:, at, None]
        weight = profiles[clock[highs - 1] - clock[at]] * row[-1]
        return summariser.add(summary, row[:-1], jnp.where((at >= lows)[:, None], weight, 0))

    nothing = summariser.empty(len(lows), profiles.shape[1])
    fits = lax.fori_loop(0, (highs - lows).max(), add, nothing)
    summaries = jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., chosen, :], -3, 0), fits)
    return buffer._replace(summaries=summaries), None
