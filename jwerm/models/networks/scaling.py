"""The units that a network works in, taken from the rows that its own scheme weights."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Array, Flags, Reals, namespace
from jwerm.losses import Loss

REACH = 8.0
"""The values that a network learns from lie within so many units of their centre."""
MARGIN = 2.0
"""A new value counts as no further than so many units beyond those."""


class Scaler(NamedTuple):
    """A network sees ``(clip(x, low, high) - centre) * gain``.

    Its score is ``level + spread * output``.
    """

    centre: Array  # (p,)
    gain: Array  # (p,), zero for a feature that has not varied
    low: Array  # (p,)
    high: Array  # (p,)
    level: Array  # The best constant score.
    spread: Array
    steepness: Array  # The root mean square of the loss's slope in the output, at `level`.

    def inputs(self, features: Array) -> Array:
        kept = namespace(self, features).clip(features, self.low, self.high)
        return ((kept - self.centre) * self.gain).astype(np.float32)

    def score(self, output: Array) -> Array:
        return self.level + self.spread * output.astype(np.float64)

    def coarseness(self, loss: Loss) -> float:
        """From 0 to 1, how easily a network fits the targets exactly, and so hides their noise."""
        if loss.predicts_counts:
            return np.exp(-np.exp(self.level))
        return float(loss.predicts_probability)


def measure(loss: Loss, features: Reals, targets: Reals, shares: Reals, n_eff: float) -> Scaler:
    sizes = np.abs(shares) / np.abs(shares).sum()
    centre, deviation, low, high = _moments(features, sizes)
    gain = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-150)
    signed = shares / shares.sum() if shares.sum() > 0 else sizes
    with np.errstate(all="ignore"):
        level, spread, slopes = _start(loss, targets, signed, sizes, n_eff)
        steepness = spread * np.sqrt(sizes @ slopes**2)
    steepness = steepness if 0 < steepness < np.inf else 1.0
    return Scaler(centre, gain, low, high, level, spread, steepness)


def is_near(old: Scaler, new: Scaler) -> bool:
    """Whether the target is still so like it was that the last fit is a good start."""
    alike = old.spread / 4 < new.spread < old.spread * 4
    return bool(alike and abs(new.level - old.level) < 3 * new.spread)


def held(old: Scaler, new: Scaler) -> Scaler:
    """The old units wherever they still suit, for a module that cannot be told of new ones."""
    suits = (old.gain < 2 * new.gain) & (new.gain < 2 * old.gain)
    suits &= np.abs(new.centre - old.centre) * new.gain < 1
    centre, gain = np.where(suits, old[:2], new[:2])
    new, ratio = new._replace(centre=centre, gain=gain), old.spread / new.spread
    if 0.5 < ratio < 2 and abs(new.level - old.level) < new.spread:
        return new._replace(level=old.level, spread=old.spread, steepness=new.steepness * ratio)
    return new


def unscaled(scaler: Scaler, chosen: Flags) -> Scaler:
    """Let some features through as they are, as far as float32 holds whole numbers."""
    centre, gain, low, high = np.where(chosen, [[0], [1], [-(2**24)], [2**24]], scaler[:4])
    return scaler._replace(centre=centre, gain=gain, low=low, high=high)


def _moments(columns: Reals, sizes: Reals) -> tuple[Reals, Reals, Reals, Reals]:
    """Each column's mean, standard deviation and limits, once its absurd values are pulled in.

    The deviation is raised where need be, so that the values that were seen lie within reach.
    """
    columns = np.ascontiguousarray(columns.T)
    median = np.sort(columns)[:, len(sizes) // 2, None]
    gaps = columns - median
    ranked, varied = np.sort(np.abs(gaps)), np.count_nonzero(gaps, axis=1)
    ignored = np.minimum(1 + varied // 50, np.maximum(varied - 1, 0))
    fence = 4 * np.take_along_axis(ranked, -1 - ignored[:, None], axis=1)
    gaps = gaps.clip(-fence, fence)
    shift = (gaps * sizes).sum(axis=1, keepdims=True)
    gaps -= shift
    centre, below, above = (median + shift)[:, 0], -gaps.min(axis=1), gaps.max(axis=1)
    unit = np.maximum(np.sqrt((gaps**2 * sizes).sum(axis=1)), np.maximum(below, above) / REACH)
    return centre, unit, centre - below - MARGIN * unit, centre + above + MARGIN * unit


def _start(
    loss: Loss, targets: Reals, signed: Reals, sizes: Reals, n_eff: float
) -> tuple[float, float, Reals]:
    """The best constant score, how far scores may lie from it, and each row's slope there."""
    mean = float(targets[0] + signed @ (targets - targets[0]))
    deviation = np.sqrt(sizes @ (targets - mean) ** 2)
    if (constant := loss.best_constant(targets, sizes, mean, deviation, n_eff)) is not None:
        return constant
    middle, deviation, *_ = (float(value[0]) for value in _moments(targets[:, None], sizes))
    level = _search(loss, targets, signed, middle, deviation)
    spread = max(deviation, abs(level - middle) / 2)
    if loss.has_bounded_slope:
        return level, spread, loss.slope(level, targets)
    above, below = loss(level + 1e-3 * spread * np.array([[1], [-1]]), targets)
    return level, spread, (above - below) / (2e-3 * spread)


def _search(loss: Loss, targets: Reals, signed: Reals, middle: float, deviation: float) -> float:
    """The constant of least risk, on a grid that closes in on it."""
    kept = targets.clip(middle - REACH * deviation, middle + REACH * deviation)
    grid = middle + deviation * np.linspace(-REACH, REACH, 9)
    grid = np.unique([*grid, *np.quantile(kept, [0, 0.25, 0.5, 0.75, 1])])
    for _ in range(4):
        risks = loss(grid[:, None], kept) @ signed
        at = np.where(np.isfinite(risks), risks, np.inf).argmin()
        low, best, high = grid[np.clip([at - 1, at, at + 1], 0, len(grid) - 1)]
        grid = np.append(np.linspace(low, best, 4, endpoint=False), np.linspace(best, high, 5))
    return best
