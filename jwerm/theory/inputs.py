"""Checks on the numbers that the theory takes."""

from typing import Any, TypeVar

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.checks import count, numbers, whole
from jwerm.errors import InputError
from jwerm.weights import Weights, require_rows, require_weights

T = TypeVar("T")


def rows(weights: Any, n: Any, purpose: str) -> int:
    """The length of the history, once the grid is known to count rows."""
    require_rows(require_weights(weights), purpose)
    return count("n", n)


def choices(chosen: Any, weights: Weights, n: int) -> Integers:
    """The scheme in use at each of the last origins."""
    remedy = f"a list with one scheme's index, from 0 to {len(weights) - 1}, for each origin"
    chosen = numbers("chosen", chosen, whole(0, len(weights) - 1), remedy, ndim=1)
    if len(chosen) > n:
        raise InputError(f"chosen has {len(chosen)} entries for {n} rows; give {n} at most.")
    return chosen.astype(np.int64)


def given(name: str, value: Any, kind: type[T], example: str) -> T:
    """Refuse anything but one of the theory's own objects."""
    if not isinstance(value, kind):
        raise InputError(f"{name} is {value!r:.60}; give the result of a call such as {example}.")
    return value
