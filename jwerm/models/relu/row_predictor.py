"""One fit, arranged to predict a single row in as few calls as can be."""

import numpy as np
from jaxtyping import Float

from jwerm.models.relu.layer import CLIP, Layer
from jwerm.models.relu.tiles import QUERY_TILE


class RowPredictor:
    """It does what `tiles.predict` does, on one tile, and so gives the same bits."""

    def __init__(
        self,
        layer: Layer,
        mean: Float[np.ndarray, " features"],
        coefficients: Float[np.ndarray, " 1+features+units"],
    ) -> None:
        self._layer, self._mean, self._coefficients = layer, mean, coefficients[None]
        self._inputs = np.ones((1 + len(mean), QUERY_TILE))
        self._tile = np.ones((len(coefficients), QUERY_TILE))
        self._z, self._deviations = self._inputs[:-1, 0], self._tile[1 : 1 + len(mean), 0]
        self._units = self._tile[1 + len(mean) :]

    def predict(self, row: Float[np.ndarray, " features"]) -> float:
        """Predict from one row's features. A missing one gives NaN."""
        z = np.subtract(row, self._mean, out=self._deviations) * self._layer.inverse_scale
        np.minimum(np.maximum(z, -CLIP), CLIP, out=self._z)
        np.matmul(self._layer.weights, self._inputs, out=self._units)
        np.maximum(self._units, 0, out=self._units)
        return (self._coefficients @ self._tile).item(0)
