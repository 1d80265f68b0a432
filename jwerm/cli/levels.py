"""The levels of a column of categories, and the 0/1 features that are made of them."""

from typing import NamedTuple

import numpy as np

from jwerm import spill
from jwerm.arrays import Flags, Integers, Reals
from jwerm.tables.table import Categories
from jwerm.tables.wording import fold

BLANK = ""


class Frozen(NamedTuple):
    """Rows that a version 1 state learnt from when it had only so many levels, and got no more."""

    rows: Flags
    levels: int


def levels_of(column: Categories, target: Reals) -> list[str]:
    """Oldest first. An empty cell is a level too, unless it comes only in rows with no target."""
    codes, levels = column.codes, list(column.levels)
    if spill.first(lambda own, y: (own < 0) & np.isfinite(y), codes, target) is not None:
        before = codes[: spill.first(lambda own: own < 0, codes)]
        levels.insert(max(spill.each(np.max, before), default=-1) + 1, BLANK)
    return levels


def places_of(given: list[str], levels: list[str]) -> Integers:
    """Find some levels among others, however they are spelt. One that is not there gets -1."""
    exact = {level: k for k, level in enumerate(levels)}
    loose = {fold(level): k for level, k in exact.items() if level != BLANK}
    return np.array([exact.get(level, loose.get(fold(level), -1)) for level in given], np.int64)


def shown(level: str) -> str:
    return level or "(blank)"


def flags(
    column: Categories, levels: list[str], frozen: Frozen | None = None
) -> tuple[dict[str, np.ndarray], Flags | None]:
    """Make a feature of each level but the first. It also gives the rows that have none, if any."""
    known = places_of([*column.levels, BLANK], levels)
    places = spill.mapped(lambda codes: known[codes], column.codes)
    if frozen is not None:  # They took a new level for the first, and a new blank for a gap.
        first_or_gap = np.where((column.codes < 0) & (frozen.levels > 1), -1, 0)
        is_new = (places < 0) | (places >= frozen.levels)
        places = np.where(frozen.rows & is_new, first_or_gap, places)
    lacks = len(levels) > 1 and min(spill.each(np.min, places)) < 0

    def made(own: Integers) -> dict[str, np.ndarray]:
        found = {level: own == k for k, level in enumerate(levels) if k}
        return {n: np.where(own < 0, np.nan, v) for n, v in found.items()} if lacks else found

    lacking = spill.mapped(lambda own: own < 0, places) if lacks else None
    return spill.mapped_several(made, places), lacking
