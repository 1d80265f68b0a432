"""What a model that is refitted from rows is given."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import namespace


class TrainingSet(NamedTuple):
    """One series' rows at one origin, oldest first. All are complete, and have some weight.

    Attributes:
        features: Each row's features.
        targets: Each row's target.
        weights: Each row's weight under each weighting. They are not normalised, and may be zero
            or negative.
        origin: How many rows the series has had, counting those that are left out.
    """

    features: Float[np.ndarray, "rows features"]
    targets: Float[np.ndarray, " rows"]
    weights: Float[np.ndarray, "weightings rows"]
    origin: int

    @property
    def n_eff(self) -> Float[np.ndarray, " weightings"]:
        """Each weighting's effective number of rows, or 0 if its weights have no positive sum."""
        return effective_rows(self.weights)

    @property
    def sample_weights(self) -> Float[np.ndarray, "weightings rows"]:
        """The weights, scaled to sum to each weighting's n_eff. Those of a window are all 1.

        An estimator sets its penalty against the sum of the weights, so schemes that are worth
        equally many rows are then regularised alike.
        """
        totals = self.weights.sum(axis=1, keepdims=True)
        return self.weights * (self.n_eff[:, None] / np.where(totals > 0, totals, np.inf))


def effective_rows(
    weights: Float[np.ndarray, "*weightings rows"],
) -> Float[np.ndarray, " *weightings"]:
    """Give Kish's effective sample size, or 0 where the weights have no positive sum."""
    xp, largest = namespace(weights), abs(weights).max(axis=-1, initial=0, keepdims=True)
    scaled = weights / xp.where(largest > 0, largest, 1)
    return xp.square(xp.maximum(scaled.sum(axis=-1), 0)) / xp.maximum((scaled**2).sum(axis=-1), 1)
