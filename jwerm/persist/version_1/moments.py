"""What the fits in a version 1 file tell of the rows that they were made from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.models.learner import Learner, LearnerState
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.numerics.layouts import Factor, moments_size, split
from jwerm.numerics.problems import Forgetting, Solver
from jwerm.online.screen.ranges import Range, extent


class RecoveredMoments(NamedTuple):
    """The moments of each model's rows. The target is the last column, and NaN is unknown.

    Attributes:
        rows: How many complete rows it has had.
        weight: Their total weight.
        products: Their sums of products about the means.
        buffered: The range of the rows that are still in its buffer.
    """

    rows: Int[np.ndarray, " models"]
    weight: Float[np.ndarray, " models"]
    mean: Float[np.ndarray, "models columns"]
    products: Float[np.ndarray, "models columns columns"]
    buffered: Range

    @classmethod
    def of(cls, fits: LearnerState, learner: Learner) -> "RecoveredMoments":
        rows, counts = fits.buffer
        models = len(counts)
        columns = rows.values.shape[1]
        buffered = extent(np.where(rows.weights[:, None] > 0, rows.values, np.nan), counts)
        mean = np.full((models, columns), np.nan)
        products = np.full((models, columns, columns), np.nan)

        if not fits.long_run.shape[1]:  # Such a model keeps all the rows that it uses.
            owners = ragged.owners(counts)
            targets = rows.values[:, -1]
            count = np.bincount(owners, rows.weights > 0, models)
            weight = np.bincount(owners, rows.weights, models)
            total = np.bincount(owners, rows.weights * targets, models)
            mean[:, -1] = total / np.where(weight > 0, weight, np.nan)
            squares = rows.weights * (targets - mean[owners, -1]) ** 2
            products[:, -1, -1] = np.bincount(owners, squares, models)
            return cls(count.astype(np.int64), weight.astype(float), mean, products, buffered)

        # The long-run moments are of all the columns, or of the target alone.
        summed = columns if fits.long_run.shape[1] == moments_size(columns) + 1 else 1
        shapes = [(), (summed,), (summed * (summed + 1) // 2,), ()]
        weight, means, upper, count = split(fits.long_run, shapes)
        first, second = np.add(np.triu_indices(summed), columns - summed)
        mean[:, -summed:] = means
        products[:, first, second] = products[:, second, first] = upper
        if summed < columns and isinstance(learner, LeastSquaresLearner):
            features = np.arange(columns - 1)
            mean[:, :-1], variance = _from_factor(fits, learner)
            products[:, features, features] = variance * weight[:, None]
        mean[weight == 0] = np.nan
        return cls(count.astype(np.int64), weight, mean, products, buffered)

    @property
    def variance(self) -> Float[np.ndarray, "models columns"]:
        squares = np.einsum("mjj->mj", self.products).clip(0)
        return squares / np.maximum(self.weight, 1e-300)[:, None]

    @property
    def target_sum(self) -> Float[np.ndarray, " models"]:
        """The weighted sum of the targets, or 0 if it is unknown."""
        return np.nan_to_num(self.weight * self.mean[:, -1])


def _from_factor(
    fits: LearnerState, learner: LeastSquaresLearner
) -> tuple[Float[np.ndarray, "models features"], Float[np.ndarray, "models features"]]:
    """Give the features' means and variances under the slowest decay.

    With no intercept, the means are taken to be 0.
    """
    mean, variance = np.full((2, len(fits.used), learner.features), np.nan)
    first = int(learner.intercept)
    size = learner.features + first
    for place, group in enumerate(learner.scheme_sets):
        problem, cells = group.problem, learner.of_schemes(fits, place)
        if problem.forgetting == Forgetting.DECAY and problem.solver == Solver.LEAST_SQUARES:
            factor = Factor.unpacked(cells[:, problem.settings.memory.argmin()], size)
            upper = factor.upper[:, :, :-1] + np.eye(size)
            squares = (factor.pivots[:, first:, None] * upper[:, first:, first:] ** 2).sum(axis=1)
            mean = upper[:, 0, 1:] if learner.intercept else np.zeros_like(squares)
            variance = squares / np.where(factor.total > 0, factor.total, np.nan)[:, None]
    return mean, variance
