"""Adapts the pages and the docstrings, which are written to be read as text, to the site."""

import re

import griffe


def on_page_markdown(markdown: str, **_: object) -> str:
    """Show each doctest as a session at the prompt, whose output is not coloured as code."""
    return markdown.replace("```python\n>>>", "```pycon\n>>>").replace("<BLANKLINE>", "")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is None:
            return
        text = re.sub(r":(?:attr|class|data|func|meth|mod):`~?", "`", obj.docstring.value)
        # Only a section named in the plural is shown as code.
        obj.docstring.value = re.sub(r"^Example:$", "Examples:", text, flags=re.MULTILINE)

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """Let a function such as ``simulate.heating`` hide its module, as it does when imported."""
        for package in pkg.modules.values():
            for name in package.exports or ():
                module = package.members.get(str(name))
                if isinstance(module, griffe.Module) and name in module.members:
                    function = package.members[name] = module.members[name]
                    function.parent = package
