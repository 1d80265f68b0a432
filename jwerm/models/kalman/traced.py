"""Kalman filters under ``jit``, ``vmap`` and ``grad``."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import namespace, standard_promotion
from jwerm.common.durations import Duration
from jwerm.losses import Loss
from jwerm.models.kalman.steps import Steps
from jwerm.models.model import Setup
from jwerm.models.traced import Fits, TracedLearner, TracedQueries, TracedRows
from jwerm.numerics import kalman
from jwerm.numerics.kalman import ERROR, LEVEL, SLOPES, Estimate, Row
from jwerm.numerics.problems import Answers, FilterProblem, FilterSettings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KalmanFits(Fits):
    """Each filter's estimate, one step after its last row.

    Attributes:
        level: The score at the origin, with what is then left of the persistent error.
    """

    is_fitted: Bool[Array, "groups schemes"]
    origin: Float[Array, "groups schemes features"]
    level: Float[Array, "groups schemes"]
    slopes: Float[Array, "groups schemes features"]
    loss: Loss = field(metadata={"static": True})

    @classmethod
    def of(cls, problem: FilterProblem, estimate: Estimate) -> Self:
        is_fitted, origin, mean = estimate
        level = mean[..., LEVEL] + problem.settings.persistence[None] * mean[..., ERROR]
        is_fitted, origin = (own[:, None].repeat(mean.shape[1], 1) for own in (is_fitted, origin))
        return cls(is_fitted, origin, level, mean[..., SLOPES:], problem.loss)

    @property
    def parameters(self) -> dict[str, Array]:
        intercept = self.level - (self.slopes * self.origin).sum(axis=-1)
        return {"intercept": intercept, "slopes": self.slopes}

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        own = jax.tree.map(lambda leaf: jnp.asarray(leaf)[groups].swapaxes(0, 1), self)
        score = own.level + (own.slopes * (features[None] - own.origin)).sum(axis=-1)
        coefficients = jnp.dstack(list(own.parameters.values()))
        return _answers(self.loss.response(score), coefficients, own.is_fitted, want)


class TracedKalman(TracedLearner):
    """It takes the arguments of `KalmanLearner`. A setting out of range gives no fit."""

    def __init__(self, problem: FilterProblem, setup: Setup, per: Duration | None) -> None:
        settings = FilterSettings._make(jnp.asarray(own, float) for own in problem.settings)
        table = jnp.stack(settings)
        self._is_valid = ((table >= 0) & (table < np.inf)).all(axis=0) & (settings.persistence < 1)
        settings = settings._make(jnp.where(self._is_valid, own, 0) for own in settings)
        self._problem, self._steps = problem._replace(settings=settings), Steps(setup.clock, per)

    def fit(self, rows: TracedRows) -> tuple[KalmanFits, Answers]:
        groups = np.arange(len(rows.counts))
        fits = KalmanFits.of(self._problem, self._estimates(rows, rows.counts, groups))
        fits = replace(fits, is_fitted=fits.is_fitted & self._is_valid[None])
        return fits, fits.predict(fits.origin[:, 0], groups, ["coefficients"])

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        groups = ragged.owners(queries.counts)
        estimates = self._estimates(rows, queries.known, groups)
        newest = ragged.starts(rows.counts)[groups] + queries.known - 1
        ahead = self._steps.ahead(queries, self._steps.ticks(rows.stamps.rows), newest)
        found = kalman.answer(self._problem, estimates, queries.features, jnp.asarray(ahead))
        return _answers(*found, estimates.is_fitted[None] & self._is_valid[:, None], want)

    def _estimates(self, rows: TracedRows, known: np.ndarray, groups: np.ndarray) -> Estimate:
        """Give the estimate after so many rows of each of some groups."""
        gaps = self._steps.between(ragged.gaps(self._steps.ticks(rows.stamps.rows), rows.counts))
        opens = ragged.counted_from(0, rows.counts) == 0
        every = _swept(*self._problem, Row(rows.values, rows.weights, jnp.asarray(gaps)), opens)
        newest = np.maximum(ragged.starts(rows.counts)[groups] + known - 1, 0)
        own = jax.tree.map(lambda leaf: leaf[newest], every)
        return own._replace(is_fitted=own.is_fitted & (known > 0))


@partial(jax.jit, static_argnums=(0, 1))
def _swept(loss: Loss, scales: bool, settings: FilterSettings, rows: Row, opens: Array) -> Estimate:
    with standard_promotion():
        return kalman.sweep_afresh(FilterProblem(loss, scales, settings), rows, opens)


def _answers(
    values: Array, coefficients: Array, is_fitted: Array, want: Collection[str]
) -> Answers:
    answers = Answers(values[..., None], is_fitted, namespace(is_fitted).zeros_like(is_fitted))
    if "coefficients" not in want:
        return answers
    is_identified = jnp.broadcast_to(is_fitted[..., None], coefficients.shape)
    return answers._replace(coefficients=coefficients, is_identified=is_identified)
