"""Tells from the times alone whether a calendar's holes are the holidays of a market."""

import warnings

import numpy as np

from jwerm.common import ragged
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.inference import SeriesTimes


def holes_are_holidays(calendar: Calendar, times: SeriesTimes) -> bool:
    """They are if there are none yet, or if half of them or more are closures of one market."""
    absent = np.maximum(times.moves(calendar) - 1, 0)
    if not absent.any():
        return True
    if absent.sum() > len(times.time):
        return False
    before = times.time[times.later - 1].repeat(absent)
    holes = calendar.following(before, ragged.counted_from(1, absent[absent > 0]))
    dates = calendar.dates(calendar.clock.local(holes))
    years = (np.unique(dates.astype("M8[Y]")).view(np.int64) + 1970).tolist()

    import holidays

    markets = ["NYSE", *holidays.list_supported_financial(include_aliases=False)]
    with warnings.catch_warnings(action="ignore"):  # Some say which years they cover.
        closures = (sorted(holidays.financial_holidays(own, years=years)) for own in markets)
        return any(np.isin(dates, np.array(own, "M8[D]")).mean() >= 0.5 for own in closures)
