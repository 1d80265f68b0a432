"""Checks on the numbers that configure a grid, a model or a run."""

import math
import sys
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Array, Flags, Reals, is_traced
from jwerm.common.resources import require_room
from jwerm.errors import InputError

T = TypeVar("T")


def parameter(
    name: str, values: Any, valid: Callable[[Reals], Flags], remedy: str, lists: bool = True
) -> Array:
    """A number or a list of numbers as a checked vector. Traced values cannot be checked."""
    if isinstance(values, list | tuple | jnp.ndarray) and is_traced(values):
        return jnp.ravel(jnp.asarray(values, dtype=float))
    given = np.asarray(values, dtype=object)
    if given.ndim > lists or not given.size or not all(_is_number(v) for v in given.flat):
        raise InputError(f"{name} is {values!r:.60}; give {remedy}{', or a list of them' * lists}.")
    vector = given.astype(np.float64).ravel()
    if (bad := np.flatnonzero(~valid(vector))).size:
        place = f"{name}[{bad[0]}]" if given.ndim else name
        raise InputError(f"{place} is {vector[bad[0]]:g}; give {remedy}.")
    return vector


def count(name: str, value: Any, remedy: str = "a whole number of rows, 1 or more") -> int:
    """A positive whole number."""
    if not (_is_number(value) and 1 <= value < 2**62 and value == int(value)):
        raise InputError(f"{name} is {value!r:.60}; give {remedy}.")
    return int(value)


def at_least(low: float) -> Callable[[Reals], Flags]:
    return lambda v: (v >= low) & (v < np.inf)


def above(low: float) -> Callable[[Reals], Flags]:
    return lambda v: (v > low) & (v < np.inf)


def number(name: str, value: Any, valid: Callable[[Reals], Flags], remedy: str) -> float:
    return float(parameter(name, value, valid, remedy, lists=False)[0])


def positive(name: str, value: Any) -> float:
    return number(name, value, above(0), "a positive, finite number")


def densified(name: str, values: T) -> T | np.ndarray:
    """Turn a SciPy sparse matrix into an array if there is room, and leave all else as it is."""
    sparse = sys.modules.get("scipy.sparse")  # Whoever has such a matrix has imported this.
    if sparse is None or not sparse.issparse(values):
        return values
    matrix = sparse.coo_array(values)
    cells = " by ".join(f"{length:,}" for length in matrix.shape)
    needed = math.prod(matrix.shape) * matrix.dtype.itemsize
    require_room(needed, f"{name} is sparse, and its {cells} cells", "use fewer columns or rows")
    return matrix.toarray()


def numbers(
    name: str, values: Any, valid: Callable[[Reals], Flags], remedy: str, ndim: int | None = None
) -> Reals:
    """An array that keeps its shape, and may be too long for ``parameter`` to walk through."""
    values = densified(name, values)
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


def not_negative(name: str, value: Any) -> float:
    return number(name, value, at_least(0), "a finite number of 0 or more")


def integer(name: str, value: Any, low: int, high: int) -> int:
    if not (_is_number(value) and low <= value <= high and value == int(value)):
        shown = f"{value:,}" if _is_number(value) else f"{value!r:.60}"
        raise InputError(f"{name} is {shown}; give a whole number from {low} to {high:,}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r:.60}; give True or False.")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str], *others: str) -> str:
    """One of some names. ``others`` are what else the caller takes, in words."""
    if not (isinstance(value, str) and value in choices):
        *first, last = *(f'"{choice}"' for choice in choices), *others
        raise InputError(f"{name} is {value!r:.60}; choose {', '.join(first)} or {last}.")
    return value


def whole(low: int, high: int) -> Callable[[Reals], Flags]:
    """For ``parameter``: which are whole numbers in a range."""
    return lambda v: (v >= low) & (v <= high) & (v == np.floor(v))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def sizes(name: str, given: Any, most: int) -> list[Any]:
    """A size or a list of sizes as a checked list, of whole numbers and ``"auto"``."""
    entries = np.asarray(given, dtype=object)
    auto = [is_auto(entry) for entry in entries.flat]
    numbers = np.where(np.reshape(auto, entries.shape), 1, entries).tolist() if any(auto) else given
    found = parameter(name, numbers, whole(1, most), f'"auto" or a whole number from 1 to {most}')
    return ["auto" if free else int(size) for free, size in zip(auto, found, strict=True)]


def _is_number(value: Any) -> bool:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    return isinstance(value, Real) and not isinstance(value, bool)
