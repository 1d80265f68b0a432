"""Runs an online rule through a turn, and keeps what it said of each row until the row is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.backends.engine import capacity
from jwerm.common import ragged
from jwerm.common.arrays import Flags, Reals
from jwerm.common.buffers import aligned, padded
from jwerm.common.ragged import Index
from jwerm.numerics.problems import Rounds, Turns
from jwerm.online.aggregators.mix import Mix
from jwerm.online.aggregators.rule import Rule
from jwerm.online.schedule import Groups, Schedule


class Online(NamedTuple):
    cells: Reals
    forecasts: Reals  # (waiting rows, experts)
    issued: Reals  # (waiting rows, outputs)

    @classmethod
    def start(cls, rule: Rule, groups: int) -> "Online":
        return cls(rule.start(groups), np.empty((0, rule.experts)), np.empty((0, rule.outputs)))


def advance(
    rule: Rule,
    state: Online,
    schedule: Schedule,
    view: Groups,
    experts: Reals | Sequence[Reals],
    targets: Reals,
    marked: Flags | None = None,
) -> tuple[Online, Reals, Reals | None]:
    """What the rule says of the new rows, from their (experts, rows) and the table's targets.

    Last come a mix's shares in the new rows that are ``marked``.
    """
    waiting, starts = len(state.issued), ragged.starts(view.counts)
    issued = np.vstack([state.issued, np.full((len(experts[0]), rule.outputs), np.nan)])
    forecasts, ordered = _joined(state.forecasts.T, experts, view.order)
    known = np.zeros(len(issued), np.int64)
    known[ragged.runs(starts + view.waiting, view.new)] = view.known + starts[view.owners]
    columns = targets, schedule.table.score_weights, schedule.table.time, issued
    targets, weights, time, issued = (ragged.take(column, view.order) for column in columns)
    turns = Turns(starts, starts + view.released, starts + view.waiting, starts + view.counts)
    closes = ragged.closes(time, view.counts)
    rounds = Rounds(turns, ordered, targets, weights, closes, known, issued)
    if marked is not None and isinstance(rule, Mix):
        flags = ragged.take(np.append(np.zeros(waiting, bool), marked), view.order)
        cells, issued, shares = rule.traced(state.cells, rounds, flags)
        shares = view.unsorted_marks(np.where(np.isnan(issued[flags, -1:]), np.nan, shares), marked)
    else:
        (cells, issued), shares = rule.run(state.cells, rounds), None

    issued = ragged.unsorted(issued, view.order)
    rest = schedule.table.number.searchsorted(schedule.after.waiting.number)
    return Online(cells, forecasts[:, rest].T.copy(), issued[rest]), issued[waiting:], shares


def _joined(old: Reals, new: Reals | Sequence[Reals], order: Index) -> tuple[Reals, Reals]:
    """The table's forecasts, and the same in order, laid out as a kernel reads them."""
    count = old.shape[1] + len(new[0])
    whole = aligned((len(old), capacity(count)))
    whole[:, : old.shape[1]] = old
    for own, values in zip(whole[:, old.shape[1] : count], new, strict=True):
        own[:] = values
    if isinstance(order, slice):
        return whole[:, :count], whole[:, :count]
    ordered = whole.take(padded(order, whole.shape[1]), 1, aligned(whole.shape), "clip")
    return whole[:, :count], ordered[:, :count]
