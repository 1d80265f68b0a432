"""Error against memory, and the chosen memory over time."""

from functools import partial
from itertools import cycle

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals
from jwerm.common.text import counted
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import NOTABLE
from jwerm.report import names
from jwerm.report.charts.view import ResultView
from jwerm.report.phrases import compared, heading
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_share
from jwerm.report.plots.memory import FAMILY_COLOURS, SchemeLosses, draw_errors, draw_path
from jwerm.report.plots.style import BLUE, FAINT, INK, ORANGE, PALE_BLUES, RED, Mark, short

ROUNDING = 1e6
"""One exact fit's loss may be so many times another's."""
HALF_LIFE = "Half-life"


def errors(view: ResultView) -> Chart:
    """Chart each scheme's loss against its memory."""
    findings, schemes = view.findings, view.result.schemes
    loss, near_best = schemes.ordinary_loss, view.result.near_best
    forecast, baseline = findings.ordinary.forecast, findings.full_history_loss
    memory, measure, memory_unit = _memories(view)
    is_exact = findings.is_exact or baseline == 0
    if is_exact:  # Of the exact fits, the best is the one that remembers most.
        loss = np.where(loss <= ROUNDING * baseline, 0, loss)
        near_best = loss == 0
        best = np.lexsort((-memory, loss))[0]
        forecast = baseline = 0
        factor, unit = 1, ""
    else:
        best = np.nanargmin(loss)
        factor, unit = 100 / baseline, "%"
    families = list(dict.fromkeys(schemes.family[memory < np.inf].tolist()))
    family = np.array([families.index(name) if name in families else 0 for name in schemes.family])
    shown = SchemeLosses(memory, loss * factor, family, near_best, int(best))
    forecast_line, baseline_line = forecast * factor, baseline * factor

    title = heading(findings.recipe.score).capitalize()
    if findings.has_outliers:
        title += " without outliers"
    if not is_exact:
        title += ", as a share of full history's"
    if shown.is_logarithmic(forecast_line, baseline_line):
        title += " (logarithmic scale)"
    draw = partial(
        draw_errors, errors=shown, forecast=forecast_line, baseline=baseline_line, unit=unit
    )
    panel = Panel(title, draw, 250, f"{measure}, in {memory_unit}")

    reading = (
        "Each point is one model, with one memory kept for the whole history: lower is better, and "
        "further right remembers more. Nobody could have known the best one at the start. "
        "The solid level is what the forecast reached without hindsight."
    )
    if findings.gains.forgetting_helps and (near_best & (memory == np.inf)).any():
        reading += (
            f" The rings allow for comparing {len(schemes):,} models at once, so they are more "
            "cautious than the verdict's one comparison."
        )
    low, high = shown.limits(forecast_line, baseline_line)
    if beyond := int(np.sum(shown.loss > high + 0.06 * (high - low))):
        reading += f" Above the top of the scale: {counted(beyond, 'model')}"
        worst = 0 if is_exact else float(np.nanmax(loss)) / baseline
        if worst > 2:
            reading += f", with up to {short(worst)} times full history's error"
        reading += "."
    if measure == HALF_LIFE and set(families) - {"exponential"}:
        reading += " Other kinds of scheme stand at the half-life that draws on as many rows."

    if is_exact:
        finding = "Full history fits the target exactly, so no memory can do better."
    else:
        finding = _on_best(view, shown)
        if forecast < (1 - NOTABLE) * np.nanmin(loss):
            limit = "these models" if view.findings.recipe.families else "one model"
            finding += f" The forecast did better still, for it was not tied to {limit}."
    legend = _errors_legend(shown, families)
    return Chart("Which memory would have done best", finding, reading, [panel], legend)


def _errors_legend(shown: SchemeLosses, families: list[str]) -> list[Mark]:
    legend = [
        Mark("Forecast", "line", BLUE),
        Mark("Full history", "dashes", RED),
        Mark("Best in hindsight", "diamond", ORANGE),
    ]
    if shown.near_best.sum() > 1:
        legend.append(Mark("As good, within chance", "ring", INK))
    has_settings = len(shown.leading) < len(shown.loss)
    labels = families
    if len(families) <= 1:
        labels = ["Best setting at each memory" if has_settings else "Model"]
    for name, colour in zip(labels, cycle(FAMILY_COLOURS)):
        legend.append(Mark(name.capitalize(), "dot", colour))
    if has_settings:
        legend.append(Mark("Other settings", "dot", FAINT))
    return legend


def _memories(view: ResultView) -> tuple[Reals, str, str]:
    """Give the schemes' memories, the name of that measure, and its unit.

    A grid of windows, or of durations, is shown in its own terms.
    """
    schemes, step = view.result.schemes, view.findings.step
    forgets = schemes[schemes.memory < np.inf]
    if len(set(forgets.family)) == len(set(forgets.unit)) == 1:
        family, unit = forgets.family[0], forgets.unit[0]
        if family == "window":
            return np.nan_to_num(schemes.window, nan=np.inf, posinf=np.inf), "Window", unit
        if family == "exponential" and unit == "days":
            days = np.nan_to_num(schemes.half_life, nan=np.inf, posinf=np.inf)
            return days, HALF_LIFE, "days"
    return schemes.memory, HALF_LIFE, f"{step}s"


def _on_best(view: ResultView, shown: SchemeLosses) -> str:
    findings, best = view.findings, view.result.schemes[shown.best]
    outcome = names.scheme(findings, shown.best)
    if best["label"] != "full history":
        baseline, score = findings.full_history_loss, findings.recipe.score
        outcome += f". It had {compared(best['ordinary_loss'], baseline, 'full history', score)}"
    if len(findings.schemes) == 1:
        return f"The one model tried {outcome}."
    text = f"In hindsight, the best single model {outcome}."
    others = int(shown.near_best.sum()) - 1
    if others < 1:
        return f"{text} Every other one was measurably worse."
    return f"{text} Allowing for chance, {counted(others, 'other')} may be as good."


def path(view: ResultView) -> Chart | None:
    """Chart the half-life behind the forecasts through time."""
    findings, quartiles = view.findings, view.memory(view.trail.half_life)
    lower, median, upper = quartiles.T
    is_known = ~np.isnan(median)
    if not is_known.any():
        return None

    separate = findings.has_many_memories
    legend = [Mark("Typical series" if separate else "Half-life in use", "line", BLUE)]
    reading = (
        "The half-life is the age at which a row counts half as much as the newest. It was chosen "
        "at each time from the errors known by then. "
        "A drop means that older rows had become misleading; at “all”, the half-life is longer "
        "than the data."
    )
    if not is_known[is_known.argmax() :].all():
        reading += " In the gaps, the forecast was the last value alone."
    if (lower < upper).any():
        whose = "series" if separate else "mix"
        legend.append(Mark(f"Middle half of the {whose}", "band", PALE_BLUES[0]))
        if not separate:
            reading += " Where the band is wide, many memories did about equally well."
    finding = _on_path(findings, median[is_known])
    return Chart(
        "How far back the forecast looked", finding, reading, _path_panels(view, quartiles), legend
    )


def _path_panels(view: ResultView, quartiles: Float[np.ndarray, "marks 3"]) -> list[Panel]:
    """Draw the half-life, and below it the last value's share if that is worth showing."""
    time = view.trail.mark_time
    title = f"Half-life, in {view.findings.step}s"
    if view.seconds:
        title += " and in calendar time"
    draw = partial(draw_path, time=time, quartiles=quartiles, seconds=view.seconds)
    panel = Panel(title, draw, 240, view.time_label, right=80 if view.seconds else 12)
    share = np.nan_to_num(view.trail.last_value_share)
    if share.mean() < 0.02:
        return [panel]
    of_share = panel._replace(
        title="Share of the forecast that simply repeats the last value",
        draw=partial(draw_share, time=time, share=share),
        height=100,
    )
    return [panel._replace(below=""), of_share]


def _on_path(findings: Findings, medians: Reals) -> str:
    def in_words(steps: float) -> str:
        return findings.steps_in_words(steps) if steps < findings.steps else "the whole history"

    low, high = np.quantile(medians, [0.1, 0.9], method="nearest")
    least, most, end = in_words(low), in_words(high), in_words(findings.half_life)
    if low != high:
        text = f"lay between {least} and {most}. At the end it is {end}."
    elif least != end:
        text = f"was {least}. At the end it is {end}."
    else:
        text = f"was {least}, as it is at the end."
    if not findings.gains.forgetting_helps and low < np.inf:
        text += " The data do not show that forgetting helps, so these moves may be chance."
    return f"Most of the time the half-life {text}"
