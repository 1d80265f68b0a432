"""What the safeguards hand to an aggregator."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.numerics.problems import Predictions
from jwerm.online.classes.tallies import ClassForecasts
from jwerm.online.families.families import FamilyPredictions
from jwerm.online.naive.naive import NaiveForecasts
from jwerm.online.safeguards.beginning import Caution
from jwerm.online.safeguards.interim import Interim
from jwerm.online.safeguards.warm_up import Extremes
from jwerm.online.screen.screen import ScreenedRows


class GuardedPredictions(NamedTuple):
    """Of a block's new rows, in their order.

    Attributes:
        schemes: The predictions of every scheme that is fitted, full history included.
        baseline: Full history's, or where that has no fit, the longest memory's that has. A row
            that is incomplete or in the warm-up has none.
        naive: The forecasts that need no model.
        caution: What to do about the rows of young models.
        interim: Forecasts for the rows that only the delay keeps in the warm-up.
        extremes: Of the targets that each row knew.
        known: How many rows its fits held.
        clipped: Whether one of its features was pulled in to its range.
        half_lives: The tuned half-life behind it, if one is tuned.
        screened: The rows that have just become known, as the screen left them.
        targets: Those of the schedule's table that may teach an aggregator; NaN for the others.
        families: What the experts beside the grid say, if there are any.
        classes: If the targets are classes, the forecasts of those that need no model.
    """

    schemes: Predictions
    baseline: Float[np.ndarray, " rows"]
    naive: NaiveForecasts
    caution: Caution
    interim: Interim | None
    extremes: Extremes
    known: Int[np.ndarray, " rows"]
    clipped: Bool[np.ndarray, " rows"]
    half_lives: Float[np.ndarray, " rows"] | None
    screened: ScreenedRows
    targets: Float[np.ndarray, " table"]
    families: FamilyPredictions | None = None
    classes: ClassForecasts | None = None

    @property
    def is_warm(self) -> Bool[np.ndarray, " rows"]:
        """Which rows were predicted from a fit."""
        return ~np.isnan(self.baseline)

    def or_interim(self, values: np.ndarray, field: str) -> np.ndarray:
        """Put that field of `interim` in place of some values, at the rows that it forecasts."""
        if self.interim is None:
            return values
        return np.where(np.isnan(self.interim.forecast), values, getattr(self.interim, field))
