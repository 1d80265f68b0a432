"""The usable rows of one model, in the form in which they are searched."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import Integers, Reals
from jwerm.evaluation.changes.links import Link

SHORTEST = 20
"""A coefficient must hold for so many steps on either side of a change."""
_SHORTEST_SHARE = 0.005
_COLLINEAR = 1e-9


class History(NamedTuple):
    """Rows in order of time. A *cut* is a step from which on some coefficients are different.

    Attributes:
        x: A column of ones, and then the standardised features. A constant one is zero.
        y: The target, which is centred unless there is a link.
        step: Each row's place among the distinct times.
        starts: The first row of each step, and at the end the number of rows.
        previous: The row before in the same series, or the row itself if it is the first.
        is_independent: The columns that are no combination of those before them.
        centre: What was subtracted from each column of ``x``.
        spread: What it was then divided by.
        level: What was subtracted from the target.
    """

    x: Float[np.ndarray, "rows columns"]
    y: Float[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    link: Link | None
    step: Int[np.ndarray, " rows"]
    starts: Int[np.ndarray, " steps+1"]
    previous: Int[np.ndarray, " rows"]
    is_independent: Bool[np.ndarray, " columns"]
    centre: Float[np.ndarray, " columns"]
    spread: Float[np.ndarray, " columns"]
    level: float

    @classmethod
    def of(
        cls, values: Reals, weights: Reals, time: Integers, series: Integers, link: Link | None
    ) -> "History":
        """Prepare complete rows, whose ``values`` are the features and then the target."""
        x = np.ones(values.shape, order="F")
        x[:, 1:] = values[:, :-1]
        varies = np.ptp(x, axis=0) > 1e-12 * np.abs(x[0])
        centre = np.where(varies, x.mean(axis=0), x[0])
        centre[0] = 0
        x -= centre
        spread = np.where(varies, np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)), np.inf)
        spread[0] = 1
        x /= spread

        level = 0.0 if link else float(values[:, -1].mean())
        opens = np.append(True, time[1:] != time[:-1])
        order, previous = series.argsort(kind="stable"), np.arange(len(x))
        follows = np.diff(series[order]) == 0
        previous[order[1:][follows]] = order[:-1][follows]
        return cls(
            x=x,
            y=values[:, -1] - level,
            weights=weights / weights.mean(),
            link=link,
            step=opens.cumsum() - 1,
            starts=np.append(np.flatnonzero(opens), len(x)),
            previous=previous,
            is_independent=_independent(x.T @ x / len(x)),
            centre=centre,
            spread=spread,
            level=level,
        )

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    @property
    def shortest(self) -> int:
        """The fewest steps between two cuts, or between a cut and an end."""
        return max(SHORTEST, int(_SHORTEST_SHARE * self.steps))

    def in_own_units(self, coefficients: Reals) -> Reals:
        """Turn coefficients of ``x`` into those of the user's features and target."""
        own = coefficients / self.spread
        own[0] += self.level - own @ self.centre
        return own


def fewest_rows(columns: int) -> int:
    """Say how many rows a stretch needs if it is to be cut."""
    return 2 * (columns + SHORTEST)


def _independent(gram: Float[np.ndarray, "columns columns"]) -> Bool[np.ndarray, " columns"]:
    flags = np.zeros(len(gram), bool)
    for j in range(len(gram)):
        if gram[j, j] > _COLLINEAR:
            flags[j] = True
            gram = gram - np.outer(gram[j], gram[j] / gram[j, j])
    return flags
