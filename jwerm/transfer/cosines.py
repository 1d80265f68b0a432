"""The summed cosines of the principal angles of all pairs, for bases of mixed sizes."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil, isqrt
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jwerm.backends import Devices
from jwerm.common.arrays import Reals, namespace, precision
from jwerm.errors import InputError
from jwerm.transfer.singular import singular_values
from jwerm.transfer.spans import orthonormal
from jwerm.weights.grid import ArrayT

Bases: TypeAlias = Float[np.ndarray, "models space width"]

_REMEDY = "give each model's basis as finite numbers of shape (D, k), with the same D"
_CELLS_ON_A_CPU = 1 << 17
_CELLS_ON_A_GPU = 1 << 24
_CELLS_A_SECOND = 3e7
"""A CPU works through about so many cells of the pairs' products."""
_WORTH_SENDING = 1 << 19


def read_bases(name: str, bases: Iterable[ArrayLike], like: Sequence[Reals] = ()) -> list[Reals]:
    """Check that these are matrices with as many rows as each other, and as those of ``like``."""
    xp = namespace(bases)
    try:
        arrays = [xp.asarray(basis, float) for basis in bases]
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a list of arrays ({error}); {_REMEDY}.") from None
    for place, basis in enumerate(arrays):
        if basis.ndim != 2 or not len(basis):
            raise InputError(f"{name}[{place}] has shape {basis.shape}; {_REMEDY}.")
        if len(basis) != (rows := len((like or arrays)[0])):
            raise InputError(f"{name}[{place}] has {len(basis)} rows, not {rows}; {_REMEDY}.")
    return arrays


def traced_stack(name: str, bases: Iterable[ArrayLike]) -> Float[Array, "models space width"]:
    """Pad traced bases with zero columns into one array, unless they are one already."""
    if isinstance(bases, np.ndarray | jax.Array) and bases.ndim == 3 and bases.size:
        return jnp.asarray(bases, float)
    if not (arrays := read_bases(name, bases)):
        raise InputError(f"{name} is empty; give a traced call at least one basis.")
    width = max(1, *(basis.shape[1] for basis in arrays))
    return jnp.stack([jnp.pad(basis, [(0, 0), (0, width - basis.shape[1])]) for basis in arrays])


def stack_bases(
    name: str, bases: list[Reals], widest: int
) -> tuple[Bases, Int[np.ndarray, " models"]]:
    """Make the bases orthonormal and pad them with zero columns. Give their ranks too."""
    width = _padded_width(widest)
    stack = np.zeros((len(bases), len(bases[0]), width))
    for padded, basis in zip(stack, bases, strict=True):
        padded[:, : basis.shape[1]] = basis
    if not np.isfinite(stack).all():
        at = tuple(np.argwhere(~np.isfinite(stack))[0])
        raise InputError(f"{name}[{at[0]}][{at[1]}, {at[2]}] is {stack[at]}; {_REMEDY}.")
    ranks = np.array([basis.shape[1] for basis in bases])
    with np.errstate(all="ignore"):
        error = stack.mT.copy() @ stack
        error.reshape(len(stack), -1)[:, :: width + 1] -= np.arange(width) < ranks[:, None]
        skewed = ~(np.abs(error).max(axis=(1, 2)) <= 32 * np.finfo(np.float64).eps)
    if skewed.any():
        stack[skewed] = orthonormal(stack[skewed])
        ranks[skewed] = stack[skewed].any(axis=1).sum(axis=1)
    return stack, ranks


def _padded_width(widest: int) -> int:
    """Round a width up to one of a few values, since each one is compiled."""
    if widest <= 6:
        return 6
    if widest <= 10:
        return 10
    return 8 * ceil(widest / 8)


def cosine_sums(
    rows: Bases, columns: Bases | None, devices: Devices
) -> Float[np.ndarray, "rows columns"]:
    """Sum the cosines of each pair. With no ``columns``, compute one triangle and mirror it."""
    if columns is not None and len(columns) < len(rows):
        return cosine_sums(columns, rows, devices).T
    others = rows if columns is None else columns
    cells = len(rows) * len(others) * rows.shape[-1] ** 2 / (1 + (columns is None))
    devices = devices.cpus if cells < _WORTH_SENDING else devices.for_work(cells / _CELLS_A_SECOND)
    tall, wide = _tile_shape(len(rows), rows.shape[-1], devices.platform == "cpu")
    left = _tiles(rows, tall)
    right = _tiles(others, wide)
    places = [
        (i, j)
        for i in range(len(left))
        for j in range(i * tall // wide if columns is None else 0, len(right))
    ]

    def work(own: Sequence[tuple[int, int]]) -> Iterator[list[Reals]]:
        return ([found] for found in devices.map(_tile, ((left[i], right[j]) for i, j in own)))

    sums = np.zeros((len(left), tall, len(right), wide))
    with precision():
        for (i, j), (found,) in zip(places, devices.share(tall, places, work), strict=True):
            sums[i, :, j] = found
    sums = sums.reshape(len(left) * tall, -1)[: len(rows), : len(others)]
    if columns is None:
        _mirror(sums)
    return sums


def _mirror(square: Reals) -> None:
    """Copy the upper triangle onto the lower, a band at a time so as to stay in the cache."""
    step = 256
    for start in range(0, len(square), step):
        band, after = slice(start, start + step), slice(start + step, None)
        square[after, band] = square[band, after].T
        square[band, band] = np.triu(square[band, band]) + np.triu(square[band, band], 1).T


def _tile_shape(rows: int, width: int, on_cpu: bool) -> tuple[int, int]:
    """Choose between a width's two shapes: a strip for a few models, and a square for many."""
    pairs = max((_CELLS_ON_A_CPU if on_cpu else _CELLS_ON_A_GPU) // width**2, 1)
    if rows < 16:
        return 1, min(pairs, 64 if on_cpu else 256)
    side = min(isqrt(pairs), 32 if on_cpu else 512)
    return side, side


def _tiles(
    stack: Float[ArrayT, "models space width"], size: int
) -> Float[ArrayT, "tiles size space width"]:
    xp = namespace(stack)
    spare = xp.zeros((-len(stack) % size, *stack.shape[1:]))
    return xp.concatenate([stack, spare]).reshape(-1, size, *stack.shape[1:])


def traced_cosine_sums(
    rows: Float[Array, "rows space width"], columns: Float[Array, "columns space width"]
) -> Float[Array, "rows columns"]:
    """Sum the cosines of each pair inside a traced program, a band of rows at a time."""
    bands = ceil(len(rows) / max(_CELLS_ON_A_GPU // (len(columns) * rows.shape[-1] ** 2), 1))
    if bands == 1:
        return _tile(rows, columns)
    tiles = _tiles(rows, ceil(len(rows) / bands))
    sums = jax.lax.map(jax.checkpoint(lambda band: _tile(band, columns)), tiles)
    return sums.reshape(-1, len(columns))[: len(rows)]


@jax.jit
def _tile(
    rows: Float[Array, "tall space width"], columns: Float[Array, "wide space width"]
) -> Float[Array, "tall wide"]:
    cross = jnp.einsum("idk,jdl->klij", rows, columns, precision="highest")
    cosines = singular_values(cross.reshape(*cross.shape[:2], -1))
    return cosines.sum(axis=0).reshape(cross.shape[2:])
