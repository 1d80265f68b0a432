"""For models that are refitted from rows: which rows carry weight, and how much.

Ages are counted in whole *ticks*, each of which is a row, a step or the clock's unit of time.
"""

import numpy as np
from jaxtyping import Float, Int

from jwerm.common import ragged
from jwerm.common.arrays import is_traced, namespace
from jwerm.common.checks import require_concrete
from jwerm.common.durations import Duration, Scale, Unit
from jwerm.common.ragged import Ragged
from jwerm.data.clock import Clock
from jwerm.errors import InputError
from jwerm.models import row_buffer
from jwerm.models.learner import LearnerState
from jwerm.models.row_buffer import BufferedRows
from jwerm.models.training_set import TrainingSet
from jwerm.weights import Brown, Exponential, Family, Weights, Window

HALF_LIVES_KEPT = 30
"""A decay leaves out rows that are so much older than its newest: a billionth of its weight."""
FOREVER = 2**62
"""The reach of a weighting that leaves no row out."""


class AgeWeights:
    """A grid of weights, applied to the rows in a learner's buffer.

    Args:
        weights: The grid.
        clock: What the rows' times stand for.
        max_rows: No scheme sees more than this many of the newest rows.
        half_lives: A decay leaves out rows that are so much older than its newest.
    """

    def __init__(
        self,
        weights: Weights,
        clock: Clock,
        max_rows: int | None,
        half_lives: int = HALF_LIVES_KEPT,
    ) -> None:
        self.weights = weights
        self.clock = clock
        self._max_rows = max_rows
        self._half_lives = half_lives

    def rate(self, family: Family) -> Float[np.ndarray, " weightings"]:
        """Give each weighting's rate of decay per tick."""
        return family.rate / float(self.ticks_per_unit(family))

    def reach(self, family: Family) -> Float[np.ndarray, " weightings"]:
        """Give the age from which each weighting leaves rows out, or 0 if it is not valid."""
        if isinstance(family, Window):
            reach = window_ticks(family, self.clock).clip(max=float(FOREVER))
        else:
            xp = namespace(rate := self.rate(family))
            decayed = xp.ceil(self._half_lives * np.log(2) / xp.maximum(rate, 1e-18))
            reach = xp.minimum(decayed, float(min(family.reach, FOREVER)))
        if is_traced(is_valid := family.is_valid):
            return namespace(is_valid).where(is_valid, reach, 0)
        return reach

    def beyond_max_rows(
        self,
        state: LearnerState,
        known: Int[np.ndarray, " fits"],
        groups: Int[np.ndarray, " fits"] | None = None,
    ) -> Int[np.ndarray, " fits"]:
        """Count the rows in the buffer that ``max_rows`` hides from each of some fits.

        Args:
            state: The learner's.
            known: How many of its group's rows each fit knows.
            groups: Each fit's group. By default there is one fit a group.
        """
        if self._max_rows is None:
            return np.zeros_like(known)
        first = state.first if groups is None else state.first[groups]
        buffered = np.maximum(known - first, 0)
        ticks = row_buffer.clock(state.buffer, state.first, Unit.ROWS)
        return row_buffer.outlived(state.buffer, buffered, ticks, self._max_rows, groups)

    def outlived(
        self, state: LearnerState, end: Int[np.ndarray, " groups"]
    ) -> Int[np.ndarray, " groups"]:
        """Count each group's rows in the buffer that no fit to ``end`` rows or more will need."""
        buffer = state.buffer
        starts = ragged.starts(buffer.counts)
        known = np.maximum(end - state.first, 0)
        # Ages count from the newest row that has weight, so a run of missing rows outlives none.
        latest_usable = np.append(ragged.latest(buffer.rows.weights > 0, buffer.counts), -1)
        newest = latest_usable[starts + known - 1]
        through_newest = np.where(known > 0, np.maximum(newest - starts + 1, 0), 0)
        dropped = np.maximum(known - 1, 0)
        for family in self.weights.families:
            ticks = row_buffer.clock(buffer, state.first, family.unit, family.scale, self.clock)
            reach = int(self.reach(family).max())
            dropped = np.minimum(dropped, row_buffer.outlived(buffer, through_newest, ticks, reach))
        return np.maximum(dropped, self.beyond_max_rows(state, end))

    def training_set(self, rows: BufferedRows, origin: int) -> TrainingSet:
        """Weight one group's rows, which end with the last of its first ``origin``."""
        count = len(rows.time)
        buffer = Ragged(rows, np.array([count]))

        def ages(unit: Unit, scale: Scale = Scale.ELAPSED) -> Int[np.ndarray, " rows"]:
            ticks = row_buffer.clock(buffer, np.array([origin - count]), unit, scale, self.clock)
            return np.arange(count)[::-1] if ticks is None else ticks[-1:] - ticks

        usable = rows.weights > 0
        if self._max_rows is not None:
            usable &= ages(Unit.ROWS) < self._max_rows
        by_family = [
            self._weights_at(family, ages(family.unit, family.scale)[usable])
            for family in self.weights.families
        ]
        weights = np.vstack(by_family) * rows.weights[usable]
        has_weight = weights.any(axis=0)
        values = rows.values[usable][has_weight]
        return TrainingSet(values[:, :-1], values[:, -1], weights[:, has_weight], origin)

    def _weights_at(
        self, family: Family, ages: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "weightings rows"]:
        """Give a family's weights at some ages, of which the youngest is last."""
        if not len(ages):
            return np.zeros((len(family), 0))
        youngest = ages[-1]
        counted_from = np.where(self.rate(family) > 0, youngest, 0)
        is_in_reach = ages - counted_from[:, None] < self.reach(family)[:, None]
        if isinstance(family, Window):
            return is_in_reach.astype(float)
        if isinstance(family, Exponential):  # It keeps its shape, so need not underflow in a gap.
            ages = ages - youngest
        return is_in_reach * family(ages / self.ticks_per_unit(family))

    def ticks_per_unit(self, family: Family) -> int:
        return self.clock.per_second if family.unit is Unit.TIME else 1


def window_ticks(windows: Window, clock: Clock) -> Float[np.ndarray, " weightings"]:
    """Give each window's size in ticks."""
    if windows.unit is not Unit.TIME:
        return windows.size
    require_concrete(**{"The size of a window of time": windows.size})
    return np.array([clock.size_of(Duration(size, windows.scale)) for size in windows.size], float)


def refuse_signed(weights: Weights, reason: str) -> None:
    """Refuse a grid that has a negative weight at an early age. A function may have one later."""
    for family in weights.families:
        ages = np.arange(min(family.reach, 4096), dtype=float)
        if isinstance(family, Brown) or (family(ages) < 0).any():
            raise signed_error(family, reason)


def signed_error(weights: Weights, reason: str) -> InputError:
    """Word the refusal of negative weights. ``reason`` finishes the sentence."""
    return InputError(f"{weights!r:.60} has negative weights, {reason}")
