"""Checks on the numbers that the theory takes."""

from typing import TypeVar

import numpy as np
from jaxtyping import Int

from jwerm.common.checks import count, numbers, whole
from jwerm.errors import InputError
from jwerm.weights import Weights, require_rows, require_weights

T = TypeVar("T")


def history_length(weights: Weights, n: object, purpose: str) -> int:
    """Check the length of the history, and that the grid counts rows."""
    require_rows(require_weights(weights), purpose)
    return count("n", n)


def chosen_schemes(chosen: object, weights: Weights, n: int) -> Int[np.ndarray, " origins"]:
    """Check the indices of the schemes in use at the last origins."""
    remedy = f"a list with one scheme's index, from 0 to {len(weights) - 1}, for each origin"
    indices = numbers("chosen", chosen, whole(0, len(weights) - 1), remedy, ndim=1)
    if len(indices) > n:
        raise InputError(f"chosen has {len(indices)} entries for {n} rows; give {n} at most.")
    return indices.astype(np.int64)


def require_instance(name: str, value: object, kind: type[T], example: str) -> T:
    """Refuse anything but one of the theory's own objects."""
    if not isinstance(value, kind):
        raise InputError(f"{name} is {value!r:.60}; give the result of a call such as {example}.")
    return value
