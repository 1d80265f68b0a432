"""Tells codes and calendar terms from measurements. A target may follow them without a leak."""

import numpy as np
from jaxtyping import Float

from jwerm.data.design.calendar_terms import HOLIDAY_NAMES, TERMS, calendar_columns

_FEW = 12

CALENDAR_NAMES = frozenset(
    name for term in TERMS for name in calendar_columns(term, np.empty(0, "M8[us]"))
) | {*HOLIDAY_NAMES}


def is_code(values: Float[np.ndarray, " rows"]) -> bool:
    """Whether there are only a few values, or a closed set in which every one recurs."""
    counts = np.unique_counts(values[~np.isnan(values)]).counts
    return len(counts) <= _FEW or bool(counts.min() > 1)


def is_wave(runs: Float[np.ndarray, "runs 4"]) -> bool:
    """Whether runs of four evenly spaced values all lie on one sine wave, or on straight lines.

    On those, a step is a fixed multiple of the sum of the steps on either side of it.
    """
    before, step, after = np.diff(runs[~np.isnan(runs).any(axis=1)]).T
    moves = step != 0
    if not moves.any():
        return False
    multiple = np.median((before + after)[moves] / step[moves])
    misses = np.abs(before + after - multiple * step)
    return bool(np.quantile(misses, 0.98) < 0.02 * np.median(np.abs(step)))
