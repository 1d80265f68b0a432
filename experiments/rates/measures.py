"""Grids of a given n_eff, replicates in batches, and statistics of their means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import jwerm
from jwerm import simulate
from jwerm.common.arrays import Reals
from jwerm.models import Model

CELLS_AT_ONCE, RESAMPLES = 1 << 24, 1000
SPANS = 12  # A history is so many times 1 / theta, so that the weights have died away.


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Memories(NamedTuple):
    """A grid, a history that is long enough for it, and its n_eff on that history."""

    weights: jwerm.Weights
    rows: int
    n_eff: Reals

    @classmethod
    def of(cls, family: str, low: float, high: float, count: int) -> "Memories":
        wanted = np.geomspace(low, high, count)
        if family == "window":
            weights, rows = jwerm.Window(wanted.round()), round(high)
        else:
            # On a long history n_eff is about 2 / theta for exponentials, 0.8 / theta for Brown's.
            theta = {"exponential": 2, "Brown": 0.8}[family] / wanted
            weights = jwerm.Brown(theta) if family == "Brown" else jwerm.Exponential(theta=theta)
            rows = int(np.ceil(SPANS / theta[-1]))
        return cls(weights, rows, weights.n_eff(rows))

    def errors(
        self, replicates: int, model: Model | None = None, points: int = 1024, **process: object
    ) -> simulate.Errors:
        def measure(sample: simulate.Sample) -> Reals:
            return np.stack(sample.errors(self.weights, model, points=points, progress=False), 1)

        return simulate.Errors(*batched(measure, replicates, self.rows, **process).swapaxes(0, 1))


def batched(
    measure: Callable[[simulate.Sample], Reals],
    replicates: int,
    rows: int,
    features: int,
    *,
    width: int = 0,
    **process: object,
) -> Reals:
    """Measure as many replicates at a time as fit in memory; ``width`` is a row's further cells."""
    size = max(CELLS_AT_ONCE // (max(rows, 4096) * (2 * features + 3 + width)), 1)
    batches = (range(at, min(at + size, replicates)) for at in range(0, replicates, size))
    return np.concatenate(
        [measure(simulate.regression(rows, features, replicates=b, **process)) for b in batches]
    )


def bootstrap(statistic: Callable[[Reals], float], draws: Reals) -> Interval:
    """A statistic of the mean over replicates, with its 95% percentile interval."""
    value, *others = (float(statistic(mean)) for mean in _means(draws))
    return Interval(value, *np.quantile(others, [0.025, 0.975]).tolist())


def largest(gaps: Reals) -> Interval:
    """The largest mean in size. Percentiles of a maximum are biased, so this is a joint band."""
    means = _means(gaps)
    value = float(np.abs(means[0]).max())
    reach = float(np.quantile(np.abs(means[1:] - means[0]).max(axis=1), 0.95))
    return Interval(value, max(value - reach, 0), value + reach)


def _means(draws: Reals) -> Reals:
    """Over the replicates that have a fit, and then over each resample of them."""
    count = len(draws)
    repeats = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    repeats, fitted = np.vstack([np.ones(count), repeats]), np.isfinite(draws)
    return np.tensordot(repeats, np.where(fitted, draws, 0), 1) / np.tensordot(repeats, fitted, 1)


def slope_against(x: ArrayLike) -> Callable[[Reals], float]:
    """The least-squares slope on logarithmic axes."""
    centred = np.log(x) - np.log(x).mean()
    return lambda y: centred @ np.log(y) / (centred @ centred)


def lowest(x: Reals, y: Reals) -> float:
    """Where a curve is least, by a parabola on logarithmic axes unless that is at an end."""
    at = int(np.argmin(y))
    if at in (0, len(y) - 1):
        return float(x[at])
    (x0, x1, x2), (y0, y1, y2) = np.log(x[at - 1 : at + 2]), np.log(y[at - 1 : at + 2])
    left, right = (y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1)
    return float(np.exp((x0 + x1) / 2 - left * (x2 - x0) / (2 * (right - left))))
