"""A grid of linear fits under a convex loss, as the engines are told of it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals, is_traced, namespace
from jwerm.models.age_weights import (
    FOREVER,
    HALF_LIVES_KEPT,
    AgeWeights,
    refuse_signed,
    signed_error,
)
from jwerm.models.linear.penalties import Penalties
from jwerm.models.linear.scheme_sets import AGE_MEASURES, is_refitted, normalised, profile_places
from jwerm.models.model import Setup
from jwerm.numerics import newton
from jwerm.numerics.problems import ConvexSettings
from jwerm.weights import Brown, Grid, Weights, has_traced_parameters

_NOT_CONVEX = "under which this loss need have no minimum; leave it out, or use the squared loss."


class Refits(NamedTuple):
    """How often fits are made, and from how many rows. Each costs as much as its rows.

    Attributes:
        patience: A fit waits for one more new row for every so many that it holds.
        baseline_patience: The same for full history under the first setting, against which gains
            are measured.
        baseline_longest_step: How far one Newton step may move that fit's scores in place of a
            search, as a share of the distance over which the loss's curvature changes.
        half_lives: A decay leaves out rows that are so much older than its newest.
    """

    patience: float
    baseline_patience: float
    baseline_longest_step: float
    half_lives: int


AT_EVERY_ROW = Refits(1e18, 1e18, 0, HALF_LIVES_KEPT)


class ConvexSchemes:
    """Every weighting under every penalty, or ``only`` some. Any of the numbers may be traced.

    Attributes:
        by_measure: The places of the schemes that count ages in each unit and scale.
        is_anchored: Whether any may have an anchor, and so needs the fit to full history.
        full_history: The settings of that fit, which has no penalty.
    """

    def __init__(
        self,
        weights: Weights,
        penalties: Penalties,
        setup: Setup,
        refits: Refits,
        only: Integers | None,
    ) -> None:
        self._families = families = weights.families
        checked = (
            own for own in families if isinstance(own, Brown) or not has_traced_parameters(own)
        )
        refuse_signed(Grid(*checked), _NOT_CONVEX)
        self.age_weights = AgeWeights(weights, setup.clock, setup.max_rows, refits.half_lives)
        self._profiles = Grid(*filter(is_refitted, families))
        self._penalties, self._refits = penalties, refits
        # A step only adds rows, so none may ever leave.
        keeps_rows = setup.max_rows is None
        self._longest_step = (
            keeps_rows * refits.baseline_longest_step * newton.smooth_range(setup.loss)
        )

        count = len(penalties.ridge)
        places = np.arange(len(weights) * count) if only is None else only
        self._weighting, self._setting = np.divmod(places, count)
        family_of = ragged.owners(np.array([len(own) for own in families]))[self._weighting]
        measures = np.array([AGE_MEASURES.index((own.unit, own.scale)) for own in families])
        self.by_measure = {
            AGE_MEASURES[measure]: np.flatnonzero(measures[family_of] == measure)
            for measure in np.unique(measures[family_of])
        }
        anchor = penalties.anchor
        self.is_anchored = is_traced(anchor) or bool(anchor[self._setting].any())
        self.full_history = ConvexSettings._make(
            np.array([[0, FOREVER, -1, 0, 0, refits.patience, 0]], float).T
        )

    def __len__(self) -> int:
        return len(self._weighting)

    def settings(self, schemes: Integers, tick: float = 1) -> ConvexSettings:
        """Give some schemes' settings, for ages that are counted in units of so many ticks."""
        families, ages, setting = self._families, self.age_weights, self._setting[schemes]
        is_baseline = self._column([own.forgets_nothing for own in families], schemes)
        is_baseline = is_baseline & (setting == 0)
        return ConvexSettings(
            rate=self._column([ages.rate(own) * tick for own in families], schemes),
            reach=self._column([-(-ages.reach(own) // tick) for own in families], schemes),
            profile=self._column(profile_places(ages.weights), schemes).astype(float),
            ridge=self._penalties.ridge[setting],
            anchor=self._penalties.anchor[setting],
            patience=namespace(is_baseline).where(
                is_baseline, float(self._refits.baseline_patience), float(self._refits.patience)
            ),
            longest_step=is_baseline * self._longest_step,
        )

    def longest_reach(self, schemes: Integers) -> int:
        """Give an age from which these schemes leave rows out, whatever is traced."""
        reaches = map(self.age_weights.reach, self._families)
        known = [np.full(len(own), FOREVER) if is_traced(own) else own for own in reaches]
        return int(self._column(known, schemes).max())

    def profiles(self, rows: int) -> Float[np.ndarray, "profiles ages"]:
        """Tabulate the weightings that have no formula in the kernels, over so many rows."""
        if not self._profiles.families:
            return np.zeros((0, 1))
        reach = max(family.reach for family in self._profiles.families)
        profiles = self._profiles(np.arange(max(min(reach, rows), 1), dtype=float))
        if not is_traced(profiles) and (profiles < 0).any():
            raise signed_error(self._profiles, _NOT_CONVEX)
        return normalised(profiles)

    def _column(self, by_family: list[np.ndarray], schemes: Integers) -> Reals:
        return namespace(by_family).concatenate(by_family)[self._weighting[schemes]]
