"""The subspace that stands for a model: the principal components of its training window."""

from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jwerm.common import checks
from jwerm.common.arrays import is_traced, namespace, standard_promotion
from jwerm.common.checks import densified
from jwerm.errors import InputError
from jwerm.transfer.spans import eigenvectors, rounding, unit_scaled
from jwerm.weights.grid import ArrayT


def components(
    X: ArrayLike, y: ArrayLike, share: float = 0.999, most: int | None = None
) -> Float[np.ndarray | Array, "features+1 components"]:
    """Find the leading principal components of the standardised columns of ``[X, y]``.

    Rows with a value that is not finite are left out, and constant columns count as zero. A window
    in which nothing varies has no components.

    Under ``jit``, ``vmap`` or ``grad`` the shape cannot depend on the values, so there are always
    ``min(most, p + 1)`` columns, and those that are not kept are zero. They span nothing, and so
    change no conceptual distance.

    Args:
        X: The features, of shape (n, p).
        y: The targets, of shape (n,).
        share: Keep the fewest components that hold this share of the variance.
        most: Keep no more than this. With noisy targets a high share keeps all ``p + 1``, and all
            such bases are at distance 0 from each other: ``most=p`` prevents that.

    Returns:
        Orthonormal columns of length ``p + 1``, with the largest variance first.

    Example:
        >>> x = np.arange(5.0)
        >>> abs(components(x[:, None], 3 * x + 1)).round(3).tolist()
        [[0.707], [0.707]]
    """
    checks.require_concrete(most=most)
    remedy = "a share in (0, 1]"
    shares = checks.parameter("share", share, lambda v: (v > 0) & (v <= 1), remedy, lists=False)
    if most is not None:
        most = checks.count("most", most, "a whole number of components, 1 or more, or None")
    if is_traced(X, y, share):
        with standard_promotion():
            return _traced_components(_columns(X, y, jnp), shares[0], most)
    axes, is_kept = _principal_axes(np.ascontiguousarray(_columns(X, y, np)), shares[0])
    return axes[:, is_kept][:, :most].copy()


@partial(jax.jit, static_argnums=2)
def _traced_components(columns: Array, share: Array, most: int | None) -> Array:
    with jax.default_matmul_precision("highest"):
        axes, is_kept = _principal_axes(columns, share)
    return jnp.where(is_kept, axes, 0)[:, :most]


def _principal_axes(
    columns: Float[ArrayT, "size rows"], share: ArrayLike
) -> tuple[Float[ArrayT, "size size"], Bool[ArrayT, " size"]]:
    """Give all the axes, largest variance first, and flag the fewest that hold the share."""
    xp = namespace(columns)
    is_complete = xp.isfinite(columns).all(axis=0)
    rows = xp.maximum(is_complete.sum(), 1)
    columns = unit_scaled(xp.where(is_complete, columns, 0), axis=1)
    for _ in range(2):  # The second turn takes out the first mean's rounding error.
        columns -= columns.sum(axis=1, keepdims=True) / rows * is_complete
    squares = columns @ columns.T
    varies = squares.diagonal() > (4 * np.finfo(columns.dtype).eps) ** 2 * rows
    scales = varies / xp.sqrt(xp.where(varies, squares.diagonal(), 1))
    variances, axes = eigenvectors(squares * scales * scales[:, None])
    variances = xp.where(variances > variances[0] * rounding(squares), variances, 0)
    held = variances.cumsum()
    held_before = xp.concatenate([xp.zeros(1), held[:-1]])
    # Each library chooses its own signs. No axis is likely to be at right angles to this vector.
    leaning = 1 / (np.pi + xp.arange(len(axes))) @ axes
    return xp.where(leaning < 0, -axes, axes), (variances > 0) & (held_before < share * held[-1])


def _columns(X: ArrayLike, y: ArrayLike, xp: ModuleType) -> Float[np.ndarray, "features+1 rows"]:
    """Join the features and the target, transposed."""
    X = densified("X", X)
    try:
        features, target = (namespace(given).asarray(given, float) for given in (X, y))
    except (TypeError, ValueError) as error:
        raise InputError(f"X or y is not numeric ({error}); give arrays of numbers.") from None
    if features.ndim != 2 or target.shape != (len(features),):
        raise InputError(
            f"X has shape {features.shape} and y has shape {target.shape}; give shapes (n, p) and "
            "(n,)."
        )
    return xp.concatenate([features.T, target[None]])
