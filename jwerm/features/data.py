"""The door: features and target are checked here once, and trusted afterwards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jwerm.arrays import Reals, is_complete
from jwerm.errors import InputError
from jwerm.features.columns import Columns, read_columns

MAX_FEATURES = 1000
# The mixer squares products of errors, so fourth powers must fit in float64 with room to spare.
LARGEST, SMALLEST = 1e50, 1e-50


@dataclass(frozen=True)
class Schema:
    """The features that a model was fitted on."""

    width: int
    names: tuple[str, ...] | None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{j}" for j in range(self.width))

    def read(self, X: Any) -> Reals:
        """New rows as a matrix. Named columns are matched by name; a flat array may be one row."""
        if X is None and not self.width:
            return np.empty((1, 0))
        columns = read_columns("X", X, self.names or None)
        if columns.width == 1 < self.width == columns.rows and np.ndim(X) == 1:
            columns = read_columns("X", columns.column(0)[None, :])
        if columns.width != self.width:
            raise InputError(
                f"X has {columns.width} columns but the fit has {self.width} features; "
                f"give shape (rows, {self.width})."
            )
        queries = np.empty((columns.rows, self.width))
        columns.read(slice(None), queries)
        _clean(queries, 0, columns)
        return queries


@dataclass(frozen=True)
class Data:
    """A time-ordered table, read a block at a time so that it is never copied whole."""

    features: Columns
    target: Columns

    def __len__(self) -> int:
        return self.target.rows

    @property
    def schema(self) -> Schema:
        return Schema(self.features.width, self.features.names)

    @property
    def index(self) -> Any:
        return self.target.index if self.features.index is None else self.features.index

    def blocks(self, size: int) -> Iterator[tuple[slice, Reals]]:
        """Rows of (features, target) in float64, with NaN for whatever is not finite."""
        for start in range(0, len(self), size):
            at = slice(start, min(start + size, len(self)))
            rows = np.empty((at.stop - start, self.features.width + 1))
            self.features.read(at, rows[:, :-1])
            self.target.read(at, rows[:, -1:])
            _clean(rows, start, self.features, self.target)
            yield at, rows

    def require_rows(self, needed: int, in_all: int, purpose: str) -> None:
        """Check every value, and that there are ``in_all`` rows with ``needed`` complete ones."""
        complete, peak = 0, np.full(self.features.width + 1, np.nan)
        for _, rows in self.blocks(max((1 << 15) // len(peak), 1)):
            complete += np.count_nonzero(is_complete(rows))
            # NaN marks a column with no value yet. One that is large enough needs no more looks.
            peak = np.fmax(peak, np.abs(rows[0]))
            unsure = ~(peak >= SMALLEST)
            peak[unsure] = np.fmax(peak[unsure], np.fmax.reduce(np.abs(rows[:, unsure])))
        places = [*map(self.features.place, range(len(peak) - 1)), self.target.place(0)]
        if len(self) and np.isnan(peak[-1]):
            raise InputError(f"{places[-1]} has no usable value: all are missing. Give a target.")
        if len(self) and (empty := np.flatnonzero(np.isnan(peak))).size:
            raise InputError(
                f"{places[empty[0]]} has no usable value, so no row is complete; leave it out."
            )
        if (tiny := np.flatnonzero((peak > 0) & (peak < SMALLEST))).size:
            raise InputError(
                f"{places[tiny[0]]} never exceeds {peak[tiny[0]]:.3g}, which is too small to "
                f"compute with; rescale it to at least {SMALLEST:g}."
            )
        if len(self) < in_all:
            raise InputError(
                f"Too few rows: there are {len(self):,}, and {purpose} needs at least {in_all:,}. "
                "Give a longer history."
            )
        if complete < needed:
            raise InputError(
                f"Too few rows: {complete:,} of {len(self):,} have no missing value, and {purpose} "
                f"needs {needed:,}. Fill the gaps, or leave out the columns that have most."
            )


def read_data(X: Any, y: Any) -> Data:
    """Pair features with a target. X may be None, for a model with only a level."""
    target = read_columns("y", y)
    if target.width != 1:
        raise InputError(f"y has {target.width} columns; give one target.")
    nothing = X is None or (isinstance(X, dict) and not X)
    features = Columns("X", (), target.rows) if nothing else read_columns("X", X)
    if features.rows != target.rows:
        raise InputError(
            f"X has {features.rows} rows but y has {target.rows}; give one target for each row, "
            "with NaN where it is not known."
        )
    if features.width > MAX_FEATURES:
        raise InputError(
            f"X has {features.width} columns and the limit is {MAX_FEATURES}; select fewer."
        )
    data = Data(features, target)
    if target.index is not None and not target.index.equals(data.index):
        raise InputError(
            "X and y have different indexes, so their rows may not belong together; align them, "
            "or pass y.to_numpy() to pair them by position."
        )
    for j, name in enumerate(features.names or ()):
        if (name,) == target.names and np.array_equal(features.column(j), target.column(0), True):
            raise InputError(f"{features.place(j)} is the target itself; drop it from X.")
    _require_time_order(data.index)
    return data


def _require_time_order(index: Any) -> None:
    dated = getattr(index, "inferred_type", None) in ("datetime64", "datetime", "date", "period")
    if dated and not index.is_monotonic_increasing:
        row = np.flatnonzero(~(index[1:] >= index[:-1]))[0] + 1
        raise InputError(
            f"Row {row} is dated {index[row]} but follows {index[row - 1]}; "
            "put the oldest row first with sort_index()."
        )


def _clean(rows: Reals, start: int, *sources: Columns) -> None:
    """Turn infinities into NaN, and refuse values that are too large."""
    ends = (extreme.reduce(rows, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
    if max(map(abs, ends)) <= LARGEST:
        return
    rows[np.isinf(rows)] = np.nan
    for row, j in np.argwhere(np.abs(rows) > LARGEST)[:1]:
        place = sources[0].place(j) if j < sources[0].width else sources[1].place(0)
        raise InputError(
            f"{place} holds {rows[row, j]:g} in row {start + row}, and the limit is {LARGEST:g}; "
            "rescale the column, or put NaN there if the value is missing."
        )
