"""The mixer of a few experts. Its arithmetic is in ``numerics/simplex.py``."""

from dataclasses import dataclass

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.numerics.layouts import zeros
from jwerm.numerics.problems import Rounds
from jwerm.numerics.simplex import SimplexState


@dataclass(frozen=True)
class Simplex:
    """Least squares on the simplex, as an `OnlineAlgorithm`.

    Attributes:
        prior: The shares that it leans towards. A row has a forecast if one of these experts has.
        first: The shares before any error is known.
    """

    prior: Reals
    first: Reals
    engine: Engine
    outputs: int = 1

    @property
    def experts(self) -> int:
        return len(self.prior)

    def start(self, series: int) -> Reals:
        return zeros(series, SimplexState.shapes(self.experts))

    def run(
        self, state: Reals, rounds: Rounds, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        """Give the next state, what was issued, and the shares in each marked row."""
        return self.engine.simplex(state, rounds, self.prior, self.first, marked)

    def shares(self, state: Reals) -> Reals:
        """Give each expert's part in each series' latest forecast."""
        return state[:, -self.experts :]
