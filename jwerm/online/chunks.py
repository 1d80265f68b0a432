"""Steps a large panel a chunk of series at a time.

A step copies its state, and needs working memory for every series in it. Series that share neither
a model nor a memory never meet, so a backtest gives each chunk of them a state of its own. Only
the chunk that has rows is then copied, and no forecast changes.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.rows import Rows
from jwerm.online.forecasting import ForecastOutput, ForecastPipeline, ForecastState, with_guarded
from jwerm.online.pipeline import Block
from jwerm.online.schedule import TimelineState

T = TypeVar("T")

SERIES_IN_CHUNK = 2048


class ChunkedState(NamedTuple):
    """The state of a `ForecastPipeline`, in chunks of consecutive series.

    Attributes:
        timeline: That of the whole panel.
        chunks: Each is the state of a panel of its own, which numbers its series from 0.
    """

    timeline: TimelineState
    chunks: tuple[ForecastState, ...]

    @classmethod
    def init(cls, pipeline: ForecastPipeline, size: int) -> "ChunkedState":
        """Give the state before any rows, with so many series in each chunk but the last."""

        @cache  # No step changes a state, so the chunks may start from the same one.
        def empty(series: int) -> ForecastState:
            state = pipeline.init(series)
            return with_guarded(state, screen=state.predictor.screen.trusting(pipeline.schema))

        series = pipeline.schema.count
        chunks = tuple(empty(min(size, series - first)) for first in range(0, series, size))
        return cls(pipeline.timeline.init(pipeline.learner.width, series), chunks)

    @classmethod
    def whole(cls, state: ForecastState) -> "ChunkedState":
        return cls(state.timeline, (state,))

    @property
    def starts(self) -> Integers:
        """The first series of each chunk."""
        return ragged.starts(np.array([len(chunk.timeline.known) for chunk in self.chunks]))

    def mapped(self, change: Callable[[ForecastState], ForecastState]) -> "ChunkedState":
        return self._replace(chunks=tuple(map(change, self.chunks)))

    def gathered(self, part: Callable[[ForecastState], T]) -> T:
        """Join what a function reads from each chunk."""
        return ragged.concatenate(*map(part, self.chunks))

    def holding(self, series: int) -> tuple[ForecastState, int]:
        """Give a series' chunk, and its number there."""
        place = self.starts.searchsorted(series, side="right") - 1
        return self.chunks[place], int(series - self.starts[place])

    def apart(self, rows: Rows) -> Iterator[tuple[ForecastState, Integers, Rows]]:
        """Give each chunk, the places of its own rows, and those rows as it numbers them."""
        for chunk, first in zip(self.chunks, self.starts, strict=True):
            own = rows._replace(series=rows.series - first)
            at = np.flatnonzero((own.series >= 0) & (own.series < len(chunk.timeline.known)))
            yield chunk, at, ragged.select(own, at)

    def grown(self, pipeline: ForecastPipeline, series: int) -> "ChunkedState":
        """Make room for so many series in all. The new ones join the last chunk."""
        if not (more := series - len(self.timeline.known)):
            return self
        new = pipeline.timeline.init(pipeline.learner.width, more, shared=0)
        last = pipeline.grown(self.chunks[-1], series - self.starts[-1])
        return ChunkedState(ragged.concatenate(self.timeline, new), (*self.chunks[:-1], last))


def scan(
    pipeline: ForecastPipeline,
    state: ChunkedState,
    blocks: Iterable[Block],
    want: Collection[str] = (),
    prefetch: bool = False,
) -> Iterator[tuple[ChunkedState, ForecastOutput]]:
    """Do as `Pipeline.scan` does, but cut a block wherever its rows pass into another chunk.

    An output's block and schedule are those of the whole panel.
    """
    if len(state.chunks) == 1:
        for after, output in pipeline.scan(state.chunks[0], blocks, want, prefetch):
            yield ChunkedState.whole(after), output
        return

    position, chunks, starts = state.timeline, list(state.chunks), state.starts
    given: deque[Block] = deque()

    def renumbered(pieces: Iterable[tuple[int, Block]]) -> Iterator[Block]:
        for place, block in pieces:
            given.append(block)
            rows = block.rows._replace(series=block.rows.series - starts[place])
            yield block._replace(rows=rows, finished=False)

    for place, pieces in groupby(_pieces(blocks, starts), itemgetter(0)):
        for after, output in pipeline.scan(chunks[place], renumbered(pieces), want, prefetch):
            block = given.popleft()
            schedule = pipeline.timeline.step(position, block.rows, block.is_entering)
            position, chunks[place] = schedule.after, after
            output = output._replace(block=block, schedule=schedule)
            yield ChunkedState(position, tuple(chunks)), output


def _pieces(blocks: Iterable[Block], starts: Integers) -> Iterator[tuple[int, Block]]:
    """Give each run of a block's rows that lies in one chunk, after the place of that chunk."""
    for block in blocks:
        places = starts.searchsorted(block.rows.series, side="right") - 1
        columns = block.rows, np.r_[block.at], block.marked
        for _, run in ragged.ties(places, np.array([len(places)])):
            finished = block.finished if run.stop == len(places) else False
            piece = Block(*ragged.select(columns, run), finished, block.is_asked, block.is_entering)
            yield int(places[run.start]), piece
