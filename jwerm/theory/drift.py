"""Bounds on the drift error under the squared loss: section 4.5 of Brock and Nagler.

The drift error is the squared L2 distance, under the law of row ``n``, between the best predictor
for the weighted rows 0 to ``n - 1`` and the best for row ``n``. These bounds hide no constant.
"""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, number, numbers, whole
from jwerm.errors import InputError
from jwerm.theory.inputs import chosen_schemes, history_length
from jwerm.theory.sums import blocks, mean_by_age, require_not_negative, sum_along, total_along
from jwerm.weights import Weights


def drift_from_distances(
    weights: Weights, distances: ArrayLike, density_ratio: Numbers = 1
) -> Float[np.ndarray, " schemes"]:
    """Bound each scheme's drift error by Lemma 4.6: ``(density_ratio * sum(w * distances)) ** 2``.

    Args:
        weights: A grid with no negative weight.
        distances: For each past row, oldest first, the L2 distance from its regression function to
            that of the row to be predicted, under the latter's law.
        density_ratio: C_p, for all schemes or for each. It is 1 if the features keep their law.
    """
    remedy = "a list with one finite distance of 0 or more for each row"
    by_row = numbers("distances", distances, at_least(0), remedy, ndim=1)
    n = history_length(weights, len(by_row), "drift_from_distances")
    ratio = _ratios(density_ratio, weights)
    return _bound(ratio, mean_by_age(weights, n, lambda age: by_row[n - 1 - age], signed=False))


def smooth_drift(
    weights: Weights,
    n: int,
    kappa: float,
    exponent: float,
    density_ratio: Numbers = 1,
    *,
    chosen: ArrayLike | None = None,
) -> Float[np.ndarray, " schemes_or_origins"]:
    """Bound the drift error where the regression function moves smoothly (Example 4.7).

    The functions of rows that are ``k`` apart differ by ``kappa * k**exponent`` at most. This is
    Lemma 4.6's exact sum, of which the example gives the order.

    Args:
        weights: A grid with no negative weight.
        n: The number of rows in the history.
        kappa: The largest L2 distance between the functions of neighbouring rows.
        exponent: The power of the lag by which that distance grows, above 0 and up to 8.
        density_ratio: C_p, for all schemes or for each. It is 1 if the features keep their law.
        chosen: The index of the scheme in use at each of the last origins, the last with ``n`` rows
            behind it. The result then has one entry an origin in place of one a scheme.
    """
    n = history_length(weights, n, "smooth_drift")
    ratio = _ratios(density_ratio, weights)
    kappa = number("kappa", kappa, at_least(0), "a finite distance of 0 or more")
    power = number("exponent", exponent, lambda v: (v > 0) & (v <= 8), "a number above 0, up to 8")
    mean = mean_by_age(weights, n, lambda age: (age + 1.0) ** power, signed=False)
    if chosen is None:
        return _bound(ratio, kappa * mean)
    schemes = chosen_schemes(chosen, weights, n)
    weighted = sum_along(weights, n, schemes, lambda age, block: block * (age + 1.0) ** power)
    return _bound(ratio[schemes], kappa * weighted / total_along(weights, n, schemes))


def break_drift(
    weights: Weights,
    n: int,
    at: ArrayLike,
    size: Numbers,
    density_ratio: Numbers = 1,
    *,
    chosen: ArrayLike | None = None,
) -> Float[np.ndarray, " schemes_or_origins"]:
    """Bound the drift error where the regression function jumps (Example 4.8).

    Each break adds its size times the share of weight that lies before it.

    Args:
        weights: A grid with no negative weight.
        n: The number of rows in the history.
        at: The first row of each new regime, from 0. A break after row ``n`` has no effect.
        size: The L2 jump in the regression function, for all breaks or for each.
        density_ratio: C_p, for all schemes or for each. It is 1 if the features keep their law.
        chosen: The index of the scheme in use at each of the last origins, the last with ``n`` rows
            behind it. The result then has one entry an origin in place of one a scheme.
    """
    n = history_length(weights, n, "break_drift")
    ratio = _ratios(density_ratio, weights)
    rows, jumps = _breaks(at, size, n)
    from_each_on = np.append(np.cumsum(jumps[::-1])[::-1], 0)
    mean = mean_by_age(
        weights, n, lambda age: from_each_on[np.searchsorted(rows, n - age)], signed=False
    )
    if chosen is None:
        return _bound(ratio, mean)
    schemes = chosen_schemes(chosen, weights, n)
    origin = np.arange(n - len(schemes) + 1, n + 1)
    happened = np.append(0, np.cumsum(jumps))[np.searchsorted(rows, origin, side="right")]
    since = sum_along(weights, n, schemes, lambda _, block: block, zip(rows, jumps, strict=True))
    return _bound(ratio[schemes], happened - since / total_along(weights, n, schemes))


def density_ratio(weights: Weights, densities: ArrayLike) -> Float[np.ndarray, " schemes"]:
    """Find C_p of Lemma 4.6: how far a weighted row's density can exceed the weighted mixture's.

    It is ``inf`` if the next row can fall where the mixture has no density.

    Args:
        weights: A grid with no negative weight.
        densities: The features' density at each row, of shape (n + 1, points), with the row to be
            predicted last. Where the points are a sample of the space, the result is the maximum
            over them alone.
    """
    remedy = "an array (n + 1, points) of finite densities, 0 or more"
    by_row = numbers("densities", densities, at_least(0), remedy, ndim=2)
    if len(by_row) < 2 or not by_row[-1].any():
        raise InputError(f"densities lacks a past row, or its last row is all 0; give {remedy}.")
    n = history_length(weights, len(by_row) - 1, "density_ratio")
    require_not_negative(weights, n)
    reached = np.flatnonzero(by_row[-1])
    total = np.zeros(len(weights))
    mixture = np.zeros((len(weights), len(reached)))
    highest = np.zeros_like(mixture)
    for age, block in blocks(weights, n):
        past = by_row[np.ix_(n - 1 - age, reached)]
        total += block.sum(axis=1)
        mixture += block @ past
        tops = [past[counted].max(axis=0, initial=0) for counted in block > 0]
        highest = np.maximum(highest, tops)
    with np.errstate(all="ignore"):
        ratios = np.where(mixture > 0, highest / mixture, np.inf)
        return np.maximum(total * ratios.max(axis=1), 1)


def variance_discrepancy(weights: Weights, variances: ArrayLike) -> Float[np.ndarray, " schemes"]:
    """Subtract the weighted mean of the earlier variances from the next row's (Example 3.1).

    For a series with a constant mean, this is the discrepancy between the next row's law and the
    weighted mixture. It can be of any size while the drift error is 0.

    Args:
        weights: The grid of schemes, whose weights may be signed.
        variances: The variances of rows 0 to ``n``, so ``n + 1`` of them.
    """
    remedy = "a list of n + 1 finite variances, 0 or more, the row to be predicted last"
    by_row = numbers("variances", variances, at_least(0), remedy, ndim=1)
    if len(by_row) < 2:
        raise InputError(f"variances has one entry; give {remedy}.")
    n = history_length(weights, len(by_row) - 1, "variance_discrepancy")
    return mean_by_age(weights, n, lambda age: by_row[n] - by_row[n - 1 - age], signed=True)


def _breaks(
    at: object, size: object, n: int
) -> tuple[Int[np.ndarray, " breaks"], Float[np.ndarray, " breaks"]]:
    """Check the breaks, and give the rows and sizes of those up to row ``n``, in order."""
    rows = np.ravel(numbers("at", at, whole(0, 2**53), "whole row indices of 0 or more"))
    jumps = np.ravel(numbers("size", size, at_least(0), "finite distances of 0 or more"))
    if len(jumps) not in (1, len(rows)):
        raise InputError(
            f"size has {len(jumps)} entries and at has {len(rows)}; give one size, or one a break."
        )
    order = np.argsort(rows)[: np.count_nonzero(rows <= n)]
    return rows[order].astype(np.int64), np.broadcast_to(jumps, rows.shape)[order]


def _bound(ratio: Reals, distance: Reals) -> Reals:
    """Apply Lemma 4.6. Where C_p is infinite so is the bound, even for a distance of 0."""
    return (ratio * np.where(ratio < np.inf, distance, 1)) ** 2


def _ratios(given: object, weights: Weights) -> Float[np.ndarray, " schemes"]:
    remedy = "a number of 1 or more, or one for each scheme"
    ratio = numbers("density_ratio", given, lambda v: v >= 1, remedy)
    if ratio.shape not in ((), (1,), (len(weights),)):
        raise InputError(
            f"density_ratio has shape {ratio.shape} for {len(weights)} schemes; give {remedy}."
        )
    return np.broadcast_to(ratio, len(weights))
