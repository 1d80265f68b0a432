"""Small facts about each series' past: whether it has warmed up, and its newest values."""

from typing import Any, NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.backtesting.screen import FIRST_ROWS, NEVER
from jwerm.backtesting.turn import Turn
from jwerm.ragged import Ragged


def rows_to_warm_up(features: Any) -> Any:
    """The complete rows that a fit must hold before it is scored."""
    return np.maximum(FIRST_ROWS, 2 * features + 1)


class WarmUp(NamedTuple):
    """Finds when scoring starts: once more than ``max(30, 2p)`` complete rows are in the fit.

    ``p`` counts the features that have varied so far.
    """

    rows: Integers  # How many rows the fit must hold.
    complete: Integers
    first: Reals  # The features of the first complete row,
    varied: Flags  # and which of them have been different since.

    @classmethod
    def start(cls, features: int, series: int) -> "WarmUp":
        first = np.zeros((series, features))
        return cls(np.full(series, NEVER), np.zeros(series, np.int64), first, first != 0)

    def after(self, new: Ragged[Reals], passed: Integers) -> "WarmUp":
        """Having seen these rows, which follow ``passed`` others."""
        cold = self.rows == NEVER
        if not new.counts[cold].any():
            return self
        series = ragged.owners(new.counts)
        complete = is_complete(new.rows) & cold[series]
        rank = ragged.tally(complete, new.counts, self.complete)
        at = np.flatnonzero(complete & (rank <= rows_to_warm_up(self.first.shape[1])))
        series, rank, features = series[at], rank[at], new.rows[at, :-1]
        counts, first = np.bincount(series, minlength=len(cold)), self.first.copy()
        first[series[rank == 1]] = features[rank == 1]
        varied = ragged.tally(features != first[series], counts, self.varied) > 0
        enough = rank >= rows_to_warm_up(varied.sum(axis=1))
        rows, place = self.rows.copy(), at + (passed - ragged.starts(new.counts))[series]
        np.minimum.at(rows, series[enough], place[enough] + 1)
        return WarmUp(rows, self.complete + counts, first, ragged.last(varied, counts, self.varied))


def newest(
    before: Reals, new: Ragged[Reals], valid: Flags, known: Integers, series: Integers
) -> tuple[Reals, Reals]:
    """Each series' newest valid value after the new rows; and each query's, after those known."""
    values = np.concatenate([new.rows, before])
    latest, starts = np.append(ragged.latest(valid, new.counts), -1), ragged.starts(new.counts)

    def after(rows: Integers, series: Integers) -> Reals:
        at = np.where(rows > 0, latest[starts[series] + rows - 1], -1)
        return values.take(np.where(at < 0, len(new.rows) + series, at), axis=0)

    return after(new.counts, np.arange(len(before))), after(known, series)


def ceiling(before: Reals, turn: Turn) -> tuple[Reals, Reals]:
    """Each model's largest known target after the turn; and for each new row, ten times that.

    On an unfamiliar row, a log link can predict any multiple of what has ever been seen.
    """
    view, table = turn.by_model, turn.table
    known = view.learnt(np.where(table.weights > 0, table.values[:, -1], 0))
    peaks = [
        np.fmax.accumulate(np.fmax(own, b)) for own, b in zip(known.each(), before, strict=True)
    ]
    known = Ragged.of(peaks)
    after, each = newest(before, known, known.rows >= 0, view.known, view.owners)
    return after, view.unsorted(np.where(each > 0, 10 * each, np.inf))


def last_value(before: Reals, turn: Turn, targets: Reals) -> tuple[Reals, Reals]:
    """Each series' newest known target and its step, after the turn and for each new row.

    Where rows share that time, it is their mean. A row with no weight does not count.
    """
    view, table = turn.by_series, turn.table
    (targets, steps), counts = view.learnt(
        (np.where(table.weights > 0, targets, np.nan), table.step)
    )
    valid, closes = ~np.isnan(targets), ragged.closes(steps, counts)
    if not closes.all():
        ties = closes.cumsum() - closes
        sizes = np.bincount(ties, valid)
        targets = (np.bincount(ties, np.where(valid, targets, 0)) / np.maximum(sizes, 1))[ties]
    known = Ragged(np.column_stack([targets, steps]), counts)
    after, each = newest(before, known, valid, view.known, view.owners)
    return after, view.unsorted(each)
