"""The linear model's settings."""

from typing import Any, NamedTuple

import numpy as np

from jwerm.common.arrays import Reals, crossed
from jwerm.common.checks import flag, parameter


class Penalties(NamedTuple):
    """The settings that each weighting scheme is fitted with, one entry a setting."""

    ridge: Reals
    anchor: Reals
    radius: Reals

    @property
    def first(self) -> "Penalties":
        return self._make(values[:1] for values in self)


class Linear:
    """Weighted least squares, exact unless a penalty is given.

    With weights ``v`` scaled so that age 0 has weight 1, it minimises::

        sum_i v_i (y_i - a - x_i.b)^2 + ridge * sum_j S_jj b_j^2 + anchor * (b - c)' S (b - c)

    ``S`` is the covariance of the features, and ``c`` the slopes of a regression with an intercept,
    over all rows usable at that origin. Both penalties count in rows and ignore units.

    Lists are crossed with each other and with the weights: weights vary slowest, then ridge, then
    anchor, then radius.

    Args:
        ridge: Pulls the slopes towards zero.
        anchor: Pulls the slopes towards their long-run values, and leaves the level free to move.
        intercept: Whether to fit ``a``.
        radius: Confines the slopes to ``|b| <= radius``, in the features' own units. With it,
            signed weights give a fit even where their risk is not convex.
    """

    def __init__(
        self, ridge: Any = 0, anchor: Any = 0, intercept: bool = True, radius: Any = None
    ) -> None:
        rows = "a finite number of rows, 0 or more"
        self.ridge = parameter("ridge", ridge, lambda v: (v >= 0) & (v < 1e100), rows)
        self.anchor = parameter("anchor", anchor, lambda v: (v >= 0) & (v < 1e100), rows)
        self.radius = parameter(
            "radius",
            np.inf if radius is None else radius,
            lambda v: (v > 1e-100) & ((v < 1e100) | (v == np.inf)),
            "a positive length below 1e100, or inf for none",
        )
        self.intercept = flag("intercept", intercept)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that build the same model."""
        lists = {name: getattr(self, name).tolist() for name in Penalties._fields}
        found = {name: values if values[1:] else values[0] for name, values in lists.items()}
        return found | {"intercept": self.intercept}

    @property
    def penalties(self) -> Penalties:
        return Penalties(**crossed(ridge=self.ridge, anchor=self.anchor, radius=self.radius))

    def __repr__(self) -> str:
        return (
            f"Linear(ridge={self.ridge.tolist()}, anchor={self.anchor.tolist()}, "
            f"intercept={self.intercept}, radius={self.radius.tolist()})"
        )
