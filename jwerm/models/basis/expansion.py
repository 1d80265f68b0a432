"""Chooses the ranges and the sizes of a basis expansion.

The same code serves an eager call in NumPy, which compiles nothing, and a traced one in JAX.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import crossed, namespace
from jwerm.errors import InputError
from jwerm.models.basis.columns import Columns, Ranges, Room
from jwerm.models.basis.curves import AnyArray, Size
from jwerm.models.linear.model import Linear

KINDS = "step", "spline", "fourier", "polynomial"
MOST_COLUMNS = 1000
_MOST_AUTO_COLUMNS = 256
_ROWS_PER_COLUMN = 2
"""An automatic size leaves so many effective rows to each column, as far as a curve can."""
_REVIEWS_PER_DOUBLING = 4
"""Ranges and sizes are reviewed so many times while the number of rows doubles."""
_MOST_LEVERAGE = 4
"""Past this, a smooth curve rests on too little, and one with a row's worth of ridge stands in."""
_LEVERAGE_PER_VARIANCE = 100
"""For a probability p the limit is at most so many times p(1 - p): a sure one needs more rows."""


class Expansion:
    """The arithmetic of `jwerm.Basis`.

    Attributes:
        kind: One of `KINDS`.
        size: The sizes that were asked for, with NaN for ``"auto"``.
        limits: One (low, high) for all the features or one for each, with NaN for none.
        ridge, anchor: The penalties of the linear model that is fitted to the columns.
    """

    def __init__(
        self,
        kind: str,
        size: Float[np.ndarray, " sizes"],
        limits: Float[np.ndarray, "#features 2"],
        ridge: Numbers,
        anchor: Numbers,
    ) -> None:
        self.kind, self.size, self.limits = kind, size, limits
        checked = Linear(ridge, anchor)
        self.ridge, self.anchor = checked.ridge, checked.anchor

    def linear(self, *more_ridge: float) -> Linear:
        """Give the model of the columns, under each ridge plus each of some amounts in turn."""
        ridges = [self.ridge + more for more in more_ridge]
        return Linear(namespace(self.ridge).concatenate(ridges), self.anchor)

    @property
    def crossed_settings(self) -> dict[str, Float[np.ndarray, " settings"]]:
        return crossed(size=self.size, ridge=self.ridge, anchor=self.anchor)

    @property
    def is_smooth(self) -> bool:
        """Whether a doubtful prediction is replaced by that of a fit with more ridge."""
        return self.kind != "step"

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

    def ranges(
        self, features: Float[AnyArray, "rows features"], is_usable: Bool[AnyArray, " rows"]
    ) -> Ranges:
        """Find the ranges of one or more usable rows, wherever the user has given no limits."""
        xp = namespace(features, is_usable)
        is_inlier = _inliers(features, is_usable)
        low = xp.where(is_inlier, features, np.inf).min(axis=0)
        high = xp.where(is_inlier, features, -np.inf).max(axis=0)
        is_binary = ~((features > low) & (features < high) & is_usable[:, None]).any(axis=0)
        given = self._given_limits(features.shape[1])
        low, high = xp.where(np.isnan(given), xp.stack([low, high]), np.nan_to_num(given))
        return Ranges(low, high, is_binary.astype(low.dtype))

    def renewed(
        self,
        old: Ranges,
        is_first: bool | Bool[AnyArray, ""],
        features: Float[AnyArray, "rows features"],
        is_usable: Bool[AnyArray, " rows"],
    ) -> Ranges:
        """Replace the ranges that no longer suit the usable rows, or at the first review, all.

        A range is unsuited if over a fifth of the rows lie outside it, or most of the newest sixth,
        or if its feature has gained a third value.
        """
        xp = namespace(old, features, is_usable)
        new, count = self.ranges(features, is_usable), is_usable.sum()
        is_outside = old.outside(features) & is_usable[:, None]
        sixth = (count + 5) // 6
        is_newest = is_usable.cumsum()[:, None] > count - sixth
        is_renewed = (
            is_first
            | (5 * is_outside.sum(axis=0) > count)
            | (2 * (is_outside & is_newest).sum(axis=0) > sixth)
            | (new.is_binary < old.is_binary)
        )
        return Ranges._make(xp.where(is_renewed, xp.stack(new), xp.stack(old)))

    def columns(self, features: int) -> Columns:
        """Give what builds the columns of so many features."""
        low, _ = self._given_limits(features)
        return Columns(self.kind, tuple((~np.isnan(low) & (self.kind == "fourier")).tolist()))

    def _given_limits(self, features: int) -> Float[np.ndarray, "2 features"]:
        return np.broadcast_to(self.limits, (features, 2)).T

    def sizes(
        self, n_eff: Float[AnyArray, " weightings"], curves: Size
    ) -> Int[AnyArray, " schemes"]:
        """Give each scheme's size, for so many curves. An automatic one follows its n_eff.

        Steps balance their bias at the cube root (section 5.2 of Brock and Nagler), and a curve
        with two derivatives at the fifth root.
        """
        xp = namespace(n_eff, curves)
        power, smallest = (1 / 3, 2) if self.kind == "step" else (1 / 5, 3)
        # The n_eff of a window is whole, and rounding error must not move it past a threshold.
        rounding = 8 * np.finfo(n_eff.dtype).eps
        root = xp.ceil(n_eff**power * (1 - rounding) - 1e-6)
        by_kind = {
            "step": root,
            "spline": root + 3,
            "fourier": 2 * root + 1,
            "polynomial": root + 2,
        }
        curves = xp.maximum(curves, 1)
        rows = n_eff * (1 + rounding)
        most_for_rows = xp.maximum(1 + rows // (_ROWS_PER_COLUMN * curves), smallest)
        most_for_columns = xp.maximum(1 + _MOST_AUTO_COLUMNS // curves, 2)
        auto = xp.minimum(by_kind[self.kind], most_for_rows).clip(1, most_for_columns)
        given = self.size.repeat(self.penalties)
        return xp.where(np.isnan(given), auto[:, None], np.nan_to_num(given)).ravel().astype(int)

    @property
    def penalties(self) -> int:
        """How many pairs of a ridge and an anchor each size is crossed with."""
        return len(self.ridge) * len(self.anchor)

    @property
    def more_ridge(self) -> tuple[int, ...]:
        """What is added to the ridge in each variant of a fit: the plain, and any smoothed."""
        return (0, 1) if self.is_smooth else (0,)

    def linear_places(self, schemes: Int[np.ndarray, " some"]) -> Int[np.ndarray, " some"]:
        """Give some schemes' places among those of ``linear(0)``, which has no sizes to cross."""
        weighting = schemes // (self.penalties * len(self.size))
        return weighting * self.penalties + schemes % self.penalties

    def variants(self, schemes: int) -> Int[np.ndarray, "variants schemes"]:
        """Give each variant of each scheme its place among those of ``linear(*more_ridge)``."""
        weighting, penalty = np.divmod(self.linear_places(np.arange(schemes)), self.penalties)
        count = len(self.more_ridge)
        return (weighting * count + np.arange(count)[:, None]) * self.penalties + penalty

    def room(self, features: int, rows: int) -> Room:
        """Give the shape that holds every scheme's columns, in a history of so many rows."""
        counts = np.arange(features + 1)
        sizes = np.array([self.sizes(np.array([float(rows)]), count).max() for count in counts])
        lines = counts if self.kind == "fourier" else 0
        columns = (counts * (sizes - 1) + lines + features - counts) * (sizes > 1)
        return Room(int(sizes.max()), int(columns.max()))


def review_numbers(known: Int[np.ndarray, " queries"]) -> Int[np.ndarray, " queries"]:
    """Number, from 1, the review that each query falls under, by how many rows it knows."""
    return 1 + np.floor(_REVIEWS_PER_DOUBLING * np.log2(known.clip(1))).astype(int)


def rests_on_little(
    values: Float[AnyArray, "*fits"], leverage: Float[AnyArray, "*fits"], are_probabilities: bool
) -> Bool[AnyArray, "*fits"]:
    """Flag the predictions of a smooth curve whose leverage is too high to trust."""
    is_high = leverage > _MOST_LEVERAGE
    if are_probabilities:
        is_high |= leverage > _LEVERAGE_PER_VARIANCE * values * (1 - values)
    return is_high


def _inliers(
    features: Float[AnyArray, "rows features"], is_usable: Bool[AnyArray, " rows"]
) -> Bool[AnyArray, "rows features"]:
    """Flag the usable values but for outliers, which would squeeze the rest into one interval.

    Outliers begin at a value that lies far from the median, and far beyond the one before it.
    """
    xp, count = namespace(features, is_usable), is_usable.sum()
    values = xp.where(is_usable[:, None], features, np.inf)
    ordered, tenth = xp.sort(values, axis=0), count // 10
    spread = ordered[count - 1 - tenth] - ordered[tenth]
    distances = xp.abs(values - ordered[count // 2])
    ranked = xp.sort(distances, axis=0)
    is_outlier = (ranked > 20 * spread) & (spread > 0) & (ranked > 3 * xp.roll(ranked, 1, axis=0))
    return distances < xp.where(is_outlier, ranked, np.inf).min(axis=0)
