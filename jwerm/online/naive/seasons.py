"""Finds a series' season among the usual ones, from windows of its targets."""

from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.durations import DAY
from jwerm.common.ragged import Ragged

PERIODS = np.array([4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 364])
"""In distinct times: the days, weeks and years of data that come every five minutes or slower."""
WINDOW = 2 * PERIODS[-1]
FEWEST_PAIRS = np.maximum(PERIODS // 4, 5)
"""Over a small part of a period, a random walk may happen to be back where it was."""
CLEARLY = 0.8
"""A season has at most this share of the error that is found half a period back. A longer one must
beat a shorter by as much."""
BY_CHANCE = 6
"""With no season, the logarithm of that share seldom passes this over the root of the pairs."""
CYCLES, ON_A_CYCLE = np.array([1, 7, 365]) * DAY, 4
"""A day, a week and a year are to be expected, so their pairs count so many times."""
_TINY = 1e-300


class Points(NamedTuple):
    """One for each distinct time of a series."""

    time: Integers
    value: Reals  # The mean of its targets, or NaN.


class Rhythm(NamedTuple):
    """How each series is spaced, in ticks of its clock. All are 0 until they are known."""

    spacing: Integers  # The median gap between its times.
    long_gap: Integers  # A gap that is long but usual, such as a weekend.
    season: Integers

    @classmethod
    def unknown(cls, series: int) -> "Rhythm":
        return cls._make(np.zeros((3, series), np.int64))

    def steps(self, elapsed: Integers) -> Reals:
        """Say how many of a series' steps some time is worth."""
        further = np.maximum(elapsed - self.long_gap, 0) / np.maximum(self.spacing, 1)
        return 1 + np.where(self.spacing > 0, further, 0)


class Evidence(NamedTuple):
    """Sums as (series, periods). All windows are scaled alike, so they can be added."""

    error: Reals  # The squared errors of repeating the target of a period ago,
    off_season: Reals  # and of just over half a period ago.
    pairs: Reals
    independent: Reals  # How many pairs they are worth.

    @classmethod
    def none(cls, series: int) -> "Evidence":
        return cls._make(np.zeros((4, series, len(PERIODS))))

    def plus(self, other: "Evidence") -> "Evidence":
        return self._make(np.add(self, other))

    def chosen(self) -> Integers:
        """Give each series' place among the periods, or -1."""
        pairs = np.maximum(self.pairs, 1)
        share = np.minimum(
            CLEARLY, np.exp(-BY_CHANCE / np.sqrt(np.maximum(self.independent, _TINY)))
        )
        is_season = (self.error < share * self.off_season) & (pairs >= FEWEST_PAIRS)
        error = np.where(is_season, self.error / pairs, np.inf)
        least = error.min(axis=1, keepdims=True)
        return np.where(least[:, 0] < np.inf, (CLEARLY * error <= least).argmax(axis=1), -1)


class SeasonWindow(NamedTuple):
    """What some series' points show."""

    spacing: Integers
    long_gap: Integers
    spans: Integers  # (series, periods) in ticks,
    errors: Reals  # and the mean squared errors of seasonal naive, or NaN.
    evidence: Evidence

    @classmethod
    def of(cls, time: Integers, value: Reals, per_second: int) -> "SeasonWindow":
        """Measure rectangles of (series, points). Without dates, ``per_second`` is 0."""
        series, count = time.shape
        gaps = np.sort(np.diff(time), axis=1)
        spacing, long_gap = gaps[:, (count - 2) // 2], gaps[:, int(0.9 * (count - 2))]
        spans, (error, off_season, pairs, independent) = (
            PERIODS * spacing[:, None],
            Evidence.none(series),
        )
        is_even = bool((gaps[:, 0] == gaps[:, -1]).all())
        in_view = PERIODS[count >= PERIODS + FEWEST_PAIRS]
        for place, period in enumerate(in_view.tolist()):
            later, half = value[:, period:], period // 2 + 1
            if not is_even:  # A hole stretches a period, so only the shortest ones are true.
                lengths = time[:, period:] - time[:, :-period]
                spans[:, place] = lengths.min(axis=1)
                later = np.where(
                    lengths <= (spans[:, place] + spacing // 2)[:, None], later, np.nan
                )
            found = _compared(later - value[:, :-period], later - value[:, period - half : -half])
            error[:, place], off_season[:, place], pairs[:, place], independent[:, place] = found
        if per_second:
            on_a_cycle = np.isclose(spans[..., None] / per_second, CYCLES, rtol=0.01).any(axis=2)
            independent[on_a_cycle] *= ON_A_CYCLE
        scale = ((error + off_season) / np.maximum(pairs, 1)).max(axis=1, keepdims=True)
        scale[scale == 0] = np.inf
        evidence = Evidence(
            error / scale, off_season / scale, pairs * (scale < np.inf), independent
        )
        return cls(spacing, long_gap, spans, error / np.where(pairs > 0, pairs, np.nan), evidence)

    def under(self, place: Integers) -> tuple[Rhythm, Reals]:
        """Give the rhythms with a chosen period each, and its mean squared errors."""
        at = np.arange(len(place)), place
        rhythm = Rhythm(self.spacing, self.long_gap, np.where(place < 0, 0, self.spans[at]))
        return rhythm, np.where(place < 0, np.nan, self.errors[at])


def _compared(own: Reals, other: Reals) -> Evidence:
    """Compare the changes over one period with those over just over half of it."""
    paired = ~np.isnan(own + other)
    own, squares = np.where(paired, own, 0), np.where(paired, other, 0) ** 2
    error, off_season, pairs = (own**2).sum(axis=1), squares.sum(axis=1), paired.sum(axis=1)
    # Pairs are worth less where errors persist, or where a few of them outweigh the rest.
    correlation = (own[:, 1:] * own[:, :-1]).sum(axis=1) / np.maximum(error, _TINY)
    spread_out = 3 * off_season**2 / np.maximum((squares**2).sum(axis=1), _TINY)
    independent = np.minimum(pairs * (1 - correlation**2) / (1 + correlation**2), spread_out)
    return Evidence(error, off_season, pairs, independent)


def common_rhythm(
    points: Ragged[Points], earlier: Evidence, per_second: int
) -> tuple[int | None, Rhythm]:
    """Find the one period that suits a whole panel, if any, and each series' rhythm under it."""
    windows, total = [], Evidence._make(np.sum(earlier, axis=1, keepdims=True))
    for count in np.unique(points.counts[points.counts > 2]):
        alike = np.flatnonzero(points.counts == count)
        at = ragged.starts(points.counts)[alike, None] + np.arange(count)
        window = SeasonWindow.of(*ragged.select(points.rows, at), per_second)
        windows.append((alike, window))
        total = total.plus(Evidence._make(np.sum(window.evidence, axis=1, keepdims=True)))
    place, rhythm = total.chosen(), Rhythm.unknown(len(points.counts))
    for alike, window in windows:
        for whole, part in zip(rhythm, window.under(place.repeat(len(alike)))[0], strict=True):
            whole[alike] = part
    return None if place[0] < 0 else int(PERIODS[place[0]]), rhythm
