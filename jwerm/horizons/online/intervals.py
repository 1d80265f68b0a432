"""Intervals from the errors of earlier origins, for each step and for the sum of the steps.

An error is measured in its forecast's unit, and then against how large its series' errors have been
beside the others'. The ends are quantiles of those figures over all the series, or all the totals
of one kind.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.arrays import Integers, Reals, ratio
from jwerm.horizons.online.issued import Issued
from jwerm.horizons.plan import Plan

BINS_A_UNIT, REACH, FINEST = 16, 12, 0.002
"""The histogram's bins are even in asinh(error / FINEST)."""
EDGES = FINEST * np.sinh(np.arange(-REACH * BINS_A_UNIT, REACH * BINS_A_UNIT + 1) / BINS_A_UNIT)
BINS = len(EDGES) - 1
PRIOR_ERRORS = 3
"""Before any error is known, each step has so many imaginary ones for each step ahead.
They give way as real ones come."""
FADING = 0.7
"""The share of the errors' weight that is kept at each refit."""
LARGEST_SIZE = 20


class Calibration(NamedTuple):
    """What one refit knows.

    Attributes:
        sizes: How large each row's errors are beside those of its kind.
        quantiles: The lower ends, and then the upper ones.
    """

    sizes: Float[np.ndarray, "rows groups+1"]
    quantiles: Float[np.ndarray, "kinds 2 levels horizon+1"]
    kinds: Int[np.ndarray, " rows"]
    groups: Int[np.ndarray, " horizon+1"]

    @classmethod
    def of(
        cls,
        plan: Plan,
        levels: tuple[float, ...],
        sizes: Float[np.ndarray, "rows 2 groups+1"],
        histogram: Float[np.ndarray, "kinds horizon+1 bins"],
    ) -> "Calibration":
        kinds, groups = plan.panel.kinds, np.append(plan.step_groups, plan.step_groups[-1] + 1)
        of_kind = np.add.reduceat(sizes, np.flatnonzero(np.diff(kinds, prepend=-1)))
        usual = ratio(of_kind[:, 0], of_kind[:, 1])[kinds]
        worth = np.bincount(groups) * max(plan.horizon, 8)
        own = (ratio(sizes[:, 0], usual) + worth) / (sizes[:, 1] + worth)
        below = np.pad(histogram.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        prior = _prior(histogram)
        below += prior * prior[..., -1:] / (prior[..., -1:] + below[..., -1:])
        tails = (1 - np.array(levels) / 100) / 2
        chances = np.array([tails, 1 - tails])
        ends = [[np.interp(chances * step[-1], step, EDGES) for step in kind] for kind in below]
        low, high = np.moveaxis(np.array(ends), (2, 1), (0, 3))
        return cls(own, np.stack([low.clip(max=0), high.clip(0)], axis=1), kinds, groups)

    def widths(self, rows: Integers, unit: Reals) -> Reals:
        """Give what the quantiles of some rows' forecasts are multiples of."""
        return unit * self.sizes[rows][:, None, self.groups]

    def learnt(self, issued: Issued, waits: Integers, refits: int) -> tuple[Reals, Integers]:
        """Give what some errors add to the rows' sizes and to the histogram, refit by refit."""
        is_counted = ~np.isnan(issued.actual) & (issued.unit > 0)
        errors = np.where(is_counted, ratio(issued.actual - issued.forecast, issued.unit), 0)
        count, groups, steps = len(issued.rows), self.sizes.shape[1], len(self.groups)
        belongs = np.eye(refits * groups)[(waits * groups + self.groups).ravel()]
        terms = np.stack([abs(errors).clip(max=LARGEST_SIZE), is_counted], axis=1)
        sizes = (terms.reshape(2 * count, -1) @ belongs).reshape(count, 2, refits, groups)

        errors /= self.sizes[issued.rows][:, None, self.groups] * FINEST
        bins = ((np.arcsinh(errors) + REACH) * BINS_A_UNIT).clip(0, BINS - 1).astype(np.int64)
        kinds = len(self.quantiles)
        bins += (waits * kinds * steps + np.arange(steps)) * BINS
        bins += self.kinds[issued.rows, None, None] * (steps * BINS)
        histogram = np.bincount(bins[is_counted], minlength=refits * kinds * steps * BINS)
        return np.moveaxis(sizes, 2, 0), histogram.reshape(refits, kinds, steps, BINS)


def _prior(
    histogram: Float[np.ndarray, "kinds horizon+1 bins"],
) -> Float[np.ndarray, "kinds horizon+1 edges"]:
    """Count the imaginary errors below each edge.

    They follow Student's distribution with two degrees of freedom. They start as wide as a noisy
    or a walking series' errors, and are then scaled by how the real ones of all steps compare.
    """
    horizon = histogram.shape[1] - 1
    steps = np.arange(1, horizon + 2).clip(max=horizon)[:, None]
    usual = np.maximum(0.9, 0.35 * np.sqrt(steps))
    sizes = abs(EDGES[1:] + EDGES[:-1]).clip(max=2 * LARGEST_SIZE) / 2
    worth = histogram / steps  # Errors of so many steps overlap.
    total, count = ((worth * term).sum(axis=(1, 2), keepdims=True) for term in (sizes / usual, 1))
    scaled = EDGES / (usual * (total + 1) / (count + 1))
    below = 0.5 + scaled / (2 * np.sqrt(2 + scaled**2))
    return PRIOR_ERRORS * steps * (below - below[..., :1])
