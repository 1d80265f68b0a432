"""The likelihood of each date that a jump might have."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals
from jwerm.evaluation.changes.history import History
from jwerm.evaluation.changes.noise import OUTLYING
from jwerm.evaluation.changes.regression import JumpFit, Jumps, piecewise, tail_sums

_CRITICAL = -2 * np.log(1 - np.sqrt(0.95))
"""The likelihood ratio statistic of a change point's true date is below this 95% of the time."""


class Profile(NamedTuple):
    """Twice the negative log likelihood of the cuts from the ``first`` on, but for a constant."""

    first: int
    deviance: Float[np.ndarray, " cuts"]

    @property
    def best(self) -> int:
        return self.first + int(self.deviance.argmin())

    def confidence_range(self, variance: float) -> tuple[int, int]:
        """Give the first and last cut that cannot be rejected, if the noise has this variance."""
        held = np.flatnonzero(self.deviance <= self.deviance.min() + _CRITICAL * variance)
        return self.first + int(held[0]), self.first + int(held[-1])


def profiles(history: History, jumps: Jumps, fit: JumpFit) -> list[Profile]:
    """Move each cut in turn between its neighbours, with the coefficients held fixed."""
    edges, found = jumps.edges(history), []
    score = piecewise(history.x, history.starts[edges], fit.coefficients)
    for k in range(len(jumps.cuts)):
        start, stop = edges[k], edges[k + 2]
        at = slice(history.starts[start], history.starts[stop])
        old, new = score.copy(), score.copy()
        old[at], new[at] = fit.coefficients[k : k + 2] @ history.x[at].T
        deviance = tail_sums(_added_deviance(history, fit, old, new, at)[start:stop])
        shortest = history.shortest
        found.append(Profile(start + shortest, deviance[shortest : stop - start - shortest + 1]))
        edges[k + 1] = found[-1].best
        score = np.where(history.step < edges[k + 1], old, new)
    return found


def _added_deviance(
    history: History, fit: JumpFit, old: Reals, new: Reals, at: slice
) -> Float[np.ndarray, " steps"]:
    """Say what it costs to give each step the new scores, when all later ones have them."""
    y, step, inverse_scale = history.y, history.step, fit.noise.inverse_scale[at]
    if link := history.link:
        added = link.cumulant(new[at]) - link.cumulant(old[at]) - y[at] * (new - old)[at]
        return np.bincount(step[at], 2 * inverse_scale**2 * added, history.steps)

    previous = history.previous[at]

    def deviance(own: Reals, before: Reals) -> Reals:
        innovation = (y - own)[at] - fit.noise.persistence * (y - before)[previous]
        size = np.abs(innovation * inverse_scale)
        return np.where(size < OUTLYING, size**2, OUTLYING * (2 * size - OUTLYING))

    # A row's innovation changes once when it passes the cut, and again when the row before does.
    straddling = deviance(new, old)
    passing = np.bincount(step[at], straddling - deviance(old, old), history.steps)
    return passing + np.bincount(step[previous], deviance(new, new) - straddling, history.steps)
