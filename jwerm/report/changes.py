"""A backtest's abrupt changes in words."""

import numpy as np

from jwerm.common.text import counted, quote
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.sources import is_mostly_nonlinear
from jwerm.losses import Loss
from jwerm.report.phrases import amount


def on_changes(findings: Findings) -> str | None:
    """Name the clearest change, if there is any, and count the others."""
    changes = findings.changes
    if not len(changes.table):
        return None
    at = int(changes.statistic.argmax())
    own = changes.table[at]
    subject = f"effect of {quote(str(own.feature))}" if changes.column[at] else "base level"
    text = f"Looking back, the {subject} {moved(findings, at)} at {changes.clearest}"
    if len(changes.table) > 1:
        text += f", the clearest of {counted(len(changes.table), 'abrupt change')}"
    if is_mostly_nonlinear(findings.sources):
        text += ", which may be only a curved relationship"
    return f"{text}{_among(findings)}."


def moved(findings: Findings, at: int) -> str:
    """Say how a coefficient moved. An intercept alone says little, so only its step is given."""
    own, loss = findings.changes.table[at], findings.recipe.loss
    verb = "rose" if own.after > own.before else "fell"
    unit = "" if loss.score_unit == Loss.score_unit else f" (in {loss.score_unit})"
    if not findings.changes.column[at]:
        return f"{verb} by {amount(float(f'{abs(own.after - own.before):.3g}'))}{unit}"
    before, after = _told_apart(own.before, own.after)
    return f"{verb} from {before} to {after}{unit}"


def on_no_change(findings: Findings) -> str | None:
    """Say that a search found nothing, if there was one."""
    if len(findings.changes.table) or not findings.changes.searched:
        return None
    return f"No abrupt change was found{_among(findings)}."


def _told_apart(before: float, after: float) -> list[str]:
    """Write two numbers with enough decimals to give their difference two digits."""
    difference = abs(after - before) or 1
    if not 1e-6 < difference < 1e12:
        return [f"{before:.3g}", f"{after:.3g}"]
    decimals = max(1 - int(np.floor(np.log10(difference))), 0)
    return [f"{value:z,.{decimals}f}" for value in (before, after)]


def _among(findings: Findings) -> str:
    searched = findings.changes.searched
    if searched == findings.timeline.models(findings.schema.count):
        return ""
    return f"; of the {findings.kinds}, only the {searched:,} longest could be searched"
