"""The models that a stream or the library holds, and the choices that rest on their distances."""

from collections.abc import Sequence

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.transfer.clustering import cluster
from jwerm.transfer.distances import Atlas, affinity, conceptual_distances, prediction_distances
from jwerm.transfer.models import Model
from jwerm.transfer.settings import Settings


class Pool(Atlas):
    """``calculations`` counts the distances that were computed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(measure=_distances)
        self.calculations = 0
        # A diverse pool holds many concepts with a few models each, so the default looks nearer.
        self._neighbours, self._most = (7, 10) if settings.as_published else (3, 24)

    def affinities(self) -> Reals:
        return affinity(self.distances, self._neighbours)

    def add(self, model: Model) -> Reals:
        self.calculations += len(self)
        return super().add(model)

    def add_if_unlike(self, model: Model, threshold: float) -> bool:
        """CS-Thresh: turn a model away if its affinity to any here reaches the threshold."""
        self.add(model)
        if alike := bool((self.affinities()[-1, :-1] >= threshold).any()):
            self.remove(-1)
        return not alike

    def become(self, models: Sequence[Model]) -> None:
        wanted = set(models)
        for place in reversed(range(len(self.models))):
            if self.models[place] not in wanted:
                self.remove(place)
        held = set(self.models)
        for model in models:
            if model not in held:
                self.add(model)

    def clusters(self) -> Integers:
        return cluster(self.affinities(), self._most)

    def most_redundant(self) -> int:
        """Of the streams with the most models here, the oldest model that is nearest to another.

        So the pool stays diverse, and no stream can crowd out the others however odd its models.
        """
        origins = np.array([model.origin for model in self.models])
        held = np.bincount(origins)[origins]
        nearest = (self.distances + np.diag(np.full(len(origins), np.inf))).min(axis=1)
        return int(np.where(held == held.max(), nearest, np.inf).argmin())


def _distances(models: list[Model], others: list[Model]) -> Reals:
    if models[0].settings.distance != "predictions":
        return conceptual_distances([m.basis for m in models], [m.basis for m in others])
    return np.array([[_disagreement(model, other) for other in others] for model in models])


def _disagreement(first: Model, second: Model) -> float:
    """On the rows that either was trained on."""
    X = np.vstack([first.window[0], second.window[0]])
    return prediction_distances(first.predict(X)[None], second.predict(X)[None])[0, 0]
