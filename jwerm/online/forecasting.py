"""The pipeline of a backtest and of a forecaster: safeguards, an aggregator and intervals."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from jwerm import backends
from jwerm.backends import Engine
from jwerm.common.arrays import Flags
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.online.checks import require_clock, setup_of
from jwerm.online.classes.pooling import ClassPool
from jwerm.online.families.families import Families
from jwerm.online.families.learners import FamilyLearners
from jwerm.online.intervals.calibration import CalibratedIntervals
from jwerm.online.pipeline import Output, Pipeline, State
from jwerm.online.recipe import Recipe
from jwerm.online.safeguards.guarded import Guarded, GuardedState
from jwerm.online.safeguards.predictions import GuardedPredictions
from jwerm.online.timeline import Timeline

ForecastState: TypeAlias = State[GuardedState]
ForecastOutput: TypeAlias = Output[GuardedPredictions]


class ForecastPipeline(Pipeline[GuardedState, GuardedPredictions]):
    """Forecasts each row as it arrives, and learns from it once its target is known."""

    def __init__(self, recipe: Recipe, timeline: Timeline, schema: Schema, engine: Engine) -> None:
        self.recipe, self.schema, self.engine = recipe, schema, engine
        require_clock(recipe, timeline, schema)
        self.timeline = timeline.on(schema)
        whole, setup = recipe.with_full_history(), setup_of(recipe, schema, engine)
        learner = whole.model.learner(whole.weights, setup)
        if learner.outputs > 1 and not recipe.loss.predicts_classes:
            raise InputError(
                f"{type(recipe.model).__name__} predicts {learner.outputs} numbers a row, and a "
                "forecast is one; use fit or walk_forward."
            )
        families = self.experts
        self.families = FamilyLearners(families, setup, self.timeline) if families else None
        candidates = recipe.choice._replace(families=families)
        if recipe.loss.predicts_classes:
            self.aggregator = ClassPool(candidates, setup.class_order or (0,))
        else:
            self.aggregator = recipe.rule.aggregator(candidates, engine)
        tuner = recipe.rule.tuner(recipe.model, self.timeline, schema, engine)
        self.predictor = Guarded(
            learner, self.families, recipe, self.timeline, schema, tuner, self.aggregator.needs
        )
        self.intervals = CalibratedIntervals(recipe.levels, engine) if recipe.levels else None

    @property
    def issued(self) -> int:
        """How many numbers are said of a row: its forecast, and then each of `Forecast.ends`."""
        has_classes = self.recipe.loss.predicts_classes
        return 1 + (self.learner.outputs if has_classes else 2 * len(self.recipe.levels))

    @property
    def experts(self) -> Families | None:
        """The families beside the grid, if there are any."""
        return self.recipe.families_on(self.timeline)

    def on(self, schema: Schema) -> "ForecastPipeline":
        """Suit it to later rows, from which the clock may have learnt more, or which have none."""
        counts_time = self.recipe.counts_time or self.timeline.counts_time
        if schema.clock == self.schema.clock or (schema.clock and not counts_time):
            return self
        return ForecastPipeline(self.recipe, self.timeline, schema, self.engine)

    def restored(self, state: ForecastState) -> ForecastState:
        """Fill the caches of a state that was read from a file."""
        if self.families and state.predictor.families:
            self.families.require_sound(state.predictor.families)
        return with_guarded(state, fits=self.learner.restored(state.predictor.fits))

    def __reduce__(self) -> tuple[Callable[..., "ForecastPipeline"], tuple[object, ...]]:
        # Another processor may lack this one's instruction set.
        engine = self.engine.name, len(backends.devices_of(self.engine))
        return _rebuilt, (self.recipe, self.timeline, self.schema, *engine)


def with_guarded(state: ForecastState, **fields: object) -> ForecastState:
    """Replace some fields of a state's `GuardedState`."""
    merged = state.predictor._asdict() | fields
    return state._replace(predictor=GuardedState._make(merged.values()))


def are_scored(output: ForecastOutput) -> Flags:
    """Flag the rows that were forecast from a fit, and that have a target and a weight."""
    rows = output.block.rows
    has_target = ~np.isnan(rows.values[:, -1])
    return output.predicted.is_warm & has_target & (rows.score_weights > 0)


def _rebuilt(
    recipe: Recipe, timeline: Timeline, schema: Schema, engine: str, devices: int
) -> ForecastPipeline:
    return ForecastPipeline(recipe, timeline, schema, backends.revived(engine, devices))
