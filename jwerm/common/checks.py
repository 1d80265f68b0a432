"""Checks on the numbers that configure a grid, a model or a run."""

import math
import sys
from collections.abc import Callable, Collection
from numbers import Real
from typing import Literal, TypeVar, cast

import jax.numpy as jnp
import numpy as np

from jwerm.common.arrays import Flags, Reals, is_traced
from jwerm.common.resources import require_room
from jwerm.errors import InputError

T = TypeVar("T")
Test = Callable[[Reals], Flags]
"""Tells which of some numbers are valid."""


def parameter(name: str, values: object, valid: Test, remedy: str, lists: bool = True) -> Reals:
    """Check a number or a list of numbers, and return a vector. Traced values go unchecked."""
    if isinstance(values, list | tuple | jnp.ndarray) and is_traced(values):
        if not (vector := jnp.ravel(jnp.asarray(values, dtype=float))).size:
            raise InputError(f"{name} is empty; give {remedy}.")
        return cast(Reals, vector)
    given = np.asarray(values, dtype=object)
    most_axes = 1 if lists else 0
    if given.ndim > most_axes or not given.size or any(_real(v) is None for v in given.flat):
        wanted = f"{remedy}, or a list of them" if lists else remedy
        raise InputError(f"{name} is {values!r:.60}; give {wanted}.")
    vector = given.astype(np.float64).ravel()
    if (bad := np.flatnonzero(~valid(vector))).size:
        place = f"{name}[{bad[0]}]" if given.ndim else name
        raise InputError(f"{place} is {vector[bad[0]]:g}; give {remedy}.")
    return vector


def require_concrete(**arguments: object) -> None:
    """Refuse traced values for what fixes the shape of a computation."""
    for name, value in arguments.items():
        if is_traced(value):
            raise InputError(
                f"{name} is traced, but it fixes the shape of the computation; close over it, or "
                "mark it static in jax.jit."
            )


def count(name: str, value: object, remedy: str = "a whole number of rows, 1 or more") -> int:
    """Require a positive whole number."""
    require_concrete(**{name: value})
    real = _real(value)
    if real is None or not (1 <= real < 2**62 and real == int(real)):
        raise InputError(f"{name} is {value!r:.60}; give {remedy}.")
    return int(real)


def at_least(low: float) -> Test:
    return lambda v: (v >= low) & (v < np.inf)


def above(low: float) -> Test:
    return lambda v: (v > low) & (v < np.inf)


def number(name: str, value: object, valid: Test, remedy: str) -> float:
    return float(parameter(name, value, valid, remedy, lists=False)[0])


def positive(name: str, value: object) -> float:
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


def numbers(name: str, values: object, valid: Test, remedy: str, ndim: int | None = None) -> Reals:
    """Check an array that keeps its shape, and may be too long for ``parameter`` to walk."""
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


def not_negative(name: str, value: object) -> float:
    return number(name, value, at_least(0), "a finite number of 0 or more")


def integer(name: str, value: object, low: int, high: int) -> int:
    real = _real(value)
    if real is None or not (low <= real <= high and real == int(real)):
        shown = f"{value!r:.60}" if real is None else f"{value:,}"
        raise InputError(f"{name} is {shown}; give a whole number from {low} to {high:,}.")
    return int(real)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r:.60}; give True or False.")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str], *others: str) -> str:
    """Require one of some names. ``others`` are what else the caller takes, in words."""
    if not (isinstance(value, str) and value in choices):
        *first, last = *(f'"{choice}"' for choice in choices), *others
        raise InputError(f"{name} is {value!r:.60}; choose {', '.join(first)} or {last}.")
    return value


def whole(low: int, high: int) -> Test:
    """Make the test for whole numbers from ``low`` to ``high``."""
    return lambda v: (v >= low) & (v <= high) & (v == np.floor(v))


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def sizes(name: str, given: object, most: int) -> list[int | Literal["auto"]]:
    """Check a size or a list of sizes, each a whole number or ``"auto"``."""
    entries = np.asarray(given, dtype=object)
    are_auto = [is_auto(entry) for entry in entries.flat]
    if any(are_auto):  # A valid size stands in for each, so that the others keep their places.
        given = np.where(np.reshape(are_auto, entries.shape), 1, entries).tolist()
    checked = parameter(name, given, whole(1, most), f'"auto" or a whole number from 1 to {most}')
    return ["auto" if auto else int(size) for auto, size in zip(are_auto, checked, strict=True)]


def _real(value: object) -> float | None:
    """Return a real number as Python's own, or None for anything else, a bool included."""
    if getattr(value, "ndim", None) == 0:
        value = np.asarray(value).item()
    if isinstance(value, Real) and not isinstance(value, bool):
        return cast(float, value)  # Converting it would round a large integer.
    return None
