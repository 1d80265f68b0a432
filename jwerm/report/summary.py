"""The key figures at the head of the report, and the settings at its foot."""

import math
import re
from typing import NamedTuple

import jwerm
from jwerm.common.text import counted
from jwerm.online.timeline import GROWING, Offset
from jwerm.report.charts import columns
from jwerm.report.charts.view import ROW, ResultView
from jwerm.report.phrases import amount, percent, relative


class KeyFigure(NamedTuple):
    label: str
    value: str
    detail: str


def span(view: ResultView) -> list[str]:
    """Say how many rows there were, and over what period if they had times."""
    text = counted(len(view.result.forecast), "row")
    if (count := view.findings.schema.count) > 1:
        text += f" of {count:,} {view.findings.kinds}"
    if view.time_label == ROW:
        return [text]
    period = view.period(view.trail.time)
    return [text, period if view.has_dates else f"time {period}"]


def key_figures(view: ResultView) -> list[KeyFigure]:
    findings = view.findings
    losses, error = findings.losses, str(findings.recipe.score)
    titles = {
        "last value": "the last value",
        "mean": "the average so far",
        "seasonal": "seasonal naive",
    }
    strongest, is_exact = findings.strongest, findings.is_exact and not findings.has_outliers
    change = "the same" if is_exact else relative(losses.forecast, losses.baselines[strongest])
    strongest = "full history" if is_exact else strongest
    figures = [_miss(view), KeyFigure(f"Against {titles.get(strongest, strongest)}", change, error)]
    if findings.current:
        change = relative(losses.forecast, losses.current)
        figures.append(KeyFigure(f"Against your {findings.current}", change, error))
    if levels := [level for level, share in findings.coverage.items() if not math.isnan(share)]:
        level = max(levels)
        share = findings.coverage[level]
        figures.append(
            KeyFigure(f"The {level:g}% intervals held", f"{share:.1%}", "of the actual values")
        )
    checked = KeyFigure("Forecasts checked", f"{losses.rows:,}", "against what then happened")
    return [*figures, checked][:4]


def _miss(view: ResultView) -> KeyFigure:
    """Give the mean absolute error, also as a share of the targets if none is negative."""
    result = view.result
    misses = columns.misses(view.trail.target, result.forecast, result.scored)
    if view.findings.recipe.loss.predicts_probability:
        right = percent(misses.under_half / misses.rows)
        return KeyFigure("Likelier outcome came true", right, "of the time")
    mean = amount(misses.total / misses.rows)
    if misses.negative or not misses.targets:
        return KeyFigure("Average miss", mean, "above or below the actual value")
    share = percent(misses.total / misses.targets)
    return KeyFigure("Average miss", share, f"of the average actual value, or {mean}")


def settings(view: ResultView) -> list[tuple[str, str]]:
    """Give the name and the value of each setting that applies to the run."""
    findings = view.findings
    recipe, timeline = findings.recipe, findings.timeline
    every = timeline.refit_every

    def length(value: Offset) -> str:
        return str(value) if value.is_time else counted(str(value), findings.step)

    families = recipe.families_on(timeline)
    is_unseeded = recipe.model.has_coefficients and not recipe.model.keeps_objects
    is_unseeded &= not (families and families.is_nonlinear)
    model = "pooled" if timeline.pooled else "a model each"
    memory = "a shared memory" if timeline.shared else "a memory each"
    rows = {
        "Schemes": recipe.title or spelt(recipe.weights),
        "Model of the schemes" if families else "Model": spelt(recipe.model),
        "Families in the mix": ", ".join(families.names) if families else None,
        "Best scheme in hindsight": findings.best_in_hindsight[1],
        "Loss in training": recipe.loss.name,
        "Loss in scoring": recipe.score.name,
        "Selection": str(recipe.rule),
        "Delay": length(timeline.delay),
        "Refit every": "auto" if every == GROWING else length(every),
        "Series": f"{model}, {memory}" if findings.schema.count > 1 else None,
        "Interval levels": ", ".join(f"{level:g}" for level in recipe.levels),
        "Current setting": findings.current,
        "Row weights": ", ".join(findings.schema.weighted),
        "Most rows in a fit": recipe.max_rows,
        "Seed": None if is_unseeded else ", ".join(map(str, recipe.seeds)),
        "Engine": findings.engine,
        "Version": f"jwerm {jwerm.__version__}",
    }
    return [(name, str(value)) for name, value in rows.items() if value]


def spelt(setting: object) -> str:
    """Spell a setting on one line, without any function's address, which differs between runs."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(setting).split()))
