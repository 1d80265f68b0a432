"""Lets a history whose dates came unasked from an index go on with rows that have none.

Such a history counts its delay and its memories in rows. Only the naive forecasts measure time.
"""

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.ragged import Ragged
from jwerm.online.forecasting import ForecastState, with_guarded
from jwerm.online.naive.seasons import PERIODS, Rhythm


def undated(state: ForecastState) -> ForecastState:
    """Count the naive forecasts' times and seasons in steps."""
    naive = state.predictor.naive
    points, counts = naive.recent
    rhythm = naive.review.rhythm
    first_step = naive.times - counts
    series = np.arange(len(counts))
    last_step = first_step + ragged.count_up_to(points.time, counts, naive.last.time, series) - 1
    times_of_each = np.split(points.time, counts.cumsum()[:-1])
    seasons = np.array(list(map(_season_in_steps, times_of_each, rhythm.season)))
    one_step = np.sign(rhythm.spacing)  # It stays 0 where the spacing is unknown.
    naive = naive._replace(
        last=naive.last._replace(time=last_step),
        recent=Ragged(points._replace(time=ragged.counted_from(first_step, counts)), counts),
        review=naive.review._replace(rhythm=Rhythm(one_step, one_step, seasons)),
    )
    return with_guarded(state, naive=naive)


def _season_in_steps(times: Integers, season: int) -> int:
    """Find the number of steps whose shortest span is nearest to a season. 0 is no season."""
    if not season:
        return 0
    periods = PERIODS[: PERIODS.searchsorted(len(times))].tolist()
    return min(periods, key=lambda n: abs((times[n:] - times[:-n]).min() - season), default=0)
