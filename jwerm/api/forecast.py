"""``forecast``: many steps ahead, with its backtest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.api.forecast_result import Forecast
from jwerm.common.arguments import Column, Features, Length, Numbers, Target
from jwerm.common.checks import flag
from jwerm.common.progress import running
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Given
from jwerm.data.missing import Codes, Missing
from jwerm.data.stored import Stored
from jwerm.errors import InputError
from jwerm.history.reach import Reach
from jwerm.horizons import notes
from jwerm.horizons.outlook import Outlook, Scoring
from jwerm.horizons.settings import LEVELS, Season, Settings
from jwerm.horizons.table import merging, reading
from jwerm.horizons.table.layout import Layout
from jwerm.horizons.tracking import Tracked, gaps_after


def forecast(
    X: Features | Stored,
    y: Target | None = None,
    horizon: int | None = None,
    *,
    time: Column = None,
    series: Column = None,
    future: Features | Stored = None,
    season: Season = "auto",
    level: Numbers = LEVELS,
    features: Names = None,
    categories: Names = None,
    lags: Lags = None,
    calendar: Names = None,
    current: Target | None = None,
    score_from: object = None,
    missing: Codes = None,
    keep: Names = None,
    allow_gap: bool = False,
    progress: bool = True,
) -> Forecast:
    """Forecast each series for the next steps, and backtest that from earlier origins.

    Smoothers, pooled and per-series fits and seasonal naive are mixed, with shares that are chosen
    on earlier origins only. Columns called ``unique_id``, ``ds`` and ``y`` need not be named.

    Args:
        X: A table, or None if ``y`` holds all that there is. A feature is known ahead if ``future``
            has it, or if rows after the last target have it. Any other is used through its past.
        y: The name of the target's column, or the targets. Several columns are several series.
        horizon: How many steps to forecast.
        time: The rows' times, or the name of their column. Without any, each row is one step.
        series: The rows' series, or the names of the columns that tell them apart.
        future: Rows to come, with their time, their series and the features that are known ahead.
        season: Its length in steps, a list of such, or ``"none"``. With ``"auto"`` the seasons
            come from the dates, or else from the targets.
        level: Percentages for the intervals.
        features: The columns of X to use, whatever they look like.
        categories: Columns of numbers that are codes for categories.
        lags: Earlier values to use beside those that are chosen for you. Lag 1 is the newest.
        calendar: Holidays to use, such as ``"holidays:US"``. The other terms are always there.
        current: The forecast that you have today, or the name of its column, to compare with.
        score_from: The first time that the backtest scores.
        missing: Numbers that stand for a missing value.
        keep: ``["forecasts"]`` keeps those from every origin.
        allow_gap: Whether a time far beyond the others is real. Otherwise it is refused, for it
            may be a mistyped year.
        progress: Whether a long run shows a progress bar.

    Raises:
        InputError: If an argument is not valid, or the rows lie on no one calendar.

    Example:
        >>> import numpy as np
        >>> y = np.tile([10.0, 20.0, 40.0, 30.0], 30)
        >>> forecast(None, y, horizon=4).values.round().tolist()
        [[10.0, 20.0, 40.0, 30.0]]
    """
    settings = Settings.checked(horizon, season, level, lags)
    kept = [keep] if isinstance(keep, str) else keep or ()
    if set(kept) - {"forecasts"}:
        raise InputError(f'keep is {keep!r:.60}; give ["forecasts"], or leave it out.')
    start = Start(Given(X, y, time, series), future, features, categories, calendar, missing)
    _, outlook = start.run(
        settings, 0, current, Scoring(score_from, None, bool(kept)), allow_gap, progress
    )
    return Forecast(outlook)


class Start(NamedTuple):
    """The first rows of a forecast or of a forecaster, and how they are to be read."""

    given: Given
    future: Features | Stored
    features: Names
    categories: Names
    calendar: Names
    missing: Codes

    def run(
        self,
        settings: Settings,
        reach: Length,
        current: Target | None,
        scoring: Scoring,
        allow_gap: bool,
        progress: bool,
    ) -> tuple[Tracked, Outlook]:
        request = Request.checked(self.features, self.categories, None, self.calendar, 1, False)
        table, own, read = reading.read_table(
            self.given, request, Missing.checked(self.missing), current
        )
        gaps_after(table, flag("allow_gap", allow_gap))
        if self.future is not None:
            plans = reading.read_plans(table, Given(self.future, None))
            table = table.joined(plans)
        reading.require_no_codes(table)
        layout, within = Layout.of(table, settings.horizon), Reach.checked(reach, table.schema)
        if self.future is not None:
            _require_plans(layout)
        keep_before = merging.first_revisable(layout, within) if reach != 0 else 0
        with running(layout.panel.periods, flag("progress", progress)):
            outlook, kept = Outlook.backtested(
                layout, settings, scoring._replace(current=own), keep_before
            )
        outlook = replace(outlook, read_notes=(*read, *notes.on_features(layout)))
        return Tracked(layout, settings, within, kept), outlook


def _require_plans(layout: Layout) -> None:
    """Refuse plans that have no use, or that end before the horizon does."""
    table, periods = layout.table, layout.panel.periods
    if not table.ahead:
        raise InputError(
            "future has none of the features that the history has; give it the columns that are "
            "known ahead, or leave it out."
        )
    lacking = set(range(periods, len(layout.times))) - set(
        layout.periods_of(table.time[np.isnan(table.target)]).tolist()
    )
    if lacking:
        raise InputError(
            f"future has no row for {layout.show(min(lacking))}, which is step "
            f"{min(lacking) - periods + 1}; give rows up to {layout.show(-1)}, or a shorter "
            "horizon."
        )
