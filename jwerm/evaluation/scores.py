"""Running totals of the losses, all on the same rows, and the figures that follow from them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.baselines import Baselines, BaselinesState
from jwerm.evaluation.bins import PanelBins
from jwerm.evaluation.comparisons import Comparisons, ComparisonSums, Gains
from jwerm.evaluation.confidence_set import near_best
from jwerm.evaluation.loss_table import LossTable, row_losses
from jwerm.evaluation.survey import FirstPass
from jwerm.evaluation.time_index import TimeIndex
from jwerm.online.forecasting import ForecastPipeline

NOTABLE = 0.01
"""A smaller gain is not worth a remark."""
_PLOTTED_BINS = 2048
_RESAMPLED_BINS = 256
_PLOTTED = "baseline", *LossTable.NAMED


class Losses(NamedTuple):
    """Mean losses over so many rows. The schemes are all that are fitted, full history included."""

    rows: int
    forecast: float
    baselines: dict[str, float]
    current: float
    schemes: Float[np.ndarray, " schemes"]


class LossTotals(NamedTuple):
    """The sums of the lines of a `LossTable`, and how many scored rows they are over."""

    sums: Float[np.ndarray, "series lines"]
    rows: Int[np.ndarray, " series"]


class ScoresState(NamedTuple):
    """One outlier can outweigh all the other rows, so those that are set aside are kept apart.

    Attributes:
        baselines: The totals of the baselines that take the rows as they are.
        ordinary: The totals of the rows that are not set aside. The sums through time, in the
            last three fields, are of these rows too.
        set_aside: The totals of the other rows.
        no_fit: At how many scored rows each scheme had no fit.
        compared: What the gains are worked out from.
        plotted: What the plot of the gain draws.
        resampled: What the confidence set resamples.
    """

    baselines: BaselinesState
    ordinary: LossTotals
    set_aside: LossTotals
    no_fit: Int[np.ndarray, " schemes"]
    compared: ComparisonSums
    plotted: Float[np.ndarray, "lines plotted_bins"]
    resampled: Float[np.ndarray, "grid resampled_bins"]

    @property
    def scored_rows(self) -> Int[np.ndarray, " series"]:
        return self.ordinary.rows + self.set_aside.rows


class Scores(Accumulator[ScoresState, ScoredOutput]):
    """Adds up the losses of the scored rows, in place. `ScoreSummary` reads the result."""

    def __init__(
        self, pipeline: ForecastPipeline, first_pass: FirstPass, times: TimeIndex, ages: Ages
    ) -> None:
        self.recipe = pipeline.recipe
        self.has_set_aside = bool(first_pass.set_aside.size)
        self.delay = times.panel_delay
        self.baselines = Baselines(pipeline.recipe, first_pass)
        self.comparisons = Comparisons(pipeline.recipe, times, ages)
        self.plotted_bins = PanelBins(times.panel_length, _PLOTTED_BINS)
        self.resampled_bins = PanelBins(times.panel_length, _RESAMPLED_BINS)
        self._series, self._schemes = len(times.series_lengths), pipeline.learner.schemes

    def init(self) -> ScoresState:
        shape = self._series, LossTable.lines(self._schemes)
        return ScoresState(
            baselines=self.baselines.init(),
            ordinary=LossTotals(np.zeros(shape), np.zeros(self._series, np.int64)),
            set_aside=LossTotals(np.zeros(shape), np.zeros(self._series, np.int64)),
            no_fit=np.zeros(self._schemes, np.int64),
            compared=self.comparisons.zeros(),
            plotted=self.plotted_bins.zeros(len(_PLOTTED)),
            resampled=self.resampled_bins.zeros(self.recipe.schemes),
        )

    def update(self, state: ScoresState, output: ScoredOutput) -> ScoresState:
        baselines = self.baselines.update(state.baselines, output)
        # The season that hindsight found is the stronger baseline, unless it repeats an outlier.
        seasonal = None if self.has_set_aside else baselines.seasonal_losses
        table, no_fit = row_losses(self.recipe.score, output, seasonal)
        if output.is_set_aside.any():
            self._move_set_aside(state.set_aside, output, table)
        self._add_ordinary(state.ordinary, output, table)
        self._add_through_time(state, output, table)
        return state._replace(baselines=baselines, no_fit=state.no_fit + no_fit)

    def _move_set_aside(self, totals: LossTotals, output: ScoredOutput, table: LossTable) -> None:
        """Take the losses of the rows that are set aside out of the table, and into the totals."""
        series, flags = output.block.rows.series, output.is_set_aside
        np.add.at(totals.sums, series[flags], table.cells[:, flags].T)
        np.add.at(totals.rows, series[flags & output.is_scored], 1)
        table.cells[:, flags] = 0

    def _add_ordinary(self, totals: LossTotals, output: ScoredOutput, table: LossTable) -> None:
        series = output.block.rows.series
        order, counts = ragged.grouped(series, self._series)
        present = counts > 0
        grouped = ragged.take(table.cells, order, axis=1)
        totals.sums[present] += np.add.reduceat(grouped, ragged.starts(counts)[present], axis=1).T
        scored = series[output.is_scored & ~output.is_set_aside]
        totals.rows[:] += ragged.sizes(scored, self._series)

    def _add_through_time(self, state: ScoresState, output: ScoredOutput, table: LossTable) -> None:
        plotted = np.vstack([table.schemes[self.recipe.baseline], table.named])
        self.plotted_bins.add(state.plotted, output.panel_steps, plotted)
        grid = table.schemes[: len(state.resampled)]
        self.resampled_bins.add(state.resampled, output.panel_steps, grid)
        self.comparisons.add(state.compared, output, table)


class ScoreSummary:
    """The losses and the gains of a finished backtest. A ``series`` of None is the whole panel.

    Attributes:
        scored_rows: How many rows of each series were scored.
        season: The length of the season in steps, if there is one.
    """

    def __init__(self, scores: Scores, state: ScoresState) -> None:
        self._scores, self._state = scores, state
        self.scored_rows = state.scored_rows
        self.season = scores.baselines.season

    def losses(self, series: int | None = None, ordinary: bool = False) -> Losses:
        """Give the mean losses on all the scored rows, or on the ``ordinary`` ones if any are.

        On the ordinary rows the baselines are the mix's, which skip the rows that are set aside.
        """
        scores, state = self._scores, self._state
        which = slice(None) if series is None else slice(series, series + 1)
        ordinary = ordinary and bool(state.ordinary.rows[which].any())
        parts = [state.ordinary] if ordinary else [state.ordinary, state.set_aside]
        rows = sum(int(part.rows[which].sum()) for part in parts)
        sums = np.concatenate([part.sums[which] for part in parts]).sum(axis=0)
        means = LossTable(sums / (LossTable(sums).weight or np.nan))
        if ordinary and scores.has_set_aside:
            full_history = means.schemes[scores.recipe.baseline]
            own = np.array([full_history, means.last_value, means.mean, means.seasonal])
            baselines = scores.baselines.named(own)
        else:
            baselines = scores.baselines.losses(state.baselines, series)
        return Losses(rows, float(means.forecast), baselines, float(means.current), means.schemes)

    def gains(self, series: int | None = None) -> Gains:
        comparisons = self._scores.comparisons
        is_memory = self._scores.recipe.forgets
        if is_memory and self.season is not None:
            # Seasonal naive gains with no forgetting at all, so some scheme must gain by itself.
            losses = self.losses(series, ordinary=True).schemes
            is_memory = bool(losses.min() < (1 - NOTABLE) * losses[comparisons.long].min())
        return comparisons.gains(self._state.compared, series)._replace(is_memory=is_memory)

    def through_time(self) -> tuple[Integers, dict[str, Float[np.ndarray, " bins"]]]:
        """Give the last step of each bin that has ordinary rows, and their weighted losses."""
        score, plotted = self._scores.recipe.score, self._state.plotted
        used = np.flatnonzero(plotted[_PLOTTED.index("weight")])
        sums = dict(zip(_PLOTTED, plotted[:, used], strict=True))
        if score.predicts_probability and used.size:  # See `naive_losses`.
            for name in "last_value", "seasonal":
                changes, weight = sums[name], sums["weight"]
                sums[name] = weight * score(changes.sum() / weight.sum(), changes / weight)
        if self.season is None:
            del sums["seasonal"]
        return self._scores.plotted_bins.last_steps(used), sums

    def near_best(self) -> Bool[np.ndarray, " grid"]:
        """Flag the schemes that cannot be told from the best."""
        sums = self._state.resampled
        overlap = (self._scores.delay - 1) / self._scores.resampled_bins.width
        return near_best(sums[:, sums.any(axis=0)], overlap)
