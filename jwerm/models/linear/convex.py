"""Fits the linear model under a convex loss other than the squared one, as rows arrive."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.models import row_buffer, widening
from jwerm.models.age_weights import FOREVER, AgeWeights, refuse_signed, signed_error
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.linear.penalties import Penalties
from jwerm.models.linear.scheme_sets import AGE_MEASURES, is_refitted, normalised, profile_places
from jwerm.models.model import Setup
from jwerm.numerics.layouts import Solution, moments_size
from jwerm.numerics.problems import ConvexProblem, ConvexSettings, LongRun, Predictions, SweepBlock
from jwerm.weights import Grid, Weights

REFIT_AT_EVERY_ROW = 1e300
"""The patience of a fit that never waits."""
_BASELINE_FRESHNESS = 32
"""Gains are measured against the fit to full history, which is renewed so many times as often."""
_NOT_CONVEX = "under which this loss need have no minimum; leave it out, or use the squared loss."


class ConvexLearner(Learner):
    """Solves each scheme from its rows, starting at its last solution.

    The state's one summary holds those solutions. If any scheme has an anchor, a fit to full
    history comes after them.

    Args:
        weights: The grid.
        penalties: The settings that it is crossed with.
        intercept: Whether to fit one.
        setup: The run's.
        patience: A fit waits for one more new row for every so many that it holds.
        only: The places of the schemes to fit, if not all.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        intercept: bool,
        setup: Setup,
        patience: float = REFIT_AT_EVERY_ROW,
        only: Integers | None = None,
    ) -> None:
        refuse_signed(weights, _NOT_CONVEX)
        self.features = self.width = setup.features
        self._engine = setup.engine
        self._loss = setup.loss
        self._intercept = intercept
        self._patience = patience
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)
        self._profiles = Grid(*filter(is_refitted, weights.families))

        chosen = slice(None) if only is None else only
        self._settings = ragged.select(self._crossed(weights, penalties), chosen)
        self._is_anchored = bool(self._settings.anchor.any())
        by_family = [AGE_MEASURES.index((family.unit, family.scale)) for family in weights.families]
        counts = [len(family) * len(penalties.ridge) for family in weights.families]
        measures = np.repeat(by_family, counts)[chosen]
        self._schemes_by_measure = {
            AGE_MEASURES[measure]: np.flatnonzero(measures == measure)
            for measure in np.unique(measures)
        }
        self.schemes = len(measures)

    def _crossed(self, weights: Weights, penalties: Penalties) -> ConvexSettings:
        """Give the settings of every weighting under every penalty."""
        families, settings = weights.families, len(penalties.ridge)

        def by_scheme(by_family: list[np.ndarray]) -> Float[np.ndarray, " schemes"]:
            return np.concatenate(by_family, dtype=float).repeat(settings)

        patience = np.full((len(weights), settings), float(self._patience))
        forgets_nothing = np.concatenate([family.forgets_nothing for family in families])
        patience[forgets_nothing, 0] *= _BASELINE_FRESHNESS
        return ConvexSettings(
            rate=by_scheme([self._age_weights.rate(family) for family in families]),
            reach=by_scheme([self._age_weights.reach(family) for family in families]),
            profile=by_scheme(profile_places(weights)),
            ridge=np.tile(penalties.ridge, len(weights)).astype(float),
            anchor=np.tile(penalties.anchor, len(weights)).astype(float),
            patience=patience.ravel(),
        )

    def init(self, groups: int) -> LearnerState:
        fits = self.schemes + 1 if self._is_anchored else self.schemes
        solutions = np.zeros((groups, fits, Solution.size(self.features + 1)))
        return self.empty(groups, solutions, long_run=moments_size(self.features + 1) + 1)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        (solutions,) = state.summaries
        columns = self.features + 1 - added
        return state.with_zeros(added)._replace(
            summaries=(widening.solutions(solutions, columns, added),),
            long_run=widening.moments(state.long_run, columns, added),
        )

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        cells_per_row = self.schemes * (3 + self.features) + moments_size(self.features + 1)
        most = 2048 if self._patience > 1e6 else 8192
        return max(int(np.clip((1 << 22) // cells_per_row, 16, most)), 32 * (series - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state = state.receiving(batch)
        queries, end = batch.queries, batch.fitted
        (solutions,) = state.summaries
        solutions = solutions.copy()
        new_rows = state.block(queries, state.used, end)
        moments, covariance, mean_weight = self._engine.long_run(state.long_run, new_rows)
        if queries.marked is not None:  # Beside the search, writing them all costs nothing.
            want = {*want, "coefficients"}
        count = len(queries.known)
        predictions = Predictions.blank(self.schemes, count, self.features, {*want, "status"})
        if count:
            block = state.block(queries, state.first, end)
            groups = ragged.owners(queries.counts)
            fits = ConvexProblem(
                self._loss,
                self._intercept,
                self._settings,
                profiles=self._weights_by_age(int(block.known.max())),
                oldest=self._age_weights.beyond_max_rows(state, queries.known, groups),
            )
            long_run = LongRun(covariance, mean_weight, anchors=None)
            if self._is_anchored:
                solutions[:, -1:], anchors = self._anchors(fits, solutions[:, -1:], block, long_run)
                long_run = long_run._replace(anchors=anchors)
            for (unit, scale), schemes in self._schemes_by_measure.items():
                some = fits._replace(settings=ragged.select(self._settings, schemes))
                clock = self._age_weights.clock
                ticks = row_buffer.clock(state.buffer, state.first, unit, scale, clock)
                solutions[:, schemes], part = self._engine.minimise(
                    some, solutions[:, schemes], block._replace(clock=ticks), long_run, want
                )
                predictions.put(part, schemes)
        if queries.marked is not None and predictions.coefficients is not None:
            predictions = predictions._replace(marked=predictions.coefficients[:, queries.marked])
        if self._is_anchored:  # The fit to full history needs every row that it is allowed.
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
        full_history = ConvexSettings(
            rate=np.zeros(1),
            reach=np.full(1, FOREVER, float),
            profile=np.full(1, -1, float),
            ridge=np.zeros(1),
            anchor=np.zeros(1),
            patience=np.full(1, self._patience, float),
        )
        fit = fits._replace(intercept=True, settings=full_history, blanks=False)
        solution, found = self._engine.minimise(fit, solution, block, long_run, ["coefficients"])
        return solution, np.nan_to_num(np.asarray(found.coefficients)[0])

    def _weights_by_age(self, rows: int) -> Float[np.ndarray, "profiles ages"]:
        """Tabulate the weightings that have no formula in the kernels, over so many rows."""
        if not self._profiles.families:
            return np.zeros((0, 1))
        reach = max(family.reach for family in self._profiles.families)
        profiles = self._profiles(np.arange(max(min(reach, rows), 1), dtype=float))
        if (profiles < 0).any():
            raise signed_error(self._profiles, _NOT_CONVEX)
        return normalised(profiles)
