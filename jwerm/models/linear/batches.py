"""Sorts a grid of linear fits into batches that one kernel can run."""

from itertools import product
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Duration, Scale, Unit
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.models.linear.penalties import Penalties
from jwerm.numerics.problems import Forgetting, LinearBatch, LinearSettings, Solver
from jwerm.weights import Brown, Expanding, Exponential, Family, Weights, Window


class Group(NamedTuple):
    batch: LinearBatch
    schemes: Integers  # Their places in the grid.
    unit: Unit
    scale: Scale
    paced: bool = False  # Each row brings its own rate of decay.

    @property
    def penalised(self) -> bool:
        return bool(self.batch.settings.ridge.any() or self.batch.settings.anchor.any())


def is_refitted(family: Family) -> bool:
    """Whether a family has no summary that merges, and is refitted from rows at every origin."""
    return not isinstance(family, Window | Exponential | Expanding | Brown)


def ticks(family: Family, per_second: int) -> int:
    """How many ticks of its clock make a unit of a family's ages."""
    return per_second if family.unit is Unit.TIME else 1


def window_ticks(windows: Window, clock: Clock) -> Reals:
    if windows.unit is not Unit.TIME:
        return windows.size
    return np.array([clock.size_of(Duration(size, windows.scale)) for size in windows.size], float)


def scaled(profiles: Reals) -> Reals:
    """So that each one's first weight that is not zero has a size of 1."""
    unit = np.abs(profiles[np.arange(len(profiles)), (profiles != 0).argmax(axis=1)])
    return profiles / np.where(unit > 0, unit, 1)[:, None]


def plan(
    weights: Weights,
    penalties: Penalties,
    intercept: bool,
    clock: Clock,
    only: Integers | None = None,
) -> list[Group]:
    """Windows of time come out in ticks of the clock, and rates a second."""
    described, profiles, measures = [], 0, list(product(Unit, Scale))
    for family in weights.families:
        match family:
            case Window():
                fields = Forgetting.WINDOW, window_ticks(family, clock), 0, False
            case Exponential() | Expanding():
                fields = Forgetting.DECAY, family.rate, 0, False
            case Brown():
                fields = Forgetting.DECAY, family.rate, family.tilt, True
            case _:  # Its `memory` is its place among the profiles.
                fields = Forgetting.PROFILE, profiles + np.arange(len(family)), 1, False
                profiles += len(family)
        described.append(own := np.empty((5, len(fields[1]))))
        own[0], own[1], own[2], own[3], own[4] = (
            *fields,
            measures.index((family.unit, family.scale)),
        )
    at = slice(None) if only is None else only
    kind, memory, tilt, signed, unit = np.hstack(described).repeat(len(penalties.ridge), 1)[:, at]
    ridge, anchor, radius = np.tile(penalties, len(weights))[:, at]
    plain = (ridge == 0) & (anchor == 0) & (radius == np.inf)
    solver = np.where(
        signed, Solver.SIGNED, np.where(plain, Solver.LEAST_SQUARES, Solver.PENALISED)
    )

    groups = []
    for key in sorted(set(map(tuple, np.array([kind, solver, unit], int).T.tolist()))):
        schemes = np.flatnonzero((kind == key[0]) & (solver == key[1]) & (unit == key[2]))
        if key[0] == Forgetting.WINDOW:
            schemes = schemes[np.argsort(memory[schemes], kind="stable")]
        settings = LinearSettings._make(v[schemes] for v in (memory, tilt, ridge, anchor, radius))
        batch = LinearBatch(Forgetting(key[0]), Solver(key[1]), intercept, settings)
        groups.append(Group(batch, schemes, *measures[key[2]]))
    return groups


def paced(unit: Unit, penalties: Penalties, intercept: bool, place: int) -> Group:
    """One scheme whose rate of decay may change from row to row."""
    (group,) = plan(Exponential(theta=1), penalties, intercept, NO_CLOCK)
    return Group(group.batch, np.array([place]), unit, group.scale, paced=True)
