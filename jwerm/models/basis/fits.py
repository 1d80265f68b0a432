"""The fits of a basis expansion as a pytree, and what they say of traced queries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.common import ragged
from jwerm.common.arrays import namespace
from jwerm.common.compiling import jit_with_constants
from jwerm.losses import Loss
from jwerm.models.basis.columns import Columns, Ranges, Room
from jwerm.models.basis.curves import AnyArray
from jwerm.models.basis.expansion import rests_on_little
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Answers

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BasisFits(Fits):
    """Linear fits to columns that all have one shape, whatever each scheme's size.

    Attributes:
        ranges: Each fit's, with axes of groups, schemes and features.
        variants: The plain fits, and for a smooth curve those with one more row of ridge.
    """

    ranges: Ranges
    sizes: Int[AnyArray, "groups schemes"]
    variants: tuple[Fits, ...]
    columns: Columns = field(metadata={"static": True})
    room: Room = field(metadata={"static": True})
    are_probabilities: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        ranges: Ranges,
        sizes: Int[AnyArray, "groups schemes"],
        variants: tuple[Fits, ...],
        columns: Columns,
        room: Room,
        loss: Loss,
    ) -> Self:
        """Build them from the ranges of each group, which all its schemes share."""
        ranges = Ranges._make(own[:, None].repeat(sizes.shape[1], axis=1) for own in ranges)
        return cls(ranges, sizes, variants, columns, room, loss.predicts_probability)

    @property
    def parameters(self) -> PyTree:
        layout = self.ranges._asdict() | {"size": self.sizes}
        return self.variants[0].parameters | layout

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        return _predict(jax.tree.map(jnp.asarray, self), features, groups, "leverage" in want)


@jit_with_constants
def _predict(
    fits: BasisFits,
    features: Float[Array, "queries features"],
    groups: Int[np.ndarray, " queries"],
    wants_leverage: bool,
) -> Answers:
    def one_scheme(own: BasisFits) -> Answers:
        columns = expanded_by_group(own.columns, own.room, features, groups, own.ranges, own.sizes)
        said = [
            jax.tree.map(lambda leaf: leaf[:, None], variant).predict(columns, groups, ["leverage"])
            for variant in own.variants
        ]
        is_far = own.columns.is_far(features, ragged.select(own.ranges, groups))
        answers = safeguarded(said, is_far, own.are_probabilities, wants_leverage)
        return jax.tree.map(lambda leaf: leaf[0], answers)

    return jax.vmap(one_scheme, in_axes=1)(fits)


def expanded_by_group(
    columns: Columns,
    room: Room,
    features: Float[Array, "rows features"],
    groups: Int[np.ndarray, " rows"],
    ranges: Ranges,
    sizes: Int[AnyArray, " groups"],
) -> Float[Array, "rows columns"]:
    """Expand each row by the ranges and the size of its group."""

    def expanded(features: Array, ranges: Ranges, size: AnyArray) -> Array:
        return jnp.asarray(columns.expanded(features, ranges, size, room))

    if len(sizes) == 1:
        return jax.vmap(expanded)(features[None], ranges, sizes)[0]
    table, places = rows_by_group(groups, len(sizes))
    return jax.vmap(expanded)(features[table], ranges, sizes)[groups, places]


def rows_by_group(
    groups: Int[np.ndarray, " rows"], count: int
) -> tuple[Int[np.ndarray, "groups longest"], Int[np.ndarray, " rows"]]:
    """List each group's rows, padded with row 0. Also give each row's place in its list."""
    order, counts = ragged.grouped(groups, count)
    places = ragged.unsorted(ragged.counted_from(0, counts), order)
    table = np.zeros((count, counts.max()), int)
    table[groups, places] = np.arange(len(groups))
    return table, places


def safeguarded(
    variants: Sequence[Answers],
    is_far: Bool[AnyArray, " queries"],
    are_probabilities: bool,
    wants_leverage: bool,
) -> Answers:
    """Give the plain fit's answers, but the smoothed fit's values where the plain is in doubt."""
    plain, *smoothed = variants
    answers = plain._replace(is_outside=plain.shrunk)
    if smoothed:
        assert plain.leverage is not None
        is_weak = rests_on_little(plain.values[..., 0], plain.leverage, are_probabilities)
        is_doubtful = plain.shrunk | (plain.is_fitted & is_weak)
        values, is_fitted = smoothed[0].values, smoothed[0].is_fitted
        safer = answers._replace(values=values, is_fitted=is_fitted, shrunk=is_doubtful)
        answers = chosen(is_doubtful, safer, answers)
    answers = answers._replace(shrunk=answers.shrunk | (is_far & answers.is_fitted))
    return answers if wants_leverage else answers._replace(leverage=None, is_outside=None)


def chosen(flags: Bool[AnyArray, "first second"], if_true: T, if_false: T) -> T:
    """Choose between two pytrees along the first two axes of their arrays."""

    def choose(first: AnyArray, second: AnyArray) -> AnyArray:
        own = flags.reshape(*flags.shape, *[1] * (first.ndim - 2))
        return namespace(flags, first, second).where(own, first, second)

    return jax.tree.map(choose, if_true, if_false)
