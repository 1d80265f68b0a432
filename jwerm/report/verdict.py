"""A backtest's findings in plain words: the parts of the verdict, and its layout as text."""

import re
import textwrap
from dataclasses import dataclass

from jwerm.common.text import aligned, counted, number, printable
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import Losses
from jwerm.report.advice import advice, on_retraining
from jwerm.report.notes import notes
from jwerm.report.phrases import heading

_WIDTH = 88
_LONGEST_SCOPE = 100  # Up to this length it stays on one line.
_ROW_NAMES = {"mean": "running mean", "seasonal": "seasonal naive"}


@dataclass(frozen=True)
class Wording:
    """The verdict's parts, which the terminal, the report and the notebook each lay out.

    Attributes:
        giveaways: Warnings that the figures may be too good to be true.
        advice: Sentences of which the first is the headline, and the second is on the memory.
        table: The table of losses. Its first row holds the headings.
        retraining: The text that introduces the table of cadences, if there is one.
        scope: What was scored.
        notes: Further remarks.
    """

    giveaways: list[str]
    advice: list[str]
    table: list[list[str]]
    retraining: str | None
    scope: str
    notes: list[str]

    @classmethod
    def of(cls, findings: Findings) -> "Wording":
        return cls(
            giveaways=[str(each) for each in (*findings.giveaways, findings.overlap) if each],
            advice=advice(findings),
            table=_table(findings),
            retraining=on_retraining(findings),
            scope=_scope(findings),
            notes=notes(findings),
        )

    @property
    def plain_notes(self) -> list[str]:
        """The notes, for a reader who has no result to look things up in."""
        return [re.sub(r"; see (by_series|schemes\.\w+)\.", ".", note) for note in self.notes]


def verdict(findings: Findings) -> str:
    """Lay out the verdict for a terminal."""
    wording = Wording.of(findings)
    table = aligned([list(map(printable, row)) for row in wording.table])
    blocks = [paragraph(" ".join(wording.giveaways))] if wording.giveaways else []
    blocks.append(paragraph(" ".join(wording.advice)))
    blocks.append(textwrap.indent(table, "  "))
    if wording.retraining:
        blocks.append(textwrap.fill(wording.retraining, _WIDTH))
        blocks.append(textwrap.indent(str(findings.retraining), "  "))
    scope = wording.scope
    if len(scope) > _LONGEST_SCOPE:
        scope = textwrap.fill(scope, _WIDTH)
    blocks.append("\n".join([scope, *map(paragraph, wording.notes)]))
    return "\n\n".join(blocks)


def paragraph(text: str) -> str:
    return "\n".join(map(printable, textwrap.wrap(text, _WIDTH, break_on_hyphens=False)))


def _scope(findings: Findings) -> str:
    return (
        f"Scored on {findings.losses.rows:,} of {counted(findings.rows, 'row')} "
        f"{findings.timeline}: {counted(findings.schema.width, 'feature')}, "
        f"{counted(len(findings.schemes), 'scheme')}, {findings.engine} engine."
    )


def _table(findings: Findings) -> list[list[str]]:
    headings = ["", heading(findings.recipe.score)]
    columns = [_named_losses(findings, findings.losses)]
    if findings.has_outliers:
        headings.append("on ordinary rows")
        columns.append(_named_losses(findings, findings.ordinary))
    rows = [[name, *(number(column[name]) for column in columns)] for name in columns[0]]
    return [headings, *rows]


def _named_losses(findings: Findings, losses: Losses) -> dict[str, float]:
    _, method = findings.recipe.rule.wording
    best, _ = findings.best_in_hindsight
    named = {f"forecast, {method}": losses.forecast}
    named |= {_ROW_NAMES.get(name, name): loss for name, loss in losses.baselines.items()}
    named["best in hindsight"] = losses.schemes[best]
    if findings.current:
        named["your setting"] = losses.current
    return named
