"""Wording that every layer needs: a user's names made safe to show, counts, numbers and tables."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

MOST_NAMED = 10
"""A sentence names so many rows, and counts the rest."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def plural(noun: str, count: int | str) -> str:
    return noun if count in (1, "1") else f"{noun}s"


def counted(count: int | str, noun: str) -> str:
    """Write a count with its noun, as in ``1,200 rows``. The count may be text already."""
    written = count if isinstance(count, str) else f"{count:,}"
    return f"{written} {plural(noun, count)}"


def about(count: float, noun: str) -> str:
    """Write a count with its noun, to two digits, or whole from 10 on."""
    return counted(f"{count:,.0f}" if count >= 10 else f"{count:.2g}", noun)


def number(value: float) -> str:
    """Write four digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def aligned(rows: Iterable[list[str]]) -> str:
    """Lay out a plain-text table, with the first column flush left and the others flush right."""
    rows = list(rows)
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *cells in rows:
        line = "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)])
        lines.append(line.rstrip())
    return "\n".join(lines)


def fold(name: str) -> str:
    """Reduce a name to what a person would call the same name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def nearest(wanted: str, names: Iterable[str]) -> str:
    """Word a sentence, led by a space, that suggests the closest name if one is close."""
    folded = {fold(name): name for name in names}
    close = difflib.get_close_matches(fold(wanted), folded, n=1, cutoff=0.5)
    return f" Did you mean {quote(folded[close[0]])}?" if close else ""


def quote(text: str) -> str:
    """Show a user's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Iterable[str]) -> str:
    """Show the first few names."""
    shown = [quote(name) for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")


def with_intercept(features: Sequence[str]) -> tuple[str, ...]:
    """Name the coefficients of a linear fit."""
    return "(intercept)" if "intercept" in features else "intercept", *features
