"""The paths of the coefficients that changed most."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import counted, shortened
from jwerm.report.charts.run import LONGEST_NAME, Run
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_coefficient
from jwerm.report.plots.style import BLUE, RED, Mark, short, usual_range

MOST = 6


def chart(run: Run) -> Chart | None:
    found, trail = run.found, run.trail
    own, baseline = trail.coefficients, trail.baseline_coefficients
    if own is None or baseline is None:
        return None
    change = np.append(-1, _change(own[:, 1:] * trail.feature_scale))
    drawn = np.isfinite(own).sum(axis=0) > 0
    drawn[0] &= found.recipe.model.intercept
    order = np.argsort(-change, kind="stable")
    if not (shown := order[drawn[order]][:MOST]).size:
        return None
    names = ["Intercept", *(shortened(name, LONGEST_NAME) for name in found.schema.labels)]
    panels = [
        Panel(
            names[j],
            partial(draw_coefficient, time=trail.mark_time, own=own[:, j], baseline=baseline[:, j]),
            170,
            run.time_label,
        )
        for j in shown
    ]

    loss = found.recipe.loss
    reading = (
        f"A coefficient is the change in {loss.score_unit} for one unit more of its "
        "feature, with the others held fixed; it need not be a cause. Where the two lines part, "
        "recent rows disagree with the long run. The first fits, on few rows, may be off the scale."
    )
    reading += " The intercept is the level when every feature is zero." * (0 in shown)
    if np.isnan(own[len(own) // 2 :, shown]).any():
        reading += " In the gaps, the fits in use did not determine it."
    if separate := found.schema.count > 1 and not found.timeline.pooled:
        reading += f" Each {run.kind} has its own; these are their medians."
    if hidden := found.schema.width - int(np.count_nonzero(shown)):
        reading += (
            " These coefficients changed most for their noise, which alone does not prove drift. "
            f"Not shown: {counted(hidden, 'feature')}."
        )
    first = int(shown[0])
    last = np.flatnonzero(~np.isnan(own[:, first]))[-1]
    subject = f"coefficient of {names[first]}" if first else "intercept"
    if found.schema.width > 1 and first > 0:
        subject += ", which changed most,"
    verb = "ends at" if last == len(own) - 1 else "was last"
    finding = f"The {subject} {verb} {short(own[last, first])}"
    if not np.isnan(full := baseline[last, first]):
        finding += f", against {short(full)} with full history"
    finding += f" (medians over all {found.schema.count:,})" * separate
    legend = [Mark("With the chosen memory", "line", BLUE), Mark("Full history", "dashes", RED)]
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    return Chart("Coefficients over time", f"{finding}.", reading, panels, legend, across)


def _change(effects: Reals) -> Reals:
    """How far each column's path ranges, in multiples of its noise.

    An effect is a coefficient times its feature's standard deviation, so units do not matter.
    Noise shows in the steps from one mark to the next, which a drift hardly enlarges.
    """
    if not effects.size:
        return np.zeros(0)
    ranges, noise = np.array([_range_and_noise(path) for path in effects.T]).T
    if not noise.any():
        return ranges
    # A rare feature's path is level between its few rows, and would pass for a precise one.
    return ranges / np.maximum(noise, np.median(noise[noise > 0]))


def _range_and_noise(path: Reals) -> tuple[float, float]:
    """The standard deviation and the root mean square step, without the first or wild fits."""
    path = path[np.isfinite(path)]
    path = path[len(path) // 12 :]
    low, high = usual_range(path, 0.02, 3)
    path = path[(low <= path) & (path <= high)]
    if len(path) < 2:
        return 0.0, 0.0
    return float(path.std()), float(np.sqrt(np.mean(np.diff(path) ** 2)))
