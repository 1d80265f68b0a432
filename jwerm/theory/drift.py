"""Bounds on the drift error under the squared loss: section 4.5 of Brock and Nagler.

The drift error is the squared L2 distance, under the law of row ``n``, between the best predictor
for the weighted rows 0 to ``n - 1`` and the best for row ``n``. These bounds hide no constant.
"""

from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, number, numbers, whole
from jwerm.errors import InputError
from jwerm.theory.inputs import choices, rows
from jwerm.theory.sums import blocks, mean_by_age, sum_along, total_along
from jwerm.weights import Weights


def drift_from_distances(weights: Weights, distances: Any, density_ratio: Any = 1) -> Reals:
    """Lemma 4.6: ``(density_ratio * sum(w * distances)) ** 2`` for each scheme.

    Args:
        weights: A grid with no negative weight.
        distances: For each past row, oldest first, the L2 distance from its regression function to
            that of the row to be predicted, under the latter's law.
        density_ratio: C_p, for all schemes or for each. It is 1 if the features keep their law.
    """
    remedy = "a list with one finite distance of 0 or more for each row"
    distances = numbers("distances", distances, at_least(0), remedy, ndim=1)
    n = rows(weights, len(distances), "drift_from_distances")
    ratio = _ratios(density_ratio, weights)
    return _bound(ratio, mean_by_age(weights, n, lambda age: distances[n - 1 - age], signed=False))


def smooth_drift(
    weights: Weights,
    n: int,
    kappa: float,
    exponent: float,
    density_ratio: Any = 1,
    *,
    chosen: Any = None,
) -> Reals:
    """Example 4.7: regression functions ``k`` rows apart differ by ``kappa * k**exponent`` at most.

    This is Lemma 4.6's exact sum, of which the example gives the order.

    Args:
        chosen: The index of the scheme in use at each of the last origins, the last with ``n`` rows
            behind it. The result then has one entry an origin in place of one a scheme.
    """
    n, ratio = rows(weights, n, "smooth_drift"), _ratios(density_ratio, weights)
    kappa = number("kappa", kappa, at_least(0), "a finite distance of 0 or more")
    power = number("exponent", exponent, lambda v: (v > 0) & (v <= 8), "a number above 0, up to 8")
    mean = mean_by_age(weights, n, lambda age: (age + 1.0) ** power, signed=False)
    if chosen is None:
        return _bound(ratio, kappa * mean)
    chosen = choices(chosen, weights, n)
    weighted = sum_along(weights, n, chosen, lambda age, block: block * (age + 1.0) ** power)
    return _bound(ratio[chosen], kappa * weighted / total_along(weights, n, chosen))


def break_drift(
    weights: Weights, n: int, at: Any, size: Any, density_ratio: Any = 1, *, chosen: Any = None
) -> Reals:
    """Example 4.8: each break adds its size times the share of weight that lies before it.

    Args:
        at: The first row of each new regime, from 0. A break after row ``n`` has no effect.
        size: The L2 jump in the regression function, for all breaks or for each.
        chosen: As in :func:`smooth_drift`.
    """
    n, ratio = rows(weights, n, "break_drift"), _ratios(density_ratio, weights)
    at = np.ravel(numbers("at", at, whole(0, 2**53), "whole row indices of 0 or more"))
    size = np.ravel(numbers("size", size, at_least(0), "finite distances of 0 or more"))
    if len(size) not in (1, len(at)):
        raise InputError(
            f"size has {len(size)} entries and at has {len(at)}; give one size, or one a break."
        )
    order = np.argsort(at)[: np.count_nonzero(at <= n)]
    at, size = at[order].astype(np.int64), np.broadcast_to(size, at.shape)[order]
    later = np.append(np.cumsum(size[::-1])[::-1], 0)
    mean = mean_by_age(weights, n, lambda age: later[np.searchsorted(at, n - age)], signed=False)
    if chosen is None:
        return _bound(ratio, mean)
    chosen = choices(chosen, weights, n)
    origin = np.arange(n - len(chosen) + 1, n + 1)
    happened = np.append(0, np.cumsum(size))[np.searchsorted(at, origin, side="right")]
    since = sum_along(weights, n, chosen, lambda _, block: block, zip(at, size, strict=True))
    return _bound(ratio[chosen], happened - since / total_along(weights, n, chosen))


def density_ratio(weights: Weights, densities: Any) -> Reals:
    """C_p of Lemma 4.6: how far a weighted row's density can exceed the weighted mixture's.

    It is ``inf`` if the next row can fall where the mixture has no density.

    Args:
        densities: Shape (n + 1, points): the features' density at each row, the row to be predicted
            last. Where the points are a sample of the space, this is the maximum over them alone.
    """
    remedy = "an array (n + 1, points) of finite densities, 0 or more"
    densities = numbers("densities", densities, at_least(0), remedy, ndim=2)
    if len(densities) < 2 or not densities[-1].any():
        raise InputError(f"densities lacks a past row, or its last row is all 0; give {remedy}.")
    n = rows(weights, len(densities) - 1, "density_ratio")
    mean_by_age(weights, n, np.zeros_like, signed=False)  # For its refusals.
    reached = np.flatnonzero(densities[-1])
    total, (mixture, highest) = np.zeros(len(weights)), np.zeros((2, len(weights), len(reached)))
    for age, block in blocks(weights, n):
        past = densities[np.ix_(n - 1 - age, reached)]
        total += block.sum(axis=1)
        mixture += block @ past
        tops = [past[counted].max(axis=0, initial=0) for counted in block > 0]
        highest = np.maximum(highest, tops)
    with np.errstate(all="ignore"):
        ratios = np.where(mixture > 0, highest / mixture, np.inf)
        return np.maximum(total * ratios.max(axis=1), 1)


def variance_discrepancy(weights: Weights, variances: Any) -> Reals:
    """Example 3.1: the next row's variance less the weighted mean of the earlier ones.

    For a series with a constant mean, this is the discrepancy between the next row's law and the
    weighted mixture. It can be of any size while the drift error is 0. Weights may be signed.

    Args:
        variances: Of rows 0 to ``n``, so ``n + 1`` of them.
    """
    remedy = "a list of n + 1 finite variances, 0 or more, the row to be predicted last"
    variances = numbers("variances", variances, at_least(0), remedy, ndim=1)
    if len(variances) < 2:
        raise InputError(f"variances has one entry; give {remedy}.")
    n = rows(weights, len(variances) - 1, "variance_discrepancy")
    return mean_by_age(weights, n, lambda age: variances[n] - variances[n - 1 - age], signed=True)


def _bound(ratio: Reals, distance: Reals) -> Reals:
    """Where C_p is infinite the lemma says nothing, even of a distance of 0."""
    return (ratio * np.where(ratio < np.inf, distance, 1)) ** 2


def _ratios(given: Any, weights: Weights) -> Reals:
    remedy = "a number of 1 or more, or one for each scheme"
    ratio = numbers("density_ratio", given, lambda v: v >= 1, remedy)
    if ratio.shape not in ((), (1,), (len(weights),)):
        raise InputError(
            f"density_ratio has shape {ratio.shape} for {len(weights)} schemes; give {remedy}."
        )
    return np.broadcast_to(ratio, len(weights))
