"""Weighted sums of a series at every origin, in memory proportional to the result.

No sum reads a later row, not even through its rounding error.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

_TILE = 128

_Sums = TypeVar("_Sums")


@jax.jit
def decayed_sums(
    series: Float[Array, "*batch rows"],
    rates: Float[Array, " schemes"],
    tilts: Float[Array, " schemes"] | None = None,
) -> Float[Array, "*batch rows schemes"]:
    """Sum under the weights ``(1 - tilt * age) * exp(-rate * age)``."""

    def one_scheme(rate: Array, tilt: Array | None) -> Array:
        def step(sums: tuple[Array, Array | None], span: Array) -> tuple[Array, Array | None]:
            plain, by_age = sums
            decay = jnp.exp(-rate * span)
            older = _shifted(plain, span)
            if by_age is not None:
                by_age = by_age + decay * (_shifted(by_age, span) + span * older)
            return plain + decay * older, by_age

        start = series, None if tilt is None else jnp.zeros_like(series)
        plain, by_age = _by_doubling(step, start, series.shape[-1])
        return plain if tilt is None or by_age is None else plain - tilt * by_age

    return jax.vmap(one_scheme, out_axes=-1)(rates, tilts)


@jax.jit
def window_sums(
    series: Float[Array, "*batch rows"], sizes: Float[Array, " schemes"]
) -> Float[Array, "*batch rows schemes"]:
    """Sum over windows. A window is a run of spans, one for each binary digit of its size."""
    rows = series.shape[-1]

    def one_scheme(size: Array) -> Array:
        def step(sums: tuple[Array, Array], span: Array) -> tuple[Array, Array]:
            spans, total = sums
            total = total + jnp.where(size & span, _shifted(spans, size & (span - 1)), 0)
            return spans + _shifted(spans, span), total

        _, total = _by_doubling(step, (series, jnp.zeros_like(series)), rows)
        return total

    return jax.vmap(one_scheme, out_axes=-1)(jnp.minimum(sizes, rows).astype(int))


@jax.jit
def convolved_sums(
    series: Float[Array, "*batch rows"], profiles: Float[Array, "schemes ages"]
) -> Float[Array, "*batch rows schemes"]:
    """Convolve directly, a tile at a time. An FFT would leak rounding error from later rows."""
    *batch, rows = series.shape
    schemes, ages = profiles.shape
    padding = [(0, 0)] * len(batch) + [(0, -rows % _TILE)]
    tiles = jnp.pad(series, padding).reshape(*batch, -1, _TILE)
    lag = jnp.arange(_TILE) - jnp.arange(_TILE)[:, None]

    @jax.checkpoint
    def step(sums: Array, tiles_back: Array) -> tuple[Array, None]:
        age = tiles_back * _TILE + lag
        band = jnp.take(profiles, jnp.where(age < 0, rows, age), axis=1, fill_value=0)
        older = _shifted(tiles, tiles_back, axis=-2)
        return sums + jnp.einsum("...i,gij->...jg", older, band, precision="highest"), None

    start = jnp.zeros((*tiles.shape, schemes), series.dtype)
    sums, _ = lax.scan(step, start, jnp.arange((ages + _TILE - 2) // _TILE + 1))
    return sums.reshape(*batch, -1, schemes)[..., :rows, :]


def _shifted(values: Array, places: Int[ArrayLike, ""], axis: int = -1) -> Array:
    """Give each position the value from so many places before it, or zero before the start."""
    source = jnp.arange(values.shape[axis]) - places
    return jnp.take(values, jnp.where(source < 0, len(source), source), axis, fill_value=0)


def _by_doubling(step: Callable[[_Sums, Array], _Sums], start: _Sums, rows: int) -> _Sums:
    """Run ``step`` for spans of 1, 2, 4, ... rows.

    Sums built this way never subtract, and their rounding error grows only with the logarithm of
    the length.
    """
    spans = 2 ** jnp.arange(rows.bit_length())
    sums, _ = lax.scan(jax.checkpoint(lambda sums, span: (step(sums, span), None)), start, spans)
    return sums
