"""Finds the features that the user's module reads as codes, which scaling would destroy.

A module may look a code up with ``nn.Embed``, an index or ``one_hot``. Whichever it does, its
output jumps once as the feature goes from one whole number to the next, where that of a quantity
changes smoothly. So the untrained module is tried on either side of such a point.
"""

from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jwerm.models.networks.architecture import Architecture

_NEWEST = 4096  # So many rows tell whether a feature holds whole numbers.
_TRIALS = 32  # Rows of other features against which each one is tried.
_HIGHEST = 2**16  # Beyond this, float32 has no small steps between whole numbers.
_STEPS = np.arange(-2, 3)


class Initialisable(Architecture, Protocol):
    """An architecture that can be tried before it is trained."""

    def initial(self, seed: int) -> Float[np.ndarray, " variables"]: ...


def find(
    module: Initialisable, features: Float[np.ndarray, "rows features"]
) -> Bool[np.ndarray, " features"]:
    """Tell which features mostly hold whole numbers, and are read by the module as codes."""
    newest = features[-_NEWEST:]
    is_whole = 2 * np.count_nonzero(newest % 1 == 0, axis=0) > len(newest)
    is_code = np.zeros(module.features, bool)
    if not is_whole.any():
        return is_code
    rng = np.random.default_rng(0)
    variables = module.initial(0)
    # A layer that starts at zero would hide all that comes before it.
    variables = np.where(variables == 0, 0.1 * rng.normal(size=len(variables)), variables)
    lowest = np.where(is_whole, np.floor(newest.min(axis=0)).clip(0, _HIGHEST), 0)
    # The other features are tried at their lowest values, which are valid if they are codes, and
    # at 1, which saturates no unit if they are not.
    others = np.stack([lowest, np.ones_like(lowest)])[:, None]
    others = others + rng.uniform(0, 0.4, (_TRIALS, module.features))
    for column in np.flatnonzero(is_whole):
        jumps_at = partial(_jumps_at, module, variables, others, column)
        # A cast jumps at the whole number, and rounding halfway. Finer bins jump at both.
        whole, half = lowest[column] + 1, lowest[column] + 0.5
        is_cast = jumps_at(whole + 1 if _is_tie(whole) else whole)
        is_rounded = not _is_tie(half) and jumps_at(half)
        is_code[column] = is_cast != is_rounded
    return is_code


def _is_tie(value: float) -> bool:
    """Tell whether a module in half precision jumps at a value merely by rounding its input."""
    sides = value * np.array([1 - 2.0**-20, 1 + 2.0**-20])
    with np.errstate(over="ignore"):
        return any(len(set(sides.astype(dtype))) > 1 for dtype in (jnp.bfloat16, jnp.float16))


def _jumps_at(
    module: Architecture,
    variables: Float[np.ndarray, " variables"],
    others: Float[np.ndarray, "2 trials features"],
    column: int,
    value: float,
) -> bool:
    """Tell whether the two steps beside a value change the output far more than the next two."""
    rows = np.tile(others, (len(_STEPS), 1, 1, 1))
    step = max(2.0**-14, 2 * float(np.spacing(np.float32(value))))
    rows[..., column] = (value + step * _STEPS)[:, None, None]
    outputs = np.asarray(_outputs(module, variables, rows.astype(np.float32)), float)
    outputs = np.where(np.isfinite(outputs), outputs, 1e30)  # A code past the last one gives NaN.
    before, into, out_of, after = np.abs(np.diff(outputs, axis=0))
    near, far = into + out_of, before + after
    is_common = (near > 1e-5 * np.abs(outputs).max(axis=0)).mean(axis=1) > 0.25
    return bool((is_common & (near.sum(axis=1) > 10 * far.sum(axis=1))).any())


@partial(jax.jit, static_argnums=0)
def _outputs(
    module: Architecture,
    variables: Float[Array, " variables"],
    rows: Float[Array, "*rows features"],
) -> Float[Array, " *rows"]:
    parameters, others = module.layout.tree(variables)
    output, _ = module.apply(parameters, others, rows.reshape(-1, module.features), None, None)
    return output.reshape(rows.shape[:-1])
