"""The layer's own cadence, for a caller whose timeline asks at every row."""

from typing import TypeVar

import numpy as np
from jaxtyping import Int

from jwerm.common.arrays import Integers

FIRST_REFIT = 128
_GROWTH = 10
"""The rows grow by one part in so many between refits."""
_LONGEST_GAP = 2048

Counts = TypeVar("Counts", np.int64, Integers)


def next_refit(origin: Counts) -> Counts:
    """Give the count of rows at which a fit to ``origin`` rows, or to none, is due again."""
    gap = np.minimum(-(-origin // _GROWTH), _LONGEST_GAP)
    return np.maximum(origin + gap, FIRST_REFIT)


def refits(origin: int, known: int, time: Int[np.ndarray, " rows"], first: int) -> list[int]:
    """List the refits after ``origin``, up to ``known`` rows. Each waits for the end of a time.

    ``time`` is that of the group's rows, but for the ``first`` so many.
    """
    found = []
    while (due := int(next_refit(np.int64(origin)))) <= known:
        origin = first + int(time.searchsorted(time[due - 1 - first], side="right"))
        if origin <= known:
            found.append(origin)
    return found
