"""How much one forecast gained on another, and how sure that is."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals

CONFIDENCE = 0.95


class Gain(NamedTuple):
    """The share of another forecast's loss that was saved, with a 95% confidence interval.

    Attributes:
        estimate: The share that was saved, which is negative if the other forecast was better.
        low: The lower end of the interval.
        high: Its upper end.
    """

    estimate: float
    low: float
    high: float

    @property
    def is_supported(self) -> bool:
        """Whether the whole interval is a gain."""
        return self.low > 0


def gain(
    own: Float[np.ndarray, " time"],
    other: Float[np.ndarray, " time"],
    overlap: float,
    rounding: float = 0,
) -> Gain:
    """Give ``1 - own.sum() / other.sum()`` and its interval, from losses in time order.

    A gain is as sure as it is steady when any one stretch of time is left out: this is the moving
    block jackknife, of the logarithm of the ratio. Losses that grow together leave that steady.
    A vast loss that both share does not, but it cancels in their difference. So each end is drawn
    in to Fieller's where that is nearer.

    Args:
        overlap: How many neighbours share a forecast's unknown future: the delay less one.
        rounding: A total loss no larger than this is none.
    """
    from scipy.special import stdtrit

    count, total = len(own), other.sum()
    if not count:
        return Gain(math.nan, math.nan, math.nan)
    if total <= rounding:
        share = 0.0 if own.sum() <= rounding else -math.inf
        return Gain(share, share, share)
    ratio = float(own.sum() / total)
    if count < 4 * (overlap + 2):
        return Gain(1 - ratio, -math.inf, 1.0)
    # In ranks, one episode of large gains does not pass for a long memory in the noise.
    lags = max(3 * overlap, count ** (1 / 3), bandwidth(_centred_ranks(own - ratio * other)))
    length = math.ceil(min(lags, count / 2)) + 1
    own_rest, other_rest = _without_stretches(own, length), _without_stretches(other, length)
    if other_rest.min() <= rounding:
        return Gain(1 - ratio, -math.inf, 1.0)
    if ratio == 0:
        return Gain(1.0, 1.0, 1.0)
    # The degrees of freedom are those of a variance with Bartlett's weights.
    critical = stdtrit(1.5 * count / length, (1 + CONFIDENCE) / 2)
    with np.errstate(divide="ignore", over="ignore"):
        moves = np.log(own_rest / other_rest / ratio)
        scale = critical * math.sqrt(1 / length - 1 / count)
        # A stretch that went badly, as a break does, would at worst add its share of loss again.
        most = ratio * np.exp(scale * np.linalg.norm(np.where(moves < 0, np.expm1(moves), moves)))
        least = ratio * np.exp(-scale * np.linalg.norm(moves))
    below, above = _fieller(own / total - ratio * (other / total), other / total, length, critical)
    least, most = max(least, ratio + below), min(most, ratio + above)
    if abs(1 - ratio) <= 1e-9:  # The same forecast, but for rounding.
        most = max(most, 1)
    return Gain(1 - ratio, float(1 - most), float(1 - least))


def bandwidth(centred: Reals) -> float:
    """Give Andrews's bandwidth for Bartlett weights, from the first autocorrelation."""
    rho = min(abs(centred[1:] @ centred[:-1]) / (centred @ centred or 1), 0.97)
    return 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * len(centred)) ** (1 / 3)


def _fieller(residuals: Reals, shares: Reals, length: int, critical: float) -> tuple[float, float]:
    """Find the least and most d at which ``residuals - d * shares`` may still have a mean of zero.

    The test is Diebold and Mariano's. The products of moving sums give Newey and West's variance.
    """
    count = len(shares)
    u, v = (np.convolve(series, np.ones(length)) for series in (residuals, shares - 1 / count))
    weight = critical**2 / (length * (1 - length / count) ** 2)
    # The ends are the roots of a * d**2 + 2 * b * d + c.
    a, b, c = 1 - weight * (v @ v), weight * (u @ v), -weight * (u @ u)
    if not (a and b * b >= a * c):
        return -math.inf, math.inf
    roots = (-b + np.array([-1, 1]) * math.sqrt(b * b - a * c)) / a
    below = max((d for d in roots if d <= 0), default=-math.inf)
    above = min((d for d in roots if d >= 0), default=math.inf)
    return below, above


def _centred_ranks(values: Reals) -> Reals:
    """Rank the values around zero. Equal values share a rank."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[place] - len(values) / 2


def _without_stretches(losses: Reals, length: int) -> Reals:
    """Give the total without each stretch of this length, those that overhang an end included.

    It adds what comes before to what comes after: subtracting a huge stretch would lose the rest.
    """
    zeros = np.zeros(length)
    from_start, to_end = losses.cumsum(), losses[::-1].cumsum()[::-1]
    return np.concatenate([zeros, from_start[:-1]]) + np.concatenate([to_end[1:], zeros])
