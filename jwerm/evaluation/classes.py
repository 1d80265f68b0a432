"""Scores forecasts of classes beside their baselines."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arrays import Flags, Reals
from jwerm.data.rows import Data
from jwerm.evaluation import fit_status
from jwerm.evaluation.gain import Gain, gain
from jwerm.losses import Multinomial
from jwerm.online.classes.pooling import smoothed
from jwerm.online.classes.tallies import NAMES
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, are_scored

FORECASTS = "forecast", "full history", "last class", "frequencies"
"""What is scored. The last class has the chances with which each class has followed it."""
_LOG_LOSS = Multinomial()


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
        self.scheme_losses = np.zeros(pipeline.recipe.candidates)
        self.statuses: dict[str, np.ndarray] = {}
        self._losses, self._is_right = np.zeros((2, rows, len(FORECASTS)))
        self._weights, self._steps = np.zeros(rows), np.zeros(rows, np.int64)
        self._places = np.arange(rows)[data.at(slice(None))]
        self._longest_wait = 0

    def update(self, output: ForecastOutput) -> None:
        pipeline, predicted, new = self._pipeline, output.predicted, output.schedule.new
        assert predicted.classes is not None
        assert pipeline.aggregator is not None
        at, codes, tallies = output.block.at, new.values[:, -1], predicted.classes
        (schemes,) = pipeline.aggregator.experts(predicted)
        simple = tallies.chances[:, [NAMES.index("transitions"), NAMES.index("frequencies")]]
        simple = smoothed(simple, tallies.is_known[:, None], predicted.known[:, None])
        whole = schemes[:, [pipeline.recipe.baseline]]
        chances = np.concatenate([output.forecast.ends[:, None], whole, simple], axis=1)
        said = chances.argmax(axis=2)
        said[:, FORECASTS.index("last class")] = tallies.last

        is_scored = are_scored(output) & ~np.isnan(output.forecast.values)
        is_known = (tallies.is_known & (codes[:, None] == np.arange(chances.shape[2]))).any(axis=1)
        has_loss = is_scored & is_known
        self.table[at] = output.forecast.table
        self.is_scored[at], self.is_new[at] = is_scored, is_scored & ~is_known
        self._weights[at], self._steps[at] = is_scored * new.score_weights, new.step
        self._is_right[at] = said == codes[:, None]
        self._losses[at] = np.where(has_loss[:, None], _LOG_LOSS(chances, codes[:, None]), 0)
        own = _LOG_LOSS(schemes[has_loss], codes[has_loss, None])
        self.scheme_losses += new.score_weights[has_loss] @ own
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

    def gain(self) -> Gain:
        """Give the share of full history's log loss that the forecast saved."""
        at: Bool[np.ndarray, " rows"] = self.is_scored & ~self.is_new
        _, steps = np.unique(self._steps[at], return_inverse=True)
        own, other = (np.bincount(steps, (self._weights * each)[at]) for each in self._losses.T[:2])
        return gain(own, other, self._longest_wait)


class Scores(NamedTuple):
    """The mean log loss and the accuracy of each of the `FORECASTS`."""

    losses: Float[np.ndarray, " forecasts"]
    accuracies: Reals
