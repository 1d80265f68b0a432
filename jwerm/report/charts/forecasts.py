"""Forecasts and their intervals, against what happened."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.data import spill
from jwerm.report.charts.run import Run
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import MOST_POINTS, Forecasts, band_colours, draw_forecasts
from jwerm.report.plots.style import BLUE, INK, ORANGE, Mark, short

LATEST = 60
LEVELS = 3
MOST_ROWS, _STRETCHES = 1 << 18, 500
"""Of more rows, so many are drawn, and the extremes of each stretch."""


def chart(run: Run) -> Chart:
    result, found, rows = run.result, run.found, run.rows(run.series)
    levels = sorted(result.coverage, reverse=True)[:LEVELS]

    def own(values: np.ndarray) -> np.ndarray:
        return spill.take(values.ravel(), rows)

    intervals = [(own(lower), own(upper)) for lower, upper in map(result.interval, levels)]
    actual, labels = own(run.trail.target), run.trail.series
    count, ahead = len(actual), run.awaited
    known = count - (len(ahead) if labels is None else int((labels[ahead] == run.series).sum()))
    awaited = np.zeros(count, bool)
    awaited[known:] = True
    every = Forecasts(own(run.trail.time), actual, own(result.forecast), intervals, awaited)
    latest = every(slice(max(known - LATEST, 0), known + LATEST))
    binary = found.recipe.loss.predicts_probability
    whole = every if count <= MOST_ROWS else every(_outline(every, known, not binary))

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
    elif found.recipe.loss.aims_at is not None:
        reading += f" It aims at a quantile ({found.recipe.loss.name}), not at the mean."
    reading += " The actual value should fall inside a band as often as its label says." * bool(
        levels
    )
    if count > 2 * LATEST:
        draw = partial(draw_forecasts, shown=whole, dots=False, averaged=binary)
        panels.insert(0, Panel(f"{subject}: all {count:,} rows", draw, 220, run.time_label))
        if binary:
            reading += " The first plot shows means over slices of time."
        elif count > MOST_POINTS:
            reading += (
                " The first plot outlines the lowest and highest value in each slice of time."
            )
    else:
        latest, draw = whole, partial(draw_forecasts, shown=whole, dots=True)
        panels = [Panel(f"{subject}: all {count:,} rows", draw, 240, run.time_label)]
    if run.series is not None and run.is_typical:
        reading += f" Of the {found.schema.count:,}, this is the {run.kind} with the median gain."

    legend = [Mark("Actual", "dot", INK), Mark("Forecast", "line", BLUE)]
    colours = band_colours(len(levels))
    legend += [Mark(f"{v:g}% interval", "band", c) for v, c in zip(levels, colours, strict=True)]
    legend += [Mark("No target yet", "diamond", ORANGE)] * (known < count)
    legend += [Mark("Off the scale", "triangle", INK)] * (whole.has_strays or latest.has_strays)
    finding = _finding(every, levels, binary)
    if run.series is not None:
        finding = f"For {run.kind} {run.name(run.series)}, {finding[0].lower()}{finding[1:]}"
    return Chart("Forecasts", finding, reading, panels, legend)


def _outline(every: Forecasts, known: int, extremes: bool) -> Integers:
    count = len(every.time)
    # Even steps would meet only one phase of a season.
    found = [np.random.default_rng(0).integers(count, size=MOST_ROWS), [0, count - 1]]
    found.append(np.clip([known - 1, known], 0, count - 1))
    columns = every.actual, every.forecast, *(end for ends in every.intervals for end in ends)
    for start in range(0, count * extremes, size := -(-count // _STRETCHES)):
        spill.release()
        for values in (column[start : start + size] for column in columns):
            ends = np.fmin.reduce(values), np.fmax.reduce(values)
            found.append([start + (values == end).argmax() for end in ends])
    return np.unique(np.concatenate(found))


def _finding(shown: Forecasts, levels: list[float], binary: bool) -> str:
    errors, judged = np.empty(len(shown.time)), 0
    for own in spill.each(lambda a, b: np.abs(a - b), shown.actual, shown.forecast):
        own = own[~np.isnan(own)]
        errors[judged : judged + len(own)], judged = own, judged + len(own)
    if not (errors := errors[:judged]).size:
        return "There are too few complete rows to judge a forecast by."
    if binary:
        return f"The likelier outcome came true in {np.mean(errors < 0.5):.1%} of the rows."
    usual = short(np.median(errors, overwrite_input=True))
    text = f"Half of the forecasts were within {usual} of the actual value."
    columns = shown.actual, *(shown.intervals[0] if levels else ())
    if levels and (judged := spill.count(lambda y, low, _: ~np.isnan(y - low), *columns)):
        held = spill.count(lambda y, low, high: (low <= y) & (y <= high), *columns) / judged
        text += f" The {levels[0]:g}% interval held it in {held:.1%} of them."
    return text
