"""Principal angles between subspaces."""

from collections.abc import Iterator, Sequence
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
from jwerm.common.arrays import Integers, Reals, is_traced, namespace, precision
from jwerm.errors import InputError
from jwerm.transfer.singular import singular_values
from jwerm.weights.grid import ArrayT

_WORTH_COMPILING = 100_000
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

    An eager call returns NumPy in float64. Under ``jit`` or ``vmap`` the arithmetic is in the
    precision that JAX is set to.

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
        with jax.default_matmul_precision("highest"):
            return _angles(orthonormal(jnp.asarray(wide)), orthonormal(jnp.asarray(narrow)))
    angles = _in_tiles(orthonormal(np.asarray(wide)), orthonormal(np.asarray(narrow)), batch, found)
    return angles.reshape(shape)


def orthonormal(
    columns: Float[ArrayT, "*batch space columns"],
) -> Float[ArrayT, "*batch space columns"]:
    """Find orthonormal columns with the same span, and fill the shape with zero columns."""
    xp = namespace(columns)
    *batch, rows, count = columns.shape
    largest = xp.abs(columns).max(axis=-2, keepdims=True)
    # Two divisions, since XLA multiplies by a reciprocal, which underflows for the largest numbers.
    root = xp.sqrt(xp.where(largest > 0, largest, 1))
    basis, sizes, _ = xp.linalg.svd(columns / root / root, full_matrices=False)
    spans = sizes > sizes[..., :1] * (4 * max(rows, count) * np.finfo(sizes.dtype).eps)
    spare = xp.zeros((*batch, rows, max(count - rows, 0)), basis.dtype)
    return xp.concatenate([basis * spans[..., None, :], spare], axis=-1)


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
    sines = xp.linalg.svdvals(xp.concatenate([apart, absent], axis=-2))[..., ::-1]
    return xp.arctan2(sines, xp.linalg.svdvals(cross))


def _in_tiles(
    wide: Reals, narrow: Reals, batch: tuple[int, ...], devices: Devices
) -> Float[np.ndarray, "pairs angles"]:
    """Find the angles of all pairs, with the operands broadcast only a tile at a time."""
    pairs = prod(batch)
    wide, wide_of_pair = _flattened(wide, batch)
    narrow, narrow_of_pair = _flattened(narrow, batch)
    if pairs < _WORTH_COMPILING:
        angles = np.zeros((pairs, narrow.shape[-1]))
    else:
        angles = _from_cosines(wide, narrow, wide_of_pair, narrow_of_pair, devices)
    unsure = np.flatnonzero(angles[:, 0] < _SMALL)
    size = max((1 << 16) // wide[0].size, 1)
    for start in range(0, len(unsure), size):
        tile = unsure[start : start + size]
        angles[tile] = _angles(wide[wide_of_pair[tile]], narrow[narrow_of_pair[tile]])
    return angles


def _flattened(
    matrices: Reals, batch: tuple[int, ...]
) -> tuple[Float[np.ndarray, "matrices space columns"], Int[np.ndarray, " pairs"]]:
    """Put the matrices along one axis, and say which of them each pair of the batch takes."""
    *own_batch, rows, columns = matrices.shape
    numbers = np.arange(prod(own_batch)).reshape(own_batch)
    return matrices.reshape(-1, rows, columns), np.broadcast_to(numbers, batch).ravel()


def _from_cosines(wide: Reals, narrow: Reals, i: Integers, j: Integers, devices: Devices) -> Reals:
    """Find the angles of ``wide[i]`` and ``narrow[j]`` on the devices. Small ones are rough."""
    on_cpu = devices.platform == "cpu"
    cells_at_once = 1 << 16 if on_cpu else 1 << 24
    size = min(max(cells_at_once // wide[0].size, 1), ceil(len(i) / len(devices)))
    # The last tile overlaps the one before, so that one shape is compiled.
    tiles = [slice(min(at, len(i) - size), at + size) for at in range(0, len(i), size)]

    def work(own: Sequence[slice]) -> Iterator[list[Reals]]:
        sides = cycle([jax.device_put((wide, narrow), device) for device in devices.local])
        operands = ((*next(sides), i[tile], j[tile]) for tile in own)
        for found in devices.map(_cosines if on_cpu else _sorted_angles, operands):
            yield [_ascending(found) if on_cpu else found]

    angles = np.empty((len(i), narrow.shape[-1]))
    with precision():
        for tile, (found,) in zip(tiles, devices.share(size, tiles, work), strict=True):
            angles[tile] = found
    return angles


def _ascending(cosines: Float[ArrayT, "pairs angles"]) -> Float[ArrayT, "pairs angles"]:
    """Sort the angles. NumPy is faster than XLA on a CPU, but would keep an accelerator waiting."""
    xp = namespace(cosines)
    return xp.sort(xp.arccos(cosines))


@jax.jit
def _sorted_angles(*operands: Array) -> Array:
    return _ascending(_cosines(*operands))


@jax.jit
def _cosines(wide: Array, narrow: Array, i: Array, j: Array) -> Array:
    cross = jnp.einsum("pdk,pdl->lkp", wide[i], narrow[j], precision="highest")
    return jnp.minimum(singular_values(cross), 1).T
