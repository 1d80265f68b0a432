"""The losses that have names."""

from dataclasses import dataclass
from typing import cast

import jax
import numpy as np

from jwerm.common.arrays import Integers, Reals, is_traced, namespace
from jwerm.common.checks import Test, number
from jwerm.errors import InputError
from jwerm.losses.base import BestConstant, KernelForm, Loss, Shape, Values

_FLOOR = 1e-15
"""No probability counts as nearer than this to 0 or 1, and no Poisson mean as nearer to 0."""


def _parameter(name: str, value: object, valid: Test, remedy: str) -> float:
    if is_traced(value):
        raise InputError(
            f"{name} is traced, but a named loss is fixed; write the loss as a JAX function that "
            f"closes over {name}."
        )
    return number(name, value, valid, remedy)


@dataclass(frozen=True)
class Squared(Loss):
    kind = "squared"
    title = "squared error"
    is_squared = True

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.SQUARED)

    def __call__(self, prediction: Values, target: Values) -> Values:
        return cast(Values, (prediction - target) ** 2)

    def slope(self, prediction: Values, target: Values) -> Values:
        return cast(Values, 2 * (prediction - target))

    def rounding(self, target: Reals) -> Reals:
        return 1e-26 * target**2

    def best_constant(
        self, targets: Reals, weights: Reals, mean: Reals, deviation: Reals, n_eff: Reals
    ) -> BestConstant:
        return BestConstant(mean, deviation, 2 * (mean - targets))


@dataclass(frozen=True)
class Clipped(Loss):
    """A loss of the error alone, whose slope is bounded."""

    has_bounded_slope = True

    @property
    def form(self) -> KernelForm:
        raise NotImplementedError

    def __call__(self, prediction: Values, target: Values) -> Values:
        error = prediction - target
        slope = self.slope(prediction, target)
        return slope * (error - self.form.width * slope / 2)

    def slope(self, prediction: Values, target: Values) -> Values:
        form, error = self.form, prediction - target
        xp = namespace(error)
        unclipped = error / form.width if form.width else xp.sign(error)
        return xp.clip(unclipped, form.low, form.high)

    def rounding(self, target: Reals) -> Reals:
        return self(target * (1 + 1e-10), target)


@dataclass(frozen=True)
class Huber(Clipped):
    """The Huber loss, which is half the squared error for small errors and linear for large ones.

    Args:
        delta: The size of error, in the target's units, at which it turns linear.
    """

    delta: float = 1.0
    kind = "huber"
    title = "Huber loss"

    def __post_init__(self) -> None:
        remedy = "a positive size of error"
        delta = _parameter("delta", self.delta, lambda v: (v > 1e-100) & (v < 1e100), remedy)
        object.__setattr__(self, "delta", delta)

    @property
    def name(self) -> str:
        return f"huber:{self.delta!r}"

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.CLIPPED, -self.delta, self.delta, 1.0)


@dataclass(frozen=True)
class Pinball(Clipped):
    """The pinball loss, whose best prediction is a quantile of the target.

    Args:
        quantile: The share of targets that should lie below the prediction.
    """

    quantile: float = 0.5
    kind = "pinball"
    title = "pinball loss"
    mean_stands_in = False

    def __post_init__(self) -> None:
        remedy = "a share strictly between 0 and 1, such as 0.9"
        quantile = _parameter("quantile", self.quantile, lambda v: (v > 0) & (v < 1), remedy)
        object.__setattr__(self, "quantile", quantile)

    @property
    def name(self) -> str:
        return f"pinball:{self.quantile!r}"

    @property
    def aims_at(self) -> float:
        return self.quantile

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.CLIPPED, -self.quantile, 1 - self.quantile)


@dataclass(frozen=True)
class Absolute(Clipped):
    kind = "absolute"
    title = "absolute error"

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.CLIPPED, -1.0, 1.0)


@dataclass(frozen=True)
class Logistic(Loss):
    kind = "logistic"
    title = "log loss"
    score_unit = "the log-odds"
    predicts_probability = True
    domain = "0 and 1, or shares between them"

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.LOGISTIC)

    def __call__(self, prediction: Values, target: Values) -> Values:
        xp = namespace(prediction, target)
        log_of_one = xp.log(xp.clip(prediction, _FLOOR, 1))
        log_of_zero = xp.log(xp.clip(1 - prediction, _FLOOR, 1))
        return -target * log_of_one - (1 - target) * log_of_zero

    def slope(self, prediction: Values, target: Values) -> Values:
        variance = namespace(prediction, target).maximum(prediction * (1 - prediction), _FLOOR)
        return (prediction - target) / variance

    def of_score(self, score: Values, target: Values) -> Values:
        return namespace(score, target).logaddexp(0, score) - target * score

    def response(self, score: Values) -> Values:
        if is_traced(score):
            return cast(Values, jax.nn.sigmoid(score))
        return 1 / (1 + np.exp(np.minimum(-np.asarray(score), 700)))

    def link(self, prediction: Reals) -> Reals:
        return np.log(np.maximum(prediction, _FLOOR) / np.maximum(1 - prediction, _FLOOR))

    def refuses(self, target: Values) -> Values:
        return namespace(target).logical_or(target < 0, target > 1)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        return forecasts.clip(0.5 / (rows + 1), 1 - 0.5 / (rows + 1))

    def best_constant(
        self, targets: Reals, weights: Reals, mean: Reals, deviation: Reals, n_eff: Reals
    ) -> BestConstant:
        # Half a row of each class keeps the odds finite.
        xp = namespace(mean, n_eff)
        share = (n_eff * xp.clip(mean, 0, 1) + 0.5) / (n_eff + 1)
        slopes = xp.full_like(targets, (share * (1 - share)) ** 0.5)
        return BestConstant(xp.log(share / (1 - share)), xp.ones(()), slopes)


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, the negative log-likelihood less that of a perfect fit."""

    kind = "poisson"
    title = "Poisson loss"
    score_unit = "the forecast's logarithm"
    predicts_counts = has_log_link = True
    domain = "counts or rates, 0 or more"

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.POISSON)

    def __call__(self, prediction: Values, target: Values) -> Values:
        xp = namespace(prediction, target)
        mean = xp.maximum(prediction, _FLOOR)
        return xp.maximum(target * xp.log(xp.maximum(target, _FLOOR) / mean) + (mean - target), 0)

    def slope(self, prediction: Values, target: Values) -> Values:
        return 1 - target / namespace(prediction, target).maximum(prediction, _FLOOR)

    def of_score(self, score: Values, target: Values) -> Values:
        return namespace(score, target).exp(score) - target * score

    def response(self, score: Values) -> Values:
        xp = namespace(score)
        return xp.exp(xp.minimum(score, 80))

    def link(self, prediction: Reals) -> Reals:
        return np.log(np.maximum(prediction, _FLOOR))

    def refuses(self, target: Values) -> Values:
        return namespace(target).less(target, 0)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        return np.maximum(forecasts, baseline / 100)

    def best_constant(
        self, targets: Reals, weights: Reals, mean: Reals, deviation: Reals, n_eff: Reals
    ) -> BestConstant:
        xp = namespace(mean, n_eff)
        rate = xp.where(mean > 0, mean, weights @ targets)
        rate = xp.where(rate > 0, rate, 0.5 / n_eff)  # Half a count keeps the logarithm finite.
        return BestConstant(xp.log(rate), xp.minimum(deviation / rate, 1.0), rate - targets)


@dataclass(frozen=True)
class ZeroOne(Loss):
    """The share of wrong classes, where a prediction above a half stands for class 1."""

    kind = "zero-one"
    title = "zero-one loss"
    domain = "0 and 1"

    @property
    def has_slope(self) -> bool:
        return False

    def __call__(self, prediction: Values, target: Values) -> Values:
        is_wrong = (prediction > 0.5) != (target > 0.5)
        nan_if_missing = 0 * (prediction - target) ** 2
        return cast(Values, is_wrong + nan_if_missing)

    def refuses(self, target: Values) -> Values:
        return (target != 0) & (target != 1) & ~namespace(target).isnan(target)


SQUARED = Squared()
