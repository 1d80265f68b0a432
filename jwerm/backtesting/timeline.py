"""What is known when. Every use of a delay or a refit cadence goes through here."""

from dataclasses import dataclass

import numpy as np

from jwerm.arrays import Integers
from jwerm.checks import count


@dataclass(frozen=True)
class Timeline:
    delay: int
    refit_every: int

    @classmethod
    def checked(cls, delay: int, refit_every: int) -> "Timeline":
        remedy = "a whole number of rows, 1 or more (1 uses targets through the previous row)"
        return cls(count("delay", delay, remedy), count("refit_every", refit_every))

    def __str__(self) -> str:
        cadence = f" and a refit every {self.refit_every:,} rows" if self.refit_every > 1 else ""
        return f"with a delay of {self.delay:,}{cadence}"

    @property
    def query_is_next_row(self) -> bool:
        return self.delay == self.refit_every == 1

    def known(self, rows: Integers) -> Integers:
        """How many rows have revealed their target when each of these rows is predicted."""
        return np.maximum(rows + 1 - self.delay, 0)

    def fitted(self, rows: Integers) -> Integers:
        """How many rows are in the fit that predicts each of these rows."""
        return self.known(rows // self.refit_every * self.refit_every)

    def first_row_with(self, fitted: int) -> int:
        """The first row whose fit holds that many rows."""
        return -(-(fitted + self.delay - 1) // self.refit_every) * self.refit_every
