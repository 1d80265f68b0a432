"""Mutual information between two samples, by the first estimator of Kraskov et al. (2004).

scikit-learn has the same one, but MI-Thresh calls it so often on so few rows that its checks of
the input would be nine tenths of a run.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.special import digamma

from jwerm.common.arrays import Reals

NEIGHBOURS = 3


def mutual_information(a: Float[np.ndarray, " rows"], b: Float[np.ndarray, " rows"]) -> float:
    """Estimate the mutual information in nats. The estimate is never negative."""
    if (rows := len(a)) <= NEIGHBOURS:
        return 0.0
    points = np.stack([a - a[0], b - b[0]])
    spread = points.std(axis=1, keepdims=True)
    points = points / np.where(spread > 0, spread, 1) + _jitter(rows)
    distances, _ = KDTree(points.T).query(points.T, [NEIGHBOURS + 1], p=np.inf)
    radius = distances[:, 0] - 1e-13  # The neighbour that sets the radius is not itself within it.
    found = digamma(rows) + digamma(NEIGHBOURS)
    for values, ascending in zip(points, np.sort(points), strict=True):
        within = ascending.searchsorted(values + radius) - ascending.searchsorted(values - radius)
        found -= digamma(within.clip(1)).mean()
    return max(float(found), 0.0)


@lru_cache(maxsize=8)
def _jitter(rows: int) -> Reals:
    """Draw the same faint noise every time, to break ties."""
    return 1e-8 * np.random.default_rng(0).standard_normal((2, rows))
