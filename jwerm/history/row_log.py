"""The log of rows: enough of each series' rows to know them again, in a fixed amount of room.

The latest rows have an *entry* each, with their forecasts. The rows that have dropped out of the
entries are the *older* ones. Many of those keep a short hash each, and all of them are counted and
have their hashes added up.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows, Schema
from jwerm.history import row_hashes
from jwerm.history.advancing import ForecastTable
from jwerm.history.row_hashes import BLANK, Hashes, ShortHashes
from jwerm.online.timeline import BEFORE_ALL

ENTRIES_ALONE = 4096
ENTRIES_IN_PANEL = 512
SHORT_HASHES_IN_ALL = 1 << 17
FEWEST_SHORT_HASHES = 2048


def entries_kept(schema: Schema) -> int:
    """Say how many entries each series has."""
    return ENTRIES_ALONE if schema.series is None else ENTRIES_IN_PANEL


def short_hashes_kept(series: int) -> int:
    """Say how many short hashes each of so many series has."""
    return max(SHORT_HASHES_IN_ALL // series, FEWEST_SHORT_HASHES)


class LogEntries(NamedTuple):
    """``step`` and ``number`` are as in `IndexedRows`, and are -1 in an entry not yet used."""

    time: Int[np.ndarray, " rows"]
    step: Int[np.ndarray, " rows"]
    number: Int[np.ndarray, " rows"]
    feature_hash: Hashes
    outcome_hash: Hashes
    forecasts: ForecastTable

    @classmethod
    def of(
        cls, rows: Rows, schema: Schema, first_number: int, step: Integers, forecasts: ForecastTable
    ) -> "LogEntries":
        return cls(
            time=rows.time,
            step=step,
            number=np.arange(first_number, first_number + len(step)),
            feature_hash=row_hashes.of_features(rows.values[:, :-1], schema.added),
            outcome_hash=row_hashes.of_outcomes(rows),
            forecasts=forecasts,
        )

    @classmethod
    def unused(cls, count: int, forecast_width: int) -> "LogEntries":
        return cls(
            time=np.full(count, BEFORE_ALL),
            step=np.full(count, -1),
            number=np.full(count, -1),
            feature_hash=np.zeros(count, np.uint64),
            outcome_hash=np.zeros(count, np.uint64),
            forecasts=np.full((count, forecast_width), np.nan),
        )


class RowLog(NamedTuple):
    """What is remembered of each series' rows, oldest first.

    Attributes:
        entries: Those of its latest rows, after unused ones where there is room.
        older_count: How many older rows it has.
        older_time: The time of the newest of them.
        older_sums: The sums of their hashes, as `totals` gives them.
        short_hashes: Those of the latest of them, after zeros where there is room.
        tied_count: How many of all its rows have had the time of the row before.
    """

    entries: Ragged[LogEntries]
    older_count: Int[np.ndarray, " series"]
    older_time: Int[np.ndarray, " series"]
    older_sums: UInt64[np.ndarray, "series 2"]
    short_hashes: Ragged[ShortHashes]
    tied_count: Int[np.ndarray, " series"]

    @classmethod
    def init(cls, schema: Schema, series: int, forecast_width: int) -> "RowLog":
        """Make the log of so many of a schema's series, before any rows."""
        entries = np.full(series, entries_kept(schema))
        short_hashes = np.full(series, short_hashes_kept(schema.count))
        return cls(
            entries=Ragged(LogEntries.unused(int(entries.sum()), forecast_width), entries),
            older_count=np.zeros(series, np.int64),
            older_time=np.full(series, BEFORE_ALL),
            older_sums=np.zeros((series, 2), np.uint64),
            short_hashes=Ragged(np.zeros(short_hashes.sum(), np.uint32), short_hashes),
            tied_count=np.zeros(series, np.int64),
        )

    @property
    def series_count(self) -> int:
        return len(self.older_count)

    @property
    def entry_series(self) -> Int[np.ndarray, " entries"]:
        return ragged.owners(self.entries.counts)

    @property
    def newest_time(self) -> Int[np.ndarray, " series"]:
        return self.entries.rows.time[self.entries.counts.cumsum() - 1]

    @property
    def row_count(self) -> Int[np.ndarray, " series"]:
        """How many rows each series has had."""
        return self.older_count + self.count_entries(self.entries.rows.number >= 0)

    @property
    def forgotten_count(self) -> Int[np.ndarray, " series"]:
        """How many of each series' rows have neither an entry nor a short hash."""
        short_hashes, counts = self.short_hashes
        return self.older_count - _count_flagged(short_hashes != 0, counts)

    def count_entries(self, flags: Bool[np.ndarray, " entries"]) -> Int[np.ndarray, " series"]:
        return _count_flagged(flags, self.entries.counts)

    def last_entry(self, flags: Bool[np.ndarray, " entries"]) -> Int[np.ndarray, " series"]:
        """Find each series' last entry that is flagged, or -1."""
        counts = self.entries.counts
        return ragged.latest(flags, counts)[counts.cumsum() - 1]

    def last_target(self) -> tuple[Int[np.ndarray, " series"], Int[np.ndarray, " series"]]:
        """Give the time and the step of each series' last row with a target.

        If none of its entries has one, the time of its older rows stands in, with a step of -1.
        """
        entries = self.entries.rows
        at = self.last_entry(entries.outcome_hash != BLANK)
        time = np.where(at < 0, self.older_time, entries.time[at])
        step = np.where(at < 0, -1, entries.step[at])
        return time, step

    def joined(self, new: LogEntries, series: Integers) -> "RowLog":
        """Add the entries of rows that belong to these series. None drops out yet."""
        order, counts = ragged.grouped(series, self.series_count)
        new = ragged.select(new, order)
        is_tied = new.time == ragged.previous(new.time, counts, self.newest_time)
        ties = np.bincount(ragged.owners(counts)[is_tied], minlength=self.series_count)
        entries = self.entries.joined(Ragged(new, counts))
        return self._replace(entries=entries, tied_count=self.tied_count + ties)

    def trimmed(self, kept: Int[np.ndarray, " series"]) -> "RowLog":
        """Let all but so many of each series' entries drop out."""
        dropped = np.maximum(self.entries.counts - kept, 0)
        gone = self.entries.between(0, dropped).rows
        older_time = ragged.last(gone.time, dropped, self.older_time)
        used = np.flatnonzero(gone.number >= 0)
        series, gone = ragged.select((ragged.owners(dropped), gone), used)
        hashed = gone.time, gone.feature_hash, gone.outcome_hash
        counts, sums = totals(series, *hashed, self.series_count)
        short_hashes = self.short_hashes
        if used.size:
            short_hashes = short_hashes.joined(Ragged(row_hashes.short(*hashed), counts))
            surplus = np.maximum(short_hashes.counts - short_hashes_kept(self.series_count), 0)
            short_hashes = short_hashes.between(surplus, short_hashes.counts)
        return RowLog(
            entries=self.entries.after(dropped),
            older_count=self.older_count + counts,
            older_time=older_time,
            older_sums=self.older_sums + sums,
            short_hashes=short_hashes,
            tied_count=self.tied_count,
        )

    def revised(self, numbers: Integers, feature_hash: Hashes, outcome_hash: Hashes) -> "RowLog":
        """Give other hashes to the entries with these numbers."""
        entries, counts = self.entries
        _, at, which = np.intersect1d(entries.number, numbers, return_indices=True)
        entries = entries._replace(
            feature_hash=entries.feature_hash.copy(), outcome_hash=entries.outcome_hash.copy()
        )
        entries.feature_hash[at] = feature_hash[which]
        entries.outcome_hash[at] = outcome_hash[which]
        return self._replace(entries=Ragged(entries, counts))

    def has_short_hashes(self, series: Integers, short_hashes: ShortHashes) -> Flags:
        """Tell which rows of these series are among the short hashes. Equal rows each need one."""
        is_asked = np.isin(np.arange(self.series_count), series)
        counts = np.where(is_asked, self.short_hashes.counts, 0)
        kept = self.short_hashes.rows[ragged.runs(ragged.starts(self.short_hashes.counts), counts)]
        kept = np.sort(row_hashes.with_series(ragged.owners(counts), kept))
        wanted = row_hashes.with_series(series, short_hashes)
        order = wanted.argsort(kind="stable")
        wanted = wanted[order]
        equal_before = np.arange(len(wanted)) - wanted.searchsorted(wanted)
        equal_kept = kept.searchsorted(wanted, side="right") - kept.searchsorted(wanted)
        return ragged.unsorted(equal_kept > equal_before, order)


def totals(
    series: Integers, time: Integers, feature_hash: Hashes, outcome_hash: Hashes, series_count: int
) -> tuple[Int[np.ndarray, " series"], UInt64[np.ndarray, "series 2"]]:
    """Count each series' rows, and add up their hashes without and with their outcomes."""
    without_outcome = row_hashes.combined(len(time), time, feature_hash)
    with_outcome = row_hashes.combined(len(time), without_outcome, outcome_hash)
    sums = np.zeros((series_count, 2), np.uint64)
    np.add.at(sums, series, np.column_stack([without_outcome, with_outcome]))
    return np.bincount(series, minlength=series_count), sums


def _count_flagged(flags: Flags, counts: Integers) -> Integers:
    return np.add.reduceat(flags, ragged.starts(counts), dtype=np.int64)
