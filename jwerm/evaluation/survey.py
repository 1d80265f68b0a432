"""What scoring needs to know of a whole table beforehand. It is hindsight: no forecast uses it."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.data.rows import Data
from jwerm.evaluation.ages import Ages
from jwerm.online.naive.naive import Naive, Targets
from jwerm.online.naive.seasons import Rhythm, common_rhythm
from jwerm.online.screen.screen import ScreenState, screen_alone
from jwerm.online.screen.sentinels import refusing
from jwerm.online.timeline import IndexedRows, Timeline


class Survey(NamedTuple):
    """Rows go by their numbers in the sweep."""

    set_aside: Integers
    recurred: Integers  # The rows whose outliers proved real.
    period: int | None  # Of the season, in distinct times.
    rhythm: Rhythm


def survey(data: Data, timeline: Timeline) -> Survey:
    """Screen the rows, and find their season. A code that recurs is refused here."""
    series, per_second = data.schema.count, data.schema.per_second
    models, time = timeline.models(series), data.time
    if not per_second:
        time = Ages(data, whole=timeline.coupled).steps_of_rows()
    none = np.empty(0, np.int64)

    def time_of(row: IndexedRows) -> int:
        number = int(row.number)
        return data.read(data.at(slice(number, number + 1))).time[0]

    screening, naive, set_aside, recurred = None, Naive.init(series), [none], [none]
    for run in data.blocks(max((1 << 18) // (data.schema.width + 1), 1024 * series)):
        new, numbers = data.read(at := data.at(run)), np.arange(run.start, run.stop)
        # The screen has no use for steps or horizons.
        rows = IndexedRows(
            *new._replace(time=numbers if time is None else time[at]), *[numbers] * 3
        )
        members = timeline.members(data.schema, series)
        screening = screening or ScreenState.init(rows, models, members).trusting(data.schema)
        with refusing(data.schema, time_of):
            screening, screened = screen_alone(screening, rows)
        rows, flags = screened.rows.rows, screened.flags
        set_aside.append(rows.number[flags.set_aside])
        recurred.append(rows.number[flags.recurred])
        naive = naive.remembering(
            Targets(rows.time, flags.target, rows.weights), rows.series, per_second
        )
    numbers = (np.sort(np.concatenate(parts)) for parts in (set_aside, recurred))
    return Survey(*numbers, *common_rhythm(naive.recent, naive.evidence, per_second))
