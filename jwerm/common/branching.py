"""Steps that must read the same on NumPy's arrays and on traced ones, and make no NaN on either."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import is_traced, namespace

T = TypeVar("T")
Values = TypeVar("Values", np.ndarray, jax.Array)


def either(flag: Bool[np.ndarray, ""] | bool, then: Callable[[], T], other: Callable[[], T]) -> T:
    """Choose between two pytrees. Both are computed only if the flag is traced."""
    if is_traced(flag):
        return jax.tree.map(partial(jnp.where, flag), then(), other())
    return then() if flag else other()


def without_gradient(tree: T) -> T:
    """Mark values on which only a discrete choice depends."""
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


def as_type(values: Values, dtype: np.dtype) -> Values:
    """Convert an array. JAX's gets 32 bits in place of 64 unless those are enabled."""
    is_numpy = isinstance(values, np.ndarray)
    return cast(Values, values.astype(dtype if is_numpy else jax.dtypes.canonicalize_dtype(dtype)))


def root(squares: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    """Take a square root whose derivative is 0 at 0."""
    xp = namespace(squares)
    return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1)), 0)


def quotient(
    above: Float[np.ndarray, " *shape"] | float, below: Float[np.ndarray, " *shape"] | float
) -> Float[np.ndarray, " *shape"]:
    """Divide where the divisor is positive, and give 0 elsewhere."""
    xp = namespace(above, below)
    return xp.where(below > 0, above / xp.where(below > 0, below, 1), 0)


def weighted_places(weights: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Number the rows, but let the first that has weight stand in for each that has none."""
    xp, has_weight = namespace(weights), weights != 0
    return xp.where(has_weight, xp.arange(len(weights)), has_weight.argmax())
