"""The fits of a random ReLU layer as a pytree, and what they say of traced queries."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.common.arrays import namespace, standard_promotion
from jwerm.common.compiling import jit_with_constants
from jwerm.models.basis.fits import rows_by_group
from jwerm.models.relu.layer import Layer
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Answers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ReluFits(Fits):
    """Each has room for the model's largest layer.

    Attributes:
        mean, scale, rank: Those of the features' `Scaling`, which a group's schemes share.
        coefficients: The intercept, the slopes of the centred features and those of the units.
            They are 0 past a scheme's size, and throughout if it has no fit.
        seed: What the units are drawn from.
    """

    mean: Float[np.ndarray, "groups schemes features"]
    scale: Float[np.ndarray, "groups schemes features"]
    rank: Float[np.ndarray, "groups schemes features"]
    coefficients: Float[np.ndarray, "groups schemes 1+features+units"]
    sizes: Int[np.ndarray, "groups schemes"]
    is_fitted: Bool[np.ndarray, "groups schemes"]
    seed: int = field(metadata={"static": True})

    @property
    def parameters(self) -> PyTree:
        xp, linear = namespace(self), 1 + self.mean.shape[-1]
        units = self.coefficients.shape[-1] - linear

        def weights_of(scale: np.ndarray, rank: np.ndarray) -> np.ndarray:
            return Layer.of(self.seed, units, scale, rank).weights

        scales, ranks = self.scale[:, 0], self.rank[:, 0]
        if xp is np:
            weights = np.array(list(map(weights_of, scales, ranks)))
        else:
            with standard_promotion():
                weights = jax.vmap(weights_of)(scales, ranks)
        weights = xp.broadcast_to(weights[:, None], (*self.sizes.shape, units, linear))
        coefficients = xp.where(self.is_fitted[..., None], self.coefficients, np.nan)
        return {
            "mean": self.mean,
            "scale": self.scale,
            "size": self.sizes,
            "directions": weights[..., :-1],
            "biases": weights[..., -1],
            "intercept": coefficients[..., 0],
            "slopes": coefficients[..., 1:linear],
            "unit_slopes": coefficients[..., linear:],
        }

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        return _predict(jax.tree.map(jnp.asarray, self), features, groups)

    def of_group(
        self, features: Float[Array, "queries features"]
    ) -> Float[Array, "schemes queries"]:
        """Predict from fits that have no axis of groups."""
        units = self.coefficients.shape[-1] - 1 - features.shape[1]
        deviations = cast(np.ndarray, (features - self.mean[0]).T)
        columns = Layer.of(self.seed, units, self.scale[0], self.rank[0]).columns(deviations)
        return jnp.matmul(self.coefficients, columns, precision="highest")


@jit_with_constants
def _predict(
    fits: ReluFits, features: Float[Array, "queries features"], groups: Int[np.ndarray, " queries"]
) -> Answers:
    table, places = rows_by_group(groups, len(fits.sizes))
    values = jax.vmap(ReluFits.of_group)(fits, features[table])[groups, :, places].T
    is_fitted = jnp.asarray(fits.is_fitted)[groups].T
    return Answers(values[..., None], is_fitted, jnp.zeros_like(is_fitted))
