"""A backtest's abrupt changes in words."""

import numpy as np

from jwerm.common.text import counted, quote
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.sources import is_mostly_nonlinear


def on_changes(findings: Findings) -> str | None:
    """Name the clearest change, if there is any, and count the others."""
    changes = findings.changes
    if not len(changes.table):
        return None
    at = int(changes.statistic.argmax())
    own = changes.table[at]
    subject = f"coefficient of {quote(str(own.feature))}" if changes.column[at] else "intercept"
    before, after = told_apart(own.before, own.after)
    text = f"In hindsight, the {subject} jumped from {before} to {after} at {changes.clearest}"
    if len(changes.table) > 1:
        text += f", the clearest of {counted(len(changes.table), 'abrupt change')}"
    if is_mostly_nonlinear(findings.sources):
        text += ", which may be only a move along the curve"
    return f"{text}{_among(findings)}."


def told_apart(before: float, after: float) -> list[str]:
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
