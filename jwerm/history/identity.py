"""Tells new rows from repeats and late targets. A row is identified by its series and its time."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.durations import Unit, spelt
from jwerm.data.rows import Rows, Schema
from jwerm.errors import InputError
from jwerm.history import row_hashes, ties
from jwerm.history.ledger import Ledger, totals
from jwerm.history.row_hashes import BLANK, Prints
from jwerm.history.withdrawals import Call, Withdrawals
from jwerm.online.timeline import Timeline, TimelineState

_CHANGED = " was given before with {}, and a row that has had a target cannot be changed"
_LEAVE_OUT = "leave it out, or fit again on the corrected history."
_IF_SHARED = "If rows may share a time, fit with shared_times=True."


class Sorted(NamedTuple):
    """What each row of a call is."""

    new: Flags
    older: Flags  # It has dropped out of the ledger's lines.
    revises: Flags  # Its line has no target, so the row takes the place of that one.
    same_as: Integers  # The first row of the call that is this same row.
    line: Integers  # The ledger's line for a row that it holds, or -1.
    blanked: Flags  # It has no target, but its line has.


class _Fault(NamedTuple):
    time: int
    error: InputError


class Identity:
    """Sorts the rows of one call, which are in an order in which they could be fed.

    Args:
        ledger: It has lines for the open rows too.
        moment: Where the state stands, before the open rows.
    """

    def __init__(
        self,
        ledger: Ledger,
        position: TimelineState,
        timeline: Timeline,
        schema: Schema,
        rows: Rows,
    ) -> None:
        self._ledger, self._position, self._timeline = ledger, position, timeline
        self._schema, self._rows = schema, rows
        self._features = row_hashes.of_features(rows.values[:, :-1], schema.added)
        self._outcome = row_hashes.of_outcomes(rows)
        self._recall_codes()

    def lines_of_old_rows(self) -> Integers:
        """For rows that are only to be predicted: the line that each already has, or -1."""
        old = self._rows.time <= self._ledger.newest[self._rows.series]
        return self._match(old)

    def sort(self, shared_times: bool | None, never_learnt: Reals) -> tuple[Rows, Sorted]:
        """The rows, with blanks filled that the call itself fills; and what each is.

        Of several faults the earliest is refused, for the others may be only its lags.
        """
        ledger, (same_as, shares) = self._ledger, self._merge_repeats(shared_times)
        rows, first = self._rows, same_as == np.arange(len(same_as))
        newest, may_share = ledger.newest[rows.series], shares[rows.series]
        old = first & (rows.time <= newest)
        line = self._with_revisions(self._match(old), old, may_share)
        begun = self._position.cursor.first_time[self._timeline.sequence(rows.series)]
        older = first & (line < 0) & (begun <= rows.time)
        older &= rows.time <= ledger.older_time[rows.series]
        new = first & (line < 0) & ~older

        before = ledger.lines.rows.outcome[line]
        revises, has_target = (line >= 0) & (before == BLANK), self._outcome != BLANK
        call = Call(rows, self._features, self._outcome, line, new, older)
        withdrawals = Withdrawals(ledger, call, never_learnt)
        faults = [
            self._twins((line >= 0) & may_share),
            self._misplaced(new, may_share, line),
            self._changed((line >= 0) & ~revises & has_target & (self._outcome != before)),
            self._late(np.flatnonzero(revises & has_target), line),
            self._changed_older(np.flatnonzero(older)),
            self._withdrawn(withdrawals),
        ]
        if found := [fault for fault in faults if fault is not None]:
            raise min(found, key=lambda fault: fault.time).error
        return rows, Sorted(new, older, revises, same_as, line, withdrawals.blanked)

    def _recall_codes(self) -> None:
        """A row whose code has since been declared, and so blanked, keeps the print that it had."""
        rows, (lines, counts) = self._rows, self._ledger.lines
        if not self._schema.missing.codes:
            return
        is_old = rows.time <= self._ledger.newest[rows.series]
        at = np.flatnonzero(is_old & ~is_complete(rows.values[:, :-1]))
        if not at.size:
            return
        series, time, features = rows.series[at], rows.time[at], rows.values[at, :-1]
        held = row_hashes.mixed(len(lines.time), ragged.owners(counts), lines.time, lines.features)
        for code in self._schema.missing.spellings:
            coded = row_hashes.of_features(np.nan_to_num(features, nan=code), self._schema.added)
            short = row_hashes.short(time, coded, self._outcome[at])
            known = np.isin(row_hashes.mixed(len(at), series, time, coded), held)
            known |= self._ledger.has_short_prints(series, short)
            self._features[at[known]] = coded[known]

    def _merge_repeats(self, shared_times: bool | None) -> tuple[Integers, Flags]:
        """Each row's first appearance in the call, and which series' rows may share a time."""
        rows, heads = self._rows, ties.heads_of(self._rows)
        bearer, distinct = (
            ties.bearers(heads, self._outcome),
            self._features != self._features[heads],
        )
        conflicts = (self._outcome != BLANK) & (self._outcome != self._outcome[bearer])
        shares = np.full(self._schema.count, bool(shared_times))
        if shared_times is None:
            shares = ties.is_common(
                self._ledger, rows, distinct if self._schema.width else conflicts
            )
        # A history's first rows may differ at one time, as in a backtest, and be given again.
        apart = shares[rows.series] | (rows.time <= self._ledger.newest[rows.series]) & (
            self._ledger.tied[rows.series] > 0
        )
        if shared_times is None and not self._ledger.rows.any():
            apart |= np.isin(heads, heads[distinct | conflicts])
        if (wrong := np.flatnonzero((distinct | conflicts) & ~apart)).size:
            raise InputError(
                f"{self._name(wrong[0])} is given twice, with different values; keep one. "
                + _IF_SHARED
            )
        own = np.arange(len(heads))
        self._rows, self._outcome = ragged.select(
            (rows, self._outcome), np.where(apart, own, bearer)
        )
        return np.where(apart, own, heads), shares

    def _match(self, old: Flags) -> Integers:
        """Equal rows are paired first, in order, and then those whose features alone are equal."""
        rows, (lines, counts) = self._rows, self._ledger.lines
        line, at = np.full(len(old), -1), np.flatnonzero(old)
        if not at.size:
            return line
        since = np.full(len(counts), np.iinfo(np.int64).max)
        np.minimum.at(since, rows.series[at], rows.time[at])
        owners = ragged.owners(counts)
        free = np.flatnonzero(lines.time >= since[owners])
        at = at[rows.time[at] >= self._ledger.older_time[rows.series[at]]]
        for width in 4, 3:
            self._pair(line, at, free, width)
            at, free = at[line[at] < 0], np.setdiff1d(free, line)
        return line

    def _with_revisions(self, line: Integers, old: Flags, may_share: Flags) -> Integers:
        """Let the rows that are left take the lines at their times that have no target.

        Where rows share times, one may instead be a further row. It is taken for a revision if the
        call gives that time again: it repeats some of its rows, or has as many as it had.
        """
        rows, (lines, counts) = self._rows, self._ledger.lines
        if not (at := np.flatnonzero(old & (line < 0))).size:
            return line
        owners, line = ragged.owners(counts), line.copy()
        held = row_hashes.mixed(len(owners), owners, lines.time)
        given = row_hashes.mixed(len(line), rows.series, rows.time)
        free = np.setdiff1d(np.flatnonzero(np.isin(held, given[at]) & (lines.number >= 0)), line)
        is_blank, own = lines.outcome[free] == BLANK, given[at]
        is_again = np.isin(own, given[line >= 0]) | (
            _times_in(own, given) >= _times_in(own, held[free])
        )
        is_again &= ~np.isin(own, held[free[~is_blank]])
        self._pair(line, at[is_again | ~may_share[at]], free[is_blank], 2)
        return line

    def _pair(self, line: Integers, at: Integers, free: Integers, width: int) -> None:
        """Give rows the free lines that agree in so many of series, time, features and outcome."""
        lines, counts = self._ledger.lines
        places = defaultdict(list)
        keys = (ragged.owners(counts), lines.time, lines.features, lines.outcome)[:width]
        # A blank line is the likeliest to be meant, and the newest the least likely.
        free = free[np.lexsort((-free, lines.outcome[free] == BLANK))]
        for place, *key in zip(free.tolist(), *(k[free].tolist() for k in keys), strict=True):
            places[*key].append(place)
        keys = (self._rows.series, self._rows.time, self._features, self._outcome)[:width]
        for row, *key in zip(at.tolist(), *(k[at].tolist() for k in keys), strict=True):
            if places[*key]:
                line[row] = places[*key].pop()

    def _name(self, row: int) -> str:
        return self._schema.row(self._rows.series[row], self._rows.time[row])

    def _earliest(self, flags: Flags) -> int | None:
        at = np.flatnonzero(flags)
        return int(at[self._rows.time[at].argmin()]) if at.size else None

    def _fault(self, row: int, what: str, remedy: str = _LEAVE_OUT) -> _Fault:
        return _Fault(self._rows.time[row], InputError(f"{self._name(row)}{what}; {remedy}"))

    def _changed(self, flags: Flags) -> _Fault | None:
        row = self._earliest(flags)
        return (
            None if row is None else self._fault(row, _CHANGED.format("another target or weight"))
        )

    def _withdrawn(self, withdrawals: Withdrawals) -> _Fault | None:
        if (row := withdrawals.earliest()) is None:
            return None
        error = InputError(
            f"{self._schema.row(row.series, row.time)}{row.how}, but a target cannot be withdrawn; "
            "put it back, give only later rows, or fit again on the corrected history."
        )
        return _Fault(row.time, error)

    def _misplaced(self, new: Flags, may_share: Flags, line: Integers) -> _Fault | None:
        """A new row must follow all its series' rows but those that only ask for a forecast."""
        rows, (lines, counts) = self._rows, self._ledger.lines
        closed = self._last_closed[rows.series]
        latest = np.maximum(
            closed, self._position.cursor.time[self._timeline.sequence(rows.series)]
        )
        if (joins := new & (rows.time == closed)).any():
            joins &= ~may_share | self._has_lost_rows(line)[rows.series]
        row = self._earliest(joins | new & (rows.time < latest))
        if row is None:
            return None
        if rows.time[row] in lines.time[ragged.owners(counts) == rows.series[row]]:
            could_join = rows.time[row] == closed[row] and not may_share[row]
            remedy = f"{_LEAVE_OUT} {_IF_SHARED}" if could_join else _LEAVE_OUT
            return self._fault(row, _CHANGED.format("other features"), remedy)
        shown = self._schema.clock and self._schema.clock.show(latest[row])
        return self._fault(row, f" is out of order: the history has gone on to {shown}")

    @property
    def _first_open(self) -> int:
        return int(self._position.known.sum()) + len(self._position.waiting.time)

    @cached_property
    def _last_closed(self) -> Integers:
        """Each series' latest time, the rows that only ask for a forecast apart."""
        lines, counts = self._ledger.lines
        is_closed = (lines.number < self._first_open) | (lines.outcome != BLANK)
        return lines.time[ragged.latest(is_closed, counts)[counts.cumsum() - 1]]

    def _has_lost_rows(self, line: Integers) -> Flags:
        """Tell which series the call repeats in part, without all of their latest time.

        A row that seems to join that time is then one of its rows with other features.
        """
        lines, counts = self._ledger.lines
        owners, is_given = ragged.owners(counts), np.zeros(len(lines.time), bool)
        is_given[line[line >= 0]] = True
        is_latest, has_target = lines.time == self._last_closed[owners], lines.outcome != BLANK
        repeats, lacks = has_target & is_given, has_target & ~is_given & is_latest
        return (ragged.sizes(owners[repeats], len(counts)) > 0) & (
            ragged.sizes(owners[lacks], len(counts)) > 0
        )

    def _twins(self, repeats: Flags) -> _Fault | None:
        """Where equal rows occur, part of the newest time may be old rows or new ones."""
        at = np.flatnonzero(repeats & (self._rows.time == self._last_closed[self._rows.series]))
        lines, counts = self._ledger.lines
        if not at.size:
            return None
        series, newest = self._rows.series[at], lines.time == self._last_closed.repeat(counts)
        had = np.add.reduceat(newest, ragged.starts(counts), dtype=np.int64)
        in_part = (np.bincount(series, minlength=len(counts)) < had)[series]
        if not (at := at[in_part & ties.has_twins(self._ledger, series)]).size:
            return None
        error = InputError(
            f"{self._name(at[0])} cannot be told from one given before, for rows of this series "
            "can be equal; give all the rows of that time together, the earlier ones too."
        )
        return _Fault(self._rows.time[at[0]], error)

    def _late(self, fills: Integers, line: Integers) -> _Fault | None:
        """A target is late once the state, or a target of its own series, is a delay past it."""
        if not fills.size:
            return None
        found, series = (
            ragged.select(self._ledger.lines.rows, line[fills]),
            self._rows.series[fills],
        )
        delay, cursor = self._timeline.delay, self._position.cursor
        time, step = self._ledger.last_answered()
        stamp, own, state = (
            (found.time, time, cursor.time) if delay.is_time else (found.step, step, cursor.step)
        )
        reached = np.maximum(own[series], state[self._timeline.sequence(series)])
        ages = np.maximum(reached, stamp) - stamp
        is_late = stamp <= self._timeline.horizons(stamp + ages)
        is_late |= (found.number < self._first_open) & ~np.isin(
            found.number, self._position.waiting.number
        )
        if not is_late.any():
            return None
        worst = np.where(is_late, ages, -1).argmax()
        needed = (
            f"over {spelt(ages[worst] / self._schema.per_second, Unit.TIME)}"
            if delay.is_time
            else ages[worst] + 1
        )
        what = (
            " has its target too late: later rows were forecast without it. It needs a delay of "
            f"{needed}, and the delay is {delay}"
        )
        fault = self._fault(
            fills[worst], what, "fit again with that delay, or leave the target blank."
        )
        return fault._replace(time=found.time[is_late].min())

    def _changed_older(self, at: Integers) -> _Fault | None:
        """An older row that brings a target must be known by its short print.

        One that has none any more is known only if all the older rows of its series are given.
        """
        ledger = self._ledger
        if not at.size:
            return None
        at = at[np.lexsort((self._rows.time[at], self._rows.series[at]))]
        series, time = self._rows.series[at], self._rows.time[at]
        features, outcome = self._features[at], self._outcome[at]
        counts, sums = totals(series, time, features, outcome, len(ledger.older))
        are_all = counts == ledger.older
        is_known = ledger.has_short_prints(series, row_hashes.short(time, features, outcome))
        adds_up = are_all & (sums == ledger.older_prints).all(axis=1)
        unknown = ~is_known & (outcome != BLANK) & ~adds_up[series]
        if not unknown.any():
            return None
        was_blank = ledger.has_short_prints(series, row_hashes.short(time, features, 0 * outcome))
        follows_known = ragged.latest(is_known | was_blank, counts) >= 0
        had_print = follows_known | (ledger.forgotten == 0)[series]
        if (changed := np.flatnonzero(unknown & had_print)).size:
            one = changed[time[changed].argmin()]
            what = (
                "has its target far too late" if was_blank[one] else "is not as it was given before"
            )
            return self._fault(at[one], f" {what}")
        first = np.flatnonzero(unknown)[time[unknown].argmin()]
        last = time[unknown & (series == series[first])].max()
        if last == time[first]:
            what = " differs from the history, or is too old to be compared with it"
            return self._fault(at[first], what)
        what = "differ from the history, or are too old to be compared with it"
        if are_all[series[first]]:
            what = "are too old to be told apart, but one of them is not as it was given before"
        until = self._schema.clock and self._schema.clock.show(last)
        span = self._name(at[first]).replace("row at", "rows from", 1)
        error = InputError(
            f"{span} up to {until} {what}; leave them out, or fit again on the corrected history."
        )
        return _Fault(time[first], error)


def _times_in(keys: Prints, others: Prints) -> Integers:
    """Count how often each key is among some others."""
    others = np.sort(others)
    return others.searchsorted(keys, side="right") - others.searchsorted(keys)
