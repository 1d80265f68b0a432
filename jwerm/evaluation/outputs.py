"""What a backtest keeps of each row."""

from collections.abc import Collection

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.evaluation.survey import Survey
from jwerm.numerics.problems import Predictions
from jwerm.online.forecasting import ForecastOutput, are_scored
from jwerm.online.recipe import Recipe


class Outputs:
    """Filled a block at a time. If the data are spilled, so are these.

    Attributes:
        columns: Arrays with the rows first, in the data's order.
    """

    def __init__(self, data: Data, recipe: Recipe, keep: Collection[str], found: Survey) -> None:
        rows, levels, self._schemes = len(data), len(recipe.levels), recipe.schemes
        cells = {"forecast": (), "target": (), "ends": (2 * levels,)}
        cells |= {"chosen": ()} if recipe.rule.picks_one else {}
        self.columns = {name: spill.empty((rows, *v), data.is_spilled) for name, v in cells.items()}
        for name in "incomplete", "clipped", "scored":
            self.columns[name] = spill.empty((rows,), data.is_spilled, bool)
        self._keep = sorted(keep)
        for name in self._keep:
            shape = recipe.schemes, rows, *Predictions.cells(name, data.schema.width)
            self.columns[name] = np.empty(shape).swapaxes(0, 1)
        # For each series, how many rows each interval held, and then how many there were.
        self._covered = np.zeros((data.schema.count, levels + 1))
        self._set_aside, self._recurred = (
            rows if data.order is None else data.order[rows] for rows in found[:2]
        )

    def update(self, output: ForecastOutput) -> None:
        at, rows, predictions = output.block.at, output.block.rows, output.predicted.schemes
        columns, target = self.columns, rows.values[:, -1]
        columns["forecast"][at], columns["ends"][at] = output.forecast.values, output.forecast.ends
        columns["target"][at], columns["incomplete"][at] = target, ~is_complete(rows.values)
        columns["clipped"][at], columns["scored"][at] = output.predicted.clipped, are_scored(output)
        if "chosen" in columns:
            columns["chosen"][at] = output.forecast.chosen
        for name in self._keep:
            kept = predictions.only if name == "predictions" else getattr(predictions, name)
            columns[name].swapaxes(0, 1)[:, at] = kept[: self._schemes]
        if output.forecast.ends.size:
            lower, upper, actual = (
                output.forecast.ends[:, ::2],
                output.forecast.ends[:, 1::2],
                target[:, None],
            )
            judged = ~np.isnan(lower[:, :1]) & are_scored(output)[:, None]
            held = np.hstack([judged & (lower <= actual) & (actual <= upper), judged])
            for covered, flags in zip(self._covered.T, held.T, strict=True):
                covered += np.bincount(rows.series[flags], minlength=len(covered))

    def unsort(self, order: Integers) -> None:
        """Put back the rows of data that were copied in this order."""
        for name, values in self.columns.items():
            self.columns[name] = spill.unsorted(values, order)
        self._set_aside = spill.take(order, self._set_aside)
        self._recurred = spill.take(order, self._recurred)

    @property
    def forecast(self) -> Reals:
        return self.columns["forecast"]

    @property
    def ends(self) -> Reals:
        return self.columns["ends"]

    @property
    def incomplete(self) -> Flags:
        return self.columns["incomplete"]

    @property
    def clipped(self) -> Integers:
        return spill.where(np.asarray, self.columns["clipped"])

    @property
    def set_aside(self) -> Integers:
        return np.sort(self._set_aside)

    @property
    def recurred(self) -> Integers:
        return np.sort(self._recurred)

    def coverage(self, by_series: bool = False) -> Reals:
        """The share that each level's intervals held, with the levels first."""
        covered = self._covered.T if by_series else self._covered.sum(axis=0)
        return covered[:-1] / np.where(covered[-1] > 0, covered[-1], np.nan)
