"""Forecasts rows that follow a pipeline's state, without moving the state on."""

import warnings
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jwerm.common.arguments import Column, Features
from jwerm.common.arrays import Flags
from jwerm.data.design.design import Design
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Given, read_later
from jwerm.data.rows import Data, Rows, Schema
from jwerm.data.stored import Stored
from jwerm.data.validation import NO_TARGET
from jwerm.errors import InputError
from jwerm.history.advancing import ForecastTable
from jwerm.history.undating import undated
from jwerm.online.chunks import ChunkedState
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import in_blocks


def read_ahead(
    pipeline: ForecastPipeline,
    state: ChunkedState,
    schema: Schema,
    design: Design,
    earlier: Earlier,
    X: Features | Stored,
    time: Column,
    series: Column,
) -> tuple[Data, ChunkedState]:
    """Give the rows, arranged and with times, and the state with room for series that are new."""
    timeline = pipeline.timeline
    data = read_later(Given(X, NO_TARGET, time, series), design, schema, None, earlier).data
    state = state.grown(pipeline, data.schema.count)
    if schema.clock and not data.schema.clock:
        state = state.mapped(undated)
    if data.time is None:
        if timeline.counts_time:
            raise InputError(
                "The delay or the cadence is a duration, so give time for these rows too."
            )
        codes = np.zeros(len(data), np.int64) if data.series is None else data.series
        data = replace(data, time=timeline.next_times(state.timeline, codes))
    return timeline.arrange(data), state


def newest_times(
    pipeline: ForecastPipeline, state: ForecastState | ChunkedState
) -> Int[np.ndarray, " series"]:
    """Give the time that each series has reached."""
    series = np.arange(len(state.timeline.known))
    return state.timeline.cursor.time[pipeline.timeline.sequence(series)]


def forecast_ahead(
    pipeline: ForecastPipeline, state: ChunkedState, data: Data, only: Flags | None = None
) -> ForecastTable:
    """Forecast the rows that `read_ahead` gave. Those that ``only`` does not flag get NaN."""
    forecasts = np.full((len(data), pipeline.issued), np.nan)
    clipped = np.zeros(len(data), bool)
    order = np.arange(len(data))[data.at(slice(None))]
    if only is not None:
        order = order[only[order]]
    if not order.size:
        return forecasts
    rows = data.read(order)
    _require_later(rows, newest_times(pipeline, state), data.schema)
    pipeline = pipeline.on(data.schema)
    for chunk, places, own in state.apart(rows):
        size = pipeline.learner.block_size(series=len(chunk.timeline.known))
        for _, output in pipeline.scan(chunk, in_blocks(own, size, is_entering=False)):
            at = order[places[output.block.at]]
            forecasts[at] = output.forecast.table
            clipped[at] = output.predicted.clipped
    if clipped.any():
        warnings.warn(
            f"Row {clipped.argmax() // data.target.width} of X ({clipped.sum()} in all) has a "
            "feature far outside its column's past, and was predicted from a clipped value.",
            stacklevel=3,
        )
    return forecasts


def _require_later(rows: Rows, newest: Int[np.ndarray, " series"], schema: Schema) -> None:
    is_early = rows.time < newest[rows.series]
    if schema.clock and is_early.any():
        row = is_early.argmax()
        series = rows.series[row]
        raise InputError(
            f"{schema.row(series, rows.time[row])} is before the newest in the history, at "
            f"{schema.clock.show(newest[series])}, so a forecast would look ahead; give only later "
            "rows."
        )
