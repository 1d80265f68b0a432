"""The colours, scales and ticks that a backtest's plots share."""

import math
from collections.abc import Sequence
from datetime import UTC
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from jwerm.common.arrays import Reals

# Okabe and Ito's colours. Marks that share a plot also differ in shape or lightness.
BLUE, ORANGE, GREEN, RED, PINK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
INK, GREY, FAINT, RULE = "#1f2933", "#5f6b76", "#aab2ba", "#e6e9ec"
PALE_BLUES = "#d5e8f5", "#aed2ea", "#8bbfe0"
FONT = 9
"""The size of the type in points, which makes 12 pixels."""
LETTER = 7.5
"""The pixels that a digit may take."""
PIXELS = 96
"""The pixels in an inch."""
_SUFFIXES = "", "k", "M", "B", "T"


class Mark(NamedTuple):
    """An entry of a legend."""

    label: str
    shape: Literal["line", "dashes", "band", "dot", "ring", "diamond", "triangle"]
    colour: str


def tidy(axes: Axes) -> None:
    """Give the axes the plain look that all the plots share."""
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(FAINT)
    axes.tick_params(labelsize=FONT, color=FAINT, labelcolor=GREY)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=RULE, lw=0.75)
    axes.set_axisbelow(True)
    for axis in axes.xaxis, axes.yaxis:
        axis.get_offset_text().set(size=FONT, color=GREY)


def room(axes: Axes) -> float:
    """Measure the width in pixels, by which a plot chooses how many ticks it has."""
    return axes.bbox.width / axes.figure.dpi * PIXELS


def value_axis(axes: Axes, low: float, high: float, unit: str = "") -> None:
    """Show these values and a little more, even if they are all but equal."""
    size = max(abs(low), abs(high))
    has_range = high - low > 1e-9 * size
    pad = 0.06 * (high - low) if has_range else (0.1 * size or 1)
    axes.set_ylim(low - pad, high + pad)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(_Numbers(unit, longest=7))


def time_axis(axes: Axes, time: Shaped[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Span these sorted dates or numbers, and give their places along the axis."""
    ticks = _fewest_ticks(room(axes))
    if time.dtype.kind == "M" and _has_calendar(time[0], time[-1]):
        places = dates.date2num(time)
        locator = dates.AutoDateLocator(UTC, minticks=ticks, maxticks=3 * ticks)
        formatter = _Dates(locator, axes)
    else:
        places, unit, origin = _as_numbers(time)
        whole = not (places % 1).any()
        locator = MaxNLocator(2 * ticks, steps=[1, 2, 5, 10], integer=whole)
        years = 1800 < places[0] <= places[-1] < 2200 and places[-1] - places[0] > 2
        formatter = ScalarFormatter(useOffset=False) if years else _Numbers(unit, 8, origin)
    pad = 0.015 * (places[-1] - places[0]) or max(1, 1e-6 * abs(places[0]))
    axes.set_xlim(places[0] - pad, places[-1] + pad)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(formatter)
    return places


def _fewest_ticks(pixels: float) -> int:
    if pixels > 600:
        return 4
    return 3 if pixels > 340 else 2


def usual_range(values: Reals, tail: float, reach: float) -> tuple[float, float]:
    """Find the range of the values that are not wild.

    Args:
        values: The values. Those that are not finite are ignored.
        tail: The share to leave off each end in measuring their spread.
        reach: How many such spreads a value may lie outside that middle part.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 0.0
    low = np.quantile(values, tail, method="higher")
    high = np.quantile(values, 1 - tail, method="lower")
    if high - low > 1e-9 * max(abs(low), abs(high)):
        values = values[np.abs(values - (low + high) / 2) <= (0.5 + reach) * (high - low)]
    return float(values.min()), float(values.max())


def mark_beyond(axes: Axes, x: Reals, y: Reals, colour: str) -> None:
    """Point to the values that lie off the scale."""
    low, high = axes.get_ylim()
    for beyond, edge, marker in (y > high, high, "^"), (y < low, low, "v"):
        if beyond.any():
            at = x[beyond]
            axes.plot(
                at, np.full(len(at), edge), marker, ms=4.5, mew=0, color=colour, clip_on=False
            )


def near(axes: Axes, y: Reals) -> Reals:
    """Pull values in towards the scale, for a renderer's numbers are bounded."""
    low, high = axes.get_ylim()
    return np.clip(y, low - 20 * (high - low), high + 20 * (high - low))


def short(value: float) -> str:
    """Write a number briefly, as in 0.25, 640 or 81.9k."""
    if 1e4 <= abs(value) < 1e15:
        power = int(math.log10(abs(value))) // 3
        return f"{value / 1000**power:.3g}{_SUFFIXES[power]}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e4 else f"{value:.3g}"


class _Numbers(ScalarFormatter):
    """Plain numbers if they are short enough, and otherwise matplotlib's offset."""

    def __init__(self, unit: str, longest: int, origin: str = "") -> None:
        super().__init__(useMathText=False)
        self._unit = unit
        self._longest = longest
        self._origin = origin
        self._plain = False

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        size = max(map(abs, values))
        step = values[1] - values[0]
        power = min(int(math.log10(size)) // 3, 4) if size >= 1e4 and step >= 1000 else 0
        digits = max(-math.floor(math.log10(step / 1000**power) + 1e-6), 0)
        labels = [
            f"{value / 1000**power:,.{digits}f}{_SUFFIXES[power]}".replace("-", "\N{MINUS SIGN}")
            if abs(value) > step / 2
            else "0"
            for value in values
        ]
        self._plain = max(map(len, labels)) <= self._longest
        labels = labels if self._plain else super().format_ticks(list(values))
        return [label + self._unit for label in labels]

    def get_offset(self) -> str:
        return ("" if self._plain else super().get_offset()) + self._origin


class _Dates(dates.ConciseDateFormatter):
    """Days carry their month, and a label that would touch the next is left out."""

    def __init__(self, locator: dates.DateLocator, axes: Axes) -> None:
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
        zero_formats = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
        offsets = ["", "", "", "", "", "%d %b %Y %H:%M"]
        super().__init__(locator, UTC, formats, offsets, zero_formats)
        self._axes = axes

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        labels = super().format_ticks(values)
        free = np.inf
        pixels = room(self._axes) / np.ptp(self._axes.get_xlim())
        for at in reversed(range(len(labels))):
            place = values[at] * pixels
            half = LETTER * len(labels[at]) / 2
            is_year = len(labels[at]) == 4 and labels[at].isdigit()
            if place + half > free and not is_year:
                labels[at] = ""
            else:
                free = place - half - 2
        return labels


def _has_calendar(first: np.datetime64, last: np.datetime64) -> bool:
    """Matplotlib's dates are good for the years 1 to 9999, and for about a millisecond."""
    years = np.array([first, last]).astype("M8[Y]").astype(int) + 1970
    seconds = (last - first) / np.timedelta64(1, "s")
    return years[0] > 200 and years[1] < 9800 and not 0 < seconds < 1


def _as_numbers(time: np.ndarray) -> tuple[Reals, str, str]:
    """Give the places, their unit, and the words for what they count from unless that is zero."""
    origin = f" after {time[0]}"
    if time.dtype.kind != "M":
        # Neighbours among very large numbers would fall on one float.
        if abs(float(time[0])) > 1e12 * float(time[-1] - time[0]) > 0:
            return (time - time[0]).astype(float), "", origin
        return time.astype(float), "", ""
    seconds = (time - time[0]) / np.timedelta64(1, "s")
    units = (86_400, " d"), (3600, " h"), (60, " min"), (1, " s")
    span = np.ptp(seconds)
    for size, unit in units:
        if span >= 3 * size:
            return seconds / size, unit, origin
    return seconds / 1e-3, " ms", origin
