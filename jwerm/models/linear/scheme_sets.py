"""Sorts a grid of linear fits into sets that one kernel can run."""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers
from jwerm.common.durations import Scale, Unit
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.models.age_weights import window_ticks
from jwerm.models.linear.penalties import Penalties
from jwerm.numerics.problems import Forgetting, LinearProblem, LinearSettings, Solver
from jwerm.weights import Brown, Expanding, Exponential, Family, Weights, Window

AGE_MEASURES = tuple(product(Unit, Scale))
"""All the ways to count a row's age. The schemes of a set share one."""


class SchemeSet(NamedTuple):
    """Some of a grid's schemes, which one call of a kernel fits.

    Attributes:
        problem: What the kernel is told of them.
        schemes: Their places in the grid.
        unit: What their ages are counted in.
        scale: How time is measured, if that is the unit.
        is_tuned: Whether each row brings its own rate of decay.
    """

    problem: LinearProblem
    schemes: Int[np.ndarray, " schemes"]
    unit: Unit
    scale: Scale
    is_tuned: bool = False

    @property
    def is_penalised(self) -> bool:
        return bool(self.problem.settings.ridge.any() or self.problem.settings.anchor.any())


def is_refitted(family: Family) -> bool:
    """Whether a family has no summary that merges, and is refitted from rows at every origin."""
    return not isinstance(family, Window | Exponential | Expanding | Brown)


def profile_places(weights: Weights) -> list[Int[np.ndarray, " weightings"]]:
    """For each family, number its weightings among all that are refitted. The others get -1."""
    places, count = [], 0
    for family in weights.families:
        if is_refitted(family):
            places.append(count + np.arange(len(family)))
            count += len(family)
        else:
            places.append(np.full(len(family), -1))
    return places


def normalised(profiles: Float[np.ndarray, "profiles ages"]) -> Float[np.ndarray, "profiles ages"]:
    """Scale each profile so that its first weight that is not zero has a size of 1."""
    first = np.abs(profiles[np.arange(len(profiles)), (profiles != 0).argmax(axis=1)])
    return profiles / np.where(first > 0, first, 1)[:, None]


def plan(
    weights: Weights,
    penalties: Penalties,
    intercept: bool,
    clock: Clock,
    only: Integers | None = None,
) -> list[SchemeSet]:
    """Cross the weights with the penalties, and sort those schemes, or ``only`` some, into sets.

    A window of time comes out in ticks of the clock, and a decay in time as a rate per second.
    """
    by_family = [
        _described(family, places, clock)
        for family, places in zip(weights.families, profile_places(weights), strict=True)
    ]
    by_scheme = np.hstack(by_family).repeat(len(penalties.ridge), axis=1)
    chosen = slice(None) if only is None else only
    forgetting, memory, tilt, is_signed, measure = by_scheme[:, chosen]
    ridge, anchor, radius = np.tile(penalties, len(weights))[:, chosen]
    is_unpenalised = (ridge == 0) & (anchor == 0) & (radius == np.inf)
    solver = np.where(is_unpenalised, Solver.LEAST_SQUARES, Solver.PENALISED)
    solver = np.where(is_signed, Solver.SIGNED, solver)

    sets = []
    keys = np.array([forgetting, solver, measure], int).T.tolist()
    for own_forgetting, own_solver, own_measure in sorted(set(map(tuple, keys))):
        schemes = np.flatnonzero(
            (forgetting == own_forgetting) & (solver == own_solver) & (measure == own_measure)
        )
        if own_forgetting == Forgetting.WINDOW:
            schemes = schemes[np.argsort(memory[schemes], kind="stable")]
        settings = LinearSettings(
            memory[schemes], tilt[schemes], ridge[schemes], anchor[schemes], radius[schemes]
        )
        problem = LinearProblem(Forgetting(own_forgetting), Solver(own_solver), intercept, settings)
        unit, scale = AGE_MEASURES[own_measure]
        sets.append(SchemeSet(problem, schemes, unit, scale))
    return sets


def tuned(unit: Unit, penalties: Penalties, intercept: bool, place: int) -> SchemeSet:
    """Make the set of the one scheme whose rate of decay may change from row to row."""
    (decay,) = plan(Exponential(theta=1), penalties, intercept, NO_CLOCK)
    return decay._replace(schemes=np.array([place]), unit=unit, is_tuned=True)


def _described(
    family: Family, profiles: Int[np.ndarray, " weightings"], clock: Clock
) -> Float[np.ndarray, "5 weightings"]:
    """Tabulate what sorts a family's weightings into sets, and what the kernels are told."""
    table = np.zeros((5, len(family)))
    forgetting, memory, tilt, is_signed, measure = table
    measure[:] = AGE_MEASURES.index((family.unit, family.scale))
    match family:
        case Window():
            forgetting[:] = Forgetting.WINDOW
            memory[:] = window_ticks(family, clock)
        case Exponential() | Expanding():
            forgetting[:] = Forgetting.DECAY
            memory[:] = family.rate
        case Brown():
            forgetting[:] = Forgetting.DECAY
            memory[:] = family.rate
            tilt[:] = family.tilt
            is_signed[:] = True
        case _:
            forgetting[:] = Forgetting.PROFILE
            memory[:] = profiles
            tilt[:] = 1
    return table
