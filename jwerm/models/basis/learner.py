"""Fits a basis expansion as rows arrive, with a linear learner for each size that is in use."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jwerm.common import progress, ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.models import widening
from jwerm.models.age_weights import AgeWeights
from jwerm.models.basis.expansion import EXTRAPOLATION, MOST_COLUMNS, Expansion, Ranges
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.linear.model import Linear
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.layouts import split
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights

_REVIEWS_PER_DOUBLING = 4
"""Ranges and sizes are reviewed so many times while the number of rows doubles."""
_MOST_OUTSIDE = 0.2
"""A range is renewed once over this share of the rows lie outside it, or most of the newest."""
_MOST_LEVERAGE = 4
"""Past this, a smooth curve rests on too little, and one with a row's worth of ridge stands in."""
_LEVERAGE_PER_VARIANCE = 100
"""For a probability p the limit is at most so many times p(1 - p): a sure one needs more rows."""


class _BasisSummaries(NamedTuple):
    """Names the state's summaries, which are saved by position and so stay a plain tuple there.

    Attributes:
        layouts: Each group's `_BasisLayout`, packed.
        parts: A cache of each group's `_Parts`, or None.
        solutions: The parts' last solutions, if they are searched for. A search for a minimum that
            is not unique ends where its start leads it, so the rows alone would not give them back.
    """

    layouts: Float[np.ndarray, "groups cells"]
    parts: Shaped[np.ndarray, " groups"]
    solutions: Ragged[np.ndarray]


class _BasisLayout(NamedTuple):
    """What one group's columns are at present. The fields are views of its packed layout.

    Attributes:
        review: The number of its latest review, or 0 before its first fit.
        packed_ranges: The fields of its `Ranges`.
        sizes: Each scheme's size.
    """

    review: Float[np.ndarray, ""]
    packed_ranges: Float[np.ndarray, "3 features"]
    sizes: Float[np.ndarray, " schemes"]

    @property
    def ranges(self) -> Ranges:
        return Ranges._make(self.packed_ranges)


class _PartKey(NamedTuple):
    """All that a part's fits depend on, apart from the rows."""

    ranges: bytes
    size: int
    schemes: tuple[int, ...]
    is_smoothed: bool


class _Part(NamedTuple):
    """The fits of the schemes of one size. They catch up from the rows when they are asked.

    Attributes:
        learner: The linear learner of the expanded columns.
        state: That learner's.
        places: Each scheme's place among that learner's. Two may have the same.
    """

    learner: Learner
    state: LearnerState
    places: Int[np.ndarray, " schemes"]

    @property
    def solutions(self) -> Reals:
        """The last solutions, if the learner is one that searches."""
        (solutions,) = self.state.summaries
        return solutions


_Parts = dict[_PartKey, _Part]


class BasisLearner(Learner):
    """It keeps every row, so that a scheme can start again with a larger size or a new range."""

    def __init__(self, basis: Expansion, weights: Weights, setup: Setup) -> None:
        basis.require_features(setup.features)
        self.features = self.width = setup.features
        self.schemes = len(weights) * len(basis.crossed_settings["size"])
        self._basis = basis
        self._weights = weights
        self._setup = setup._replace(weighted=True, one_design=False)
        self._is_searched = not setup.loss.is_squared
        self._kept = {"leverage", "status"} if self._is_searched else {"leverage"}
        # Under least squares the cap binds only profiles, so the sizes must not follow it.
        max_rows = setup.max_rows if self._is_searched else None
        self._age_weights = AgeWeights(weights, setup.clock, max_rows)
        self._linear_learner(columns=0, only=np.zeros(1, np.int64))  # It may refuse the weights.

    def init(self, groups: int) -> LearnerState:
        summaries = _BasisSummaries(
            layouts=np.zeros((groups, 1 + 3 * self.features + self.schemes)),
            parts=np.full(groups, None),
            solutions=Ragged.empty(np.empty(0), groups),
        )
        return self.empty(groups, *summaries)

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        layouts = _BasisSummaries._make(state.summaries).layouts
        return {"size": self._unpacked(layouts[group]).sizes}

    def restored(self, state: LearnerState) -> LearnerState:
        summaries = _BasisSummaries._make(state.summaries)
        parts = summaries.parts.copy()
        for group, saved in enumerate(summaries.solutions.each()):
            layout = self._unpacked(summaries.layouts[group])
            if layout.review == 0:
                continue
            if not ((layout.sizes >= 1) & (layout.sizes <= MOST_COLUMNS)).all():
                raise ValueError("its sizes are out of range")
            parts[group] = self._parts(layout, {})
            blanks = self._solutions(parts[group])
            if sum(blank.size for blank in blanks) != saved.size:
                raise ValueError("its solutions have the wrong length")
            shapes = [blank.shape for blank in blanks]
            for blank, solutions in zip(blanks, split(saved, shapes), strict=True):
                blank[:] = solutions
        return state._replace(summaries=tuple(summaries._replace(parts=parts)))

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """Give each new feature a last column of its own, since it has at most two values."""
        old = _BasisSummaries._make(state.summaries)
        groups = len(old.layouts)
        shapes = [(1,), (3, self.features - added), (self.schemes,)]
        review, ranges, sizes = split(old.layouts, shapes)
        new_ranges = np.array(self._basis.ranges(np.zeros((1, self.features))))[:, -added:]
        ranges = np.dstack([ranges, np.where(review[..., None] > 0, new_ranges, 0)])

        def wider_solutions(parts: _Parts | None) -> Iterator[Reals]:
            if parts and self._is_searched:
                for key, part in parts.items():
                    new_columns = added if key.size > 1 else 0
                    yield widening.solutions(part.solutions, part.learner.features + 1, new_columns)

        summaries = _BasisSummaries(
            layouts=np.hstack([review, ranges.reshape(groups, -1), sizes]),
            parts=np.full(groups, None),
            solutions=_flattened(map(wider_solutions, old.parts)),
        )
        return self.restored(state.with_zeros(added)._replace(summaries=tuple(summaries)))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries = state.receiving(batch), batch.queries
        old = _BasisSummaries._make(state.summaries)
        layouts, parts = old.layouts.copy(), old.parts.copy()
        predictions = Predictions.unfitted(self.schemes, len(queries.known), self._kept)
        for group in np.flatnonzero(queries.counts):
            layout = self._unpacked(layouts[group])
            for rows, at in self._reviewed(layout, state, queries, group):
                progress.report(at.start / len(queries.known))
                parts[group] = self._parts(layout, parts[group] or {})
                features, known = queries.features[at], queries.known[at]
                self._predict(
                    parts[group], layout.ranges, rows, features, known, predictions.at(at)
                )
        parts[np.broadcast_to(batch.finished, parts.shape)] = None
        summaries = _BasisSummaries(layouts, parts, _flattened(map(self._solutions, parts)))
        state = state._replace(summaries=tuple(summaries), used=batch.fitted)
        return state.without_oldest(0, batch.finished), predictions

    def _unpacked(self, cells: Float[np.ndarray, " cells"]) -> _BasisLayout:
        return _BasisLayout._make(split(cells, [(), (3, self.features), (self.schemes,)]))

    def _solutions(self, parts: _Parts | None) -> list[Reals]:
        return [part.solutions for part in parts.values()] if parts and self._is_searched else []

    def _linear_learner(self, columns: int, only: Integers, more_ridge: float = 0) -> Learner:
        """Make a learner of some of the weightings and penalties, on so many columns."""
        model = Linear(self._basis.linear.ridge + more_ridge, self._basis.linear.anchor)
        return model.learner(self._weights, self._setup._replace(features=columns), only)

    def _reviewed(
        self, layout: _BasisLayout, state: LearnerState, queries: Queries, group: int
    ) -> Iterator[tuple[BufferedRows, slice]]:
        """Give a group's rows with each run of its queries, once the layout is set for that run."""
        first = int(queries.counts[:group].sum())
        known = queries.known[first : first + queries.counts[group]]
        rows = state.rows_of(group, known[-1])
        usable_rows = np.append(0, np.cumsum(rows.weights > 0))[known]
        is_ready = usable_rows >= self._setup.first_rows
        doublings = np.log2(known.clip(1))
        reviews = np.where(is_ready, 1 + np.floor(_REVIEWS_PER_DOUBLING * doublings), 0)
        for review in np.unique(reviews[is_ready]):
            start, stop = reviews.searchsorted([review, review + 1])
            if review != layout.review:
                self._renew(layout, ragged.select(rows, slice(known[start])))
                layout.review[...] = review
            yield rows, slice(first + start, first + stop)

    def _renew(self, layout: _BasisLayout, rows: BufferedRows) -> None:
        """Replace, in place, the ranges that no longer suit the rows, and choose the sizes."""
        features = rows.values[rows.weights > 0, :-1]
        old, new = layout.ranges, self._basis.ranges(features)
        is_outside = old.outside(features)
        newest_sixth = is_outside[-len(is_outside) // 6 :]
        is_renewed = (
            (layout.review == 0)
            | (is_outside.mean(axis=0) > _MOST_OUTSIDE)
            | (newest_sixth.mean(axis=0) > 0.5)
            | (new.is_binary < old.is_binary)
        )
        layout.packed_ranges[:] = np.where(is_renewed, new, old)
        n_eff = self._age_weights.training_set(rows, len(rows.time)).n_eff
        layout.sizes[:] = self._basis.sizes(n_eff, layout.ranges)

    def _parts(self, layout: _BasisLayout, old: _Parts) -> _Parts:
        """Give the parts that a layout calls for, keeping those of the old ones that suit it."""
        variants = [False] if self._basis.kind == "step" else [False, True]
        parts = {}
        for size in np.unique(layout.sizes).astype(int).tolist():
            schemes = tuple(np.flatnonzero(layout.sizes == size).tolist())
            for is_smoothed in variants:
                key = _PartKey(layout.packed_ranges.tobytes(), size, schemes, is_smoothed)
                parts[key] = old[key] if key in old else self._new_part(key, layout.ranges)
        return parts

    def _new_part(self, key: _PartKey, ranges: Ranges) -> _Part:
        schemes = np.array(key.schemes)
        penalties = len(self._basis.linear.penalties.ridge)
        weighting = schemes // (penalties * len(self._basis.size))
        only, places = np.unique_inverse(weighting * penalties + schemes % penalties)
        _, columns = self._basis.expanded(np.empty((0, self.features)), ranges, key.size).shape
        learner = self._linear_learner(columns, only, more_ridge=1 if key.is_smoothed else 0)
        return _Part(learner, learner.init(1), places)

    def _predict(
        self,
        parts: _Parts,
        ranges: Ranges,
        rows: BufferedRows,
        features: Float[np.ndarray, "queries features"],
        known: Int[np.ndarray, " queries"],
        out: Predictions,
    ) -> None:
        """Write the predictions into ``out``, and replace each part that has moved forward."""
        complete = is_complete(features)
        for key in [key for key in parts if not key.is_smoothed]:
            expand = partial(self._basis.expanded, ranges=ranges, size=key.size)
            parts[key], found = self._advanced(parts[key], expand, rows, features, known)
            limit = _MOST_LEVERAGE
            if self._setup.loss.predicts_probability:
                limit = np.minimum(limit, _LEVERAGE_PER_VARIANCE * found.only * (1 - found.only))
            is_doubtful = complete & (found.shrunk | (np.asarray(found.leverage) > limit))
            at = np.flatnonzero(is_doubtful.any(axis=0))
            smoothed = key._replace(is_smoothed=True)
            if smoothed in parts and at.size:
                parts[smoothed], safer = self._advanced(
                    parts[smoothed], expand, rows, features[at], known[at]
                )
                found.only[is_doubtful] = safer.only[is_doubtful[:, at]]
                found.shrunk[is_doubtful] = True
            out.put(found, np.array(key.schemes))
        has_ends = ranges.has_curve & ~self._basis.is_periodic(self.features)
        is_far = (ranges.outside(features, EXTRAPOLATION) & has_ends).any(axis=1)
        out.shrunk[:] |= is_far & ~np.isnan(out.only)
        out.only[:, ~complete] = np.nan

    def _advanced(
        self,
        part: _Part,
        expand: Callable[[Reals], Reals],
        rows: BufferedRows,
        features: Float[np.ndarray, "queries features"],
        known: Int[np.ndarray, " queries"],
    ) -> tuple[_Part, Predictions]:
        """Step a part through the rows that it has not had, and answer the queries on the way.

        A step has a bounded number of rows and of queries, and keeps the rows of a time together.
        """
        learner, state = part.learner, part.state
        predictions = Predictions.unfitted(learner.schemes, len(known), self._kept)
        most = learner.block_size()
        answered = 0
        while answered < len(known):
            begin = int(state.used[0])
            last_time = rows.time[min(begin + most, known[-1]) - 1]
            end = rows.time.searchsorted(last_time, side="right")
            at = slice(answered, min(known.searchsorted(end, side="right"), answered + most))
            if at.stop > answered:
                end = known[at.stop - 1]
            new = ragged.select(rows, slice(begin, end))
            values = np.column_stack([expand(new.values[:, :-1]), new.values[:, -1]])
            batch = Batch(
                rows=Ragged(new._replace(values=values), np.array([end - begin])),
                queries=Queries(expand(features[at]), known[at], np.array([at.stop - answered])),
                fitted=np.array([end]),
            )
            state, found = learner.step(state, batch, ["leverage"])
            predictions.put(found, queries=at)
            answered = at.stop
        return part._replace(state=state), ragged.select(predictions, part.places)


def _flattened(groups: Iterable[Iterable[Reals]]) -> Ragged[np.ndarray]:
    """Lay each group's arrays end to end."""
    return Ragged.of([np.concatenate([np.empty(0), *arrays], axis=None) for arrays in groups])
