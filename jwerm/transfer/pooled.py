"""Linear models pooled over the streams, in which a stream unlike the rest has almost no say.

The long-run model shares its slopes and leaves each stream its own level. It is solved from each
stream's moments, so a stream that is found out loses the weight of all its past rows too. What it
misses is then learnt under short memories, which follow a drift that the streams have in common.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.api.walk_forward import walk_forward
from jwerm.common import ragged
from jwerm.common.arguments import DeviceChoice
from jwerm.common.arrays import is_complete
from jwerm.models.linear.model import Linear
from jwerm.transfer.consensus import FIRST_ROWS, StreamMoments
from jwerm.weights import Exponential

HALF_LIVES = "4 steps", "32 steps", "256 steps"
SHORT_RIDGE = 8
OUTLIER = 20
"""A row loses weight beyond so many standard deviations."""


class StackedStreams(NamedTuple):
    """All the streams' rows in one table."""

    X: Float[np.ndarray, "rows features"]
    y: Float[np.ndarray, " rows"]
    last_value: Float[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    series: Int[np.ndarray, " rows"]


def pooled_forecasts(
    stacked: StackedStreams, engine: str, devices: DeviceChoice
) -> Float[np.ndarray, "rows 1+half_lives"]:
    """Forecast by the long-run model, and by that with each short memory's correction."""
    order = stacked.time.argsort(kind="stable")
    values = np.column_stack([stacked.X, stacked.last_value, stacked.y])[order]
    features = stacked.X.shape[1]
    time = stacked.time[order]
    series = stacked.series[order]
    forecast, weight = _long_run(values, time, series)
    found = np.tile(forecast[:, None], 1 + len(HALF_LIVES))
    missed = values[:, -1] - forecast
    teaches = (weight != 0) & ~np.isnan(missed) & (time < time[-1])
    if teaches.any():
        found[:, 1:] += walk_forward(
            values[:, :features] if features else None,
            missed,
            Exponential(HALF_LIVES),
            Linear(ridge=SHORT_RIDGE),
            time=time,
            series=series,
            pooled=True,
            sample_weight=weight,
            engine=engine,
            devices=devices,
            progress=False,
        ).predictions
    return ragged.unsorted(found, order)


def _long_run(
    values: Float[np.ndarray, "rows columns"],
    time: Int[np.ndarray, " rows"],
    series: Int[np.ndarray, " rows"],
) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Give each row's forecast, and the weight that it deserves once its target is known."""
    moments = StreamMoments(series.max() + 1, values.shape[1])
    forecast, weight = np.zeros((2, len(values)))
    order, counts = ragged.grouped(series, len(moments.rows))
    rank = ragged.unsorted(ragged.counted_from(0, counts), order)
    milestones = np.append(np.flatnonzero(np.isin(rank, (4, 8, 16, 32))), len(values) - 1)
    begun = np.cumsum(rank == 0)
    start = next_solve = 0
    while start < len(values):
        # Rows are taken in ever larger blocks, and in small ones while some stream is new.
        step = min(start // 16, 64 * max(begun[start], 16))
        last = min(start + step, milestones[milestones.searchsorted(start)])
        stop = time.searchsorted(time[last], side="right")
        if start >= next_solve:  # A solution costs about as much as four rows of each stream.
            model = moments.solve()
            next_solve = start + min(step, 4 * begun[start])
        block = slice(start, stop)
        rows, owner = values[block], series[block]
        held = moments.rows[owner, None]
        means = np.where(held > 0, moments.mean[owner], model.means)
        centred = rows - means
        # Row by row, so that no forecast's rounding depends on how many rows follow.
        change = (centred[:, :-1] * model.slopes).sum(axis=1)
        forecast[block] = means[:, -1] + change

        limit = OUTLIER**2 * np.maximum(model.variances, moments.variances(owner))
        limit = np.where((limit > 0) & (held >= FIRST_ROWS), limit, np.inf)
        deviation = (np.square(centred) / limit).max(axis=1)
        by_deviation = np.where(is_complete(rows), np.fmax(deviation, 1) ** -2, 0)
        # A stream that has just gone wrong is not yet known for it, but its rows are.
        with np.errstate(invalid="ignore", divide="ignore"):
            by_error = np.fmin(OUTLIER * model.error / np.square(centred[:, -1] - change), 1)
        weight[block] = by_deviation * model.trust[owner] * by_error
        moments.add(rows, owner, by_deviation)
        start = stop
    return forecast, weight
