"""The compiled programs of a sweep, and the axes along which each may be split."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax


class Axes(NamedTuple):
    """Where every array of an argument or result holds its schemes and its lanes, if it does.

    A lane is a series, or a stretch of one. Nothing passes between schemes or between lanes.
    """

    schemes: int | None = None
    lanes: int | None = None


class Program(NamedTuple):
    """``function(static, *arguments)``, which returns a tuple."""

    function: Callable[..., tuple[Any, ...]]
    arguments: tuple[Axes, ...]
    results: tuple[Axes, ...]


Call = Callable[..., tuple[Any, ...]]
"""Runs ``(program, static, *arguments)``."""


def program(arguments: list[Axes], results: list[Axes]) -> Callable[[Call], Program]:
    return lambda function: Program(function, tuple(arguments), tuple(results))


@cache
def compiled(program: Program) -> Call:
    return jax.jit(program.function, static_argnums=0)
