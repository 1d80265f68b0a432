"""How much one forecast gained on another, and how sure that is."""

import math
from typing import NamedTuple

import numpy as np

from jwerm.arrays import Reals

CONFIDENCE = 0.95


class Gain(NamedTuple):
    """The share of another forecast's loss that was saved, with a 95% confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def is_supported(self) -> bool:
        """Whether the whole interval is a gain."""
        return self.low > 0


def gain(own: Reals, other: Reals, overlap: float, rounding: float = 0) -> Gain:
    """Fieller's interval for ``1 - own.sum() / other.sum()``, from losses in time order.

    It holds every ratio r at which a Diebold-Mariano test does not find ``own - r * other`` to
    differ from zero, so it lies above zero exactly when that test finds a gain.

    Args:
        overlap: How many neighbours share a forecast's unknown future: the delay less one.
        rounding: A total loss no larger than this is none.
    """
    from scipy.special import stdtrit

    count, total = len(own), other.sum()
    if not count:
        return Gain(*[math.nan] * 3)
    if total <= rounding:
        return Gain(0.0, 0.0, 0.0) if own.sum() <= rounding else Gain(*[-math.inf] * 3)
    ratio = float(own.sum() / total)
    if count < 4 * (overlap + 2):
        return Gain(1 - ratio, -math.inf, 1.0)
    # With r = ratio + d, the series under test is u - d * (1 + v).
    u, v = (own - ratio * other) * (count / total), other * (count / total) - 1
    lags = min(max(3 * overlap, count ** (1 / 3), bandwidth(u + (ratio - 1) * v)), count / 2)
    (uu, uv), (_, vv) = _long_run_covariance(np.stack([u, v]), math.ceil(lags))
    # Harvey, Leybourne and Newbold's factor; and the degrees of freedom of a Bartlett estimate.
    small = (count - 2 * overlap - 1 + overlap * (overlap + 1) / count) / count
    critical = stdtrit(1.5 * count / (lags + 1), (1 + CONFIDENCE) / 2) ** 2 / (count * small)
    a, b, c = 1 - critical * vv, critical * uv, -critical * uu
    roots = (-b + np.array([-1, 1]) * math.sqrt(b * b - a * c)) / a if b * b >= a * c and a else []
    lowest = max((d for d in roots if d <= 0), default=-math.inf)
    highest = min((d for d in roots if d >= 0), default=math.inf)
    if abs(1 - ratio) <= 1e-9:  # The same forecast, but for rounding.
        highest = max(highest, 1 - ratio)
    return Gain(1 - ratio, float(1 - ratio - highest), float(min(1 - ratio - lowest, 1)))


def bandwidth(centred: Reals) -> float:
    """Andrews's choice for Bartlett weights, from the first autocorrelation."""
    rho = min(abs(centred[1:] @ centred[:-1]) / (centred @ centred or 1), 0.97)
    return 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * len(centred)) ** (1 / 3)


def _long_run_covariance(centred: Reals, lags: int) -> Reals:
    """Newey and West's estimate. Its weights are those of the products of moving sums."""
    sums = np.array([np.convolve(series, np.ones(lags + 1)) for series in centred])
    return sums @ sums.T / (centred.shape[1] * (lags + 1))
