"""The features' standard deviations, by which a plot compares their coefficients."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import is_complete
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput


class FeatureScaleState(NamedTuple):
    """The count of rows, their mean, and the sum of their squared deviations from it."""

    rows: Int[np.ndarray, " 1"]
    mean: Float[np.ndarray, " features"]
    squares: Float[np.ndarray, " features"]

    @property
    def deviations(self) -> Float[np.ndarray, " features"]:
        return np.sqrt(np.maximum(self.squares, 0) / np.maximum(self.rows, 1))


class FeatureScale(Accumulator[FeatureScaleState, ScoredOutput]):
    """Merges the moments of each block's rows, without those that are incomplete or set aside."""

    def __init__(self, features: int) -> None:
        self._features = features

    def init(self) -> FeatureScaleState:
        zeros = np.zeros(self._features)
        return FeatureScaleState(np.zeros(1, np.int64), zeros, zeros)

    def update(self, state: FeatureScaleState, output: ScoredOutput) -> FeatureScaleState:
        values = output.block.rows.values
        usable = is_complete(values) & ~output.is_set_aside
        if not usable.all():
            values = values[usable]
        count = len(values)
        if not count:
            return state

        # The target is dropped only from the sums, for whole rows are faster to work on.
        shifted = values - values[0]
        sums = np.einsum("ij->j", shifted)[:-1]
        squares = np.einsum("ij,ij->j", shifted, shifted)[:-1] - sums**2 / count
        gap = values[0, :-1] + sums / count - state.mean
        rows = state.rows + count
        squares = state.squares + squares + gap**2 * count * (1 - count / rows)
        return FeatureScaleState(rows, state.mean + gap * (count / rows), squares)
