"""What a report says of the file, and of the command that repeats the run."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import typer

from jwerm.io import Table
from jwerm.report import Context

# These change where the results go, and would tell the reader about the sender's folders.
_PRIVATE = {
    "out",
    "totals_out",
    "weights_out",
    "report",
    "save",
    "json",
    "about",
    "checkpoint",
    "coefficients_out",
}
_INPUTS = "file", "future", "state"


class Reading(NamedTuple):
    """A file, how its columns were used or why they were not, and sentences on its rows."""

    table: Table
    uses: Mapping[str, str]
    left_out: Mapping[str, str]
    notes: Sequence[str]


def described(
    context: typer.Context, read: Reading, about: str, levels: Sequence[float] = ()
) -> Context:
    """Describe a run. It may have had ``levels`` that the command did not give."""
    settings, source = [], read.table.source
    if "file" in context.params and source.is_file():
        with source.open("rb") as file:
            settings = [("SHA-256 of the file", hashlib.file_digest(file, "sha256").hexdigest())]
    return Context(
        source=source.name,
        intro=about,
        columns=list(read.uses.items()),
        left_out=list(read.left_out.items()),
        notes=read.notes,
        command=_command(context, levels),
        settings=settings,
    )


def _command(context: typer.Context, levels: Sequence[float]) -> str:
    words, given = ["jwerm", str(context.command.name)], dict(context.params)
    if levels:
        given["level"] = ",".join(f"{level:g}" for level in levels)
    for parameter in context.command.params:
        value = given[parameter.name or ""]
        if parameter.name in _PRIVATE or value in (parameter.default, None, (), []):
            continue
        if parameter.name in _INPUTS:
            value = Path(value).name
        if parameter.param_type_name == "argument":
            words.append(value)
        elif value is True:
            words.append(parameter.opts[0])
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [parameter.opts[0], str(item)]
    return shlex.join(words)
