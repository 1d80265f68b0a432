"""What a report says of the file, and of the command that repeats the run."""

import hashlib
import shlex
from pathlib import Path

import typer

from jwerm import Backtest
from jwerm.cli import output
from jwerm.io import Table
from jwerm.report import Context

# These change where the results go, and would tell the reader about the sender's folders.
_PRIVATE = {"out", "weights_out", "report", "save", "json", "about", "checkpoint"}


def described(context: typer.Context, table: Table, result: Backtest, about: str) -> Context:
    settings = []
    if "file" in context.params and table.source.is_file():
        with table.source.open("rb") as file:
            settings = [("SHA-256 of the file", hashlib.file_digest(file, "sha256").hexdigest())]
    return Context(
        source=table.source.name,
        intro=about,
        columns=list(output.uses(table, result).items()),
        left_out=list(output.left_out(table, result).items()),
        notes=output.notes(table, result),
        command=_command(context, list(result.coverage)),
        settings=settings,
    )


def _command(context: typer.Context, levels: list[float]) -> str:
    words = ["jwerm", str(context.command.name)]
    given = context.params | {"level": ",".join(f"{level:g}" for level in levels) or None}
    for parameter in context.command.params:
        value = given[parameter.name or ""]
        if parameter.name in _PRIVATE or value in (parameter.default, None, (), []):
            continue
        if parameter.name == "file":
            words.append(str(value) if str(value) == "-" else Path(value).name)
        elif value is True:
            words.append(parameter.opts[0])
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [parameter.opts[0], str(item)]
    return shlex.join(words)
