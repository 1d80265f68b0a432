"""Adapts the docstrings, which are written for ``help()``, to the site's Markdown."""

import re

import griffe


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is None:
            return
        text = re.sub(r":(?:attr|class|data|func|meth|mod):`~?", "`", obj.docstring.value)
        # Only a section named in the plural is shown as code.
        obj.docstring.value = re.sub(r"^Example:$", "Examples:", text, flags=re.MULTILINE)
