"""What a backtest keeps of each row, in the input's order."""

from collections.abc import Collection

import numpy as np

from jwerm.arrays import Integers, Reals, is_complete
from jwerm.backtesting.recipe import Recipe
from jwerm.backtesting.stream import Step
from jwerm.engines.interface import Answers
from jwerm.features.data import Arrivals, Data
from jwerm.ragged import Index


class Outputs:
    """Filled a block at a time.

    Args:
        absurd: The rows with an absurd cell, by their numbers in the sweep.
    """

    def __init__(self, data: Data, recipe: Recipe, keep: Collection[str], absurd: Integers) -> None:
        rows, levels, self._schemes = len(data), len(recipe.levels), recipe.schemes
        self.forecast, self.half_widths = np.empty(rows), np.empty((rows, levels))
        self.chosen = None if recipe.select == "mix" else np.empty(rows)
        self.kept = {
            name: np.empty((recipe.schemes, rows, *Answers.cells(name, data.schema.width)))
            for name in keep
        }
        # For each series, how many rows each interval held, and then how many there were.
        self._covered = np.zeros((data.schema.count, levels + 1))
        self._absurd = absurd if data.order is None else data.order[absurd]
        self._incomplete, self._clipped = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def add(self, at: Index, rows: Arrivals, step: Step) -> None:
        self.forecast[at], self.half_widths[at] = step.forecast, step.half_widths
        if self.chosen is not None:
            self.chosen[at] = step.chosen
        for name, whole in self.kept.items():
            whole[:, at] = getattr(step.answers, name)[: self._schemes]
        if step.half_widths.size:
            error = np.abs(step.forecast - rows.values[:, -1])[:, None]
            judged = ~np.isnan(error + step.half_widths[:, :1])
            held = np.hstack([error <= step.half_widths, judged])
            np.add.at(self._covered, rows.series, held & (rows.score_weights > 0)[:, None])
        places = np.r_[at] if isinstance(at, slice) else at
        for found, flags in (
            (self._incomplete, ~is_complete(rows.values)),
            (self._clipped, step.clipped),
        ):
            if flags.any():  # Even an empty array, kept for each block, would fragment the heap.
                found.append(places[flags])

    @property
    def incomplete(self) -> Integers:
        return np.concatenate(self._incomplete)

    @property
    def clipped(self) -> Integers:
        return np.concatenate(self._clipped)

    @property
    def set_aside(self) -> Integers:
        return np.setdiff1d(self._absurd, self.incomplete)

    def coverage(self, by_series: bool = False) -> Reals:
        """The share that each level's intervals held, with the levels first."""
        covered = self._covered.T if by_series else self._covered.sum(axis=0)
        return covered[:-1] / np.where(covered[-1] > 0, covered[-1], np.nan)
