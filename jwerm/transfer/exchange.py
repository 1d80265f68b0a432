"""Who is sent which model, and when. A model serves only rows that know all that it was sent on."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.transfer.models import ModelBatch, Models, StreamModel, numbers_of
from jwerm.transfer.pool import ModelPool, PoolRecord
from jwerm.transfer.settings import Settings


class SentModel(NamedTuple):
    """A model, and the stamp of the row after which its stream sent it to the others."""

    stamp: int
    model: StreamModel


class UsableModels(NamedTuple):
    """The models that a stream may use beside the one in force, with their clusters if needed."""

    batch: ModelBatch
    clusters: Int[np.ndarray, " models"] | None = None


def send(
    own: Sequence[StreamModel],
    horizon: int,
    sent: set[StreamModel],
    pool: ModelPool,
    settings: Settings,
) -> list[SentModel]:
    """List the models that a stream sends after a horizon.

    Args:
        own: The stream's models.
        horizon: That of the last step, which dealt with all earlier models.
        sent: The models that have been sent, which those in the list join.
        pool: The stream's own pool, for the sender's filter.
        settings: The run's settings.
    """
    found = []
    ready = sorted((m.local.sent, m.number, m) for m in own if m.local.sent is not None)
    for known, _, model in ready:
        if (stamp := model.stream.stamp_of(known)) <= horizon:
            continue
        if settings.sender_filter:
            pool.replace_with(stable_by(own, known)[-(settings.pool or len(own)) :])
            if _shares_a_cluster(model, sent, pool):
                continue
        sent.add(model)
        found.append(SentModel(stamp, model))
    return found


def _shares_a_cluster(model: StreamModel, others: set[StreamModel], pool: ModelPool) -> bool:
    if model not in pool.models:
        return False
    labels = dict(zip(pool.models, pool.clusters().tolist(), strict=True))
    return any(labels.get(other) == labels[model] for other in others)


def stable_by(models: Sequence[StreamModel], known: int) -> list[StreamModel]:
    """List the models that are stable once so many rows are known, the earliest to be so first."""
    stable = [(m.local.stable, m.number, m) for m in models if m.local.stable is not None]
    return [model for since, _, model in sorted(stable) if since <= known]


class ReceivedRecord(NamedTuple):
    """`ReceivedModels` as arrays. ``looked_at`` counts the sent models that it has been through."""

    pool: PoolRecord = PoolRecord()
    foreign: Int[np.ndarray, " foreign"] = np.empty(0, np.int64)
    looked_at: Int[np.ndarray, " 1"] = np.zeros(1, np.int64)


class ReceivedModels:
    """The paper's candidates: one stream keeps all that the others send."""

    def __init__(
        self,
        record: ReceivedRecord,
        models: Models,
        sent: Sequence[SentModel],
        receiver: int,
        settings: Settings,
    ) -> None:
        self.pool = ModelPool(settings).restored(record.pool, models)
        self._settings, self._sent, self._receiver = settings, sent, receiver
        self._looked_at = record.looked_at.item()
        self._foreign = models.numbered(record.foreign)

    def record(self) -> ReceivedRecord:
        """Give what the stream holds, as arrays."""
        looked_at = np.array([self._looked_at])
        return ReceivedRecord(self.pool.record(), numbers_of(self._foreign), looked_at)

    def at(
        self, horizon: int, stable: Sequence[StreamModel], local: StreamModel | None
    ) -> UsableModels:
        """Take in what had been sent by this horizon. Calls come in order of time.

        CS-Clust clusters those models with the stream's ``stable`` ones and its ``local`` one.
        """
        selection = self._settings.selection
        threshold = self._settings.cs_threshold
        arrived = bisect_right(self._sent, horizon, key=lambda each: each.stamp)
        arrivals, self._looked_at = self._sent[self._looked_at : arrived], arrived
        for _, model in arrivals:
            if model.origin == self._receiver:
                continue
            if selection != "cs-thresh" or self.pool.add_if_unlike(model, threshold):
                self._foreign.append(model)
        if selection != "cs-clust" or local is None:
            return UsableModels(ModelBatch(self._foreign))
        self.pool.replace_with(list(dict.fromkeys([*self._foreign, *stable, local])))
        return UsableModels(ModelBatch(self.pool.models), self.pool.clusters())


class SharedRecord(NamedTuple):
    """`SharedModels` as arrays.

    Attributes:
        pool: The latest pool.
        new: How many models have joined it since it was last clustered.
        calculations: How many distances were computed for each stream's models.
        versions: For each version of the pool, its stamp and its two ends in ``members``.
        members: The number and the cluster of each model in each version.
    """

    pool: PoolRecord = PoolRecord()
    new: Int[np.ndarray, " 1"] = np.zeros(1, np.int64)
    calculations: Int[np.ndarray, " streams"] = np.empty(0, np.int64)
    versions: Int[np.ndarray, "versions 3"] = np.empty((0, 3), np.int64)
    members: Int[np.ndarray, "members 2"] = np.empty((0, 2), np.int64)


class SharedModels:
    """The default's candidates: one bounded pool for all streams, so each distance is found once.

    It is clustered again once half of it is new. Until then a model joins its nearest's cluster.
    """

    def __init__(
        self, earlier: SharedRecord, models: Models, sent: Sequence[SentModel], settings: Settings
    ) -> None:
        """Add the models that have been ``sent`` since the earlier record."""
        self.pool = ModelPool(settings).restored(earlier.pool, models)
        self._settings, self._models = settings, models
        self._new = earlier.new.item()
        latest = earlier.members[len(earlier.members) - len(self.pool) :, 1]
        self._labels = dict(zip(self.pool.models, latest.tolist(), strict=True))
        self._offered: dict[int, UsableModels] = {}

        joined = len(models.by_stream) - len(earlier.calculations)
        calculations = np.pad(earlier.calculations, (0, joined))
        versions, members, end = [earlier.versions], [earlier.members], len(earlier.members)
        for stamp, together in groupby(sent, key=lambda each: each.stamp):
            for _, model in together:
                before = self.pool.calculations
                self._admit(model)
                calculations[model.origin] += self.pool.calculations - before
            versions.append(np.array([[stamp, end, end + len(self.pool)]]))
            members.append(np.column_stack([numbers_of(self.pool.models), self._clusters()]))
            end += len(self.pool)
        self.record = SharedRecord(
            self.pool.record(),
            np.array([self._new]),
            calculations,
            np.vstack(versions),
            np.vstack(members),
        )
        self._stamps = self.record.versions[:, 0].tolist()

    def at(self, horizon: int) -> UsableModels:
        """Give the pool as it stood at this horizon."""
        version = bisect_right(self._stamps, horizon)
        if version not in self._offered:
            start, end = self.record.versions[version - 1, 1:] if version else (0, 0)
            numbers, clusters = self.record.members[start:end].T
            batch = ModelBatch(self._models.numbered(numbers))
            is_clustered = self._settings.selection == "cs-clust"
            self._offered[version] = UsableModels(batch, clusters if is_clustered else None)
        return self._offered[version]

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

    def _clusters(self) -> Int[np.ndarray, " models"]:
        if self._settings.selection != "cs-clust":
            return np.zeros(len(self.pool), np.int64)
        models = self.pool.models
        if 2 * self._new >= len(models):
            self._labels = dict(zip(models, self.pool.clusters().tolist(), strict=True))
            self._new = 0
        return np.array([self._labels[model] for model in models])
