"""Fits the linear model under a convex loss other than the squared one, as rows arrive."""

from collections.abc import Collection
from itertools import product

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Scale, Unit
from jwerm.models import row_buffer, widening
from jwerm.models.age_weights import AgeWeights, refuse_signed, signed_error
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.linear.batches import is_refitted, scaled
from jwerm.models.linear.penalties import Penalties
from jwerm.models.model import Setup
from jwerm.numerics.layouts import Solution, moments_size
from jwerm.numerics.problems import ConvexBatch, ConvexSettings, LongRun, Predictions
from jwerm.weights import Grid, Weights

IMPATIENT = 1e300
"""A fit with this patience is renewed at every row."""
_FRESHER = 32  # Gains are measured against full history, so that waits less.
_NOT_CONVEX = "under which this loss need have no minimum; leave it out, or use the squared loss."


class ConvexLearner(Learner):
    """Each scheme is solved from its rows, starting at its last solution, which the state holds.

    Args:
        patience: A fit waits for one more new row for every so many that it holds.
        only: The places of the schemes to fit, if not all.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        patience: float = IMPATIENT,
        only: Integers | None = None,
    ) -> None:
        age_weights = AgeWeights(weights, setup.clock, setup.max_rows)
        refuse_signed(age_weights.weights, _NOT_CONVEX)
        self.features = self.width = setup.features
        self._age_weights, self._engine, self._loss = age_weights, setup.engine, setup.loss
        self._intercept, self._patience = intercept, patience
        self._profiles = Grid(*filter(is_refitted, age_weights.weights.families))
        described, profiles, measures = [], 0, list(product(Unit, Scale))
        for family in age_weights.weights.families:
            places = profiles + np.arange(len(family)) if is_refitted(family) else -1
            profiles += len(family) * is_refitted(family)
            measure = measures.index((family.unit, family.scale))
            fields = measure, age_weights.rate(family), age_weights.reach(family), places
            described.append(np.broadcast_arrays(*fields))
        table = np.hstack(described).repeat(len(penalties.ridge), axis=1)
        waits = np.full((len(age_weights.weights), len(penalties.ridge)), float(patience))
        whole = np.concatenate([family.forgets_nothing for family in age_weights.weights.families])
        waits[whole, 0] *= _FRESHER
        table = np.vstack([table, np.tile(penalties[:2], len(age_weights.weights)), waits.ravel()])
        table = table if only is None else table[:, only]
        self._settings, self.schemes = ConvexSettings._make(table[1:]), table.shape[1]
        self._groups = [
            (measures[int(k)], np.flatnonzero(table[0] == k)) for k in np.unique(table[0])
        ]
        self._anchored = bool(self._settings.anchor.any())

    def init(self, groups: int) -> LearnerState:
        # The last is the fit to full history, for the anchor.
        cells = np.zeros((groups, self.schemes + self._anchored, Solution.size(self.features + 1)))
        return self.empty(groups, cells, long_run=moments_size(self.features + 1) + 1)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        columns = self.features + 1 - added
        cells = widening.solutions(state.summaries[0], columns, added)
        long_run = widening.moments(state.long_run, columns, added)
        return state.with_zeros(added)._replace(summaries=(cells,), long_run=long_run)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        cells = self.schemes * (3 + self.features) + moments_size(self.features + 1)
        most = 2048 if self._patience > 1e6 else 8192
        return max(int(np.clip((1 << 22) // cells, 16, most)), 32 * (series - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries, end = state.receiving(batch), batch.queries, batch.fitted
        moments, *found = self._engine.long_run(
            state.long_run, state.block(queries, state.used, end)
        )
        block, cells = state.block(queries, state.first, end), state.summaries[0].copy()
        long_run = LongRun(found[0], found[1], None)
        oldest = self._age_weights.oldest(state, queries.known, ragged.owners(queries.counts))
        if queries.marked is not None:  # Beside the search, writing them all costs nothing.
            want = {*want, "coefficients"}
        predictions = Predictions.blank(self.schemes, len(oldest), self.features, {*want, "status"})
        if len(oldest):
            profiles = self._weights_by_age(int(block.known.max()))
            fits = ConvexBatch(self._loss, self._intercept, self._settings, profiles, oldest)
            if self._anchored:
                everything = ConvexSettings._make(
                    np.array([[0, 2.0**62, -1, 0, 0, self._patience]]).T
                )
                whole = fits._replace(intercept=True, settings=everything, blanks=False)
                cells[:, -1:], part = self._engine.minimise(
                    whole, cells[:, -1:], block, long_run, ["coefficients"]
                )
                long_run = long_run._replace(
                    anchors=np.nan_to_num(np.asarray(part.coefficients)[0])
                )
            for (unit, scale), schemes in self._groups:
                own = fits._replace(settings=ragged.select(self._settings, schemes))
                ticks = row_buffer.clock(
                    state.buffer, state.first, unit, scale, self._age_weights.clock
                )
                aged = block._replace(clock=ticks)
                cells[:, schemes], part = self._engine.minimise(
                    own, cells[:, schemes], aged, long_run, want
                )
                predictions.put(part, schemes)
        if queries.marked is not None and predictions.coefficients is not None:
            predictions = predictions._replace(marked=predictions.coefficients[:, queries.marked])
        if self._anchored:  # Full history outlives no row.
            dropped = self._age_weights.oldest(state, end, np.arange(len(end)))
        else:
            dropped = self._age_weights.outlived(state, end)
        state = state._replace(summaries=(cells,), long_run=moments, used=end)
        return state.without_oldest(dropped, batch.finished), predictions

    def _weights_by_age(self, rows: int) -> Reals:
        if not self._profiles.families:
            return np.zeros((0, 1))
        reach = max(family.reach for family in self._profiles.families)
        profiles = self._profiles(np.arange(max(min(reach, rows), 1), dtype=float))
        if (profiles < 0).any():
            raise signed_error(f"{self._profiles!r:.60}", _NOT_CONVEX)
        return scaled(profiles)
