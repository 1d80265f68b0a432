"""The forecasts that need no model: the last value, the running mean and seasonal naive."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jwerm.common import ragged
from jwerm.common.arrays import Integers, Reals
from jwerm.common.ragged import Ragged, Running
from jwerm.losses import Loss
from jwerm.online.naive.seasons import WINDOW, Evidence, Points, Rhythm, SeasonWindow
from jwerm.online.safeguards.warm_up import newest
from jwerm.online.schedule import Schedule

NAMES = "last value", "mean", "seasonal"
FAR = 6
SEASONS_BACK = 4
"""Seasonal naive tries so many seasons for one whose target is not missing."""
FULL_REVIEWS = WINDOW * np.unique(np.round(2 ** np.arange(0, 50, 0.5))).astype(np.int64)
REVIEWS = np.r_[7, 16, 27, 32, 38, 45, 54, 64, 76, 91, 108, 128, 181, 256, 362, 512, FULL_REVIEWS]
"""A series is reviewed when it has so many times: often while seasons are coming into view. The
full reviews have windows that do not overlap, so their evidence adds up."""


class Targets(NamedTuple):
    time: Integers
    value: Reals  # NaN counts for nothing, and nor does a row with no weight.
    weights: Reals


class NaiveQueries(NamedTuple):
    """Rows to forecast, series after series."""

    time: Integers
    series: Integers
    known: Integers  # How many rows of its series each may use.


class NaiveForecasts(NamedTuple):
    values: Reals  # (3, rows), in the order of `NAMES`. NaN where there is none.
    steps_ahead: Reals  # From the last value's time.
    errors: Reals  # (3, rows): the mean squared error to expect of each, or NaN.
    season: Reals  # Its length in steps, or 0.
    times: Integers  # How many of its series' times each row knows.

    @classmethod
    def none(cls) -> "NaiveForecasts":
        each, one = np.empty((len(NAMES), 0)), np.empty(0)
        return cls(each, one, each, one, np.empty(0, np.int64))


class Review(NamedTuple):
    """What was found in a series' recent targets at its last review."""

    rhythm: Rhythm
    variance: Reals
    seasonal_error: Reals  # Mean squared, as are the changes:
    near_change: Reals  # from one time to the next,
    far_change: Reals  # and over `FAR` times.

    @classmethod
    def none(cls, series: int) -> "Review":
        return cls(Rhythm.unknown(series), *np.full((4, series), np.nan))

    @classmethod
    def of(cls, points: Points, earlier: Evidence, per_second: int) -> tuple["Review", Evidence]:
        """Review (reviews, series, points). The evidence grows if those are full windows.

        The reviews come out one after another, each with all the series.
        """
        reviews, series, size = points.time.shape
        time, value = points.time.reshape(-1, size), points.value.reshape(-1, size)
        window = SeasonWindow.of(time, value, per_second)
        new = np.reshape(window.evidence, (len(earlier), reviews, series, -1))
        sums = np.concatenate([np.array(earlier)[:, None], new], axis=1).cumsum(axis=1)[:, 1:]
        evidence = Evidence._make(sums.reshape(len(earlier), len(time), -1))
        rhythm, seasonal_error = window.under(evidence.chosen())
        variance = _mean((value - _mean(value)[:, None]) ** 2)
        changes = (_mean((value[:, lag:] - value[:, :-lag]) ** 2) for lag in (1, FAR))
        review = cls(rhythm, variance, seasonal_error, *changes)
        return review, Evidence._make(sums[:, -1]) if size == WINDOW else earlier

    def errors(self, steps_ahead: Reals) -> Reals:
        """Give each naive forecast's squared error. The last value's grows with the steps ahead."""
        slope = np.maximum(self.far_change - self.near_change, 0) / (FAR - 1)
        last = self.near_change + slope * (steps_ahead - 1)
        return np.stack([last, np.fmax(self.variance, last / 2), self.seasonal_error])


class Naive(NamedTuple):
    """What is remembered of each series' targets."""

    rows: Integers
    times: Integers
    sums: Reals  # (series, 2): of the weighted targets, and of their weights.
    last: Points  # The newest time that had a target.
    recent: Ragged[Points]
    review: Review
    evidence: Evidence

    @classmethod
    def init(cls, series: int) -> "Naive":
        none = np.zeros(series, np.int64)
        last = Points(none, np.full(series, np.nan))
        recent, review = Ragged.empty(last, series), Review.none(series)
        return cls(none, none, np.zeros((series, 2)), last, recent, review, Evidence.none(series))

    def remembering(self, new: Targets, series: Integers, per_second: int) -> "Naive":
        """Take more targets, of these series, and add the evidence of their full windows."""
        none = np.empty(0, np.int64)
        return self._advance(new, series, NaiveQueries(none, none, none), FULL_REVIEWS, per_second)[
            0
        ]

    def step(
        self,
        schedule: Schedule,
        new: Targets,
        series: Integers,
        loss: Loss,
        reviews: Integers = REVIEWS,
    ) -> tuple["Naive", NaiveForecasts]:
        """Take more targets, of these series, and forecast the schedule's new rows in their order.

        It looks for a season whenever a series has as many times as one of the ``reviews``.
        """
        groups = schedule.by_series
        asked = NaiveQueries(
            groups.sorted(schedule.clock(schedule.new)),
            groups.owners,
            groups.known_in_table + groups.passed[groups.owners],
        )
        after, (values, steps, errors, season, times) = self._advance(
            new, series, asked, reviews, schedule.per_second
        )
        if loss.predicts_scores:
            # A target at the edge of the loss's domain has no finite score, so it is moved inwards.
            scores, inwards = loss.best_prediction(np.stack([values, (values + values[1]) / 2]))
            values = np.where(np.isnan(scores), inwards, scores)
        return after, NaiveForecasts(
            groups.unsorted(values, 1),
            groups.unsorted(steps),
            groups.unsorted(errors, 1),
            groups.unsorted(season),
            groups.unsorted(times),
        )

    def _advance(
        self,
        new: Targets,
        owners: Integers,
        asked: NaiveQueries,
        reviews: Integers,
        per_second: int,
    ) -> tuple["Naive", NaiveForecasts]:
        order, counts = ragged.grouped(owners, len(self.rows))
        (time, value, weights), series = ragged.select(new, order), asked.series
        known = (asked.known - self.rows.take(series)).clip(0, counts.take(series))
        counted = (weights > 0) & ~np.isnan(value)
        terms = np.column_stack([np.where(counted, weights * value, 0), weights * counted])
        sums = Running.of(np.add, self.sums, Ragged(terms, counts))
        total, weight = sums.after(known, series).T

        points, known = _points(time, np.where(counted, value, np.nan), counts, known, series)
        valid = ~np.isnan(points.rows.value)
        last, latest = newest(self.last, points, valid, known, series)
        recent, times = self.recent.joined(points), self.times + points.counts
        review, evidence, own = self._reviewed(recent, times, reviews, known, series, per_second)
        forecasts = np.stack(
            [
                latest.value,
                total / np.where(weight > 0, weight, np.nan),
                _seasonal(recent, own.rhythm, latest, asked, self.recent.counts[series] + known),
            ]
        )
        recent = recent.after(np.maximum(recent.counts - WINDOW, 0))
        after = Naive(self.rows + counts, times, sums.last, last, recent, review, evidence)
        steps = own.rhythm.steps(asked.time - latest.time)
        season = own.rhythm.season / np.maximum(own.rhythm.spacing, 1)
        seen = self.times[series] + known
        return after, NaiveForecasts(forecasts, steps, own.errors(steps), season, seen)

    def _reviewed(
        self,
        recent: Ragged[Points],
        times: Integers,
        reviews: Integers,
        known: Integers,
        series: Integers,
        per_second: int,
    ) -> tuple[Review, Evidence, Review]:
        """Give the reviews and the evidence after the new points, and each query's review."""
        first, last = (reviews.searchsorted(count, side="right") for count in (self.times, times))
        found, evidence = [self.review], Evidence._make(np.array(self.evidence))
        # Where each series' reviews lie among those found: its old one, then the new ones in order.
        places = np.tile(np.arange(len(times))[:, None], (last - first).max(initial=0) + 1)
        origin, total = recent.counts.cumsum() - times, len(times)
        # Full windows that are due for the same series are reviewed in one go.
        edges = np.unique(np.r_[first, last, : np.count_nonzero(reviews < WINDOW) + 1])
        for start, stop in pairwise(edges):
            if (due := np.flatnonzero((first <= start) & (start < last))).size:
                passed = np.arange(start, stop)[:, None]
                window = np.arange(-min(reviews[start], WINDOW), 0)
                at = (origin[due] + reviews[passed])[..., None] + window
                review, grown = Review.of(
                    ragged.select(recent.rows, at), ragged.select(evidence, due), per_second
                )
                for whole, part in zip(evidence, grown, strict=True):
                    whole[due] = part
                found.append(review)
                made = np.arange(len(review.variance)).reshape(-1, len(due))
                places[due, passed + 1 - first[due]] = total + made
                total += made.size
        every = ragged.concatenate(*found)
        own = reviews.searchsorted(self.times[series] + known, side="right") - first[series]
        latest = places[np.arange(len(times)), last - first]
        return ragged.select(every, latest), evidence, ragged.select(every, places[series, own])


def _mean(values: Reals) -> Reals:
    """Average each row, without its NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(counts, counts, np.nan)


def _points(
    time: Integers, value: Reals, counts: Integers, known: Integers, series: Integers
) -> tuple[Ragged[Points], Integers]:
    """Make one point of each time, and count those that each query knows."""
    closes = ragged.closes(time, counts)
    if closes.all():
        return Ragged(Points(time, value), counts), known
    ties, valid = closes.cumsum() - closes, ~np.isnan(value)
    sizes = np.bincount(ties, valid)
    means = np.bincount(ties, np.where(valid, value, 0)) / np.where(sizes, sizes, np.nan)
    so_far = Running.of(np.add, np.zeros_like(counts), Ragged(closes.astype(np.int64), counts))
    return Ragged(Points(time[closes], means), so_far.last), so_far.after(known, series)


def _seasonal(
    recent: Ragged[Points], rhythm: Rhythm, latest: Points, asked: NaiveQueries, known: Integers
) -> Reals:
    """Give the newest known target that lies a whole number of seasons back.

    Each query knows so many of its series' recent points, and looks only at the last `WINDOW`.
    """
    found = np.full(len(asked.time), np.nan)
    at = np.flatnonzero((rhythm.season > 0) & ~np.isnan(latest.value))
    for back in range(SEASONS_BACK):
        if not at.size or not recent.counts.any():
            break
        season, spacing, newest, time, series = ragged.select(
            (rhythm.season, rhythm.spacing, latest.time, asked.time, asked.series), at
        )
        slack = spacing // 2  # Months and the days of a change of the clocks are uneven.
        wanted = time + ((newest + slack - time) // season - back) * season
        limit = np.minimum(wanted + slack, newest)
        place = ragged.count_up_to(recent.rows.time, recent.counts, limit, series)
        point = ragged.select(recent.rows, ragged.starts(recent.counts)[series] + place - 1)
        is_kept = place > np.maximum(known[at] - WINDOW, 0)
        found[at] = np.where(is_kept & (point.time >= wanted - slack), point.value, np.nan)
        at = at[is_kept & np.isnan(found[at])]
    return found
