"""Finds the features that the user's module reads as codes, which scaling would destroy.

A module may look a code up with ``nn.Embed``, an index or ``one_hot``. Whichever it does, its
output jumps once as the feature goes from one whole number to the next, where that of a quantity
changes smoothly. So the untrained module is tried on either side of such a point.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.common.arrays import is_traced, namespace
from jwerm.common.branching import without_gradient
from jwerm.models.networks.architecture import Architecture

_NEWEST = 4096  # So many rows tell whether a feature holds whole numbers.
_TRIALS = 32  # Rows of other features against which each one is tried.
_HIGHEST = 2**16  # Beyond this, float32 has no small steps between whole numbers.
_STEPS = np.arange(-2, 3)


def unhidden(variables: Float[np.ndarray, " variables"]) -> Float[np.ndarray, " variables"]:
    """Replace the zeros, for a layer that starts at zero would hide all that comes before it."""
    noise = 0.1 * np.random.default_rng(0).normal(size=len(variables))
    return namespace(variables).where(variables == 0, noise, variables)


def find(
    module: Architecture,
    variables: Float[np.ndarray, " variables"] | None,
    features: Float[np.ndarray, "rows features"],
    rows: Int[np.ndarray, ""] | int,
) -> Bool[np.ndarray, " features"]:
    """Tell which features mostly hold whole numbers, and are read by the module as codes.

    Args:
        module: What reads them.
        variables: Its `Architecture.trial_variables`.
        features: The newest row comes first.
        rows: How many of those are real. The rest are padding.
    """
    if variables is None or not module.features:
        return np.zeros(module.features, bool)
    xp, newest = namespace(variables, features, rows), without_gradient(features[:_NEWEST])
    is_real = (xp.arange(len(newest)) < rows)[:, None]
    is_whole = 2 * ((newest % 1 == 0) & is_real).sum(axis=0) > is_real.sum()
    lowest = xp.floor(xp.where(is_real, newest, _HIGHEST).min(axis=0)).clip(0, _HIGHEST) * is_whole
    if not is_traced(is_whole) and not is_whole.any():
        return is_whole
    return xp.asarray(_are_codes(module, without_gradient(variables), lowest, is_whole))


@partial(jax.jit, static_argnums=0)
def _are_codes(
    module: Architecture,
    variables: Float[Array, " variables"],
    lowest: Float[Array, " features"],
    is_whole: Bool[Array, " features"],
) -> Bool[Array, " features"]:
    # The other features are tried at their lowest values, which are valid if they are codes, and
    # at 1, which saturates no unit if they are not.
    others = jnp.stack([lowest, jnp.ones_like(lowest)])[:, None]
    others = others + np.random.default_rng(1).uniform(0, 0.4, (_TRIALS, module.features))

    def is_code(column: Array) -> Array:
        # A cast jumps at the whole number, and rounding halfway. Finer bins jump at both.
        whole, half = lowest[column] + 1, lowest[column] + 0.5
        points = jnp.stack([jnp.where(_is_tie(whole), whole + 1, whole), half])
        is_cast, is_rounded = jax.vmap(partial(_jumps_at, module, variables, others, column))(
            points
        )
        return is_cast != (is_rounded & ~_is_tie(half))

    def if_whole(column: Array) -> Array:
        return jax.lax.cond(is_whole[column], is_code, lambda _: False, column)

    return jax.lax.map(if_whole, jnp.arange(module.features))


def _is_tie(value: Float[Array, ""]) -> Bool[Array, ""]:
    """Tell whether a module in half precision jumps at a value merely by rounding its input."""
    sides = (value * np.array([1 - 2.0**-20, 1 + 2.0**-20])).astype(np.float32)
    bfloat, half = (jax.lax.reduce_precision(sides, *bits) for bits in ((8, 7), (5, 10)))
    return (bfloat[0] != bfloat[1]) | (half[0] != half[1])


def _jumps_at(
    module: Architecture,
    variables: Float[Array, " variables"],
    others: Float[Array, "2 trials features"],
    column: Int[Array, ""],
    value: Float[Array, ""],
) -> Bool[Array, ""]:
    """Tell whether the two steps beside a value change the output far more than the next two."""
    step = jnp.maximum(2.0**-14, 2 * jnp.spacing(value.astype(np.float32)))
    values = (value + step * _STEPS)[:, None, None, None]
    rows = jnp.where(jnp.arange(module.features) == column, values, others)
    inputs = rows.reshape(-1, module.features)
    outputs, _ = module.apply(*module.layout.tree(variables), inputs, None, None)
    outputs = outputs.reshape(len(_STEPS), 2, -1).astype(float)
    outputs = jnp.where(jnp.isfinite(outputs), outputs, 1e30)  # A code past the last gives NaN.
    before, into, out_of, after = jnp.abs(jnp.diff(outputs, axis=0))
    near, far = into + out_of, before + after
    is_common = (near > 1e-5 * jnp.abs(outputs).max(axis=0)).mean(axis=1) > 0.25
    return (is_common & (near.sum(axis=1) > 10 * far.sum(axis=1))).any()
