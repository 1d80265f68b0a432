"""The ranges that the columns of some rows have had, and how far outside them a value lies."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals

UNMOVED_RANGE = 200
"""A column that has never moved counts as having so many times its value, or 1, as its range."""


class Range(NamedTuple):
    """Each column's least and largest ordinary value. The target is the last column."""

    low: Reals
    high: Reals

    @property
    def has_moved(self) -> Flags:
        return self.high - self.low > 1e-14 * np.abs(self.high)  # More than the last bits.

    @property
    def width(self) -> Reals:
        unmoved = UNMOVED_RANGE * np.maximum(np.abs(self.high), 1)
        return np.where(self.has_moved, self.high - self.low, unmoved)

    def distance(self, values: Reals) -> Reals:
        """Say how many widths outside it the values lie."""
        return np.maximum(self.low - values, values - self.high) / self.width

    def holding(self, values: Reals) -> "Range":
        """Grow it to hold some rows, whose NaN are passed over."""
        low, high = (end.reduce(values, initial=np.nan) for end in (np.fmin, np.fmax))
        return Range(np.fmin(self.low, low), np.fmax(self.high, high))

    def holds(self, other: "Range") -> Flags:
        """Tell for each model whether no column of another range reaches outside this one."""
        return np.count_nonzero((other.low < self.low) | (other.high > self.high), axis=1) == 0

    @property
    def of_features(self) -> "Range":
        return Range(self.low[:, :-1], self.high[:, :-1])


def extent(values: Reals, counts: Integers) -> Range:
    """Give the range of each model's rows, or NaN."""
    low, high = np.full((2, len(counts), values.shape[1]), np.nan)
    if (used := counts > 0).any():
        by_column, starts = np.ascontiguousarray(values.T), ragged.starts(counts)[used]
        low[used] = np.fmin.reduceat(by_column, starts, axis=1).T
        high[used] = np.fmax.reduceat(by_column, starts, axis=1).T
    return Range(low, high)
