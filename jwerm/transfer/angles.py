"""Principal angles between subspaces."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from math import ceil, prod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jwerm.backends import Devices, collective
from jwerm.common import checks
from jwerm.common.arguments import DeviceChoice
from jwerm.common.arrays import (
    Integers,
    Reals,
    is_traced,
    namespace,
    padded_length,
    precision,
    standard_promotion,
)
from jwerm.errors import InputError
from jwerm.transfer.singular import singular_values, sorted_singular_values
from jwerm.transfer.spans import orthonormal
from jwerm.weights.grid import ArrayT

_WORTH_COMPILING = 100_000
_CELLS_ON_A_CPU = 1 << 16
_CELLS_ON_A_GPU = 1 << 24
_SMALL = 0.02
"""Above this, an angle taken from its cosine alone is right to about 1e-13."""


@collective
def principal_angles(
    U: ArrayLike, V: ArrayLike, *, devices: DeviceChoice = None
) -> Float[np.ndarray | Array, "*batch angles"]:
    """Find the angles between the spans of the columns of ``U`` and of ``V``.

    Small angles come from their sines and large ones from their cosines, so both are accurate, in
    the same pair too. The columns need not be orthonormal. A column that is zero, or that depends
    on the others, spans nothing: where fewer than ``min(k, l)`` angles exist, right angles fill
    the rest.

    An eager call returns NumPy in float64. Under ``jit``, ``vmap`` or ``grad`` the arithmetic is in
    the precision that JAX is set to.

    Args:
        U: Matrices of shape (..., D, k).
        V: Matrices of shape (..., D, l). The leading axes of the two broadcast.
        devices: As in :func:`jwerm.walk_forward`. An eager call splits 100,000 pairs or more.

    Returns:
        The angles in radians, ascending, of shape (..., min(k, l)).

    Example:
        >>> floor, ramp = [[1, 0], [0, 1], [0, 0]], [[2, 0], [0, 1], [0, 1]]
        >>> np.degrees(principal_angles(floor, ramp)).round(9).tolist()
        [0.0, 45.0]
    """
    if devices is not None and is_traced(U, V):
        raise InputError("devices is for eager calls; under jit, shard U and V yourself.")
    found = Devices.of(devices)
    first = _matrices("U", U)
    second = _matrices("V", V)
    if first.shape[-2] != second.shape[-2]:
        raise InputError(
            f"U has {first.shape[-2]} rows and V has {second.shape[-2]}; give subspaces of one "
            "space, with a column for each direction."
        )
    try:
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    except ValueError:
        raise InputError(
            f"U has shape {first.shape} and V has shape {second.shape}; give leading axes that "
            "broadcast, such as U[:, None] and V[None] for all pairs."
        ) from None
    wide, narrow = (second, first) if first.shape[-1] < second.shape[-1] else (first, second)
    shape = (*batch, narrow.shape[-1])
    if not prod(shape):
        return namespace(wide, narrow).zeros(shape)
    if is_traced(wide, narrow):
        with standard_promotion():
            return _traced_angles(wide, narrow)
    angles = _of_pairs(orthonormal(np.asarray(wide)), orthonormal(np.asarray(narrow)), batch, found)
    return angles.reshape(shape)


def _matrices(name: str, given: ArrayLike) -> Float[np.ndarray | Array, "*batch space columns"]:
    remedy = "finite numbers of shape (..., D, k), with a column for each direction"
    if is_traced(given):
        array = jnp.asarray(given, dtype=float)
    elif getattr(given, "size", None) == 0:
        array = np.zeros(np.shape(given))
    else:
        array = checks.numbers(name, given, np.isfinite, remedy)
    if array.ndim < 2 or not array.shape[-2]:
        raise InputError(f"{name} has shape {array.shape}; give {remedy}.")
    return array


def _angles(
    wide: Float[ArrayT, "*batch space wide"], narrow: Float[ArrayT, "*batch space narrow"]
) -> Float[ArrayT, "*batch narrow"]:
    """Find the angles between results of ``orthonormal``, from both sines and cosines."""
    xp = namespace(wide, narrow)
    cross = wide.mT @ narrow
    apart = narrow - wide @ cross
    # A zero column has no part outside the other span, yet its sine must be 1.
    absent = (narrow == 0).all(axis=-2, keepdims=True) * xp.eye(narrow.shape[-1], dtype=cross.dtype)
    absent = xp.broadcast_to(absent, (*apart.shape[:-2], *absent.shape[-2:]))
    largest_first = sorted_singular_values if xp is jnp else np.linalg.svdvals
    sines = largest_first(xp.concatenate([apart, absent], axis=-2))[..., ::-1]
    return xp.arctan2(sines, largest_first(cross))


@jax.jit
def _traced_angles(wide: Array, narrow: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return _angles(orthonormal(wide), orthonormal(narrow))


def _of_pairs(
    wide: Reals, narrow: Reals, batch: tuple[int, ...], devices: Devices
) -> Float[np.ndarray, "pairs angles"]:
    """Find the angles of all pairs, with the operands broadcast only a tile at a time."""
    wide, i = _flattened(wide, batch)
    narrow, j = _flattened(narrow, batch)
    if len(i) < _WORTH_COMPILING:
        size = max(_CELLS_ON_A_CPU // wide[0].size, 1)
        tiles = [slice(start, start + size) for start in range(0, len(i), size)]
        return np.concatenate([_angles(wide[i[tile]], narrow[j[tile]]) for tile in tiles])
    space, width = wide.shape[1:]
    if width + narrow.shape[-1] > space:  # Such spans meet, so each pair has an angle of 0.
        return _on_devices(_exact_angles, wide, narrow, i, j, devices)
    if devices.platform == "cpu":  # NumPy sorts faster than XLA, but would keep a GPU waiting.
        angles = _on_devices(_cosines, wide, narrow, i, j, devices)
        np.arccos(angles, out=angles).sort()
    else:
        angles = _on_devices(_sorted_angles, wide, narrow, i, j, devices)
    if (unsure := np.flatnonzero(angles[:, 0] < _SMALL)).size:
        angles[unsure] = _on_devices(_exact_angles, wide, narrow, i[unsure], j[unsure], devices)
    return angles


def _flattened(
    matrices: Reals, batch: tuple[int, ...]
) -> tuple[Float[np.ndarray, "matrices space columns"], Int[np.ndarray, " pairs"]]:
    """Put the matrices along one axis, and say which of them each pair of the batch takes."""
    *own_batch, rows, columns = matrices.shape
    numbers = np.arange(prod(own_batch)).reshape(own_batch)
    return matrices.reshape(-1, rows, columns), np.broadcast_to(numbers, batch).ravel()


def _on_devices(
    program: Callable[..., Array],
    wide: Reals,
    narrow: Reals,
    i: Integers,
    j: Integers,
    devices: Devices,
) -> Float[np.ndarray, "pairs angles"]:
    """Run a program on ``wide[i]`` and ``narrow[j]``, in tiles of one shape."""
    cells = _CELLS_ON_A_CPU if devices.platform == "cpu" else _CELLS_ON_A_GPU
    size = min(max(cells // wide[0].size, 1), padded_length(ceil(len(i) / len(devices))))
    starts = range(0, len(i), size)

    def work(own: Sequence[int]) -> Iterator[list[Reals]]:
        sides = cycle([jax.device_put((wide, narrow), device) for device in devices.local])
        tiles = (np.arange(start, start + size).clip(max=len(i) - 1) for start in own)
        operands = ((*next(sides), i[tile], j[tile]) for tile in tiles)
        return ([found] for found in devices.map(program, operands))

    results = np.empty((len(starts), size, narrow.shape[-1]))
    with precision():
        for tile, (found,) in zip(results, devices.share(size, starts, work), strict=True):
            tile[:] = found
    return results.reshape(-1, narrow.shape[-1])[: len(i)]


@jax.jit
def _exact_angles(wide: Array, narrow: Array, i: Array, j: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return _angles(wide[i], narrow[j])


@jax.jit
def _sorted_angles(*operands: Array) -> Array:
    return jnp.sort(jnp.arccos(_cosines(*operands)))


@jax.jit
def _cosines(wide: Array, narrow: Array, i: Array, j: Array) -> Array:
    cross = jnp.einsum("pdk,pdl->lkp", wide[i], narrow[j], precision="highest")
    return jnp.minimum(singular_values(cross), 1).T
