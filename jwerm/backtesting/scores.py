"""Running totals of squared error, all on the same rows."""

import numpy as np

from jwerm.arrays import Integers, Reals, is_complete
from jwerm.backtesting.stream import Step


class Scores:
    """A row is scored if it has a forecast and a target. Targets count as given, absurd or not."""

    def __init__(self, schemes: int, baseline: int) -> None:
        self._schemes, self._baseline = schemes, baseline
        self.rows = 0
        self.forecast = self.full_history = self.last_value = 0.0
        self.schemes = np.zeros(schemes)
        self.no_fit, self.shrunk = np.zeros(schemes, np.int64), np.zeros(schemes, np.int64)
        self._incomplete: list[Integers] = []

    @property
    def incomplete(self) -> Integers:
        """The rows that have a missing value."""
        return np.concatenate(self._incomplete)

    def add(self, start: int, rows: Reals, step: Step) -> None:
        self._incomplete.append(start + np.flatnonzero(~is_complete(rows)))
        target = rows[:, -1]
        scored = ~np.isnan(step.forecast - target)
        errors = step.answers.predictions - target
        errors[:, ~scored] = 0
        totals = np.einsum("gi,gi->g", errors, errors)
        for scheme in np.flatnonzero(np.isnan(totals[: self._schemes])):
            missing = np.isnan(errors[scheme])
            totals[scheme] = np.square(
                np.where(missing, errors[self._baseline], errors[scheme])
            ).sum()
            self.no_fit[scheme] += missing.sum()
        if (shrunk := step.answers.shrunk[: self._schemes]).any():
            self.shrunk += shrunk[:, scored].sum(axis=1)
        self.rows += int(scored.sum())
        self.schemes += totals[: self._schemes]
        self.full_history += totals[self._baseline]
        self.forecast += np.square(step.forecast - target)[scored].sum()
        self.last_value += np.square(step.last_value - target)[scored].sum()
