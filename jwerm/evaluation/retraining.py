"""What retraining less often would have cost, from the fits that a backtest made anyway."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.text import aligned, number
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.numerics.problems import SLOWER
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import GROWING, Offset, growing_gap

_CADENCES = 1 + SLOWER


@dataclass(frozen=True, repr=False, eq=False)
class Retraining:
    """Each scheme's loss at the run's cadence, and had only every 2nd, 4th, ... fit been made.

    Attributes:
        loss: The mean losses, all on the same rows: those from the slowest cadence's first fit on.
        every: The distinct times from one fit to the next, or for a duration, the seconds. For a
            cadence that grows, it is their mean.
        cadences: The names of the columns.
        schemes: The names of the rows.
        rows: How many rows the losses are taken over.
    """

    loss: Float[np.ndarray, "schemes cadences"]
    every: Float[np.ndarray, " cadences"]
    cadences: tuple[str, ...]
    schemes: tuple[str, ...]
    rows: int

    @property
    def cells(self) -> list[list[str]]:
        """The table as text. The first row holds the headings."""
        rows = zip(self.schemes, self.loss, strict=True)
        body = [[name, *map(number, losses)] for name, losses in rows]
        return [["refitted every", *self.cadences], *body]

    def __repr__(self) -> str:
        return aligned(self.cells)


class CadenceScoresState(NamedTuple):
    """Totals of the scored rows. A row's *stage* is how many slower cadences had made a fit."""

    losses: Float[np.ndarray, "stages schemes cadences"]
    weights: Float[np.ndarray, " stages"]
    rows: Int[np.ndarray, " stages"]

    def table(self, labels: list[str], cadence: Offset, steps: int) -> Retraining:
        """Tabulate the cadences that had made a fit for at least half of the rows.

        Args:
            labels: The names of the schemes to show, which are the first ones.
            cadence: The one at which the backtest refitted.
            steps: The length of its longest history.
        """
        count = np.count_nonzero(self.rows[::-1].cumsum() >= self.rows.sum() / 2)
        if cadence == GROWING:  # Its later gaps are long, so the slower ones would hardly refit.
            gap = growing_gap(np.arange(steps)).mean()
            count = min(count, max(int(np.log2(steps / gap / 2)), 1))
            every = 2 ** np.arange(count) * gap
            names = [f"~{value:,.0f}" for value in every]
        else:
            every = 2 ** np.arange(count) * cadence.value
            names = [str(cadence._replace(value=value)) for value in every.tolist()]
        late = slice(count - 1, None)
        loss = self.losses[late, : len(labels), :count].sum(axis=0) / self.weights[late].sum()
        return Retraining(loss, every, tuple(names), tuple(labels), int(self.rows[late].sum()))


class CadenceScores(Accumulator[CadenceScoresState, ScoredOutput]):
    """Adds up each scheme's losses at each cadence, in place. Full history stands in for no fit."""

    def __init__(self, recipe: Recipe, schemes: int) -> None:
        self._score, self._schemes = recipe.score, schemes

    def init(self) -> CadenceScoresState:
        losses = np.zeros((_CADENCES, self._schemes, _CADENCES))
        return CadenceScoresState(losses, np.zeros(_CADENCES), np.zeros(_CADENCES, np.int64))

    def update(self, state: CadenceScoresState, output: ScoredOutput) -> CadenceScoresState:
        predictions, scored = output.predicted.schemes, output.is_scored
        if predictions.stale is None:
            return state
        target, weights = output.target[scored], output.block.rows.score_weights[scored]
        at_each_cadence = np.dstack([predictions.only, predictions.stale])[:, scored]
        losses = self._score(at_each_cadence, target[:, None])
        slower_has_fit = (~np.isnan(losses[..., 1:])).any(axis=0)
        stage = slower_has_fit.cumprod(axis=1).sum(axis=1)

        full_history = self._score(output.predicted.baseline[scored], target)
        losses = np.where(np.isnan(losses), full_history[:, None], losses) * weights[:, None]
        np.add.at(state.losses, stage, losses.swapaxes(0, 1))
        np.add.at(state.weights, stage, weights)
        np.add.at(state.rows, stage, 1)
        return state
