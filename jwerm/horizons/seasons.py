"""The seasons of a panel, and where each period stands in them."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import ratio
from jwerm.common.durations import DAY
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.months import ONE_DAY, day_of_month, weekday_of
from jwerm.horizons.panel import Panel

Seasons = tuple[float, ...]
"""Their lengths in steps, shortest first."""
YEAR_IN_DAYS = 365.2425
USUAL: tuple[Seasons, ...] = (
    *((length,) for length in (4, 5, 7, 12, 52)),
    *((day, 7 * day) for day in (24, 48, 96, 144, 288)),
)
"""Those that are looked for where the times are plain numbers."""
BY_CHANCE = 4
"""With no season, the evidence for one seldom passes so many standard errors."""
_CLEARLY = 0.9
_SERIES_IN_SEARCH, _PERIODS_IN_SEARCH = 256, 2048
_FORTNIGHTS, _DAYS_AROUND_A_DATE = 26, 21


class Cycle(NamedTuple):
    """Something that comes round again, and may move a series when it does.

    Attributes:
        position: Of each period, counted in phases.
        length: The steps that it takes to come round.
        window: The steps around a period over which the cycle cancels out.
        shape: Each phase of a season has its own index. Those of a curve are joined by lines.
            Among dates, only the few that stand out have one.
    """

    position: Float[np.ndarray, " periods"]
    phases: int
    length: float
    window: int
    shape: Literal["season", "curve", "dates"]


def of_calendar(calendar: Calendar) -> Seasons:
    """Give the day and the week of rows that come at least daily, and otherwise the year."""
    if calendar.in_months or calendar.seconds > DAY:
        in_year = YEAR_IN_DAYS * DAY / calendar.seconds
        return () if in_year < 2 else (round(in_year) if calendar.in_months else in_year,)
    within_week = (own for own in calendar.cycles if own * calendar.seconds <= 7 * DAY)
    return tuple(sorted(set(within_week)))


def found_in(panel: Panel, periods: int) -> Seasons:
    """Choose, of the usual seasons that stand out in the first periods, the best to repeat.

    A season shows as a change that comes again one season later, more than half a season later.
    """
    some = np.argsort(panel.first, kind="stable")[: np.count_nonzero(panel.first < periods)]
    some = some[:: len(some) // _SERIES_IN_SEARCH + 1]
    values = panel.target[some, max(periods - _PERIODS_IN_SEARCH, 0) : periods]
    strengths = {seasons: _strength(values, round(seasons[0])) for seasons in USUAL}
    passing = [seasons for seasons, own in strengths.items() if own > max(strengths.values()) / 2]
    errors = np.array([_naive_error(values, round(seasons[0])) for seasons in passing])
    # A multiple of a season is a season too, so a longer one must be clearly better.
    return passing[(_CLEARLY * errors <= errors.min()).argmax()] if passing else ()


def _naive_error(values: Float[np.ndarray, "series periods"], length: int) -> float:
    """Give the median error of repeating a season, beside each series' mean step."""
    steps = abs(np.diff(values))
    step = ratio(np.nansum(steps, axis=1), np.count_nonzero(steps >= 0, axis=1))[:, None]
    errors = abs(values[:, length:] - values[:, :-length]) / np.where(step > 0, step, np.nan)
    return float(np.median(errors[errors >= 0])) if (errors >= 0).any() else np.inf


def _strength(values: Float[np.ndarray, "series periods"], length: int) -> float:
    """Give by how much the signs of the changes agree more over a season than over half of one.

    It is 0 if that could be chance.
    """
    span = max(length // 4, 1)
    changes = values[:, span:] - values[:, :-span]
    if changes.shape[1] <= length:
        return 0
    is_known = ~np.isnan(changes)
    usual = ratio(np.nansum(changes, axis=1), is_known.sum(axis=1))[:, None]
    signs, half = np.nan_to_num(np.sign(changes - usual)), (length + 1) // 2
    agreement = signs[:, length:] * (signs[:, :-length] - signs[:, length - half : -half])
    pairs = max(np.count_nonzero(is_known[:, length:] & is_known[:, :-length]), 1)
    found = agreement.sum() / pairs
    return found if found > BY_CHANCE * np.sqrt(2 * span / pairs) else 0


def cycles_of(panel: Panel, seasons: Seasons, horizon: int) -> list[Cycle]:
    """List the cycles in the order in which they are taken out of a series.

    A shorter season comes later, so that its shorter memory has the last word.
    """
    steps, dates = np.arange(panel.periods + horizon, dtype=float), panel.dates
    calendar = None if dates is None else panel.calendar
    if dates is not None and calendar and calendar.seconds < DAY and not calendar.closed:
        # People keep to the wall clock when it changes.
        steps = (dates - dates[0]) / np.timedelta64(1, "s") / calendar.seconds
    cycles = [
        Cycle(steps * (round(length) / length), round(length), length, round(length), "season")
        for length in reversed(seasons)
    ]
    if dates is None or calendar is None or calendar.seconds > DAY or not seasons:
        return cycles
    a_day = DAY / calendar.seconds * (calendar.is_open.mean() if calendar.closed else 1)
    year, around = YEAR_IN_DAYS * a_day, round(_DAYS_AROUND_A_DATE * a_day)
    days = dates.astype("M8[D]")
    month, day = days.astype("M8[M]").view(np.int64) % 12, day_of_month(days) - 1
    in_year = (dates - dates.astype("M8[Y]")) / ONE_DAY / YEAR_IN_DAYS
    # The fourth Thursday of November is a date of the second kind.
    nth_weekday = (5 * month + day // 7) * 7 + weekday_of(days)
    return [
        *cycles,
        Cycle(_FORTNIGHTS * in_year, _FORTNIGHTS, year, round(364 * a_day), "curve"),
        Cycle(31.0 * month + day, 12 * 31, year, around, "dates"),
        Cycle(1.0 * nth_weekday, 12 * 5 * 7, year, around, "dates"),
    ]
