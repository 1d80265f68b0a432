"""Fits a basis expansion as rows arrive, with a linear learner for each size that is in use."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jwerm.common import progress, ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.buffers import roomy, runs_of
from jwerm.common.prefetch import on_all_cores
from jwerm.common.ragged import Ragged
from jwerm.models import widening
from jwerm.models.age_weights import AgeWeights
from jwerm.models.basis.columns import Ranges
from jwerm.models.basis.expansion import (
    MOST_COLUMNS,
    Expansion,
    rests_on_little,
    review_numbers,
)
from jwerm.models.basis.fits import BasisFits, chosen
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.traced import Fits
from jwerm.numerics.layouts import split
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights

_EARLY_ROWS = 8192
"""Up to here reviews come so often that a fit is kept ready for the schemes that may need it."""
_SPARE_SCHEMES = 2
"""Later, to go on fitting so many that have left a size costs less than to start it again."""
_CELLS_IN_CACHE = 1 << 16
"""Rows are expanded so many cells at a time, since that takes several passes over them."""
_QUERIES_FOR_THREADS = 1024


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


class _Run(NamedTuple):
    """Some of a group's queries, which fall under one review."""

    at: slice
    layout: _BasisLayout


class _PartKey(NamedTuple):
    """All that a part's fits depend on, apart from the rows."""

    packed_ranges: bytes
    size: int
    schemes: tuple[int, ...]
    is_smoothed: bool

    @property
    def ranges(self) -> Ranges:
        return Ranges._make(np.frombuffer(self.packed_ranges).reshape(3, -1))


class _Part(NamedTuple):
    """Some schemes' fits at one size. They catch up from the rows when they are asked.

    Attributes:
        learner: The linear learner of the expanded columns.
        state: That learner's.
        places: Each scheme's place among that learner's. Two may have the same.
        weighted: Whether that learner scales its leverage by the rows' mean weight.
    """

    learner: Learner
    state: LearnerState
    places: Int[np.ndarray, " schemes"]
    weighted: bool

    @property
    def solutions(self) -> Reals:
        """The last solutions, if the learner is one that searches."""
        (solutions,) = self.state.summaries
        return solutions


_Parts = dict[_PartKey, _Part]


class BasisLearner(Learner):
    """It keeps every row, so that a scheme can start again with a larger size or a new range.

    A step first makes all its reviews. Under least squares it then sweeps the rows once for each
    size, and answers that size's queries from all the reviews on the way.
    """

    def __init__(self, basis: Expansion, weights: Weights, setup: Setup) -> None:
        basis.require_features(setup.features)
        self.features = self.width = setup.features
        self.schemes = len(weights) * len(basis.crossed_settings["size"])
        self._basis = basis
        self._columns = basis.columns(setup.features)
        self._weights = weights
        self._setup = setup._replace(one_design=False)
        self._is_searched = not setup.loss.is_squared
        self._kept = {"leverage", "status"} if self._is_searched else {"leverage"}
        # Under least squares the cap binds only profiles, so the sizes must not follow it.
        max_rows = setup.max_rows if self._is_searched else None
        self._age_weights = AgeWeights(weights, setup.clock, max_rows)
        # The linear model may refuse the weights.
        basis.linear(0).learner(weights, self._setup._replace(features=0), np.zeros(1, np.int64))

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

    def fits(self, state: LearnerState) -> BasisFits:
        """Fit the rows once more, in the one shape that a traced fit has."""
        packed = _BasisSummaries._make(state.summaries).layouts
        layouts, basis, (rows, counts) = self._unpacked(packed), self._basis, state.buffer
        ranges = Ranges._make(layouts.packed_ranges.swapaxes(0, 1))
        room = basis.room(self.features, int(counts.max()))
        setup = self._setup._replace(features=room.columns)
        learner = basis.linear(*basis.more_ridge).learner(self._weights, setup)
        queries = Queries.blank(state.used, room.columns, 0)

        def fits_at(size: int) -> tuple[Fits, ...]:
            columns = [
                self._columns.expanded(
                    own.values[:, :-1], Ranges._make(layouts.packed_ranges[group]), size, room
                )
                for group, own in enumerate(state.buffer.each())
            ]
            values = np.column_stack([np.vstack(columns), rows.values[:, -1]])
            batch = Batch(Ragged(rows._replace(values=values), counts), queries, state.used)
            fits = learner.fits(learner.step(learner.init(len(counts)), batch)[0])
            return tuple(map(fits.of_schemes, basis.variants(self.schemes)))

        sizes = layouts.sizes.astype(int).clip(1)
        first, *others = np.unique(sizes).tolist()
        variants = fits_at(first)
        for size in others:
            variants = chosen(sizes == size, fits_at(size), variants)
        return BasisFits.of(ranges, sizes, variants, self._columns, room, self._setup.loss)

    def restored(self, state: LearnerState) -> LearnerState:
        summaries = _BasisSummaries._make(state.summaries)
        parts = summaries.parts.copy()
        for group, saved in enumerate(summaries.solutions.each()):
            parts[group] = self._blank_parts(summaries.layouts[group])
            if parts[group] is None:
                continue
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
        of_zeros = self._basis.ranges(np.zeros((1, self.features)), np.ones(1, bool))
        new_ranges = np.array(of_zeros)[:, -added:]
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
        firsts = ragged.starts(queries.counts)
        for group in np.flatnonzero(queries.counts):
            at = slice(firsts[group], firsts[group] + queries.counts[group])
            own = Queries(queries.features[at], queries.known[at], queries.counts[[group]])
            rows = state.rows_of(group, own.known[-1])
            runs = list(self._reviewed(layouts[group], rows, own.known))
            out = predictions.at(at)
            # A search starts from the last solution, so it must go review by review.
            for some in [[run] for run in runs] if self._is_searched or not runs else [runs]:
                progress.report((at.start + some[0].at.start) / len(queries.known))
                parts[group] = self._predict(parts[group] or {}, some, rows, own, out)
        parts[np.broadcast_to(batch.finished, parts.shape)] = None
        summaries = _BasisSummaries(layouts, parts, _flattened(map(self._solutions, parts)))
        state = state._replace(summaries=tuple(summaries), used=batch.fitted)
        return state.without_oldest(0, batch.finished), predictions

    def _unpacked(self, cells: Float[np.ndarray, "*groups cells"]) -> _BasisLayout:
        return _BasisLayout._make(split(cells, [(), (3, self.features), (self.schemes,)]))

    def searched_parts(self, cells: Float[np.ndarray, " cells"]) -> list[tuple[int, int]]:
        """Count the fits and the columns of each part whose solutions a packed layout keeps."""
        parts = self._blank_parts(cells) if self._is_searched else None
        return [
            (part.solutions.shape[1], 1 + part.learner.features) for part in (parts or {}).values()
        ]

    def _blank_parts(self, cells: Float[np.ndarray, " cells"]) -> _Parts | None:
        layout = self._unpacked(cells)
        if layout.review == 0:
            return None
        if not ((layout.sizes >= 1) & (layout.sizes <= MOST_COLUMNS)).all():
            raise ValueError("its sizes are out of range")
        return self._parts(layout, {})

    def _solutions(self, parts: _Parts | None) -> list[Reals]:
        return [part.solutions for part in parts.values()] if parts and self._is_searched else []

    def _reviewed(
        self, cells: Float[np.ndarray, " cells"], rows: BufferedRows, known: Integers
    ) -> Iterator[_Run]:
        """Take a group's packed layout, in place, through the reviews that its queries call for."""
        layout = self._unpacked(cells)
        is_ready = np.append(0, np.cumsum(rows.weights > 0))[known] >= self._setup.first_rows
        reviews = np.where(is_ready, review_numbers(known), 0)
        for review in np.unique(reviews[is_ready]):
            start, stop = reviews.searchsorted([review, review + 1])
            if review != layout.review:
                self._renew(layout, ragged.select(rows, slice(known[start])))
                layout.review[...] = review
            yield _Run(slice(start, stop), self._unpacked(cells.copy()))

    def _renew(self, layout: _BasisLayout, rows: BufferedRows) -> None:
        """Replace, in place, the ranges that no longer suit the rows, and choose the sizes."""
        # NumPy is slow to sort and reduce along the rows unless each column is contiguous.
        features, is_usable = np.asfortranarray(rows.values[:, :-1]), rows.weights > 0
        ranges = self._basis.renewed(layout.ranges, layout.review == 0, features, is_usable)
        layout.packed_ranges[:] = ranges
        n_eff = self._age_weights.training_set(rows, len(rows.time)).n_eff
        layout.sizes[:] = self._basis.sizes(n_eff, ranges.has_curve.sum())

    def _parts(self, layout: _BasisLayout, old: _Parts, more_reviews: bool = False) -> _Parts:
        """Give the parts that a layout calls for, keeping those of the old ones that suit it.

        Under least squares a part may hold more schemes than have its size, so it need not start
        again when one leaves. Early on, if ``more_reviews`` are at hand, a new one also takes in
        those of nearly that size. Which those are must not depend on later rows, or the rounding of
        a forecast would.
        """
        is_early = not self._is_searched and layout.review < review_numbers(np.array(_EARLY_ROWS))
        spare = self.schemes if is_early else 0 if self._is_searched else _SPARE_SCHEMES
        ranges, sizes, parts = layout.packed_ranges.tobytes(), layout.sizes, {}
        is_auto = np.resize(np.isnan(self._basis.crossed_settings["size"]), self.schemes)
        for size in np.unique(sizes).astype(int).tolist():
            is_held = sizes == size
            needed = np.flatnonzero(is_held).tolist()
            kept = [key.schemes for key in old if key[:2] == (ranges, size)]
            if is_early and more_reviews:
                is_held |= is_auto & (sizes >= 0.9 * size - 1) & (sizes <= size)
            schemes = next(
                (
                    held
                    for held in kept
                    if set(held) >= set(needed) and len(held) <= len(needed) + spare
                ),
                tuple(np.flatnonzero(is_held).tolist()),
            )
            for is_smoothed in map(bool, self._basis.more_ridge):
                key = _PartKey(ranges, size, schemes, is_smoothed)
                parts[key] = old[key] if key in old else self._new_part(key)
        return parts

    def _new_part(self, key: _PartKey) -> _Part:
        only, places = np.unique_inverse(self._basis.linear_places(np.array(key.schemes)))
        model = self._basis.linear(key.is_smoothed)
        # Plain least squares would call a kernel for nothing but the mean weight.
        weighted = bool(self._is_searched or model.ridge.any() or model.anchor.any())
        _, columns = self._columns.expanded(
            np.empty((0, self.features)), key.ranges, key.size
        ).shape
        setup = self._setup._replace(features=columns, weighted=weighted)
        learner = model.learner(self._weights, setup, only)
        return _Part(learner, learner.init(1), places, weighted)

    def _expanded(self, key: _PartKey, features: Reals, out: Reals) -> Reals:
        """Expand some features for a part. A row that lacks one is NaN in every column."""
        complete = is_complete(features)
        features = np.asfortranarray(features if complete.all() else np.nan_to_num(features))
        for run in runs_of(*out.shape, _CELLS_IN_CACHE):
            out[run] = self._columns.expanded(features[run], key.ranges, key.size)
        out[~complete] = np.nan
        return out

    def _rows_and_queries(
        self, key: _PartKey, columns: int, rows: Reals, queries: Reals, known: Integers
    ) -> tuple[Reals, Reals]:
        """Expand some rows beside their targets, and some queries that know so many of them.

        With no delay, a query has the features of the next row, and can take that one's columns.
        """
        values, asked = roomy((len(rows), columns + 1)), roomy((len(queries), columns))
        self._expanded(key, rows[:, :-1], values[:, :-1])
        values[:, -1] = rows[:, -1]
        following = known[known < len(rows)]
        is_new = np.ones(len(known), bool)
        is_new[: len(following)] = (queries[: len(following)] != rows[following, :-1]).any(axis=1)
        asked[: len(following)] = values[following, :-1]
        asked[is_new] = self._expanded(key, queries[is_new], np.empty((is_new.sum(), columns)))
        return values, asked

    def _predict(
        self, old: _Parts, runs: list[_Run], rows: BufferedRows, queries: Queries, out: Predictions
    ) -> _Parts:
        """Write the predictions of some runs into ``out``, and give the parts of the last run."""
        parts, latest = dict(old), {}
        runs_by_part: dict[_PartKey, list[_Run]] = defaultdict(list)
        for run in runs:
            latest = self._parts(run.layout, parts, more_reviews=len(runs) > 1)
            parts |= latest
            for key in latest:
                if not key.is_smoothed:
                    runs_by_part[key].append(run)

        def answer(key: _PartKey) -> None:
            own, schemes = runs_by_part[key], np.array(key.schemes)
            at = np.concatenate([np.arange(run.at.start, run.at.stop) for run in own])
            has_size = np.array([run.layout.sizes[schemes] == key.size for run in own]).T
            is_wanted = has_size.repeat([run.at.stop - run.at.start for run in own], axis=1)
            features, known = queries.features[at], queries.known[at]
            found = self._answers(parts, key, rows, features, known, is_wanted)
            scheme, query = is_wanted.nonzero()
            out.put(jax.tree.map(itemgetter(is_wanted), found), schemes[scheme], at[query])

        # The parts are independent, and write to different places. The widest go first.
        keys = sorted(runs_by_part, key=lambda key: -key.size)
        is_large = len(queries.known) >= _QUERIES_FOR_THREADS
        on_all_cores(answer, keys, is_large and all(parts[key].learner.overlaps for key in keys))
        return {key: parts[key] for key in latest}

    def _answers(
        self,
        parts: _Parts,
        key: _PartKey,
        rows: BufferedRows,
        features: Float[np.ndarray, "queries features"],
        known: Int[np.ndarray, " queries"],
        is_wanted: Bool[np.ndarray, "schemes queries"],
    ) -> Predictions:
        """Ask a part, and where it is in doubt, the smoothed one. Replace those that have moved."""
        complete = is_complete(features)
        parts[key], found = self._advanced(key, parts[key], rows, features, known)
        if self._basis.is_smooth:
            leverage, loss = np.asarray(found.leverage), self._setup.loss
            is_weak = rests_on_little(found.only, leverage, loss.predicts_probability)
            is_doubtful = is_wanted & complete & (found.shrunk | is_weak)
            at, smoothed = np.flatnonzero(is_doubtful.any(axis=0)), key._replace(is_smoothed=True)
            if at.size:
                parts[smoothed], safer = self._advanced(
                    smoothed, parts[smoothed], rows, features[at], known[at]
                )
                found.only[is_doubtful] = safer.only[is_doubtful[:, at]]
                found.shrunk[is_doubtful] = True
        found.shrunk[:] |= self._columns.is_far(features, key.ranges) & ~np.isnan(found.only)
        found.only[:, ~complete] = np.nan
        return found

    def _advanced(
        self,
        key: _PartKey,
        part: _Part,
        rows: BufferedRows,
        features: Float[np.ndarray, "queries features"],
        known: Int[np.ndarray, " queries"],
    ) -> tuple[_Part, Predictions]:
        """Step a part through the rows that it has not had, and answer the queries on the way.

        A step has a bounded number of rows and of queries, and keeps the rows of a time together.
        """
        learner, state = part.learner, part.state
        predictions = Predictions.unfitted(learner.schemes, len(known), self._kept)
        most = learner.block_size() if part.weighted else max(learner.block_size(), _EARLY_ROWS)
        answered = 0
        while answered < len(known):
            begin = int(state.used[0])
            last_time = rows.time[min(begin + most, known[-1]) - 1]
            end = rows.time.searchsorted(last_time, side="right")
            at = slice(answered, min(known.searchsorted(end, side="right"), answered + most))
            if at.stop > answered:
                end = known[at.stop - 1]
            new = ragged.select(rows, slice(begin, end))
            values, columns = self._rows_and_queries(
                key, learner.features, new.values, features[at], known[at] - begin
            )
            batch = Batch(
                rows=Ragged(new._replace(values=values), np.array([end - begin])),
                queries=Queries(columns, known[at], np.array([len(columns)])),
                fitted=np.array([end]),
            )
            state, found = learner.step(state, batch, ["leverage"])
            predictions.put(found, queries=at)
            answered = at.stop
        if not part.weighted and predictions.leverage is not None:
            predictions.leverage[:] *= _mean_weights(rows.weights, known)
        return part._replace(state=state), ragged.select(predictions, part.places)


def _mean_weights(weights: Reals, known: Integers) -> Reals | float:
    """Give the mean weight of the usable rows that each query knows."""
    if ((weights == 0) | (weights == 1)).all():
        return 1
    return weights.cumsum()[known - 1] / (weights > 0).cumsum()[known - 1]


def _flattened(groups: Iterable[Iterable[Reals]]) -> Ragged[np.ndarray]:
    """Lay each group's arrays end to end."""
    return Ragged.of([np.concatenate([np.empty(0), *arrays], axis=None) for arrays in groups])
