"""An option that is given twice: lists add up, and other values must agree."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from typer.core import TyperCommand, TyperOption

from jwerm.errors import InputError

if TYPE_CHECKING:
    from typer._click import Context

LISTS = frozenset(
    {"--calendar", "--categories", "--columns", "--features", "--lags", "--level"}
    | {"--join", "--remove", "--season", "--series", "--time"}
)


class Command(TyperCommand):
    """Left to itself, the parser keeps only an option's last value."""

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        options = (own for own in self.get_params(ctx) if isinstance(own, TyperOption))
        valued = {name: own for own in options if not own.is_flag for name in own.opts}
        kept = {name for name, own in valued.items() if own.multiple}
        return super().parse_args(ctx, merged(args, valued, kept))


def merged(words: list[str], valued: Collection[str], kept: Collection[str]) -> list[str]:
    """Give each of the options that take a value once, except those whose repeats are ``kept``."""
    found, given, rest = [], dict[str, list[str]](), iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            found += [word, *rest]
        elif name not in valued or (not equals and (value := next(rest, None)) is None):
            found.append(word)
        elif name in kept or value not in given.get(name, ()):
            given.setdefault(name, []).append(value or "")
    options = []
    for name, values in given.items():
        if len(values) > 1 and name not in LISTS and name not in kept:
            raise InputError(
                f"{name} is given twice, as {values[0]!r:.60} and as {values[1]!r:.60}; keep one."
            )
        options += [f"{name}={own}" for own in (values if name in kept else [",".join(values)])]
    return options + found
