"""Refuses a call whose rows contradict the history: changed, out of order, late or withdrawn."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.durations import Unit, spelt
from jwerm.data.refusals import SeriesError
from jwerm.history import rewinding, row_hashes, ties
from jwerm.history.history import History
from jwerm.history.matching import IF_SHARED, MatchedRows, by_series
from jwerm.history.row_hashes import BLANK
from jwerm.history.row_log import RowLog, totals
from jwerm.history.withdrawals import Withdrawals

_CHANGED = "was given before with {}, and cannot be changed"
_LEAVE_OUT = "leave it out, or fit again on the corrected history."
_TO_REVISE = (
    "To revise a row, give it with its target; to withdraw a target, leave it blank among the "
    "rows around it. Rows that may share a time cannot be revised."
)


class _Conflict(NamedTuple):
    series: int
    time: int
    message: str


class ConflictCheck:
    """Compares the rows of one call with a history.

    Args:
        log: The history's, with entries for its open rows too.
    """

    def __init__(self, history: History, log: RowLog, call: MatchedRows) -> None:
        self._history = history
        self._schema = history.schema
        self._timeline = history.pipeline.timeline
        self._position = history.state.timeline
        self._log = log
        self._entries = log.entries.rows
        self._call = call
        self._rows = call.rows

    def require_none(self, withdrawals: Withdrawals) -> None:
        """Of a series' conflicts the earliest is refused, for the others may be only its lags."""
        conflicts = [
            *self._ambiguous(),
            *self._out_of_order(),
            *self._changed(),
            *self._late(),
            *self._changed_older(),
            *self._withdrawn(withdrawals),
        ]
        if not conflicts:
            return
        revisable, messages = rewinding.revisable(self._history), {}
        for series, time, message in sorted(conflicts, key=lambda conflict: conflict.time):
            if revisable is not None:
                is_beyond = time <= revisable.after[series]
                message += f" {revisable.limit(self._schema, series) if is_beyond else _TO_REVISE}"
            messages.setdefault(series, message)
        raise SeriesError.of(self._schema, messages)

    def _ambiguous(self) -> Iterator[_Conflict]:
        """Where equal rows occur, part of the newest time may be old rows or new ones."""
        log, call, rows = self._log, self._call, self._rows
        is_at_newest = rows.time == self._last_closed_time[rows.series]
        at = np.flatnonzero(call.has_entry & call.may_share_time & is_at_newest)
        if not at.size:
            return
        series = rows.series[at]
        logged = log.count_entries(self._entries.time == self._last_closed_time[log.entry_series])
        is_partial = np.bincount(series, minlength=log.series_count) < logged
        at = at[is_partial[series] & ties.has_equal_rows(log, series)]
        for own in by_series(rows, at):
            yield self._conflict(
                own[0],
                "cannot be told from one given before, for rows of this series can be equal",
                "give all the rows of that time together, the earlier ones too.",
            )

    def _out_of_order(self) -> Iterator[_Conflict]:
        """A new row must follow all its series' rows but those that only ask for a forecast."""
        call, rows = self._call, self._rows
        closed = self._last_closed_time[rows.series]
        cursor_time = self._position.cursor.time[self._timeline.sequence(rows.series)]
        reached = np.maximum(closed, cursor_time)
        joins_wrongly = call.is_new & (rows.time == closed)
        if joins_wrongly.any():
            joins_wrongly &= ~call.may_share_time | self._lacks_latest_rows()[rows.series]
        for row in self._earliest(joins_wrongly | (call.is_new & (rows.time < reached))):
            if rows.time[row] in self._entry_times[rows.series[row]]:
                could_join = rows.time[row] == closed[row] and not call.may_share_time[row]
                remedy = f"{_LEAVE_OUT} {IF_SHARED}" if could_join else _LEAVE_OUT
                yield self._conflict(row, _CHANGED.format("other features"), remedy)
            else:
                shown = self._show_time(reached[row])
                yield self._conflict(row, f"is out of order: the history has gone on to {shown}")

    def _changed(self) -> Iterator[_Conflict]:
        call = self._call
        differs = call.outcome_hash != self._entries.outcome_hash[call.entry]
        for row in self._earliest(call.has_entry & ~call.revises & call.has_target & differs):
            yield self._conflict(row, _CHANGED.format("another target or weight"))

    def _late(self) -> Iterator[_Conflict]:
        """A target is late once the state, or a target of its own series, is a delay past it."""
        at = np.flatnonzero(self._call.revises & self._call.has_target)
        if not at.size:
            return
        entries = ragged.select(self._entries, self._call.entry[at])
        series = self._rows.series[at]
        delay, cursor = self._timeline.delay, self._position.cursor
        last_time, last_step = self._log.last_target()
        if delay.is_time:
            stamp, last_stamp, cursor_stamp = entries.time, last_time, cursor.time
        else:
            stamp, last_stamp, cursor_stamp = entries.step, last_step, cursor.step
        reached = np.maximum(last_stamp[series], cursor_stamp[self._timeline.sequence(series)])
        ages = np.maximum(reached, stamp) - stamp
        is_closed = entries.number < self._history.closed_count
        is_waiting = np.isin(entries.number, self._position.waiting.number)
        is_late = (stamp <= self._timeline.horizons(stamp + ages)) | (is_closed & ~is_waiting)
        # A series' earliest row is the one that needs the longest delay.
        for row, *_ in by_series(self._rows, at[is_late]):
            age = ages[at.searchsorted(row)]
            if delay.is_time:
                needed = f"over {spelt(age / self._schema.per_second, Unit.TIME)}"
            else:
                needed = age + 1
            yield self._conflict(
                row,
                "has its target too late: later rows were forecast without it. It needs a delay of "
                f"{needed}, and the delay is {delay}",
                "fit again with that delay, or leave the target blank.",
            )

    def _changed_older(self) -> Iterator[_Conflict]:
        """An older row that brings a target must be known by its short hash.

        One that has none any more is known only if all the older rows of its series are given.
        """
        log, rows = self._log, self._rows
        at = np.flatnonzero(self._call.is_older)
        if not at.size:
            return
        at = at[np.lexsort((rows.time[at], rows.series[at]))]
        series, time = rows.series[at], rows.time[at]
        feature_hash, outcome_hash = self._call.feature_hash[at], self._call.outcome_hash[at]
        counts, sums = totals(series, time, feature_hash, outcome_hash, log.series_count)
        has_all_older = counts == log.older_count
        adds_up = has_all_older & (sums == log.older_sums).all(axis=1)
        is_known = log.has_short_hashes(series, row_hashes.short(time, feature_hash, outcome_hash))
        is_unknown = ~is_known & (outcome_hash != BLANK) & ~adds_up[series]
        if not is_unknown.any():
            return

        as_blank = row_hashes.short(time, feature_hash, np.full_like(outcome_hash, BLANK))
        was_blank = log.has_short_hashes(series, as_blank)
        follows_known = ragged.latest(is_known | was_blank, counts) >= 0
        had_short_hash = follows_known | (log.forgotten_count[series] == 0)
        unknown = np.flatnonzero(is_unknown)
        for own in np.split(unknown, np.flatnonzero(np.diff(series[unknown])) + 1):
            if not (changed := own[had_short_hash[own]]).size:
                yield self._too_old(at[own], has_all_older[series[own[0]]])
            elif was_blank[changed[0]]:
                yield self._conflict(at[changed[0]], "has its target far too late")
            else:
                yield self._conflict(at[changed[0]], "is not as it was given before")

    def _too_old(self, at: Integers, has_all_older: bool) -> _Conflict:
        """Name the span of some rows of one series that have no short hashes any more."""
        series, (time, last_time) = self._rows.series[at[0]], self._rows.time[at[[0, -1]]]
        if last_time == time:
            problem = "differs from the history, or is too old to be compared with it"
            return self._conflict(at[0], problem)
        if has_all_older:
            problem = "are too old to be told apart, but one of them is not as it was given before"
        else:
            problem = "differ from the history, or are too old to be compared with it"
        rows_from = self._schema.row(series, time).replace("row at", "rows from", 1)
        return _Conflict(
            series,
            time,
            f"{rows_from} up to {self._show_time(last_time)} {problem}; leave them out, or fit "
            "again on the corrected history.",
        )

    def _withdrawn(self, withdrawals: Withdrawals) -> Iterator[_Conflict]:
        for series, time, how in withdrawals.found():
            yield _Conflict(
                series,
                time,
                f"{self._schema.row(series, time)} {how}; put it back, give only later rows, or "
                "fit again on the corrected history.",
            )

    @cached_property
    def _entry_times(self) -> list[Integers]:
        return np.split(self._entries.time, self._log.entries.counts.cumsum()[:-1])

    @cached_property
    def _last_closed_time(self) -> Int[np.ndarray, " series"]:
        """Each series' latest time, leaving out the rows that only ask for a forecast."""
        entries = self._entries
        is_closed = (entries.number < self._history.closed_count) | (entries.outcome_hash != BLANK)
        return entries.time[self._log.last_entry(is_closed)]

    def _lacks_latest_rows(self) -> Bool[np.ndarray, " series"]:
        """Tell which series the call repeats in part, without all the rows of their latest time.

        A row that seems to join that time is then one of its rows with other features.
        """
        log, entries = self._log, self._entries
        is_given = np.zeros(len(entries.time), bool)
        is_given[self._call.entry[self._call.has_entry]] = True
        is_latest = entries.time == self._last_closed_time[log.entry_series]
        has_target = entries.outcome_hash != BLANK
        repeated = log.count_entries(has_target & is_given)
        lacking = log.count_entries(has_target & ~is_given & is_latest)
        return (repeated > 0) & (lacking > 0)

    def _earliest(self, flags: Flags) -> list[int]:
        """Find each series' earliest row that is flagged."""
        return [int(own[0]) for own in by_series(self._rows, np.flatnonzero(flags))]

    def _conflict(self, row: int, problem: str, remedy: str = _LEAVE_OUT) -> _Conflict:
        series, time = self._rows.series[row], self._rows.time[row]
        return _Conflict(series, time, f"{self._schema.row(series, time)} {problem}; {remedy}")

    def _show_time(self, time: int) -> str:
        assert self._schema.clock is not None
        return self._schema.clock.show(time)
