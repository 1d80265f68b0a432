"""The linear model's settings."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jwerm.backends import Engine, host_of, named
from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Integers, crossed, is_traced
from jwerm.common.checks import flag, parameter
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Loss
from jwerm.models.learner import Learner
from jwerm.models.linear.constrained import ConstrainedLearner
from jwerm.models.linear.constraints import NOT_TRACED, Bounds, Constraints
from jwerm.models.linear.convex import ConvexLearner
from jwerm.models.linear.convex_schemes import AT_EVERY_ROW, Refits
from jwerm.models.linear.convex_traced import TracedConvex
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.models.linear.penalties import Penalties
from jwerm.models.linear.scheme_sets import is_refitted
from jwerm.models.linear.traced import TracedLeastSquares
from jwerm.models.model import Model, Setup
from jwerm.models.traced import TracedLearner
from jwerm.numerics.problems import ConstrainedProblem
from jwerm.weights import Family, Weights


class LinearInColumns(Model):
    """What `Linear` shares with the models that first expand their features."""

    has_leverage = True

    def is_searched(self, loss: Loss) -> bool:
        return not loss.is_squared

    def is_capped(self, family: Family, loss: Loss) -> bool:
        return not loss.is_squared or is_refitted(family)

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        if loss.is_squared:
            return named(engine)
        return named(host_of(engine), "xla" if loss.form is None else None)


class Linear(LinearInColumns):
    """Weighted least squares, exact unless a penalty is given.

    With weights ``v`` scaled so that age 0 has weight 1, it minimises::

        sum_i v_i (y_i - a - x_i.b)^2 + ridge * sum_j S_jj b_j^2 + anchor * (b - c)' S (b - c)
            + 2 * l1 * s * sum_j sqrt(S_jj) |b_j|

    ``S`` is the covariance of the features, ``s`` the target's standard deviation, and ``c`` the
    slopes of a regression with an intercept, over all rows usable at that origin. The penalties
    count in rows and ignore units.

    Lists are crossed with each other and with the weights: weights vary slowest, then ridge,
    anchor, radius, l1, bounds and total.

    Args:
        ridge: Pulls the slopes towards zero.
        anchor: Pulls the slopes towards their long-run values, and leaves the level free to move.
        intercept: Whether to fit ``a``.
        radius: Confines the slopes to ``|b| <= radius``, in the features' own units. With it,
            signed weights give a fit even where their risk is not convex.
        l1: The lasso's penalty, which sets weak slopes to exactly zero. With a ridge, it makes
            the elastic net.
        bounds: ``(low, high)`` for the slopes. Each is a number, one for each feature, or None.
        total: What the slopes must sum to. Like ``bounds``, it leaves out the levels of a category
            and the calendar terms, which only shift the intercept.

    Example:
        >>> from jwerm import Expanding, fit
        >>> assets, index = [[1, 0, 2], [0, 1, 2], [2, 1, -3]], [0.75, 0.25, 1.75]
        >>> long_only = Linear(intercept=False, bounds=(0, None), total=1)
        >>> fit(assets, index, Expanding(), long_only).coefficients.round(6).tolist()
        [[0.0, 0.75, 0.25, 0.0]]
    """

    has_coefficients = True
    refits: ClassVar[Refits] = AT_EVERY_ROW  # Under a loss other than the squared one.

    def __init__(
        self,
        ridge: Numbers = 0,
        anchor: Numbers = 0,
        intercept: bool = True,
        radius: Numbers | None = None,
        *,
        l1: Numbers = 0,
        bounds: Bounds = None,
        total: Numbers | None = None,
    ) -> None:
        remedy = "a finite number of rows, 0 or more"
        self.ridge = parameter("ridge", ridge, lambda v: (v >= 0) & (v < 1e100), remedy)
        self.anchor = parameter("anchor", anchor, lambda v: (v >= 0) & (v < 1e100), remedy)
        self.radius = parameter(
            "radius",
            np.inf if radius is None else radius,
            lambda v: (v > 1e-100) & ((v < 1e100) | (v == np.inf)),
            "a positive length below 1e100, or inf for none",
        )
        self.intercept = flag("intercept", intercept)
        self.constraints = Constraints.checked(l1, bounds, total)
        self.is_constrained = self.constraints.act
        if self.is_constrained and (is_traced(self.radius) or self.radius.min() < np.inf):
            raise InputError("radius cannot be combined with l1, bounds or total; give a ridge.")

    @property
    def has_leverage(self) -> bool:  # ty: ignore[incompatible-property-override]
        return not self.is_constrained

    @property
    def arguments(self) -> dict[str, object]:
        lists = {name: getattr(self, name).tolist() for name in Penalties._fields}
        penalties = {name: each[0] if len(each) == 1 else each for name, each in lists.items()}
        return penalties | {"intercept": self.intercept} | self.constraints.arguments

    @property
    def penalties(self) -> Penalties:
        """Every combination of a ridge, an anchor and a radius."""
        return Penalties(**crossed(ridge=self.ridge, anchor=self.anchor, radius=self.radius))

    @property
    def tuned_setting(self) -> Penalties:
        """The setting of the scheme whose half-life gradient descent tunes."""
        penalties = self.penalties
        if len(penalties.ridge) > 1 or penalties.radius[0] < np.inf:
            raise InputError(
                "Gradient tuning moves the half-life alone; give the model one ridge, one anchor "
                "and no radius."
            )
        return penalties

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        if self.is_constrained:
            return self.constraints.columns(self.penalties)
        return self.penalties._asdict()

    def plain(self) -> "Linear":
        l1, bounds, total = self.constraints.first()
        ridge, anchor, radius = self.ridge[0], self.anchor[0], self.radius[0]
        return Linear(ridge, anchor, self.intercept, radius, l1=l1, bounds=bounds, total=total)

    def checked_loss(self, loss: Loss | None) -> Loss:
        loss = loss or SQUARED
        if not loss.is_squared and self.radius.min() < np.inf:
            raise InputError(f"radius is for the squared loss; under {loss.name}, give a ridge.")
        if not loss.is_squared and self.is_constrained:
            raise InputError(
                f"l1, bounds and total are for the squared loss; under {loss.name}, give a ridge, "
                "or an estimator that has such a penalty."
            )
        return loss

    def is_least_squares(self, loss: Loss) -> bool:
        return loss.is_squared and not self.is_constrained

    def is_searched(self, loss: Loss) -> bool:
        return not self.is_least_squares(loss)

    def learner(self, weights: Weights, setup: Setup, only: Integers | None = None) -> Learner:
        """Make the learner of all the schemes, or ``only`` of those at some places."""
        self._require_a_coefficient(setup)
        if self.is_constrained:
            is_bound = ~np.isin(np.arange(setup.features), setup.shifts)
            settings = self.constraints.settings(self.penalties, is_bound)
            return ConstrainedLearner(weights, ConstrainedProblem(self.intercept, settings), setup)
        if not setup.loss.is_squared:
            return ConvexLearner(weights, self.penalties, self.intercept, setup, self.refits, only)
        tuned = None if setup.tuned is None else self.tuned_setting
        return LeastSquaresLearner(weights, self.penalties, self.intercept, setup, tuned, only)

    def traced_learner(
        self, weights: Weights, setup: Setup, only: Integers | None = None
    ) -> TracedLearner:
        self._require_a_coefficient(setup)
        if self.is_constrained:
            raise InputError(NOT_TRACED)
        if not setup.loss.is_squared:
            return TracedConvex(weights, self.penalties, self.intercept, setup, self.refits, only)
        return TracedLeastSquares(weights, self.penalties, self.intercept, setup, only)

    def _require_a_coefficient(self, setup: Setup) -> None:
        if not (setup.features or self.intercept):
            raise InputError("There are no features and no intercept, so nothing to fit; give one.")

    def __repr__(self) -> str:
        given = self.ridge, self.anchor, self.radius
        ridge, anchor, radius = (own if is_traced(own) else own.tolist() for own in given)
        more = self.constraints.arguments.items() if self.is_constrained else ()
        rest = "".join(f", {name}={value}" for name, value in more)
        return (
            f"Linear(ridge={ridge}, anchor={anchor}, intercept={self.intercept}, radius={radius}"
            f"{rest})"
        )
