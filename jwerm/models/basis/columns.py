"""Builds the columns of a basis expansion: in NumPy for an eager call, and in JAX if traced."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jwerm.common.arrays import namespace
from jwerm.models.basis import curves
from jwerm.models.basis.curves import EXTRAPOLATION, AnyArray, Size

_FUNCTIONS = {"step": curves.steps, "spline": curves.splines, "polynomial": curves.polynomials}


class Ranges(NamedTuple):
    """Where each feature's curve lies.

    Attributes:
        low: The start of each range.
        high: Its end.
        is_binary: 1 for a feature that has had at most two values, and so enters as it is.
    """

    low: Float[AnyArray, " features"]
    high: Float[AnyArray, " features"]
    is_binary: Float[AnyArray, " features"]

    @property
    def has_curve(self) -> Bool[AnyArray, " features"]:
        return self.is_binary == 0

    def outside(
        self, features: Float[AnyArray, "rows features"], margin: float = 0
    ) -> Bool[AnyArray, "rows features"]:
        """Flag the values that lie outside their range by more than a share of its length."""
        allowed = margin * (self.high - self.low)
        return (features < self.low - allowed) | (features > self.high + allowed)


class Room(NamedTuple):
    """A shape that holds every expansion of some sizes, whichever features are binary."""

    size: int
    columns: int


@dataclass(frozen=True)
class Columns:
    """All that the columns depend on, apart from the ranges and the size.

    Attributes:
        kind: The kind of basis.
        is_periodic: Whether each feature's range is a period.
    """

    kind: str
    is_periodic: tuple[bool, ...]

    def expanded(
        self,
        features: Float[AnyArray, "rows features"],
        ranges: Ranges,
        size: Size,
        room: Room | None = None,
    ) -> Float[AnyArray, "rows columns"]:
        """Give the columns beside the constant: curves, then lines, then binary features.

        With a ``room``, columns of zeros follow them, and the ranges and the size may be traced.
        """
        xp, has_curve = namespace(features, ranges, size), ranges.has_curve
        largest, at = (int(size), has_curve) if room is None else (room.size, slice(None))
        is_periodic = np.array(self.is_periodic, bool)[at]
        lengths = xp.where(ranges.high > ranges.low, ranges.high - ranges.low, 1)
        # XLA would multiply by the inverse of a shared divisor, whose rounding can change a cell.
        position = (features - ranges.low)[:, at] / (lengths + 0 * features)[:, at]
        if self.kind == "fourier":
            functions = curves.waves(position[..., None], is_periodic[:, None], largest)
        else:
            functions = _FUNCTIONS[self.kind](position[..., None], size, largest)
        is_own = (has_curve[at, None] & (np.arange(1, largest) < size)).ravel()
        # Without a period, a curve of waves need not end where it began.
        has_line = has_curve[at] & ~is_periodic & (self.kind == "fourier")
        flat = functions.reshape(len(features), len(is_own))
        if room is None:
            others = position[:, has_line].clip(0, 1), features[:, ~has_curve]
            has_others = size > 1 and any(own.shape[1] for own in others)
            return np.hstack([flat, *others]) if has_others else flat
        is_used = xp.concatenate([is_own, has_line, ~has_curve]) & (size > 1)
        candidates = xp.hstack([flat, position.clip(0, 1), features])
        used_first = xp.argsort(~is_used, stable=True)[: room.columns]
        return xp.where(is_used[used_first], candidates[:, used_first], 0)

    def is_far(
        self, features: Float[AnyArray, "rows features"], ranges: Ranges
    ) -> Bool[AnyArray, " rows"]:
        """Flag the rows that lie so far beyond the end of a curve that they count as shrunk."""
        has_ends = ranges.has_curve & ~np.array(self.is_periodic, bool)
        return (ranges.outside(features, EXTRAPOLATION) & has_ends).any(axis=1)
