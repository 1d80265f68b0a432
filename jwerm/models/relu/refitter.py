"""Fits one group at a time: from its rows while they are few, and then from running moments."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.buffers import runs_of
from jwerm.common.ragged import Ragged
from jwerm.models import row_buffer
from jwerm.models.age_weights import AgeWeights
from jwerm.models.model import Setup
from jwerm.models.relu import ridge
from jwerm.models.relu.families import is_folded, normalisers
from jwerm.models.relu.layer import SCALING_ROWS, Layer, Scaling
from jwerm.models.relu.moments import TILE, Moments, decayed
from jwerm.models.relu.ridge import BEFORE_FEATURES, Totals
from jwerm.models.relu.settings import ReluSettings
from jwerm.models.relu.state import Solution
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.relu import ReluRuns
from jwerm.weights import Grid, Weights

_CELLS_AT_ONCE = 1 << 20


class Plan:
    """What the fits of every group share.

    Attributes:
        has_own_cadence: Whether the rows alone say when a refit comes.
        decays: The families whose rows are folded, and ``rates`` their weightings' rates per tick.
        others: The families that are refitted from rows, if any, and their ``normalisers``.
        order: The weightings' places in the grid: the decays', and then the others'.
    """

    def __init__(
        self, weights: Weights, setup: Setup, settings: ReluSettings, has_own_cadence: bool
    ) -> None:
        self.settings, self.seed, self.clock = settings, setup.seeds[0], setup.clock
        self.engine, self.has_own_cadence = setup.engine, has_own_cadence
        self.decays = [family for family in weights.families if is_folded(family)]
        others = [family for family in weights.families if not is_folded(family)]
        self.others = AgeWeights(Grid(*others), setup.clock, setup.max_rows) if others else None
        self.rates = np.hstack([[], *map(AgeWeights(weights, setup.clock, None).rate, self.decays)])
        self.normalisers = np.hstack([[], *map(normalisers, others)])
        is_other = [not is_folded(own) for own in weights.families for _ in range(len(own))]
        self.order = np.argsort(is_other, kind="stable")
        columns = BEFORE_FEATURES + setup.features + settings.most_units()
        self._cells_of_run = len(weights) * columns**2 + SCALING_ROWS * (setup.features + 1)

    def batches(self, runs: int) -> list[slice]:
        """Cut up so many runs of rows. Each refit of a family that does not decay is alone."""
        return runs_of(runs, self._cells_of_run, 1 if self.others else _CELLS_AT_ONCE)

    def by_scheme(
        self, sizes: Int[np.ndarray, "refits weightings sizes"]
    ) -> Int[np.ndarray, "refits schemes"]:
        """Put sizes back in the grid's order, and cross them with the ridges."""
        crossed = sizes[:, self.order.argsort()].repeat(len(self.settings.ridge), axis=2)
        return crossed.reshape(len(sizes), -1)


class Refits(NamedTuple):
    """Some refits in turn. They have no solutions if none of their rows is usable."""

    sizes: Int[np.ndarray, "refits schemes"]
    solutions: Solution | None = None


class Refitter:
    """Takes one group through a step. The engine sums and solves many of its refits at once.

    Rows are folded in runs that the rows alone decide, so the pieces in which they come change
    nothing. A run ends at a refit of the layer's own cadence, or else with a whole tile.

    Attributes:
        rows: The group's buffer, which lacks its ``first`` so many.
        moments: Its sums, once it has outgrown the rows of its scaling.
    """

    def __init__(self, plan: Plan, rows: BufferedRows, first: int, moments: Moments | None) -> None:
        self._plan, self.rows, self.first, self.moments = plan, rows, first, moments
        self._usable = np.flatnonzero(rows.weights)

    def refits(self, origins: Integers) -> Iterator[Refits]:
        """Fit the first so many rows, for each of some counts that ascend."""
        plan = self._plan
        if self.moments is None:
            usable = self._usable.searchsorted(origins)
            empty, young = usable.searchsorted([0, SCALING_ROWS], side="right")
            if empty:
                yield Refits(
                    plan.by_scheme(plan.settings.sizes(np.zeros((empty, len(plan.order)))))
                )
            for some in plan.batches(young - empty):
                ends, counts = origins[empty:young][some], usable[empty:young][some]
                units = plan.settings.sizes(counts.astype(float)).max(axis=1)
                yield self._solved(self._runs(self._scalings(counts), 0 * ends, ends, units))
            origins = origins[young:]
        if origins.size:
            yield from map(self._solved, self._folded(origins[-1], origins))

    def fold(self, known: int) -> None:
        """Fold what may be folded of the first so many rows."""
        if self.moments is not None or self._usable.searchsorted(known) > SCALING_ROWS:
            deque(self._folded(known, np.empty(0, np.int64)), maxlen=0)

    def _folded(self, known: int, origins: Integers) -> Iterator[Moments]:
        """Fold as far as ``known`` rows, and give the moments at the origins on the way."""
        plan, moments = self._plan, self.moments
        if moments is None:
            scaling = jax.tree.map(lambda own: own[0], self._scalings(np.array([SCALING_ROWS])))
            moments = Moments.of_no_rows(scaling, len(plan.rates), plan.settings.most_units())
        folds = (
            origins if plan.has_own_cadence else np.arange(int(moments.rows), known + 1, TILE)[1:]
        )
        ends = np.union1d(folds, origins)
        begins = np.append(moments.rows, folds)[folds.searchsorted(ends)]
        is_fold, is_origin = (np.isin(ends, some) for some in (folds, origins))
        for some in plan.batches(len(ends)):
            each = np.zeros_like(ends[some])
            scalings = jax.tree.map(lambda own, at=each: own[None][at], moments.scaling)
            runs = self._runs(scalings, begins[some], ends[some], each + moments.units)
            for place, is_kept in enumerate(is_fold[some]):
                own = runs.at(place)
                own.absorb(moments, plan.rates)
                if is_kept:  # The rows after the last whole tile count only in their own fit.
                    self.moments = moments = own
            if (wanted := np.flatnonzero(is_origin[some])).size:
                yield runs if len(wanted) == len(each) else ragged.select(runs, wanted)

    def _scalings(self, counts: Integers) -> Scaling:
        """Standardise by the first so many usable rows, which are all still in the buffer."""
        at = self._usable[: counts.max()]
        values = np.ascontiguousarray(self.rows.values.take(at, axis=0).T)
        return Scaling.of(
            values, self.rows.weights[at], lambda terms: terms.cumsum(axis=1).T[counts - 1]
        )

    def _runs(
        self, scalings: Scaling, begins: Integers, ends: Integers, units: Integers
    ) -> Moments:
        """Sum each run of rows by itself. Its ages count from its newest usable row."""
        plan, rows = self._plan, self.rows
        low, high = self._usable.searchsorted(np.stack([begins, ends]) - self.first)
        counts = high - low
        at = self._usable[ragged.counted_from(low, counts)]
        deviations = rows.values.take(at, axis=0) - ragged.spread(scalings.mean, counts)
        weights = rows.weights[at] / ragged.spread(scalings.weight, counts)
        totals = Totals.of(deviations.T[:-1], weights, lambda terms: ragged.sums(terms.T, counts))

        ticks = self._ticks.take(at, axis=1)
        newest = ragged.last(ticks.T, counts, np.zeros((len(counts), len(ticks)), np.int64))
        weights = weights * decayed(plan.rates[:, None], ragged.spread(newest, counts).T - ticks)
        units = units[:, None].repeat(len(weights), axis=1)
        products = self._products(scalings, counts, units, deviations, weights)
        squares = ragged.sums(np.square(weights).T, counts)
        return Moments(ends.copy(), scalings, totals, newest, squares, products)

    def _products(
        self,
        scalings: Scaling,
        counts: Integers,
        units: Int[np.ndarray, "runs weightings"],
        deviations: Float[np.ndarray, "rows features+1"],
        weights: Float[np.ndarray, "weightings rows"],
    ) -> Float[np.ndarray, "runs weightings columns columns"]:
        plan, edges = self._plan, np.append(0, counts.cumsum())
        layers = Layer.of(plan.seed, units.max(initial=0), scalings.scale, scalings.rank)

        def under(weights: Reals) -> Reals:
            roots = np.sqrt(np.maximum(weights, 0))
            return plan.engine.relu_products(ReluRuns(edges, units, *layers, deviations, roots))

        return under(weights) - under(-weights) if weights.min(initial=0) < 0 else under(weights)

    def _solved(self, moments: Moments) -> Refits:
        """Make the refit that follows each of several runs."""
        plan, scaling = self._plan, moments.scaling
        n_eff = ridge.n_eff(moments.products[..., 1, 1], moments.squares)
        products, sizes = moments.products, plan.settings.sizes(n_eff, scaling.scale)
        if plan.others is not None:
            products, sizes = self._with_others(plan.others, moments, sizes)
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
        coefficients = found[:, plan.order.argsort()].reshape(len(found), -1, linear + units)
        solutions = Solution(scaling.mean[:, :-1], scaling.scale, scaling.rank, coefficients)
        return Refits(plan.by_scheme(sizes), solutions)

    def _with_others(
        self, others: AgeWeights, moments: Moments, sizes: Int[np.ndarray, "1 decays sizes"]
    ) -> tuple[Float[np.ndarray, "1 weightings columns columns"], Integers]:
        """Append one refit's products and sizes under the weightings that do not decay."""
        plan, scaling, (known,) = self._plan, moments.scaling, moments.rows
        training = others.training_set(ragged.select(self.rows, slice(known - self.first)), known)
        deviations = np.column_stack([training.features, training.targets]) - scaling.mean
        weights = training.weights * plan.normalisers[:, None] / scaling.weight
        n_eff = ridge.n_eff(weights.sum(axis=1), np.square(weights).sum(axis=1))
        own = plan.settings.sizes(n_eff[None], scaling.scale)
        counts = np.array([len(deviations)])
        parts = (
            moments.products,
            self._products(scaling, counts, own.max(axis=2), deviations, weights),
        )
        columns = max(part.shape[-1] for part in parts)
        products = np.zeros((1, len(plan.order), columns, columns))
        for room, part in zip(np.split(products, [len(plan.rates)], axis=1), parts, strict=True):
            room[..., : part.shape[-1], : part.shape[-1]] = part
        return products, np.concatenate([sizes, own], axis=1)

    @cached_property
    def _ticks(self) -> Int[np.ndarray, "decays rows"]:
        """Each row's tick on each decay's clock. It does not depend on what the buffer holds."""
        count, plan = len(self.rows.time), self._plan
        buffer, first = Ragged(self.rows, np.array([count])), np.array([self.first])
        ticks, done = np.empty((len(plan.rates), count), np.int64), 0
        for family in plan.decays:
            own = row_buffer.clock(buffer, first, family.unit, family.scale, plan.clock)
            ticks[done : done + len(family)] = first + np.arange(count) if own is None else own
            done += len(family)
        return ticks
