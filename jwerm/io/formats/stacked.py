"""Give each column one name from a header of several rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, takewhile

from jwerm.common.text import fold, listing, quote
from jwerm.io.formats.records import TextRecord
from jwerm.io.sheet import SharedNameError


def stacked_names(
    stack: Sequence[TextRecord], main: TextRecord, wanted: Sequence[str]
) -> list[str]:
    """Take the names on the ``main`` row, and join to the other rows' any that is not enough.

    A wanted name may also be any run of the cells in a column, read downwards.
    """
    level, index = stack.index(main), ""
    # pandas puts the name of the index on a row of its own, and those of the rows above it.
    if len(stack) > 2 and level < len(stack) - 1 and stack[-1].filled == [0]:
        stack, index = stack[:-1], stack[-1][0]
    # A title that its commas have split fills the first cells of its row, with no gap.
    titled = level > 0 and stack[level - 1].filled[-1] < len(stack[level - 1].filled)
    spread = map(_fill_merged, stack, stack[1:], (row is main or len(stack) == 2 for row in stack))
    stack = [*spread, stack[-1]]
    columns = [[row[i] for row in stack] for i in range(len(main.cells))]
    if index:
        columns[0] = [index] * len(stack)

    uses = Counter(cell for cells in columns for cell in set(cells))
    names = [cells[level] if uses[cells[level]] == 1 else "" for cells in columns]
    if titled and all(names[1:]):
        columns[0][:level] = [""] * level
    names = [name or _joined(cells, level) for name, cells in zip(names, columns, strict=True)]

    asked = set(map(fold, wanted))
    absent = asked - set(map(fold, names))
    runs = {i: _runs(columns[i]) for i, name in enumerate(names) if fold(name) not in asked}
    for name in (name for name in wanted if fold(name) in absent):
        found = [i for i in runs if fold(name) in runs[i]]
        if len({names[i] for i in found}) > 1:
            raise SharedNameError(
                f"The header has several rows, and {quote(name)} stands over the columns "
                f"{listing(names[i] for i in found)}; give one of these names, or several in "
                "--target, parted by commas, to forecast each as a series."
            )
        for i in found:
            names[i] = runs[i][fold(name)]
    return names


def _fill_merged(row: TextRecord, below: TextRecord, is_merged: bool) -> TextRecord:
    """Repeat each heading over the columns that it spans, as a merged cell does."""
    cells, firsts = [*row.cells], set()
    for i in range(1, len(cells)):
        if not cells[i] and cells[i - 1] and below[i] and below[i - 1]:
            cells[i] = cells[i - 1]
            if row[i - 1]:
                firsts.add(below[i - 1])
    # Where a long name is only wrapped, the cells beside it are empty too.
    return replace(row, cells=cells) if is_merged or len(firsts) == 1 else row


def _joined(cells: list[str], level: int) -> str:
    """Join a column's cells from ``level`` down, after those above it up to an empty one."""
    above = list(takewhile(bool, reversed(cells[:level])))
    return " ".join(dict.fromkeys(filter(None, [*reversed(above), *cells[level:]])))


def _runs(cells: list[str]) -> dict[str, str]:
    """Map each run of a column's cells, joined and folded, to its spelling."""
    cells = list(dict.fromkeys(filter(None, cells)))
    runs = (" ".join(cells[i:j]) for i, j in combinations(range(len(cells) + 1), 2))
    return {fold(run): run for run in runs}
