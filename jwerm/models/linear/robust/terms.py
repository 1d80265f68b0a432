"""Which rows' errors may be correlated.

Every robust variance is a sum of *terms*. A term puts each row in a *group*, and adds up the
products of the scores of all pairs of rows in one group, under a kernel of the number of dates
between them. Its *clusters* are the sets of rows that the kernel gives full weight.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jwerm.common.arrays import Integers, Reals

TABLE_CELLS = 1 << 21
"""A table of dates by groups is split, where it can be, to hold no more numbers than this."""


class History(NamedTuple):
    """The usable rows of one series or of a pooled panel, in order of date."""

    values: Float[np.ndarray, "rows coefficients+1"]  # The design, then the target.
    weights: Float[np.ndarray, " rows"]
    date: Int[np.ndarray, " rows"]
    series: Int[np.ndarray, " rows"]

    def rows_of(self, dates: slice) -> slice:
        return slice(*self.date.searchsorted([dates.start, dates.stop]))


class Term(NamedTuple):
    """One sum of products of scores.

    Attributes:
        groups: Each row's group.
        kernel: ``"date"`` for pairs of one date, ``"bartlett"`` for pairs within the lags, under
            Bartlett's weights, or ``"all"``.
        sign: -1 if it takes away the pairs that two other terms have both counted.
        divisor: What the bandwidth of Bartlett's kernel is divided by.
    """

    groups: Int[np.ndarray, " rows"]
    kernel: Literal["date", "bartlett", "all"]
    sign: int = 1
    divisor: int = 1

    def bandwidth(self, lags: int) -> int:
        return max((lags + 1) // self.divisor, 1) if self.kernel == "bartlett" else 1


def terms_of(errors: str, history: History) -> list[Term]:
    rows = len(history.date)
    if errors == "white":
        place_in_date = np.arange(rows) - history.date.searchsorted(history.date)
        return [Term(place_in_date, "date")]
    dates = Term(np.zeros(rows, np.int64), "bartlett")
    if errors == "newey-west":
        return [dates]
    return [dates, Term(history.series, "all"), Term(history.series, "bartlett", -1)]


class Layout(NamedTuple):
    """Where some ``rows`` of a history lie in a table of dates by groups."""

    rows: Integers
    cells: Integers
    dates: int
    groups: int

    def sums(self, values: Float[np.ndarray, "rows columns"]) -> Reals:
        """Add up the rows of each cell. The axes are dates, groups and columns."""
        rows, cells = len(self.rows), self.dates * self.groups
        if not np.array_equal(self.cells, np.arange(cells)):
            entries = np.ones(rows), self.cells, np.arange(rows + 1)
            values = sparse.csc_array(entries, shape=(cells, rows)) @ values
        return values.reshape(self.dates, self.groups, -1)


def layouts(history: History, term: Term, dates: slice, width: int) -> Iterator[Layout]:
    """Lay out the rows of some dates, so few groups at a time that ``width`` numbers a cell fit."""
    span = history.rows_of(dates)
    rows, length = np.arange(span.start, span.stop), int(dates.stop - dates.start)
    is_present = np.bincount(term.groups[span]) > 0
    groups, count = is_present.cumsum()[term.groups[span]] - 1, int(is_present.sum())
    date, most = history.date[span] - dates.start, max(TABLE_CELLS // (length * width), 1)
    for first in range(0, count, most):
        size = min(most, count - first)
        own = slice(None) if size == count else (first <= groups) & (groups < first + size)
        yield Layout(rows[own], date[own] * size + groups[own] - first, length, size)
