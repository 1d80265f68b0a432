"""Forecasts and their intervals, against what happened."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.report.charts import columns
from jwerm.report.charts.view import ResultView
from jwerm.report.phrases import amount
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import MOST_POINTS, Forecasts, band_colours, draw_forecasts
from jwerm.report.plots.style import BLUE, INK, ORANGE, Mark

LATEST = 60
LEVELS = 3
MOST_ROWS = 1 << 18
"""Of a longer series, so many rows are drawn, and the extremes of each of some stretches."""
_STRETCHES = 500


def chart(view: ResultView) -> Chart:
    levels = sorted(view.result.coverage, reverse=True)[:LEVELS]
    binary = view.findings.recipe.loss.predicts_probability
    every = _forecasts(view, levels)
    count = len(every.time)
    known = count - int(np.count_nonzero(every.awaited))
    whole = every if count <= MOST_ROWS else every(_outline(every, known, binary))

    subject = _subject(view)
    title = f"{subject}: all {count:,} rows"
    if count > 2 * LATEST:
        latest = every(slice(max(known - LATEST, 0), known + LATEST))
        latest_title = f"{subject}: the latest stretch, {view.period(latest.time)}"
        draw_whole = partial(draw_forecasts, shown=whole, dots=False, averaged=binary)
        draw_latest = partial(draw_forecasts, shown=latest, dots=True)
        panels = [
            Panel(title, draw_whole, 220, view.time_label),
            Panel(latest_title, draw_latest, 240, view.time_label),
        ]
    else:
        latest = whole
        draw_whole = partial(draw_forecasts, shown=whole, dots=True)
        panels = [Panel(title, draw_whole, 240, view.time_label)]

    legend = [Mark("Actual", "dot", INK), Mark("Forecast", "line", BLUE)]
    for level, colour in zip(levels, band_colours(len(levels)), strict=True):
        legend.append(Mark(f"{level:g}% interval", "band", colour))
    if known < count:
        legend.append(Mark("Still to come", "diamond", ORANGE))
    if whole.has_strays or latest.has_strays:
        legend.append(Mark("Off the scale", "triangle", INK))

    finding = _finding(every, levels, binary)
    if view.series is not None:
        finding = f"For {view.kind} {view.name(view.series)}, {finding[0].lower()}{finding[1:]}"
    return Chart("Forecasts against what happened", finding, _reading(view, count), panels, legend)


def _forecasts(view: ResultView, levels: list[float]) -> Forecasts:
    """Gather the rows of the series that is drawn."""
    result, trail = view.result, view.trail
    take = partial(columns.take, rows=columns.in_time_order(trail, view.series))
    intervals = [(take(lower), take(upper)) for lower, upper in map(result.interval, levels)]
    actual = take(trail.target)
    if trail.series is None:
        waiting = len(view.awaited)
    else:
        waiting = np.count_nonzero(trail.series[view.awaited] == view.series)
    is_awaited = np.zeros(len(actual), bool)
    is_awaited[len(actual) - waiting :] = True
    return Forecasts(take(trail.time), actual, take(result.forecast), intervals, is_awaited)


def _outline(every: Forecasts, known: int, binary: bool) -> Integers:
    """Choose the rows by which a long series is drawn."""
    count = len(every.time)
    # Even steps would meet only one phase of a season.
    sample = np.random.default_rng(0).integers(count, size=MOST_ROWS)
    rows = [sample, np.clip([0, known - 1, known, count - 1], 0, count - 1)]
    if not binary:
        ends = [end for interval in every.intervals for end in interval]
        rows.append(columns.extremes([every.actual, every.forecast, *ends], _STRETCHES))
    return np.unique(np.concatenate(rows))


def _subject(view: ResultView) -> str:
    target = view.target or "The target"
    if view.series is None:
        return target
    name = view.name(view.series)
    return f"Target {name}" if view.findings.schema.many_targets else f"{target} in {name}"


def _finding(shown: Forecasts, levels: list[float], binary: bool) -> str:
    errors = columns.absolute_errors(shown.actual, shown.forecast)
    if not errors.size:
        return "There are too few complete rows to judge a forecast by."
    if binary:
        return f"The likelier outcome came true in {np.mean(errors < 0.5):.1%} of the rows."
    usual = amount(float(f"{np.median(errors, overwrite_input=True):.3g}"))
    text = f"Half of the forecasts were within {usual} of the actual value."
    held = columns.share_held(shown.actual, *shown.intervals[0]) if levels else None
    if held is not None:
        text += f" The {levels[0]:g}% interval held it in {held:.1%} of them."
    return text


def _reading(view: ResultView, rows: int) -> str:
    loss = view.findings.recipe.loss
    text = "Each forecast used only the actual values known at its time."
    if loss.predicts_probability:
        text += " It is the probability of a 1."
    elif loss.aims_at is not None:
        text += f" It aims at a quantile ({loss.name}), not at the mean."
    if view.result.coverage:
        text += " The actual value should fall inside a band as often as its label says."
    if rows > 2 * LATEST and loss.predicts_probability:
        text += " The first plot shows means over slices of time."
    elif rows > max(2 * LATEST, MOST_POINTS):
        text += " The first plot outlines the lowest and highest value in each slice of time."
    if view.series is not None and view.is_typical:
        count = view.findings.schema.count
        text += f" Of the {count:,}, this {view.kind} is typical: it has the median gain."
    return text
