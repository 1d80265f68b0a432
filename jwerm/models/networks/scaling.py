"""The units that a network works in, taken from the rows that its own scheme weights.

Among traced rows there are some of no weight. Each of those repeats a row that has weight.
"""

from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arrays import Reals, namespace
from jwerm.common.branching import quotient, root
from jwerm.losses import Loss
from jwerm.losses.base import BestConstant, Values

MOST_UNITS = 8.0
"""The values that a network learns from lie within so many units of their centre."""
_MARGIN = 2.0
"""A new value counts as no further than so many units beyond those."""
_LARGEST_CODE = 2**24
"""Float32 holds every whole number up to this."""
_LARGEST_INPUT = 1e38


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
    constant: Float[np.ndarray, " *networks"]
    spread: Float[np.ndarray, " *networks"]
    typical_slope: Float[np.ndarray, " *networks"]

    @classmethod
    def identity(cls, features: int) -> "Scaler":
        """Give the scaler that changes nothing."""
        zeros, ones, limit = np.zeros(features), np.ones(features), _LARGEST_INPUT
        return cls(zeros, ones, -limit * ones, limit * ones, np.zeros(()), np.ones(()), np.ones(()))

    @property
    def of_features(self) -> tuple[Reals, Reals, Reals, Reals]:
        """The fields that have a value for each feature."""
        return self.centre, self.inverse_unit, self.low, self.high

    def inputs(self, features: Values) -> Values:
        """Turn rows into what one network is given. Their cells may have any shape."""
        xp = namespace(self, features)
        cells = xp.asarray(features).reshape(len(features), self.centre.shape[-1])
        clipped = xp.clip(cells, self.low[None], self.high[None])
        scaled = (clipped - self.centre[None]) * self.inverse_unit[None]
        return scaled if np.ndim(features) < 3 else scaled.reshape(features.shape)

    def score(self, output: Values) -> Values:
        """Turn a network's output into its score, which under most losses is the prediction."""
        wide = namespace(self, output).asarray(output, float)
        return cast(Values, self.constant + self.spread * wide)

    def discreteness(self, loss: Loss) -> Float[np.ndarray, ""] | float:
        """Say, from 0 to 1, how easily a network fits the targets exactly and hides their noise."""
        if loss.predicts_counts:
            xp = namespace(self)
            return xp.exp(-xp.exp(self.constant))
        return float(loss.predicts_probability)

    def is_near(self, old: "Scaler") -> Bool[np.ndarray, ""]:
        """Whether the target is still so like it was that the old fit is a good start."""
        has_like_spread = (old.spread / 4 < self.spread) & (self.spread < old.spread * 4)
        return has_like_spread & (abs(self.constant - old.constant) < 3 * self.spread)

    def keeping(self, old: "Scaler") -> "Scaler":
        """Go back to the old units wherever they still suit."""
        xp, ratio = namespace(self, old), quotient(old.spread, self.spread)
        suits = (
            (old.inverse_unit < 2 * self.inverse_unit)
            & (self.inverse_unit < 2 * old.inverse_unit)
            & (abs(self.centre - old.centre) * self.inverse_unit < 1)
        )
        is_alike = (ratio > 0.5) & (ratio < 2) & (abs(self.constant - old.constant) < self.spread)
        return self._replace(
            centre=xp.where(suits, old.centre, self.centre),
            inverse_unit=xp.where(suits, old.inverse_unit, self.inverse_unit),
            constant=xp.where(is_alike, old.constant, self.constant),
            spread=xp.where(is_alike, old.spread, self.spread),
            typical_slope=self.typical_slope * xp.where(is_alike, ratio, 1),
        )

    def passing_codes(self, is_code: Bool[np.ndarray, " features"]) -> "Scaler":
        """Let some features through as they are."""
        xp = namespace(self, is_code)
        return self._replace(
            centre=xp.where(is_code, 0, self.centre),
            inverse_unit=xp.where(is_code, 1, self.inverse_unit),
            low=xp.where(is_code, -_LARGEST_CODE, self.low),
            high=xp.where(is_code, _LARGEST_CODE, self.high),
        )

    def with_units_of(
        self, features: Float[np.ndarray, "rows features"], weights: Float[np.ndarray, " rows"]
    ) -> "Scaler":
        """Take the features' units from some weighted rows. The weights may be negative."""
        centre, unit, low, high = _column_units(features, abs(weights) / abs(weights).sum())
        inverse_unit = quotient(1.0, unit * (unit > 1e-150))
        return self._replace(centre=centre, inverse_unit=inverse_unit, low=low, high=high)


class _ColumnUnits(NamedTuple):
    """Each column's mean, its standard deviation, and the limits that its values are clipped to."""

    centre: Float[np.ndarray, " columns"]
    unit: Float[np.ndarray, " columns"]
    low: Float[np.ndarray, " columns"]
    high: Float[np.ndarray, " columns"]


def of_target(
    loss: Loss,
    targets: Float[np.ndarray, " rows"],
    weights: Float[np.ndarray, " rows"],
    n_eff: Float[np.ndarray, ""],
    features: int,
) -> Scaler:
    """Find the units of a weighted target, and leave so many features as they are.

    Several outputs are not scaled, for only their loss knows what each of them means.
    """
    xp, scaler = namespace(targets, weights), Scaler.identity(features)
    if loss.outputs > 1:
        return scaler
    shares, total = abs(weights) / abs(weights).sum(), weights.sum()
    signed_shares = xp.where(total > 0, quotient(weights, total), shares)
    with np.errstate(all="ignore"):
        constant, spread, slopes = _best_constant(loss, targets, signed_shares, shares, n_eff)
        typical_slope = spread * root(shares @ slopes**2)
    typical_slope = xp.where((typical_slope > 0) & (typical_slope < np.inf), typical_slope, 1)
    return scaler._replace(constant=constant, spread=spread, typical_slope=typical_slope)


def _column_units(
    values: Float[np.ndarray, "rows columns"], shares: Float[np.ndarray, " rows"]
) -> _ColumnUnits:
    """Measure each column, once its outliers are pulled in.

    The unit is raised where need be, so that all those values lie within `MOST_UNITS`.
    """
    xp, has_weight = namespace(values, shares), shares > 0
    columns = values.T.copy()
    median = _in_order(columns, has_weight)[:, has_weight.sum() // 2, None]
    deviations = columns - median
    ranked = xp.sort(abs(deviations) * has_weight)
    varied = xp.count_nonzero(ranked, axis=1)
    ignored = xp.minimum(1 + varied // 50, xp.maximum(varied - 1, 0))
    fence = 4 * xp.take_along_axis(ranked, -1 - ignored[:, None], axis=1)
    deviations = deviations.clip(-fence, fence)
    shift = (deviations * shares).sum(axis=1, keepdims=True)
    deviations -= shift
    centre = (median + shift)[:, 0]
    below, above = -deviations.min(axis=1), deviations.max(axis=1)
    standard_deviation = root((deviations**2 * shares).sum(axis=1))
    unit = xp.maximum(standard_deviation, xp.maximum(below, above) / MOST_UNITS)
    margin = _MARGIN * unit
    return _ColumnUnits(centre, unit, centre - below - margin, centre + above + margin)


def _in_order(
    values: Float[np.ndarray, "*columns rows"], has_weight: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, "*columns rows"]:
    """Sort each column's values, with its largest in place of those that have no weight."""
    xp = namespace(values, has_weight)
    return xp.sort(xp.where(has_weight, values, values.max(axis=-1, keepdims=True)))


def _best_constant(
    loss: Loss, targets: Reals, signed_shares: Reals, shares: Reals, n_eff: Reals
) -> BestConstant:
    """Use the loss's own formula if it has one, and otherwise search."""
    xp = namespace(targets, shares)
    mean = targets[0] + signed_shares @ (targets - targets[0])
    deviation = root(shares @ (targets - mean) ** 2)
    by_formula = loss.best_constant(targets, shares, mean, deviation, n_eff)
    if by_formula is not None:
        return by_formula
    units = _column_units(targets[:, None], shares)
    centre, unit = units.centre[0], units.unit[0]
    constant = _searched_constant(loss, targets, signed_shares, centre, unit)
    spread = xp.maximum(unit, abs(constant - centre) / 2)
    if loss.has_bounded_slope:
        return BestConstant(constant, spread, loss.slope(xp.asarray(constant), targets))
    above, below = loss(constant + 1e-3 * spread * np.array([[1], [-1]]), targets)
    return BestConstant(constant, spread, quotient(above - below, 2e-3 * spread))


def _searched_constant(
    loss: Loss, targets: Reals, signed_shares: Reals, centre: Reals, unit: Reals
) -> Reals:
    """Find the constant of least risk, on a grid that closes in on it.

    Of points that tie but for rounding, the lowest is taken.
    """
    xp, has_weight = namespace(targets, signed_shares), signed_shares != 0
    clipped = targets.clip(centre - MOST_UNITS * unit, centre + MOST_UNITS * unit)
    places, ordered = xp.arange(len(targets)), _in_order(clipped, has_weight)
    quartiles = xp.interp(np.linspace(0, 1, 5) * (has_weight.sum() - 1), places, ordered)
    grid = xp.sort(xp.append(centre + unit * np.linspace(-MOST_UNITS, MOST_UNITS, 9), quartiles))
    rounding = 64 * np.finfo(grid.dtype).eps
    for _ in range(4):
        risks = loss(grid[:, None], clipped) @ signed_shares
        risks = xp.where(xp.isfinite(risks), risks, np.finfo(grid.dtype).max / 2)
        best = grid[(risks <= risks.min() + rounding * abs(risks.min())).argmax()]
        gap = rounding * unit
        low = xp.where(grid < best - gap, grid, grid[0]).max()
        high = xp.where(grid > best + gap, grid, grid[-1]).min()
        grid = xp.append(xp.linspace(low, best, 4, endpoint=False), xp.linspace(best, high, 5))
    return best
