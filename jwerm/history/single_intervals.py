"""The intervals of one series a row at a time, in plain floats.

It does what `IntervalState.step` does for a series with a full window, and for rows that lie no
further ahead than usual. The two must give the same numbers.
"""

import math
from collections import deque
from itertools import accumulate
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jwerm.numerics.correction import BATCH, HIGHEST, LOWEST
from jwerm.online.intervals import proportion, widths
from jwerm.online.intervals.averages import mean
from jwerm.online.intervals.calibration import STEP, WINDOW_STEP, IntervalState
from jwerm.online.intervals.widths import WINDOW

_SLOPES = proportion.SLOPES.tolist()
_RECENCY = 0.5 ** (np.arange(WINDOW)[::-1] / widths.HALF_LIFE)


class IssuedRow(NamedTuple):
    """One row of the pipeline's `Issued`, which a row keeps until its target is known."""

    forecast: float
    steps_ahead: float
    usual_error: float
    excess: float
    expected: float
    half_widths: list[float]

    def ends(self, floor: float) -> list[float]:
        """Give each interval's lower end and then its upper end."""
        centre = self.forecast
        return [end for w in self.half_widths for end in (max(centre - w, floor), centre + w)]


class _Window(NamedTuple):
    """What the latest outcomes show."""

    error: float
    size: float
    steps_ahead: float
    quantiles: list[float]


class SingleIntervals:
    """Runs ahead of an `IntervalState` of one series."""

    @classmethod
    def of(cls, state: IntervalState, levels: tuple[float, ...]) -> "SingleIntervals | None":
        """Make one if the window is full, and the rows that wait have had a fit."""
        is_ready = state.count[0] >= WINDOW and not np.isnan(state.waiting.baseline).any()
        return cls(state, levels) if is_ready else None

    def __init__(self, state: IntervalState, levels: tuple[float, ...]) -> None:
        self._misses = [1 - level / 100 for level in levels]
        normal = (NormalDist().inv_cdf(1 - share / 2) for share in self._misses)
        self._normal_ratios = [math.sqrt(math.pi / 2) * quantile for quantile in normal]
        columns = (getattr(state.waiting, name).tolist() for name in IssuedRow._fields)
        self._waiting = deque(map(IssuedRow, *columns))
        self._count = int(state.count[0])
        self._misfit, self._pending = state.misfit[0].tolist(), state.pending[0].tolist()
        self._correction, self._factors = state.correction[0], [*map(math.exp, state.correction[0])]

        known = state.outcomes.rows
        outcomes = np.array([known.error, known.size, known.steps_ahead, known.ratio])
        end = outcomes.shape[1] - self._count % WINDOW_STEP
        self._outcomes, self._later = outcomes[:, end - WINDOW : end], outcomes[:, end:].T.tolist()
        self._window = self._reviewed()

    def around(self, forecast: float, steps_ahead: float) -> IssuedRow | None:
        """Give a forecast its intervals, or give None if that needs the pipeline."""
        window, own = self._window, abs(forecast)
        if window is None or steps_ahead > window.steps_ahead + 0.5 or math.isnan(forecast):
            return None
        unit = max(window.size, window.error / 3, 1e-9 * own)
        excess = (own - window.size) / unit if unit > 0 else 0.0
        limit = min(self._misfit) + proportion.PLAUSIBLE
        slopes = [slope for slope, fit in zip(_SLOPES, self._misfit, strict=True) if fit <= limit]
        slope = slopes[-1 if excess > 0 else 0]
        expected = window.error * max(1 + excess * slope, _least_factor(excess))
        each = (q * expected * f for q, f in zip(window.quantiles, self._factors, strict=True))
        half_widths = list(accumulate(each, max))
        return IssuedRow(forecast, steps_ahead, window.error, excess, expected, half_widths)

    def accept(self, row: IssuedRow) -> None:
        """Let a row wait for its target."""
        self._waiting.append(row)

    def learn(self, target: float) -> None:
        """Take the target of the oldest row that waits."""
        row = self._waiting.popleft()
        if math.isnan(target):
            return
        error = abs(row.forecast - target)
        ratio = error / row.expected if row.expected > 0 else math.nan
        self._later.append([error, abs(row.forecast), row.steps_ahead, ratio])
        self._count += 1
        if not self._count % WINDOW_STEP:
            older = self._outcomes[:, WINDOW_STEP:]
            self._outcomes = np.concatenate([older, np.array(self._later).T], axis=1)
            self._later, self._window = [], self._reviewed()
        if row.usual_error > 0:
            self._add_misfit(error / max(row.usual_error, 1e-6 * error), row.excess)
        step = STEP / math.sqrt(row.steps_ahead)
        for level, miss in enumerate(self._misses):
            self._pending[level] += step * ((error > row.half_widths[level]) - miss)
        if not self._count % BATCH:
            moved = self._correction + self._pending
            self._correction = np.clip(moved, LOWEST, HIGHEST)
            self._factors = [*map(math.exp, self._correction)]
            self._pending = [0.0] * len(self._misses)

    def _add_misfit(self, surprise: float, excess: float) -> None:
        """See `proportion.misfit`."""
        ceiling = 4 + math.log(max(surprise, 1)) if excess > 0 else math.inf
        surprise = surprise if excess > 0 else min(surprise, 10)
        least = _least_factor(excess)
        for place, slope in enumerate(_SLOPES):
            factor = max(1 + excess * slope, least)
            self._misfit[place] += min(math.log(factor) + surprise / factor, ceiling)

    def _reviewed(self) -> _Window | None:
        """See `Windows`. It gives None while there are too few errors to go by those alone."""
        outcomes = np.ascontiguousarray(self._outcomes)
        error, size = mean(outcomes[:2], _RECENCY).tolist()
        steps, ratios = mean(outcomes[2:3]).item(), np.sort(outcomes[3])
        count = int(ratios.searchsorted(np.nan))
        if not count >= min(widths.FIRST_ERRORS + steps, WINDOW / 2):
            return None
        worth, quantiles = count / math.sqrt(max(steps, 1)), []
        for miss, usual in zip(self._misses, self._normal_ratios, strict=True):
            rank = math.ceil((1 - miss) * (count + 1) - 1e-9)
            found = min(ratios.item(min(rank, count) - 1), widths.LARGEST_RATIO)
            found = max(found, usual) if rank > count else found
            pull = (usual - found) * widths.NORMAL_RATIOS / (widths.NORMAL_RATIOS + worth)
            quantiles.append(found + pull)
        return _Window(error, size, steps, quantiles)


def _least_factor(excess: float) -> float:
    return min(max(1 + excess, proportion.SMALLEST), 1)
