"""Columns of categories, their levels, and the 0/1 features that are made of them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jwerm.common.text import fold
from jwerm.data import spill

BLANK = ""
MAX_LEVELS = 500
MAX_LABEL_LENGTH = 200
"""An array of labels is as wide as its longest."""
MOST_SPELLINGS = 10 * MAX_LEVELS
"""Letter case and spacing may multiply the levels, but not to more than this."""
TOO_MANY = f"has over {MAX_LEVELS} different values, like free text or an identifier"


@dataclass(frozen=True, eq=False)
class Categories:
    """A column of categories.

    Attributes:
        levels: The distinct values, in order of first appearance in time.
        codes: Each row's position in ``levels``, oldest row first; -1 for a missing cell.
    """

    levels: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def of(
        cls, codes: np.ndarray, cells: Sequence[str | None], is_missing: Callable[[str, int], bool]
    ) -> "Categories | str":
        """Merge the spellings of each level, or give the reason that a column has no levels.

        Args:
            codes: Each row's place among the distinct ``cells``, oldest row first.
            is_missing: Tells from a level and its number of rows whether it marks a missing value.
        """
        if len(cells) > MOST_SPELLINGS:
            return TOO_MANY
        if max((len(cell or "") for cell in cells), default=0) > MAX_LABEL_LENGTH:
            return f"has text of over {MAX_LABEL_LENGTH} characters, like free text"
        first, counts = np.full(len(cells), codes.size), np.zeros(len(cells), np.int64)
        for at in spill.pieces(codes.size):
            np.minimum.at(first, codes[at], np.r_[at])
            counts += np.bincount(codes[at], minlength=len(cells))
        places: dict[str, int] = {}
        levels, merged = [], np.full(len(cells), -1)
        for code in first.argsort():
            label = spell(cells[code] or "")
            if label and not is_missing(label, int(counts[code])):
                merged[code] = places.setdefault(" ".join(label.casefold().split()), len(places))
                if len(places) > len(levels):
                    levels.append(label)
        if len(levels) > MAX_LEVELS:
            return TOO_MANY
        return cls(tuple(levels), spill.mapped(merged.take, codes))


def spell(label: str) -> str:
    """Undo what exporting a typed column to text does: ``1.0`` for 1, ``TRUE`` for true."""
    if label in ("True", "TRUE", "False", "FALSE"):
        return label.lower()
    label = re.sub("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ", label)
    return unicodedata.normalize("NFC", re.sub(r"^(-?(0|[1-9]\d*))\.0$", r"\1", label))


class FrozenLevels(NamedTuple):
    """Rows that a version 1 state learnt from when it had only so many levels, and got no more."""

    rows: np.ndarray
    levels: int


def levels_of(column: Categories, target: np.ndarray) -> list[str]:
    """List the levels, oldest first. A blank is one too, if it comes in a row with a target."""
    codes, levels = column.codes, list(column.levels)
    if spill.first(lambda own, y: (own < 0) & np.isfinite(y), codes, target) is not None:
        before = codes[: spill.first(lambda own: own < 0, codes)]
        levels.insert(max(spill.each(np.max, before), default=-1) + 1, BLANK)
    return levels


def places_of(given: list[str], levels: list[str]) -> np.ndarray:
    """Find some levels among others, however they are spelt. One that is not there gets -1."""
    exact = {level: k for k, level in enumerate(levels)}
    loose = {fold(level): k for level, k in exact.items() if level != BLANK}
    return np.array([exact.get(level, loose.get(fold(level), -1)) for level in given], np.int64)


def shown(level: str) -> str:
    return level or "(blank)"


def flags(
    column: Categories, levels: list[str], frozen: FrozenLevels | None = None
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Make a feature of each level but the first. It also gives the rows that have none, if any."""
    known = places_of([*column.levels, BLANK], levels)
    places = spill.mapped(lambda codes: known[codes], column.codes)
    if frozen is not None:  # They took a new level for the first, and a new blank for a gap.
        first_or_gap = np.where((column.codes < 0) & (frozen.levels > 1), -1, 0)
        is_new = (places < 0) | (places >= frozen.levels)
        places = np.where(frozen.rows & is_new, first_or_gap, places)
    lacks = len(levels) > 1 and min(spill.each(np.min, places), default=0) < 0

    def made(own: np.ndarray) -> dict[str, np.ndarray]:
        found = {level: own == k for k, level in enumerate(levels) if k}
        return {n: np.where(own < 0, np.nan, v) for n, v in found.items()} if lacks else found

    lacking = spill.mapped(lambda own: own < 0, places) if lacks else None
    return spill.mapped_several(made, places), lacking
