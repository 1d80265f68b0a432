"""Checks that the parts of a saved state agree, for they are used as indexes with no more ado."""

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.rows import Rows
from jwerm.history.ledger import Ledger
from jwerm.online.aggregators.fallback import TIMES
from jwerm.online.forecasting import ForecastPipeline, ForecastState
from jwerm.online.intervals.widths import WINDOW as ERRORS_USED
from jwerm.online.naive.seasons import WINDOW
from jwerm.online.screen.screen import NEVER
from jwerm.online.timeline import Timeline, TimelineState


def require(
    pipeline: ForecastPipeline, state: ForecastState, ledger: Ledger | None, open_rows: Rows
) -> None:
    """Raise a ``ValueError`` that names the first part that does not agree with the others."""
    checks = {
        "waiting rows": lambda: _waiting(state) and _steps(state.timeline, pipeline.timeline),
        "rows": lambda: _counts(state, pipeline.timeline),
        "features": lambda: 0 <= pipeline.schema.added <= pipeline.schema.width,
        "outliers": lambda: _screening(state),
        "naive forecasts": lambda: _naive(state),
        "first rows": lambda: _beginning(state),
        "errors": lambda: _errors(state),
        "remembered rows": lambda: ledger is None or _ledger(state, ledger),
        "open rows": lambda: _open_rows(state, pipeline.timeline, open_rows, ledger is not None),
    }
    for name, holds in checks.items():
        if not holds():
            raise ValueError(f"its counts of {name} do not agree")


def _is_table(*columns: object) -> bool:
    return len({len(column) for column in jax.tree.leaves(columns)}) == 1


def _ascend(*counts: Integers | int) -> bool:
    return bool((np.diff(np.broadcast_arrays(*counts), axis=0) >= 0).all())


def _waiting(state: ForecastState) -> bool:
    position, intervals = state.timeline, state.intervals
    choice = state.aggregator and state.aggregator.record
    return (
        _is_table(position.waiting, choice and choice[1:], intervals and intervals.waiting)
        and _ascend(0, position.waiting.series, len(position.known) - 1)
        and _ascend(
            0, position.waiting.number, position.known.sum() + len(position.waiting.time) - 1
        )
        and bool((np.diff(position.waiting.number) > 0).all())
    )


def _steps(position: TimelineState, timeline: Timeline) -> bool:
    cursor, waiting = position.cursor, position.waiting
    own = timeline.sequence(waiting.series)
    known = position.known.sum(keepdims=True) if timeline.coupled else position.known
    return (
        _ascend(0, cursor.step + 1, known + ragged.sizes(own, len(known)))
        and _ascend(0, waiting.step, cursor.step[own])
        and bool((waiting.time <= cursor.time[own]).all())
    )


def _counts(state: ForecastState, timeline: Timeline) -> bool:
    position, fits, screening = state.timeline, state.predictor.fits, state.predictor.screen
    known, fitted = (
        counts.sum(keepdims=True) if timeline.pooled else counts
        for counts in (position.known, position.fitted)
    )
    return (
        np.array_equal(fits.first + fits.buffer.counts, screening.judged)
        and np.array_equal(screening.judged + screening.held.counts, known)
        and _ascend(0, fits.first, fits.used, fitted, known)
    )


def _screening(state: ForecastState) -> bool:
    screening = state.predictor.screen
    (models, columns), found = screening.ranges.low.shape, screening.sentinels.found
    doubted = screening.sentinels.doubted
    tables = found, doubted, screening.outliers.rows, screening.members.outliers
    has_started = screening.started != NEVER
    return (
        all(map(_is_table, tables))
        and _ascend(0, np.append(found.model, doubted.model), models - 1)
        and _ascend(0, np.concatenate([own.column for own in tables]), columns - 1)
        and _ascend(0, screening.held.rows.series, len(state.timeline.known) - 1)
        and _ascend(has_started, screening.started * has_started, screening.judged * has_started)
        and not (screening.judged * ~has_started).any()
    )


def _naive(state: ForecastState) -> bool:
    naive, known = state.predictor.naive, state.timeline.known
    held = ragged.sizes(state.predictor.screen.held.rows.series, len(known))
    return (
        np.array_equal(naive.rows + held, known)
        and _ascend(0, naive.times, naive.rows)
        and np.array_equal(naive.recent.counts, np.minimum(naive.times, WINDOW))
        and _ascend(0, np.array(naive.review.rhythm))
    )


def _beginning(state: ForecastState) -> bool:
    beginning, judged = state.predictor.beginning, state.predictor.screen.judged
    since, counts = beginning.since
    return _ascend(0, beginning.rows, beginning.rows + counts, judged) and _ascend(
        0, since.place, judged.repeat(counts) - 1
    )


def _errors(state: ForecastState) -> bool:
    fallback, intervals = state.aggregator and state.aggregator.fallback, state.intervals
    if fallback is not None and not _ascend(0, fallback.times, TIMES):
        return False
    if intervals is None:
        return True
    kept = intervals.outcomes.counts
    return _ascend(np.minimum(intervals.count, ERRORS_USED), kept, intervals.count)


def _ledger(state: ForecastState, ledger: Ledger) -> bool:
    position, lines = state.timeline, ledger.lines
    rows = position.known + ragged.sizes(position.waiting.series, len(position.known))
    return (
        _ascend(1, np.append(lines.counts, ledger.short_prints.counts))
        and _ascend(-1, lines.rows.number, rows.sum() - 1)
        and _ascend(0, ledger.forgotten, ledger.older, ledger.rows, rows)
    )


def _open_rows(state: ForecastState, timeline: Timeline, rows: Rows, has_times: bool) -> bool:
    cursor = state.timeline.cursor
    if not (_is_table(rows) and _ascend(0, rows.series, len(state.timeline.known) - 1)):
        return False
    order, counts = ragged.grouped(timeline.sequence(rows.series), len(cursor.time))
    time = rows.time[order]
    is_in_order = (ragged.previous(time, counts, cursor.time) <= time).all()
    return bool(is_in_order and (has_times or not len(time)))
