"""The pages' templates, which escape all that they are given."""

from functools import cache

import jinja2
from markupsafe import Markup

from jwerm.common.text import printable
from jwerm.report.plots.chart import NARROW, WIDTH, Chart, as_svg

GAP = 24
"""The pixels between two panels, as the style sheet has it."""


@cache
def template(name: str) -> jinja2.Template:
    """Load a template by its path within this package, such as ``"report.html"``."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("jwerm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template(name)


def drawings(name: str, chart: Chart) -> list[dict[str, Markup]]:
    """Draw each panel. One that is too wide to read on a phone is also drawn narrow."""
    wide = (WIDTH + GAP) // chart.across - GAP
    widths = {"wide": wide, "narrow": NARROW} if wide > NARROW else {"any": wide}
    return [
        {
            kind: Markup(as_svg(panel, width, panel.height, f"{name} {at} {kind}"))
            for kind, width in widths.items()
        }
        for at, panel in enumerate(chart.panels)
    ]


def _shown(value: object) -> str:
    """Spell out control characters, for some would reorder the words around them."""
    if isinstance(value, Markup):
        return value
    return "\n".join(map(printable, str(value).split("\n")))
