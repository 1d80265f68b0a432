"""Who is sent which model, and when. A model sent at one time serves only rows at later times."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.transfer.models import ModelBatch, StreamModel
from jwerm.transfer.pool import ModelPool
from jwerm.transfer.settings import Settings


class SentModel(NamedTuple):
    """A model, and the time at which its stream sent it to the others."""

    time: int
    model: StreamModel


class UsableModels(NamedTuple):
    """The models that a stream may use beside the one in force, with their clusters if needed."""

    batch: ModelBatch
    clusters: Int[np.ndarray, " models"] | None = None


def send(
    models: Sequence[Sequence[StreamModel]], settings: Settings
) -> tuple[list[SentModel], Int[np.ndarray, " streams"]]:
    """List the models that are sent, in order of time, and count each sender's distances."""
    sent = []
    calculations = []
    for own in models:
        pool = ModelPool(settings)
        own_sent: set[StreamModel] = set()
        ready = sorted((m.local.sent, m.number, m) for m in own if m.local.sent is not None)
        for known, _, model in ready:
            if settings.sender_filter:
                most = settings.pool or len(own)
                pool.replace_with(stable_by(own, known)[-most:])
                if _shares_a_cluster(model, own_sent, pool):
                    continue
            own_sent.add(model)
            sent.append(SentModel(model.stream.time_of(known), model))
        calculations.append(pool.calculations)
    return sorted(sent, key=lambda each: each.time), np.array(calculations)


def _shares_a_cluster(model: StreamModel, others: set[StreamModel], pool: ModelPool) -> bool:
    if model not in pool.models:
        return False
    labels = dict(zip(pool.models, pool.clusters().tolist(), strict=True))
    return any(labels.get(other) == labels[model] for other in others)


def stable_by(models: Sequence[StreamModel], known: int) -> list[StreamModel]:
    """List the models that are stable once so many rows are known, the earliest to be so first."""
    stable = [(m.local.stable, m.number, m) for m in models if m.local.stable is not None]
    return [model for since, _, model in sorted(stable) if since <= known]


class ReceivedModels:
    """The paper's candidates: one stream keeps all that the others send."""

    def __init__(self, sent: Sequence[SentModel], receiver: int, settings: Settings) -> None:
        self.pool = ModelPool(settings)
        self._settings = settings
        self._waiting = [each for each in reversed(sent) if each.model.origin != receiver]
        self._foreign: list[StreamModel] = []

    def before(
        self, time: int, stable: Sequence[StreamModel], local: StreamModel | None
    ) -> UsableModels:
        """Take in what was sent before this time. Calls come in order of time.

        CS-Clust clusters those models with the stream's ``stable`` ones and its ``local`` one.
        """
        selection = self._settings.selection
        threshold = self._settings.cs_threshold
        while self._waiting and self._waiting[-1].time < time:
            model = self._waiting.pop().model
            if selection != "cs-thresh" or self.pool.add_if_unlike(model, threshold):
                self._foreign.append(model)
        if selection != "cs-clust" or local is None:
            return UsableModels(ModelBatch(self._foreign))
        self.pool.replace_with(list(dict.fromkeys([*self._foreign, *stable, local])))
        return UsableModels(ModelBatch(self.pool.models), self.pool.clusters())


class SharedModels:
    """The default's candidates: one bounded pool for all streams, so each distance is found once.

    It is clustered again once half of it is new. Until then a model joins its nearest's cluster.

    Attributes:
        pool: The pool after the last model was sent.
        calculations: How many distances were computed for each stream's models.
    """

    def __init__(self, sent: Sequence[SentModel], streams: int, settings: Settings) -> None:
        self.pool = ModelPool(settings)
        self.calculations = np.zeros(streams, np.int64)
        self._settings = settings
        self._times: list[int] = []
        self._candidates = [UsableModels(ModelBatch(()), np.empty(0, np.int64))]
        self._labels: dict[StreamModel, int] = {}
        self._new = 0
        for time, together in groupby(sent, key=lambda each: each.time):
            for _, model in together:
                before = self.pool.calculations
                self._admit(model)
                self.calculations[model.origin] += self.pool.calculations - before
            self._times.append(time)
            self._candidates.append(UsableModels(ModelBatch(self.pool.models), self._clusters()))

    def before(self, time: int) -> UsableModels:
        """Give the pool as it stood before this time."""
        return self._candidates[bisect_left(self._times, time)]

    def _admit(self, model: StreamModel) -> None:
        pool, settings = self.pool, self._settings
        if settings.selection != "cs-thresh":
            pool.add(model)
        elif not pool.add_if_unlike(model, settings.cs_threshold):
            return
        if settings.selection == "cs-clust" and len(pool.models) > 1:
            nearest = pool.models[pool.distances[-1, :-1].argmin()]
            self._labels[model] = self._labels.get(nearest, 0)
        self._new += 1
        if settings.pool is not None and len(pool.models) > settings.pool:
            pool.remove(pool.most_redundant())

    def _clusters(self) -> Int[np.ndarray, " models"] | None:
        if self._settings.selection != "cs-clust":
            return None
        models = self.pool.models
        if 2 * self._new >= len(models):
            self._labels = dict(zip(models, self.pool.clusters().tolist(), strict=True))
            self._new = 0
        return np.array([self._labels[model] for model in models])
