"""Fills the template."""

import os
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from jwerm.common.atomic import replacing
from jwerm.common.text import printable
from jwerm.errors import InputError
from jwerm.evaluation.findings import Result
from jwerm.report import summary, tables
from jwerm.report.charts.run import Run
from jwerm.report.context import Context
from jwerm.report.figures import CHARTS
from jwerm.report.plots.chart import WIDTH, Chart, as_svg
from jwerm.report.verdict import Wording

NARROW, GAP = 328, 24
"""In pixels, as the style sheet has them: a phone's column, and the space between panels."""


def render(result: Result, context: Context | None = None) -> str:
    """The report's HTML. The same run gives the same text.

    Raises:
        InputError: If ``result`` is not what :func:`jwerm.backtest` returns.
    """
    if not isinstance(result, Result):
        raise InputError(f"result is a {type(result).__name__}; give what jwerm.backtest returns.")
    if not isinstance(context := Context() if context is None else context, Context):
        raise InputError(f"context is {context!r:.60}; give a jwerm.report.Context.")
    run = Run(result)
    charts = {name: chart for name, make in CHARTS.items() if (chart := make(run))}
    return _template().render(
        context=context,
        run=run,
        said=Wording.of(run.found),
        span=summary.span(run),
        figures=summary.key_figures(run),
        settings=[*summary.settings(run), *context.settings],
        columns=tables.columns(run, context),
        charts=charts,
        drawings={name: _drawings(name, chart) for name, chart in charts.items()},
        awaited=tables.awaited(run),
        by_series=tables.by_series(run),
        retraining=tables.retraining(run),
    )


def write(result: Result, path: str | os.PathLike[str], context: Context | None = None) -> None:
    """Write the report to a file. After a failure, an earlier file is as it was."""
    page = render(result, context).encode()
    with replacing(path) as file:
        file.write(page)


def _drawings(name: str, chart: Chart) -> list[dict[str, Markup]]:
    """A wide plot cannot be read when it is shrunk to a phone, so it is also drawn narrow."""
    wide = (WIDTH + GAP) // chart.across - GAP
    widths = {"wide": wide, "narrow": NARROW} if wide > NARROW else {"any": wide}
    return [
        {
            kind: Markup(as_svg(panel, width, panel.height, f"{name} {at} {kind}"))
            for kind, width in widths.items()
        }
        for at, panel in enumerate(chart.panels)
    ]


@cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("jwerm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template("report.html")


def _shown(value: Any) -> Any:
    """Control characters are spelt out, for some would reorder the words around them."""
    if isinstance(value, Markup):
        return value
    return "\n".join(map(printable, str(value).split("\n")))
