"""All that a forecaster has learnt: a pipeline, its state and a log of rows."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.design.design import Design
from jwerm.data.design.frame import Earlier
from jwerm.data.rows import Rows, Schema
from jwerm.history.advancing import ForecastTable, OutlierRows, RowResults, advance
from jwerm.history.ahead import newest_times
from jwerm.history.kept import Kept, Snapshot
from jwerm.history.long_gaps import Gaps
from jwerm.history.open_rows import MOST_LAG
from jwerm.history.reach import Reach
from jwerm.history.row_log import LogEntries, RowLog, entries_kept, short_hashes_kept
from jwerm.online.checks import require_memory
from jwerm.online.forecasting import ForecastPipeline, ForecastState


@dataclass(frozen=True)
class History:
    """A history is never changed, so a call that fails loses nothing.

    Attributes:
        state: The pipeline's, after the rows that are closed.
        log: The log of those rows. Without times there is none, and no row is open.
        open_rows: The rows after those, which are run again whenever they are needed.
        gaps: What is remembered of the gaps between the times.
        design: How features are made from the columns of later rows.
        kept: What it needs to take revisions. With no reach or no times there is nothing.
    """

    pipeline: ForecastPipeline
    schema: Schema
    state: ForecastState
    log: RowLog | None
    open_rows: Rows
    gaps: Gaps
    design: Design
    kept: Kept | None = None

    @classmethod
    def init(cls, pipeline: ForecastPipeline, schema: Schema, design: Design) -> "History":
        """Make the history before any rows."""
        state = pipeline.init(schema.count)
        no_rows = Rows._make(getattr(state.timeline.waiting, name) for name in Rows._fields)
        log = RowLog.init(schema, schema.count, pipeline.issued) if schema.clock else None
        return cls(pipeline, schema, state, log, no_rows, Gaps.init(), design)

    def __reduce__(self) -> tuple[type["History"], tuple[object, ...]]:
        """A pickle leaves out what is only cached."""
        return History, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def arrays(self) -> dict[str, object]:
        """The fields that a file holds as arrays, by their names."""
        return {name: getattr(self, name) for name in ("state", "log", "open_rows", "gaps")}

    @property
    def snapshot(self) -> Snapshot:
        assert self.log is not None
        return Snapshot(self.state, self.log)

    def keeping(self, reach: Reach) -> "History":
        """Keep the present state, so that the rows from here on can be revised."""
        kept = Kept.starting_at(reach, self.snapshot, self.open_rows) if reach else None
        return replace(self, kept=kept)

    @property
    def closed_count(self) -> int:
        """How many rows the state has taken."""
        return int(self.state.timeline.known.sum()) + len(self.state.timeline.waiting.time)

    @property
    def open_count(self) -> int:
        return len(self.open_rows.time)

    @property
    def row_count(self) -> int:
        """How many rows have been added, the open ones included."""
        # The state of a version 1 file may have taken rows that are open again.
        closed = self.closed_count if self.log is None else int(self.log.row_count.sum())
        return closed + self.open_count

    @cached_property
    def latest(self) -> "History":
        """The history as it would be if it closed its open rows."""
        if not self.open_count:
            return self
        history, _, _ = replace(self, kept=None).closing(self.open_rows)
        return history

    @cached_property
    def earlier(self) -> Earlier:
        """What the design needs to know of these rows to read the next."""
        if self.log is None:
            return Earlier(newest_times(self.pipeline, self.state), self.row_count)
        newest = self.log.newest_time.copy()
        np.maximum.at(newest, self.open_rows.series, self.open_rows.time)
        if self.design.is_settled and not self.design.makes_features:
            return Earlier(newest, self.row_count)
        most_open = int(np.bincount(self.open_rows.series).max(initial=0))
        kept = times_kept(self.schema) + most_open
        log = self.log_with_open_rows()
        is_used = log.entries.rows.number >= 0
        series, time = log.entry_series[is_used], log.entries.rows.time[is_used]
        return Earlier(newest, self.row_count, self.last_answered(), series, time, kept)

    def last_answered(self) -> dict[str, int]:
        """Give the time of each series' last row with a target. A lone series has no name."""
        times, _ = self.log_with_open_rows().last_target()
        return dict(zip(self.schema.series or [""], times.tolist(), strict=True))

    def log_with_open_rows(self) -> RowLog:
        """Give the log entries for the open rows too, though without their forecasts."""
        assert self.log is not None
        if not self.open_count:
            return self.log
        _, places = self.pipeline.timeline.place(self.state.timeline.cursor, self.open_rows)
        unknown = np.full((self.open_count, self.pipeline.issued), np.nan)
        new = LogEntries.of(self.open_rows, self.schema, self.closed_count, places.step, unknown)
        return self.log.joined(new, self.open_rows.series)

    def closing(self, rows: Rows, abreast: int = 1) -> tuple["History", RowResults, OutlierRows]:
        """Move the state and the log on past rows that are in order, in place of the open ones."""
        state, results, outliers = advance(self.pipeline, self.state, rows, abreast)
        history = replace(self, state=state, open_rows=ragged.select(self.open_rows, slice(0)))
        history = history.logging(rows, self.closed_count, results.step, results.forecasts)
        return history, results, outliers

    def logging(
        self, rows: Rows, first_number: int, step: Integers, forecasts: ForecastTable
    ) -> "History":
        """Enter rows in the log that the state has taken already."""
        if self.log is None:
            return self
        new = LogEntries.of(rows, self.schema, first_number, step, forecasts)
        waiting = ragged.sizes(self.state.timeline.waiting.series, self.schema.count)
        kept = np.maximum(entries_kept(self.schema), waiting)
        return replace(self, log=self.log.joined(new, rows.series).trimmed(kept))

    def grown(self, schema: Schema) -> "History":
        """Make room for the series of a schema that are new."""
        added = schema.count - self.schema.count
        if not added:
            return self
        pipeline, learner, log = self.pipeline, self.pipeline.learner, self.log
        models = pipeline.timeline.models(added)
        require_memory(frozenset(), 0, learner.schemes, learner.features, models)
        if log is not None:
            log = ragged.concatenate(log, RowLog.init(schema, added, pipeline.issued))
        return replace(self, schema=schema, state=pipeline.grown(self.state, schema.count), log=log)

    def order_of(self, rows: Rows) -> Integers:
        """Give an order in which the pipeline can take some rows."""
        return np.lexsort((rows.time, self.pipeline.timeline.sequence(rows.series)))


def times_recognised(schema: Schema) -> int:
    """Say how many of a series' latest rows are known again one by one."""
    return entries_kept(schema) + short_hashes_kept(schema.count)


def times_kept(schema: Schema) -> int:
    """Say for how many times of a series a row that is given again must get the lags it had."""
    return times_recognised(schema) + MOST_LAG
