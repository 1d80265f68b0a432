"""``Forecaster``: transfer between streams whose rows are still arriving."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from jwerm import backends
from jwerm.common import atomic, ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Json, Length, Path, Target
from jwerm.common.arrays import Reals
from jwerm.common.checks import flag
from jwerm.common.text import listing, nearest, quote
from jwerm.data.design.reading import Given
from jwerm.data.labels import read_labels
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Rows, Schema
from jwerm.data.validation import BLANK, NO_TARGET
from jwerm.errors import InputError
from jwerm.history.row_times import RowTimes
from jwerm.online.timeline import BEFORE_ALL
from jwerm.persist import forecaster_file
from jwerm.persist.archive import SeenFiles
from jwerm.persist.forecaster_file import Kind, Notes
from jwerm.persist.settings import spec_of
from jwerm.transfer import checks, saving
from jwerm.transfer.base_models import ModelChoice
from jwerm.transfer.merging import Merged, blanked, merged
from jwerm.transfer.outcome import outcome
from jwerm.transfer.result import Transfer
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream, read_rows
from jwerm.transfer.tracking import Tracked


class Forecaster:
    """Learns from streams as their rows arrive, and forecasts just as `run` would on those rows.

    A row is identified by its stream and its time. An identical repeat is ignored, and a changed
    value replaces the one that is held, but a blank never does. A row with no target only asks for
    a forecast, and may be given again with its target. A stream joins with its first row, and
    leaves by having no more. A refused call changes nothing.

    Args:
        detector: What tells a stream to change its model: ``"adwin"``, ``"repro"`` or ``"awpro"``.
        selection: Which models join the meta-learner: ``"none"`` (all), ``"p-thresh"``,
            ``"mi-thresh"``, ``"cs-thresh"`` or ``"cs-clust"``.
        window: The rows that a model is trained on. It is sent once it has served twice as many.
        preset: ``"default"``, or ``"paper"`` for the method of McKay, Griffiths and Taylor.
        model: The base model: jwerm's own or any scikit-learn regressor. By default
            ``Linear(ridge=1)``, or the paper's linear SVR.
        delay: How long a target takes to become known, to its own stream and to the others: so
            many of its stream's distinct times, or a duration such as ``"2d"``.
        distance: How models are compared: ``"conceptual"``, ``"predictions"``, or ``"random"`` as
            a control.
        pool: The most models that the default keeps for sharing; 64 unless given.
        sender_filter: Send a model only if none of its cluster has been sent.
        drift_threshold: The R² under which RePro signals drift, and from which a model is reused.
        tolerance: RePro's error tolerance, in the target's units.
        delta: ADWIN's confidence parameter.
        p_threshold: The R² that a model must pass under the three rules with a threshold.
        mi_threshold: The share of mutual information above which MI-Thresh drops one of a pair.
        cs_threshold: The affinity from which CS-Thresh turns a model away.
        variance_share: A model's principal components explain so much of its window.
        warm_up: The paper's forecast for rows that would have none. They are then scored too.
        missing: Numbers that mark a missing value, or ``"none"`` if all are real. One that
            looks so and is not declared is set aside and named, and refused if it recurs.
        seed: The seed of the base models, and of the random distance.
        engine: ``"auto"``, ``"native"`` or ``"xla"``, for the default's sweeps.
        devices: As in :func:`jwerm.walk_forward`. The default's sweeps over the streams are split;
            detectors, base models and the exchange are not.

    Attributes:
        forecast_: What was predicted for each row of the last ``partial_fit`` before its target
            was known. It is NaN where there was no forecast.
        cautions_: Sentences on those rows: new streams, revisions, outliers and codes.
        notes_: A dict for your own use, saved with the rest as JSON.
        file_layout_: How the command line read the files, if it did.

    Example:
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 400))
        >>> day, home = np.divmod(np.arange(400), 2)
        >>> live = Forecaster(window=30).partial_fit(x, 2 * x + noise, time=day, series=home)
        >>> live.predict([1.0, -1.0], time=200, series=[0, 1]).round().tolist()
        [2.0, -2.0]
    """

    def __init__(
        self,
        detector: str = Settings.detector,
        selection: str = Settings.selection,
        window: int = Settings.window,
        *,
        preset: str = "default",
        model: ModelChoice = None,
        delay: Length = 1,
        distance: str = Settings.distance,
        pool: int | None = None,
        sender_filter: bool = Settings.sender_filter,
        drift_threshold: float = Settings.drift_threshold,
        tolerance: float | None = None,
        delta: float = Settings.delta,
        p_threshold: float = Settings.p_threshold,
        mi_threshold: float = Settings.mi_threshold,
        cs_threshold: float = Settings.cs_threshold,
        variance_share: float = Settings.variance_share,
        warm_up: float | None = None,
        missing: Codes = None,
        seed: int = Settings.seed,
        engine: str = "auto",
        devices: DeviceChoice = None,
    ) -> None:
        self._arguments: dict[str, object] = {
            "detector": detector,
            "selection": selection,
            "window": window,
            "preset": preset,
            "model": model,
            "delay": delay,
            "distance": distance,
            "pool": pool,
            "sender_filter": sender_filter,
            "drift_threshold": drift_threshold,
            "tolerance": tolerance,
            "delta": delta,
            "p_threshold": p_threshold,
            "mi_threshold": mi_threshold,
            "cs_threshold": cs_threshold,
            "variance_share": variance_share,
            "warm_up": warm_up,
            "seed": seed,
        }
        self.settings = Settings.checked(self._arguments)
        self._missing = Missing.checked(missing)
        self.engine, self.devices = engine, devices
        self._engine = backends.choose(engine, devices)
        self._tracked: Tracked | None = None
        self._files = SeenFiles()
        self.forecast_: Reals = np.empty(0)
        self.cautions_: list[str] = []
        self.notes_: dict[str, Json] = {}
        self.file_layout_: dict | None = None

    def partial_fit(
        self,
        X: Features,
        y: Target | None,
        *,
        time: Column = None,
        series: Column = None,
        allow_gap: bool = False,
    ) -> Self:
        """Add rows of any of the streams, in any order.

        Args:
            X: The features, with the columns that the first rows had.
            y: The targets, or the name of their column of X, with NaN for any that is not yet
                known. None says that none is known.
            time: The rows' times, or the name of their column. Only a lone stream can do without,
                and then every row is appended as a new one.
            series: The rows' streams, or the name of their column.
            allow_gap: Whether to take a time that lies far beyond all the others. Otherwise it is
                refused, for it may be mistyped.
        """
        given = Given(X, BLANK if y is None else y, time, series)
        rows, schema = read_rows(given, self.schema_ if self._tracked else None, self._missing)
        return self.add(self._timed(rows, schema), schema, flag("allow_gap", allow_gap))

    def predict(self, X: Features, *, time: Column = None, series: Column = None) -> Reals:
        """Forecast rows as ``partial_fit`` would. Nothing is changed.

        Args:
            X: The features of the rows.
            time: Their times. By default they all come at the next time, after every row so far.
                In a lone stream that never had times, each follows the one before.
            series: Their streams, which may be new.
        """
        held = self._fitted()
        rows, schema = read_rows(Given(X, NO_TARGET, time, series), held.schema)
        rows = self._timed(rows, schema, at_once=schema.clock is not None)
        found = merged(held.streams, rows, schema)
        return _forecasts_of(rows, found, held.holding(found.streams, schema, found.changed_from))

    def remove(self, series: str | int | Sequence[str] | Sequence[int]) -> Self:
        """Drop some streams with their rows and models, and run the others again from their start.

        Args:
            series: The name of a stream, or a list of names. At least one stream must stay.
        """
        held = self._fitted()
        known = held.schema.series or ()
        leaving, names, _ = read_labels(series, known)
        if unknown := names[len(known) :]:
            raise InputError(
                f"There is no stream {quote(unknown[0])}.{nearest(unknown[0], known)} Name some of "
                f"those that are held: {listing(known) or 'none has a name'}."
            )
        staying = [stream for code, stream in enumerate(held.streams) if code not in leaving]
        if not any(len(stream.y) for stream in staying):
            raise InputError("No stream would be left; keep one, or start a new forecaster.")
        schema = replace(held.schema, series=tuple(stream.name for stream in staying))
        self._tracked = held.holding(staying, schema, changed_from=BEFORE_ALL)
        return self

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the settings, the rows and what was learnt. If this fails, the file is as it was.

        Args:
            path: The file to write.
            overwrite: Whether to replace the file even if it has changed since this forecaster
                loaded or saved it. Otherwise the save is then refused.
        """
        expected = self._files.expected(path, overwrite)
        specs = {name: spec_of(name, value) for name, value in self._arguments.items()}
        notes = Notes(self.notes_, self.file_layout_)
        checksums = saving.write(path, specs, self._fitted(), notes, expected)
        self._files.note(path, checksums)

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        model: ModelChoice = None,
        engine: str = "auto",
        devices: DeviceChoice = None,
    ) -> Self:
        """Read a saved forecaster. No code in the file is run.

        Args:
            path: A file that ``save`` or ``jwerm transfer --save`` wrote.
            model: The base model again, if it is code of your own.
            engine: The engine to go on with, whichever the file was saved from.
            devices: The devices to go on with.
        """
        forecaster = cls(engine=engine, devices=devices)
        code = {} if model is None else {"model": model}
        with forecaster_file.reading(path, Kind.TRANSFER) as file:
            saved = saving.contents(file, code, forecaster._engine)
        forecaster._arguments, forecaster._tracked = saved.arguments, saved.tracked
        forecaster.settings = saved.tracked.sharing.settings
        forecaster._missing = saved.tracked.schema.missing
        forecaster.notes_, forecaster.file_layout_ = saved.notes
        forecaster._files.note(path, file.checksums)
        return forecaster

    @classmethod
    @contextmanager
    def updating(
        cls,
        path: Path,
        *,
        model: ModelChoice = None,
        engine: str = "auto",
        devices: DeviceChoice = None,
    ) -> Generator[Self]:
        """Load a forecaster for a ``with`` block, and save it if that ends without an error.

        Other updates and saves of the file wait until then.

        Args:
            path: A file that ``save`` or ``jwerm transfer --save`` wrote.
            model: The base model again, if it is code of your own.
            engine: The engine to go on with, whichever the file was saved from.
            devices: The devices to go on with.
        """
        with atomic.locked(path, wait=True):
            forecaster = cls.load(path, model=model, engine=engine, devices=devices)
            yield forecaster
            forecaster.save(path)

    @property
    def result_(self) -> Transfer:
        """What `run` gives for all the rows so far, with each stream's in order of time."""
        tracked = self._fitted()
        return outcome(tracked.sharing, tracked.state, tracked.streams)

    @property
    def schema_(self) -> Schema:
        """The columns, the kind of time and the streams that it has seen."""
        return self._fitted().schema

    @property
    def n_samples_seen_(self) -> int:
        """How many rows have been added, not counting repeats."""
        return sum(len(stream.y) for stream in self._fitted().streams)

    def get_params(self, deep: bool = False) -> dict[str, object]:
        """Give the arguments that it was made with.

        Args:
            deep: Has no effect. It is there for scikit-learn's convention.
        """
        others = {"missing": self._missing.argument, "engine": self.engine, "devices": self.devices}
        return self._arguments | others

    def set_params(self, *, missing: Codes) -> Self:
        """Change the one setting that may change.

        Args:
            missing: The codes from now on. They are also blanked in the rows that are held, and
                the streams are run again from the first row that had one.
        """
        declared = Missing.checked(missing)
        if self._tracked and declared != self._missing:
            streams, changed_from = blanked(self._tracked.streams, declared)
            schema = replace(self._tracked.schema, missing=declared)
            self._tracked = self._tracked.holding(streams, schema, changed_from)
        self._missing = declared
        return self

    @backends.collective
    def start_with(self, streams: Sequence[SortedStream], schema: Schema) -> Transfer:
        # `run` and the command call this. It is no part of the public interface.
        in_order = [replace(own, input_rows=np.arange(len(own.y))) for own in streams]
        schema = replace(schema, missing=self._missing, is_time_optional=False)
        first_time = min(int(own.time[0]) for own in streams if len(own.time))
        empty = Tracked.init(self.settings, schema, self._engine)
        self._tracked = tracked = empty.holding(in_order, schema, first_time)
        as_given = [replace(stream, delay=tracked.sharing.delay) for stream in streams]
        return outcome(tracked.sharing, tracked.state, as_given)

    def add(self, rows: Rows, schema: Schema, allow_gap: bool) -> Self:
        # The command calls this. It is no part of the public interface.
        held = self._tracked or Tracked.init(self.settings, schema, self._engine)
        if not allow_gap:
            checks.require_no_long_gap(held.streams, RowTimes.of(rows), schema)
        found = merged(held.streams, rows, schema)
        cautions = checks.of_changes(held, found, rows, schema) if held.streams else []
        tracked = held.holding(found.streams, schema, found.changed_from)
        cautions += checks.of_values(held, tracked, found, rows)
        self.forecast_ = _forecasts_of(rows, found, tracked)
        self._tracked, self.cautions_ = tracked, cautions
        return self

    def _fitted(self) -> Tracked:
        if self._tracked is None:
            from sklearn.exceptions import NotFittedError  # Importing it is slow.

            raise NotFittedError("This forecaster has no rows yet; give some to partial_fit.")
        return self._tracked

    def _timed(self, rows: Rows, schema: Schema, at_once: bool = False) -> Rows:
        """Put rows that have no times after all others: one after another, or all at once."""
        if rows.time is not None:
            return rows
        if self.settings.delay.is_time or (schema.series and not at_once):
            cause = "A delay that is a duration" if self.settings.delay.is_time else "Sharing"
            raise InputError(f"{cause} needs time, to say which rows came first; give it.")
        first, count = self._tracked.last_time + 1 if self._tracked else 0, len(rows.series)
        return rows._replace(time=np.full(count, first) if at_once else first + np.arange(count))


def _forecasts_of(rows: Rows, found: Merged, tracked: Tracked) -> Reals:
    by_name = tracked.forecasts
    each = [by_name[stream.name] for stream in found.streams]
    starts = ragged.starts(np.array(list(map(len, each))))
    return np.concatenate(each)[starts[rows.series] + found.rows.place]
