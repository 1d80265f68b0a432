"""The units that a network works in, taken from the rows that its own scheme weights."""

from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arrays import Reals, namespace
from jwerm.losses import Loss
from jwerm.losses.base import BestConstant, Values

MOST_UNITS = 8.0
"""The values that a network learns from lie within so many units of their centre."""
_MARGIN = 2.0
"""A new value counts as no further than so many units beyond those."""
_LARGEST_CODE = 2**24
"""Float32 holds every whole number up to this."""


class Scaler(NamedTuple):
    """The units of a network's inputs and output. A grid's scalers have the networks first.

    A network sees ``(clip(x, low, high) - centre) * inverse_unit``, and its score is
    ``constant + spread * output``. In compiled code the fields are JAX arrays.

    Attributes:
        centre: Each feature's mean.
        inverse_unit: One over its standard deviation, or 0 if it has not varied.
        low: The least value that it counts as.
        high: The greatest.
        constant: The best constant score.
        spread: How far from that the scores may lie.
        typical_slope: The root mean square of the loss's slope in the output, at that constant.
    """

    centre: Float[np.ndarray, "*networks features"]
    inverse_unit: Float[np.ndarray, "*networks features"]
    low: Float[np.ndarray, "*networks features"]
    high: Float[np.ndarray, "*networks features"]
    constant: Float[np.ndarray, " *networks"] | float
    spread: Float[np.ndarray, " *networks"] | float
    typical_slope: Float[np.ndarray, " *networks"] | float

    @property
    def of_features(self) -> tuple[Reals, Reals, Reals, Reals]:
        """The fields that have a value for each feature."""
        return self.centre, self.inverse_unit, self.low, self.high

    def inputs(self, features: Values) -> Values:
        clipped = namespace(self, features).clip(features, self.low, self.high)
        return ((clipped - self.centre) * self.inverse_unit).astype(np.float32)

    def score(self, output: Values) -> Values:
        return cast(Values, self.constant + self.spread * output.astype(np.float64))

    def discreteness(self, loss: Loss) -> float:
        """Say, from 0 to 1, how easily a network fits the targets exactly and hides their noise."""
        if loss.predicts_counts:
            return float(np.exp(-np.exp(self.constant)))
        return float(loss.predicts_probability)

    def is_near(self, old: "Scaler") -> bool:
        """Whether the target is still so like it was that the old fit is a good start."""
        has_like_spread = old.spread / 4 < self.spread < old.spread * 4
        return bool(has_like_spread and np.abs(self.constant - old.constant) < 3 * self.spread)

    def keeping(self, old: "Scaler") -> "Scaler":
        """Go back to the old units wherever they still suit."""
        suits = (
            (old.inverse_unit < 2 * self.inverse_unit)
            & (self.inverse_unit < 2 * old.inverse_unit)
            & (np.abs(self.centre - old.centre) * self.inverse_unit < 1)
        )
        scaler = self._replace(
            centre=np.where(suits, old.centre, self.centre),
            inverse_unit=np.where(suits, old.inverse_unit, self.inverse_unit),
        )
        ratio = old.spread / self.spread
        if 0.5 < ratio < 2 and np.abs(self.constant - old.constant) < self.spread:
            return scaler._replace(
                constant=old.constant, spread=old.spread, typical_slope=self.typical_slope * ratio
            )
        return scaler

    def passing_codes(self, is_code: Bool[np.ndarray, " features"]) -> "Scaler":
        """Let some features through as they are."""
        return self._replace(
            centre=np.where(is_code, 0, self.centre),
            inverse_unit=np.where(is_code, 1, self.inverse_unit),
            low=np.where(is_code, -_LARGEST_CODE, self.low),
            high=np.where(is_code, _LARGEST_CODE, self.high),
        )


class _ColumnUnits(NamedTuple):
    """Each column's mean, its standard deviation, and the limits that its values are clipped to."""

    centre: Float[np.ndarray, " columns"]
    unit: Float[np.ndarray, " columns"]
    low: Float[np.ndarray, " columns"]
    high: Float[np.ndarray, " columns"]


def measure(
    loss: Loss,
    features: Float[np.ndarray, "rows features"],
    targets: Float[np.ndarray, " rows"],
    weights: Float[np.ndarray, " rows"],
    n_eff: float,
) -> Scaler:
    """Find the units of some weighted rows. The weights may be negative."""
    shares = np.abs(weights) / np.abs(weights).sum()
    signed_shares = weights / weights.sum() if weights.sum() > 0 else shares
    centre, unit, low, high = _column_units(features, shares)
    inverse_unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 1e-150)
    with np.errstate(all="ignore"):
        constant, spread, slopes = _best_constant(loss, targets, signed_shares, shares, n_eff)
        typical_slope = spread * np.sqrt(shares @ slopes**2)
    if not 0 < typical_slope < np.inf:
        typical_slope = 1.0
    return Scaler(centre, inverse_unit, low, high, constant, spread, typical_slope)


def _column_units(
    values: Float[np.ndarray, "rows columns"], shares: Float[np.ndarray, " rows"]
) -> _ColumnUnits:
    """Measure each column, once its outliers are pulled in.

    The unit is raised where need be, so that all those values lie within `MOST_UNITS`.
    """
    columns = np.ascontiguousarray(values.T)
    median = np.sort(columns)[:, len(shares) // 2, None]
    deviations = columns - median
    ranked = np.sort(np.abs(deviations))
    varied = np.count_nonzero(deviations, axis=1)
    ignored = np.minimum(1 + varied // 50, np.maximum(varied - 1, 0))
    fence = 4 * np.take_along_axis(ranked, -1 - ignored[:, None], axis=1)
    deviations = deviations.clip(-fence, fence)
    shift = (deviations * shares).sum(axis=1, keepdims=True)
    deviations -= shift
    centre = (median + shift)[:, 0]
    below, above = -deviations.min(axis=1), deviations.max(axis=1)
    standard_deviation = np.sqrt((deviations**2 * shares).sum(axis=1))
    unit = np.maximum(standard_deviation, np.maximum(below, above) / MOST_UNITS)
    margin = _MARGIN * unit
    return _ColumnUnits(centre, unit, centre - below - margin, centre + above + margin)


def _best_constant(
    loss: Loss, targets: Reals, signed_shares: Reals, shares: Reals, n_eff: float
) -> BestConstant:
    """Use the loss's own formula if it has one, and otherwise search."""
    mean = float(targets[0] + signed_shares @ (targets - targets[0]))
    deviation = np.sqrt(shares @ (targets - mean) ** 2)
    by_formula = loss.best_constant(targets, shares, mean, deviation, n_eff)
    if by_formula is not None:
        return by_formula
    units = _column_units(targets[:, None], shares)
    centre, unit = float(units.centre[0]), float(units.unit[0])
    constant = _searched_constant(loss, targets, signed_shares, centre, unit)
    spread = max(unit, abs(constant - centre) / 2)
    if loss.has_bounded_slope:
        return BestConstant(constant, spread, loss.slope(np.asarray(constant), targets))
    above, below = loss(constant + 1e-3 * spread * np.array([[1], [-1]]), targets)
    return BestConstant(constant, spread, (above - below) / (2e-3 * spread))


def _searched_constant(
    loss: Loss, targets: Reals, signed_shares: Reals, centre: float, unit: float
) -> float:
    """Find the constant of least risk, on a grid that closes in on it."""
    clipped = targets.clip(centre - MOST_UNITS * unit, centre + MOST_UNITS * unit)
    grid = centre + unit * np.linspace(-MOST_UNITS, MOST_UNITS, 9)
    grid = np.unique([*grid, *np.quantile(clipped, [0, 0.25, 0.5, 0.75, 1])])
    for _ in range(4):
        risks = loss(grid[:, None], clipped) @ signed_shares
        at = np.where(np.isfinite(risks), risks, np.inf).argmin()
        low, best, high = grid[np.clip([at - 1, at, at + 1], 0, len(grid) - 1)]
        grid = np.append(np.linspace(low, best, 4, endpoint=False), np.linspace(best, high, 5))
    return best
