"""Linear models pooled over the streams, in which a stream unlike the rest has almost no say.

The long-run model shares its slopes and leaves each stream its own level. It is solved from each
stream's moments, so a stream that is found out loses the weight of all its past rows too. What it
misses is then learnt under short memories, which follow a drift that the streams have in common.
"""

from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals, is_complete
from jwerm.backtesting.walk import walk_forward
from jwerm.models.linear import Linear
from jwerm.weights import Exponential

RIDGE = 2
HALF_LIVES, FADING_RIDGE = ("4 steps", "32 steps", "256 steps"), 8
FIRST_ROWS = 4  # Of a stream, before its moments count.
WIDER = 100  # A stream loses weight once a variance is so many times the typical one,
WORSE = 2  # or its squared error or its misfit is.
ROUNDS = 3  # Of weighting and solving again.
ABSURD = 20  # A row loses weight beyond so many standard deviations.


class Panel(NamedTuple):
    """All the streams' rows in one table."""

    X: Reals
    y: Reals
    time: Integers
    series: Integers


def pooled_forecasts(panel: Panel, last_value: Reals, engine: str) -> Reals:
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
            progress=False,
        ).predictions
    found[order] = found.copy()
    return found


def _long_run(values: Reals, time: Integers, series: Integers) -> tuple[Reals, Reals]:
    """Each row's forecast, and the weight that it deserves once its target is known."""
    moments = _Moments(series.max() + 1, values.shape[1])
    (forecast, weight), start = np.zeros((2, len(values))), 0
    order, counts = ragged.grouped(series, len(moments.rows))
    rank = ragged.unsorted(ragged.counted_from(0, counts), order)
    milestones = np.append(np.flatnonzero(np.isin(rank, (4, 8, 16, 32))), len(values) - 1)
    while start < len(values):
        # It is solved again as the rows grow, and more often while some stream is new.
        step = min(start // 16, 64 * max(len(counts), 16))
        last = min(start + step, milestones[milestones.searchsorted(start)])
        stop = time.searchsorted(time[last], side="right")
        rows, owner = values[start:stop], series[start:stop]
        slopes, trust, variance = moments.solved()
        means = moments.means(trust)[owner]
        centred = rows - means
        # Row by row, so that no forecast's rounding depends on how many rows follow.
        change = (centred[:, :-1] * slopes).sum(axis=1)
        forecast[start:stop] = means[:, -1] + change
        scale = ABSURD**2 * np.maximum(variance, moments.variances[owner])
        judged = (scale > 0) & (moments.rows[owner, None] >= FIRST_ROWS)
        far = (np.square(centred) / np.where(judged, scale, np.inf)).max(axis=1)
        own = np.where(is_complete(rows), np.fmax(far, 1) ** -2, 0)
        # A stream that has just gone wrong is not yet known for it, but its rows are.
        usual = ABSURD * moments.typical_error(slopes)
        with np.errstate(invalid="ignore", divide="ignore"):
            fitting = np.fmin(usual / np.square(centred[:, -1] - change), 1)
        weight[start:stop] = own * trust[owner] * fitting
        moments.add(rows, owner, own)
        start = stop
    return forecast, weight


class _Moments:
    """Each stream's total weight, means and centred products. The target is the last column."""

    def __init__(self, streams: int, columns: int) -> None:
        self.rows, self.mean = np.zeros(streams), np.zeros((streams, columns))
        self.products = np.zeros((streams, columns, columns))

    @property
    def variances(self) -> Reals:
        return np.einsum("sjj->sj", self.products) / np.maximum(self.rows, 1)[:, None]

    def means(self, trust: Reals) -> Reals:
        """A stream with no rows yet gets those of all."""
        weight = trust * self.rows
        shared = weight @ self.mean / (weight.sum() or np.nan)
        return np.where(self.rows[:, None] > 0, self.mean, shared)

    def add(self, values: Reals, owner: Integers, weight: Reals) -> None:
        order = np.flatnonzero(weight > 0)
        order = order[owner[order].argsort(kind="stable")]
        streams, starts = np.unique(owner[order], return_index=True)
        for stream, at in zip(streams, np.split(order, starts[1:]), strict=False):
            if not self.rows[stream]:
                self.mean[stream] = values[at[0]]  # A constant column then stays exactly so.
            centred, w = values[at] - self.mean[stream], weight[at]
            self.rows[stream] += w.sum()
            shift = w @ centred / self.rows[stream]
            self.products[stream] += centred.T * w @ centred
            self.products[stream] -= self.rows[stream] * np.outer(shift, shift)
            self.mean[stream] += shift

    def typical_error(self, slopes: Reals) -> float:
        return float(_typical(self._errors(slopes)[:, None])[0])

    def solved(self) -> tuple[Reals, Reals, Reals]:
        """The slopes, each stream's weight in them, and each column's typical variance."""
        ready = self.rows >= FIRST_ROWS
        variances = self.variances * ready[:, None]
        typical = _typical(variances)
        wider = (variances / np.where(typical > 0, WIDER * typical, np.inf)).max(axis=1)
        trust = by_scale = ready / np.maximum(wider, 1) ** 2
        alone = self._errors(_slopes(self.products, self.rows))
        for _ in range(ROUNDS):
            errors = self._errors(self._pooled(trust))
            # What a stream's own slopes would gain is set against the others' gain, and chance.
            misfit = (errors - alone).clip(0)
            usual_error, usual_misfit = _typical(np.column_stack([errors, misfit]))
            chance = usual_error * len(typical) / np.maximum(self.rows, 1)
            if usual_error:
                worse = np.maximum(errors / usual_error, misfit / (usual_misfit + chance))
                trust = by_scale / np.maximum(worse / WORSE, 1) ** 2
        return self._pooled(trust), trust, typical

    def _pooled(self, trust: Reals) -> Reals:
        return _slopes(np.tensordot(trust, self.products, 1), trust @ self.rows)

    def _errors(self, slopes: Reals) -> Reals:
        """Each stream's mean squared error, under one set of slopes or under one each."""
        line = np.concatenate([slopes, np.full((*slopes.shape[:-1], 1), -1)], axis=-1)
        squares = np.einsum("...i,...ij,...j->...", line, self.products, line).clip(0)
        return squares / np.where(self.rows >= FIRST_ROWS, self.rows, np.inf)


def _slopes(products: Reals, rows: Reals) -> Reals:
    size = np.sqrt(np.einsum("...jj->...j", products)[..., :-1, None].clip(0))
    size[size == 0] = np.inf
    scaled = products[..., :-1, :-1] / size / size.mT
    scaled += np.multiply.outer(RIDGE / np.maximum(rows, 1), np.eye(scaled.shape[-1]))
    return (np.linalg.solve(scaled, products[..., :-1, -1:] / size) / size)[..., 0]


def _typical(values: Reals) -> Reals:
    """Each column's lower median over its positive values, or 0."""
    count = np.count_nonzero(values > 0, axis=0)
    ascending = np.sort(values.clip(0), axis=0)
    return ascending[len(values) - 1 - count // 2, np.arange(values.shape[1])]
