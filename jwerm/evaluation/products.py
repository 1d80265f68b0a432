"""Searches for the product or ratio of a few features that comes closest to a target."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals

_ROWS = 400
_MOST_FACTORS = 3


def likely_powers(
    x: Float[np.ndarray, "rows columns"], y: Float[np.ndarray, " rows"]
) -> Iterator[Int[np.ndarray, " columns"]]:
    """Propose the power of each column in a product that gives ``y``, the shortest first.

    A product is a sum of the logarithms of its factors' sizes, so one matrix of their covariances
    scores every pair. The caller must check each candidate on the values themselves.
    """
    rows = np.flatnonzero(y)
    if len(rows) <= _MOST_FACTORS or x.shape[1] < 2:
        return
    rows = rows[:: -(-len(rows) // _ROWS)]
    sizes, y = np.abs(x[rows]), y[rows]
    # A factor is zero in these rows only if it was rounded, and then it was small.
    least = np.where(sizes > 0, sizes, sizes.max() or 1).min(axis=0)
    # Rounding spoils the logarithms of small values, so those rows count for less.
    weights = np.minimum(np.abs(y) / np.median(np.abs(y)), 1)

    def centred(values: Reals) -> Reals:
        return (values.T - np.average(values, axis=0, weights=weights**2)[..., None]) * weights

    logs = centred(np.log(np.maximum(sizes, least)))
    gram = logs @ logs.T
    # An offset, as in a growth rate a / b - 1, spoils the target's logarithm but not its order.
    searches = (_best_sums(gram, logs @ centred(view)) for view in (np.log(np.abs(y)), y))
    proposed = set()
    for candidates in zip(*searches, strict=True):
        for powers in candidates:
            if np.count_nonzero(powers) > 1 and powers.tobytes() not in proposed:
                proposed |= {powers.tobytes(), (-powers).tobytes()}
                yield from (powers, -powers)


def _best_sums(
    gram: Float[np.ndarray, "columns columns"], covariances: Float[np.ndarray, " columns"]
) -> Iterator[Int[np.ndarray, " columns"]]:
    """Find the signed sum of two columns, and then of three, that best correlates with a target.

    Every column starts a sum, and each sum takes whichever term helps it most.
    """
    count, variances = len(gram), gram.diagonal()
    each = np.arange(count)
    powers = np.eye(count, dtype=np.int64)
    # The covariances of each sum so far.
    with_columns, with_target, with_self = gram, covariances, variances
    for _ in range(_MOST_FACTORS - 1):
        apart = with_self[:, None] + variances
        spreads = np.hstack([apart + 2 * with_columns, apart - 2 * with_columns])
        shared = with_target[:, None] + np.append(covariances, -covariances)
        # Terms that cancel leave nothing but rounding.
        fits = shared**2 / np.where(spreads > 1e-12 * np.tile(apart, 2), spreads, np.inf)
        best = fits.argmax(axis=1)
        column, sign = best % count, np.where(best < count, 1, -1)
        powers[each, column] += sign
        with_columns = with_columns + sign[:, None] * gram[column]
        with_target, with_self = shared[each, best], spreads[each, best]
        yield powers[fits[each, best].argmax()].copy()
