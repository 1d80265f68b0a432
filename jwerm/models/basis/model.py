"""The settings of a basis expansion."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from jwerm.common import checks
from jwerm.common.arguments import Numbers
from jwerm.common.arrays import is_traced
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Loss
from jwerm.models.basis import expansion
from jwerm.models.basis.expansion import MOST_COLUMNS, Expansion
from jwerm.models.basis.learner import BasisLearner
from jwerm.models.basis.traced import TracedBasis
from jwerm.models.learner import Learner
from jwerm.models.linear.model import LinearInColumns
from jwerm.models.model import Setup
from jwerm.models.relu.families import is_folded
from jwerm.models.relu.learner import ReluLearner
from jwerm.models.relu.settings import DEFAULT_RIDGE, ReluSettings
from jwerm.models.relu.traced import TracedRelu
from jwerm.models.traced import TracedLearner
from jwerm.weights import Family, Weights

KINDS = *expansion.KINDS, "relu"

Limits: TypeAlias = Sequence[float | Sequence[float] | None] | np.ndarray | None


class Basis(Expansion, LinearInColumns):
    """An intercept, plus a curve in each feature.

    Each curve is a combination of ``size`` functions on equal spacing over the feature's range. A
    feature with no more than two values enters as it is. Lists are crossed with each other and
    with the weights: weights vary slowest, then size, then ridge, then anchor.

    The kind ``"relu"`` has no curves. It adds to the features a layer of ``size`` random ReLU
    units, each on about three of them, and so finds interactions too. It takes only the squared
    loss, and no ``anchor`` or ``limits``.

    Args:
        kind: ``"step"``, ``"spline"`` (cubic B-splines), ``"fourier"``, ``"polynomial"`` or
            ``"relu"``.
        size: How many functions, the constant among them, or how many units. ``"auto"`` follows
            each scheme's n_eff.
        ridge: As in `Linear`, on the expanded columns. For steps and splines it acts on the
            differences between neighbouring coefficients, and so smooths the curve. It is 0 unless
            given, or 2 for ``"relu"``.
        anchor: As in `Linear`, on the same columns or differences as ``ridge``.
        limits: (low, high) for all the features, or for each such a pair or None. Otherwise the
            range comes from the rows. For ``"fourier"`` they set the period; without them, a
            line joins the waves.
    """

    def __init__(
        self,
        kind: str = "spline",
        size: Numbers | str | Sequence[int | str] = "auto",
        *,
        ridge: Numbers | None = None,
        anchor: Numbers = 0,
        limits: Limits = None,
    ) -> None:
        checks.require_concrete(size=size, limits=limits)
        kind = checks.choice("kind", kind, KINDS)
        sizes = checks.sizes("size", size, MOST_COLUMNS)
        numbers = np.array([np.nan if each == "auto" else each for each in sizes], float)
        if ridge is None:
            ridge = DEFAULT_RIDGE if kind == "relu" else 0
        super().__init__(kind, numbers, _checked_limits(limits), ridge, anchor)
        if self._is_relu:
            if is_traced(self.anchor) or self.anchor.tolist() != [0]:
                raise InputError('Basis("relu") takes no anchor; leave it out, and give a ridge.')
            if not np.isnan(self.limits).all():
                raise InputError(
                    'Basis("relu") takes no limits, for it standardises the features; leave them '
                    "out."
                )

    @property
    def _is_relu(self) -> bool:
        return self.kind == "relu"

    @property
    def is_costly(self) -> bool:  # ty: ignore[incompatible-property-override]
        return self._is_relu

    @property
    def has_leverage(self) -> bool:  # ty: ignore[incompatible-property-override]
        return not self._is_relu

    @property
    def places_knots(self) -> bool:  # ty: ignore[incompatible-property-override]
        return not self._is_relu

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

    def checked_loss(self, loss: Loss | None) -> Loss:
        loss = loss or SQUARED
        if self._is_relu and not loss.is_squared:
            raise InputError(
                f'Basis("relu") is fitted under the squared loss, and the loss is {loss.name}; '
                "choose another kind of basis, or MLP."
            )
        return loss

    def is_capped(self, family: Family, loss: Loss) -> bool:
        return not is_folded(family) if self._is_relu else super().is_capped(family, loss)

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        if self._is_relu:
            return ReluLearner(weights, setup, ReluSettings(self.size, self.ridge))
        return BasisLearner(self, weights, setup)

    def traced_learner(self, weights: Weights, setup: Setup) -> TracedLearner:
        if self._is_relu:
            return TracedRelu(weights, setup, ReluSettings(self.size, self.ridge))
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
