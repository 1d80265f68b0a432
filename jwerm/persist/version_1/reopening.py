"""Opens the rows at the end of a version 1 state that only asked for a forecast.

That version moved time on past them. Their lines are taken out of the ledger and the clocks are put
back, so that their targets can still come. The ageing that they gave the fits cannot be undone.
"""

from dataclasses import replace

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows
from jwerm.history.history import History
from jwerm.history.ledger import Ledger
from jwerm.online.aggregators.rounds import Record
from jwerm.online.forecasting import (
    ForecastState,
    with_guarded,
)
from jwerm.online.timeline import BEFORE_ALL, IndexedRows, Length, Timeline


def reopened(history: History) -> History:
    """Rows that all still await their targets are left as they are, unless the delay is 1.

    Their targets can come as it is, and opening them would change the forecasts that they had.
    """
    ledger, timeline, position = history.ledger, history.pipeline.timeline, history.state.timeline
    if ledger is None:
        return history
    lines, series = ledger.lines.rows, ragged.owners(ledger.lines.counts)
    sequence, sequences = timeline.sequence(series), len(position.cursor.time)
    last = np.full(sequences, BEFORE_ALL)
    np.maximum.at(last, timeline.sequence(np.arange(len(ledger.older))), ledger.last_answered()[0])
    asks, waits = lines.time > last[sequence], np.isin(lines.number, position.waiting.number)
    is_due = ragged.sizes(sequence[asks & ~waits], sequences) > 0
    is_due = (is_due | (timeline.delay == Length(1))) & (last > BEFORE_ALL)
    if not (at := np.flatnonzero(asks & is_due[sequence])).size:
        return history

    at = at[lines.number[at].argsort()]
    values, ones = np.full((len(at), history.schema.width + 1), np.nan), np.ones(len(at))
    leaves = np.isin(position.waiting.number, lines.number[at])
    values[waits[at]] = position.waiting.values[leaves]
    state = _without_waiting(history.state, leaves, timeline)
    state = _turned_back(state, np.where(is_due, last, position.cursor.time), history)
    ledger = _without_lines(ledger, at, position.waiting.number[leaves])
    open_rows = Rows(values, lines.time[at], series[at], ones, ones)
    return replace(history, state=state, ledger=ledger, open_rows=open_rows)


def _without_waiting(state: ForecastState, leaves: Flags, timeline: Timeline) -> ForecastState:
    """Take back some of the waiting rows, with their steps and what was said of them."""
    position, chosen, intervals = state.timeline, state.aggregator, state.intervals
    stays = np.flatnonzero(~leaves)
    waiting, step = ragged.select(position.waiting, stays), position.cursor.step.copy()
    gone = ragged.select(position.waiting, np.flatnonzero(leaves))
    np.minimum.at(step, timeline.sequence(gone.series), gone.step - 1)
    waiting = waiting._replace(number=_renumbered(waiting.number, gone.number))
    if chosen is not None:
        cells, forecasts, issued = chosen.record
        chosen = chosen._replace(record=Record(cells, forecasts[stays], issued[stays]))
    return state._replace(
        timeline=position._replace(waiting=waiting, cursor=position.cursor._replace(step=step)),
        aggregator=chosen,
        intervals=intervals and intervals._replace(waiting=ragged.select(intervals.waiting, stays)),
    )


def _turned_back(state: ForecastState, time: Integers, history: History) -> ForecastState:
    """Put each sequence's clock back to a time, along with the rows that are held from after it."""
    timeline, cursor, per_second = (
        history.pipeline.timeline,
        state.timeline.cursor,
        history.schema.per_second,
    )
    stamp = time if timeline.delay.is_time else cursor.step
    horizon = timeline.horizons(stamp)
    cursor = cursor._replace(time=time, fit_horizon=np.minimum(cursor.fit_horizon, horizon))

    def sequence_of(counts: Integers) -> Integers:
        return timeline.sequence(ragged.owners(counts))

    def capped(entries: Ragged[IndexedRows]) -> Ragged[IndexedRows]:
        (rows, counts), own = entries, sequence_of(entries.counts)
        ends = np.minimum(rows.time, time[own]), np.minimum(rows.fit_horizon, horizon[own])
        return Ragged(rows._replace(time=ends[0], fit_horizon=ends[1]), counts)

    held, counts = state.predictor.fits.buffer
    held = Ragged(held._replace(time=np.minimum(held.time, time[sequence_of(counts)])), counts)
    last = state.predictor.naive.last
    if per_second:
        own = time[timeline.sequence(np.arange(len(last.time)))]
        last = last._replace(time=np.minimum(last.time, own))
    return with_guarded(
        state._replace(timeline=state.timeline._replace(cursor=cursor)),
        fits=state.predictor.fits._replace(buffer=held),
        screen=state.predictor.screen._replace(held=capped(state.predictor.screen.held)),
        tuning=state.predictor.tuning
        and state.predictor.tuning._replace(past=capped(state.predictor.tuning.past)),
        naive=state.predictor.naive._replace(last=last),
    )


def _without_lines(ledger: Ledger, at: Integers, numbers_freed: Integers) -> Ledger:
    """Unused lines take the place of those that go, so that each series keeps as many."""
    (lines, counts), owners = ledger.lines, ragged.owners(ledger.lines.counts)
    gone, stays = ragged.sizes(owners[at], len(counts)), np.delete(np.arange(len(owners)), at)
    tied = (lines.time == ragged.previous(lines.time, counts, ledger.older_time))[at]
    lines = lines._replace(number=_renumbered(lines.number, numbers_freed))
    unused = Ledger.start(1, len(at), 0, lines.said.shape[1]).lines.rows
    unused = unused._replace(time=ledger.older_time.repeat(gone))
    return ledger._replace(
        lines=Ragged(unused, gone).joined(Ragged(ragged.select(lines, stays), counts - gone)),
        tied=ledger.tied - ragged.sizes(owners[at[tied]], len(counts)),
    )


def _renumbered(numbers: Integers, freed: Integers) -> Integers:
    return numbers - freed.searchsorted(numbers)
