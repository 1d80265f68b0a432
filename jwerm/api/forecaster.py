"""``Forecaster``: a backtest that goes on, by scikit-learn's conventions."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from functools import update_wrapper
from typing import Self, cast

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jwerm import backends
from jwerm.api import multi_step
from jwerm.api.conventions import Conventions
from jwerm.api.forecaster_settings import FittedSettings, ForecasterSettings
from jwerm.api.forecaster_start import backtested
from jwerm.api.result import Backtest
from jwerm.common import atomic
from jwerm.common.arguments import (
    Column,
    DeviceChoice,
    Features,
    Json,
    Length,
    Numbers,
    Path,
    Target,
)
from jwerm.common.arrays import Reals
from jwerm.common.checks import choice, flag
from jwerm.data import classes as labels
from jwerm.data.columns import take_out
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.choosing import Names
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Built, Given
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Schema
from jwerm.data.stored import Stored, paths_of
from jwerm.data.validation import BLANK, read_data
from jwerm.errors import InputError
from jwerm.evaluation.current import Current, is_timed
from jwerm.history import predicting
from jwerm.history.adding import Update
from jwerm.history.fast_path import FastPath
from jwerm.history.history import History
from jwerm.history.reach import Reach
from jwerm.history.single_row import ForecastRow
from jwerm.history.updating import Rules, with_features, with_first_rows, with_later_rows
from jwerm.losses import LossChoice
from jwerm.models.named import ModelChoice
from jwerm.online.aggregators.gradient import Gradient
from jwerm.online.checks import place_of_level
from jwerm.online.forecasting import ForecastPipeline
from jwerm.online.recipe import KEPT_BY_BACKTEST
from jwerm.online.screen.outliers import FIRST_ROWS
from jwerm.persist import forecaster_file
from jwerm.persist.archive import SeenFiles
from jwerm.persist.checkpoint import Checkpoint
from jwerm.persist.forecaster_file import Kind
from jwerm.persist.settings import Settings
from jwerm.weights import Weights


class Forecaster(Conventions):
    """Learns from rows as they arrive, and forecasts the next ones just as a backtest would have.

    Given times, a row is identified by its series and its time: an identical repeat is ignored. A
    changed or late row is taken if it is within the reach, and the rows after it are run again; an
    older one is refused. A row with no target only asks for a forecast, and may be given again with
    its target. Without times, rows are appended. A refused call changes nothing.

    The arguments are those of :func:`backtest`, which says more of each.

    Args:
        weights: The grid of weighting schemes.
        model: The model to fit under each of them.
        horizon: With a number of steps, the result is a :class:`MultiStepForecaster`, which has
            settings of its own.
        loss: The loss to train on. Under ``"multinomial"``, targets and forecasts are labels.
        score_by: The loss to choose by. A backtest calls it ``score``, which here is a method.
        lags: Earlier values to use as features.
        calendar: Terms of the calendar to use as features.
        features: The columns of X to use, whatever they look like.
        categories: Columns of numbers that are codes for categories.
        time: The name of the column of X that holds the times. The methods also take an array.
        series: The name of the column of X that tells a panel's series apart, or several names.
            The methods also take an array.
        pooled: Whether all the series have one model.
        memory: Whether the memory is chosen for each ``"series"``, or is ``"shared"``.
        delay: How long a target takes to become known.
        refit_every: How often the fits take in the targets that have.
        select: ``"mix"``, ``"leader"``, ``"gradient"`` or a :class:`Gradient`.
        level: Percentages for prediction intervals, such as ``[80, 95]``.
        max_rows: A model that is refitted from rows sees no more than so many of the newest.
        missing: Numbers that stand for a missing value. Unlike the settings above, it may be
            changed with ``set_params`` between calls of ``partial_fit``.
        shared_times: Whether separate rows of one series may have the same time. By default they
            may in the first call, and later if that has been common.
        reach: How far back rows may be revised or come late: a number of steps, or a duration.
            ``"auto"`` is 120 days, but from 2 to 3,000 steps, or 120 steps if the times are plain
            numbers. With 0, no row that has had a target can be changed.
        seed: The seed of a model that draws random numbers.
        engine: What runs the kernels.
        devices: The JAX devices to spread the work over.

    Attributes:
        forecast_: What was predicted for each row of the last ``fit`` or ``partial_fit`` before
            its target was known. It is NaN in the warm-up.
        probabilities_: Under the multinomial loss, the probabilities of the ``classes_`` behind it.
        cautions_: Sentences on those rows: revisions, holes, new and ended series, new levels,
            outliers, and forecasts that were not made.
        refused_: The series that the last call skipped, each with the message of its refusal.
        n_features_in_: How many features there are, those that were made among them.
        feature_names_in_: Their names, if they have any.
        notes_: A dict for your own use, saved with the rest as JSON.
        file_layout_: How the command line read the files, if it did.

    Example:
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> y = 2 * x + noise
        >>> forecaster = Forecaster().fit(x[:400], y[:400]).partial_fit(x[400:], y[400:])
        >>> forecaster.predict([1.0]).round().tolist()
        [2.0]
    """

    def __new__(cls, *args: object, **settings: object) -> Self:
        if settings.get("horizon") is None:
            return super().__new__(cls)
        return cast(Self, multi_step.with_settings(args, settings))

    def __init__(
        self,
        weights: Weights | None = None,
        model: ModelChoice = None,
        *,
        horizon: int | None = None,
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
        reach: Length = "auto",
        seed: Numbers = 0,
        engine: str = "auto",
        devices: DeviceChoice = None,
    ) -> None:
        self.weights = weights
        self.model = model
        self.horizon = horizon
        self.loss = loss
        self.score_by = score_by
        self.lags = lags
        self.calendar = calendar
        self.features = features
        self.categories = categories
        self.time = time
        self.series = series
        self.pooled = pooled
        self.memory = memory
        self.delay = delay
        self.refit_every = refit_every
        self.select = select
        self.level = level
        self.max_rows = max_rows
        self.missing = missing
        self.shared_times = shared_times
        self.reach = reach
        self.seed = seed
        self.engine = engine
        self.devices = devices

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
        """Start afresh from these rows, however few.

        Args:
            X: The features, in any form that :func:`backtest` takes.
            y: The targets, or the name of their column of X.
            sample_weight: Each row's weight in the fits.
            time: The rows' times, if they are not in the column that the forecaster names.
            series: The rows' series, if they are not in the columns that the forecaster names.
            score_weight: Each row's weight in choosing among schemes; by default ``sample_weight``.
            allow_gap: Whether a time far beyond the others is real. Otherwise it is refused, for it
                may be a mistyped year.
        """
        self._require_target(y)
        pipeline, built = self._read_first(Given(X, y, time, series, sample_weight, score_weight))
        if len(built.data) > FIRST_ROWS:
            built.data.require_rows(1, 1, "a fit")
        allow_gap = flag("allow_gap", allow_gap)
        return self._start_with(pipeline, built, allow_gap)

    def partial_fit(
        self,
        X: Features | Stored,
        y: Target | None,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
        score_weight: Column = None,
        allow_gap: bool = False,
        on_error: str = "raise",
        classes: object = None,
    ) -> Self:
        """Add rows. If the forecaster is not yet fitted, they are its first.

        Args:
            X: The features, with the columns that the first rows had.
            y: The targets, with NaN for any that is not yet known. None says that none is known.
            sample_weight: Each row's weight in the fits.
            time: The rows' times, if they are not in the column that the forecaster names.
            series: The rows' series, if they are not in the columns that the forecaster names.
            score_weight: Each row's weight in choosing among schemes; by default ``sample_weight``.
            allow_gap: Whether a time far beyond the others is real. Otherwise it is refused, for it
                may be a mistyped year.
            on_error: With ``"skip"``, a series of a panel whose rows are refused is left as it was
                and named in ``refused_``, and the others are taken. With ``"raise"``, none is.
            classes: Not used, for classes are taken as they come. scikit-learn's tools give it.
        """
        skips = on_error != "raise" and choice("on_error", on_error, ("raise", "skip")) == "skip"
        is_fitted = self.__sklearn_is_fitted__()
        if is_fitted:
            self._fitted_settings.require_unchanged(self)
            is_plain = series is None and sample_weight is None and score_weight is None
            is_plain &= self.missing is self._missing_in_force
            if is_plain and (added := self._fast_path.add(X, y, time)):
                issued, self.cautions_ = added
                self._forecasts = np.array([issued])
                self.forecast_ = self._forecasts[:, 0]
                return self

        given = Given(X, BLANK if y is None else y, time, series, sample_weight, score_weight)
        allow_gap = flag("allow_gap", allow_gap)
        if not is_fitted:
            pipeline, built = self._read_first(given)
            built.data.require_scale()
            return self._start_with(pipeline, built, allow_gap)
        rules = Rules(Missing.checked(self.missing), self.shared_times, allow_gap, skips)
        update = self._fast_path.update(lambda history: with_later_rows(history, given, rules))
        return self._show(update)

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
        current: Current = None,
        keep: str | Iterable[str] = (),
        checkpoint: Path | None = None,
        progress: bool = True,
    ) -> Backtest:
        """Do what ``fit`` does, and also score the history as :func:`backtest` does.

        Args:
            X: The features, in any form that :func:`backtest` takes.
            y: The targets, or the name of their column of X.
            sample_weight: Each row's weight in the fits.
            time: The rows' times, if they are not in the column that the forecaster names.
            series: The rows' series, if they are not in the columns that the forecaster names.
            score_weight: Each row's weight in choosing among schemes; by default ``sample_weight``.
            allow_gap: Whether a time far beyond the others is real. Otherwise it is refused, for it
                may be a mistyped year.
            current: The scheme that you use today, or your own forecasts, to measure the gain over.
            keep: Further outputs of the result, as in :func:`backtest`.
            checkpoint: A file to save progress in, so that an interrupted call can go on.
            progress: Whether a long run shows a progress bar.
        """
        with Checkpoint.kept(checkpoint, *paths_of(X)) as saving:
            given = Given(X, y, time, series, sample_weight, score_weight)
            pipeline, built = self._read_first(given, is_timed(current))
            allow_gap = flag("allow_gap", allow_gap)
            kept = pipeline.recipe.wanted(keep, KEPT_BY_BACKTEST)
            reach = Reach.checked(self.reach, built.data.schema)
            result, update = backtested(
                pipeline, built, reach, current, kept, progress, saving, allow_gap
            )
            self._start(update)
        return result

    def add_features(self, names: str | Iterable[str]) -> Self:
        """Add features that have been 0 in every row so far, such as a new category's flag.

        They follow the others, and later rows must have them. Nothing that was learnt is lost.

        Args:
            names: The name of a new column of X, or several names.
        """
        check_is_fitted(self)
        added = [names] if isinstance(names, str) else list(names)
        if added:
            update = self._fast_path.update(
                lambda history: Update(with_features(history, added), self._forecasts, [])
            )
            self._name_features(update.history.schema)
        return self

    def predict(self, X: Features | Stored, *, time: Column = None, series: Column = None) -> Reals:
        """Forecast rows that come next. Nothing is changed.

        A row that has already been added gets the forecast that it had. Under the multinomial loss,
        a forecast is the most likely class.

        Args:
            X: The features of the rows.
            time: Their times. By default each row is taken to follow the last of its series.
            series: Their series, if they are not in the columns that the forecaster names.
        """
        if issued := self._single(X, time, series):
            return np.array(issued[:1])
        return _forecast_in(self._ahead(X, time, series), self.schema_)

    @available_if(Conventions._gives_probabilities)
    def predict_proba(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """Give the chance of each of the ``classes_``, if it forecasts probabilities.

        Args:
            X: The features of rows that come next.
            time: Their times. By default each row is taken to follow the last of its series.
            series: Their series, if they are not in the columns that the forecaster names.
        """
        if self.schema_.classes is not None:
            table = self._ahead(X, time, series)
            return table[:, 1 + labels.in_sorted_order(self.schema_)]
        chance = self.predict(X, time=time, series=series)
        return np.stack([1 - chance, chance], axis=-1)

    def predict_interval(
        self, X: Features | Stored, level: float, *, time: Column = None, series: Column = None
    ) -> tuple[Reals, Reals]:
        """Give the lower and the upper ends of the intervals of rows that come next.

        Args:
            X: The features of the rows.
            level: One of the forecaster's levels.
            time: Their times. By default each row is taken to follow the last of its series.
            series: Their series, if they are not in the columns that the forecaster names.
        """
        issued = self._single(X, time, series)
        return self._ends(np.array([issued]) if issued else self._ahead(X, time, series), level)

    def score(
        self,
        X: Features | Stored,
        y: Target,
        sample_weight: Column = None,
        *,
        time: Column = None,
        series: Column = None,
    ) -> float:
        """Give the R² of ``predict``, over the rows that have a forecast and a target.

        Under the multinomial loss it is the accuracy.

        Args:
            X: The features of rows that come next.
            y: Their targets, or the name of their column of X.
            sample_weight: Their weights in the score.
            time: Their times. By default each row is taken to follow the last of its series.
            series: Their series, if they are not in the columns that the forecaster names.
        """
        forecast, schema = self._ahead(X, time, series)[..., 0], self.schema_
        if schema.classes is None:
            given = take_out(X, [y])[1].get(y, y) if isinstance(y, str) else y
            data = read_data(None, given, missing=schema.missing)
            target = data.read(slice(0, forecast.size)).values.reshape(forecast.shape)
        else:
            target = labels.labels_in(X, y, schema.missing).codes(schema.classes)
            if len(target) != len(forecast):
                raise InputError(
                    f"X has {len(forecast)} rows but y has {len(target)}; give one a row."
                )
        is_scored = np.isfinite(forecast - target).reshape(len(forecast), -1).all(axis=1)
        if not is_scored.any():
            return np.nan
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_scored]
        measure = r2_score if schema.classes is None else accuracy_score
        return measure(target[is_scored], forecast[is_scored], sample_weight=weights)

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """Give the lower and the upper ends of the intervals around ``forecast_``.

        Args:
            level: One of the forecaster's levels.
        """
        return self._ends(self._forecasts, level)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the settings and all that was learnt. An earlier file stays whole if this fails.

        It waits for whoever is updating the file.

        Args:
            path: The file to write.
            overwrite: Whether to replace the file even if it has changed since this forecaster
                loaded or saved it. Otherwise the save is then refused.
        """
        check_is_fitted(self)
        history = self._fast_path.trimmed()
        expected = self._files.expected(path, overwrite)
        notes = forecaster_file.Notes(self.notes_, self.file_layout_)
        checksums = forecaster_file.write(
            path, self._fitted_settings.specs, history, notes, expected
        )
        self._files.note(path, checksums)

    @classmethod
    def load(
        cls, path: Path, *, engine: str = "auto", devices: DeviceChoice = None, **code: object
    ) -> Self:
        """Read a saved forecaster. No code in the file is run.

        So code of your own must be given again. An estimator is refitted from the saved rows.

        Args:
            path: A file that ``save`` or ``jwerm backtest --save`` wrote.
            engine: The engine to go on with, whichever the file was saved from.
            devices: The devices to go on with.
            **code: The ``model``, ``loss`` or ``score_by``, if it is code of your own.
        """
        forecaster = cls(engine=engine, devices=devices)

        def pipeline_of(settings: Settings, schema: Schema) -> ForecastPipeline:
            own = ForecasterSettings.of(forecaster.set_params(**settings))
            return own.pipeline(schema, backends.choose(engine, devices))

        with forecaster_file.reading(path, Kind.ONE_STEP, Kind.MANY_STEPS) as file:
            if Kind.of(file.header) is Kind.MANY_STEPS:
                return cast(Self, multi_step.MultiStepForecaster.restored(file, path))
            saved = forecaster_file.contents(file, code, pipeline_of)
        forecaster.set_params(**saved.settings, missing=saved.history.schema.missing.argument)
        no_forecasts = np.empty((0, saved.history.pipeline.issued))
        forecaster._start(Update(saved.history, no_forecasts, []))
        forecaster.notes_, forecaster.file_layout_ = saved.notes
        forecaster._files.note(path, file.checksums)
        return forecaster

    @classmethod
    @contextmanager
    def updating(
        cls, path: Path, *, engine: str = "auto", devices: DeviceChoice = None, **code: object
    ) -> Generator[Self]:
        """Load a forecaster for a ``with`` block, and save it if that ends without an error.

        Other updates and saves of the file wait until then.

        Args:
            path: A file that ``save`` or ``jwerm backtest --save`` wrote.
            engine: The engine to go on with, whichever the file was saved from.
            devices: The devices to go on with.
            **code: The ``model``, ``loss`` or ``score_by``, if it is code of your own.
        """
        with atomic.locked(path, wait=True):
            forecaster = cls.load(path, engine=engine, devices=devices, **code)
            yield forecaster
            forecaster.save(path)

    @property
    def history_(self) -> History:
        # The commands read this. It is no part of the public interface.
        check_is_fitted(self)
        return self._fast_path.history

    @property
    def classes_(self) -> np.ndarray:
        """The classes of ``predict_proba``: 0 and 1, or the labels so far in sorted order."""
        if self.schema_.classes is not None:
            return labels.sorted_classes(self.schema_)
        if not self._gives_probabilities():
            raise AttributeError("Only a forecaster of probabilities has classes_.")
        return np.array([0, 1])

    @property
    def n_samples_seen_(self) -> int:
        """How many rows have been added, not counting repeats."""
        return self.history_.row_count

    @property
    def schema_(self) -> Schema:
        """The columns, the kind of time and the series that it has seen."""
        return self.history_.schema

    @property
    def calendar_(self) -> Calendar | None:
        """The calendar that its times follow, or None if they are uneven or there are none."""
        return self.history_.design.calendar

    @property
    def levels_(self) -> tuple[float, ...]:
        """The levels of its intervals, ascending."""
        return self.history_.pipeline.recipe.levels

    def __sklearn_is_fitted__(self) -> bool:
        return "_fast_path" in self.__dict__

    def _read_first(self, given: Given, needs_time: bool = False) -> tuple[ForecastPipeline, Built]:
        if self.horizon is not None:
            raise InputError("horizon cannot be set later; give it as in Forecaster(horizon=13).")
        missing = Missing.checked(self.missing)
        engine = backends.choose(self.engine, self.devices)
        return ForecasterSettings.of(self).read_first(given, missing, engine, needs_time)

    def _single(self, X: Features | Stored, time: Column, series: Column) -> ForecastRow | None:
        """Give the forecast and the ends of its intervals, if this is one ordinary row."""
        if not self.__sklearn_is_fitted__():  # The full check takes longer than a live forecast.
            check_is_fitted(self)
        return self._fast_path.forecast(X, time) if series is None else None

    def _ahead(self, X: Features | Stored, time: Column, series: Column) -> Reals:
        return predicting.predict(self.history_, X, time, series)

    def _start_with(self, pipeline: ForecastPipeline, built: Built, allow_gap: bool) -> Self:
        reach = Reach.checked(self.reach, built.data.schema)
        return self._start(with_first_rows(pipeline, built, reach, self.shared_times, allow_gap))

    def _start(self, update: Update) -> Self:
        """Forget any earlier fit, and go on from this history."""
        self._fitted_settings = FittedSettings(self)
        self._fast_path = FastPath(update.history)
        self._files = SeenFiles()
        self.notes_: dict[str, Json] = {}
        self.file_layout_: dict | None = None
        return self._show(update)

    def _show(self, update: Update) -> Self:
        """Set the attributes that tell of the last call."""
        self._missing_in_force = self.missing
        self._forecasts = update.forecasts
        schema = update.history.schema
        self.forecast_ = _forecast_in(update.forecasts, schema)
        vars(self).pop("probabilities_", None)
        if schema.classes is not None:
            self.probabilities_ = update.forecasts[:, 1 + labels.in_sorted_order(schema)]
        self.cautions_ = update.cautions
        self.refused_ = dict(update.refused)
        self._name_features(schema)
        return self

    def _name_features(self, schema: Schema) -> None:
        self.n_features_in_ = schema.width
        vars(self).pop("feature_names_in_", None)
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _ends(self, forecasts: Reals, level: float) -> tuple[Reals, Reals]:
        lower = 1 + 2 * place_of_level(level, self._fast_path.levels)
        return forecasts[..., lower].copy(), forecasts[..., lower + 1].copy()


# Its arguments are those of `__init__`, as `help` and scikit-learn should see.
update_wrapper(Forecaster.__new__, Forecaster.__init__, assigned=())


def _forecast_in(table: Reals, schema: Schema) -> np.ndarray:
    return table[..., 0] if schema.classes is None else labels.labelled(table[:, 0], schema)
