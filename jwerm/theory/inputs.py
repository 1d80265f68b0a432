"""Checks on the numbers that the theory takes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jwerm.arrays import Flags, Integers, Reals
from jwerm.checks import count, parameter, whole
from jwerm.errors import InputError
from jwerm.weights import Weights, require_rows, require_weights

T = TypeVar("T")


def at_least(low: float) -> Callable[[Reals], Flags]:
    return lambda v: (v >= low) & (v < np.inf)


def above(low: float) -> Callable[[Reals], Flags]:
    return lambda v: (v > low) & (v < np.inf)


def number(name: str, value: Any, valid: Callable[[Reals], Flags], remedy: str) -> float:
    return float(parameter(name, value, valid, remedy, lists=False)[0])


def positive(name: str, value: Any) -> float:
    return number(name, value, above(0), "a positive, finite number")


def numbers(
    name: str, values: Any, valid: Callable[[Reals], Flags], remedy: str, ndim: int | None = None
) -> Reals:
    """An array that keeps its shape, and may be too long for ``parameter`` to walk through."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf" or not array.size:
        raise InputError(f"{name} is {values!r:.60}; give {remedy}.")
    if ndim not in (None, array.ndim):
        raise InputError(f"{name} has shape {array.shape}; give {remedy}.")
    array = array.astype(np.float64, copy=False)
    if not (good := valid(array)).all():
        at = np.unravel_index(np.argmin(good), array.shape)
        place = f"{name}[{', '.join(map(str, at))}]" if at else name
        raise InputError(f"{place} is {array[at]:g}; give {remedy}.")
    return array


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
