"""A first pass over a table, for what scoring must know beforehand. No forecast uses it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.data.rows import Data
from jwerm.evaluation.ages import Ages
from jwerm.online.naive.naive import Naive, Targets
from jwerm.online.naive.seasons import Rhythm, common_rhythm
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.screen import ScreenState, screen_alone
from jwerm.online.screen.sentinels import refusing
from jwerm.online.timeline import Timeline

_CELLS_A_BLOCK = 1 << 18
_FEWEST_ROWS_A_SERIES = 1024


class FirstPass(NamedTuple):
    """A table's outliers and its season. Rows are numbered in the order in which they are fed.

    Attributes:
        set_aside: The rows that hold an outlier, in ascending order.
        recurred: Those whose outliers proved real.
        season: The length of the season in steps, if there is one.
        rhythm: How each series is spaced under that season.
    """

    set_aside: Int[np.ndarray, " set_aside"]
    recurred: Int[np.ndarray, " recurred"]
    season: int | None
    rhythm: Rhythm


def survey(data: Data, timeline: Timeline) -> FirstPass:
    """Screen the rows, and find their season. A code that recurs is refused here."""
    schema = data.schema
    models, members = timeline.models(schema.count), timeline.members(schema, schema.count)
    time = data.time if schema.per_second else Ages(data, whole=timeline.coupled).steps_of_rows()

    def time_of(row: IndexedRows) -> int:
        number = int(row.number)
        return data.read(data.at(slice(number, number + 1))).time[0]

    screen, naive = None, Naive.init(schema.count)
    set_aside, recurred = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    size = max(_CELLS_A_BLOCK // (schema.width + 1), _FEWEST_ROWS_A_SERIES * schema.count)
    for block in data.blocks(size):
        at, numbers = data.at(block), np.arange(block.start, block.stop)
        new = data.read(at)._replace(time=numbers if time is None else time[at])
        # The screen has no use for steps or horizons.
        rows = IndexedRows(*new, step=numbers, fit_horizon=numbers, number=numbers)
        if screen is None:
            screen = ScreenState.init(rows, models, members).trusting(schema)
        with refusing(schema, time_of):
            screen, screened = screen_alone(screen, rows)

        rows, flags = screened.rows.rows, screened.flags
        set_aside.append(rows.number[flags.set_aside])
        recurred.append(rows.number[flags.recurred])
        targets = Targets(rows.time, flags.target, rows.weights)
        naive = naive.remembering(targets, rows.series, schema.per_second)
    season, rhythm = common_rhythm(naive.recent, naive.evidence, schema.per_second)
    return FirstPass(
        np.sort(np.concatenate(set_aside)), np.sort(np.concatenate(recurred)), season, rhythm
    )
