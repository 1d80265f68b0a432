"""Distances between models, and the affinities that follow from them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Generic, TypeVar, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from jwerm.backends import Devices, collective
from jwerm.common import checks
from jwerm.common.arguments import DeviceChoice
from jwerm.errors import InputError
from jwerm.transfer.cosines import cosine_sums, read_bases, stack_bases

_Model = TypeVar("_Model")

_EPS = np.finfo(np.float64).eps


@collective
def conceptual_distances(
    bases: Iterable[ArrayLike],
    others: Iterable[ArrayLike] | None = None,
    *,
    devices: DeviceChoice = None,
) -> Float[np.ndarray, "bases others"]:
    """Measure each pair of subspaces by ``1 - sum(cos(angles)) / max(k, l)``, from 0 to 1.

    Dimensions that only one of a pair has count as right angles. A basis need not be orthonormal,
    and its size is its rank. Two empty bases are at distance 0. Distances that rounding could
    explain, those under 6e-14, are exactly 0, so that local scaling cannot magnify them.

    Args:
        bases: Arrays of shape (D, k), where k may differ.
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
    step = max((1 << 15) // len(second), 1)  # In the cache, or this would outlast a GPU's part.
    for start in range(0, len(first), step):
        band = slice(start, start + step)
        size = np.maximum.outer(row_ranks[band], column_ranks)
        own = (size - sums[band]) / size.clip(1)
        distances[band] = np.where(own < 256 * _EPS, 0, own)
    return distances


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
        measure: Callable[..., Float[np.ndarray, "models others"]] = conceptual_distances,
        *,
        devices: DeviceChoice = None,
    ) -> None:
        self._measure = measure if devices is None else partial(measure, devices=devices)
        self.models: list[_Model] = [_snapshot(model) for model in models]
        self.distances: Float[np.ndarray, "models models"] = np.empty((0, 0))
        if self.models:
            self.distances = self._measure(self.models, None)

    def __len__(self) -> int:
        return len(self.models)

    def add(self, model: _Model) -> Float[np.ndarray, " earlier"]:
        """Append a model, and return its distances to the earlier ones. No other is computed.

        Args:
            model: Its basis, or whatever else the measure takes.
        """
        [row] = self._measure([model], self.models or [model])[:, : len(self)]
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
) -> Float[np.ndarray, "models others"]:
    """Measure each pair of models by the root mean square difference between their predictions.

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
    # Scaling by a power of two is exact, and keeps the squares of a wild model in range.
    _, power = np.frexp(max(np.abs(first).max(), np.abs(second).max()))
    shift = 480 - power
    scaled = cdist(np.ldexp(first, shift), np.ldexp(second, shift), "sqeuclidean")
    return np.ldexp(np.sqrt(scaled / first.shape[1]), -shift)


def affinity(distances: ArrayLike, neighbours: int = 7) -> Float[np.ndarray, "models models"]:
    """Turn distances into the affinities ``exp(-d_ij ** 2 / (s_i * s_j))``.

    Each model's ``s`` is its distance to a neighbour, or its least positive distance where that
    would be 0. The result depends on neither the order of the models nor the unit of distance.

    Args:
        distances: A symmetric matrix over the models.
        neighbours: Which nearest other model sets ``s``. If there are fewer, the farthest does.

    Returns:
        A symmetric matrix of numbers from 0 to 1, with ones on the diagonal.

    Example:
        >>> affinity([[0, 1, 4], [1, 0, 4], [4, 4, 0]], neighbours=1)[0].round(3).tolist()
        [1.0, 0.368, 0.018]
    """
    neighbours = checks.count("neighbours", neighbours, "a whole number of models, 1 or more")
    distances = pairwise("distances", distances)
    if not distances.size:
        return distances
    rank = min(neighbours, len(distances) - 1)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    scale = np.maximum(np.partition(distances, rank, axis=1)[:, rank], nearest)
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(-np.square(distances / np.outer(np.sqrt(scale), np.sqrt(scale))))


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
    return checks.numbers(name, given, np.isfinite, "finite numbers of shape (models, rows)", 2)
