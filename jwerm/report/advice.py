"""What the verdict concludes: whether the forecast won, whether forgetting helps, and why."""

import numpy as np

from jwerm.common.durations import roughly
from jwerm.common.text import counted
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import NOTABLE
from jwerm.evaluation.sources import NOTABLE_SHARE, is_mostly_nonlinear
from jwerm.online.families.families import GRID
from jwerm.report.changes import on_changes
from jwerm.report.phrases import compared, is_same, percent, ranged

AFFORDABLE = 0.02
"""A slower cadence may add this share to the loss."""


def advice(findings: Findings) -> list[str]:
    """Give the headline, a sentence on the memory, and then whatever else applies."""
    sentences = [
        _headline(findings),
        _on_memory(findings),
        _on_full_history(findings),
        f"At 95% confidence, the gain over full history {ranged(findings.gains.baseline)}.",
        _on_sources(findings),
        _on_current(findings),
        _on_naive_shares(findings),
        _on_single_fit(findings) if findings.gains.forgetting_helps else _on_other_cause(findings),
        on_changes(findings),
    ]
    return [sentence for sentence in sentences if sentence]


def on_retraining(findings: Findings) -> str | None:
    """Say how often to retrain, in words that introduce the table of cadences."""
    table = findings.retraining
    if table is None or len(table.every) < 2:
        return None
    best = table.loss.min(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        costs = np.nan_to_num(best / best[0], nan=1) - 1
    too_costly = np.flatnonzero(costs > AFFORDABLE)
    slowest = too_costly[0] - 1 if too_costly.size else len(costs) - 1
    unit = "" if findings.timeline.refit_every.is_time else " steps"
    own = f"every {table.cadences[0]}{unit}"
    if slowest:
        text = (
            f"Retraining every {table.cadences[slowest]}{unit} would have cost at most "
            f"{AFFORDABLE:.0%} more than {own}."
        )
    else:
        text = f"Retrain at least {own}: half as often would have cost {percent(costs[1])} more."
    rows = counted(table.rows, "row")
    return f"{text} That is with each cadence's best memory in hindsight, on {rows}:"


def _headline(findings: Findings) -> str:
    """Compare the forecast with the strongest baseline, on all the scored rows."""
    score, strongest = findings.recipe.score, findings.strongest
    own, other = findings.losses.forecast, findings.losses.baselines[strongest]
    name = f"{findings.baseline_names[strongest]}, the strongest baseline"
    if findings.is_exact and not findings.has_outliers:
        return f"The forecast had the same {score} as full history, which is none."
    if own <= other or is_same(own, other):
        return f"The forecast had {compared(own, other, name, score)}."
    verb = "narrowly loses" if own < (1 + NOTABLE) * other else "loses"
    return f"The forecast {verb} to {name}: it had {compared(own, other, 'that', score)}."


def _on_memory(findings: Findings) -> str:
    if not findings.recipe.forgets:
        return "No scheme of this grid forgets, so nothing can be said of forgetting."
    if not findings.gains.forgetting_helps:
        if findings.gains.remembering.is_supported and is_mostly_nonlinear(findings.sources):
            return "Short memories gain here, but a richer model gains without forgetting."
        if findings.may_gain:
            return "The data do not show that forgetting helps, nor rule it out."
        return "Forgetting does not help here: remember everything."

    subject, _ = findings.recipe.rule.wording
    if findings.has_many_memories:
        subject = f"in the median series {subject}"
    half_life = findings.half_life
    if half_life >= findings.steps and findings.shares.last_value > 0.5:
        return (
            "Forgetting helps, but only in that the last value does; give it to the model as a lag."
        )
    if half_life >= findings.steps:
        return f"Forgetting has helped at times, but at present {subject} remembers everything."
    length = findings.steps_in_words(half_life)
    if findings.half_life_duration is not None:
        length += f" ({roughly(findings.half_life_duration.total_seconds())})"
    n_eff = min(1 / np.tanh(np.log(2) / 2 / max(half_life, 1e-3)), findings.steps)
    return (
        f"Forgetting helps: {subject} has a half-life of about {length}, "
        f"and so remembers as much as a window of {n_eff:,.0f}."
    )


def _on_full_history(findings: Findings) -> str | None:
    """Compare the forecast with full history on the ordinary rows, unless the headline has."""
    if findings.strongest == "full history" and not findings.has_outliers:
        return None
    score, own = findings.recipe.score, findings.ordinary.forecast
    if findings.is_exact:
        outcome = f"the same {score} as full history"
    else:
        outcome = compared(own, findings.full_history_loss, "full history", score)
    if findings.has_outliers:
        return f"Without the rows that were set aside, the forecast had {outcome}."
    return f"The forecast had {outcome}."


def _on_sources(findings: Findings) -> str | None:
    """Name the main cause of a clear gain, and what would give a user's own model the same."""
    gain = findings.gains.baseline
    if findings.recipe.families is None or not gain.is_supported or gain.estimate < NOTABLE:
        return None
    lag = (
        f"lags of the target, such as {findings.season}"
        if findings.season
        else "a lag of the target"
    )
    causes = {
        "shrinkage": "shrinking noisy slopes, so penalise your model or drop features",
        "persistence": f"errors that persist, so give your model {lag}",
        "drift": "coefficients that drift, so let your model forget faster",
        "nonlinearity": "curves or interactions, so use a richer model",
    }
    losses = findings.ordinary
    if findings.timeline.pooled and losses.baselines["mean"] < np.nanmin(losses.schemes):
        causes["shrinkage"] = "series that differ in level, so give each a level of its own"
    if not findings.recipe.families.is_nonlinear:
        causes["drift"] += ", or try a richer model, for a curve can look like drift"
    main = max(causes, key=findings.sources.__getitem__)
    share = findings.sources[main] / gain.estimate
    part = "Nearly all" if share >= 0.9 else "Most" if share > 0.5 else "The largest part"
    return f"{part} of that gain comes from {causes[main]}."


def _on_current(findings: Findings) -> str | None:
    if not findings.current:
        return None
    losses, gain, name = findings.ordinary, findings.gains.current, f"your {findings.current}"
    outcome = compared(losses.forecast, losses.current, name, findings.recipe.score)
    text = f"It had {outcome}; that gain {ranged(gain)}"
    if gain.is_supported:
        return f"{text}."
    if gain.high < 0:
        return f"{text}, so keep your {findings.current}."
    return f"{text}, so the data do not show that a switch pays."


def _on_naive_shares(findings: Findings) -> str | None:
    families = dict(zip(findings.experts.family, findings.experts.share, strict=True))
    grid, within = families[GRID], findings.shares
    shares = {
        "the last value": grid * within.last_value,
        "the running mean": grid * within.mean,
        "seasonal naive": grid * within.seasonal,
    }
    parts = [f"{share:.0%} {name}" for name, share in shares.items() if share >= NOTABLE_SHARE]
    return f"The latest forecast is {' and '.join(parts)}." if parts else None


def _on_single_fit(findings: Findings) -> str:
    """Name a whole scheme, for the mix's half-life may need a penalty or other schemes to work."""
    losses = findings.ordinary.schemes
    best, label = findings.best_in_hindsight
    if not losses[best] < (1 - NOTABLE) * losses[findings.recipe.remembering].min():
        return "No single scheme of the grid beat full history by 1%."
    return f"For a single fit, the best in hindsight was {label}."


def _on_other_cause(findings: Findings) -> str | None:
    """Explain a gain over full history that forgetting does not."""
    gains = findings.gains
    if not gains.baseline.is_supported or findings.recipe.families:
        return None
    if gains.alone and not gains.alone.is_supported:
        return "No short memory beat the long ones alone: that gain may come from averaging."
    if not gains.is_memory and findings.season is not None:
        cause = f"the season, which a lag of {findings.season} would give the model"
    elif gains.remembering.estimate >= gains.baseline.estimate / 2:
        return None
    elif findings.recipe.is_least_squares:
        cause = "the choice of penalty, or the running mean"
    else:
        cause = "the model's settings or the mix's caution"
    return f"That gain came from {cause}, not from forgetting."
