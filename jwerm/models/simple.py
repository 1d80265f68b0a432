"""Two learners for models that are written for one series at a time.

They see to panels, delays, cadences, missing values and saving.
"""

from abc import abstractmethod
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from jwerm.common import progress, ragged
from jwerm.common.arrays import Reals, is_complete
from jwerm.errors import InputError
from jwerm.models import row_buffer
from jwerm.models.age_weights import AgeWeights
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.training_set import TrainingSet
from jwerm.numerics.problems import Predictions
from jwerm.weights import Expanding, Exponential, Weights


class _SeriesBySeries(Learner):
    def __init__(self, weights: Weights, setup: Setup, settings: int = 1) -> None:
        self.schemes = len(weights) * settings
        self.features = self.width = setup.features
        self._age_weights = AgeWeights(weights, setup.clock, setup.max_rows)

    def _blank(self, queries: Queries) -> Predictions:
        return Predictions.unfitted(self.schemes, len(queries.known), outputs=self.outputs)

    def _enter(self, predictions: Predictions, at: np.ndarray, values: Reals) -> None:
        shape = self.schemes, len(at), self.outputs
        if np.shape(values) not in (shape, shape[:2] if self.outputs == 1 else shape):
            raise InputError(
                f"{type(self).__name__}.predict gave shape {np.shape(values)}; return (schemes, "
                f"queries, outputs), which is {shape}. One output needs no axis."
            )
        predictions.values[:, at] = np.reshape(values, shape)


class Refitting(_SeriesBySeries):
    """For a model that is fitted afresh from its weighted rows. It takes every family of weights.

    Args:
        weights: The grid.
        setup: The run's.
        settings: How many settings each weighting is crossed with.
    """

    @abstractmethod
    def predict(
        self, training: TrainingSet, features: Float[np.ndarray, "queries features"]
    ) -> Float[np.ndarray, "schemes queries *outputs"]:
        """Fit each scheme to the training set, and predict these rows. NaN means no fit."""

    def init(self, groups: int) -> LearnerState:
        return self.empty(groups)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return state.with_zeros(added)

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        predictions, complete = self._blank(queries), is_complete(queries.features)
        for group, known, run in queries.origins():
            progress.report(run.start / len(complete))
            training = self._age_weights.training_set(state.rows_of(group, known), known)
            at = run.start + np.flatnonzero(complete[run])
            if len(training.targets) and len(at):
                self._enter(predictions, at, self.predict(training, queries.features[at]))
        outlived = self._age_weights.outlived(state, batch.fitted)
        return state._replace(used=batch.fitted).without_oldest(
            outlived, batch.finished
        ), predictions


class Recursive(_SeriesBySeries):
    """For a model that keeps one array a series, and updates it at each row, as a filter does.

    It takes the weights that decay: `Exponential` and `Expanding`.

    Args:
        weights: The grid.
        setup: The run's.
        settings: How many settings each weighting is crossed with.
    """

    def __init__(self, weights: Weights, setup: Setup, settings: int = 1) -> None:
        super().__init__(weights, setup, settings)
        for family in weights.families:
            if not isinstance(family, Exponential | Expanding):
                raise InputError(
                    f"{type(self).__name__} is updated row by row, so it cannot take "
                    f"{family!r:.60}; give Exponential or Expanding weights."
                )

    @abstractmethod
    def initial(self) -> Reals:
        """Give a series' summary before any rows."""

    @abstractmethod
    def update(
        self,
        summary: Reals,
        decay: Float[np.ndarray, " weightings"],
        features: Float[np.ndarray, " features"],
        target: float,
        weight: float,
    ) -> Reals:
        """Give the next summary: the past fades by ``decay``, and then the row is added.

        A row with a missing value has a weight of 0, and all its values are 0.
        """

    @abstractmethod
    def predict(
        self, summary: Reals, features: Float[np.ndarray, "queries features"]
    ) -> Float[np.ndarray, "schemes queries *outputs"]:
        """Predict these rows. NaN means no fit."""

    def init(self, groups: int) -> LearnerState:
        return self.empty(groups, np.asarray(self.initial(), float)[None].repeat(groups, axis=0))

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        raise InputError(
            f"{type(self).__name__} cannot take a new feature, such as a new level of a category; "
            "fit again, or give it a method `widened`."
        )

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        predictions, complete = self._blank(queries), is_complete(queries.features)
        summaries, used = state.summaries[0].copy(), state.used.copy()
        rows, decays = state.buffer.rows, self._decays(state)
        origin = ragged.starts(state.buffer.counts) - state.first  # Where row 0 would lie.

        def catch_up(group: int, known: int) -> None:
            for row in range(origin[group] + used[group], origin[group] + known):
                features, target = rows.values[row, :-1], rows.values[row, -1]
                summaries[group] = self.update(
                    summaries[group], decays[row], features, target, rows.weights[row]
                )
            used[group] = known

        for group, known, run in queries.origins():
            catch_up(group, known)
            at = run.start + np.flatnonzero(complete[run])
            if known and len(at):
                self._enter(predictions, at, self.predict(summaries[group], queries.features[at]))
        for group in np.flatnonzero(used < batch.fitted):
            catch_up(group, batch.fitted[group])
        outlived = np.maximum(used - state.first - 1, 0)
        state = state._replace(summaries=(summaries,), used=used)
        return state.without_oldest(outlived, batch.finished), predictions

    def _decays(self, state: LearnerState) -> Float[np.ndarray, "rows weightings"]:
        """Say how much of its weight the past keeps on reaching each row in the buffer."""
        buffer, ages, columns = state.buffer, self._age_weights, []
        for family in ages.weights.families:
            clock = row_buffer.clock(buffer, state.first, family.unit, family.scale, ages.clock)
            ticks = (
                np.ones(buffer.counts.sum()) if clock is None else ragged.gaps(clock, buffer.counts)
            )
            columns.append(np.exp(-ticks[:, None] * ages.rate(family)))
        return np.hstack(columns)
