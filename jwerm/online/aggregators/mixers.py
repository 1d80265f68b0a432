"""The two mixers. Their arithmetic is in ``numerics/mixer.py`` and ``numerics/simplex.py``."""

from dataclasses import dataclass

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.losses import Loss
from jwerm.numerics.layouts import INNER_MIXERS, MixerState, zeros
from jwerm.numerics.problems import Rounds, SimplexSettings
from jwerm.numerics.simplex import SimplexState


@dataclass(frozen=True)
class Mix:
    """Regret is measured against the forecast that was actually issued, however long ago that was.

    The mix starts from the expert ``baseline``. Its forecast is the last number that it issues.
    """

    experts: int
    baseline: int
    engine: Engine
    loss: Loss
    outputs: int = INNER_MIXERS + 1

    def start(self, series: int) -> Reals:
        return zeros(series, MixerState.shapes(self.experts))

    def run(
        self, state: Reals, rounds: Rounds, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        """Give the next state, what was issued, and the shares in each marked row."""
        return self.engine.mix(state, rounds, self.baseline, self.loss, marked)

    def shares(self, state: Reals) -> Reals:
        """Give each expert's part in each series' latest forecast."""
        return state[:, -self.experts :]


@dataclass(frozen=True)
class Simplex:
    """Least squares on the simplex, as an `OnlineAlgorithm`.

    Attributes:
        prior: The shares that it leans towards. A row has a forecast if one of these experts has.
        first: The shares before any error is known.
        half_life: That of the errors, in rounds.
    """

    prior: Reals
    first: Reals
    half_life: float
    engine: Engine
    outputs: int = 1

    @property
    def experts(self) -> int:
        return len(self.prior)

    @property
    def settings(self) -> SimplexSettings[np.ndarray]:
        return SimplexSettings(np.array([0.5 ** (1 / self.half_life)]), self.prior, self.first)

    def start(self, series: int) -> Reals:
        return zeros(series, SimplexState.shapes(self.experts))

    def run(
        self, state: Reals, rounds: Rounds, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        """Give the next state, what was issued, and the shares in each marked row."""
        return self.engine.simplex(state, rounds, self.settings, marked)

    def shares(self, state: Reals) -> Reals:
        """Give each expert's part in each series' latest forecast."""
        return state[:, -self.experts :]
