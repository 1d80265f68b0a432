"""The losses through time from which a backtest's gains and their intervals are worked out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.evaluation.accumulator import ScoredOutput
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.bins import SeriesBins
from jwerm.evaluation.gain import Gain, gain
from jwerm.evaluation.loss_table import LossTable
from jwerm.evaluation.schemes import describe
from jwerm.evaluation.time_index import TimeIndex
from jwerm.online.recipe import Recipe

_MOST_BINS = 4096


class Gains(NamedTuple):
    """What the forecast gained, on the ordinary rows.

    Attributes:
        baseline: The gain over full history.
        remembering: The gain of the grid's own forecast over the best that forget nothing.
        current: The gain over the user's present scheme.
        alone: Where fits are noisy, the gain of the best short memory over the best long one.
        is_memory: False if the gain is known to come from something other than forgetting.
    """

    baseline: Gain
    remembering: Gain
    current: Gain
    alone: Gain | None
    is_memory: bool = True

    @property
    def forgetting_helps(self) -> bool:
        gains = self.baseline, self.remembering, self.alone
        return self.is_memory and all(gain.is_supported for gain in gains if gain)


class _Compared(NamedTuple):
    """The weighted losses that are compared, of rows or of bins.

    Attributes:
        grid: The loss of the grid's own forecast, without the other families.
        rounding: A loss that would be only rounding.
        changed: The weight of the rows whose target differs from the last one.
        weight: That of all the rows.
        rivals: The losses of the running mean, the long memories and then the short ones.
    """

    forecast: Float[np.ndarray, " time"]
    grid: Float[np.ndarray, " time"]
    current: Float[np.ndarray, " time"]
    baseline: Float[np.ndarray, " time"]
    rounding: Float[np.ndarray, " time"]
    changed: Float[np.ndarray, " time"]
    weight: Float[np.ndarray, " time"]
    rivals: Float[np.ndarray, "1+schemes time"]

    @classmethod
    def unstacked(cls, lines: Float[np.ndarray, "lines time"]) -> "_Compared":
        single = len(cls._fields) - 1
        return cls._make([*lines[:single], lines[single:]])


class ComparisonSums(NamedTuple):
    """The stacked fields of `_Compared`. A lone series needs no second sum for its panel."""

    by_series: Float[np.ndarray, "lines bins"]
    panel: Float[np.ndarray, "lines panel_bins"] | None


class Comparisons:
    """Sums the losses of the forecast and of its rivals, in each series and in the whole panel.

    Attributes:
        long: The places of the schemes that count as forgetting nothing.
    """

    def __init__(self, recipe: Recipe, times: TimeIndex, ages: Ages) -> None:
        self._score, self._baseline = recipe.score, recipe.baseline
        self.long = self._schemes = recipe.remembering
        if recipe.model.is_costly:  # Averaging noisy fits is a gain too, but not from forgetting.
            n_eff = describe(recipe.with_full_history(), ages)["n_eff"]
            is_short = n_eff < n_eff[recipe.baseline] / 2
            self.long = np.flatnonzero(~is_short)
            self._schemes = np.append(self.long, np.flatnonzero(is_short))
        self._mix_clips = (
            not recipe.rule.picks_one and bool(recipe.score.domain) and recipe.score.has_slope
        )
        self._is_panel = len(times.series_lengths) > 1
        self._series_bins = SeriesBins(times.series_lengths, times.series_delays, _MOST_BINS)
        length, delay = np.array([times.panel_length]), np.array([times.panel_delay])
        self._panel_bins = SeriesBins(length, delay, _MOST_BINS)

    def zeros(self) -> ComparisonSums:
        lines = len(_Compared._fields) + len(self._schemes)
        panel = self._panel_bins.zeros(lines) if self._is_panel else None
        return ComparisonSums(self._series_bins.zeros(lines), panel)

    def add(self, sums: ComparisonSums, output: ScoredOutput, table: LossTable) -> None:
        """Add a block's losses to the sums, in place."""
        lines, series = np.vstack(self._compared(output, table)), output.block.rows.series
        self._series_bins.add(sums.by_series, series, output.series_steps, lines)
        if sums.panel is not None:
            self._panel_bins.add(sums.panel, np.zeros_like(series), output.panel_steps, lines)

    def gains(self, sums: ComparisonSums, series: int | None) -> Gains:
        """Give the gains in one series, or with None, in the whole panel."""
        if series is None and sums.panel is not None:
            lines, overlap = sums.panel, self._panel_bins.overlap(0)
        else:
            lines = sums.by_series[:, self._series_bins.of(series or 0)]
            overlap = self._series_bins.overlap(series or 0)
        losses = _Compared.unstacked(lines[:, _Compared.unstacked(lines).weight > 0])
        negligible = losses.rounding.sum() if losses.changed.any() else np.inf

        mean, *schemes = losses.rivals
        long = min(schemes[: len(self.long)], key=np.sum)
        short = min(schemes[len(self.long) :], key=np.sum, default=None)
        return Gains(
            baseline=gain(losses.forecast, losses.baseline, overlap, negligible),
            remembering=gain(losses.grid, min(long, mean, key=np.sum), overlap, negligible),
            current=gain(losses.forecast, losses.current, overlap, negligible),
            alone=None if short is None else gain(short, long, overlap, negligible),
        )

    def _compared(self, output: ScoredOutput, table: LossTable) -> _Compared:
        predicted, target, weight = output.predicted, output.target, table.weight
        last_value, mean, _ = predicted.naive.values
        rivals = np.vstack([table.mean, table.schemes[self._schemes]])
        if self._mix_clips:  # What clipping saves is not to be taken for a gain from forgetting.
            values = np.vstack([mean, predicted.schemes.only[self._schemes]])
            values = self._score.clip_to_domain(values, predicted.baseline, predicted.known)
            clipped = weight * self._score(values, target)
            rivals = np.where(np.isnan(values - target), rivals, clipped)
        grid, said = table.forecast, output.forecast.families
        if said is not None:
            grid = np.where(weight > 0, weight * self._score(said.values[0], target), 0)
        return _Compared(
            forecast=table.forecast,
            grid=grid,
            current=table.current,
            baseline=table.schemes[self._baseline],
            rounding=weight * self._score.rounding(np.nan_to_num(target)),
            changed=weight * (last_value != target),
            weight=weight,
            rivals=rivals,
        )
