"""The forecast's running gain over each baseline."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.report.charts.view import ResultView
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_gain

PARTS = 10
ABRUPT = 0.5
"""A larger share of the gain, made within one of the parts, is worth a remark."""


def chart(view: ResultView) -> Chart:
    findings, trail = view.findings, view.trail
    names = {"baseline": "full history", "last_value": "repeating the last value"}
    if findings.strongest in ("mean", "seasonal"):
        names[findings.strongest] = findings.baseline_names[findings.strongest]
    if findings.current:
        names["current"] = f"your {findings.current}"
    panels = []
    for key, name in names.items():
        saved, total = _saved(view, key).cumsum(), trail.losses[key].sum()
        gain, unit = (100 * saved / total, "%") if total > 0 else (saved, "")
        draw = partial(draw_gain, time=trail.loss_time, gain=gain, unit=unit)
        panels.append(Panel(f"Over {name}", draw, 190, view.time_label))
    reading = (
        f"The {findings.recipe.score} that the forecast had saved up to each time, as a share of "
        "that alternative's total, so each line ends at the overall gain. It rises while the "
        "forecast is the better and falls while it is the worse. Each plot has its own scale."
    )
    if findings.has_outliers:
        reading += " Rows with outliers are left out."
    finding = _finding(view, _saved(view, "baseline"))
    across = 3 if len(panels) == 3 else 2
    return Chart(
        "When the forecast gained, and when it lost", finding, reading, panels, across=across
    )


def _saved(view: ResultView, key: str) -> Reals:
    """Give what the forecast saved on a baseline in each bin, or zeros if it is all rounding."""
    theirs = view.trail.losses[key]
    saved = theirs - view.trail.losses["forecast"]
    exact = key == "baseline" and view.findings.is_exact
    return np.zeros_like(saved) if exact or np.abs(saved).sum() <= 1e-9 * theirs.sum() else saved


def _finding(view: ResultView, saved: Reals) -> str:
    if not saved.any():
        return "The forecast and full history were level throughout."
    parts = np.array_split(np.arange(len(saved)), min(PARTS, len(saved)))
    sums = np.array([saved[part].sum() for part in parts])
    text = f"The forecast beat full history in {np.sum(sums > 0)} of {len(parts)} equal periods"
    level = int(np.sum(sums == 0))
    text += f", and was level with it in {level}." if level else "."
    overall = view.findings.gains.baseline
    if not overall.is_supported:
        return f"{text} The difference could be chance." if overall.high >= 0 else text
    if len(parts) == PARTS and sums.max() > ABRUPT * sums.sum():
        period = view.period(view.trail.loss_time[parts[sums.argmax()]])
        period = period.replace("-", "\N{NON-BREAKING HYPHEN}")
        text += f" Most of the gain came in one of them, from {period}."
    return text
