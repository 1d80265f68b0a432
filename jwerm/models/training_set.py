"""What a model that is refitted from rows is given."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals


class TrainingSet(NamedTuple):
    """One series' rows at one origin, oldest first. All are complete, and have some weight."""

    features: Reals  # (rows, p)
    targets: Reals  # (rows,)
    weights: Reals  # (weighting schemes, rows), not normalised. They may be zero or negative.
    origin: int  # How many rows the series has had, with those that are left out.

    @property
    def n_eff(self) -> Reals:
        """Zero where a scheme's weights have no positive sum."""
        peak = np.abs(self.weights).max(axis=1, initial=1e-300, keepdims=True)
        weights = self.weights / peak
        return np.maximum(weights.sum(axis=1), 0) ** 2 / np.maximum((weights**2).sum(axis=1), 1)

    @property
    def sample_weights(self) -> Reals:
        """Each scheme's weights, scaled to sum to its n_eff. Those of a window are all 1.

        An estimator sets its penalty against the sum of the weights, so schemes that are worth
        equally many rows are then regularised alike.
        """
        totals = self.weights.sum(axis=1, keepdims=True)
        return self.weights * (self.n_eff[:, None] / np.where(totals > 0, totals, np.inf))
