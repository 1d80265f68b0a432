"""Moves the fits of a random ReLU layer forward through time."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import progress, ragged
from jwerm.common.arrays import Integers
from jwerm.common.blas import one_blas_thread
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.relu import cadence
from jwerm.models.relu.fits import ReluFits
from jwerm.models.relu.layer import SCALING_ROWS, Scaling
from jwerm.models.relu.moments import TILE, Moments
from jwerm.models.relu.plan import Plan
from jwerm.models.relu.refitter import Refitter
from jwerm.models.relu.settings import ReluSettings
from jwerm.models.relu.state import GroupReader, ReluSummaries, Solution
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.problems import Predictions
from jwerm.numerics.relu import ReluFit
from jwerm.weights import Weights


class ReluLearner(Learner):
    """The learner of ``Basis("relu")``. A fit is a function of the rows that it knows.

    Args:
        weights: The grid.
        setup: The run's. Its first seed draws the layer, and the loss is always the squared one.
        settings: By default, an automatic size and the default ridge.
        own_cadence: Whether to answer each query from the latest refit of
            `jwerm.models.relu.cadence`, and not from all the rows that it may use.
    """

    overlaps = True

    def __init__(
        self,
        weights: Weights,
        setup: Setup,
        settings: ReluSettings | None = None,
        *,
        own_cadence: bool = False,
    ) -> None:
        self._plan = Plan(weights, setup, settings or ReluSettings(), own_cadence)
        self.features = self.width = setup.features
        self.schemes = len(weights) * self._plan.settings.crossings

    def init(self, groups: int) -> LearnerState:
        still = np.zeros(self.features)
        scaling = Scaling(np.zeros(self.features + 1), still, still, np.ones(()))
        like = Moments.of_no_rows(scaling, len(self._plan.rates), self._plan.settings.most_units())
        return self.empty(groups, *ReluSummaries.empty(groups, self.schemes, like.packed()))

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        # Each block copies every series' rows.
        return max(super().block_size(want, series, abreast), 32 * (series - 1))

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        return {"size": ReluSummaries._make(state.summaries).sizes[group].astype(float)}

    def fits(self, state: LearnerState) -> ReluFits:
        own, linear = ReluSummaries._make(state.summaries), 1 + self.features
        groups, (found, counts) = len(own.sizes), own.coefficients
        scalings = np.zeros((3, groups, self.schemes, self.features))
        scalings[:, counts > 0] = own.scalings.rows.swapaxes(0, 1)[:, :, None]
        coefficients = np.zeros((groups, self.schemes, linear + self._plan.settings.most_units()))
        coefficients[ragged.owners(counts), :, ragged.counted_from(0, counts)] = found
        is_fitted = (counts > 0)[:, None] & ~np.isnan(coefficients[..., 0])
        coefficients[~is_fitted] = 0
        mean, scale, rank = scalings
        return ReluFits(mean, scale, rank, coefficients, own.sizes, is_fitted, self._plan.seed)

    def latest_fit(self, state: LearnerState, group: int = 0) -> ReluFit | None:
        """Give the schemes' latest fit to a group, or None if the group has none."""
        solution = GroupReader(ReluSummaries._make(state.summaries)).solution(group)
        return None if solution is None else solution.fit(self._plan.seed)

    def next_refit(self, state: LearnerState) -> Int[np.ndarray, " groups"]:
        """Say for each group how many rows a query must know to be answered by a newer fit."""
        origins = ReluSummaries._make(state.summaries).origins
        return cadence.next_refit(origins) if self._plan.has_own_cadence else origins + 1

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        units = self._plan.settings.most_units()
        summaries = ReluSummaries._make(state.summaries).widened(added, units)
        return state.with_zeros(added)._replace(summaries=tuple(summaries))

    def restored(self, state: LearnerState) -> LearnerState:
        own = ReluSummaries._make(state.summaries)
        units = own.coefficients.counts - 1 - self.features
        has_solution, folded = own.coefficients.counts > 0, own.folded_rows
        is_sound = (
            (own.scalings.counts == has_solution)
            & (own.moments.counts <= 1)
            & (~has_solution | ((units >= 0) & (units <= self._plan.settings.most_units())))
            & (own.origins >= 0)
            & (own.origins <= state.used)
            & (folded <= state.used)
            & ((state.first <= folded) | (state.buffer.counts == 0))
        )
        if not is_sound.all():
            raise ValueError("its layer does not agree with its rows")
        return state

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        # An empty buffer takes the batch's own arrays, which the caller may go on to change.
        is_borrowed = not state.buffer.counts.any()
        state = state.receiving(batch)._replace(used=batch.fitted)
        summaries = ReluSummaries._make(state.summaries)
        predictions = Predictions.unfitted(self.schemes, len(batch.queries.known))
        if (busy := self._busy_groups(state, batch)).size:
            with one_blas_thread():
                summaries = self._advanced(state, batch, busy, predictions.only)
        outlived = self._outlived(state, summaries)
        state = state._replace(summaries=tuple(summaries.without(batch.finished)))
        if is_borrowed or outlived.any() or np.any(batch.finished):
            state = state.without_oldest(outlived, batch.finished)
        return state, predictions

    def _busy_groups(self, state: LearnerState, batch: Batch) -> Integers:
        """List the groups that have a query to answer, a refit to make or rows to fold."""
        summaries, queries = ReluSummaries._make(state.summaries), batch.queries
        asked = ragged.last(queries.known, queries.counts, np.zeros_like(state.used))
        if self._plan.has_own_cadence:
            is_due = np.maximum(asked, state.used) >= self.next_refit(state)
            is_asked = (asked > 0) & (summaries.origins > 0)
        else:
            is_due = state.used >= np.maximum(summaries.folded_rows + TILE, SCALING_ROWS + 1)
            is_asked = asked > 0
        return np.flatnonzero((is_due | is_asked) & (state.buffer.counts > 0))

    def _advanced(
        self,
        state: LearnerState,
        batch: Batch,
        groups: Integers,
        out: Float[np.ndarray, "schemes queries"],
    ) -> ReluSummaries:
        """Make some groups' refits, and write their predictions into ``out``."""
        plan, queries, old = self._plan, batch.queries, ReluSummaries._make(state.summaries)
        origins, sizes, reader = old.origins.copy(), old.sizes.copy(), GroupReader(old)
        solutions: dict[int, Solution] = {}
        moments: dict[int, Moments] = {}
        row_starts, query_starts = ragged.starts(state.buffer.counts), ragged.starts(queries.counts)
        is_finished = np.broadcast_to(batch.finished, origins.shape)
        folded = old.folded_rows
        for group in groups.tolist():
            at = slice(row_starts[group], row_starts[group] + state.buffer.counts[group])
            rows = BufferedRows._make(column[at] for column in state.buffer.rows)
            start, first, used = query_starts[group], int(state.first[group]), state.used[group]
            known = queries.known[start : start + queries.counts[group]]
            if plan.has_own_cadence:
                refits = cadence.refits(origins[group], known.max(initial=used), rows.time, first)
            else:
                refits = np.unique(known[known > origins[group]]).tolist()
            must_fold = not plan.has_own_cadence and used >= folded[group] + TILE
            before = reader.moments(group) if refits or must_fold else None
            refitter, solution = Refitter(plan, rows, first, before), reader.solution(group)

            edges = start + np.append(known.searchsorted([origins[group], *refits]), len(known))
            if solution is not None:
                self._answer(Solution._make(own[None] for own in solution), edges[:2], queries, out)
            done = 0
            for made in refitter.refits(np.array(refits, np.int64)):
                progress.report(edges[done + 1] / max(len(queries.known), 1))
                around, done = edges[done + 1 :][: len(made.sizes) + 1], done + len(made.sizes)
                origins[group], sizes[group] = refits[done - 1], made.sizes[-1]
                if made.solutions is not None:
                    self._answer(made.solutions, around, queries, out)
                    solution = made.solutions.last(sizes[group].max())
            if is_finished[group]:
                continue
            if must_fold:
                refitter.fold(used)
            if refits and solution is not None:
                solutions[group] = solution
            if refitter.moments is not None and refitter.moments is not before:
                moments[group] = refitter.moments.packed()
        return old._replace(origins=origins, sizes=sizes).with_refits(solutions, moments)

    def _answer(
        self,
        solutions: Solution,
        edges: Int[np.ndarray, " refits+1"],
        queries: Queries,
        out: Float[np.ndarray, "schemes queries"],
    ) -> None:
        """Write the predictions of the queries between each two edges, from one refit each."""
        if edges[-1] == edges[0]:
            return
        fits, at = solutions.fit(self._plan.seed), slice(edges[0], edges[-1])
        features = queries.features[at]
        out[:, at] = self._plan.engine.relu_predictions(fits, edges - at.start, features)

    def _outlived(self, state: LearnerState, summaries: ReluSummaries) -> Integers:
        """Count each group's rows in the buffer that are folded, and that no weighting needs."""
        plan, folded = self._plan, summaries.folded_rows
        outlived = np.maximum(np.minimum(folded - state.first, state.buffer.counts - 1), 0)
        if plan.others is not None and outlived.any():
            outlived = np.minimum(outlived, plan.others.outlived(state, state.used))
        return outlived
