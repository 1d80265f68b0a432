"""What the charts work out from whole columns, which may lie in temporary files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.evaluation.trail import Trail


def take(column: np.ndarray, rows: Index) -> np.ndarray:
    """Take some rows. With many targets, each target of a row counts as a row."""
    return spill.take(column.ravel(), rows)


def first_and_last(times: Shaped[np.ndarray, " rows"]) -> Shaped[np.ndarray, " 2"]:
    return np.array([min(spill.each(np.min, times)), max(spill.each(np.max, times))])


def in_time_order(trail: Trail, series: int | None) -> Index:
    """Give one series' rows, or all the rows, in order of time."""
    if series is None or trail.series is None:
        return slice(None) if spill.ascends(trail.time) else spill.argsort(trail.time)
    rows = spill.where(lambda own: own == series, trail.series)
    return spill.take(rows, spill.argsort(spill.take(trail.time, rows)))


def awaited(trail: Trail) -> Integers:
    """Give the rows that come after the last known target of their series, in order of time."""
    order = in_time_order(trail, None)
    series = None if trail.series is None else spill.take(trail.series, order)
    places = spill.after_last(np.isfinite, spill.take(trail.target, order), series)
    return places if isinstance(order, slice) else spill.take(order, places)


def extremes(columns: Sequence[Reals], stretches: int) -> Int[np.ndarray, " extremes"]:
    """Give the rows at which each column is least and largest, in each of so many stretches."""
    count, rows = len(columns[0]), []
    size = -(-count // stretches)
    for start in range(0, count, size):
        spill.release()
        for column in columns:
            values = column[start : start + size]
            for extreme in np.fmin.reduce(values), np.fmax.reduce(values):
                rows.append(start + (values == extreme).argmax())
    return np.array(rows)


def absolute_errors(actual: Reals, forecast: Reals) -> Float[np.ndarray, " complete"]:
    """Give those of the rows that have both a target and a forecast."""
    errors, count = np.empty(len(actual)), 0
    for piece in spill.each(lambda y, own: np.abs(y - own), actual, forecast):
        known = piece[~np.isnan(piece)]
        errors[count : count + len(known)] = known
        count += len(known)
    return errors[:count]


class Misses(NamedTuple):
    """The ``total`` of some rows' absolute errors, and the sum of their ``targets``.

    It also counts the errors that are ``under_half``, and the targets that are ``negative``.
    """

    rows: int
    total: float
    under_half: int
    targets: float
    negative: int


def misses(actual: Reals, forecast: Reals, scored: Flags) -> Misses:
    """Sum over the scored rows."""

    def of_piece(y: Reals, own: Reals, is_scored: Flags) -> Reals:
        y, errors = y[is_scored], np.abs(y - own)[is_scored]
        return np.array([len(y), errors.sum(), np.sum(errors < 0.5), y.sum(), np.sum(y < 0)])

    parts = np.array([*spill.each(of_piece, actual, forecast.ravel(), scored.ravel())])
    rows, total, under_half, targets, negative = parts.sum(axis=0)
    return Misses(int(rows), total, int(under_half), targets, int(negative))


def share_held(actual: Reals, lower: Reals, upper: Reals) -> float | None:
    """Give the share of the targets that their intervals held, or None if none had one."""
    rows = spill.count(lambda y, low: ~np.isnan(y - low), actual, lower)
    held = spill.count(lambda y, low, high: (low <= y) & (y <= high), actual, lower, upper)
    return held / rows if rows else None
