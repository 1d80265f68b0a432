"""A pool of models, and the choices that rest on the distances between them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals
from jwerm.transfer.clustering import cluster
from jwerm.transfer.distances import Atlas, affinity, conceptual_distances, prediction_distances
from jwerm.transfer.models import Models, StreamModel, numbers_of
from jwerm.transfer.settings import Settings


class PoolRecord(NamedTuple):
    """A `ModelPool` as arrays."""

    numbers: Int[np.ndarray, " models"] = np.empty(0, np.int64)
    distances: Float[np.ndarray, " models*models"] = np.empty(0)
    calculations: Int[np.ndarray, " 1"] = np.zeros(1, np.int64)


class ModelPool(Atlas[StreamModel]):
    """The models that one stream holds, or that all the streams share.

    Attributes:
        calculations: How many distances have been computed.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(measure=_distances)
        self.calculations = 0
        # A diverse pool holds many concepts with a few models each, so the default looks nearer.
        self._neighbours = 7 if settings.as_published else 3
        self._most_clusters = 10 if settings.as_published else 24

    def restored(self, record: PoolRecord, models: Models) -> Self:
        """Hold what the pool of that record held."""
        self.models = models.numbered(record.numbers)
        self.distances = record.distances.reshape(len(self), len(self))
        self.calculations = record.calculations.item()
        return self

    def record(self) -> PoolRecord:
        """Give the pool as arrays."""
        calculations = np.array([self.calculations])
        return PoolRecord(numbers_of(self.models), self.distances.ravel(), calculations)

    def affinities(self) -> Float[np.ndarray, "models models"]:
        """Give the affinity of each pair of models."""
        return np.asarray(affinity(self.distances, self._neighbours))

    def add(self, model: StreamModel) -> Float[np.ndarray, " earlier"]:
        self.calculations += len(self)
        return super().add(model)

    def add_if_unlike(self, model: StreamModel, threshold: float) -> bool:
        """Add a model unless its affinity to one here reaches the threshold, as CS-Thresh does."""
        self.add(model)
        if alike := bool((self.affinities()[-1, :-1] >= threshold).any()):
            self.remove(-1)
        return not alike

    def replace_with(self, models: Sequence[StreamModel]) -> None:
        """Hold just these models, and compute only the distances that are new."""
        wanted = set(models)
        for place in reversed(range(len(self.models))):
            if self.models[place] not in wanted:
                self.remove(place)
        held = set(self.models)
        for model in models:
            if model not in held:
                self.add(model)

    def clusters(self) -> Int[np.ndarray, " models"]:
        """Give each model's cluster."""
        return cluster(self.affinities(), self._most_clusters)

    def most_redundant(self) -> int:
        """Find the oldest model that is nearest to another, among the streams with the most here.

        Dropping it keeps the pool diverse, and no stream can crowd out the others however odd its
        models are.
        """
        origins = np.array([model.origin for model in self.models])
        held = np.bincount(origins)[origins]
        nearest = (self.distances + np.diag(np.full(len(origins), np.inf))).min(axis=1)
        return int(np.where(held == held.max(), nearest, np.inf).argmin())


def _distances(models: list[StreamModel], others: list[StreamModel]) -> Reals:
    if models[0].settings.distance != "predictions":
        bases, other_bases = [m.basis for m in models], [m.basis for m in others]
        return np.asarray(conceptual_distances(bases, other_bases))
    return np.array([[_disagreement(model, other) for other in others] for model in models])


def _disagreement(first: StreamModel, second: StreamModel) -> float:
    """Measure the distance between two models' predictions on the rows that trained either."""
    first_X, _ = first.window
    second_X, _ = second.window
    X = np.vstack([first_X, second_X])
    return prediction_distances(first.predict(X)[None], second.predict(X)[None]).item()
