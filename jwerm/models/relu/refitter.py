"""Fits one group at a time: from its rows while they are few, and then from running moments."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.ragged import Ragged
from jwerm.models import row_buffer
from jwerm.models.age_weights import AgeWeights
from jwerm.models.model import Setup
from jwerm.models.relu import ridge
from jwerm.models.relu.families import is_folded, is_signed, normalisers
from jwerm.models.relu.layer import SCALING_ROWS, Layer, Scaling
from jwerm.models.relu.moments import TILE, Moments, add_products, centred
from jwerm.models.relu.settings import ReluSettings
from jwerm.models.relu.state import Solution
from jwerm.models.row_buffer import BufferedRows
from jwerm.weights import Grid, Weights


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
        self.is_signed = any(map(is_signed, others))
        self.rates = np.hstack([[], *map(AgeWeights(weights, setup.clock, None).rate, self.decays)])
        self.normalisers = np.hstack([[], *map(normalisers, others)])
        is_other = [not is_folded(own) for own in weights.families for _ in range(len(own))]
        self.order = np.argsort(is_other, kind="stable")


class Refitter:
    """Takes one group through a step.

    Rows are folded in runs that the rows alone decide, so the pieces in which they come change
    nothing. A run ends at a refit of the layer's own cadence, or else with a whole tile.

    Attributes:
        rows: The group's buffer, which lacks its ``first`` so many.
        moments: Its sums, once it has outgrown the rows of its scaling. They change in place.
    """

    def __init__(self, plan: Plan, rows: BufferedRows, first: int, moments: Moments | None) -> None:
        self._plan, self.rows, self.first, self.moments = plan, rows, first, moments

    def fold(self, known: int) -> None:
        """Fold what may be folded of the first so many rows."""
        plan, moments = self._plan, self.moments
        if moments is None:
            if np.count_nonzero(self.rows.weights[:known]) <= SCALING_ROWS:
                return
            moments = self._begun(known, plan.settings.most_units())
        if plan.has_own_cadence:
            moments = self._added(moments, known)
        else:
            for end in range(int(moments.rows) + TILE, known + 1, TILE):
                moments = self._added(moments, end)
        self.moments = moments

    def refit(self, known: int) -> tuple[Solution | None, Int[np.ndarray, " schemes"]]:
        """Fit the first so many rows, if any is usable. Also give each scheme's size."""
        self.fold(known)
        plan, moments, settings = self._plan, self.moments, self._plan.settings
        sizes = np.zeros((len(plan.order), len(settings.size), len(settings.ridge)), np.int64)
        if moments is None:
            if not (usable := np.count_nonzero(self.rows.weights[:known])):
                sizes[:] = settings.sizes(0.0)[:, None]
                return None, sizes.ravel()
            moments = self._begun(known, settings.most_units(int(usable)))
        elif moments.rows < known:  # The rows after the last whole tile count only in this fit.
            moments = moments._replace(products=moments.products.copy())
        moments = self._added(moments, known)

        scaling, units = moments.scaling, moments.units
        penalties, linear = moments.totals.penalties(scaling, units), 1 + len(scaling.scale)
        coefficients = np.zeros((*sizes.shape, linear + units))
        for at, (products, own) in zip(plan.order, self._sums(moments, known), strict=True):
            sizes[at] = own[:, None]
            for size, penalty in np.ndindex(sizes.shape[1:]):
                used = linear + own[size]
                found, is_fitted = ridge.solved(
                    products[: 1 + used, : 1 + used],
                    penalties[:used],
                    settings.ridge[penalty],
                    used,
                    plan.is_signed,
                )
                found[0] += scaling.mean[-1] if is_fitted else np.nan
                coefficients[at, size, penalty, :used] = found
        coefficients = coefficients.reshape(sizes.size, -1)[:, : linear + sizes.max()].copy()
        return Solution(scaling.mean[:-1], scaling.scale, scaling.rank, coefficients), sizes.ravel()

    def _sums(
        self, moments: Moments, known: int
    ) -> Iterator[tuple[Float[np.ndarray, "columns columns"], Int[np.ndarray, " sizes"]]]:
        """Give each weighting's products and its sizes, in the plan's order."""
        plan, scaling = self._plan, moments.scaling
        settings = plan.settings.on(scaling.scale)
        for products, squares in zip(moments.products, moments.squares, strict=True):
            yield products, settings.sizes(ridge.n_eff(products[1, 1], squares))
        if plan.others is None:
            return
        rows = ragged.select(self.rows, slice(known - self.first))
        training = plan.others.training_set(rows, known)
        deviations = centred(np.column_stack([training.features, training.targets]), scaling)
        for weights in training.weights * plan.normalisers[:, None] / scaling.weight:
            sizes = settings.sizes(ridge.n_eff(weights.sum(), np.square(weights).sum()))
            layer = Layer.of(plan.seed, sizes.max(), scaling.scale, scaling.rank)
            products = np.zeros((1 + len(deviations) + sizes.max(),) * 2)
            add_products(plan.engine, products, layer, deviations, weights)
            yield products, sizes

    def _begun(self, known: int, units: int) -> Moments:
        """Standardise by the first so many rows, which are all still in the buffer."""
        at = np.flatnonzero(self.rows.weights[:known])[:SCALING_ROWS]
        values = np.ascontiguousarray(self.rows.values.take(at, axis=0).T)
        scaling = Scaling.of(values, self.rows.weights[at])
        return Moments.of_no_rows(scaling, len(self._plan.rates), units)

    def _added(self, moments: Moments, end: int) -> Moments:
        if end <= moments.rows:
            return moments
        at, rows = slice(int(moments.rows) - self.first, end - self.first), self.rows
        plan, scaling, ticks = self._plan, moments.scaling, self._ticks[:, at]
        layer = Layer.of(plan.seed, moments.units, scaling.scale, scaling.rank)
        return moments.added(
            plan.engine, layer, rows.values[at], rows.weights[at], ticks, plan.rates
        )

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
