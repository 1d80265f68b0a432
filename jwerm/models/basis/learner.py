"""Fits a basis expansion as rows arrive: a linear sweep for each size that some scheme has."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jwerm.common import progress, ragged
from jwerm.common.arrays import Integers, Reals, is_complete
from jwerm.common.ragged import Ragged
from jwerm.models import widening
from jwerm.models.age_weights import AgeWeights
from jwerm.models.basis.expansion import MOST_COLUMNS, OVERHANG, Expansion, Ranges
from jwerm.models.learner import Batch, Learner, LearnerState, Queries
from jwerm.models.linear.model import Linear
from jwerm.models.model import Setup
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.layouts import split
from jwerm.numerics.problems import Predictions
from jwerm.weights import Weights

REVIEWS_A_DOUBLING = 4
STRAYS = 0.2
"""A range is renewed once over this share of the rows lie outside it, or most of the newest."""
DOUBTFUL_LEVERAGE = 4
"""Past this, a smooth curve rests on too little, and one with a row's worth of ridge stands in."""
TOO_SURE = 100


class _Layout(NamedTuple):
    """What one series' columns are at present."""

    review: Reals  # The last that it had, or 0 before its first fit.
    ranges: Reals  # (3, features)
    sizes: Reals  # (schemes,)


class _Key(NamedTuple):
    ranges: bytes
    size: int
    schemes: tuple[int, ...]
    smoothed: bool


class _Part(NamedTuple):
    """The schemes of one size. It may lag, and catches up from the rows when it is asked."""

    learner: Learner
    state: LearnerState
    which: Integers  # Each one's place in the sweep, where two may be the same.


_Parts = dict[_Key, _Part]


class BasisLearner(Learner):
    """It keeps every row, so that a scheme can start again at a larger size.

    The state holds the layouts and caches the parts. A search for a minimum that is not unique ends
    where its start leads it, so the parts' last solutions are held too.
    """

    def __init__(self, basis: Expansion, weights: Weights, setup: Setup) -> None:
        basis.require_features(setup.features)
        self._basis, self._weights, self._loss = basis, weights, setup.loss
        self._first_rows, self._searched = setup.first_rows, not setup.loss.is_squared
        self._setup = setup._replace(weighted=True, one_design=False)
        # Under least squares the cap binds only profiles, so the sizes must not follow it.
        cap = setup.max_rows if self._searched else None
        self._age_weights = AgeWeights(weights, setup.clock, cap)
        self._outputs = {"leverage", "status"} if self._searched else {"leverage"}
        self.features = self.width = setup.features
        self.schemes = len(weights) * len(basis.crossed["size"])
        self._shapes = [(), (3, setup.features), (self.schemes,)]
        self._linear(0, 0, np.zeros(1, np.int64))  # It may refuse the weights.

    def _linear(self, more_ridge: float, columns: int, only: Integers) -> Learner:
        """Make a learner of some of the schemes, on so many columns."""
        model = Linear(self._basis.linear.ridge + more_ridge, self._basis.linear.anchor)
        return model.learner(self._weights, self._setup._replace(features=columns), only)

    def init(self, groups: int) -> LearnerState:
        cells = np.zeros((groups, 1 + 3 * self.features + self.schemes))
        return self.empty(groups, cells, np.full(groups, None), Ragged.empty(np.empty(0), groups))

    def sizes(self, state: LearnerState, group: int) -> dict[str, np.ndarray]:
        return {"size": self._layout(state.summaries[0][group]).sizes}

    def restored(self, state: LearnerState) -> LearnerState:
        cells, caches, solutions = state.summaries[0], state.summaries[1].copy(), state.summaries[2]
        for series, saved in enumerate(solutions.each()):
            if (layout := self._layout(cells[series])).review == 0:
                continue
            if not ((layout.sizes >= 1) & (layout.sizes <= MOST_COLUMNS)).all():
                raise ValueError("its sizes are out of range")
            caches[series] = self._parts(layout, {})
            own = self._solutions(caches[series])
            if sum(values.size for values in own) != saved.size:
                raise ValueError("its solutions have the wrong length")
            for values, found in zip(own, split(saved, [v.shape for v in own]), strict=True):
                values[:] = found
        return state._replace(summaries=(cells, caches, solutions))

    def widened(self, state: LearnerState, added: int) -> LearnerState:
        """A new feature has at most two values, so its column comes last as it is."""
        cells, caches, _ = state.summaries
        review, ranges, sizes = split(cells, [(1,), (3, self.features - added), (self.schemes,)])
        new = np.array(self._basis.ranges(np.zeros((1, self.features))))[:, -added:]
        ranges = np.dstack([ranges, np.where(review[..., None] > 0, new, 0)])

        def wider(parts: _Parts) -> Iterator[Reals]:
            for key, part in parts.items() if self._searched else ():
                more = added if key.size > 1 else 0
                yield widening.solutions(part.state.summaries[0], part.learner.features + 1, more)

        solutions = [np.concatenate([[], *wider(parts or {})], axis=None) for parts in caches]
        cells = np.hstack([review, ranges.reshape(len(cells), -1), sizes])
        summaries = cells, np.full(len(cells), None), Ragged.of(solutions)
        return self.restored(state.with_zeros(added)._replace(summaries=summaries))

    def step(
        self, state: LearnerState, batch: Batch, want: Collection[str] = ()
    ) -> tuple[LearnerState, Predictions]:
        state, queries, end = state.receiving(batch), batch.queries, batch.fitted
        cells, caches = (part.copy() for part in state.summaries[:2])
        predictions = Predictions.unfitted(self.schemes, len(queries.known), self._outputs)
        for series in np.flatnonzero(queries.counts):
            layout = self._layout(cells[series])
            for rows, at in self._reviewed(layout, state, queries, series):
                progress.report(at.start / len(queries.known))
                caches[series] = self._parts(layout, caches[series] or {})
                asked = queries.features[at], queries.known[at]
                self._answer(caches[series], layout, rows, *asked, predictions.at(at))
        caches[np.broadcast_to(batch.finished, caches.shape)] = None
        solutions = [np.concatenate([[], *self._solutions(c or {})], axis=None) for c in caches]
        state = state._replace(summaries=(cells, caches, Ragged.of(solutions)), used=end)
        return state.without_oldest(0, batch.finished), predictions

    def _layout(self, cells: Reals) -> _Layout:
        return _Layout._make(split(cells, self._shapes))

    def _solutions(self, parts: _Parts) -> list[Reals]:
        return [part.state.summaries[0] for part in parts.values() if self._searched]

    def _reviewed(
        self, layout: _Layout, state: LearnerState, queries: Queries, series: int
    ) -> Iterator[tuple[BufferedRows, slice]]:
        """A series' rows with each run of its queries, once the layout has been set for that."""
        first = int(queries.counts[:series].sum())
        known = queries.known[first : first + queries.counts[series]]
        rows, ranges = state.rows_of(series, known[-1]), Ranges._make(layout.ranges)
        ready = np.append(0, np.cumsum(rows.weights > 0))[known] >= self._first_rows
        review = ready * (1 + np.floor(REVIEWS_A_DOUBLING * np.log2(known.clip(1))))
        for due in np.unique(review[ready]):
            start, stop = review.searchsorted([due, due + 1])
            if due != layout.review:
                past = ragged.select(rows, slice(known[start]))
                features = past.values[past.weights > 0, :-1]
                fresh, strays = self._basis.ranges(features), ranges.outside(features)
                renewed = strays.mean(axis=0) > STRAYS
                renewed |= strays[-len(strays) // 6 :].mean(axis=0) > 0.5
                renewed |= (fresh.plain < ranges.plain) | (layout.review == 0)
                layout.ranges[:], layout.review[...] = np.where(renewed, fresh, ranges), due
                n_eff = self._age_weights.training_set(past, len(past.time)).n_eff
                layout.sizes[:] = self._basis.sizes(n_eff, ranges)
            yield rows, slice(first + start, first + stop)

    def _parts(self, layout: _Layout, old: _Parts) -> _Parts:
        penalties, parts = self._basis.linear.penalties, {}
        count, none = len(penalties.ridge), np.empty((0, self.features))
        for size in np.unique(layout.sizes).astype(int).tolist():
            schemes = np.flatnonzero(layout.sizes == size)
            for smoothed in (False, True)[: 1 + (self._basis.kind != "step")]:
                key = _Key(layout.ranges.tobytes(), size, tuple(schemes.tolist()), smoothed)
                if key in old:
                    parts[key] = old[key]
                    continue
                weighting = schemes // (count * len(self._basis.size))
                only, which = np.unique_inverse(weighting * count + schemes % count)
                columns = self._basis.expanded(none, Ranges._make(layout.ranges), size).shape[1]
                learner = self._linear(smoothed, columns, only)
                parts[key] = _Part(learner, learner.init(1), which)
        return parts

    def _answer(
        self,
        parts: _Parts,
        layout: _Layout,
        rows: BufferedRows,
        features: Reals,
        known: Integers,
        out: Predictions,
    ) -> None:
        ranges, whole = Ranges._make(layout.ranges), is_complete(features)
        for key in [key for key in parts if not key.smoothed]:
            expanded = partial(self._basis.expanded, ranges=ranges, size=key.size)
            parts[key], found = self._asked(parts[key], expanded, rows, features, known)
            limit = DOUBTFUL_LEVERAGE
            if self._loss.predicts_probability:  # The surer it is, the more rows must be near.
                limit = np.minimum(limit, TOO_SURE * found.only * (1 - found.only))
            doubtful = whole & (found.shrunk | (np.asarray(found.leverage) > limit))
            smoothed, at = key._replace(smoothed=True), np.flatnonzero(doubtful.any(axis=0))
            if smoothed in parts and at.size:
                parts[smoothed], other = self._asked(
                    parts[smoothed], expanded, rows, features[at], known[at]
                )
                found.only[doubtful] = other.only[doubtful[:, at]]
                found.shrunk[doubtful] = True
            out.put(found, np.array(key.schemes))
        bounded = (ranges.plain == 0) & ~self._basis.repeats(self.features)
        far = (ranges.outside(features, OVERHANG) & bounded).any(axis=1)
        out.shrunk[:] |= far & ~np.isnan(out.only)
        out.only[:, ~whole] = np.nan

    def _asked(
        self,
        part: _Part,
        expanded: Callable[[Reals], Reals],
        rows: BufferedRows,
        features: Reals,
        known: Integers,
    ) -> tuple[_Part, Predictions]:
        (learner, state, which), done = part, 0
        predictions, size = (
            Predictions.unfitted(learner.schemes, len(known), self._outputs),
            learner.block_size(),
        )
        while done < len(known):
            # A piece has a bounded number of rows and of queries, and parts no time's rows.
            begin = int(state.used[0])
            end = rows.time.searchsorted(rows.time[min(begin + size, known[-1]) - 1], side="right")
            asked = slice(done, min(known.searchsorted(end, side="right"), done + size))
            end = known[asked.stop - 1] if asked.stop > done else end
            new = ragged.select(rows, slice(begin, end))
            values = np.column_stack([expanded(new.values[:, :-1]), new.values[:, -1]])
            learnt = Ragged(new._replace(values=values), np.array([end - begin]))
            some = Queries(expanded(features[asked]), known[asked], np.array([asked.stop - done]))
            state, found = learner.step(state, Batch(learnt, some, np.array([end])), ["leverage"])
            predictions.put(found, queries=asked)
            done = asked.stop
        return _Part(learner, state, which), ragged.select(predictions, which)
