"""The columns of one call, oldest row first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.data.design.categories import Categories
from jwerm.data.design.revisable import Revisable

EARLIEST, LATEST = -(2**63), 2**63 - 1
"""No row has a time that is as early, or as late."""


@dataclass(frozen=True)
class SourceColumns:
    """What features are chosen from and made of.

    Attributes:
        time: Ticks, or None if each row simply follows the last of its series.
        series: Each row's place among the labels. A table that is no panel has one, which is empty.
        local: The wall-clock times that the rows showed, if no named zone tells them.
    """

    numbers: dict[str, np.ndarray]
    categories: dict[str, Categories]
    target_name: str
    target: np.ndarray
    time: np.ndarray | None
    series: np.ndarray
    labels: tuple[str, ...]
    local: np.ndarray | None = None

    def up_to(self, times: dict[str, int]) -> np.ndarray:
        """Tell which rows are no later than a time of their series."""
        if self.time is None:
            return np.zeros(len(self.target), bool)
        return self.time <= limits_of(times, self.labels)[self.series]


def limits_of(times: Mapping[str, int], labels: Sequence[str]) -> Integers:
    """List a time for each series. One that has none gets `EARLIEST`."""
    return np.array([times.get(label, EARLIEST) for label in labels], np.int64)


class Earlier(NamedTuple):
    """What is known of the rows before a call.

    Attributes:
        newest: Each series' latest time, by its code.
        answered: The time of each series' last target, by its label.
        series, time: Of some of the latest rows.
        times_kept: So many times of each series may be given again, and must get the same lags.
        revisable: The rows whose values may change, if any may.
    """

    newest: np.ndarray = np.empty(0, np.int64)
    rows: int = 0
    answered: dict[str, int] = {}  # noqa: RUF012
    series: np.ndarray = np.empty(0, np.int64)
    time: np.ndarray = np.empty(0, np.int64)
    times_kept: int = 1
    revisable: Revisable | None = None
