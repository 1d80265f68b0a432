"""The report of a forecast, as one HTML page."""

import base64
import hashlib
from importlib.resources import files

from markupsafe import Markup

from jwerm.horizons.outlook import Outlook
from jwerm.report import tables
from jwerm.report.context import Context
from jwerm.report.forecast import charts, listings, sections
from jwerm.report.forecast.verdict import Wording
from jwerm.report.forecast.view import View
from jwerm.report.forecast.words import said
from jwerm.report.plots.chart import NARROW, WIDTH, as_svg
from jwerm.report.templates import template

SIZES = {"wide": (WIDTH, 270), "narrow": (NARROW, 160)}
"""The chart's pixels, with which it fits the first screen of a laptop and of a phone."""


def render(outlook: Outlook, context: Context) -> str:
    view = View(outlook)
    wording, chart = Wording.of(view), charts.chart(view, view.whole, 0)
    script = (files("jwerm.report.forecast") / "search.js").read_text(encoding="utf-8")
    checks = [*wording.checks[:1], *wording.checks[-1:], *filter(None, [wording.current])]
    return template("forecast/forecast.html").render(
        context=context,
        view=view,
        total=said(view.forecast[view.whole, -1]),
        span=view.periods.span(*view.ahead[view.whole, [0, -1]]),
        wording=wording,
        is_doubtful=not checks or any(own.loses for own in checks),
        figures=sections.key_figures(view, wording),
        chart=chart,
        drawings={
            kind: Markup(as_svg(chart.panels[0], *size, kind)) for kind, size in SIZES.items()
        },
        steps=listings.steps(view, view.whole, list(outlook.levels)),
        totals=listings.of_totals(view),
        series=listings.of_series(view) if view.is_panel else None,
        sections=sections.after_series(view, wording),
        columns=(tables.grouped(context.columns), tables.grouped(context.left_out)),
        notes=list(dict.fromkeys([*context.notes, *outlook.notes])),
        settings=[*sections.settings(view), *context.settings],
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
