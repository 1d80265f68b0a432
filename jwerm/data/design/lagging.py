"""The lagged features of a design, and the recent values that later rows need for theirs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.text import quote
from jwerm.data import spill
from jwerm.data.design.calendar import Calendar
from jwerm.data.design.eras import Era, Scope, scopes_of, split
from jwerm.data.design.frame import EARLIEST, LATEST, Earlier, SourceColumns, limits_of
from jwerm.data.design.lags import Lag
from jwerm.data.design.past import Back, LagRule, LagSource, Lookup, PastValues
from jwerm.data.design.recent import Recent, Rows
from jwerm.data.design.revisable import Changes, are_meant_as_given
from jwerm.data.refusals import SeriesError
from jwerm.data.rows import Schema
from jwerm.errors import InputError

_TOO_NEW = "falls within the delay", "the newest value known"
_IN_HOLE = "falls in a hole", "an earlier value"


@dataclass(frozen=True)
class Lagging:
    """The lags of a design.

    Attributes:
        recent: The lagged columns' values at each series' latest times.
    """

    lags: Sequence[Lag] = ()
    delay: Back = 1
    recent: Recent | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for column, _ in self.lags))

    @property
    def named(self) -> dict[str, tuple[int, Back]]:
        """Each lag's place among the columns and its length, by its name."""
        return {f"{c} lag {n}": (self.columns.index(c), n) for c, n in self.lags}

    @property
    def counts_time(self) -> bool:
        return any(isinstance(lag, str) for _, lag in self.lags)

    def made(
        self,
        frame: SourceColumns,
        schema: Schema,
        calendar: Calendar | None,
        eras: Sequence[Era],
        earlier: Earlier,
    ) -> tuple[dict[str, Reals], "Lagging", list[str], Changes]:
        """Give the lagged features, the next call's lagging, notes, and the revised values."""
        if not self.lags or not len(frame.target):
            return {name: np.empty(0) for name in self.named}, self, [], Changes.none()
        run = _LagMaker(self, frame, schema, calendar, eras, earlier)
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
        if run.crowded:
            notes.append(
                f"The calendar has too few periods for {run.crowded:,} of {rows:,} rows, which "
                "share one with the row before; their lags are those of that period."
            )
        if run.furthest > 1:
            notes.append(
                f"Some rows to forecast lie beyond the lags' values; to forecast {run.furthest:,} "
                "rows ahead as well as can be, give that as the delay."
            )
        return found, replace(self, recent=Recent(run.labels, run.kept())), notes, run.changes

    def again(
        self,
        series: Integers,
        time: Integers,
        schema: Schema,
        calendar: Calendar | None,
        eras: Sequence[Era],
    ) -> tuple[Integers, Reals]:
        """Find the rows that are among the recent ones, and give their lags as they now are."""
        assert self.recent is not None
        labels, past = self.recent
        up_to = ragged.count_up_to(past.time, past.counts, time, series)
        places = ragged.starts(past.counts)[series] + up_to - 1
        at = np.flatnonzero((up_to > 0) & (past.time[places] == time))
        made = np.empty((len(at), len(self.named)))
        for scope, rows in split(scopes_of(calendar, eras, labels), series[at], time[at]):
            lookup = self.lookup(past, schema, scope, places[at][rows])
            for place, (column, lag) in enumerate(self.named.values()):
                made[rows, place] = _values(past, scope, column, lookup.find(column, lag))
        return at, made

    def lookup(self, past: PastValues, schema: Schema, scope: Scope, places: Integers) -> Lookup:
        clock = schema.clock
        if clock and not scope.fills_holes:  # Version 1 also gave every day 24 hours.
            clock = type(clock)(clock.kind, clock.unit)
        return Lookup(past, LagRule(clock, scope.calendar, self.delay), places)


def _values(past: PastValues, scope: Scope, column: int, found: LagSource) -> Reals:
    source = found.source if scope.fills_holes else found.newest
    return np.where(source < 0, np.nan, past.values[source, column])


class _LagMaker:
    """Makes the lags of one call's rows, which may come a piece at a time."""

    def __init__(
        self,
        lagging: Lagging,
        frame: SourceColumns,
        schema: Schema,
        calendar: Calendar | None,
        eras: Sequence[Era],
        earlier: Earlier,
    ) -> None:
        self._lagging, self._frame, self._schema, self._earlier = lagging, frame, schema, earlier
        names, recent = lagging.columns, lagging.recent
        self._columns = [(frame.numbers | {frame.target_name: frame.target})[n] for n in names]
        self._lags = lagging.named
        self.labels = list(dict.fromkeys([*frame.labels, *(recent.labels if recent else [])]))
        self._scopes = scopes_of(calendar, eras, self.labels)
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
        self.furthest = self.crowded = 0
        self.changes = Changes.none()

    def first(self, at: slice) -> dict[str, Reals]:
        """Make those of the next rows of a first call."""
        new = self._rows(at)
        past, places = PastValues.of(*ragged.concatenate(new, self._carried))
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
        new = self._rows(slice(None))
        past, places, saved, was_saved = recent.joined(self.labels, new, self._replacing())
        names = np.array(self._lagging.columns)
        changed = ~np.isnan(saved) & (saved != past.values)
        # Whether a target has come late is for the forecaster to say.
        is_filled = was_saved[:, None] & np.isnan(saved) & ~np.isnan(past.values)
        changed |= is_filled & (names != self._frame.target_name)
        if changed.any():
            at, column = np.nonzero(changed & self._are_used(past))
            values = saved[at, column], past.values[at, column]
            series = ragged.owners(past.counts)[at]
            self.changes = Changes(series, past.time[at], names[column], *values)
            self._require_revisable(self.changes)
        self._gathered = [self._latest(past, self._times_kept).rows]
        return self._lagged(past, places, slice(None))

    def kept(self) -> PastValues:
        """Give what the lags of the next call need."""
        if len(self._gathered) == 1:
            series, time, values = self._gathered[0]
            return PastValues(np.bincount(series, minlength=len(self.labels)), time, values)
        past = self._latest(
            PastValues.of(*ragged.concatenate(*self._gathered))[0], self._times_kept
        )
        return past._replace(counts=np.pad(past.counts, (0, len(self.labels) - len(past.counts))))

    def _lookup(self, past: PastValues, scope: Scope, places: Integers) -> Lookup:
        return self._lagging.lookup(past, self._schema, scope, places)

    def _rows(self, at: slice) -> Rows:
        values = np.column_stack([own[at].astype(float) for own in self._columns])
        return np.asarray(self._frame.series[at]), self.time[at], values

    def _lagged(self, past: PastValues, places: Integers, at: slice) -> dict[str, Reals]:
        made = {name: np.empty(len(places)) for name in self._lags}
        in_hole = np.zeros(len(places), bool)
        for scope, rows in split(self._scopes, self._frame.series[at], self.time[at]):
            lookup = self._lookup(past, scope, places[rows])
            self.crowded += int(lookup.shares_period().sum())
            for name, (column, lag) in self._lags.items():
                found = lookup.find(column, lag)
                made[name][rows] = _values(past, scope, column, found)
                self.counts[name, *_TOO_NEW] += found.too_new.sum()
                self.counts[name, *_IN_HOLE] += found.in_hole.sum()
                in_hole[rows] |= found.in_hole
        asking = self._asking - (at.start or 0)
        if in_hole[asking[(asking >= 0) & (asking < len(places))]].any():
            self.furthest = int(np.bincount(self._frame.series[self._asking]).max())
        return made

    def _latest(self, past: PastValues, times: int) -> PastValues:
        """Keep what the lags of each series' latest so many times need."""
        oldest = ragged.starts(past.counts) + np.maximum(past.counts - times, 0)
        first, lags = np.full(len(past.counts), LATEST), list(self._lags.values())
        for scope in self._scopes:
            used = np.flatnonzero((past.counts > 0) & (scope.limits[: len(first)] > EARLIEST))
            if used.size:
                earliest = self._lookup(past, scope, oldest[used]).earliest(lags)
                first[used] = np.minimum(first[used], earliest)
        return past.since(first)

    def _replacing(self) -> Flags:
        """Tell which rows take the place of the saved ones, with their blank cells too."""
        frame, earlier = self._frame, self._earlier
        if earlier.revisable is None:
            return np.zeros(len(frame.target), bool)
        answered = limits_of(earlier.answered, self.labels)
        newest = np.append(earlier.newest, answered[len(earlier.newest) :])
        is_meant = are_meant_as_given(frame.series, self.time, frame.target, answered, newest)
        return is_meant & earlier.revisable.covers(frame.series, self.time)

    def _are_used(self, past: PastValues) -> Flags:
        """Tell which values a row with a target may have had as a lag."""
        answered, owners = self._earlier.answered, ragged.owners(past.counts)
        series = np.array([k for k, label in enumerate(self.labels) if label in answered], int)
        time = np.array([answered[self.labels[k]] for k in series], np.int64)
        known = ragged.count_up_to(past.time, past.counts, time, series)
        last = (ragged.starts(past.counts)[series] + known - 1)[known > 0]
        used = np.full((len(self.labels), len(self._columns)), -1)
        for scope, rows in split(self._scopes, owners[last], past.time[last]):
            lookup, own = self._lookup(past, scope, last[rows]), owners[last[rows]]
            for column, lag in self._lags.values():
                used[own, column] = np.maximum(used[own, column], lookup.find(column, lag).newest)
        return np.arange(len(owners))[:, None] <= used[owners]

    def _require_revisable(self, changes: Changes) -> None:
        revisable, schema = self._earlier.revisable, self._schema
        if revisable is not None:
            is_final = ~revisable.covers(changes.series, changes.time)
            changes = ragged.select(changes, np.flatnonzero(is_final))
        messages = {}
        for series, at in zip(*np.unique(changes.series, return_index=True), strict=True):
            messages[series] = (
                f"{schema.row(series, changes.time[at])} was given before with another "
                f"{quote(str(changes.column[at]))}, which later rows have as a lag; leave it out, "
                "or fit again on the corrected history."
            )
            if revisable is not None:
                messages[series] += f" {revisable.limit(schema, series)}"
        if messages:
            raise SeriesError.of(schema, messages)
