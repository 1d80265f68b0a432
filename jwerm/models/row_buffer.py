"""The rows that a learner keeps, and their ages."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import is_complete
from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Ragged
from jwerm.data.clock import NO_CLOCK, Clock


class BufferedRows(NamedTuple):
    """Rows to learn from, group after group.

    Attributes:
        values: The features and then the target. All are 0 if any was missing.
        weights: The user's weight of each row, or 0 if a value was missing.
        time: Each row's time.
        step: How many distinct times its group had before that.
        pace: The rate of decay that a tuned scheme applies on reaching the row.
    """

    values: Float[np.ndarray, "rows features+1"]
    weights: Float[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    step: Int[np.ndarray, " rows"]
    pace: Float[np.ndarray, " rows"]


def nothing(features: int, groups: int) -> Ragged[BufferedRows]:
    """Make a buffer with no rows."""
    reals, integers = np.empty(0), np.empty(0, np.int64)
    rows = BufferedRows(np.empty((0, features + 1)), reals, integers, integers, reals)
    return Ragged.empty(rows, groups)


def appended(
    buffer: Ragged[BufferedRows],
    values: Float[np.ndarray, "rows features+1"],
    weights: Float[np.ndarray, " rows"],
    time: Int[np.ndarray, " rows"],
    pace: Float[np.ndarray, " rows"],
    counts: Int[np.ndarray, " groups"],
) -> Ragged[BufferedRows]:
    """Put new rows after each group's old ones. A row with a NaN gets no weight."""
    complete = is_complete(values)
    if not complete.all():
        values = np.where(complete[:, None], values, 0)
        weights = weights * complete
    starts_step = time != ragged.previous(time, counts, newest_of(buffer, buffer.rows.time))
    is_new_group = (counts > 0) & (buffer.counts == 0)
    starts_step[ragged.starts(counts)[is_new_group]] = True
    step = ragged.tally(starts_step, counts, newest_of(buffer, buffer.rows.step))
    return buffer.joined(Ragged(BufferedRows(values, weights, time, step, pace), counts))


def newest_of(buffer: Ragged[BufferedRows], column: np.ndarray) -> np.ndarray:
    """Give a column's value in each group's newest row, or -1 if the group has none."""
    return ragged.last(column, buffer.counts, np.full(len(buffer.counts), -1, column.dtype))


def clock(
    buffer: Ragged[BufferedRows],
    first: Int[np.ndarray, " groups"],
    unit: Unit,
    scale: Scale = Scale.ELAPSED,
    times: Clock = NO_CLOCK,
) -> Int[np.ndarray, " rows"] | None:
    """Give each row a tick, so that an age is a difference of ticks.

    Rows that share a time share an age, which in rows is the number of rows with a later time.

    Args:
        buffer: The rows.
        first: How many of each group's rows came before them.
        unit: What ages are counted in.
        scale: How time is measured, if that is the unit.
        times: What the rows' times stand for.

    Returns:
        The ticks, or None if they would simply number the rows.
    """
    rows, counts = buffer
    if unit is Unit.TIME:
        return times.positions(rows.time, scale)
    has_no_ties = newest_of(buffer, rows.step) + 1 == first + counts
    if has_no_ties[counts > 0].all():
        return None
    if unit is Unit.STEPS:
        return rows.step
    return ragged.counted_from(first, counts)[ragged.ends_of_ties(rows.time, counts)]


def outlived(
    buffer: Ragged[BufferedRows],
    known: Int[np.ndarray, " fits"],
    ticks: Int[np.ndarray, " rows"] | None,
    reach: int,
    groups: Int[np.ndarray, " fits"] | None = None,
) -> Int[np.ndarray, " fits"]:
    """Count the rows in the buffer that are too old for each of some fits.

    Args:
        buffer: The rows.
        known: How many of its group's rows in the buffer each fit knows.
        ticks: The rows' `clock`.
        reach: The age, in ticks, from which a row is too old.
        groups: Each fit's group. By default there is one fit a group.
    """
    if ticks is None or not len(ticks):
        return np.maximum(known - reach, 0)
    if groups is None:
        groups = np.arange(len(buffer.counts))
    now = ticks[np.maximum(ragged.starts(buffer.counts)[groups] + known - 1, 0)]
    limit = np.maximum(now, np.iinfo(np.int64).min + reach) - reach
    return np.minimum(ragged.count_up_to(ticks, buffer.counts, limit, groups), known)
