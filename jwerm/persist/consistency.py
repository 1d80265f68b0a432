"""Checks that the parts of a saved history agree, for they are used as indexes with no more ado."""

from dataclasses import replace

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.history.history import History
from jwerm.history.kept import Kept
from jwerm.models.learner import LearnerState
from jwerm.online.aggregators.fallback import TIMES
from jwerm.online.intervals.widths import WINDOW as ERRORS_USED
from jwerm.online.naive.seasons import WINDOW as TARGETS_KEPT
from jwerm.online.screen.screen import NEVER


def require(history: History) -> None:
    """Raise a ``ValueError`` that names the first part that does not agree with the others."""
    checks = [
        ("waiting rows", _waiting_rows),
        ("waiting rows", _steps),
        ("rows", _row_counts),
        ("rows", _families),
        ("features", _features),
        ("outliers", _screen),
        ("naive forecasts", _naive),
        ("first rows", _beginning),
        ("errors", _fallback),
        ("errors", _intervals),
        ("remembered rows", _log),
        ("open rows", _open_rows),
    ]
    for name, holds in checks:
        if not holds(history):
            raise ValueError(f"its counts of {name} do not agree")


def require_kept(history: History, kept: Kept) -> None:
    """Do the same for the kept state, to which the kept rows are as open rows."""
    state, log = kept.start
    earlier = replace(history, state=state, log=log, open_rows=kept.since.rows)
    require(earlier)
    if not _is_table(kept.since) or earlier.closed_count + kept.count != history.closed_count:
        raise ValueError("its counts of kept rows do not agree")


def _is_table(*columns: object) -> bool:
    """Tell whether all the arrays in some trees have one length."""
    return len({len(column) for column in jax.tree.leaves(columns)}) == 1


def _ascend(*counts: Integers | int) -> bool:
    """Tell whether each argument is at least the one before it, in every place."""
    return bool((np.diff(np.broadcast_arrays(*counts), axis=0) >= 0).all())


def _waiting_rows(history: History) -> bool:
    state = history.state
    waiting = state.timeline.waiting
    columns: list[object] = [waiting]
    if state.aggregator is not None:
        records = state.aggregator.record, *(state.aggregator.families or ())
        columns += [(record.forecasts, record.issued) for record in records if record]
    if (families := state.predictor.families) and families.layer:
        columns.append(families.layer.waiting)
    if state.predictor.tallies is not None:
        columns.append(state.predictor.tallies.waiting)
    if state.intervals is not None:
        columns.append(state.intervals.waiting)
    return (
        _is_table(*columns)
        and _ascend(0, waiting.series, len(state.timeline.known) - 1)
        and _ascend(0, waiting.number, history.closed_count - 1)
        and bool((np.diff(waiting.number) > 0).all())
    )


def _steps(history: History) -> bool:
    timeline, position = history.pipeline.timeline, history.state.timeline
    cursor, waiting = position.cursor, position.waiting
    sequence = timeline.sequence(waiting.series)
    known = position.known.sum(keepdims=True) if timeline.coupled else position.known
    return (
        _ascend(0, cursor.step + 1, known + ragged.sizes(sequence, len(known)))
        and _ascend(0, waiting.step, cursor.step[sequence])
        and bool((waiting.time <= cursor.time[sequence]).all())
    )


def _row_counts(history: History) -> bool:
    fits, screen = history.state.predictor.fits, history.state.predictor.screen
    known, fitted = history.state.timeline.known, history.state.timeline.fitted
    if history.pipeline.timeline.pooled:
        known, fitted = known.sum(keepdims=True), fitted.sum(keepdims=True)
    return (
        np.array_equal(fits.first + fits.buffer.counts, screen.judged)
        and np.array_equal(screen.judged + screen.held.counts, known)
        and _ascend(0, fits.first, fits.used, fitted, known)
    )


def _families(history: History) -> bool:
    predictor, timeline = history.state.predictor, history.pipeline.timeline
    if (families := predictor.families) is None:
        return True
    rows = predictor.screen.judged - families.missed
    fitted = history.state.timeline.fitted
    fitted = fitted.sum(keepdims=True) if timeline.pooled else fitted
    used = np.maximum(np.where(predictor.screen.judged > 0, fitted, 0) - families.missed, 0)

    def holds(fits: LearnerState, rows: Integers) -> bool:
        has_all = np.array_equal(fits.first + fits.buffer.counts, rows)
        return has_all and _ascend(0, fits.first, fits.used, rows)

    banks, layer = [families.filters], families.layer
    if layer is not None:
        banks.append(layer.adapted)
        if not holds(layer.fit, rows.sum(keepdims=True) if timeline.shared else rows):
            return False
    is_in_step = (holds(bank, rows) and np.array_equal(bank.used, used) for bank in banks)
    return _ascend(0, families.missed) and all(is_in_step)


def _features(history: History) -> bool:
    return 0 <= history.schema.added <= history.schema.width


def _screen(history: History) -> bool:
    screen = history.state.predictor.screen
    models, columns = screen.ranges.low.shape
    found, doubted = screen.sentinels.found, screen.sentinels.doubted
    tables = found, doubted, screen.outliers.rows, screen.members.outliers
    has_started = screen.started != NEVER
    return (
        all(map(_is_table, tables))
        and _ascend(0, np.append(found.model, doubted.model), models - 1)
        and _ascend(0, np.concatenate([table.column for table in tables]), columns - 1)
        and _ascend(0, screen.held.rows.series, len(history.state.timeline.known) - 1)
        and _ascend(1, screen.started[has_started], screen.judged[has_started])
        and not screen.judged[~has_started].any()
    )


def _naive(history: History) -> bool:
    predictor, known = history.state.predictor, history.state.timeline.known
    naive = predictor.naive
    held = ragged.sizes(predictor.screen.held.rows.series, len(known))
    return (
        (predictor.tallies is not None or np.array_equal(naive.rows + held, known))
        and _ascend(0, naive.times, naive.rows)
        and np.array_equal(naive.recent.counts, np.minimum(naive.times, TARGETS_KEPT))
        and _ascend(0, np.array(naive.review.rhythm))
    )


def _beginning(history: History) -> bool:
    predictor = history.state.predictor
    rows, judged = predictor.beginning.rows, predictor.screen.judged
    since, counts = predictor.beginning.since
    has_valid_counts = _ascend(0, rows, rows + counts, judged)
    return has_valid_counts and _ascend(0, since.place, judged.repeat(counts) - 1)


def _fallback(history: History) -> bool:
    aggregator = history.state.aggregator
    if aggregator is None or aggregator.fallback is None:
        return True
    return _ascend(0, aggregator.fallback.times, TIMES)


def _intervals(history: History) -> bool:
    intervals = history.state.intervals
    if intervals is None:
        return True
    kept = intervals.outcomes.counts
    return _ascend(np.minimum(intervals.count, ERRORS_USED), kept, intervals.count)


def _log(history: History) -> bool:
    log, position = history.log, history.state.timeline
    if log is None:
        return True
    closed = position.known + ragged.sizes(position.waiting.series, len(position.known))
    return (
        _ascend(1, np.append(log.entries.counts, log.short_hashes.counts))
        and _ascend(-1, log.entries.rows.number, closed.sum() - 1)
        and _ascend(0, log.forgotten_count, log.older_count, log.row_count, closed)
    )


def _open_rows(history: History) -> bool:
    rows, position = history.open_rows, history.state.timeline
    if not (_is_table(rows) and _ascend(0, rows.series, len(position.known) - 1)):
        return False
    if history.log is None:
        return not history.open_count
    sequence = history.pipeline.timeline.sequence(rows.series)
    order, counts = ragged.grouped(sequence, len(position.cursor.time))
    time = rows.time[order]
    return bool((ragged.previous(time, counts, position.cursor.time) <= time).all())
