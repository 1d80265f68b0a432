"""Runs an online rule through a turn, and keeps what it said of each row until the row is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals
from jwerm.backtesting.turn import Turn, View
from jwerm.buffers import aligned, padded
from jwerm.engines.interface import Rounds, Turns, capacity
from jwerm.ragged import Index
from jwerm.selection.mix import Mix
from jwerm.selection.rule import Rule


class Online(NamedTuple):
    cells: Reals
    before_change: Reals
    forecasts: Reals  # (waiting rows, experts)
    issued: Reals  # (waiting rows, outputs)

    @classmethod
    def start(cls, rule: Rule, groups: int) -> "Online":
        cells = rule.start(groups)
        return cls(cells, cells, np.empty((0, rule.experts)), np.empty((0, rule.outputs)))


class Setbacks(NamedTuple):
    """What the screen asks of a rule before it learns from a stamp, in order of group and stamp."""

    group: Integers
    stamp: Integers
    glitch: Flags  # Keep only what was learnt before the change,
    restart: Flags  # or nothing.
    change: Flags


NO_SETBACKS = Setbacks._make(np.empty(0, kind) for kind in (int, int, bool, bool, bool))


def advance(
    rule: Rule,
    state: Online,
    turn: Turn,
    view: View,
    experts: Reals | Sequence[Reals],
    targets: Reals,
    setbacks: Setbacks = NO_SETBACKS,
    mute: Flags | bool = False,
    marked: Flags | None = None,
) -> tuple[Online, Reals, Reals | None]:
    """What the rule says of the new rows, from their (experts, rows) and the table's targets.

    New rows that are ``mute`` will teach it nothing. Last come a mix's shares in the new rows
    that are ``marked``.
    """
    waiting, starts = len(state.issued), ragged.starts(view.counts)
    issued = np.vstack([state.issued, np.full((len(experts[0]), rule.outputs), np.nan)])
    forecasts, ordered = _joined(state.forecasts.T, experts, view.order)
    known = np.zeros(len(issued), np.int64)
    known[ragged.runs(starts + view.waiting, view.new)] = view.known + starts[view.owners]
    columns = targets, turn.table.score_weights, turn.table.time, issued
    targets, weights, time, issued = (ragged.take(column, view.order) for column in columns)
    closes = ragged.closes(time, view.counts)
    flags = shares = None
    if marked is not None and isinstance(rule, Mix):
        flags = ragged.take(np.append(np.zeros(waiting, bool), marked), view.order)
        shares = np.full((marked.sum(), rule.experts), np.nan)

    def run(cells: Reals, turns: Turns, issued: Reals) -> tuple[Reals, Reals]:
        taught = np.where(void, np.nan, targets)
        rounds = Rounds(turns, ordered, taught, weights, closes, known, issued)
        if flags is None or shares is None or not isinstance(rule, Mix):
            return rule.run(cells, rounds)
        cells, issued, found = rule.traced(cells, rounds, flags)
        rows = np.flatnonzero(flags)
        group = starts.searchsorted(rows, side="right") - 1
        now = (turns.forecast_from[group] <= rows) & (rows < turns.forecast_to[group])
        np.copyto(shares, found, where=(now & ~np.isnan(issued[rows, -1]))[:, None])
        return cells, issued

    cells, before_change = state.cells, state.before_change
    learnt, said = starts, starts + view.waiting
    void = np.zeros(len(issued), bool)
    void[waiting:] = mute
    void = ragged.take(void, view.order)
    ends = starts + view.released, starts + view.counts
    for k in in_rounds(setbacks.group, len(starts)):
        now, (learn_to, say_to) = ragged.select(setbacks, k), (end.copy() for end in ends)
        learn_to[now.group] = starts[now.group] + view.up_to(now.stamp - 1, now.group)
        unaware = ragged.count_up_to(view.sorted(turn.horizon), view.new, now.stamp - 1, now.group)
        say_to[now.group] = (starts + view.waiting)[now.group] + unaware
        cells, issued = run(cells, Turns(learnt, learn_to, said, say_to), issued)
        learnt, said = learn_to, say_to

        cells, before_change = cells.copy(), before_change.copy()
        cells[now.group[now.glitch]] = before_change[now.group[now.glitch]]
        cells[now.group[now.restart]] = rule.start(1)
        before_change[now.group[now.change]] = cells[now.group[now.change]]
        # The forecasts that still await their targets stand, but teach nothing.
        undone = now.group[now.glitch | now.restart]
        void[ragged.counted_from(learnt[undone], (said - learnt)[undone])] = True
    cells, issued = run(cells, Turns(learnt, ends[0], said, ends[1]), issued)

    issued = ragged.unsorted(issued, view.order)
    rest = turn.table.number.searchsorted(turn.after.waiting.number)
    kept = np.where(ragged.unsorted(void, view.order)[rest, None], np.nan, issued[rest])
    shares = shares if shares is None or marked is None else view.unsorted_marks(shares, marked)
    return Online(cells, before_change, forecasts[:, rest].T.copy(), kept), issued[waiting:], shares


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


def in_rounds(groups: Integers, count: int) -> list[Integers]:
    """Events in order of group, as each group's first, then each group's second, and so on."""
    rank = ragged.counted_from(0, np.bincount(groups, minlength=count))
    return [np.flatnonzero(rank == k) for k in range(rank.max(initial=-1) + 1)]
