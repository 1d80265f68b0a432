"""Writes api.md from the public names' signatures and docstrings: ``./run python docs/api.py``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGES = {
    "jwerm": "[Backtests](backtest.md), [Fitting](fitting.md), [Weights](weights.md) and "
    "[In production](production.md)",
    "jwerm.report": "[The report](report.md)",
    "jwerm.transfer": "[Transfer](transfer.md) and [Model affinity](affinity.md)",
    "jwerm.theory": "[Theory](theory.md)",
    "jwerm.simulate": "[Simulated data](simulate.md)",
}
RESULTS = {"Backtest", "Fit", "Rolling", "WalkForward", "Transfer", "Sample", "Errors", "Rate"}
# Their methods are for the sweeps.
SETTINGS = {"Basis", "Brown", "Estimator", "MLP", "Network"}
OPENING = """# API reference

Every public name. `help(name)` has the arguments and attributes in full. This page is written by
`./run python docs/api.py`."""


def page() -> str:
    return "\n\n".join([OPENING, *_sections()]) + "\n"


def _sections() -> Iterator[str]:
    for package, pages in PAGES.items():
        module = import_module(package)
        yield f"## {package}\n\nSee {pages}."
        for name in sorted(module.__all__, key=str.casefold):
            if inspect.ismodule(value := getattr(module, name)):
                continue
            yield f"### {name}\n\n{_summary(value)}"
            if name not in RESULTS and (arguments := _arguments(value)) is not None:
                call = textwrap.fill(f"{name}({arguments})", 100, subsequent_indent="    ")
                yield f"```\n{call}\n```"
            if (
                inspect.isclass(value)
                and name not in SETTINGS
                and (members := list(_members(value)))
            ):
                yield "\n".join(members)


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        method = getattr(member, "__func__", member)
        if name.startswith("_") or (hasattr(kind, "_fields") and name in kind._fields):
            continue
        if inspect.isfunction(method) and method.__doc__:
            yield f"- `{name}({_arguments(method)})`: {_summary(method)}"
        elif hasattr(member, "fget") or hasattr(member, "func"):
            yield from [f"- `{name}`: {_summary(member)}"] * bool(member.__doc__)


def _summary(value: Any) -> str:
    first = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
    return re.sub(r":\w+:", "", first).replace("``", "`")


def _arguments(value: Any) -> str | None:
    if inspect.isclass(value) and (issubclass(value, Exception) or inspect.isabstract(value)):
        return None
    bare = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(value).parameters.items()
        if name not in ("self", "cls") and not name.startswith("_")
    ]
    text = str(inspect.Signature(bare))[1:-1].replace("'", '"')
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
