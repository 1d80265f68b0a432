"""Forecasts for rows that follow a history, without adding them to it."""

import warnings
from dataclasses import replace

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.design.design import Design
from jwerm.data.design.frame import Earlier
from jwerm.data.design.reading import Given, read_later
from jwerm.data.rows import Data, Schema
from jwerm.data.validation import NO_TARGET
from jwerm.errors import InputError
from jwerm.history.undating import undated
from jwerm.online.pipeline import Pipeline, State


def read_ahead(
    stream: Pipeline,
    state: State,
    schema: Schema,
    design: Design,
    earlier: Earlier,
    X: object,
    time: object,
    series: object,
) -> tuple[Data, State]:
    """The rows, arranged and with times; and the state with room for series that are new."""
    data = read_later(Given(X, NO_TARGET, time, series), design, schema, None, earlier).data
    state, timeline = stream.grown(state, data.schema.count), stream.timeline
    state = undated(state) if schema.clock and not data.schema.clock else state
    if data.time is None:
        if timeline.counts_time:
            raise InputError(
                "The delay or the cadence is a duration, so give time for these rows too."
            )
        own = np.zeros(len(data), np.int64) if data.series is None else data.series
        data = replace(data, time=timeline.next_times(state.moment, own))
    return timeline.arrange(data), state


def newest_times(stream: Pipeline, state: State) -> Integers:
    """Give the time that each series has reached."""
    series = np.arange(len(state.moment.known))
    return state.moment.hands.time[stream.timeline.sequence(series)]


def forecast_ahead(stream: Pipeline, state: State, data: Data, only: Flags | None = None) -> Reals:
    """Each row's forecast, then the lower and upper end of each of its intervals."""
    said = np.full((len(data), stream.recipe.outputs), np.nan)
    clipped, order = np.zeros(len(data), bool), np.arange(len(data))[data.at(slice(None))]
    order = order if only is None else order[only[order]]
    if not order.size:
        return said
    rows, hands = data.read(order), state.moment.hands
    newest = hands.time[stream.timeline.sequence(rows.series)]
    if (early := np.flatnonzero(rows.time < newest)).size and data.schema.clock:
        raise InputError(
            f"{data.schema.row(rows.series[early[0]], rows.time[early[0]])} is before the newest "
            f"in the history, at {data.schema.clock.show(newest[early[0]])}, so a forecast would "
            "look ahead; give only later rows."
        )
    stream = stream.on(data.schema)
    size = stream.sweep.block_size(series=data.schema.count)
    for start in range(0, len(order), size):
        block = slice(start, start + size)
        state, step = stream.advance(state, ragged.select(rows, block), entering=False)
        at = order[block]
        said[at], clipped[at] = np.column_stack([step.forecast, step.ends]), step.fitted.clipped
    if clipped.any():
        warnings.warn(
            f"Row {clipped.argmax() // data.target.width} of X ({clipped.sum()} in all) has a "
            "feature far outside its column's past, and was predicted from a clipped value.",
            stacklevel=3,
        )
    return said
