"""Counts of the scored rows: those that an interval held, and those at which a fit went wrong."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.evaluation import fit_status
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput


class CoverageState(NamedTuple):
    """How many scored rows each level's intervals ``held``, and how many had intervals at all."""

    held: Int[np.ndarray, "levels series"]
    rows: Int[np.ndarray, " series"]

    def overall(self) -> Float[np.ndarray, " levels"]:
        return self.held.sum(axis=1) / (self.rows.sum() or np.nan)

    def by_series(self) -> Float[np.ndarray, "levels series"]:
        return self.held / np.where(self.rows > 0, self.rows, np.nan)


class Coverage(Accumulator[CoverageState, ScoredOutput]):
    """Counts how often the prediction intervals hold the target."""

    def __init__(self, series: int, levels: int) -> None:
        self._series, self._levels = series, levels

    def init(self) -> CoverageState:
        held = np.zeros((self._levels, self._series), np.int64)
        return CoverageState(held, np.zeros(self._series, np.int64))

    def update(self, state: CoverageState, output: ScoredOutput) -> CoverageState:
        if not self._levels:
            return state
        series, target = output.block.rows.series, output.target
        lower, upper = output.forecast.ends.reshape(-1, self._levels, 2).T
        has_intervals = output.is_scored & ~np.isnan(lower[0])
        is_held = has_intervals & (lower <= target) & (target <= upper)
        held = [ragged.sizes(series[flags], self._series) for flags in is_held]
        rows = ragged.sizes(series[has_intervals], self._series)
        return CoverageState(state.held + held, state.rows + rows)


class FitCountsState(NamedTuple):
    """At how many scored rows each scheme was shrunk, or had each status.

    Attributes:
        has_statuses: Whether the model reports a status at all.
    """

    shrunk: Int[np.ndarray, " schemes"]
    statuses: dict[str, Int[np.ndarray, " schemes"]]
    has_statuses: Bool[np.ndarray, " 1"]

    def columns(self) -> dict[str, Int[np.ndarray, " schemes"]]:
        """Give the counts as columns for the table of schemes."""
        names = fit_status.SAID if self.has_statuses.item() else ()
        return {"shrunk": self.shrunk} | {name: self.statuses[name] for name in names}


class FitCounts(Accumulator[FitCountsState, ScoredOutput]):
    """Counts, in place, the fits that were shrunk or that went wrong."""

    def __init__(self, schemes: int) -> None:
        self._schemes = schemes

    def init(self) -> FitCountsState:
        statuses = {name: np.zeros(self._schemes, np.int64) for name in fit_status.SAID}
        return FitCountsState(np.zeros(self._schemes, np.int64), statuses, np.zeros(1, bool))

    def update(self, state: FitCountsState, output: ScoredOutput) -> FitCountsState:
        predictions = output.predicted.schemes
        if predictions.shrunk.any():
            state.shrunk[:] += predictions.shrunk[:, output.is_scored].sum(axis=1)
        if predictions.status is not None:
            state.has_statuses[:] = True
            for name, counts in fit_status.counted(predictions.status[:, output.is_scored]).items():
                state.statuses[name] += counts
        return state
