"""Linear models pooled over the streams, in which a stream unlike the rest has almost no say.

The long-run model shares its slopes and leaves each stream its own level. It is solved from each
stream's moments, so a stream that is found out loses the weight of all its past rows too. What it
misses is then learnt under short memories, which follow a drift that the streams have in common.
"""

from typing import Any, NamedTuple

import numpy as np

from jwerm.api.walk_forward import walk_forward
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.models.linear.model import Linear
from jwerm.transfer.consensus import FIRST_ROWS, Moments
from jwerm.weights import Exponential

HALF_LIVES, FADING_RIDGE = ("4 steps", "32 steps", "256 steps"), 8
ABSURD = 20  # A row loses weight beyond so many standard deviations.


class Panel(NamedTuple):
    """All the streams' rows in one table."""

    X: Reals
    y: Reals
    time: Integers
    series: Integers


def pooled_forecasts(panel: Panel, last_value: Reals, engine: str, devices: Any) -> Reals:
    """Shape (rows, 4): the long-run model's, then with each short memory's correction."""
    order = panel.time.argsort(kind="stable")
    values = np.column_stack([panel.X, last_value, panel.y])[order]
    time, series = panel.time[order], panel.series[order]
    forecast, weight = _long_run(values, time, series)
    found = np.tile(forecast[:, None], 1 + len(HALF_LIVES))
    missed = values[:, -1] - forecast
    if (weight[time < time[-1]] * ~np.isnan(missed[time < time[-1]])).any():
        found[:, 1:] += walk_forward(
            values[:, :-2] if panel.X.shape[1] else None,
            missed,
            Exponential(HALF_LIVES),
            Linear(ridge=FADING_RIDGE),
            time=time,
            series=series,
            pooled=True,
            sample_weight=weight,
            engine=engine,
            devices=devices,
            progress=False,
        ).predictions
    return ragged.unsorted(found, order)


def _long_run(values: Reals, time: Integers, series: Integers) -> tuple[Reals, Reals]:
    """Each row's forecast, and the weight that it deserves once its target is known."""
    moments = Moments(series.max() + 1, values.shape[1])
    (forecast, weight), start, due = np.zeros((2, len(values))), 0, 0
    order, counts = ragged.grouped(series, len(moments.rows))
    rank = ragged.unsorted(ragged.counted_from(0, counts), order)
    milestones = np.append(np.flatnonzero(np.isin(rank, (4, 8, 16, 32))), len(values) - 1)
    begun = np.cumsum(rank == 0)
    while start < len(values):
        # Rows are taken in ever larger blocks, and in small ones while some stream is new.
        step = min(start // 16, 64 * max(begun[start], 16))
        last = min(start + step, milestones[milestones.searchsorted(start)])
        stop = time.searchsorted(time[last], side="right")
        if start >= due:  # A solution costs about as much as four rows of each stream.
            model, due = moments.solved(), start + min(step, 4 * begun[start])
        rows, owner = values[start:stop], series[start:stop]
        held = moments.rows[owner, None]
        means = np.where(held > 0, moments.mean[owner], model.means)
        centred = rows - means
        # Row by row, so that no forecast's rounding depends on how many rows follow.
        change = (centred[:, :-1] * model.slopes).sum(axis=1)
        forecast[start:stop] = means[:, -1] + change
        scale = ABSURD**2 * np.maximum(model.variances, moments.variances(owner))
        far = (
            np.square(centred) / np.where((scale > 0) & (held >= FIRST_ROWS), scale, np.inf)
        ).max(axis=1)
        own = np.where(is_complete(rows), np.fmax(far, 1) ** -2, 0)
        # A stream that has just gone wrong is not yet known for it, but its rows are.
        with np.errstate(invalid="ignore", divide="ignore"):
            fitting = np.fmin(ABSURD * model.error / np.square(centred[:, -1] - change), 1)
        weight[start:stop] = own * model.trust[owner] * fitting
        moments.add(rows, owner, own)
        start = stop
    return forecast, weight
