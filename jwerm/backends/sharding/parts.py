"""Cuts a sweep into parts of one shape, by schemes or by series, and joins their results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import power_of_two
from jwerm.numerics.problems import Block, Predictions, Spans


class Task(NamedTuple):
    """An engine's arguments, sorted by the axis that they follow."""

    by_scheme: Any
    by_query: Any
    state: Reals
    block: Block


def split(task: Task, devices: int, dealt: bool) -> "BySchemes | BySeries":
    """Whichever leaves the busiest device less to do. Series share no rows, so they win a tie."""
    spans, schemes = task.block.spans, task.state.shape[1]
    active = np.flatnonzero(loads := spans.rows + spans.queries)
    if len(active) > 1:
        loads = loads[active] / loads.sum()
        places = ((loads.cumsum() - loads / 2) * devices).astype(int)
        if np.bincount(places, loads).max() <= 1.1 * -(-schemes // devices) / schemes:
            return BySeries(task, [active[places == place] for place in np.unique(places)])
    size = -(-schemes // devices)
    every, count = np.arange(schemes), -(-schemes // size)
    runs = [every[k::count] if dealt else every[k * size :][:size] for k in range(count)]
    return BySchemes(task, runs)


class BySchemes(NamedTuple):
    task: Task
    runs: list[Integers]

    def part(self, run: Integers) -> Task:
        at, task = _filled(run, len(self.runs[0])), self.task
        return task._replace(by_scheme=ragged.select(task.by_scheme, at), state=task.state[:, at])

    def cut(self, run: Integers, state: Reals, answers: Predictions) -> Sequence[Any]:
        return state[:, : len(run)], *ragged.select(answers, slice(len(run)))

    def joined(self, results: Sequence[Sequence[Any]]) -> tuple[Reals, Predictions]:
        (states, *outputs), order = zip(*results, strict=True), np.concatenate(self.runs)
        if (np.diff(order) > 0).all():
            order = slice(None)
        return ragged.unsorted(np.concatenate(states, 1), order, 1), Predictions._make(
            None if parts[0] is None else ragged.unsorted(np.concatenate(parts), order)
            for parts in outputs
        )


class BySeries(NamedTuple):
    """A part holds its own rows and queries alone. Series with neither are in no part."""

    task: Task
    runs: list[Integers]

    def part(self, run: Integers) -> Task:
        (by_scheme, by_query, state, block), spans = self.task, self.task.block.spans
        rows, queries = (
            _filled(
                ragged.counted_from(first[run], counts[run]),
                max(counts[r].sum() for r in self.runs),
            )
            for first, counts in ((spans.row, spans.rows), (spans.query, spans.queries))
        )
        series = _filled(run, _roomy(max(map(len, self.runs))))
        own = ragged.select(spans, series)
        held, asked = (counts * (np.arange(len(series)) < len(run)) for counts in own[1::2])
        by_row = {name: getattr(block, name) for name in ("rows", "weights", "gaps", "clock")}
        asking = {name: getattr(block, name) for name in ("queries", "known", "marked")}
        block = block._replace(
            spans=Spans(ragged.starts(held), held, ragged.starts(asked), asked, own.first_row),
            **ragged.select(by_row, rows),
            **ragged.select(asking, queries),
        )
        if block.marked is not None:
            block.marked[asked.sum() :] = False
        return Task(by_scheme, ragged.select(by_query, queries), state[series], block)

    def cut(self, run: Integers, state: Reals, answers: Predictions) -> Sequence[Any]:
        own = answers.at(slice(self.task.block.spans.queries[run].sum()))
        return state[: len(run)], *own._replace(marked=answers.marked)

    def joined(self, results: Sequence[Sequence[Any]]) -> tuple[Reals, Predictions]:
        (states, *outputs), state = zip(*results, strict=True), self.task.state.copy()
        state[np.concatenate(self.runs)] = np.concatenate(states)
        # Queries lie series after series, and every one is in a span.
        return state, Predictions._make(
            None if parts[0] is None else np.concatenate(parts, axis=1) for parts in outputs
        )


def _filled(places: Integers, length: int) -> Integers:
    """Padded with the last."""
    return np.pad(places, (0, length - len(places)), constant_values=places[-1:].sum())


def _roomy(count: int) -> int:
    """One of few numbers, since each is compiled."""
    unit = max(power_of_two(count) // 8, 1)
    return -(-count // unit) * unit
