"""The subspace that stands for a model: the principal components of its training window."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common import checks
from jwerm.common.checks import densified
from jwerm.errors import InputError

_EPS = np.finfo(np.float64).eps


def components(
    X: ArrayLike, y: ArrayLike, share: float = 0.999, most: int | None = None
) -> Float[np.ndarray, "features+1 components"]:
    """Find the leading principal components of the standardised columns of ``[X, y]``.

    Rows with a value that is not finite are left out, and constant columns count as zero. A window
    in which nothing varies has no components.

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
    share = checks.number("share", share, lambda v: (v > 0) & (v <= 1), "a share in (0, 1]")
    if most is not None:
        most = checks.count("most", most, "a whole number of components, 1 or more, or None")
    columns = _columns(X, y)
    if columns.shape[1] < 2:
        return np.zeros((len(columns), 0))
    largest = np.abs(columns).max(axis=1, keepdims=True)
    columns /= np.where(largest > 0, largest, 1)
    columns -= columns.mean(axis=1, keepdims=True)
    squares = columns @ columns.T
    lengths = np.sqrt(squares.diagonal())
    lengths = np.where(lengths > 4 * _EPS * columns.shape[1] ** 0.5, lengths, np.inf)
    variances, axes = np.linalg.eigh(squares / lengths / lengths[:, None])
    above_rounding = variances > variances[-1] * 4 * len(variances) * _EPS
    held = variances[above_rounding][::-1].cumsum()
    kept = np.searchsorted(held, share * held[-1]) + 1 if held.size else 0
    if most is not None:
        kept = min(kept, most)
    largest_first = axes[:, ::-1]
    return largest_first[:, :kept].copy()


def _columns(X: ArrayLike, y: ArrayLike) -> Float[np.ndarray, "features+1 rows"]:
    """Copy the complete rows, transposed."""
    X = densified("X", X)
    try:
        X, y = np.asarray(X, dtype=np.float64), np.asarray(y, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X or y is not numeric ({error}); give arrays of numbers.") from None
    if X.ndim != 2 or y.shape != (len(X),):
        raise InputError(
            f"X has shape {X.shape} and y has shape {y.shape}; give shapes (n, p) and (n,)."
        )
    columns = np.empty((X.shape[1] + 1, len(y)))
    columns[:-1] = X.T
    columns[-1] = y
    finite = np.isfinite(columns)
    return columns if finite.all() else columns[:, finite.all(axis=0)]
