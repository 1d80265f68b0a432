"""Refits networks as rows arrive, each time from where they stood."""

from collections.abc import Collection

import numpy as np

from jwerm.common import progress
from jwerm.common.arrays import is_complete
from jwerm.common.ragged import Ragged
from jwerm.models.age_weights import AgeWeights
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.networks.trainer import NetworkTrainer
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights


class NetworkLearner(Learner):
    """The state holds each series' networks as a run of numbers, and the origin of their fit."""

    def __init__(self, trainer: NetworkTrainer, weights: Weights, setup: Setup) -> None:
        self._trainer, self.schemes = trainer, trainer.count
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)
        self.features = self.width = setup.features

    def init(self, groups: int) -> LearnerState:
        return self.empty(groups, Ragged.empty(np.empty(0), groups), np.zeros(groups, np.int64))

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        cells = state.summaries[0].each()[group]
        return self._trainer.sizes(cells) if cells.size else {}

    def restored(self, state: LearnerState) -> LearnerState:
        for cells in state.summaries[0].each():
            if cells.size:
                self._trainer.trouble(cells)  # Raises if they are not whole.
        return state

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """The user's own module cannot be given more inputs, so it is trained afresh."""
        state, (networks, fitted) = state.with_zeros(added), state.summaries
        if not self._trainer.own:
            cells = [self._trainer.widened(c, added) if c.size else c for c in networks.each()]
            return state._replace(summaries=(Ragged.of(cells), fitted))
        known = np.where(networks.counts > 0, state.used, 0)
        queries = Queries.blank(known, self.features)
        untrained = state._replace(summaries=self.init(len(known)).summaries)
        return self.step(untrained, Batch(None, queries, state.used))[0]

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries, end = state.receiving(batch), batch.queries, batch.fitted
        cells, fitted, whole = (
            state.summaries[0].each(),
            state.summaries[1].copy(),
            is_complete(queries.features),
        )
        predictions = Predictions.unfitted(self.schemes, len(whole), ["status"])
        for series, known, at in queries.origins():
            progress.report(at.start / len(whole))
            if known != fitted[series]:
                training_set = self._age_weights.training_set(state.rows_of(series, known), known)
                if len(training_set.targets) or cells[series].size:
                    cells[series] = self._trainer.fit(cells[series], training_set)
                fitted[series] = known
            if cells[series].size:
                asked = at.start + np.flatnonzero(whole[at])
                found = self._trainer.predict(cells[series], queries.features[asked])
                predictions.only[:, asked] = found
                np.asarray(predictions.status)[:, at] = self._trainer.trouble(cells[series])[
                    :, None
                ]
        if np.any(predictions.status):
            self.failure = "Training diverged; lower the learning rate."
        state = state._replace(summaries=(Ragged.of(cells), fitted), used=end)
        return state.without_oldest(
            self._age_weights.outlived(state, end), batch.finished
        ), predictions
