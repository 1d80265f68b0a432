"""Which rows of a call take the place of those that a history has at their times."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data.rows import Schema


class Revisable(NamedTuple):
    """The rows that are within a history's reach.

    Attributes:
        after: Each series' last time beyond the reach, and then that of any series that is new.
        reach: The reach in words.
    """

    after: Int[np.ndarray, " series+1"]
    reach: str

    def covers(self, series: Integers, time: Integers) -> Flags:
        return time > self.after.take(series, mode="clip")

    def limit(self, schema: Schema, series: int) -> str:
        """Say in a sentence how far back a series can be revised."""
        assert schema.clock is not None
        last, show = self.after.take(series, mode="clip"), schema.clock.show
        # A duration ends one tick before a round time.
        since = min(f"after {show(last)}", f"from {show(last + 1)} on", key=len)
        return f"The reach is {self.reach}, and only rows {since} can be revised."


class Changes(NamedTuple):
    """Cells that a call has changed. A row that came late has an empty text for its column."""

    series: Int[np.ndarray, " cells"]
    time: Int[np.ndarray, " cells"]
    column: np.ndarray
    old: Reals
    new: Reals

    @classmethod
    def none(cls) -> "Changes":
        integers, reals = np.empty(0, np.int64), np.empty(0)
        return cls(integers, integers, np.empty(0, str), reals, reals)

    @classmethod
    def late(cls, series: Integers, time: Integers) -> "Changes":
        blank = np.full(len(time), np.nan)
        return cls(series, time, np.full(len(time), ""), blank, blank)


def are_meant_as_given(
    series: Integers,
    time: Integers,
    target: Reals,
    answered: Int[np.ndarray, " series"],
    newest: Int[np.ndarray, " series"],
) -> Flags:
    """Tell which rows of a call have a target, or withdraw the one that they may have had.

    A blank withdraws a target only in a resent history: the call gives other old targets of that
    series, and goes on to a later target or a new row. Any other blank only asks for a forecast.

    Args:
        answered, newest: The times of each series' last target and last row before the call.
    """
    has_target = ~np.isnan(target)
    is_resent = np.zeros(len(newest), bool)
    is_resent[series[has_target & (time <= answered[series])]] = True
    at = np.flatnonzero(is_resent[series] & (has_target | (time > newest[series])))
    end = np.full(len(newest), np.iinfo(np.int64).min)
    np.maximum.at(end, series[at], time[at])
    return has_target | (time < end[series])
