"""Linear models pooled over the streams, in which a stream unlike the rest has almost no say.

The long-run model shares its slopes and leaves each stream its own level. It is solved from each
stream's moments, so a stream that is found out loses the weight of all its past rows too. What it
misses is then learnt under short memories, which follow a drift that the streams have in common.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.backends.engine import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Integers, is_complete
from jwerm.data.rows import Rows
from jwerm.data.validation import read_data
from jwerm.models.learner import LearnerState
from jwerm.models.linear.model import Linear
from jwerm.online.pipeline import State, in_blocks
from jwerm.online.plain import PlainPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.transfer.consensus import FIRST_ROWS, PooledFit, StreamMoments
from jwerm.transfer.streams import SortedStream
from jwerm.weights import Exponential

HALF_LIVES = "4 steps", "32 steps", "256 steps"
SHORT_RIDGE = 8
OUTLIER = 20
"""A row loses weight beyond so many standard deviations."""
MILESTONES = 4, 8, 16, 32
"""A block ends once so many rows of some stream are known."""


class _Judged(NamedTuple):
    """What the long-run model made of some rows.

    Attributes:
        forecast: Its forecasts.
        long_weight: The rows' weights in the moments, once their targets are known.
        short_weight: Their weights under the short memories.
    """

    forecast: Float[np.ndarray, " rows"]
    long_weight: Float[np.ndarray, " rows"]
    short_weight: Float[np.ndarray, " rows"]


class _Counts(NamedTuple):
    """How many rows of each stream have come, are in finished blocks, and have been learnt from."""

    come: Int[np.ndarray, " streams"]
    finished: Int[np.ndarray, " streams"]
    in_moments: Int[np.ndarray, " streams"]
    in_short: Int[np.ndarray, " streams"]

    @property
    def settled(self) -> Int[np.ndarray, " streams"]:
        """How many rows neither model needs again."""
        return np.minimum(self.in_moments, self.in_short)


class PooledState(NamedTuple):
    """All that the pooled models have learnt.

    Attributes:
        moments: Those of the rows that were known when the unfinished block began.
        fit: Their latest solution.
        next_solve: The count of rows from which a block has a new solution.
        counts: How far each stream has got.
        judged: The rows that are not settled, in order of time.
        short: The state of the short memories.
    """

    moments: StreamMoments
    fit: PooledFit
    next_solve: Int[np.ndarray, " 1"]
    counts: _Counts
    judged: _Judged
    short: State[LearnerState]


class _Table(NamedTuple):
    """Rows of all streams in order of time, with their features, last value and target."""

    values: Float[np.ndarray, "rows columns"]
    time: Int[np.ndarray, " rows"]
    stamp: Int[np.ndarray, " rows"]
    horizon: Int[np.ndarray, " rows"]
    series: Int[np.ndarray, " rows"]
    row: Int[np.ndarray, " rows"]
    is_milestone: Bool[np.ndarray, " rows"]

    @classmethod
    def of(cls, streams: Sequence[SortedStream], first: Integers) -> "_Table":
        """Stack each stream's rows from its ``first`` on."""
        parts = []
        for series, (stream, start) in enumerate(zip(streams, first, strict=True)):
            row = np.arange(start, len(stream.y))
            parts.append(
                cls(
                    np.column_stack([stream.X[start:], stream.last_value[row], stream.y[row]]),
                    stream.time[row],
                    stream.stamps[row],
                    stream.horizons[row],
                    np.full(len(row), series),
                    row,
                    np.isin(row, stream.released.searchsorted(MILESTONES)),
                )
            )
        table = cls._make(map(np.concatenate, zip(*parts, strict=True)))
        return ragged.select(table, table.time.argsort(kind="stable"))

    def beyond(self, counts: Integers) -> Integers:
        """Find the rows after so many of each stream."""
        return np.flatnonzero(self.row >= counts[self.series])


class Pooled:
    """The long-run model, and its corrections under the short memories."""

    def __init__(self, features: int, engine: Engine) -> None:
        self._columns = features + 2
        like = read_data(np.zeros((1, features)), [0.0], time=[0], sample_weight=[1.0])
        recipe = Recipe.checked(Exponential(HALF_LIVES), Linear(ridge=SHORT_RIDGE))
        self._short = PlainPipeline(recipe, Timeline.checked(1, 1, pooled=True), like, engine)

    def init(self, streams: int) -> PooledState:
        """Give the state before any rows."""
        moments = StreamMoments.init(streams, self._columns)
        counts = _Counts._make(np.zeros((4, streams), np.int64))
        judged = _Judged._make(np.empty((3, 0)))
        next_solve = np.zeros(1, np.int64)
        return PooledState(
            moments, moments.solve(), next_solve, counts, judged, self._short.init(1)
        )

    def restored(self, state: PooledState) -> PooledState:
        """Fill the caches of a state that was read from a file."""
        fits = self._short.learner.restored(state.short.predictor)
        return state._replace(short=state.short._replace(predictor=fits))

    def step(
        self, state: PooledState, streams: Sequence[SortedStream]
    ) -> tuple[PooledState, list[Float[np.ndarray, "new 1+half_lives"]]]:
        """Forecast the new rows by the long-run model, and by that with each correction."""
        state = self._grown(state, len(streams))
        table = _Table.of(streams, state.counts.settled)
        new = table.beyond(state.counts.come)
        judged = _Judged._make(np.pad(column, (0, len(new))) for column in state.judged)
        state = _long_run(state._replace(judged=judged), table)
        state, corrections = self._corrections(state, table, new)
        found = state.judged.forecast[new, None] + np.pad(corrections, ((0, 0), (1, 0)))

        order, sizes = ragged.grouped(table.series[new], len(streams))
        counts = state.counts._replace(come=state.counts.come + sizes)
        judged = ragged.select(state.judged, table.beyond(counts.settled))
        by_stream = np.split(found[order], sizes.cumsum()[:-1])
        return state._replace(counts=counts, judged=judged), by_stream

    def _grown(self, state: PooledState, streams: int) -> PooledState:
        """Make room for the streams that have joined. The moments are copied even if none has."""
        more = streams - len(state.moments.rows)
        return state._replace(
            moments=ragged.concatenate(state.moments, StreamMoments.init(more, self._columns)),
            fit=state.fit._replace(trust=np.pad(state.fit.trust, (0, more))),
            counts=_Counts._make(np.pad(count, (0, more)) for count in state.counts),
        )

    def _corrections(
        self, state: PooledState, table: _Table, new: Integers
    ) -> tuple[PooledState, Float[np.ndarray, "new half_lives"]]:
        """Predict what the long-run model will miss.

        Each stream counts its own delay, so a row enters the pooled pipeline twice: without its
        target at its own step, and with it at the step before the first that knows it.
        """
        _, firsts, steps = np.unique(table.time[new], return_index=True, return_inverse=True)
        horizons = table.horizon[new[firsts]]
        waiting = table.beyond(state.counts.in_short)
        known = waiting[table.stamp[waiting] <= horizons[-1]]
        at = np.concatenate([known, new])
        step = np.concatenate([horizons.searchsorted(table.stamp[known]) - 1, steps])
        order = step.argsort(kind="stable")
        at, is_asked = at[order], order >= len(known)

        values = table.values[at, :-1]
        missed = table.values[at, -1] - state.judged.forecast[at]
        values[:, -1] = np.where(is_asked, np.nan, missed)
        weight = np.where(is_asked, 0, state.judged.short_weight[at])
        time = state.short.timeline.cursor.step + 1 + step[order]
        rows = Rows(values, time, np.zeros_like(time), weight, weight)
        short, found = state.short, []
        blocks = in_blocks(rows, self._short.learner.block_size((), 1, 1))
        for after, output in self._short.scan(short, blocks, ("predictions",)):
            short = after
            found.append(np.asarray(output.predicted.only).T[is_asked[output.block.at]])
        in_short = state.counts.in_short + ragged.sizes(table.series[known], len(state.counts.come))
        counts = state.counts._replace(in_short=in_short)
        return state._replace(short=short, counts=counts), np.vstack(found)


def _long_run(state: PooledState, table: _Table) -> PooledState:
    """Judge the rows, a block at a time. A block that is unfinished is judged again next time."""
    moments, fit, counts = state.moments, state.fit, state.counts
    streams, next_solve = len(moments.rows), state.next_solve.item()
    rows = len(table.time)
    start = rows - len(table.beyond(counts.finished))
    left_out = counts.finished.sum() - start
    waiting = table.beyond(counts.in_moments)
    waiting = waiting[waiting < start]
    milestones = np.append(np.flatnonzero(table.is_milestone), rows)
    begun = np.count_nonzero(counts.settled) + np.cumsum(table.row == 0)
    in_moments = counts.in_moments
    while start < rows:
        is_known = table.stamp[waiting] <= table.horizon[start]
        known, waiting = waiting[is_known], waiting[~is_known]
        moments.add(table.values[known], table.series[known], state.judged.long_weight[known])
        in_moments = in_moments + ragged.sizes(table.series[known], streams)

        # Rows are taken in ever larger blocks, and in small ones while some stream is new.
        before = left_out + start
        step = min(before // 16, 64 * max(begun[start], 16))
        if before >= next_solve:  # A solution costs about as much as four rows of each stream.
            fit = moments.solve()
            next_solve = before + min(step, 4 * begun[start])
        last = min(start + step, milestones[milestones.searchsorted(start)])
        stop = table.time.searchsorted(table.time[min(last, rows - 1)], side="right")
        block = slice(start, stop)
        judged = _judge(table.values[block], table.series[block], moments, fit)
        for column, values in zip(state.judged, judged, strict=True):
            column[block] = values
        if last >= rows:
            break
        waiting, start = np.append(waiting, np.arange(start, stop)), stop
    finished = counts.settled + ragged.sizes(table.series[:start], streams)
    counts = counts._replace(finished=finished, in_moments=in_moments)
    return state._replace(fit=fit, next_solve=np.array([next_solve]), counts=counts)


def _judge(
    rows: Float[np.ndarray, "rows columns"],
    owner: Int[np.ndarray, " rows"],
    moments: StreamMoments,
    fit: PooledFit,
) -> _Judged:
    held = moments.rows[owner, None]
    means = np.where(held > 0, moments.mean[owner], fit.means)
    centred = rows - means
    # Row by row, so that no forecast's rounding depends on how many rows follow.
    change = (centred[:, :-1] * fit.slopes).sum(axis=1)

    limit = OUTLIER**2 * np.maximum(fit.variances, moments.variances(owner))
    limit = np.where((limit > 0) & (held >= FIRST_ROWS), limit, np.inf)
    deviation = (np.square(centred) / limit).max(axis=1)
    by_deviation = np.where(is_complete(rows), np.fmax(deviation, 1) ** -2, 0)
    # A stream that has just gone wrong is not yet known for it, but its rows are.
    with np.errstate(invalid="ignore", divide="ignore"):
        by_error = np.fmin(OUTLIER * fit.error / np.square(centred[:, -1] - change), 1)
    return _Judged(means[:, -1] + change, by_deviation, by_deviation * fit.trust[owner] * by_error)
