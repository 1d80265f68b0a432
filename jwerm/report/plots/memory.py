"""Plots with a scale of memory, which runs from the shortest to remembering everything."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from matplotlib.axes import Axes

from jwerm.common.arrays import Integers, Reals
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


class MemoryAxis(NamedTuple):
    """An axis of logarithms to base 2, with one place past the longest memory for infinity."""

    low: float
    high: float

    @classmethod
    def of(cls, memories: Reals) -> "MemoryAxis":
        """Span the finite ones of these memories."""
        finite = np.log2(memories[(memories > 0) & (memories < np.inf)])
        return cls(finite.min(), finite.max()) if finite.size else cls(0, 0)

    @property
    def gap(self) -> float:
        """The distance from the longest finite memory to the place of infinity."""
        return max((self.high - self.low) / 7, 0.6)

    def __call__(self, memories: Reals) -> Reals:
        return np.log2(np.clip(memories, 2.0**self.low, 2.0 ** (self.high + self.gap)))

    def ticks(self, most: int) -> tuple[list[float], list[str]]:
        """Give the places and labels of at most so many powers of 2, and of infinity."""
        first, last = math.ceil(self.low - 1e-9), math.floor(self.high + 1e-9)
        powers = list(range(first, last + 1, max(math.ceil((last - first + 1) / most), 1)))
        places = powers or [self.high]
        labels = [style.short(2.0**place) for place in places]
        return [*places, self.high + self.gap], [*labels, EVERYTHING]


class SchemeLosses(NamedTuple):
    """The schemes of a grid, as the plot of loss against memory shows them.

    Attributes:
        memory: Each scheme's memory, which is infinite for full history.
        loss: Its loss.
        family: The number of its family.
        near_best: Whether it cannot be told from the best.
        best: The index of the best.
    """

    memory: Float[np.ndarray, " schemes"]
    loss: Float[np.ndarray, " schemes"]
    family: Int[np.ndarray, " schemes"]
    near_best: Bool[np.ndarray, " schemes"]
    best: int

    @property
    def leading(self) -> Integers:
        """The best scheme at each memory of each family, by family and then by memory."""
        order = np.lexsort((self.loss, self.memory, self.family))
        keys = np.column_stack([self.family, self.memory])[order]
        return order[np.append(True, (keys[1:] != keys[:-1]).any(axis=1))]

    def limits(self, *references: float) -> tuple[float, float]:
        """Span from the best loss to somewhat past these. Short memories may be far worse."""
        leading = self.loss[self.leading]
        leading = leading[np.isfinite(leading)]
        if not leading.size:
            return min(references), max(references)
        wanted = [*references, leading.min()]
        low, high = min(wanted), max(wanted)
        middle = min(np.median(leading), 1.5 * high)
        reach = max(high + 0.6 * (high - low), middle + 0.3 * (middle - low), 1.02 * high)
        return low, max(high, min(reach, np.nanmax(self.loss)))

    def is_logarithmic(self, *references: float) -> bool:
        """Tell whether those limits are far enough apart to need a logarithmic scale."""
        low, high = self.limits(*references)
        return bool(0 < 12 * low < high)


def draw_errors(
    axes: Axes, errors: SchemeLosses, forecast: float, baseline: float, unit: str
) -> None:
    """Draw loss against memory, with lines at the losses of the forecast and of the baseline."""
    low, high = errors.limits(forecast, baseline)
    y = errors.loss
    if errors.is_logarithmic(forecast, baseline):
        y = np.log10(y)
        low, high, forecast, baseline = np.log10([low, high, forecast, baseline])
        _logarithmic_axis(axes, low, high, unit)
    else:
        style.value_axis(axes, low, high, unit)
    narrow = style.room(axes) < 400
    x = _memory_axis(axes, errors.memory, most_ticks=5 if narrow else 15)

    axes.axhline(baseline, color=RED, lw=1.2, dashes=(4, 2.5))
    axes.axhline(forecast, color=BLUE, lw=1.6)
    _, top = axes.get_ylim()
    seen = y <= top
    size = 4 if narrow else 5.5
    axes.plot(x[seen], y[seen], "o", ms=0.55 * size, mew=0, color=FAINT)
    leading = errors.leading
    for family in np.unique(errors.family):
        at = leading[errors.family[leading] == family]
        colour = FAMILY_COLOURS[family % len(FAMILY_COLOURS)]
        axes.plot(x[at], style.near(axes, y[at]), "o-", ms=0.7 * size, mew=0, lw=1.2, color=colour)
        style.mark_beyond(axes, x[at], y[at], colour)
    good = errors.near_best & seen
    axes.plot(x[good], y[good], "o", ms=1.1 * size, mfc="white", mec=INK, mew=1.1)
    axes.plot(x[errors.best], y[errors.best], "D", ms=1.25 * size, mfc=ORANGE, mec=INK, mew=0.8)


def _logarithmic_axis(axes: Axes, low: float, high: float, unit: str) -> None:
    """Span these logarithms to base 10, and label the ticks with the values themselves."""
    style.value_axis(axes, low, high)
    steps = np.log10([1, 2, 5] if high - low < 2.5 else [1])
    powers = np.arange(np.floor(low), high + 1, np.ceil((high - low) / 6))
    bottom, top = axes.get_ylim()
    ticks = [tick for tick in np.add.outer(powers, steps).flat if bottom <= tick <= top]
    axes.set_yticks(ticks, [style.short(10**tick) + unit for tick in ticks])


def _memory_axis(axes: Axes, memories: Reals, most_ticks: int) -> Reals:
    """Span the memories and give their places. A few that stand well apart get a tick each."""
    scale = MemoryAxis.of(memories)
    places, labels = scale.ticks(most_ticks)
    finite = np.unique(memories[memories < np.inf])
    if len(finite) <= 5 and np.diff(np.log2(finite)).min(initial=9) >= scale.gap:
        places = [*scale(finite), scale.high + scale.gap]
        labels = [*map(style.short, finite), EVERYTHING]
    axes.set_xticks(places, labels)
    axes.set_xlim(scale.low - scale.gap / 3, scale.high + 4 * scale.gap / 3)
    return scale(memories)


def draw_path(
    axes: Axes,
    time: Shaped[np.ndarray, " times"],
    quartiles: Float[np.ndarray, "times 3"],
    seconds: float | None,
) -> None:
    """Draw the half-life's quartiles over time. A step's ``seconds`` adds calendar units."""
    x = style.time_axis(axes, time)
    known = quartiles[np.isfinite(quartiles)]
    least = max(known.min() / 2, 1) if known.size else 1
    scale = MemoryAxis.of(np.append(known, [least, 8 * least]))
    lower, middle, upper = scale(quartiles).T
    axes.set_yticks(*scale.ticks(7))
    axes.set_ylim(scale.low - scale.gap / 4, scale.high + 1.25 * scale.gap)
    axes.fill_between(x, lower, upper, color=PALE_BLUES[0], lw=0)
    axes.plot(x, middle, color=BLUE, lw=1.3)
    axes.plot(x[-1], middle[-1], "o", ms=5, mew=0, color=BLUE, clip_on=False)
    if seconds:
        _label_durations(axes, scale, seconds)


def _label_durations(axes: Axes, scale: MemoryAxis, seconds: float) -> None:
    """Write round durations down the right side, as many as have room."""
    transform = axes.get_yaxis_transform()
    lowest_free = scale.low
    for label, length in _CALENDAR.items():
        place = math.log2(length / seconds)
        if lowest_free <= place <= scale.high + 0.2:
            text = f"\N{EN DASH} {label}"
            axes.text(1, place, text, va="center", size=style.FONT, color=GREY, transform=transform)
            lowest_free = place + 0.75 * scale.gap
