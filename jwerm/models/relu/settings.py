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

    def for_features(self, count: int) -> "ReluSettings":
        return self if self.most_for is None else self._replace(most_auto=self.most_for(count))

    @property
    def crossings(self) -> int:
        return len(self.size) * len(self.ridge)

    def sizes(
        self,
        n_eff: Float[np.ndarray, "*fits weightings"] | float,
        scale: Float[np.ndarray, "fits features"] | None = None,
    ) -> Int[np.ndarray, "*fits weightings sizes"]:
        """Count the units of each size, for weightings that are worth so many rows.

        With a ``scale``, the features that count are those that have moved.
        """
        xp, most = namespace(n_eff), self.most_auto
        if scale is not None and self.most_for is not None:
            most = np.array([[self.most_for(moved)] for moved in np.count_nonzero(scale, axis=1)])
        # The n_eff of a window is whole, and rounding error must not move it past a threshold.
        rounding = max(1e-9, 8 * np.finfo(xp.result_type(n_eff)).eps)
        auto = xp.minimum(n_eff * (1 + rounding) // _ROWS_PER_UNIT, most)
        return xp.where(np.isnan(self.size), auto[..., None], self.size).astype(int)

    def most_units(self, rows: float = 1e9) -> int:
        """Count the units of the largest layer that so many rows, or any, could call for."""
        return int(self.sizes(float(rows)).max())
