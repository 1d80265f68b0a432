"""Which part of an engine's work goes to an accelerator, when the user has asked for one.

Devices round differently. So a row's device follows from its place in its series and from the kind
of call, and never from the number of rows in the call: that would tell of the future.
"""

from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass

import numpy as np

from jwerm.backends.engine import Engine
from jwerm.backends.forwarding import Forwarding
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.numerics.problems import (
    Forgetting,
    LinearProblem,
    Predictions,
    Spans,
    SweepBlock,
)

ROWS_ON_CPU = 256
"""So many of each series' first rows are swept on the CPU, so a short history never leaves it."""
CELLS_IN_BLOCK = 1 << 24
"""A block lives in the host's memory. This much fills a tile of the xla engine for the default."""

_IN_BULK = ContextVar("in_bulk", default=False)


@contextmanager
def in_bulk() -> Generator[None]:
    """Mark a call that takes a whole history, unlike one that feeds or asks a fitted model."""
    token = _IN_BULK.set(True)
    try:
        yield
    finally:
        _IN_BULK.reset(token)


@dataclass(frozen=True)
class Accelerated(Forwarding):
    """Gives the sweeps of a whole history to ``accelerator``, and all other work to ``host``."""

    host: Engine
    accelerator: Engine

    @property
    def _inner(self) -> Engine:
        return self.host

    @property
    def name(self) -> str:
        return self.accelerator.name

    @property
    def detail(self) -> str:
        return f"{self.accelerator.detail}, beside {self.host.detail}"

    @property
    def cells_in_block(self) -> int:
        return CELLS_IN_BLOCK

    @property
    def overlaps(self) -> bool:
        return self.host.overlaps

    def __reduce__(self) -> tuple[Callable[[Engine], Engine], tuple[Engine]]:
        """JAX's devices do not pickle, and a fitted model needs only the host."""
        return copy, (self.host,)

    def sweep(
        self,
        problem: LinearProblem,
        state: Reals,
        block: SweepBlock,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        spans = block.spans
        carries_state = problem.forgetting is Forgetting.DECAY
        left_on_cpu = ROWS_ON_CPU - spans.first_row
        early_rows = left_on_cpu.clip(0, spans.rows)
        is_early = block.known <= left_on_cpu.repeat(spans.queries)
        has_early = is_early.any() or (carries_state and early_rows.any())
        has_late = not is_early.all() or (carries_state and (early_rows < spans.rows).any())
        if not (has_late and _IN_BULK.get()):
            return self.host.sweep(problem, state, block, long_run, profiles, keep)
        if not has_early:
            return self.accelerator.sweep(problem, state, block, long_run, profiles, keep)

        first, later = np.flatnonzero(is_early), np.flatnonzero(~is_early)
        part = _part(block, first, np.zeros_like(early_rows), early_rows)
        state, early = self.host.sweep(
            problem, state, part, ragged.select(long_run, first), profiles, keep
        )
        # Weights that carry no state reread the early rows.
        start = early_rows if carries_state else np.zeros_like(early_rows)
        part = _part(block, later, start, spans.rows)
        state, late = self.accelerator.sweep(
            problem, state, part, ragged.select(long_run, later), profiles, keep
        )
        return state, _merged(early, late, is_early, block.marked)


def _part(block: SweepBlock, queries: Integers, start: Integers, stop: Integers) -> SweepBlock:
    """Keep some of a block's queries, and each series' rows from ``start`` to ``stop``."""
    spans = block.spans
    series = ragged.owners(spans.queries)[queries]
    counts = ragged.sizes(series, len(start))
    return block._replace(
        spans=Spans(
            spans.row + start, stop - start, ragged.starts(counts), counts, spans.first_row + start
        ),
        queries=block.queries[queries],
        known=block.known[queries] - start[series],
        marked=ragged.select(block.marked, queries),
    )


def _merged(
    early: Predictions, late: Predictions, is_early: Flags, marked: Flags | None
) -> Predictions:
    """Put the answers of both parts back in the order of the queries."""

    def merged(name: str, first: np.ndarray, later: np.ndarray) -> np.ndarray:
        comes_first = is_early[marked] if name == "marked" else is_early
        order = np.argsort(~comes_first, kind="stable")
        return ragged.unsorted(np.concatenate([first, later], axis=1), order, axis=1)

    return Predictions._make(
        None if first is None or later is None else merged(name, first, later)
        for name, first, later in zip(Predictions._fields, early, late, strict=True)
    )
