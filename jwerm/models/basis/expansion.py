"""The ranges, the sizes and the columns of a basis expansion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import crossed
from jwerm.errors import InputError
from jwerm.models.linear.model import Linear

KINDS = "step", "spline", "fourier", "polynomial"
MOST_COLUMNS = 1000
_MOST_AUTO_COLUMNS = 256
_ROWS_PER_COLUMN = 2
"""An automatic size leaves so many effective rows to each column, as far as a curve can."""
EXTRAPOLATION = 0.25
"""Splines and polynomials go straight on for up to this share of their range, then stay level."""


class Ranges(NamedTuple):
    """Where each feature's curve lies.

    Attributes:
        low: The start of each range.
        high: Its end.
        is_binary: 1 for a feature that has had at most two values, and so enters as it is.
    """

    low: Float[np.ndarray, " features"]
    high: Float[np.ndarray, " features"]
    is_binary: Float[np.ndarray, " features"]

    @property
    def has_curve(self) -> Bool[np.ndarray, " features"]:
        return self.is_binary == 0

    def outside(
        self, features: Float[np.ndarray, "rows features"], margin: float = 0
    ) -> Bool[np.ndarray, "rows features"]:
        """Flag the values that lie outside their range by more than a share of its length."""
        allowed = margin * (self.high - self.low)
        return (features < self.low - allowed) | (features > self.high + allowed)


class Expansion:
    """The arithmetic of `jwerm.Basis`.

    Attributes:
        kind: One of `KINDS`.
        size: The sizes that were asked for, with NaN for ``"auto"``.
        limits: One (low, high) for all the features or one for each, with NaN for none.
        linear: The model that is fitted to the columns.
    """

    kind: str
    size: Float[np.ndarray, " sizes"]
    limits: Float[np.ndarray, "#features 2"]
    linear: Linear

    @property
    def crossed_settings(self) -> dict[str, Float[np.ndarray, " settings"]]:
        return crossed(size=self.size, ridge=self.linear.ridge, anchor=self.linear.anchor)

    def require_features(self, features: int) -> None:
        """Refuse limits and sizes that do not suit so many features."""
        if len(self.limits) not in (1, features):
            raise InputError(
                f"limits has {len(self.limits)} pairs but there are {features} features; give one "
                "pair, or one for each."
            )
        columns = features * (np.nan_to_num(self.size).max() - 1)
        if columns > MOST_COLUMNS:
            raise InputError(
                f"That size makes up to {columns:,.0f} columns of {features} features, and the "
                f'limit is {MOST_COLUMNS:,}; give a smaller size, or "auto".'
            )

    def ranges(self, features: Float[np.ndarray, "rows features"]) -> Ranges:
        """Find the ranges of some complete rows, wherever the user has given no limits."""
        ordered = np.sort(features, axis=0)
        is_inlier = _inliers(ordered)
        low = np.where(is_inlier, ordered, np.inf).min(axis=0)
        high = np.where(is_inlier, ordered, -np.inf).max(axis=0)
        is_binary = ~((ordered > low) & (ordered < high)).any(axis=0)
        given = self._given_limits(features.shape[1])
        low, high = np.where(np.isnan(given), (low, high), given)
        return Ranges(low, high, is_binary.astype(float))

    def is_periodic(self, features: int) -> Bool[np.ndarray, " features"]:
        """Flag the features whose limits are a period."""
        low, _ = self._given_limits(features)
        return ~np.isnan(low) & (self.kind == "fourier")

    def _given_limits(self, features: int) -> Float[np.ndarray, "2 features"]:
        return np.broadcast_to(self.limits, (features, 2)).T

    def sizes(
        self, n_eff: Float[np.ndarray, " weightings"], ranges: Ranges
    ) -> Int[np.ndarray, " schemes"]:
        """Give each scheme's size. An automatic one follows its weighting's n_eff.

        Steps balance their bias at the cube root (section 5.2 of Brock and Nagler), and a curve
        with two derivatives at the fifth root.
        """
        power, smallest = (1 / 3, 2) if self.kind == "step" else (1 / 5, 3)
        root = np.ceil(n_eff**power - 1e-6)
        by_kind = {
            "step": root,
            "spline": root + 3,
            "fourier": 2 * root + 1,
            "polynomial": root + 2,
        }
        curves = max(np.count_nonzero(ranges.has_curve), 1)
        most_for_rows = np.maximum(1 + n_eff // (_ROWS_PER_COLUMN * curves), smallest)
        most_for_columns = max(1 + _MOST_AUTO_COLUMNS // curves, 2)
        auto = np.minimum(by_kind[self.kind], most_for_rows).clip(1, most_for_columns)
        given = self.crossed_settings["size"]
        return np.where(np.isnan(given), auto[:, None], given).ravel().astype(np.int64)

    def expanded(
        self, features: Float[np.ndarray, "rows features"], ranges: Ranges, size: int
    ) -> Float[np.ndarray, "rows columns"]:
        """Give the columns beside the constant. A row that lacks a feature is NaN in all."""
        has_curve = ranges.has_curve
        offsets = (features - ranges.low)[:, has_curve]
        position = np.nan_to_num(offsets / (ranges.high - ranges.low)[has_curve])[..., None]
        clipped = position.clip(0, 1)
        order = np.arange(1, size)
        lines = np.empty((len(features), 0))
        if self.kind == "step":
            curves = (clipped * size >= order).astype(float)
        elif self.kind == "fourier":
            is_periodic = self.is_periodic(len(has_curve))[has_curve]
            turns = np.where(is_periodic[:, None], position % 1, clipped) * ((order + 1) // 2)
            curves = np.where(order % 2, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))
            # Without a period, the curve need not end where it began.
            lines = clipped[:, ~is_periodic & (size > 1), 0]
        else:
            curves = self._extrapolated(position, clipped, size)
        flat = curves.reshape(len(features), curves.shape[1] * curves.shape[2])
        binary = features[:, ~has_curve & (size > 1)]
        nan_if_missing = 0 * features.sum(axis=1, keepdims=True)
        return np.hstack([flat, lines, binary]) + nan_if_missing

    def _extrapolated(
        self,
        position: Float[np.ndarray, "rows curves 1"],
        clipped: Float[np.ndarray, "rows curves 1"],
        size: int,
    ) -> Float[np.ndarray, "rows curves size-1"]:
        """Evaluate splines or polynomials, which go straight on for a while beyond 0 and 1."""
        functions = _splines if self.kind == "spline" else _polynomials
        start, after_start, before_end, end = functions(np.array([0, 1e-7, 1 - 1e-7, 1]), size)
        slopes = np.where(position < 0, after_start - start, end - before_end) / 1e-7
        # The finer the curve, the less its slope at an end can be trusted.
        furthest = min(EXTRAPOLATION, 1 / size if self.kind == "spline" else 4 / size**2)
        beyond = (position - clipped).clip(-furthest, furthest)
        return functions(clipped[..., 0], size) + slopes * beyond


def _inliers(ordered: Float[np.ndarray, "rows features"]) -> Bool[np.ndarray, "rows features"]:
    """Flag all but the outliers in sorted columns, which would squeeze the rest into one interval.

    Outliers begin at a value that lies far from the median, and far beyond the one before it.
    """
    tenth = len(ordered) // 10
    spread = ordered[-1 - tenth] - ordered[tenth]
    distances = np.abs(ordered - ordered[len(ordered) // 2])
    ranked = np.sort(distances, axis=0)
    is_outlier = (ranked > 20 * spread) & (spread > 0) & (ranked > 3 * np.roll(ranked, 1, axis=0))
    return distances < np.where(is_outlier, ranked, np.inf).min(axis=0)


def _splines(position: Float[np.ndarray, " *at"], size: int) -> Float[np.ndarray, "*at size-1"]:
    """Sum each B-spline with all the later ones. Like a step, each sum rises from 0 to 1."""
    from scipy.interpolate import BSpline

    degree = min(3, size - 1)
    knots = np.pad(np.linspace(0, 1, size - degree + 1), degree, mode="edge")
    return BSpline(knots, np.tri(size), degree)(position)[..., 1:]


def _polynomials(position: Float[np.ndarray, " *at"], size: int) -> Float[np.ndarray, "*at size-1"]:
    return np.polynomial.legendre.legvander(2 * position - 1, size - 1)[..., 1:]
