"""How much a mix of schemes remembers."""

import numpy as np

from jwerm.arrays import Flags, Reals
from jwerm.models.linear_sweep import is_refitted
from jwerm.weights import Expanding, Weights


def equivalent_half_life(half_life: Reals, n_eff: Reals, rows: int) -> Reals:
    """Each scheme's half-life, or where it has none, that of an exponential with its n_eff."""
    with np.errstate(divide="ignore"):
        matching = np.log(2) / (2 * np.arctanh(1 / np.maximum(n_eff, 1)))
    return np.where(np.isnan(half_life), np.where(n_eff >= rows, np.inf, matching), half_life)


def weighted_median(values: Reals, shares: Reals) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(shares[order]), shares.sum() / 2)])


def mixed_profile(
    weights: Weights, shares: Reals, full_history: float, usable: Flags, max_rows: int | None
) -> Reals:
    """Row weights that average 1. Age 0 is the last usable row, not a row still to forecast."""
    rows = np.flatnonzero(usable)
    grid, shares = weights + Expanding(), np.append(shares, full_history)
    cap = max_rows or np.inf
    reach = np.concatenate([[cap if is_refitted(f) else np.inf] * len(f) for f in grid.families])
    pieces = np.array_split(rows, 1 + len(rows) * len(grid) // (1 << 20))

    def profiles(piece: np.ndarray) -> Reals:
        age = (rows[-1] - piece).astype(float)
        return np.maximum(grid(age), 0) * (age < reach[:, None])

    totals = sum(profiles(piece).sum(axis=1) for piece in pieces)
    scales = shares / np.where(totals > 0, totals, np.inf)
    result = np.zeros(len(usable))
    for piece in pieces:
        result[piece] = scales @ profiles(piece)
    return result / result.mean()
