"""Distances between models, and the affinities that follow from them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from jwerm.backends import Devices, collective
from jwerm.common import checks
from jwerm.common.arguments import DeviceChoice
from jwerm.common.arrays import is_traced, namespace, standard_promotion
from jwerm.common.buffers import runs_of
from jwerm.errors import InputError
from jwerm.transfer.cosines import (
    cosine_sums,
    read_bases,
    stack_bases,
    traced_cosine_sums,
    traced_stack,
)
from jwerm.transfer.spans import orthonormal
from jwerm.weights.grid import ArrayT

_Model = TypeVar("_Model")


@collective
def conceptual_distances(
    bases: Iterable[ArrayLike],
    others: Iterable[ArrayLike] | None = None,
    *,
    devices: DeviceChoice = None,
) -> Float[np.ndarray | Array, "bases others"]:
    """Measure each pair of subspaces by ``1 - sum(cos(angles)) / max(k, l)``, from 0 to 1.

    Dimensions that only one of a pair has count as right angles. A basis need not be orthonormal,
    and its size is its rank. Two empty bases are at distance 0. Distances that rounding could
    explain, those under 6e-14, are exactly 0, so that local scaling cannot magnify them.

    Under ``jit``, ``vmap`` or ``grad`` the arithmetic is in the precision that JAX is set to, and
    in float32 that limit is 3e-5.

    Args:
        bases: Arrays of shape (D, k), where k may differ, or one array of shape (models, D, k).
        others: The bases to compare them with. By default they are compared with each other, at
            half the cost.
        devices: As in :func:`jwerm.walk_forward`. Tiles of pairs are split over them.

    Returns:
        The distances, with a row for each of ``bases`` and a column for each of ``others``.

    Example:
        >>> axes = np.eye(3)
        >>> conceptual_distances([axes[:, :1]], [axes[:, :1], axes[:, :2], axes[:, 1:]]).tolist()
        [[0.0, 0.5, 1.0]]
    """
    bases, others = _listed(bases), None if others is None else _listed(others)
    if is_traced(bases, others):
        if devices is not None:
            raise InputError("devices is for eager calls; under jit, shard the bases yourself.")
        with standard_promotion():
            stack = traced_stack("bases", bases)
            return _traced_distances(
                stack, None if others is None else traced_stack("others", others)
            )
    found = Devices.of(devices)
    first = read_bases("bases", bases)
    second = first if others is None else read_bases("others", others, like=first)
    if not (first and second):
        return np.zeros((len(first), len(second)))
    widest = max(basis.shape[1] for basis in first + second)
    rows, row_ranks = stack_bases("bases", first, widest)
    if others is None:
        columns, column_ranks = None, row_ranks
    else:
        columns, column_ranks = stack_bases("others", second, widest)
    sums = cosine_sums(rows, columns, found)
    distances = np.empty((len(first), len(second)))
    # In the cache, or this would outlast a GPU's part.
    for band in runs_of(len(first), len(second), 1 << 15):
        distances[band] = _from_sums(sums[band], row_ranks[band], column_ranks)
    return distances


def _listed(bases: Iterable[ArrayLike]) -> Iterable[ArrayLike]:
    """Open any collection but an array, so that traced bases in it can be seen."""
    return list(bases) if isinstance(bases, Iterable) and not hasattr(bases, "shape") else bases


@jax.jit
def _traced_distances(
    bases: Float[Array, "bases space k"], others: Float[Array, "others space l"] | None
) -> Float[Array, "bases others"]:
    rows = orthonormal(bases)
    columns = rows if others is None else orthonormal(others)
    if rows.shape[1] != columns.shape[1]:
        raise InputError(
            f"bases have {rows.shape[1]} rows and others {columns.shape[1]}; give subspaces of one "
            "space."
        )
    if rows.shape[-1] > columns.shape[-1]:
        sums = traced_cosine_sums(columns, rows).T
    else:
        sums = traced_cosine_sums(rows, columns)
    if others is None:
        sums = (sums + sums.T) / 2
    return _from_sums(sums, rows.any(axis=1).sum(axis=1), columns.any(axis=1).sum(axis=1))


def _from_sums(
    cosines: Float[ArrayT, "rows columns"],
    row_ranks: Int[ArrayT, " rows"],
    column_ranks: Int[ArrayT, " columns"],
) -> Float[ArrayT, "rows columns"]:
    xp = namespace(cosines)
    size = xp.maximum(row_ranks[:, None], column_ranks)
    distances = (size - cosines) / size.clip(1)
    return xp.where(distances < 256 * np.finfo(distances.dtype).eps, 0, distances)


class Atlas(Generic[_Model]):
    """A changing collection of models, and the distances between them, each computed once.

    Args:
        models: The models' bases, or whatever else ``measure`` takes.
        measure: A function like `conceptual_distances`, such as `prediction_distances`.
        devices: The devices to pass to ``measure``, which must then take them.

    Attributes:
        models: The models, oldest first.
        distances: The distance between each pair of them.

    Example:
        >>> axes = np.eye(3)
        >>> atlas = Atlas([axes[:, :1], axes[:, 1:]])
        >>> atlas.add(axes[:, :2]).tolist()
        [0.5, 0.5]
        >>> atlas.remove(1)
        >>> atlas.distances.tolist()
        [[0.0, 0.5], [0.5, 0.0]]
    """

    def __init__(
        self,
        models: Iterable[_Model] = (),
        measure: Callable[..., Float[np.ndarray | Array, "models others"]] = conceptual_distances,
        *,
        devices: DeviceChoice = None,
    ) -> None:
        self._measure = measure if devices is None else partial(measure, devices=devices)
        self.models: list[_Model] = [_snapshot(model) for model in models]
        self.distances: Float[np.ndarray, "models models"] = np.empty((0, 0))
        if self.models:
            self.distances = np.asarray(self._measure(self.models, None))

    def __len__(self) -> int:
        return len(self.models)

    def add(self, model: _Model) -> Float[np.ndarray, " earlier"]:
        """Append a model, and return its distances to the earlier ones. No other is computed.

        Args:
            model: Its basis, or whatever else the measure takes.
        """
        [row] = np.asarray(self._measure([model], self.models or [model]))[:, : len(self)]
        self.distances = np.block([[self.distances, row[:, None]], [row, 0.0]])
        self.models.append(_snapshot(model))
        return row

    def remove(self, index: int) -> None:
        """Drop a model. The later ones move up by one.

        Args:
            index: Its place in ``models``. A negative one counts from the end.
        """
        if not self.models:
            raise InputError("The atlas is empty; add a model before removing one.")
        index = checks.integer("index", index, -len(self), len(self) - 1)
        self.distances = np.delete(np.delete(self.distances, index, axis=0), index, axis=1)
        del self.models[index]


def _snapshot(model: _Model) -> _Model:
    """Copy an array, so that a later change to the user's own cannot spoil the distances."""
    return cast(_Model, model.copy()) if isinstance(model, np.ndarray) else model


def prediction_distances(
    predictions: ArrayLike, others: ArrayLike | None = None
) -> Float[np.ndarray | Array, "models others"]:
    """Measure each pair of models by the root mean square difference between their predictions.

    It works under ``jit``, ``vmap`` and ``grad``, where the values are not checked.

    Args:
        predictions: What some models predict for the same rows, of shape (models, rows).
        others: What the models to compare them with predict for those rows. By default they are
            compared with each other.

    Returns:
        The distances, in the units of the target. Equal predictions are at exactly 0.

    Example:
        >>> prediction_distances([[1, 2], [4, 5]]).tolist()
        [[0.0, 3.0], [3.0, 0.0]]
    """
    first = _predictions("predictions", predictions)
    second = first if others is None else _predictions("others", others)
    if not (len(first) and len(second)):
        return np.zeros((len(first), len(second)))
    if first.shape[1] != second.shape[1]:
        raise InputError(
            f"predictions covers {first.shape[1]} rows and others {second.shape[1]}; "
            "have all models predict the same rows."
        )
    if is_traced(first, second):
        with standard_promotion():
            return _traced_root_mean_squares(first, second)
    # Scaling by a power of two is exact, and keeps the squares of a wild model in range.
    _, power = np.frexp(max(np.abs(first).max(), np.abs(second).max()))
    shift = 480 - power
    scaled = cdist(np.ldexp(first, shift), np.ldexp(second, shift), "sqeuclidean")
    return np.ldexp(np.sqrt(scaled / first.shape[1]), -shift)


@jax.jit
def _traced_root_mean_squares(first: Array, second: Array) -> Array:
    """Scale each pair apart, since float32 has no one scale for a wild model and the others."""
    differences = first[:, None] - second
    largest = jnp.abs(jax.lax.stop_gradient(differences)).max(axis=2)
    are_equal = largest == 0
    squares = jnp.square(differences / jnp.where(are_equal, 1, largest)[..., None]).mean(axis=2)
    return largest * jnp.sqrt(jnp.where(are_equal, 1, squares))


def affinity(
    distances: ArrayLike, neighbours: int = 7
) -> Float[np.ndarray | Array, "models models"]:
    """Turn distances into the affinities ``exp(-d_ij ** 2 / (s_i * s_j))``.

    Each model's ``s`` is its distance to a neighbour, or its least positive distance where that
    would be 0. The result depends on neither the order of the models nor the unit of distance.
    It works under ``jit``, ``vmap`` and ``grad``, where the values are not checked.

    Args:
        distances: A symmetric matrix over the models.
        neighbours: Which nearest other model sets ``s``. If there are fewer, the farthest does.

    Returns:
        A symmetric matrix of numbers from 0 to 1, with ones on the diagonal.

    Example:
        >>> affinity([[0, 1, 4], [1, 0, 4], [4, 4, 0]], neighbours=1)[0].round(3).tolist()
        [1.0, 0.368, 0.018]
    """
    checks.require_concrete(neighbours=neighbours)
    neighbours = checks.count("neighbours", neighbours, "a whole number of models, 1 or more")
    if is_traced(distances):
        with standard_promotion():
            return _traced_affinity(jnp.asarray(distances, dtype=float), neighbours)
    with np.errstate(over="ignore", under="ignore"):
        return _locally_scaled(pairwise("distances", distances), neighbours)


@partial(jax.jit, static_argnums=1)
def _traced_affinity(distances: Array, neighbours: int) -> Array:
    if distances.ndim != 2 or len(distances) != distances.shape[1]:
        raise InputError(f"distances has shape {distances.shape}; give a symmetric matrix.")
    is_diagonal = jnp.eye(len(distances), dtype=bool)
    return _locally_scaled(
        jnp.where(is_diagonal, 0, jnp.maximum(distances, distances.T)), neighbours
    )


def _locally_scaled(
    distances: Float[ArrayT, "models models"], neighbours: int
) -> Float[ArrayT, "models models"]:
    if not distances.size:
        return distances
    xp = namespace(distances)
    rank = min(neighbours, len(distances) - 1)
    if xp is jnp:  # jnp.partition would sort the rest of each row as well.
        neighbour = -jax.lax.top_k(-distances, rank + 1)[0][:, rank]
    else:
        neighbour = np.partition(distances, rank, axis=1)[:, rank]
    # A model at 0 from all the others may have any scale.
    farthest = distances.max(axis=1, keepdims=True)
    nearest = xp.where(distances > 0, distances, xp.where(farthest > 0, farthest, 1)).min(axis=1)
    root = xp.sqrt(xp.where(neighbour > 0, neighbour, nearest))
    return xp.exp(-xp.square(distances / xp.outer(root, root)))


def pairwise(name: str, given: object) -> Float[np.ndarray, "models models"]:
    """Check a symmetric matrix over the models, and copy it with zeros on its diagonal."""
    if _is_empty(given):
        return np.zeros((0, 0))
    remedy = "a symmetric matrix of finite numbers, 0 or more, with a row for each model"
    matrix = checks.numbers(name, given, checks.at_least(0), remedy, ndim=2)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} has shape {matrix.shape}; give {remedy}.")
    if (uneven := np.abs(matrix - matrix.T) > 1e-6 * matrix.max()).any():
        i, j = np.argwhere(uneven)[0]
        raise InputError(
            f"{name}[{i}, {j}] is {matrix[i, j]:g} and {name}[{j}, {i}] is {matrix[j, i]:g}; "
            f"give {remedy}."
        )
    matrix = np.maximum(matrix, matrix.T)
    np.fill_diagonal(matrix, 0)
    return matrix


def _is_empty(given: object) -> bool:
    if isinstance(given, list | tuple):
        return not given
    shape = getattr(given, "shape", ())
    return len(shape) > 0 and shape[0] == 0


def _predictions(name: str, given: object) -> Float[np.ndarray, "models rows"]:
    if _is_empty(given):
        return np.zeros((0, 0))
    remedy = "finite numbers of shape (models, rows)"
    if not is_traced(given):
        return checks.numbers(name, given, np.isfinite, remedy, 2)
    array = jnp.asarray(given, dtype=float)
    if array.ndim != 2 or not array.size:
        raise InputError(f"{name} has shape {array.shape}; give {remedy}.")
    return cast(np.ndarray, array)
