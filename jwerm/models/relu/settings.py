"""The sizes and the ridges that each weighting is crossed with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import namespace

DEFAULT_RIDGE = 2.0
_ROWS_PER_UNIT = 4


class ReluSettings(NamedTuple):
    """Sizes, with NaN for ``"auto"``, and ridges in rows. The ridges vary fastest."""

    size: Float[np.ndarray, " sizes"] = np.array([np.nan])
    ridge: Float[np.ndarray, " ridges"] = np.array([DEFAULT_RIDGE])
    most_auto: int = 256
    most_for: Callable[[int], int] | None = None  # Gives `most_auto` for a count of features.

    def on(self, scale: Float[np.ndarray, " features"]) -> "ReluSettings":
        """Suit them to features of which those with a scale have moved."""
        return self.for_features(int(np.count_nonzero(scale)))

    def for_features(self, count: int) -> "ReluSettings":
        return self if self.most_for is None else self._replace(most_auto=self.most_for(count))

    @property
    def crossings(self) -> int:
        return len(self.size) * len(self.ridge)

    def sizes(self, n_eff: Float[np.ndarray, ""] | float) -> Int[np.ndarray, " sizes"]:
        """Count the units of each size, for a weighting that is worth so many rows."""
        xp = namespace(n_eff)
        # The n_eff of a window is whole, and rounding error must not move it past a threshold.
        rounding = max(1e-9, 8 * np.finfo(xp.result_type(n_eff)).eps)
        auto = xp.minimum(n_eff * (1 + rounding) // _ROWS_PER_UNIT, self.most_auto)
        return xp.where(np.isnan(self.size), auto, self.size).astype(int)

    def most_units(self, rows: float = 1e9) -> int:
        """Count the units of the largest layer that so many rows, or any, could call for."""
        return int(self.sizes(float(rows)).max())
