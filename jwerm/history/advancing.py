"""Takes rows through a pipeline, and gathers their forecasts and what was noticed on the way."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.data.rows import Rows
from jwerm.evaluation import fit_status
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import in_blocks
from jwerm.online.schedule import IndexedRows

ForecastTable: TypeAlias = Float[np.ndarray, "rows 1+2*levels"]
"""Each row's forecast, and then the lower and the upper end of each of its intervals."""


class RowResults(NamedTuple):
    """What a pipeline made of each new row.

    Attributes:
        step: Its step on the timeline.
        clipped: Whether one of its features was pulled in to its range.
        statuses: Whether any scheme's fit for it had each status of `fit_status.SAID`.
    """

    forecasts: ForecastTable
    step: Int[np.ndarray, " rows"]
    clipped: Bool[np.ndarray, " rows"]
    statuses: Bool[np.ndarray, "rows statuses"]

    def unsorted(self, order: ragged.Index) -> "RowResults":
        return self._make(ragged.unsorted(column, order) for column in self)


class OutlierRows(NamedTuple):
    """The outliers among the rows that became known: those left out, and those learnt from."""

    set_aside: IndexedRows
    recurred: IndexedRows


def advance(
    pipeline: ForecastPipeline, state: ForecastState, rows: Rows, abreast: int = 1
) -> tuple[ForecastState, RowResults, OutlierRows]:
    """Step through rows that are new and in order, of which ``abreast`` move side by side."""
    count = len(rows.series)
    results = RowResults(
        forecasts=np.empty((count, pipeline.issued)),
        step=np.empty(count, np.int64),
        clipped=np.empty(count, bool),
        statuses=np.zeros((count, len(fit_status.SAID)), bool),
    )
    no_rows = ragged.select(state.timeline.waiting, slice(0))
    outliers = OutlierRows(no_rows, no_rows)
    size = pipeline.learner.block_size((), len(state.timeline.known), abreast)
    size = math.ceil(size / abreast) * abreast  # No block parts the targets of one row of input.
    for after, output in pipeline.scan(state, in_blocks(rows, size)):
        state = after
        at, predicted = output.block.at, output.predicted
        results.forecasts[at] = output.forecast.table
        results.step[at] = output.schedule.new.step
        results.clipped[at] = predicted.clipped
        if predicted.schemes.status is not None:
            counts = fit_status.counted(predicted.schemes.status.T)
            results.statuses[at] = np.transpose(list(counts.values()))
        screened, flags = predicted.screened.rows.rows, predicted.screened.flags
        if flags.set_aside.any() or flags.recurred.any():
            found = OutlierRows(
                set_aside=ragged.select(screened, np.flatnonzero(flags.set_aside)),
                recurred=ragged.select(screened, np.flatnonzero(flags.recurred)),
            )
            outliers = ragged.concatenate(outliers, found)
    return state, results, outliers
