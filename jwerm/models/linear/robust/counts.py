"""How many rows and clusters each fit has, when its weights are not equal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Reals, ratio
from jwerm.models.linear.robust.memory import Memory
from jwerm.models.linear.robust.terms import History, Term, layouts


class Clusters(NamedTuple):
    """Two effective numbers for each fit, which are the plain count if its clusters are alike.

    Attributes:
        count: Kish's number under the scheme's weights, for the small-sample correction.
        evidence: Satterthwaite's number for a sum of squared scores, which goes by the clusters'
            sizes and the rows' own weights too. It gives the degrees of freedom.
    """

    count: Float[np.ndarray, " fits"]
    evidence: Float[np.ndarray, " fits"]


def rows_of(history: History, memory: Memory) -> Clusters:
    """Count as if each row were a cluster."""
    return _within_dates(history.date, history.weights**2, memory)


def clusters_of(history: History, memory: Memory, term: Term) -> Clusters:
    if term.kernel == "all":
        return _across_dates(history, memory, term)
    groups = term.groups.max() + 1
    cells, cell_of_row = np.unique(history.date * groups + term.groups, return_inverse=True)
    sizes = np.bincount(cell_of_row, history.weights**2).astype(float)
    return _within_dates(cells // groups, sizes, memory)


def _within_dates(date: Int[np.ndarray, " clusters"], sizes: Reals, memory: Memory) -> Clusters:
    count, size, square = (
        np.bincount(date, values, len(memory.oldest))[:, None]
        for values in (np.ones(len(date)), sizes, sizes**2)
    )
    counts, sizes = memory.sums(np.hstack([count, size]), 2).T
    return Clusters(
        ratio(memory.sums(count, 1)[:, 0] ** 2, counts),
        ratio(sizes**2, memory.sums(square, 4)[:, 0]),
    )


def _across_dates(history: History, memory: Memory, term: Term) -> Clusters:
    dates = len(memory.oldest)
    totals = np.zeros((2, 2, dates))
    for layout in layouts(history, term, slice(0, dates), 4):
        squares = history.weights[layout.rows, None] ** 2
        count, size = (layout.sums(values)[..., 0] for values in (np.ones_like(squares), squares))
        # A cluster counts as much as its rows' typical weight, so one that has ended fades.
        presence = ratio(memory.sums(count, 2), memory.sums(count, 1))
        for total, shares in zip(totals, (presence, memory.sums(size, 2)), strict=True):
            total += shares.sum(axis=1), np.square(shares).sum(axis=1)
    return Clusters(*ratio(totals[:, 0] ** 2, totals[:, 1]))
