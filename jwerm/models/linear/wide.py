"""The default's grid on a wide design, at a cost for each row that is quadratic in the features.

A fit needs a new factor, at the cube of the features, whenever its rows age or its penalties are
measured again. Here both happen only at *renewals*, which lie apart in proportion to the features.
The rows between them join every fit at once, at the age of the last renewal, so that a kernel can
update the factor that it has.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged, Running
from jwerm.models.learner import Batch, LearnerState, Queries
from jwerm.models.linear.least_squares import LeastSquaresLearner, scaled_covariance
from jwerm.numerics.layouts import split
from jwerm.numerics.problems import Predictions, SweepBlock

WIDE = 100
"""Until so many features have moved, every time is a renewal."""
_FEATURES_A_ROW = 32
"""From then on, renewals lie a row apart for each so many features."""


class WideLearner(LeastSquaresLearner):
    """Takes one set of penalised schemes, whose weights decay by steps.

    The summaries hold the rows up to the last renewal, and later ones stay in the buffer. Each step
    starts from there, so that rounding does not depend on the pieces in which the rows come.
    """

    renews_at_every_time = False

    def block_size(self, want: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        # Each block copies and factors every scheme's summary, and goes over some rows again.
        return max(super().block_size(want, series, abreast), 128)

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, setup = state.receiving(batch), self._setup
        (rows, counts), (own,), (sharing,) = state.buffer, self.scheme_sets, self._sharing
        none = Queries(batch.queries.features[:0], batch.queries.known[:0], np.zeros_like(counts))

        def block(queries: Queries, end: Integers, gaps: Reals | None = None) -> SweepBlock:
            found = state.block(queries, state.used, end)
            return found._replace(gaps=gaps, design=setup.design, one_design=setup.one_design)

        latest = _latest_renewals(state, block(none, state.used).expanded().rows[:, :-1])
        gaps = ragged.gaps(rows.step[latest], counts).astype(float)
        renewed = Ragged(ragged.counted_from(state.first + 1, counts)[latest], counts)
        renewals = Running.of(np.maximum, state.used, renewed)
        end = renewals.after(batch.fitted - state.first, np.arange(len(counts)))
        asking = _Asking.of(batch.queries, renewals, state.first)

        measured = asking.queries._replace(known=asking.renewed)
        long_run, covariance, mean_weight = self.engine.long_run(
            state.long_run, block(measured, end).expanded()
        )
        covariance = scaled_covariance(covariance, state, measured)
        cells, every_row = self.of_schemes(state, 0), block(asking.queries, batch.fitted, gaps)
        _, found = self.engine.sweep(own.problem, cells, every_row, covariance, None, want)
        if found.leverage is not None:
            found = found._replace(leverage=found.leverage * mean_weight)

        once, renewed_rows = sharing.once(own.problem), block(none, end, gaps)
        cells, _ = self.engine.sweep(
            once, state.summaries[0], renewed_rows, covariance[:0], None, ()
        )
        state = state._replace(summaries=(cells,), long_run=long_run, used=end)
        state = state.without_oldest(np.maximum(end - state.first - 1, 0), batch.finished)
        return state, self._placed(found, asking, batch.queries, want)

    def _placed(
        self, found: Predictions, asking: "_Asking", given: Queries, want: Collection[str]
    ) -> Predictions:
        """Put the answers in the places of the given queries. The others have no fit."""
        every = Predictions.blank(self.schemes, len(given.known), self.features, want)
        for whole, part in zip(every, found, strict=True):
            if whole is not None:
                whole.fill(np.nan if whole.dtype == float else 0)
                if part is not None:
                    whole[:, asking.is_needed] = part[:, asking.places]
        if given.marked is None:
            return every
        marked = np.full((self.schemes, given.marked.sum(), 1 + self.features), np.nan)
        if found.marked is not None:
            marked[:, asking.is_needed[given.marked]] = found.marked
        return every._replace(marked=marked)


class _Asking(NamedTuple):
    """The queries that a kernel is given.

    Those of the warm-up are left out if they may be, for a query outside the span of the rows costs
    more than a factor. One is added at each renewal that has none, to have the factor made there.

    Attributes:
        renewed: How many rows each one's latest renewal holds.
        is_needed: Which of the batch's queries are among them, and ``places`` where.
    """

    queries: Queries
    renewed: Int[np.ndarray, " queries"]
    is_needed: Bool[np.ndarray, " given"]
    places: Int[np.ndarray, " needed"]

    @classmethod
    def of(cls, given: Queries, renewals: Running, first: Integers) -> "_Asking":
        groups = ragged.owners(given.counts)
        renewed = renewals.after(given.known - first[groups], groups)
        is_needed = given.known >= (0 if given.needed_from is None else given.needed_from[groups])
        none = np.full_like(first, -1)
        before = ragged.previous(np.where(is_needed, renewed, -1), given.counts, none)
        copies = is_needed * (1 + ((renewed > before) & (renewed < given.known)))
        places = copies.cumsum()[is_needed] - 1
        renewed = renewed.repeat(copies)
        known, marked = renewed.copy(), None
        known[places] = given.known[is_needed]
        if given.marked is not None:
            marked = np.zeros(len(known), bool)
            marked[places] = given.marked[is_needed]
        counts = ragged.sizes(groups.repeat(copies), len(first))
        queries = Queries(given.features.repeat(copies, axis=0), known, counts, marked=marked)
        return cls(queries, renewed, is_needed, places)


def _latest_renewals(
    state: LearnerState, features: Float[np.ndarray, "rows features"]
) -> Int[np.ndarray, " rows"]:
    """For each row in the buffer, find the last row of the latest time that was a renewal.

    A time is one if a feature first moves in it, or if it brings the count of rows to a multiple of
    the spacing, or past one.
    """
    rows, counts = state.buffer
    before, ends = ragged.counted_from(state.first, counts), ragged.ends_of_ties(rows.time, counts)
    moved = _moved(state, features)[ends]
    spacing = np.where(moved < WIDE, 1, moved // _FEATURES_A_ROW)
    is_due = (before[ends] + 1) // spacing > before // spacing
    is_due |= moved > ragged.previous(moved, counts, np.zeros_like(counts))
    is_due |= before < state.used.repeat(counts)
    return ends[ragged.latest(is_due, counts)]


def _moved(state: LearnerState, features: Reals) -> Int[np.ndarray, " rows"]:
    """Count the features that have moved, up to each row in the buffer."""
    (rows, counts), columns = state.buffer, features.shape[1] + 1
    shapes = [(1,), (columns,), (columns * (columns + 1) // 2,)]
    total, mean, products = split(state.long_run, shapes)
    squares = products[:, np.equal(*np.triu_indices(columns))]
    # The mean of a feature that has not moved is its only value.
    low = np.where(total > 0, mean, np.nan)[:, :-1]
    high = np.where(squares[:, :-1] > 0, np.inf, low)
    usable = Ragged(np.where(rows.weights[:, None] > 0, features, np.nan), counts)
    each = ragged.counted_from(1, counts), ragged.owners(counts)
    least = Running.of(np.fmin, low, usable).after(*each)
    return (Running.of(np.fmax, high, usable).after(*each) > least).sum(axis=1)
