"""Running totals of squared error, all on the same rows."""

from typing import NamedTuple

import numpy as np

from jwerm.arrays import Integers, Reals, is_complete
from jwerm.backtesting.stream import Step
from jwerm.features.screen import TRIAL


class Losses(NamedTuple):
    """Mean squared errors over some rows."""

    rows: int
    forecast: float
    last_value: float
    schemes: Reals  # Of every scheme that is fitted, full history included.


class Record(NamedTuple):
    losses: Losses  # On all scored rows.
    ordinary: Losses  # On those that no absurd cell touches.
    no_fit: Integers  # Counts by scheme.
    shrunk: Integers
    incomplete: Integers  # Lists of rows.
    set_aside: Integers
    clipped: Integers


class Scores:
    """A row is scored if it has a forecast and a target. Targets count as given, absurd or not.

    One absurd row can outweigh all the others, so those that it touches are also totalled apart.
    Errors wait here until the screen can no longer set their rows aside.
    """

    def __init__(self, schemes: int, baseline: int, delay: int) -> None:
        self._baseline, self._delay = baseline, delay
        self._no_fit, self._shrunk = np.zeros(schemes, np.int64), np.zeros(schemes, np.int64)
        self._incomplete: list[Integers] = []
        self._clipped: list[Integers] = []
        # The last row counts, and the two before it are for the forecast and the last value.
        self._ordinary, self._absurd = np.zeros((2, schemes + 3))
        self._waiting, self._settled = np.empty((schemes + 3, 0)), 0

    def add(self, start: int, rows: Reals, step: Step) -> None:
        self._incomplete.append(start + np.flatnonzero(~is_complete(rows)))
        self._clipped.append(start + np.flatnonzero(step.clipped))
        target, held = rows[:, -1], self._waiting.shape[1]
        scored = ~np.isnan(step.forecast - target)
        waiting = np.empty((len(self._waiting), held + len(rows)))
        waiting[:, :held], errors = self._waiting, waiting[:, held:]
        np.subtract(step.answers.predictions, target, out=errors[:-3])
        errors[-3:] = step.forecast - target, step.last_value - target, scored
        errors[:, ~scored] = 0
        for scheme in np.flatnonzero(np.isnan(errors[:-3].sum(axis=1))):
            missing = np.isnan(errors[scheme])
            errors[scheme, missing] = errors[self._baseline, missing]
            self._no_fit[scheme] += missing.sum()
        if step.answers.shrunk.any():
            self._shrunk += step.answers.shrunk[:, scored].sum(axis=1)
        self._waiting = waiting
        self._settle(waiting.shape[1] - self._delay - TRIAL, step.set_aside)

    def close(self, set_aside: Integers) -> Record:
        self._settle(self._waiting.shape[1], set_aside)
        losses = _losses(self._ordinary + self._absurd)
        ordinary = _losses(self._ordinary) if self._ordinary[-1] else losses
        incomplete, clipped = np.concatenate(self._incomplete), np.concatenate(self._clipped)
        set_aside = np.setdiff1d(set_aside, incomplete)
        return Record(losses, ordinary, self._no_fit, self._shrunk, incomplete, set_aside, clipped)

    def _settle(self, count: int, set_aside: Integers) -> None:
        errors, self._waiting = np.split(self._waiting, [max(count, 0)], axis=1)
        # An absurd target comes back as the last value, once the delay is over.
        touched = np.union1d(set_aside, set_aside + self._delay) - self._settled
        touched = touched[(touched >= 0) & (touched < errors.shape[1])]
        self._absurd += np.square(errors[:, touched]).sum(axis=1)
        errors[:, touched] = 0
        self._ordinary += np.einsum("gi,gi->g", errors, errors)
        self._settled += errors.shape[1]


def _losses(totals: Reals) -> Losses:
    means = totals / max(totals[-1], 1)
    return Losses(int(totals[-1]), float(means[-3]), float(means[-2]), means[:-3])
