"""The penalties of a fit on the layer's columns, in NumPy or in JAX.

The columns are the target, ones, the features and the units, in that order, so that a smaller
layer has a corner of a larger one's products. The target and the features are centred but keep
their own units, and the penalties make up for that.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import namespace
from jwerm.common.branching import quotient
from jwerm.models.relu.layer import Scaling, Summation, over_all_rows, spread

BEFORE_FEATURES = 2
"""So many columns come first: the target and the ones."""
_LINEAR_GAIN = 3
"""A standardised feature counts so many times, and so is penalised less than a unit."""


class Totals(NamedTuple):
    """Sums over all of a group's usable rows, whatever their age.

    Attributes:
        count: How many there are.
        weight: Of their own weights, in units of the scaling's.
        deviations, squares: Of the features less the scaling's mean, and of the squares of those.
    """

    count: Float[np.ndarray, " *groups"]
    weight: Float[np.ndarray, " *groups"]
    deviations: Float[np.ndarray, "*groups features"]
    squares: Float[np.ndarray, "*groups features"]

    @classmethod
    def of(
        cls,
        deviations: Float[np.ndarray, "features rows"],
        weights: Float[np.ndarray, " rows"],
        summed: Summation = over_all_rows,
    ) -> "Totals":
        """Sum some rows. Those with no weight must have no deviations."""
        xp = namespace(deviations, weights)
        count, weight = summed(xp.stack([weights > 0, weights])).T
        return cls(count, weight, summed(deviations), summed(xp.square(deviations)))

    def penalties(self, scaling: Scaling, units: int) -> Float[np.ndarray, "*groups columns"]:
        """Give what a ridge of one row adds to the diagonal. A feature that has not moved gets 0.

        One that first moved after the scaling's rows is measured by all the rows.
        """
        xp = namespace(self, scaling)
        count = xp.maximum(self.count, 1)[..., None]
        variance = self.squares / count - xp.square(self.deviations / count)
        late = spread(variance, scaling.mean[..., :-1])
        linear = xp.square(xp.where(scaling.scale != 0, scaling.scale, late) / _LINEAR_GAIN)
        each = [xp.zeros_like(count), linear, xp.ones_like(count).repeat(units, axis=-1)]
        return xp.concatenate(each, axis=-1) * (self.weight[..., None] / count)


def n_eff(
    total: Float[np.ndarray, " *fits"], squares: Float[np.ndarray, " *fits"]
) -> Float[np.ndarray, " *fits"]:
    """Give Kish's effective sample size, from the sums of the weights and of their squares."""
    return quotient(namespace(total).maximum(total, 0) ** 2, squares)


def added_to_diagonal(
    products: Float[np.ndarray, "*fits 1+columns 1+columns"],
    penalties: Float[np.ndarray, "*fits columns"],
    ridge: Float[np.ndarray, "*fits 1"] | Float[np.ndarray, ""],
    used: Int[np.ndarray, "*fits 1"] | Int[np.ndarray, ""],
) -> Float[np.ndarray, "*fits columns"]:
    """Give the penalties of a fit on the first ``used`` columns. Those left out get infinity.

    Units that are never or always active make the columns collinear. So each has at least the
    penalty that the precision can resolve: in float64, 2e-12 of its sum of squares.
    """
    xp, places = namespace(products, penalties, ridge, used), np.arange(penalties.shape[-1])
    squares = abs(products.diagonal(axis1=-2, axis2=-1)[..., 1:])
    is_free = (places < used) & (squares > 0) & ((penalties > 0) | (places == 0))
    eps = float(np.finfo(products.dtype).eps)
    least = max(eps**0.75, 256 * eps) * squares * (places > 0)
    return xp.where(is_free, xp.maximum(ridge * penalties, least), np.inf)
