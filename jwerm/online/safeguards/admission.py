"""Which of a schedule's rows the fits may learn from, and which they are to forecast."""

from collections.abc import Collection

import jax
import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.models.learner import Batch, Learner, Queries
from jwerm.numerics.problems import Predictions
from jwerm.online.safeguards.warm_up import WarmUp
from jwerm.online.schedule import IndexedRows, Schedule
from jwerm.online.screen.screen import ScreenState, screen


class Admission:
    """A schedule, as the warm-up and the screen leave it. Rows and queries lie model after model.

    Attributes:
        warm_up, screen: Their next states.
        screened: The rows that may now be learnt from.
        places: Of those, among all their model's rows.
        queries: The new rows. Until its screen has started, a model's queries know no rows.
        is_forecast: The queries that are complete and past the warm-up.
        newly_known: How many of the screened rows each query knows, whatever the cadence.
        fitted: How many rows each model's fit holds after the schedule.
    """

    def __init__(
        self,
        warm_up: WarmUp,
        screening: ScreenState,
        schedule: Schedule,
        queries: Queries,
        has_labels: bool = False,
    ) -> None:
        groups = schedule.by_model
        self._schedule, self._given = schedule, queries
        rows = _without_weightless(schedule.released)
        self._unscreened = screening.held, rows
        self.warm_up = warm_up.after(Ragged(rows.rows.values, rows.counts), groups.passed)

        # The screen judges a row as soon as it is released, even if no fit holds it yet.
        models = groups.owners
        released = groups.passed[models] + groups.known_in_table
        self.screen, self.screened = screen(
            screening, rows, queries._replace(known=released), has_labels
        )

        first, counts = self.screened.first, self.screened.rows.counts
        self.places = ragged.counted_from(first, counts)
        self._is_early = released < self.screen.started[models]
        self.queries = queries._replace(
            features=self.screened.features,
            known=np.where(self._is_early, 0, queries.known),
            is_next_row=queries.is_next_row and not self.screened.clipped.any(),
        )
        is_warm = self.queries.known >= self.warm_up.rows[models]
        self.is_forecast: Flags = is_warm & is_complete(queries.features)
        self.newly_known = (released - first[models]).clip(0, counts[models])
        self.fitted = np.where(self.screen.judged > 0, groups.fitted, 0)

    def batch(self, pace: Reals | None, needs_warm_up: bool = True) -> Batch:
        """Give the learner's batch. No group is finished, for a result can go on to predict."""
        queries = self.queries._replace(needed_from=None if needs_warm_up else self.warm_up.rows)
        return Batch(self.screened.rows, queries, self.fitted, pace=pace)

    @property
    def targets(self) -> Reals:
        """The table's targets. An outlier, real or not, says nothing of who forecasts best.

        The first rows are judged only after they have become known, so their flags cannot count.
        """
        table, flags = self._schedule.table, self.screened.flags
        rows, counts = self.screened.rows
        if not (outliers := flags.set_aside | flags.recurred).any():
            return table.values[:, -1]
        outliers &= self.places >= self.screen.started.repeat(counts)
        return np.where(np.isin(table.number, rows.number[outliers]), np.nan, table.values[:, -1])

    @property
    def rows_by_release(self) -> Ragged[IndexedRows]:
        """The screened rows. The first are judged together, so they get the step of the last."""
        rows, counts = self.screened.rows
        return Ragged(rows._replace(step=rows.step[self.releasing]), counts)

    @property
    def releasing(self) -> Integers:
        """For each screened row, the place of the one whose becoming known lets it through."""
        counts = self.screened.rows.counts
        ahead = np.maximum(self.screen.started.repeat(counts) - 1 - self.places, 0)
        return np.arange(len(ahead)) + ahead

    def with_early(
        self, predictions: Predictions, learner: Learner, outputs: Collection[str]
    ) -> Predictions:
        """Fill in what the schemes say before the screen starts, from the rows as they are."""
        if not (at := np.flatnonzero(self._is_early)).size:
            return predictions
        given, (held, new) = self._given, self._unscreened
        counts = ragged.sizes(self._schedule.by_model.owners[at], len(given.counts))
        periods, stamps = ragged.select((given.periods, given.stamps), at)
        early = Queries(given.features[at], given.known[at], counts, periods=periods, stamps=stamps)
        end = ragged.last(early.known, counts, np.zeros_like(counts))
        batch = Batch(held.joined(new).between(0, end), early, end)
        _, unscreened = learner.step(learner.init(len(counts)), batch, outputs)
        each = jax.tree.map(np.array, predictions._replace(marked=None))
        each.put(unscreened, queries=at)
        return each._replace(marked=predictions.marked)


def _without_weightless(rows: Ragged[IndexedRows]) -> Ragged[IndexedRows]:
    """A row with no weight is like one with no target."""
    columns, counts = rows
    if columns.weights.all():
        return rows
    values = columns.values.copy()
    values[columns.weights == 0, -1] = np.nan
    return Ragged(columns._replace(values=values), counts)
