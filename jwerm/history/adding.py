"""Adds rows to a history: new ones are run, repeats get their old forecasts, and blanks fill.

A call that contradicts the history is first taken for a revision: the kept rows are corrected and
run again. What still contradicts the history after that is refused.
"""

import warnings
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.data.design.revisable import Changes
from jwerm.data.refusals import SeriesError
from jwerm.data.rows import Data, Rows, Schema
from jwerm.errors import FitWarning, InputError
from jwerm.evaluation import fit_status
from jwerm.history import cautions, matching, revisions, rewinding, row_hashes, ties
from jwerm.history.advancing import ForecastTable, OutlierRows, RowResults, advance
from jwerm.history.conflicts import ConflictCheck
from jwerm.history.history import History
from jwerm.history.kept import Kept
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

    Attributes:
        refused: The message for each series whose rows were skipped, by its name.
    """

    history: History
    forecasts: ForecastTable
    cautions: list[str]
    refused: Mapping[str, str] = MappingProxyType({})


def add(
    history: History, data: Data, shared_times: bool | None, allow_gap: bool, of_lags: Changes
) -> Update:
    """Add the rows of a call, which may come in any order.

    Args:
        of_lags: The call's changes to lagged values, which the history's design has already.
    """
    schema = data.schema
    if history.schema.clock and not schema.clock:
        update = add(_without_times(history), data, shared_times, allow_gap, of_lags)
        return update._replace(cautions=[cautions.UNDATED, *update.cautions])

    before = history
    if (schema.count, schema.missing) == (history.schema.count, history.schema.missing):
        history = _on(history, schema)
    else:
        history = rewinding.now_and_then(history, lambda own: _on(own, schema))
    pipeline = history.pipeline.on(schema)
    require_targets(data, pipeline.recipe)
    data = pipeline.timeline.arrange(data)
    order = data.at(slice(0, len(data)))
    rows = data.read(order)
    gaps = history.gaps.checked(schema, RowTimes.of(rows), allow_gap)
    history = replace(history, pipeline=pipeline, gaps=gaps)
    with _refusing_codes(history):
        if history.log is None:
            update = _append(history, rows, data.abreast)
        else:
            update = _merge_or_revise(history, rows, shared_times, data.abreast, of_lags)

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
    return closed_as_due(replace(history, open_rows=rows, gaps=gaps))


def closed_as_due(history: History) -> History:
    """Close those of the open rows that are not to stay open."""
    rows = history.open_rows
    closing, staying_open = _split(history, rows)
    history, _, _ = rewinding.closing(history, ragged.select(rows, closing))
    return replace(history, open_rows=ragged.select(rows, staying_open))


@contextmanager
def _refusing_codes(history: History) -> Generator[None]:
    """Word the refusal of a code. It is one series' fault unless all have one model."""
    try:
        with sentinels.refusing(history.schema):
            yield
    except InputError as error:
        cause = error.__context__
        if history.pipeline.timeline.pooled or not isinstance(cause, sentinels.RecurringCodeError):
            raise
        raise SeriesError.of(history.schema, {int(cause.row.series): str(error)}) from None


def _append(history: History, rows: Rows, abreast: int) -> Update:
    """Add rows that have no times, and so are all new."""
    after, results, outliers = _run(history, rows, abreast)
    return Update(after, results.forecasts, _cautions(history, rows, results, outliers))


def _merge_or_revise(
    history: History, rows: Rows, shared_times: bool | None, abreast: int, of_lags: Changes
) -> Update:
    """Add rows that have times, and so may repeat or revise earlier ones."""
    not_learnt, notes = never_learnt(history.state, history.schema), []
    if history.kept is not None:
        if not of_lags.time.size:
            with suppress(SeriesError):
                return _merge(history, rows, shared_times, abreast, np.empty(0))
        history, notes = _revised(history, rows, shared_times, of_lags)
    update = _merge(history, rows, shared_times, abreast, not_learnt)
    return update._replace(cautions=notes + update.cautions)


def _revised(
    history: History, rows: Rows, shared_times: bool | None, of_lags: Changes
) -> tuple[History, list[str]]:
    """Give the history that there would be, had its rows within reach been as a call has them."""
    revisable, schema = rewinding.revisable(history), history.schema
    assert history.kept is not None
    assert revisable is not None
    corrected, changes = revisions.corrected(history, rows, revisable, shared_times)
    changes = ragged.concatenate(changes, of_lags)
    if not changes.time.size:
        return history, []
    corrected = history.design.with_lags_renewed(corrected, schema)
    corrected = ragged.select(corrected, history.order_of(corrected))
    start = rewinding.rewound(rewinding.trimmed(history, 0)).keeping(history.kept.reach)
    history, _, outliers = _run(start, corrected, 1)
    outliers = OutlierRows._make(
        ragged.select(found, np.flatnonzero(ties.among(found, changes))) for found in outliers
    )
    return history, [cautions.of_changes(schema, changes), *cautions.of_outliers(schema, outliers)]


def _merge(
    history: History, rows: Rows, shared_times: bool | None, abreast: int, not_learnt: Reals
) -> Update:
    """Add rows that do not contradict the history. Targets that were not learnt may be blanked."""
    schema, log = history.schema, history.log_with_open_rows()
    sequence = history.pipeline.timeline.sequence(rows.series)
    first_time = history.state.timeline.cursor.first_time[sequence]
    call = matching.match(log, rows, schema, first_time, shared_times)
    withdrawals = Withdrawals(log, call, not_learnt)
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
    history, results, outliers = rewinding.closing_many(
        history, ragged.select(rows, closing), abreast
    )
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
    screen_alone(end.predictor.screen, end.timeline.waiting, end.predictor.tallies is not None)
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
    """Describe a run that began from this history, and warn if the last row had no fit."""
    if len(results.step) and results.statuses[-1, _LEAVES_NO_FIT].any():
        failure = history.pipeline.learner.failure
        if np.isnan(results.forecasts[-1, 0]):
            warnings.warn(f"There is no forecast. {failure}", FitWarning, stacklevel=6)
        elif history.schema.classes is not None:  # The counts of classes always give a forecast.
            message = f"The forecast was made without a scheme that had no fit. {failure}"
            warnings.warn(message, FitWarning, stacklevel=6)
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
        kept=None,
    )


def _on(history: History, schema: Schema) -> History:
    """Take up a schema's new series and its missing codes, also in rows not yet learnt from."""
    history = history.grown(schema)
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
    kept = history.kept
    if kept is not None:
        # Only rows that still wait for their targets matter, for no other is learnt from.
        is_waiting = np.isin(numbers, history.state.timeline.waiting.number)
        older = np.flatnonzero(is_waiting & ~np.isin(numbers, kept.since.number))
        if older.size:  # They came before the kept state, which a file of version 1 lacked.
            start = rewinding.rewound(history)
            start = _with_revised_rows(start, *ragged.select((numbers, rows), older))
            kept = Kept(kept.reach, start.snapshot, kept.since)
        kept = kept.with_rows(numbers, rows)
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
        kept=kept,
    )
