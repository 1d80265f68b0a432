"""Refuses a call whose rows contradict the history: changed, out of order, late or withdrawn."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags
from jwerm.common.durations import Unit, spelt
from jwerm.errors import InputError
from jwerm.history import row_hashes, ties
from jwerm.history.history import History
from jwerm.history.matching import IF_SHARED, MatchedRows
from jwerm.history.row_hashes import BLANK
from jwerm.history.row_log import RowLog, totals
from jwerm.history.withdrawals import Withdrawals

_CHANGED = "was given before with {}, and a row that has had a target cannot be changed"
_LEAVE_OUT = "leave it out, or fit again on the corrected history."


class _Conflict(NamedTuple):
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
        """Of several conflicts the earliest is refused, for the others may be only its lags."""
        checked = [
            self._ambiguous(),
            self._out_of_order(),
            self._changed(),
            self._late(),
            self._changed_older(),
            self._withdrawn(withdrawals),
        ]
        if conflicts := [conflict for conflict in checked if conflict is not None]:
            raise InputError(min(conflicts, key=lambda conflict: conflict.time).message)

    def _ambiguous(self) -> _Conflict | None:
        """Where equal rows occur, part of the newest time may be old rows or new ones."""
        log, call, rows = self._log, self._call, self._rows
        is_at_newest = rows.time == self._last_closed_time[rows.series]
        at = np.flatnonzero(call.has_entry & call.may_share_time & is_at_newest)
        if not at.size:
            return None
        series = rows.series[at]
        logged = log.count_entries(self._entries.time == self._last_closed_time[log.entry_series])
        is_partial = np.bincount(series, minlength=log.series_count) < logged
        at = at[is_partial[series] & ties.has_equal_rows(log, series)]
        if not at.size:
            return None
        return self._conflict(
            at[0],
            "cannot be told from one given before, for rows of this series can be equal",
            "give all the rows of that time together, the earlier ones too.",
        )

    def _out_of_order(self) -> _Conflict | None:
        """A new row must follow all its series' rows but those that only ask for a forecast."""
        call, rows = self._call, self._rows
        closed = self._last_closed_time[rows.series]
        cursor_time = self._position.cursor.time[self._timeline.sequence(rows.series)]
        reached = np.maximum(closed, cursor_time)
        joins_wrongly = call.is_new & (rows.time == closed)
        if joins_wrongly.any():
            joins_wrongly &= ~call.may_share_time | self._lacks_latest_rows()[rows.series]
        row = self._earliest(joins_wrongly | (call.is_new & (rows.time < reached)))
        if row is None:
            return None
        if rows.time[row] in self._entries.time[self._log.entry_series == rows.series[row]]:
            could_join = rows.time[row] == closed[row] and not call.may_share_time[row]
            remedy = f"{_LEAVE_OUT} {IF_SHARED}" if could_join else _LEAVE_OUT
            return self._conflict(row, _CHANGED.format("other features"), remedy)
        shown = self._show_time(reached[row])
        return self._conflict(row, f"is out of order: the history has gone on to {shown}")

    def _changed(self) -> _Conflict | None:
        call = self._call
        differs = call.outcome_hash != self._entries.outcome_hash[call.entry]
        row = self._earliest(call.has_entry & ~call.revises & call.has_target & differs)
        if row is None:
            return None
        return self._conflict(row, _CHANGED.format("another target or weight"))

    def _late(self) -> _Conflict | None:
        """A target is late once the state, or a target of its own series, is a delay past it."""
        at = np.flatnonzero(self._call.revises & self._call.has_target)
        if not at.size:
            return None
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
        if not is_late.any():
            return None
        latest = np.where(is_late, ages, -1).argmax()
        if delay.is_time:
            needed = f"over {spelt(ages[latest] / self._schema.per_second, Unit.TIME)}"
        else:
            needed = ages[latest] + 1
        conflict = self._conflict(
            at[latest],
            "has its target too late: later rows were forecast without it. It needs a delay of "
            f"{needed}, and the delay is {delay}",
            "fit again with that delay, or leave the target blank.",
        )
        return conflict._replace(time=entries.time[is_late].min())

    def _changed_older(self) -> _Conflict | None:
        """An older row that brings a target must be known by its short hash.

        One that has none any more is known only if all the older rows of its series are given.
        """
        log, rows = self._log, self._rows
        at = np.flatnonzero(self._call.is_older)
        if not at.size:
            return None
        at = at[np.lexsort((rows.time[at], rows.series[at]))]
        series, time = rows.series[at], rows.time[at]
        feature_hash, outcome_hash = self._call.feature_hash[at], self._call.outcome_hash[at]
        counts, sums = totals(series, time, feature_hash, outcome_hash, log.series_count)
        has_all_older = counts == log.older_count
        adds_up = has_all_older & (sums == log.older_sums).all(axis=1)
        is_known = log.has_short_hashes(series, row_hashes.short(time, feature_hash, outcome_hash))
        is_unknown = ~is_known & (outcome_hash != BLANK) & ~adds_up[series]
        if not is_unknown.any():
            return None

        as_blank = row_hashes.short(time, feature_hash, np.full_like(outcome_hash, BLANK))
        was_blank = log.has_short_hashes(series, as_blank)
        follows_known = ragged.latest(is_known | was_blank, counts) >= 0
        had_short_hash = follows_known | (log.forgotten_count[series] == 0)
        if (changed := np.flatnonzero(is_unknown & had_short_hash)).size:
            first = changed[time[changed].argmin()]
            if was_blank[first]:
                return self._conflict(at[first], "has its target far too late")
            return self._conflict(at[first], "is not as it was given before")

        first = np.flatnonzero(is_unknown)[time[is_unknown].argmin()]
        last_time = time[is_unknown & (series == series[first])].max()
        if last_time == time[first]:
            problem = "differs from the history, or is too old to be compared with it"
            return self._conflict(at[first], problem)
        if has_all_older[series[first]]:
            problem = "are too old to be told apart, but one of them is not as it was given before"
        else:
            problem = "differ from the history, or are too old to be compared with it"
        rows_from = self._schema.row(series[first], time[first]).replace("row at", "rows from", 1)
        return _Conflict(
            time[first],
            f"{rows_from} up to {self._show_time(last_time)} {problem}; leave them out, or fit "
            "again on the corrected history.",
        )

    def _withdrawn(self, withdrawals: Withdrawals) -> _Conflict | None:
        row = withdrawals.earliest()
        if row is None:
            return None
        return _Conflict(
            row.time,
            f"{self._schema.row(row.series, row.time)} {row.how}, but a target cannot be "
            "withdrawn; put it back, give only later rows, or fit again on the corrected history.",
        )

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

    def _earliest(self, flags: Flags) -> int | None:
        at = np.flatnonzero(flags)
        return int(at[self._rows.time[at].argmin()]) if at.size else None

    def _conflict(self, row: int, problem: str, remedy: str = _LEAVE_OUT) -> _Conflict:
        time = self._rows.time[row]
        return _Conflict(
            time, f"{self._schema.row(self._rows.series[row], time)} {problem}; {remedy}"
        )

    def _show_time(self, time: int) -> str:
        assert self._schema.clock is not None
        return self._schema.clock.show(time)
