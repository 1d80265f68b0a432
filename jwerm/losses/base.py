"""What every loss can do."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jwerm.common import specs
from jwerm.common.arguments import Json
from jwerm.common.arrays import Integers, Reals, namespace

Values = TypeVar("Values", np.ndarray, jax.Array)
"""NumPy arrays in an eager call, and JAX arrays under ``jit``, ``vmap`` or ``grad``."""


class Shape(IntEnum):
    """The formulas that the kernels have."""

    SQUARED = 0
    CLIPPED = 1
    LOGISTIC = 2
    POISSON = 3
    GAMMA = 4


class KernelForm(NamedTuple):
    """A loss as the kernels know it.

    A clipped one has the slope ``clip(error / width, low, high)``, and with no width it has a kink.
    """

    shape: Shape
    low: float = 0.0
    high: float = 0.0
    width: float = 0.0


class BestConstant(NamedTuple):
    """The fit that uses no features.

    Attributes:
        score: The constant score with the least loss.
        scale: How far from it the scores of a better fit may lie.
        slopes: Each row's slope of the loss at that score.
    """

    score: Float[np.ndarray, ""]
    scale: Float[np.ndarray, ""]
    slopes: Float[np.ndarray, " rows"]


@dataclass(frozen=True)
class Loss(specs.HasSpec):
    """Called with (prediction, target), it gives each row's loss.

    Attributes:
        kind: Its name, without a parameter.
        title: Its name in a sentence, as in "20% less squared error".
        domain: The targets that it takes, in words, if it does not take all.
        score_unit: What a model's score, and so a coefficient, is measured in.
        is_squared: Whether it is the squared error.
        has_bounded_slope: Whether a large error pulls on a fit no harder than a moderate one.
        predicts_probability: Whether a prediction is the chance of a 1.
        predicts_classes: Whether it is the chance of each class, and the targets are labels.
        predicts_counts: Whether it is the mean of a count, which may be 0.
        has_log_link: Whether the score is the prediction's logarithm.
        mean_stands_in: Whether the mean of a few targets is a sensible prediction.
    """

    kind: ClassVar[str]
    title: ClassVar[str]
    domain: ClassVar[str] = ""
    score_unit: ClassVar[str] = "the forecast"
    is_squared: ClassVar[bool] = False
    has_bounded_slope: ClassVar[bool] = False
    predicts_probability: ClassVar[bool] = False
    predicts_classes: ClassVar[bool] = False
    predicts_counts: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = False
    mean_stands_in: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """The spelling that ``loss=`` and ``--loss`` take."""
        return self.kind

    @property
    def detail(self) -> str:
        """What tells it from other losses with the same title, such as its parameter."""
        _, _, parameter = self.name.partition(":")
        return parameter

    @property
    def outputs(self) -> int:
        """How many numbers a prediction has. If several, they are its last axis."""
        return 1

    @property
    def aims_at(self) -> float | None:
        """The quantile that it was asked to predict, if any."""
        return None

    @property
    def form(self) -> KernelForm | None:
        """Its description for the kernels, or None if they cannot compute it."""
        return None

    @property
    def has_slope(self) -> bool:
        """Whether it has a slope, which both training and mixing need."""
        return True

    @property
    def predicts_scores(self) -> bool:
        """Whether it has a link of its own, so that predictions are not in the target's units."""
        return False

    def parted(self) -> tuple[Self, tuple[jax.Array, ...]]:
        """Part it into what is fixed, and the traced values that it closes over."""
        return self, ()

    def closing_over(self, values: tuple[jax.Array, ...]) -> Self:
        """Undo `parted`."""
        return self

    def best_prediction(self, target: Reals) -> Reals:
        """Find the prediction with the least loss for each target, or NaN if none is finite."""
        return target

    def __call__(self, prediction: Values, target: Values) -> Values:
        raise NotImplementedError

    def slope(self, prediction: Values, target: Values) -> Values:
        """Give the derivative in the prediction. Call it under a JAX transformation."""
        return jax.grad(lambda values: self(values, target).sum())(prediction)

    def of_score(self, score: Values, target: Values) -> Values:
        """Give the loss as a function of the score, up to a term in the target alone."""
        return self(score, target)

    def response(self, score: Values) -> Values:
        """Turn a score into a prediction."""
        return score

    def link(self, prediction: Reals) -> Reals:
        """Turn a prediction into a score."""
        return prediction

    def refuses(self, target: Values) -> Values:
        """Flag the targets that lie outside its domain."""
        return namespace(target).zeros(target.shape, bool)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        """Keep forecasts from being surer than so many rows can justify.

        A loss with a domain has no bound near its edge, and nor has its slope. One sure forecast
        that failed would otherwise outweigh all that a mix has learnt.
        """
        return forecasts

    def rounding(self, target: Reals) -> Reals | float:
        """Give the loss that rounding alone can leave."""
        return 0.0

    def require_sound(
        self, predictions: Float[np.ndarray, "schemes rows"], targets: Float[np.ndarray, " rows"]
    ) -> None:
        """Refuse to score by a loss that is negative or infinite for any of these."""

    def best_constant(
        self, targets: Reals, weights: Reals, mean: Reals, deviation: Reals, n_eff: Reals
    ) -> BestConstant | None:
        """Work out the best constant from the targets' moments, or None if there is no formula."""
        return None

    def spec(self) -> Json:
        """One of jwerm's own losses is encoded as its name, and a user's subclass as code."""
        if type(self).__module__.startswith("jwerm."):
            return self.name
        return {"code": self.name, "arguments": specs.of_each(self.arguments)}

    def __str__(self) -> str:
        return self.title
