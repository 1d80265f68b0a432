"""Which rows stay open: they are forecast and kept, but do not move the state on.

A row with no target is open until a later row of its series has one. Series that share a model or a
memory move through time together, so there all the rows from the first open one on stay open too.
Such a panel waits for a series for up to `MOST_LAG` of its times.
"""

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data import spill
from jwerm.online.timeline import BEFORE_ALL

MOST_LAG = 64


def are_open(
    series: Integers, time: Integers, target: Reals, count: int, is_coupled: bool
) -> Flags:
    """Tell that of rows in any order, which belong to so many series. They may be spilled."""
    answered = np.full(count, BEFORE_ALL)
    for at in spill.pieces(len(time)):
        known = ~np.isnan(target[at])
        np.maximum.at(answered, series[at][known], time[at][known])
    asks = spill.mapped(lambda series, time: time > answered[series], series, time)
    if not is_coupled:
        return asks
    asked, latest = spill.take(time, spill.where(np.asarray, asks)), answered.max()
    if (asked <= latest).any():
        times = spill.distinct(time)
        asked = asked[asked >= times[max(times.searchsorted(latest) - MOST_LAG, 0)]]
    first = asked.min(initial=latest + 1)
    return spill.mapped(lambda time: time >= first, time)
