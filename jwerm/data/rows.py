"""A checked table, handed to a sweep in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self, SupportsIndex, SupportsInt, TypeAlias

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.buffers import padded, power_of_two, roomy
from jwerm.common.ragged import Index
from jwerm.data import spill
from jwerm.data.columns import Columns
from jwerm.data.missing import NOTHING_DECLARED, Missing
from jwerm.data.times import Clock
from jwerm.errors import InputError, TooFewRowsError

if TYPE_CHECKING:
    import pandas as pd

# The mixer squares products of errors, so fourth powers must fit in float64 with room to spare.
LARGEST, SMALLEST = 1e50, 1e-50
_ROWS_IN_TILE = 4096

Label: TypeAlias = str | float


@dataclass(frozen=True)
class Schema:
    """What a history is made of. Later rows are read to match."""

    width: int
    names: tuple[str, ...] | None  # Of the features.
    clock: Clock | None = None
    series: tuple[str, ...] | None = None  # The names of a panel's series, or of many targets.
    many_targets: bool = False
    # The arguments that named a column of X, and its name. A key of several has a pair for each.
    columns: tuple[tuple[str, str], ...] = ()
    weighted: tuple[str, ...] = ()  # The kinds of row weight that were given.
    target_name: str | None = None
    missing: Missing = NOTHING_DECLARED
    added: int = 0  # How many of the features, the last ones, came after the first rows.
    # The fewest seconds between two times of the first rows, or 0 if they do not tell.
    spacing: float = field(default=0.0, compare=False)
    # Whether the times came from an index and nothing depends on them, so later rows may lack them.
    is_time_optional: bool = field(default=False, compare=False)
    # That of one row's features, if X has more than two axes. They are read flattened.
    shape: tuple[int, ...] | None = None
    # If the targets are labels, each is held as its place among these.
    classes: tuple[Label, ...] | None = None
    # The places of the levels of categories and of the calendar terms, which shift the intercept.
    shifts: tuple[int, ...] = field(default=(), compare=False)

    @property
    def table_width(self) -> int:
        """How many features a model may keep a matrix of."""
        return 0 if self.shape else self.width

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{j}" for j in range(self.width))

    @property
    def count(self) -> int:
        """How many series there are."""
        return 1 if self.series is None else len(self.series)

    @property
    def per_second(self) -> int:
        return self.clock.per_second if self.clock else 0

    @property
    def named(self) -> dict[str, tuple[str, ...]]:
        """The columns that each argument named."""
        pairs = self.columns
        return {role: tuple(name for own, name in pairs if own == role) for role, _ in pairs}

    def without_times(self) -> Self:
        return replace(self, clock=None, spacing=0.0, is_time_optional=False)

    def row(self, series: SupportsIndex, time: SupportsInt) -> str:
        """Name a row for a message."""
        when = self.clock.show(time) if self.clock else time
        kind = "target" if self.many_targets else "series"
        return f"The row at {when}" + (f" of {kind} {self.series[series]!r}" if self.series else "")


class Rows(NamedTuple):
    """Rows in an order in which they may be fed."""

    values: Reals  # Features, then the target, with NaN for whatever is not finite.
    time: Integers  # Ticks. Without times it is None, until a timeline has counted the rows.
    series: Integers
    weights: Reals  # For training,
    score_weights: Reals  # and for scoring and choosing.


@dataclass(frozen=True)
class Data:
    """A table that is read a block at a time, so that it is never copied whole.

    With K targets, each row of the input counts as K rows, one of each series.
    """

    features: Columns
    target: Columns
    schema: Schema
    time: Integers | None = None
    series: Integers | None = None
    weights: Reals | None = None
    score_weights: Reals | None = None
    series_labels: list | None = None  # As they were given.
    order: Integers | None = None  # The rows in the order of the sweep, if that is another.
    abreast: int = 1  # How many series move forward side by side in that order.
    design: Reals | None = None  # If given, rows hold a place in it instead of their features.
    is_spilled: bool = False  # Its columns lie in temporary files, and so should its outputs.
    local: Integers | None = None  # The wall-clock times that rows showed, if no zone tells them.
    lags: tuple[str, ...] = ()  # The names of the features that are lags.

    def __len__(self) -> int:
        return self.target.rows * self.target.width

    @property
    def index(self) -> "pd.Index | None":
        return self.target.index if self.features.index is None else self.features.index

    @cached_property
    def counts(self) -> Integers:
        """How many rows each series has."""
        if self.series is None:
            return np.array([len(self)])
        count = partial(np.bincount, minlength=self.schema.count)
        return sum(spill.each(count, self.series), count(self.series[:0]))

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Reshape an output to have the rows first, and an axis for the targets if many."""
        axes = [self.target.rows]
        if self.schema.many_targets:
            axes.append(self.target.width)
        return values.reshape(*axes, *values.shape[1:])

    def without_values(self) -> Self:
        """Drop the values, so that a result does not hold on to the user's table."""
        nothing = np.broadcast_to(np.nan, (self.target.rows, self.target.width))
        target = Columns("y", nothing, self.target.rows)
        return replace(
            self, features=Columns("X", (), self.target.rows), target=target, design=None
        )

    def arranged(self, by_time: bool) -> Self:
        """Arrange the rows by time, or else series after series. Ties keep their order."""
        if self.schema.many_targets and not by_time:
            return self._tiled()
        by_time |= self.series is None
        order, time, series = None, self.time, None if by_time else self.series
        if time is not None and not spill.ascends(time, series):
            order = spill.argsort(time)
        if series is not None:
            series = series if order is None else spill.take(series, order)
            if not spill.ascends(series):
                grouped = spill.by_series(series)
                order = grouped if order is None else spill.take(order, grouped)
        return replace(self, order=order, abreast=self.schema.count if by_time else 1)

    def ending_with(self, last: Flags) -> Self:
        """Move some rows of the input to the end of the sweep, and otherwise keep its order."""
        flags = last if self.order is None else spill.take(last, self.order)
        if spill.ascends(flags):
            return self
        order = spill.arange(len(self), self.is_spilled) if self.order is None else self.order
        parts = (
            order[at][flags[at] == is_last]
            for is_last in (False, True)
            for at in spill.pieces(len(self))
        )
        return replace(self, order=spill.joined(parts, self.is_spilled))

    def swept(self) -> Self:
        """Spilled rows copied in the order of the sweep, or each block would touch all pages."""
        if self.order is None or not self.is_spilled:
            return self
        order: Integers = self.order

        def copied(columns: Columns) -> Columns:
            own = (spill.take(columns.column(j), order) for j in range(columns.width))
            return replace(columns, values=tuple(own))

        names = "time", "series", "weights", "score_weights"
        rest = {n: spill.take(v, order) for n in names if (v := getattr(self, n)) is not None}
        features, target = copied(self.features), copied(self.target)
        return replace(self, features=features, target=target, order=None, **rest)

    def with_one_design(self) -> Self:
        """Keep the features once, so that many targets do not each carry a copy."""
        if not (self.schema.many_targets and self.features.width):
            return self
        table = np.pad(self._table(slice(None), targets=False), ((1, 0), (0, 0)))
        return replace(self, design=padded(table, power_of_two(len(table))))

    def _tiled(self) -> Self:
        """Sweep target after target through one stretch of time, then through the next.

        A block then holds several targets on the same rows, which can share their factorisation.
        """
        count, rows = self.target.width, np.arange(self.target.rows)
        cuts = rows[_ROWS_IN_TILE::_ROWS_IN_TILE]
        if self.time is not None:
            time = self.time[::count]
            rows = time.argsort(kind="stable")
            cuts = time[rows].searchsorted(time[rows[cuts]])
        tiles = [
            (tile * count + np.arange(count)[:, None]).ravel() for tile in np.split(rows, cuts)
        ]
        return replace(self, order=np.concatenate(tiles), abreast=count if len(cuts) else 1)

    def at(self, run: slice) -> Index:
        """Tell where a run of the sweep's rows lies in the input."""
        return run if self.order is None else self.order[run]

    def read(self, at: Index) -> Rows:
        values = self._values(at)
        ones, zeros = np.ones(len(values)), np.zeros(len(values), np.int64)
        return Rows._make(
            (
                values,
                None if self.time is None else self.time[at],
                zeros if self.series is None else self.series[at],
                ones if self.weights is None else self.weights[at],
                ones if self.score_weights is None else self.score_weights[at],
            )
        )

    def blocks(self, size: int) -> Iterator[slice]:
        """Yield runs of about ``size`` rows that split no time, and few series."""
        start, size = 0, -(-size // self.abreast) * self.abreast
        ends = self.counts.cumsum() if self.abreast == 1 else np.array([len(self)])
        while start < len(self):
            stop = min(start + size, len(self))
            whole = ends[max(ends.searchsorted(stop, side="right") - 1, 0)]
            stop = int(whole) if start + size // 2 < whole < stop else stop
            while self.time is not None and stop < len(self):
                ahead = self.time[self.at(slice(stop - 1, stop + 4096))]
                stop += (same := int(np.append(ahead[1:] == ahead[0], False).argmin()))
                if same < 4096:
                    break
            spill.release()
            yield slice(start, stop)
            start = stop

    def first_target(self, test: Callable[[Reals], Flags]) -> int | None:
        """Give the place of the first target that passes a test, if any does."""
        return spill.first(test, self.targets)

    def require_scale(self) -> None:
        """Refuse values that are too small, if there are rows enough to tell."""
        if self.target.rows > 30:
            self._survey(0)

    def require_rows(self, needed: int, in_all: int, purpose: str) -> None:
        """Check every value, and that there are ``in_all`` rows with ``needed`` complete ones."""
        complete, peak = self._survey(needed)
        if len(self) and np.isnan(peak[self.features.width :]).all():
            raise InputError(
                f"{self._place(len(peak) - 1)} has no usable value: all are missing. Give a target."
            )
        if len(self) and (empty := np.flatnonzero(np.isnan(peak[: self.features.width]))).size:
            if (name := self.schema.labels[empty[0]]) in self.lags:
                raise TooFewRowsError(
                    f"Too few rows: none has a value so far before it that {name!r} could be made. "
                    "Choose a shorter lag, or give a longer history."
                )
            raise InputError(
                f"{self._place(empty[0])} has no usable value, so no row is complete; leave it out."
            )
        for name, weights in ("sample_weight", self.weights), ("score_weight", self.score_weights):
            if weights is not None and len(self) and not any(spill.each(np.any, weights)):
                raise InputError(f"{name} is zero in every row; give some rows weight.")
        if len(self) < in_all:
            raise TooFewRowsError(
                f"Too few rows: there are {len(self):,}, and {purpose} needs at least {in_all:,}. "
                "Give a longer history."
            )
        if complete < needed:
            raise TooFewRowsError(
                f"Too few rows: {complete:,} of {len(self):,} have no missing value, and {purpose} "
                f"needs {needed:,}. Fill the gaps, or leave out the columns that have most."
            )

    def _survey(self, needed: int) -> tuple[int, Reals]:
        """Count the complete rows up to ``needed``, and give each column's peak, or NaN."""
        complete, peak = 0, np.full(self.features.width + self.target.width, np.nan)
        size = max((1 << 16) // len(peak), 1)
        # The first few rows usually settle it.
        cuts = range(min(needed + 1, size), self.target.rows, size)
        for start, stop in pairwise([0, *cuts, None]):
            spill.release()
            settled = complete >= needed and (peak >= SMALLEST).all() and self._is_bounded
            if settled or not len(rows := self._table(slice(start, stop))):
                break
            if complete < needed:
                features, targets = rows[:, : self.features.width], rows[:, self.features.width :]
                complete += np.count_nonzero(~np.isnan(targets[is_complete(features)]))
            # A column that is large enough needs no more looks.
            peak = np.fmax(peak, np.abs(rows[0]))
            unsure = ~(peak >= SMALLEST)
            peak[unsure] = np.fmax(peak[unsure], np.fmax.reduce(np.abs(rows[:, unsure])))
        if (tiny := np.flatnonzero((peak > 0) & (peak < SMALLEST))).size:
            raise InputError(
                f"{self._place(tiny[0])} never exceeds {peak[tiny[0]]:.3g}, which is too small to "
                f"compute with; rescale it to at least {SMALLEST:g}."
            )
        return int(complete), peak

    @property
    def _is_bounded(self) -> bool:
        return max(self.features.magnitude, self.target.magnitude) <= LARGEST

    def _place(self, column: int) -> str:
        width = self.features.width
        return self.features.place(column) if column < width else self.target.place(column - width)

    @cached_property
    def targets(self) -> Reals:
        runs = spill.pieces(self.target.rows) if self.is_spilled else [slice(self.target.rows)]
        return spill.joined(
            (self._table(at, features=False) for at in runs), self.is_spilled
        ).ravel()

    def _values(self, at: Index) -> Reals:
        if not self.schema.many_targets:
            if not isinstance(at, slice) or self.series is not None:
                return self._table(at)
            # Some rows before the block are read too, so that it joins those held without a copy.
            start, stop, _ = at.indices(len(self))
            margin = min(start, (stop - start) // 16)
            return self._table(slice(start - margin, stop))[margin:]
        places = np.r_[at] if isinstance(at, slice) else at
        rows = places // self.target.width
        first = rows.min(initial=self.target.rows)
        table = self._table(slice(first, rows.max(initial=0) + 1), targets=False)
        targets = self.targets.take(places)
        if self.design is not None:
            targets[~is_complete(table).take(rows - first)] = np.nan
            return np.column_stack([rows + 1, targets])
        values = np.pad(table, ((0, 0), (0, 1))).take(rows - first, axis=0)
        values[:, -1] = targets
        return values

    def _table(self, at: Index, features: bool = True, targets: bool = True) -> Reals:
        """Read rows of the input, with NaN for infinities. Too large a value is refused."""
        numbers = range(self.target.rows)[at] if isinstance(at, slice) else at
        width = self.features.width if features else 0
        rows = roomy((len(numbers), width + (self.target.width if targets else 0)))
        if features:
            self.features.read(at, rows[:, :width])
        if targets:
            self.target.read(at, rows[:, width:])
        if not self._is_bounded:
            rows[np.isinf(rows)] = np.nan
            if (too_large := np.argwhere(np.abs(rows) > LARGEST)).size:
                row, j = too_large[0]
                raise InputError(
                    f"{self._place(j + self.features.width - width)} holds {rows[row, j]:g} in row "
                    f"{numbers[row]}, and the limit is {LARGEST:g}; rescale the column, or put NaN "
                    "there if the value is missing."
                )
        return rows
