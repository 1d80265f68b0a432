"""The charts of a backtest of classes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jwerm.common import ragged
from jwerm.evaluation.classes import FORECASTS, ClassTrail
from jwerm.report.charts.gain import PARTS
from jwerm.report.charts.view import time_label
from jwerm.report.classes.verdict import TITLES, ClassFindings
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_accuracy, draw_gain
from jwerm.report.plots.style import BLUE, RED, Mark

_MOST_PERIODS, _ROWS_IN_PERIOD = 40, 50
_MOST_POINTS = 1000


def accuracy(found: ClassFindings) -> Chart:
    count = int(np.clip(found.scored // _ROWS_IN_PERIOD, 2, _MOST_PERIODS))
    periods = _in_periods(found.trail, count)
    own, *_ = shares = periods.is_right.T / periods.weights
    last = shares[FORECASTS.index("last class")]
    draw = partial(draw_accuracy, time=periods.time, own=own, other=last)
    return Chart(
        "How often the class was right",
        f"The forecast was right more often than the last class in {np.sum(own > last)} of "
        f"{len(own)} periods, and less often in {np.sum(own < last)}.",
        "Each point ends a period, and the periods have about equally many scored rows. The top of "
        "the scale is 100%, and the bottom need not be 0.",
        [Panel("Accuracy", draw, 220, time_label(found.schema, periods.time))],
        [Mark("Forecast", "line", BLUE), Mark("Repeating the last class", "dashes", RED)],
    )


def gain(found: ClassFindings) -> Chart:
    periods, panels = _in_periods(found.trail, _MOST_POINTS), []
    own, *others = periods.losses.T.cumsum(axis=1)
    for name, theirs in zip(FORECASTS[1:], others, strict=True):
        saved = 100 * (theirs - own) / (theirs[-1] or 1)
        draw = partial(draw_gain, time=periods.time, gain=saved, unit="%")
        title = f"Over {TITLES[name].lower()}"
        panels.append(Panel(title, draw, 190, time_label(found.schema, periods.time)))
    own, whole, *_ = _in_periods(found.trail, PARTS).losses.T
    return Chart(
        "When the forecast gained, and when it lost",
        f"The forecast beat full history in {np.sum(own < whole)} of {len(own)} periods.",
        "The log loss that the forecast had saved up to each time, as a share of that "
        "alternative's total, so each line ends at the overall gain. It rises while the forecast "
        "is the better and falls while it is the worse. Each plot has its own scale.",
        panels,
        across=len(panels),
    )


CHARTS = {"accuracy": accuracy, "gain": gain}


class _Periods(NamedTuple):
    """The last time of each, and the weighted sums of its rows."""

    time: Shaped[np.ndarray, " periods"]
    weights: Float[np.ndarray, " periods"]
    losses: Float[np.ndarray, "periods forecasts"]
    is_right: Float[np.ndarray, "periods forecasts"]


def _in_periods(trail: ClassTrail, most: int) -> _Periods:
    """Cut the rows into periods of about equal size, which part no time."""
    trail = ragged.select(trail, trail.time.argsort(kind="stable"))
    first_times = trail.time[np.arange(most) * len(trail.time) // most]
    starts = np.unique(trail.time.searchsorted(first_times))
    weighted = (trail.weights[:, None] * own for own in (trail.losses, trail.is_right))
    sums = (np.add.reduceat(own, starts) for own in (trail.weights, *weighted))
    return _Periods(trail.time[np.append(starts[1:], 0) - 1], *sums)
