"""Which families a recipe has, and what they say of some rows."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.numerics.problems import FilterSettings, Predictions

GRID, FILTERS, LAYER, ADAPTED = (
    "memory grid",
    "Kalman filters",
    "ReLU layer",
    "adapted layer",
)
_POOLED_NAMES = {LAYER: "pooled fit", ADAPTED: "adapted pooled fit"}


LAYER_HALF_LIFE = 8192


class Cause(Flag):
    """What an expert can gain from. A slow one forgets no faster than the layer does."""

    NONE = 0
    PERSISTENT = auto()
    DRIFTING = auto()
    SLOW = auto()
    NONLINEAR = auto()


@dataclass(frozen=True)
class Families:
    """The experts beside the grid.

    Attributes:
        bank: The fields of `FilterSettings` for each filter. The first is static.
        has_layer: Whether there is one slow fit, and the same filters again on its errors. It is
            pooled over a panel that shares its memory.
        is_nonlinear: Whether that fit has ReLU units.
    """

    bank: tuple[tuple[float, float, float, float], ...]
    has_layer: bool
    is_nonlinear: bool

    @property
    def filters(self) -> FilterSettings[np.ndarray]:
        return FilterSettings._make(np.transpose(self.bank))

    @property
    def causes(self) -> Int[np.ndarray, " members"]:
        """The `Cause` of each filter, and then of any layer and its filters."""
        level, slopes, persistence, _ = self.filters
        own = (level + slopes > 0) * Cause.DRIFTING.value | (
            persistence > 0
        ) * Cause.PERSISTENT.value
        layer = (Cause.NONLINEAR | Cause.SLOW if self.is_nonlinear else Cause.NONE).value
        # Even a static filter can follow a drift there, for the layer's forecast tells the time.
        adapted = np.where(own, own, Cause.DRIFTING.value) | layer
        return np.hstack([own, layer, adapted]) if self.has_layer else own

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the families in the mix, in their order."""
        names = GRID, FILTERS, *(LAYER, ADAPTED) * self.has_layer
        return names if self.is_nonlinear else tuple(_POOLED_NAMES.get(own, own) for own in names)


class FamilyPredictions(NamedTuple):
    """Of a block's new rows, in their order. NaN means that an expert has nothing to say."""

    filters: Predictions
    layer: Float[np.ndarray, " rows"] | None = None
    adapted: Float[np.ndarray, "filters rows"] | None = None
