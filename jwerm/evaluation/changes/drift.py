"""Weighs a jump in one coefficient against gradual drift, in a local level model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals

_DRIFTS = np.append(0, np.geomspace(1e-5, 1e3, 21))
"""The variances of the random walk from bin to bin, as multiples of that of a bin's estimate."""
_RAMPS = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2])
"""The lengths of the ramps that are tried in place of a jump, as shares of the history."""
_RAMP_MARGIN = 6.0
_EMPTY = 1e-6


class Path(NamedTuple):
    """What each bin of time says of one coefficient.

    Attributes:
        time: The middle of the bin, as a share of the history.
        score: The estimate in the bin, times its ``information``.
        least_variance: The variance that the rows' own errors show, by White's formula.
    """

    time: Float[np.ndarray, " bins"]
    score: Float[np.ndarray, " bins"]
    information: Float[np.ndarray, " bins"]
    least_variance: float


class Evidence(NamedTuple):
    """A jump's likelihood ratio ``statistic``, and the ``variance`` of the noise beside it."""

    statistic: float
    variance: float


def weigh(path: Path, date: float, others: Reals, prices: Reals) -> Evidence:
    """Compare the best account of a path with a jump at a date, and the best without one.

    In each, the coefficient also follows a random walk of the likeliest variance, and jumps at
    those of the ``others`` that are worth their ``prices``. There is no evidence for a jump if a
    ramp around the same date is clearly likelier.
    """
    is_used = path.information > _EMPTY * path.information.mean()
    time, information = path.time[is_used], path.information[is_used]
    if not (len(time) > 2 and time[0] < date < time[-1]):
        return Evidence(0.0, 1.0)
    shared = np.column_stack([path.score[is_used] / information, time[:, None] > others])
    count = shared.shape[1]

    def fitted(shapes: Float[np.ndarray, "bins accounts"]) -> tuple[Reals, Reals]:
        """Give the least deviance with each shape of change, and the variance that goes with it."""
        products, log_determinant = _local_level(time, information, np.hstack([shared, shapes]))
        own = count + np.arange(shapes.shape[1])
        cross = products[:, own, :count].swapaxes(0, 1)
        products = _swept(products[:, :count, :count], cross, products[:, own, own].T)
        deviance, variance = _least_deviance(products, prices, len(time) - 1, path.least_variance)
        deviance += log_determinant
        best = np.arange(len(deviance)), deviance.argmin(axis=1)
        return deviance[best], variance[best]

    (without, jump), (_, variance) = fitted(np.column_stack([np.zeros_like(time), time > date]))
    if without > jump + _RAMP_MARGIN:
        ramps, _ = fitted(np.clip((time[:, None] - date) / _RAMPS, -0.5, 0.5))
        if ramps.min() < jump - _RAMP_MARGIN:
            return Evidence(0.0, variance)
    return Evidence(without - jump, variance)


def _local_level(
    time: Reals, information: Reals, levels: Float[np.ndarray, "bins columns"]
) -> tuple[Float[np.ndarray, "drifts columns columns"], Float[np.ndarray, " drifts"]]:
    """Give the generalised cross products of some columns, and the covariance's log determinant.

    A random walk plus noise has differences with a tridiagonal covariance. Those of all the drifts
    are stacked into one such matrix.
    """
    from scipy.linalg import get_lapack_funcs

    noise, differences = 1 / information, np.diff(levels, axis=0)
    walk = np.diff(time) * len(time) / information.mean()
    diagonal = noise[1:] + noise[:-1] + _DRIFTS[:, None] * walk
    above = np.tile(np.append(0, -noise[1:-1]), len(_DRIFTS))
    solve = get_lapack_funcs("ptsv", (diagonal,))
    columns = np.tile(differences.T, len(_DRIFTS)).T
    pivots, _, solved, failed = solve(diagonal.ravel(), above[1:], columns, overwrite_b=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance of a path is not positive definite.")
    products = differences.T @ solved.reshape(len(_DRIFTS), *differences.shape)
    return products, np.log(pivots).reshape(diagonal.shape).sum(axis=1)


def _least_deviance(
    products: Float[np.ndarray, "accounts drifts 1+others 1+others"],
    prices: Float[np.ndarray, " others"],
    bins: int,
    least_variance: float,
) -> tuple[Float[np.ndarray, "accounts drifts"], Float[np.ndarray, "accounts drifts"]]:
    """Add the other jumps greedily, and give the least penalised deviance and its variance.

    The whole path is followed, for several jumps together may pass for drift until all are in.
    """
    shape = products.shape[:2]
    products = products.reshape(-1, *products.shape[2:])
    each, unspent = np.arange(len(products)), 1e-9 * np.einsum("mjj->mj", products)[:, 1:]
    squares, paid = [products[:, 0, 0]], [np.zeros(len(products))]
    for _ in prices:
        own = np.einsum("mjj->mj", products)[:, 1:]
        is_open = own > unspent
        gains = products[:, 0, 1:] ** 2 / np.where(is_open, own, np.inf)
        taken = np.where(is_open & (prices == 0), np.inf, gains).argmax(1)
        pivot = np.where(is_open, own, 0)[each, taken]
        products = _swept(products, products[each, 1 + taken], pivot)
        squares.append(products[:, 0, 0])
        paid.append(paid[-1] + prices[taken])
    variance = np.maximum(np.array(squares) / bins, least_variance)
    deviance = squares / variance + bins * np.log(variance) + paid
    best = deviance.argmin(axis=0), each
    return deviance[best].reshape(shape), variance[best].reshape(shape)


def _swept(products: Reals, cross: Reals, own: Reals) -> Reals:
    """Regress one more column out of some cross products. One of no size changes nothing."""
    slopes = cross / np.where(own > 0, own, np.inf)[..., None]
    return products - cross[..., :, None] * slopes[..., None, :]
