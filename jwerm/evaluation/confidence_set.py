"""Which schemes cannot be told from the best: Hansen, Lunde and Nason's model confidence set."""

import math

import numpy as np
from jaxtyping import Bool, Float

from jwerm.evaluation.gain import CONFIDENCE, bandwidth

RESAMPLES = 1000
HOPELESS = 8
"""So many of the best scheme's own standard errors behind it, a scheme is out without a test."""
_TIE = 1e-9  # Differences below this share of the loss are rounding.


def near_best(
    losses: Float[np.ndarray, "schemes bins"], overlap: float
) -> Bool[np.ndarray, " schemes"]:
    """Find the set that holds the truly best scheme with a chance of 95%, by the range statistic.

    Args:
        losses: The losses, summed in bins of time.
        overlap: How many neighbouring bins share a forecast's unknown future.
    """
    totals, count = losses.sum(axis=1), losses.shape[1]
    if count < 4 * (overlap + 2):
        return np.ones(len(losses), bool)
    least = totals.min()
    if not 0 < least < np.inf:
        return totals == least
    # No scheme with a larger loss than this can stay, and squares of those would overflow.
    kept = np.flatnonzero(totals <= least * 1e6)
    kept = kept[totals[kept].argsort(kind="stable")]
    losses, means = losses[kept] / least, totals[kept] / least
    centred = losses - losses.mean(axis=1, keepdims=True)
    lags = np.median([bandwidth(gaps) for gaps in centred[1:] - centred[0]] or 0)
    block = math.ceil(min(max(3 * overlap, count ** (1 / 3), lags), count / 2 - 1)) + 1
    draws = centred @ _resampled(count, block).T

    # One enormous loss inflates its scheme's standard error, so that no test could reject it.
    hopeful = means - 1 <= HOPELESS * draws[0].std() + _TIE
    kept, means, draws = kept[hopeful], means[hopeful], draws[hopeful]
    result = np.zeros(len(totals), bool)
    result[kept[_survivors(means, draws, 1.5 * count / block)]] = True
    return result


def _resampled(count: int, block: int) -> Float[np.ndarray, "resamples bins"]:
    """Count how often each resample of circular blocks draws each bin, scaled to be unbiased."""
    starts = np.random.default_rng(0).integers(count, size=(RESAMPLES, -(-count // block), 1))
    bins = ((starts + np.arange(block)) % count).reshape(RESAMPLES, -1)[:, :count]
    places = bins + count * np.arange(RESAMPLES)[:, None]
    times = np.bincount(places.ravel(), minlength=bins.size).reshape(bins.shape)
    return times / math.sqrt(1 - block / count)


def _survivors(
    means: Float[np.ndarray, " schemes"],
    draws: Float[np.ndarray, "schemes resamples"],
    freedom: float,
) -> Bool[np.ndarray, " schemes"]:
    """Drop the worse of the most unequal pair, until the rest might all be equal."""
    errors = np.array([np.sqrt(np.mean((own - draws) ** 2, axis=1)) for own in draws]) + _TIE
    # Whatever beats a scheme most clearly may itself be dropped first.
    ratios = (means[:, None] - means) / errors
    order, statistics = [], []
    rivals = ratios.argmax(axis=1)
    left = np.arange(len(means))
    while left.size:
        clearest = ratios[left, rivals[left]]
        worst = left[len(left) - 1 - clearest[::-1].argmax()]
        order.append(worst)
        statistics.append(clearest.max())
        left = left[left != worst]
        ratios[:, worst] = -np.inf
        stale = left[rivals[left] == worst]
        rivals[stale] = ratios[stale].argmax(axis=1)

    # The errors are estimates too, which widens the statistic as it does Student's.
    widening = np.sqrt(freedom / np.random.default_rng(1).chisquare(freedom, RESAMPLES))
    draws, errors = draws[order], errors[np.ix_(order, order)]
    largest = np.zeros(RESAMPLES)
    staying = len(order) - 1
    for k in reversed(range(len(order) - 1)):
        pairs = np.abs(draws[k] - draws[k + 1 :]) / errors[k, k + 1 :, None]
        largest = np.maximum(largest, pairs.max(axis=0))
        if np.mean(largest * widening >= statistics[k]) >= 1 - CONFIDENCE:
            staying = k
    return np.isin(np.arange(len(order)), order[staying:])
