"""Fits the families beside the grid: Kalman filters, a slow layer, and filters on its errors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Reals
from jwerm.common.ragged import Ragged
from jwerm.models.kalman.learner import KalmanLearner
from jwerm.models.learner import Batch, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.relu.learner import ReluLearner
from jwerm.models.relu.settings import ReluSettings
from jwerm.numerics.problems import FilterProblem
from jwerm.online.families.families import LAYER_HALF_LIFE, Families, FamilyPredictions
from jwerm.online.safeguards.admission import Admission
from jwerm.online.schedule import IndexedRows, Schedule
from jwerm.online.timeline import Timeline
from jwerm.weights import Exponential

LAYER_MEMORY = Exponential(f"{LAYER_HALF_LIFE} steps")
CATCHING_UP = 256
"""Filters that have missed some of a model's rows are silent until they have had so many."""


def most_units(features: int) -> int:
    """Give the layer's full size, which grows as the pairs of features do."""
    return min(max(2 * features**2, 128), 512)


class LayerState(NamedTuple):
    fit: LearnerState
    adapted: LearnerState  # The layer's forecast is these filters' first feature.
    waiting: Float[np.ndarray, " waiting"]  # Its forecasts of the rows that are not yet known.


class FamiliesState(NamedTuple):
    missed: Int[np.ndarray, " models"]  # The rows that a file of version 1 had already learnt.
    filters: LearnerState
    layer: LayerState | None


class FamilyLearners:
    """They take the rows that the screen has let through, as the grid does."""

    def __init__(self, families: Families, setup: Setup, timeline: Timeline) -> None:
        problem = FilterProblem(setup.loss, True, families.filters)
        self.filters = KalmanLearner(problem, setup)
        self.adapted = KalmanLearner(problem, setup._replace(features=setup.features + 1))
        settings = ReluSettings(most_auto=0)
        if families.is_nonlinear:
            settings = ReluSettings(most_for=most_units).for_features(setup.features)
        self.layer = ReluLearner(LAYER_MEMORY, setup, settings, own_cadence=True)
        self._has_layer, self._timeline = families.has_layer, timeline
        self._has_link = bool(setup.loss.domain)
        self._has_any_units = setup.loss.has_log_link and not setup.loss.predicts_counts

    def init(self, models: int, memories: int) -> FamiliesState:
        layer = None
        if self._has_layer:
            fit = self.layer.init(memories if self._timeline.shared else models)
            layer = LayerState(fit, self.adapted.init(models), np.empty(0))
        return FamiliesState(np.zeros(models, np.int64), self.filters.init(models), layer)

    def require_sound(self, state: FamiliesState) -> None:
        """Raise a ``ValueError`` if the parts of a state that was read from a file disagree."""
        self.filters.restored(state.filters)
        if state.layer is not None:
            self.layer.restored(state.layer.fit)
            self.adapted.restored(state.layer.adapted)

    def widened(self, state: FamiliesState, added: int) -> FamiliesState:
        layer = state.layer and state.layer._replace(
            fit=self.layer.widened(state.layer.fit, added),
            adapted=self.adapted.widened(state.layer.adapted, added),
        )
        return FamiliesState(state.missed, self.filters.widened(state.filters, added), layer)

    def step(
        self, state: FamiliesState, schedule: Schedule, admitted: Admission
    ) -> tuple[FamiliesState, FamilyPredictions]:
        groups, rows = schedule.by_model, _in_own_order(admitted.screened.rows)
        batch = _without_missed(admitted.batch(None)._replace(rows=rows), state.missed)
        filters, said = self.filters.step(state.filters, batch)
        if state.missed.any():
            is_behind = (state.missed[groups.owners] > 0) & (batch.queries.known < CATCHING_UP)
            said = said._replace(values=np.where(is_behind[:, None], np.nan, said.values))
        said = groups.unsorted_predictions(said, batch.queries.marked)
        if state.layer is None:
            return state._replace(filters=filters), FamilyPredictions(said)

        batch = batch._replace(queries=batch.queries._replace(marked=None))
        if self._timeline.shared and not self._timeline.pooled:
            pooled = self._pooled(state.layer.fit, schedule, admitted)
            fit, slow = self.layer.step(state.layer.fit, pooled)
            forecasts = slow.only[0]
        else:
            fit, slow = self.layer.step(state.layer.fit, batch)
            forecasts = groups.unsorted(slow.only[0])
        of_table = np.append(state.layer.waiting, forecasts)
        # Under a link, errors do not add. The filters then learn the target itself.
        feature = np.log1p(of_table.clip(0)) if self._has_link else of_table
        if self._has_any_units:  # Adding 1 would tie the forecast to them.
            feature = np.log(np.where(of_table > 0, of_table, np.nan))
        adapted, found = self.adapted.step(
            state.layer.adapted, _with_feature(batch, schedule, rows, feature, not self._has_link)
        )
        layer = LayerState(fit, adapted, of_table[schedule.still_waiting])
        offset = 0 if self._has_link else forecasts
        both = forecasts, offset + groups.unsorted(found.only, axis=1)
        return FamiliesState(state.missed, filters, layer), FamilyPredictions(said, *both)

    def _pooled(self, fit: LearnerState, schedule: Schedule, admitted: Admission) -> Batch:
        """Put the screened rows of all the series in one group, in the order of their release."""
        rows = admitted.screened.rows.rows
        stamps = self._timeline.stamps(rows)[admitted.releasing]
        rows = ragged.select(rows._replace(time=stamps), stamps.argsort(kind="stable"))
        pooled = _in_own_order(Ragged(rows, np.array([len(stamps)])))
        every = np.append(fit.buffer.rows.time, rows.time)
        known = fit.first + every.searchsorted(schedule.new.fit_horizon, side="right")
        fitted = fit.first + every.searchsorted(schedule.after.cursor.fit_horizon, side="right")
        features = schedule.by_model.unsorted(admitted.queries.features)
        queries = Queries(features, known, np.array([len(known)]))
        return Batch(pooled, queries, fitted)


def _in_own_order(table: Ragged[IndexedRows]) -> Ragged[IndexedRows]:
    """Sort the rows of each time by their values, so that their order of arrival is no matter."""
    rows, counts = table
    closes = ragged.closes(rows.time, counts)
    if closes.all():
        return table
    order = np.lexsort((rows.weights, *rows.values.T[::-1], closes.cumsum() - closes))
    return Ragged(ragged.select(rows, order), counts)


def _without_missed(batch: Batch, missed: Int[np.ndarray, " models"]) -> Batch:
    if not missed.any():
        return batch
    queries = batch.queries
    known = np.maximum(queries.known - missed.repeat(queries.counts), 0)
    return batch._replace(
        queries=queries._replace(known=known), fitted=np.maximum(batch.fitted - missed, 0)
    )


def _with_feature(
    batch: Batch, schedule: Schedule, learnt: Ragged[IndexedRows], forecasts: Reals, on_errors: bool
) -> Batch:
    """Make some forecasts the first feature, and if asked, their errors the targets.

    ``forecasts`` are those of the schedule's table. A model's first rows may have left it already.
    """
    (rows, counts), numbers = learnt, schedule.table.number
    at = numbers.searchsorted(rows.number)
    issued = np.where(numbers[at] == rows.number, forecasts[at], np.nan)
    values = np.column_stack([issued, rows.values])
    if on_errors:
        values[:, -1] -= issued
    asked = schedule.by_model.sorted(forecasts[len(forecasts) - len(schedule.new.number) :])
    queries = batch.queries._replace(features=np.column_stack([asked, batch.queries.features]))
    return batch._replace(rows=(rows._replace(values=values), counts), queries=queries)
