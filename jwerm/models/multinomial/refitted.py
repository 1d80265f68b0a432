"""Learners of classes that fit afresh at each origin: the exact linear model, and estimators."""

import warnings
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from jwerm.common import progress
from jwerm.common.arrays import Integers, Reals, is_complete, standard_promotion
from jwerm.common.blas import one_blas_thread
from jwerm.common.ragged import Index
from jwerm.losses.multinomial import softmax
from jwerm.models.age_weights import AgeWeights, refuse_signed, signed_error
from jwerm.models.estimator.worker import EstimatorFit, EstimatorJob
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.multinomial.newton import Solution, solve
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.traced import Fits
from jwerm.models.training_set import TrainingSet
from jwerm.numerics.problems import Answers, FitStatus, Predictions
from jwerm.weights import Weights

F = TypeVar("F")
"""One scheme's fit."""
_UNSIGNED = "under which the multinomial loss has no minimum; leave it out."


class RefittedClasses(Learner, Generic[F]):
    """A fit knows only the classes that its rows have, and gives the others no chance.

    The summaries are each group's count of rows at its latest fit, and a cache of those fits.
    """

    def __init__(self, weights: Weights, setup: Setup, settings: int = 1) -> None:
        refuse_signed(weights, _UNSIGNED)
        self.features = self.width = setup.features
        self.schemes, self.outputs = len(weights) * settings, setup.classes
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)

    @abstractmethod
    def fit(self, training: TrainingSet, rows: BufferedRows) -> list[F | None]:
        """Fit each scheme. ``rows`` are all that are known, whatever their weight."""

    @abstractmethod
    def predict(self, fit: F, features: Reals) -> tuple[Reals, FitStatus]:
        """Give the chances of the first so many classes, and what went wrong."""

    def outlived(self, state: LearnerState, origins: Integers) -> Integers:
        return self._age_weights.outlived(state, origins)

    def init(self, groups: int) -> LearnerState:
        return self.empty(groups, np.zeros(groups, np.int64), np.full(groups, None))

    def restored(self, state: LearnerState) -> LearnerState:
        origins, _ = state.summaries
        if ((origins > 0) & ((origins <= state.first) | (origins > state.used))).any():
            raise ValueError("its counts of rows do not agree")
        unfitted = state._replace(summaries=self.init(len(origins)).summaries)
        return self.step(unfitted, Batch(None, Queries.blank(origins, self.features), state.used))[
            0
        ]

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return self.restored(state.with_zeros(added))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        origins, latest = (own.copy() for own in state.summaries)
        count, complete = len(queries.known), is_complete(queries.features)
        predictions = Predictions.unfitted(self.schemes, count, ["status"], self.outputs)
        statuses = np.asarray(predictions.status)
        for group, known, run in queries.origins():
            progress.report(run.start / count)
            if known != origins[group]:
                origins[group], latest[group] = known, self._fitted(state, group, known)
            at = run.start + np.flatnonzero(complete[run])
            for scheme, fit in enumerate(latest[group] or ()):
                if fit is not None:
                    chances, statuses[scheme, run] = self.predict(fit, queries.features[at])
                    lacking = self.outputs - chances.shape[1]
                    predictions.values[scheme, at] = np.pad(chances, ((0, 0), (0, lacking)))
                    statuses[scheme, at[np.isnan(chances).any(axis=1)]] = FitStatus.FAILED
        predictions.values[np.isnan(predictions.values).any(axis=2)] = np.nan
        state = state._replace(summaries=(origins, latest), used=batch.fitted)
        return state.without_oldest(self.outlived(state, origins), batch.finished), predictions

    def _fitted(self, state: LearnerState, group: int, known: int) -> list[F | None] | None:
        rows = state.rows_of(group, known)
        training = self._age_weights.training_set(rows, known)
        if (training.weights < 0).any():
            raise signed_error(self._age_weights.weights, _UNSIGNED)
        return self.fit(training, rows) if len(training.targets) else None


class LinearClasses(RefittedClasses[Solution]):
    """Multinomial logistic regression. Its ridge counts in rows, as that of `Linear` does."""

    def __init__(self, weights: Weights, setup: Setup, ridges: Reals, intercept: bool) -> None:
        super().__init__(weights, setup, len(ridges))
        self._ridges, self._intercept = ridges, intercept
        self._max_rows = setup.max_rows

    def fit(self, training: TrainingSet, rows: BufferedRows) -> list[Solution | None]:
        newest = slice(-(self._max_rows or 0), None)
        features, own = rows.values[newest, :-1], rows.weights[newest]
        features = features - features[own.argmax()]  # A constant column is then exactly 0.
        deviations = features - np.average(features, axis=0, weights=own)
        spread = np.sqrt(np.average(deviations**2, axis=0, weights=own))

        def solved(weights: Reals, ridge: float) -> Solution | None:
            if not len(at := np.flatnonzero(weights)):
                return None
            codes = training.targets[at].astype(np.int64)
            relative = weights[at] / own[own > 0].mean()
            return solve(training.features[at], codes, relative, spread, ridge, self._intercept)

        with one_blas_thread():
            return [solved(each, ridge) for each in training.weights for ridge in self._ridges]

    def predict(self, fit: Solution, features: Reals) -> tuple[Reals, FitStatus]:
        return softmax(fit.coefficients[:, 0] + features @ fit.coefficients[:, 1:].T), fit.status

    def outlived(self, state: LearnerState, origins: Integers) -> Integers:
        """The penalty is measured on all the rows."""
        return self._age_weights.beyond_max_rows(state, origins)

    def fits(self, state: LearnerState) -> "SoftmaxFits":
        _, latest = state.summaries
        coefficients = np.full((len(latest), self.schemes, self.outputs, 1 + self.features), np.nan)
        for group, own in enumerate(latest):
            for scheme, fit in enumerate(own or ()):
                if fit is not None:
                    coefficients[group, scheme] = [-np.inf, *np.zeros(self.features)]
                    coefficients[group, scheme, : len(fit.coefficients)] = fit.coefficients
        return SoftmaxFits(cast(Array, coefficients))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SoftmaxFits(Fits):
    """Each class's intercept and slopes."""

    coefficients: Float[Array, "groups schemes classes 1+features"]

    @property
    def parameters(self) -> dict[str, Array]:
        return {"intercept": self.coefficients[..., 0], "slopes": self.coefficients[..., 1:]}

    def of_classes(self, order: Index) -> "SoftmaxFits":
        return SoftmaxFits(self.coefficients[:, :, order])

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        with standard_promotion():
            own = jnp.moveaxis(jnp.asarray(self.coefficients)[groups], 1, 0)
            is_fitted = ~jnp.isnan(own[..., 0, 0])
            own = jnp.where(jnp.isnan(own), 0, own)
            scores = own[..., 0] + jnp.einsum("sqkp,qp->sqk", own[..., 1:], features)
            return Answers(jax.nn.softmax(scores), is_fitted, jnp.zeros_like(is_fitted))


class _ClassifierJob(EstimatorJob):
    def _has_one_class(self, targets: Float[np.ndarray, " rows"]) -> bool:
        return not targets.any()


class EstimatorClasses(RefittedClasses[tuple[EstimatorFit, Integers]]):
    """The user's classifier. It is given the sorted classes of its rows as 0, 1, 2, and so on."""

    def __init__(self, weights: Weights, setup: Setup, job: EstimatorJob) -> None:
        super().__init__(weights, setup)
        self._job = _ClassifierJob(*(getattr(job, field.name) for field in fields(job)))
        self._sorted = np.array(setup.class_order, np.int64)
        self._warned: set[tuple[str, type[Warning]]] = set()

    def fit(
        self, training: TrainingSet, rows: BufferedRows
    ) -> list[tuple[EstimatorFit, Integers] | None]:
        fits: list[tuple[EstimatorFit, Integers] | None] = []
        for weights in training.sample_weights:
            at = np.flatnonzero(weights)
            ranks = np.argsort(self._sorted)[training.targets[at].astype(np.int64)]
            present, places = np.unique(ranks, return_inverse=True)
            fit = self._job.fit(training.features[at], places, weights[at])
            if fit.error:
                self.failure = (
                    f"After {training.origin:,} rows, the estimator raised {fit.error:.400}"
                )
            for message, category in set(fit.warned) - self._warned:
                self._warned.add((message, category))
                warnings.warn(message, category, stacklevel=2)
            fits.append((fit, self._sorted[present]) if len(at) else None)
        return fits

    def predict(
        self, fit: tuple[EstimatorFit, Integers], features: Reals
    ) -> tuple[Reals, FitStatus]:
        found, present = fit
        chances = np.zeros((len(features), present.max() + 1))
        if found.model is None:
            return chances + np.nan, FitStatus.FAILED
        if isinstance(found.model, float | int):
            chances[:, present] = 1
            return chances, FitStatus.SEPARABLE
        chances[:, present], error = self._job.chances(found.model, features, len(present))
        if error:
            self.failure = f"In predicting, the estimator raised {error:.400}"
        return chances, FitStatus.NONE if found.converged else FitStatus.UNCONVERGED

    def estimators(self, state: LearnerState) -> Shaped[np.ndarray, "groups schemes"]:
        _, latest = state.summaries
        estimators = np.full((len(latest), self.schemes), None)
        for group, own in enumerate(latest):
            for scheme, fit in enumerate(own or ()):
                if fit is not None and not isinstance(fit[0].model, float):
                    estimators[group, scheme] = fit[0].model
        return estimators
