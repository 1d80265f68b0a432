"""Records the memory and the coefficients behind a few marked forecasts, as a backtest runs."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_complete
from jwerm.data.rows import Rows
from jwerm.evaluation import coefficients
from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.evaluation.half_lives import SchemeHalfLives, weighted_quantiles
from jwerm.evaluation.shares import LEAST_SHARE, Shares
from jwerm.models.estimator.worker import PROCESS_SETTINGS
from jwerm.online.forecasting import ForecastPipeline

MARKS = 200
# Every series of a panel is marked, so a large one gets fewer marks: one for so many rows.
_ROWS_A_MARK = 32
_FREE_MARKS = 4000
_FEWEST_MARKS = 10
_QUARTILES = 0.25, 0.5, 0.75


class RecorderState(NamedTuple):
    """What lay behind the last forecast of each group in each stretch of time.

    Attributes:
        step: That forecast's step in the panel, or -1 if there was none.
        half_life: The share-weighted quartiles of the schemes' half-lives.
        last_value_share: The share of the last value.
        coefficients: The share-weighted mean of the linear fits', if the model has any.
        baseline_coefficients: Those of full history.
    """

    step: Int[np.ndarray, "groups marks"]
    half_life: Float[np.ndarray, "groups marks 3"]
    last_value_share: Float[np.ndarray, "groups marks"]
    coefficients: Float[np.ndarray, "groups marks coefficients"]
    baseline_coefficients: Float[np.ndarray, "groups marks coefficients"]


class PanelMarks(NamedTuple):
    """A `RecorderState` summed up over its groups. `Trail` says how."""

    step: Int[np.ndarray, " marks"]
    half_life: Float[np.ndarray, "marks 3"]
    last_value_share: Float[np.ndarray, " marks"]
    coefficients: Float[np.ndarray, "marks 1+features"] | None
    baseline_coefficients: Float[np.ndarray, "marks 1+features"] | None


class Recorder(Accumulator[RecorderState, ScoredOutput]):
    """Cuts time into equal stretches, and records each group's last forecast in each, in place.

    A group is a series, or the whole panel if that has one model and one memory.

    Args:
        rows: How many rows the table has.
        steps: How many distinct times it has.
    """

    def __init__(
        self, pipeline: ForecastPipeline, half_lives: SchemeHalfLives, rows: int, steps: int
    ) -> None:
        timeline, schema = pipeline.timeline, pipeline.schema
        self._recipe, self._half_lives = pipeline.recipe, half_lives
        self._shared, self._steps = timeline.shared, steps
        self._coefficients = 1 + schema.width if pipeline.recipe.model.has_coefficients else 0
        self._groups = 1 if timeline.pooled and timeline.shared else schema.count
        afforded = max(rows // _ROWS_A_MARK, _FREE_MARKS) // self._groups
        self._marks = min(max(afforded, _FEWEST_MARKS), MARKS, steps)

    def init(self) -> RecorderState:
        shape = self._groups, self._marks
        return RecorderState(
            step=np.full(shape, -1),
            half_life=np.full((*shape, len(_QUARTILES)), np.nan),
            last_value_share=np.zeros(shape),
            coefficients=np.zeros((*shape, self._coefficients)),
            baseline_coefficients=np.zeros((*shape, self._coefficients)),
        )

    def rows_to_mark(self, rows: Rows, steps: Integers) -> Bool[np.ndarray, " rows"]:
        """Flag each group's last row in each stretch. A mark in a later block may replace it."""
        usable = np.flatnonzero(is_complete(rows.values[:, :-1]))
        order, counts = ragged.grouped(rows.series[usable], self._groups)
        usable = usable[order]
        flags = np.zeros(len(steps), bool)
        flags[usable[ragged.closes(self._stretch(steps[usable]), counts)]] = True
        return flags

    def update(self, state: RecorderState, output: ScoredOutput) -> RecorderState:
        recipe, predicted = self._recipe, output.predicted
        marked = np.flatnonzero(np.asarray(output.block.marked))
        was_forecast = predicted.is_warm[marked]
        rows = marked[was_forecast]
        if not rows.size:
            return state
        series, steps = output.block.rows.series[rows], output.panel_steps[rows]
        group = series if self._groups > 1 else np.zeros_like(series)
        place = group, self._stretch(steps)
        state.step[place] = steps

        model = self._half_lives.model_of(series)
        if recipe.tuned is None:
            _, _, seasonal = predicted.naive.values
            shares = coefficients.scheme_shares(recipe, output)[was_forecast]
            parts = Shares.of(shares, recipe, has_season=~np.isnan(seasonal[rows]))
            state.last_value_share[place] = parts.last_value
            state.half_life[place] = self._quartiles(parts.memories, model)
        else:
            tuned = np.asarray(output.forecast.chosen)[rows]
            in_steps = tuned / self._half_lives.per_step(recipe.tuned)[model]
            state.half_life[place] = in_steps[:, None]

        if predicted.schemes.marked is not None:
            state.coefficients[place] = coefficients.mixed(recipe, output)[was_forecast]
            state.baseline_coefficients[place] = predicted.schemes.marked[
                recipe.baseline, was_forecast
            ]
        return state

    def summary(self, state: RecorderState) -> PanelMarks:
        """Sum up the groups, in each stretch in which any made a forecast."""
        state = _carried_forward(state)
        # Some medians are of nothing but NaN.
        with PROCESS_SETTINGS, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            if self._shared or self._groups == 1:
                newest = state.step.argmax(axis=0), np.arange(state.step.shape[1])
                half_life, last_value = state.half_life[newest], state.last_value_share[newest]
            else:
                medians = state.half_life[..., _QUARTILES.index(0.5)]
                half_life = np.nanquantile(medians, _QUARTILES, axis=0, method="lower").T
                last_value = np.nanmean(state.last_value_share, axis=0)
            mixed = baseline = None
            if self._coefficients:
                mixed = np.nanmedian(state.coefficients, axis=0)
                baseline = np.nanmedian(state.baseline_coefficients, axis=0)
        return PanelMarks(state.step.max(axis=0), half_life, last_value, mixed, baseline)

    def _stretch(self, steps: Integers) -> Integers:
        return steps * self._marks // self._steps

    def _quartiles(
        self, shares: Float[np.ndarray, "marks grid+1"], model: Integers
    ) -> Float[np.ndarray, "marks 3"]:
        # The settings of one weighting lie side by side, and have one half-life.
        starts = np.arange(0, shares.shape[1], self._recipe.schemes_a_memory)
        half_lives = self._half_lives.with_full_history[:, starts][model]
        shares = np.add.reduceat(shares, starts, axis=1)
        quartiles = weighted_quantiles(half_lives, shares, *_QUARTILES)
        return np.where(shares.sum(axis=1, keepdims=True) > LEAST_SHARE, quartiles, np.nan)


def _carried_forward(state: RecorderState) -> RecorderState:
    """Drop the stretches with no forecast. In the others, a group that made none stays as it was.

    Before its first forecast and after its last, it has NaN.
    """
    used = np.flatnonzero((state.step >= 0).any(axis=0))
    step = state.step[:, used]
    latest = np.maximum.accumulate(np.where(step < 0, -1, used), axis=1)
    is_absent = (latest < 0) | (used > latest[:, -1:])

    def carried(values: np.ndarray) -> np.ndarray:
        values = values[np.arange(len(step))[:, None], latest]
        values[is_absent] = np.nan
        return values

    return RecorderState(
        step,
        carried(state.half_life),
        carried(state.last_value_share),
        carried(state.coefficients),
        carried(state.baseline_coefficients),
    )
