"""Least-squares fits as a pytree."""

from collections.abc import Collection
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jwerm.common.arrays import standard_promotion
from jwerm.models.traced import Fits
from jwerm.numerics import answering
from jwerm.numerics.layouts import Factor
from jwerm.numerics.problems import Answers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LeastSquaresFits(Fits):
    """Each fit's factor and its coefficients, of which those that are not identified are arbitrary.

    Attributes:
        mean_weight: That of the rows of each group, by which leverage is scaled.
    """

    factors: Factor[Array]
    coefficients: Float[Array, "groups schemes 1+features"]
    mean_weight: Float[Array, "groups schemes"]
    intercept: bool = field(metadata={"static": True})

    @property
    def parameters(self) -> dict[str, Array]:
        return {"intercept": self.coefficients[..., 0], "slopes": self.coefficients[..., 1:]}

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        answers = _answers(self, features, groups if len(self.mean_weight) > 1 else None)
        return answers if "leverage" in want else answers._replace(leverage=None)


@jax.jit
def _answers(fits: LeastSquaresFits, features: Array, groups: Array | None) -> Answers:
    def for_queries(cells: Array) -> Array:
        """Give the problems the axes of schemes and queries."""
        shape = len(features), *cells.shape[1:]
        own = jnp.broadcast_to(cells, shape) if groups is None else cells[groups]
        return jnp.moveaxis(own, (1, 0), (-2, -1))

    with standard_promotion():
        factors, mean_weight = jax.tree.map(for_queries, (fits.factors, fits.mean_weight))
        query = jnp.pad(features.T, ((int(fits.intercept), 0), (0, 0)), constant_values=1)
        answers = answering.answer(factors, query[:, None], jnp.ones((), bool), fits.intercept)
        values = jnp.moveaxis(answers.values, 0, -1)
        return answers._replace(values=values, leverage=mean_weight * answers.leverage)
