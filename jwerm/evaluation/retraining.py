"""What retraining less often would have cost, from the fits that a backtest made anyway."""

from dataclasses import dataclass

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import aligned, number
from jwerm.numerics.problems import SLOWER
from jwerm.online.timeline import GROWING, Length, growing_gap


@dataclass(frozen=True, repr=False, eq=False)
class Retraining:
    """Each scheme's loss at the run's cadence, and had only every 2nd, 4th, ... fit been made.

    Attributes:
        loss: (G, K), all on the same rows: those from the slowest cadence's first fit on.
        every: (K,) distinct times from one fit to the next, or for a duration, seconds.
            Of a cadence that grows, the mean.
        cadences, schemes: The names of the columns and of the rows.
        rows: How many rows the losses are taken over.
    """

    loss: Reals
    every: Reals
    cadences: tuple[str, ...]
    schemes: tuple[str, ...]
    rows: int

    @property
    def cells(self) -> list[list[str]]:
        """As text. The first row holds the headings."""
        rows = zip(self.schemes, self.loss, strict=True)
        return [["refitted every", *self.cadences], *([n, *map(number, row)] for n, row in rows)]

    def __repr__(self) -> str:
        return aligned(self.cells)


class Staleness:
    """Running totals, kept apart by how many of the cadences had made a fit."""

    def __init__(self, schemes: int) -> None:
        self._totals = np.zeros((1 + SLOWER, schemes, 1 + SLOWER))
        self._weights, self._rows = np.zeros((2, 1 + SLOWER))

    def add(self, losses: Reals, stand_in: Reals, weights: Reals) -> None:
        """Losses are (schemes, scored rows, cadences), and NaN where there was no fit."""
        stage = (~np.isnan(losses[..., 1:])).any(axis=0).cumprod(axis=1).sum(axis=1)
        losses = np.where(np.isnan(losses), stand_in[:, None], losses) * weights[:, None]
        np.add.at(self._totals, stage, losses.swapaxes(0, 1))
        np.add.at(self._weights, stage, weights)
        np.add.at(self._rows, stage, 1)

    def table(self, schemes: np.ndarray, cadence: Length, steps: int) -> Retraining:
        """With the cadences that had made a fit for at least half of the rows."""
        count = np.count_nonzero(self._rows[::-1].cumsum() >= self._rows.sum() / 2)
        if cadence == GROWING:  # Its later gaps are long, so the slower ones would hardly refit.
            gap = growing_gap(np.arange(steps)).mean()
            count = min(count, max(int(np.log2(steps / gap / 2)), 1))
        late, factors = slice(count - 1, None), 2 ** np.arange(count)
        loss = self._totals[late, : len(schemes), :count].sum(axis=0) / self._weights[late].sum()
        if cadence == GROWING:
            every = factors * gap
            names = [f"~{value:,.0f}" for value in every]
        else:
            every = factors * cadence.value
            names = [str(cadence._replace(value=value)) for value in every.tolist()]
        rows = int(self._rows[late].sum())
        return Retraining(loss, every, tuple(names), tuple(schemes.tolist()), rows)
