"""The settings of a basis expansion."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from jwerm.common import checks
from jwerm.common.arguments import Numbers
from jwerm.errors import InputError
from jwerm.models.basis.expansion import KINDS, MOST_COLUMNS, Expansion
from jwerm.models.basis.learner import BasisLearner
from jwerm.models.basis.traced import TracedBasis
from jwerm.models.learner import Learner
from jwerm.models.linear.model import LinearInColumns
from jwerm.models.model import Setup
from jwerm.models.traced import TracedLearner
from jwerm.weights import Weights

Limits: TypeAlias = Sequence[float | Sequence[float] | None] | np.ndarray | None


class Basis(Expansion, LinearInColumns):
    """An intercept, plus a curve in each feature.

    Each curve is a combination of ``size`` functions on equal spacing over the feature's range. A
    feature with no more than two values enters as it is. Lists are crossed with each other and
    with the weights: weights vary slowest, then size, then ridge, then anchor.

    Args:
        kind: ``"step"``, ``"spline"`` (cubic B-splines), ``"fourier"`` or ``"polynomial"``.
        size: How many functions, the constant among them. ``"auto"`` follows each scheme's n_eff.
        ridge: As in `Linear`, on the expanded columns. For steps and splines it acts on the
            differences between neighbouring coefficients, and so smooths the curve.
        anchor: As in `Linear`, on the same columns or differences as ``ridge``.
        limits: (low, high) for all the features, or for each such a pair or None. Otherwise the
            range comes from the rows. For ``"fourier"`` they set the period; without them, a
            line joins the waves.
    """

    places_knots = True

    def __init__(
        self,
        kind: str = "spline",
        size: Numbers | str | Sequence[int | str] = "auto",
        *,
        ridge: Numbers = 0,
        anchor: Numbers = 0,
        limits: Limits = None,
    ) -> None:
        checks.require_concrete(size=size, limits=limits)
        kind = checks.choice("kind", kind, KINDS)
        sizes = checks.sizes("size", size, MOST_COLUMNS)
        numbers = np.array([np.nan if each == "auto" else each for each in sizes], float)
        super().__init__(kind, numbers, _checked_limits(limits), ridge, anchor)

    @property
    def arguments(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "size": ["auto" if np.isnan(size) else int(size) for size in self.size],
            "ridge": self.ridge.tolist(),
            "anchor": self.anchor.tolist(),
            "limits": [None if np.isnan(pair[0]) else pair.tolist() for pair in self.limits],
        }

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        return self.crossed_settings

    def plain(self) -> "Basis":
        size = "auto" if np.isnan(self.size[0]) else int(self.size[0])
        first = Basis(self.kind, size, ridge=self.ridge[0], anchor=self.anchor[0])
        first.limits = self.limits
        return first

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        return BasisLearner(self, weights, setup)

    def traced_learner(self, weights: Weights, setup: Setup) -> TracedLearner:
        return TracedBasis(self, weights, setup)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"Basis({arguments})"


def _checked_limits(limits: Limits) -> Float[np.ndarray, "#features 2"]:
    """Give one pair for all the features, or one for each. NaN stands for None."""
    try:
        each = [limits] if limits is None or np.isscalar(limits[0]) else list(limits)
        given = [pair for pair in each if pair is not None]
        pairs = np.array(given, dtype=float).reshape(len(given), 2)
        if np.isfinite(pairs).all() and (np.diff(pairs) > 0).all():
            return np.array([(np.nan, np.nan) if pair is None else pair for pair in each], float)
    except (TypeError, ValueError, LookupError):
        pass
    raise InputError(
        f"limits is {limits!r:.60}; give (low, high) with low under high, or for each feature "
        "such a pair or None."
    )
