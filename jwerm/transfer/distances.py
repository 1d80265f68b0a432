"""Distances between models, and the affinities that follow from them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jwerm.backends import Devices, collective
from jwerm.common import checks
from jwerm.common.arrays import Reals
from jwerm.errors import InputError
from jwerm.transfer.overlap import checked, cosine_sums, stacked

_EPS = np.finfo(np.float64).eps


@collective
def conceptual_distances(
    bases: Iterable[Any], others: Iterable[Any] | None = None, *, devices: Any = None
) -> Reals:
    """``1 - sum(cos(angles)) / max(k, l)`` for each pair of subspaces, from 0 to 1.

    Dimensions that only one of a pair has count as right angles. A basis need not be orthonormal,
    and its size is its rank. Two empty bases are at distance 0. Distances that rounding could
    explain, those under 6e-14, are exactly 0, so that local scaling cannot magnify them.

    Args:
        bases: M arrays of shape (D, k), where k may differ.
        others: N more. By default, ``bases`` again, at half the cost.
        devices: As in :func:`jwerm.walk_forward`. Tiles of pairs are split over them.

    Returns:
        Shape (M, N).

    Example:
        >>> axes = np.eye(3)
        >>> conceptual_distances([axes[:, :1]], [axes[:, :1], axes[:, :2], axes[:, 1:]]).tolist()
        [[0.0, 0.5, 1.0]]
    """
    found, first = Devices.of(devices), checked("bases", bases)
    second = first if others is None else checked("others", others, like=first)
    if not (first and second):
        return np.zeros((len(first), len(second)))
    widest = max(basis.shape[1] for basis in first + second)
    rows, row_ranks = stacked("bases", first, widest)
    columns, ranks = (rows, row_ranks) if others is None else stacked("others", second, widest)
    sums, distances = (
        cosine_sums(rows, None if others is None else columns, found),
        np.empty((len(first), len(second))),
    )
    step = max((1 << 15) // len(second), 1)  # In the cache, or this would outlast a GPU's part.
    for band in (slice(start, start + step) for start in range(0, len(first), step)):
        size = np.maximum.outer(row_ranks[band], ranks)
        own = (size - sums[band]) / size.clip(1)
        distances[band] = np.where(own < 256 * _EPS, 0, own)
    return distances


class Atlas:
    """A changing collection of models, and the distances between them, each computed once.

    Args:
        models: Their bases, or whatever else ``measure`` takes.
        measure: A function like `conceptual_distances`, such as `prediction_distances`.
        devices: For ``measure``, which must then take them.

    Attributes:
        models: The M models, oldest first.
        distances: Shape (M, M).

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
        models: Iterable[Any] = (),
        measure: Callable[..., Reals] = conceptual_distances,
        *,
        devices: Any = None,
    ) -> None:
        measure = measure if devices is None else partial(measure, devices=devices)
        self.models, self._measure = [_snapshot(model) for model in models], measure
        self.distances = measure(self.models, None) if self.models else np.empty((0, 0))

    def __len__(self) -> int:
        return len(self.models)

    def add(self, model: Any) -> Reals:
        """Append a model, and return its distances to the earlier ones. No other is computed."""
        [row] = self._measure([model], self.models or [model])[:, : len(self)]
        self.distances = np.block([[self.distances, row[:, None]], [row, 0.0]])
        self.models.append(_snapshot(model))
        return row

    def remove(self, index: int) -> None:
        """Drop a model. The later ones move up by one."""
        if not self.models:
            raise InputError("The atlas is empty; add a model before removing one.")
        index = checks.integer("index", index, -len(self), len(self) - 1)
        self.distances = np.delete(np.delete(self.distances, index, axis=0), index, axis=1)
        del self.models[index]


def _snapshot(model: Any) -> Any:
    return model.copy() if isinstance(model, np.ndarray) else model


def prediction_distances(predictions: Any, others: Any = None) -> Reals:
    """The root mean square difference between each pair of models' predictions.

    Args:
        predictions: Shape (M, m): what M models predict for the same m rows.
        others: Shape (N, m). By default, ``predictions`` again.

    Returns:
        Shape (M, N), in the units of the target. Equal predictions are at exactly 0.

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


def affinity(distances: Any, neighbours: int = 7) -> Reals:
    """``exp(-d_ij ** 2 / (s_i * s_j))``, each model's ``s`` being the distance to a neighbour.

    Where ``s`` would be 0, it is the model's least positive distance. The result depends on neither
    the order of the models nor the unit of distance.

    Args:
        distances: Symmetric, shape (M, M).
        neighbours: Which nearest other model sets ``s``; the farthest if there are fewer.

    Returns:
        Shape (M, M), symmetric, from 0 to 1, with ones on the diagonal.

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


def pairwise(name: str, given: Any) -> Reals:
    """A checked copy of a symmetric matrix over the models, with zeros on its diagonal."""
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


def _is_empty(given: Any) -> bool:
    return not given if isinstance(given, list | tuple) else getattr(given, "shape", ())[:1] == (0,)


def _predictions(name: str, given: Any) -> Reals:
    if _is_empty(given):
        return np.zeros((0, 0))
    return checks.numbers(name, given, np.isfinite, "finite numbers of shape (models, rows)", 2)
