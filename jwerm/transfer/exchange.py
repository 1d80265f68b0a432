"""Who is sent which model, and when. A model sent at one time serves only rows at later times."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.transfer.models import Lineup, Model
from jwerm.transfer.pool import Pool
from jwerm.transfer.settings import Settings

OWN_MODELS = 12
"""Beside the shared pool, a stream keeps so many of its own latest stable models."""


class Parcel(NamedTuple):
    time: int
    model: Model


class Offer(NamedTuple):
    """The models that a stream may use, beside the one in force."""

    lineup: Lineup
    clusters: Integers | None = None


def post(models: Sequence[Sequence[Model]], settings: Settings) -> tuple[list[Parcel], Integers]:
    """The models that are sent, in order of time; and each sender's distance calculations."""
    parcels, calculations = [], []
    for own in models:
        pool, sent = Pool(settings), set()
        ready = sorted((m.local.sent, m.number, m) for m in own if m.local.sent is not None)
        for known, _, model in ready:
            if settings.sender_filter:
                pool.become(stable_by(own, known)[-(settings.pool or len(own)) :])
                if model in pool.models:
                    labels = dict(zip(pool.models, pool.clusters().tolist(), strict=True))
                    if any(labels.get(other) == labels[model] for other in sent):
                        continue
            sent.add(model)
            parcels.append(Parcel(model.stream.time_of(known), model))
        calculations.append(pool.calculations)
    return sorted(parcels, key=lambda parcel: parcel.time), np.array(calculations)


def stable_by(models: Sequence[Model], known: int) -> list[Model]:
    """In the order in which they became so."""
    stable = [(m.local.stable, m.number, m) for m in models if m.local.stable is not None]
    return [model for since, _, model in sorted(stable) if since <= known]


class Inbox:
    """The paper's supply: one stream keeps all that the others send."""

    def __init__(self, parcels: Sequence[Parcel], receiver: int, settings: Settings) -> None:
        self._waiting = [parcel for parcel in reversed(parcels) if parcel.model.origin != receiver]
        self._settings, self.pool = settings, Pool(settings)
        self._foreign: list[Model] = []

    def collect(self, time: int, stable: Sequence[Model], local: Model | None) -> Offer:
        """Take in what was sent before this time. Calls come in order of time."""
        selection, threshold = self._settings.selection, self._settings.cs_threshold
        while self._waiting and self._waiting[-1].time < time:
            model = self._waiting.pop().model
            if selection != "cs-thresh" or self.pool.add_if_unlike(model, threshold):
                self._foreign.append(model)
        if selection != "cs-clust" or local is None:
            return Offer(Lineup(self._foreign))
        self.pool.become(list(dict.fromkeys([*self._foreign, *stable, local])))
        return Offer(Lineup(self.pool.models), self.pool.clusters())


class Library:
    """The default's supply: one bounded pool for all streams, so each distance is computed once.

    It is clustered again once half of it is new. Until then a model joins its nearest's cluster.
    """

    def __init__(self, parcels: Sequence[Parcel], streams: int, settings: Settings) -> None:
        self._settings, self.pool = settings, Pool(settings)
        self._times, self._offers = [], [Offer(Lineup(()), np.empty(0, np.int64))]
        self._labels: dict[Model, int] = {}
        self._new, self.calculations = 0, np.zeros(streams, np.int64)
        for at, (time, model) in enumerate(parcels):
            before = self.pool.calculations
            self._admit(model)
            self.calculations[model.origin] += self.pool.calculations - before
            if at + 1 == len(parcels) or parcels[at + 1].time > time:
                self._times.append(time)
                self._offers.append(Offer(Lineup(self.pool.models), self._clusters()))

    def before(self, time: int) -> Offer:
        return self._offers[bisect_left(self._times, time)]

    def _admit(self, model: Model) -> None:
        pool, settings = self.pool, self._settings
        if settings.selection != "cs-thresh":
            pool.add(model)
        elif not pool.add_if_unlike(model, settings.cs_threshold):
            return
        if settings.selection == "cs-clust" and len(pool.models) > 1:
            nearest = pool.models[pool.distances[-1, :-1].argmin()]
            self._labels[model] = self._labels.get(nearest, 0)
        self._new += 1
        if len(pool.models) > (settings.pool or np.inf):
            pool.remove(pool.most_redundant())

    def _clusters(self) -> Integers | None:
        if self._settings.selection != "cs-clust":
            return None
        models = self.pool.models
        if 2 * self._new >= len(models):
            self._labels = dict(zip(models, self.pool.clusters().tolist(), strict=True))
            self._new = 0
        return np.array([self._labels[model] for model in models])
