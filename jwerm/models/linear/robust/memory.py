"""One scheme's weights on the dates of one history, and running sums under them."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.weights import Expanding, Exponential, Family, Window

NEGLIGIBLE = 1e-40
"""A decay is followed back until its weights are this small."""
CELLS = 1 << 17
"""How many numbers a working array should hold, to stay in the processor's cache."""


@dataclass(frozen=True)
class Scheme:
    """A family of one scheme. ``age`` turns differences of a clock's ticks into its ages."""

    family: Family
    age: Callable[[Integers], Reals]

    @cached_property
    def rate(self) -> float | None:
        """The rate at which weight decays within reach, or None if that is not constant."""
        is_constant = isinstance(self.family, Window | Expanding | Exponential)
        return float(self.family.rate[0]) if is_constant else None

    @cached_property
    def reach(self) -> int:
        """The fewest ticks after which a date no longer counts."""
        age = -math.log(NEGLIGIBLE) / self.rate if self.rate else self.family.reach
        return bisect.bisect_left(range(1 << 62), age, key=lambda t: self.age(np.array([t]))[0])


class Memory:
    """A scheme on some dates, each of which has a fit.

    Attributes:
        oldest: The first date that each fit reaches.
    """

    def __init__(self, scheme: Scheme, ticks: Integers) -> None:
        self.scheme, self._ticks = scheme, ticks - ticks[0]
        self.oldest = self._ticks.searchsorted(self._ticks - scheme.reach, side="right")

    def weights(self, fits: Integers, dates: slice) -> Float[np.ndarray, "dates fits"]:
        ages = self.scheme.age(np.maximum(self._ticks[fits] - self._ticks[dates, None], 0).ravel())
        is_past = np.arange(dates.start, dates.stop)[:, None] <= fits
        return self.scheme.family(ages).reshape(is_past.shape) * is_past

    def decay(self, dates: slice) -> Reals:
        """Give the logarithm of what the first of some dates has lost by each of them."""
        ticks = self._ticks[dates]
        return (self.scheme.rate or 0.0) * self.scheme.age(ticks - ticks[0])

    def pieces(self, fits: Integers, width: float) -> Iterator[tuple[slice, slice]]:
        """Split some fits into runs, each with its dates, at ``width`` numbers a fit and date."""
        start = 0
        while start < len(fits):
            reach = int(fits[start] - self.oldest[fits[start]]) + 1
            most = int(min(CELLS / (width * reach), math.sqrt(CELLS / width)))
            stop = int(fits.searchsorted(fits[start] + max(most, 1)))
            yield slice(start, stop), slice(self.oldest[fits[start]], fits[stop - 1] + 1)
            start = stop

    def sums(
        self, values: Float[np.ndarray, "dates columns"], power: int
    ) -> Float[np.ndarray, "dates columns"]:
        """For each fit, sum some values of its dates under a power of their weights."""
        fits = np.arange(len(values))
        if self.scheme.rate is None:
            pieces = self.pieces(fits, 1)
            return np.vstack([self.weights(fits[f], d).T ** power @ values[d] for f, d in pieces])
        if self.scheme.rate or not self.oldest[-1]:
            return decayed_sums(values, power * self.decay(slice(None)))
        if values.sum() < 2**53 and (values == values.round()).all():
            sums = values.cumsum(axis=0)
            return sums - (sums - values).take(self.oldest, axis=0)
        # A difference of other numbers may lose digits, so add up runs of 1, 2, 4, ... dates.
        lengths, sums, runs = fits + 1 - self.oldest, np.zeros_like(values), values.copy()
        for bit in range(int(lengths.max()).bit_length()):
            has_run = np.flatnonzero(lengths & 1 << bit)
            sums[has_run] += runs[has_run - lengths[has_run] % (1 << bit)]
            runs[1 << bit :] += runs[: -1 << bit]
        return sums


def decayed_sums(values: Reals, decay: Reals) -> Reals:
    """Give the running sums along the first axis, with weights ``exp(decay[i] - decay[t])``."""
    sums, shape = np.empty_like(values), (-1, *[1] * (values.ndim - 1))
    if values[0].size >= 256:  # NumPy's own running sum would go down one column at a time.
        sums[0], kept = values[0], np.exp(-np.diff(decay)).tolist()
        for before, new, share, out in zip(sums, values[1:], kept, sums[1:], strict=False):
            np.add(before if share == 1 else share * before, new, out)
        return sums
    if decay[-1] == decay[0]:
        return np.cumsum(values, axis=0, out=sums)
    # Within each run the weights can be scaled to its first date, without overflow.
    cuts = np.flatnonzero(np.diff((decay - decay[0]) // 100)) + 1
    for start, stop in pairwise([0, *cuts, len(values)]):
        growth, run = np.exp(decay[start:stop] - decay[start]).reshape(shape), sums[start:stop]
        np.multiply(values[start:stop], growth, out=run)
        if start:
            run[0] += sums[start - 1] * np.exp(decay[start - 1] - decay[start])
        np.cumsum(run, axis=0, out=run)
        run /= growth
    return sums
