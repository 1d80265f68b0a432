"""Refits networks as rows arrive, each time from where they stood."""

from collections.abc import Collection

import numpy as np

from jwerm.backends import Devices
from jwerm.common import progress
from jwerm.common.arrays import Flags, Integers, is_complete
from jwerm.common.ragged import Ragged
from jwerm.losses import Loss
from jwerm.models.age_weights import AgeWeights
from jwerm.models.learner import Learner, LearnerState, Queries
from jwerm.models.networks import Network
from jwerm.numerics.problems import Answers


class NetworkLearner(Learner):
    """The state holds each series' networks as a run of numbers, and the origin of their fit."""

    def __init__(
        self,
        network: Network,
        fading: AgeWeights,
        features: int,
        loss: Loss,
        seed: tuple[int, ...],
        devices: Devices,
    ) -> None:
        self._fading, self.features, self.width = fading, features, features
        self._learner = network.learner(loss, seed, features, len(fading.weights), devices)
        self.schemes = len(fading.weights) * len(network.settings(seed)["seed"])

    def start(self, series: int) -> LearnerState:
        return self._empty(series, Ragged.empty(np.empty(0), series), np.zeros(series, np.int64))

    def sizes(self, state: LearnerState, series: int) -> dict[str, np.ndarray]:
        cells = state.summaries[0].each()[series]
        return self._learner.sizes(cells) if cells.size else {}

    def restored(self, state: LearnerState) -> LearnerState:
        for cells in state.summaries[0].each():
            if cells.size:
                self._learner.trouble(cells)  # Raises if they are not whole.
        return state

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """The user's own module cannot be given more inputs, so it is trained afresh."""
        state, (networks, fitted) = state.with_zeros(added), state.summaries
        if not self._learner.own:
            cells = [self._learner.widened(c, added) if c.size else c for c in networks.each()]
            return state._replace(summaries=(Ragged.of(cells), fitted))
        known = np.where(networks.counts > 0, state.used, 0)
        queries = Queries(np.full((len(known), self.features), np.nan), known, 0 * known + 1)
        untrained = state._replace(summaries=self.start(len(known)).summaries)
        return self.advance(untrained, queries, state.used)[0]

    def advance(
        self,
        state: LearnerState,
        queries: Queries,
        end: Integers,
        keep: Collection[str] = (),
        finished: Flags | bool = False,
    ) -> tuple[LearnerState, Answers]:
        cells, fitted, whole = (
            state.summaries[0].each(),
            state.summaries[1].copy(),
            is_complete(queries.features),
        )
        answers = Answers.unfitted(self.schemes, len(whole), ["trouble"])
        for series, known, at in queries.origins():
            progress.report(at.start / len(whole))
            if known != fitted[series]:
                lesson = self._fading.lesson(state.rows_of(series, known), known)
                if len(lesson.targets) or cells[series].size:
                    cells[series] = self._learner.fit(cells[series], lesson)
                fitted[series] = known
            if cells[series].size:
                asked = at.start + np.flatnonzero(whole[at])
                found = self._learner.predict(cells[series], queries.features[asked])
                answers.predictions[:, asked] = found
                np.asarray(answers.trouble)[:, at] = self._learner.trouble(cells[series])[:, None]
        if np.any(answers.trouble):
            self.failure = "Training diverged; lower the learning rate."
        state = state._replace(summaries=(Ragged.of(cells), fitted), used=end)
        return state.without_oldest(self._fading.outlived(state, end), finished), answers
