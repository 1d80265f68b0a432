"""Forecasts from some origins, with what they are judged by. After the steps comes their sum."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Reals


class Issued(NamedTuple):
    """Its rows are series or totals, which are numbered after the series.

    Attributes:
        unit: The size that an error is measured in. Intervals are multiples of it.
        actual: NaN where there is no target, or the origin had none.
        current: The forecast that the user has today, if any.
        naive_error: The mean error of seasonal naive one season ahead, up to the origin.
        is_mature: Whether the origin had enough behind it to be scored.
    """

    rows: Int[np.ndarray, " rows"]
    origins: Int[np.ndarray, " origins"]
    forecast: Float[np.ndarray, "rows origins horizon+1"]
    unit: Float[np.ndarray, "rows origins horizon+1"]
    actual: Float[np.ndarray, "rows origins horizon+1"]
    naive: Float[np.ndarray, "rows origins horizon+1"]
    current: Float[np.ndarray, "rows origins horizon+1"] | None
    naive_error: Float[np.ndarray, "rows origins"]
    is_mature: Bool[np.ndarray, "rows origins"]

    @property
    def targets(self) -> Int[np.ndarray, "origins horizon+1"]:
        """The period in which each forecast's target becomes known."""
        horizon = self.forecast.shape[2] - 1
        return self.origins[:, None] + np.arange(1, horizon + 2).clip(max=horizon)


def with_sum(values: Reals) -> Reals:
    return np.concatenate([values, values.sum(axis=-1, keepdims=True)], axis=-1)


def unit_of_sum(total: Reals, squares: Reals) -> Reals:
    """Go halfway between errors that move together and errors that are independent."""
    return np.sqrt(total * np.sqrt(squares))


def with_unit_of_sum(unit: Reals) -> Reals:
    summed = unit_of_sum(unit.sum(axis=-1), np.einsum("...h,...h->...", unit, unit))
    return np.concatenate([unit, summed[..., None]], axis=-1)
