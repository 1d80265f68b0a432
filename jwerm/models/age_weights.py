"""For models that are refitted from rows: which rows carry weight, and how much."""

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import Scale, Unit
from jwerm.common.ragged import Ragged
from jwerm.data.clock import Clock
from jwerm.errors import InputError
from jwerm.models import row_buffer
from jwerm.models.learner import LearnerState
from jwerm.models.linear.batches import ticks, window_ticks
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.training_set import TrainingSet
from jwerm.weights import Brown, Exponential, Family, Weights, Window

HALF_LIVES = 30
"""A decay leaves out rows that are so much older than its newest: a billionth of its weight."""
_FOREVER = 2**62


class AgeWeights:
    """A grid's ages in ticks of their clocks. ``clock`` is that of time.

    Args:
        max_rows: No scheme sees more than this many of the newest rows.
    """

    def __init__(self, weights: Weights, clock: Clock, max_rows: int | None) -> None:
        self.weights, self.clock, self._max_rows = weights, clock, max_rows

    def rate(self, family: Family) -> Reals:
        """Of each scheme's decay, a tick."""
        return family.rate / ticks(family, self.clock.per_second)

    def reach(self, family: Family) -> Reals:
        """The age from which each scheme leaves rows out."""
        if isinstance(family, Window):
            return window_ticks(family, self.clock).clip(max=_FOREVER)
        decayed = np.ceil(HALF_LIVES * np.log(2) / np.maximum(self.rate(family), 1e-30))
        return np.minimum(decayed, min(family.reach, _FOREVER))

    def oldest(self, state: LearnerState, rows: Integers, series: Integers) -> Integers:
        """The first held row that ``max_rows`` allows each fit, to so many rows of its series."""
        known = np.maximum(rows - state.first[series], 0)
        if self._max_rows is None:
            return 0 * known
        clock = row_buffer.clock(state.buffer, state.first, Unit.ROWS)
        return row_buffer.outlived(state.buffer, known, clock, self._max_rows, series)

    def outlived(self, state: LearnerState, end: Integers) -> Integers:
        """How many of each series' held rows no fit to ``end`` rows or more will need."""
        (rows, counts), known = state.buffer, np.maximum(end - state.first, 0)
        starts, dropped = ragged.starts(counts), np.maximum(known - 1, 0)
        usable = np.append(ragged.latest(rows.weights > 0, counts), -1)[starts + known - 1]
        through = np.where(known > 0, np.maximum(usable - starts + 1, 0), 0)
        for family in self.weights.families:
            clock = row_buffer.clock(
                state.buffer, state.first, family.unit, family.scale, self.clock
            )
            reach = int(self.reach(family).max())
            dropped = np.minimum(dropped, row_buffer.outlived(state.buffer, through, clock, reach))
        return np.maximum(dropped, self.oldest(state, end, np.arange(len(end))))

    def training_set(self, rows: BufferedRows, origin: int) -> TrainingSet:
        """From the rows that one series holds at an origin."""
        own, count = Ragged(rows, np.array([len(rows.time)])), len(rows.time)
        usable, tables = rows.weights > 0, []

        def age(unit: Unit, scale: Scale = Scale.ELAPSED) -> Integers:
            clock = row_buffer.clock(own, np.array([origin - count]), unit, scale, self.clock)
            return np.arange(count)[::-1] if clock is None else clock[-1:] - clock

        if self._max_rows is not None:
            usable &= age(Unit.ROWS) < self._max_rows
        for family in self.weights.families:
            ages = age(family.unit, family.scale)[usable]
            gaps = ages[-1:].sum() * (self.rate(family)[:, None] > 0)
            within = ages - gaps < self.reach(family)[:, None]
            # A decay keeps its shape across a gap, and so need not underflow in one.
            ages = ages - ages[-1:].sum() * isinstance(family, Exponential)
            if isinstance(family, Window) or not len(ages):
                tables.append(1.0 * within)
            else:
                tables.append(within * family(ages / ticks(family, self.clock.per_second)))
        weights = np.vstack(tables) * rows.weights[usable]
        values = rows.values[usable][carried := weights.any(axis=0)]
        return TrainingSet(values[:, :-1], values[:, -1], weights[:, carried], origin)


def refuse_signed(weights: Weights, reason: str) -> None:
    """Refuse a grid that is negative early on. A function may still turn so later."""
    for family in weights.families:
        ages = np.arange(min(family.reach, 4096), dtype=float)
        if isinstance(family, Brown) or (family(ages) < 0).any():
            raise signed_error(f"{family!r:.60}", reason)


def signed_error(name: str, reason: str) -> InputError:
    return InputError(f"{name} has negative weights, {reason}")
