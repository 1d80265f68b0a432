"""Infers a design's calendar afresh: until it is settled, and when later rows stop fitting it."""

from dataclasses import replace

import numpy as np

from jwerm.common.durations import DAY
from jwerm.common.text import listing
from jwerm.data.design.calendar import Calendar, by_series, rhythm_of, spacing
from jwerm.data.design.design import Design
from jwerm.data.design.eras import Era
from jwerm.data.design.frame import EARLIEST, Earlier, limits_of
from jwerm.data.design.holes import NO_TIME
from jwerm.data.design.inference import SeriesTimes
from jwerm.data.design.sampling import FEWEST_CROWDED, LATEST_ROWS, Use, calendar_of, sampled
from jwerm.data.rows import Data

RECENT_TIMES = 32
"""A rhythm has changed if `FEWEST_CROWDED` of a series' latest so many times share a period."""


def revised(design: Design, data: Data, earlier: Earlier) -> tuple[Design, list[str]]:
    """Give the design with the calendar that some later rows call for, and notes.

    The rows that have been learnt keep the calendar that they had, as an era.
    """
    changes: dict[str, int] = {}
    if design.is_settled:
        if not is_troubled(design.calendar, data, earlier):
            return design, []
        changes, slips = _changes(design, data, earlier)
        if not changes and not slips:
            return design, []
        if not changes and not earlier.time.size:  # Only an unsettled design is shown older times.
            return replace(design, is_settled=False), []
    lagging, since = design.lagging, design.rhythm_since | changes
    use = Use(bool(lagging.lags or design.terms), lagging.delay if lagging.lags else 1)
    calendar, is_settled = calendar_of(data, earlier, use, since)
    new = replace(design, calendar=calendar, is_settled=is_settled, rhythm_since=since)
    if rhythm_of(calendar) == rhythm_of(design.calendar):
        return new, []

    until = {label: max(time, changes.get(label, time)) for label, time in earlier.answered.items()}
    if use.makes_features and not (design.eras and design.eras[-1].until == until):
        new = replace(new, eras=[*design.eras, Era(until, design.calendar)])
    notes = own_rhythms(calendar)
    if (design.is_settled or since) and spacing(calendar) != spacing(design.calendar):
        counted = "its periods" if calendar else "rows"
        notes.append(
            f"The rows now come {spacing(calendar)}, and no longer {spacing(design.calendar)}."
        )
        if lagging.lags:
            notes[-1] += f" From now on lags count {counted}; learnt rows keep those they had."
    return new, notes


def own_rhythms(calendar: Calendar | None) -> list[str]:
    """Name the series that are not on the table's calendar."""
    named: dict[str, list[str]] = {}
    for labels, own in calendar.others if calendar else ():
        named.setdefault(spacing(own), []).extend(labels)
    return [
        f"The rows of {listing(labels)} come {rhythm}, and are counted on their own rhythm."
        for rhythm, labels in named.items()
    ]


def is_troubled(calendar: Calendar | None, data: Data, earlier: Earlier) -> bool:
    """Tell quickly whether any new time shares a period or slips against the calendar."""
    if calendar is None or data.time is None or not len(data):
        return False
    known = np.flatnonzero(earlier.newest > NO_TIME)
    starts = np.full(data.schema.count, EARLIEST)
    starts[known] = earlier.newest[known]
    newest = Earlier(series=known, time=starts[known])
    times = sampled(data, newest, starts, LATEST_ROWS, latest=True)
    return any(
        not own.moves(counted).all() or _slips(counted, own)
        for counted, own in _on_calendars(calendar, times, data)
    )


def _changes(design: Design, data: Data, earlier: Earlier) -> tuple[dict[str, int], bool]:
    """Give the times from which series keep sharing periods, and tell whether any slips."""
    labels, changes, slips = data.schema.series or ("",), {}, False
    starts = limits_of(design.rhythm_since, labels)
    times = sampled(data, earlier, starts, LATEST_ROWS, latest=True)
    for calendar, own in _on_calendars(design.calendar, times, data):
        slips |= _slips(calendar, own)
        crowded = own.later[own.moves(calendar) == 0]
        series, ends = own.series[crowded], own.counts.cumsum()
        recent = np.bincount(series[crowded >= ends[series] - RECENT_TIMES])
        for code in np.flatnonzero(recent >= FEWEST_CROWDED):
            places = crowded[series == code]
            breaks = np.flatnonzero(np.diff(places) > RECENT_TIMES) + 1
            first = places[breaks.max(initial=0)]
            changes[labels[code]] = int(own.time[first - 1])
    return changes, slips


def _on_calendars(
    calendar: Calendar | None, times: SeriesTimes, data: Data
) -> list[tuple[Calendar, SeriesTimes]]:
    groups = by_series(calendar, data.schema.series or ("",))
    return [(own, times.where(is_on[times.series])) for own, is_on in groups if own]


def _slips(calendar: Calendar, times: SeriesTimes) -> bool:
    """Tell whether rows drift, or pass a clock change that shows if their hours are local."""
    if not times.later.size:
        return False
    if 3600 < calendar.seconds < DAY and np.ptp(calendar.clock.local(times.time) - times.time):
        return True
    return bool(calendar.fit_of(times.time, times.later).slips.any())
