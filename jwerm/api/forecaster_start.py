"""Runs a backtest, and keeps the history that a forecaster goes on from."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import jax
import numpy as np

from jwerm.api.backtest import run
from jwerm.api.class_backtest import run_classes
from jwerm.api.result import Backtest
from jwerm.common.arrays import Integers
from jwerm.data import spill
from jwerm.data.design.reading import Built
from jwerm.data.rows import Data, Rows
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.current import Current
from jwerm.history.adding import Update, closed_as_due
from jwerm.history.advancing import ForecastTable
from jwerm.history.history import History, times_recognised
from jwerm.history.open_rows import closed_until
from jwerm.history.reach import PlacedRows, Reach
from jwerm.history.row_times import RowTimes
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.schedule import Cursor
from jwerm.persist.checkpoint import Checkpoint


class _SpilledRowTimes(RowTimes):
    """Its columns may lie in temporary files."""

    def slices(self, count: int) -> Iterator[slice]:
        return spill.pieces(count)

    def distinct(self) -> Integers:
        return spill.distinct(self.time)


def backtested(
    pipeline: ForecastPipeline,
    built: Built,
    reach: Reach,
    current: Current,
    keep: frozenset[str],
    progress: bool,
    checkpoint: Checkpoint | None,
    allow_gap: bool,
) -> tuple[Backtest, Update]:
    """Run the rows within reach and the open ones last, so that a backtest gives the kept state.

    The history then runs those rows once more.
    """
    data = pipeline.timeline.arrange(built.data)
    history = History.init(pipeline, data.schema, built.design)
    closed = len(data)
    if data.time is not None:
        series = np.broadcast_to(0, len(data)) if data.series is None else data.series
        rows = _SpilledRowTimes(series, data.time, data.targets)
        history = replace(history, gaps=history.gaps.checked(data.schema, rows, allow_gap))
        until = closed_until(rows, data.schema.count, pipeline.timeline.coupled)
        if reach:
            until = np.minimum(until, _final_until(history, data, rows, until, reach))
        is_later = spill.mapped(lambda series, time: time > until[series], series, data.time)
        data = data.ending_with(is_later)
        closed -= spill.count(np.asarray, is_later)
    arguments = pipeline, built._replace(data=data), current, keep, progress, checkpoint, closed
    if pipeline.recipe.loss.predicts_classes:
        scored, state, forecasts = run_classes(*arguments)
        result = cast(Backtest, scored)
    else:
        result, paused, outputs = run(*arguments)
        (state,) = paused.chunks
        forecasts = spill.mapped(lambda *own: np.column_stack(own), outputs.forecast, outputs.ends)
    history = _with_log(replace(history, state=state), data, closed, forecasts)
    if reach:
        history = closed_as_due(history.keeping(reach))
    return result, Update(history, data.shaped(forecasts), [])


def _final_until(
    history: History, data: Data, rows: RowTimes, closed_until: Integers, reach: Reach
) -> Integers:
    """Give each series' last time beyond the reach, once its rows up to a time have closed."""
    timeline, start = history.pipeline.timeline, history.state.timeline.cursor

    def placed() -> Iterator[tuple[Cursor, PlacedRows]]:
        cursor = start
        for at in map(data.at, spill.pieces(len(data))):
            series, time = rows.series[at], rows.time[at]
            is_closed = time <= closed_until[series]
            series, time, unused = series[is_closed], time[is_closed], np.empty(0)
            cursor, places = timeline.place(cursor, Rows(unused, time, series, unused, unused))
            yield cursor, PlacedRows(timeline.sequence(series), time, places.step)

    ((end, _),) = deque(placed(), maxlen=1)
    pieces = (piece for _, piece in placed())
    until = reach.final_until(timeline, end, pieces, times_recognised(data.schema))
    return until[timeline.sequence(np.arange(data.schema.count))]


def _with_log(history: History, data: Data, closed: int, forecasts: ForecastTable) -> History:
    """Log the first so many rows in the data's order, and keep the others as the open rows."""
    if history.log is None:
        return history
    size = max(spill.PIECE, len(history.log.entries.rows.time))  # A piece costs as much as the log.
    reordered = data.swept()
    if reordered is not data and data.order is not None:
        forecasts = spill.take(forecasts, data.order)
        data = reordered
    steps = Ages(data, whole=history.pipeline.timeline.coupled).steps_of_rows()
    for start in range(0, closed, size):
        spill.release()
        stop = min(start + size, closed)
        at = data.at(slice(start, stop))
        step = np.arange(start, stop) if steps is None else steps[at]
        history = history.logging(data.read(at), start, step, forecasts[at])
    if closed < len(data):
        at = np.arange(closed, len(data)) if data.order is None else data.order[closed:]
        history = replace(history, open_rows=jax.tree.map(np.array, data.read(at)))
    return history
