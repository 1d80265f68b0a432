"""What a backtest keeps of each row. If the data lie in temporary files, so do these columns."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.evaluation import coefficients
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.evaluation.survey import FirstPass
from jwerm.numerics.problems import Predictions
from jwerm.online.recipe import MIXED, Recipe

OutputsState: TypeAlias = dict[str, Shaped[np.ndarray, "rows ..."]]
"""Named columns, in the order of the data's rows."""


class Outputs(Accumulator[OutputsState, ScoredOutput]):
    """Writes each block into its rows of the columns, in place. `RowOutputs` reads the result."""

    def __init__(self, data: Data, recipe: Recipe, keep: Collection[str]) -> None:
        self._rows, self._features = len(data), data.schema.width
        self._on_disk = data.is_spilled
        self._recipe, self._keep = recipe, sorted({*keep} - {MIXED})
        self._keeps_mixed = MIXED in keep

    def init(self) -> OutputsState:
        rows, recipe = self._rows, self._recipe
        shapes = {"forecast": (rows,), "target": (rows,), "ends": (rows, 2 * len(recipe.levels))}
        if recipe.rule.picks_one:
            shapes["chosen"] = (rows,)
        columns = {name: spill.empty(shape, self._on_disk) for name, shape in shapes.items()}
        for name in "incomplete", "clipped", "scored":
            columns[name] = spill.empty((rows,), self._on_disk, bool)
        if self._keeps_mixed:
            columns[MIXED] = spill.empty((rows, 1 + self._features), self._on_disk)
        for name in self._keep:  # In memory the schemes come first, as in the predictions.
            shape = recipe.schemes, rows, *Predictions.cells(name, self._features)
            columns[name] = np.empty(shape).swapaxes(0, 1)
        return columns

    def update(self, state: OutputsState, output: ScoredOutput) -> OutputsState:
        at, predictions = output.block.at, output.predicted.schemes
        state["forecast"][at] = output.forecast.values
        state["target"][at] = output.target
        state["ends"][at] = output.forecast.ends
        state["incomplete"][at] = ~is_complete(output.block.rows.values)
        state["clipped"][at] = output.predicted.clipped
        state["scored"][at] = output.is_scored
        if "chosen" in state:
            state["chosen"][at] = output.forecast.chosen
        if self._keeps_mixed:
            state[MIXED][at] = coefficients.mixed(self._recipe, output)
        for name in self._keep:
            kept = predictions.only if name == "predictions" else getattr(predictions, name)
            state[name].swapaxes(0, 1)[:, at] = kept[: self._recipe.schemes]
        return state


class RowOutputs:
    """The columns of a finished backtest, in the order of the input.

    Args:
        data: The arranged input.
        fed: What the pipeline read: that, or a copy of it whose rows lie in the arranged order.

    Attributes:
        set_aside: The rows that were not learnt from, in ascending order.
        recurred: Those whose outliers proved real.
        clipped: Those that were predicted from a clipped feature.
    """

    def __init__(self, columns: OutputsState, first_pass: FirstPass, data: Data, fed: Data) -> None:
        self.columns = columns
        set_aside, recurred = first_pass.set_aside, first_pass.recurred
        if data.order is not None:
            set_aside = spill.take(data.order, set_aside)
            recurred = spill.take(data.order, recurred)
            if fed is not data:
                for name, values in columns.items():
                    columns[name] = spill.unsorted(values, data.order)
        self.set_aside, self.recurred = np.sort(set_aside), np.sort(recurred)
        self.clipped = spill.where(np.asarray, columns["clipped"])

    @property
    def forecast(self) -> Float[np.ndarray, " rows"]:
        return self.columns["forecast"]

    @property
    def ends(self) -> Float[np.ndarray, "rows 2*levels"]:
        return self.columns["ends"]

    def scored(self) -> Bool[np.ndarray, " rows"]:
        """Give a copy of the flags of the scored rows."""
        return spill.mapped(np.copy, self.columns["scored"])

    def interval(self, place: int) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
        """Give copies of the lower and upper ends, for the level at this place."""
        lower, upper = self.ends[:, 2 * place], self.ends[:, 2 * place + 1]
        return spill.mapped(np.copy, lower), spill.mapped(np.copy, upper)

    def count_incomplete(self) -> int:
        return spill.count(np.asarray, self.columns["incomplete"])

    def learnt_from(self, bytes_a_row: int, purpose: str) -> Bool[np.ndarray, " rows"]:
        """Flag the rows that are complete and not set aside, for a purpose that needs memory."""
        spill.require_room(self.forecast, bytes_a_row, purpose, "use fewer rows")
        flags = ~self.columns["incomplete"]
        flags[self.set_aside] = False
        return flags

    def tuned_half_lives(
        self, per_step: Float[np.ndarray, " models"], model: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, " rows"]:
        """Give the tuned half-life behind each forecast, in steps."""

        def in_steps(half_life: Reals, forecast: Reals, model: Integers) -> Reals:
            return np.where(np.isnan(forecast), np.nan, half_life) / per_step[model]

        return spill.mapped(in_steps, self.columns["chosen"], self.forecast, model)

    def leaders(self, schemes: int) -> Int[np.ndarray, " rows"]:
        """Give the place of each row's leader among so many schemes, or -1 if none of them led."""

        def place(chosen: Reals) -> Integers:
            return np.where(chosen < schemes, chosen, -1).astype(np.int64)

        return spill.mapped(place, self.columns["chosen"])

    def leaders_half_lives(
        self, half_lives: Float[np.ndarray, "models candidates"], model: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, " rows"]:
        """Give the half-life of each row's leader, or NaN if it had none."""
        padded = np.pad(half_lives, ((0, 0), (0, 1)), constant_values=np.nan)

        def look_up(chosen: Reals, model: Integers) -> Reals:
            return padded[model, np.nan_to_num(chosen, nan=-1).astype(np.int64)]

        return spill.mapped(look_up, self.columns["chosen"], model)
