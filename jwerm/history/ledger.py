"""Remembers enough of each series' rows to know them again, in a fixed amount of room.

The latest rows have a line each, with their forecasts. Many more have a short print each. All that
have dropped out of the lines are also counted, and their prints are added up.
"""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows, Schema
from jwerm.history import row_hashes
from jwerm.history.row_hashes import BLANK, Prints, ShortPrints
from jwerm.online.timeline import BEFORE_ALL

LINES_ALONE, LINES_IN_PANEL = 4096, 512
SHORT_PRINTS, FEWEST_SHORT_PRINTS = 1 << 17, 2048
"""So many are shared among the series, and each series has at least so many."""


def short_prints_kept(series: int) -> int:
    """Say how many each of so many series has."""
    return max(SHORT_PRINTS // series, FEWEST_SHORT_PRINTS)


class Lines(NamedTuple):
    time: Integers
    step: Integers
    number: Integers  # As on the timeline; -1 in a line that is not yet used.
    features: Prints
    outcome: Prints  # Of the target and the weights, or BLANK.
    said: Reals  # The forecast, and the lower and upper end of each of its intervals.

    @classmethod
    def of(cls, rows: Rows, schema: Schema, first: int, step: Integers, said: Reals) -> "Lines":
        """Write the lines of some rows, which so many others came before."""
        features = row_hashes.of_features(rows.values[:, :-1], schema.added)
        number = np.arange(first, first + len(step))
        return cls(rows.time, step, number, features, row_hashes.of_outcomes(rows), said)


class Ledger(NamedTuple):
    """The rows that have dropped out of the lines are the older ones."""

    lines: Ragged[Lines]
    older: Integers
    older_time: Integers  # The newest of them.
    older_prints: Prints  # (series, 2): see `totals`.
    short_prints: Ragged[ShortPrints]  # Of the latest of them, after zeros where there is room.
    tied: Integers  # How many rows have had the time of the row before.

    @classmethod
    def start(cls, series: int, lines: int, short_prints: int, outputs: int) -> "Ledger":
        count, none = series * lines, np.zeros(series, np.int64)
        integers = (np.full(count, value) for value in (BEFORE_ALL, -1, -1))
        zeros, said = np.zeros(count, np.uint64), np.full((count, outputs), np.nan)
        unused = Ragged(Lines._make((*integers, zeros, zeros, said)), none + lines)
        room = Ragged(np.zeros(series * short_prints, np.uint32), none + short_prints)
        return cls(unused, none, none + BEFORE_ALL, np.zeros((series, 2), np.uint64), room, none)

    @property
    def newest(self) -> Integers:
        """Each series' latest time."""
        return self.lines.rows.time[self.lines.counts.cumsum() - 1]

    @property
    def rows(self) -> Integers:
        """How many each series has had."""
        return self.older + _counted(self.lines.rows.number >= 0, self.lines.counts)

    @property
    def forgotten(self) -> Integers:
        """How many of each series' rows have neither a line nor a short print."""
        return self.older - _counted(self.short_prints.rows != 0, self.short_prints.counts)

    def last_answered(self) -> tuple[Integers, Integers]:
        """Give the time and the step of each series' last row with a target.

        If none of its lines has one, the time of its older rows stands in, with a step of -1.
        """
        lines, counts = self.lines
        at = ragged.latest(lines.outcome != BLANK, counts)[counts.cumsum() - 1]
        return np.where(at < 0, self.older_time, lines.time[at]), np.where(
            at < 0, -1, lines.step[at]
        )

    def joined(self, new: Lines, series: Integers) -> "Ledger":
        """Add the lines of rows that belong to these series. None drops out yet."""
        order, counts = ragged.grouped(series, len(self.older))
        new = ragged.select(new, order)
        ties = new.time == ragged.previous(new.time, counts, self.newest)
        tied = self.tied + np.bincount(ragged.owners(counts)[ties], minlength=len(counts))
        return self._replace(lines=self.lines.joined(Ragged(new, counts)), tied=tied)

    def trimmed(self, kept: Integers) -> "Ledger":
        """Let all but so many of each series' lines drop out."""
        series, dropped = len(self.older), np.maximum(self.lines.counts - kept, 0)
        gone = self.lines.between(0, dropped).rows
        newest = ragged.last(gone.time, dropped, self.older_time)
        used = np.flatnonzero(gone.number >= 0)
        owners, gone = ragged.select((ragged.owners(dropped), gone), used)
        counts, sums = totals(owners, gone.time, gone.features, gone.outcome, series)
        short = self.short_prints
        if used.size:
            short = short.joined(
                Ragged(row_hashes.short(gone.time, gone.features, gone.outcome), counts)
            )
            short = short.between((short.counts - short_prints_kept(series)).clip(0), short.counts)
        older = self.older + counts, newest, self.older_prints + sums
        return Ledger(self.lines.after(dropped), *older, short, self.tied)

    def revised(self, numbers: Integers, features: Prints, outcome: Prints) -> "Ledger":
        """Give other prints to the lines with these numbers."""
        lines, counts = self.lines
        _, at, which = np.intersect1d(lines.number, numbers, return_indices=True)
        lines = lines._replace(features=lines.features.copy(), outcome=lines.outcome.copy())
        lines.features[at], lines.outcome[at] = features[which], outcome[which]
        return self._replace(lines=Ragged(lines, counts))

    def has_short_prints(self, series: Integers, short: ShortPrints) -> Flags:
        """Tell which rows of these series have one. Equal rows each need their own."""
        kept, counts = self.short_prints
        counts = np.where(np.isin(np.arange(len(counts)), series), counts, 0)
        kept = kept[ragged.runs(ragged.starts(self.short_prints.counts), counts)]
        kept, wanted = np.sort(ragged.owners(counts) << 32 | kept), series << 32 | short
        order = wanted.argsort(kind="stable")
        wanted = wanted[order]
        equal_before = np.arange(len(wanted)) - wanted.searchsorted(wanted)
        found = kept.searchsorted(wanted, side="right") - kept.searchsorted(wanted)
        return ragged.unsorted(found > equal_before, order)


def totals(
    owners: Integers, time: Integers, features: Prints, outcome: Prints, series: int
) -> tuple[Integers, Prints]:
    """Count each series' rows, and add up their prints without and with their outcomes."""
    asked = row_hashes.mixed(len(time), time, features)
    sums = np.zeros((series, 2), np.uint64)
    np.add.at(sums, owners, np.column_stack([asked, row_hashes.mixed(len(time), asked, outcome)]))
    return np.bincount(owners, minlength=series), sums


def _counted(flags: Flags, counts: Integers) -> Integers:
    return np.add.reduceat(flags, ragged.starts(counts), dtype=np.int64)
