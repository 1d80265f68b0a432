"""Passes each stream through the screen of `jwerm.Forecaster`, before anything learns from it.

A row is judged when it comes, by the rows of its stream up to its time, which are all known by the
time that it is. Its features are clipped by the rows that are known at its own time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Schema
from jwerm.models.learner import Queries
from jwerm.online.schedule import IndexedRows
from jwerm.online.screen.screen import ScreenedRows, ScreenState, screen, screen_alone
from jwerm.online.screen.sentinels import Found
from jwerm.transfer.streams import SortedStream


class Outliers(NamedTuple):
    """The rows that have a code, or a value far outside their stream's past.

    Attributes:
        stream, row, time: Where each one is.
        found: The time from which it counts as one. That is its own, except that a stream's first
            rows are judged together, once they are all known.
        is_real: Whether it is learnt from, because such values recur.
        is_blanked: Whether its target is taken as missing, so that the pooled models lose it too.
            They weight a far feature down themselves, but cannot tell one in the first rows.
    """

    stream: Int[np.ndarray, " outliers"]
    row: Int[np.ndarray, " outliers"]
    time: Int[np.ndarray, " outliers"]
    found: Int[np.ndarray, " outliers"]
    is_real: Bool[np.ndarray, " outliers"]
    is_blanked: Bool[np.ndarray, " outliers"]

    @classmethod
    def among(cls, screened: ScreenedRows) -> "Outliers":
        flags = screened.flags
        at = np.flatnonzero(flags.set_aside | flags.recurred)
        rows = ragged.select(screened.rows.rows, at)
        kinds = flags.recurred[at], np.isnan(flags.target[at])
        return cls(rows.series, rows.number, rows.time, rows.time.copy(), *kinds)

    def where(self, flags: Bool[np.ndarray, " outliers"]) -> "Outliers":
        return ragged.select(self, np.flatnonzero(flags))


class Clipped(NamedTuple):
    """The rows that are forecast from other features than their own, and those features."""

    stream: Int[np.ndarray, " clipped"]
    row: Int[np.ndarray, " clipped"]
    features: Float[np.ndarray, "clipped features"]


class Screening(NamedTuple):
    """What the screen has made of the streams so far.

    Attributes:
        screen: Its state after the rows that were known at each stream's last time.
        come: How many rows each stream has had.
        codes: The undeclared codes in all of those.
    """

    screen: ScreenState
    come: Int[np.ndarray, " streams"]
    outliers: Outliers
    clipped: Clipped
    codes: Found

    @classmethod
    def init(cls, features: int, streams: int) -> "Screening":
        none = np.empty(0, np.int64)
        like = _between([SortedStream.empty("", features)], np.zeros(1, int), np.zeros(1, int))
        state = ScreenState.init(like.rows, streams, members=0)
        return cls(
            screen=state,
            come=np.zeros(streams, np.int64),
            outliers=Outliers(none, none, none, none, *np.empty((2, 0), bool)),
            clipped=Clipped(none, none, np.empty((0, features))),
            codes=state.sentinels.found,
        )

    def step(self, streams: Sequence[SortedStream], schema: Schema) -> "Screening":
        """Judge the rows that have come since the last step.

        Raises:
            RecurringCodeError: If an undeclared code has come too often.
        """
        before = ragged.concatenate(self, self.init(schema.width, len(streams) - len(self.come)))
        had = before.screen.judged + before.screen.held.counts
        come = np.array([len(stream.y) for stream in streams])
        known = np.array([stream.released[-1] if len(stream.y) else 0 for stream in streams])
        asked, counts = _between(streams, before.come, come)
        released = [own.released[first:] for own, first in zip(streams, before.come, strict=True)]
        queries = Queries(asked.values[:, :-1], np.concatenate(released), counts)
        state, judged = screen(
            before.screen.trusting(schema), _between(streams, had, known), queries
        )
        # Rows that wait for their delay must not widen the ranges, so this state is not kept.
        ahead, waiting = screen_alone(state, _between(streams, known, come).rows)

        new, early = Outliers.among(judged), Outliers.among(waiting)
        for at in np.flatnonzero(new.row < state.started[new.stream]):
            stream, started = streams[new.stream[at]], state.started[new.stream[at]]
            new.found[at] = stream.time[stream.released.searchsorted(started)]
            new.is_blanked[at] = True
        outliers = ragged.concatenate(
            self.outliers.where(self.outliers.row < had[self.outliers.stream]),
            new,
            early.where(early.row >= ahead.started[early.stream]),
        )
        at = np.flatnonzero(judged.clipped & (queries.known >= state.started[asked.series]))
        clipped = Clipped(asked.series[at], asked.number[at], judged.features[at])
        clipped = ragged.concatenate(self.clipped, clipped)
        return Screening(state, come, outliers, clipped, ahead.sentinels.found)

    def applied(self, streams: Sequence[SortedStream], time: int) -> list[SortedStream]:
        """Clip features, mark the rows that are set aside by a time, and blank wrong targets."""
        aside = self.outliers.where(~self.outliers.is_real & (self.outliers.found <= time))
        screened = list(streams)
        for at in np.union1d(aside.stream, self.clipped.stream):
            X, y = streams[at].X.copy(), streams[at].y.copy()
            clipped = ragged.select(self.clipped, np.flatnonzero(self.clipped.stream == at))
            X[clipped.row] = clipped.features
            own = aside.where(aside.stream == at)
            y[own.row[own.is_blanked]] = np.nan
            set_aside = np.union1d(own.row, clipped.row)
            screened[at] = replace(streams[at], X=X, y=y, set_aside=set_aside)
        return screened


def _between(
    streams: Sequence[SortedStream], first: Integers, end: Integers
) -> Ragged[IndexedRows]:
    """Put some rows of each stream in one table. The screen has no use for steps or horizons."""
    parts = list(zip(streams, map(slice, first, end), strict=True))
    values = np.vstack([np.column_stack([own.X[at], own.y[at]]) for own, at in parts])
    time, counts = np.concatenate([own.time[at] for own, at in parts]), end - first
    ones, row = np.ones(len(time)), ragged.counted_from(first, counts)
    rows = IndexedRows(values, time, ragged.owners(counts), ones, ones, row, row, row)
    return Ragged(rows, counts)
