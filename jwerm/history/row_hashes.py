"""Fingerprints, by which a row is known again without being kept. Saved files depend on them."""

import numpy as np
from numpy.typing import NDArray

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Rows

Prints = NDArray[np.uint64]
ShortPrints = NDArray[np.uint32]
BLANK = 0
"""The outcome of a row with no target. No other print of an outcome, nor a short one, is 0."""


def of_features(features: Reals, added: int) -> Prints:
    """The last so many features were added later, and count only where they are not 0 or NaN.

    So a row keeps its print when it gains a feature.
    """
    width = features.shape[1] - added
    found = mixed(len(features), *map(_bits, features.T[:width]))
    for place, column in enumerate(features.T[width:]):
        at = np.flatnonzero(np.abs(column) > 0)
        found[at] = mixed(len(at), found[at], np.full(len(at), place), _bits(column[at]))
    return found


def of_outcomes(rows: Rows) -> Prints:
    """An outcome is a row's target with its weights."""
    target = rows.values[:, -1]
    found = mixed(len(target), *map(_bits, (target, rows.weights, rows.score_weights)))
    return np.where(np.isnan(target), np.uint64(BLANK), found | np.uint64(1))


def short(time: Integers, features: Prints, outcome: Prints) -> ShortPrints:
    """Give four bytes for all of a row. The lowest bit says whether it has a target."""
    found = np.maximum(mixed(len(time), time, features, outcome).astype(np.uint32), 2)
    return found >> 1 << 1 | (outcome != BLANK)


def had_target(short: ShortPrints) -> Flags:
    return short & 1 == 1


def mixed(rows: int, *columns: Prints | Integers) -> Prints:
    """Chain the finaliser of SplitMix64 through some columns."""
    found = np.zeros(rows, np.uint64)
    for column in columns:
        found = (found ^ column.view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            found = (found ^ (found >> np.uint64(shift))) * np.uint64(factor)
    return found


def _bits(values: Reals) -> Prints:
    return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
