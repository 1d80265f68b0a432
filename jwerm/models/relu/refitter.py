"""Fits one group at a time: from its rows while they are few, and then from running moments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.models.relu import ridge
from jwerm.models.relu.layer import SCALING_ROWS, Scaling
from jwerm.models.relu.moments import TILE, Moments
from jwerm.models.relu.plan import Plan
from jwerm.models.relu.state import Solution
from jwerm.models.relu.sums import GroupSums
from jwerm.models.row_buffer import BufferedRows


class Refits(NamedTuple):
    """Some refits in turn. They have no solutions if none of their rows is usable."""

    sizes: Int[np.ndarray, "refits schemes"]
    solutions: Solution | None = None


class Refitter:
    """Takes one group through a step. The engine sums and solves many of its refits at once.

    Rows are folded in runs that the rows alone decide, so the pieces in which they come change
    nothing. A run ends at a refit of the layer's own cadence, or else with a whole tile.

    Attributes:
        moments: Its sums, once it has outgrown the rows of its scaling.
    """

    def __init__(self, plan: Plan, rows: BufferedRows, first: int, moments: Moments | None) -> None:
        self._plan, self._sums, self.moments = plan, GroupSums(plan, rows, first), moments

    def refits(self, origins: Integers) -> Iterator[Refits]:
        """Fit the first so many rows, for each of some counts that ascend."""
        plan, empty, few = self._plan, 0, 0
        if self.moments is None:
            empty, few = self._sums.usable(origins).searchsorted([0, SCALING_ROWS], side="right")
        if empty:
            no_rows = np.zeros((empty, len(plan.places)))
            yield Refits(plan.by_scheme(plan.settings.sizes(no_rows)))
        for some in plan.batches(few - empty):
            yield self._solved(self._from_rows(origins[empty:few][some]))
        if few < len(origins):
            yield from map(self._solved, self._folded(origins[-1], origins[few:]))

    def fold(self, known: int) -> None:
        """Fold what may be folded of the first so many rows."""
        if self.moments is not None or self._sums.usable(np.array(known)) > SCALING_ROWS:
            list(self._folded(known, origins=np.empty(0, np.int64)))

    def _from_rows(self, origins: Integers) -> Moments:
        """Sum all the rows before each origin, under a scaling of its own."""
        usable = self._sums.usable(origins)
        units = self._plan.settings.sizes(usable.astype(float)).max(axis=1)
        return self._sums.runs(self._sums.scalings(usable), np.zeros_like(origins), origins, units)

    def _folded(self, known: int, origins: Integers) -> Iterator[Moments]:
        """Fold as far as ``known`` rows, and give the moments at the origins on the way."""
        plan, moments = self._plan, self.moments
        if moments is None:
            scaling = Scaling._make(own[0] for own in self._sums.scalings(np.array([SCALING_ROWS])))
            moments = Moments.of_no_rows(scaling, len(plan.rates), plan.settings.most_units())
        tiles = np.arange(int(moments.rows) + TILE, known + 1, TILE)
        folds = origins if plan.has_own_cadence else tiles
        ends = np.union1d(folds, origins)
        begins = np.append(moments.rows, folds)[folds.searchsorted(ends)]
        is_fold, is_origin = (np.isin(ends, some) for some in (folds, origins))
        for some in plan.batches(len(ends)):
            count = len(ends[some])
            scalings = Scaling._make(own[None].repeat(count, axis=0) for own in moments.scaling)
            runs = self._sums.runs(
                scalings, begins[some], ends[some], np.full(count, moments.units)
            )
            for place, is_kept in enumerate(is_fold[some]):
                own = runs.at(place)
                own.absorb(moments, plan.rates)
                if is_kept:  # The rows after the last whole tile count only in their own fit.
                    self.moments = moments = own
            if (wanted := np.flatnonzero(is_origin[some])).size:
                yield runs if len(wanted) == count else ragged.select(runs, wanted)

    def _solved(self, moments: Moments) -> Refits:
        """Make the refit that follows each of several runs."""
        plan, scaling = self._plan, moments.scaling
        n_eff = ridge.n_eff(moments.products[..., 1, 1], moments.squares)
        products, sizes = moments.products, plan.settings.sizes(n_eff, scaling.scale)
        if plan.others is not None:
            products, sizes = self._sums.with_others(plan.others, moments, sizes)
        linear = scaling.mean.shape[1]
        units = products.shape[-1] - 1 - linear

        # The axes are refits, weightings, sizes, ridges and columns.
        added = ridge.added_to_diagonal(
            products[:, :, None, None],
            moments.totals.penalties(scaling, units)[:, None, None, None],
            plan.settings.ridge[:, None],
            linear + sizes[..., None, None],
        )
        found = plan.engine.ridge(
            products.reshape(-1, *products.shape[2:]),
            added.reshape(-1, plan.settings.crossings, linear + units),
        ).reshape(added.shape)
        is_fitted = (products[..., 1, 1, None, None] > 0) & ~np.isnan(found[..., 0])
        found[~is_fitted] = 0
        found[..., 0] += np.where(is_fitted, scaling.mean[:, -1, None, None, None], np.nan)
        coefficients = found[:, plan.places].reshape(len(found), -1, linear + units)
        solutions = Solution(scaling.mean[:, :-1], scaling.scale, scaling.rank, coefficients)
        return Refits(plan.by_scheme(sizes), solutions)
