"""Fits the linear model under a convex loss other than the squared one, as rows arrive."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.models import row_buffer, widening
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.linear.convex_schemes import AT_EVERY_ROW, ConvexSchemes, Refits
from jwerm.models.linear.convex_traced import ConvexFits
from jwerm.models.linear.penalties import Penalties
from jwerm.models.model import Setup
from jwerm.numerics.convex import for_any_precision
from jwerm.numerics.layouts import Solution, moments_size
from jwerm.numerics.problems import ConvexProblem, LongRun, Predictions, SweepBlock
from jwerm.weights import Weights


class ConvexLearner(Learner):
    """Solves each scheme from its rows, starting at its last solution.

    The state's one summary holds those solutions. If any scheme has an anchor, a fit to full
    history comes after them.

    Args:
        weights: The grid.
        penalties: The settings that it is crossed with.
        intercept: Whether to fit one.
        setup: The run's.
        refits: How often fits are made, and from how many rows.
        only: The places of the schemes to fit, if not all.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        refits: Refits = AT_EVERY_ROW,
        only: Integers | None = None,
    ) -> None:
        self._schemes = schemes = ConvexSchemes(weights, penalties, setup, refits, only)
        self.schemes = len(schemes)
        self.features = self.width = setup.features
        self._engine = setup.engine
        # The user's own function is called only on the user's thread.
        self.overlaps = setup.engine.overlaps and setup.loss.form is not None
        self._loss = setup.loss
        self._intercept = intercept
        self._age_weights = schemes.age_weights
        self._settings = {key: schemes.settings(own) for key, own in schemes.by_measure.items()}

    def init(self, groups: int) -> LearnerState:
        fits = self.schemes + 1 if self._schemes.is_anchored else self.schemes
        solutions = np.zeros((groups, fits, Solution.size(self.features + 1)))
        return self.empty(groups, solutions, long_run=moments_size(self.features + 1) + 1)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        (solutions,) = state.summaries
        columns = self.features + 1 - added
        return state.with_zeros(added)._replace(
            summaries=(widening.solutions(solutions, columns, added),),
            long_run=widening.moments(state.long_run, columns, added),
        )

    def fits(self, state: LearnerState) -> ConvexFits:
        (cells,) = state.summaries
        solutions = Solution.of(cells[:, : self.schemes], self.features + 1)
        return ConvexFits(for_any_precision(solutions), self._loss, self._intercept)

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        cells_per_row = self.schemes * (3 + self.features) + moments_size(self.features + 1)
        return max(int(np.clip((1 << 22) // cells_per_row, 16, 8192)), 32 * (series - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state = state.receiving(batch)
        queries, end = batch.queries, batch.fitted
        (solutions,) = state.summaries
        solutions = solutions.copy()
        new_rows = state.block(queries, state.used, end)
        moments, covariance, mean_weight = self._engine.long_run(state.long_run, new_rows)
        count = len(queries.known)
        predictions = Predictions.blank(self.schemes, count, self.features, {*want, "status"})
        if queries.marked is not None:
            shape = self.schemes, queries.marked.sum(), 1 + self.features
            predictions = predictions._replace(marked=np.empty(shape))
        if count:
            block = state.block(queries, state.first, end)
            groups = ragged.owners(queries.counts)
            fits = ConvexProblem(
                self._loss,
                self._intercept,
                self._schemes.full_history,
                profiles=self._schemes.profiles(int(block.known.max())),
                oldest=self._age_weights.beyond_max_rows(state, queries.known, groups),
            )
            long_run = LongRun(covariance, mean_weight, anchors=None)
            if self._schemes.is_anchored:
                solutions[:, -1:], anchors = self._anchors(fits, solutions[:, -1:], block, long_run)
                long_run = long_run._replace(anchors=anchors)
            for (unit, scale), schemes in self._schemes.by_measure.items():
                some = fits._replace(settings=self._settings[unit, scale])
                clock = self._age_weights.clock
                ticks = row_buffer.clock(state.buffer, state.first, unit, scale, clock)
                solutions[:, schemes], part = self._engine.minimise(
                    some, solutions[:, schemes], block._replace(clock=ticks), long_run, want
                )
                predictions.put(part, schemes)
        if self._schemes.is_anchored:  # The fit to full history needs every row that it is allowed.
            outlived = self._age_weights.beyond_max_rows(state, end)
        else:
            outlived = self._age_weights.outlived(state, end)
        state = state._replace(summaries=(solutions,), long_run=moments, used=end)
        return state.without_oldest(outlived, batch.finished), predictions

    def _anchors(
        self,
        fits: ConvexProblem,
        solution: Float[np.ndarray, "groups 1 cells"],
        block: SweepBlock,
        long_run: LongRun,
    ) -> tuple[Float[np.ndarray, "groups 1 cells"], Float[np.ndarray, "queries 1+features"]]:
        """Fit full history with no penalty. Give its new solution, and its coefficients."""
        fit, block = fits._replace(intercept=True, blanks=False), block._replace(marked=None)
        solution, found = self._engine.minimise(fit, solution, block, long_run, ["coefficients"])
        return solution, np.nan_to_num(np.asarray(found.coefficients)[0])
