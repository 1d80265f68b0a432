"""The pages' templates, which escape all that they are given."""

from functools import cache

import jinja2
from markupsafe import Markup

from jwerm.common.text import printable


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


def _shown(value: object) -> str:
    """Spell out control characters, for some would reorder the words around them."""
    if isinstance(value, Markup):
        return value
    return "\n".join(map(printable, str(value).split("\n")))
