"""The one loop over time. Every fit, walk-forward, backtest and forecaster runs through it.

A pipeline has up to four parts, each with an ``init`` and a ``step``:

1. The *timeline* says which rows have become known, and which of them each new row may use.
2. The *predictor* learns from the first, and predicts the second under every scheme.
3. The *aggregator* makes one forecast of those predictions.
4. The *intervals* put bounds around it.

The parts hold only settings. All that they learn is in a `State`, which a step never changes.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from jwerm.backends import Engine
from jwerm.common import ragged
from jwerm.common.arrays import Flags
from jwerm.common.prefetch import one_ahead
from jwerm.common.progress import Bar
from jwerm.common.ragged import Index
from jwerm.data.rows import Data, Rows, Schema
from jwerm.models.learner import Batch, Learner
from jwerm.online.aggregators.aggregator import Aggregator, AggregatorState, Forecast, Taken
from jwerm.online.intervals.calibration import IntervalState
from jwerm.online.recipe import Recipe
from jwerm.online.schedule import IndexedRows, Schedule, TimelineState
from jwerm.online.timeline import Timeline

S = TypeVar("S")
"""A predictor's state."""
P = TypeVar("P")
"""What it says of a block."""
Made = TypeVar("Made", covariant=True)


class Block(NamedTuple):
    """Some rows that follow those before, and what is to be done with them.

    Attributes:
        at: Their places in the caller's table.
        marked: The rows at which coefficients and shares are wanted on the side.
        finished: The groups that have no more rows after these.
        is_asked: Whether they are to be predicted.
        is_entering: Whether they join the history.
    """

    rows: Rows
    at: Index = slice(None)
    marked: Flags | None = None
    finished: Flags | bool = False
    is_asked: bool = True
    is_entering: bool = True


class State(NamedTuple, Generic[S]):
    """All that a pipeline has learnt: one field for each part."""

    timeline: TimelineState
    predictor: S
    aggregator: AggregatorState | None = None
    intervals: IntervalState | None = None


class Output(NamedTuple, Generic[P]):
    """What was said of a block's rows, in their order. With no aggregator, there is no forecast."""

    block: Block
    schedule: Schedule
    predicted: P
    forecast: Forecast


class Predictor(Protocol[S, Made]):
    """A learner, with whatever stands around it."""

    learner: Learner

    def init(self, like: IndexedRows, series: int, shared: int) -> S:
        """Give the state before any rows. See `Pipeline.init`; ``like`` is a table with no rows."""

    def step(
        self, state: S, schedule: Schedule, batch: Batch, want: Collection[str]
    ) -> tuple[S, Made]:
        """Learn from the batch's rows, and predict the schedule's new ones in their order."""


class Intervals(Protocol[Taken]):
    """Gives a forecast its intervals, and learns from its errors."""

    def init(self, series: int) -> IntervalState: ...

    def step(
        self, state: IntervalState, schedule: Schedule, predicted: Taken, forecast: Forecast
    ) -> tuple[IntervalState, Forecast]: ...


class Pipeline(Generic[S, P]):
    """`PlainPipeline` and `ForecastPipeline` put the parts together.

    Attributes:
        recipe, schema, engine: What it was built from.
    """

    recipe: Recipe
    schema: Schema
    engine: Engine
    timeline: Timeline
    predictor: Predictor[S, P]
    aggregator: Aggregator[P] | None = None
    intervals: Intervals[P] | None = None

    @property
    def learner(self) -> Learner:
        return self.predictor.learner

    @property
    def engine_name(self) -> str:
        return self.recipe.model.engine_name(self.engine, self.recipe.loss)

    def init(self, series: int, shared: int = 1) -> State[S]:
        """Give the state of so many series before any rows.

        With ``shared`` at 0, it has only the parts that each series has to itself.
        """
        position = self.timeline.init(self.learner.width, series, shared)
        memories = shared if self.timeline.shared else series
        return State(
            position,
            self.predictor.init(position.waiting, series, shared),
            self.aggregator.init(memories) if self.aggregator else None,
            self.intervals.init(series) if self.intervals else None,
        )

    def grown(self, state: State[S], series: int) -> State[S]:
        """Make room in a state for so many series in all."""
        more = series - len(state.timeline.known)
        return ragged.concatenate(state, self.init(more, shared=0)) if more else state

    def scan(
        self,
        state: State[S],
        blocks: Iterable[Block],
        want: Collection[str] = (),
        prefetch: bool = False,
    ) -> Iterator[tuple[State[S], Output[P]]]:
        """Step through the blocks, and give the state after each with what was said of it.

        Args:
            want: The optional fields of `Predictions` that the caller needs.
            prefetch: Whether a thread may fit the next block while the caller has this one. With
                no aggregator to keep the caller busy, another reads the block after that.
        """
        prefetch &= self.learner.overlaps
        scheduled = self._scheduled(state.timeline, blocks, want)
        scheduled = one_ahead(scheduled, prefetch and self.aggregator is None)
        predictions = one_ahead(self._predicted(state.predictor, scheduled, want), prefetch)
        for block, schedule, fits, predicted, experts in predictions:
            mixing, calibration, forecast = state.aggregator, state.intervals, Forecast.none()
            if self.aggregator is not None:
                mixing, forecast = self.aggregator.step(
                    mixing, schedule, predicted, experts, block.marked
                )
            if self.intervals is not None and calibration is not None:
                calibration, forecast = self.intervals.step(
                    calibration, schedule, predicted, forecast
                )
            state = State(schedule.after, fits, mixing, calibration)
            yield state, Output(block, schedule, predicted, forecast)

    def step(
        self, state: State[S], block: Block, want: Collection[str] = ()
    ) -> tuple[State[S], Output[P]]:
        """Scan one block."""
        return next(self.scan(state, [block], want))

    def _scheduled(
        self, position: TimelineState, blocks: Iterable[Block], want: Collection[str]
    ) -> Iterator[tuple[Block, Schedule, Batch]]:
        for block in blocks:
            schedule = self.timeline.step(position, block.rows, block.is_entering)
            marked = block.marked if self.recipe.model.has_coefficients else None
            batch = schedule.batch(block.is_asked, marked, with_periods="stale" in want)
            position = schedule.after
            yield block, schedule, batch._replace(finished=block.finished)

    def _predicted(
        self, state: S, scheduled: Iterable[tuple[Block, Schedule, Batch]], want: Collection[str]
    ) -> Iterator[tuple[Block, Schedule, S, P, list[np.ndarray]]]:
        for block, schedule, batch in scheduled:
            state, predicted = self.predictor.step(state, schedule, batch, want)
            experts = self.aggregator.experts(predicted) if self.aggregator else []
            yield block, schedule, state, predicted, experts


def split_at(blocks: Iterable[slice], place: int) -> Iterator[slice]:
    """Split the block that runs across a place in two."""
    for block in blocks:
        if block.start < place < block.stop:
            yield slice(block.start, place)
            yield slice(place, block.stop)
        else:
            yield block


def blocks_of(data: Data, runs: Iterable[slice], timeline: Timeline, bar: Bar) -> Iterator[Block]:
    """Read runs of the arranged data's rows."""
    left = np.array([len(data)]) if timeline.pooled else data.counts
    for run in runs:
        bar.begin(run)
        at = data.at(run)
        rows = data.read(at)
        left = left - ragged.sizes(rows.series, len(left))
        yield Block(rows, at, finished=left == 0)


def in_blocks(rows: Rows, size: int, is_entering: bool = True) -> Iterator[Block]:
    """Cut rows that are in memory into blocks of so many."""
    for start in range(0, len(rows.series), size):
        at = slice(start, start + size)
        yield Block(ragged.select(rows, at), at, is_entering=is_entering)
