"""What ``Forecaster(horizon=...)`` makes: a forecast of many steps that goes on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jwerm.api.forecast import Start
from jwerm.api.forecast_result import Forecast
from jwerm.common.arguments import Column, Features, Json, Length, Numbers, Path, Target
from jwerm.common.arrays import Reals
from jwerm.common.checks import choice, flag
from jwerm.data.design.choosing import Names
from jwerm.data.design.design import Design
from jwerm.data.design.lags import Lags
from jwerm.data.design.reading import Given
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Schema
from jwerm.data.stored import Stored
from jwerm.errors import InputError
from jwerm.history.reach import Reach
from jwerm.horizons.outlook import Outlook, Scoring
from jwerm.horizons.settings import Season, Settings
from jwerm.horizons.table import reading
from jwerm.horizons.table.table import Table
from jwerm.horizons.tracking import Taken, Tracked
from jwerm.persist import forecaster_file, panel_file
from jwerm.persist.archive import Archive, SeenFiles
from jwerm.persist.forecaster_file import Kind, Notes
from jwerm.persist.settings import spec_of

if TYPE_CHECKING:
    import pandas as pd

_MAY_CHANGE = "missing", "reach"


class MultiStepForecaster(BaseEstimator):
    """Refreshes every series' forecasts as rows arrive, just as :func:`forecast` would give them.

    A row is identified by its series and its time. Revised targets and late rows are taken if they
    lie within the reach, and plans may always change. A refused call changes nothing.

    Args:
        horizon: How many steps to forecast.
        time: The name of the column that holds the times. The methods also take an array.
        series: The name of the column that tells the series apart, or several names.
        season: As in :func:`forecast`.
        level: Percentages for the intervals; by default 80 and 95.
        features: The columns of X to use, whatever they look like.
        categories: Columns of numbers that are codes for categories.
        lags: Earlier values to use beside those that are chosen for you.
        calendar: Holidays to use, such as ``"holidays:US"``.
        missing: Numbers that stand for a missing value. It may be changed between calls.
        reach: How far back rows may be revised, as in :class:`Forecaster`. It may be changed too.

    Attributes:
        cautions_: Sentences on the rows of the last call, and on the series as they now stand.
        refused_: The series that the last call skipped, each with the message of its refusal.
        notes_: A dict for your own use, saved with the rest as JSON.
        file_layout_: How the command line read the files, if it did.

    Example:
        >>> import jwerm, numpy as np
        >>> y = np.tile([10.0, 20.0, 40.0, 30.0], 30)
        >>> forecaster = jwerm.Forecaster(horizon=2).fit(None, y).partial_fit(None, [10.0])
        >>> forecaster.forecast_.round().tolist()
        [[20.0, 40.0]]
    """

    def __init__(
        self,
        *,
        horizon: int,
        time: str | None = None,
        series: Names = None,
        season: Season = "auto",
        level: Numbers | None = None,
        features: Names = None,
        categories: Names = None,
        lags: Lags = None,
        calendar: Names = None,
        missing: Codes = None,
        reach: Length = "auto",
    ) -> None:
        self.horizon = horizon
        self.time = time
        self.series = series
        self.season = season
        self.level = level
        self.features = features
        self.categories = categories
        self.lags = lags
        self.calendar = calendar
        self.missing = missing
        self.reach = reach

    def fit(
        self,
        X: Features | Stored,
        y: Target | None = None,
        *,
        time: Column = None,
        series: Column = None,
        future: Features | Stored = None,
        allow_gap: bool = False,
    ) -> Self:
        """Start afresh from these rows. The arguments are those of :func:`forecast`."""
        self.backtest(
            X, y, time=time, series=series, future=future, allow_gap=allow_gap, progress=False
        )
        return self

    def backtest(
        self,
        X: Features | Stored,
        y: Target | None = None,
        *,
        time: Column = None,
        series: Column = None,
        future: Features | Stored = None,
        allow_gap: bool = False,
        current: Target | None = None,
        score_from: object = None,
        progress: bool = True,
    ) -> Forecast:
        """Do what ``fit`` does, and give what :func:`forecast` gives."""
        given = Given(
            X, y, self.time if time is None else time, self.series if series is None else series
        )
        start = Start(given, future, self.features, self.categories, self.calendar, self.missing)
        tracked, outlook = start.run(
            self._settings(), self.reach, current, Scoring(score_from), allow_gap, progress
        )
        self._start(tracked, outlook)
        self.cautions_ = list(outlook.notes)
        return self.result_

    def partial_fit(
        self,
        X: Features | Stored,
        y: Target | None = None,
        *,
        time: Column = None,
        series: Column = None,
        future: Features | Stored = None,
        allow_gap: bool = False,
        on_error: str = "raise",
    ) -> Self:
        """Add or revise rows, and refresh the forecasts. They may be its first.

        Args:
            X: Rows with the columns that the first rows had. With no target, they are plans.
            y: The targets or the name of their column; by default the column that it was before.
            time: The rows' times, if they are not in the column that the forecaster names.
            series: The rows' series, if they are not in the columns that the forecaster names.
            future: New or changed plans.
            allow_gap: Whether a time far beyond the others is real.
            on_error: With ``"skip"``, a series whose rows are refused is left as it was and named
                in ``refused_``, and the others are taken. With ``"raise"``, none is.
        """
        skips = choice("on_error", on_error, ("raise", "skip")) == "skip"
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, time=time, series=series, future=future, allow_gap=allow_gap)
        new, notes = self._read(Given(X, y, time, series), future)
        taken = self._taking(new, flag("allow_gap", allow_gap), skips)
        self._tracked, self._outlook, self.refused_ = taken.tracked, taken.outlook, taken.refused
        self.cautions_ = [*notes, *taken.notes, *self.result_.notes]
        return self

    def predict(self, X: Features | Stored = None) -> Reals:
        """Give the forecasts as (series, steps). Nothing is changed.

        Args:
            X: Other plans to forecast under, in the form of ``future``.
        """
        if X is None:
            return self.forecast_
        return self.under(X).values

    def under(self, future: Features | Stored) -> Forecast:
        """Give the whole result under other plans. Nothing is changed."""
        plans, _ = self._read(Given(None, None), future)
        layout = self._tracked.layout
        periods = layout.periods_of(plans.time)
        is_to_come = (periods > layout.panel.last.min()) & (periods < len(layout.times))
        if not any(np.isfinite(values[is_to_come]).any() for values in plans.features.values()):
            raise InputError(
                "The plans have no value of a feature for the steps to come, which end at "
                f"{layout.show(-1)}; give the columns and the times of future."
            )
        return Forecast(self._taking(plans, allow_gap=False, skips=False).outlook)

    def interval(self, level: float) -> tuple[Reals, Reals]:
        """Give the lower and the upper ends of the intervals around ``forecast_``."""
        return self.result_.interval(level)

    def to_pandas(self, by: str | None = None, *, summed: bool = False) -> "pd.DataFrame":
        """Give the forecasts as `Forecast.to_pandas` does."""
        return self.result_.to_pandas(by, summed=summed)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the settings, the rows and a state, as `Forecaster.save` does."""
        check_is_fitted(self)
        expected = self._files.expected(path, overwrite)
        specs = self._specs | {name: spec_of(name, getattr(self, name)) for name in _MAY_CHANGE}
        notes = Notes(self.notes_, self.file_layout_)
        checksums = panel_file.write(path, specs, self._tracked, notes, expected)
        self._files.note(path, checksums)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a saved forecaster. `Forecaster.load` does this for such a file."""
        with forecaster_file.reading(path, Kind.MANY_STEPS) as file:
            return cls.restored(file, path)

    @classmethod
    def restored(cls, file: Archive, path: Path) -> Self:
        # `Forecaster.load` calls this. It is no part of the public interface.
        forecaster = cls(horizon=1)
        saved = panel_file.contents(file, lambda own: forecaster.set_params(**own)._settings())
        forecaster._start(saved.tracked, None)
        forecaster.notes_, forecaster.file_layout_ = saved.notes
        forecaster._files.note(path, file.checksums)
        return forecaster

    @property
    def result_(self) -> Forecast:
        """The latest forecasts, with their times and totals. Only a fit gives them a backtest."""
        check_is_fitted(self)
        if self._outlook is None:  # A state is often loaded only to be updated.
            _, self._outlook = self._tracked.refreshed()
        return Forecast(self._outlook)

    @property
    def forecast_(self) -> Reals:
        """The latest forecasts, as (series, steps). The series are in sorted order."""
        return self.result_.values

    @property
    def n_samples_seen_(self) -> int:
        """How many rows have been added, not counting repeats."""
        return len(self._tracked.layout.table)

    @property
    def schema_(self) -> Schema:
        """The columns, the kind of time and the series that it has seen."""
        return self._tracked.layout.table.schema

    @property
    def design_(self) -> Design:
        # The commands read this. It is no part of the public interface.
        return self._tracked.layout.table.design

    def __sklearn_is_fitted__(self) -> bool:
        return "_tracked" in self.__dict__

    def _settings(self) -> Settings:
        return Settings.checked(self.horizon, self.season, self.level, self.lags)

    def _fixed_specs(self) -> dict[str, Json]:
        return {
            name: spec_of(name, own)
            for name, own in self.get_params().items()
            if name not in _MAY_CHANGE
        }

    def _start(self, tracked: Tracked, outlook: Outlook | None) -> None:
        self._tracked, self._outlook, self._specs = tracked, outlook, self._fixed_specs()
        self._files = SeenFiles()
        self.cautions_: list[str] = []
        self.refused_: dict[str, str] = {}
        self.notes_: dict[str, Json] = {}
        self.file_layout_: dict | None = None

    def _read(self, given: Given, future: Features | Stored) -> tuple[Table, list[str]]:
        check_is_fitted(self)
        if self._fixed_specs() != self._specs:
            raise InputError(
                "The settings have changed since the fit; call fit to start with them."
            )
        old = self._tracked.layout.table
        return reading.read_update(old, given, future, Missing.checked(self.missing))

    def _taking(self, new: Table, allow_gap: bool, skips: bool) -> Taken:
        reach = Reach.checked(self.reach, self.schema_)
        return replace(self._tracked, reach=reach).taking(new, allow_gap, skips)


def with_settings(args: tuple[object, ...], settings: dict) -> MultiStepForecaster:
    """Make one from the arguments of `Forecaster`, most of which are for one step."""
    own = MultiStepForecaster._get_param_names()
    others = ["weights"] * bool(args) + [name for name in settings if name not in own]
    if others:
        raise InputError(
            f"{others[0]} is for forecasts of one step. With a horizon, leave it out and choose "
            f"among {', '.join(own)}."
        )
    return MultiStepForecaster(**settings)
