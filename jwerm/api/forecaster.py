"""``Forecaster``: a backtest that goes on, by scikit-learn's conventions."""

import os
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import attrgetter, is_
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jwerm import backends
from jwerm.api.backtest import is_timed
from jwerm.api.backtested import backtested
from jwerm.api.conventions import Conventions
from jwerm.api.result import Backtest
from jwerm.common import atomic
from jwerm.common.arguments import Column, DeviceChoice, Features, Length, Numbers, Path, Target
from jwerm.common.arrays import Reals
from jwerm.common.checks import flag
from jwerm.data.columns import take_out
from jwerm.data.design import holes
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.frame import Earlier
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given, read_first, read_later
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Data, Schema
from jwerm.data.stored import Stored, paths_of
from jwerm.data.validation import BLANK, read_data
from jwerm.errors import InputError
from jwerm.history.adding import Update, add
from jwerm.history.fast_path import FastPath
from jwerm.history.history import History, times_kept
from jwerm.history.predicting import predict
from jwerm.history.widening import widened
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.checks import place_of_level, require_memory
from jwerm.online.default import forecasting_recipe
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.online.timeline import Timeline
from jwerm.persist import archive, forecaster_file
from jwerm.persist.checkpoint import Checkpoint
from jwerm.persist.settings import is_same, spec_of
from jwerm.weights import Weights

_SETTINGS = ("weights", "model", "time", "series", "pooled", "memory", "delay", "refit_every")
_SETTINGS += ("select", "level", "max_rows", "shared_times", "loss", "score_by", "seed")
_SETTINGS += ("lags", "calendar", "features", "categories")
_settings_of = attrgetter(*_SETTINGS)


class Forecaster(Conventions):
    """Learns from rows as they arrive, and forecasts the next ones just as a backtest would have.

    The arguments are those of :func:`backtest`. Here ``time`` and ``series`` name columns of X; the
    methods also take them as arrays. Given times, a row is identified by its series and its time:
    an identical repeat is ignored, and a changed or out-of-order row is refused. A row with no
    target only asks for a forecast, and may be given again with its target and other features until
    later targets have passed it by the delay. Without times, rows are appended. A refused call
    changes nothing.

    Args:
        score_by: A backtest's ``score``, which here is the name of a method.
        missing: Unlike the other settings, it may be changed with ``set_params`` between calls
            of ``partial_fit``.
        shared_times: Whether separate rows of one series may have the same time. By default they
            may in the first call, and later if that has been common.

    Attributes:
        forecast_: What was predicted for each row of the last ``fit`` or ``partial_fit`` before
            its target was known. NaN in the warm-up.
        cautions_: Sentences on those rows: holes, new series and levels, absurd values, and
            forecasts not made.
        n_features_in_, feature_names_in_: The features, those that were made among them.
        n_samples_seen_: How many rows have been added, repeats apart.
        notes_: A dict for your own use, saved with the rest as JSON.
        file_layout_: How the command line read the files, if it did.

    Example:
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> y = 2 * x + noise
        >>> forecaster = Forecaster().fit(x[:400], y[:400]).partial_fit(x[400:], y[400:])
        >>> forecaster.predict([1.0]).round().tolist()
        [2.0]
    """

    def __init__(
        self,
        weights: Weights | None = None,
        model: ModelChoice = None,
        *,
        loss: LossChoice = None,
        score_by: LossChoice = None,
        lags: Lags = None,
        calendar: Names = None,
        features: Names = None,
        categories: Names = None,
        time: str | None = None,
        series: Names = None,
        pooled: bool = False,
        memory: str | None = None,
        delay: Length = 1,
        refit_every: Length = "auto",
        select: str | Gradient = "mix",
        level: Numbers | None = None,
        max_rows: int | None = None,
        missing: Codes = None,
        shared_times: bool | None = None,
        seed: Numbers = 0,
        engine: str = "auto",
        devices: DeviceChoice = None,
    ) -> None:
        self.weights, self.model, self.time, self.series = weights, model, time, series
        self.pooled, self.memory, self.delay, self.refit_every = pooled, memory, delay, refit_every
        self.select, self.level, self.max_rows = select, level, max_rows
        self.shared_times, self.engine, self.devices = shared_times, engine, devices
        self.loss, self.score_by, self.seed = loss, score_by, seed
        self.missing, self.lags, self.calendar = missing, lags, calendar
        self.features, self.categories = features, categories

    @backends.collective
    def fit(
        self,
        X: Features | Stored,
        y: Target,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
        score_weight: Column = None,
        allow_gap: bool = False,
    ) -> Self:
        """Start afresh from these rows, however few."""
        pipeline, built = self._first_rows(Given(X, y, time, series, sample_weight, score_weight))
        if len(built.data) > FIRST_ROWS:
            built.data.require_rows(1, 1, "a fit")
        return self._start(pipeline, built, allow_gap)

    def partial_fit(
        self,
        X: Features | Stored,
        y: Target,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
        score_weight: Column = None,
        allow_gap: bool = False,
    ) -> Self:
        """Add rows. A target that is not yet known is NaN; ``y=None`` says that of them all.

        A time far beyond the others, such as a mistyped year, is refused unless ``allow_gap`` says
        that it is real. The same holds for the last times that are given to ``fit``.
        """
        if not self.__sklearn_is_fitted__():
            given = Given(X, BLANK if y is None else y, time, series, sample_weight, score_weight)
            pipeline, built = self._first_rows(given)
            built.data.require_scale()
            return self._start(pipeline, built, allow_gap)
        if self._settings_have_changed():
            raise InputError(
                "The settings have changed since the fit; call fit to start with them."
            )
        plain = series is None and sample_weight is None and score_weight is None
        plain &= self.missing is self._missing
        if plain and (forecast := self._fast_path.add(X, y, time)) is not None:
            self.forecast_, self.cautions_ = np.array([forecast]), []
            return self

        def change(history: History) -> Update:
            given = Given(X, BLANK if y is None else y, time, series, sample_weight, score_weight)
            missing, earlier = Missing.checked(self.missing), history.earlier
            data, design, notes, _ = read_later(
                given, history.design, history.schema, missing, earlier
            )
            data.require_scale()
            if new_levels := data.schema.labels[history.schema.width :]:
                history = widened(history, new_levels)
                data = replace(data, schema=replace(data.schema, added=history.schema.added))
            fed = add(
                replace(history, design=design),
                data,
                self.shared_times,
                flag("allow_gap", allow_gap),
            )
            notes += holes.of_later_rows(data, design.calendar, earlier.newest)
            return self._show(fed._replace(cautions=notes + fed.cautions), data)

        self._name_features(self._fast_path.update(change).history.schema)
        self._missing = self.missing
        return self

    @backends.collective
    def backtest(
        self,
        X: Features | Stored,
        y: Target,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
        score_weight: Column = None,
        allow_gap: bool = False,
        current: Weights | None = None,
        checkpoint: Path | None = None,
        progress: bool = True,
    ) -> Backtest:
        """``fit``, which also scores the history and returns the result of :func:`backtest`."""
        timed = is_timed(current)
        with Checkpoint.kept(checkpoint, *paths_of(X)) as progress_file:
            given = Given(X, y, time, series, sample_weight, score_weight)
            pipeline, built = self._first_rows(given, timed)
            allow_gap = flag("allow_gap", allow_gap)
            result, fed = backtested(pipeline, built, current, progress, progress_file, allow_gap)
            self._begin(fed, built.data)
        return result

    def add_features(self, names: str | Iterable[str]) -> Self:
        """Add features that have been 0 in every row so far, such as a new category's flag.

        They follow the others, and later rows must have them. Nothing that was learnt is lost.
        """
        check_is_fitted(self)
        added = [names] if isinstance(names, str) else list(names)

        def change(history: History) -> Update:
            design = history.design.with_numbers(added)
            return Update(replace(widened(history, added), design=design), self._said, [])

        if added:
            self._name_features(self._fast_path.update(change).history.schema)
        return self

    def predict(self, X: Features | Stored, *, time: Column = None, series: Column = None) -> Reals:
        """Forecasts for rows that come next. Nothing is changed.

        Without ``time``, each row is taken to follow the last of its series. A row that has
        already been added gets the forecast that it had.
        """
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if series is None and (forecast := self._fast_path.forecast(X, time)) is not None:
            return np.array([forecast])
        return predict(self._fast_path.history, X, time, series)[..., 0]

    @available_if(Conventions._gives_probabilities)
    def predict_proba(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """The chances of 0 and of 1 for those rows, under the logistic loss or a classifier."""
        chance = self.predict(X, time=time, series=series)
        return np.stack([1 - chance, chance], axis=-1)

    def predict_interval(
        self, X: Features | Stored, level: float, *, time: Column = None, series: Column = None
    ) -> tuple[Reals, Reals]:
        """The lower and upper ends for those rows, at one of the forecaster's levels."""
        check_is_fitted(self)
        return self._ends(predict(self._fast_path.history, X, time, series), level)

    def score(
        self,
        X: Features | Stored,
        y: Target,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
    ) -> float:
        """R² of ``predict``, over the rows that have a forecast and a target."""
        forecast = self.predict(X, time=time, series=series)
        y = take_out(X, [y])[1].get(y, y) if isinstance(y, str) else y
        target = (
            read_data(None, y, missing=self.schema_.missing)
            .read(slice(0, forecast.size))
            .values.reshape(forecast.shape)
        )
        rows = np.isfinite(forecast - target).reshape(len(forecast), -1).all(axis=1)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return (
            r2_score(target[rows], forecast[rows], sample_weight=weights) if rows.any() else np.nan
        )

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """The interval around ``forecast_``."""
        return self._ends(self._said, level)

    def save(self, path: archive.Path, *, overwrite: bool = False) -> None:
        """Write the settings and all that was learnt. An earlier file stays whole if this fails.

        It waits for whoever is updating the file. If the file has changed since this forecaster
        loaded or saved it, the save is refused, unless ``overwrite`` is true.
        """
        check_is_fitted(self)
        with atomic.locked(path, wait=True):
            real = os.path.realpath(path)
            known = None if overwrite else self._files.get(real)
            if known is not None and archive.checksums_of(path) not in (known, None):
                raise InputError(
                    f"{path} has changed since this forecaster loaded or saved it, and saving "
                    "would undo that change; add the rows again within "
                    "`with Forecaster.updating(path) as forecaster:`, or give overwrite=True."
                )
            self._files[real] = forecaster_file.write(
                path, self._specs, self._fast_path.history, self.notes_, self.file_layout_
            )

    @classmethod
    def load(
        cls, path: archive.Path, *, engine: str = "auto", devices: DeviceChoice = None, **code: Any
    ) -> Self:
        """Read a saved forecaster, on either engine. No code in the file is run.

        So a ``model``, ``loss`` or ``score_by`` that is code of your own must be given again. An
        estimator is refitted from the saved rows.
        """
        make = partial(cls, engine=engine, devices=devices)
        saved, checksums = forecaster_file.read(
            path, code, lambda settings, schema: make(**settings)._pipeline(schema)
        )
        nothing_said = np.empty((0, saved.history.pipeline.recipe.issued))
        forecaster = make(**saved.settings, missing=saved.history.schema.missing.argument)
        forecaster._begin(Update(saved.history, nothing_said, []), None)
        forecaster.notes_, forecaster.file_layout_ = saved.notes, saved.file_layout
        forecaster._files[os.path.realpath(path)] = checksums
        return forecaster

    @classmethod
    @contextmanager
    def updating(
        cls,
        path: archive.Path,
        *,
        engine: str = "auto",
        devices: DeviceChoice = None,
        **code: object,
    ) -> Generator[Self]:
        """Load a forecaster for a ``with`` block, and save it if that ends without an error.

        Other updates and saves of the file wait until then. The arguments are those of ``load``.
        """
        with atomic.locked(path, wait=True):
            forecaster = cls.load(path, engine=engine, devices=devices, **code)
            yield forecaster
            forecaster.save(path)

    @property
    def n_samples_seen_(self) -> int:
        check_is_fitted(self)
        return self._fast_path.history.row_count

    @property
    def history_(self) -> History:
        # The commands read this. It is no part of the public interface.
        check_is_fitted(self)
        return self._fast_path.history

    @property
    def schema_(self) -> Schema:
        """The columns, the kind of time and the series that it has seen."""
        check_is_fitted(self)
        return self._fast_path.history.schema

    @property
    def calendar_(self) -> Calendar | None:
        """The rhythm of its times, or None if they are uneven or there are none."""
        check_is_fitted(self)
        return self._fast_path.history.design.calendar

    @property
    def levels_(self) -> tuple[float, ...]:
        """The levels of its intervals, ascending."""
        check_is_fitted(self)
        return self._fast_path.history.pipeline.recipe.levels

    def __copy__(self) -> Self:
        """A copy goes its own way."""
        return deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        """JAX's devices do not pickle, so their number stands in."""
        state = super().__getstate__()
        if isinstance(self.devices, list | tuple):
            return state | {"devices": len(self.devices)}
        return state

    def __sklearn_clone__(self) -> Self:
        given = self.get_params(deep=False)
        settings = {k: v if k == "devices" else clone(v, safe=False) for k, v in given.items()}
        return type(self)(**settings)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fast_path" in self.__dict__

    def _plan(self) -> tuple[Recipe, Timeline]:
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
        costly = recipe.model.is_costly
        return recipe, Timeline.checked(
            self.delay, self.refit_every, self.pooled, self.memory, costly
        )

    def _pipeline(self, schema: Schema) -> ForecastPipeline:
        return ForecastPipeline(*self._plan(), schema, backends.choose(self.engine, self.devices))

    def _first_rows(self, given: Given, timed: bool = False) -> tuple[ForecastPipeline, Built]:
        keys = self.series if isinstance(self.series, list | tuple) else [self.series]
        for name, columns in ("time", [self.time]), ("series", keys):
            if not all(isinstance(column, str | None) for column in columns):
                raise InputError(f"A forecaster's {name} is a column's name; give values to fit.")
        if not isinstance(self.shared_times, bool | None):
            raise InputError(
                f"shared_times is {self.shared_times!r:.60}; give True, False or None."
            )
        given = given._replace(
            time=self.time if given.time is None else given.time,
            series=self.series if given.series is None else given.series,
        )
        timed |= any(part.counts_time for part in self._plan())
        asked = self.features, self.categories, self.lags, self.calendar, self.delay
        request = Request.checked(*asked, self.pooled)
        built = read_first(given, request, Missing.checked(self.missing), timed, times_kept)
        data = built.data
        if not len(data):
            raise InputError("There are no rows; give at least one.")
        pipeline = self._pipeline(data.schema)
        models = pipeline.timeline.models(data.schema.count)
        sizes = len(data), pipeline.learner.schemes, data.schema.width, models, data.schema.count
        require_memory(frozenset(), *sizes)
        return pipeline, built

    def _settings_have_changed(self) -> bool:
        """A setting that is still the same object has not, unless it is an estimator."""
        if self.model is None and all(map(is_, _settings_of(self), self._given)):
            return False
        return any(
            not is_same(name, spec_of(name, value), self._specs[name])
            for name, value, fitted in zip(_SETTINGS, _settings_of(self), self._given, strict=True)
            if value is not fitted or name == "model"
        )

    def _ends(self, said: Reals, level: float) -> tuple[Reals, Reals]:
        lower = 1 + 2 * place_of_level(level, self.levels_)
        return said[..., lower].copy(), said[..., lower + 1].copy()

    def _start(self, pipeline: ForecastPipeline, built: Built, allow_gap: bool) -> Self:
        data, design = built.data, built.design
        history = History.init(pipeline, data.schema, design)
        fed = add(history, data, self.shared_times, flag("allow_gap", allow_gap))
        notes = [*design.sentences_on_left_out, *built.notes, *fed.cautions]
        notes += holes.of_later_rows(data, design.calendar, Earlier().newest)
        return self._begin(fed._replace(cautions=notes), data)

    def _begin(self, fed: Update, data: Data | None) -> Self:
        self._fast_path, self._given = FastPath(fed.history), _settings_of(self)
        self._specs = {name: spec_of(name, getattr(self, name)) for name in _SETTINGS}
        self._missing = self.missing
        self._files: dict[str, archive.Checksums] = {}  # As it last loaded or saved each.
        self.notes_: dict[str, Any] = {}
        self.file_layout_: dict[str, Any] | None = None
        self._name_features(fed.history.schema)
        self._show(fed, data)
        return self

    def _name_features(self, schema: Schema) -> None:
        self.n_features_in_ = schema.width
        vars(self).pop("feature_names_in_", None)
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _show(self, fed: Update, data: Data | None) -> Update:
        self._said = fed.forecasts if data is None else data.shaped(fed.forecasts)
        self.forecast_, self.cautions_ = self._said[..., 0], fed.cautions
        return fed
