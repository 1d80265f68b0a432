"""Multinomial logistic regression by online Newton steps, which is the default for classes.

Every `ROWS_IN_STEP` rows, the loss of those rows is replaced by a quadratic around the present
coefficients, and added to the fading sum of the earlier ones. The new coefficients minimise that
sum and a ridge. The classes are treated one at a time, as in LogitBoost (Friedman, Hastie and
Tibshirani, 2000), so the cost grows with their number and not with its cube.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common import progress, ragged
from jwerm.common.arrays import Reals, is_complete
from jwerm.common.blas import one_blas_thread
from jwerm.losses.multinomial import softmax
from jwerm.models.learner import Batch, Learner, LearnerState
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights

ROWS_IN_STEP = 16
_RIDGE, _RIDGE_OF_INTERCEPT = 1.0, 0.1
_LARGEST_PULL = 4.0
"""A row that was wrong and sure has next to no curvature. It asks for no larger change of score."""


class _Summary(NamedTuple):
    """One group's. The columns are a 1, and then the features less their ``origin``.

    Attributes:
        curvature, pull: The matrix and the vector of the quadratic.
        sums: The weighted sums of the columns and of their squares, over all rows.
        rows: How many rows with weight those hold.
        step: That of the newest row that was learnt from.
    """

    coefficients: Float[np.ndarray, "schemes classes columns"]
    curvature: Float[np.ndarray, "schemes classes columns columns"]
    pull: Float[np.ndarray, "schemes classes columns"]
    is_known: Bool[np.ndarray, " classes"]
    origin: Float[np.ndarray, " features"]
    sums: Float[np.ndarray, "2 columns"]
    rows: Float[np.ndarray, ""]
    step: Float[np.ndarray, ""]


class RecursiveClasses(Learner):
    """It takes decays that count in steps. Its fits hold a whole number of steps' rows."""

    def __init__(self, weights: Weights, setup: Setup) -> None:
        self.features = self.width = setup.features
        self.schemes, self.outputs = len(weights), setup.classes
        self._rates = np.concatenate([family.rate for family in weights.families])

    def init(self, groups: int) -> LearnerState:
        columns = 1 + self.features
        fits = groups, self.schemes, self.outputs, columns
        summary = _Summary(
            coefficients=np.zeros(fits),
            curvature=np.zeros((*fits, columns)),
            pull=np.zeros(fits),
            is_known=np.zeros((groups, self.outputs), bool),
            origin=np.zeros((groups, self.features)),
            sums=np.zeros((groups, 2, columns)),
            rows=np.zeros(groups),
            step=np.zeros(groups),
        )
        return self.empty(groups, *summary)

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        return self.with_new_classes(state.with_zeros(added))

    def with_new_classes(self, state: LearnerState) -> LearnerState:
        summaries = self.init(len(state.used)).summaries
        for new, old in zip(summaries, state.summaries, strict=True):
            new[tuple(map(slice, old.shape))] = old
        return state._replace(summaries=summaries)

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        summaries = [own.copy() for own in state.summaries]
        count, complete = len(queries.known), is_complete(queries.features)
        predictions = Predictions.unfitted(self.schemes, count, (), self.outputs)
        steps = state.used // ROWS_IN_STEP
        first_row = ragged.starts(state.buffer.counts) - state.first

        def caught_up(group: int, due: int) -> _Summary:
            own = _Summary._make(each[group, ...] for each in summaries)
            for start in first_row[group] + ROWS_IN_STEP * np.arange(steps[group], due):
                at = slice(start, start + ROWS_IN_STEP)
                self._learn(own, BufferedRows._make(column[at] for column in state.buffer.rows))
            steps[group] = max(due, steps[group])
            return own

        with one_blas_thread():
            due = queries.known // ROWS_IN_STEP
            for group, run in ragged.ties(due, queries.counts):
                progress.report(run.start / count)
                own = caught_up(group, due[run.start])
                if due[run.start] and own.rows:
                    at = run.start + np.flatnonzero(complete[run])
                    predictions.values[:, at] = _chances(own, _columns(own, queries.features[at]))
            for group in np.flatnonzero(steps < batch.fitted // ROWS_IN_STEP):
                caught_up(group, batch.fitted[group] // ROWS_IN_STEP)
        outlived = np.maximum(steps * ROWS_IN_STEP - state.first - 1, 0)
        state = state._replace(summaries=tuple(summaries), used=batch.fitted)
        return state.without_oldest(outlived, batch.finished), predictions

    def _learn(self, own: _Summary, rows: BufferedRows) -> None:
        """Take one step, in place."""
        if not (usable := rows.weights > 0).any():
            return
        values, weights, steps = rows.values[usable], rows.weights[usable], rows.step[usable]
        if not own.rows:
            own.origin[:] = values[0, :-1]
        columns, codes = _columns(own, values[:, :-1]), values[:, -1].astype(np.int64)
        own.is_known[codes] = True
        own.sums[:] += weights @ columns, weights @ columns**2
        own.rows[...] += len(weights)

        # The known classes alone are worked on, so that later ones change no rounding.
        known = np.flatnonzero(own.is_known)
        at = slice(len(known)) if known[-1] < len(known) else known
        scores = own.coefficients[:, at] @ columns.T
        chances = softmax(scores.swapaxes(1, 2)).swapaxes(1, 2)
        errors = (known[:, None] == codes) - chances
        bends = chances * (1 - chances) * (len(known) / max(len(known) - 1, 1))
        bends = np.maximum(bends, np.abs(errors) / _LARGEST_PULL)
        aged = (weights * np.exp(-self._rates[:, None] * (steps[-1] - steps)))[:, None]
        kept = np.exp(-self._rates * (steps[-1] - own.step))[:, None, None]
        own.step[...] = steps[-1]
        products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
        curvature = kept[..., None] * own.curvature[:, at]
        curvature += ((aged * bends) @ products).reshape(curvature.shape)
        pull = kept * own.pull[:, at] + (aged * (bends * scores + errors)) @ columns
        own.curvature[:, at], own.pull[:, at] = curvature, pull
        solved = np.linalg.solve(curvature + _penalty(own), pull[..., None])
        own.coefficients[:, at] = solved[..., 0]


def _columns(own: _Summary, features: Reals) -> Float[np.ndarray, "rows columns"]:
    return np.column_stack([np.ones(len(features)), features - own.origin])


def _chances(own: _Summary, columns: Reals) -> Float[np.ndarray, "schemes rows classes"]:
    return softmax(columns @ own.coefficients.swapaxes(1, 2), own.is_known)


def _penalty(own: _Summary) -> Float[np.ndarray, "columns columns"]:
    """Hold back the standardised slopes, and the score of the mean row. Both count in rows."""
    mean, square = own.sums / own.sums[0, 0]
    variance = np.where(square > 0, np.maximum(square - mean**2, 1e-10 * square), 1)
    variance[0] = 0
    penalty = np.diag(_RIDGE * variance) + _RIDGE_OF_INTERCEPT * np.outer(mean, mean)
    return penalty * (own.sums[0, 0] / own.rows)
