"""Remembers enough of each series' latest rows to know them again, in a fixed amount of room."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jwerm import ragged
from jwerm.arrays import Integers, Reals
from jwerm.backtesting.timeline import BEFORE_ALL, Moment
from jwerm.features.data import Arrivals
from jwerm.ragged import Ragged

Prints = NDArray[np.uint64]

LINES_ALONE, LINES_IN_PANEL = 4096, 512
BLANK = 0


class Lines(NamedTuple):
    time: Integers
    step: Integers
    number: Integers  # As on the timeline; -1 in a line that is not yet used.
    features: Prints
    outcome: Prints  # Of the target and the weights, or BLANK.
    said: Reals  # The forecast, and the lower and upper end of each of its intervals.


class Ledger(NamedTuple):
    """Rows that have dropped out are known only by their number and by prints of them all."""

    lines: Ragged[Lines]
    older: Integers
    older_time: Integers  # The newest of them.
    older_blank: Integers  # How many had no target.
    older_prints: Prints  # (series, 2): see `summary`.
    tied: Integers  # How many rows have had the time of the row before.

    @classmethod
    def start(cls, series: int, lines: int, outputs: int) -> "Ledger":
        count, none = series * lines, np.zeros(series, np.int64)
        integers = (np.full(count, value) for value in (BEFORE_ALL, -1, -1))
        prints, said = np.zeros(count, np.uint64), np.full((count, outputs), np.nan)
        unused = Ragged(Lines._make((*integers, prints, prints, said)), none + lines)
        return cls(unused, none, none + BEFORE_ALL, none, np.zeros((series, 2), np.uint64), none)

    @property
    def newest(self) -> Integers:
        """Each series' latest time."""
        return self.lines.rows.time[self.lines.counts.cumsum() - 1]

    @property
    def rows(self) -> Integers:
        """How many each series has had."""
        used = self.lines.rows.number >= 0
        return self.older + np.add.reduceat(used, ragged.starts(self.lines.counts), dtype=np.int64)

    def with_rows(
        self,
        rows: Arrivals,
        step: Integers,
        said: Reals,
        moment: Moment,
        lines: int,
        later: int = 0,
    ) -> "Ledger":
        """Add rows which, with so many ``later`` ones, brought the timeline to this moment."""
        series, waiting = len(self.older), moment.waiting
        number = moment.known.sum() + len(waiting.time) + np.arange(-len(step), 0) - later
        order, counts = ragged.grouped(rows.series, series)
        new = ragged.select(Lines(rows.time, step, number, *prints(rows), said), order)
        ties = new.time == ragged.previous(new.time, counts, self.newest)
        tied = self.tied + np.bincount(ragged.owners(counts)[ties], minlength=series)

        whole = self.lines.joined(Ragged(new, counts))
        dropped = whole.counts - np.maximum(lines, np.bincount(waiting.series, minlength=series))
        dropped = np.maximum(dropped, 0)
        gone = whole.between(0, dropped).rows
        newest = ragged.last(gone.time, dropped, self.older_time)
        owners, gone = ragged.select(
            (ragged.owners(dropped), gone), np.flatnonzero(gone.number >= 0)
        )
        older, blank, sums = summary(owners, gone.time, gone.features, gone.outcome, series)
        so_far = self.older + older, newest, self.older_blank + blank, self.older_prints + sums
        return Ledger(whole.after(dropped), *so_far, tied)

    def with_outcomes(self, at: Integers, outcomes: Prints) -> "Ledger":
        rows, counts = self.lines
        outcome = rows.outcome.copy()
        outcome[at] = outcomes
        return self._replace(lines=Ragged(rows._replace(outcome=outcome), counts))


def prints(rows: Arrivals) -> tuple[Prints, Prints]:
    """Of each row's features, and of its outcome."""
    target = rows.values[:, -1]
    features = _print(len(target), *map(_bits, rows.values.T[:-1]))
    outcome = _print(len(target), *map(_bits, (target, rows.weights, rows.score_weights)))
    return features, np.where(np.isnan(target), np.uint64(BLANK), outcome | np.uint64(1))


def summary(
    owners: Integers, time: Integers, features: Prints, outcome: Prints, series: int
) -> tuple[Integers, Integers, Prints]:
    """Each series' rows, those with no target, and their prints without and with outcomes."""
    asked = _print(len(time), time.view(np.uint64), features)
    sums = np.zeros((series, 2), np.uint64)
    np.add.at(sums, owners, np.column_stack([asked, _print(len(time), asked, outcome)]))
    blank = np.bincount(owners[outcome == BLANK], minlength=series)
    return np.bincount(owners, minlength=series), blank, sums


def _bits(values: Reals) -> Prints:
    return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)


def _print(rows: int, *columns: Prints) -> Prints:
    """Chains the finaliser of SplitMix64. Saved files depend on it."""
    mixed = np.zeros(rows, np.uint64)
    for column in columns:
        mixed = (mixed ^ column) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed
