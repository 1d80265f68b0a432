"""Forecasts and their intervals, against what happened."""

from functools import partial

import numpy as np

from jwerm.backtesting.charts.run import Run
from jwerm.losses import Logistic, Pinball
from jwerm.plots.chart import Chart, Panel
from jwerm.plots.course import MOST_POINTS, Forecasts, band_colours, draw_forecasts
from jwerm.plots.style import BLUE, INK, ORANGE, Mark, short

LATEST = 60
LEVELS = 3


def chart(run: Run) -> Chart:
    result, found, rows = run.result, run.found, run.rows(run.series)
    levels = sorted(result.coverage, reverse=True)[:LEVELS]
    intervals = [(a.ravel()[rows], b.ravel()[rows]) for a, b in map(result.interval, levels)]
    actual = np.where(np.isfinite(actual := run.trail.target[rows]), actual, np.nan)
    awaited, forecast = run.awaited[rows], result.forecast.ravel()[rows]
    whole = Forecasts(run.trail.time[rows], actual, forecast, intervals, awaited)
    known = len(rows) - int(awaited.sum())
    latest = whole(slice(max(known - LATEST, 0), known + LATEST))
    binary = isinstance(found.recipe.method.loss, Logistic)

    subject = run.target or "The target"
    if run.series is not None:
        subject = (
            f"Target {run.name(run.series)}"
            if found.schema.many_targets
            else f"{subject} in {run.name(run.series)}"
        )
    title = f"{subject}: the latest stretch, {run.period(latest.time)}"
    panels = [Panel(title, partial(draw_forecasts, shown=latest, dots=True), 240, run.time_label)]
    reading = "Each forecast used only the targets known at its time."
    if binary:
        reading += " It is the probability of a 1."
    elif isinstance(found.recipe.method.loss, Pinball):
        reading += f" It aims at a quantile ({found.recipe.method.loss.name}), not at the mean."
    reading += " The actual value should fall inside a band as often as its label says." * bool(
        levels
    )
    if len(rows) > 2 * LATEST:
        draw = partial(draw_forecasts, shown=whole, dots=False, averaged=binary)
        panels.insert(0, Panel(f"{subject}: all {len(rows):,} rows", draw, 220, run.time_label))
        if binary:
            reading += " The first plot shows means over slices of time."
        elif len(rows) > MOST_POINTS:
            reading += (
                " The first plot outlines the lowest and highest value in each slice of time."
            )
    else:
        latest, draw = whole, partial(draw_forecasts, shown=whole, dots=True)
        panels = [Panel(f"{subject}: all {len(rows):,} rows", draw, 240, run.time_label)]
    if run.series is not None and run.is_typical:
        reading += f" Of the {found.schema.count:,}, this is the {run.kind} with the median gain."

    legend = [Mark("Actual", "dot", INK), Mark("Forecast", "line", BLUE)]
    colours = band_colours(len(levels))
    legend += [Mark(f"{v:g}% interval", "band", c) for v, c in zip(levels, colours, strict=True)]
    legend += [Mark("No target yet", "diamond", ORANGE)] * bool(awaited.any())
    legend += [Mark("Off the scale", "triangle", INK)] * (whole.has_strays or latest.has_strays)
    finding = _finding(whole, levels, binary)
    if run.series is not None:
        finding = f"For {run.kind} {run.name(run.series)}, {finding[0].lower()}{finding[1:]}"
    return Chart("Forecasts", finding, reading, panels, legend)


def _finding(shown: Forecasts, levels: list[float], binary: bool) -> str:
    error = np.abs(shown.actual - shown.forecast)
    if not (judged := ~np.isnan(error)).any():
        return "There are too few complete rows to judge a forecast by."
    if binary:
        return f"The likelier outcome came true in {np.mean(error[judged] < 0.5):.1%} of the rows."
    usual = short(np.median(error[judged]))
    text = f"Half of the forecasts were within {usual} of the actual value."
    if levels and (judged := judged & ~np.isnan(shown.intervals[0][0])).any():
        lower, upper = shown.intervals[0]
        held = np.mean(((lower <= shown.actual) & (shown.actual <= upper))[judged])
        text += f" The {levels[0]:g}% interval held it in {held:.1%} of them."
    return text
