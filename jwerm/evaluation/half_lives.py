"""How much a mix of schemes remembers."""

import numpy as np

from jwerm.common.arrays import Integers, Reals


def half_life_worth(n_eff: Reals, rows: Integers) -> Reals:
    """The half-life, in rows, of an exponential with that n_eff."""
    with np.errstate(divide="ignore"):
        matching = np.log(2) / (2 * np.arctanh(1 / np.maximum(n_eff, 1)))
    return np.where(n_eff >= rows, np.inf, matching)


def weighted_quantiles(values: Reals, shares: Reals, *levels: float) -> Reals:
    """Along the last axis, where the levels then lie. Each is one of the values."""
    order = np.argsort(values, axis=-1)
    sums = np.take_along_axis(shares, order, -1).cumsum(axis=-1)
    places = np.stack([(sums >= sums[..., -1:] * level).argmax(axis=-1) for level in levels], -1)
    return np.take_along_axis(values, np.take_along_axis(order, places, -1), -1)
