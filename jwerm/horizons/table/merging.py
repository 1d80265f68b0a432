"""Takes later rows into a table: new ones, repeats, revised targets and changed plans.

A number replaces what its cell held. A blank changes nothing, unless it is a target that lies
between two others of its series in the same call.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.data.design.frame import EARLIEST, LATEST
from jwerm.data.design.revisable import Changes
from jwerm.data.design.skipping import remaining
from jwerm.data.refusals import SeriesError
from jwerm.history import cautions
from jwerm.history.reach import Reach
from jwerm.horizons.table.layout import Layout, two_rows
from jwerm.horizons.table.table import Table

_FEWEST_TO_COMPARE = 3


class Merged(NamedTuple):
    """A table with later rows in it.

    Attributes:
        since: The earliest period that the rows changed.
    """

    table: Table
    since: int
    notes: list[str]


def merged(layout: Layout, new: Table, reach: Reach) -> Merged:
    """Raise a `SeriesError` for the series that have a revision from beyond the reach."""
    old = layout.table
    new = _without_repeats(new, _keys(new, layout.periods_of(new.time)))
    both, count = old.joined(new), len(old)
    periods = layout.periods_of(both.time)
    keys = _keys(both, periods)
    order = keys[:count].argsort(kind="stable")
    twin = order[keys[order].searchsorted(keys[count:]).clip(max=count - 1)]
    has_twin, periods = keys[twin] == keys[count:], periods[count:]

    is_withdrawn = _is_between_targets(new)
    # An old file of plans must not undo what was given later, beside a target.
    is_stale = has_twin & np.isnan(new.target) & ~np.isnan(both.target[twin]) & ~is_withdrawn
    columns = {old.schema.target_name or "y": both.target, **both.features}
    last = np.pad(
        old.latest_targets(), (0, both.schema.count - old.schema.count), constant_values=EARLIEST
    )
    is_past = (new.time <= last[new.series]) & (has_twin | ~np.isnan(new.target))
    touches = ~has_twin
    is_late = touches & is_past
    revisions = [Changes.late(new.series[is_late], new.time[is_late])]
    for name, values in columns.items():
        given, held = values[count:], values[twin]
        is_given = ~np.isnan(given) | (is_withdrawn & ~np.isnan(held) & (values is both.target))
        rows = np.flatnonzero(has_twin & is_given & ~is_stale & (given != held))
        values[twin[rows]], touches[rows] = given[rows], True
        at = rows[is_past[rows]]
        names = np.full(len(at), name)
        revisions.append(Changes(new.series[at], new.time[at], names, held[at], given[at]))

    revises = touches & is_past
    _require_within(layout, new, revises & (periods < first_revisable(layout, reach)), reach)
    table = both.where(np.append(np.ones(count, bool), ~has_twin))
    since = int(periods[touches].min(initial=len(layout.times)))
    notes = (
        [cautions.of_changes(new.schema, ragged.concatenate(*revisions))] if revises.any() else []
    )
    return Merged(table, since, notes)


def require_abreast(layout: Layout, new: Table) -> None:
    """Refuse a target that would move the panel on by itself, past most series of its call."""
    latest = new.latest_targets()
    series = np.flatnonzero(latest > EARLIEST)
    if len(series) < _FEWEST_TO_COMPARE:
        return
    periods = layout.periods_of(latest[series])
    usual = max(np.median(periods), layout.panel.periods - 1)
    messages = {}
    for code, period in zip(series.tolist(), periods, strict=True):
        if period >= usual + 2:
            messages[code] = (
                f"{new.schema.row(code, latest[code])} is {int(period - usual)} periods ahead of "
                "the other series, and would leave them all behind; correct its time, or give "
                "allow_gap=True if it is real."
            )
    if messages:
        raise SeriesError.of(new.schema, messages)


def first_revisable(layout: Layout, reach: Reach) -> int:
    steps = reach.most_steps
    if reach.duration is not None:
        within = np.ceil(reach.duration / layout.calendar.seconds) + 1
        steps = int(np.clip(within, reach.fewest_steps, reach.most_steps))
    return layout.panel.periods - steps


def without(table: Table, names: Collection[str], known: int) -> Table:
    is_taken, schema, series = remaining(table.schema, table.series, names, known)
    return replace(table.where(is_taken), schema=schema, series=series)


def _keys(table: Table, periods: Integers) -> Integers:
    return periods * table.schema.count + table.series


def _without_repeats(table: Table, keys: Integers) -> Table:
    """Make one row of those that share a period. Their numbers must agree."""
    _, first, which, _ = np.unique_all(keys)
    if len(first) == len(keys):
        return table
    single = table.where(first)
    pairs = zip(
        (single.target, *single.features.values()),
        (table.target, *table.features.values()),
        strict=True,
    )
    for kept, values in pairs:
        rows = np.flatnonzero(~np.isnan(values))
        kept[which[rows]] = values[rows]
        if (clashing := rows[kept[which[rows]] != values[rows]]).size:
            raise two_rows(table, clashing)
    return single


def _is_between_targets(table: Table) -> Flags:
    has_target, first = ~np.isnan(table.target), np.full(table.schema.count, LATEST)
    np.minimum.at(first, table.series[has_target], table.time[has_target])
    is_inside = (table.time > first[table.series]) & (
        table.time < table.latest_targets()[table.series]
    )
    return ~has_target & is_inside


def _require_within(layout: Layout, new: Table, is_too_old: Flags, reach: Reach) -> None:
    rows = np.flatnonzero(is_too_old)
    messages: dict[int, str] = {}
    for row in rows[new.time[rows].argsort(kind="stable")]:
        if (series := int(new.series[row])) not in messages:
            messages[series] = (
                f"{new.schema.row(series, new.time[row])} is not as it was given before, and lies "
                f"beyond the reach of {reach}; leave it out, give a longer reach, or forecast "
                "afresh from the corrected history."
            )
    if messages:
        raise SeriesError.of(new.schema, messages)
