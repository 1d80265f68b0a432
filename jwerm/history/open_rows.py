"""Which rows stay open: they are forecast and kept, but do not move the state on.

A row with no target is open until a later row of its series has one. Series that share a model or a
memory move through time together, so there all the rows from the first open one on stay open too.
Such a panel waits for a series for up to `MOST_LAG` of its times.
"""

import numpy as np
from jaxtyping import Int

from jwerm.history.row_times import RowTimes
from jwerm.online.timeline import BEFORE_ALL

MOST_LAG = 64


def closed_until(rows: RowTimes, series_count: int, is_coupled: bool) -> Int[np.ndarray, " series"]:
    """Give the time after which each series' rows stay open."""
    last_target = np.full(series_count, BEFORE_ALL)
    for piece in rows.pieces():
        has_target = ~np.isnan(piece.target)
        np.maximum.at(last_target, piece.series[has_target], piece.time[has_target])
    if not is_coupled:
        return last_target
    latest = last_target.max()

    def first_open_since(earliest: int) -> int:
        first = latest + 1
        for piece in rows.pieces():
            is_open = (piece.time > last_target[piece.series]) & (piece.time >= earliest)
            first = piece.time.min(initial=first, where=is_open)
        return first

    first_open = first_open_since(BEFORE_ALL)
    if first_open <= latest:
        times = rows.distinct()
        first_open = first_open_since(times[max(times.searchsorted(latest) - MOST_LAG, 0)])
    return np.full(series_count, first_open - 1)
