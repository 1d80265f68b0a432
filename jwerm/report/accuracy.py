"""How good the forecast was, against the simple alternatives and the user's own."""

from jwerm.common.text import counted
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import NOTABLE
from jwerm.report import names
from jwerm.report.phrases import compared, is_same, sureness

FEW = 30
"""With fewer scored rows than this, the verdict says how few there were."""


def accuracy(findings: Findings) -> list[str]:
    """Give the headline, and then whatever else applies."""
    sentences = [
        _headline(findings),
        _on_few_rows(findings),
        _on_full_history(findings),
        None if findings.is_exact else sureness(findings.gains.baseline),
        _on_current(findings),
    ]
    return [sentence for sentence in sentences if sentence]


def _headline(findings: Findings) -> str:
    """Compare the forecast with the strongest baseline, on all the scored rows."""
    score, strongest = findings.recipe.score, findings.strongest
    own, other = findings.losses.forecast, findings.losses.baselines[strongest]
    if findings.is_exact and not findings.has_outliers:
        name = names.baseline(findings, "full history")
        return f"The forecast had the same {score} as {name}, which is none."
    name = f"the best simple alternative, {names.baseline(findings, strongest)}"
    if own <= other or is_same(own, other):
        return f"The forecast had {compared(own, other, name, score)}."
    verb = "narrowly loses" if own < (1 + NOTABLE) * other else "loses"
    return f"The forecast {verb} to {name}: it had {compared(own, other, 'that', score)}."


def _on_few_rows(findings: Findings) -> str | None:
    if (rows := findings.losses.rows) >= FEW:
        return None
    return f"Only {counted(rows, 'forecast')} could be scored."


def _on_full_history(findings: Findings) -> str | None:
    """Compare the forecast with full history on the ordinary rows, unless the headline has."""
    is_named = findings.strongest == "full history"
    if (is_named or findings.is_exact) and not findings.has_outliers:
        return None
    name = "full history" if is_named else names.baseline(findings, "full history")
    score, own = findings.recipe.score, findings.ordinary.forecast
    if findings.is_exact:
        outcome = f"the same {score} as {name}"
    else:
        outcome = compared(own, findings.full_history_loss, name, score)
    if not findings.has_outliers:
        return f"It had {outcome}."
    rows = counted(findings.losses.rows - findings.ordinary.rows, "row")
    return f"That includes {rows} with an outlier. Without outliers, it had {outcome}."


def _on_current(findings: Findings) -> str | None:
    if not findings.current:
        return None
    losses, gain, name = findings.ordinary, findings.gains.current, f"your {findings.current}"
    outcome = compared(losses.forecast, losses.current, name, findings.recipe.score)
    text = f"{'Without outliers, it' if findings.has_outliers else 'It'} had {outcome}"
    if gain.is_supported:
        return f"{text}. {sureness(gain)}"
    if gain.high < 0:
        return f"{text}, which is more than chance, so keep {name}."
    return f"{text}, but the data do not show that a switch pays."
