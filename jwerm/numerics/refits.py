"""Fits that are made afresh from their rows, for weights that have no summary to carry on."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jwerm.numerics.answering import Reader, SlotQueries
from jwerm.numerics.layouts import A
from jwerm.numerics.problems import LinearSettings
from jwerm.numerics.summaries import Summariser, Summary


class RefitTile(NamedTuple, Generic[A]):
    """Some lanes, each of which has one fit to the rows from its low to its high end."""

    queries: SlotQueries[A]
    lows: Int[A, " lanes"]
    highs: Int[A, " lanes"]


def sweep(
    static: tuple[Reader, int, int | None],
    shared: tuple[LinearSettings, Array, Float[Array, "ages schemes"], Int[Array, " rows"]],
    _: None,
    tile: RefitTile[Array],
) -> tuple[None, PyTree]:
    """Give the outputs of each slot of one tile, under profiles of age.

    Args:
        static: What to make of each summary, and the last two arguments of `summarised`.
        shared: The schemes' settings, the rows with their weights, the profiles and the clock.
    """
    (read, at_once, most), (settings, rows, profiles, clock) = static, shared

    def weights_of(places: Int[Array, "rows lanes"]) -> Float[Array, "rows lanes schemes"]:
        ages = clock.take(tile.highs - 1, mode="clip") - clock.take(places, mode="clip")
        return profiles.take(ages, axis=0, mode="clip")

    nothing = read.summariser.empty(len(tile.lows), profiles.shape[1])
    fits = summarised(
        read.summariser, nothing, rows, tile.lows, tile.highs, weights_of, at_once, most
    )
    return None, lax.map(lambda queries: read(fits, settings, queries), tile.queries)


def summarised(
    summariser: Summariser,
    start: Summary,
    rows: Float[Array, "features+2 rows"],
    lows: Int[Array, " lanes"],
    highs: Int[Array, " lanes"],
    weights_of: Callable[[Array], Array],
    at_once: int,
    most: int | None,
) -> Summary:
    """Add each lane's rows from the newest back, so many at once.

    Args:
        weights_of: Gives each scheme's weight of the rows at some places.
        most: No lane has more rows. With None, the loop ends when the rows do, and has no gradient.
    """

    @jax.checkpoint
    def add(turn: Array, summary: Summary) -> Summary:
        places = highs - 1 - (turn * at_once + jnp.arange(at_once)[:, None])
        weights = jnp.where((places >= lows)[..., None], weights_of(places), 0)
        return summariser.add_rows(summary, rows, jnp.maximum(places, lows)[..., None], weights)

    count = (highs - lows).max() if most is None else most
    return lax.fori_loop(0, (count + at_once - 1) // at_once, add, start)
