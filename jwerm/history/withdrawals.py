"""Finds rows that had a target, and that a resent history or window has blanked or left out."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.missing import UNMISTAKABLE
from jwerm.data.rows import Rows, Schema
from jwerm.history import row_hashes
from jwerm.history.ledger import Ledger
from jwerm.history.row_hashes import BLANK, Prints
from jwerm.online.forecasting import ForecastState
from jwerm.online.timeline import BEFORE_ALL

MAJORITY, UNBROKEN = 2, 4
"""Repeats are a window, and not scattered, if they outnumber the absent rows among them by over
this factor, or if so many in a row lie on each side of some absent ones."""


class Withdrawn(NamedTuple):
    series: int
    time: int  # The row's own, or if that is no longer known, that of the next row in the call.
    how: str


class Call(NamedTuple):
    """The rows of a call, as far as they have been told apart."""

    rows: Rows
    features: Prints
    outcome: Prints
    line: Integers
    new: Flags
    older: Flags


class _Answered(NamedTuple):
    """Rows that have had targets, oldest first in each series."""

    series: Integers
    time: Integers  # BEFORE_ALL for an older row that the call lacks.
    is_repeated: Flags


def never_learnt(state: ForecastState, schema: Schema) -> Reals:
    """List the targets that are codes or have been set aside. Blanking one withdraws nothing."""
    kept = state.predictor.screen.outliers.rows, state.predictor.screen.sentinels.found
    waiting = np.intersect1d(state.timeline.waiting.values[:, -1], UNMISTAKABLE)
    set_aside = (own.value[own.column == schema.width] for own in kept)
    return np.unique(np.concatenate([schema.missing.spellings, waiting, *set_aside]))


class Withdrawals:
    """Compares a call that repeats some rows with all those that have had targets.

    Attributes:
        blanked: Which rows are blank, and had a target that was learnt.
    """

    def __init__(self, ledger: Ledger, call: Call, not_learnt: Reals) -> None:
        self._ledger, self._call = ledger, call
        self._outcome = self._restored(not_learnt)
        had = np.where(call.line < 0, BLANK, ledger.lines.rows.outcome[call.line])
        self.blanked: Flags = (had != BLANK) & (self._outcome == BLANK)
        self._repeats = (self._outcome != BLANK) & ((had != BLANK) | call.older)
        self._brings = call.new | (call.line >= 0) & (had == BLANK) & (call.outcome != BLANK)

    def earliest(self) -> Withdrawn | None:
        """Only a row that the call goes on after counts, so an earlier call may be made again."""
        rows, count = self._call.rows, len(self._ledger.older)
        is_resent = ragged.sizes(rows.series[self._repeats], count) > 0
        if not is_resent.any():
            return None
        end = np.full(count, BEFORE_ALL)
        at = np.flatnonzero((self._repeats | self._brings) & is_resent[rows.series])
        np.maximum.at(end, rows.series[at], rows.time[at])
        at = np.flatnonzero(self.blanked & (rows.time < end[rows.series]))
        found = [self._blank(row) for row in at[rows.time[at].argsort()[:1]]]

        answered = ragged.concatenate(self._older(), self._lines(end))
        order, counts = ragged.grouped(answered.series, count)
        answered, starts = ragged.select(answered, order), ragged.starts(counts)
        if len(answered.time):
            is_absent = ~answered.is_repeated & (ragged.latest(answered.is_repeated, counts) >= 0)
            brought = ragged.sizes(rows.series[self._brings], count)
            for series in np.unique(answered.series[is_absent]):
                own = ragged.select(
                    answered, slice(starts[series], starts[series] + counts[series])
                )
                found += self._left_out(own, brought[series], end[series])
        return min(found, key=lambda row: row.time, default=None)

    def _restored(self, not_learnt: Reals) -> Prints:
        """Give the outcomes, as if the targets that were never learnt had not been blanked."""
        call, outcome = self._call, self._call.outcome.copy()
        at = np.flatnonzero((outcome == BLANK) & ((call.line >= 0) | call.older))
        rows, had = ragged.select(call.rows, at), self._ledger.lines.rows.outcome[call.line[at]]
        for target in not_learnt if at.size else ():
            own = row_hashes.of_outcomes(rows._replace(values=np.full((len(at), 1), target)))
            fits, older = own == had, call.older[at]
            short = row_hashes.short(rows.time, call.features[at], own)
            fits[older] = self._ledger.has_short_prints(rows.series[older], short[older])
            outcome[at[fits]] = own[fits]
        return outcome

    def _lines(self, end: Integers) -> _Answered:
        lines, counts = self._ledger.lines
        series, line = ragged.owners(counts), self._call.line[self._repeats]
        is_repeated = np.zeros(len(series), bool)
        is_repeated[line[line >= 0]] = True
        at = np.flatnonzero(is_repeated | (lines.outcome != BLANK) & (lines.time < end[series]))
        return _Answered(series[at], lines.time[at], is_repeated[at])

    def _older(self) -> _Answered:
        call, at = self._call, np.flatnonzero(self._repeats & self._call.older)
        if not at.size:
            return _Answered(at, at, at > 0)
        series, time = call.rows.series[at], call.rows.time[at]
        given = series << 32 | row_hashes.short(time, call.features[at], self._outcome[at])
        short, counts = self._ledger.short_prints
        owners = ragged.owners(counts)
        kept = (owners << 32 | short)[row_hashes.had_target(short) & np.isin(owners, series)]
        _, which, equals = np.unique(kept, return_inverse=True, return_counts=True)
        kept = kept[equals[which] == 1]  # Equal prints could each pass for the other.
        _, place, row = np.intersect1d(kept, given, return_indices=True)
        times = np.full(len(kept), BEFORE_ALL)
        times[place] = time[row]
        return _Answered(kept >> 32, times, times > BEFORE_ALL)

    def _left_out(self, own: _Answered, brought: int, end: int) -> list[Withdrawn]:
        """Find the first row that a window of one series lacks. The rows it brings come last."""
        places = np.append(np.flatnonzero(own.is_repeated), len(own.time) + np.arange(brought))
        absent = np.diff(places) - 1
        holes = np.flatnonzero(absent)
        runs = np.diff(holes, prepend=-1, append=len(absent))
        is_window = len(places) > MAJORITY * absent.sum()
        series = int(own.series[0])
        for hole in holes[is_window | (np.minimum(runs[:-1], runs[1:]) >= UNBROKEN)]:
            before, after = places[hole], places[hole + 1]
            times = own.time[before + 1 : after]
            if times[0] == BEFORE_ALL:
                until = own.time[after] if after < len(own.time) else end
                return [self._older_between(series, own.time[before], until)]
            # A window may start within a time that several rows share.
            if (times := times[times > own.time[places[0]]]).size:
                return [Withdrawn(series, times[0], " had a target, and is now absent")]
        return []

    def _older_between(self, series: int, since: int, until: int) -> Withdrawn:
        call, rows = self._call, self._call.rows
        is_there = (rows.series == series) & (since < rows.time) & (rows.time < until)
        at = np.flatnonzero(is_there & call.older & (self._outcome == BLANK))
        short = row_hashes.short(rows.time[at], call.features[at], self._outcome[at])
        if (at := at[~self._ledger.has_short_prints(rows.series[at], short)]).size:
            return self._blank(at[rows.time[at].argmin()])
        return Withdrawn(series, until, " followed a row with a target that is now absent")

    def _blank(self, row: int) -> Withdrawn:
        rows = self._call.rows
        return Withdrawn(rows.series[row], rows.time[row], " had a target, and is now blank")
