"""Plots against time."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped
from matplotlib.axes import Axes

from jwerm.common.arrays import Integers, Reals
from jwerm.data import spill
from jwerm.report.plots import style
from jwerm.report.plots.style import BLUE, FAINT, GREY, INK, ORANGE, PALE_BLUES, RED

_Times: TypeAlias = Shaped[np.ndarray, " rows"]
_Values: TypeAlias = Float[np.ndarray, " rows"]

MOST_POINTS = 1000
"""A longer series is drawn in slices of time, each from its lowest value to its highest."""
SLICES = 250


class Forecasts(NamedTuple):
    """One series in order of time.

    Attributes:
        time: The rows' dates or numbers.
        actual: The targets.
        forecast: Their forecasts.
        intervals: The lower and upper ends of each interval, the widest first.
        awaited: Which rows have no target yet.
    """

    time: _Times
    actual: _Values
    forecast: _Values
    intervals: Sequence[tuple[_Values, _Values]]
    awaited: Bool[np.ndarray, " rows"]

    def __call__(self, rows: slice | Integers) -> "Forecasts":
        """Take some of the rows, in ascending order."""
        return jax.tree.map(lambda values: spill.take(values, rows), self)

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the scale. It leaves out a wild value, which would flatten all the rest."""
        low, high = style.usual_range(np.append(self.actual, self.forecast), 0.03, 5)
        if not self.intervals:
            return low, high
        ends = np.ravel(self.intervals[0])
        ends = ends[np.abs(ends - (low + high) / 2) <= 2 * (high - low)]
        return float(ends.min(initial=low)), float(ends.max(initial=high))

    @property
    def has_strays(self) -> bool:
        """Whether any target or forecast lies off the scale."""
        low, high = self.limits
        from_middle = np.abs(np.append(self.actual, self.forecast) - (low + high) / 2)
        return bool((from_middle > 0.6 * (high - low) + 1e-9 * abs(high)).any())


def band_colours(count: int) -> list[str]:
    """Choose the colours of so many intervals, the widest and palest first."""
    return [PALE_BLUES[min(k, len(PALE_BLUES) - 1)] for k in range(count)]


def draw_forecasts(axes: Axes, shown: Forecasts, dots: bool, averaged: bool = False) -> None:
    """Draw the forecasts and their intervals, with the targets as ``dots`` or as a line.

    With ``averaged``, each slice of time shows its means in place of its extremes.
    """
    x = style.time_axis(axes, shown.time)
    style.value_axis(axes, *shown.limits)
    size = 2.6 if style.room(axes) < 400 else 3.6
    colours = band_colours(len(shown.intervals))
    for (lower, upper), colour in zip(shown.intervals, colours, strict=True):
        at, low, _ = extremes(x, lower)
        _, _, high = extremes(x, upper)
        axes.fill_between(at, style.near(axes, low), style.near(axes, high), color=colour, lw=0)
    if dots:
        axes.plot(x, style.near(axes, shown.actual), "o", ms=size, mew=0, color=INK, zorder=3)
    elif averaged:
        axes.plot(*_means(x, shown.actual), color=INK, lw=1)
    else:
        _draw_line(axes, x, shown.actual, INK, 0.7, fill=0.3)
    if averaged:
        axes.plot(*_means(x, shown.forecast), color=BLUE, lw=1.2)
    else:
        _draw_line(axes, x, shown.forecast, BLUE, 1.3 if dots else 0.9, fill=0.1)
    for values, colour in (shown.actual, INK), (shown.forecast, BLUE):
        at, low, high = extremes(x, values)
        style.mark_beyond(axes, np.append(at, at), np.append(low, high), colour)
    if shown.awaited.any() and dots:
        ahead = style.near(axes, shown.forecast[shown.awaited])
        axes.plot(x[shown.awaited], ahead, "D", ms=1.4 * size, mfc=ORANGE, mec=INK, mew=0.6)
    if shown.awaited.any():
        last_known = max(shown.awaited.argmax() - 1, 0)
        start = x[last_known : last_known + 2].mean()
        axes.axvspan(start, axes.get_xlim()[1], color=ORANGE, alpha=0.14, lw=0)


def draw_gain(axes: Axes, time: _Times, gain: _Values, unit: str) -> None:
    """Draw a running total, shaded by whether it is ahead or behind."""
    x = style.time_axis(axes, time)
    style.value_axis(axes, min(gain.min(), 0), max(gain.max(), 0), unit)
    kept = _turning_points(x, gain)
    x, gain = x[kept], gain[kept]
    for side, colour in (gain >= 0, BLUE), (gain < 0, RED):
        axes.fill_between(x, gain, where=side, interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.plot(x, gain, "o-", color=BLUE, lw=1.4, ms=4, mew=0, markevery=[-1])


def draw_accuracy(axes: Axes, time: _Times, own: _Values, other: _Values) -> None:
    """Draw the forecast's share of right classes beside another's, both from 0 to 1."""
    x = style.time_axis(axes, time)
    style.value_axis(axes, 100 * min(own.min(), other.min()), 100, "%")
    axes.plot(x, 100 * other, color=RED, lw=1.3, dashes=(4, 2))
    axes.plot(x, 100 * own, "o-", color=BLUE, lw=1.4, ms=3, mew=0)


def draw_share(axes: Axes, time: _Times, share: _Values) -> None:
    """Draw a share from 0 to 1 as a shaded area."""
    x = style.time_axis(axes, time)
    axes.set_ylim(0, 1.04)
    axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    axes.fill_between(x, share, color=FAINT, lw=0)


def draw_coefficient(
    axes: Axes, time: _Times, own: _Values, baseline: _Values, changes: _Times
) -> None:
    """Draw a coefficient beside the baseline's, with an upright line at each of its changes.

    The first fits have few rows and may be wild, so they do not set the scale.
    """
    # A change may come before the first mark, so the axis spans both.
    times = np.sort(np.append(time, changes))
    places = style.time_axis(axes, times)
    x = places[times.searchsorted(time)]
    for place in places[times.searchsorted(changes)]:
        axes.axvline(place, color=ORANGE, lw=1.5, zorder=1.5)
    settled = len(time) // 12
    both = np.append(own[settled:], baseline[settled:])
    style.value_axis(axes, *style.usual_range(both, 0.02, 3))
    low, high = axes.get_ylim()
    if low < 0 < high:
        axes.axhline(0, color=FAINT, lw=0.8)
    axes.plot(x, style.near(axes, own), "o-", color=BLUE, lw=1, ms=4, mew=0, markevery=[-1])
    axes.plot(x, style.near(axes, baseline), color=RED, lw=1.3, dashes=(4, 2))


def extremes(x: Reals, y: Reals) -> tuple[Reals, Reals, Reals]:
    """Give the place, least and greatest value of each slice, so that no spike is lost."""
    if len(x) <= MOST_POINTS:
        return x, y, y
    starts = _starts(x, SLICES)
    ends = np.append(starts[1:], len(x)) - 1
    return (x[starts] + x[ends]) / 2, np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)


def _starts(x: Reals, count: int) -> Integers:
    return np.unique(x.searchsorted(np.linspace(x[0], x[-1], count, endpoint=False)))


def _turning_points(x: Reals, y: Reals) -> Integers:
    """Find the two ends, and the lowest and highest point of each slice."""
    pieces = np.split(np.arange(len(x)), _starts(x, SLICES)[1:])
    found = [at[pick(y[at])] for at in pieces for pick in (np.argmin, np.argmax)]
    return np.unique([0, *found, len(x) - 1])


def _means(x: Reals, y: Reals) -> tuple[Reals, Reals]:
    starts = _starts(x, min(SLICES, len(x) // 10 + 1))
    known = ~np.isnan(y)
    counts = np.add.reduceat(known.astype(float), starts)
    at, sums = (np.add.reduceat(np.where(known, values, 0), starts) for values in (x, y))
    counts[counts == 0] = np.nan
    return at / counts, sums / counts


def _draw_line(axes: Axes, x: Reals, y: Reals, colour: str, width: float, fill: float) -> None:
    at, low, high = extremes(x, style.near(axes, y))
    if len(x) > MOST_POINTS:
        thin = width * (0.55 if style.room(axes) < 400 else 0.9)
        axes.fill_between(at, low, high, fc=(colour, fill), ec=colour, lw=thin, joinstyle="round")
        return
    axes.plot(x, low, color=colour, lw=width)
    gaps = np.pad(np.isnan(y), 1, constant_values=True)
    alone = gaps[:-2] & gaps[2:] & ~gaps[1:-1]  # A line would not show these.
    axes.plot(x[alone], low[alone], "o", ms=2, mew=0, color=colour)
