"""Error against memory, and the chosen memory over time."""

from functools import partial

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.text import counted
from jwerm.report.charts.run import Run
from jwerm.report.plots.chart import Chart, Panel
from jwerm.report.plots.course import draw_share
from jwerm.report.plots.memory import FAMILY_COLOURS, Errors, draw_errors, draw_path
from jwerm.report.plots.style import BLUE, FAINT, INK, ORANGE, PALE_BLUES, RED, Mark, short
from jwerm.report.verdict import NOTABLE, compared, heading

ROUNDING = 1e6
"""One exact fit's loss may be so many times another's."""
HALF_LIFE = "Half-life"


def errors(run: Run) -> Chart:
    found, schemes = run.found, run.result.schemes
    loss, forecast = schemes.ordinary_loss, found.ordinary.forecast
    baseline = found.full_history
    exact = found.is_exact or baseline == 0
    factor, unit = (1, "") if exact else (100 / baseline, "%")
    memory, measure, counts = _memories(run)
    forgets = schemes.family[memory < np.inf].tolist()
    families = list(dict.fromkeys(forgets)) or [""]
    family = np.array([families.index(f) if f in families else 0 for f in schemes.family])
    near_best, best = run.result.near_best, np.nanargmin(loss)
    if exact:
        loss = np.where(loss <= ROUNDING * baseline, 0, loss)
        near_best, best, forecast, baseline = loss == 0, np.lexsort((-memory, loss))[0], 0, 0
    shown = Errors(memory, loss * factor, family, near_best, int(best))
    levels = forecast * factor, baseline * factor

    title = heading(found.recipe.score).capitalize()
    title += " on ordinary rows" * found.has_wild_rows
    title += ", as a share of full history's" * (not exact)
    title += " (logarithmic scale)" * shown.is_logarithmic(*levels)
    draw = partial(draw_errors, errors=shown, forecast=levels[0], baseline=levels[1], unit=unit)

    varied = len(shown.leading) < len(schemes)
    names = (
        families if len(families) > 1 else ["Best setting at each memory" if varied else "Scheme"]
    )
    legend = [Mark("Forecast", "line", BLUE), Mark("Full history", "dashes", RED)]
    legend += [Mark("Best in hindsight", "diamond", ORANGE)]
    legend += [Mark("Cannot be told from it", "ring", INK)] * bool(shown.near_best.sum() > 1)
    legend += [Mark(n.capitalize(), "dot", FAMILY_COLOURS[k % 4]) for k, n in enumerate(names)]
    legend += [Mark("Other settings", "dot", FAINT)] * varied

    reading = (
        "Each point is one scheme, kept for the whole history: lower is better, and further right "
        "remembers more. This is hindsight, for nobody could have known the best one at the start. "
        "The solid level is what the forecast reached without it."
    )
    if found.gains.forgetting_helps and (near_best & (memory == np.inf)).any():
        reading += (
            f" The rings allow for comparing {len(schemes):,} schemes at once, so they are more "
            "cautious than the verdict's one comparison."
        )
    low, high = shown.limits(*levels)
    if beyond := int(np.sum(shown.loss > high + 0.06 * (high - low))):
        reading += f" Above the top of the scale: {counted(beyond, 'scheme')}"
        worst = 0 if exact else float(np.nanmax(loss)) / baseline
        reading += f", with up to {short(worst)} times full history's error" * (worst > 2)
        reading += "."
    if measure == HALF_LIFE and set(forgets) - {"exponential"}:
        reading += " Other kinds of scheme stand at the half-life that draws on as many rows."
    finding = _best(run, shown, baseline, exact)
    if not exact and forecast < (1 - NOTABLE) * np.nanmin(loss):
        finding += " The forecast did better still, for it was not tied to one scheme."
    panel = Panel(title, draw, 250, f"{measure}, in {counts}")
    return Chart("Error against memory", finding, reading, [panel], legend)


def _memories(run: Run) -> tuple[Reals, str, str]:
    """With their name and unit. A grid of windows, or of durations, is shown in its own terms."""
    schemes, step = run.result.schemes, run.found.step
    forgets = schemes[schemes.memory < np.inf]
    if len(set(forgets.family)) == len(set(forgets.unit)) == 1:
        family, unit = forgets.family[0], forgets.unit[0]
        if family == "window":
            return np.nan_to_num(schemes.window, nan=np.inf, posinf=np.inf), "Window", unit
        if family == "exponential" and unit == "days":
            days = np.nan_to_num(schemes.half_life, nan=np.inf, posinf=np.inf)
            return days, HALF_LIFE, "days"
    return schemes.memory, HALF_LIFE, f"{step}s"


def _best(run: Run, shown: Errors, baseline: float, exact: bool) -> str:
    schemes, what = run.result.schemes, f" {run.found.recipe.score}"
    if exact:
        return "Full history fits the target exactly, so no memory can do better."
    best = shown.best
    label, against = (
        schemes.label[best],
        compared(schemes.ordinary_loss[best], baseline, "full history", what),
    )
    outcome = f", with {against}" * (label != "full history")
    if len(schemes) == 1:
        return f"The one scheme tried was {label}{outcome}."
    text, others = f"In hindsight the best was {label}{outcome}.", int(shown.near_best.sum()) - 1
    if others < 1:
        return f"{text} Every other scheme was measurably worse."
    return f"{text} At 95% confidence, {counted(others, 'other scheme')} cannot be told from it."


def path(run: Run) -> Chart | None:
    found, trail = run.found, run.trail
    known = ~np.isnan(trail.half_life[:, 1])
    if not known.any():
        return None
    time, quartiles = trail.mark_time, run.memory(trail.half_life)
    title = f"Half-life, in {found.step}s" + " and in calendar time" * bool(run.seconds)
    draw = partial(draw_path, time=time, quartiles=quartiles, seconds=run.seconds)
    panels = [Panel(title, draw, 240, run.time_label, 80 if run.seconds else 12)]
    separate = found.has_many_memories
    legend = [Mark("Median series" if separate else "Half-life in use", "line", BLUE)]
    reading = (
        "How far back the forecast looked at each time, chosen from the errors known by then. "
        "A drop means that older rows had become misleading; at “all”, the half-life is longer "
        "than the data."
    )
    if not known[known.argmax() :].all():
        reading += " In the gaps, the forecast was the last value alone."
    if (quartiles[:, 0] < quartiles[:, 2]).any():
        whose = "series" if separate else "mix"
        legend.append(Mark(f"Middle half of the {whose}", "band", PALE_BLUES[0]))
        reading += " Where the band is wide, many memories did about equally well." * (not separate)
    share = np.nan_to_num(trail.last_value_share)
    if share.mean() >= 0.02:
        draw = partial(draw_share, time=time, share=share)
        title = "Share of the forecast that simply repeats the last value"
        panels = [
            panels[0]._replace(below=""),
            panels[0]._replace(title=title, draw=draw, height=100),
        ]

    def said(steps: float) -> str:
        return found.steps_in_words(steps) if steps < found.steps else "the whole history"

    low, high = np.quantile(quartiles[known, 1], [0.1, 0.9], method="nearest")
    usual = f"was {said(low)}" if low == high else f"lay between {said(low)} and {said(high)}"
    finding = f"Most of the time the half-life {usual}"
    end = said(found.half_life)
    finding += ", as it is at the end." if usual == f"was {end}" else f". At the end it is {end}."
    if not found.gains.forgetting_helps and low < np.inf:
        finding += " As no gain from forgetting is proven, these moves may be chance."
    return Chart("Chosen memory over time", finding, reading, panels, legend)
