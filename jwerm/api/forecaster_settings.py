"""The settings that a forecaster is fitted with, and the pipeline that they make."""

from operator import attrgetter, is_
from typing import NamedTuple

from jwerm.backends import Engine
from jwerm.common.arguments import Length, Numbers
from jwerm.data.classes import read_built
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given, read_first
from jwerm.data.missing import Missing
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.history.history import times_kept
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.checks import bytes_kept, require_memory
from jwerm.online.default import forecasting_recipe
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.persist.settings import is_same, spec_of
from jwerm.weights import Weights


class ForecasterSettings(NamedTuple):
    """The arguments of `Forecaster` that cannot change after a fit, as the user gave them.

    A file holds them under these names.
    """

    weights: Weights | None
    model: ModelChoice
    time: str | None
    series: Names
    pooled: bool
    memory: str | None
    delay: Length
    refit_every: Length
    select: str | Gradient
    level: Numbers | None
    max_rows: int | None
    shared_times: bool | None
    reach: Length
    loss: LossChoice
    score_by: LossChoice
    seed: Numbers
    lags: Lags
    calendar: Names
    features: Names
    categories: Names

    @classmethod
    def of(cls, forecaster: object) -> "ForecasterSettings":
        return cls._make(_values_of(forecaster))

    def pipeline(self, schema: Schema, engine: Engine) -> ForecastPipeline:
        return ForecastPipeline(*self._recipe_and_timeline(), schema, engine)

    def read_first(
        self, given: Given, missing: Missing, engine: Engine, needs_time: bool = False
    ) -> tuple[ForecastPipeline, Built]:
        """Read a forecaster's first rows, and make the pipeline that suits them."""
        self._require_column_names()
        if not isinstance(self.shared_times, bool | None):
            raise InputError(
                f"shared_times is {self.shared_times!r:.60}; give True, False or None."
            )
        given = given._replace(
            time=self.time if given.time is None else given.time,
            series=self.series if given.series is None else given.series,
        )
        recipe, timeline = self._recipe_and_timeline()
        needs_time = needs_time or recipe.counts_time or timeline.counts_time
        request = Request.checked(
            self.features, self.categories, self.lags, self.calendar, self.delay, self.pooled
        )

        def read(given: Given) -> Built:
            return read_first(given, request, missing, needs_time, times_kept)

        built = read_built(given, read, missing) if recipe.loss.predicts_classes else read(given)
        rows, schema = len(built.data), built.data.schema
        if not rows:
            raise InputError("There are no rows; give at least one.")
        pipeline = ForecastPipeline(recipe, timeline, schema, engine)
        schemes, models = pipeline.learner.schemes, timeline.models(schema.count)
        kept = bytes_kept(recipe, timeline, schema, rows)
        require_memory(frozenset(), rows, schemes, schema.width, models, schema.count, kept)
        return pipeline, built

    def _recipe_and_timeline(self) -> tuple[Recipe, Timeline]:
        recipe = forecasting_recipe(
            self.weights,
            self.model,
            loss=self.loss,
            score=self.score_by,
            select=self.select,
            level=self.level,
            max_rows=self.max_rows,
            seed=self.seed,
        )
        timeline = Timeline.checked(
            self.delay, self.refit_every, self.pooled, self.memory, recipe.model.is_costly
        )
        return recipe, timeline

    def _require_column_names(self) -> None:
        keys = self.series if isinstance(self.series, list | tuple) else [self.series]
        for name, columns in ("time", [self.time]), ("series", keys):
            if not all(isinstance(column, str | None) for column in columns):
                raise InputError(f"A forecaster's {name} is a column's name; give values to fit.")


_values_of = attrgetter(*ForecasterSettings._fields)


class FittedSettings:
    """A forecaster's settings as they were when it was fitted.

    Attributes:
        specs: Their specs, which no later change to the objects can reach.
    """

    def __init__(self, forecaster: object) -> None:
        self._given = ForecasterSettings.of(forecaster)
        self.specs = {name: spec_of(name, value) for name, value in self._given._asdict().items()}

    def require_unchanged(self, forecaster: object) -> None:
        """The same object counts as the same setting, but an estimator may change in place."""
        values = _values_of(forecaster)
        if self._given.model is None and all(map(is_, values, self._given)):
            return
        for (name, spec), value, given in zip(self.specs.items(), values, self._given, strict=True):
            may_differ = value is not given or name == "model"
            if may_differ and not is_same(name, spec_of(name, value), spec):
                raise InputError(
                    "The settings have changed since the fit; call fit to start with them."
                )
