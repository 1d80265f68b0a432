"""Tells new rows from repeats and late targets. A row is identified by its series and its time."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers
from jwerm.backtesting.timeline import Moment, Timeline
from jwerm.durations import Unit, spelt
from jwerm.errors import InputError
from jwerm.features.data import Arrivals, Schema
from jwerm.production.ledger import BLANK, Ledger, prints, whole_prints


class Sorted(NamedTuple):
    new: Flags
    same_as: Integers  # The first row of the call that is this same row.
    line: Integers  # The ledger's line for a row that it holds, or -1.
    fills: Integers  # The rows that bring the target of such a line.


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

    def sort(self) -> tuple[Arrivals, Sorted]:
        """The rows, with blanks filled that the call itself fills; and what each is."""
        ledger, same_as = self._ledger, self._merge_repeats()
        rows, first = self._rows, same_as == np.arange(len(same_as))
        newest = ledger.newest[rows.series]
        line = self._match(first & (rows.time <= newest))
        older = first & (line < 0) & (rows.time <= ledger.older_time[rows.series])
        new = first & (line < 0) & ~older

        joins = (rows.time == newest) & (ledger.tied[rows.series] > 0)
        self._refuse_changed(new & (rows.time <= newest) & ~joins)
        if (early := np.flatnonzero(new & (rows.time < self._latest()))).size:
            raise self._out_of_order(early[0])
        before = np.where(line < 0, self._outcome, ledger.lines.rows.outcome[line])
        differs = (self._outcome != before) & (self._outcome != BLANK)
        if (changed := np.flatnonzero(differs & (before != BLANK))).size:
            raise self._changed(changed[0], "another target or weight")
        fills = np.flatnonzero(differs)
        self._refuse_late(fills, line[fills])
        self._check_older(older)
        return rows, Sorted(new, same_as, line, fills)

    def _merge_repeats(self) -> Integers:
        """Where rows share a time for other reasons, equal rows are separate rows."""
        rows, same_as = self._rows, np.arange(len(self._features))
        order = np.lexsort((rows.time, rows.series))
        opens = (np.diff(rows.time[order], prepend=0) != 0) | (
            np.diff(rows.series[order], prepend=-1) != 0
        )
        if opens.all():
            return same_as
        heads = np.empty_like(order)
        heads[order] = order[opens][opens.cumsum() - 1]
        bearer = same_as.copy()  # For each head, a row of its time that has a target.
        bearer[heads[self._outcome != BLANK]] = np.flatnonzero(self._outcome != BLANK)
        other_target = (self._outcome != BLANK) & (self._outcome != self._outcome[bearer[heads]])
        other_features = self._features != self._features[heads]

        tied = self._ledger.tied > 0
        clash, begun = other_features | other_target, (self._moment.hands.step >= 0).any()
        if not begun or not self._schema.width:
            tied[rows.series[clash]] = True
        elif self._schema.series is None or self._schema.many_targets:
            tied[rows.series[other_features]] = True
        tied |= tied.any()
        if (wrong := np.flatnonzero(clash & ~tied[rows.series])).size:
            raise InputError(
                f"{self._name(wrong[0])} is given twice, with different values; keep one."
            )
        if tied.any():
            return same_as
        self._rows, self._outcome = ragged.select((rows, self._outcome), bearer)
        return heads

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
                raise self._changed(row, "other features")
            raise self._out_of_order(row)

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

    def _check_older(self, older: Flags) -> None:
        """Rows that have dropped out of the ledger can be checked only all together."""
        ledger, (_, time, series, *_) = (
            self._ledger,
            ragged.select(self._rows, np.flatnonzero(older)),
        )
        counts, total = np.bincount(series, minlength=len(ledger.older)), 0 * ledger.older_print
        np.add.at(total, series, whole_prints(time, self._features[older], self._outcome[older]))
        wrong = (counts > ledger.older) | ((counts == ledger.older) & (total != ledger.older_print))
        for at in np.flatnonzero(wrong)[:1]:
            raise InputError(
                f"{self._schema.row(at, ledger.older_time[at])}, or one before it, is not as it "
                "was given before; leave those rows out, or fit again on the corrected history."
            )
        if (unchecked := counts * (counts < ledger.older)).any():
            at = unchecked.argmax()
            warnings.warn(
                f"{self._schema.row(at, time[series == at].max())} and others ({unchecked.sum():,} "
                "in all) are too old to be compared with the history, and were passed over.",
                stacklevel=6,
            )
