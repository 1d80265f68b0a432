"""Gives each forecast its intervals, and learns from them once its target is known.

Their widths come from ``selection/intervals.py``. A last factor then rises with each miss and falls
with each hit, so that the share of misses tends to the one asked for, whatever the data do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged, Running
from jwerm.online.aggregators.aggregator import Forecast
from jwerm.online.intervals import proportion
from jwerm.online.intervals.widths import FIRST_ERRORS, WINDOW, IntervalQueries, Outcomes, Windows
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.schedule import Schedule

BATCH, STEP = 64, 0.025
"""The last factor moves after every so many targets: by this share for each miss too many."""
LOWEST_CORRECTION, HIGHEST_CORRECTION = -1, 3
"""The limits of that factor's logarithm."""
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
        known = groups.unsorted(so_far.after(groups.known_in_table, groups.owners))
        learnt = Ragged(released[counted], so_far.last - self.count)
        drift, fresh = self._outcomes(
            ragged.select(table, learnt.rows), targets[learnt.rows], learnt.counts
        )
        outcomes = self.outcomes.joined(Ragged(fresh, learnt.counts))
        fresh_at = ragged.slots(self.outcomes.counts, learnt.counts)[1]

        # A ratio needs the size that was expected of its row, which needs no ratios.
        asked = np.flatnonzero(~np.isnan(rows.forecast))
        padded = np.hstack([np.full((len(fresh), WINDOW), np.nan), outcomes.rows])
        outcomes = Ragged(Outcomes._make(padded[:, WINDOW:]), outcomes.counts)
        used = _reviewed(known[asked])
        ends = WINDOW + (outcomes.counts.cumsum() - so_far.last)[series[asked]] + used
        batches = [
            (windows, asked[own], window) for windows, own, window in _windows(padded, ends, used)
        ]
        is_sound = np.zeros(len(baseline), bool)
        for windows, own, window in batches:
            some = ragged.select(rows, own)
            table.usual_error[first_new + own] = windows.usual_error(some, window)
            table.excess[first_new + own] = windows.excess(some, window)
            is_sound[own] = windows.errors[window] >= FIRST_ERRORS
        misfit, sizes = self._expected(table, learnt, fresh.error, series, known)
        table.expected[first_new:] = np.where(is_sound, sizes, np.nan)
        expected = table.expected[learnt.rows]
        outcomes.rows.ratio[fresh_at] = fresh.error / np.where(expected > 0, expected, np.nan)
        for windows, own, window in batches:
            some, expected = ragged.select(rows, own), sizes[own]
            table.half_widths[first_new + own] = windows.half_widths(some, window, expected, misses)

        factors = self._corrected(table, learnt, fresh.error, series, known, misses)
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

    def _corrected(
        self,
        table: Issued,
        learnt: Ragged[Integers],
        error: Reals,
        series: Integers,
        known: Integers,
        misses: Reals,
    ) -> tuple[Reals, Reals]:
        """Apply the last factor to the new rows, batch by batch. Gives its next state."""
        owners, done = ragged.owners(learnt.counts), self.count // BATCH
        place = ragged.counted_from(self.count, learnt.counts)
        batches = (self.count + learnt.counts) // BATCH - done
        asked, asked_in = _runs(known // BATCH - done[series], batches.max() + 1)
        scored, scored_in = _runs(place // BATCH - done[owners], batches.max() + 1)

        # The loop is the cost, so its rows lie batch after batch, with the levels first.
        first_new = len(self.waiting.forecast)
        order = np.append(np.arange(first_new), first_new + asked)
        widths = table.half_widths.T.take(order, axis=1)
        new_widths, series = widths[:, first_new:], series[asked]
        rows, error = learnt.rows[scored], error[scored]
        sources = ragged.unsorted(np.arange(len(order)), order)[rows]
        steps = np.where(np.isnan(error), 0, STEP / np.sqrt(table.steps_ahead[rows]))
        if_missed, if_held = steps * (1 - misses[:, None]), steps * -misses[:, None]
        correction, pending = self.correction.T.copy(), self.pending.T.copy()
        cells = np.arange(pending.size).reshape(pending.shape).take(owners[scored], axis=1)
        are_full = np.arange(len(asked_in))[:, None] < batches
        for new, old, full in zip(asked_in, scored_in, are_full, strict=True):
            scaled = new_widths[:, new] * np.exp(correction.take(series[new], axis=1))
            for level in range(1, len(misses)):
                np.maximum(scaled[level], scaled[level - 1], out=scaled[level])
            new_widths[:, new] = scaled
            missed = error[old] > widths.take(sources[old], axis=1)
            moves = np.where(missed, if_missed[:, old], if_held[:, old])
            np.add.at(pending.ravel(), cells[:, old].ravel(), moves.ravel())
            moved = np.maximum(correction + pending, LOWEST_CORRECTION)
            np.copyto(correction, np.minimum(moved, HIGHEST_CORRECTION), where=full)
            np.copyto(pending, 0, where=full)
        table.half_widths[order] = widths.T
        return correction.T.copy(), pending.T.copy()


class CalibratedIntervals:
    """The pipeline's intervals, at some levels in per cent."""

    def __init__(self, levels: tuple[float, ...]) -> None:
        self._levels = levels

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
            self._levels, schedule, queries, predicted.baseline, predicted.targets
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
    """Groups of windows, for rows that use so many outcomes, which end at these places.

    Each comes with the rows that it serves, and each one's window.
    """
    lengths = np.minimum(1 << np.frexp(np.maximum(counts, 16) - 1)[1].astype(np.int64), WINDOW)
    for length in np.unique(lengths[counts > 0]).tolist():
        rows = np.flatnonzero((lengths == length) & (counts > 0))
        distinct, first, window, _ = np.unique_all(ends[rows])
        order, groups = _runs(window // _WINDOWS_AT_ONCE, -(-len(distinct) // _WINDOWS_AT_ONCE))
        runs = Outcomes._make(sliding_window_view(outcomes, length, axis=1))
        for group, run in enumerate(groups):
            some, own = slice(group * _WINDOWS_AT_ONCE, (group + 1) * _WINDOWS_AT_ONCE), order[run]
            windows = Windows(runs, distinct[some] - length, counts[rows[first[some]]])
            yield windows, rows[own], window[own] - some.start


def _runs(labels: Integers, count: int) -> tuple[Integers, list[slice]]:
    """Give the index that sorts by so many labels, and the run that each label then has."""
    order = labels.argsort(kind="stable")
    cuts = labels[order].searchsorted(np.arange(1, count)).tolist()
    return order, list(map(slice, [0, *cuts], [*cuts, None]))
