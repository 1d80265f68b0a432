"""Fits a basis expansion as rows arrive: a linear sweep for each size that some scheme has."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from jwerm import ragged
from jwerm.arrays import Flags, Integers, Reals, is_complete
from jwerm.engines.interface import Answers
from jwerm.engines.states import split
from jwerm.models.basis import OVERHANG, Basis, Ranges
from jwerm.models.fading import Fading
from jwerm.models.held import Held
from jwerm.models.linear import Penalties
from jwerm.models.sweep import Queries, Sweep, SweepState

REVIEWS_A_DOUBLING = 4
STRAYS = 0.2
"""A range is taken afresh once more than this share of the rows so far lies outside it."""
DOUBTFUL_LEVERAGE = 4
"""Past this, a smooth curve rests on too little, and one with a row's worth of ridge stands in."""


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


_Cache = dict[_Key, tuple[Sweep, SweepState]]


class BasisSweep(Sweep):
    """It keeps every row, so that a scheme can start again at a larger size.

    Args:
        linear: Makes a sweep from penalties, a number of columns and the places of its schemes.
        first_rows: So many complete rows give the first ranges.
    """

    def __init__(
        self,
        basis: Basis,
        fading: Fading,
        features: int,
        linear: Callable[[Penalties, int, Integers], Sweep],
        first_rows: int,
        searched: bool,
    ) -> None:
        basis.require_features(features)
        self._basis, self._fading, self._linear = basis, fading, linear
        self._first_rows, self._outputs = first_rows, {"leverage", *["trouble"] * searched}
        self.features = self.width = features
        self.schemes = len(fading.weights) * len(basis.settings["size"])
        self._shapes = [(), (3, features), (self.schemes,)]
        linear(basis.linear.penalties, 0, np.zeros(1, np.int64))  # It may refuse the weights.

    def start(self, series: int) -> SweepState:
        cells = np.zeros((series, 1 + 3 * self.features + self.schemes))
        return self._empty(series, cells, np.full(series, None))

    def block_size(self, keep: Collection[str] = (), series: int = 1, abreast: int = 1) -> int:
        return max(2048, 256 * (abreast - 1))

    def sizes(self, state: SweepState, series: int) -> dict[str, np.ndarray]:
        return {"size": self._layout(state.summaries[0][series]).sizes}

    def restored(self, state: SweepState) -> SweepState:
        sizes = self._layout(state.summaries[0]).sizes
        if not (
            (sizes >= 0)
            & (sizes <= self._basis.size.max(initial=256, where=self._basis.size > 0) + 1)
        ).all():
            raise ValueError("its sizes are out of range")
        return state

    def advance(
        self,
        state: SweepState,
        queries: Queries,
        end: Integers,
        keep: Collection[str] = (),
        finished: Flags | bool = False,
    ) -> tuple[SweepState, Answers]:
        cells, caches = (part.copy() for part in state.summaries)
        answers = Answers.unfitted(self.schemes, len(queries.known), self._outputs)
        for series in np.flatnonzero(queries.counts):
            first = int(queries.counts[:series].sum())
            known = queries.known[first : first + queries.counts[series]]
            rows, layout = state.rows_of(series, known[-1]), self._layout(cells[series])
            ready = np.append(0, np.cumsum(rows.weights > 0))[known] >= self._first_rows
            review = ready * (1 + np.floor(REVIEWS_A_DOUBLING * np.log2(known.clip(1))))
            for due in np.unique(review[ready]):
                at = slice(*(first + review.searchsorted([due, due + 1])))
                if due != layout.review:
                    self._review(layout, ragged.select(rows, slice(queries.known[at.start])))
                    layout.review[...] = due
                asked = queries.features[at], queries.known[at]
                caches[series] = self._answer(
                    layout, caches[series] or {}, rows, *asked, answers.at(at)
                )
        caches[np.broadcast_to(finished, caches.shape)] = None
        state = state._replace(summaries=(cells, caches), used=end)
        return state.without_oldest(finished * state.held.counts), answers

    def _layout(self, cells: Reals) -> _Layout:
        return _Layout._make(split(cells, self._shapes))

    def _review(self, layout: _Layout, rows: Held) -> None:
        features, ranges = rows.values[rows.weights > 0, :-1], Ranges._make(layout.ranges)
        fresh = self._basis.ranges(features)
        outgrown = (ranges.outside(features).mean(axis=0) > STRAYS) | (fresh.plain < ranges.plain)
        layout.ranges[:] = np.where(outgrown | (layout.review == 0), fresh, ranges)
        n_eff = self._fading.lesson(rows, len(rows.time)).n_eff
        layout.sizes[:] = self._basis.sizes(n_eff, ranges)

    def _answer(
        self,
        layout: _Layout,
        old: _Cache,
        rows: Held,
        features: Reals,
        known: Integers,
        out: Answers,
    ) -> _Cache:
        """Fills in ``out``, and returns the sweeps that are still of use."""
        ranges, cache, whole = Ranges._make(layout.ranges), {}, is_complete(features)
        for size in np.unique(layout.sizes).astype(int).tolist():
            schemes = np.flatnonzero(layout.sizes == size)
            exact = _Key(layout.ranges.tobytes(), size, tuple(schemes.tolist()), False)
            smoothed = exact._replace(smoothed=True)
            cache |= {key: old[key] for key in (exact, smoothed) if key in old}
            found = self._sweep(exact, ranges, cache, rows, features, known)
            doubtful = whole & (found.shrunk | (np.asarray(found.leverage) > DOUBTFUL_LEVERAGE))
            if self._basis.kind != "step" and (at := np.flatnonzero(doubtful.any(axis=0))).size:
                other = self._sweep(smoothed, ranges, cache, rows, features[at], known[at])
                found.predictions[:, at] = np.where(
                    doubtful[:, at], other.predictions, found.predictions[:, at]
                )
                found.shrunk[doubtful] = True
            out.put(found, schemes)
        if self._basis.kind != "fourier" or self._basis.limits is None:
            far = (ranges.outside(features, OVERHANG) & (ranges.plain == 0)).any(axis=1)
            out.shrunk[:] |= far & ~np.isnan(out.predictions)
        out.predictions[:, ~whole] = np.nan
        return cache

    def _sweep(
        self, key: _Key, ranges: Ranges, cache: _Cache, rows: Held, features: Reals, known: Integers
    ) -> Answers:
        penalties, sizes = self._basis.linear.penalties, len(self._basis.size)
        weighting, setting = np.divmod(key.schemes, sizes * len(penalties.ridge))
        places = weighting * len(penalties.ridge) + setting % len(penalties.ridge)
        only, which = np.unique_inverse(places)

        def expanded(values: Reals) -> Reals:
            return self._basis.expanded(values, ranges, key.size)

        if key not in cache:
            penalties = penalties._replace(ridge=penalties.ridge + key.smoothed)
            sweep = self._linear(penalties, expanded(features[:0]).shape[1], only)
            cache[key] = sweep, sweep.start(1)
        (sweep, state), done = cache[key], 0
        answers, size = Answers.unfitted(len(only), len(known), self._outputs), sweep.block_size()
        while done < len(known):
            # A piece has a bounded number of rows and of queries, and parts no time's rows.
            begin = int(state.used[0])
            end = rows.time.searchsorted(rows.time[min(begin + size, known[-1]) - 1], side="right")
            asked = slice(done, min(known.searchsorted(end, side="right"), done + size))
            end = known[asked.stop - 1] if asked.stop > done else end
            values, weights, time, *_ = ragged.select(rows, slice(begin, end))
            values = np.column_stack([expanded(values[:, :-1]), values[:, -1]])
            state = sweep.append(state, values, weights, time, np.array([end - begin]))
            part = Queries(expanded(features[asked]), known[asked], np.array([asked.stop - done]))
            state, found = sweep.advance(state, part, np.array([end]), ["leverage"])
            answers.put(found, queries=asked)
            done = asked.stop
        cache[key] = sweep, state
        return ragged.select(answers, which)
