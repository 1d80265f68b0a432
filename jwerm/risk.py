"""The weighted empirical risk, for a whole grid of weights."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jwerm.common.arrays import is_traced, namespace, precision
from jwerm.errors import InputError
from jwerm.weights import (
    Weights,
    require_rows,
    require_weights,
)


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
    require_rows(require_weights(weights), "weighted_risk")
    traced = is_traced(losses, weights)
    values = _read_losses(losses, traced)
    xp = namespace(values, weights)
    present = xp.isfinite(values)
    series = xp.stack([xp.where(present, values, 0), present.astype(values.dtype)])
    age = xp.arange(values.shape[-1], dtype=values.dtype)
    if every_origin:
        with precision(values, weights):
            by_family = [family.running_sums(series, age) for family in weights.families]
            total, weight = xp.concatenate(by_family, axis=-1)
    elif traced:
        total, weight = jnp.matmul(series, weights(age[::-1]).T, precision="highest")
    else:
        total, weight = series @ weights(age[::-1]).T
    return xp.where(weight > 0, total / xp.where(weight > 0, weight, 1), np.nan)


def _read_losses(losses: object, traced: bool) -> Float[np.ndarray | Array, "*batch rows"]:
    try:
        if traced:
            values = jnp.asarray(losses, dtype=float)
        else:
            values = np.ma.filled(np.ma.asarray(losses, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"losses is not an array of numbers ({error}).") from None
    if values.ndim == 0 or values.shape[-1] == 0:
        raise InputError(
            f"losses has shape {values.shape}; give at least one loss on the last axis."
        )
    return values
