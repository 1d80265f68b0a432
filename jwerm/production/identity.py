"""Tells new rows from repeats and late targets. A row is identified by its series and its time."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers
from jwerm.backtesting.timeline import Moment, Timeline
from jwerm.durations import Unit, spelt
from jwerm.errors import InputError
from jwerm.features.data import Arrivals, Schema
from jwerm.production import cautions, ties
from jwerm.production.ledger import BLANK, Ledger, prints, summary

_IF_SHARED = "If rows may share a time, fit with shared_times=True."


class Sorted(NamedTuple):
    new: Flags
    same_as: Integers  # The first row of the call that is this same row.
    line: Integers  # The ledger's line for a row that it holds, or -1.
    fills: Integers  # The rows that bring the target of such a line.
    cautions: list[str]


class Identity:
    """Sorts the rows of one call, which are in an order in which they could be fed."""

    def __init__(
        self, ledger: Ledger, moment: Moment, timeline: Timeline, schema: Schema, rows: Arrivals
    ) -> None:
        self._ledger, self._moment, self._timeline = ledger, moment, timeline
        self._schema, self._rows = schema, rows
        self._features, self._outcome = prints(rows)

    def lines_of_old_rows(self) -> Integers:
        """For rows that are only to be predicted: the line that each already has, or -1."""
        return self._match(self._rows.time <= self._ledger.newest[self._rows.series])

    def sort(self, shared_times: bool | None) -> tuple[Arrivals, Sorted]:
        """The rows, with blanks filled that the call itself fills; and what each is."""
        ledger, (same_as, shares) = self._ledger, self._merge_repeats(shared_times)
        rows, first = self._rows, same_as == np.arange(len(same_as))
        newest = ledger.newest[rows.series]
        line = self._match(first & (rows.time <= newest))
        begun = self._moment.hands.first_time[self._timeline.sequence(rows.series)]
        older = (
            first
            & (line < 0)
            & (rows.time <= ledger.older_time[rows.series])
            & (rows.time >= begun)
        )
        new = first & (line < 0) & ~older

        joins = (rows.time == newest) & shares[rows.series]
        self._refuse_changed(new & (rows.time <= newest) & ~joins)
        self._refuse_twins(joins & (line >= 0))
        if (early := np.flatnonzero(new & (rows.time < self._latest()))).size:
            raise self._out_of_order(early[0])
        before = np.where(line < 0, self._outcome, ledger.lines.rows.outcome[line])
        differs = (self._outcome != before) & (self._outcome != BLANK)
        if (changed := np.flatnonzero(differs & (before != BLANK))).size:
            raise self._changed(changed[0], "another target or weight")
        fills = np.flatnonzero(differs)
        self._refuse_late(fills, line[fills])
        return rows, Sorted(new, same_as, line, fills, self._check_older(older))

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
        """Equal rows are paired first, in order; then those whose features alone are equal."""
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
            places = defaultdict(list)
            keys = (owners, lines.time, lines.features, lines.outcome)[:width]
            # A blank line is the likeliest to be meant, and the newest the least likely.
            free = free[np.lexsort((-free, lines.outcome[free] == BLANK))]
            for place, *key in zip(free.tolist(), *(k[free].tolist() for k in keys), strict=True):
                places[*key].append(place)
            keys = (rows.series, rows.time, self._features, self._outcome)[:width]
            for row, *key in zip(at.tolist(), *(k[at].tolist() for k in keys), strict=True):
                if places[*key]:
                    line[row] = places[*key].pop()
            at, free = at[line[at] < 0], np.setdiff1d(free, line)
        return line

    def _latest(self) -> Integers:
        return self._moment.hands.time[self._timeline.sequence(self._rows.series)]

    def _name(self, row: int) -> str:
        return self._schema.row(self._rows.series[row], self._rows.time[row])

    def _changed(self, row: int, what: str) -> InputError:
        return InputError(
            f"{self._name(row)} was given before with {what}, and what was learnt cannot be "
            "changed; leave it out, or fit again on the corrected history."
        )

    def _out_of_order(self, row: int) -> InputError:
        clock = self._schema.clock
        return InputError(
            f"{self._name(row)} is out of order: the history has gone on to "
            f"{clock and clock.show(self._latest()[row])}. Leave it out, or fit again with it."
        )

    def _refuse_changed(self, unknown: Flags) -> None:
        for row in np.flatnonzero(unknown)[:1]:
            lines, counts = self._ledger.lines
            own = lines.time[ragged.owners(counts) == self._rows.series[row]]
            if self._rows.time[row] in own:
                error = self._changed(row, "other features")
                raise (
                    InputError(f"{error} {_IF_SHARED}")
                    if self._rows.time[row] == own[-1]
                    else error
                )
            raise self._out_of_order(row)

    def _refuse_twins(self, repeats: Flags) -> None:
        """Where equal rows occur, part of the newest time may be old rows or new ones."""
        at, (lines, counts) = np.flatnonzero(repeats), self._ledger.lines
        if not at.size:
            return
        series, newest = self._rows.series[at], lines.time == self._ledger.newest.repeat(counts)
        had = np.add.reduceat(newest, ragged.starts(counts), dtype=np.int64)
        in_part = (np.bincount(series, minlength=len(counts)) < had)[series]
        for row in at[in_part & ties.has_twins(self._ledger, series)][:1]:
            raise InputError(
                f"{self._name(row)} cannot be told from one given before, for rows of this series "
                "can be equal; give all the rows of that time together, the earlier ones too."
            )

    def _refuse_late(self, fills: Integers, lines: Integers) -> None:
        rows, found = self._rows, ragged.select(self._ledger.lines.rows, lines)
        late = np.flatnonzero(~np.isin(found.number, self._moment.waiting.number))
        if not late.size:
            return
        delay, hands = self._timeline.delay, self._moment.hands
        sequence = self._timeline.sequence(rows.series[fills[late]])
        ages = (
            hands.time[sequence] - found.time[late]
            if delay.is_time
            else hands.step[sequence] - found.step[late]
        )
        worst = ages.max()
        needed = (
            f"over {spelt(worst / self._schema.per_second, Unit.TIME)}"
            if delay.is_time
            else worst + 1
        )
        raise InputError(
            f"{self._name(fills[late[ages.argmax()]])} has its target too late: later rows were "
            f"forecast without it. It needs a delay of {needed}, and the delay is {delay}; "
            "fit again with that delay, or leave the target blank."
        )

    def _check_older(self, older: Flags) -> list[str]:
        """Rows that have dropped out of the ledger can be checked only all together."""
        ledger, rows = self._ledger, self._rows
        found = rows.series[older], rows.time[older], self._features[older], self._outcome[older]
        counts, blank, sums = summary(*found, len(ledger.older))
        features, outcomes = (sums != ledger.older_prints).T
        late, whole = blank < ledger.older_blank, counts == ledger.older
        wrong = (counts > ledger.older) | (
            whole & (features | late | (outcomes & (blank == ledger.older_blank)))
        )
        for at in np.flatnonzero(wrong)[:1]:
            fault = "has its target far too late" if late[at] else "is not as it was given before"
            raise InputError(
                f"{self._schema.row(at, ledger.older_time[at])}, or one before it, {fault}; leave "
                "those rows out, or fit again on the corrected history."
            )
        unchecked = older & ~whole[rows.series]
        return [
            *cautions.flagged(
                self._schema, rows, older, "is too old for its forecast to have been kept"
            ),
            *cautions.flagged(
                self._schema,
                rows,
                unchecked,
                "is too old to be compared with the history, and was passed over",
            ),
        ]
