"""Wording that every layer needs: a user's names made safe to show, counts, numbers and tables."""

from collections.abc import Iterable
from typing import Any


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def plural(noun: str, count: int | str) -> str:
    return noun if count in (1, "1") else f"{noun}s"


def counted(count: int | str, noun: str) -> str:
    """Such as ``1,200 rows``. The count may be spelt already."""
    return f"{count if isinstance(count, str) else format(count, ',')} {plural(noun, count)}"


def about(count: float, noun: str) -> str:
    """The same to two digits, or whole from 10 on."""
    return counted(f"{count:,.0f}" if count >= 10 else f"{count:.2g}", noun)


def number(value: Any) -> str:
    """Four digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def aligned(rows: Iterable[list[str]]) -> str:
    """A plain-text table: the first column flush left, the others flush right."""
    rows = list(rows)
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], rest)]).rstrip() for r in rows)
    return "\n".join(lines)
