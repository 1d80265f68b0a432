"""The user's streams, checked and put on one clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.data.indexes import dates_in
from jwerm.data.rows import Schema
from jwerm.data.validation import read_data
from jwerm.errors import InputError


class StreamError(InputError):
    """Bad input in one stream."""

    def __init__(self, stream: str, cause: str) -> None:
        super().__init__(stream, cause)
        self.stream, self.cause = stream, cause

    def __str__(self) -> str:
        return f"Stream {self.stream}: {self.cause}"


@dataclass(frozen=True)
class Stream:
    """Rows in order of time. A row informs only those, of any stream, whose time is later."""

    name: str
    X: Reals
    y: Reals
    time: Integers
    place: Integers  # Where each row stood in the input.

    @cached_property
    def asked(self) -> Integers:
        """The rows that can be predicted."""
        return np.flatnonzero(is_complete(self.X))

    @cached_property
    def taught(self) -> Integers:
        """The rows that can be learnt from."""
        return self.asked[~np.isnan(self.y[self.asked])]

    @cached_property
    def known(self) -> Integers:
        """How many of those come before each row."""
        return self.time[self.taught].searchsorted(self.time)

    @cached_property
    def last_value(self) -> Reals:
        seen = np.flatnonzero(~np.isnan(self.y))
        return np.append(np.nan, self.y[seen])[self.time[seen].searchsorted(self.time)]

    def time_of(self, known: int) -> int:
        """The time after which so many rows are known."""
        return int(self.time[self.taught[known - 1]])

    def as_given(self, values: np.ndarray) -> np.ndarray:
        return ragged.unsorted(values, self.place)


def read_streams(given: Any, time: Any) -> list[Stream]:
    names, pairs = _named(given)
    times = _times(names, pairs, time)
    streams, first = [], None
    for name, pair, when in zip(names, pairs, times, strict=True):
        try:
            stream, first = _read(name, *pair, when, first)
        except InputError as error:
            raise StreamError(name, str(error)) from None
        streams.append(stream)
    return streams


def _named(given: Any) -> tuple[list[str], list[Any]]:
    remedy = "a list of (X, y), one for each stream, or a dict of them by name"
    if not (isinstance(given, Sequence | Mapping) and len(given)) or isinstance(given, str):
        raise InputError(f"streams is {given!r:.60}; give {remedy}.")
    named = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    for name, pair in named:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"streams[{name!r}] is not a pair (X, y); give {remedy}.")
    return [str(name) for name, _ in named], [pair for _, pair in named]


def _times(names: list[str], pairs: list[Any], given: Any) -> list[Any]:
    """Dates that come with the streams are always used: row for row, one could run ahead."""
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


def _own_time(pair: Any) -> Any:
    dated = (dates_in(getattr(table, "index", None)) for table in pair)
    return next((t for t in (getattr(pair, "time", None), *dated) if t is not None), None)


def _read(name: str, X: Any, y: Any, time: Any, first: Schema | None) -> tuple[Stream, Schema]:
    data = read_data(X, y, time, like=first)
    if data.schema.many_targets:
        raise InputError(f"y has {data.target.width} columns; make each target a stream.")
    values = data.read(slice(len(data))).values
    ticks = np.arange(len(data)) if data.time is None else data.time
    place = ticks.argsort(kind="stable")
    stream = Stream(name, values[place, :-1], values[place, -1], ticks[place], place)
    return stream, first or data.schema
