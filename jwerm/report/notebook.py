"""A backtest's verdict as HTML for a notebook. It sets no colour, so it suits any theme."""

from html import escape

from jwerm.common.text import printable
from jwerm.evaluation.findings import Result
from jwerm.report.verdict import Wording


def as_html(result: Result) -> str:
    found = result.findings
    said = Wording.of(found)
    warning = "border-left:4px solid #d55e00;padding-left:.7em;font-weight:bold"
    parts = [_paragraph(text, warning) for text in said.giveaways]
    parts += [_paragraph(said.advice[0], "font-weight:bold;font-size:1.1em")]
    parts += [_paragraph(" ".join(said.advice[1:])), _table(said.table)]
    if said.retraining and found.retraining:
        parts += [_paragraph(said.retraining), _table(found.retraining.cells)]
    closing = "For the plots, call .plot(); for a page to send out, jwerm.report.write()."
    parts += [_paragraph(" ".join([said.scope, *said.notes, closing]), "opacity:.8;font-size:.9em")]
    # The classes keep MathJax from reading what lies between two dollar signs.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:48em">'
    return "\n".join([opening, *parts, "</div>"])


def _paragraph(text: str, style: str = "") -> str:
    return f'<p style="margin:.5em 0;{style}">{_text(text)}</p>'


def _table(rows: list[list[str]]) -> str:
    lines = []
    for at, row in enumerate(rows):
        tag, sides = "td" if at else "th", ["left", *["right"] * (len(row) - 1)]
        cells = (
            f'<{tag} style="text-align:{side};padding:.2em .8em">{_text(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f'<table style="margin:.5em 0;color:inherit">{"".join(lines)}</table>'


def _text(text: str) -> str:
    return escape(printable(text))
