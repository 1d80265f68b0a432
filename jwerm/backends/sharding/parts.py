"""Cuts a sweep into parts of one shape, by schemes or by series, and joins their results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from jwerm.backends.sharding.exchange import Message
from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import ceil_div, power_of_two, round_up
from jwerm.numerics.problems import Predictions, Spans, SweepBlock


class Task(NamedTuple):
    """An engine's arguments, sorted by the axis that they follow."""

    by_scheme: PyTree
    by_query: PyTree
    state: Reals
    block: SweepBlock


def split(task: Task, devices: int, interleaved: bool) -> "BySchemes | BySeries":
    """Choose the cut that leaves the busiest device less. Series share no rows, so win a tie."""
    spans = task.block.spans
    schemes = task.state.shape[1]
    size = ceil_div(schemes, devices)
    loads = spans.rows + spans.queries
    active = np.flatnonzero(loads)
    if len(active) > 1:
        shares = loads[active] / loads.sum()
        owners = ((shares.cumsum() - shares / 2) * devices).astype(int)
        if np.bincount(owners, shares).max() <= 1.1 * size / schemes:
            return BySeries(task, [active[owners == device] for device in np.unique(owners)])
    parts = ceil_div(schemes, size)
    if interleaved:
        return BySchemes(task, [np.arange(first, schemes, parts) for first in range(parts)])
    return BySchemes(task, np.split(np.arange(schemes), range(size, schemes, size)))


class BySchemes(NamedTuple):
    """Each part holds some of the schemes, and all the rows."""

    task: Task
    members: list[Integers]

    def part(self, members: Integers) -> Task:
        task = self.task
        at = _filled(members, len(self.members[0]))
        return task._replace(by_scheme=ragged.select(task.by_scheme, at), state=task.state[:, at])

    def cut(self, members: Integers, state: Reals, predicted: Predictions) -> Message:
        """Drop the padding from a part's result."""
        return state[:, : len(members)], *ragged.select(predicted, slice(len(members)))

    def joined(self, results: Sequence[Message]) -> tuple[Reals, Predictions]:
        states, *outputs = zip(*results, strict=True)
        order = np.concatenate(self.members)
        if (np.diff(order) > 0).all():
            order = slice(None)
        return ragged.unsorted(np.concatenate(states, axis=1), order, axis=1), Predictions._make(
            None if parts[0] is None else ragged.unsorted(np.concatenate(parts), order)
            for parts in outputs
        )


class BySeries(NamedTuple):
    """Each part holds its own series' rows and queries. Series with neither are in no part."""

    task: Task
    members: list[Integers]

    def part(self, members: Integers) -> Task:
        by_scheme, by_query, state, block = self.task
        spans = block.spans

        def places(first: Integers, counts: Integers) -> Integers:
            longest = max(counts[each].sum() for each in self.members)
            return _filled(ragged.counted_from(first[members], counts[members]), longest)

        rows = places(spans.row, spans.rows)
        queries = places(spans.query, spans.queries)
        most = max(map(len, self.members))
        unit = max(power_of_two(most) // 8, 1)  # Each number of series is compiled.
        series = _filled(members, round_up(most, unit))
        is_member = np.arange(len(series)) < len(members)
        held = np.where(is_member, spans.rows[series], 0)
        asked = np.where(is_member, spans.queries[series], 0)
        by_row = {name: getattr(block, name) for name in ("rows", "weights", "gaps", "clock")}
        asking = {name: getattr(block, name) for name in ("queries", "known", "marked")}
        block = block._replace(
            spans=Spans(
                ragged.starts(held), held, ragged.starts(asked), asked, spans.first_row[series]
            ),
            **ragged.select(by_row, rows),
            **ragged.select(asking, queries),
        )
        if block.marked is not None:
            block.marked[asked.sum() :] = False
        return Task(by_scheme, ragged.select(by_query, queries), state[series], block)

    def cut(self, members: Integers, state: Reals, predicted: Predictions) -> Message:
        """Drop the padding from a part's result."""
        own = predicted.at(slice(self.task.block.spans.queries[members].sum()))
        return state[: len(members)], *own._replace(marked=predicted.marked)

    def joined(self, results: Sequence[Message]) -> tuple[Reals, Predictions]:
        states, *outputs = zip(*results, strict=True)
        state = self.task.state.copy()
        state[np.concatenate(self.members)] = np.concatenate(states)
        # Queries lie series after series, and every one is in a span.
        return state, Predictions._make(
            None if parts[0] is None else np.concatenate(parts, axis=1) for parts in outputs
        )


def _filled(places: Integers, length: int) -> Integers:
    """Pad an index by repeating its last place."""
    last = places[-1] if len(places) else 0
    return np.pad(places, (0, length - len(places)), constant_values=last)
