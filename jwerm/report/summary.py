"""The key figures at the head of the report, and the settings at its foot."""

import re
from typing import NamedTuple

import jwerm
from jwerm.common.durations import roughly
from jwerm.common.text import counted, number
from jwerm.online.timeline import GROWING
from jwerm.report.charts.run import ROW, Run
from jwerm.report.verdict import is_same, percent


class KeyFigure(NamedTuple):
    label: str
    value: str
    detail: str


def span(run: Run) -> list[str]:
    text = counted(len(run.result.forecast), "row")
    if (count := run.found.schema.count) > 1:
        text += f" of {count:,} {run.found.kinds}"
    if run.time_label == ROW:
        return [text]
    return [text, "time " * (run.trail.time.dtype.kind != "M") + run.period(run.trail.time)]


def key_figures(run: Run) -> list[KeyFigure]:
    found = run.found
    losses, error = found.losses, str(found.recipe.score)
    # The strongest baseline comes first, and full history is always there.
    second = "last value" if found.strongest == "full history" else "full history"
    titles = {
        "last value": "the last value",
        "mean": "the running mean",
        "seasonal": "seasonal naive",
    }
    figures = [_memory(run)]
    for name in found.strongest, second:
        is_exact = name == "full history" and found.is_exact and not found.has_wild_rows
        change = "the same" if is_exact else _change(losses.forecast, losses.baselines[name])
        figures.append(KeyFigure(f"Against {titles.get(name, name)}", change, error))
    if found.current:
        change = _change(losses.forecast, losses.current)
        figures.append(KeyFigure(f"Against your {found.current}", change, error))
    elif held := [item for item in found.coverage.items() if item[1] >= 0]:
        level, share = max(held)
        figures.append(
            KeyFigure(f"The {level:g}% interval held", f"{share:.1%}", "of the actual values")
        )
    else:
        figures.append(
            KeyFigure("Forecasts checked", f"{found.losses.rows:,}", "with no look-ahead")
        )
    return figures


def _memory(run: Run) -> KeyFigure:
    """A half-life is advice only where forgetting was shown to help."""
    found = run.found
    if not found.recipe.forgets:
        return KeyFigure("Gain from forgetting", "untested", "no scheme forgets")
    if not found.gains.forgetting_helps:
        said = (
            ("unproven", "too uncertain to tell") if found.may_gain else ("none", "keep all rows")
        )
        return KeyFigure("Gain from forgetting", *said)
    if found.half_life >= found.steps:
        return KeyFigure("Memory at present", "everything", "forgetting has helped at times")
    duration = found.half_life_duration
    detail = f"about {roughly(duration.total_seconds())}" if duration else "when a row counts half"
    return KeyFigure("Half-life at present", found.steps_in_words(found.half_life), detail)


def _change(loss: float, other: float) -> str:
    if is_same(loss, other):
        return "the same"
    if other == 0 or loss > 1000 * other:
        return "far more"
    if loss > 3 * other:
        return f"{number(loss / other)} times"
    amount = ">99.9%" if loss < 0.001 * other else percent(abs(loss / other - 1))
    return f"{amount} {'less' if loss < other else 'more'}"


def settings(run: Run) -> list[tuple[str, str]]:
    found, recipe, timeline = run.found, run.found.recipe, run.found.timeline
    every = timeline.refit_every

    def length(value: object, is_time: bool) -> str:
        return str(value) if is_time else counted(str(value), found.step)

    rows = {
        "Schemes": recipe.title or _spelt(recipe.weights),
        "Model": _spelt(recipe.model),
        "Loss in training": recipe.loss.name,
        "Loss in scoring": recipe.score.name,
        "Selection": str(recipe.rule),
        "Delay": length(timeline.delay, timeline.delay.is_time),
        "Refit every": "auto" if every == GROWING else length(every, every.is_time),
        "Series": found.schema.count > 1
        and f"{'pooled' if timeline.pooled else 'a model each'}, "
        f"{'a shared memory' if timeline.shared else 'a memory each'}",
        "Interval levels": ", ".join(f"{level:g}" for level in recipe.levels),
        "Current setting": found.current,
        "Row weights": ", ".join(found.schema.weighted),
        "Most rows in a fit": recipe.max_rows,
        "Seed": not recipe.model.has_coefficients and ", ".join(map(str, recipe.seeds)),
        "Engine": found.engine,
        "Version": f"jwerm {jwerm.__version__}",
    }
    return [(name, str(value)) for name, value in rows.items() if value]


def _spelt(setting: object) -> str:
    """Without the address of a function, which differs from run to run."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(setting).split()))
