"""Finds the abrupt changes of one model.

Binary segmentation proposes jumps. Each must then explain its coefficient's path better than a
random walk or a ramp does, by a margin that grows with the number of places that were searched.
The jumps that fail stay in the fit as a staircase, which stands in for the drift.
"""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.evaluation.changes.candidates import propose
from jwerm.evaluation.changes.dating import profiles
from jwerm.evaluation.changes.history import History
from jwerm.evaluation.changes.judge import Judge
from jwerm.evaluation.changes.paths import Paths
from jwerm.evaluation.changes.regression import Jumps, regress

MARGIN = 6.0
"""A price is this, plus twice the logarithm of the number of places that were searched."""


class Change(NamedTuple):
    """A jump in the coefficient of one column, of which the first is the intercept's.

    Attributes:
        row: The first row with the new coefficient.
        earliest: The last row that surely has the old one.
        latest: The first that surely has the new one.
        statistic: The likelihood ratio statistic against drift.
    """

    row: int
    earliest: int
    latest: int
    column: int
    before: float
    after: float
    statistic: float


def search(history: History, models: int = 1) -> list[Change]:
    """Find the changes of one of so many models that are searched, in order of time."""
    columns = history.x.shape[1]
    column_price = MARGIN + 2 * np.log(columns)
    date_price = column_price + 2 * np.log(history.steps * models)
    jumps = Jumps.none(columns)
    fit, dates = regress(history, jumps), []
    # The first round takes the jumps for noise. The second knows the noise that they leave.
    for _ in range(2):
        rows = fit.rows_with_jumps(history.starts[jumps.edges(history)])
        jumps = propose(history, rows, column_price + 2 * np.log(models))
        if not jumps.cuts.size:
            return []
        fit = regress(history, jumps)
        dates = profiles(history, jumps, fit)
        if (cuts := [date.best for date in dates]) != jumps.cuts.tolist():
            jumps = jumps._replace(cuts=np.array(cuts))
            fit = regress(history, jumps)

    paths = Paths(history, jumps, fit)
    judge = Judge(history, jumps, paths, column_price, date_price)
    confirmed = judge.confirmed(_largest_first(history, jumps, fit.coefficients))
    is_abrupt = judge.accepted.any(axis=1, keepdims=True)
    coefficients = paths.coefficients(np.where(is_abrupt, judge.accepted, jumps.is_free))
    changes = []
    for k, named in confirmed.items():
        before, after = map(history.in_own_units, coefficients[k : k + 2])
        for column, (statistic, variance) in named.items():
            first, last = dates[k].confidence_range(variance)
            row, earliest, latest = history.starts[[jumps.cuts[k], first - 1, last]].tolist()
            values = float(before[column]), float(after[column]), float(statistic)
            changes.append(Change(row, earliest, latest, column, *values))
    return sorted(changes)


def _largest_first(history: History, jumps: Jumps, coefficients: Reals) -> list[int]:
    """Order the cuts by their effect on the fit, for a large jump would mask a small one."""
    moves, lengths = np.diff(coefficients, axis=0), np.diff(jumps.edges(history))
    squares = np.einsum("ki,ij,kj->k", moves, history.x.T @ history.x, moves)
    return np.argsort(-squares / (1 / lengths[1:] + 1 / lengths[:-1]), kind="stable").tolist()
