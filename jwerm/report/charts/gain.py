"""The forecast's running gain over each baseline."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.report.charts.run import Run
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_gain

PARTS = 10
ABRUPT = 0.5
"""A larger share of the gain, made within one of the parts, is worth a remark."""


def chart(run: Run) -> Chart:
    found, losses, time = run.found, run.trail.losses, run.trail.loss_time
    names = {"baseline": "full history", "last_value": "repeating the last value"}
    if found.strongest in ("mean", "seasonal"):
        names[found.strongest] = found.baseline_names[found.strongest]
    names |= {"current": f"your {found.current}"} if found.current else {}
    panels = []
    for key, name in names.items():
        saved, total = _saved(run, key).cumsum(), losses[key].sum()
        gain, unit = (100 * saved / total, "%") if total > 0 else (saved, "")
        draw = partial(draw_gain, time=time, gain=gain, unit=unit)
        panels.append(Panel(f"Over {name}", draw, 190, run.time_label))
    reading = (
        f"The {found.recipe.score} that the forecast had saved up to each time, as a share of that "
        "baseline's total, so each line ends at the overall gain. It rises while the forecast is "
        "the better one and falls while it is the worse. Each plot has its own scale."
    )
    if found.has_wild_rows:
        reading += " Rows that were set aside are left out."
    finding = _finding(run, _saved(run, "baseline"))
    return Chart(
        "Gain over the baselines", finding, reading, panels, across=3 if len(panels) == 3 else 2
    )


def _saved(run: Run, key: str) -> Reals:
    """In each run of time, and nothing if it is all rounding."""
    theirs = run.trail.losses[key]
    saved = theirs - run.trail.losses["forecast"]
    exact = key == "baseline" and run.found.is_exact
    return 0 * saved if exact or np.abs(saved).sum() <= 1e-9 * theirs.sum() else saved


def _finding(run: Run, saved: Reals) -> str:
    if not saved.any():
        return "The forecast and full history were level throughout."
    parts = np.array_split(np.arange(len(saved)), min(PARTS, len(saved)))
    sums = np.array([saved[part].sum() for part in parts])
    text = f"The forecast beat full history in {np.sum(sums > 0)} of {len(parts)} equal periods"
    level = int(np.sum(sums == 0))
    text += f", and was level with it in {level}." if level else "."
    if not run.found.gains.baseline.is_supported:
        return text + " The difference could be chance." * (run.found.gains.baseline.high >= 0)
    if len(parts) == PARTS and sums.max() > ABRUPT * sums.sum():
        period = run.period(run.trail.loss_time[parts[sums.argmax()]])
        period = period.replace("-", "\N{NON-BREAKING HYPHEN}")
        text += f" Most of the gain came in one of them, from {period}."
    return text
