"""Converts the arrays of a version 1 file to those of version 2.

The fits, the mixers' records, the timeline and the log carry over as they are, but for repeats of
a summary. Version 2 also keeps each column's range, the naive forecasts, a convex fit's last search
and more of each error. Those are worked out from what the file holds, and whatever it cannot tell
is learnt from the rows to come.
"""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float

from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.ragged import Ragged
from jwerm.history.history import History
from jwerm.history.row_times import RowTimes
from jwerm.models import row_buffer
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.numerics.layouts import MixerState, split
from jwerm.online.aggregators.aggregator import AggregatorState
from jwerm.online.aggregators.fallback import TIMES
from jwerm.online.aggregators.rounds import Record
from jwerm.online.forecasting import ForecastPipeline, ForecastState, with_guarded
from jwerm.online.intervals.calibration import IntervalState, Issued, interval_ends
from jwerm.online.intervals.widths import Outcomes
from jwerm.online.naive.naive import NAMES, Naive
from jwerm.online.naive.seasons import Points
from jwerm.online.safeguards.beginning import STAGES, Beginning, StageMoments
from jwerm.online.safeguards.warm_up import Extremes
from jwerm.online.screen.ranges import Range
from jwerm.online.screen.screen import NEVER, ScreenState
from jwerm.persist import archive
from jwerm.persist.archive import Arrays
from jwerm.persist.version_1 import names, solutions
from jwerm.persist.version_1.moments import RecoveredMoments
from jwerm.persist.version_1.reopening import reopened

_ERRORS_KEPT = 256
_SCREEN_CELLS_A_COLUMN = 11
_SCREEN_CELLS_AFTER_COLUMNS = 5


def converted(arrays: Arrays, empty: History) -> Arrays:
    """Give the arrays of a version 2 file. ``empty`` is the history before any rows."""
    pipeline = empty.pipeline
    old = names.renamed(arrays)
    if empty.log is not None:
        old[names.LOGGED_FORECASTS] = _with_ends(old[names.LOGGED_FORECASTS], pipeline)
    if isinstance(learner := pipeline.learner, LeastSquaresLearner):
        for place in range(len(learner.scheme_sets)):  # Version 1 kept a summary for each scheme.
            name = f"state.predictor.fits.summaries.{place}"
            old[name] = learner.of_weightings(old[name], place)
    old |= solutions.converted(old, learner)
    initial = archive.named(empty.arrays)
    old |= {name: initial[name] for name in names.not_carried_over(initial)}
    history = replace(empty, **archive.filled(empty.arrays, old))

    state = history.state
    moments = RecoveredMoments.of(state.predictor.fits, pipeline.learner)
    screen = _screen(old, state, moments)
    families, waiting = state.predictor.families, len(state.timeline.waiting.time)
    state = with_guarded(
        state,
        screen=screen,
        families=families
        and families._replace(
            missed=screen.judged,
            layer=families.layer and families.layer._replace(waiting=np.full(waiting, np.nan)),
        ),
        extremes=_extremes(old, screen.ranges, pipeline),
        interim=_interim(state, screen, moments, pipeline),
        naive=_naive(old, state, screen, moments, pipeline),
        beginning=_beginning(state.predictor.beginning, screen.ranges, moments),
    )
    state = state._replace(
        aggregator=state.aggregator and _aggregator(old, state.aggregator, moments),
        intervals=state.intervals and _intervals(old, state.intervals, pipeline),
    )
    return archive.named(replace(history, state=state).arrays)


def completed(history: History) -> History:
    """Work out the gaps from the log, and open the rows that only ask for a forecast."""
    if history.log is None:
        return history
    entries = history.log.entries.rows
    used = np.flatnonzero(entries.number >= 0)
    rows = RowTimes(history.log.entry_series[used], entries.time[used], np.full(len(used), np.nan))
    gaps = history.gaps.checked(history.schema, rows, allow_gap=True)
    last_target_times, _ = history.log.last_target()
    gaps = gaps._replace(last_target=last_target_times.max(keepdims=True))
    return reopened(replace(history, gaps=gaps))


def _with_ends(
    logged: Float[np.ndarray, "rows 1+levels"], pipeline: ForecastPipeline
) -> Float[np.ndarray, "rows 1+2*levels"]:
    """Version 1 kept the half-width of each interval, and not its ends."""
    forecasts, half_widths = logged[:, 0], logged[:, 1:]
    floor = 0 if pipeline.recipe.loss.predicts_counts else -np.inf
    return np.column_stack([forecasts, interval_ends(forecasts, half_widths, floor)])


def _screen(old: Arrays, state: ForecastState, moments: RecoveredMoments) -> ScreenState:
    fits = state.predictor.fits
    judged = fits.first + fits.buffer.counts
    screen = state.predictor.screen._replace(judged=judged)
    if "screen_cells" not in old:  # Only the default had a screen.
        reach = 3 * np.sqrt(moments.variance)
        low = np.fmin(moments.mean - reach, moments.buffered.low)
        high = np.fmax(moments.mean + reach, moments.buffered.high)
        return screen._replace(ranges=Range(low, high), started=np.where(judged > 0, judged, NEVER))

    cells = old["screen_cells"][:, :-_SCREEN_CELLS_AFTER_COLUMNS]
    cells = cells.reshape(len(cells), -1, _SCREEN_CELLS_A_COLUMN)
    usual, squares, deviations = cells[..., 0], cells[..., 1], cells[..., 2]
    # Its fence stood 20 scales from a column's usual value, and a range of 4 puts it about there.
    reach = 2 * np.sqrt(squares / np.maximum(deviations, 1))
    started = old["screen_started"]
    usual = np.where(started[:, None] < NEVER, usual, np.nan)
    held = archive.filled({"screen_held": screen.held}, old)["screen_held"]
    return screen._replace(ranges=Range(usual - reach, usual + reach), started=started, held=held)


def _extremes(old: Arrays, ranges: Range, pipeline: ForecastPipeline) -> Extremes:
    least = ranges.low[:, -1]
    largest = old.get("largest_targets", ranges.high[:, -1])
    return Extremes(least.clip(0) if pipeline.recipe.loss.domain else least, largest)


def _interim(
    state: ForecastState, screen: ScreenState, moments: RecoveredMoments, pipeline: ForecastPipeline
) -> Reals:
    """Fill in the first four sums: of rows, weights, weighted targets and negative targets."""
    sums = state.predictor.interim.copy()
    known_sums = sums[:, :4]
    if not pipeline.timeline.pooled:
        may_be_negative = screen.ranges.low[:, -1] < 0
        terms = moments.rows, moments.weight, moments.target_sum, may_be_negative
        known_sums += np.column_stack(terms)
    is_complete = ~np.isnan(screen.held.rows.values).any(axis=1)
    held = ragged.select(screen.held.rows, np.flatnonzero(is_complete))
    target = held.values[:, -1]
    terms = held.weights > 0, held.weights, held.weights * target, target < 0
    np.add.at(known_sums, held.series, np.column_stack(terms))
    return sums


def _naive(
    old: Arrays,
    state: ForecastState,
    screen: ScreenState,
    moments: RecoveredMoments,
    pipeline: ForecastPipeline,
) -> Naive:
    series = len(state.timeline.known)
    value, step = old.get("last_screened_targets", old["last_targets"]).T
    if pipeline.schema.per_second:  # The newest known row stands in for the last with a target.
        buffer = state.predictor.fits.buffer
        time = np.broadcast_to(row_buffer.newest_of(buffer, buffer.rows.time), series)
    else:
        time = np.nan_to_num(step).astype(np.int64)
    naive = state.predictor.naive._replace(
        rows=state.timeline.known - ragged.sizes(screen.held.rows.series, series),
        last=Points(time, value),
    )
    if pipeline.timeline.pooled and series > 1:
        return naive
    return naive._replace(sums=np.column_stack([moments.target_sum, moments.weight]))


def _beginning(empty: Beginning, ranges: Range, moments: RecoveredMoments) -> Beginning:
    """A model is young if it has no rows yet, or has few and all their moments."""
    has_rows = moments.rows > 0
    is_known = has_rows & ~np.isnan(moments.products).any(axis=(1, 2))
    recovered = StageMoments(moments.weight, moments.mean, moments.products, *ranges)
    stage_moments = StageMoments._make(
        np.where(is_known, own.T, initial.T).T
        for own, initial in zip(recovered, empty.moments, strict=True)
    )
    doubted = np.where(has_rows, np.where(is_known, STAGES[0], 0), empty.doubted)
    return Beginning(np.where(is_known, moments.rows, 0), stage_moments, empty.since, doubted)


def _aggregator(old: Arrays, empty: AggregatorState, moments: RecoveredMoments) -> AggregatorState:
    """The mix has gained the naive forecasts as experts. The leader is as it was."""
    record = Record(old["aggregator_cells"], old["aggregator_forecasts"], old["aggregator_issued"])
    if empty.fallback is None:
        return AggregatorState(record)
    experts = record.forecasts.shape[1]
    added = empty.record.forecasts.shape[1] - experts
    if not 0 < added <= len(NAMES):
        raise ValueError("its mix has the wrong number of experts")
    mixer = MixerState._make(split(record.cells, MixerState.shapes(experts)))
    has_learnt = mixer.scale[:, 1] > 0

    # The new experts start with no regret, and as doubted as a poor guess would be.
    poor_loss = np.fmax(mixer.recent.max(axis=1), 60 * np.fmax.reduce(moments.variance[:, -1]))
    poor_loss = np.where(has_learnt, poor_loss, 0)
    at = np.full(added, experts)
    mixer = mixer._replace(
        regret=np.insert(mixer.regret, at, 0, axis=2),
        squares=np.insert(mixer.squares, at, 0, axis=2),
        recent=np.insert(mixer.recent, at, poor_loss[:, None], axis=1),
        shares=np.insert(mixer.shares, at, 0, axis=1),
    )
    record = record._replace(
        cells=np.hstack([part.reshape(len(record.cells), -1) for part in mixer]),
        forecasts=np.insert(record.forecasts, at, np.nan, axis=1),
    )
    # The naive forecasts have no record, so the fallback is kept only for a mix that has none.
    times = np.where(has_learnt, np.int64(TIMES), 0)
    # The other families said nothing of the rows that are waiting.
    families = jax.tree.map(
        lambda own: own if len(own) else np.full((len(record.issued), own.shape[1]), np.nan),
        empty.families,
    )
    return AggregatorState(record, empty.fallback._replace(times=times), families)


def _intervals(old: Arrays, empty: IntervalState, pipeline: ForecastPipeline) -> IntervalState:
    delay = pipeline.timeline.delay
    steps_ahead = 1.0 if delay.is_time else float(delay.value)
    each_series = [_outcomes(cells, steps_ahead) for cells in old["interval_cells"]]
    counts = np.array([len(outcomes.target) for outcomes in each_series])
    forecast = old["interval_forecasts"][:, 0]
    ahead = np.full(len(forecast), steps_ahead)
    unknown = np.full((3, len(forecast)), np.nan)
    return empty._replace(
        waiting=Issued(forecast, forecast, ahead, *unknown, old["interval_issued"]),
        outcomes=Ragged(ragged.concatenate(*each_series), counts),
        count=counts,
    )


def _outcomes(cells: Float[np.ndarray, " cells"], steps_ahead: float) -> Outcomes:
    """Read one series' latest errors from the ring that they were kept in."""
    ring = cells[_ERRORS_KEPT : 2 * _ERRORS_KEPT]
    count = int(cells[2 * _ERRORS_KEPT])
    errors = np.roll(ring, -count)[_ERRORS_KEPT - min(count, _ERRORS_KEPT) :]
    mean_error = errors.sum() / max(len(errors), 1)

    # Two made-up targets stand for the spread of the first ones.
    first_targets, mean, squares = cells[-3:]
    spread = np.sqrt(squares / max(2 * (first_targets - 1), 1))
    made_up = np.array([mean - spread, mean + spread])[: int(first_targets)]

    target = np.append(made_up, np.full_like(errors, np.nan))
    error = np.append(np.full_like(made_up, np.nan), errors)
    ahead = np.where(np.isfinite(error), steps_ahead, np.nan)
    unknown = np.full_like(error, np.nan)
    return Outcomes(target, unknown, error, error / (mean_error or np.nan), ahead, unknown)
