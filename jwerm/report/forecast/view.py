"""The figures of a forecast that its verdict, its plot and its page share."""

from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.text import shortened
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.scores import Scores
from jwerm.report.forecast.periods import Periods

ENOUGH_TO_COMPARE = 0.5
"""An earlier period serves if it has targets for this share of the forecasts."""
MOST_BELOW_ZERO = 0.01
"""Percentages keep their meaning if so little of the targets is negative, as with a few refunds."""
LONGEST_NAME = 80


@runtime_checkable
class Result(Protocol):
    """The part of a `jwerm.Forecast` that is shown."""

    outlook: Outlook


class Earlier(NamedTuple):
    """Each row's forecasts against an earlier period, over the series and steps that both have.

    Attributes:
        lag: How many periods earlier that is.
        is_whole: Whether they are all of the row's.
        lacking: How many series of the whole total lack some of the earlier period.
    """

    lag: int
    is_last_year: bool
    forecast: Float[np.ndarray, " rows"]
    actual: Float[np.ndarray, " rows"]
    is_whole: Flags
    lacking: int


class View:
    """Its rows are those of the outlook.

    Attributes:
        whole: The row of the whole total, or of the only series.
        current: The series that reach the last period, which the totals add up.
        level: The one whose interval is called the range: the nearest to 80, if there is any.
    """

    def __init__(self, outlook: Outlook) -> None:
        self.outlook, self.periods = outlook, Periods(outlook)
        self.panel, self.horizon = outlook.plan.panel, outlook.plan.horizon
        self.is_panel = self.panel.series > 1
        self.whole = self.panel.series if self.is_panel else 0
        self.current = np.flatnonzero(self.panel.last == self.panel.periods - 1)
        self.target = outlook.layout.table.schema.target_name or ""
        self.level = min(outlook.levels, key=lambda level: abs(level - 80), default=None)
        self.forecast = outlook.latest.forecast
        self.ahead = outlook.periods_ahead(slice(None))

    @cached_property
    def labels(self) -> list[str]:
        return [label for _, label in self.outlook.layout.keys.rows]

    def name(self, row: int) -> str:
        """Give a row's label. A bare number follows the name of its column, as in "Store 7"."""
        keys, label = self.outlook.layout.keys, shortened(self.labels[row], LONGEST_NAME)
        if row >= self.panel.series:
            column, _ = keys.total_names[row - self.panel.series]
        else:
            column, *_ = keys.columns
        return f"{shortened(column, LONGEST_NAME)} {label}" if label.isdigit() else label

    def ends(self, level: float) -> Float[np.ndarray, "rows 2 horizon+1"]:
        return self.outlook.latest.ends[:, :, self.outlook.levels.index(level)]

    def with_totals(self, values: Reals) -> Reals:
        """Follow some figures of each series with their sums for each total."""
        if not self.is_panel:
            return values
        return np.concatenate([values, self.panel.summed(self.current, values[self.current])])

    @cached_property
    def has_percent(self) -> Flags:
        """Tell the rows in which a percentage of the targets means something."""
        target = self.panel.target
        above, below = (target.sum(axis=1, where=own) for own in (target > 0, target < 0))
        return self.with_totals(MOST_BELOW_ZERO * above + below) > 0

    @cached_property
    def earlier(self) -> Earlier | None:
        """Compare with last year, or failing that with the latest period that is as long."""
        year = self.periods.in_year
        for lag in (year, self.horizon) if year and year >= self.horizon else (self.horizon,):
            at = self.ahead[: self.panel.series] - lag
            actual = np.take_along_axis(self.panel.target, at.clip(0), axis=1)
            is_known = ~np.isnan(actual) & (at >= 0)
            if is_known[self.current].mean() >= ENOUGH_TO_COMPARE:
                parts = self.forecast[: self.panel.series, :-1], actual
                sums = (self.with_totals(own.sum(axis=1, where=is_known)) for own in parts)
                lacks = ~is_known.all(axis=1)
                is_whole, lacking = self.with_totals(1.0 * lacks) == 0, lacks[self.current].sum()
                return Earlier(lag, lag == year, next(sums), next(sums), is_whole, int(lacking))
        return None

    def members(self, row: int) -> Integers:
        if row < self.panel.series:
            return np.array([row])
        totals = self.panel.totals[self.panel.kinds[row] - 1]
        return self.current[totals[self.current] == row - self.panel.series]

    def history(self, row: int, periods: Integers) -> Reals:
        """Give a row's targets. A total has those of its present series, wherever most have one."""
        is_inside = (periods >= 0) & (periods < self.panel.periods)
        values = self.panel.target[self.members(row)[:, None], periods * is_inside]
        count = (~np.isnan(values)).sum(axis=0) * is_inside
        is_enough = count >= max(ENOUGH_TO_COMPARE * len(values), 1)
        return np.where(is_enough, np.nansum(values, axis=0), np.nan)

    @property
    def scores(self) -> Scores | None:
        """The backtest, if it scored any series."""
        scores = self.outlook.scores
        return scores if scores is not None and scores.count[: self.panel.series].any() else None

    def measures(
        self, rows: slice, steps: slice, over: int | tuple[int, int] = (0, 1)
    ) -> dict[str, Reals]:
        """Give `Scores.table`, which is empty without a backtest."""
        return self.scores.table((rows, steps), over, self.outlook.levels) if self.scores else {}
