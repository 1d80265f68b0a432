"""The rows that a sweep holds, and their ages."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Ragged
from jwerm.data.clock import NO_CLOCK, Clock


class BufferedRows(NamedTuple):
    values: Reals  # Features and target, all zero if any is missing.
    weights: Reals
    time: Integers
    step: Integers  # How many distinct times its series had before.
    pace: Reals  # The rate of decay that a paced scheme applies on reaching it.


def nothing(features: int, series: int) -> Ragged[BufferedRows]:
    reals, integers = np.empty(0), np.empty(0, np.int64)
    return Ragged.empty(
        BufferedRows(np.empty((0, features + 1)), reals, integers, integers, reals), series
    )


def appended(
    held: Ragged[BufferedRows],
    values: Reals,
    weights: Reals,
    time: Integers,
    pace: Reals,
    counts: Integers,
) -> Ragged[BufferedRows]:
    complete = is_complete(values)
    if not complete.all():
        values, weights = np.where(complete[:, None], values, 0), weights * complete
    step, newest = (newest_of(held, column) for column in (held.rows.step, held.rows.time))
    opens = time != ragged.previous(time, counts, newest)
    opens[ragged.starts(counts)[(counts > 0) & (held.counts == 0)]] = True
    new = BufferedRows(values, weights, time, ragged.tally(opens, counts, step), pace)
    return held.joined(Ragged(new, counts))


def newest_of(held: Ragged[BufferedRows], column: np.ndarray) -> np.ndarray:
    return ragged.last(column, held.counts, np.full(len(held.counts), -1, column.dtype))


def clock(
    held: Ragged[BufferedRows],
    first: Integers,
    unit: Unit,
    scale: Scale = Scale.ELAPSED,
    times: Clock = NO_CLOCK,
) -> Integers | None:
    """What ages are differences of; None where that is simply each row's place.

    Rows that share a time share an age, which in rows is the number of rows with a later time.
    """
    if unit is Unit.TIME:
        return times.positions(held.rows.time, scale)
    if (newest_of(held, held.rows.step) + 1 == first + held.counts)[held.counts > 0].all():
        return None
    if unit is Unit.STEPS:
        return held.rows.step
    return ragged.counted_from(first, held.counts)[ragged.ends_of_ties(held.rows.time, held.counts)]


def outlived(
    held: Ragged[BufferedRows],
    known: Integers,
    clock: Integers | None,
    reach: int,
    series: Integers | None = None,
) -> Integers:
    """How many of a series' rows have reached an age, once so many of them are known."""
    if clock is None or not len(clock):
        return np.maximum(known - reach, 0)
    series = np.arange(len(held.counts)) if series is None else series
    now = clock[np.maximum(ragged.starts(held.counts)[series] + known - 1, 0)]
    limit = np.maximum(now, np.iinfo(np.int64).min + reach) - reach
    return np.minimum(ragged.count_up_to(clock, held.counts, limit, series), known)
