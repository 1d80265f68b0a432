"""What ``forecast`` returns."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.common.checks import choice
from jwerm.errors import InputError
from jwerm.evaluation.schemes import Records, tabulate
from jwerm.horizons import changes, notes
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.scores import Scores
from jwerm.horizons.table.keys import WHOLE
from jwerm.online.checks import place_of_level
from jwerm.report.forecast import verdict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Forecast:
    """Each series' forecasts from its last target, and how well such forecasts have done.

    Attributes:
        values: The forecasts, as (series, steps). The series are in sorted order.
        series: Their labels. Those of a key of several columns read like ``north / 12``.
        horizon: How many steps there are.
        seasons: The lengths of the seasons in steps, shortest first.
        levels: Those of the intervals, ascending.
        live: Which series have not ended, so that some of their steps are still to come.
    """

    def __init__(self, outlook: Outlook) -> None:
        self.outlook = outlook
        plan, keys = outlook.plan, outlook.layout.keys
        self._series, self._steps = slice(plan.panel.series), slice(plan.horizon)
        self.values: Reals = outlook.latest.forecast[self._series, self._steps].copy()
        first, *others = keys.columns.values()
        self.series = np.array(keys.labels) if others else first
        self.horizon, self.seasons, self.levels = plan.horizon, plan.seasons, outlook.levels
        self.live = notes.is_live(plan)

    @property
    def notes(self) -> list[str]:
        """Sentences on the rows: features, gaps, outliers, and series that are behind or ended."""
        return self.outlook.notes

    @property
    def times(self) -> np.ndarray:
        """The time of each forecast. It is in UTC if the rows had a zone."""
        return self._times(self._series)

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """Give the lower and the upper ends of the intervals, each shaped like ``values``.

        Args:
            level: One of the levels that were asked for.
        """
        ends = self.outlook.latest.ends[
            self._series, :, place_of_level(level, self.levels), self._steps
        ]
        return ends[:, 0].copy(), ends[:, 1].copy()

    @cached_property
    def forecasts(self) -> Float[np.ndarray, "times series horizon"]:
        """Those issued after each distinct time of the rows, under ``keep=["forecasts"]``."""
        outlook = self.outlook
        if outlook.forecasts is None:
            raise InputError(
                'The forecasts from every origin were not kept; give keep=["forecasts"].'
            )
        periods = np.unique(outlook.layout.periods_of(np.unique(outlook.layout.table.time)))
        if np.array_equal(periods, np.arange(len(outlook.forecasts))):
            return outlook.forecasts
        found = outlook.forecasts.take(periods, axis=0, mode="clip")
        found[(periods < 0) | (periods >= len(outlook.forecasts))] = np.nan
        return found

    @cached_property
    def overall(self) -> dict[str, float]:
        """The backtest's measures over all the series and steps."""
        found = self._scores.table((self._series, self._steps), (0, 1), self.levels)
        return {name: value.item() for name, value in found.items()}

    @cached_property
    def by_step(self) -> Records:
        """The backtest's errors and coverage at each step, beside seasonal naive's."""
        found = self._scores.table((self._series, self._steps), 0, self.levels)
        return tabulate({"step": np.arange(1, self.horizon + 1), **found})

    @cached_property
    def by_series(self) -> Records:
        """The same for each series, with the half-life of its level in steps."""
        found = self._scores.table((self._series, self._steps), 1, self.levels)
        return tabulate({"series": self.series, **found, "half_life": self.outlook.half_lives()})

    @cached_property
    def by_total(self) -> Records:
        """The same for the whole panel's total, and for those over each column of its key."""
        found = self._scores.table((slice(self._series.stop, None), self._steps), 1, self.levels)
        over, label = np.array(self.outlook.layout.keys.total_names, str).reshape(-1, 2).T
        del found["mase"], found["naive_mase"]  # Its members change, so it has no one scale.
        return tabulate({"over": over, "total": label, **found})

    @cached_property
    def experts(self) -> Records:
        """Each expert's mean share in the latest forecasts."""
        shares = np.nanmean(self.outlook.latest.shares[self._series], axis=0)
        return tabulate({"expert": np.array(self.outlook.expert_names), "share": shares})

    @cached_property
    def changes(self) -> Records:
        """Lasting shifts in the level of a series or of the ``"total"``, found with hindsight.

        Each has its series as text, the first time at the new level, and the levels before and
        after, without the seasons and the features that are known ahead. No forecast uses them.
        """
        found, layout = changes.shifts(self.outlook.plan), self.outlook.layout
        series = np.array([*layout.keys.labels, WHOLE])[found.row]
        time = layout.table.clock.values(layout.times)[found.period]
        return tabulate(
            {"series": series, "time": time, "before": found.before, "after": found.after}
        )

    def plot(self, series: object = None) -> "Figure":
        """Draw the recent history, last year, the forecasts and their intervals.

        Args:
            series: The label of the series to draw. By default it is the total.
        """
        from jwerm.report.forecast import charts

        return charts.plot(self.outlook, series)

    def to_pandas(self, by: str | None = None, *, summed: bool = False) -> "pd.DataFrame":
        """Give a long table: series, time, step, forecast and the ends of the intervals.

        Args:
            by: ``"total"`` for the whole panel's total, or a column of its key for the totals over
                that. They add up the series that reach the last period.
            summed: Whether to give one row for the sum of all the steps, at the last one's time.
        """
        import pandas as pd

        rows, labels = self._rows(by)
        latest, clock = self.outlook.latest, self.outlook.layout.table.clock
        steps = np.arange(self.horizon)[-1 if summed else 0 :]
        at = steps + summed
        time = pd.Series(self._times(rows)[:, steps].ravel())
        if clock.kind == "zoned":
            time = time.dt.tz_localize("UTC").dt.tz_convert(clock.zone or "UTC")
        columns = {name: own.repeat(len(steps)) for name, own in labels.items()} | {
            "time": time,
            "step": np.tile(steps + 1, len(rows)),
            "forecast": latest.forecast[rows][:, at].ravel(),
        }
        for place, level in enumerate(self.levels):
            lower, upper = latest.ends[rows, :, place][..., at].swapaxes(0, 1)
            columns |= {f"lower_{level:g}": lower.ravel(), f"upper_{level:g}": upper.ravel()}
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        return verdict.verdict(self.outlook)

    def _repr_html_(self) -> str:
        return verdict.as_html(self.outlook)

    def _rows(self, by: str | None) -> tuple[Integers, dict[str, np.ndarray]]:
        keys, count = self.outlook.layout.keys, self._series.stop
        parts = keys.columns if len(keys.columns) > 1 else {}
        if by is not None:
            by = by if by in keys.columns else choice("by", by, (WHOLE, *keys.columns))
        if by is None or not keys.totals or (by in keys.columns and not parts):
            spare = {name: own for name, own in parts.items() if name not in _OWN_COLUMNS}
            return np.arange(count), {"series": self.series, **spare}
        if by not in parts:
            return np.array([count]), {"series": np.array([WHOLE])}
        totals = keys.totals[1 + list(parts).index(by)]
        names = ["series"] if by in _OWN_COLUMNS else ["series", by]
        return count + np.unique(totals), dict.fromkeys(names, np.unique(parts[by]))

    def _times(self, rows: slice | Integers) -> np.ndarray:
        layout = self.outlook.layout
        return layout.table.clock.values(layout.times)[self.outlook.periods_ahead(rows)]

    @property
    def _scores(self) -> Scores:
        if self.outlook.scores is None:
            raise InputError("An update has no backtest; call forecast or backtest on the history.")
        return self.outlook.scores


_OWN_COLUMNS = "series", "time", "step", "forecast"
