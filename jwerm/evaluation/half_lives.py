"""How long a scheme remembers, as a half-life."""

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Unit
from jwerm.evaluation.ages import Ages
from jwerm.online.forecasting import ForecastPipeline
from jwerm.weights import Exponential, Family, Window


class SchemeHalfLives:
    """Each scheme's half-life in steps, or that of an exponential with the same n_eff.

    Arrays have a row for each model. Under a shared memory they have only the longest history's.

    Attributes:
        grid: Those of the grid's schemes.
        with_full_history: The same, and an infinite one last.
    """

    def __init__(self, pipeline: ForecastPipeline, ages: Ages) -> None:
        self._recipe, self._ages = pipeline.recipe, ages
        self._models = [ages.counts.argmax()] if pipeline.timeline.shared else slice(None)
        parts = [self._of_family(family) for family in pipeline.recipe.memories.families]
        self.grid = np.hstack(parts).repeat(pipeline.recipe.schemes_a_memory, axis=1)
        self.with_full_history = np.column_stack([self.grid, np.full(len(self.grid), np.inf)])

    @property
    def of_longest(self) -> Float[np.ndarray, " grid"]:
        """The half-lives in the longest history."""
        return self.grid[self._ages.counts.argmax() if len(self.grid) > 1 else 0]

    def model_of(self, series: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        """Give the row of the arrays that goes with each of some series."""
        return series if len(self.grid) > 1 else np.zeros_like(series)

    def per_step(self, unit: Unit) -> Float[np.ndarray, " models"]:
        """Give the mean length of a step in some unit."""
        return self._ages.per_step(unit)[self._models]

    def _of_family(self, family: Family) -> Float[np.ndarray, "models weightings"]:
        per_step = self.per_step(family.unit)[:, None]
        if isinstance(family, Exponential):
            return family.half_life / per_step
        rows = self._ages.counts[self._models]
        rows_per_step = self.per_step(Unit.ROWS)[:, None]
        if isinstance(family, Window):
            n_eff = family.size / per_step * rows_per_step
        else:
            cap = self._recipe.max_rows if self._recipe.is_capped(family) else None
            lengths, which = np.unique_inverse(rows.clip(1, cap))
            n_eff = np.array([family.n_eff(length) for length in lengths])[which]
        return half_life_worth(n_eff, rows[:, None]) / rows_per_step


def half_life_worth(n_eff: Reals, rows: Integers) -> Reals:
    """Give the half-life, in rows, of an exponential with that n_eff in so long a history."""
    with np.errstate(divide="ignore"):
        matching = np.log(2) / (2 * np.arctanh(1 / np.maximum(n_eff, 1)))
    return np.where(n_eff >= rows, np.inf, matching)


def weighted_quantiles(
    values: Float[np.ndarray, "#rows values"],
    shares: Float[np.ndarray, "rows values"],
    *levels: float,
) -> Float[np.ndarray, "rows levels"]:
    """Give the quantiles of each row. Each is one of the values, so infinities do no harm."""
    order = np.argsort(values, axis=1)
    sums = np.take_along_axis(shares, order, axis=1).cumsum(axis=1)
    totals = sums[:, -1:]
    places = np.column_stack([(sums >= totals * level).argmax(axis=1) for level in levels])
    return np.take_along_axis(values, np.take_along_axis(order, places, axis=1), axis=1)
