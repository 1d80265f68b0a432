"""Picks the times that a table's calendars are inferred from, and infers them."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import DAY
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar, OwnCalendar, by_series, rhythm_of
from jwerm.data.design.frame import EARLIEST, LATEST, Earlier, limits_of
from jwerm.data.design.inference import FITTING, Inferred, SeriesTimes, infer
from jwerm.data.design.markets import holes_are_holidays
from jwerm.data.design.past import Back
from jwerm.data.rows import Data

SERIES, ROWS = 32, 1 << 15
"""The table's calendar comes from the first rows of the longest series."""
LATEST_ROWS, MOST_INFERRED = 1 << 20, 1000
"""Series with another rhythm are sought in the latest rows, among so many patterns of times."""
FEWEST_TIMES, FEWEST_DAYS, AMPLE_TIMES = 64, 28, 4096
"""A calendar is settled by so many times over so many days, or by ample times however close."""
FEWEST_CROWDED = 4
"""So many times that share a period with the one before are more than strays."""
_FEWEST_OWN_TIMES, _OWN_FILLED = 12, 0.75


class Use(NamedTuple):
    """What depends on a calendar, and so how much is worth finding out.

    Attributes:
        makes_features: There are lags or calendar terms.
        lags_delay: The delay that the lags must keep, or 1 if there are none.
    """

    makes_features: bool = False
    lags_delay: Back = 1


def calendar_of(
    data: Data, earlier: Earlier, use: Use, since: Mapping[str, int]
) -> tuple[Calendar | None, bool]:
    """Give the calendar of some rows and of those before them, and whether it is settled.

    A series that is named in ``since`` had another rhythm before that time.
    """
    clock, labels = data.schema.clock, data.schema.series or ("",)
    if data.time is None or clock is None or not len(data):
        return None, clock is None
    counts = data.counts + np.bincount(earlier.series, minlength=len(labels))
    is_chosen = np.zeros(len(counts), bool)
    is_chosen[np.argsort(-counts, kind="stable")[:SERIES]] = True
    starts = limits_of(since, labels)
    times = sampled(data, earlier, np.where(is_chosen, starts, LATEST), ROWS, latest=bool(since))
    if not times.time.size:
        return None, False
    calendar, is_in_doubt, _ = infer(times, clock)

    fresh = times.where(times.time >= max(since.values(), default=EARLIEST))
    is_settled = fresh.counts.max() >= AMPLE_TIMES or data.counts[is_chosen].sum() > ROWS
    if fresh.counts.max() >= FEWEST_TIMES and not is_in_doubt:
        is_settled |= np.ptp(fresh.time) >= FEWEST_DAYS * DAY * clock.per_second
        is_settled |= not clock.per_second

    if calendar and use.makes_features:
        others: tuple[OwnCalendar, ...] = ()
        if len(labels) > 1:
            every = sampled(data, earlier, starts, LATEST_ROWS, latest=True)
            others = _own_calendars(calendar, every, labels, use)
        is_usual = by_series(replace(calendar, others=others), labels)[0][1]
        usual = times.where(is_usual[times.series])
        calendar = replace(_for_delay(calendar, is_in_doubt, usual, use), others=others)
    return calendar, bool(is_settled)


def sampled(data: Data, earlier: Earlier, starts: Integers, rows: int, latest: bool) -> SeriesTimes:
    """Gather each series' times from its start on: the earlier ones, and about ``rows`` new ones.

    Those are the first of the call, or else the ``latest``.
    """
    assert data.time is not None
    low, high = EARLIEST, LATEST
    if (available := int(data.counts[starts < LATEST].sum())) > rows:
        sample = np.sort(data.time[:: max(len(data) // 4096, 1)])
        within = len(sample) * rows // available
        low, high = (sample[-1 - within], high) if latest else (low, sample[within])

    def is_wanted(series: Integers, time: Integers) -> Flags:
        return (time >= np.maximum(starts[series], low)) & (time <= high)

    series = np.broadcast_to(0, len(data)) if data.series is None else data.series
    new, old = spill.where(is_wanted, series, data.time), earlier.time >= starts[earlier.series]
    return SeriesTimes.of(
        np.append(earlier.series[old], spill.take(series, new)),
        np.append(earlier.time[old], spill.take(data.time, new)),
        len(starts),
    )


def _own_calendars(
    table: Calendar, times: SeriesTimes, labels: tuple[str, ...], use: Use
) -> tuple[OwnCalendar, ...]:
    """Find the series whose rows crowd the table's periods, or fill a sparser calendar."""
    moves, series = times.moves(table), times.series[times.later]
    crowded = np.bincount(series[moves == 0], minlength=len(labels))
    is_crowded = (crowded >= FEWEST_CROWDED) & (crowded > (1 - FITTING) * times.counts)
    periods = 1 + np.bincount(series, moves, len(labels))
    is_sparse = (times.counts >= _FEWEST_OWN_TIMES) & (times.counts < FITTING * periods)

    starts, suspects = ragged.starts(times.counts), np.flatnonzero(is_crowded | is_sparse)
    inferred: dict[bytes, Inferred] = {}
    groups: dict[Hashable, tuple[Inferred, list[int]]] = {}
    for code in suspects[np.lexsort((-times.counts[suspects], ~is_crowded[suspects]))].tolist():
        time = times.time[starts[code] : starts[code] + times.counts[code]]
        own, pattern = SeriesTimes(times.counts[[code]], time), time.tobytes()
        if pattern not in inferred and len(inferred) < MOST_INFERRED:
            inferred[pattern] = infer(own, table.clock)
        if (found := inferred.get(pattern)) is None:
            continue
        is_filled = found.has_unknown_hours
        if found.calendar:
            is_filled = len(time) >= _OWN_FILLED * (1 + own.moves(found.calendar).sum())
        rhythm = rhythm_of(found.calendar)
        if (is_crowded[code] or is_filled) and rhythm != rhythm_of(table):
            # Series of one rhythm may be out of phase, as weeks that end on different days are.
            phase = found.calendar and found.calendar.origin % found.calendar.step
            groups.setdefault((rhythm, phase), (found, []))[1].append(code)

    others = []
    for (calendar, is_in_doubt, _), codes in groups.values():
        if calendar:
            members = times.where(np.isin(times.series, codes))
            calendar = _for_delay(calendar, is_in_doubt, members, use)
        others.append(OwnCalendar(tuple(sorted(labels[code] for code in codes)), calendar))
    return tuple(sorted(others, key=lambda other: other.labels))


def _for_delay(calendar: Calendar, is_in_doubt: bool, times: SeriesTimes, use: Use) -> Calendar:
    """Decide whether a counted delay counts rows too. It does while weekends may be closures."""
    if isinstance(use.lags_delay, str) or use.lags_delay <= 1:
        return calendar
    if calendar.closed:
        return replace(calendar, delay_counts_rows=holes_are_holidays(calendar, times))
    return replace(calendar, delay_counts_rows=is_in_doubt and calendar.seconds == DAY)
