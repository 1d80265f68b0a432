"""The gamma loss, which forecasters of volatility know as QLIKE."""

from dataclasses import dataclass

import numpy as np

from jwerm.common.arrays import Integers, Reals, namespace
from jwerm.losses.base import BestConstant, KernelForm, Loss, Shape, Values

LEAST_MEAN = 1e-30
"""No prediction counts as nearer to 0. It is so small because the targets may have any units."""


@dataclass(frozen=True)
class Gamma(Loss):
    """Half the gamma deviance, ``y / p - log(y / p) - 1``, which depends on the ratio alone.

    Its best prediction is the mean, so it ranks forecasts of a variance rightly even when the
    target is a noisy but unbiased measure of that (Patton, 2011).
    """

    kind = "gamma"
    title = "gamma loss"
    score_unit = "the forecast's logarithm"
    has_log_link = True
    domain = "positive numbers, such as variances"

    @property
    def form(self) -> KernelForm:
        return KernelForm(Shape.GAMMA)

    def __call__(self, prediction: Values, target: Values) -> Values:
        xp = namespace(prediction, target)
        ratio = xp.maximum(target, LEAST_MEAN) / xp.maximum(prediction, LEAST_MEAN)
        return xp.maximum(ratio - 1 - xp.log(ratio), 0)

    def slope(self, prediction: Values, target: Values) -> Values:
        mean = namespace(prediction, target).maximum(prediction, LEAST_MEAN)
        return (1 - target / mean) / mean

    def of_score(self, score: Values, target: Values) -> Values:
        return target * namespace(score, target).exp(-score) + score

    def response(self, score: Values) -> Values:
        xp = namespace(score)
        return xp.exp(xp.minimum(score, 80))

    def link(self, prediction: Reals) -> Reals:
        return np.log(np.maximum(prediction, LEAST_MEAN))

    def refuses(self, target: Values) -> Values:
        return namespace(target).less_equal(target, 0)

    def clip_to_domain(self, forecasts: Reals, baseline: Reals, rows: Integers) -> Reals:
        return np.maximum(forecasts, baseline / 100)

    def rounding(self, target: Reals) -> float:
        return 1e-15

    def best_constant(
        self, targets: Reals, weights: Reals, mean: Reals, deviation: Reals, n_eff: Reals
    ) -> BestConstant:
        xp = namespace(mean, n_eff)
        mean = xp.maximum(xp.where(mean > 0, mean, weights @ targets), LEAST_MEAN)
        return BestConstant(xp.log(mean), xp.minimum(deviation / mean, 1.0), 1 - targets / mean)
