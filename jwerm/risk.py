"""The weighted empirical risk, for a whole grid of weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jwerm.common.arrays import Array, is_traced, namespace, precision
from jwerm.errors import InputError
from jwerm.weights import (
    Brown,
    Expanding,
    Exponential,
    Family,
    Weights,
    Window,
    require_rows,
    require_weights,
)

_TILE = 128


def weighted_risk(losses: Any, weights: Weights, *, every_origin: bool = False) -> Array:
    """The weighted mean of the losses, ``sum_t w_t * loss_t``, under each scheme.

    A loss that is not finite is a missing row: it has no weight and still ages the past. Where the
    remaining weights have no positive sum, the risk is NaN. An eager call returns NumPy in float64.
    Under ``jit``, ``vmap`` or ``grad`` the arithmetic is in the precision that JAX is set to.

    Args:
        losses: Shape (..., n), oldest row first.
        weights: A grid of G schemes.
        every_origin: Give the risk as it stood at each row, from that row and the earlier ones.
            Memory stays proportional to the result.

    Returns:
        Shape (..., G), or (..., n, G) for every origin.

    Example:
        >>> from jwerm import Expanding, Window
        >>> weighted_risk([1.0, 2.0, 6.0], Window(2) + Expanding()).tolist()
        [4.0, 3.0]
        >>> weighted_risk([1.0, 2.0, 6.0], Window(2), every_origin=True).tolist()
        [[1.0], [1.5], [4.0]]
    """
    require_rows(require_weights(weights), "weighted_risk")
    traced = is_traced(losses, weights)
    try:
        losses = jnp.asarray(losses, dtype=float) if traced else _numbers(losses)
    except (TypeError, ValueError) as error:
        raise InputError(f"losses is not an array of numbers ({error}).") from None
    if losses.ndim == 0 or losses.shape[-1] == 0:
        raise InputError(
            f"losses has shape {losses.shape}; give at least one loss on the last axis."
        )
    xp = jnp if traced else np
    present = xp.isfinite(losses)
    series = xp.stack([xp.where(present, losses, 0), present.astype(losses.dtype)])
    age = xp.arange(losses.shape[-1], dtype=losses.dtype)
    if every_origin:
        with precision(losses, weights):
            sums = xp.concatenate([_running(f, series, age) for f in weights.families], axis=-1)
    elif traced:
        sums = jnp.matmul(series, weights(age[::-1]).T, precision="highest")
    else:
        sums = series @ weights(age[::-1]).T
    return _mean(*sums)


def _numbers(losses: Any) -> Array:
    return np.ma.filled(np.ma.asarray(losses, dtype=float), np.nan)


def _mean(total: Array, weight: Array) -> Array:
    where = namespace(total).where
    return where(weight > 0, total / where(weight > 0, weight, 1), np.nan)


def _running(family: Family, series: Array, age: Array) -> Array:
    """Weighted sums at every origin, shape (..., n, schemes)."""
    match family:
        case Window():
            return _window_sums(series, family.size)
        case Expanding() | Exponential():
            return _decayed_sums(series, family.rate)
        case Brown():
            return _decayed_sums(series, family.rate, family.tilt)
    return _convolved(series, family(age[: int(min(len(age), family.reach))]))


def _earlier(values: jax.Array, rows: Array, axis: int = -1) -> jax.Array:
    """What each position held ``rows`` places before; zero before the start."""
    source = jnp.arange(values.shape[axis]) - rows
    return jnp.take(values, jnp.where(source < 0, len(source), source), axis, fill_value=0)


def _doubling(step: Callable[[Any, jax.Array], Any], start: Any, n: int) -> Any:
    """Runs ``step`` for spans of 1, 2, 4, ... rows.

    Sums built this way never subtract and never read a later row, and their rounding error grows
    only with the logarithm of the length.
    """
    spans = 2 ** jnp.arange(n.bit_length())
    return lax.scan(jax.checkpoint(lambda sums, span: (step(sums, span), None)), start, spans)[0]


@jax.jit
def _decayed_sums(series: jax.Array, theta: jax.Array, tilt: jax.Array | None = None) -> jax.Array:
    def one(theta: jax.Array, tilt: jax.Array | None) -> jax.Array:
        def step(sums: Any, span: jax.Array) -> Any:
            plain, by_age = sums
            decay, older = jnp.exp(-theta * span), _earlier(plain, span)
            if by_age is not None:
                by_age = by_age + decay * (_earlier(by_age, span) + span * older)
            return plain + decay * older, by_age

        start = series, None if tilt is None else jnp.zeros_like(series)
        plain, by_age = _doubling(step, start, series.shape[-1])
        return plain if tilt is None else plain - tilt * by_age

    return jax.vmap(one, out_axes=-1)(theta, tilt)


@jax.jit
def _window_sums(series: jax.Array, sizes: jax.Array) -> jax.Array:
    def one(size: jax.Array) -> jax.Array:
        # A window is a run of spans, one for each binary digit of its size.
        def step(sums: Any, span: jax.Array) -> Any:
            spans, total = sums
            total = total + jnp.where(size & span, _earlier(spans, size & (span - 1)), 0)
            return spans + _earlier(spans, span), total

        return _doubling(step, (series, jnp.zeros_like(series)), series.shape[-1])[1]

    return jax.vmap(one, out_axes=-1)(jnp.minimum(sizes, series.shape[-1]).astype(int))


@jax.jit
def _convolved(series: jax.Array, profiles: jax.Array) -> jax.Array:
    """Direct convolution, a tile at a time: an FFT would leak rounding error from later rows."""
    *batch, n = series.shape
    tiles = jnp.pad(series, [(0, 0)] * len(batch) + [(0, -n % _TILE)]).reshape(*batch, -1, _TILE)
    lag = jnp.arange(_TILE) - jnp.arange(_TILE)[:, None]

    @jax.checkpoint
    def step(sums: jax.Array, back: jax.Array) -> tuple[jax.Array, None]:
        age = back * _TILE + lag
        band = jnp.take(profiles, jnp.where(age < 0, n, age), axis=1, fill_value=0)
        older = _earlier(tiles, back, axis=-2)
        return sums + jnp.einsum("...i,gij->...jg", older, band, precision="highest"), None

    start = jnp.zeros((*tiles.shape, len(profiles)), series.dtype)
    sums, _ = lax.scan(step, start, jnp.arange((profiles.shape[1] + _TILE - 2) // _TILE + 1))
    return sums.reshape(*batch, -1, len(profiles))[..., :n, :]
