"""Every expert's forecasts from some origins, and the rows that the direct fits learn from them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals, ratio
from jwerm.data.design.months import weekday_of
from jwerm.horizons.experts.decomposition import Pattern
from jwerm.horizons.experts.refitted import Origins, Refitted
from jwerm.horizons.experts.regression import LARGEST_FEATURE, Grid, with_units
from jwerm.horizons.experts.smoothers import RATES, SLOW
from jwerm.horizons.plan import HOURS, Plan

LOCAL = {
    "level": 0.25,
    "level and long trend": 0.25,
    "level and damped trend": 0.1,
    "slow level": 0.1,
    "seasonal naive": 0.05,
    "last value": 0.05,
}
"""The experts that need no other origin, with the shares that they start from."""
DAMPING = 0.9
OWN_LAGS = 3
_SPREAD_FLOOR = 0.3  # Of the usual move, so that a quiet stretch does not magnify the next.
_SLOW_LEVELS, _OTHER_DESCRIPTIONS = len(RATES[SLOW]), 7
_INTERCEPT = 3.0  # Being large, it is hardly penalised.
_NO_PATTERN = Pattern(np.ones(()), np.zeros(()))


class Design(NamedTuple):
    """One of the pooled direct fits.

    Attributes:
        groups: 1, or the hours of the day if each has a fit of its own.
        every: It is solved at one refit of so many.
    """

    name: str
    grid: Grid
    units: int
    groups: int = 1
    every: int = 1


_POOLED = Grid(kept=(1, 0.7), ridges=(1 / 32, 1 / 4, 2, 16))
ADJUSTED = Design("pooled fit", _POOLED, units=96)
CHANGES = Design("pooled fit of changes", _POOLED, units=96)
HOURLY = Design("fit for each hour", Grid((0.9,), (1 / 32, 1 / 4, 2)), 64, HOURS, every=3)
OWN = "fit for each series"


class Rows(NamedTuple):
    """A direct fit's view of some origins. It predicts a departure from ``base``, in ``unit``."""

    features: Float[np.ndarray, "series origins features"]
    base: Float[np.ndarray, "series origins horizon"]
    unit: Float[np.ndarray, "series origins 1"]
    pattern: Pattern

    def forecast(self, departure: Reals) -> Reals:
        return self.base + departure * self.unit * self.pattern.factor

    def departure(self, actual: Reals) -> Reals:
        return self.pattern.in_level(actual - self.base) * ratio(1, self.unit)


def designs(plan: Plan) -> list[Design]:
    return [ADJUSTED, CHANGES] if plan.hours is None else [ADJUSTED, CHANGES, HOURLY]


def priors(plan: Plan) -> dict[str, float]:
    """Name the experts in their order, with the shares that they start from."""
    fits = [*(design.name for design in designs(plan)), OWN]
    return LOCAL | dict.fromkeys(fits, (1 - sum(LOCAL.values())) / len(fits))


def pooled_features(plan: Plan, design: Design) -> int:
    past = sum(len(plan.lags_of(name)) for name in plan.panel.past)
    return (
        len(plan.lags)
        + _SLOW_LEVELS
        + _OTHER_DESCRIPTIONS
        + 7 * _has_weekdays(plan)
        + past
        + design.units
    )


def own_features(plan: Plan) -> int:
    """The lags and one a season back, the slow levels, an intercept and the other features."""
    return OWN_LAGS + 1 + _SLOW_LEVELS + 1 + len(plan.panel.past)


def _has_weekdays(plan: Plan) -> bool:
    return any(cycle.shape == "dates" for cycle in plan.cycles)


class View:
    """What is known at some origins of a chunk.

    Attributes:
        spread: How far the adjusted series has lately strayed from its level.
    """

    def __init__(self, refitted: Refitted, origins: Origins) -> None:
        self._refitted, self._origins, self._plan = refitted, origins, refitted.plan
        self.pattern = refitted.pattern_ahead(refitted.pattern, origins)
        self.age, self.move = self._at(refitted.age), self._at(refitted.move)
        self._level, self._steps = (
            self._at(refitted.smoothers.near),
            np.arange(1, self._plan.horizon + 1),
        )
        self._has_lag = self._plan.lags < self.age
        self._lags, self.spread = self._scaled(refitted.adjusted, self._level)

        smoothers, each = refitted.smoothers, origins.series[..., None]
        self._long_slope, self._recent_slope = (
            smoothers.long_slope[each],
            smoothers.recent_slope[each],
        )
        self._lateness = np.minimum(smoothers.lateness[each], self.age / 2)
        self._drift = self._long_slope * (self._steps + self._lateness)
        self._shared = self._descriptions()

    def local(self) -> list[Reals]:
        """Give the forecasts of the `LOCAL` experts."""
        damped = self._recent_slope * (DAMPING**self._steps).cumsum()
        far, last = self._at(self._refitted.smoothers.far), self._at(self._refitted.filled)
        levels = self._level, self._level + self._drift, self._level + damped, far
        return [*map(self.pattern.applied, levels), self._repeated(self._refitted.filled), last]

    def rows(self, design: Design) -> Rows:
        refitted, plan = self._refitted, self._plan
        if design is ADJUSTED:  # Half the trend is the Theta method's choice.
            lags, unit, pattern = self._lags, self.spread, self.pattern
            base = pattern.applied(self._level + self._drift / 2)
        elif design is CHANGES:
            lags = refitted.behind(refitted.changes, self._origins, plan.lags)
            count = (plan.lags < self.age - plan.season).sum(axis=2, keepdims=True)
            unit = ratio(_total_size(lags), count) + _SPREAD_FLOOR * self._at(refitted.change)
            lags *= ratio(1, unit)
            pattern = refitted.pattern_ahead(refitted.of_features, self._origins)
            base = self._repeated(refitted.without_effects, pattern)
        else:
            day = refitted.behind(refitted.filled, self._origins, np.arange(plan.season)[::-1])
            base = ratio(day.sum(axis=2, keepdims=True), np.minimum(self.age, plan.season))
            lags, unit = self._scaled(refitted.filled, base)
            pattern = _NO_PATTERN
        return Rows(with_units([lags, *self._shared], plan.lags, design.units), base, unit, pattern)

    def own_rows(self, pooled: Reals) -> Rows:
        """Give the few features from which each series corrects the pooled forecast."""
        plan, refitted = self._plan, self._refitted
        a_season_back = int(np.abs(plan.lags - plan.season).argmin())
        lags = self._lags[..., [a_season_back, *range(-OWN_LAGS, 0)]]
        past = [self._at(own) for own in refitted.past.values()]
        features = np.concatenate([lags, self._shared[0], np.ones_like(self.spread), *past], axis=2)
        features = features.clip(-LARGEST_FEATURE, LARGEST_FEATURE)
        return Rows(features, pooled, self.spread, self.pattern)

    def bounds(self) -> tuple[Reals, Reals]:
        """After a vast jump, no expert may go back to the old level, and none is ever negative."""
        refitted = self._refitted
        latest = refitted.behind(refitted.adjusted, self._origins, np.array([1, 0]))
        longest_step = refitted.longest_step[self._origins.series[..., None]] * np.maximum(
            self.pattern.factor, 1
        )
        low = self.pattern.applied(latest.min(axis=2, keepdims=True)) - longest_step
        high = self.pattern.applied(latest.max(axis=2, keepdims=True)) + longest_step
        floor = self._at(refitted.floor)
        return np.maximum(low, floor), np.maximum(high, floor)

    def _at(self, values: np.ndarray) -> np.ndarray:
        return self._refitted.at(values, self._origins)[..., None]

    def _scaled(self, values: Reals, centre: Reals) -> tuple[Reals, Reals]:
        lags = self._refitted.behind(values, self._origins, self._plan.lags)
        lags -= centre
        lags *= self._has_lag
        spread = ratio(_total_size(lags), self._has_lag.sum(axis=2, keepdims=True))
        spread += (_SPREAD_FLOOR + ratio(1, self.age)) * self.move
        lags *= ratio(1, spread)
        return lags, spread

    def _repeated(self, values: Reals, pattern: Pattern = _NO_PATTERN) -> Reals:
        """Repeat the last season. Too young a series has its level and a borrowed season."""
        lags = -self._steps % self._plan.season
        found = pattern.applied(self._refitted.behind(values, self._origins, lags))
        if (self.age >= self._plan.season).all():
            return found
        return np.where(lags < self.age, found, self.pattern.applied(self._level))

    def _descriptions(self) -> list[Reals]:
        """Give the features that all the pooled fits have, beside their lags."""
        refitted, plan, origins = self._refitted, self._plan, self._origins
        per_spread = ratio(1, self.spread)
        slow = (refitted.at(refitted.smoothers.slow, origins) - self._level) * per_spread
        own = (
            self._long_slope * plan.horizon * per_spread,
            self._recent_slope * plan.horizon * per_spread,
            np.log1p(self._lateness) - 1,
            np.minimum(self.age / len(plan.lags), 1) - 1,
            3 * ratio(self.spread, self.spread + abs(self._level)),
            self.move * per_spread,
            np.full(self.spread.shape, _INTERCEPT),
        )
        found = [slow, *own]
        if plan.panel.dates is not None and _has_weekdays(plan):
            weekdays = weekday_of(plan.panel.dates[origins.periods].astype("M8[D]"))
            found.append(np.broadcast_to(2 * np.eye(7)[weekdays], (*slow.shape[:2], 7)))
        for name, values in refitted.past.items():
            found.append(refitted.behind(values, origins, plan.lags_of(name)))
        return found


def _total_size(values: Reals) -> Reals:
    return (abs(values) @ np.ones(values.shape[2]))[..., None]
