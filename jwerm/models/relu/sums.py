"""Sums runs of one group's rows: their scalings, their totals and their products."""

from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged
from jwerm.models import row_buffer
from jwerm.models.age_weights import AgeWeights
from jwerm.models.relu import ridge
from jwerm.models.relu.layer import Layer, Scaling
from jwerm.models.relu.moments import Moments, decayed
from jwerm.models.relu.plan import Plan
from jwerm.models.relu.ridge import Totals
from jwerm.models.row_buffer import BufferedRows
from jwerm.numerics.relu import ReluRuns


class GroupSums:
    """Takes a group's buffer, which lacks its ``first`` so many rows."""

    def __init__(self, plan: Plan, rows: BufferedRows, first: int) -> None:
        self._plan, self._rows, self._first = plan, rows, first
        self._usable = np.flatnonzero(rows.weights)

    def usable(self, known: Integers) -> Integers:
        """Count the usable rows in the buffer, among the group's first so many."""
        return self._usable.searchsorted(known - self._first)

    def scalings(self, counts: Integers) -> Scaling:
        """Standardise by the first so many usable rows, which are all still in the buffer."""
        at = self._usable[: counts.max()]
        values = np.ascontiguousarray(self._rows.values.take(at, axis=0).T)
        return Scaling.of(
            values, self._rows.weights[at], lambda terms: terms.cumsum(axis=1).T[counts - 1]
        )

    def runs(self, scalings: Scaling, begins: Integers, ends: Integers, units: Integers) -> Moments:
        """Sum each run of rows by itself. Its ages count from its newest usable row."""
        plan, rows = self._plan, self._rows
        low, high = self.usable(begins), self.usable(ends)
        counts = high - low
        at = self._usable[ragged.counted_from(low, counts)]
        deviations = rows.values.take(at, axis=0) - ragged.spread(scalings.mean, counts)
        weights = rows.weights[at] / ragged.spread(scalings.weight, counts)
        totals = Totals.of(deviations.T[:-1], weights, lambda terms: ragged.sums(terms.T, counts))

        ticks = self._ticks.take(at, axis=1)
        newest = ragged.last(ticks.T, counts, np.zeros((len(counts), len(ticks)), np.int64))
        weights = weights * decayed(plan.rates[:, None], ragged.spread(newest, counts).T - ticks)
        products = self._products(scalings, counts, units[:, None], deviations, weights)
        squares = ragged.sums(np.square(weights).T, counts)
        return Moments(ends, scalings, totals, newest, squares, products)

    def _products(
        self,
        scalings: Scaling,
        counts: Integers,
        units: Int[np.ndarray, "runs #weightings"],
        deviations: Float[np.ndarray, "rows features+1"],
        weights: Float[np.ndarray, "weightings rows"],
    ) -> Float[np.ndarray, "runs weightings columns columns"]:
        plan, edges = self._plan, np.append(0, counts.cumsum())
        layers = Layer.of(plan.seed, units.max(), scalings.scale, scalings.rank)
        units = np.broadcast_to(units, (len(counts), len(weights)))

        def under(weights: Reals) -> Reals:
            roots = np.sqrt(np.maximum(weights, 0))
            return plan.engine.relu_products(ReluRuns(edges, units, *layers, deviations, roots))

        return under(weights) - under(-weights) if weights.min(initial=0) < 0 else under(weights)

    def with_others(
        self, others: AgeWeights, moments: Moments, sizes: Int[np.ndarray, "1 decays sizes"]
    ) -> tuple[Float[np.ndarray, "1 weightings columns columns"], Integers]:
        """Append one refit's products and sizes under the weightings that do not decay."""
        plan, scaling, (known,) = self._plan, moments.scaling, moments.rows
        training = others.training_set(ragged.select(self._rows, slice(known - self._first)), known)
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
        products = np.zeros((1, len(plan.places), columns, columns))
        for room, part in zip(np.split(products, [len(plan.rates)], axis=1), parts, strict=True):
            room[..., : part.shape[-1], : part.shape[-1]] = part
        return products, np.concatenate([sizes, own], axis=1)

    @cached_property
    def _ticks(self) -> Int[np.ndarray, "decays rows"]:
        """Each row's tick on each decay's clock. It does not depend on what the buffer holds."""
        count, plan = len(self._rows.time), self._plan
        buffer, first = Ragged(self._rows, np.array([count])), np.array([self._first])
        ticks, done = np.empty((len(plan.rates), count), np.int64), 0
        for family in plan.decays:
            own = row_buffer.clock(buffer, first, family.unit, family.scale, plan.clock)
            ticks[done : done + len(family)] = first + np.arange(count) if own is None else own
            done += len(family)
        return ticks
