"""Moves a grid of Kalman filters forward, for every series of a panel."""

from collections.abc import Collection

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.durations import Duration
from jwerm.common.ragged import Ragged
from jwerm.models.kalman.steps import Steps
from jwerm.models.kalman.traced import KalmanFits
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.model import Setup
from jwerm.numerics.kalman import Estimate, FilterState
from jwerm.numerics.problems import FilterProblem, Predictions, SweepBlock


class KalmanLearner(Learner):
    """Its one summary is a flat `FilterState` for each group that has had a complete row.

    The times in its buffer are the ticks of its `Steps`.
    """

    def __init__(self, problem: FilterProblem, setup: Setup, per: Duration | None = None) -> None:
        self.problem, self._engine, self._steps = problem, setup.engine, Steps(setup.clock, per)
        self.overlaps = setup.engine.overlaps
        self.features = self.width = setup.features
        self.schemes = len(problem.settings.level)

    def init(self, groups: int) -> LearnerState:
        like = np.empty((0, FilterState.size(self.features, self.schemes)))
        return self.empty(groups, Ragged.empty(like, groups))

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        cells = self.schemes * (1 + ("coefficients" in want) * (1 + self.features))
        return max(min(self._engine.cells_in_block // cells, 1 << 15), 64, 32 * (series - 1))

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        cells, counts = state.summaries[0]
        if not len(cells):
            return state.with_zeros(added)._replace(summaries=self.init(len(counts)).summaries)
        units, mean, covariance = FilterState.unpacked(cells, self.features - added)
        same, more = (0, 0), (0, added)
        wider = FilterState(
            units._make(np.pad(own, (same, more)) if own.ndim > 1 else own for own in units),
            np.pad(mean, (same, same, more)),
            np.pad(covariance, (same, same, more, more)),
        )
        return state.with_zeros(added)._replace(summaries=(Ragged(wider.packed(), counts),))

    def restored(self, state: LearnerState) -> LearnerState:
        if (state.summaries[0].counts > 1).any():
            raise ValueError("its filters do not agree with its rows")
        return state

    def fits(self, state: LearnerState) -> KalmanFits:
        cells = _of_all(state.summaries[0], np.ones(len(state.used), bool))
        estimate = Estimate.of(jax.tree.map(np.asarray, FilterState.unpacked(cells, self.features)))
        return KalmanFits.of(self.problem, estimate)

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch, self._steps.ticks), batch.queries
        ticks, counts = state.buffer.rows.time, state.buffer.counts
        block = state.block(queries, state.used, batch.fitted)
        block = block._replace(gaps=self._steps.between(ragged.gaps(ticks, counts)))
        if "coefficients" in want:
            block = block._replace(marked=np.ones(len(queries.known), bool))
        newest = (
            queries.known - 1 + ragged.spread(ragged.starts(counts) - state.first, queries.counts)
        )
        ahead = self._steps.ahead(queries, ticks, newest)

        has_rows = ragged.sizes(ragged.owners(counts)[block.weights > 0], len(counts)) > 0
        is_started = has_rows | (state.summaries[0].counts > 0)
        cells, predictions = self._run(
            _of_all(state.summaries[0], is_started), is_started, block, ahead
        )
        if "coefficients" in want:
            every = predictions.marked
            some = None if queries.marked is None or every is None else every[:, queries.marked]
            predictions = predictions._replace(coefficients=every, marked=some)

        state = state._replace(
            summaries=(Ragged(cells, is_started * np.int64(1)),), used=batch.fitted
        )
        outlived = np.maximum(batch.fitted - state.first - 1, 0)
        return state.without_oldest(outlived, batch.finished), predictions

    def _run(
        self, cells: np.ndarray, is_started: np.ndarray, block: SweepBlock, ahead: np.ndarray
    ) -> tuple[np.ndarray, Predictions]:
        """Run the groups that have started. The others' queries have no fit."""
        if is_started.all():
            return self._engine.filter(self.problem, cells, block, ahead)
        predictions = Predictions.unfitted(self.schemes, len(ahead))
        is_asked = is_started.repeat(block.spans.queries)
        marked = block.marked
        if marked is not None:
            shape = self.schemes, marked.sum(), 1 + self.features
            predictions = predictions._replace(marked=np.full(shape, np.nan))
        if not is_started.any():
            return cells, predictions
        spans, at = ragged.select(block.spans, np.flatnonzero(is_started)), np.flatnonzero(is_asked)
        part = block._replace(
            spans=spans._replace(query=ragged.starts(spans.queries)),
            queries=block.queries[at],
            known=block.known[at],
            marked=ragged.select(marked, at),
        )
        cells, found = self._engine.filter(self.problem, cells, part, ahead[at])
        predictions.values[:, at] = found.values
        if marked is not None and predictions.marked is not None:
            predictions.marked[:, is_asked[marked]] = found.marked
        return cells, predictions


def _of_all(kept: Ragged[np.ndarray], is_wanted: np.ndarray) -> np.ndarray:
    """Give the wanted groups' states, with zeros for one that has had no rows."""
    cells, counts = kept
    if len(cells) == is_wanted.sum():
        return cells
    every = np.zeros((is_wanted.sum(), cells.shape[1]))
    every[counts[is_wanted] > 0] = cells
    return every
