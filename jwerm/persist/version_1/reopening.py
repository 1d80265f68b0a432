"""Opens the rows at the end of a version 1 state that only asked for a forecast.

That version moved time on past them. Their entries are taken out of the log and the timeline is put
back, so that their targets can still come. The ageing that they gave the fits cannot be undone.
"""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Int

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers
from jwerm.common.ragged import Ragged
from jwerm.data.rows import Rows
from jwerm.history.history import History
from jwerm.history.row_log import LogEntries, RowLog
from jwerm.online.aggregators.rounds import Record
from jwerm.online.forecasting import ForecastState, with_guarded
from jwerm.online.schedule import IndexedRows
from jwerm.online.timeline import BEFORE_ALL, Offset, Timeline


def reopened(history: History) -> History:
    """Open those rows, unless they all still await their targets under a delay above 1.

    Such targets can come as it is, and opening the rows would change the forecasts that they had.
    """
    log = history.log
    if log is None:
        return history
    timeline, position = history.pipeline.timeline, history.state.timeline
    entries, series = log.entries.rows, log.entry_series
    sequence = timeline.sequence(series)
    sequences = len(position.cursor.time)
    last_of_series, _ = log.last_target()
    last_target = np.full(sequences, BEFORE_ALL)
    np.maximum.at(last_target, timeline.sequence(np.arange(log.series_count)), last_of_series)
    only_asks = entries.time > last_target[sequence]
    is_waiting = np.isin(entries.number, position.waiting.number)
    is_overdue = ragged.sizes(sequence[only_asks & ~is_waiting], sequences) > 0
    reopens = (is_overdue | (timeline.delay == Offset(1))) & (last_target > BEFORE_ALL)
    at = np.flatnonzero(only_asks & reopens[sequence])
    if not at.size:
        return history

    at = at[entries.number[at].argsort()]
    leaves = np.isin(position.waiting.number, entries.number[at])
    values = np.full((len(at), history.schema.width + 1), np.nan)
    values[is_waiting[at]] = position.waiting.values[leaves]
    state = _without_waiting(history.state, leaves, timeline)
    return replace(
        history,
        state=_turned_back(state, np.where(reopens, last_target, position.cursor.time), history),
        log=_without_entries(log, at, position.waiting.number[leaves]),
        open_rows=Rows(values, entries.time[at], series[at], np.ones(len(at)), np.ones(len(at))),
    )


def _without_waiting(state: ForecastState, leaves: Flags, timeline: Timeline) -> ForecastState:
    """Take back some of the waiting rows, with their steps and their forecasts."""
    position = state.timeline
    stays = np.flatnonzero(~leaves)
    gone = ragged.select(position.waiting, np.flatnonzero(leaves))
    waiting = ragged.select(position.waiting, stays)
    waiting = waiting._replace(number=_renumbered(waiting.number, gone.number))
    step = position.cursor.step.copy()
    np.minimum.at(step, timeline.sequence(gone.series), gone.step - 1)
    position = position._replace(waiting=waiting, cursor=position.cursor._replace(step=step))

    aggregator, intervals = state.aggregator, state.intervals
    if aggregator is not None:
        aggregator = jax.tree.map(
            lambda own: own.of_waiting(stays) if isinstance(own, Record) else own,
            aggregator,
            is_leaf=lambda node: isinstance(node, Record),
        )
    if (families := state.predictor.families) and families.layer:
        layer = families.layer._replace(waiting=families.layer.waiting[stays])
        state = with_guarded(state, families=families._replace(layer=layer))
    if intervals is not None:
        intervals = intervals._replace(waiting=ragged.select(intervals.waiting, stays))
    return state._replace(timeline=position, aggregator=aggregator, intervals=intervals)


def _turned_back(
    state: ForecastState, time: Int[np.ndarray, " sequences"], history: History
) -> ForecastState:
    """Put each sequence back to a time, along with the rows that are kept from after it."""
    timeline = history.pipeline.timeline
    cursor = state.timeline.cursor
    horizon = timeline.horizons(time if timeline.delay.is_time else cursor.step)
    cursor = cursor._replace(time=time, fit_horizon=np.minimum(cursor.fit_horizon, horizon))

    def turned_back(table: Ragged[IndexedRows]) -> Ragged[IndexedRows]:
        rows, counts = table
        sequence = timeline.sequence(ragged.owners(counts))
        rows = rows._replace(
            time=np.minimum(rows.time, time[sequence]),
            fit_horizon=np.minimum(rows.fit_horizon, horizon[sequence]),
        )
        return Ragged(rows, counts)

    predictor = state.predictor
    buffered, counts = predictor.fits.buffer
    limits = time[timeline.sequence(ragged.owners(counts))]
    buffered = buffered._replace(time=np.minimum(buffered.time, limits))
    last = predictor.naive.last
    if history.schema.per_second:
        limits = time[timeline.sequence(np.arange(len(last.time)))]
        last = last._replace(time=np.minimum(last.time, limits))
    tuning = predictor.tuning
    if tuning is not None:
        tuning = tuning._replace(past=turned_back(tuning.past))
    return with_guarded(
        state._replace(timeline=state.timeline._replace(cursor=cursor)),
        fits=predictor.fits._replace(buffer=Ragged(buffered, counts)),
        screen=predictor.screen._replace(held=turned_back(predictor.screen.held)),
        tuning=tuning,
        naive=predictor.naive._replace(last=last),
    )


def _without_entries(log: RowLog, at: Integers, freed_numbers: Integers) -> RowLog:
    """Put unused entries in the place of those that go, so that each series keeps as many."""
    entries, counts = log.entries
    series = log.entry_series[at]
    gone = ragged.sizes(series, log.series_count)
    is_tied = entries.time == ragged.previous(entries.time, counts, log.older_time)
    entries = entries._replace(number=_renumbered(entries.number, freed_numbers))
    kept = ragged.select(entries, np.delete(np.arange(len(entries.time)), at))
    unused = LogEntries.unused(len(at), entries.forecasts.shape[1])
    unused = unused._replace(time=log.older_time.repeat(gone))
    return log._replace(
        entries=Ragged(unused, gone).joined(Ragged(kept, counts - gone)),
        tied_count=log.tied_count - ragged.sizes(series[is_tied[at]], log.series_count),
    )


def _renumbered(numbers: Integers, freed: Integers) -> Integers:
    return numbers - freed.searchsorted(numbers)
