"""Hashes, by which a row is known again without being kept. Saved files depend on them.

A row has one hash of its features, and one of its *outcome*: its target with its weights.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float, UInt32, UInt64

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Rows

Hashes: TypeAlias = UInt64[np.ndarray, " rows"]
ShortHashes: TypeAlias = UInt32[np.ndarray, " rows"]

BLANK = 0
"""The outcome hash of a row with no target. No other outcome hash is 0, and no short hash is."""

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SHIFTS_AND_FACTORS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def of_features(features: Float[np.ndarray, "rows features"], added: int) -> Hashes:
    """Hash each row's features, of which the last so many were added after the first rows.

    Those count only where they are not 0 or NaN, so a row keeps its hash when it gains a feature.
    """
    count, width = features.shape
    original = width - added
    hashes = combined(count, *map(_bits, features.T[:original]))
    for place, column in enumerate(features.T[original:]):
        at = np.flatnonzero(np.abs(column) > 0)
        hashes[at] = combined(len(at), hashes[at], np.full(len(at), place), _bits(column[at]))
    return hashes


def of_outcomes(rows: Rows) -> Hashes:
    target = rows.values[:, -1]
    hashes = combined(len(target), _bits(target), _bits(rows.weights), _bits(rows.score_weights))
    return np.where(np.isnan(target), np.uint64(BLANK), hashes | np.uint64(1))


def short(time: Integers, feature_hash: Hashes, outcome_hash: Hashes) -> ShortHashes:
    """Give four bytes for all of a row. The lowest bit says whether it has a target."""
    hashes = combined(len(time), time, feature_hash, outcome_hash).astype(np.uint32)
    upper_bits = np.maximum(hashes, 2) & ~np.uint32(1)
    return upper_bits | (outcome_hash != BLANK)


def had_target(short_hashes: ShortHashes) -> Flags:
    return (short_hashes & 1) == 1


def with_series(series: Integers, short_hashes: ShortHashes) -> Integers:
    """Join each row's series and its short hash in one key, whose upper half is the series."""
    return (series << 32) | short_hashes


def of_places(series: Integers, time: Integers) -> Hashes:
    """Hash each row's series and time."""
    return combined(len(time), series, time)


def combined(rows: int, *columns: Hashes | Integers) -> Hashes:
    """Chain the finaliser of SplitMix64 through some columns of so many rows."""
    hashes = np.zeros(rows, np.uint64)
    for column in columns:
        hashes = (hashes ^ column.view(np.uint64)) + _INCREMENT
        for shift, factor in _SHIFTS_AND_FACTORS:
            hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return hashes


def _bits(values: Reals) -> Hashes:
    """Give every NaN the same bits, and both zeros too."""
    return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
