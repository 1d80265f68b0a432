"""Fits the linear model under an l1 penalty, bounds and a total, as rows arrive."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.common.arrays import standard_promotion
from jwerm.models.age_weights import refuse_signed
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.models.linear.penalties import Penalties
from jwerm.models.model import Setup
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Answers, ConstrainedProblem, Predictions
from jwerm.weights import Weights

_NO_PENALTY = Penalties(np.zeros(1), np.zeros(1), np.full(1, np.inf))
_NOT_CONVEX = (
    "under which a fit with l1, bounds or total need have no minimum; leave out one or the other."
)


class ConstrainedLearner(Learner):
    """Solves every setting from its weighting's running factor, starting at its last solution.

    Plain least squares keeps the factors, so a fit costs the same however long its memory is. The
    state is that learner's, with one more summary, which holds the solutions.
    """

    def __init__(self, weights: Weights, problem: ConstrainedProblem, setup: Setup) -> None:
        refuse_signed(weights, _NOT_CONVEX)
        self._plain = LeastSquaresLearner(
            weights, _NO_PENALTY, problem.intercept, setup, for_factors=_NOT_CONVEX
        )
        self._problem, self._engine = problem, setup.engine
        self.schemes = len(weights) * len(problem.settings.l1)
        self.features = self.width = setup.features
        self.overlaps = self._plain.overlaps

    def init(self, groups: int) -> LearnerState:
        return self._unsolved(self._plain.init(groups))

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """A new slope of 0 may break a bound, so the next search starts afresh."""
        plain = state._replace(summaries=state.summaries[:-1])
        return self._unsolved(self._plain.widened(plain, added))

    def fits(self, state: LearnerState) -> "ConstrainedFits":
        *summaries, solutions = state.summaries
        plain = self._plain.fits(state._replace(summaries=tuple(summaries)))
        weightings = np.arange(self.schemes) // len(self._problem.settings.l1)
        return ConstrainedFits(
            plain.of_schemes(weightings), solutions[..., 0] > 1, solutions[..., 1:]
        )

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        (factor,) = Predictions.cells("factors", self.features)
        cells_per_row = self._plain.schemes * factor + self.schemes * (2 + self.features)
        return max(int(np.clip((1 << 22) // cells_per_row, 4, 8192)), 4 * (series - 1))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        *summaries, solutions = state.summaries
        queries, state = batch.queries, state._replace(summaries=tuple(summaries))
        unmarked = batch._replace(queries=queries._replace(marked=None))
        state, plain, covariance = self._plain.swept(state, unmarked, ["factors"])
        want = {*want, "status"} if queries.marked is None else {*want, "status", "coefficients"}
        predictions = Predictions.blank(self.schemes, 0, self.features, want)
        if len(queries.known):
            assert plain.factors is not None
            assert covariance is not None
            block = state.block(queries, state.first, state.first)
            solutions, predictions = self._engine.constrain(
                self._problem, solutions, block, plain.factors, covariance, want
            )
            # Tied slopes predict alike within the span of the rows.
            is_outside = plain.shrunk.repeat(len(self._problem.settings.l1), axis=0)
            predictions = predictions._replace(shrunk=predictions.shrunk & is_outside)
        if queries.marked is not None and predictions.coefficients is not None:
            predictions = predictions._replace(marked=predictions.coefficients[:, queries.marked])
        return state._replace(summaries=(*state.summaries, solutions)), predictions

    def _unsolved(self, plain: LearnerState) -> LearnerState:
        solutions = np.zeros((len(plain.used), self.schemes, 2 + self.features))
        return plain._replace(summaries=(*plain.summaries, solutions))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ConstrainedFits(Fits):
    """Each fit's coefficients, beside plain least squares, which knows the span of its rows."""

    plain: Fits
    has_ties: Bool[Array, "groups schemes"]
    coefficients: Float[Array, "groups schemes 1+features"]

    @property
    def parameters(self) -> dict[str, Array]:
        return {"intercept": self.coefficients[..., 0], "slopes": self.coefficients[..., 1:]}

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        plain = self.plain.predict(features, groups)
        with standard_promotion():
            own = jnp.asarray(self.coefficients)[groups]
            values = own[..., 0].T + jnp.einsum("qsj,qj->sq", own[..., 1:], features)
        return Answers(values[..., None], plain.is_fitted, plain.shrunk & self.has_ties[groups].T)
