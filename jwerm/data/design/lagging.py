"""The lagged features of a design, and the recent values that later rows need for theirs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.frame import Earlier, Frame
from jwerm.data.design.lags import Lag
from jwerm.data.design.past import Back, Lookup, Past, Rule
from jwerm.data.design.recent import Recent, Rows
from jwerm.data.rows import Schema
from jwerm.errors import InputError


class Era(NamedTuple):
    """Rows that were learnt under another calendar. If they are given again, they get its lags."""

    until: dict[str, int]  # The last of them in each series.
    calendar: Calendar | None
    fills_holes: bool = True  # Those of a version 1 file did not.


@dataclass(frozen=True)
class Lagging:
    """The lags of a design.

    Attributes:
        delay_counts_rows: The targets span several rows, so a hole does not make one known sooner.
        recent: The lagged columns' values at each series' latest times.
    """

    lags: Sequence[Lag] = ()
    delay: Back = 1
    delay_counts_rows: bool = False
    eras: Sequence[Era] = ()
    recent: Recent | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for column, _ in self.lags))

    @property
    def counts_time(self) -> bool:
        return any(isinstance(lag, str) for _, lag in self.lags)

    def made(
        self, frame: Frame, schema: Schema, calendar: Calendar | None, earlier: Earlier
    ) -> tuple[dict[str, Reals], "Lagging", list[str]]:
        """Give the lagged features, the lagging of the next call, and notes."""
        if not self.lags or not len(frame.target):
            return {f"{c} lag {n}": np.empty(0) for c, n in self.lags}, self, []
        run = _Run(self, frame, schema, calendar, earlier)
        rows = len(frame.target)
        if spill.holds(frame.target) and not self.recent:
            found = spill.several(
                map(run.first, spill.pieces(rows, run.time, 1 + len(self.lags) // 8))
            )
        else:
            found = run.later(self.recent) if self.recent else run.first(slice(None))
        notes = [
            f"{quote(name)} {what} in {count:,} of {rows:,} rows, where {instead} stands in."
            for (name, what, instead), count in run.counts.items()
            if count
        ]
        if run.furthest > 1:
            notes.append(
                f"Some rows to forecast lie beyond the lags' values; to forecast {run.furthest:,} "
                "rows ahead as well as can be, give that as the delay."
            )
        return found, replace(self, recent=Recent(run.labels, run.kept())), notes


class _Run:
    """Makes the lags of one call's rows, which may come a piece at a time."""

    def __init__(
        self,
        lagging: Lagging,
        frame: Frame,
        schema: Schema,
        calendar: Calendar | None,
        earlier: Earlier,
    ) -> None:
        self._lagging, self._frame, self._schema, self._earlier = lagging, frame, schema, earlier
        self._rule = Rule(schema.clock, calendar, lagging.delay, lagging.delay_counts_rows)
        names, recent = lagging.columns, lagging.recent
        self._columns = [(frame.numbers | {frame.target_name: frame.target})[n] for n in names]
        self._lags = {f"{c} lag {n}": (names.index(c), n) for c, n in lagging.lags}
        self.labels = list(dict.fromkeys([*frame.labels, *(recent.labels if recent else [])]))
        time = frame.time
        if time is None:
            time = spill.arange(len(frame.target), spill.holds(frame.target))
            time = time + recent.past.time.max() + 1 if recent else time
        self.time = time
        self._asking = spill.after_last(lambda own: ~np.isnan(own), frame.target, frame.series)
        self._times_kept = earlier.times_kept + np.bincount(frame.series[self._asking]).max(
            initial=0
        )
        none = np.empty(0, np.int64)
        self._carried: Rows = none, none, np.empty((0, len(names)))
        self._gathered = [self._carried]
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self.furthest = 0

    def first(self, at: slice) -> dict[str, Reals]:
        """Make those of the next rows of a first call."""
        new = self._rows(at)
        past, places = Past.of(*ragged.concatenate(new, self._carried))
        if self._earlier.times_kept > 1 and len(places) > len(past.time):
            raise InputError(
                "Rows of one series share a time, so later rows could not continue their lags; "
                "remove the repeats, name a panel's labels as the series, or leave out the lags."
            )
        self._gathered.append(new)
        if sum(len(own[1]) for own in self._gathered[1:]) > 2 * len(self._gathered[0][1]):
            is_whole = at == slice(None)
            self._gathered = [
                self._latest(past, self._times_kept).rows if is_whole else self.kept().rows
            ]
        if at != slice(None):
            self._carried = self._latest(past, 1).rows
        return self._lagged(past, places[: len(new[0])], at)

    def later(self, recent: Recent) -> dict[str, Reals]:
        """Make those of all the rows of a call that follows others."""
        past, places, changed, filled = recent.joined(self.labels, self._rows(slice(None)))
        # Whether a target has come too late is for the forecaster to say.
        changed |= filled & (np.array(self._lagging.columns) != self._frame.target_name)
        if changed.any():
            self._refuse_used(past, changed)
        self._gathered = [self._latest(past, self._times_kept).rows]
        places = places[: len(self._frame.target)]
        found = self._lagged(past, places, slice(None))
        for era in reversed(self._lagging.eras):
            if (at := np.flatnonzero(self._frame.up_to(era.until))).size:
                lookup = Lookup(past, self._rule_of(era), places[at])
                for name, (column, lag) in self._lags.items():
                    own = lookup.find(column, lag)
                    found[name][at] = _values(
                        past, column, own.source if era.fills_holes else own.newest
                    )
        return found

    def kept(self) -> Past:
        """Give what the lags of the next call need."""
        if len(self._gathered) == 1:
            series, time, values = self._gathered[0]
            return Past(np.bincount(series, minlength=len(self.labels)), time, values)
        past = self._latest(Past.of(*ragged.concatenate(*self._gathered))[0], self._times_kept)
        return past._replace(counts=np.pad(past.counts, (0, len(self.labels) - len(past.counts))))

    def _rule_of(self, era: Era) -> Rule:
        clock = self._rule.clock
        if clock and not era.fills_holes:  # Its days had 24 hours too.
            clock = type(clock)(clock.kind, clock.unit)
        return self._rule._replace(clock=clock, calendar=era.calendar)

    def _rows(self, at: slice) -> Rows:
        values = np.column_stack([own[at].astype(float) for own in self._columns])
        return np.asarray(self._frame.series[at]), self.time[at], values

    def _lagged(self, past: Past, places: np.ndarray, at: slice) -> dict[str, Reals]:
        lookup, made = Lookup(past, self._rule, places), {}
        start = at.start or 0
        asking = self._asking[(self._asking >= start) & (self._asking < start + len(places))]
        for name, (column, lag) in self._lags.items():
            found = lookup.find(column, lag)
            made[name] = _values(past, column, found.source)
            self.counts[name, "falls within the delay", "the newest value known"] += (
                found.too_new.sum()
            )
            self.counts[name, "falls in a hole", "an earlier value"] += found.in_hole.sum()
            if found.in_hole[asking - start].any():
                self.furthest = int(np.bincount(self._frame.series[self._asking]).max())
        return made

    def _latest(self, past: Past, times: int) -> Past:
        """Keep what the lags of each series' latest so many times need."""
        used = np.flatnonzero(past.counts)
        oldest = (ragged.starts(past.counts) + np.maximum(past.counts - times, 0))[used]
        rules = [self._rule, *map(self._rule_of, self._lagging.eras)]
        first, lags = np.zeros_like(past.counts), list(self._lags.values())
        first[used] = np.min([Lookup(past, rule, oldest).earliest(lags) for rule in rules], axis=0)
        return past.since(first)

    def _refuse_used(self, past: Past, changed: Flags) -> None:
        """Refuse a change to a value that a row with a target has had as a lag."""
        answered, owners = self._earlier.answered, ragged.owners(past.counts)
        series = np.array([k for k, label in enumerate(self.labels) if label in answered], int)
        time = np.array([answered[self.labels[k]] for k in series], np.int64)
        known = ragged.count_up_to(past.time, past.counts, time, series)
        series, last = (
            series[known > 0],
            (ragged.starts(past.counts)[series] + known - 1)[known > 0],
        )
        lookup, used = (
            Lookup(past, self._rule, last),
            np.full((len(self.labels), len(self._columns)), -1),
        )
        for column, lag in self._lags.values():
            used[series, column] = np.maximum(used[series, column], lookup.find(column, lag).newest)
        if (cells := np.argwhere(changed & (np.arange(len(owners))[:, None] <= used[owners]))).size:
            at, column = cells[0]
            raise InputError(
                f"{self._schema.row(owners[at], past.time[at])} was given before with another "
                f"{quote(self._lagging.columns[column])}, which later rows have as a lag; leave it "
                "out, or fit again on the corrected history."
            )


def _values(past: Past, column: int, places: np.ndarray) -> Reals:
    return np.where(places < 0, np.nan, past.values[places, column])
