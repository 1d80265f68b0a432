"""How a forecast is divided among the schemes and the baselines."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.online.naive import naive
from jwerm.online.recipe import Recipe

LEAST_SHARE = 1e-6
"""Schemes that hold no more than this between them say nothing about the memory."""


class Shares(NamedTuple):
    """The shares in some forecasts. Full history has its own only if the grid lacks it."""

    schemes: Float[np.ndarray, "*forecasts grid"]
    full_history: Float[np.ndarray, "*forecasts"]
    last_value: Float[np.ndarray, "*forecasts"]
    mean: Float[np.ndarray, "*forecasts"]
    seasonal: Float[np.ndarray, "*forecasts"]

    @classmethod
    def of(
        cls,
        experts: Float[np.ndarray, "forecasts experts"],
        recipe: Recipe,
        has_season: Bool[np.ndarray, " forecasts"] | bool,
    ) -> "Shares":
        """Sort the shares of a rule's experts, which may stop short of the naive forecasts.

        Without a season, seasonal naive is the last value.
        """
        grid, candidates = recipe.schemes, recipe.candidates
        naive_shares = np.zeros((len(experts), len(naive.NAMES)))
        naive_shares[:, : experts.shape[1] - candidates] = experts[:, candidates:]
        last_value, mean, repeated = naive_shares.T
        seasonal = np.where(has_season, repeated, 0.0)
        return cls(
            schemes=experts[:, :grid],
            full_history=experts[:, grid:candidates].sum(axis=1),
            last_value=last_value + (repeated - seasonal),
            mean=mean,
            seasonal=seasonal,
        )

    @property
    def memories(self) -> Float[np.ndarray, "forecasts grid+1"]:
        """The schemes' shares, and last that of the other forecasts that forget nothing."""
        return np.column_stack([self.schemes, self.full_history + self.mean])
