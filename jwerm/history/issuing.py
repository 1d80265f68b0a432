"""Takes rows through a stream, and gathers what was said and found on the way."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Rows
from jwerm.evaluation import fit_status
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import in_blocks
from jwerm.online.timeline import IndexedRows


class Said(NamedTuple):
    """What was said of each row."""

    values: Reals  # Its forecast, and the lower and upper end of each of its intervals.
    step: Integers
    clipped: Flags
    troubles: Flags  # (rows, kinds), in the order of `trouble.SAID`.


class OutlierRows(NamedTuple):
    """Among the rows that became known."""

    set_aside: IndexedRows
    recurred: IndexedRows


def issued(
    pipeline: ForecastPipeline, state: ForecastState, rows: Rows, abreast: int = 1
) -> tuple[ForecastState, Said, OutlierRows]:
    """Advance through rows that are new and in order, of which ``abreast`` move side by side."""
    count, none = len(rows.series), ragged.select(state.timeline.waiting, slice(0))
    said = Said(
        np.empty((count, pipeline.recipe.issued)),
        np.empty(count, np.int64),
        np.empty(count, bool),
        np.zeros((count, len(fit_status.SAID)), bool),
    )
    outliers = [OutlierRows(none, none)]
    # Whole rows of the input, if it has many targets.
    size = (
        -(-pipeline.learner.block_size((), len(state.timeline.known), abreast) // abreast) * abreast
    )
    for after, output in pipeline.scan(state, in_blocks(rows, size)):
        state, at = after, output.block.at
        said.values[at] = output.forecast.table
        said.step[at], said.clipped[at] = output.schedule.new.step, output.predicted.clipped
        if (found := output.predicted.schemes.status) is not None:
            said.troubles[at] = np.transpose([*fit_status.counted(found.T).values()])
        judged, flags = output.predicted.screened.rows.rows, output.predicted.screened.flags
        if flags.set_aside.any() or flags.recurred.any():
            places = map(np.flatnonzero, (flags.set_aside, flags.recurred))
            outliers.append(OutlierRows._make(ragged.select(judged, own) for own in places))
    return state, said, ragged.concatenate(*outliers) if outliers[1:] else outliers[0]
