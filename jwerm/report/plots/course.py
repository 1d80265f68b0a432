"""Plots against time."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes

from jwerm.common.arrays import Flags, Integers, Reals
from jwerm.data import spill
from jwerm.report.plots import style
from jwerm.report.plots.style import BLUE, FAINT, GREY, INK, ORANGE, PALE_BLUES, RED

MOST_POINTS, SLICES = 1000, 250
"""A longer series is drawn in slices of time, each from its lowest value to its highest."""


class Forecasts(NamedTuple):
    """One series in order of time. The widest interval comes first."""

    time: np.ndarray
    actual: Reals
    forecast: Reals
    intervals: Sequence[tuple[Reals, Reals]]
    awaited: Flags  # Rows that have no target yet.

    def __call__(self, rows: slice | Integers) -> "Forecasts":
        """Some rows, which ascend."""
        return jax.tree.map(lambda values: spill.take(values, rows), self)

    @property
    def limits(self) -> tuple[float, float]:
        """A wild value is left off the scale, or it would flatten all the others."""
        low, high = style.usual_range(np.append(self.actual, self.forecast), 0.03, 5)
        ends = np.ravel(self.intervals[:1])
        ends = ends[np.abs(ends - (low + high) / 2) <= 2 * (high - low)]
        return float(ends.min(initial=low)), float(ends.max(initial=high))

    @property
    def has_strays(self) -> bool:
        (low, high), values = self.limits, np.append(self.actual, self.forecast)
        return bool(
            (np.abs(values - (low + high) / 2) > 0.6 * (high - low) + 1e-9 * abs(high)).any()
        )


def band_colours(count: int) -> list[str]:
    return [PALE_BLUES[min(k, len(PALE_BLUES) - 1)] for k in range(count)]


def draw_forecasts(axes: Axes, shown: Forecasts, dots: bool, averaged: bool = False) -> None:
    """The actual values are ``dots`` or a line. ``averaged`` slices show means, not extremes."""
    x = style.time_axis(axes, shown.time)
    style.value_axis(axes, *shown.limits)
    size = 2.6 if style.room(axes) < 400 else 3.6
    for (lower, upper), colour in zip(
        shown.intervals, band_colours(len(shown.intervals)), strict=True
    ):
        at, low, high = *extremes(x, lower)[:2], extremes(x, upper)[2]
        axes.fill_between(at, style.near(axes, low), style.near(axes, high), color=colour, lw=0)
    if dots:
        axes.plot(x, style.near(axes, shown.actual), "o", ms=size, mew=0, color=INK, zorder=3)
    elif averaged:
        axes.plot(*_means(x, shown.actual), color=INK, lw=1)
    else:
        _trace(axes, x, shown.actual, INK, 0.7, fill=0.3)
    if averaged:
        axes.plot(*_means(x, shown.forecast), color=BLUE, lw=1.2)
    else:
        _trace(axes, x, shown.forecast, BLUE, 1.3 if dots else 0.9, fill=0.1)
    for values, colour in (shown.actual, INK), (shown.forecast, BLUE):
        at, low, high = extremes(x, values)
        style.mark_beyond(axes, np.append(at, at), np.append(low, high), colour)
    if shown.awaited.any() and dots:
        ahead = style.near(axes, shown.forecast[shown.awaited])
        axes.plot(x[shown.awaited], ahead, "D", ms=1.4 * size, mfc=ORANGE, mec=INK, mew=0.6)
    if shown.awaited.any():
        start = x[max(shown.awaited.argmax() - 1, 0) :][:2].mean()
        axes.axvspan(start, axes.get_xlim()[1], color=ORANGE, alpha=0.14, lw=0)


def draw_gain(axes: Axes, time: np.ndarray, gain: Reals, unit: str) -> None:
    """A running total, shaded by whether it is ahead or behind."""
    x = style.time_axis(axes, time)
    style.value_axis(axes, min(gain.min(), 0), max(gain.max(), 0), unit)
    kept = _turns(x, gain)
    x, gain = x[kept], gain[kept]
    for side, colour in (gain >= 0, BLUE), (gain < 0, RED):
        axes.fill_between(x, gain, where=side, interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.plot(x, gain, "o-", color=BLUE, lw=1.4, ms=4, mew=0, markevery=[-1])


def draw_share(axes: Axes, time: np.ndarray, share: Reals) -> None:
    x = style.time_axis(axes, time)
    axes.set_ylim(0, 1.04)
    axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    axes.fill_between(x, share, color=FAINT, lw=0)


def draw_coefficient(axes: Axes, time: np.ndarray, own: Reals, baseline: Reals) -> None:
    """The first fits have few rows and may be wild, so they do not set the scale."""
    x, settled = style.time_axis(axes, time), len(time) // 12
    both = np.append(own[settled:], baseline[settled:])
    style.value_axis(axes, *style.usual_range(both, 0.02, 3))
    low, high = axes.get_ylim()
    if low < 0 < high:
        axes.axhline(0, color=FAINT, lw=0.8)
    axes.plot(x, style.near(axes, own), "o-", color=BLUE, lw=1, ms=4, mew=0, markevery=[-1])
    axes.plot(x, style.near(axes, baseline), color=RED, lw=1.3, dashes=(4, 2))


def extremes(x: Reals, y: Reals) -> tuple[Reals, Reals, Reals]:
    """The place, least and greatest value of each slice, so that no spike is lost."""
    if len(x) <= MOST_POINTS:
        return x, y, y
    starts = _starts(x, SLICES)
    ends = np.append(starts[1:], len(x)) - 1
    return (x[starts] + x[ends]) / 2, np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)


def _starts(x: Reals, count: int) -> np.ndarray:
    return np.unique(x.searchsorted(np.linspace(x[0], x[-1], count, endpoint=False)))


def _turns(x: Reals, y: Reals) -> np.ndarray:
    """The two ends, and the lowest and highest point of each slice."""
    pieces = np.split(np.arange(len(x)), _starts(x, SLICES)[1:])
    found = [at[pick(y[at])] for at in pieces for pick in (np.argmin, np.argmax)]
    return np.unique([0, *found, len(x) - 1])


def _means(x: Reals, y: Reals) -> tuple[Reals, Reals]:
    starts, known = _starts(x, min(SLICES, len(x) // 10 + 1)), ~np.isnan(y)
    counts = np.add.reduceat(known.astype(float), starts)
    at, sums = (np.add.reduceat(np.where(known, values, 0), starts) for values in (x, y))
    counts[counts == 0] = np.nan
    return at / counts, sums / counts


def _trace(axes: Axes, x: Reals, y: Reals, colour: str, width: float, fill: float) -> None:
    at, low, high = extremes(x, style.near(axes, y))
    if len(x) > MOST_POINTS:
        thin = width * (0.55 if style.room(axes) < 400 else 0.9)
        axes.fill_between(at, low, high, fc=(colour, fill), ec=colour, lw=thin, joinstyle="round")
        return
    axes.plot(x, low, color=colour, lw=width)
    gaps = np.pad(np.isnan(y), 1, constant_values=True)
    alone = gaps[:-2] & gaps[2:] & ~gaps[1:-1]  # A line would not show these.
    axes.plot(x[alone], low[alone], "o", ms=2, mew=0, color=colour)
