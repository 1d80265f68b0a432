"""Takes up a category that had one value in the first file, as far as a first run would use it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Integers
from jwerm.backtesting.timeline import BEFORE_ALL
from jwerm.cli import arguments
from jwerm.cli.levels import BLANK, places_of, shown
from jwerm.cli.rewording import AGAIN
from jwerm.features.times import read_times
from jwerm.production.history import History
from jwerm.tables import Table
from jwerm.tables.table import Categories
from jwerm.tables.unfit import most_levels
from jwerm.tables.wording import quote


class Unasked(NamedTuple):
    """What a state remembers of such a category.

    Attributes:
        is_full: It has had too many levels, and all further ones count as its first.
        turns: Whenever a file brought a new value, the time of the last target before it, and the
            level that the value counted as. For a label of each file, that tells every row's level.
    """

    is_full: bool = False
    turns: Sequence[tuple[int, int]] = ()

    def turning_to(self, level: int, history: History) -> "Unasked":
        if level == (self.turns[-1][1] if self.turns else 0):
            return self
        return self._replace(turns=[*self.turns, (max(history.last_answered().values()), level)])

    def levels_at(self, time: Integers) -> Integers:
        since, levels = np.array([(BEFORE_ALL, 0), *self.turns]).T
        return levels[since.searchsorted(time) - 1]


class Uptake(NamedTuple):
    column: Categories  # As it is to be read.
    new: list[str]  # The levels that get a feature.
    record: Unasked
    notes: list[str]


def taken_up(
    name: str, table: Table, known: list[str], new: list[str], record: Unasked, history: History
) -> Uptake:
    """Decide what becomes of the levels of a file's column that are not among the known ones."""
    column = table.categories[name]
    if not new:
        return Uptake(column, new, record, [])
    time = read_times(arguments.times(table), history.schema.clock)[0]
    answered = history.last_answered()
    until = np.array([answered.get(label, BEFORE_ALL) for label in table.series_labels])
    is_learnt, as_first = time <= until[table.series_codes], record.turning_to(0, history)

    if is_learnt.any() and np.ptp(time) and not np.ptp(column.codes):
        note = (
            f"Column {quote(name)} is {quote(shown(new[0]))} throughout, even in rows that had "
            "another value, so it is taken for a label of the file and is not read."
        )
        places = np.where(is_learnt, record.levels_at(time), 0)
        return Uptake(Categories(tuple(known), places), [], as_first, [note])

    count = len(known) + len(new)
    if not record.is_full and count <= most_levels(history.rows + int((~is_learnt).sum())):
        return Uptake(column, new, record.turning_to(count - 1, history), [])
    note = (
        f"Column {quote(name)} now has {count:,} categories, too many to use unasked, so further "
        f"ones count as {quote(known[0])}. To use them, {AGAIN} with the column in --categories."
    )
    places = places_of([*column.levels, BLANK], known).clip(0)[column.codes]
    notes = [] if record.is_full else [note]
    return Uptake(Categories(tuple(known), places), [], as_first._replace(is_full=True), notes)
