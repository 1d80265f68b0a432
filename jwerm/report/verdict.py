"""A backtest's findings in plain words: the parts of the verdict, and its layout as text."""

import re
import textwrap
from dataclasses import dataclass

from jwerm.common.text import aligned, counted, printable
from jwerm.evaluation.findings import Findings
from jwerm.evaluation.scores import Losses
from jwerm.report import names
from jwerm.report.accuracy import accuracy
from jwerm.report.advice import advice, on_retraining
from jwerm.report.changes import on_changes
from jwerm.report.notes import notes
from jwerm.report.phrases import error, error_heading, relative

_WIDTH = 88
_ROW_NAMES = {"mean": "average so far", "seasonal": "seasonal naive"}


@dataclass(frozen=True)
class Wording:
    """The verdict's parts, which the terminal, the report and the notebook each lay out.

    Attributes:
        giveaways: Warnings that the figures may be too good to be true.
        accuracy: Sentences on how good the forecast was, of which the first is the headline.
        change: A sentence on the clearest abrupt change, if there is one.
        advice: Sentences on the memory.
        table: The table of losses. Its first row holds the headings.
        retraining: The text that introduces the table of cadences, if there is one.
        scope: What was scored.
        notes: Further remarks.
    """

    giveaways: list[str]
    accuracy: list[str]
    change: str | None
    advice: list[str]
    table: list[list[str]]
    retraining: str | None
    scope: str
    notes: list[str]

    @classmethod
    def of(cls, findings: Findings) -> "Wording":
        return cls(
            giveaways=[str(each) for each in (*findings.giveaways, findings.overlap) if each],
            accuracy=accuracy(findings),
            change=on_changes(findings),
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
    blocks.append(paragraph(" ".join(wording.accuracy)))
    blocks.append(textwrap.indent(table, "  "))
    if wording.change:
        blocks.append(paragraph(wording.change))
    blocks.append(paragraph(" ".join(wording.advice)))
    if wording.retraining:
        blocks.append(textwrap.fill(wording.retraining, _WIDTH))
        blocks.append(textwrap.indent(str(findings.retraining), "  "))
    run = (
        f"Run with {counted(findings.schema.width, 'feature')} and "
        f"{counted(len(findings.schemes), 'scheme')}, on the {findings.engine} engine."
    )
    blocks.append("\n".join(map(paragraph, [wording.scope, *wording.notes, run])))
    return "\n\n".join(blocks)


def paragraph(text: str) -> str:
    return "\n".join(map(printable, textwrap.wrap(text, _WIDTH, break_on_hyphens=False)))


def _scope(findings: Findings) -> str:
    timeline = findings.timeline
    delay = str(timeline.delay)
    ahead = delay if timeline.delay.is_time else counted(delay, names.period(findings))
    _, joined, refits = str(timeline).partition(" and ")
    return (
        f"Scored on {findings.losses.rows:,} of {counted(findings.rows, 'row')}, "
        f"each forecast {ahead} ahead{f', with {refits}' if joined else ''}."
    )


def _table(findings: Findings) -> list[list[str]]:
    """Beside each error stands the error without outliers, or else the forecast's against it."""
    score, losses = findings.recipe.score, _named_losses(findings, findings.losses)
    if findings.has_outliers:
        last = "without outliers"
        ordinary = _named_losses(findings, findings.ordinary)
        beside = [error(loss, score) for loss in ordinary.values()]
    else:
        last = f"forecast's {score}"
        own, *others = losses.values()
        beside = ["", *(relative(own, loss) for loss in others)]
        if findings.is_exact:  # A ratio of two rounding errors means nothing.
            last, beside = "", [""] * len(losses)
    cells = zip(losses.items(), beside, strict=True)
    rows = [[name, error(loss, score), cell] for (name, loss), cell in cells]
    return [["", error_heading(score), last], *rows]


def _named_losses(findings: Findings, losses: Losses) -> dict[str, float]:
    best, _ = findings.best_in_hindsight
    named = {"forecast": losses.forecast}
    named |= {_ROW_NAMES.get(name, name): loss for name, loss in losses.baselines.items()}
    if findings.current:
        named[f"your {findings.current}"] = losses.current
    named["best single model, in hindsight"] = losses.schemes[best]
    return named
