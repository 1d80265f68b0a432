"""The ranges, the sizes and the columns of a basis expansion."""

from typing import NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals, crossed
from jwerm.errors import InputError
from jwerm.models.linear.model import Linear

KINDS = "step", "spline", "fourier", "polynomial"
MOST_COLUMNS, MOST_AUTO_COLUMNS = 1000, 256
ROWS_A_COLUMN = 2
"""An automatic size leaves so many effective rows to each column, as far as a curve can."""
OVERHANG = 0.25
"""Splines and polynomials go straight on for up to this share of their range, then stay level."""


class Ranges(NamedTuple):
    """One value a feature in each field."""

    low: Reals
    high: Reals
    plain: Reals  # 1 if it has had at most two values, and so enters as it is.

    def outside(self, features: Reals, margin: float = 0) -> Flags:
        room = margin * (self.high - self.low)
        return (features < self.low - room) | (features > self.high + room)


class Expansion:
    """The arithmetic of `jwerm.Basis`, whose settings these are."""

    kind: str
    size: Reals
    limits: Reals
    linear: Linear

    @property
    def crossed(self) -> dict[str, Reals]:
        return crossed(size=self.size, ridge=self.linear.ridge, anchor=self.linear.anchor)

    def require_features(self, features: int) -> None:
        if len(self.limits) not in (1, features):
            raise InputError(
                f"limits has {len(self.limits)} pairs but there are {features} features; give one "
                "pair, or one for each."
            )
        if (columns := features * (np.nan_to_num(self.size).max() - 1)) > MOST_COLUMNS:
            raise InputError(
                f"That size makes up to {columns:,.0f} columns of {features} features, and the "
                f'limit is {MOST_COLUMNS:,}; give a smaller size, or "auto".'
            )

    def ranges(self, features: Reals) -> Ranges:
        """Of some complete rows. A value far beyond all the others would leave them in one cell."""
        ordered, tenth = np.sort(features, axis=0), len(features) // 10
        middle, spread = ordered[len(ordered) // 2], ordered[-1 - tenth] - ordered[tenth]
        away = np.sort(np.abs(ordered - middle), axis=0)
        absurd = (away > 20 * spread) & (spread > 0) & (away > 3 * np.roll(away, 1, axis=0))
        sane = np.abs(ordered - middle) < np.where(absurd, away, np.inf).min(axis=0)
        ends = (
            np.where(sane, ordered, np.inf).min(axis=0),
            np.where(sane, ordered, -np.inf).max(axis=0),
        )
        plain = ~((ordered > ends[0]) & (ordered < ends[1])).any(axis=0)
        given = self._given(features.shape[1])
        return Ranges._make((*np.where(np.isnan(given), ends, given), 1.0 * plain))

    def repeats(self, features: int) -> Flags:
        """Which features have a period."""
        return ~np.isnan(self._given(features)[0]) & (self.kind == "fourier")

    def _given(self, features: int) -> Reals:
        return np.broadcast_to(self.limits, (features, 2)).T

    def sizes(self, n_eff: Reals, ranges: Ranges) -> Integers:
        """Each scheme's, from the n_eff of each weighting scheme.

        Steps balance their bias at the cube root (section 5.2 of Brock and Nagler), and a curve
        with two derivatives at the fifth root.
        """
        root = np.ceil(n_eff ** (1 / 3 if self.kind == "step" else 1 / 5) - 1e-6)
        wanted = {"step": root, "spline": root + 3, "fourier": 2 * root + 1}.get(
            self.kind, root + 2
        )
        curves = max(np.count_nonzero(ranges.plain == 0), 1)
        by_rows = np.maximum(1 + n_eff // (ROWS_A_COLUMN * curves), 2 + (self.kind != "step"))
        auto = np.minimum(wanted, by_rows).clip(1, max(1 + MOST_AUTO_COLUMNS // curves, 2))
        given = self.crossed["size"]
        return np.where(np.isnan(given), auto[:, None], given).ravel().astype(np.int64)

    def expanded(self, features: Reals, ranges: Ranges, size: int) -> Reals:
        """The columns beside the constant. A row that lacks a feature is NaN in all."""
        low, high, plain = ranges
        curved = plain == 0
        place = np.nan_to_num((features - low)[:, curved] / (high - low)[curved])[..., None]
        inside, order = place.clip(0, 1), np.arange(1, size)
        lines = features[:, :0]
        if self.kind == "step":
            columns = 1.0 * (inside * size >= order)
        elif self.kind == "fourier":
            repeats = self.repeats(len(low))[curved]
            turns = np.where(repeats[:, None], place % 1, inside) * ((order + 1) // 2)
            columns = np.where(order % 2, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))
            lines = inside[:, ~repeats & (size > 1), 0]  # The ends of a mere range may differ.
        else:
            curves = _splines if self.kind == "spline" else _polynomials
            ends = curves(np.array([0, 1e-7, 1 - 1e-7, 1]), size)
            slopes = np.where(place < 0, ends[1] - ends[0], ends[3] - ends[2]) / 1e-7
            # The finer the curve, the less its slope at an end can be trusted.
            reach = min(OVERHANG, 1 / size if self.kind == "spline" else 4 / size**2)
            beyond = (place - inside).clip(-reach, reach)
            columns = curves(inside[..., 0], size) + slopes * beyond
        flat = columns.reshape(len(features), columns.shape[1] * columns.shape[2])
        both = np.hstack([flat, lines, features[:, ~curved & (size > 1)]])
        return both + 0 * features.sum(axis=1, keepdims=True)


def _splines(place: Reals, size: int) -> Reals:
    """Sums of the later B-splines. Like steps, each rises from 0 to 1."""
    from scipy.interpolate import BSpline

    degree = min(3, size - 1)
    knots = np.pad(np.linspace(0, 1, size - degree + 1), degree, mode="edge")
    return BSpline(knots, np.tri(size), degree)(place)[..., 1:]


def _polynomials(place: Reals, size: int) -> Reals:
    return np.polynomial.legendre.legvander(2 * place - 1, size - 1)[..., 1:]
