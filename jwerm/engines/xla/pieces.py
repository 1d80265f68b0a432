"""Cuts a block into pieces of one compiled shape, and summarises each."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jwerm import ragged
from jwerm.arrays import Integers, Reals
from jwerm.engines.interface import Block, Memory, padded, power_of_two
from jwerm.engines.xla import summaries
from jwerm.engines.xla.learners import Learner, Summary
from jwerm.engines.xla.programs import Call
from jwerm.engines.xla.replay import capacity

_CELLS_IN_PIECE = 1 << 20
_REFITS_AT_ONCE = 32
_SERIES_AT_ONCE = 16

_Piece = tuple[Summary, Integers, Integers]


class Pieces:
    """Yields summaries, which of them each query of the piece uses, and where those queries are."""

    def __init__(
        self,
        call: Call,
        learner: Learner,
        memory: Reals,
        block: Block,
        state: Reals,
        profiles: Reals | None = None,
    ) -> None:
        self.learner, self.memory, self.block, self.profiles = learner, memory, block, profiles
        self.call, self.state = call, state.copy()
        fits = power_of_two(_CELLS_IN_PIECE // (len(memory) * learner.cells) + 1) // 2
        # Not fitted to the block: another shape may round differently, and a forecast's last bit
        # would then depend on how many rows come after it.
        self.span = max(min(fits, 512), 8)
        self._queries = ragged.counted_from(block.spans.query, block.spans.queries)
        self._series = ragged.owners(block.spans.queries)

    def __iter__(self) -> Iterator[_Piece]:
        return self._decayed() if self.learner.memory is Memory.DECAY else self._reread()

    def _served(self, summary: Summary, origins: Integers, low: int, high: int) -> Iterator[_Piece]:
        """The queries whose origins lie in [low, high), at most ``span`` at a time."""
        first, end = origins.searchsorted([low, high])
        for start in range(first, end, self.span):
            at = slice(start, min(start + self.span, end))
            yield summary, origins[at] - low, self._queries[at]

    def _decayed(self) -> Iterator[_Piece]:
        block, spans = self.block, self.block.spans
        # A tape has a place before each row of a series, and one after its last.
        counts = (spans.rows + 1) * (spans.rows + spans.queries > 0)
        active = np.flatnonzero(counts)
        ends = counts.cumsum()[active]
        origins = ragged.starts(counts)[self._series] + block.known[self._queries]
        tape = ragged.counted_from(spans.row, counts)
        tape[ends - 1] = -1
        gaps = np.ones(len(block.rows)) if block.gaps is None else block.gaps
        columns = [padded(a, len(a) + 1) for a in (block.rows, block.weights, gaps)]
        start = 0
        while start < len(tape):
            first = ends.searchsorted(start, side="right")
            some = ends[first : first + _SERIES_AT_ONCE]
            stop = min(start + self.span, some[-1])
            some = some[: some.searchsorted(stop) + 1]
            series, begins = active[first : first + len(some)], np.full(self.span, -1)
            begins[np.append(start, some[:-1]) - start] = np.arange(len(some))
            after, summary = self.call(
                summaries.decayed,
                self.learner,
                self.learner.unpacked(
                    np.resize(
                        self.state[series], (_SERIES_AT_ONCE, *self.state.shape[1:])
                    ).swapaxes(0, 1)
                ),
                self.memory,
                *(padded(column[tape[start:stop]], self.span) for column in columns),
                begins,
                padded(np.minimum(some, stop) - 1 - start, _SERIES_AT_ONCE),
            )
            self.state[series] = self.learner.packed(after).swapaxes(0, 1)[: len(series)]
            stop -= stop < some[-1]  # The next piece takes up this series from its last place.
            yield from self._served(summary, origins, start, stop)
            start = stop

    def _reread(self) -> Iterator[_Piece]:
        block, spans = self.block, self.block.spans
        held = np.diff(spans.row, append=len(block.rows))
        clock = ragged.counted_from(spans.first_row, held) if block.clock is None else block.clock
        known = block.known[self._queries]
        distinct = ragged.closes(known, spans.queries)
        origins, series = distinct.cumsum() - distinct, self._series[distinct]
        first = spans.row[series]
        highs = first + known[distinct]
        now = np.append(clock, 0)[highs - 1]

        def first_after(limits: Integers) -> Integers:
            return np.minimum(first + ragged.count_up_to(clock, held, limits, series), highs)

        size = capacity(len(clock))
        rows = jax.device_put((padded(block.rows, size), padded(block.weights, size)))
        if self.profiles is None:
            sizes = self.memory.astype(np.int64)
            lows = np.array([first_after(now - size) for size in sizes])
            cuts = np.array([first_after(now // size * size - 1) for size in sizes])
            step, bounds = self.span, (lows, cuts, highs)
            summarise = partial(self.call, summaries.windowed, self.learner, *rows)
        else:
            ages = self.profiles.shape[1]
            step, bounds = _REFITS_AT_ONCE, (first_after(now - ages), highs)
            table = padded(self.profiles, capacity(ages), axis=1)
            summarise = partial(
                self.call, summaries.profiled, self.learner, table, *rows, padded(clock, size)
            )
        for start in range(0, len(highs), step):
            at = np.arange(start, start + step)
            (summary,) = summarise(*(b.take(at, axis=-1, mode="clip") for b in bounds))
            yield from self._served(summary, origins, start, start + step)
