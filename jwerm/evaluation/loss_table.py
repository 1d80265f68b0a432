"""The losses of a block's rows under the forecast, the baselines and every scheme."""

import numpy as np
from jaxtyping import Float, Int

from jwerm.evaluation.accumulator import ScoredOutput
from jwerm.evaluation.baselines import naive_losses
from jwerm.losses import Loss

_CELLS_IN_CACHE = 1 << 14


class LossTable:
    """Names the lines of an array of losses, so that one operation can add up all of them.

    Attributes:
        cells: The whole array, of which the other attributes are views.
        forecast, last_value, mean, seasonal: The losses of those forecasts.
        current: That of the user's present scheme, or without one, of the forecast.
        weight: The weight of the rows, which is 0 for those that are not scored.
        schemes: The loss of every scheme that is fitted, full history included.
    """

    NAMED = "forecast", "last_value", "mean", "seasonal", "current", "weight"

    def __init__(self, cells: Float[np.ndarray, "lines ..."]) -> None:
        self.cells = cells
        self.named, self.schemes = cells[: len(self.NAMED)], cells[len(self.NAMED) :]
        self.forecast, self.last_value, self.mean, self.seasonal, self.current, self.weight = (
            self.named
        )

    @classmethod
    def lines(cls, schemes: int) -> int:
        return len(cls.NAMED) + schemes


def row_losses(
    score: Loss, output: ScoredOutput, seasonal: Float[np.ndarray, " rows"] | None
) -> tuple[LossTable, Int[np.ndarray, " schemes"]]:
    """Give the weighted losses of a block's rows, and at how many of them each scheme had no fit.

    Where there is no prediction, full history's loss stands in.

    Args:
        seasonal: Losses to take for seasonal naive, in place of those of the mix's own.
    """
    predicted, target, forecast = output.predicted, output.target, output.forecast.values
    predictions = predicted.schemes.only
    table = LossTable(np.empty((LossTable.lines(len(predictions)), len(target))))
    _write_losses(score, predictions, target, table.schemes)
    current = forecast if output.current is None else output.current
    others = np.stack([forecast, current, predicted.baseline])
    table.forecast[:], table.current[:], full_history = score(others, target)
    naive = naive_losses(score, predicted.naive.values, predicted.baseline, target)
    table.last_value[:], table.mean[:], table.seasonal[:] = naive
    if seasonal is not None:
        table.seasonal[:] = seasonal
    table.weight[:] = 1
    table.cells[:, ~output.is_scored] = 0

    _fill_missing(table.named, full_history)
    no_fit = _fill_missing(table.schemes, full_history)
    weights = output.block.rows.score_weights
    if (weights != 1).any():
        table.cells *= weights
    return table, no_fit


def _write_losses(
    score: Loss,
    predictions: Float[np.ndarray, "schemes rows"],
    target: Float[np.ndarray, " rows"],
    out: Float[np.ndarray, "schemes rows"],
) -> None:
    if not score.is_squared:
        out[:] = score(predictions, target)
        return
    at_once = max(_CELLS_IN_CACHE // len(target), 1)
    for start in range(0, len(predictions), at_once):
        some = slice(start, start + at_once)
        errors = np.subtract(predictions[some], target, out=out[some])
        np.square(errors, out=errors)


def _fill_missing(
    losses: Float[np.ndarray, "lines rows"], fill: Float[np.ndarray, " rows"]
) -> Int[np.ndarray, " lines"]:
    """Replace NaN in place, and count how many each line had."""
    counts = np.zeros(len(losses), np.int64)
    for line in np.flatnonzero(np.isnan(losses.max(axis=1))):
        missing = np.isnan(losses[line])
        losses[line, missing] = fill[missing]
        counts[line] = missing.sum()
    return counts
