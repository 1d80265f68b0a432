"""What a summary says of a query.

A sweep reaches its summaries in *slots*, each of which may hold a query. Slots run side by side in
*lanes*, so arrays here end with an axis of lanes and one of schemes.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from jwerm.numerics import factor
from jwerm.numerics.factor import anywhere
from jwerm.numerics.layouts import A, Factor
from jwerm.numerics.problems import Answers, LinearSettings
from jwerm.numerics.summaries import Summariser, Summary


class SlotQueries(NamedTuple, Generic[A]):
    """The queries of some slots. An idle slot has zeros."""

    is_asked: Bool[A, "*slots lanes"]
    wants_coefficients: Bool[A, "*slots lanes"]
    features: Float[A, "*slots features lanes"]
    long_run: Float[A, "*slots triangle lanes"] | None


class Reader(Hashable, Protocol):
    """Makes a sweep's outputs from each summary. It is a static argument, so it must hash."""

    @property
    def summariser(self) -> Summariser: ...

    def __call__(
        self, summary: Summary, settings: LinearSettings, asked: SlotQueries
    ) -> PyTree: ...


@dataclass(frozen=True)
class Answering:
    """Gives the `Answers`, and the factors if they are wanted.

    Attributes:
        want: Any of "leverage", "coefficients" and "factors".
    """

    summariser: Summariser
    want: frozenset[str]

    def __call__(
        self, summary: Summary, settings: LinearSettings, asked: SlotQueries
    ) -> tuple[Answers, Factor[Array] | None]:
        summariser = self.summariser
        long_run = None if asked.long_run is None else asked.long_run[..., None]
        fit = summariser.solve(summary, settings, long_run)
        query = summariser.design(asked.features[..., None])
        answers = answer(fit, query, asked.is_asked[:, None], summariser.intercept)
        if "leverage" not in self.want:
            answers = answers._replace(leverage=None)
        if "coefficients" in self.want:
            shape = 1 + summariser.features, *fit.total.shape
            solved, is_identified = lax.cond(
                asked.wants_coefficients.any(),
                lambda: coefficients(fit, summariser.intercept),
                lambda: (jnp.zeros(shape), jnp.zeros(shape, bool)),
            )
            answers = answers._replace(coefficients=solved, is_identified=is_identified)
        return answers, fit if "factors" in self.want else None


@dataclass(frozen=True)
class Copying:
    """Gives the summary itself."""

    summariser: Summariser

    def __call__(self, summary: Summary, settings: LinearSettings, asked: SlotQueries) -> Summary:
        return summary


def answer(
    fit: Factor[Array],
    query: Float[Array, "n *problems"],
    is_asked: Bool[Array, " *problems"],
    intercept: bool,
) -> Answers:
    """Predict by least squares, or by its shortest slopes where that leaves the query open.

    The fields have the problems' axes, after that of the outputs in the case of the values.
    """
    forecast, leverage = factor.predict_full_rank(fit, query)
    is_fitted = is_asked & (fit.total > 0)
    lacks_rank = is_fitted & (fit.pivots == 0).any(axis=0)
    shrunk = lax.cond(
        anywhere(lacks_rank), lambda: lacks_rank & factor.is_outside(fit, query), lambda: lacks_rank
    )

    def shortest() -> Array:
        other, _ = factor.predict_full_rank(factor.shrink(fit, intercept), query)
        return jnp.where(shrunk, other, forecast)

    values = lax.cond(anywhere(shrunk), shortest, lambda: forecast)
    return Answers(values[None], is_fitted, shrunk, leverage)


def coefficients(
    fit: Factor[Array], intercept: bool
) -> tuple[Float[Array, "1+features *problems"], Bool[Array, "1+features *problems"]]:
    """Solve a factor, and tell which coefficients are identified. An absent intercept is zero."""
    is_empty = fit.pivots == 0
    is_lost = lax.cond(
        anywhere(is_empty), lambda: factor.unidentified(fit, intercept), lambda: is_empty
    )
    solved = factor.back_substitute(fit.upper, fit.upper[:, -1])
    padding = [(0 if intercept else 1, 0)] + [(0, 0)] * fit.total.ndim
    return jnp.pad(solved, padding), ~jnp.pad(is_lost, padding) & (fit.total > 0)
