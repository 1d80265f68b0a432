"""A grid's fits moved through a table, with no choosing among them."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from jwerm.backends import Engine
from jwerm.common.prefetch import one_ahead
from jwerm.common.progress import Bar
from jwerm.common.ragged import Index, Ragged
from jwerm.data.rows import Data, Rows
from jwerm.models.learner import Queries
from jwerm.models.method import Method
from jwerm.numerics.problems import Answers
from jwerm.online.options import feed_of, require_clock, require_memory, require_targets
from jwerm.online.schedule import Groups, Schedule
from jwerm.online.timeline import Timeline
from jwerm.weights import Weights, counts_time
from jwerm.weights.grid import require_long_enough


def blocks(data: Data, size: int, bar: Bar) -> Iterator[tuple[Index, Rows]]:
    """Blocks of rows, each with its place in the input."""
    for run in data.blocks(size):
        bar.begin(run)
        yield data.at(run), data.read(data.at(run))


class _Taken(NamedTuple):
    view: Groups
    learnt: Ragged[Any]
    queries: Queries


class Walker:
    """Takes the blocks of arranged data, one after another."""

    def __init__(
        self,
        data: Data,
        timeline: Timeline,
        weights: Weights,
        method: Method,
        engine: Engine,
        max_rows: int | None = None,
    ) -> None:
        self._data, self._timeline, schema = data, timeline.on(data.schema), data.schema
        require_long_enough(weights, schema.spacing)
        require_clock(schema, counts_time(weights) or timeline.counts_time)
        require_targets(data, method)
        feed = feed_of(schema, max_rows, data.weights is not None)._replace(design=data.design)
        feed = feed if timeline.delay.value else feed._replace(first_rows=1)
        self.sweep = method.sweep(weights, feed, engine)
        self.models = timeline.models(schema.count)
        require_memory(frozenset(), 0, self.sweep.schemes, schema.width, self.models)
        self.state = self.sweep.start(self.models)
        self._moment = timeline.start(self.sweep.width, schema.count)
        self._left = np.array([len(data)]) if timeline.pooled else data.counts

    def blocks(self, keep: Collection[str], bar: Bar) -> Iterator[tuple[Index, Rows]]:
        return blocks(self._data, self._size(keep), bar)

    def sizes(self) -> dict[str, np.ndarray]:
        """Of the latest fits to the longest history."""
        return self.sweep.sizes(self.state, int(self.state.used.argmax()))

    def advance(self, rows: Rows, keep: Collection[str] | None) -> Answers:
        """Predict the rows, in their order; or with ``keep`` at None, only learn from them."""
        return self._answer(self._take(rows, keep is not None), keep)

    def walk(self, keep: Collection[str], bar: Bar) -> Iterator[tuple[Index, Answers]]:
        """Predict all the rows. Reading, fitting and the caller are each at another block."""
        several = self.sweep.overlaps and len(self._data) > self._size(keep)
        taken = ((at, self._take(rows)) for at, rows in self.blocks(keep, bar))
        answered = ((at, self._answer(each, keep)) for at, each in one_ahead(taken, several))
        return one_ahead(answered, several)

    def _size(self, keep: Collection[str]) -> int:
        return self.sweep.block_size(keep, self.models, self._data.abreast)

    def _take(self, rows: Rows, asked: bool = True) -> _Taken:
        schedule = Schedule.taken(self._timeline, self._moment, rows, self._data.schema.per_second)
        view, table, self._moment = schedule.by_model, schedule.table, schedule.after
        none = Queries(rows.values[:0, :-1], view.known[:0], 0 * view.new)
        learnt = view.learnt((table.values, table.weights, table.time))
        return _Taken(view, learnt, view.queries() if asked else none)

    def _answer(self, taken: _Taken, keep: Collection[str] | None) -> Answers:
        view, ((values, weights, time), counts), queries = taken
        state = self.sweep.append(self.state, values, weights, time, counts)
        if keep is None:
            self.state, answers = self.sweep.advance(state, queries, view.fitted)
            return answers
        self._left = self._left - view.new
        self.state, answers = self.sweep.advance(
            state, queries, view.fitted, keep, finished=self._left == 0
        )
        return view.unsorted_answers(answers)
