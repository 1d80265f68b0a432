"""Takes the effects of the features, and then each cycle, out of some series."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.horizons.experts.effects import effects
from jwerm.horizons.experts.profiles import profile
from jwerm.horizons.experts.window import Window
from jwerm.horizons.plan import Plan

CLOSED = 0.02
"""A period whose factor is smaller says nothing of the later cycles."""
FAINT = 0.1
"""Where the square of the factor is smaller, dividing by it would mostly magnify noise."""
_ENOUGH_OF_A_ROUND = 0.9


class Pattern(NamedTuple):
    """What turns a level into a target. Each series has a factor or an offset, and never both."""

    factor: Float[np.ndarray, "series periods"]
    offset: Float[np.ndarray, "series periods"]

    def applied(self, level: Reals) -> Reals:
        return level * self.factor + self.offset

    def in_level(self, departure: Reals) -> Reals:
        """Turn a departure of the target into one of the level."""
        return departure * self.factor / np.maximum(self.factor**2, FAINT)


def decomposed(
    plan: Plan, series: Int[np.ndarray, " series"], window: Window
) -> tuple[Pattern, Pattern]:
    """Give the pattern of the features alone, and that of the cycles too."""
    relative, unit = window.is_relative, window.unit * ~window.is_relative
    found = effects(plan, series, window)
    pattern = of_features = Pattern(np.exp(found * relative), found * unit)
    past = np.s_[:, : window.known]
    for cycle in plan.cycles:
        if window.known >= _ENOUGH_OF_A_ROUND * cycle.length:
            factor, offset = pattern.factor[past], pattern.offset[past]
            left = ratio(window.values[past] - offset, factor)
            index = profile(cycle, window, left, window.is_present[past] & (factor > CLOSED))
            pattern = Pattern(
                pattern.factor * (1 + index * relative).clip(0), pattern.offset + index * unit
            )
    return of_features, pattern
