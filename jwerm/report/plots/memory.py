"""Plots with a scale of memory, which runs from the shortest to remembering everything."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.common.durations import DAY
from jwerm.report.plots import style
from jwerm.report.plots.style import BLUE, FAINT, GREEN, GREY, INK, ORANGE, PALE_BLUES, PINK, RED

FAMILY_COLOURS = GREY, GREEN, PINK, ORANGE
EVERYTHING = "all"
_YEAR = 365.25 * DAY
_CALENDAR = {
    "1 ms": 1e-3,
    "1 second": 1,
    "10 seconds": 10,
    "1 minute": 60,
    "10 minutes": 600,
    "1 hour": 3600,
    "6 hours": 6 * 3600,
    "1 day": DAY,
    "3 days": 3 * DAY,
    "1 week": 7 * DAY,
    "1 month": _YEAR / 12,
    "3 months": _YEAR / 4,
    "1 year": _YEAR,
    "3 years": 3 * _YEAR,
    "10 years": 10 * _YEAR,
    "100 years": 100 * _YEAR,
    "1,000 years": 1000 * _YEAR,
}


class Scale(NamedTuple):
    """Logarithms to base 2, and one place past the longest for infinity."""

    low: float
    high: float

    @classmethod
    def of(cls, memories: Reals) -> "Scale":
        finite = np.log2(memories[(memories > 0) & (memories < np.inf)])
        return cls(finite.min(), finite.max()) if finite.size else cls(0, 0)

    @property
    def gap(self) -> float:
        return max((self.high - self.low) / 7, 0.6)

    def __call__(self, memories: Reals) -> Reals:
        return np.log2(np.clip(memories, 2.0**self.low, 2.0 ** (self.high + self.gap)))

    def ticks(self, most: int) -> tuple[list[float], list[str]]:
        first, last = math.ceil(self.low - 1e-9), math.floor(self.high + 1e-9)
        powers = list(range(first, last + 1, max(math.ceil((last - first + 1) / most), 1)))
        places = powers or [self.high]
        labels = [style.short(2.0**place) for place in places]
        return [*places, self.high + self.gap], [*labels, EVERYTHING]


class Errors(NamedTuple):
    """Each scheme's memory, loss and family, and whether it cannot be told from the best."""

    memory: Reals
    loss: Reals
    family: Integers
    near_best: Flags
    best: int

    @property
    def leading(self) -> Integers:
        """The best scheme at each memory of each family, by family and then by memory."""
        order = np.lexsort((self.loss, self.memory, self.family))
        keys = np.column_stack([self.family, self.memory])[order]
        return order[np.append(True, (keys[1:] != keys[:-1]).any(axis=1))]

    def limits(self, *levels: float) -> tuple[float, float]:
        """From the best to somewhat past the levels. Short memories may be far worse."""
        leading = self.loss[self.leading]
        leading = leading[np.isfinite(leading)]
        wanted = [*levels, *np.sort(leading)[:1]]
        low, high = min(wanted), max(wanted)
        if leading.size:
            middle = min(np.median(leading), 1.5 * high)
            reach = max(high + 0.6 * (high - low), middle + 0.3 * (middle - low), 1.02 * high)
            high = max(high, min(reach, np.nanmax(self.loss)))
        return low, high

    def is_logarithmic(self, *levels: float) -> bool:
        low, high = self.limits(*levels)
        return bool(0 < 12 * low < high)


def draw_errors(axes: Axes, errors: Errors, forecast: float, baseline: float, unit: str) -> None:
    """Loss against memory, with the forecast's and full history's as levels."""
    low, high = errors.limits(forecast, baseline)
    y = errors.loss
    if errors.is_logarithmic(forecast, baseline):
        y, (low, high, forecast, baseline) = np.log10(y), np.log10([low, high, forecast, baseline])
        style.value_axis(axes, low, high)
        steps = np.log10([1, 2, 5] if high - low < 2.5 else [1])
        powers = np.arange(np.floor(low), high + 1, np.ceil((high - low) / 6))
        bottom, top = axes.get_ylim()
        ticks = [tick for tick in np.add.outer(powers, steps).flat if bottom <= tick <= top]
        axes.set_yticks(ticks, [style.short(10**tick) + unit for tick in ticks])
    else:
        style.value_axis(axes, low, high, unit)

    scale, narrow = Scale.of(errors.memory), style.room(axes) < 400
    x, leading = scale(errors.memory), errors.leading
    places, labels = scale.ticks(5 if narrow else 15)
    own = np.unique(errors.memory[errors.memory < np.inf])
    if len(own) <= 5 and np.diff(np.log2(own)).min(initial=9) >= scale.gap:
        places, labels = [*scale(own), places[-1]], [*map(style.short, own), labels[-1]]
    axes.set_xticks(places, labels)
    axes.set_xlim(scale.low - scale.gap / 3, scale.high + 4 * scale.gap / 3)

    axes.axhline(baseline, color=RED, lw=1.2, dashes=(4, 2.5))
    axes.axhline(forecast, color=BLUE, lw=1.6)
    seen, size = y <= axes.get_ylim()[1], 4 if narrow else 5.5
    axes.plot(x[seen], y[seen], "o", ms=0.55 * size, mew=0, color=FAINT)
    for family in np.unique(errors.family):
        at, colour = leading[errors.family[leading] == family], FAMILY_COLOURS[family % 4]
        axes.plot(x[at], style.near(axes, y[at]), "o-", ms=0.7 * size, mew=0, lw=1.2, color=colour)
        style.mark_beyond(axes, x[at], y[at], colour)
    good, best = errors.near_best & seen, errors.best
    axes.plot(x[good], y[good], "o", ms=1.1 * size, mfc="white", mec=INK, mew=1.1)
    axes.plot(x[best], y[best], "D", ms=1.25 * size, mfc=ORANGE, mec=INK, mew=0.8)


def draw_path(axes: Axes, time: np.ndarray, quartiles: Reals, seconds: float | None) -> None:
    """The (M, 3) quartiles of the half-life. With a step's ``seconds``, also in calendar units."""
    x, known = style.time_axis(axes, time), quartiles[np.isfinite(quartiles)]
    least = max(known.min() / 2, 1) if known.size else 1
    scale = Scale.of(np.append(known, [least, 8 * least]))
    lower, middle, upper = scale(quartiles).T
    axes.set_yticks(*scale.ticks(7))
    axes.set_ylim(scale.low - scale.gap / 4, scale.high + 1.25 * scale.gap)
    axes.fill_between(x, lower, upper, color=PALE_BLUES[0], lw=0)
    axes.plot(x, middle, color=BLUE, lw=1.3)
    axes.plot(x[-1], middle[-1], "o", ms=5, mew=0, color=BLUE, clip_on=False)
    if seconds:
        places, labels = [-np.inf], []
        for label, length in _CALENDAR.items():
            place = math.log2(length / seconds)
            if max(scale.low, places[-1] + 0.75 * scale.gap) <= place <= scale.high + 0.2:
                places.append(place)
                labels.append(label)
        for place, label in zip(places[1:], labels, strict=True):
            at = axes.get_yaxis_transform()
            text = f"\N{EN DASH} {label}"
            axes.text(1, place, text, va="center", size=style.FONT, color=GREY, transform=at)
