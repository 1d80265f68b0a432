"""The weights of `AgeWeights.training_set`, at an origin that a compiled loop supplies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jwerm.common import ragged
from jwerm.common.branching import without_gradient
from jwerm.common.durations import Scale, Unit
from jwerm.errors import InputError
from jwerm.models.age_weights import AgeWeights
from jwerm.models.traced import TracedRows
from jwerm.weights import Exponential, Family, Window


class FamilyWeights(NamedTuple):
    """One family's weights by age. Ages are counted in the longest tick that all times fall on.

    Attributes:
        rate: Each weighting's rate of decay per tick.
        reach: The age from which it leaves rows out.
        by_age: Its weight at every age, unless the rate and the reach say all.
    """

    rate: Float[Array, " weightings"]
    reach: Float[Array, " weightings"]
    by_age: Float[Array, "weightings ages"] | None

    def at(self, ages: Int[Array, " rows"], youngest: Int[Array, ""]) -> Array:
        """Weight rows of these ages, of which the ``youngest`` is that of the newest usable one."""
        counted = jnp.maximum(ages - jnp.where(self.rate > 0, youngest, 0)[:, None], 0)
        if self.by_age is None:
            weights = jnp.exp(-self.rate[:, None] * counted)
        else:
            weights = jnp.asarray(self.by_age)[:, ages]
        return jnp.where(counted < self.reach[:, None], weights, 0)


def family_weights(
    age_weights: AgeWeights, family: Family, rows: TracedRows
) -> tuple[FamilyWeights, Int[np.ndarray, " rows"]]:
    """Describe a family, and give each row's tick."""
    ticks = ticks_of(rows, age_weights, family.unit, family.scale)
    tick = max(int(np.gcd.reduce(ticks)), 1) if family.unit is Unit.TIME else 1
    ticks, by_age = ticks // tick, None
    if ticks.max() > jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max:
        raise InputError(
            "The times are too fine to count in 32 bits; round them, or set jax_enable_x64."
        )
    if not isinstance(family, Window | Exponential):
        if ticks.max() > 64 * len(ticks):
            raise InputError(
                f"{type(family).__name__} cannot weight such uneven times for a traced network; "
                "round the times, or count in rows."
            )
        by_age = family(np.arange(ticks.max() + 1.0) * tick / age_weights.ticks_per_unit(family))
    rate, reach = age_weights.rate(family) * float(tick), age_weights.reach(family) / float(tick)
    return FamilyWeights(rate, without_gradient(reach), by_age), ticks


def ticks_of(
    rows: TracedRows, age_weights: AgeWeights, unit: Unit, scale: Scale = Scale.ELAPSED
) -> Int[np.ndarray, " rows"]:
    """Give each row a tick, counted from its group's first."""
    counts, ticks = rows.counts, rows.ticks(unit, scale, age_weights.clock)
    ticks = np.arange(counts.sum()) if ticks is None else ticks
    return ticks - ticks[ragged.starts(counts).repeat(counts)]


def weights_at(
    families: tuple[FamilyWeights, ...],
    ticks: tuple[Int[Array, " rows"], ...],
    own: Float[Array, " rows"],
    known: Int[np.ndarray | Array, ""],
    max_rows: int | None,
) -> Float[Array, "weightings rows"]:
    """Weight a group's first so many rows. The last of the ``ticks`` count rows."""
    *ages, later_rows = (jnp.maximum(clock[known - 1] - clock, 0) for clock in ticks)
    places = jnp.arange(len(own))
    is_usable = (own > 0) & (places < known) & (later_rows < min(max_rows or len(own), len(own)))
    newest = jnp.where(is_usable, places, 0).max()
    by_family = [family.at(age, age[newest]) for family, age in zip(families, ages, strict=True)]
    return jnp.where(is_usable, jnp.vstack(by_family) * own, 0)
