"""What a backtest fits: the default grid, or the user's with full history beside it."""

from dataclasses import dataclass

import numpy as np

from jwerm.models import Linear, Penalties
from jwerm.weights import Expanding, Exponential, Weights, require_weights

# The grid must not depend on how many rows are still to come.
HALF_LIVES = (*(2**k for k in range(14)), np.inf)
ANCHORS_AND_RIDGES = ((0.02, 0), (2, 0), (16, 0), (128, 0), (2, 32), (0, 2))


@dataclass(frozen=True)
class Recipe:
    weights: Weights
    penalties: Penalties
    intercept: bool
    is_default: bool  # Only the default is screened, fenced and joined by the last value.
    max_rows: int | None = None

    @classmethod
    def of(cls, weights: Weights | None, model: Linear | None, max_rows: int | None) -> "Recipe":
        grid = Exponential(HALF_LIVES) if weights is None else require_weights(weights)
        if weights is None and model is None:
            anchor, ridge = np.array(ANCHORS_AND_RIDGES, dtype=float).T
            return cls(grid, Penalties(ridge, anchor, np.full(len(ridge), np.inf)), True, True)
        model = model or Linear()
        return cls(grid, model.penalties, model.intercept, False, max_rows)

    @property
    def schemes(self) -> int:
        return len(self.weights) * len(self.penalties.ridge)

    @property
    def baseline(self) -> int:
        """Where full history stands, with the model's first setting; past the grid if not in it.

        In the default that is plain least squares, for full history is its own anchor.
        """
        forgets_nothing = np.concatenate([f.forgets_nothing for f in self.weights.families])
        return int(np.append(forgets_nothing, True).argmax()) * len(self.penalties.ridge)

    @property
    def fitted_weights(self) -> Weights:
        return self.weights if self.baseline < self.schemes else self.weights + Expanding()
