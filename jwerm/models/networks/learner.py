"""Refits networks as rows arrive, each time from where they stood."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jwerm.common import progress
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.models.age_weights import AgeWeights
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.networks import masked
from jwerm.models.networks.architecture import NetworkFit
from jwerm.models.networks.fits import FitTable
from jwerm.models.networks.grid_fits import NetworkFits
from jwerm.models.networks.parameters import one_of
from jwerm.models.networks.trainer import NetworkTrainer, places_of
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights


class _NetworkSummaries(NamedTuple):
    """Unpacks the state's summaries, which are each module's fits and then the origins.

    Attributes:
        fits: For each module, each group's flat `FitTable`, which is empty before its first fit.
        origins: How many rows each group had at its latest fit.
    """

    fits: list[list[Reals]]
    origins: Int[np.ndarray, " groups"]

    @classmethod
    def of(cls, state: LearnerState) -> Self:
        *fits, origins = state.summaries
        return cls([own.each() for own in fits], origins.copy())

    def packed(self) -> tuple:
        return *map(Ragged.of, self.fits), self.origins


class NetworkLearner(Learner):
    """Trains each group's networks at each origin. It has a trainer for each module."""

    def __init__(self, trainers: Sequence[NetworkTrainer], weights: Weights, setup: Setup) -> None:
        self.features = self.width = setup.features
        self.schemes = sum(trainer.networks for trainer in trainers)
        self.outputs = setup.loss.outputs
        self._loss = setup.loss
        self._trainers, self._places = trainers, places_of(trainers)
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)

    def init(self, groups: int) -> LearnerState:
        fits = [Ragged.empty(np.empty(0), groups) for _ in self._trainers]
        return self.empty(groups, *fits, np.zeros(groups, np.int64))

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        cells = _NetworkSummaries.of(state).fits[0][group]
        return self._trainers[0].sizes(cells) if cells.size else {}

    def restored(self, state: LearnerState) -> LearnerState:
        for trainer, fits in zip(self._trainers, _NetworkSummaries.of(state).fits, strict=True):
            for cells in filter(len, fits):
                trainer.read(cells)
        return state

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """Train afresh, for the user's module cannot be given more inputs."""
        has_fits = state.summaries[0].counts > 0
        queries = Queries.blank(np.where(has_fits, state.used, 0), self.features)
        untrained = state.with_zeros(added)._replace(summaries=self.init(len(has_fits)).summaries)
        state, _ = self.step(untrained, Batch(None, queries, state.used))
        return state

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        fits, origins = summaries = _NetworkSummaries.of(state)
        predictions = Predictions.unfitted(
            self.schemes, len(queries.known), ["status"], self.outputs
        )
        status, everything = np.asarray(predictions.status), np.arange(self.schemes)
        for group, known, run in queries.origins():
            progress.report(run.start / len(queries.known))
            if known != origins[group]:
                training_set = self._age_weights.training_set(state.rows_of(group, known), known)
                for trainer, own in zip(self._trainers, fits, strict=True):
                    if len(training_set.targets) or own[group].size:
                        own[group] = trainer.fit(own[group], training_set)
                origins[group] = known
            tables = [own[group] for own in fits]
            self._predict(tables, queries.features[run], everything, predictions.values[:, run])
            for trainer, places, cells in zip(self._trainers, self._places, tables, strict=True):
                status[places, run] = trainer.status(cells)[:, None] if cells.size else 0
        if status.any():
            self.failure = "Training diverged; lower the learning rate."
        state = state._replace(summaries=summaries.packed(), used=batch.fitted)
        outlived = self._age_weights.outlived(state, batch.fitted)
        return state.without_oldest(outlived, batch.finished), predictions

    def answer(
        self, state: LearnerState, queries: Queries, schemes: Integers, want: Collection[str] = ()
    ) -> Predictions:
        fits = _NetworkSummaries.of(state).fits
        predictions = Predictions.unfitted(len(schemes), len(queries.known), (), self.outputs)
        for group, _, run in queries.origins():
            tables = [own[group] for own in fits]
            self._predict(tables, queries.features[run], schemes, predictions.values[:, run])
        return predictions

    def fits(self, state: LearnerState) -> NetworkFits:
        fits = list(map(_stacked, self._trainers, _NetworkSummaries.of(state).fits))
        return NetworkFits.of(
            fits, [own.size.max(axis=0) for own in fits], self._places, self._loss
        )

    def _predict(
        self,
        tables: list[Reals],
        features: Float[np.ndarray, "rows features"],
        schemes: Integers,
        out: Float[np.ndarray, "schemes rows outputs"],
    ) -> None:
        """Write some schemes' predictions of the complete rows, from each module's fits."""
        rows = np.flatnonzero(is_complete(features))
        for trainer, places, cells in zip(self._trainers, self._places, tables, strict=True):
            if cells.size and (asked := np.flatnonzero(np.isin(schemes, places))).size:
                networks = places.searchsorted(schemes[asked])
                out[np.ix_(asked, rows)] = trainer.predict(cells, features[rows], networks)


class MLPLearner(NetworkLearner):
    """The learner of `jwerm.MLP`, whose networks need not start again when features are added."""

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        summaries, (trainer,) = _NetworkSummaries.of(state), self._trainers
        like = trainer.plan.program.architecture
        assert isinstance(like, masked.PaddedMLP)
        for group, cells in enumerate(fits := summaries.fits[0]):
            if cells.size:
                old = FitTable.read(
                    cells, self.schemes, replace(like, features=like.features - added)
                )
                fits[group] = masked.widened(old, added).cells.ravel()
        return state.with_zeros(added)._replace(summaries=summaries.packed())


def _stacked(trainer: NetworkTrainer, tables: list[Reals]) -> NetworkFit:
    """Stack the groups' fits of one module, in an architecture that holds them all."""
    blank = FitTable.blank(trainer.networks, trainer.plan.program.architecture)
    blank.sizes[:] = 1
    fits = [(trainer.read(cells) if cells.size else blank).fits for cells in tables]
    architecture = blank.architecture.fitting(np.vstack([own.size for own in fits]))

    def relaid(own: NetworkFit) -> NetworkFit:
        if own.architecture == architecture:
            return own
        each = [architecture.holding(one_of(own, at)) for at in range(trainer.networks)]
        return replace(own, architecture=architecture, variables=np.stack(each))

    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(relaid, fits))
