"""Means over windows of a series, which may have gaps or be empty."""

import numpy as np

from jwerm.common.arrays import Reals


def mean(values: Reals, weights: Reals | float = 1.0) -> Reals:
    """Average each window, without its NaN."""
    sums, total = (values * weights).sum(axis=1), np.broadcast_to(weights, values.shape[1]).sum()
    means = sums / total
    if (gaps := np.flatnonzero(np.isnan(sums))).size:
        total = np.where(np.isnan(values[gaps]), 0, weights).sum(axis=1)
        means[gaps] = np.nansum(values[gaps] * weights, axis=1) / np.where(total > 0, total, np.nan)
    return means
