"""The columns of one call, oldest row first."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jwerm.data.design.categories import Categories


@dataclass(frozen=True)
class Frame:
    """What features are chosen from and made of.

    Attributes:
        time: Ticks, or None if each row simply follows the last of its series.
        series: Each row's place among the labels. A table that is no panel has one, which is empty.
    """

    numbers: dict[str, np.ndarray]
    categories: dict[str, Categories]
    target_name: str
    target: np.ndarray
    time: np.ndarray | None
    series: np.ndarray
    labels: tuple[str, ...]

    def up_to(self, times: dict[str, int]) -> np.ndarray:
        """Tell which rows are no later than a time of their series."""
        if self.time is None:
            return np.zeros(len(self.target), bool)
        limits = np.array([times.get(label, np.iinfo(np.int64).min) for label in self.labels])
        return self.time <= limits[self.series]


class Earlier(NamedTuple):
    """What is known of the rows before a call.

    Attributes:
        newest: Each series' latest time, by its code.
        answered: The time of each series' last target, by its label.
        series, time: Of some of the latest rows.
        times_kept: So many times of each series may be given again, and must get the same lags.
    """

    newest: np.ndarray = np.empty(0, np.int64)
    rows: int = 0
    answered: dict[str, int] = {}  # noqa: RUF012
    series: np.ndarray = np.empty(0, np.int64)
    time: np.ndarray = np.empty(0, np.int64)
    times_kept: int = 1
