"""Finds rows that had a target, and that a resent history or window has blanked or left out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.data.missing import UNMISTAKABLE
from jwerm.data.rows import Schema
from jwerm.history import row_hashes
from jwerm.history.matching import MatchedRows, by_series
from jwerm.history.row_hashes import BLANK, Hashes
from jwerm.history.row_log import RowLog
from jwerm.online.forecasting import ForecastState
from jwerm.online.timeline import BEFORE_ALL

MAJORITY = 2
"""Repeats are a window if they outnumber the absent rows among them by more than this factor."""
UNBROKEN = 4
"""They also are if so many in a row lie on each side of some absent ones."""


class Withdrawn(NamedTuple):
    """``time`` is the row's own or, if that is no longer known, that of the call's next row."""

    series: int
    time: int
    how: str


class _RowsWithTargets(NamedTuple):
    """Rows of the history that have had targets, oldest first in each series.

    The time of an older row that the call does not repeat is unknown, and is ``BEFORE_ALL``.
    """

    series: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    is_repeated: Bool[np.ndarray, " rows"]


def never_learnt(state: ForecastState, schema: Schema) -> Reals:
    """List the targets that are codes or have been set aside. Blanking one withdraws nothing."""
    screen = state.predictor.screen
    waiting_codes = np.intersect1d(state.timeline.waiting.values[:, -1], UNMISTAKABLE)
    set_aside = [
        cells.value[cells.column == schema.width]
        for cells in (screen.outliers.rows, screen.sentinels.found)
    ]
    return np.unique(np.concatenate([schema.missing.spellings, waiting_codes, *set_aside]))


class Withdrawals:
    """Compares a call that repeats some rows with all those that have had targets.

    Attributes:
        is_blanked: Which rows of the call are blank, and had a target that was learnt.
    """

    def __init__(self, log: RowLog, call: MatchedRows, not_learnt: Reals) -> None:
        self._log = log
        self._call = call
        self._outcome_hash = self._outcomes_with(not_learnt)
        has_target = self._outcome_hash != BLANK
        had_target = call.has_entry & ~call.revises
        self.is_blanked: Flags = had_target & ~has_target
        self._is_repeat = has_target & (had_target | call.is_older)
        self._is_news = call.is_new | (call.revises & call.has_target)

    def found(self) -> list[Withdrawn]:
        """Give each series' first blanked row and its first absent one.

        Only a row that the call goes on after counts, so an earlier call may be made again.
        """
        rows, series_count = self._call.rows, self._log.series_count
        is_resent = ragged.sizes(rows.series[self._is_repeat], series_count) > 0
        if not is_resent.any():
            return []
        end = np.full(series_count, BEFORE_ALL)
        at = np.flatnonzero((self._is_repeat | self._is_news) & is_resent[rows.series])
        np.maximum.at(end, rows.series[at], rows.time[at])
        blanked = np.flatnonzero(self.is_blanked & (rows.time < end[rows.series]))
        return [self._blank(own[0]) for own in by_series(rows, blanked)] + self._absent(end)

    def _outcomes_with(self, not_learnt: Reals) -> Hashes:
        """Give the outcome hashes, as if the targets that were never learnt were not blanked."""
        call = self._call
        outcome_hash = call.outcome_hash.copy()
        at = np.flatnonzero(~call.has_target & (call.has_entry | call.is_older))
        if not at.size:
            return outcome_hash
        rows = ragged.select(call.rows, at)
        logged = self._log.entries.rows.outcome_hash[call.entry[at]]
        is_older = call.is_older[at]
        for target in not_learnt:
            guess = row_hashes.of_outcomes(rows._replace(values=np.full((len(at), 1), target)))
            short_hashes = row_hashes.short(rows.time, call.feature_hash[at], guess)
            fits = guess == logged
            fits[is_older] = self._log.has_short_hashes(
                rows.series[is_older], short_hashes[is_older]
            )
            outcome_hash[at[fits]] = guess[fits]
        return outcome_hash

    def _absent(self, end: Int[np.ndarray, " series"]) -> list[Withdrawn]:
        """Find the first row that each series' window leaves out, up to the call's end."""
        series_count = self._log.series_count
        earlier = ragged.concatenate(self._among_older(), self._among_entries(end))
        if not len(earlier.time):
            return []
        order, counts = ragged.grouped(earlier.series, series_count)
        earlier = ragged.select(earlier, order)
        starts = ragged.starts(counts)
        is_absent = ~earlier.is_repeated & (ragged.latest(earlier.is_repeated, counts) >= 0)
        news = ragged.sizes(self._call.rows.series[self._is_news], series_count)
        found = []
        for series in np.unique(earlier.series[is_absent]):
            own = ragged.select(earlier, slice(starts[series], starts[series] + counts[series]))
            if withdrawn := self._left_out(own, news[series], end[series]):
                found.append(withdrawn)
        return found

    def _among_entries(self, end: Int[np.ndarray, " series"]) -> _RowsWithTargets:
        entries, series = self._log.entries.rows, self._log.entry_series
        is_repeated = np.zeros(len(series), bool)
        is_repeated[self._call.entry[self._is_repeat & self._call.has_entry]] = True
        is_covered = (entries.outcome_hash != BLANK) & (entries.time < end[series])
        at = np.flatnonzero(is_repeated | is_covered)
        return _RowsWithTargets(series[at], entries.time[at], is_repeated[at])

    def _among_older(self) -> _RowsWithTargets:
        call = self._call
        at = np.flatnonzero(self._is_repeat & call.is_older)
        if not at.size:
            return _RowsWithTargets(at, at, np.zeros(0, bool))
        series, time = call.rows.series[at], call.rows.time[at]
        given = row_hashes.short(time, call.feature_hash[at], self._outcome_hash[at])
        given = row_hashes.with_series(series, given)
        short_hashes, counts = self._log.short_hashes
        owners = ragged.owners(counts)
        is_relevant = row_hashes.had_target(short_hashes) & np.isin(owners, series)
        kept = row_hashes.with_series(owners, short_hashes)[is_relevant]
        _, which, equals = np.unique(kept, return_inverse=True, return_counts=True)
        is_unique = equals[which] == 1  # Equal hashes could each pass for the other.
        _, place, row = np.intersect1d(kept[is_unique], given, return_indices=True)
        times = np.full(is_unique.sum(), BEFORE_ALL)
        times[place] = time[row]
        return _RowsWithTargets(owners[is_relevant][is_unique], times, times > BEFORE_ALL)

    def _left_out(self, earlier: _RowsWithTargets, news: int, end: int) -> Withdrawn | None:
        """Find the first row that a window of one series lacks. So many new rows follow these."""
        count = len(earlier.time)
        places = np.append(np.flatnonzero(earlier.is_repeated), count + np.arange(news))
        absent = np.diff(places) - 1
        holes = np.flatnonzero(absent)
        runs = np.diff(holes, prepend=-1, append=len(absent))
        is_window = len(places) > MAJORITY * absent.sum()
        lies_between_runs = np.minimum(runs[:-1], runs[1:]) >= UNBROKEN
        series = int(earlier.series[0])
        for hole in holes[is_window | lies_between_runs]:
            before, after = places[hole], places[hole + 1]
            times = earlier.time[before + 1 : after]
            if times[0] == BEFORE_ALL:
                until = earlier.time[after] if after < count else end
                return self._older_between(series, earlier.time[before], until)
            # A window may start within a time that several rows share.
            times = times[times > earlier.time[places[0]]]
            if times.size:
                return Withdrawn(series, times[0], "had a target, and is now absent")
        return None

    def _older_between(self, series: int, since: int, until: int) -> Withdrawn:
        """Name the older row that is missing between two times, as nearly as can be told."""
        call, rows = self._call, self._call.rows
        is_between = (rows.series == series) & (since < rows.time) & (rows.time < until)
        at = np.flatnonzero(is_between & call.is_older & (self._outcome_hash == BLANK))
        as_blank = row_hashes.short(rows.time[at], call.feature_hash[at], self._outcome_hash[at])
        at = at[~self._log.has_short_hashes(rows.series[at], as_blank)]
        if at.size:
            return self._blank(at[rows.time[at].argmin()])
        return Withdrawn(series, until, "followed a row with a target that is now absent")

    def _blank(self, row: int) -> Withdrawn:
        rows = self._call.rows
        return Withdrawn(rows.series[row], rows.time[row], "had a target, and is now blank")
