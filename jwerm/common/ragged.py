"""Rows of many series in one array, series after series, handled without a loop over them.

``counts`` always says how many rows each series has. Where an index is a single run it is a slice,
so that a lone series copies nothing.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jwerm.common import buffers
from jwerm.common.arrays import Flags, Integers

T = TypeVar("T")
Index = slice | Integers


def starts(counts: Integers) -> Integers:
    return counts.cumsum() - counts


def owners(counts: Integers) -> Integers:
    """Give each row's series."""
    return np.arange(len(counts)).repeat(counts)


def spread(values: np.ndarray, counts: Integers) -> np.ndarray:
    """Repeat each series' value for its rows. A lone series' value is left to broadcast."""
    return values if len(counts) == 1 else values.repeat(counts, axis=0)


def sizes(series: Integers, count: int) -> Integers:
    """Count the rows of each of ``count`` series."""
    return np.array([len(series)]) if count == 1 else np.bincount(series, minlength=count)


def counted_from(first: Integers | int, counts: Integers) -> Integers:
    """Number the rows of each series from its ``first``."""
    if len(counts) == 1:
        start = np.asarray(first).item()
        return np.arange(start, start + counts.item())
    return np.arange(counts.sum()) + (first - starts(counts)).repeat(counts)


def runs(first: Integers, counts: Integers) -> Index:
    """Build the index of ``counts`` rows from each ``first``."""
    if len(counts) == 1 and counts[0]:
        return slice(int(first[0]), int(first[0] + counts[0]))
    used = np.flatnonzero(counts)
    begin, end = first[used], first[used] + counts[used]
    if (begin[1:] == end[:-1]).all():
        return slice(int(begin[0]), int(end[-1])) if used.size else slice(0, 0)
    return counted_from(first, counts)


def take(values: np.ndarray, at: Index, axis: int = 0) -> np.ndarray:
    """Index along an axis. NumPy's ``take`` copies whole rows far faster than indexing does."""
    if isinstance(at, slice):
        return values[(slice(None),) * axis + (at,)]
    return values.take(at, axis)


def unsorted(values: np.ndarray, order: Index, axis: int = 0) -> np.ndarray:
    """Undo a ``take`` that only reordered."""
    if isinstance(order, slice):
        return values
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return values.take(inverse, axis)


def select(columns: T, at: Index) -> T:
    return jax.tree.map(lambda column: take(column, at), columns)


def concatenate(*tables: T) -> T:
    return jax.tree.map(lambda *columns: np.concatenate(columns), *tables)


def previous(values: np.ndarray, counts: Integers, before: np.ndarray) -> np.ndarray:
    """Give the value in the row above, or ``before`` in a series' first row."""
    used = counts > 0
    result = np.empty_like(values)
    result[1:] = values[:-1]
    result[starts(counts)[used]] = before[used]
    return result


def gaps(values: Integers, counts: Integers) -> Integers:
    """Subtract from each value the one above. A series' first row gets 0."""
    steps = np.diff(values, prepend=values[:1])
    steps[starts(counts)[counts > 0]] = 0
    return steps


def last(values: np.ndarray, counts: Integers, otherwise: np.ndarray) -> np.ndarray:
    """Give each series' last value, or ``otherwise`` if it has no rows."""
    if len(counts) == 1:
        (count,) = counts
        return (values[count - 1 : count] if count else otherwise).astype(otherwise.dtype)
    used = counts > 0
    result = otherwise.copy()
    result[used] = values[counts.cumsum()[used] - 1]
    return result


def sums(values: np.ndarray, counts: Integers) -> np.ndarray:
    """Add up each series' rows. The rounding of one's sum depends on no other."""
    used = counts > 0
    result = np.zeros((len(counts), *values.shape[1:]))
    result[used] = np.add.reduceat(values, starts(counts)[used])
    return result


def tally(flags: Flags, counts: Integers, before: np.ndarray) -> Integers:
    """Keep a running count of true flags in each series, on top of ``before``."""
    if flags.ndim == 1 and flags.all():
        return counted_from(before + 1, counts)
    sums = np.zeros((len(flags) + 1, *flags.shape[1:]), np.int64)
    np.cumsum(flags, axis=0, out=sums[1:])
    return sums[1:] + spread(before - sums[starts(counts)], counts)


def latest(flags: Flags, counts: Integers) -> Integers:
    """For each row, find the last row of its series so far whose flag is true, or else -1."""
    if flags.all():
        return np.arange(len(flags))
    rows = np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))
    return np.where(rows >= spread(starts(counts), counts), rows, -1)


def closes(values: np.ndarray, counts: Integers) -> Flags:
    """Tell which rows are the last of their series to have their value."""
    flags = np.ones(len(values), bool)
    flags[:-1] = values[1:] != values[:-1]
    flags[counts.cumsum()[counts > 0] - 1] = True
    return flags


def ties(values: np.ndarray, counts: Integers) -> Iterator[tuple[int, slice]]:
    """Yield the series and the rows of each run of equal values."""
    ends = np.flatnonzero(closes(values, counts)) + 1
    runs = map(slice, [0, *ends[:-1].tolist()], ends.tolist())
    return zip(owners(counts)[ends - 1].tolist(), runs, strict=True)


def ends_of_ties(values: np.ndarray, counts: Integers) -> Integers:
    """For each row, find the last row of its series that has its value."""
    ends = np.flatnonzero(closes(values, counts))
    return ends.repeat(np.diff(ends, prepend=-1))


def count_up_to(values: Integers, counts: Integers, limits: Integers, series: Integers) -> Integers:
    """For each limit, count the values of its series that are no greater. They ascend."""
    if len(counts) == 1 or not len(values):
        return values.searchsorted(limits, side="right")
    low, high = int(values.min()) - 1, int(values.max())
    # Each series is moved into a range of its own, so that one search serves all.
    if (high - low + 1) * len(counts) >= 1 << 62:  # That would overflow, and ranks do not.
        distinct = np.unique(values)
        values, limits = (distinct.searchsorted(v, side="right") for v in (values, limits))
        low, high = 0, len(distinct)
    offsets = np.arange(len(counts)) * (high - low + 1)
    keys = values - low + offsets.repeat(counts)
    found = keys.searchsorted(limits.clip(low, high) - low + offsets[series], side="right")
    return found - starts(counts)[series]


def grouped(series: Integers, count: int) -> tuple[Index, Integers]:
    """Return the index that sorts rows stably by series, and how many rows each series has."""
    if count == 1:
        return slice(None), np.array([len(series)])
    if (series[1:] >= series[:-1]).all():
        return slice(None), np.diff(series.searchsorted(np.arange(count + 1)))
    narrow = series.astype(np.uint16) if count < 1 << 16 else series  # Sorted in linear time.
    return narrow.argsort(kind="stable"), np.bincount(series, minlength=count)


def slots(old: Integers, new: Integers) -> tuple[Index, Index]:
    """Find where old and new rows lie once each series' new rows follow its old ones."""
    first = starts(old + new)
    return runs(first, old), runs(first + old, new)


class Ragged(NamedTuple, Generic[T]):
    """An array, or a named tuple of arrays, with its counts."""

    rows: T
    counts: Integers

    @classmethod
    def empty(cls, like: T, series: int) -> "Ragged[T]":
        return cls(select(like, slice(0)), np.zeros(series, np.int64))

    @classmethod
    def of(cls, arrays: list[np.ndarray]) -> "Ragged[np.ndarray]":
        """Build one from an array for each series."""
        return Ragged(np.concatenate(arrays), np.array([len(array) for array in arrays]))

    def each(self) -> list[T]:
        """List each series' rows."""
        ends = self.counts.cumsum()
        return [
            select(self.rows, slice(*run)) for run in zip(ends - self.counts, ends, strict=True)
        ]

    def joined(self, new: "Ragged[T]") -> "Ragged[T]":
        """Put each series' new rows after its own."""
        if not self.counts.any():
            return new
        if len(self.counts) == 1:
            return Ragged(
                jax.tree.map(buffers.joined, self.rows, new.rows), self.counts + new.counts
            )
        old_at, new_at = slots(self.counts, new.counts)

        def join(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            allocate = buffers.roomy if old.ndim > 1 else np.empty  # Tables go on to the kernels.
            both = allocate((len(old) + len(new), *old.shape[1:]), old.dtype)
            buffers.copy_rows(old, both, old_at)
            buffers.copy_rows(new, both, new_at)
            return both

        return Ragged(jax.tree.map(join, self.rows, new.rows), self.counts + new.counts)

    def between(self, first: Integers | int, end: Integers) -> "Ragged[T]":
        """Keep rows ``first`` to ``end`` of each series."""
        return Ragged(
            select(self.rows, runs(starts(self.counts) + first, end - first)), end - first
        )

    def after(self, dropped: Integers) -> "Ragged[T]":
        """Drop each series' first rows, and copy the rest to memory of its own."""
        at = counted_from(starts(self.counts) + dropped, self.counts - dropped)
        return Ragged(select(self.rows, at), self.counts - dropped)


class Running(NamedTuple):
    """A running sum, least or largest value of each series, which starts from an earlier one."""

    values: np.ndarray  # For each series, that earlier value and then one for each row.
    counts: Integers

    @classmethod
    def of(cls, step: np.ufunc, before: np.ndarray, new: Ragged[np.ndarray]) -> "Running":
        """Each series is accumulated alone and in order, so its rounding depends on no other."""
        values, lengths = Ragged(before, np.ones_like(new.counts)).joined(new)
        if len(lengths) == 1:
            return cls(step.accumulate(values), new.counts)
        # Series of about one length make a rectangle, in which the shorter run on into the next.
        result = np.empty_like(values)
        first = starts(lengths)
        _, exponents = np.frexp(lengths)
        for exponent in np.unique(exponents):
            alike = np.flatnonzero(exponents == exponent)
            places = np.arange(lengths[alike].max())
            at = first[alike, None] + places
            own = places < lengths[alike, None]
            result[at[own]] = step.accumulate(values.take(at, axis=0, mode="clip"), axis=1)[own]
        return cls(result, new.counts)

    def after(self, rows: Integers, series: Integers) -> np.ndarray:
        """Give the value after so many rows of each of these series."""
        return self.values.take(starts(self.counts + 1).take(series) + rows, axis=0)

    @property
    def last(self) -> np.ndarray:
        return self.after(self.counts, np.arange(len(self.counts)))
