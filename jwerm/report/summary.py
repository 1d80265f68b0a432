"""The key figures at the head of the report, and the settings at its foot."""

import math
import re
from typing import NamedTuple

import jwerm
from jwerm.common.durations import roughly
from jwerm.common.text import counted, number
from jwerm.online.timeline import GROWING, Offset
from jwerm.report.charts.view import ROW, ResultView
from jwerm.report.phrases import is_same, percent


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
    # The strongest baseline comes first, and full history is always there.
    second = "last value" if findings.strongest == "full history" else "full history"
    titles = {
        "last value": "the last value",
        "mean": "the running mean",
        "seasonal": "seasonal naive",
    }
    figures = [_memory(view)]
    for name in findings.strongest, second:
        is_exact = name == "full history" and findings.is_exact and not findings.has_outliers
        change = "the same" if is_exact else _change(losses.forecast, losses.baselines[name])
        figures.append(KeyFigure(f"Against {titles.get(name, name)}", change, error))
    if findings.current:
        change = _change(losses.forecast, losses.current)
        figures.append(KeyFigure(f"Against your {findings.current}", change, error))
    elif levels := [level for level, share in findings.coverage.items() if not math.isnan(share)]:
        level = max(levels)
        share = findings.coverage[level]
        figures.append(
            KeyFigure(f"The {level:g}% interval held", f"{share:.1%}", "of the actual values")
        )
    else:
        figures.append(
            KeyFigure("Forecasts checked", f"{findings.losses.rows:,}", "with no look-ahead")
        )
    return figures


def _memory(view: ResultView) -> KeyFigure:
    """Give the half-life only where forgetting was shown to help."""
    findings = view.findings
    if not findings.recipe.forgets:
        return KeyFigure("Gain from forgetting", "untested", "no scheme forgets")
    if not findings.gains.forgetting_helps:
        if findings.may_gain:
            return KeyFigure("Gain from forgetting", "unproven", "too uncertain to tell")
        return KeyFigure("Gain from forgetting", "none", "keep all rows")
    if findings.half_life >= findings.steps:
        return KeyFigure("Memory at present", "everything", "forgetting has helped at times")
    duration = findings.half_life_duration
    detail = f"about {roughly(duration.total_seconds())}" if duration else "when a row counts half"
    return KeyFigure("Half-life at present", findings.steps_in_words(findings.half_life), detail)


def _change(loss: float, other: float) -> str:
    if is_same(loss, other):
        return "the same"
    if other == 0 or loss > 1000 * other:
        return "far more"
    if loss > 3 * other:
        return f"{number(loss / other)} times"
    amount = ">99.9%" if loss < 0.001 * other else percent(abs(loss / other - 1))
    return f"{amount} {'less' if loss < other else 'more'}"


def settings(view: ResultView) -> list[tuple[str, str]]:
    """Give the name and the value of each setting that applies to the run."""
    findings = view.findings
    recipe, timeline = findings.recipe, findings.timeline
    every = timeline.refit_every

    def length(value: Offset) -> str:
        return str(value) if value.is_time else counted(str(value), findings.step)

    families = recipe.families_on(timeline)
    is_unseeded = recipe.model.has_coefficients and not (families and families.is_nonlinear)
    model = "pooled" if timeline.pooled else "a model each"
    memory = "a shared memory" if timeline.shared else "a memory each"
    rows = {
        "Schemes": recipe.title or _spelt(recipe.weights),
        "Model of the schemes" if families else "Model": _spelt(recipe.model),
        "Families in the mix": ", ".join(families.names) if families else None,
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


def _spelt(setting: object) -> str:
    """Spell a setting on one line, without any function's address, which differs between runs."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(setting).split()))
