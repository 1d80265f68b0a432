"""A backtest's verdict as HTML for a notebook. It sets no colour, so it suits any theme."""

from html import escape

from jwerm.common.text import printable
from jwerm.evaluation.findings import Result, findings_of
from jwerm.report.verdict import Wording

HEADLINE = "font-weight:bold;font-size:1.1em"


def as_html(result: Result) -> str:
    findings = findings_of(result)
    wording = Wording.of(findings)
    warning = "border-left:4px solid #d55e00;padding-left:.7em;font-weight:bold"
    parts = [paragraph(text, warning) for text in wording.giveaways]
    headline, *accuracy = wording.accuracy
    parts.append(paragraph(headline, HEADLINE))
    parts += [paragraph(" ".join(accuracy)), table(wording.table)]
    parts += [paragraph(text) for text in (wording.change, " ".join(wording.advice)) if text]
    if wording.retraining and findings.retraining:
        parts += [paragraph(wording.retraining), table(findings.retraining.cells)]
    return framed(parts, [wording.scope, *wording.notes])


def framed(parts: list[str], notes: list[str]) -> str:
    """Put some paragraphs and tables together, with the small print after them."""
    closing = "For the plots, call .plot(); for a page to send out, jwerm.report.write()."
    small_print = paragraph(" ".join([*notes, closing]), "opacity:.8;font-size:.9em")
    # The classes keep MathJax from reading what lies between two dollar signs.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:48em">'
    return "\n".join([opening, *parts, small_print, "</div>"])


def paragraph(text: str, style: str = "") -> str:
    return f'<p style="margin:.5em 0;{style}">{_text(text)}</p>'


def table(rows: list[list[str]]) -> str:
    headings, *body = rows
    lines = [_row("th", headings), *(_row("td", row) for row in body)]
    return f'<table style="margin:.5em 0;color:inherit">{"".join(lines)}</table>'


def _row(tag: str, row: list[str]) -> str:
    name, *numbers = row
    cells = [_cell(tag, name, "left"), *(_cell(tag, text, "right") for text in numbers)]
    return f"<tr>{''.join(cells)}</tr>"


def _cell(tag: str, text: str, side: str) -> str:
    return f'<{tag} style="text-align:{side};padding:.2em .8em">{_text(text)}</{tag}>'


def _text(text: str) -> str:
    return escape(printable(text))
