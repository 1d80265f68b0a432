"""Adds rows to a history: new ones are run, repeats get their old forecasts, and blanks fill."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.data.rows import Data, Rows, Schema
from jwerm.errors import FitWarning
from jwerm.evaluation import fit_status
from jwerm.history import cautions, matching, row_hashes, ties
from jwerm.history.advancing import ForecastTable, OutlierRows, RowResults, advance
from jwerm.history.conflicts import ConflictCheck
from jwerm.history.history import History
from jwerm.history.long_gaps import Gaps
from jwerm.history.open_rows import closed_until
from jwerm.history.row_times import RowTimes
from jwerm.history.undating import undated
from jwerm.history.withdrawals import Withdrawals, never_learnt
from jwerm.online.checks import require_targets
from jwerm.online.forecasting import with_guarded
from jwerm.online.screen import sentinels
from jwerm.online.screen.screen import screen_alone

_LEAVES_NO_FIT = np.isin(list(fit_status.SAID), ["diverged", "failed"])


class Update(NamedTuple):
    """A history after a call, with the forecasts of the call's rows and the cautions about them.

    By the time the forecasts reach a forecaster, they have an axis for the targets if it has many.
    """

    history: History
    forecasts: ForecastTable
    cautions: list[str]


def add(history: History, data: Data, shared_times: bool | None, allow_gap: bool) -> Update:
    """Add the rows of a call, which may come in any order."""
    schema = data.schema
    if history.schema.clock and not schema.clock:
        update = add(_without_times(history), data, shared_times, allow_gap)
        return update._replace(cautions=[cautions.UNDATED, *update.cautions])

    before = history
    history = _with_declared_codes(history.grown(schema), schema)
    pipeline = history.pipeline.on(schema)
    require_targets(data, pipeline.recipe)
    data = pipeline.timeline.arrange(data)
    order = data.at(slice(0, len(data)))
    rows = data.read(order)
    gaps = history.gaps.checked(schema, RowTimes.of(rows), allow_gap)
    history = replace(history, pipeline=pipeline, gaps=gaps)
    with sentinels.refusing(schema):
        if history.log is None:
            update = _append(history, rows, data.abreast)
        else:
            update = _merge(history, rows, shared_times, data.abreast)

    new_series = (schema.series or ())[before.schema.count :]
    codes_before = len(before.state.predictor.screen.sentinels.found.value)
    codes = update.history.state.predictor.screen.sentinels.found
    new_codes = ragged.select(codes, slice(codes_before, None))
    return Update(
        update.history,
        ragged.unsorted(update.forecasts, order),
        cautions.new_series(new_series) + update.cautions + sentinels.cautions(schema, new_codes),
    )


def add_ordinary(history: History, rows: Rows) -> History:
    """Add rows that are known to need no checks, and to be later than all before them."""
    gaps = history.gaps.checked(history.schema, RowTimes.of(rows), allow_gap=True)
    rows = ragged.concatenate(history.open_rows, rows)
    closing, staying_open = _split(history, rows)
    history, _, _ = history.closing(ragged.select(rows, closing))
    return replace(history, open_rows=ragged.select(rows, staying_open), gaps=gaps)


def _append(history: History, rows: Rows, abreast: int) -> Update:
    """Add rows that have no times, and so are all new."""
    after, results, outliers = _run(history, rows, abreast)
    return Update(after, results.forecasts, _cautions(history, rows, results, outliers))


def _merge(history: History, rows: Rows, shared_times: bool | None, abreast: int) -> Update:
    """Add rows that have times, and so may repeat or revise earlier ones."""
    schema, log = history.schema, history.log_with_open_rows()
    sequence = history.pipeline.timeline.sequence(rows.series)
    first_time = history.state.timeline.cursor.first_time[sequence]
    call = matching.match(log, rows, schema, first_time, shared_times)
    withdrawals = Withdrawals(log, call, never_learnt(history.state, schema))
    ConflictCheck(history, log, call).require_none(withdrawals)

    rows, entries = call.rows, log.entries.rows
    number = np.where(call.has_entry, entries.number[call.entry], -1)
    was_open = number >= history.closed_count
    revising = np.flatnonzero(call.revises & ~was_open)
    revised = _with_revised_rows(history, number[revising], ragged.select(rows, revising))

    # The rows to run are the open ones, as the call has revised them, and then the new ones.
    open_count = history.open_count
    place_in_run = np.where(
        was_open, number - history.closed_count, open_count + call.is_new.cumsum() - 1
    )
    open_and_given = ragged.concatenate(history.open_rows, rows) if open_count else rows
    source = np.append(np.arange(open_count), open_count + np.flatnonzero(call.is_new))
    revising_open = np.flatnonzero(call.revises & was_open)
    source[place_in_run[revising_open]] = open_count + revising_open
    after, results, outliers = _run(revised, ragged.select(open_and_given, source), abreast)

    were_run = np.flatnonzero(was_open | call.is_new)
    results = ragged.select(results, place_in_run[were_run])
    forecasts = np.where(call.has_entry[:, None], entries.forecasts[call.entry], np.nan)
    forecasts[were_run] = results.forecasts
    notes = [
        *_cautions(history, ragged.select(rows, were_run), results, outliers),
        *cautions.flagged(schema, rows, call.is_older, cautions.TOO_OLD),
        *cautions.flagged(schema, rows, withdrawals.is_blanked, cautions.KEEPS_TARGET),
    ]
    return Update(after, forecasts[call.first_copy], notes)


def _run(history: History, rows: Rows, abreast: int) -> tuple[History, RowResults, OutlierRows]:
    """Take rows in place of the open ones, and forecast them all."""
    order = history.order_of(rows) if history.open_count else slice(None)
    rows = ragged.select(rows, order)
    closing, staying_open = _split(history, rows)
    history, results, outliers = history.closing(ragged.select(rows, closing), abreast)
    end = history.state
    if staying_open.size:
        history = replace(history, open_rows=ragged.select(rows, staying_open))
        end, open_results, open_outliers = advance(
            history.pipeline, history.state, history.open_rows, abreast
        )
        results = ragged.concatenate(results, open_results)
        results = results.unsorted(np.append(closing, staying_open))
        outliers = ragged.concatenate(outliers, open_outliers)
    # An undeclared code is refused at once, even in a row whose target the delay still hides.
    screen_alone(end.predictor.screen, end.timeline.waiting)
    return history, results.unsorted(order), outliers


def _split(history: History, rows: Rows) -> tuple[Integers, Integers]:
    """Give the places of the rows that close, and of those that stay open."""
    is_open = np.zeros(len(rows.series), bool)
    if history.log is not None:
        is_coupled = history.pipeline.timeline.coupled
        until = closed_until(RowTimes.of(rows), history.schema.count, is_coupled)
        is_open = rows.time > until[rows.series]
    return np.flatnonzero(~is_open), np.flatnonzero(is_open)


def _cautions(
    history: History, rows: Rows, results: RowResults, outliers: OutlierRows
) -> list[str]:
    """Describe a run that began from this history, and warn if it left the last row unforecast."""
    last_lacks_forecast = len(results.step) > 0 and np.isnan(results.forecasts[-1, 0])
    if last_lacks_forecast and results.statuses[-1, _LEAVES_NO_FIT].any():
        failure = history.pipeline.learner.failure
        warnings.warn(f"There is no forecast. {failure}", FitWarning, stacklevel=5)
    if history.open_count and any(len(found.time) for found in outliers):
        outliers = _not_yet_reported(history, outliers)
    schema = history.schema
    return cautions.of_rows(schema, rows, results) + cautions.of_outliers(schema, outliers)


def _not_yet_reported(history: History, outliers: OutlierRows) -> OutlierRows:
    """Leave out the outliers that the open rows made known when they were last run."""
    schedule = history.pipeline.timeline.step(history.state.timeline, history.open_rows)
    known = schedule.by_series.learnt(schedule.table).rows
    reported = ragged.select(known, np.flatnonzero(~np.isnan(known.values[:, -1])))
    return OutlierRows._make(
        ragged.select(found, np.flatnonzero(~ties.among(found, reported))) for found in outliers
    )


def _without_times(history: History) -> History:
    """Go on in the order given, as a history that never had times does."""
    latest = history.latest
    schema = history.schema.without_times()
    return replace(
        latest,
        pipeline=history.pipeline.on(schema),
        schema=schema,
        state=undated(latest.state),
        log=None,
        gaps=Gaps.init(),
    )


def _with_declared_codes(history: History, schema: Schema) -> History:
    """Take up a schema's codes for missing values, also in the rows not yet learnt from."""
    screen = history.state.predictor.screen.trusting(schema)
    if (
        schema.missing == history.schema.missing
    ):  # Blanking again would take 0/1 features for codes.
        return replace(history, schema=schema, state=with_guarded(history.state, screen=screen))
    blanked = schema.missing.blanked
    waiting, held, open_rows = history.state.timeline.waiting, screen.held.rows, history.open_rows
    waiting = waiting._replace(values=blanked(waiting.values))
    held = held._replace(values=blanked(held.values))
    open_rows = open_rows._replace(values=blanked(open_rows.values))
    state = history.state._replace(timeline=history.state.timeline._replace(waiting=waiting))
    state = with_guarded(state, screen=screen._replace(held=screen.held._replace(rows=held)))
    return replace(history, schema=schema, state=state, open_rows=open_rows)


def _with_revised_rows(history: History, numbers: Integers, rows: Rows) -> History:
    """Put rows in the place of the closed ones with these numbers, which had no targets."""
    if history.log is None or not numbers.size:
        return history
    position = history.state.timeline
    waiting = position.waiting._make(column.copy() for column in position.waiting)
    _, at, which = np.intersect1d(waiting.number, numbers, return_indices=True)
    waiting.values[at] = rows.values[which]
    waiting.weights[at] = rows.weights[which]
    waiting.score_weights[at] = rows.score_weights[which]
    feature_hash = row_hashes.of_features(rows.values[:, :-1], history.schema.added)
    return replace(
        history,
        state=history.state._replace(timeline=position._replace(waiting=waiting)),
        log=history.log.revised(numbers, feature_hash, row_hashes.of_outcomes(rows)),
    )
