"""One fit, arranged to predict a single row in as few calls as can be."""

import numpy as np
from jaxtyping import Float

from jwerm.models.relu.layer import CLIP, Layer


class RowPredictor:
    """It agrees with the learner's predictions up to rounding."""

    def __init__(
        self,
        layer: Layer,
        mean: Float[np.ndarray, " features"],
        coefficients: Float[np.ndarray, " 1+features+units"],
    ) -> None:
        intercept, self._slopes, self._unit_slopes = np.split(coefficients, [1, 1 + len(mean)])
        self._mean = mean
        self._high = CLIP / np.where(layer.inverse_scale > 0, layer.inverse_scale, np.inf)
        self._low = -self._high
        self._weights = np.ascontiguousarray((layer.weights[:, :-1] * layer.inverse_scale).T)
        # max(0, a + b) is max(-b, a) + b, and the last term joins the intercept.
        self._thresholds = -layer.weights[:, -1]
        self._intercept = float(intercept[0] - self._thresholds @ self._unit_slopes)

    def predict(self, row: Float[np.ndarray, " features"]) -> float:
        """Predict from one row's features. A missing one gives NaN."""
        deviations = row - self._mean
        clipped = np.minimum(np.maximum(deviations, self._low), self._high)
        units = np.maximum(clipped.dot(self._weights), self._thresholds)
        return float(self._intercept + deviations.dot(self._slopes) + units.dot(self._unit_slopes))
