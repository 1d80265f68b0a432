"""Refits networks as rows arrive, each time from where they stood."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common import progress
from jwerm.common.arrays import is_complete
from jwerm.common.ragged import Ragged
from jwerm.models.age_weights import AgeWeights
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.networks import masked
from jwerm.models.networks.trainer import NetworkTrainer
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights


class _NetworkSummaries(NamedTuple):
    """Names the state's summaries, which are saved by position and so stay a plain tuple there.

    Attributes:
        fits: Each group's flat `FitTable`, which is empty before its first fit.
        origins: How many rows each group had at its latest fit.
    """

    fits: Ragged[np.ndarray]
    origins: Int[np.ndarray, " groups"]


class NetworkLearner(Learner):
    """Trains each group's networks at each origin."""

    def __init__(self, trainer: NetworkTrainer, weights: Weights, setup: Setup) -> None:
        self.features = self.width = setup.features
        self.schemes = trainer.networks
        self._trainer = trainer
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)

    def init(self, groups: int) -> LearnerState:
        summaries = _NetworkSummaries(Ragged.empty(np.empty(0), groups), np.zeros(groups, np.int64))
        return self.empty(groups, *summaries)

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        cells = _NetworkSummaries._make(state.summaries).fits.each()[group]
        return self._trainer.sizes(cells) if cells.size else {}

    def restored(self, state: LearnerState) -> LearnerState:
        for cells in _NetworkSummaries._make(state.summaries).fits.each():
            if cells.size:
                self._trainer.require_whole(cells)
        return state

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """Train afresh, for the user's module cannot be given more inputs."""
        has_fits = _NetworkSummaries._make(state.summaries).fits.counts > 0
        queries = Queries.blank(np.where(has_fits, state.used, 0), self.features)
        untrained = state.with_zeros(added)._replace(summaries=self.init(len(has_fits)).summaries)
        state, _ = self.step(untrained, Batch(None, queries, state.used))
        return state

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        old = _NetworkSummaries._make(state.summaries)
        fits, origins = old.fits.each(), old.origins.copy()
        complete = is_complete(queries.features)
        predictions = Predictions.unfitted(self.schemes, len(complete), ["status"])
        status = np.asarray(predictions.status)
        for group, known, run in queries.origins():
            progress.report(run.start / len(complete))
            if known != origins[group]:
                training_set = self._age_weights.training_set(state.rows_of(group, known), known)
                if len(training_set.targets) or fits[group].size:
                    fits[group] = self._trainer.fit(fits[group], training_set)
                origins[group] = known
            if fits[group].size:
                at = run.start + np.flatnonzero(complete[run])
                predictions.only[:, at] = self._trainer.predict(fits[group], queries.features[at])
                status[:, run] = self._trainer.status(fits[group])[:, None]
        if status.any():
            self.failure = "Training diverged; lower the learning rate."
        summaries = _NetworkSummaries(Ragged.of(fits), origins)
        state = state._replace(summaries=tuple(summaries), used=batch.fitted)
        outlived = self._age_weights.outlived(state, batch.fitted)
        return state.without_oldest(outlived, batch.finished), predictions


class MLPLearner(NetworkLearner):
    """The learner of `jwerm.MLP`, whose networks need not start again when features are added."""

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        old = _NetworkSummaries._make(state.summaries)
        fits = [
            masked.widened(cells, self.schemes, self.features, added) if cells.size else cells
            for cells in old.fits.each()
        ]
        summaries = old._replace(fits=Ragged.of(fits))
        return state.with_zeros(added)._replace(summaries=tuple(summaries))
