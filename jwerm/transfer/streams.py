"""The user's streams, checked and put on one clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.common import ragged
from jwerm.common.arguments import Column, Features, Target
from jwerm.common.arrays import Integers, is_complete
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.data.design.reading import Given, in_memory, with_target_apart
from jwerm.data.indexes import dates_in
from jwerm.data.missing import Missing
from jwerm.data.rows import Data, Rows, Schema
from jwerm.data.validation import read_data
from jwerm.errors import InputError
from jwerm.history.row_times import RowTimes
from jwerm.online.timeline import Offset

Pair: TypeAlias = tuple[Features, Target]
Streams: TypeAlias = Sequence[Pair] | Mapping[str, Pair] | Mapping[int, Pair]
"""The features and targets of each stream, in a list or by name."""
Times: TypeAlias = str | Sequence[Column] | Mapping[str, Column] | Mapping[int, Column] | None
"""The times of each stream, in a list or by name, or the name of a column of every X."""

NEVER = np.iinfo(np.int64).max


class StreamError(InputError):
    """Bad input in one stream."""

    def __init__(self, stream: str, cause: str) -> None:
        super().__init__(stream, cause)
        self.stream = stream
        self.cause = cause

    def __str__(self) -> str:
        return f"Stream {self.stream}: {self.cause}"


class Delay(NamedTuple):
    """When a target becomes known to all streams: from the first horizon that reaches its stamp.

    A count is in the distinct times of the target's own stream, as in that stream's backtest.
    """

    length: Offset = Offset(1)
    clock: Clock = NO_CLOCK

    def stamps(self, time: Integers) -> Integers:
        """Stamp the rows of one stream. Those that wait for rows still to come get `NEVER`."""
        if self.length.is_time or self.length.value == 1:
            return time
        times, step = np.unique_inverse(time)
        return np.append(times, NEVER).take(step + int(self.length.value) - 1, mode="clip")

    def horizons(self, time: Integers) -> Integers:
        """Give the latest stamp that is known at each time."""
        return self.length.back_from(time, self.clock) if self.length.is_time else time - 1


NEXT_ROW = Delay()
"""The shortest delay: a target is known at any later time."""


@dataclass(frozen=True)
class SortedStream:
    """Rows in order of time. A row informs only those, of any stream, whose time is later.

    Attributes:
        name: The stream's key, or its place in the list.
        X: The features.
        y: The targets.
        time: The ticks on the clock that all the streams share.
        input_rows: Where each row stood in the input.
        delay: When its targets become known.
        set_aside: The rows that the detector, the base models and the meta-learner leave out.
    """

    name: str
    X: Float[np.ndarray, "rows features"]
    y: Float[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    input_rows: Int[np.ndarray, " rows"]
    delay: Delay = NEXT_ROW
    set_aside: Int[np.ndarray, " set_aside"] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def empty(cls, name: str, features: int) -> "SortedStream":
        """Make one that has no rows."""
        none = np.empty(0, np.int64)
        return cls(name, np.empty((0, features)), np.empty(0), none, none)

    def until(self, time: int) -> "SortedStream":
        """Give the stream as it was once the rows of this time had come."""
        at = slice(self.time.searchsorted(time, side="right"))
        if at.stop == len(self.time):
            return self
        rows = {name: getattr(self, name)[at] for name in ("X", "y", "time", "input_rows")}
        return replace(self, **rows, set_aside=self.set_aside[self.set_aside < at.stop])

    @cached_property
    def stamps(self) -> Int[np.ndarray, " rows"]:
        """See `Delay`."""
        return self.delay.stamps(self.time)

    @cached_property
    def horizons(self) -> Int[np.ndarray, " rows"]:
        """See `Delay`."""
        return self.delay.horizons(self.time)

    @cached_property
    def released(self) -> Int[np.ndarray, " rows"]:
        """How many rows, complete or not, are past the delay at each row's time."""
        return self.stamps.searchsorted(self.horizons, side="right")

    @cached_property
    def predictable(self) -> Int[np.ndarray, " predictable"]:
        """The rows that have all their features."""
        return np.flatnonzero(is_complete(self.X))

    @cached_property
    def learnable(self) -> Int[np.ndarray, " learnable"]:
        """The rows that have all their features and a target, and are not set aside."""
        is_taken = ~np.isnan(self.y)
        is_taken[self.set_aside] = False
        return self.predictable[is_taken[self.predictable]]

    @cached_property
    def known(self) -> Int[np.ndarray, " rows"]:
        """How many learnable rows are known at each row's time."""
        return self.learnable.searchsorted(self.released)

    @cached_property
    def last_value(self) -> Float[np.ndarray, " rows"]:
        """The latest target known at each row's time, or NaN if there is none."""
        seen = np.flatnonzero(~np.isnan(self.y))
        return np.append(np.nan, self.y[seen])[seen.searchsorted(self.released)]

    def stamp_of(self, known: int) -> int:
        """Give the horizon from which so many rows are known."""
        return int(self.stamps[self.learnable[known - 1]])

    def input_row_of(self, known: int) -> int:
        """Give the row of the input after which so many rows are known."""
        return int(self.input_rows[self.learnable[known - 1]])

    def as_given(self, values: Shaped[np.ndarray, " rows"]) -> Shaped[np.ndarray, " rows"]:
        """Put values back in the order of the input."""
        return ragged.unsorted(values, self.input_rows)


def names_of(schema: Schema) -> tuple[str, ...]:
    """Give the streams' names. A lone stream that was given none is named as in a list."""
    return schema.series or ("0",)


def times_of(streams: Sequence[SortedStream]) -> RowTimes:
    """Give the times and the targets of all the streams, one stream after another."""
    return RowTimes(
        ragged.owners(np.array([len(stream.y) for stream in streams])),
        np.concatenate([stream.time for stream in streams]),
        np.concatenate([stream.y for stream in streams]),
    )


def read_rows(
    given: Given, like: Schema | None, missing: Missing | None = None
) -> tuple[Rows, Schema]:
    """Check a long table with rows of any streams. Their time is None if it has none."""
    data = read_data(*with_target_apart(in_memory(given, like)), like=like, missing=missing)
    if like is None and not len(data):
        raise InputError("There are no rows; give at least one.")
    # An index of dates is the streams' clock, so later rows cannot do without it.
    return _rows_of(data), replace(data.schema, is_time_optional=False)


def read_streams(
    given: Streams, time: Times, missing: Missing | None = None
) -> tuple[list[SortedStream], Schema]:
    """Check the streams, which must all have the first one's features, and sort each by time."""
    names, pairs = _named(given)
    times = _times(names, pairs, time)
    streams = []
    schema = None
    for name, (X, y), own_time in zip(names, pairs, times, strict=True):
        try:
            stream, schema = _read(name, X, y, own_time, schema, missing)
        except InputError as error:
            raise StreamError(name, str(error)) from None
        streams.append(stream)
    assert schema is not None
    return streams, replace(schema, series=tuple(names))


def _named(given: object) -> tuple[list[str], list[Pair]]:
    remedy = "a list of (X, y), one for each stream, or a dict of them by name"
    if not (isinstance(given, Sequence | Mapping) and len(given)) or isinstance(given, str):
        raise InputError(f"streams is {given!r:.60}; give {remedy}.")
    named = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    for name, pair in named:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"streams[{name!r}] is not a pair (X, y); give {remedy}.")
    if len({str(name) for name, _ in named}) < len(named):
        raise InputError("Two keys of streams are the same as text; give each stream its own name.")
    return [str(name) for name, _ in named], [cast(Pair, pair) for _, pair in named]


def _times(names: list[str], pairs: list[Pair], given: Times) -> list[Column]:
    """Find each stream's times.

    Dates that come with the streams are the default. If the streams advanced row for row instead,
    one could run ahead of the others in time.
    """
    if isinstance(given, str):
        return [given] * len(pairs)
    if isinstance(given, Mapping):
        by_name = {str(name): values for name, values in given.items()}
        times = [by_name.get(name) for name in names]
    elif given is None:
        times = [_own_time(pair) for pair in pairs]
    elif isinstance(given, Sequence) and len(given) == len(pairs):
        times = list(given)
    else:
        raise InputError(
            f"time is {given!r:.60}; give a list of {len(pairs)} columns, one for each stream, or "
            "the name of a column of every X."
        )
    lacking = [name for name, time in zip(names, times, strict=True) if time is None]
    if lacking and (given is not None or len(lacking) < len(names)):
        raise InputError(
            f"Stream {lacking[0]} has no times, so it cannot be put on the others' clock; give "
            "time for every stream."
        )
    return times


def _own_time(pair: Pair) -> Column:
    """Find the times that a simulated stream carries, or the dates in a pandas index."""
    if (time := getattr(pair, "time", None)) is not None:
        return time
    for table in pair:
        if (dates := dates_in(getattr(table, "index", None))) is not None:
            return dates
    return None


def _read(
    name: str, X: Features, y: Target, time: Column, first: Schema | None, missing: Missing | None
) -> tuple[SortedStream, Schema]:
    data = read_data(X, y, time, like=first, missing=missing)
    values = _rows_of(data).values
    ticks = np.arange(len(data)) if data.time is None else data.time
    order = ticks.argsort(kind="stable")
    stream = SortedStream(name, values[order, :-1], values[order, -1], ticks[order], order)
    return stream, data.schema


def _rows_of(data: Data) -> Rows:
    if data.schema.many_targets:
        raise InputError(f"y has {data.target.width} columns; make each target a stream.")
    return data.read(slice(len(data)))
