"""Lets a history whose dates came unasked from an index go on with rows that have none.

Such a history counts its delay and its memories in rows. Only the naive forecasts measure time.
"""

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.ragged import Ragged
from jwerm.online.forecasting import (
    ForecastState,
    with_guarded,
)
from jwerm.online.naive.seasons import PERIODS, Rhythm


def undated(state: ForecastState) -> ForecastState:
    """With the naive forecasts' times and seasons in steps."""
    naive = state.predictor.naive
    (points, counts), rhythm = naive.recent, naive.review.rhythm
    first, series = naive.times - counts, np.arange(len(counts))
    last = first + ragged.count_up_to(points.time, counts, naive.last.time, series) - 1
    seasons = list(map(_period, np.split(points.time, counts.cumsum()[:-1]), rhythm.season))
    is_known = np.sign(rhythm.spacing)
    naive = naive._replace(
        last=naive.last._replace(time=last),
        recent=Ragged(points._replace(time=ragged.counted_from(first, counts)), counts),
        review=naive.review._replace(rhythm=Rhythm(is_known, is_known, np.array(seasons))),
    )
    return with_guarded(state, naive=naive)


def _period(times: Integers, season: int) -> int:
    """The number of steps whose shortest span is nearest to a season; 0 if there is none."""
    periods = PERIODS[: PERIODS.searchsorted(len(times))].tolist() if season else []
    return min(periods, key=lambda n: abs((times[n:] - times[:-n]).min() - season), default=0)
