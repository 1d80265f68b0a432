"""The settings that a linear fit is crossed with."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals

USUAL_FEATURES = 8


class Penalties(NamedTuple):
    """The penalties of `jwerm.Linear`, crossed so that each setting has one of each."""

    ridge: Float[np.ndarray, " settings"]
    anchor: Float[np.ndarray, " settings"]
    radius: Float[np.ndarray, " settings"]

    def at(self, setting: int) -> "Penalties":
        """Give one setting by itself."""
        return self._make(values[setting : setting + 1] for values in self)


def penalty_scale(features: Reals | float, rows_a_step: Reals | float) -> Reals:
    """Give the factor of penalties that follow the table. kernels/ffi/live.cc has it too.

    Rows that share a time seldom err independently, and each of many features can matter less.
    """
    return np.maximum(rows_a_step * features / USUAL_FEATURES, 1)
