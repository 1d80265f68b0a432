"""The default's fits, which pass over absurd rows and go back after a glitch."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from jwerm import ragged, spill
from jwerm.arrays import Integers, Reals
from jwerm.backtesting.history import last_value
from jwerm.backtesting.online import Setbacks, in_rounds
from jwerm.backtesting.screen import Screening, release
from jwerm.backtesting.timeline import Entries
from jwerm.backtesting.turn import Turn
from jwerm.engines import Engine
from jwerm.engines.interface import Answers
from jwerm.features.data import Data
from jwerm.models.sweep import Queries, Sweep, SweepState
from jwerm.ragged import Ragged


class Guard(NamedTuple):
    screening: Screening
    before_change: SweepState
    last_value: Reals  # Each series' newest target that is not absurd, and its step.


class Judged:
    """A turn, as the screen leaves it.

    Attributes:
        lessons: The rows that may now be learnt from, model after model.
        after: How many of those each query knows.
        set_aside: Those of them that are not to be learnt from.
        targets: Those of the table, without the rows that are set aside.
        clipped, last_value: For the new rows, in their order.
        mute: Those of them that are not to teach the memory.
    """

    def __init__(
        self, engine: Engine, guard: Guard, turn: Turn, lessons: Ragged[Entries], queries: Queries
    ) -> None:
        view = turn.by_model
        known = view.known + view.passed[view.owners]
        screening, released = release(
            engine, guard.screening, lessons, queries._replace(known=known)
        )
        (rows, counts), rulings = released.rows, released.rulings
        self.after, self.clipped = released.after, view.unsorted(released.clipped)

        # The first rows are judged together, so they all count as known only with the last.
        ahead = np.maximum(-ragged.counted_from(released.first - screening.started + 1, counts), 0)
        step = rows.step[np.arange(len(ahead)) + ahead]
        self.lessons, on_time = Ragged(rows._replace(step=step), counts), step == rows.step
        self.set_aside = ragged.select(rows, np.flatnonzero(rulings.aside))
        usable = np.where(known >= screening.started[view.owners], queries.known, 0)
        self._queries = queries._replace(features=released.features, known=usable)
        self._end = np.where(view.passed + view.released >= screening.started, view.fitted, 0)

        def in_table(flags: np.ndarray) -> Integers:
            return turn.table.number.searchsorted(rows.number[flags & on_time])

        self.targets, believed = turn.table.values[:, -1].copy(), turn.table.values[:, -1].copy()
        self.targets[in_table(rulings.aside)] = believed[in_table(~rulings.believed)] = np.nan
        last_values, latest = last_value(guard.last_value, turn, believed)
        self.last_value = latest[:, 0]
        self._guard, self._rulings = Guard(screening, guard.before_change, last_values), rulings
        retracts = np.flatnonzero(rulings.retracted) // rulings.retracted.shape[1]
        self._events = np.union1d(np.flatnonzero((rulings.glitch > 0) | rulings.change), retracts)
        # A retraction restarts a series' own memory. One that others share is kept from it instead.
        self._guests = turn.timeline.shared and not turn.timeline.pooled
        self.mute = view.unsorted(released.unproven) & self._guests
        self.setbacks = self._setbacks(turn, self._events[on_time[self._events]])

    def fit(
        self, sweep: Sweep, state: SweepState, pace: Reals, keep: Collection[str]
    ) -> tuple[SweepState, Guard, Answers]:
        """Each model runs up to its next event, beside the others, until none is left."""
        (rows, counts), queries, guard = self.lessons, self._queries, self._guard
        columns = rows.values, rows.weights, rows.time
        if not self._events.size:
            state = sweep.append(state, *columns, counts, pace)
            state, answers = sweep.advance(state, queries, self._end, keep)
            return state, guard, answers

        answers = Answers.blank(sweep.schemes, len(queries.known), sweep.features, keep)
        marked = np.zeros(0, bool) if queries.marked is None else queries.marked
        aside = np.empty((sweep.schemes, marked.sum(), 1 + sweep.features))
        owners = ragged.owners(counts)
        starts = ragged.starts(counts)
        before_change = guard.before_change
        row, query = np.zeros_like(counts), np.zeros_like(counts)
        for k in *in_rounds(owners[self._events], len(counts)), slice(0):
            now, to_row, to_query = self._events[k], counts.copy(), queries.counts.copy()
            models = owners[now]
            to_row[models] = now - starts[models]
            to_query[models] = ragged.count_up_to(
                self.after, queries.counts, to_row[models], models
            )
            some = ragged.runs(starts + row, to_row - row)
            state = sweep.append(state, *ragged.select(columns, some), to_row - row, pace[some])
            asked = ragged.runs(ragged.starts(queries.counts) + query, to_query - query)
            part = Queries(queries.features[asked], queries.known[asked], to_query - query)
            part = part if queries.marked is None else part._replace(marked=marked[asked])
            end = self._end.copy()
            end[models] = ragged.last(part.known, part.counts, state.used)[models]
            state, found = sweep.advance(state, part, end, keep)
            answers.put(found, queries=asked)
            if found.marked is not None:
                aside[:, marked.cumsum()[asked][marked[asked]] - 1] = found.marked
            row, query = to_row, to_query
            state, before_change = self._obey(sweep, state, before_change, now, models)
        answers = answers if queries.marked is None else answers._replace(marked=aside)
        return state, guard._replace(before_change=before_change), answers

    def _obey(
        self,
        sweep: Sweep,
        state: SweepState,
        before: SweepState,
        now: Integers,
        models: Integers,
    ) -> tuple[SweepState, SweepState]:
        usual = self._guard.screening.state.columns.usual
        glitch, change = np.zeros((2, len(usual)), bool)
        retracted = np.zeros(usual.shape, bool)
        _, _, glitch[models], change[models], retracted[models] = ragged.select(self._rulings, now)
        if glitch.any():
            state = sweep.gone_back(state, before, glitch)
        if retracted.any():
            state, before = (sweep.held_constant(s, retracted, usual) for s in (state, before))
        return state, ragged.where(change, state, before)

    def _setbacks(self, turn: Turn, events: Integers) -> Setbacks:
        """A model's events, for each memory that depends on it."""
        rows, rulings = ragged.select((self.lessons.rows, self._rulings), events)
        flags = rulings.glitch > 0, rulings.retracted[:, -1] & (not self._guests), rulings.change
        found = Setbacks(rows.series, turn.timeline.stamps(rows), *flags)
        found = ragged.select(found, np.flatnonzero(np.any(flags, axis=0)))
        if turn.by_memory is turn.by_model and not turn.timeline.pooled:
            return found
        # The events of one stamp count as one, or the order of the series would matter.
        memories, (stamps, which) = len(turn.by_memory.counts), np.unique_inverse(found.stamp)
        merged = stamps, *(np.bincount(which, flags) > 0 for flags in found[2:])
        groups = np.arange(memories).repeat(len(stamps))
        return Setbacks._make((groups, *(np.tile(values, memories) for values in merged)))


def without_weightless(lessons: Ragged[Any]) -> Ragged[Any]:
    """A row with no weight is like one with no target."""
    rows, counts = lessons
    if rows.weights.all():
        return lessons
    values = rows.values.copy()
    values[rows.weights == 0, -1] = np.nan
    return Ragged(rows._replace(values=values), counts)


def set_aside(engine: Engine, data: Data, pooled: bool) -> Integers:
    """The rows that the default does not learn from in the end, by their numbers in the sweep.

    A glitch is known only once it is over, so scoring asks for this beforehand. No forecast does.
    """
    models = 1 if pooled else data.schema.count
    none, places, screening = np.empty(0, np.int64), [], None
    queries = Queries(np.empty((0, data.schema.width)), none, np.zeros(models, np.int64))
    for run in data.blocks(max((1 << 17) // (data.schema.width + 1), 32 * models)):
        rows = data.read(data.at(run))
        rows = rows if rows.time is not None else rows._replace(time=np.arange(run.start, run.stop))
        order, counts = ragged.grouped(rows.series, models)
        lessons = without_weightless(Ragged(ragged.select(rows, order), counts))
        screening = screening or Screening.start(rows, models)
        screening, released = release(engine, screening, lessons, queries)
        first = released.first + (0 if pooled else ragged.starts(data.counts))
        place, rulings = ragged.counted_from(first, released.rows.counts), released.rulings
        ends = np.flatnonzero(rulings.glitch)
        lengths = rulings.glitch[ends]
        places += [place[rulings.aside], ragged.counted_from(place[ends] - lengths, lengths)]
    found = np.concatenate(places)
    if models > 1 and data.series is not None and found.size:
        found = spill.take(spill.by_series(data.series[data.at(slice(None))]), found)
    return np.unique(found)
