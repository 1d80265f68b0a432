"""What the online rules have in common."""

from typing import Protocol

from jwerm.common.arrays import Reals
from jwerm.numerics.problems import Rounds


class Rule(Protocol):
    """Speaks of each row from its experts' forecasts, and learns once its target is known."""

    @property
    def experts(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def start(self, series: int) -> Reals: ...

    def run(self, state: Reals, rounds: Rounds) -> tuple[Reals, Reals]:
        """The next state, and ``issued`` with the new rows filled in."""
