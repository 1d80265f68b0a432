"""Fits a basis expansion to a traced history, in one program whose columns have one shape.

The ranges and the sizes depend on traced values. So the program first makes every review, and then
loops over each set of ranges and each size that could be in use. It skips those that are not. For
each of the others it runs the linear model, and keeps the answers of the schemes that have that
size, at the queries that have those ranges.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jwerm.common import ragged
from jwerm.common.branching import without_gradient
from jwerm.common.compiling import jit_with_constants
from jwerm.common.durations import Unit
from jwerm.models.age_weights import AgeWeights
from jwerm.models.basis.columns import Ranges, Room
from jwerm.models.basis.expansion import Expansion, review_numbers
from jwerm.models.basis.fits import (
    BasisFits,
    chosen,
    expanded_by_group,
    rows_by_group,
    safeguarded,
)
from jwerm.models.model import Setup
from jwerm.models.traced import Fits, TracedLearner, TracedQueries, TracedRows
from jwerm.models.traced_weights import family_weights, ticks_of, weights_at
from jwerm.models.training_set import effective_rows
from jwerm.numerics.factor import anywhere
from jwerm.numerics.problems import Answers
from jwerm.weights import Weights

T = TypeVar("T")


class _Layouts(NamedTuple):
    """What each group's columns are after each review. The ranges have the same first axes.

    Attributes:
        renewals: How often the ranges have been set. It is 0 for a review that no query calls for.
    """

    renewals: Int[Array, "groups reviews"]
    ranges: Ranges
    sizes: Int[Array, "groups reviews schemes"]


@jax.tree_util.register_pytree_node_class
class TracedBasis(TracedLearner):
    """The traced learner of `jwerm.Basis`. It is a pytree, so that it can enter a program."""

    def __init__(self, basis: Expansion, weights: Weights, setup: Setup) -> None:
        basis.require_features(setup.features)
        self._basis, self._weights = basis, weights
        self._setup = setup._replace(one_design=False)
        self._columns = basis.columns(setup.features)
        self._schemes = len(weights) * len(basis.size) * basis.penalties

    def tree_flatten(self) -> tuple[tuple, None]:
        basis = self._basis
        settings = basis.kind, basis.size, basis.limits, basis.ridge, basis.anchor
        return (settings, self._weights, self._setup), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple) -> "TracedBasis":
        settings, weights, setup = parts
        return cls(Expansion(*settings), weights, setup)

    @jit_with_constants
    def fit(self, rows: TracedRows) -> tuple[BasisFits, Answers]:
        layouts = self._reviewed(rows, jnp.asarray(rows.counts[:, None]))
        _, ranges, sizes = jax.tree.map(lambda own: own[:, 0], layouts)
        linear = self._linear(rows, *self._basis.more_ridge)
        variants, candidates = self._basis.variants(self._schemes), self._candidates(rows)

        def at_size(size: Array) -> tuple[Array, tuple[tuple[Fits, ...], Array | None]]:
            fits, last = linear.fit(self._expanded_rows(rows, ranges, size))
            status = None if last.status is None else last.status[variants[0]].T
            return sizes == size, (tuple(map(fits.of_schemes, variants)), status)

        is_needed = jnp.isin(candidates, sizes)
        fits, status = _assembled(at_size, (candidates,), is_needed)
        nowhere = jnp.zeros(sizes.T.shape, bool)
        last = Answers(jnp.zeros((*nowhere.shape, 1)), nowhere, nowhere)
        return (
            BasisFits.of(ranges, sizes, fits, self._columns, self._room(rows), self._setup.loss),
            last._replace(status=None if status is None else status.T),
        )

    def walk_forward(
        self, rows: TracedRows, queries: TracedQueries, want: Collection[str] = ()
    ) -> Answers:
        return self._walk_forward(rows, queries, "leverage" in want)

    @jit_with_constants
    def _walk_forward(
        self, rows: TracedRows, queries: TracedQueries, wants_leverage: bool
    ) -> Answers:
        groups, known = ragged.owners(queries.counts), queries.known
        numbers, review = np.unique_inverse(review_numbers(known.clip(self._setup.first_rows)))
        # A review is made at the first of its queries that knows enough usable rows.
        usable, first = jnp.append(0, (rows.weights > 0).cumsum()), ragged.starts(rows.counts)
        is_ready = usable[first[groups] + known] - usable[first[groups]] >= self._setup.first_rows
        never = len(rows.weights) + 1
        origins = jnp.full((len(rows.counts), len(numbers)), never)
        origins = origins.at[groups, review].min(jnp.where(is_ready, known, never))
        layouts = self._reviewed(rows, origins % never)
        renewals = jnp.where(is_ready, layouts.renewals[groups, review], 0)
        sizes = layouts.sizes[groups, review].T

        def at_layout(renewal: Array, size: Array) -> tuple[Array, Answers]:
            at = np.arange(len(rows.counts)), (layouts.renewals == renewal).argmax(axis=1)
            ranges = Ranges._make(own[at] for own in layouts.ranges)
            columns = self._expanded(rows, queries.features, groups, ranges, size)
            given = self._expanded_rows(rows, ranges, size), queries._replace(features=columns)
            answers = safeguarded(
                self._variants(*given, wants_leverage),
                self._columns.is_far(queries.features, ragged.select(ranges, groups)),
                self._setup.loss.predicts_probability,
                wants_leverage,
            )
            return (renewals == renewal) & (sizes == size), answers

        candidates = self._candidates(rows)
        is_used = jnp.zeros((len(numbers) + 1, candidates.max() + 1), bool)
        is_used = is_used.at[layouts.renewals[..., None], layouts.sizes].set(True)
        pairs = np.meshgrid(np.arange(1, len(numbers) + 1), candidates)
        pairs = tuple(own.ravel() for own in pairs)
        return _assembled(at_layout, pairs, is_used[pairs])

    def _variants(
        self, rows: TracedRows, queries: TracedQueries, wants_leverage: bool
    ) -> list[Answers]:
        """Give each variant's answers on expanded columns, with any leverage that is needed."""
        basis, needs_leverage = self._basis, wants_leverage or self._basis.is_smooth
        # Least squares has quick derivatives only without leverage. So if that merely decides
        # between the variants, it comes from a sweep of its own, which is not differentiated.
        is_apart = needs_leverage and not wants_leverage and self._setup.loss.is_squared
        want = ["leverage"] if needs_leverage and not is_apart else []
        found = self._linear(rows, *basis.more_ridge).walk_forward(rows, queries, want)
        plain, *others = (ragged.select(found, own) for own in basis.variants(self._schemes))
        if is_apart:
            fixed, *given = jax.tree.map(without_gradient, (self, rows, queries))
            leverage = fixed._linear(rows, 0).walk_forward(*given, ["leverage"]).leverage
            plain = plain._replace(leverage=leverage[basis.linear_places(np.arange(self._schemes))])
        return [plain, *others]

    def _reviewed(self, rows: TracedRows, origins: Int[Array, "groups reviews"]) -> _Layouts:
        """Review each group's layout at so many known rows. An origin of 0 calls for no review."""
        basis, setup = self._basis, self._setup
        table, _ = rows_by_group(ragged.owners(rows.counts), len(rows.counts))
        n_eff_at, ticks = self._n_eff(rows)

        def of_group(features: Array, weights: Array, ticks: tuple, origins: Array) -> _Layouts:
            places = np.arange(len(weights))

            def review(
                before: tuple[Array, Ranges], known: Array
            ) -> tuple[tuple[Array, Ranges], _Layouts]:
                renewals, old = before
                is_usable = (weights > 0) & (places < known)
                is_due = is_usable.any()
                # If there are no rows, the first stands in, so that the discarded result is finite.
                is_usable |= ~is_due & (places == 0)
                new = basis.renewed(old, renewals == 0, features, is_usable)
                new = jax.tree.map(lambda *both: jnp.where(is_due, *both), new, old)
                renewals += is_due & ((renewals == 0) | (jnp.stack(new) != jnp.stack(old)).any())
                sizes = basis.sizes(n_eff_at(ticks, weights, known), new.has_curve.sum())
                return (renewals, new), _Layouts(renewals * is_due, new, jnp.asarray(sizes))

            nothing = Ranges._make(jnp.zeros((3, setup.features)))
            return lax.scan(review, (jnp.zeros((), int), nothing), origins)[1]

        by_row = rows.values[:, :-1], rows.weights, ticks
        return jax.vmap(of_group)(*jax.tree.map(lambda own: own[table], by_row), origins)

    def _n_eff(
        self, rows: TracedRows
    ) -> tuple[
        Callable[[tuple, Array, Array], Float[Array, " weightings"]], tuple[np.ndarray, ...]
    ]:
        """Give the function of a group's ticks, weights and known rows, and those ticks."""
        if not np.isnan(self._basis.size).any():
            return lambda *_: jnp.zeros(len(self._weights)), ()
        max_rows = None if self._setup.loss.is_squared else self._setup.max_rows
        age_weights = AgeWeights(self._weights, self._setup.clock, max_rows)
        by_family = [family_weights(age_weights, own, rows) for own in self._weights.families]
        families, ticks = zip(*by_family, strict=True)

        def n_eff(ticks: tuple, weights: Array, known: Array) -> Array:
            by_age = weights_at(families, ticks, weights, known, max_rows)
            return jnp.asarray(effective_rows(cast(np.ndarray, lax.stop_gradient(by_age))))

        return n_eff, (*ticks, ticks_of(rows, age_weights, Unit.ROWS))

    def _room(self, rows: TracedRows) -> Room:
        return self._basis.room(self._setup.features, int(rows.counts.max()))

    def _candidates(self, rows: TracedRows) -> Int[np.ndarray, " sizes"]:
        """List the sizes that a scheme could have."""
        if np.isnan(self._basis.size).any():
            return np.arange(1, self._room(rows).size + 1)
        return np.unique(self._basis.size).astype(int)

    def _linear(self, rows: TracedRows, *more_ridge: int) -> TracedLearner:
        setup = self._setup._replace(features=self._room(rows).columns)
        return self._basis.linear(*more_ridge).traced_learner(self._weights, setup)

    def _expanded(
        self, rows: TracedRows, features: Array, groups: np.ndarray, ranges: Ranges, size: Array
    ) -> Float[Array, "rows columns"]:
        sizes = jnp.full(len(rows.counts), size)
        return expanded_by_group(self._columns, self._room(rows), features, groups, ranges, sizes)

    def _expanded_rows(self, rows: TracedRows, ranges: Ranges, size: Array) -> TracedRows:
        groups = ragged.owners(rows.counts)
        columns = self._expanded(rows, rows.values[:, :-1], groups, ranges, size)
        return rows._replace(values=jnp.column_stack([columns, rows.values[:, -1]]))


def _assembled(
    part: Callable[..., tuple[Bool[Array, "first second"], T]],
    arguments: tuple[Int[np.ndarray, " parts"], ...],
    is_needed: Bool[Array, " parts"],
) -> T:
    """Compute the parts that are needed, and take from each what it flags. The rest is zero."""
    part = jax.jit(part)  # It is traced once, for both its shapes and the loop.

    @jax.checkpoint
    def step(whole: T, given: tuple[tuple[Array, ...], Array]) -> tuple[T, None]:
        own, is_needed = given
        whole = lax.cond(anywhere(is_needed), lambda: chosen(*part(*own), whole), lambda: whole)
        return whole, None

    arrays = tuple(map(jnp.asarray, arguments))
    _, shapes = jax.eval_shape(part, *(own[0] for own in arrays))
    nothing = jax.tree.map(jnp.zeros_like, shapes)
    return lax.scan(step, nothing, (arrays, is_needed))[0]
