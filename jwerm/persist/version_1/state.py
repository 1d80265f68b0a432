"""Converts a saved forecaster of format version 1 to version 2.

The fits, the mixers' records, the timeline and the ledger carry over as they are. Version 2 also
keeps each column's range, the naive forecasts and more of each error. Those are worked out from
what the file holds, and whatever it cannot tell is learnt from the rows to come.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.history.history import History
from jwerm.history.ledger import Lines
from jwerm.models import row_buffer
from jwerm.models.learner import LearnerState
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.numerics.layouts import Factor, MixerState, moments_size, split
from jwerm.numerics.problems import Forgetting, Solver
from jwerm.online.aggregators.aggregator import AggregatorState
from jwerm.online.aggregators.fallback import TIMES
from jwerm.online.aggregators.rounds import Record
from jwerm.online.forecasting import (
    ForecastPipeline,
    ForecastState,
    with_guarded,
)
from jwerm.online.intervals.calibration import IntervalState, Issued, interval_ends
from jwerm.online.intervals.widths import Outcomes
from jwerm.online.naive.naive import NAMES, Naive
from jwerm.online.naive.seasons import Points
from jwerm.online.safeguards import beginning
from jwerm.online.safeguards.beginning import Beginning
from jwerm.online.safeguards.warm_up import Extremes
from jwerm.online.screen.ranges import Range, extent
from jwerm.online.screen.screen import NEVER, ScreenState
from jwerm.persist import archive
from jwerm.persist.version_1.reopening import reopened

Arrays = dict[str, np.ndarray]
_ERRORS_KEPT = 256
_KEPT = "warm_up", "fits", "tuning"
_MOVED = {
    "state.moment.hands.": "state.timeline.cursor.",
    "state.moment.": "state.timeline.",
    "state.fits.held.": "state.predictor.fits.buffer.",
    **{f"state.{name}.": f"state.predictor.{name}." for name in _KEPT},
}
"""Where the arrays that carry over lie now. The first match counts."""
_LEDGER = [f"ledger.{name}" for name in ("older", "older_time", "older_prints", "tied")]
_LEDGER += ["ledger.lines.counts", *(f"ledger.lines.rows.{name}" for name in Lines._fields)]


def arrays(old: Arrays, pipeline: ForecastPipeline, empty: ForecastState) -> Arrays:
    """Give those arrays of version 2 that the old ones tell, by their names in the file."""
    kept = {name: getattr(empty.predictor, name) for name in _KEPT}
    renamed = {_present_name(name): values for name, values in old.items()}
    (timeline,) = archive.filled({"state.timeline": empty.timeline}, renamed).values()
    (kept,) = archive.filled({"state.predictor": kept}, renamed).values()
    state = with_guarded(empty._replace(timeline=timeline), **kept)
    past = _Past.of(state.predictor.fits, pipeline)
    screening = _screening(old, state, past)
    low, high = screening.ranges
    least = low[:, -1].clip(0) if pipeline.recipe.loss.domain else low[:, -1]
    largest = old.get("state.largest", high[:, -1])
    state = with_guarded(
        state,
        screen=screening,
        extremes=Extremes(least, largest),
        interim=_interim(state, screening, past, pipeline),
        naive=_naive(old, state, screening, past, pipeline),
        beginning=_beginning(state, screening.ranges, past),
    )
    state = state._replace(
        aggregator=_aggregator(old, empty.aggregator, past),
        intervals=_intervals(old, empty, pipeline),
    )
    new = archive.named({"state": state})
    new |= {name: old[name] for name in _LEDGER if pipeline.schema.clock}
    if (said := new.get("ledger.lines.rows.said")) is not None:
        floor = 0 if pipeline.recipe.loss.predicts_counts else -np.inf
        ends = interval_ends(said[:, 0], said[:, 1:], floor)
        new["ledger.lines.rows.said"] = np.column_stack([said[:, 0], ends])
    return new


def _present_name(name: str) -> str:
    for old, new in _MOVED.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def completed(history: History) -> History:
    """Work out the gaps from the ledger's lines, and open the rows that only ask for a forecast."""
    if history.ledger is None or history.schema.clock is None:
        return history
    lines = history.ledger.lines.rows
    gaps = history.gaps.after(history.schema.clock, lines.time[lines.number >= 0])[0]
    answered = history.ledger.last_answered()[0].max(keepdims=True)
    return reopened(replace(history, gaps=gaps._replace(answered=answered)))


class _Past(NamedTuple):
    """What the fits tell of each model's rows. The target is the last column; NaN is unknown."""

    rows: Integers  # The complete ones,
    weight: Reals  # and their total weight.
    mean: Reals
    products: Reals  # (models, columns, columns), centred.
    held: Range  # Of the rows that are still kept.

    @classmethod
    def of(cls, fits: LearnerState, pipeline: ForecastPipeline) -> "_Past":
        rows, counts = fits.buffer
        models, columns = len(counts), rows.values.shape[1]
        kept = extent(np.where(rows.weights[:, None] > 0, rows.values, np.nan), counts)
        mean, products = (
            np.full((models, columns), np.nan),
            np.full((models, columns, columns), np.nan),
        )
        if not fits.long_run.shape[1]:  # Such a model keeps all the rows that it uses.
            sums = (rows.weights > 0, rows.weights, rows.weights * rows.values[:, -1])
            count, weight, total = (np.bincount(ragged.owners(counts), v, models) for v in sums)
            mean[:, -1] = total / np.where(weight > 0, weight, np.nan)
            squares = rows.weights * (rows.values[:, -1] - mean[:, -1].repeat(counts)) ** 2
            products[:, -1, -1] = np.bincount(ragged.owners(counts), squares, models)
            return cls(count.astype(np.int64), weight.astype(float), mean, products, kept)

        summed = columns if fits.long_run.shape[1] == moments_size(columns) + 1 else 1
        weight, means, upper, count = split(
            fits.long_run, [(), (summed,), (summed * (summed + 1) // 2,), ()]
        )
        first, second = np.add(np.triu_indices(summed), columns - summed)
        mean[:, -summed:], products[:, first, second], products[:, second, first] = (
            means,
            upper,
            upper,
        )
        if summed < columns and isinstance(pipeline.learner, LeastSquaresLearner):
            features = np.arange(columns - 1)
            mean[:, :-1], variance = _from_factor(fits, pipeline.learner)
            products[:, features, features] = variance * weight[:, None]
        mean[weight == 0] = np.nan
        return cls(count.astype(np.int64), weight, mean, products, kept)

    @property
    def variance(self) -> Reals:
        return (
            np.einsum("mjj->mj", self.products).clip(0) / np.maximum(self.weight, 1e-300)[:, None]
        )


def _from_factor(fits: LearnerState, learner: LeastSquaresLearner) -> tuple[Reals, Reals]:
    """The features' means and variances under the longest decay. With no intercept, about 0."""
    mean, variance = np.full((2, len(fits.used), learner.features), np.nan)
    for group, cells in zip(learner.groups, fits.summaries, strict=True):
        batch, first = group.batch, int(learner.intercept)
        if (batch.memory, batch.solver) == (Forgetting.DECAY, Solver.LEAST_SQUARES):
            size = learner.features + first
            factor = Factor.unpacked(cells[:, batch.settings.memory.argmin()], size)
            upper = factor.upper[:, :, :-1] + np.eye(size)
            squares = (factor.pivots[:, first:, None] * upper[:, first:, first:] ** 2).sum(axis=1)
            mean = upper[:, 0, first:] * first
            variance = squares / np.where(factor.total > 0, factor.total, np.nan)[:, None]
    return mean, variance


def _screening(old: Arrays, state: ForecastState, past: _Past) -> ScreenState:
    fits, screening = state.predictor.fits, state.predictor.screen
    judged = fits.first + fits.buffer.counts
    if (cells := old.get("state.guard.screening.cells")) is None:  # Only the default had a screen.
        reach = 3 * np.sqrt(past.variance)
        low, high = (
            np.fmin(past.mean - reach, past.held.low),
            np.fmax(past.mean + reach, past.held.high),
        )
        started = np.where(judged > 0, judged, NEVER)
        return screening._replace(ranges=Range(low, high), judged=judged, started=started)
    # Its fence stood 20 scales from a column's usual value, and a range of 4 puts it about there.
    usual, squares, departures = np.moveaxis(
        cells[:, :-5].reshape(len(cells), -1, 11)[..., :3], 2, 0
    )
    reach = 2 * np.sqrt(squares / np.maximum(departures, 1))
    started = old["state.guard.screening.started"]
    usual = np.where(started[:, None] < NEVER, usual, np.nan)
    name = "state.guard.screening.held"
    waiting = archive.filled({name: screening.held}, old)[name]
    ranges = Range(usual - reach, usual + reach)
    return screening._replace(ranges=ranges, judged=judged, started=started, held=waiting)


def _interim(
    state: ForecastState, screening: ScreenState, past: _Past, pipeline: ForecastPipeline
) -> Reals:
    sums, rows = state.predictor.interim.copy(), screening.held.rows
    if not pipeline.timeline.pooled:
        total, may_be_negative = (
            np.nan_to_num(past.weight * past.mean[:, -1]),
            screening.ranges.low[:, -1] < 0,
        )
        sums[:, :4] += np.column_stack([past.rows, past.weight, total, may_be_negative])
    rows = ragged.select(rows, np.flatnonzero(~np.isnan(rows.values).any(axis=1)))
    target = rows.values[:, -1]
    terms = rows.weights > 0, rows.weights, rows.weights * target, target < 0
    np.add.at(sums[:, :4], rows.series, np.column_stack(terms))
    return sums


def _naive(
    old: Arrays,
    state: ForecastState,
    screening: ScreenState,
    past: _Past,
    pipeline: ForecastPipeline,
) -> Naive:
    series, fits = len(state.timeline.known), state.predictor.fits
    value, step = old.get("state.guard.last_value", old["state.last_value"]).T
    time = np.nan_to_num(step).astype(np.int64)
    if pipeline.schema.per_second:  # The newest known row stands in for the last with a target.
        time = np.broadcast_to(row_buffer.newest_of(fits.buffer, fits.buffer.rows.time), series)
    sums = np.column_stack([np.nan_to_num(past.weight * past.mean[:, -1]), past.weight])
    return state.predictor.naive._replace(
        rows=state.timeline.known - ragged.sizes(screening.held.rows.series, series),
        sums=state.predictor.naive.sums if pipeline.timeline.pooled and series > 1 else sums,
        last=Points(time, value),
    )


def _beginning(state: ForecastState, ranges: Range, past: _Past) -> Beginning:
    """A model is young if it has no rows yet, or has few and all their moments."""
    is_known = (past.rows > 0) & ~np.isnan(past.products).any(axis=(1, 2))
    moments = beginning.StageMoments(past.weight, past.mean, past.products, *ranges)
    moments = moments._make(
        np.where(is_known, a.T, b.T).T
        for a, b in zip(moments, state.predictor.beginning.moments, strict=True)
    )
    doubted = np.where(
        past.rows > 0, beginning.STAGES[0] * is_known, state.predictor.beginning.doubted
    )
    return Beginning(past.rows * is_known, moments, state.predictor.beginning.since, doubted)


def _aggregator(old: Arrays, empty: AggregatorState | None, past: _Past) -> AggregatorState | None:
    if empty is None:
        return None
    choice = Record._make(old[f"state.choice.{name}"] for name in Record._fields)
    if empty.fallback is None:
        return AggregatorState(choice)
    experts = choice.forecasts.shape[1]
    more = empty.record.forecasts.shape[1] - experts
    if not 0 < more <= len(NAMES):
        raise ValueError("its mix has the wrong number of experts")
    mixer = MixerState._make(split(choice.cells, MixerState.shapes(experts)))
    # The new experts start with no regret, and as doubted as a poor guess would be.
    poor = np.fmax(mixer.recent.max(axis=1), 60 * np.fmax.reduce(past.variance[:, -1])) * (
        mixer.scale[:, 1] > 0
    )
    at = [experts] * more
    mixer = mixer._replace(
        regret=np.insert(mixer.regret, at, 0, axis=2),
        squares=np.insert(mixer.squares, at, 0, axis=2),
        recent=np.insert(mixer.recent, at, poor[:, None], axis=1),
        shares=np.insert(mixer.shares, at, 0, axis=1),
    )
    cells = np.hstack([part.reshape(len(choice.cells), -1) for part in mixer])
    record = Record(cells, np.insert(choice.forecasts, at, np.nan, axis=1), choice.issued)
    # The naive forecasts have no record, so the fallback is kept only for a mix that has none.
    has_record = (mixer.scale[:, 1] > 0).astype(np.int64)
    return AggregatorState(record, empty.fallback._replace(times=TIMES * has_record))


def _intervals(
    old: Arrays, empty: ForecastState, pipeline: ForecastPipeline
) -> IntervalState | None:
    if empty.intervals is None:
        return None
    delay = pipeline.timeline.delay
    steps, each = 1.0 if delay.is_time else float(delay.value), []
    for cells in old["state.intervals.cells"]:
        ring, count = cells[_ERRORS_KEPT : 2 * _ERRORS_KEPT], int(cells[2 * _ERRORS_KEPT])
        errors = np.roll(ring, -count)[_ERRORS_KEPT - min(count, _ERRORS_KEPT) :]
        # Two targets stand for the spread of the first ones.
        targets, mean, squares = cells[-3:]
        pair = mean + np.array([-1, 1]) * np.sqrt(squares / max(2 * (targets - 1), 1))
        pair = pair[: int(targets)]
        error = np.append(np.nan * pair, errors)
        unknown, size = np.nan * error, errors.sum() / max(len(errors), 1)
        target = np.append(pair, np.nan * errors)
        each.append(
            Outcomes(target, unknown, error, error / (size or np.nan), steps + 0 * error, unknown)
        )
    counts = np.array([len(own.target) for own in each])
    forecast = old["state.intervals.forecasts"][:, 0]
    ahead = np.full(len(forecast), steps)
    blank = np.full((3, len(forecast)), np.nan)
    waiting = Issued(forecast, forecast, ahead, *blank, old["state.intervals.issued"])
    outcomes = Ragged(ragged.concatenate(*each), counts)
    return empty.intervals._replace(waiting=waiting, outcomes=outcomes, count=counts)
