"""What the refits of all the groups have in common."""

import numpy as np
from jaxtyping import Int

from jwerm.common.buffers import runs_of
from jwerm.models.age_weights import AgeWeights
from jwerm.models.model import Setup
from jwerm.models.relu.families import is_folded, normalisers
from jwerm.models.relu.layer import SCALING_ROWS
from jwerm.models.relu.ridge import BEFORE_FEATURES
from jwerm.models.relu.settings import ReluSettings
from jwerm.weights import Grid, Weights

_CELLS_AT_ONCE = 1 << 20


class Plan:
    """What the fits of every group share.

    Attributes:
        has_own_cadence: Whether the rows alone say when a refit comes.
        decays: The families whose rows are folded, and ``rates`` their weightings' rates per tick.
        others: The families that are refitted from rows, if any, and their ``normalisers``.
        places: Where each of the grid's weightings stands once the decays come first.
    """

    def __init__(
        self, weights: Weights, setup: Setup, settings: ReluSettings, has_own_cadence: bool
    ) -> None:
        self.settings, self.seed, self.clock = settings, setup.seeds[0], setup.clock
        self.engine, self.has_own_cadence = setup.engine, has_own_cadence
        self.decays = [family for family in weights.families if is_folded(family)]
        others = [family for family in weights.families if not is_folded(family)]
        self.others = AgeWeights(Grid(*others), setup.clock, setup.max_rows) if others else None
        self.rates = np.hstack([[], *map(AgeWeights(weights, setup.clock, None).rate, self.decays)])
        self.normalisers = np.hstack([[], *map(normalisers, others)])
        is_other = [not is_folded(own) for own in weights.families for _ in range(len(own))]
        self.places = np.argsort(is_other, kind="stable").argsort()
        columns = BEFORE_FEATURES + setup.features + settings.most_units()
        self._cells_of_run = len(weights) * columns**2 + SCALING_ROWS * (setup.features + 1)

    def batches(self, runs: int) -> list[slice]:
        """Cut up so many runs of rows. Each refit of a family that does not decay is alone."""
        return runs_of(runs, self._cells_of_run, 1 if self.others else _CELLS_AT_ONCE)

    def by_scheme(
        self, sizes: Int[np.ndarray, "refits weightings sizes"]
    ) -> Int[np.ndarray, "refits schemes"]:
        """Put sizes back in the grid's order, and cross them with the ridges."""
        crossed = sizes[:, self.places].repeat(len(self.settings.ridge), axis=2)
        return crossed.reshape(len(sizes), -1)
