"""Runs an online algorithm over a schedule, and keeps what it said until each row is known."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from jwerm.backends.engine import capacity
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.buffers import aligned, padded
from jwerm.common.ragged import Index
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.schedule import Schedule


class OnlineAlgorithm(Protocol):
    """Says ``outputs`` numbers of each row from its experts, and learns once the row is known."""

    @property
    def experts(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def start(self, series: int) -> Reals: ...

    def run(
        self, state: Reals, rounds: Rounds, marked: Flags | None
    ) -> tuple[Reals, Reals, Reals | None]:
        """Give the next state, ``issued`` with the new rows filled in, and the marked shares."""


class Record(NamedTuple):
    """The algorithm's own numbers, and what went in and came out for the rows that still wait."""

    cells: Float[np.ndarray, "memories cells"]
    forecasts: Float[np.ndarray, "waiting experts"]
    issued: Float[np.ndarray, "waiting outputs"]

    @classmethod
    def init(cls, algorithm: OnlineAlgorithm, groups: int) -> "Record":
        return cls(
            algorithm.start(groups),
            np.empty((0, algorithm.experts)),
            np.empty((0, algorithm.outputs)),
        )

    def of_waiting(self, at: Index) -> "Record":
        """Keep some of the waiting rows."""
        return Record(self.cells, self.forecasts[at], self.issued[at])


def step(
    algorithm: OnlineAlgorithm,
    state: Record,
    schedule: Schedule,
    experts: Sequence[Reals] | Reals,
    targets: Reals,
    marked: Flags | None = None,
) -> tuple[Record, Reals, Reals | None]:
    """Say what the algorithm makes of the new rows, given the targets of the schedule's table.

    Last come the experts' shares in the new rows that are ``marked``.
    """
    groups = schedule.by_memory
    waiting, starts = len(state.issued), ragged.starts(groups.counts)
    issued = np.vstack([state.issued, np.full((len(experts[0]), algorithm.outputs), np.nan)])
    forecasts, ordered = _joined(state.forecasts.T, experts, groups.order)
    known = np.zeros(len(issued), np.int64)
    known[ragged.runs(starts + groups.waiting, groups.new)] = (
        groups.known_in_table + starts[groups.owners]
    )
    columns = targets, schedule.table.score_weights, schedule.table.time, issued
    targets, weights, time, issued = (ragged.take(column, groups.order) for column in columns)
    turns = Turns(starts, starts + groups.released, starts + groups.waiting, starts + groups.counts)
    closes = ragged.closes(time, groups.counts)
    rounds = Rounds(turns, ordered, targets, weights, closes, known, issued)
    flags = None
    if marked is not None:
        flags = ragged.take(np.append(np.zeros(waiting, bool), marked), groups.order)
    cells, issued, shares = algorithm.run(state.cells, rounds, flags)
    if marked is None or shares is None:
        shares = None
    else:
        shares = np.where(np.isnan(issued[flags, -1:]), np.nan, shares)
        shares = groups.unsorted_marks(shares, groups.sorted(marked))

    issued = ragged.unsorted(issued, groups.order)
    rest = schedule.still_waiting
    return Record(cells, forecasts[:, rest].T.copy(), issued[rest]), issued[waiting:], shares


def _joined(old: Reals, new: Sequence[Reals] | Reals, order: Index) -> tuple[Reals, Reals]:
    """Give the table's forecasts, and the same in order, laid out as a kernel reads them."""
    count = old.shape[1] + len(new[0])
    whole = aligned((len(old), capacity(count)))
    whole[:, : old.shape[1]] = old
    for own, values in zip(whole[:, old.shape[1] : count], new, strict=True):
        own[:] = values
    if isinstance(order, slice):
        return whole[:, :count], whole[:, :count]
    ordered = whole.take(padded(order, whole.shape[1]), 1, aligned(whole.shape), "clip")
    return whole[:, :count], ordered[:, :count]
