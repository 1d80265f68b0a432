"""Running totals of the loss, all on the same rows."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Index
from jwerm.data.rows import Data
from jwerm.evaluation import fit_status
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.baselines import Baselines, naive_losses
from jwerm.evaluation.confidence_set import near_best
from jwerm.evaluation.gain import Gain, gain
from jwerm.evaluation.retraining import Staleness
from jwerm.evaluation.schemes import describe
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, are_scored

# After the schemes' losses come these, and last the rows' weights.
FORECAST, LAST_VALUE, MEAN, SEASONAL, CURRENT, WEIGHT = range(-6, 0)
NOTABLE = 0.01
"""A smaller gain is not worth a remark."""
_MOST_BINS, _DRAWN_BINS, _RESAMPLED_BINS = 4096, 2048, 256
_CELLS_AT_ONCE = 1 << 14


class Losses(NamedTuple):
    """Mean losses over some rows."""

    rows: int
    forecast: float
    baselines: dict[str, float]
    current: float
    schemes: Reals  # Of every scheme that is fitted, full history included.


class Gains(NamedTuple):
    """What the forecast gained, on the ordinary rows."""

    baseline: Gain
    remembering: Gain  # Over the best of the schemes that forget nothing.
    current: Gain
    alone: Gain | None  # Of the best short memory over the best long one, where fits are noisy.
    is_memory: bool = True  # False if the gain is known to come from something else.

    @property
    def forgetting_helps(self) -> bool:
        gains = self.baseline, self.remembering, self.alone
        return self.is_memory and all(gain.is_supported for gain in gains if gain)


class Course:
    """Some losses through time, summed in runs of steps so that their memory is bounded."""

    def __init__(self, steps: Integers, columns: int, short: int, delay: Reals) -> None:
        self._short = short
        self._width = np.maximum(-(-steps // _MOST_BINS), 1)
        self._bins, self._delay = -(-steps // self._width), np.broadcast_to(delay, steps.shape)
        self._sums = np.zeros((columns + 3, self._bins.sum()))

    def add(self, groups: Integers, steps: Integers, columns: Reals) -> None:
        """The columns are the losses of the forecast, the current setting, full history, the
        running mean, the schemes that forget nothing and any short ones; a loss that is only
        rounding; the weight of the rows whose target has changed, and that of all."""
        bins = ragged.starts(self._bins)[groups] + steps // self._width[groups]
        first = bins.min()
        for sums, values in zip(self._sums, columns, strict=True):
            found = np.bincount(bins - first, values)
            sums[first : first + len(found)] += found

    def gains(self, group: int) -> Gains:
        sums = self._sums[:, ragged.starts(self._bins)[group] :][:, : self._bins[group]]
        own, current, baseline, mean, *schemes, rounding, changed, _ = sums[:, sums[-1] > 0]
        overlap = (self._delay[group] - 1) / self._width[group]
        cut = len(schemes) - self._short
        long, short = min(schemes[:cut], key=np.sum), min(schemes[cut:], key=np.sum, default=None)
        negligible = rounding.sum() if changed.any() else np.inf
        alone = None if short is None else gain(short, long, overlap, negligible)
        others = baseline, min(long, mean, key=np.sum), current
        baseline, remembering, current = (gain(own, each, overlap, negligible) for each in others)
        return Gains(baseline, remembering, current, alone)


class Binned:
    """Columns summed over the whole panel, in runs of ``width`` dates."""

    def __init__(self, dates: int, most: int, columns: int) -> None:
        self.width = -(-dates // most)
        self.sums = np.zeros((columns, -(-dates // self.width)))

    def add(self, dates: Integers, columns: Reals) -> None:
        bins = dates // self.width
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        if 4 * len(starts) < len(bins):
            bins, columns = bins[starts], np.add.reduceat(columns, starts, axis=1)
        if (bins[1:] > bins[:-1]).all():
            self.sums[:, bins] += columns
            return
        for sums, values in zip(self.sums, columns, strict=True):
            sums += np.bincount(bins, values, len(sums))


class Scores:
    """A row is scored if it is past the warm-up and has a target and a weight.

    One absurd row can outweigh all the others, so the ordinary rows are also totalled apart. There
    the baselines are those of the mix, which pass over the rows that are set aside.

    Args:
        set_aside: Those rows, by their numbers in the sweep.
    """

    def __init__(
        self, data: Data, pipeline: ForecastPipeline, set_aside: Integers, baselines: Baselines
    ) -> None:
        recipe, series, schemes = pipeline.recipe, data.schema.count, pipeline.learner.schemes
        self._loss, self._set_aside, self._rows = recipe.score, set_aside, 0
        self.trouble: dict[str, Integers] = {}
        self.staleness = Staleness(schemes)
        self.baselines, self._forgets = baselines, recipe.forgets
        long, short = recipe.remembering, []
        if recipe.model.is_costly:  # Averaging noisy fits is a gain too, but not from forgetting.
            ages = Ages(data, pipeline.timeline.pooled)
            n_eff = describe(recipe.with_full_history(), ages)["n_eff"]
            is_short = n_eff < n_eff[recipe.baseline] / 2
            long, short = np.flatnonzero(~is_short), np.flatnonzero(is_short)
        self._tested = [FORECAST, CURRENT, recipe.baseline, MEAN, *long, *short]
        self._long = np.array(long)
        self._is_clipped = (
            not recipe.rule.picks_one and bool(recipe.score.domain) and recipe.score.has_slope
        )
        self.no_fit, self.shrunk = np.zeros((2, schemes), np.int64)
        # Of the ordinary rows, and of the others.
        self._totals = np.zeros((2, series, schemes - FORECAST))
        self._counts = np.zeros((2, series), np.int64)

        own, delay = Ages(data, whole=False), pipeline.timeline.delay
        # Days and months vary a little in length, which must not count as one more step.
        steps = np.ceil(delay.value / own.per_step(delay.unit) - 0.05).clip(1)
        # Each row's step in its series, and in the whole panel.
        self._steps, self._dates = own.steps_of_rows(), None
        self._own = self._whole = Course(own.steps, len(self._tested), len(short), steps)
        self.dates, overall = int(own.steps[0]), steps[0]
        if series > 1 and self._steps is not None:
            self._dates, spans, self.dates = own.dates(self._steps)
            per_step = spans / own.steps
            in_dates = pipeline.timeline.coupled and not delay.is_time
            overall = delay.value if in_dates else np.round(np.median(steps * per_step))
            self._whole = Course(
                np.array([self.dates]), len(self._tested), len(short), np.array(overall)
            )
        self._delay, self._baseline = float(overall), recipe.baseline
        self._drawn = Binned(self.dates, _DRAWN_BINS, 1 - FORECAST)
        self._resampled = Binned(self.dates, _RESAMPLED_BINS, recipe.schemes)

    def dates_of(self, at: Index) -> Integers:
        """Some rows' places among the panel's distinct times."""
        known = self._steps if self._dates is None else self._dates
        return np.r_[at] if known is None else known[at]

    def update(
        self, output: ForecastOutput, unscreened: Reals | None, current: Reals | None
    ) -> None:
        """Take a block, with the predictions of the baselines that are fitted beside the run."""
        seasonal = self.baselines.update(output, unscreened)
        at, rows, fitted = output.block.at, output.block.rows, output.predicted
        target, predictions = rows.values[:, -1], fitted.schemes
        number, self._rows = self._rows + np.arange(len(target)), self._rows + len(target)
        scored = are_scored(output)
        table = np.empty((len(predictions.only) - FORECAST, len(target)))
        if self._loss.is_squared:
            few = max(_CELLS_AT_ONCE // len(target), 1)  # So many schemes stay in the cache.
            for own in (slice(k, k + few) for k in range(0, len(predictions.only), few)):
                errors = np.subtract(predictions.only[own], target, out=table[:FORECAST][own])
                np.square(errors, out=errors)
        else:
            table[:FORECAST] = self._loss(predictions.only, target)
        others = np.stack(
            [
                output.forecast.values,
                output.forecast.values if current is None else current,
                fitted.baseline,
            ]
        )
        table[FORECAST], table[CURRENT], stand_in = self._loss(others, target)
        table[LAST_VALUE:CURRENT] = naive_losses(
            self._loss, fitted.naive.values, fitted.baseline, target
        )
        if not self._set_aside.size:  # Then the season of hindsight has no outlier to repeat.
            table[SEASONAL] = seasonal
        table[WEIGHT] = 1
        table[:, ~scored] = 0
        for column in np.flatnonzero(np.isnan(table.max(axis=1))):
            missing = np.isnan(table[column])
            table[column, missing] = stand_in[missing]
            self.no_fit[column : column + 1] += missing.sum()
        if predictions.shrunk.any():
            self.shrunk += predictions.shrunk[:, scored].sum(axis=1)
        if predictions.status is not None:
            found = fit_status.counted(predictions.status[:, scored])
            self.trouble = {name: self.trouble.get(name, 0) + found[name] for name in found}
        if predictions.stale is not None:
            each = np.dstack([predictions.only, predictions.stale])[:, scored]
            stale = self._loss(each, target[scored, None])
            self.staleness.add(stale, stand_in[scored], rows.score_weights[scored])
        if (rows.score_weights != 1).any():
            table *= rows.score_weights

        touched, series = np.isin(number, self._set_aside), len(self._counts[0])
        np.add.at(self._totals[1], rows.series[touched], table[:, touched].T)
        table[:, touched] = 0
        for counts, flags in zip(self._counts, (~touched, touched), strict=True):
            counts += np.bincount(rows.series[flags & scored], minlength=series)
        order, counts = ragged.grouped(rows.series, series)
        starts = ragged.starts(counts)[counts > 0]
        self._totals[0, counts > 0] += np.add.reduceat(ragged.take(table, order, 1), starts, 1).T

        dates = self.dates_of(at)
        self._drawn.add(dates, table[[self._baseline, *range(FORECAST, 0)]])
        self._resampled.add(dates, table[: len(self._resampled.sums)])

        weight, known = table[WEIGHT], np.nan_to_num(target)
        changed = weight * (fitted.naive.values[0] != target)
        columns = np.vstack(
            [table[self._tested], weight * self._loss.rounding(known), changed, weight]
        )
        if self._is_clipped:  # The mix's caution is not to be taken for a gain from forgetting.
            own = np.vstack([fitted.naive.values[1], predictions.only[self._tested[4:]]])
            own = self._loss.clip_to_domain(own, fitted.baseline, fitted.known)
            columns[3:-3] = np.where(
                np.isnan(own - target), columns[3:-3], weight * self._loss(own, target)
            )
        self._own.add(rows.series, number if self._steps is None else self._steps[at], columns)
        if self._dates is not None:
            self._whole.add(0 * rows.series, dates, columns)

    @property
    def scored_rows(self) -> Integers:
        return self._counts.sum(axis=0)

    def losses(self, series: int | None = None, ordinary: bool = False) -> Losses:
        """Of one series or of all. If none of the rows is ordinary, all stand in."""
        which = slice(None) if series is None else slice(series, series + 1)
        kinds = slice(1 if ordinary and self._counts[0, which].any() else 2)
        totals = self._totals[kinds, which].sum(axis=(0, 1))
        means = totals / (totals[WEIGHT] or np.nan)
        baselines = self.baselines.losses(series)
        if kinds.stop == 1 and self._set_aside.size:
            baselines = self.baselines.named(means[[self._baseline, LAST_VALUE, MEAN, SEASONAL]])
        rows, forecast, current = int(self._counts[kinds, which].sum()), *means[[FORECAST, CURRENT]]
        return Losses(rows, float(forecast), baselines, float(current), means[:FORECAST])

    def through_time(self) -> tuple[Integers, dict[str, Reals]]:
        """The last date of each run that has ordinary rows, and their weighted losses."""
        used = np.flatnonzero(self._drawn.sums[WEIGHT])
        names = "baseline", "forecast", "last_value", "mean", "seasonal", "current", "weight"
        sums = dict(zip(names, self._drawn.sums[:, used], strict=True))
        if self._loss.predicts_probability and used.size:
            for name in "last_value", "seasonal":
                changes, weight = sums[name], sums["weight"]
                sums[name] = weight * self._loss(changes.sum() / weight.sum(), changes / weight)
        if self.baselines.period is None:
            del sums["seasonal"]
        return np.minimum((used + 1) * self._drawn.width, self.dates) - 1, sums

    def near_best(self) -> Flags:
        sums, overlap = self._resampled.sums, (self._delay - 1) / self._resampled.width
        return near_best(sums[:, sums.any(axis=0)], overlap)

    def gains(self, series: int | None = None) -> Gains:
        gains = self._whole.gains(0) if series is None else self._own.gains(series)
        if self.baselines.period is None or not self._forgets:
            return gains._replace(is_memory=self._forgets)
        # Seasonal naive gains with no forgetting at all, so some scheme must gain by itself.
        losses = self.losses(series, ordinary=True).schemes
        return gains._replace(
            is_memory=bool(losses.min() < (1 - NOTABLE) * losses[self._long].min())
        )
