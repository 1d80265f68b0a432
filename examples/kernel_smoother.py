"""A new model in one file: a weighted mean of the targets of nearby rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jwerm import Weights
from jwerm.models import Model, Refitting, Setup, TrainingSet


@dataclass(frozen=True)
class KernelSmoother(Model):
    """Nadaraya-Watson regression with a Gaussian kernel, at each of some bandwidths."""

    bandwidths: tuple[float, ...] = (0.1, 0.3, 1.0)

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        return {"bandwidth": np.array(self.bandwidths)}

    def learner(self, weights: Weights, setup: Setup) -> "KernelLearner":
        return KernelLearner(weights, setup, np.array(self.bandwidths))


class KernelLearner(Refitting):
    def __init__(self, weights: Weights, setup: Setup, bandwidths: np.ndarray) -> None:
        super().__init__(weights, setup, settings=len(bandwidths))
        self.bandwidths = bandwidths

    def predict(self, training: TrainingSet, features: np.ndarray) -> np.ndarray:
        distances = np.square(features[:, None] - training.features).sum(axis=2)
        nearness = np.exp(-distances / (2 * self.bandwidths[:, None, None] ** 2))
        # The axes are weightings, bandwidths, queries and rows.
        votes = training.weights[:, None, None] * nearness
        totals = votes.sum(axis=3)
        means = votes @ training.targets / np.where(totals > 0, totals, np.nan)
        return means.reshape(self.schemes, len(features))
