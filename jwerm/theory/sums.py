"""Sums over a grid's weights, a block of ages at a time, so that no whole matrix is built."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.errors import InputError
from jwerm.weights import Weights, require_weights

_WEIGHTS_AT_ONCE = 1 << 17

Ages: TypeAlias = Int[np.ndarray, " ages"]
Block: TypeAlias = Float[np.ndarray, "schemes ages"]
Term: TypeAlias = Callable[[Ages, Block], Block]
"""A function from some ages and their weights to what is to be added up."""


def name_of(weights: Weights, scheme: int) -> str:
    """Name one scheme of a grid, as in ``Brown(theta=0.1)``."""
    ends = np.cumsum([len(family) for family in weights.families])
    which = int(np.searchsorted(ends, scheme, side="right"))
    family = weights.families[which]
    if not family.parameters:
        return f"{type(family).__name__}()"
    name, values = next(iter(family.parameters.items()))
    place_from_end = scheme - ends[which]
    return f"{type(family).__name__}({name}={values[place_from_end]:.10g})"


def blocks(weights: Weights, n: int) -> Iterator[tuple[Ages, Block]]:
    """Yield the ages 0 to ``n - 1`` in blocks, with their weights, which are not normalised."""
    weights = require_weights(weights)
    step = max(_WEIGHTS_AT_ONCE // len(weights), 1)
    for start in range(0, n, step):
        age = np.arange(start, min(start + step, n))
        yield age, weights(age.astype(np.float64))


def require_total(weights: Weights, total: Reals, scheme: Integers, origin: Integers | int) -> None:
    """Refuse weights that cannot be scaled to sum to 1. The three arrays broadcast."""
    good = (total > 0) & (total < np.inf)
    if good.all():
        return
    first_bad = np.argmin(good)
    value, index, length = (v.flat[first_bad] for v in np.broadcast_arrays(total, scheme, origin))
    raise InputError(
        f"The weights of scheme {index}, {name_of(weights, index)}, sum to {value:g} over "
        f"{length} rows; give weights with a positive sum, or start from a longer history."
    )


def require_not_negative(weights: Weights, n: int) -> None:
    """Refuse a scheme that has a negative weight within ``n`` rows, or no positive sum."""
    mean_by_age(weights, n, np.zeros_like, signed=False)


def mean_by_age(
    weights: Weights, n: int, value: Callable[[Ages], np.ndarray], *, signed: bool
) -> Float[np.ndarray, " schemes"]:
    """Average a function of age over ``n`` rows. Negative weights are refused unless ``signed``."""
    total, weighted, negative = np.zeros((3, len(weights)))
    for age, block in blocks(weights, n):
        total += block.sum(axis=1)
        weighted += np.einsum("ga,a->g", block, value(age))
        negative = np.minimum(negative, block.min(axis=1))
    # Brown's weights can miss their zero by a rounding error.
    if not signed and (bad := np.flatnonzero(negative < -1e-16 * np.abs(total))).size:
        raise InputError(
            f"Scheme {bad[0]}, {name_of(weights, bad[0])}, has negative weights within {n} rows, "
            "and the drift bounds (Lemma 4.6) need weights of 0 or more; leave it out of the grid."
        )
    require_total(weights, total, np.arange(len(weights)), n)
    return weighted / total


def sum_along(
    weights: Weights,
    n: int,
    chosen: Int[np.ndarray, " origins"],
    term: Term,
    starts: Iterable[tuple[int, float]] = ((0, 1.0),),
) -> Float[np.ndarray, " origins"]:
    """Sum a term over the history at each of the last origins, under the scheme chosen there.

    Each of ``starts`` is a row and a factor. The sums from those rows on are multiplied by their
    factors and added together.
    """
    first = n - len(chosen) + 1
    starts = list(starts)
    sums = np.zeros(len(chosen))
    carried = np.zeros((len(weights), 1))
    for age, block in blocks(weights, n):
        running = carried + np.cumsum(term(age, block), axis=1)
        carried = running[:, -1:]
        for row, factor in starts:
            # At origin t, the oldest row that counts has age t - row - 1.
            origin = np.arange(max(age[0] + row + 1, first), min(age[-1] + row + 1, n) + 1)
            at = origin - first
            sums[at] += factor * running[chosen[at], origin - row - 1 - age[0]]
    return sums


def total_along(
    weights: Weights, n: int, chosen: Int[np.ndarray, " origins"]
) -> Float[np.ndarray, " origins"]:
    """Sum the chosen scheme's weights at each of the last origins."""
    total = sum_along(weights, n, chosen, lambda _, block: block)
    require_total(weights, total, chosen, np.arange(n - len(chosen) + 1, n + 1))
    return total
