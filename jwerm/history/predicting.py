"""Forecasts rows from a history, without adding them to it."""

import numpy as np

from jwerm.common import ragged
from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import Reals
from jwerm.data.rows import Rows
from jwerm.data.stored import Stored
from jwerm.history import ties
from jwerm.history.advancing import ForecastTable, advance
from jwerm.history.ahead import forecast_ahead, read_ahead
from jwerm.history.history import History
from jwerm.history.matching import find_entries
from jwerm.online.chunks import ChunkedState


def predict(history: History, X: Features | Stored, time: Column, series: Column) -> Reals:
    """Give a `ForecastTable`, with an axis for the targets if there are many.

    A row that the log holds gets the forecast that it had.
    """
    pipeline, latest = history.pipeline, history.latest
    state = ChunkedState.whole(latest.state)
    data, state = read_ahead(
        pipeline, state, history.schema, history.design, history.earlier, X, time, series
    )
    log = latest.grown(data.schema).log
    if log is None:
        return data.shaped(forecast_ahead(pipeline, state, data))

    rows = data.read(slice(0, len(data)))
    entry = find_entries(log, rows, data.schema)
    is_logged = entry >= 0
    is_among_open = np.zeros(len(entry), bool)
    if history.open_count:
        history = history.grown(data.schema)
        sequence = pipeline.timeline.sequence(rows.series)
        closed_until = history.state.timeline.cursor.time[sequence]
        open_until = state.timeline.cursor.time[sequence]
        is_among_open = ~is_logged & (closed_until <= rows.time) & (rows.time < open_until)

    forecasts = forecast_ahead(pipeline, state, data, only=~is_logged & ~is_among_open)
    forecasts[is_logged] = log.entries.rows.forecasts[entry[is_logged]]
    if is_among_open.any():
        at = np.flatnonzero(is_among_open)
        forecasts[at] = _among_open_rows(history, ragged.select(rows, at))
    return data.shaped(forecasts)


def _among_open_rows(history: History, rows: Rows) -> ForecastTable:
    """Forecast rows as if they were added among the open ones, in place of blank ones."""
    open_rows = history.open_rows
    is_replaced = np.isnan(open_rows.values[:, -1]) & ties.among(open_rows, rows)
    both = ragged.concatenate(rows, ragged.select(open_rows, np.flatnonzero(~is_replaced)))
    order = history.order_of(both)
    _, results, _ = advance(history.pipeline, history.state, ragged.select(both, order))
    return ragged.unsorted(results.forecasts, order)[: len(rows.time)]
