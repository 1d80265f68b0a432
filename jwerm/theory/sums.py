"""Sums over a grid's weights, a block of ages at a time, so that no G-by-n matrix is built."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jwerm.common.arrays import Array, Integers, Reals
from jwerm.errors import InputError
from jwerm.weights import Weights

_WEIGHTS_AT_ONCE = 1 << 17

Term = Callable[[Integers, Reals], Reals]
"""From some ages and their weights, (schemes, ages), to what is to be added up."""


def name_of(weights: Weights, scheme: int) -> str:
    """Such as ``Brown(theta=0.1)``."""
    ends = np.cumsum([len(family) for family in weights.families])
    which = int(np.searchsorted(ends, scheme, side="right"))
    family, place = weights.families[which], scheme - ends[which]
    given = [f"{key}={values[place]:.10g}" for key, values in family.parameters.items()]
    return f"{type(family).__name__}({''.join(given[:1])})"


def blocks(weights: Weights, n: int) -> Iterator[tuple[Integers, Reals]]:
    """The ages 0 to ``n - 1``, each block with its weights, which are not normalised."""
    step = max(_WEIGHTS_AT_ONCE // len(weights), 1)
    for start in range(0, n, step):
        age = np.arange(start, min(start + step, n))
        yield age, weights(age.astype(np.float64))


def require_total(weights: Weights, total: Reals, scheme: Integers, origin: Integers | int) -> None:
    """Refuse weights that cannot be scaled to sum to 1. The three arrays broadcast."""
    if not (good := (total > 0) & (total < np.inf)).all():
        bad = (v.flat[np.argmin(good)] for v in np.broadcast_arrays(total, scheme, origin))
        value, index, length = bad
        raise InputError(
            f"The weights of scheme {index}, {name_of(weights, index)}, sum to {value:g} over "
            f"{length} rows; give weights with a positive sum, or start from a longer history."
        )


def mean_by_age(
    weights: Weights, n: int, value: Callable[[Integers], Array], *, signed: bool
) -> Reals:
    """Each scheme's weighted mean, over ``n`` rows, of a function of age."""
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
    chosen: Integers,
    term: Term,
    starts: Iterable[tuple[int, float]] = ((0, 1.0),),
) -> Reals:
    """The sum of a term over the history, at each of the last origins, under its chosen scheme.

    With ``starts``, it is the sum from each such row on, times its factor, all added together.
    """
    first, starts = n - len(chosen) + 1, list(starts)
    sums, carried = np.zeros(len(chosen)), np.zeros((len(weights), 1))
    for age, block in blocks(weights, n):
        running = carried + np.cumsum(term(age, block), axis=1)
        carried = running[:, -1:]
        for row, factor in starts:
            # At origin t, the oldest row that counts has age t - row - 1.
            origin = np.arange(max(age[0] + row + 1, first), min(age[-1] + row + 1, n) + 1)
            at = origin - first
            sums[at] += factor * running[chosen[at], origin - row - 1 - age[0]]
    return sums


def total_along(weights: Weights, n: int, chosen: Integers) -> Reals:
    """What scales the chosen scheme's weights to a sum of 1, at each of the last origins."""
    total = sum_along(weights, n, chosen, lambda _, block: block)
    require_total(weights, total, chosen, np.arange(n - len(chosen) + 1, n + 1))
    return total
