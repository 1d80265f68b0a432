"""What the verdict says of memory: whether forgetting helps, why, and how often to retrain."""

import numpy as np

from jwerm.common.durations import roughly
from jwerm.common.text import counted
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import NOTABLE
from jwerm.evaluation.sources import NOTABLE_SHARE, is_mostly_nonlinear
from jwerm.online.families.families import GRID
from jwerm.report import names
from jwerm.report.phrases import percent

AFFORDABLE = 0.02
"""A slower cadence may add this share to the loss."""
CAUSES = {
    "shrinkage": "damping effects that are mostly noise",
    "persistence": "errors that persist",
    "drift": "relationships that change over time",
    "nonlinearity": "curves or features that act together",
}
"""The sources of a gain, in words."""


def advice(findings: Findings) -> list[str]:
    """Give a sentence on the memory, and then whatever else applies."""
    sentences = [
        _on_memory(findings),
        _on_sources(findings),
        _on_naive_shares(findings),
        _on_single_fit(findings) if findings.gains.forgetting_helps else _on_other_cause(findings),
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
    return f"{text} That takes the best memory in hindsight for each pace of retraining, on {rows}:"


def _on_memory(findings: Findings) -> str:
    if not findings.recipe.forgets:
        return "None of the models tried forgets, so nothing can be said of forgetting."
    if not findings.gains.forgetting_helps:
        if findings.gains.remembering.is_supported and is_mostly_nonlinear(findings.sources):
            return "Short memories gain here, but a richer model gains without forgetting."
        if findings.may_gain:
            return "The data do not show whether it helps to forget old rows."
        return "Forgetting does not help here: remember everything."

    subject = "the typical series" if findings.has_many_memories else "the forecast"
    half_life = findings.half_life
    if half_life >= findings.steps and findings.shares.last_value > 0.5:
        return (
            "Forgetting helps, but only in that the last value does; give it to the model as a lag."
        )
    if half_life >= findings.steps:
        return f"Forgetting has helped at times, but at present {subject} remembers everything."
    n_eff = min(1 / np.tanh(np.log(2) / 2 / max(half_life, 1e-3)), findings.steps)
    window = findings.steps_in_words(n_eff)
    if (duration := findings.half_life_duration) and half_life > 0:
        window = roughly(duration.total_seconds() * n_eff / half_life)
    return (
        f"Forgetting helps: {subject} now remembers about as much as the last {window}, "
        f"which is a half-life of {findings.steps_in_words(half_life)}."
    )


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
    remedies = {
        "shrinkage": "penalise your model or drop features",
        "persistence": f"give your model {lag}",
        "drift": "let your model forget faster",
        "nonlinearity": "use a richer model",
    }
    causes = {name: f"{CAUSES[name]}, so {remedy}" for name, remedy in remedies.items()}
    losses = findings.ordinary
    if findings.timeline.pooled and losses.baselines["mean"] < np.nanmin(losses.schemes):
        causes["shrinkage"] = "series that differ in level, so give each a level of its own"
    if not findings.recipe.families.is_nonlinear:
        causes["drift"] += ", or try a richer model, for a curve can look the same"
    main = max(causes, key=findings.sources.__getitem__)
    share = findings.sources[main] / gain.estimate
    part = "Nearly all" if share >= 0.9 else "Most" if share > 0.5 else "The largest part"
    return f"{part} of the gain over full history comes from {causes[main]}."


def _on_naive_shares(findings: Findings) -> str | None:
    families = dict(zip(findings.experts.family, findings.experts.share, strict=True))
    grid, within = families[GRID], findings.shares
    shares = {
        "the last value": grid * within.last_value,
        "the average so far": grid * within.mean,
        "seasonal naive": grid * within.seasonal,
    }
    parts = [f"{share:.0%} on {name}" for name, share in shares.items() if share >= NOTABLE_SHARE]
    return f"The latest forecast rests {' and '.join(parts)}." if parts else None


def _on_single_fit(findings: Findings) -> str:
    """Describe a whole scheme, for the mix's half-life may need a penalty to work alone."""
    losses = findings.ordinary.schemes
    best, _ = findings.best_in_hindsight
    if not losses[best] < (1 - NOTABLE) * losses[findings.recipe.remembering].min():
        return "No single memory, kept throughout, beat full history by 1%."
    return f"In hindsight, the best single model {names.scheme(findings, best)}."


def _on_other_cause(findings: Findings) -> str | None:
    """Explain a gain over full history that forgetting does not."""
    gains = findings.gains
    if not gains.baseline.is_supported or findings.recipe.families:
        return None
    if gains.alone and not gains.alone.is_supported:
        return "No short memory beat the long ones alone: the gain may come from averaging."
    if not gains.is_memory and findings.season is not None:
        cause = f"the season, which a lag of {findings.season} would give the model"
    elif gains.remembering.estimate >= gains.baseline.estimate / 2:
        return None
    elif findings.recipe.is_least_squares:
        cause = "the choice of penalty, or the average so far"
    else:
        cause = "the model's settings or the caution of blending several models"
    return f"The gain over full history came from {cause}, not from forgetting."
