"""How far a series has been seen to move in a given time."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.branching import quotient
from jwerm.online.intervals.averages import count, mean

FEWEST_PAIRS = 10
_LAGS = 2 ** np.arange(8)


class Movement(NamedTuple):
    """For each of some rows, the variance of its window's changes over 1, 2, 4 or more strides."""

    variances: Reals  # (rows, lags)
    longest: Integers  # The place of the longest lag that has enough pairs.

    @classmethod
    def of(cls, windows: Reals, stride: int, which: Integers) -> "Movement":
        """Measure (windows, steps), for rows whose windows ``which`` gives."""
        variances = np.full((len(windows), len(_LAGS)), np.nan)
        longest = np.full(len(windows), -1)
        for place, lag in enumerate(_LAGS[windows.shape[1] > stride * _LAGS] * stride):
            squares = (windows[:, lag:] - windows[:, :-lag]) ** 2
            variances[:, place] = mean(squares)
            longest += count(squares) >= max(lag, FEWEST_PAIRS)
        return cls(np.fmax.accumulate(variances, axis=1)[which], longest[which])

    @property
    def is_known(self) -> Flags:
        return self.longest > 0

    def variance(self, strides: Reals) -> Reals:
        """Follow the power law through the nearest lags. It grows at most as a trend does."""
        above = np.minimum(np.ceil(np.log2(strides)).astype(np.int64), self.longest).clip(1)
        rows = np.arange(len(above))
        high, low = self.variances[rows, above], self.variances[rows, above - 1]
        return high * (strides / _LAGS[above]) ** np.log2(quotient(high, low).clip(1, 4))
