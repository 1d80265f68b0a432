"""The settings that a linear fit is crossed with."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Penalties(NamedTuple):
    """The penalties of `jwerm.Linear`, crossed so that each setting has one of each."""

    ridge: Float[np.ndarray, " settings"]
    anchor: Float[np.ndarray, " settings"]
    radius: Float[np.ndarray, " settings"]

    def at(self, setting: int) -> "Penalties":
        """Give one setting by itself."""
        return self._make(values[setting : setting + 1] for values in self)
