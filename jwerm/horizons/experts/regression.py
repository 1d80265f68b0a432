"""Direct fits: each origin is one row, and all its steps are targets that share a factorisation."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals

LARGEST_FEATURE = 8
LARGEST_TARGET = 30
_LINKED_SHARE = 0.3


class Grid(NamedTuple):
    """The schemes of a fit, which are crossed.

    Attributes:
        kept: The share of its sums that each memory keeps at a refit.
        ridges: Per feature.
    """

    kept: tuple[float, ...]
    ridges: tuple[float, ...]


class Regression(NamedTuple):
    """A ridge regression for each of some groups, under each scheme of a grid.

    Attributes:
        sums: Each memory's products of the features with themselves and with the targets.
        unused: Those of the rows that have become known since the last solve.
        loss: Each scheme's squared error on rows that it had not seen, up to a constant.
    """

    sums: Float[np.ndarray, "memories groups features features+horizon"]
    unused: Float[np.ndarray, "groups features features+horizon"]
    solutions: Float[np.ndarray, "schemes groups features horizon"]
    loss: Float[np.ndarray, " schemes"]

    @classmethod
    def init(cls, grid: Grid, groups: int, features: int, horizon: int) -> "Regression":
        shape, schemes = (groups, features, features + horizon), len(grid.kept) * len(grid.ridges)
        solutions = np.zeros((schemes, groups, features, horizon))
        return cls(
            np.zeros((len(grid.kept), *shape)), np.zeros(shape), solutions, np.zeros(schemes)
        )

    def solved(self, grid: Grid, fading: float, ageing: float) -> "Regression":
        """Score the schemes on the unused rows, and then fit those too.

        Their losses fade as their memories do, by the ``ageing`` of `Plan.ageing`.
        """
        from scipy.linalg import get_lapack_funcs

        new, count = self.unused, self.unused.shape[1]
        if not new.any():
            return self
        errors = new[..., :count] @ self.solutions - 2 * new[..., count:]
        loss = fading**ageing * self.loss + np.einsum("sgfh,sgfh->s", self.solutions, errors)
        sums = self.sums * np.reshape(grid.kept, (-1, 1, 1, 1)) ** ageing + new
        solve = get_lapack_funcs("posv")
        solutions = [
            solve(own[:, :count] + ridge * count * np.eye(count), own[:, count:])[1]
            for memory, ridge in product(sums, grid.ridges)
            for own in memory
        ]
        return Regression(sums, np.zeros(new.shape), np.reshape(solutions, errors.shape), loss)

    def coefficients(self, grid: Grid) -> Float[np.ndarray, "groups features horizon"]:
        """Average the two best schemes so far. Ties go to the larger ridge."""
        best = np.lexsort((-np.tile(grid.ridges, len(grid.kept)), self.loss))[:2]
        return self.solutions[best].mean(axis=0)


def with_units(parts: list[Reals], lags: Int[np.ndarray, " lags"], units: int) -> Reals:
    """Put some features side by side, the lags first, and then a random ReLU layer of them."""
    count = sum(part.shape[-1] for part in parts)
    features = np.empty((*parts[0].shape[:-1], count + units))
    inputs, layer = np.split(features.reshape(-1, count + units), [count], axis=1)
    np.concatenate(parts, axis=-1, out=features[..., :count])
    np.clip(inputs, -LARGEST_FEATURE, LARGEST_FEATURE, out=inputs)
    weights, biases = _layer(tuple(lags.tolist()), count, units)
    np.maximum(inputs @ weights + biases, 0, out=layer)
    return features


@cache
def _layer(lags: tuple[int, ...], inputs: int, units: int) -> tuple[Reals, Reals]:
    """Recent lags weigh more in a unit than old ones."""
    random = np.random.default_rng(0)
    sizes = np.append(1 / np.sqrt(np.add(lags, 3)), np.full(inputs - len(lags), 0.25))
    weights = random.normal(size=(inputs, units)) * sizes[:, None]
    weights *= random.random((inputs, units)) < _LINKED_SHARE
    return weights / np.linalg.norm(weights, axis=0).clip(1e-9), random.uniform(-1, 1, units)
