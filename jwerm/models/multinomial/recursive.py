"""The default learner of classes, which cuts the rows into steps for `jwerm.numerics.softmax`.

A step ends with the time that brings the count of rows to a multiple of `ROWS_IN_STEP`, or past
one. So it never parts the rows of one time, and their order does not matter.
"""

from collections.abc import Collection

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.model import Setup
from jwerm.numerics.problems import Predictions, SoftmaxProblem, SoftmaxSummary
from jwerm.weights import Weights

ROWS_IN_STEP = 16
_MOST_PASSES = 4
_CELLS_OF_CLASS = 24
"""About how many numbers the pipeline holds for one class of one row."""


class RecursiveClasses(Learner):
    """It takes decays that count in steps. Its buffer begins with the last row that it learnt."""

    def __init__(self, weights: Weights, setup: Setup) -> None:
        self.features = self.width = setup.features
        self.schemes, self.outputs = len(weights), setup.classes
        self._rates = np.concatenate([family.rate for family in weights.families])
        self._engine = setup.engine

    def init(self, groups: int) -> LearnerState:
        columns = 1 + self.features
        fits = groups, self.schemes, self.outputs, columns
        summary = SoftmaxSummary(
            coefficients=np.zeros(fits),
            curvature=np.zeros((*fits, columns)),
            pull=np.zeros(fits),
            is_known=np.zeros((groups, self.outputs), bool),
            origin=np.zeros((groups, self.features)),
            sums=np.zeros((groups, 2, columns)),
            rows=np.zeros(groups),
            step=np.zeros(groups),
        )
        return self.empty(groups, *summary)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return self.with_new_classes(state.with_zeros(added))

    def with_new_classes(self, state: LearnerState) -> LearnerState:
        summaries = self.init(len(state.used)).summaries
        for new, old in zip(summaries, state.summaries, strict=True):
            new[tuple(map(slice, old.shape))] = old
        return state._replace(summaries=summaries)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        """A block's chances should stay in the cache, unless the state that it copies is larger."""
        of_row = self.outputs * _CELLS_OF_CLASS
        of_state = series * self.schemes * self.outputs * (1 + self.features) ** 2
        return max(max(self._engine.cells_in_block, of_state) // of_row, 256 * (abreast - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        learnt = np.where(state.first > 0, state.first + 1, 0)
        passes, reached = _steps(state, learnt)
        offset = ragged.starts(state.buffer.counts) - state.first
        has_more = batch.fitted > learnt
        end = learnt.copy()
        end[has_more] = reached[(offset + batch.fitted - 1)[has_more]]
        block = state.block(queries, learnt, end)._replace(clock=state.buffer.rows.step)
        summary, chances = self._engine.classify(
            SoftmaxProblem(self._rates, passes), SoftmaxSummary._make(state.summaries), block
        )
        state = state._replace(summaries=tuple(summary), used=batch.fitted)
        state = state.without_oldest(np.maximum(end - state.first - 1, 0), batch.finished)
        return state, Predictions(chances, np.zeros(chances.shape[:2], bool))


def _steps(state: LearnerState, learnt: Integers) -> tuple[Integers, Integers]:
    """Give each buffered row's ``passes``, and the count of rows at the last end of a step so far.

    One Newton step would waste the rows of a large time, so each doubling of them adds a pass.
    """
    rows, counts = state.buffer
    seen = ragged.counted_from(state.first + 1, counts)

    def at_last(flags: Flags) -> Integers:
        at = ragged.latest(flags, counts)
        return np.where(at < 0, ragged.spread(learnt, counts), seen[at])

    closed = at_last(ragged.closes(rows.step, counts)) // ROWS_IN_STEP
    ends = closed > ragged.previous(closed, counts, learnt // ROWS_IN_STEP)
    reached = at_last(ends)
    length = reached - ragged.previous(reached, counts, learnt)
    passes = np.frexp(length // ROWS_IN_STEP)[1].astype(np.int64)
    return ends * passes.clip(1, _MOST_PASSES), reached
