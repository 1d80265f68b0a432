"""Forecasts for rows that follow a history, without adding them to it."""

import warnings
from dataclasses import replace

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.design.design import Design
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Given, read_later
from jwerm.data.rows import Data, Schema
from jwerm.data.validation import NO_TARGET
from jwerm.errors import InputError
from jwerm.history.undating import undated
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.pipeline import in_blocks


def read_ahead(
    pipeline: ForecastPipeline,
    state: ForecastState,
    schema: Schema,
    design: Design,
    earlier: Earlier,
    X: object,
    time: object,
    series: object,
) -> tuple[Data, ForecastState]:
    """The rows, arranged and with times; and the state with room for series that are new."""
    data = read_later(Given(X, NO_TARGET, time, series), design, schema, None, earlier).data
    state, timeline = pipeline.grown(state, data.schema.count), pipeline.timeline
    state = undated(state) if schema.clock and not data.schema.clock else state
    if data.time is None:
        if timeline.counts_time:
            raise InputError(
                "The delay or the cadence is a duration, so give time for these rows too."
            )
        own = np.zeros(len(data), np.int64) if data.series is None else data.series
        data = replace(data, time=timeline.next_times(state.timeline, own))
    return timeline.arrange(data), state


def newest_times(pipeline: ForecastPipeline, state: ForecastState) -> Integers:
    """Give the time that each series has reached."""
    series = np.arange(len(state.timeline.known))
    return state.timeline.cursor.time[pipeline.timeline.sequence(series)]


def forecast_ahead(
    pipeline: ForecastPipeline, state: ForecastState, data: Data, only: Flags | None = None
) -> Reals:
    """Each row's forecast, then the lower and upper end of each of its intervals."""
    said = np.full((len(data), pipeline.recipe.issued), np.nan)
    clipped, order = np.zeros(len(data), bool), np.arange(len(data))[data.at(slice(None))]
    order = order if only is None else order[only[order]]
    if not order.size:
        return said
    rows, cursor = data.read(order), state.timeline.cursor
    newest = cursor.time[pipeline.timeline.sequence(rows.series)]
    if (early := np.flatnonzero(rows.time < newest)).size and data.schema.clock:
        raise InputError(
            f"{data.schema.row(rows.series[early[0]], rows.time[early[0]])} is before the newest "
            f"in the history, at {data.schema.clock.show(newest[early[0]])}, so a forecast would "
            "look ahead; give only later rows."
        )
    pipeline = pipeline.on(data.schema)
    size = pipeline.learner.block_size(series=data.schema.count)
    for _, output in pipeline.scan(state, in_blocks(rows, size, is_entering=False)):
        at = order[output.block.at]
        said[at], clipped[at] = output.forecast.table, output.predicted.clipped
    if clipped.any():
        warnings.warn(
            f"Row {clipped.argmax() // data.target.width} of X ({clipped.sum()} in all) has a "
            "feature far outside its column's past, and was predicted from a clipped value.",
            stacklevel=3,
        )
    return said
