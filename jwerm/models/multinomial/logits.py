"""Turns a network's outputs into the chances of the classes that it has met."""

from collections.abc import Collection

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_complete
from jwerm.errors import InputError
from jwerm.losses.multinomial import softmax
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Predictions

_NEVER = 2**62


class FromLogits(Learner):
    """The network has a fixed number of outputs, so its fits do not depend on classes to come.

    The last summary says how many rows each group had before each output's class first came.
    """

    def __init__(self, network: Learner, classes: int) -> None:
        self.features, self.width, self.schemes = network.features, network.width, network.schemes
        self.outputs, self._network = classes, network

    def init(self, groups: int) -> LearnerState:
        return _joined(self._network.init(groups), np.full((groups, self._network.outputs), _NEVER))

    def restored(self, state: LearnerState) -> LearnerState:
        return _joined(self._network.restored(_inner(state)), state.summaries[-1])

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return _joined(self._network.widened(_inner(state), added), state.summaries[-1])

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        return self._network.sizes(_inner(state), group)

    def fits(self, state: LearnerState) -> Fits:
        raise InputError(
            "Under the multinomial loss a network does not give its parameters, and cannot be "
            "traced; train it on a VectorLoss for that."
        )

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        met = state.summaries[-1].copy()
        if batch.rows is not None:
            rows, counts = batch.rows
            at = np.flatnonzero(is_complete(rows.values) & (rows.weights > 0))
            places = ragged.counted_from(state.first + state.buffer.counts, counts)
            cells = ragged.owners(counts)[at], rows.values[at, -1].astype(np.int64)
            np.minimum.at(met, cells, places[at])
        after, logits = self._network.step(_inner(state), batch, want)
        self.failure = self._network.failure
        return _joined(after, met), self._chances(logits, met, batch.queries)

    def answer(
        self, state: LearnerState, queries: Queries, schemes: Integers, want: Collection[str] = ()
    ) -> Predictions:
        logits = self._network.answer(_inner(state), queries, schemes, want)
        return self._chances(logits, state.summaries[-1], queries)

    def _chances(self, logits: Predictions, met: Integers, queries: Queries) -> Predictions:
        is_met = met[ragged.owners(queries.counts), : self.outputs] < queries.known[:, None]
        is_met |= ~is_met.any(axis=1, keepdims=True)  # There is no fit, and the logits are NaN.
        return logits._replace(values=softmax(logits.values[..., : self.outputs], is_met))


def _inner(state: LearnerState) -> LearnerState:
    return state._replace(summaries=state.summaries[:-1])


def _joined(state: LearnerState, met: Integers) -> LearnerState:
    return state._replace(summaries=(*state.summaries, met))
