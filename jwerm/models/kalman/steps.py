"""How much time a filter sees pass."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Duration
from jwerm.data.clock import Clock
from jwerm.models.stamps import Stamps


class Asked(Protocol):
    @property
    def known(self) -> Integers: ...

    @property
    def stamps(self) -> Stamps | None: ...


@dataclass(frozen=True)
class Steps:
    """A step is a distinct time, or if ``per`` is given, so long a duration."""

    clock: Clock
    per: Duration | None

    def ticks(self, stamps: Stamps) -> Integers:
        if self.per is None:
            return stamps.step
        return self.clock.positions(stamps.time, self.clock.scale_of(self.per))

    def between(self, ticks: Integers) -> Reals:
        """Turn differences of ticks into steps."""
        return ticks / (1 if self.per is None else self.clock.size_of(self.per))

    def ahead(self, queries: Asked, ticks: Integers, newest: Integers) -> Reals:
        """Count the steps to each query from its newest row. One with no time is the next step."""
        if queries.stamps is None or not len(ticks):
            return np.ones(len(queries.known))
        return self.between(
            np.maximum(self.ticks(queries.stamps) - ticks.take(newest, mode="clip"), 0)
        )
