"""Counts and means over windows of a series, which may have gaps or be empty."""

import numpy as np

from jwerm.common.arrays import Integers, Reals


def count(values: Reals) -> Integers:
    """Count the values in each window that are not NaN."""
    gaps = np.isnan(values)
    return values.shape[1] - (gaps.sum(axis=1) if gaps.any() else np.zeros(len(values), np.int64))


def mean(values: Reals, weights: Reals | None = None) -> Reals:
    """Average each window, without its NaN."""
    weights = np.ones(values.shape[1]) if weights is None else weights
    # Unlike a product in BLAS, this rounds each window as it would be rounded alone.
    sums = np.einsum("wr,r->w", values, weights)
    means = sums / weights.sum()
    if (gaps := np.flatnonzero(np.isnan(sums))).size:
        total = np.where(np.isnan(values[gaps]), 0, weights).sum(axis=1)
        means[gaps] = np.nansum(values[gaps] * weights, axis=1) / np.where(total > 0, total, np.nan)
    return means
