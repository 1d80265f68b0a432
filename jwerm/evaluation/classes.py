"""Scores forecasts of classes beside their baselines."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jwerm.common.arrays import Flags, Reals
from jwerm.data.classes import in_sorted_order
from jwerm.data.rows import Data
from jwerm.evaluation import fit_status
from jwerm.evaluation.gain import Gain, gain
from jwerm.evaluation.lookup import RowLabels
from jwerm.losses.multinomial import most_likely, of_chance
from jwerm.online.classes.pooling import Smoothing, chances_of
from jwerm.online.classes.tallies import NAMES
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, are_scored

FORECASTS = "forecast", "full history", "last class", "frequencies"
"""What is scored. The last class has the chances with which each class has followed it."""
_TALLIED = "transitions", "frequencies"


class ClassScores:
    """Gathers the outputs of a backtest. Rows are in the input's order.

    Attributes:
        table: Each row's forecast as a code, and then the chance of each code.
        is_scored: The rows that have a forecast from a fit, a target and a weight.
        is_new: Those whose class was not yet known. They are wrong, and have no log loss.
        scheme_losses: The weighted sum of each scheme's log loss.
        statuses: How many scored rows each scheme had each status at.
    """

    def __init__(self, pipeline: ForecastPipeline, data: Data) -> None:
        rows = len(data)
        self._pipeline, self._data = pipeline, data
        self.table = np.full((rows, pipeline.issued), np.nan)
        self.is_scored, self.is_new, self.is_set_aside = np.zeros((3, rows), bool)
        self.scheme_losses = np.zeros(pipeline.recipe.schemes)
        self.statuses: dict[str, np.ndarray] = {}
        self._losses, self._is_right = np.zeros((2, rows, len(FORECASTS)))
        self._weights, self._steps = np.zeros(rows), np.zeros(rows, np.int64)
        self._places = np.arange(rows)[data.at(slice(None))]
        self._longest_wait, self._order = 0, in_sorted_order(data.schema).tolist()

    def update(self, output: ForecastOutput) -> None:
        pipeline, predicted, new = self._pipeline, output.predicted, output.schedule.new
        assert predicted.classes is not None
        at, tallies = output.block.at, predicted.classes
        codes = np.nan_to_num(new.values[:, -1]).astype(np.int64)
        rows, smoothing = np.arange(len(codes)), Smoothing.of(tallies.is_known, predicted.known)
        schemes = [chances_of(predicted, own) for own in range(len(self.scheme_losses))]
        following, usual = (tallies.chances[NAMES.index(own)] for own in _TALLIED)
        whole = chances_of(predicted, pipeline.recipe.baseline)
        of_class = [smoothing.of_class(own, codes) for own in (whole, following, usual, *schemes)]
        losses = of_chance(np.column_stack([output.forecast.ends[rows, codes], *of_class]))
        of_whole, commonest = (most_likely(own, self._order) for own in (whole, usual))
        said = [output.forecast.values, of_whole, tallies.last, commonest]

        is_scored = are_scored(output) & ~np.isnan(output.forecast.values)
        is_known = tallies.is_known[rows, codes]
        has_loss = is_scored & is_known
        self.table[at] = output.forecast.table
        self.is_scored[at], self.is_new[at] = is_scored, is_scored & ~is_known
        self._weights[at], self._steps[at] = is_scored * new.score_weights, new.step
        self._is_right[at] = np.column_stack(said) == codes[:, None]
        losses[~has_loss] = 0
        self._losses[at], of_schemes = np.hsplit(losses, [len(FORECASTS)])
        self.scheme_losses += np.einsum("r,rs->s", new.score_weights, of_schemes)
        if (status := predicted.schemes.status) is not None:
            for name, counts in fit_status.counted(status[:, is_scored]).items():
                self.statuses[name] = self.statuses.get(name, 0) + counts
        screened = predicted.screened
        numbers = screened.rows.rows.number[screened.flags.set_aside]
        self.is_set_aside[self._places[numbers]] = True
        waiting = output.schedule.after.waiting
        ahead = output.schedule.after.cursor.step[pipeline.timeline.sequence(waiting.series)]
        self._longest_wait = max(self._longest_wait, int((ahead - waiting.step).max(initial=0)))

    @property
    def weight_of_losses(self) -> float:
        return float(self._weights[~self.is_new].sum())

    def summary(self, rows: Flags | bool = True) -> "Scores":
        """Average over the scored rows among these."""
        weights = self._weights * rows
        with np.errstate(invalid="ignore"):
            losses = weights @ self._losses / weights[~self.is_new].sum()
            return Scores(losses, weights @ self._is_right / weights.sum())

    def trail(self) -> "ClassTrail":
        at, data = np.flatnonzero(self.is_scored), self._data
        return ClassTrail(
            time=RowLabels(data, data.index).times()[at],
            actual=data.targets[at].astype(np.int64),
            forecast=self.table[at, 0].astype(np.int64),
            weights=self._weights[at],
            losses=self._losses[at],
            is_right=self._is_right[at],
        )

    def gain(self) -> Gain:
        """Give the share of full history's log loss that the forecast saved."""
        at: Bool[np.ndarray, " rows"] = self.is_scored & ~self.is_new
        _, steps = np.unique(self._steps[at], return_inverse=True)
        own, other = (np.bincount(steps, (self._weights * each)[at]) for each in self._losses.T[:2])
        return gain(own, other, self._longest_wait)


class ClassTrail(NamedTuple):
    """The scored rows, with their classes as codes, and how each of the `FORECASTS` did."""

    time: Shaped[np.ndarray, " rows"]
    actual: Int[np.ndarray, " rows"]
    forecast: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    losses: Float[np.ndarray, "rows forecasts"]
    is_right: Float[np.ndarray, "rows forecasts"]


class Scores(NamedTuple):
    """The mean log loss and the accuracy of each of the `FORECASTS`."""

    losses: Float[np.ndarray, " forecasts"]
    accuracies: Reals
