"""What a backtest keeps of each row."""

from collections.abc import Collection

import numpy as np

from jwerm import spill
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.stream import Step
from jwerm.engines.interface import Answers
from jwerm.features.data import Arrivals, Data
from jwerm.ragged import Index


class Outputs:
    """Filled a block at a time. If the data are spilled, so are these.

    Args:
        absurd: The rows with an absurd cell, by their numbers in the sweep.

    Attributes:
        columns: Arrays with the rows first, in the data's order.
    """

    def __init__(self, data: Data, recipe: Recipe, keep: Collection[str], absurd: Integers) -> None:
        rows, levels, self._schemes = len(data), len(recipe.levels), recipe.schemes
        cells = {"forecast": (), "target": (), "half_widths": (levels,)}
        cells |= {} if recipe.select == "mix" else {"chosen": ()}
        self.columns = {name: spill.empty((rows, *v), data.is_spilled) for name, v in cells.items()}
        for name in "incomplete", "clipped":
            self.columns[name] = spill.empty((rows,), data.is_spilled, bool)
        self._keep = sorted(keep)
        for name in self._keep:
            shape = recipe.schemes, rows, *Answers.cells(name, data.schema.width)
            self.columns[name] = np.empty(shape).swapaxes(0, 1)
        # For each series, how many rows each interval held, and then how many there were.
        self._covered = np.zeros((data.schema.count, levels + 1))
        self._absurd = absurd if data.order is None else data.order[absurd]

    def add(self, at: Index, rows: Arrivals, step: Step) -> None:
        columns, target = self.columns, rows.values[:, -1]
        columns["forecast"][at], columns["half_widths"][at] = step.forecast, step.half_widths
        columns["target"][at], columns["incomplete"][at] = target, ~is_complete(rows.values)
        columns["clipped"][at] = step.clipped
        if "chosen" in columns:
            columns["chosen"][at] = step.chosen
        for name in self._keep:
            columns[name].swapaxes(0, 1)[:, at] = getattr(step.answers, name)[: self._schemes]
        if step.half_widths.size:
            error = np.abs(step.forecast - target)[:, None]
            judged = ~np.isnan(error + step.half_widths[:, :1]) & (rows.score_weights > 0)[:, None]
            held = np.hstack([judged & (error <= step.half_widths), judged])
            for covered, flags in zip(self._covered.T, held.T, strict=True):
                covered += np.bincount(rows.series[flags], minlength=len(covered))

    def unsort(self, order: Integers) -> None:
        """Put back the rows of data that were copied in this order."""
        for name, values in self.columns.items():
            self.columns[name] = spill.unsorted(values, order)
        self._absurd = spill.take(order, self._absurd)

    @property
    def forecast(self) -> Reals:
        return self.columns["forecast"]

    @property
    def half_widths(self) -> Reals:
        return self.columns["half_widths"]

    @property
    def incomplete(self) -> Flags:
        return self.columns["incomplete"]

    @property
    def clipped(self) -> Integers:
        return spill.where(np.asarray, self.columns["clipped"])

    @property
    def set_aside(self) -> Integers:
        return np.sort(self._absurd[~self.incomplete[self._absurd]])

    def coverage(self, by_series: bool = False) -> Reals:
        """The share that each level's intervals held, with the levels first."""
        covered = self._covered.T if by_series else self._covered.sum(axis=0)
        return covered[:-1] / np.where(covered[-1] > 0, covered[-1], np.nan)
