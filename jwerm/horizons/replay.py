"""Runs a panel from its start or from a kept state, under the seasons that each origin knew."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from jwerm.common import progress
from jwerm.horizons import seasons as finding
from jwerm.horizons.online.run import Wanted, scan
from jwerm.horizons.online.state import State
from jwerm.horizons.plan import Plan
from jwerm.horizons.seasons import Seasons
from jwerm.horizons.settings import Settings
from jwerm.horizons.table.layout import Layout

REVIEW_EVERY = 3
"""Where the times are plain numbers, the season is sought at one refit of so many."""


class Kept(NamedTuple):
    """An earlier state, with what it must have in common with a panel to serve for it.

    Attributes:
        rows: As `Keys.rows`.
        read: How many periods it has read.
    """

    state: State
    seasons: Seasons
    rows: list[tuple[str, str]]
    read: int


class Run(NamedTuple):
    plan: Plan
    state: State
    kept: Kept | None


def plan_for(layout: Layout, settings: Settings, seasons: Seasons) -> Plan:
    lags = settings.lags_in_steps(layout.panel, layout.table.schema.target_name)
    return Plan(layout.panel, settings.horizon, seasons, lags)


def backtested(layout: Layout, settings: Settings, wanted: Wanted, keep_before: int = 0) -> Run:
    """Forecast from every origin. When the seasons change, the new ones are learnt from the start.

    The run keeps the latest state that has read no period from ``keep_before`` on.
    """
    runs: dict[Seasons, Run] = {}
    for seasons, start, stop in _eras(layout, settings):
        run = runs.get(seasons) or _first(plan_for(layout, settings, seasons), settings)
        run = _advanced(layout, settings, run, start, Wanted(), keep_before)
        runs[seasons] = run = _advanced(layout, settings, run, stop, wanted, keep_before)
    return run


def refreshed(layout: Layout, settings: Settings, kept: Kept | None, keep_before: int) -> Run:
    """Give the last state of `backtested`, by way of a kept one if that serves."""
    *_, (seasons, _, stop) = _eras(layout, settings)
    plan, last = plan_for(layout, settings, seasons), layout.panel.last
    if kept is not None and kept.seasons == seasons:
        places = {row: place for place, row in enumerate(layout.keys.rows)}
        state = kept.state.among(plan, np.array([places[row] for row in kept.rows]))
        run = Run(plan, state, kept._replace(state=state, rows=layout.keys.rows))
        run = _advanced(layout, settings, run, stop, Wanted(), keep_before)
        # A series whose latest targets were withdrawn may now end before the kept state.
        if (run.state.latest.origin[: len(last)] == last).all():
            return run
    return _advanced(layout, settings, _first(plan, settings), stop, Wanted(), keep_before)


def _first(plan: Plan, settings: Settings) -> Run:
    return Run(plan, State.init(plan, len(settings.levels)), None)


def _advanced(
    layout: Layout, settings: Settings, run: Run, stop: int, wanted: Wanted, keep_before: int
) -> Run:
    plan, state, kept = run
    for state in scan(plan, settings.levels, run.state, stop, wanted):
        reached = int(plan.refits[state.block[0]])
        if reached + plan.horizon <= keep_before:
            kept = Kept(state, plan.seasons, layout.keys.rows, reached + plan.horizon)
        progress.report(min(reached / plan.panel.periods, 1))
    return Run(plan, state, kept)


def _eras(layout: Layout, settings: Settings) -> Iterator[tuple[Seasons, int, int]]:
    """Yield the seasons of each run of blocks, with its first block and the one after its last."""
    panel, plan = layout.panel, Plan(layout.panel, settings.horizon, ())
    blocks = plan.block_of(panel.periods - 1) + 1
    if settings.seasons is not None:
        yield settings.seasons, 0, blocks
    elif layout.calendar.seconds:
        yield finding.of_calendar(layout.calendar), 0, blocks
    else:
        reviews = range(0, blocks, REVIEW_EVERY)
        found = {block: finding.found_in(panel, int(plan.refits[block]) + 1) for block in reviews}
        for seasons, alike in groupby(reviews, found.__getitem__):
            own = list(alike)
            yield seasons, own[0], min(own[-1] + REVIEW_EVERY, blocks)
