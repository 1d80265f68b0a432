"""The weighted empirical risk, for a whole grid of weights."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import eval_context
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jwerm.common.arrays import (
    is_traced,
    jax_settings,
    namespace,
    padded_length,
    standard_promotion,
)
from jwerm.errors import InputError
from jwerm.weights import (
    Family,
    Profile,
    Weights,
    has_traced_parameters,
    require_rows,
    require_weights,
)

Series: TypeAlias = Float[np.ndarray | Array, "2 *batch rows"]
"""The losses, and ones. Both are 0 where a loss is missing."""
Sums: TypeAlias = Float[np.ndarray | Array, "2 *batch schemes"]

_EAGER_CELLS = 1 << 19
_TRACED_CELLS = 1 << 24
"""About so many weights exist at once: few for a CPU's cache, and many to keep a GPU busy."""


def weighted_risk(
    losses: ArrayLike, weights: Weights, *, every_origin: bool = False
) -> Float[np.ndarray | Array, "*batch schemes"] | Float[np.ndarray | Array, "*batch rows schemes"]:
    """Compute the weighted mean of the losses, ``sum_t w_t * loss_t``, under each scheme.

    A loss that is not finite is a missing row: it has no weight and still ages the past. Where the
    remaining weights have no positive sum, the risk is NaN. An eager call returns NumPy in float64.
    Under ``jit``, ``vmap`` or ``grad`` the arithmetic is in the precision that JAX is set to.

    Args:
        losses: The losses, of shape (..., rows), with the oldest row first.
        weights: The grid of schemes.
        every_origin: Give the risk as it stood at each row, from that row and the earlier ones.
            Memory stays proportional to the result.

    Returns:
        The risks, of shape (..., schemes), or (..., rows, schemes) for every origin.

    Example:
        >>> from jwerm import Expanding, Window
        >>> weighted_risk([1.0, 2.0, 6.0], Window(2) + Expanding()).tolist()
        [4.0, 3.0]
        >>> weighted_risk([1.0, 2.0, 6.0], Window(2), every_origin=True).tolist()
        [[1.0], [1.5], [4.0]]
    """
    weights = require_weights(weights)
    require_rows(weights, "weighted_risk")
    with standard_promotion():
        series = _read_losses(losses)
        if is_traced(series) or has_traced_parameters(weights):
            series = jnp.asarray(series)
            is_valid = jnp.concatenate([family.is_valid for family in weights.families])
            if every_origin:
                age = jnp.arange(series.shape[-1], dtype=float)
                sums = [family.running_sums(series, age) for family in weights.families]
            else:
                sums = [_traced_sums(series, family) for family in weights.families]
            return _mean(jnp.where(is_valid, jnp.concatenate(sums, axis=-1), 0))
    with eval_context(), jax_settings():
        if every_origin:
            return _eager_running_means(series, weights)
        sums = [_eager_sums(series, family) for family in weights.families]
        return _mean(np.concatenate(sums, axis=-1))


def _read_losses(losses: object) -> Series:
    try:
        if is_traced(losses):
            values = jnp.asarray(losses, dtype=float)
        else:
            values = np.ma.filled(np.ma.asarray(losses, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"losses is not an array of numbers ({error}).") from None
    if values.ndim == 0 or values.shape[-1] == 0:
        raise InputError(
            f"losses has shape {values.shape}; give at least one loss on the last axis."
        )
    xp = namespace(values)
    present = xp.isfinite(values)
    return xp.stack([xp.where(present, values, 0), present.astype(values.dtype)])


def _mean(sums: Sums) -> Float[np.ndarray | Array, "*batch schemes"]:
    total, weight = sums
    xp = namespace(sums)
    return xp.where(weight > 0, total / xp.where(weight > 0, weight, 1), np.nan)


def _traced_sums(series: Series, family: Family) -> Sums:
    rows = series.shape[-1]
    blocks, ages = _in_blocks(series, min(rows, max(_TRACED_CELLS // len(family), 1)))
    if len(blocks) == 1:
        return _block_sums(blocks[0], ages[0], family)

    @jax.checkpoint
    def add(sums: Sums, block: tuple[Array, Array]) -> tuple[Sums, None]:
        return sums + _block_sums(*block, family), None

    sums, _ = lax.scan(add, jnp.zeros((*series.shape[:-1], len(family))), (blocks, ages))
    return sums


def _eager_sums(series: Series, family: Family) -> Sums:
    size = padded_length(min(series.shape[-1], _EAGER_CELLS // len(family)))
    sums = np.zeros((*series.shape[:-1], len(family)))
    for block, age in zip(*_in_blocks(series, size), strict=True):
        sums += np.asarray(_block_sums(block, age, family))
    return sums


def _in_blocks(
    series: Series, size: int
) -> tuple[Float[Array, "blocks 2 *batch size"], Float[Array, "blocks size"]]:
    """Split the rows, newest first, and give their ages. The padding repeats the greatest age."""
    xp = namespace(series)
    *batch, rows = series.shape
    padded = xp.pad(series[..., ::-1], [(0, 0)] * len(batch) + [(0, -rows % size)])
    ages = xp.minimum(xp.arange(padded.shape[-1], dtype=float), rows - 1).reshape(-1, size)
    return xp.moveaxis(padded.reshape(*batch, *ages.shape), -2, 0), ages


def _block_sums(block: Series, age: Float[Array, " rows"], family: Family) -> Sums:
    # A user's function is kept out of the program, for it may use NumPy or close over tracers.
    if isinstance(family, Profile) and family.function is not None:
        return _product(block, family(age))
    return _weighted(block, age, family)


@jax.jit
def _weighted(block: Series, age: Float[Array, " rows"], family: Family) -> Sums:
    return _product(block, family(age))


@jax.jit
def _product(block: Series, weights: Float[Array, "schemes rows"]) -> Sums:
    return jnp.matmul(block, weights.T, precision="highest")


def _eager_running_means(series: Series, weights: Weights) -> Float[np.ndarray, "... rows schemes"]:
    """Fill in the result a few schemes at a time."""
    *batch, rows = series.shape
    padded = np.pad(series, [(0, 0)] * len(batch) + [(0, padded_length(rows) - rows)])
    age, step = np.arange(rows, dtype=float), max(2 * _EAGER_CELLS // max(padded.size, 1), 1)
    means, done = np.empty((*batch[1:], rows, len(weights))), 0
    for family in weights.families:
        for start in range(0, len(family), step):
            [part] = family[start : start + step].families
            sums = np.asarray(part.running_sums(padded, age))[..., :rows, :]
            means[..., done : done + len(part)] = _mean(sums)
            done += len(part)
    return means
