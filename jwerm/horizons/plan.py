"""What is fitted, and when. None of it depends on how many periods are still to come."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Int

from jwerm.common.arrays import Integers
from jwerm.common.durations import DAY
from jwerm.horizons.panel import Panel
from jwerm.horizons.seasons import Cycle, Seasons, cycles_of

FEWEST_LAGS, MOST_LAGS = 16, 48
GROWTH, LONGEST_BLOCK = 0.1, 512
"""Everything is refitted each time that the periods have grown by a tenth, or by so many."""
DAYS_IN_BLOCK, FEWEST_IN_BLOCK = 28, 8
"""Dated rows are also refitted every so many days, if that is at least so many periods."""
SERIES_AT_EVERY_ORIGIN, FEWEST_ORIGINS_A_HORIZON = 256, 4
YOUNGEST_SCORED = 8
HOURS = 24
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fall in step with no season.


@dataclass(frozen=True)
class Plan:
    """The design of one run over a panel.

    Attributes:
        own_lags: The user's further lags, as pairs of a column and a number of steps. The target
            has no name.
    """

    panel: Panel
    horizon: int
    seasons: Seasons
    own_lags: tuple[tuple[str, int], ...] = ()

    @property
    def season(self) -> int:
        """The shortest season, which seasonal naive repeats. It is 1 if there is none."""
        return round(self.seasons[0]) if self.seasons else 1

    @property
    def scored_season(self) -> int:
        """What the backtest's seasonal naive repeats. No forecast depends on it.

        It is 1, for the last value, if a whole season would leave too few origins to score.
        """
        is_long = self.panel.periods > self.season + self.horizon + YOUNGEST_SCORED
        return self.season if is_long else 1

    @property
    def longest_season(self) -> int:
        return round(self.seasons[-1]) if self.seasons else 1

    @cached_property
    def cycles(self) -> list[Cycle]:
        return cycles_of(self.panel, self.seasons, self.horizon)

    @cached_property
    def lags(self) -> Integers:
        """How far before an origin the targets lie that a fit sees, furthest first.

        They are the latest ones, and those that lie one season before the steps to come.
        """
        latest = np.clip(max(2 * self.horizon, 3 * self.season), FEWEST_LAGS, MOST_LAGS)
        steps = np.arange(1, min(self.horizon, MOST_LAGS) + 1)
        seasonal = [np.maximum(round(length) - steps, 0) for length in self.seasons]
        return np.unique(np.concatenate([np.arange(latest), *seasonal, self._own("")]))[::-1]

    def lags_of(self, feature: str) -> Integers:
        """Give the same for a feature that is not known ahead. Such features share their lags."""
        latest = max(min(MOST_LAGS // len(self.panel.past), max(self.horizon, 8)), 1)
        return np.union1d(np.arange(latest), self._own(feature))[::-1]

    def _own(self, column: str) -> Integers:
        return np.array([lag - 1 for name, lag in self.own_lags if name == column], np.int64)

    @cached_property
    def depth(self) -> int:
        """How many periods a forecast may look back on, its origin among them."""
        own = (lag for _, lag in self.own_lags)
        return max(int(self.lags[0]) + 1, MOST_LAGS, self.longest_season, *own)

    @cached_property
    def hours(self) -> Int[np.ndarray, " periods+horizon"] | None:
        """The hour of each period, if the shortest season is a day of at least hourly rows."""
        calendar, day = self.panel.calendar, self.season
        is_day = day % HOURS == 0
        if calendar and self.panel.dates is not None:
            is_day = day >= 8 and day * calendar.seconds <= DAY
        if not is_day:
            return None
        position = self.cycles[len(self.seasons) - 1].position
        return np.round(position).astype(np.int64) % day * HOURS // day

    @cached_property
    def step_groups(self) -> Int[np.ndarray, " horizon"]:
        """Steps 1, 2 to 3, 4 to 7 and so on learn their shares together."""
        return np.log2(np.arange(1, self.horizon + 1)).astype(np.int64)

    @cached_property
    def refits(self) -> Integers:
        """The first origin of each block. They go on until a horizon after any block has ended."""
        calendar, starts = self.panel.calendar, [0]
        in_days = (
            DAYS_IN_BLOCK * DAY / calendar.seconds if calendar and calendar.seconds else np.inf
        )
        longest = max(in_days, FEWEST_IN_BLOCK, self._usual_block(0))
        while starts[-1] < self.panel.periods + LONGEST_BLOCK + self.horizon:
            starts.append(starts[-1] + int(min(self._usual_block(starts[-1]), longest)))
        return np.array(starts)

    def _usual_block(self, start: int) -> int:
        return min(max(int(GROWTH * start), self.horizon // 6, 2), LONGEST_BLOCK)

    def ageing(self, block: int) -> float:
        """Say by how many usual blocks the past ages at a refit. Sums fade by each of those."""
        start, stop = self.refits[block : block + 2]
        return (stop - start) / self._usual_block(start)

    def block_of(self, period: int) -> int:
        return int(self.refits.searchsorted(period, side="right")) - 1

    def waits(self, block: int, periods: Integers) -> Integers:
        """Count the refits after a block's that pass before one knows each of some periods."""
        return self.refits.searchsorted(periods) - block - 1

    def share_of_origins(self, block: int) -> float:
        """Neighbouring origins say much the same, so a large panel learns from only some."""
        started = np.count_nonzero(self.panel.first <= self.refits[block])
        enough = SERIES_AT_EVERY_ORIGIN / max(started, 1), FEWEST_ORIGINS_A_HORIZON / self.horizon
        return min(max(enough), 1)

    def origins(self, block: int) -> tuple[Integers, Integers]:
        """Give a block's origins that are backtested, and the others."""
        every = np.arange(self.refits[block], min(self.refits[block + 1], self.panel.periods))
        is_tested = every * _GOLDEN % 1 < self.share_of_origins(block)
        return every[is_tested], every[~is_tested]
