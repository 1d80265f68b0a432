"""All that a forecaster has learnt, and how new rows are added to it."""

import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.design.design import Design
from jwerm.data.design.frame import Earlier
from jwerm.data.rows import Data, Rows, Schema
from jwerm.errors import FitWarning
from jwerm.history import cautions, ties
from jwerm.history.ahead import forecast_ahead, newest_times, read_ahead
from jwerm.history.identity import Identity
from jwerm.history.issuing import OutlierRows, Said, issued
from jwerm.history.ledger import LINES_ALONE, LINES_IN_PANEL, Ledger, Lines, short_prints_kept
from jwerm.history.long_gaps import Gaps, Timed
from jwerm.history.open_rows import MOST_LAG, are_open
from jwerm.history.undating import undated
from jwerm.history.withdrawals import never_learnt
from jwerm.online.checks import require_memory, require_targets
from jwerm.online.forecasting import (
    ForecastPipeline,
    ForecastState,
    with_guarded,
)
from jwerm.online.screen import sentinels
from jwerm.online.screen.screen import screen_alone


class Fed(NamedTuple):
    history: "History"
    said: Reals  # For each row, its forecast and the lower and upper end of each of its intervals.
    cautions: list[str]


class _Run(NamedTuple):
    history: "History"
    said: Said
    outliers: OutlierRows


@dataclass(frozen=True)
class History:
    """It is never changed, so a call that fails loses nothing.

    The state and the ledger stop before the open rows, which are run again whenever they are
    needed. Without times there is no ledger, and no row is open.
    """

    pipeline: ForecastPipeline
    schema: Schema
    state: ForecastState
    ledger: Ledger | None
    open_rows: Rows
    gaps: Gaps
    design: Design

    @classmethod
    def start(cls, pipeline: ForecastPipeline, schema: Schema, design: Design) -> "History":
        state = pipeline.init(schema.count)
        none = Rows._make(state.timeline.waiting[: len(Rows._fields)])
        ledger = _blank_ledger(pipeline, schema, schema.count) if schema.clock else None
        return cls(pipeline, schema, state, ledger, none, Gaps.start(), design)

    def __reduce__(self) -> tuple[type["History"], tuple[object, ...]]:
        """A pickle leaves out what is only cached."""
        return History, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def arrays(self) -> dict[str, object]:
        """The fields that a file holds as arrays, by their names."""
        return {name: getattr(self, name) for name in ("state", "ledger", "open_rows", "gaps")}

    @property
    def rows(self) -> int:
        """How many have been added, the open ones included."""
        return self._closed + len(self.open_rows.time) - self._taken_back

    @cached_property
    def latest(self) -> "History":
        """The history as it would be if it moved on past its open rows."""
        return self._closing(self.open_rows).history if len(self.open_rows.time) else self

    def last_answered(self) -> dict[str, int]:
        """Give the time of each series' last row with a target. A lone series has no name."""
        times = self._whole_ledger().last_answered()[0].tolist()
        return dict(zip(self.schema.series or [""], times, strict=True))

    @cached_property
    def earlier(self) -> Earlier:
        """What the design needs to know of these rows to read the next."""
        if self.ledger is None:
            return Earlier(newest_times(self.pipeline, self.state), self.rows)
        newest = self.ledger.newest.copy()
        np.maximum.at(newest, self.open_rows.series, self.open_rows.time)
        if self.design.is_settled and not self.design.makes_features:
            return Earlier(newest, self.rows)
        lines, counts = self._whole_ledger().lines
        at = np.flatnonzero(lines.number >= 0)
        kept = times_kept(self.schema) + int(np.bincount(self.open_rows.series).max(initial=0))
        series = ragged.owners(counts)[at]
        return Earlier(newest, self.rows, self.last_answered(), series, lines.time[at], kept)

    def fed(self, data: Data, shared_times: bool | None, allow_gap: bool) -> Fed:
        """Add the rows of a call."""
        if self.schema.clock and not data.schema.clock:
            fed = self._undated().fed(data, shared_times, allow_gap)
            return fed._replace(cautions=[cautions.UNDATED, *fed.cautions])
        history, pipeline = (
            self._grown(data.schema)._declaring(data.schema),
            self.pipeline.on(data.schema),
        )
        require_targets(data, pipeline.recipe)
        data = pipeline.timeline.arrange(data)
        order = data.at(slice(0, len(data)))
        rows = data.read(order)
        gaps = self.gaps.checked(data.schema, Timed.of(rows), allow_gap)
        with sentinels.refusing(data.schema):
            fed = replace(history, pipeline=pipeline, gaps=gaps)._fed(
                rows, shared_times, data.abreast
            )
        new_series = cautions.new_series((data.schema.series or ())[self.schema.count :])
        before, found = (own.state.predictor.screen.sentinels.found for own in (self, fed.history))
        codes = sentinels.cautions(
            data.schema, ragged.select(found, slice(len(before.value), None))
        )
        return Fed(fed.history, ragged.unsorted(fed.said, order), new_series + fed.cautions + codes)

    def followed_by(self, rows: Rows) -> "History":
        """Add rows that are known to be ordinary, and later than all before them."""
        gaps = self.gaps.checked(self.schema, Timed.of(rows), allow_gap=True)
        rows = ragged.concatenate(self.open_rows, rows)
        closed, still_open = (ragged.select(rows, at) for at in self._split(rows))
        return replace(self._closing(closed).history, open_rows=still_open, gaps=gaps)

    def forecast(self, X: object, time: object, series: object) -> tuple[Data, Reals]:
        """A row that the ledger holds gets what was said of it then."""
        latest, timeline = self.latest, self.pipeline.timeline
        history = self.pipeline, latest.state, self.schema, self.design, self.earlier
        data, state = read_ahead(*history, X, time, series)
        if (ledger := latest._grown(data.schema).ledger) is None:
            return data, forecast_ahead(self.pipeline, state, data)
        rows = data.read(slice(0, len(data)))
        line = Identity(ledger, state.timeline, timeline, data.schema, rows).lines_of_old_rows()
        among_open, sequence = np.zeros(len(line), bool), timeline.sequence(rows.series)
        if latest is not self:
            grown = self._grown(data.schema)
            among_open = (line < 0) & (rows.time < state.timeline.cursor.time[sequence])
            among_open &= rows.time >= grown.state.timeline.cursor.time[sequence]
        said = forecast_ahead(self.pipeline, state, data, only=(line < 0) & ~among_open)
        said[line >= 0] = ledger.lines.rows.said[line[line >= 0]]
        if among_open.any():
            said[among_open] = grown._among_open(ragged.select(rows, np.flatnonzero(among_open)))
        return data, said

    def noting(self, rows: Rows, first: int, step: Integers, said: Reals) -> "History":
        """Enter rows in the ledger that the state has taken, and that so many came before."""
        if self.ledger is None:
            return self
        waiting = ragged.sizes(self.state.timeline.waiting.series, self.schema.count)
        ledger = self.ledger.joined(Lines.of(rows, self.schema, first, step, said), rows.series)
        return replace(self, ledger=ledger.trimmed(np.maximum(_lines(self.schema), waiting)))

    @property
    def _closed(self) -> int:
        """How many rows the state has taken."""
        return int(self.state.timeline.known.sum()) + len(self.state.timeline.waiting.time)

    @property
    def _taken_back(self) -> int:
        """How many of those are no longer in the ledger: see `reopening`."""
        return 0 if self.ledger is None else self._closed - int(self.ledger.rows.sum())

    def _fed(self, rows: Rows, shared_times: bool | None, abreast: int) -> Fed:
        if self.ledger is None:
            run = self._run(rows, abreast)
            return Fed(run.history, run.said.values, self._cautions(rows, run.said, run.outliers))

        ledger, position = self._whole_ledger(), self.state.timeline
        identity = Identity(ledger, position, self.pipeline.timeline, self.schema, rows)
        rows, kinds = identity.sort(shared_times, never_learnt(self.state, self.schema))
        number = np.where(kinds.line < 0, -1, ledger.lines.rows.number[kinds.line])
        was_open = number >= self._closed
        at = np.flatnonzero(kinds.revises & ~was_open)
        history = self._revised(number[at], ragged.select(rows, at))

        # The rows to run are the open ones, as the call has revised them, and the new ones.
        held, new = len(self.open_rows.time), np.flatnonzero(kinds.new)
        place = np.where(was_open, number - self._closed, held + kinds.new.cumsum() - 1)
        source = np.append(np.arange(held), held + new)
        source[place[was_open & kinds.revises]] = held + np.flatnonzero(was_open & kinds.revises)
        given = ragged.concatenate(self.open_rows, rows) if held else rows
        run = history._run(ragged.select(given, source), abreast)

        said = np.where(kinds.line[:, None] < 0, np.nan, ledger.lines.rows.said[kinds.line])
        at = np.flatnonzero(was_open | kinds.new)
        own = ragged.select(run.said, place[at])
        said[at] = own.values
        notes = self._cautions(ragged.select(rows, at), own, run.outliers)
        too_old = "is too old for its forecast to have been kept"
        notes += cautions.flagged(self.schema, rows, kinds.older, too_old)
        keeps = "is blank, but keeps the target that it had"
        notes += cautions.flagged(self.schema, rows, kinds.blanked, keeps)
        return Fed(run.history, said[kinds.same_as], notes)

    def _run(self, rows: Rows, abreast: int) -> _Run:
        """Take rows in place of the open ones, and forecast them all."""
        order = self._order(rows) if len(self.open_rows.time) else slice(None)
        rows = ragged.select(rows, order)
        closed, still_open = self._split(rows)
        history, said, outliers = self._closing(ragged.select(rows, closed), abreast)
        end = history.state
        if still_open.size:
            history = replace(history, open_rows=ragged.select(rows, still_open))
            end, later, more = issued(self.pipeline, end, history.open_rows, abreast)
            said = _unsorted(ragged.concatenate(said, later), np.append(closed, still_open))
            outliers = ragged.concatenate(outliers, more)
        screen_alone(
            end.predictor.screen, end.timeline.waiting
        )  # A code is refused whatever the delay.
        return _Run(history, _unsorted(said, order), outliers)

    def _closing(self, rows: Rows, abreast: int = 1) -> _Run:
        """Move the state and the ledger on past rows that are new and in order."""
        state, said, outliers = issued(self.pipeline, self.state, rows, abreast)
        history = replace(self, state=state, open_rows=ragged.select(self.open_rows, slice(0)))
        return _Run(history.noting(rows, self._closed, said.step, said.values), said, outliers)

    def _split(self, rows: Rows) -> tuple[Integers, Integers]:
        """Give the places of the rows that close, and of those that stay open."""
        flags: Flags = np.zeros(len(rows.series), bool)
        if self.ledger is not None:
            columns = rows.series, rows.time, rows.values[:, -1]
            flags = are_open(*columns, self.schema.count, self.pipeline.timeline.coupled)
        return np.flatnonzero(~flags), np.flatnonzero(flags)

    def _order(self, rows: Rows) -> Integers:
        """Give an order in which some rows may be fed."""
        return np.lexsort((rows.time, self.pipeline.timeline.sequence(rows.series)))

    def _among_open(self, rows: Rows) -> Reals:
        """Forecast rows as if they were added among the open ones, in place of blank ones."""
        held = self.open_rows
        stays = ~(np.isnan(held.values[:, -1]) & ties.among(held, rows))
        both = ragged.concatenate(rows, ragged.select(held, np.flatnonzero(stays)))
        order = self._order(both)
        said = issued(self.pipeline, self.state, ragged.select(both, order))[1].values
        return ragged.unsorted(said, order)[: len(rows.time)]

    def _whole_ledger(self) -> Ledger:
        """Give the ledger lines for the open rows too, though without their forecasts."""
        ledger, rows = self.ledger, self.open_rows
        assert ledger is not None
        if not len(rows.time):
            return ledger
        places = self.pipeline.timeline.place(self.state.timeline.cursor, rows)
        unknown = np.full((len(rows.time), self.pipeline.recipe.issued), np.nan)
        lines = Lines.of(rows, self.schema, self._closed, places[1].step, unknown)
        return ledger.joined(lines, rows.series)

    def _cautions(self, rows: Rows, said: Said, outliers: OutlierRows) -> list[str]:
        """An outlier that the open rows had made known has been named already."""
        if len(said.step) and said.troubles[-1, -2:].any() and np.isnan(said.values[-1, 0]):
            failure = self.pipeline.learner.failure
            warnings.warn(f"There is no forecast. {failure}", FitWarning, stacklevel=5)
        if len(self.open_rows.time) and any(len(own.time) for own in outliers):
            schedule = self.pipeline.timeline.step(self.state.timeline, self.open_rows)
            named = schedule.by_series.learnt(schedule.table).rows
            named = ragged.select(named, np.flatnonzero(~np.isnan(named.values[:, -1])))
            outliers = OutlierRows._make(
                ragged.select(own, np.flatnonzero(~ties.among(own, named))) for own in outliers
            )
        return cautions.of_rows(self.schema, rows, said) + cautions.outliers(self.schema, *outliers)

    def _grown(self, schema: Schema) -> "History":
        """Make room for the series that are new."""
        more, learner = schema.count - self.schema.count, self.pipeline.learner
        if not more:
            return self
        models = self.pipeline.timeline.models(more)
        require_memory(frozenset(), 0, learner.schemes, learner.features, models)
        ledger = self.ledger and ragged.concatenate(
            self.ledger, _blank_ledger(self.pipeline, schema, more)
        )
        state = self.pipeline.grown(self.state, schema.count)
        return replace(self, schema=schema, state=state, ledger=ledger)

    def _undated(self) -> "History":
        """Go on in the order given, as a history that never had times does."""
        latest, schema = self.latest, self.schema.without_times()
        pipeline, state = self.pipeline.on(schema), undated(latest.state)
        return History(pipeline, schema, state, None, latest.open_rows, Gaps.start(), self.design)

    def _declaring(self, schema: Schema) -> "History":
        """Apply what has been said of codes, also to the rows that are still to be learnt from."""
        position, screening = self.state.timeline, self.state.predictor.screen.trusting(schema)
        if schema.missing == self.schema.missing:  # Or a code of 0 would blank the flags.
            return replace(self, schema=schema, state=with_guarded(self.state, screen=screening))
        waiting = position.waiting._replace(values=schema.missing.blanked(position.waiting.values))
        open_rows = self.open_rows._replace(values=schema.missing.blanked(self.open_rows.values))
        held, counts = screening.held
        held = ragged.Ragged(held._replace(values=schema.missing.blanked(held.values)), counts)
        position, screening = position._replace(waiting=waiting), screening._replace(held=held)
        state = with_guarded(self.state._replace(timeline=position), screen=screening)
        return replace(self, schema=schema, state=state, open_rows=open_rows)

    def _revised(self, numbers: Integers, rows: Rows) -> "History":
        """Put rows in the place of closed ones with these numbers, which had no targets."""
        if self.ledger is None or not numbers.size:
            return self
        position, lines = self.state.timeline, Lines.of(rows, self.schema, 0, numbers, np.empty(0))
        waiting = ragged.select(position.waiting, np.arange(len(position.waiting.time)))
        _, at, which = np.intersect1d(waiting.number, numbers, return_indices=True)
        waiting.values[at], waiting.weights[at] = rows.values[which], rows.weights[which]
        waiting.score_weights[at] = rows.score_weights[which]
        state = self.state._replace(timeline=position._replace(waiting=waiting))
        ledger = self.ledger.revised(numbers, lines.features, lines.outcome)
        return replace(self, state=state, ledger=ledger)


def times_kept(schema: Schema) -> int:
    """A row that is given again must get the lags that it had, as far back as that is checked."""
    return _lines(schema) + short_prints_kept(schema.count) + MOST_LAG


def _unsorted(said: Said, order: ragged.Index) -> Said:
    return Said._make(ragged.unsorted(column, order) for column in said)


def _lines(schema: Schema) -> int:
    return LINES_ALONE if schema.series is None else LINES_IN_PANEL


def _blank_ledger(pipeline: ForecastPipeline, schema: Schema, series: int) -> Ledger:
    sizes = _lines(schema), short_prints_kept(schema.count), pipeline.recipe.issued
    return Ledger.start(series, *sizes)
