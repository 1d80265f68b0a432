"""A grid's fits moved through a table, with no choosing among them."""

from collections.abc import Collection, Iterator

import numpy as np

from jwerm.backtesting.options import feed_of, require_clock, require_memory, require_targets
from jwerm.backtesting.timeline import Timeline
from jwerm.backtesting.turn import Turn
from jwerm.engines import Engine
from jwerm.engines.interface import Answers
from jwerm.features.data import Arrivals, Data
from jwerm.models.method import Method
from jwerm.models.sweep import Queries
from jwerm.progress import Bar
from jwerm.ragged import Index
from jwerm.weights import Weights, counts_time


def blocks(data: Data, size: int, bar: Bar) -> Iterator[tuple[Index, Arrivals]]:
    """Blocks of rows, each with its place in the input."""
    for run in data.blocks(size):
        bar.begin(run)
        yield data.at(run), data.read(data.at(run))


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
        self._data, self._timeline, schema = data, timeline, data.schema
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

    def blocks(self, keep: Collection[str], bar: Bar) -> Iterator[tuple[Index, Arrivals]]:
        size = self.sweep.block_size(keep, self.models, self._data.abreast)
        return blocks(self._data, size, bar)

    def sizes(self) -> dict[str, np.ndarray]:
        """Of the latest fits to the longest history."""
        return self.sweep.sizes(self.state, int(self.state.used.argmax()))

    def advance(self, rows: Arrivals, keep: Collection[str] | None) -> Answers:
        """Predict the rows, in their order; or with ``keep`` at None, only learn from them."""
        turn = Turn.taken(self._timeline, self._moment, rows, self._data.schema.per_second)
        view, table, self._moment = turn.by_model, turn.table, turn.after
        (values, weights, time), counts = view.learnt((table.values, table.weights, table.time))
        state = self.sweep.append(self.state, values, weights, time, counts)
        if keep is None:
            none = Queries(rows.values[:0, :-1], view.known[:0], 0 * counts)
            self.state, answers = self.sweep.advance(state, none, view.fitted)
            return answers
        self._left = self._left - view.new
        self.state, answers = self.sweep.advance(
            state, view.queries(), view.fitted, keep, finished=self._left == 0
        )
        return view.unsorted_answers(answers)
