"""The paper's conclusions. Each holds up to constants that it does not give."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Reals
from jwerm.common.checks import at_least, numbers, positive
from jwerm.errors import InputError
from jwerm.theory.inputs import chosen_schemes, require_instance
from jwerm.theory.rates import Rate
from jwerm.theory.setting import Setting
from jwerm.theory.sums import name_of, sum_along, total_along


@dataclass(frozen=True, repr=False, eq=False)
class UpToConstants:
    """An error is at most ``C * learning_order + C' * drift_order``, with C and C' unknown.

    Compare how these change with the history, the memory or the drift. Their level says nothing.

    Attributes:
        claim: Which error is bounded, and by which result.
        learning_order: The order of the learning error: one for each scheme, or one in all where
            the error is summed over origins.
        drift_order: The order of the drift error, in the same shape. It is None where the claim is
            about the learning error alone.
        probability: The chance that the claim holds, for all the class's weights at once.
    """

    claim: str
    learning_order: Float[np.ndarray, "*schemes"]
    drift_order: Float[np.ndarray, "*schemes"] | None
    probability: float

    def __repr__(self) -> str:
        terms = {"learning_order": self.learning_order, "drift_order": self.drift_order}
        lines = [
            f"{name}: {np.array2string(values, formatter={'float': '{:.3g}'.format})}"
            for name, values in terms.items()
            if values is not None
        ]
        head = f"{self.claim}, with probability {self.probability:.10g}."
        return "\n".join([head, "Up to unknown constants, so not a numeric guarantee.", *lines])


@dataclass(frozen=True, repr=False)
class BestMemory:
    """The scheme that minimises the bound, if its unknown constants are in the assumed ratio.

    Only the way in which it scales with the drift and the history is meaningful.

    Attributes:
        index: Its place in the grid.
        scheme: Its name.
        n_eff_order: Its effective sample size.
        assumed_ratio: The drift term's unknown constant over the learning term's, as it was given.
        at_edge: Whether its size is the grid's smallest or largest, so the best may lie beyond.
    """

    index: int
    scheme: str
    n_eff_order: float
    assumed_ratio: float
    at_edge: bool

    def __repr__(self) -> str:
        edge = ", at the edge of the grid" if self.at_edge else ""
        return (
            f"{self.scheme}, n_eff {self.n_eff_order:.4g}{edge}, if the unknown constants are in "
            f"the ratio {self.assumed_ratio:g}.\nOnly its scaling is meaningful."
        )


def learning_error(rate: Rate) -> UpToConstants:
    """Bound each scheme's learning error by Theorem 4.2: ``r(||w||)**2 * log(1 / delta)**2``.

    Args:
        rate: The result of `smallest_rate` or `closed_form_rate`.
    """
    setting = _setting(rate)
    learning = _learning(rate, setting.weights.norms)
    return _claim(setting, "Learning error (Theorem 4.2)", learning)


def model_order(setting: Setting) -> UpToConstants:
    """Evaluate section 5's expression for each scheme's learning error under its model class.

    As there, it counts delta, C_P, K_rho, C_1 and B_W among the constants.

    Args:
        setting: A setting whose hypotheses are one of the classes of section 5.
    """
    require_instance(
        "setting", setting, Setting, "Setting(weights, StepClass(), beta=..., rho=...)"
    )
    if (weights := setting.weights).n == 1:
        raise InputError("n is 1, where log(n) makes section 5's orders 0; give 2 rows or more.")
    learning = setting.hypotheses._order(weights.norms, weights.n, setting.m_beta)
    return _claim(setting, "Learning error (section 5)", learning)


def out_of_sample(rate: Rate, drift: Numbers) -> UpToConstants:
    """Bound each scheme's excess risk at the next row, by Corollary 4.4.

    Args:
        rate: The result of `smallest_rate` or `closed_form_rate`.
        drift: Each scheme's drift error or a bound on it, such as ``smooth_drift`` gives.
    """
    setting = _setting(rate)
    drift_order = _drift(drift, len(setting.weights.grid), "scheme")
    learning = _learning(rate, setting.weights.norms)
    return _claim(setting, "Excess risk (Corollary 4.4)", learning, drift_order)


def time_uniform(rate: Rate, chosen: ArrayLike, drift: Numbers) -> UpToConstants:
    """Bound the excess risk summed over origins, however each chooses its scheme (Theorem 4.5).

    Args:
        rate: A rate for a ``WeightClass`` whose ``first`` reaches back over those origins.
        chosen: The index of the scheme in use at each of the last origins.
        drift: The drift error at each, such as ``smooth_drift(..., chosen=chosen)`` gives.
    """
    setting = _setting(rate)
    weights = setting.weights
    schemes = chosen_schemes(chosen, weights.grid, weights.n)
    start = weights.n - len(schemes) + 1
    if start < weights.first:
        raise InputError(
            f"chosen goes back to a history of {start} rows, and the class only to "
            f"{weights.first}; give WeightClass first={start}."
        )
    drift_order = _drift(drift, len(schemes), "origin")
    squares = sum_along(weights.grid, weights.n, schemes, lambda _, block: block**2)
    learning = _learning(rate, np.sqrt(squares) / total_along(weights.grid, weights.n, schemes))
    claim = f"Excess risk summed over {len(schemes)} origins (Theorem 4.5)"
    return _claim(setting, claim, np.asarray(learning.sum()), np.asarray(drift_order.sum()))


def best_memory(rate: Rate, drift: Numbers, *, ratio: float) -> BestMemory:
    """Find the scheme with the least ``learning_order + ratio * drift_order`` in Corollary 4.4.

    Args:
        rate: The result of `smallest_rate` or `closed_form_rate`.
        drift: Each scheme's drift error or a bound on it, such as ``smooth_drift`` gives.
        ratio: The drift term's unknown constant over the learning term's. The answer moves with it.
    """
    weights = _setting(rate).weights
    ratio = positive("ratio", ratio)
    norms = weights.norms
    best = int(np.argmin(_learning(rate, norms) + ratio * _drift(drift, len(norms), "scheme")))
    at_edge = bool(np.isclose(norms[best], [norms.min(), norms.max()], rtol=1e-9, atol=0).any())
    return BestMemory(best, name_of(weights.grid, best), float(norms[best] ** -2), ratio, at_edge)


def _setting(rate: object) -> Setting:
    return require_instance("rate", rate, Rate, "smallest_rate(setting)").setting


def _learning(rate: Rate, norms: Reals) -> Reals:
    return (rate(norms) * math.log(rate.setting.delta)) ** 2


def _drift(drift: object, length: int, each: str) -> Reals:
    remedy = f"one finite drift error of 0 or more for each {each}, {length} in all"
    errors = numbers("drift", drift, at_least(0), remedy)
    if errors.shape not in ((), (length,)):
        raise InputError(f"drift has shape {errors.shape}; give {remedy}.")
    return np.broadcast_to(errors, length).copy()


def _claim(
    setting: Setting, claim: str, learning: Reals, drift: Reals | None = None
) -> UpToConstants:
    return UpToConstants(claim, learning, drift, 1 - 2 * setting.delta)
