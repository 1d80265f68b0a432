"""The losses of the families in the mix, and of their members."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.evaluation.accumulator import Accumulator, ScoredOutput
from jwerm.losses import Loss
from jwerm.online.families.families import Families


class ExpertSums(NamedTuple):
    """Weighted sums of losses.

    Where a family or a filter said nothing, the grid's mix stands in. For the layer, the static
    filter does, and for a filter on its errors the plain one, so that silence is no gain.

    Attributes:
        families: On all the scored rows.
        members: On those that are not set aside.
        weights: Those of the first rows, and of the second.
    """

    families: Float[np.ndarray, " families"]
    members: Float[np.ndarray, " members"]
    weights: Float[np.ndarray, " 2"]

    def means(self) -> tuple[Float[np.ndarray, " families"], Float[np.ndarray, " members"]]:
        scored, ordinary = np.where(self.weights > 0, self.weights, np.nan)
        return self.families / scored, self.members / ordinary


class ExpertLosses(Accumulator[ExpertSums, ScoredOutput]):
    def __init__(self, families: Families, score: Loss) -> None:
        self._families, self._score = families, score

    def init(self) -> ExpertSums:
        counts = len(self._families.names), len(self._families.causes), 2
        return ExpertSums._make(map(np.zeros, counts))

    def update(self, state: ExpertSums, output: ScoredOutput) -> ExpertSums:
        said = output.forecast.families
        assert said is not None
        at = slice(None) if output.is_scored.all() else np.flatnonzero(output.is_scored)
        target, grid = output.target[at], said.values[0, at]
        scored = output.block.rows.score_weights[at]
        ordinary = scored * ~output.is_set_aside[at]

        members, bank = said.members[:, at], len(self._families.bank)
        if self._families.has_layer and np.isnan(members[bank:].sum()):
            members = np.where(np.isnan(members), members[np.r_[:bank, 0, :bank]], members)

        def summed(forecasts: np.ndarray, weights: np.ndarray) -> np.ndarray:
            if np.isnan(forecasts.sum()):
                forecasts = np.where(np.isnan(forecasts), grid, forecasts)
            return np.einsum("er,r->e", self._score(forecasts, target), weights)

        return ExpertSums(
            state.families + summed(said.values[:, at], scored),
            state.members + summed(members, ordinary),
            state.weights + np.array([scored.sum(), ordinary.sum()]),
        )
