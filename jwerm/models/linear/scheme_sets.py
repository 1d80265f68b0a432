"""Sorts a grid of linear fits into sets that one kernel can run."""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_traced, namespace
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
        ridge, anchor = self.problem.settings.ridge, self.problem.settings.anchor
        return is_traced(ridge, anchor) or bool(ridge.any() or anchor.any())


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
    xp = namespace(profiles)
    first = abs(xp.take_along_axis(profiles, (profiles != 0).argmax(axis=1)[:, None], axis=1))
    return profiles / xp.where(first > 0, first, 1)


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
    families, settings = weights.families, len(penalties.ridge)
    places = np.arange(len(weights) * settings) if only is None else only
    weighting, setting = np.divmod(places, settings)
    counts = np.array([len(family) for family in families])
    family_of = ragged.owners(counts)[weighting]
    described = [
        _described(family, profiles, clock)
        for family, profiles in zip(families, profile_places(weights), strict=True)
    ]
    kinds = np.array([(own.forgetting, own.is_signed, own.measure) for own in described])
    forgetting, is_signed, measure = kinds[family_of].T
    is_unpenalised = False
    if not is_traced(penalties):
        ridge, anchor, radius = ragged.select(penalties, setting)
        is_unpenalised = (ridge == 0) & (anchor == 0) & (radius == np.inf)
    solver = np.where(is_unpenalised, Solver.LEAST_SQUARES, Solver.PENALISED)
    solver = np.where(is_signed, Solver.SIGNED, solver)

    def column(by_family: list[Reals], schemes: Integers) -> Reals:
        """Take some schemes' values, which are traced only if those of their own families are."""
        own = set(family_of[schemes].tolist())
        parts = [v if k in own else np.zeros(len(v)) for k, v in enumerate(by_family)]
        return namespace(parts).concatenate(parts)[weighting[schemes]]

    sets = []
    keys = np.column_stack([forgetting, solver, measure])
    for key in np.unique(keys, axis=0):
        own_forgetting, own_solver, own_measure = key.tolist()
        schemes = np.flatnonzero((keys == key).all(axis=1))
        memory = column([own.memory for own in described], schemes)
        if own_forgetting == Forgetting.WINDOW and not is_traced(memory):
            order = np.argsort(memory, kind="stable")
            schemes, memory = schemes[order], memory[order]
        tilt = column([own.tilt for own in described], schemes)
        values = LinearSettings(memory, tilt, *ragged.select(penalties, setting[schemes]))
        problem = LinearProblem(Forgetting(own_forgetting), Solver(own_solver), intercept, values)
        sets.append(SchemeSet(problem, schemes, *AGE_MEASURES[own_measure]))
    return sets


def tuned(unit: Unit, penalties: Penalties, intercept: bool, place: int) -> SchemeSet:
    """Make the set of the one scheme whose rate of decay may change from row to row."""
    (decay,) = plan(Exponential(theta=1), penalties, intercept, NO_CLOCK)
    return decay._replace(schemes=np.array([place]), unit=unit, is_tuned=True)


class _Description(NamedTuple):
    """What sorts a family's weightings into sets, and what the kernels are told of them."""

    measure: int
    forgetting: Forgetting
    memory: Float[np.ndarray, " weightings"]
    tilt: Float[np.ndarray, " weightings"]
    is_signed: bool = False


def _described(
    family: Family, profiles: Int[np.ndarray, " weightings"], clock: Clock
) -> _Description:
    measure, zeros = AGE_MEASURES.index((family.unit, family.scale)), np.zeros(len(family))
    match family:
        case Window():
            return _Description(measure, Forgetting.WINDOW, window_ticks(family, clock), zeros)
        case Exponential() | Expanding():
            return _Description(measure, Forgetting.DECAY, family.rate, zeros)
        case Brown():
            return _Description(measure, Forgetting.DECAY, family.rate, family.tilt, is_signed=True)
    return _Description(measure, Forgetting.PROFILE, profiles.astype(float), zeros + 1)
