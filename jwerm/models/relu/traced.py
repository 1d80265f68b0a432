"""Fits a random ReLU layer to a traced history.

No moments are carried from one refit to the next: each is made from the rows that it knows. Refits
that know about as many rows share one compiled loop, whose arrays are as long as the largest needs.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers
from jwerm.common.branching import quotient
from jwerm.common.compiling import jit_with_constants
from jwerm.common.durations import Unit
from jwerm.models.age_weights import AgeWeights
from jwerm.models.model import Setup
from jwerm.models.relu import ridge
from jwerm.models.relu.families import is_folded, is_signed, normalisers
from jwerm.models.relu.fits import ReluFits
from jwerm.models.relu.layer import Layer, Scaling
from jwerm.models.relu.settings import ReluSettings
from jwerm.models.traced import TracedLearner, TracedQueries, TracedRows
from jwerm.models.traced_weights import FamilyWeights, family_weights, ticks_of, weights_at
from jwerm.numerics.problems import Answers
from jwerm.weights import Weights

_SHORTEST_LOOP = 512
_LOOP_GROWTH = 4
"""Each loop after the first has refits of up to so many times more rows."""


class _History(NamedTuple):
    """Rows, with each family's ticks and then the ticks that count rows."""

    values: Float[Array, "rows features+1"]
    weights: Float[Array, " rows"]
    ticks: tuple[Int[Array, " rows"], ...]


@jax.tree_util.register_pytree_node_class
class TracedRelu(TracedLearner):
    """The traced learner of ``Basis("relu")``. It is a pytree, so that it can enter a program."""

    def __init__(self, weights: Weights, setup: Setup, settings: ReluSettings) -> None:
        self._weights, self._setup, self._settings = weights, setup, settings

    def tree_flatten(self) -> tuple[tuple[Weights, Setup, ReluSettings], None]:
        return (self._weights, self._setup, self._settings), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple[Weights, Setup, ReluSettings]) -> "TracedRelu":
        return cls(*parts)

    @jit_with_constants
    def fit(self, rows: TracedRows) -> tuple[ReluFits, Answers]:
        families, history = self._described(rows)
        longest = int(rows.counts.max())
        fits = lax.map(
            jax.checkpoint(lambda own: self._fitted(families, history, *own, longest)),
            (ragged.starts(rows.counts), rows.counts),
        )
        spare = self._settings.most_units() - self._settings.most_units(longest)
        coefficients = jnp.pad(fits.coefficients, ((0, 0), (0, 0), (0, spare)))
        nowhere = jnp.zeros(fits.sizes.T.shape, bool)
        last = Answers(jnp.zeros((*nowhere.shape, 1)), nowhere, nowhere)
        return replace(fits, coefficients=coefficients), last

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        return self._walk_forward(rows, queries)

    @jit_with_constants
    def _walk_forward(self, rows: TracedRows, queries: TracedQueries) -> Answers:
        families, history = self._described(rows)
        # A run is the queries that one refit answers.
        ends = np.flatnonzero(ragged.closes(queries.known, queries.counts)) + 1
        lengths, known = np.diff(ends, prepend=0), queries.known[ends - 1]
        first = ragged.starts(rows.counts)[ragged.owners(queries.counts)[ends - 1]]
        loops = np.ceil(np.emath.logn(_LOOP_GROWTH, (known / _SHORTEST_LOOP).clip(1)))

        def answered(runs: Integers) -> tuple[Integers, Array, Array]:
            """Give the places of some runs' queries, their predictions and which have a fit."""
            longest, counts = int(known[runs].max()), lengths[runs]

            @jax.checkpoint
            def refit(given: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                first, known, features = given
                fits = self._fitted(families, history, first, known, longest)
                return fits.of_group(features), jnp.asarray(fits.is_fitted)

            starts = ends[runs] - counts
            table = np.minimum(starts[:, None] + np.arange(counts.max()), ends[runs, None] - 1)
            values, is_fitted = lax.map(refit, (first[runs], known[runs], queries.features[table]))
            run, place = ragged.owners(counts), ragged.counted_from(0, counts)
            return table[run, place], values[run, :, place], is_fitted[run]

        shape = len(queries.known), len(self._weights) * self._settings.crossings
        values, is_fitted = jnp.zeros(shape), jnp.zeros(shape, bool)
        for loop in np.unique(loops[known > 0]):
            at, own, has_fit = answered(np.flatnonzero((loops == loop) & (known > 0)))
            values, is_fitted = values.at[at].set(own), is_fitted.at[at].set(has_fit)
        return Answers(values.T[..., None], is_fitted.T, jnp.zeros_like(is_fitted.T))

    def _described(self, rows: TracedRows) -> tuple[list[FamilyWeights], _History]:
        age_weights = AgeWeights(self._weights, self._setup.clock, None)
        families, ticks = [], []
        for family in self._weights.families:
            weights, own = family_weights(age_weights, family, rows)
            if is_folded(family):  # Moments leave no row out, however old.
                weights = weights._replace(reach=jnp.where(weights.reach > 0, np.inf, 0))
            families.append(jax.tree.map(jnp.asarray, weights))
            ticks.append(own)
        ticks.append(ticks_of(rows, age_weights, Unit.ROWS))
        return families, _History(rows.values, rows.weights, tuple(map(jnp.asarray, ticks)))

    def _by_age(
        self, families: list[FamilyWeights], rows: _History, known: Array
    ) -> Float[Array, "weightings rows"]:
        """Give each weighting's weights of the first so many rows, times the rows' own."""
        *clocks, row_clock = rows.ticks
        parts = []
        for family, own, ticks in zip(self._weights.families, families, clocks, strict=True):
            cap = None if is_folded(family) else self._setup.max_rows
            weights = weights_at((own,), (ticks, row_clock), rows.weights, known, cap)
            parts.append(weights * normalisers(family)[:, None])
        return jnp.vstack(parts)

    def _fitted(
        self,
        families: list[FamilyWeights],
        history: _History,
        first: Array,
        known: Array,
        longest: int,
    ) -> ReluFits:
        """Fit ``known`` rows from the ``first``. The result has no axis of groups."""
        settings, seed, places = self._settings, self._setup.seeds[0], jnp.arange(longest)
        at = first + places.clip(max=known - 1).clip(0)
        rows: _History = jax.tree.map(lambda column: column.take(at, 0, mode="clip"), history)
        values = cast(np.ndarray, rows.values.T)
        own = cast(np.ndarray, jnp.where(places < known, rows.weights, 0))

        scaling = Scaling.of(values, own)
        deviations = cast(np.ndarray, jnp.where(own > 0, values - scaling.mean[:, None], 0))
        own = quotient(own, scaling.weight)
        units = settings.most_units(longest)
        penalties = ridge.Totals.of(deviations[:-1], own).penalties(scaling, units)
        columns = Layer.of(seed, units, scaling.scale, scaling.rank).columns(deviations[:-1])
        columns = jnp.vstack([deviations[-1], columns])
        may_fail = any(map(is_signed, self._weights.families))

        def of_weighting(weights: np.ndarray) -> tuple[Array, Array, Array]:
            products = jnp.matmul(columns * weights, columns.T, precision="highest")
            fixed = lax.stop_gradient(weights)
            sizes = settings.sizes(ridge.n_eff(fixed.sum(), (fixed**2).sum()))
            sizes = jnp.repeat(sizes, len(settings.ridge))

            def of_setting(setting: tuple[np.ndarray, np.ndarray]) -> tuple[Array, Array]:
                size, penalty = setting
                used = len(penalties) - units + size
                added = ridge.added_to_diagonal(
                    cast(np.ndarray, products), penalties, penalty, used
                )
                found, has_minimum = _solved(products, jnp.asarray(added), may_fail)
                return found, has_minimum & (penalty >= 0)

            return *lax.map(
                of_setting, (sizes, jnp.tile(settings.ridge, len(settings.size)))
            ), sizes

        by_age = self._by_age(families, rows._replace(weights=jnp.asarray(own)), known)
        found = lax.map(of_weighting, by_age)
        coefficients, is_fitted, sizes = (each.reshape(-1, *each.shape[2:]) for each in found)
        coefficients = jnp.where(is_fitted[:, None], coefficients.at[:, 0].add(scaling.mean[-1]), 0)
        mean, scale, rank = (
            jnp.tile(each, (len(sizes), 1))
            for each in (scaling.mean[:-1], scaling.scale, scaling.rank)
        )
        arrays = cast(list[np.ndarray], [mean, scale, rank, coefficients, sizes, is_fitted])
        return ReluFits(*arrays, seed=seed)


def _solved(
    products: Float[Array, "1+columns 1+columns"], added: Float[Array, " columns"], may_fail: bool
) -> tuple[Float[Array, " columns"], Bool[Array, ""]]:
    """Regress the target on the columns. Only negative weights can leave it with no minimum."""
    is_free, has_minimum = added < np.inf, products[1, 1] > 0
    matrix = jnp.where(is_free[:, None] & is_free, products[1:, 1:], 0)
    matrix += jnp.diag(jnp.where(is_free, added, 1))
    if may_fail:  # A factorisation that failed would make NaN.
        fixed = lax.stop_gradient(matrix)
        roots = jnp.sqrt(jnp.where(fixed.diagonal() > 0, fixed.diagonal(), 1))
        has_minimum &= jnp.linalg.eigvalsh(fixed / roots / roots[:, None])[0] > 0
        matrix = jnp.where(has_minimum, matrix, jnp.eye(len(matrix)))
    moments = jnp.where(is_free, products[0, 1:], 0)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), moments), has_minimum
