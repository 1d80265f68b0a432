"""Sums over errors, each of which counts from the first refit that knows its target."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Delayed(NamedTuple):
    """A sum as the present refit has it, and what each of the next refits will add."""

    known: Float[np.ndarray, "*shape"]
    waiting: Float[np.ndarray, "refits *shape"]

    @classmethod
    def init(cls, *shape: int) -> "Delayed":
        return cls(np.zeros(shape), np.zeros((0, *shape)))

    def advanced(self, refits: int, fading: float) -> "Delayed":
        """Move on to the next refit, keeping a share of the sum.

        The new ``waiting`` is a copy for so many refits, to be added to in place.
        """
        later = self.waiting[1:]
        waiting = np.zeros((max(refits, len(later)), *self.known.shape))
        waiting[: len(later)] = later
        return Delayed(fading * self.known + self.waiting[:1].sum(axis=0), waiting)
