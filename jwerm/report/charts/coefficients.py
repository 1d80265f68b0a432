"""The paths of the coefficients that changed most."""

from functools import partial

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import counted, shortened
from jwerm.report.charts.view import LONGEST_NAME, ResultView
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_coefficient
from jwerm.report.plots.style import BLUE, ORANGE, RED, Mark, short, usual_range

MOST = 6
_INTERCEPT = 0


def chart(view: ResultView) -> Chart | None:
    trail = view.trail
    own, baseline = trail.coefficients, trail.baseline_coefficients
    if own is None or baseline is None:
        return None
    changed, changed_at = _abrupt_changes(view)
    shown = _most_changed(view, own, changed)
    if not shown.size:
        return None
    names = ["Base level", *(shortened(name, LONGEST_NAME) for name in view.findings.schema.labels)]
    panels = []
    for j in shown:
        paths = {"own": own[:, j], "baseline": baseline[:, j]}
        changes = changed_at[changed == j]
        draw = partial(draw_coefficient, time=trail.mark_time, changes=changes, **paths)
        panels.append(Panel(names[j], draw, 170, view.time_label))

    first = int(shown[0])
    name = None if first == _INTERCEPT else names[first]
    finding = _finding(view, name, own[:, first], baseline[:, first])
    legend = [Mark("With the chosen memory", "line", BLUE), Mark("Full history", "dashes", RED)]
    if np.isin(changed, shown).any():
        legend.append(Mark("Abrupt change, in hindsight", "line", ORANGE))
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    reading = _reading(view, own, shown)
    return Chart("Each feature's effect over time", finding, reading, panels, legend, across)


def _abrupt_changes(view: ResultView) -> tuple[Integers, np.ndarray]:
    """Give the coefficient and the time of each. One series' change is none of a median's."""
    changes = view.findings.changes
    count = 0 if _are_medians(view) else None
    return changes.column[:count], changes.table.time[:count]


def _most_changed(
    view: ResultView, paths: Float[np.ndarray, "marks 1+features"], changed: Integers
) -> Integers:
    """Choose the coefficients to draw. The intercept comes last, if there is room for it.

    Those that ``changed`` abruptly have the first claim to a place.
    """
    change = _change(paths[:, 1:] * view.trail.feature_scale)
    order = np.append(1 + np.argsort(-change, kind="stable"), _INTERCEPT)
    is_drawable = np.isfinite(paths).sum(axis=0) > 0
    is_drawable[_INTERCEPT] &= view.findings.recipe.model.intercept
    order = order[is_drawable[order]]
    can_wait = ~np.isin(order, [*order[:1], *changed])
    return order[np.sort(can_wait.argsort(kind="stable")[:MOST])]


def _are_medians(view: ResultView) -> bool:
    return view.findings.schema.count > 1 and not view.findings.timeline.pooled


def _finding(view: ResultView, feature: str | None, own: Reals, baseline: Reals) -> str:
    """Say where the path of one feature's coefficient ends, or with None, the intercept's."""
    schema = view.findings.schema
    subject = "base level" if feature is None else f"effect of {feature}"
    if feature is not None and schema.width > 1:
        subject += ", which changed most,"
    last = np.flatnonzero(~np.isnan(own))[-1]
    verb = "ends at" if last == len(own) - 1 else "was last"
    text = f"The {subject} {verb} {short(own[last])}"
    if not np.isnan(baseline[last]):
        text += f", against {short(baseline[last])} with full history"
    if _are_medians(view):
        text += f" (medians over all {schema.count:,})"
    return f"{text}."


def _reading(view: ResultView, paths: Reals, shown: Integers) -> str:
    unit = view.findings.recipe.loss.score_unit
    text = (
        f"An effect, or coefficient, is the change in {unit} for one unit more of its "
        "feature, with the others held fixed; it need not be a cause. Where the two lines part, "
        "recent rows disagree with the long run. The first fits, on few rows, may be off the scale."
    )
    if _INTERCEPT in shown:
        text += " The base level, or intercept, is the value when every feature is zero."
    if np.isnan(paths[len(paths) // 2 :, shown]).any():
        text += " In the gaps, the fits in use did not determine it."
    if _are_medians(view):
        text += f" Each {view.kind} has its own; these are their medians."
    if hidden := view.findings.schema.width - int(np.count_nonzero(shown != _INTERCEPT)):
        text += (
            " These effects moved most against their noise, which does not prove a real change. "
            f"Not shown: {counted(hidden, 'feature')}."
        )
    return text


def _change(effects: Float[np.ndarray, "marks features"]) -> Float[np.ndarray, " features"]:
    """Measure how far each column's path ranges, in multiples of its noise.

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
    """Give the standard deviation and the root mean square step, without early or outlying fits."""
    path = path[np.isfinite(path)]
    path = path[len(path) // 12 :]
    low, high = usual_range(path, 0.02, 3)
    path = path[(low <= path) & (path <= high)]
    if len(path) < 2:
        return 0.0, 0.0
    return float(path.std()), float(np.sqrt(np.mean(np.diff(path) ** 2)))
