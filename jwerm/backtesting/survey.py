"""What scoring needs to know of a whole table beforehand. It is hindsight: no forecast uses it."""

from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers
from jwerm.backtesting.naive import Naive, Targets
from jwerm.backtesting.screen import Screening, screen
from jwerm.backtesting.seasons import Rhythm, common_rhythm
from jwerm.backtesting.timeline import Entries
from jwerm.features.data import Data
from jwerm.models.sweep import Queries
from jwerm.ragged import Ragged


class Survey(NamedTuple):
    """Rows go by their numbers in the sweep."""

    set_aside: Integers
    recurred: Integers  # The rows whose outliers proved real.
    period: int | None  # Of the season, in distinct times.
    rhythm: Rhythm


def survey(data: Data, pooled: bool) -> Survey:
    series = data.schema.count
    models, seen = 1 if pooled else series, np.zeros(series, np.int64)
    none = np.empty(0, np.int64)
    queries = Queries(np.empty((0, data.schema.width)), none, np.zeros(models, np.int64))
    screening, naive, set_aside, recurred = None, Naive.start(series), [none], [none]
    for run in data.blocks(max((1 << 18) // (data.schema.width + 1), 1024 * series)):
        new = data.read(data.at(run))
        time = new.time
        if time is None:
            order, counts = ragged.grouped(new.series, series)
            time, seen = ragged.unsorted(ragged.counted_from(seen, counts), order), seen + counts
        numbers = np.arange(run.start, run.stop)  # The screen has no use for steps or horizons.
        rows = Entries(*new._replace(time=time), numbers, numbers, numbers)
        order, counts = ragged.grouped(new.series, models)
        screening = screening or Screening.start(rows, models)
        screening, screened = screen(screening, Ragged(ragged.select(rows, order), counts), queries)
        rows, rulings = screened.rows.rows, screened.rulings
        set_aside.append(rows.number[rulings.set_aside])
        recurred.append(rows.number[rulings.recurred])
        naive = naive.remembering(Targets(rows.time, rulings.target, rows.weights), rows.series)
    numbers = (np.sort(np.concatenate(parts)) for parts in (set_aside, recurred))
    return Survey(*numbers, *common_rhythm(naive.recent, naive.evidence))
