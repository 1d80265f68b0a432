"""Notes the memory and the coefficients behind a few marked forecasts, as a backtest runs."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.data import spill
from jwerm.data.rows import Data, Rows
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.half_lives import weighted_quantiles
from jwerm.evaluation.remembered import LEAST_SHARE, Lengths, Shares
from jwerm.evaluation.trail import Trail, distinct_times
from jwerm.models.estimator.worker import PROCESS_SETTINGS
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline

MARKS = 200
# In a large panel every series is marked, so marks are fewer: one for so many rows.
_ROWS_A_MARK, _FREE_MARKS, _FEWEST_MARKS = 32, 4000, 10
_NOTED_CELLS = 1 << 18
_QUARTILES = 0.25, 0.5, 0.75


class _Notes(NamedTuple):
    """Of marked rows that were forecast."""

    series: Integers
    dates: Integers
    shares: Reals
    has_season: Flags
    chosen: Reals | None
    coefficients: Reals | None  # (rows, schemes, 1 + features)


class Recorder:
    """Cuts time into equal stretches, and marks each group's last forecast in each.

    A group is a series, or the whole panel if that has one model and one memory.

    Args:
        set_aside: The rows with an outlier, by their numbers in the sweep.
        dates: How many distinct times the panel has.
    """

    def __init__(
        self, data: Data, pipeline: ForecastPipeline, set_aside: Integers, dates: int
    ) -> None:
        self._recipe, timeline, width = pipeline.recipe, pipeline.timeline, data.schema.width
        self.ages = Ages(data, timeline.pooled)
        self.lengths = Lengths(pipeline, self.ages)
        self._shared, self._dates, self._set_aside, self._rows = (
            timeline.shared,
            dates,
            set_aside,
            0,
        )
        groups = 1 if timeline.pooled and timeline.shared else data.schema.count
        afforded = max(len(data) // _ROWS_A_MARK, _FREE_MARKS) // groups
        shape = groups, min(max(afforded, _FEWEST_MARKS), MARKS, dates)
        self._date = np.full(shape, -1)
        self._half_life, self._last_value = np.full((*shape, 3), np.nan), np.zeros(shape)
        # The forecast's, then full history's.
        self._coefficients = np.zeros(
            (*shape, 2, (1 + width) * self._recipe.model.has_coefficients)
        )
        self._spread = _Spread(width)
        self._notes: list[_Notes] = []
        self._cells = 0

    def choose(self, dates: Integers, rows: Rows) -> Flags:
        """If a stretch goes on in the next block, a mark there will replace this one."""
        usable = np.flatnonzero(is_complete(rows.values[:, :-1]))
        order, counts = ragged.grouped(rows.series[usable], len(self._date))
        usable, flags = usable[order], np.zeros(len(dates), bool)
        flags[usable[ragged.closes(self._stretch(dates[usable]), counts)]] = True
        return flags

    def update(self, output: ForecastOutput, dates: Integers) -> None:
        rows, flags = output.block.rows, np.asarray(output.block.marked)
        usable = is_complete(rows.values)
        first, self._rows = self._rows, self._rows + len(usable)
        usable[
            self._set_aside[slice(*self._set_aside.searchsorted([first, self._rows]))] - first
        ] = False
        self._spread.add(rows.values if usable.all() else rows.values[usable])

        said = np.flatnonzero(output.predicted.is_warm[flags])
        marked, each = np.flatnonzero(flags)[said], output.predicted.schemes.marked
        self._notes.append(
            _Notes(
                rows.series[marked],
                dates[marked],
                self._shares(marked, output)
                if output.forecast.shares is None
                else output.forecast.shares[said],
                ~np.isnan(output.predicted.naive.values[2, marked]),
                None if output.forecast.chosen is None else output.forecast.chosen[marked],
                None if each is None else each.swapaxes(0, 1)[said],
            )
        )
        self._cells += len(said) * self._recipe.schemes * (1 + self._coefficients.shape[-1])
        if self._cells > _NOTED_CELLS or len(self._notes) > MARKS:
            self.sum_up()

    def sum_up(self) -> None:
        """Over the schemes. That has a fixed cost, so the notes of a few blocks wait for it."""
        if not self._notes:
            return
        series, dates, shares, has_season, chosen, each = ragged.concatenate(*self._notes)
        self._notes, self._cells, recipe = [], 0, self._recipe
        model = series * (len(self.lengths.half_lives) > 1)
        to = series * (len(self._date) > 1), self._stretch(dates)
        self._date[to] = dates
        memories = shares
        if recipe.tuned is None:
            parts = Shares.of(shares, recipe, has_season)
            shares, memories = shares[:, : recipe.candidates], parts.memories
            self._last_value[to] = parts.last_value
        if recipe.tuned is not None and chosen is not None:
            self._half_life[to] = (chosen / self.lengths.per_step(recipe.tuned)[model])[:, None]
        else:
            self._half_life[to] = self._quartiles(memories, model)
        if each is not None:
            self._coefficients[to] = np.stack([_mean(each, shares), each[:, recipe.baseline]], 1)

    def trail(
        self, data: Data, index: Any, target: Reals, loss_dates: Integers, losses: dict[str, Reals]
    ) -> Trail:
        self.sum_up()
        used = np.flatnonzero((self._date >= 0).any(axis=0))
        date, groups = self._date[:, used], np.arange(len(self._date))[:, None]
        # A series with no forecast in a stretch stays as it was, until it has ended.
        latest = np.maximum.accumulate(np.where(date < 0, -1, used), axis=1)
        absent = (latest < 0) | (used > latest[:, -1:])
        half_life, last_value, coefficients = (
            np.where(absent.T, np.nan, values[groups, latest].T).T
            for values in (self._half_life, self._last_value, self._coefficients)
        )
        # Some medians are of nothing but NaN.
        with PROCESS_SETTINGS, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            own, baseline = np.nanmedian(coefficients, axis=0).swapaxes(0, 1)
            if self._shared or len(date) == 1:
                newest = date.argmax(axis=0), np.arange(len(used))
                half_life, last_value = half_life[newest], last_value[newest]
            else:
                half_life = np.nanquantile(half_life[..., 1], _QUARTILES, 0, method="lower").T
                last_value = np.nanmean(last_value, axis=0)
        distinct, is_linear = distinct_times(data, index), self._recipe.model.has_coefficients
        return Trail(
            target,
            spill.take(distinct, loss_dates),
            losses,
            spill.take(distinct, date.max(axis=0)),
            half_life,
            last_value,
            own if is_linear else None,
            baseline if is_linear else None,
            self._spread.deviations,
            _data=data,
            _index=index,
        )

    def _stretch(self, dates: Integers) -> Integers:
        return dates * self._date.shape[1] // self._dates

    def _shares(self, marked: Integers, output: ForecastOutput) -> Reals:
        """Where there is no mix, one of the fitted schemes has the whole of each forecast."""
        predictions, recipe = output.predicted.schemes.only, self._recipe
        place = np.asarray(output.forecast.chosen)[marked]
        if recipe.tuned is not None:
            place = np.where(
                np.isnan(predictions[-1, marked]), recipe.baseline, len(predictions) - 1
            )
        return 1.0 * (place[:, None] == np.arange(len(predictions)))

    def _quartiles(self, shares: Reals, model: Integers) -> Reals:
        # The settings of one weighting lie side by side, and have one half-life.
        starts = np.arange(0, shares.shape[1], self._recipe.settings)
        half_lives = self.lengths.with_full_history[:, starts][model]
        shares = np.add.reduceat(shares, starts, axis=1)
        found = weighted_quantiles(half_lives, shares, *_QUARTILES)
        return np.where(shares.sum(axis=1, keepdims=True) > LEAST_SHARE, found, np.nan)


class _Spread:
    """The features' squared deviations, merged block by block."""

    def __init__(self, features: int) -> None:
        self._rows, (self._mean, self._squares) = 0, np.zeros((2, features))

    def add(self, values: Reals) -> None:
        """Rows of features and a target."""
        if not (count := len(values)):
            return
        departures = values - values[0]
        sums = np.einsum("ij->j", departures)[:-1]
        gap, self._rows = values[0, :-1] + sums / count - self._mean, self._rows + count
        self._squares += np.einsum("ij,ij->j", departures, departures)[:-1] - sums**2 / count
        self._squares += gap**2 * count * (1 - count / self._rows)
        self._mean += gap * (count / self._rows)

    @property
    def deviations(self) -> Reals:
        return np.sqrt(np.maximum(self._squares, 0) / max(self._rows, 1))


def _mean(coefficients: Reals, shares: Reals) -> Reals:
    """Of (marks, schemes, columns), each over the schemes that identify it, if they hold half."""
    coefficients, total = coefficients[:, : shares.shape[1]], shares.sum(axis=1, keepdims=True)
    sums = np.einsum("ms,msj->mj", shares, coefficients)
    held = total.repeat(sums.shape[1], axis=1)
    some = np.flatnonzero(~is_complete(sums))
    known = ~np.isnan(coefficients[some])
    sums[some] = np.einsum("ms,msj->mj", shares[some], np.where(known, coefficients[some], 0))
    held[some] = np.einsum("ms,msj->mj", shares[some], known)
    return sums / np.where((2 * held >= total) & (total > LEAST_SHARE), held, np.nan)
