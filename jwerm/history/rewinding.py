"""Goes back to a history's kept state, and moves that state on as rows pass beyond the reach."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags
from jwerm.data.design.revisable import Revisable
from jwerm.data.rows import Rows
from jwerm.history.advancing import OutlierRows, RowResults
from jwerm.history.history import History, times_recognised
from jwerm.history.kept import Kept, NextStart
from jwerm.history.reach import PlacedRows
from jwerm.online.forecasting import with_guarded
from jwerm.online.schedule import Cursor
from jwerm.online.timeline import BEFORE_ALL

SURPLUS_IN_MEMORY = 3.0
SURPLUS_IN_FILE = 0.25
"""So many rows beyond the reach may be kept for each within it, so that they go in batches."""


def rewound(history: History) -> History:
    """Give the history as it was at its kept state, with no open rows and nothing kept."""
    kept = history.kept
    assert kept is not None
    state = kept.start.state if kept.has_caches else history.pipeline.restored(kept.start.state)
    state = with_guarded(state, screen=state.predictor.screen.trusting(history.schema))
    no_rows = ragged.select(history.open_rows, slice(0))
    return replace(history, state=state, log=kept.start.log, open_rows=no_rows, kept=None)


def now_and_then(history: History, change: Callable[[History], History]) -> History:
    """Make one change to a history and to its kept state, whose open rows are the kept ones."""
    kept, now = history.kept, change(history)
    if kept is None:
        return now
    then = change(replace(rewound(history), open_rows=kept.since.rows))
    since = kept.since._replace(rows=then.open_rows)
    return replace(now, kept=Kept(kept.reach, then.snapshot, since))


def revisable(history: History) -> Revisable | None:
    """Say which rows are within reach, if it has one."""
    if history.kept is None:
        return None
    timeline, until = history.pipeline.timeline, _final_until(history)
    of_new_series = until[0] if timeline.coupled else BEFORE_ALL
    of_series = until[timeline.sequence(np.arange(history.schema.count))]
    return Revisable(np.append(of_series, of_new_series), str(history.kept.reach))


def closing(
    history: History, rows: Rows, abreast: int = 1
) -> tuple[History, RowResults, OutlierRows]:
    """Do as `History.closing` does, and keep the rows."""
    after, results, outliers = history.closing(rows, abreast)
    if history.kept is not None and len(rows.time):
        kept = history.kept.joined(rows, results.step, history.closed_count)
        after = _moved_on(replace(after, kept=kept))
    return after, results, outliers


def closing_many(
    history: History, rows: Rows, abreast: int
) -> tuple[History, RowResults, OutlierRows]:
    """Do the same, but keep the state on the way if the rows span more than the reach."""
    kept, timeline = history.kept, history.pipeline.timeline
    if kept is None or len(rows.time) <= kept.count:
        return closing(history, rows, abreast)
    end, places = timeline.place(history.state.timeline.cursor, rows)
    new = PlacedRows(timeline.sequence(rows.series), rows.time, places.step)
    until = _final_until(history, end, [new])
    is_final = rows.time <= until[new.sequence]
    if not (is_final.any() and _are_final(history, until).all()):
        return closing(history, rows, abreast)
    final, latest = np.flatnonzero(is_final), np.flatnonzero(~is_final)
    rows_before, rows_after = ragged.select(rows, final), ragged.select(rows, latest)
    start, early, early_outliers = replace(history, kept=None).closing(rows_before, abreast)
    history, late, late_outliers = closing(start.keeping(kept.reach), rows_after, abreast)
    results = ragged.concatenate(early, late).unsorted(np.append(final, latest))
    return history, results, ragged.concatenate(early_outliers, late_outliers)


def trimmed(history: History, surplus: float) -> History:
    """Run the kept state through the rows beyond the reach, if they exceed a surplus."""
    kept = history.kept
    if kept is None:
        return history
    is_final = _are_final(history, _final_until(history))
    final, latest = np.flatnonzero(is_final), np.flatnonzero(~is_final)
    if len(final) <= surplus * len(latest):
        return history
    rows = ragged.select(kept.since.rows, final)
    start, _, _ = rewound(history).closing(ragged.select(rows, history.order_of(rows)))
    since = ragged.select(kept.since, latest)
    return replace(history, kept=Kept(kept.reach, start.snapshot, since))


def _moved_on(history: History) -> History:
    """Let the next start take over when it can. If it never can, run rows again instead."""
    kept = history.kept
    assert kept is not None
    if kept.next_start is not None:
        start, taken = kept.next_start
        if kept.count < 2 * taken:
            return history
        if not _are_final(history, _final_until(history))[:taken].all():
            return trimmed(history, SURPLUS_IN_MEMORY)
        kept = Kept(kept.reach, start, ragged.select(kept.since, slice(taken, None)))
    else:
        history = trimmed(history, SURPLUS_IN_MEMORY)
        kept = history.kept
        assert kept is not None
    return replace(history, kept=replace(kept, next_start=NextStart(history.snapshot, kept.count)))


def _final_until(
    history: History, end: Cursor | None = None, later: Iterable[PlacedRows] = ()
) -> Int[np.ndarray, " sequences"]:
    """Give each sequence's last time beyond the reach: now, or at the end of some later rows."""
    kept, timeline = history.kept, history.pipeline.timeline
    assert kept is not None
    rows, step, _ = kept.since
    placed = PlacedRows(timeline.sequence(rows.series), rows.time, step)
    end = history.state.timeline.cursor if end is None else end
    until = kept.reach.final_until(
        timeline, end, [placed, *later], times_recognised(history.schema)
    )
    return np.maximum(until, kept.start.state.timeline.cursor.time)


def _are_final(history: History, until: Int[np.ndarray, " sequences"]) -> Flags:
    assert history.kept is not None
    rows = history.kept.since.rows
    return rows.time <= until[history.pipeline.timeline.sequence(rows.series)]
