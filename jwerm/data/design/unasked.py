"""Takes up a category that had one value in the first file, as far as a first run would use it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.text import quote
from jwerm.data.design.categories import BLANK, Categories, places_of, shown
from jwerm.data.design.frame import Earlier, SourceColumns
from jwerm.data.design.holes import NO_TIME
from jwerm.data.design.unfit import most_levels


class Unasked(NamedTuple):
    """What a state remembers of such a category.

    Attributes:
        is_full: It has had too many levels, and all further ones count as its first.
        turns: Whenever a file brought a new value, the time of the last target before it, and the
            level that the value counted as. For a label of each file, that tells every row's level.
    """

    is_full: bool = False
    turns: Sequence[tuple[int, int]] = ()

    def turning_to(self, level: int, earlier: Earlier) -> "Unasked":
        if level == (self.turns[-1][1] if self.turns else 0):
            return self
        return self._replace(
            turns=[*self.turns, (max(earlier.answered.values(), default=NO_TIME), level)]
        )

    def levels_at(self, time: Integers) -> Integers:
        since, levels = np.array([(NO_TIME, 0), *self.turns]).T
        return levels[since.searchsorted(time) - 1]


class Uptake(NamedTuple):
    column: Categories  # As it is to be read.
    new: list[str]  # The levels that get a feature.
    record: Unasked
    notes: list[str]


def taken_up(
    name: str,
    frame: SourceColumns,
    known: list[str],
    new: list[str],
    record: Unasked,
    earlier: Earlier,
) -> Uptake:
    """Decide what becomes of the levels of a file's column that are not among the known ones."""
    column = frame.categories[name]
    if not new:
        return Uptake(column, new, record, [])
    time, is_learnt = frame.time, frame.up_to(earlier.answered)
    as_first = record.turning_to(0, earlier)

    if time is not None and is_learnt.any() and np.ptp(time) and not np.ptp(column.codes):
        note = (
            f"Column {quote(name)} is {quote(shown(new[0]))} throughout, even in rows that had "
            "another value, so it is taken for a label of the file and is not read."
        )
        places = np.where(is_learnt, record.levels_at(time), 0)
        return Uptake(Categories(tuple(known), places), [], as_first, [note])

    count = len(known) + len(new)
    if not record.is_full and count <= most_levels(earlier.rows + int((~is_learnt).sum())):
        return Uptake(column, new, record.turning_to(count - 1, earlier), [])
    note = (
        f"Column {quote(name)} now has {count:,} categories, too many to use unasked, so further "
        f"ones count as {quote(known[0])}. To use them, declare it a category and fit again."
    )
    places = places_of([*column.levels, BLANK], known).clip(0)[column.codes]
    notes = [] if record.is_full else [note]
    return Uptake(Categories(tuple(known), places), [], as_first._replace(is_full=True), notes)
