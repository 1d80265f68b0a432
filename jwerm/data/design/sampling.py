"""Picks the times that a table's calendar is inferred from."""

import numpy as np

from jwerm.common.durations import DAY
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar, infer
from jwerm.data.design.frame import Earlier
from jwerm.data.rows import Data

SERIES, ROWS = 32, 1 << 15
"""The first rows of the longest series are looked at."""
FEWEST_TIMES, FEWEST_DAYS, AMPLE_TIMES = 64, 28, 4096
"""A calendar is settled by so many times over so many days, or by ample times however close."""


def calendar_of(data: Data, earlier: Earlier) -> tuple[Calendar | None, bool]:
    """Give the calendar of some rows and of those before them, and whether it is settled."""
    clock = data.schema.clock
    if data.time is None or clock is None or not len(data):
        return None, clock is None
    series = np.broadcast_to(0, len(data)) if data.series is None else data.series
    counts = data.counts + np.bincount(earlier.series, minlength=data.schema.count)
    is_chosen = np.zeros(len(counts), bool)
    is_chosen[np.argsort(-counts, kind="stable")[:SERIES]] = True
    sample = np.sort(data.time[:: max(len(data) // 4096, 1)])
    latest = sample[len(sample) * ROWS // counts[is_chosen].sum() :][:1]
    limit = latest[0] if latest.size else np.iinfo(np.int64).max
    at = spill.where(lambda own, time: is_chosen[own] & (time <= limit), series, data.time)
    series = np.append(earlier.series, spill.take(series, at))
    time = np.append(earlier.time, spill.take(data.time, at))

    order = np.lexsort((time, series))
    series, time = series[order], time[order]
    opens = np.append(True, (np.diff(series) != 0) | (time[1:] != time[:-1]))
    counts, time = np.bincount(series[opens]), time[opens]
    if not time.size:
        return None, False
    is_long = not clock.per_second or np.ptp(time) >= FEWEST_DAYS * DAY * clock.per_second
    is_settled = counts.max() >= (FEWEST_TIMES if is_long else AMPLE_TIMES) or bool(latest.size)
    return infer(time, counts, clock), bool(is_settled)
