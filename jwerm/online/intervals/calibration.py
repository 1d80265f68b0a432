"""Gives each forecast its intervals, and learns from them once its target is known.

Their widths come from `widths`, and get a last factor from `jwerm.numerics.correction`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import copy_rows
from jwerm.common.ragged import Ragged, Running
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.problems import Spans
from jwerm.online.aggregators.aggregator import Forecast
from jwerm.online.intervals import proportion
from jwerm.online.intervals.widths import FIRST_ERRORS, WINDOW, IntervalQueries, Outcomes, Windows
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

STEP = 0.025
"""The last factor moves by this share for each miss too many."""
WINDOW_STEP = 8
"""A full window moves on by so many outcomes at a time."""
_WINDOWS_AT_ONCE = 1024


class Issued(NamedTuple):
    """What was said of some rows."""

    forecast: Reals
    baseline: Reals  # Full history's prediction. A row without one teaches no error.
    steps_ahead: Reals
    usual_error: Reals  # For a forecast of the recent size,
    excess: Reals  # and the share by which its own was larger.
    expected: Reals  # The size of its error, if enough errors were known to tell.
    half_widths: Reals  # (rows, levels)


class IntervalState(NamedTuple):
    """Each series' own."""

    waiting: Issued  # For the rows that await their targets.
    outcomes: Ragged[Outcomes]  # The latest.
    count: Integers  # How many there have been.
    drift: Reals  # How far full history's own level has moved.
    misfit: Reals  # (series, slopes): how badly each has foretold the size of the errors.
    correction: Reals  # (series, levels): the logarithm of the last factor,
    pending: Reals  # and what the present batch will add to it.

    @classmethod
    def init(cls, levels: int, series: int) -> "IntervalState":
        none = np.empty(0)
        waiting = Issued(none, none, none, none, none, none, np.empty((0, levels)))
        outcomes = Ragged.empty(Outcomes._make([none] * len(Outcomes._fields)), series)
        count, factors = np.zeros(series, np.int64), np.zeros((2, series, levels))
        misfit = np.zeros((series, len(proportion.SLOPES)))
        return cls(waiting, outcomes, count, np.zeros(series), misfit, *factors)

    def step(
        self,
        levels: tuple[float, ...],
        engine: Engine,
        schedule: Schedule,
        rows: IntervalQueries,
        baseline: Reals,
        targets: Reals,
    ) -> tuple["IntervalState", Reals]:
        """Give the half-widths of the schedule's new rows, from the ``targets`` of its table."""
        groups, series = schedule.by_series, schedule.new.series
        first_new, misses = len(self.waiting.forecast), 1 - np.array(levels) / 100
        blank = np.full((3 + len(levels), len(baseline)), np.nan)
        new = Issued(rows.forecast, baseline, rows.steps_ahead, *blank[:3], blank[3:].T)
        table = ragged.concatenate(self.waiting, new)

        # The rows that become outcomes, and how many outcomes each new row knows.
        released, counts = groups.learnt(np.arange(len(targets)))
        counted = (~np.isnan(targets) & (schedule.table.score_weights > 0))[released]
        so_far = Running.of(np.add, self.count, Ragged(counted.astype(np.int64), counts))
        in_turn = so_far.after(groups.known_in_table, groups.owners)
        known = groups.unsorted(in_turn)
        learnt = Ragged(released[counted], so_far.last - self.count)
        drift, fresh = self._outcomes(
            ragged.select(table, learnt.rows), targets[learnt.rows], learnt.counts
        )
        outcomes = self.outcomes.joined(Ragged(fresh, learnt.counts))
        fresh_at = ragged.slots(self.outcomes.counts, learnt.counts)[1]

        # A ratio needs the size that was expected of its row, which needs no ratios.
        by_series = groups.sorted(np.arange(len(baseline)))
        asked = by_series[~np.isnan(groups.sorted(rows.forecast))]
        padded = np.hstack([np.full((len(fresh), WINDOW), np.nan), outcomes.rows])
        outcomes = Ragged(Outcomes._make(padded[:, WINDOW:]), outcomes.counts)
        used = _reviewed(known[asked])
        ends = WINDOW + (outcomes.counts.cumsum() - so_far.last)[series[asked]] + used
        batches = [
            (windows, asked[at], ragged.select(rows, asked[at]), window)
            for windows, at, window in _windows(padded, ends, used)
        ]
        is_sound = np.zeros(len(baseline), bool)
        for windows, own, some, window in batches:
            table.usual_error[first_new + own] = windows.usual_error(some, window)
            table.excess[first_new + own] = windows.excess(some, window)
            is_sound[own] = windows.errors[window] >= FIRST_ERRORS
        misfit, sizes = self._expected(table, learnt, fresh.error, series, known)
        table.expected[first_new:] = np.where(is_sound, sizes, np.nan)
        expected = table.expected[learnt.rows]
        outcomes.rows.ratio[fresh_at] = fresh.error / np.where(expected > 0, expected, np.nan)
        for windows, own, some, window in batches:
            widths = windows.half_widths(some, window, sizes[own], misses)
            copy_rows(widths, table.half_widths, first_new + own)

        outcome, query = ragged.starts(learnt.counts), ragged.starts(groups.new)
        trials = Trials(
            Spans(outcome, learnt.counts, query, groups.new, self.count),
            misses,
            learnt.rows,
            fresh.error,
            np.nan_to_num(STEP / np.sqrt(fresh.steps_ahead)),
            first_new + by_series,
            in_turn - ragged.spread(self.count, groups.new),
        )
        before = Corrected(table.half_widths, self.correction, self.pending)
        widths, *factors = engine.correct(before, trials)
        table = table._replace(half_widths=widths)
        rest = schedule.still_waiting
        kept = outcomes.after(np.maximum(outcomes.counts - WINDOW - WINDOW_STEP, 0))
        after = IntervalState(
            ragged.select(table, rest), kept, so_far.last, drift, misfit, *factors
        )
        return after, table.half_widths[first_new:]

    def _outcomes(self, issued: Issued, target: Reals, counts: Integers) -> tuple[Reals, Outcomes]:
        """Give the drift after some rows, and their outcomes but for the ratios."""
        residual = target - issued.baseline
        moves = np.nan_to_num(residual) / ragged.counted_from(self.count + 1, counts)
        drift = Running.of(np.add, self.drift, Ragged(moves, counts))
        level = residual + drift.after(ragged.counted_from(0, counts), ragged.owners(counts))
        fitted = np.where(np.isnan(residual), np.nan, 1)
        size, error = np.abs(issued.forecast) * fitted, np.abs(issued.forecast - target) * fitted
        return drift.last, Outcomes(
            target, size, error, np.nan * fitted, issued.steps_ahead * fitted, level
        )

    def _expected(
        self,
        table: Issued,
        learnt: Ragged[Integers],
        error: Reals,
        series: Integers,
        known: Integers,
    ) -> tuple[Reals, Reals]:
        """Give the next misfit, and the size of error to expect of each new row."""
        terms = proportion.misfit(error, table.usual_error[learnt.rows], table.excess[learnt.rows])
        misfit = Running.of(np.add, self.misfit, Ragged(terms, learnt.counts))
        then, new = misfit.after(known - self.count[series], series), len(self.waiting.forecast)
        return misfit.last, table.usual_error[new:] * proportion.factor(then, table.excess[new:])


class CalibratedIntervals:
    """The pipeline's intervals, at some levels in per cent."""

    def __init__(self, levels: tuple[float, ...], engine: Engine) -> None:
        self._levels, self._engine = levels, engine

    def init(self, series: int) -> IntervalState:
        return IntervalState.init(len(self._levels), series)

    def step(
        self,
        state: IntervalState,
        schedule: Schedule,
        predicted: GuardedPredictions,
        forecast: Forecast,
    ) -> tuple[IntervalState, Forecast]:
        naive, (last, _, seasonal) = predicted.naive, predicted.naive.values
        by_season = naive.errors[2] + (forecast.values - seasonal) ** 2
        by_season[np.isnan(by_season + predicted.baseline)] = np.inf
        queries = IntervalQueries(
            forecast.values,
            predicted.or_interim(last, "forecast"),
            predicted.or_interim(naive.steps_ahead, "steps_ahead"),
            by_season,
            naive.season,
        )
        state, widths = state.step(
            self._levels, self._engine, schedule, queries, predicted.baseline, predicted.targets
        )
        return state, forecast._replace(ends=interval_ends(forecast.values, widths, forecast.floor))


def interval_ends(forecast: Reals, half_widths: Reals, floor: Reals | float) -> Reals:
    """Give each interval's lower end and then its upper end, as (rows, 2 * levels)."""
    lower, upper = np.maximum(forecast - half_widths.T, floor), forecast + half_widths.T
    return np.stack([lower.T, upper.T], axis=2).reshape(len(forecast), 2 * len(lower))


def _reviewed(count: Integers) -> Integers:
    """Say how many of so many outcomes are used. Windows are costly, so they move in steps."""
    return count - count % np.select([count < 16, count < WINDOW], [1, 4], WINDOW_STEP)


def _windows(
    outcomes: Float[np.ndarray, "fields outcomes"], ends: Integers, counts: Integers
) -> Iterator[tuple[Windows, Integers, Integers]]:
    """Groups of windows, for rows that use so many outcomes, which end at these ascending places.

    Each comes with the rows that it serves, and each one's window.
    """
    lengths = np.minimum(1 << np.frexp(np.maximum(counts, 16) - 1)[1].astype(np.int64), WINDOW)
    for length in np.flatnonzero(np.bincount(lengths[counts > 0])).tolist():
        rows = np.flatnonzero((lengths == length) & (counts > 0))
        edges = np.append(np.flatnonzero(np.diff(ends[rows], prepend=0)), len(rows))
        runs = Outcomes._make(sliding_window_view(outcomes, length, axis=1))
        for group in range(0, len(edges) - 1, _WINDOWS_AT_ONCE):
            own = edges[group : group + _WINDOWS_AT_ONCE + 1]
            first = rows[own[:-1]]
            windows = Windows(runs, ends[first] - length, counts[first])
            yield windows, rows[own[0] : own[-1]], ragged.owners(np.diff(own))
