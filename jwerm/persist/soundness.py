"""Checks that the parts of a saved state agree, for they are used as indexes with no more ado."""

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.rows import Rows
from jwerm.history.ledger import Ledger
from jwerm.online.aggregators.fallback import TIMES
from jwerm.online.intervals.widths import WINDOW as ERRORS_USED
from jwerm.online.naive.seasons import WINDOW
from jwerm.online.pipeline import Pipeline, State
from jwerm.online.screen.screen import NEVER
from jwerm.online.timeline import Timeline, TimelineState


def require(stream: Pipeline, state: State, ledger: Ledger | None, open_rows: Rows) -> None:
    """Raise a ``ValueError`` that names the first part that does not agree with the others."""
    checks = {
        "waiting rows": lambda: _waiting(state) and _steps(state.moment, stream.timeline),
        "rows": lambda: _counts(state, stream.timeline),
        "features": lambda: 0 <= stream.schema.added <= stream.schema.width,
        "outliers": lambda: _screening(state),
        "naive forecasts": lambda: _naive(state),
        "first rows": lambda: _beginning(state),
        "errors": lambda: _errors(state),
        "remembered rows": lambda: ledger is None or _ledger(state, ledger),
        "open rows": lambda: _open_rows(state, stream.timeline, open_rows, ledger is not None),
    }
    for name, holds in checks.items():
        if not holds():
            raise ValueError(f"its counts of {name} do not agree")


def _is_table(*columns: object) -> bool:
    return len({len(column) for column in jax.tree.leaves(columns)}) == 1


def _ascend(*counts: Integers | int) -> bool:
    return bool((np.diff(np.broadcast_arrays(*counts), axis=0) >= 0).all())


def _waiting(state: State) -> bool:
    moment, choice, intervals = state.moment, state.choice, state.intervals
    return (
        _is_table(moment.waiting, choice and choice[1:], intervals and intervals.waiting)
        and _ascend(0, moment.waiting.series, len(moment.known) - 1)
        and _ascend(0, moment.waiting.number, moment.known.sum() + len(moment.waiting.time) - 1)
        and bool((np.diff(moment.waiting.number) > 0).all())
    )


def _steps(moment: TimelineState, timeline: Timeline) -> bool:
    hands, waiting = moment.hands, moment.waiting
    own = timeline.sequence(waiting.series)
    known = moment.known.sum(keepdims=True) if timeline.coupled else moment.known
    return (
        _ascend(0, hands.step + 1, known + ragged.sizes(own, len(known)))
        and _ascend(0, waiting.step, hands.step[own])
        and bool((waiting.time <= hands.time[own]).all())
    )


def _counts(state: State, timeline: Timeline) -> bool:
    moment, fits, screening = state.moment, state.fits, state.screening
    known, fitted = (
        counts.sum(keepdims=True) if timeline.pooled else counts
        for counts in (moment.known, moment.fitted)
    )
    return (
        np.array_equal(fits.first + fits.held.counts, screening.judged)
        and np.array_equal(screening.judged + screening.held.counts, known)
        and _ascend(0, fits.first, fits.used, fitted, known)
    )


def _screening(state: State) -> bool:
    screening = state.screening
    (models, columns), found = screening.ranges.low.shape, screening.sentinels.found
    doubted = screening.sentinels.doubted
    tables = found, doubted, screening.outliers.rows, screening.members.outliers
    has_started = screening.started != NEVER
    return (
        all(map(_is_table, tables))
        and _ascend(0, np.append(found.model, doubted.model), models - 1)
        and _ascend(0, np.concatenate([own.column for own in tables]), columns - 1)
        and _ascend(0, screening.held.rows.series, len(state.moment.known) - 1)
        and _ascend(has_started, screening.started * has_started, screening.judged * has_started)
        and not (screening.judged * ~has_started).any()
    )


def _naive(state: State) -> bool:
    naive, known = state.naive, state.moment.known
    held = ragged.sizes(state.screening.held.rows.series, len(known))
    return (
        np.array_equal(naive.rows + held, known)
        and _ascend(0, naive.times, naive.rows)
        and np.array_equal(naive.recent.counts, np.minimum(naive.times, WINDOW))
        and _ascend(0, np.array(naive.review.rhythm))
    )


def _beginning(state: State) -> bool:
    beginning, judged = state.beginning, state.screening.judged
    since, counts = beginning.since
    return _ascend(0, beginning.rows, beginning.rows + counts, judged) and _ascend(
        0, since.place, judged.repeat(counts) - 1
    )


def _errors(state: State) -> bool:
    fallback, intervals = state.fallback, state.intervals
    if fallback is not None and not _ascend(0, fallback.times, TIMES):
        return False
    if intervals is None:
        return True
    kept = intervals.outcomes.counts
    return _ascend(np.minimum(intervals.count, ERRORS_USED), kept, intervals.count)


def _ledger(state: State, ledger: Ledger) -> bool:
    moment, lines = state.moment, ledger.lines
    rows = moment.known + ragged.sizes(moment.waiting.series, len(moment.known))
    return (
        _ascend(1, np.append(lines.counts, ledger.short_prints.counts))
        and _ascend(-1, lines.rows.number, rows.sum() - 1)
        and _ascend(0, ledger.forgotten, ledger.older, ledger.rows, rows)
    )


def _open_rows(state: State, timeline: Timeline, rows: Rows, has_times: bool) -> bool:
    hands = state.moment.hands
    if not (_is_table(rows) and _ascend(0, rows.series, len(state.moment.known) - 1)):
        return False
    order, counts = ragged.grouped(timeline.sequence(rows.series), len(hands.time))
    time = rows.time[order]
    is_in_order = (ragged.previous(time, counts, hands.time) <= time).all()
    return bool(is_in_order and (has_times or not len(time)))
